//! Changes code at a moment at which no thread is in the middle of it. Signal-safe.
//!
//! A jump that replaces several instructions would leave a thread that stands between two of them in the
//! middle of the jump. So all other threads are stopped, and any such thread is moved to the copy of its
//! instruction in the stub. So is each place that a signal handler will return to.

use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use fdr_writer::interface::system::mapping::Mapping;
use fdr_writer::interface::system::{raw, tid, wait};

pub use super::landing::Landing;
use super::landing::move_signal_frames;
use super::outside;
use super::pages::read_own;
pub use super::tasks::is_alone;
use super::tasks::{self, Tasks};
use super::tracer::{Traced, Tracer};
use crate::arch::shims;

const MOST_THREADS: usize = 1 << 16;
const LIST_LEN: usize = MOST_THREADS * size_of::<Traced>();
const STACK_LEN: usize = 64 << 10;
/// How long the tracer waits to be told to begin, in case the process is killed just then.
const PATIENCE: Duration = Duration::from_secs(5);

/// Runs `work` in a task that shares our memory and descriptors, on the stack that ends at `top`, and waits
/// for it. With `asks_yama`, that is named as the process's tracer first.
///
/// Its end raises no signal, and only a wait for all kinds of children can see it.
fn in_other_task(top: usize, asks_yama: bool, work: &mut dyn FnMut()) -> io::Result<()> {
    struct Job<'a> {
        may_begin: &'a AtomicU32,
        work: &'a mut dyn FnMut(),
    }
    unsafe extern "C" fn run(job: usize) {
        // SAFETY: the job is this task's until it has exited.
        let job = unsafe { &mut *(job as *mut Job<'_>) };
        wait::for_change(job.may_begin, 0, PATIENCE);
        // Pairs with the store below.
        if job.may_begin.load(Acquire) != 0 {
            (job.work)();
        }
    }
    let may_begin = AtomicU32::new(0);
    let mut job = Job { may_begin: &may_begin, work };
    let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_FS | libc::CLONE_UNTRACED;
    // SAFETY: the stack is the caller's to give. While the task uses our TLS, we only make system calls.
    let task = match unsafe { shims::start_task(flags as usize, top, run, &raw mut job as usize) } {
        error @ ..0 => return Err(io::Error::from_raw_os_error(-error as i32)),
        task => task as usize,
    };
    if asks_yama {
        // SAFETY: takes only numbers. Without Yama it fails, and is not what was missing.
        let _ = unsafe { raw(libc::SYS_prctl, [libc::PR_SET_PTRACER as usize, task]) };
    }
    // Pairs with the load in `run`.
    may_begin.store(1, Release);
    wait::wake(&may_begin);
    // SAFETY: these take only numbers. If `wait4` is refused, or another thread has collected the task, it
    // must still be gone before its stack is.
    unsafe {
        if raw(libc::SYS_wait4, [task, 0, libc::__WALL as usize]).is_err() {
            while is_running(task) {
                wait::sleep(Duration::from_micros(100));
            }
        }
    }
    Ok(())
}

/// A task that has exited has no memory to read.
fn is_running(task: usize) -> bool {
    let mut word = 0_usize;
    let piece = [&raw mut word as usize, size_of::<usize>()];
    let arguments = [task, piece.as_ptr() as usize, 1, piece.as_ptr() as usize, 1];
    // SAFETY: the kernel copies `word` onto itself.
    let read = unsafe { raw(libc::SYS_process_vm_readv, arguments) };
    !read.is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
}

fn with_others_stopped(landing: Landing<'_>, change: &mut dyn FnMut()) -> io::Result<()> {
    if !outside::may_trace() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let tasks = Tasks::open()?;
    let memory = Mapping::private(LIST_LEN + STACK_LEN)?;
    let caller = tid();
    let mut attempt = |asks_yama| {
        let mut result = Err(io::ErrorKind::Interrupted.into());
        in_other_task(memory.addresses().end, asks_yama, &mut || {
            // SAFETY: the list has the start of the pages to itself, and zeros are valid in it.
            let list = unsafe {
                std::slice::from_raw_parts_mut(memory.addresses().start as _, MOST_THREADS)
            };
            let mut tracer = Tracer::new(&tasks, caller, list);
            result = tracer.stop_all().and_then(|()| tracer.move_all(landing));
            if result.is_ok() {
                change();
            }
        })?;
        result
    };
    // Only where need be, since it replaces a tracer that the program has named.
    match attempt(false) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => attempt(true),
        result => result,
    }
}

/// Whether the program could not tell a pause now from a short preemption: no filter may end it for the pause's
/// system calls, and no thread is in a call that would be cut short or would start its timeout over.
pub fn would_go_unnoticed(harmless_filters: u32) -> bool {
    /// More would take milliseconds to stop.
    const MOST_UNNOTICED_THREADS: usize = 128;
    if is_alone() {
        return true;
    }
    let check_all = |tasks: Tasks| {
        tasks.visit(|id| {
            let is_unnoticed = id == tid() || !tasks.would_notice_a_stop(id);
            if is_unnoticed { Ok(()) } else { Err(io::ErrorKind::ResourceBusy.into()) }
        })
    };
    outside::may_trace()
        && tasks::seccomp_filters().is_some_and(|filters| filters <= harmless_filters)
        && tasks::count().is_ok_and(|threads| threads <= MOST_UNNOTICED_THREADS)
        && Tasks::open().and_then(check_all).is_ok()
}

/// Runs `change` while no other thread runs, and none will go on at an address that `landing` has another
/// for. After an error it has not run. The caller has its signals blocked.
pub fn while_still(landing: Landing<'_>, change: &mut dyn FnMut()) -> io::Result<()> {
    if outside::is_agent() {
        return outside::while_still(landing, &mut |_| change());
    }
    let (stack_pointer, thread_pointer) = shims::own_pointers();
    read_own(stack_pointer, &mut [0])?;
    move_signal_frames(stack_pointer, thread_pointer, landing);
    if is_alone() {
        change();
        return Ok(());
    }
    with_others_stopped(landing, change)
}
