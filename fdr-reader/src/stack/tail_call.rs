//! Where a call ends that jumps to another function.
//!
//! If that is recorded, its entry comes at once, and the call ends at its jump. Otherwise nothing says when the
//! callee returned, and the time until the thread's next event is the callee's or the caller's. The call gets that
//! time, marked as an upper bound, since a function that ends in a slow call is what the user is looking for.

/// A recorded callee is entered within this many nanoseconds.
const AT_ONCE: u64 = 500;

/// Whether a call that jumped at `jump` gets the time until an event at `next`.
#[inline]
pub(super) fn takes_time(jump: u64, next: u64) -> bool {
    next.saturating_sub(jump) >= AT_ONCE
}
