//! Keeps the recording path from patching code while a library is being unloaded.
//!
//! That path cannot hold the loader up, and `dlclose` may be called with the loader's list locked, under
//! which it must not wait for the host's lock. So the two meet through these words alone.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::sys::{self, wait};

// Each side stores to its own word and then loads the other's, so one of them sees the other.
static UNLOADS: AtomicU32 = AtomicU32::new(0);
/// The process in which the recording path is patching, or zero. A forked child finds its parent's id.
static PATCHING_IN: AtomicU32 = AtomicU32::new(0);

pub fn is_under_way() -> bool {
    UNLOADS.load(SeqCst) != 0
}

/// Runs `patch` unless a library is being unloaded. The caller holds the host's lock. Signal-safe.
pub fn unless_under_way(patch: impl FnOnce()) {
    PATCHING_IN.store(sys::pid(), SeqCst);
    if !is_under_way() {
        patch();
    }
    PATCHING_IN.store(0, SeqCst);
}

/// Runs `unload` once the recording path is patching nothing, and keeps it from that meanwhile.
pub fn around<T>(unload: impl FnOnce() -> T) -> T {
    UNLOADS.fetch_add(1, SeqCst);
    while PATCHING_IN.load(SeqCst) == sys::pid().max(1) {
        wait::sleep(Duration::from_micros(50));
    }
    let result = unload();
    // A destructor may have forked, which zeroes the count.
    let _ = UNLOADS.fetch_update(SeqCst, SeqCst, |unloads| unloads.checked_sub(1));
    result
}

/// In a forked child, which has none of the parent's other threads.
pub fn forget() {
    UNLOADS.store(0, SeqCst);
}
