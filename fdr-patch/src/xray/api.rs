//! The functions of `xray/xray_interface.h` and `xray/xray_log_interface.h`, which document them.

use std::ffi::{c_char, c_int, c_void};
use std::sync::{Mutex, PoisonError};

use super::handlers::{self, Handler};
use super::modes::{self, Buffer, Flush, Implementation, NextBuffer, Registration, Status};
use super::objects::{self, FUNCTION_BITS};
use super::patching::{self, Patching};
use super::{options, start};
use crate::environment::list::text;

#[unsafe(no_mangle)]
pub extern "C" fn __xray_init() {
    start::ensure();
}

/// Makes sure that the layer has started, for a library whose constructor runs before ours.
fn started<T>(body: impl FnOnce() -> T) -> T {
    start::ensure();
    body()
}

/// Fails, as in XRay, if the executable has no sleds.
unsafe fn set(handler: &Handler, function: usize) -> c_int {
    start::ensure();
    if objects::all().next().is_none() {
        return 0;
    }
    // SAFETY: the caller passes null or a function of the handler's type.
    unsafe { patching::set_handler(handler, function) };
    1
}

macro_rules! handler {
    ($handler:ident, $set:ident, $remove:ident) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $set(function: usize) -> c_int {
            // SAFETY: the header gives the argument the handler's type.
            unsafe { set(&handlers::$handler, function) }
        }

        #[unsafe(no_mangle)]
        pub extern "C" fn $remove() -> c_int {
            // SAFETY: this is no function.
            unsafe { set(&handlers::$handler, handlers::NONE) }
        }
    };
}

handler!(PLAIN, __xray_set_handler, __xray_remove_handler);
handler!(ARG1, __xray_set_handler_arg1, __xray_remove_handler_arg1);
handler!(CUSTOM, __xray_set_customevent_handler, __xray_remove_customevent_handler);
handler!(TYPED, __xray_set_typedevent_handler, __xray_remove_typedevent_handler);

/// As in XRay, the pointer is the key, and not the text.
#[unsafe(no_mangle)]
pub extern "C" fn __xray_register_event_type(name: usize) -> u16 {
    static NAMES: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = names.iter().position(|&known| known == name) {
        return known as u16;
    }
    names.push(name);
    (names.len() - 1) as u16
}

macro_rules! patching {
    ($on:literal, $all:ident, $object:ident, $function:ident, $function_in_object:ident) => {
        #[unsafe(no_mangle)]
        pub extern "C" fn $all() -> Patching {
            started(|| patching::patch_all($on))
        }

        #[unsafe(no_mangle)]
        pub extern "C" fn $object(object: i32) -> Patching {
            started(|| objects::numbered(object))
                .map_or(Patching::Failed, |object| patching::patch_object(object, $on))
        }

        #[unsafe(no_mangle)]
        pub extern "C" fn $function(id: i32) -> Patching {
            let (object, function) = unpack(id);
            started(|| patching::patch_function(object, function, $on))
        }

        #[unsafe(no_mangle)]
        pub extern "C" fn $function_in_object(function: i32, object: i32) -> Patching {
            started(|| patching::patch_function(object, function, $on))
        }
    };
}

patching!(
    true,
    __xray_patch,
    __xray_patch_object,
    __xray_patch_function,
    __xray_patch_function_in_object
);
patching!(
    false,
    __xray_unpatch,
    __xray_unpatch_object,
    __xray_unpatch_function,
    __xray_unpatch_function_in_object
);

/// The object's number and the function's id in it.
fn unpack(id: i32) -> (i32, i32) {
    ((id as u32 >> FUNCTION_BITS) as i32, id & ((1 << FUNCTION_BITS) - 1))
}

#[unsafe(no_mangle)]
pub extern "C" fn __xray_pack_id(function: i32, object: i32) -> i32 {
    object << FUNCTION_BITS | unpack(function).1
}

#[unsafe(no_mangle)]
pub extern "C" fn __xray_unpack_function_id(id: i32) -> i32 {
    unpack(id).1
}

#[unsafe(no_mangle)]
pub extern "C" fn __xray_unpack_object_id(id: i32) -> i32 {
    unpack(id).0
}

fn function_address((object, function): (i32, i32)) -> usize {
    let object = started(|| objects::numbered(object));
    object.and_then(|object| Some(object.functions[object.index(function)?].address)).unwrap_or(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn __xray_function_address(id: i32) -> usize {
    function_address(unpack(id))
}

#[unsafe(no_mangle)]
pub extern "C" fn __xray_function_address_in_object(function: i32, object: i32) -> usize {
    function_address((object, function))
}

fn max_function_id(object: i32) -> usize {
    started(|| objects::numbered(object)).map_or(0, |object| object.functions.len())
}

#[unsafe(no_mangle)]
pub extern "C" fn __xray_max_function_id() -> usize {
    max_function_id(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn __xray_max_function_id_in_object(object: i32) -> usize {
    max_function_id(object)
}

#[unsafe(no_mangle)]
pub extern "C" fn __xray_num_objects() -> usize {
    started(|| objects::all().count())
}

/// Called by the constructor of a library built with `-fxray-shared`. We need no further argument.
#[unsafe(no_mangle)]
pub extern "C" fn __xray_register_dso(table: usize) -> i32 {
    let Some(library) = started(|| patching::add_library(table)) else { return -1 };
    if options::global().flag("patch_premain") == Some(true) {
        patching::patch_object(library, true);
    }
    library.number as i32
}

#[unsafe(no_mangle)]
pub extern "C" fn __xray_deregister_dso(object: i32) -> bool {
    patching::remove_library(object)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __xray_log_register_mode(
    name: *const c_char,
    implementation: Implementation,
) -> Registration {
    // SAFETY: the header gives both arguments these types.
    started(|| unsafe { text(name).map(|name| modes::register(name, implementation)) })
        .unwrap_or(Registration::Incomplete)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __xray_log_select_mode(name: *const c_char) -> Registration {
    // SAFETY: the caller passes a C string.
    started(|| unsafe { text(name) }.map_or(Registration::NotFound, modes::select))
}

#[unsafe(no_mangle)]
pub extern "C" fn __xray_log_get_current_mode() -> *const c_char {
    started(modes::current).name_or_null()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __xray_set_log_impl(implementation: Implementation) {
    // SAFETY: the header gives its functions their types.
    started(|| unsafe { modes::install(implementation) });
}

#[unsafe(no_mangle)]
pub extern "C" fn __xray_remove_log_impl() {
    started(modes::uninstall);
}

unsafe fn init_mode(name: *const c_char, config: *const c_char, size: usize) -> Status {
    let current = started(modes::current);
    // SAFETY: the caller passes a C string, and what the mode expects.
    unsafe {
        let may_init = current.name.is_some() && current.name == text(name) && !config.is_null();
        match current.implementation.init {
            Some(init) if may_init => init(0, 0, config.cast(), size),
            _ => Status::UNINITIALIZED,
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __xray_log_init_mode(
    name: *const c_char,
    config: *const c_char,
) -> Status {
    // SAFETY: the caller passes two C strings.
    unsafe { init_mode(name, config, 0) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __xray_log_init_mode_bin(
    name: *const c_char,
    config: *const c_char,
    size: usize,
) -> Status {
    // SAFETY: the caller passes a C string and `size` bytes.
    unsafe { init_mode(name, config, size) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __xray_log_init(
    buffer_size: usize,
    buffers: usize,
    config: *const c_void,
    size: usize,
) -> Status {
    let init = started(modes::current).implementation.init;
    // SAFETY: the caller passes what the mode expects.
    init.map_or(Status::UNINITIALIZED, |init| unsafe { init(buffer_size, buffers, config, size) })
}

#[unsafe(no_mangle)]
pub extern "C" fn __xray_log_finalize() -> Status {
    let finalize = started(modes::current).implementation.finalize;
    // SAFETY: the mode was installed to be called so.
    finalize.map_or(Status::UNINITIALIZED, |finalize| unsafe { finalize() })
}

#[unsafe(no_mangle)]
pub extern "C" fn __xray_log_flushLog() -> Flush {
    let flush = started(modes::current).implementation.flush;
    // SAFETY: the mode was installed to be called so.
    flush.map_or(Flush::NOT_FLUSHING, |flush| unsafe { flush() })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __xray_log_set_buffer_iterator(iterator: Option<NextBuffer>) {
    modes::set_iterator(iterator);
}

#[unsafe(no_mangle)]
pub extern "C" fn __xray_log_remove_buffer_iterator() {
    modes::set_iterator(None);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __xray_log_process_buffers(
    process: Option<unsafe extern "C" fn(*const c_char, Buffer)>,
) -> Flush {
    let current = started(modes::current);
    if current.implementation.init.is_none() {
        return Flush::NOT_FLUSHING;
    }
    if let Some((next, process)) = current.iterator.zip(process) {
        // SAFETY: the program gave both functions to be called so.
        unsafe {
            let mut buffer = next(Buffer::NONE);
            while !buffer.data.is_null() {
                process(current.name_or_null(), buffer);
                buffer = next(buffer);
            }
        }
    }
    Flush::FLUSHED
}
