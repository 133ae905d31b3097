//! Finds the host, and sends it requests.

#[cfg(recorder)]
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

#[cfg(recorder)]
use crate::abi::TaskRuntime;
use crate::abi::{Answer, Request, Runtime, Writer};
use crate::error::{Error, ErrorKind};
#[cfg(recorder)]
use crate::{host, sys};

/// The host's functions, or nothing on a target without a recorder.
#[cfg(not(recorder))]
pub fn runtime() -> Option<&'static Runtime> {
    None
}

/// The host's functions. Only the first call, which a constructor makes, looks them up; later calls
/// are signal-safe.
#[cfg(recorder)]
#[inline]
pub fn runtime() -> Option<&'static Runtime> {
    // Orders nothing: it points at a constant, and every thread would store the same value.
    static HOST: AtomicPtr<Runtime> = AtomicPtr::new(std::ptr::null_mut());
    if HOST.load(Relaxed).is_null() {
        HOST.store(std::ptr::from_ref(find()).cast_mut(), Relaxed);
    }
    // SAFETY: the pointer is to a static of this object, or of one that is never unloaded.
    unsafe { HOST.load(Relaxed).as_ref() }
}

/// The host's functions for async calls. It is set with the others, by a constructor, and so orders nothing.
#[cfg(recorder)]
static TASKS: AtomicPtr<TaskRuntime> = AtomicPtr::new(std::ptr::null_mut());

/// Those, unless the host is of the first release. Signal-safe.
#[cfg(recorder)]
#[inline(always)]
pub fn task_runtime() -> Option<&'static TaskRuntime> {
    // SAFETY: as in `runtime`.
    unsafe { TASKS.load(Relaxed).as_ref() }
}

/// The table that libfdr exports under this name.
///
/// # Safety
///
/// Whoever defines the symbol must make it a reference to a `T`.
#[cfg(recorder)]
unsafe fn exported<T>(name: &std::ffi::CStr) -> Option<&'static T> {
    // SAFETY: the caller's promise.
    unsafe { sys::symbol(libc::RTLD_DEFAULT, name).cast::<&T>().as_ref() }.copied()
}

#[cfg(recorder)]
#[cold]
fn find() -> &'static Runtime {
    sys::clock::bind();
    sys::worker::prepare();
    sys::stderr_is_unchanged();
    // SAFETY: only libfdr defines these symbols, as references to these tables.
    let libfdr = unsafe {
        exported(c"fdr_runtime_v1").map(|runtime| (runtime, exported(c"fdr_task_runtime_v1")))
    };
    let own = (&host::RUNTIME, Some(&host::TASK_RUNTIME));
    let (runtime, tasks) = libfdr.or_else(host::offer::find).unwrap_or(own);
    if let Some(tasks) = tasks {
        TASKS.store(std::ptr::from_ref(tasks).cast_mut(), Relaxed);
    }
    runtime
}

/// Whether this copy is the host.
#[cfg(recorder)]
pub fn is_host() -> bool {
    runtime().is_some_and(|runtime| std::ptr::eq(runtime, &crate::host::RUNTIME))
}

/// Sends a request to the host. Gives the answer's value and the reply.
///
/// The functions of [`Request::AddFunctions`] must live until they are removed.
pub fn ask(mut request: Request<'_>) -> Result<(u64, Vec<u8>), Error> {
    let Some(runtime) = runtime() else {
        return Err(Error::new(ErrorKind::Unsupported, "fdr records only on x86-64 Linux"));
    };
    let mut reply = Vec::new();
    // SAFETY: the only raw pointer in a request is that of `AddFunctions`, whose sender keeps them.
    let answer =
        Writer::lend(&mut reply, |reply| unsafe { (runtime.request)(&mut request, reply) });
    match answer.map_err(|error| Error::new(ErrorKind::Io, error.to_string()))? {
        Answer { error: 0, value } => Ok((value, reply)),
        Answer { error, .. } => {
            Err(Error::new(ErrorKind::from_code(error), String::from_utf8_lossy(&reply)))
        }
    }
}

/// Whether the answer to [`Request::Status`] has a bit.
pub fn has_status(bit: u64) -> bool {
    ask(Request::Status).is_ok_and(|(status, _)| status & bit != 0)
}
