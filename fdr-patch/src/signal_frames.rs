//! Finds the places at which signal handlers will return to a thread that stands still. Signal-safe.
//!
//! A frame that is long gone may linger in a stack's unused parts, and is found too.

use fdr_writer::interface::system::PAGE;
use zerocopy::IntoBytes;

use crate::arch::thread::{self, FrameWords, Interrupted};

/// How far above a stack pointer frames are looked for.
const REACH: usize = 8 << 20;
/// A handler may run on a stack of its own, and have interrupted another handler.
const MOST_STACKS: usize = 4;
/// The words that are read at a time. It divides a page.
const CHUNK: usize = 128;
const OVERLAP: usize = size_of::<FrameWords>() / 8 - 1;

/// Copies the thread's memory at an address, which may not be mapped. Says whether it could.
pub type Read<'a> = &'a mut dyn FnMut(usize, &mut [u8]) -> bool;

/// Gives the stack pointer on another stack that one of the frames has interrupted, if any has.
fn visit_one_stack(
    start: usize,
    end: usize,
    read: Read<'_>,
    visit: &mut dyn FnMut(&Interrupted),
) -> Option<usize> {
    let mut words = [0; OVERLAP + CHUNK];
    let mut other_stack = None;
    let mut outermost = 0;
    let mut address = start & !(8 * CHUNK - 1);
    const { assert!(PAGE.is_multiple_of(8 * CHUNK)) };
    while address < end && read(address, words[OVERLAP..].as_mut_bytes()) {
        for (index, window) in words.array_windows().enumerate() {
            let place = (address + 8 * index).wrapping_sub(8 * OVERLAP);
            let Some(frame) = thread::interrupted(place, window) else { continue };
            if place < start {
                continue;
            }
            visit(&frame);
            other_stack = Some(frame.stack_pointer);
            outermost = place;
        }
        words.copy_within(CHUNK.., 0);
        address += 8 * CHUNK;
    }
    other_stack.filter(|pointer| !(outermost..address).contains(pointer))
}

/// Gives `visit` what each of a thread's signal frames has interrupted.
pub fn visit_all(
    stack_pointer: usize,
    thread_pointer: usize,
    read: Read<'_>,
    visit: &mut dyn FnMut(&Interrupted),
) {
    let mut next = Some(stack_pointer);
    for _ in 0..MOST_STACKS {
        let Some(start) = next else { return };
        // The C library puts a thread's own data at the top of its stack.
        let top = if thread_pointer > start { thread_pointer } else { usize::MAX };
        next = visit_one_stack(start, top.min(start.saturating_add(REACH)), read, visit);
    }
}
