//! Decides whether the memory below a stopped thread's stack pointer is its own to use.
//!
//! A mapping does not tell: the stack of a coroutine, of a signal's handler or of a whole thread may be an array
//! among others.

use super::arch::Registers;
use super::target::Target;
use super::unwind::{MOST_FRAMES, Unwound};
use crate::process::Task;

/// The stack that a call may need, with a lazy binding and an allocator that we do not know.
const NEEDED: u64 = 40 << 10;

/// Where glibc says that the stack starts. A thread's control block lies at the top of that, and has its start
/// and its length side by side, at a place that depends on the version.
fn start_in_control_block(registers: &Registers, target: &Target) -> Option<u64> {
    const WORDS: usize = 256;
    const MOST_ABOVE: u64 = 8 << 10;
    let block = registers.thread_pointer();
    let words: [u64; WORDS] = target.memory.read(block).ok()?;
    let is_stack = |&&[start, len]: &&[u64; 2]| {
        let is_at_top = |end: u64| (block + 1..block + MOST_ABOVE).contains(&end);
        (1..registers.stack_pointer()).contains(&start) && len < start && is_at_top(start + len)
    };
    words.array_windows().filter(is_stack).map(|&[start, _]| start).max()
}

/// The lowest address of the stack that the thread was born with, if it is within that.
fn floor(task: Task, registers: &Registers, target: &Target) -> Option<u64> {
    // The main thread's grows, and may have since its end was read.
    let stack =
        target.maps.iter().find(|mapping| registers.stack_pointer() < mapping.addresses.end)?;
    let end = stack.addresses.end;
    if stack.path.as_os_str() == "[stack]" {
        return Some(task.limit("Max stack size").map_or(0, |limit| end.saturating_sub(limit)));
    }
    let start = start_in_control_block(registers, target).unwrap_or(0).max(stack.addresses.start);
    stack.addresses.contains(&registers.thread_pointer()).then_some(start)
}

/// Whether the frames tell of a stack inside that one.
fn has_switched(unwound: &Unwound, target: &Target) -> bool {
    let frames = &unwound.frames[..];
    let in_libc = |address| target.libc.addresses.contains(address);
    // The C library has the two outermost frames of a thread, and the second of the main thread.
    let begins_as_no_thread = match frames {
        [.., second, first] if frames.len() < MOST_FRAMES => {
            (unwound.is_whole || in_libc(&first.address)) && !in_libc(&second.address)
        }
        _ => false,
    };
    begins_as_no_thread || !frames.is_sorted_by_key(|frame| frame.stack_pointer)
}

/// Whether the thread is on the stack that it was born with, and that has room.
pub fn has_stack(task: Task, registers: &Registers, unwound: &Unwound, target: &Target) -> bool {
    let has_room = |floor| registers.stack_pointer().saturating_sub(floor) >= NEEDED;
    !has_switched(unwound, target) && floor(task, registers, target).is_some_and(has_room)
}
