//! What a program can do to the running recording, whoever started it.

use std::ffi::{c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;

use fdr_writer::interface::events::{Bytes, runtime, switch_at};
use fdr_writer::interface::system::ProgramState;

use super::convert::{bytes, count, status, utf8};
use crate::environment::list;
use crate::sources::events;

#[unsafe(no_mangle)]
pub extern "C" fn fdr_is_recording() -> c_int {
    count(|| Ok(fdr_writer::is_recording().into()))
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_is_continuous() -> c_int {
    count(|| Ok(fdr_writer::is_continuous().into()))
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_dump() -> c_int {
    status(|| Ok(fdr_writer::dump()?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_path(buffer: *mut c_char, size: usize) -> usize {
    let _state = ProgramState::save();
    let path = fdr_writer::path().unwrap_or_default();
    let path = path.as_os_str().as_bytes();
    if size > 0 && !buffer.is_null() {
        let len = path.len().min(size - 1);
        // SAFETY: the caller's buffer has `size` bytes, which is more than `len`.
        unsafe {
            buffer.cast::<u8>().copy_from_nonoverlapping(path.as_ptr(), len);
            buffer.add(len).write(0);
        }
    }
    path.len()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_set_output(output: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    status(|| Ok(fdr_writer::set_output(unsafe { bytes(output) }?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_reset() -> c_int {
    status(|| Ok(fdr_writer::reset()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_clear() -> c_int {
    status(|| Ok(fdr_writer::clear()?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_enable(glob: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    count(|| Ok(fdr_writer::enable(unsafe { utf8(glob) }?)?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_disable(glob: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    count(|| Ok(fdr_writer::disable(unsafe { utf8(glob) }?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_enable_function(function: usize) -> c_int {
    status(|| Ok(switch_at(function, true)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn fdr_disable_function(function: usize) -> c_int {
    status(|| Ok(switch_at(function, false)?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_set_thread_name(name: *const c_char) {
    // SAFETY: the caller passes null or a C string.
    let name = unsafe { list::text(name) }.unwrap_or_default();
    if let Some(runtime) = runtime() {
        (runtime.name_thread)(Bytes::new(name.to_bytes()));
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_event(payload: *const c_void, size: usize) {
    // SAFETY: the caller passes `size` bytes.
    unsafe { events::emit(None, payload.cast(), size) };
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdr_typed_event(kind: u16, payload: *const c_void, size: usize) {
    // SAFETY: the caller passes `size` bytes.
    unsafe { events::emit(Some(kind), payload.cast(), size) };
}
