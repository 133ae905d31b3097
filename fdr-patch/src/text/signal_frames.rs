//! Finds the places at which signal handlers will return to a thread that stands still. Signal-safe.
//!
//! A frame that is long gone may linger in a stack's unused parts. Changing that does no harm.

use fdr_writer::interface::system::PAGE;

use super::pages::read_own;
use crate::arch::thread::{self, FrameWords};

/// How far above a stack pointer frames are looked for.
const REACH: usize = 8 << 20;
/// A handler may run on a stack of its own, and have interrupted another handler.
const MOST_STACKS: usize = 4;
/// The words that are read at a time. It divides a page.
const CHUNK: usize = 128;
const OVERLAP: usize = size_of::<FrameWords>() / 8 - 1;

/// Says where a thread that is about to run an address should go on instead, if anywhere.
pub type Landing<'a> = &'a dyn Fn(usize) -> Option<usize>;

/// Gives the stack pointer on another stack that one of the frames has interrupted, if any has.
fn move_on_one_stack(start: usize, end: usize, landing: Landing<'_>) -> Option<usize> {
    let mut words = [0; OVERLAP + CHUNK];
    let mut other_stack = None;
    let mut outermost = 0;
    let mut address = start & !(8 * CHUNK - 1);
    const { assert!(PAGE.is_multiple_of(8 * CHUNK)) };
    while address < end
        && read_own(address, zerocopy::IntoBytes::as_mut_bytes(&mut words[OVERLAP..])).is_ok()
    {
        for (index, window) in words.array_windows().enumerate() {
            let place = address + 8 * index - 8 * OVERLAP;
            let Some(frame) = thread::interrupted(place, window) else { continue };
            if place < start {
                continue;
            }
            if let Some(instead) = landing(frame.next_instruction) {
                // SAFETY: the word has just been read, and is on a stack whose thread stands still.
                unsafe { (frame.field as *mut usize).write_volatile(instead) };
            }
            other_stack = Some(frame.stack_pointer);
            outermost = place;
        }
        words.copy_within(CHUNK.., 0);
        address += 8 * CHUNK;
    }
    other_stack.filter(|pointer| !(outermost..address).contains(pointer))
}

/// Moves each frame of a thread that `landing` has another place for.
pub fn move_all(stack_pointer: usize, thread_pointer: usize, landing: Landing<'_>) {
    let mut next = Some(stack_pointer);
    for _ in 0..MOST_STACKS {
        let Some(start) = next else { return };
        // The C library puts a thread's own data at the top of its stack.
        let top = if thread_pointer > start { thread_pointer } else { usize::MAX };
        next = move_on_one_stack(start, top.min(start.saturating_add(REACH)), landing);
    }
}
