//! One thread under `ptrace`.
//!
//! A stop is looked at and never collected. So if we die, a signal that the thread was about to take still
//! reaches it. The caller has `SIGCHLD` blocked in all of its threads.

use std::io;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use libc::{c_int, c_uint};
use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};

use super::arch::{Registers, frame};
use crate::process::Task;

/// How often a thread that does not stop is checked for having ended. A main thread's end is not reported.
const LOOK_EVERY: Duration = Duration::from_millis(10);

/// Waits for one of `signals`, which are blocked. Nothing after `timeout`.
pub fn wait_for_signal(signals: SigSet, timeout: Duration) -> Option<Signal> {
    let timeout =
        libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: the call reads the set and the time.
    let number = unsafe { libc::sigtimedwait(signals.as_ref(), std::ptr::null_mut(), &timeout) };
    Signal::try_from(number).ok()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// We have asked for it, or the whole process is stopped.
    Plain,
    /// The thread is about to take this signal.
    Signal(c_int),
    /// It is entering or leaving a system call.
    Call,
    /// It has started a thread.
    Clone,
}

/// A thread that is stopped goes on untraced when this is dropped. Any other does when our own thread ends.
pub struct Tracee {
    pub task: Task,
    pub stop: Option<Stop>,
}

impl Tracee {
    /// That does not stop it yet.
    pub fn seize(task: Task) -> io::Result<Tracee> {
        let tracee = Tracee::born(task);
        // SAFETY: the request takes only numbers.
        unsafe { tracee.request(libc::PTRACE_SEIZE, 0, libc::PTRACE_O_TRACESYSGOOD as usize) }?;
        Ok(tracee)
    }

    /// One that a tracee has started.
    pub fn born(task: Task) -> Tracee {
        Tracee { task, stop: None }
    }

    /// # Safety
    ///
    /// `address` and `data` must be what the request takes.
    unsafe fn request(&self, request: c_uint, address: usize, data: usize) -> io::Result<usize> {
        // SAFETY: the caller's promise.
        Ok(Errno::result(unsafe { libc::ptrace(request as _, self.task.0, address, data) })?
            as usize)
    }

    /// # Safety
    ///
    /// The request must fill in a `T`, of which zeros must be valid.
    unsafe fn get<T>(&self, request: c_uint, address: usize) -> io::Result<T> {
        let mut value = MaybeUninit::<T>::zeroed();
        // SAFETY: the caller's promise.
        unsafe {
            self.request(request, address, value.as_mut_ptr() as usize)?;
            Ok(value.assume_init())
        }
    }

    pub fn interrupt(&self) -> io::Result<()> {
        // SAFETY: the request takes nothing.
        unsafe { self.request(libc::PTRACE_INTERRUPT, 0, 0) }.map(drop)
    }

    /// Says whether the threads that it starts are traced too.
    pub fn follow_clones(&self, follows: bool) -> io::Result<()> {
        let options =
            libc::PTRACE_O_TRACESYSGOOD | if follows { libc::PTRACE_O_TRACECLONE } else { 0 };
        // SAFETY: the request takes a number.
        unsafe { self.request(libc::PTRACE_SETOPTIONS, 0, options as usize) }.map(drop)
    }

    /// The thread that it has started, at a [`Stop::Clone`].
    pub fn started(&self) -> io::Result<Task> {
        // SAFETY: the request fills in a word.
        Ok(Task(unsafe { self.get::<u64>(libc::PTRACE_GETEVENTMSG, 0) }? as u32))
    }

    /// The id, the code and the status of what has happened to it. The id is zero if nothing has.
    fn look(&self, flags: c_int) -> io::Result<(libc::pid_t, c_int, c_int)> {
        // SAFETY: zeros are a valid description, and the call fills in that of a child.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            Errno::result(libc::waitid(
                libc::P_PID,
                self.task.0,
                &mut info,
                flags | libc::WNOHANG | libc::__WALL,
            ))?;
            Ok((info.si_pid(), info.si_code, info.si_status()))
        }
    }

    fn poll(&self) -> io::Result<Option<Stop>> {
        let (id, code, status) = self.look(libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT)?;
        Ok(match (status >> 8, status & 0xff) {
            _ if id == 0 => None,
            _ if code != libc::CLD_TRAPPED => {
                // A thread that has ended stays until its tracer collects it.
                self.look(libc::WEXITED)?;
                return Err(Errno::ESRCH.into());
            }
            (libc::PTRACE_EVENT_CLONE, _) => Some(Stop::Clone),
            (0, signal) if signal == libc::SIGTRAP | 0x80 => Some(Stop::Call),
            (0, signal) => Some(Stop::Signal(signal)),
            _ => Some(Stop::Plain),
        })
    }

    /// Waits until it has stopped. Fails with `TimedOut`, or otherwise if it has ended.
    pub fn wait(&mut self, deadline: Instant) -> io::Result<Stop> {
        loop {
            if let Some(stop) = self.poll()? {
                return Ok(*self.stop.insert(stop));
            }
            let left =
                deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?;
            if wait_for_signal(Signal::SIGCHLD.into(), left.min(LOOK_EVERY)).is_none()
                && self.task.has_ended()
            {
                return Err(Errno::ESRCH.into());
            }
        }
    }

    fn leave_stop(&mut self, request: c_uint) -> io::Result<()> {
        let signal = if let Some(Stop::Signal(signal)) = self.stop.take() { signal } else { 0 };
        // SAFETY: both requests take a signal's number.
        unsafe { self.request(request, 0, signal as usize) }.map(drop)
    }

    /// Lets it run to its next stop, which a system call makes too.
    pub fn step(&mut self, deadline: Instant) -> io::Result<Stop> {
        self.leave_stop(libc::PTRACE_SYSCALL)?;
        self.wait(deadline)
    }

    pub fn registers(&self) -> io::Result<Registers> {
        // SAFETY: the request fills these in, and they are only numbers.
        unsafe { self.get(libc::PTRACE_GETREGS, 0) }.map(Registers)
    }

    pub fn set_registers(&self, registers: &Registers) -> io::Result<()> {
        // SAFETY: the request reads these.
        unsafe { self.request(libc::PTRACE_SETREGS, 0, &raw const registers.0 as usize) }.map(drop)
    }

    pub fn vectors(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0_u8; frame::MOST_VECTOR_BYTES];
        let mut piece = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        // SAFETY: the request fills in the bytes, and says how many.
        unsafe { self.request(libc::PTRACE_GETREGSET, frame::VECTORS, &raw mut piece as usize) }?;
        bytes.truncate(piece.iov_len);
        Ok(bytes)
    }

    pub fn set_vectors(&self, bytes: &[u8]) -> io::Result<()> {
        let mut piece =
            libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        // SAFETY: the request reads the bytes.
        unsafe { self.request(libc::PTRACE_SETREGSET, frame::VECTORS, &raw mut piece as usize) }
            .map(drop)
    }

    /// The signals that it blocks, outside a call that has a mask of its own.
    pub fn mask(&self) -> io::Result<u64> {
        // SAFETY: the request fills in this many bytes.
        unsafe { self.get(libc::PTRACE_GETSIGMASK, size_of::<u64>()) }
    }

    pub fn set_mask(&self, mask: u64) -> io::Result<()> {
        // SAFETY: the request reads this many bytes.
        unsafe { self.request(libc::PTRACE_SETSIGMASK, size_of::<u64>(), &raw const mask as usize) }
            .map(drop)
    }

    /// The address of its area for restartable sequences, if it has one and the kernel tells.
    pub fn rseq(&self) -> Option<u64> {
        type Configuration = libc::ptrace_rseq_configuration;
        // SAFETY: the request fills in this many bytes, which are only numbers.
        let found: Configuration =
            unsafe { self.get(libc::PTRACE_GET_RSEQ_CONFIGURATION, size_of::<Configuration>()) }
                .ok()?;
        (found.rseq_abi_pointer != 0).then_some(found.rseq_abi_pointer)
    }

    /// One of its seccomp filters. Fails with `NotFound` after the last.
    pub fn filter(&self, index: usize) -> io::Result<Vec<libc::sock_filter>> {
        const GET_FILTER: c_uint = 0x420c;
        let mut filter =
            vec![libc::sock_filter { code: 0, jt: 0, jf: 0, k: 0 }; libc::BPF_MAXINSNS as usize];
        // SAFETY: the request fills in a filter, and none is longer.
        let len = unsafe { self.request(GET_FILTER, index, filter.as_mut_ptr() as usize) }?;
        filter.truncate(len);
        Ok(filter)
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        if self.stop.is_some() {
            // It fails only if the thread has been killed.
            let _ = self.leave_stop(libc::PTRACE_DETACH);
        }
    }
}
