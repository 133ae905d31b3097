//! Moves a thread that stands still out of code that is about to be overwritten. Signal-safe.

use super::pages::read_own;
use crate::signal_frames;

/// Says where a thread that is about to run an address should go on instead, if anywhere.
pub type Landing<'a> = &'a dyn Fn(usize) -> Option<usize>;

/// Moves each signal frame of a thread that `landing` has another place for. Changing one that is long gone
/// does no harm.
pub fn move_signal_frames(stack_pointer: usize, thread_pointer: usize, landing: Landing<'_>) {
    let read = &mut |address, into: &mut [u8]| read_own(address, into).is_ok();
    signal_frames::visit_all(stack_pointer, thread_pointer, read, &mut |frame| {
        if let Some(instead) = landing(frame.next_instruction) {
            // SAFETY: the word has just been read, and is on a stack whose thread stands still.
            unsafe { (frame.field as *mut usize).write_volatile(instead) };
        }
    });
}
