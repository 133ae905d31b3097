//! Gives an executable's sleds to XRay's own runtime, if that is linked in and starts to patch.
//!
//! That runtime overwrites a sled on the belief that it is idle. But first it makes the code writable,
//! with `mprotect`, which we stand in front of. We then make each sled idle, and the log says that
//! counts end there. Every sled of such an executable uses a stub, so that no thread is inside one.

use std::any::Any;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fdr_writer::interface::sources::{self, Source};

use super::object::Sleds;
use crate::sources::instrumented::Instrumented;

/// The code that the runtime may patch.
static SHARED: OnceLock<Range<usize>> = OnceLock::new();

/// Notes the sleds, if they may have to be handed over.
pub fn prepare(sleds: &Sleds) {
    if let Some(code) = sleds.shared_with_xray() {
        SHARED.get_or_init(|| code);
    }
}

fn is_shared(source: &dyn Source) -> bool {
    let sleds = (source as &dyn Any).downcast_ref::<Instrumented<Sleds>>();
    sleds.is_some_and(|sleds| sleds.sites.shared_with_xray().is_some())
}

/// Hands the sleds over if they lie among `addresses`, which the program is about to make writable code.
pub fn before_patching(addresses: Range<usize>) {
    const WHY: &str =
        "XRay's own runtime has taken its sleds; link it with `fdr cc --xray` to have both";
    // Only spares later calls the lock.
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    let Some(code) = SHARED.get() else { return };
    if addresses.start < code.end && code.start < addresses.end && !IS_DONE.load(Relaxed) {
        sources::give_up(is_shared, WHY, |sources| {
            for sleds in sources.of_type::<Instrumented<Sleds>>() {
                sleds.sites.release_to_xray();
            }
        });
        IS_DONE.store(true, Relaxed);
    }
}
