//! What libfdr does once, before anything else: whichever of its constructors and functions runs first asks.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fdr_writer::interface::{events, sources};

use crate::arch::shims;
use crate::arch::site::{self, Event};
use crate::environment::inherited;
use crate::loader::{self, WrapSleds};
use crate::{image, wrappers};

/// What a layer above can change in how sleds are served.
pub struct Extension {
    pub wrap_sleds: WrapSleds,
    /// Serves event sleds, in place of recording them.
    pub on_event: fn(&Event),
}

/// Only the first call does anything, and every call must name the same extension.
pub fn run(extension: Option<&Extension>) {
    static SET_UP: Once = Once::new();
    // Only keeps later calls out, which the first may cause itself.
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    // Outside the `Once`, since these take the loader's lock, under which we may also be called.
    let is_host = events::is_host();
    if !SET_UP.is_completed() {
        wrappers::prepare();
    }
    SET_UP.call_once(|| {
        shims::use_static_tls();
        site::on_event(extension.map_or(crate::sources::events::record, |own| own.on_event));
        if let Some(extension) = extension {
            loader::WRAP_SLEDS.get_or_init(|| extension.wrap_sleds);
        }
        if is_host {
            sources::set_scan(loader::scan, fdr_core::names::demangle);
        }
    });
    if !HAS_BEGUN.swap(true, Relaxed) {
        if image::is_loaded_late() {
            sources::attached::ignore_environment();
        } else {
            // SAFETY: additions mean that we were preloaded, and then this is before any constructor.
            unsafe { inherited::take_over(is_host) };
        }
        sources::announce_object();
    }
}
