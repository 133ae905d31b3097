//! Stops the other threads of a process, and lets them go. It runs in a task that shares the process's memory
//! but is no thread of it, since only such a one may trace them. Signal-safe.
//!
//! Unlike a signal, a stop runs no handler and cannot be blocked, and the kernel resumes most calls that it
//! breaks off. If the task is killed, the kernel lets the threads go.

use std::io;
use std::time::Duration;

use fdr_writer::interface::system::{raw, wait};
use libc::c_uint;

use super::landing::{Landing, move_signal_frames};
use super::tasks::Tasks;
use crate::arch::thread::Registers;

const NAP: Duration = Duration::from_micros(50);
/// The naps for which the threads are waited for, all together. One that is in `vfork`, or that waits for a
/// disk, does not stop, and the others must not wait for it for long.
const MOST_NAPS: u32 = 1000;
/// The same for threads to leave calls that a stop would cut short, while nothing is stopped.
const MOST_NAPS_BEFORE: u32 = 200;

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
enum State {
    #[expect(dead_code, reason = "the list starts as zeros")]
    Unused = 0,
    Stopping,
    Stopped,
    Gone,
}

/// A thread that has been seized. Zeros are a valid one.
#[derive(Clone, Copy)]
pub struct Traced {
    id: u32,
    state: State,
    /// The signal that it was about to take, or zero.
    signal: u8,
}

fn request(request: c_uint, id: u32, data: usize) -> io::Result<()> {
    // SAFETY: the callers pass the data that their requests take.
    unsafe { raw(libc::SYS_ptrace, [request as usize, id as usize, 0, data]) }.map(drop)
}

impl Traced {
    /// Looks whether it has stopped by now.
    fn poll(&mut self) {
        let mut status = 0;
        let arguments =
            [self.id as usize, &raw mut status as usize, (libc::WNOHANG | libc::__WALL) as usize];
        // SAFETY: the kernel writes only `status`.
        match unsafe { raw(libc::SYS_wait4, arguments) } {
            Ok(0) => {}
            Ok(_) if libc::WIFSTOPPED(status) => {
                self.state = State::Stopped;
                let is_for_signal = status >> 16 == 0;
                self.signal = if is_for_signal { libc::WSTOPSIG(status) as u8 } else { 0 };
                // If it has been killed meanwhile, it makes no call again.
                let _ = self.change_registers(Registers::resume_call);
            }
            _ => self.state = State::Gone,
        }
    }

    fn change_registers(&self, change: impl FnOnce(&mut Registers)) -> io::Result<()> {
        let mut registers = Registers::zeros();
        request(libc::PTRACE_GETREGS, self.id, &raw mut registers as usize)?;
        change(&mut registers);
        request(libc::PTRACE_SETREGS, self.id, &raw const registers as usize)
    }
}

/// The threads go on when this is dropped.
pub struct Tracer<'a> {
    tasks: &'a Tasks,
    /// The thread that has started us, and waits.
    caller: u32,
    threads: &'a mut [Traced],
    count: usize,
    naps: u32,
}

impl<'a> Tracer<'a> {
    pub fn new(tasks: &'a Tasks, caller: u32, room: &'a mut [Traced]) -> Self {
        Tracer { tasks, caller, threads: room, count: 0, naps: 0 }
    }

    fn traced(&mut self) -> &mut [Traced] {
        self.threads.get_mut(..self.count).unwrap_or_default()
    }

    fn wait_for_a_good_moment(&self) -> io::Result<()> {
        let check = |id| {
            if self.tasks.would_be_cut_short(id) {
                Err(io::ErrorKind::TimedOut.into())
            } else {
                Ok(())
            }
        };
        for _ in 0..MOST_NAPS_BEFORE {
            if self.tasks.visit(check).is_ok() {
                return Ok(());
            }
            wait::sleep(NAP);
        }
        self.tasks.visit(check)
    }

    /// `known` is how many of the threads, which are sorted, were seized in earlier rounds.
    fn seize(&mut self, id: u32, known: usize) -> io::Result<()> {
        let is_known = self.threads[..known].binary_search_by_key(&id, |thread| thread.id).is_ok();
        if id == self.caller || is_known {
            return Ok(());
        }
        let place = self.threads.get_mut(self.count).ok_or(io::ErrorKind::OutOfMemory)?;
        match request(libc::PTRACE_SEIZE, id, 0) {
            Err(_) if self.tasks.has_ended(id) => return Ok(()),
            seized => seized?,
        }
        *place = Traced { id, state: State::Stopping, signal: 0 };
        self.count += 1;
        // If it has ended meanwhile, `poll` says so.
        let _ = request(libc::PTRACE_INTERRUPT, id, 0);
        Ok(())
    }

    fn wait_until_stopped(&mut self) -> io::Result<()> {
        for index in 0..self.count {
            while self.threads[index].state == State::Stopping {
                self.threads[index].poll();
                if self.threads[index].state == State::Stopping {
                    self.nap_for(index)?;
                }
            }
        }
        Ok(())
    }

    fn nap_for(&mut self, index: usize) -> io::Result<()> {
        // The end of the main thread is reported only after that of all others.
        if self.tasks.has_ended(self.threads[index].id) {
            self.threads[index].state = State::Gone;
            return Ok(());
        }
        self.naps += 1;
        if self.naps > MOST_NAPS {
            return Err(io::ErrorKind::TimedOut.into());
        }
        wait::sleep(NAP);
        Ok(())
    }

    /// Stops every thread but the caller, those that are started meanwhile included.
    pub fn stop_all(&mut self) -> io::Result<()> {
        self.wait_for_a_good_moment()?;
        loop {
            let known = self.count;
            self.traced().sort_unstable_by_key(|thread| thread.id);
            self.tasks.visit(|id| self.seize(id, known))?;
            if self.count == known {
                return Ok(());
            }
            self.wait_until_stopped()?;
        }
    }

    /// Moves each thread and each of its signal frames that `landing` has another place for.
    pub fn move_all(&mut self, landing: Landing<'_>) -> io::Result<()> {
        for thread in self.traced().iter().filter(|thread| thread.state == State::Stopped) {
            thread.change_registers(|registers| {
                if let Some(instead) = landing(registers.next_instruction()) {
                    registers.go_on_at(instead);
                }
                move_signal_frames(registers.stack_pointer(), registers.thread_pointer(), landing);
            })?;
        }
        Ok(())
    }
}

impl Drop for Tracer<'_> {
    fn drop(&mut self) {
        for thread in self.traced() {
            if thread.state == State::Stopping {
                thread.poll();
            }
            // One that has not stopped is let go when this task exits.
            let _ = request(libc::PTRACE_DETACH, thread.id, thread.signal.into());
        }
    }
}
