//! The *site word*, which a site hands in with each event. Zero means that the function is off.
//!
//! With only an id in it, the machine code serves the event alone. Any other bit makes the word too
//! large for the thread's gate, and so sends the event down a slower path.

use fdr_core::FunctionId;

/// The function's id.
pub const ID: u32 = FunctionId::MAX.0;
/// Record the first argument with the entry.
pub const ARGUMENT: u32 = 1 << 22;
/// Record nothing, but notice a switch from outside.
pub const PAUSED: u32 = 1 << 23;
/// From this bit up, the number of the function's trigger.
pub(crate) const TRIGGER_SHIFT: u32 = 24;
/// Ignore the event. A sled that is being rewritten has this bit.
pub const INVALID: u32 = 1 << 31;
/// With both of these bits the event goes to the diversion, and the id is whatever that makes of it.
pub const DIVERTED: u32 = INVALID | 1 << 30;
/// A diverted word that nothing but the program's own handler wants. Its id is one less than XRay's, and the machine code
/// may call that handler in place of the diversion.
pub const HANDLED: u32 = DIVERTED | 1 << 29;

/// Whether the events of a site with this word are recorded.
#[inline]
pub fn is_on(word: u32) -> bool {
    word != 0 && word & PAUSED == 0
}
