//! Has a stopped thread call functions, as if each were a signal's handler.
//!
//! They return to the C library's restorer, with a signal frame that holds all that the thread was doing. We
//! catch the thread there. If we have died, the kernel takes it back through that frame.

use std::io;
use std::time::Instant;

use anyhow::{Context, Result};
use fdr_core::attach::Order;

use super::arch::{RED_ZONE, Registers, frame};
use super::target::Target;
use super::tracee::{Stop, Tracee};
use crate::process::Task;

/// The bytes of the thread's stack that are ours to pass arguments in.
const SCRATCH_LEN: u64 = size_of::<Order>() as u64;
/// The signal by which glibc's `setuid` reaches each thread. It waits for them with a lock that we need.
const SIGSETXID: i32 = 33;
/// Blocking a fault's signal would take the program's handler away at the next fault.
const LEFT_OPEN: [i32; 7] = [
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGSEGV,
    libc::SIGSYS,
    libc::SIGTRAP,
    SIGSETXID,
];

/// What a function does on its way.
pub enum Step<'a> {
    Entering(&'a Registers),
    /// A system call has given this.
    Left(i64),
    Started(Task),
}

/// A thread that stands at the restorer, between calls.
pub struct Borrowed {
    registers: Registers,
    vectors: Vec<u8>,
    mask: u64,
    errno_at: u64,
    errno: i32,
    frame: u64,
    restorer: u64,
    pub scratch: u64,
}

impl Borrowed {
    /// `tracee` has these registers, and is not entering a system call or about to take a signal.
    pub fn new(tracee: &Tracee, registers: Registers, target: &Target) -> Result<Borrowed> {
        let (vectors, mask) = (tracee.vectors()?, tracee.mask()?);
        let restorer = target.libc.restorer;
        let scratch = registers.stack_pointer().saturating_sub(RED_ZONE + SCRATCH_LEN) & !15;
        let (frame, bytes) = frame::build(scratch, restorer, registers.rewound(), &vectors, mask)
            .context("the kernel does not give its vector registers")?;
        let errno_at = registers
            .thread_pointer()
            .wrapping_add(target.memory.read(target.libc.errno_offset_at)?);
        let errno = target.memory.read(errno_at)?;
        target.memory.write(frame, &bytes[..])?;
        let borrowed =
            Borrowed { registers, vectors, mask, errno_at, errno, frame, restorer, scratch };
        tracee.set_registers(&borrowed.at_restorer())?;
        let left_open: u64 = LEFT_OPEN.iter().map(|signal| 1 << (signal - 1)).sum();
        tracee.set_mask(mask | !left_open)?;
        Ok(borrowed)
    }

    fn at_restorer(&self) -> Registers {
        self.registers.calling(self.restorer, &[], self.frame + frame::RETURN_ADDRESS_LEN)
    }

    /// Runs `function` to its end. What that gives is lost.
    pub fn call(
        &self,
        tracee: &mut Tracee,
        (function, arguments): (u64, &[u64]),
        deadline: Instant,
        observe: &mut dyn FnMut(Step<'_>) -> Result<()>,
    ) -> Result<()> {
        tracee.set_registers(&self.registers.calling(function, arguments, self.frame))?;
        let mut is_entering = false;
        loop {
            match tracee.step(deadline)? {
                Stop::Plain | Stop::Signal(_) => continue,
                Stop::Clone => {
                    observe(Step::Started(tracee.started()?))?;
                    continue;
                }
                Stop::Call => is_entering = !is_entering,
            }
            let registers = tracee.registers()?;
            if !is_entering {
                observe(Step::Left(registers.result()))?;
            } else if registers.call() == Some(libc::SYS_rt_sigreturn)
                && registers.stack_pointer() == self.at_restorer().stack_pointer()
            {
                return Ok(self.hold_back(tracee, deadline)?);
            } else {
                observe(Step::Entering(&registers))?;
            }
        }
    }

    /// Keeps the thread from returning through the frame, which would cost its own call its timeout. Skipping
    /// the system call would show a seccomp filter an unknown one.
    fn hold_back(&self, tracee: &mut Tracee, deadline: Instant) -> io::Result<()> {
        let mut registers = self.at_restorer();
        registers.make_instead(libc::SYS_getpid);
        tracee.set_registers(&registers)?;
        tracee.step(deadline).map(drop)
    }

    /// Puts all back as it was. Letting the thread go then takes it through the kernel's restart of calls.
    pub fn give_back(self, tracee: &Tracee, target: &Target) -> io::Result<()> {
        target.memory.write(self.errno_at, &self.errno)?;
        tracee.set_vectors(&self.vectors)?;
        tracee.set_mask(self.mask)?;
        tracee.set_registers(&self.registers)?;
        // Otherwise it could later be taken for a signal's.
        target.memory.write(self.frame, &[0_u8; frame::FRONT_LEN])
    }
}
