//! The register of logging modes, and the one that is selected.
//!
//! A mode's functions are the program's, and are never called under the register's lock.

use std::ffi::{CStr, c_char, c_void};
use std::sync::{Mutex, PoisonError};

use fdr_writer::interface::system::{self, SignalsBlocked};

use super::{handlers, patching};

/// `XRayLogInitStatus`. A mode of the program's may give any number.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(u32);

impl Status {
    pub const UNINITIALIZED: Status = Status(0);
    pub const INITIALIZED: Status = Status(2);
    pub const FINALIZED: Status = Status(4);
}

/// `XRayLogFlushStatus`.
#[repr(transparent)]
pub struct Flush(u32);

impl Flush {
    pub const NOT_FLUSHING: Flush = Flush(0);
    pub const FLUSHED: Flush = Flush(2);
}

/// `XRayLogRegisterStatus`.
#[repr(u32)]
pub enum Registration {
    Ok = 0,
    Duplicate = 1,
    NotFound = 2,
    Incomplete = 3,
}

/// `XRayBuffer`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Buffer {
    pub data: *const u8,
    pub size: usize,
}

impl Buffer {
    /// What an iterator is first given, and what it ends with.
    pub const NONE: Buffer = Buffer { data: std::ptr::null(), size: 0 };
}

pub type NextBuffer = unsafe extern "C" fn(Buffer) -> Buffer;

/// `XRayLogImpl`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Implementation {
    pub init: Option<unsafe extern "C" fn(usize, usize, *const c_void, usize) -> Status>,
    pub finalize: Option<unsafe extern "C" fn() -> Status>,
    /// A value for [`handlers::PLAIN`].
    pub handler: usize,
    pub flush: Option<unsafe extern "C" fn() -> Flush>,
}

impl Implementation {
    fn is_complete(&self) -> bool {
        self.init.is_some() && self.finalize.is_some() && self.handler != 0 && self.flush.is_some()
    }
}

/// What is selected.
#[derive(Clone, Copy, Default)]
pub struct Current {
    pub name: Option<&'static CStr>,
    pub implementation: Implementation,
    pub iterator: Option<NextBuffer>,
}

impl Current {
    pub fn name_or_null(&self) -> *const c_char {
        self.name.map_or(std::ptr::null(), CStr::as_ptr)
    }
}

#[derive(Default)]
struct Register {
    modes: Vec<(&'static CStr, Implementation)>,
    current: Current,
}

fn with_register<T>(change: impl FnOnce(&mut Register) -> T) -> T {
    static REGISTER: Mutex<Option<Register>> = Mutex::new(None);
    // Programs flush from signal handlers.
    let _blocked = SignalsBlocked::all();
    change(REGISTER.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_default())
}

pub fn current() -> Current {
    with_register(|register| register.current)
}

pub fn set_iterator(iterator: Option<NextBuffer>) {
    with_register(|register| register.current.iterator = iterator);
}

/// # Safety
///
/// The implementation's functions must have the types of XRay's header.
pub unsafe fn register(name: &CStr, implementation: Implementation) -> Registration {
    with_register(|register| {
        if !implementation.is_complete() {
            return Registration::Incomplete;
        } else if register.modes.iter().any(|(known, _)| *known == name) {
            return Registration::Duplicate;
        }
        register.modes.push((Box::leak(name.into()), implementation));
        Registration::Ok
    })
}

pub fn select(name: &CStr) -> Registration {
    let found = with_register(|register| {
        let &(name, implementation) = register.modes.iter().find(|(known, _)| *known == name)?;
        register.current.name = Some(name);
        Some(implementation)
    });
    let Some(implementation) = found else {
        if name == c"xray-profiling" {
            system::warn(
                "there is no mode xray-profiling; run the program under `fdr record`, then use \
                 `fdr report` or `fdr convert --to pprof`",
            );
        }
        return Registration::NotFound;
    };
    // SAFETY: `register` was promised the same.
    unsafe { install(implementation) };
    Registration::Ok
}

/// An implementation that is not complete leaves no mode selected.
///
/// # Safety
///
/// As for [`register`].
pub unsafe fn install(implementation: Implementation) {
    if !implementation.is_complete() {
        with_register(|register| register.current.name = None);
        return uninstall();
    }
    with_register(|register| register.current.implementation = implementation);
    // SAFETY: the caller's promise.
    unsafe { patching::set_handler(&handlers::PLAIN, implementation.handler) };
}

pub fn uninstall() {
    with_register(|register| register.current.implementation = Implementation::default());
    patching::set_recording(&handlers::PLAIN, false);
    patching::set_recording(&handlers::ARG1, false);
}
