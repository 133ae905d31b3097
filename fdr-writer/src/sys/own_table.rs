//! Gives the calling thread a table of descriptors of its own. A program with one thread takes any low number
//! for free that it has not opened itself, as a shell does for `3<file`.

use std::os::fd::RawFd;

use super::call::raw;

fn close_range(first: u32, last: u32) -> bool {
    // SAFETY: the call takes only numbers, and closes nothing in the table that other threads use.
    unsafe {
        raw(libc::SYS_close_range, [first, last, libc::CLOSE_RANGE_UNSHARE].map(|one| one as usize))
    }
    .is_ok()
}

/// It has only `kept` in it, under the same number. Before Linux 5.9 the thread goes on sharing the program's.
pub fn take(kept: Option<RawFd>) {
    let kept = kept.and_then(|kept| u32::try_from(kept).ok());
    if close_range(kept.map_or(0, |kept| kept + 1), u32::MAX)
        && let Some(below) = kept.and_then(|kept| kept.checked_sub(1))
    {
        close_range(0, below);
    }
}
