//! A thread of the recorder's own. Nothing here is signal-safe.
//!
//! `std::thread` keeps blocks from the program's `malloc` that only the new thread points to. In a
//! forked child, which lacks that thread, LeakSanitizer would report them and change the exit status.

use std::ffi::{CStr, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};

use super::signals::SignalsBlocked;
use super::{identity, process};

const STACK: usize = 256 << 10;

/// At least the size of a thread's static TLS.
static TLS_BYTES: OnceLock<usize> = OnceLock::new();

/// The process that has started workers, and in the low half how many of them are at work. It orders nothing.
static WORKING: AtomicU64 = AtomicU64::new(0);

fn count_worker(change: i64) {
    let pid = u64::from(process::pid());
    // A forked child has none of its parent's.
    let own = |word: u64| if word >> 32 == pid { word } else { pid << 32 };
    let _ =
        WORKING.fetch_update(Relaxed, Relaxed, |word| Some(own(word).wrapping_add_signed(change)));
}

/// Whether only workers are left. A process whose main thread has called `pthread_exit` ends with its last thread.
pub fn are_last_threads() -> bool {
    let workers = WORKING.load(Relaxed) & u64::from(u32::MAX);
    identity::threads_after_main().is_some_and(|threads| threads <= workers)
}

/// Asks the loader what [`Worker::start`] needs to know, and could not ask in a forked child.
pub fn prepare() {
    TLS_BYTES.get_or_init(super::loaded::tls_bytes);
}

struct Job<T> {
    name: &'static CStr,
    work: fn(&mut T),
    value: T,
    has_finished: bool,
}

/// A thread that works on a `T` and takes no signal.
pub struct Worker<T> {
    thread: libc::pthread_t,
    pid: u32,
    job: *mut Job<T>,
}

// SAFETY: the job is reached only by its thread, and after that has ended.
unsafe impl<T: Send> Send for Worker<T> {}

impl<T: Send + 'static> Worker<T> {
    pub fn start(name: &'static CStr, value: T, work: fn(&mut T)) -> io::Result<Worker<T>> {
        extern "C" fn run<T>(job: *mut c_void) -> *mut c_void {
            // SAFETY: the job is this thread's until it ends. All ones is a valid set of signals, and
            // libc leaves open the one by which `setuid` reaches every thread.
            let job = unsafe {
                let job = &mut *job.cast::<Job<T>>();
                libc::pthread_sigmask(
                    libc::SIG_SETMASK,
                    [u64::MAX; 16].as_ptr().cast(),
                    null_mut(),
                );
                libc::pthread_setname_np(libc::pthread_self(), job.name.as_ptr());
                job
            };
            count_worker(1);
            job.has_finished =
                catch_unwind(AssertUnwindSafe(|| (job.work)(&mut job.value))).is_ok();
            count_worker(-1);
            null_mut()
        }
        let job = Box::into_raw(Box::new(Job { name, work, value, has_finished: false }));
        let _blocked = SignalsBlocked::all();
        let mut thread = MaybeUninit::uninit();
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: the attributes are made before they are used, and `run` takes the job as what it is.
        let error = unsafe {
            libc::pthread_attr_init(attributes.as_mut_ptr());
            // glibc takes the thread's TLS out of its stack.
            libc::pthread_attr_setstacksize(
                attributes.as_mut_ptr(),
                STACK + *TLS_BYTES.get().unwrap_or(&0),
            );
            let error = libc::pthread_create(
                thread.as_mut_ptr(),
                attributes.as_ptr(),
                run::<T>,
                job.cast(),
            );
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            error
        };
        match error {
            // SAFETY: the call has written the thread's handle.
            0 => Ok(Worker { thread: unsafe { thread.assume_init() }, pid: process::pid(), job }),
            error => {
                // SAFETY: no thread has got the job.
                drop(unsafe { Box::from_raw(job) });
                Err(io::Error::from_raw_os_error(error))
            }
        }
    }

    /// Calls `ask` to make the work end, and waits for that. Gives the value back, unless the work
    /// has panicked or the thread cannot be waited for.
    pub fn join(self, ask: impl FnOnce()) -> Option<T> {
        // A forked child does not have the thread. If it was the process's last, it is the one that
        // runs the exit handlers.
        // SAFETY: takes nothing.
        if self.pid != process::pid() || self.thread == unsafe { libc::pthread_self() } {
            self.abandon();
            return None;
        }
        ask();
        // SAFETY: the thread is joined once, and has then done with the job.
        let job = unsafe {
            if libc::pthread_join(self.thread, null_mut()) != 0 {
                return None;
            }
            Box::from_raw(self.job)
        };
        job.has_finished.then_some(job.value)
    }

    /// Forgets the thread. Its value stays where a leak checker finds it.
    pub fn abandon(self) {
        // Nothing reads the list, so it orders nothing.
        static ABANDONED: AtomicPtr<[*mut c_void; 2]> = AtomicPtr::new(null_mut());
        let link = [self.job.cast(), ABANDONED.load(Relaxed).cast()];
        ABANDONED.store(Box::into_raw(Box::new(link)), Relaxed);
    }
}
