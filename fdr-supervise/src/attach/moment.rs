//! Decides whether a stopped thread may call `pthread_create` from where it stands.
//!
//! The other threads run meanwhile, so only what this one holds or has half done matters: in the allocator, in
//! the loader, in `fork`, or in the C library's list of threads. The program's own code may start a thread at
//! any point, also in a function that the C library has called back.

use super::arch::{Registers, Unwinding, calls};
use super::room;
use super::target::{Allocator, Target};
use super::tracee::{Stop, Tracee};
use super::transfers::Rest;
use super::unwind::{self, Frame};

/// Functions of the C library in whose system calls it holds no lock of its own.
const HARMLESS: [&str; 4] = ["kill", "pthread_mutex_lock", "raise", "syscall"];
/// Those that hold one while they wait, or call the program.
const LOCKING: [&str; 3] = ["dl_iterate_phdr", "malloc_info", "malloc_stats"];
const FORKING: [&str; 2] = ["fork", "_Fork"];

const IN_LIBC: &str = "inside the C library";

/// Has a thread that is inside a restartable sequence go on where the kernel would have sent it.
fn leave_sequence(tracee: &Tracee, registers: &mut Registers, target: &Target) -> Option<()> {
    let [_, sequence]: [u64; 2] = target.memory.read(tracee.rseq()?).ok()?;
    let [_, start, len, abort]: [u64; 4] = target.memory.read(sequence).ok()?;
    if registers.next_instruction().wrapping_sub(start) < len {
        registers.go_on_at(abort);
    }
    Some(())
}

/// Whether the thread was waiting for something other than a lock.
fn was_idle(mut registers: Registers) -> bool {
    let is_for_lock = registers.call() == Some(libc::SYS_futex)
        && *registers.argument(1) as i32 & libc::FUTEX_CMD_MASK != libc::FUTEX_WAIT_BITSET;
    registers.was_waiting() && !is_for_lock
}

/// How a thread came to stand at a frame.
struct Halt {
    was_idle: bool,
    call: Option<libc::c_long>,
}

/// Looks at the frames from one at which the thread was stopped, or interrupted by a signal, outwards.
fn obstacle_at(frames: &[Frame], halt: Halt, target: &Target) -> Option<&'static str> {
    if halt.was_idle {
        return None;
    }
    if target.allocator == Allocator::Executable {
        return Some("busy, perhaps in the program's own malloc");
    }
    let may_be_patched = target.allocator == Allocator::Library && target.entry.is_some();
    if (may_be_patched || target.has_patched_allocator()) && frames.first()?.function.is_none() {
        return Some("in a stub, perhaps one of the allocator's");
    }
    let in_libc = frames.iter().take_while(|frame| target.libc.addresses.contains(&frame.address));
    let is_harmless =
        |frame: &Frame| frame.function.is_some_and(|own| target.libc.is_one_of(&HARMLESS, own));
    let is_plain_call = halt.call.is_some_and(|call| !calls::UNDER_LOCKS.contains(&call));
    match in_libc.clone().count() {
        0 => None,
        1 if is_plain_call && frames.len() > 1 => None,
        _ if in_libc.clone().any(is_harmless)
            && frames.iter().all(|frame| frame.function.is_some()) =>
        {
            None
        }
        _ => Some(IN_LIBC),
    }
}

/// Gives the registers with which the thread is to go on afterwards, or else says where it is.
pub fn judge(
    tracee: &Tracee,
    mut registers: Registers,
    target: &Target,
) -> Result<Registers, &'static str> {
    if tracee.stop != Some(Stop::Plain) {
        return Err("taking a signal");
    }
    // The most common case, which is decided sooner so.
    if registers.call().is_none() && target.libc.addresses.contains(&registers.next_instruction()) {
        return Err(IN_LIBC);
    }
    let mut memory = target.memory.cached();
    let unwound = unwind::unwind(target, Unwinding::of(&registers), &mut memory);
    if !room::has_stack(tracee.task, &registers, &unwound, target) {
        return Err("on a stack that is small, or not its own");
    }
    let was_transferring = || Rest::of(tracee.task, registers, &target.memory).is_some();
    for (index, frame) in unwound.frames.iter().enumerate() {
        if target.locking.iter().any(|object| object.contains(&frame.address)) {
            return Err("inside the loader or the allocator");
        }
        if frame.function.is_some_and(|own| target.libc.is_one_of(&FORKING, own)) {
            return Err("inside fork");
        }
        if frame.function.is_some_and(|own| target.libc.is_one_of(&LOCKING, own)) {
            return Err(IN_LIBC);
        }
        let halt = match frame.interrupted_with {
            Some(result) => Halt { was_idle: result == -i64::from(libc::EINTR), call: None },
            None if index == 0 => {
                Halt { was_idle: was_idle(registers) || was_transferring(), call: registers.call() }
            }
            None => continue,
        };
        if let Some(obstacle) = obstacle_at(&unwound.frames[index..], halt, target) {
            return Err(obstacle);
        }
    }
    if !unwound.is_whole {
        let frames = unwind::signal_frames(
            registers.stack_pointer(),
            registers.thread_pointer(),
            &mut memory,
        );
        let may_hold_lock = |&(address, _): &(u64, u64)| {
            target.allocator != Allocator::Libc
                || target
                    .locking
                    .iter()
                    .chain([&target.libc.addresses])
                    .any(|own| own.contains(&address))
        };
        if frames.iter().any(may_hold_lock) {
            return Err("in code without an unwind table, perhaps a signal's handler");
        }
    }
    leave_sequence(tracee, &mut registers, target);
    Ok(registers)
}
