//! Custom events from C.

use fdr_core::record::MAX_PAYLOAD;
use fdr_writer::interface::events::{Bytes, runtime};

use crate::arch::site::Event;

/// Records an event, with a type or without.
///
/// # Safety
///
/// `payload` must be null or point to `size` bytes, if that is few enough to be recorded.
pub unsafe fn emit(kind: Option<u16>, payload: *const u8, size: usize) {
    /// Stands in for a payload that is too large, so that it is counted as lost and never read.
    static TOO_LARGE: [u8; MAX_PAYLOAD] = [0; _];
    let bytes: &[u8] = match size {
        _ if payload.is_null() => &[],
        MAX_PAYLOAD.. => &TOO_LARGE,
        // SAFETY: the caller's promise.
        _ => unsafe { std::slice::from_raw_parts(payload, size) },
    };
    if let Some(runtime) = runtime() {
        (runtime.event)(kind.map_or(0, |kind| u64::from(kind) + 1), Bytes::new(bytes));
    }
}

/// Records what the program has passed at an event sled.
pub fn record(event: &Event) {
    // SAFETY: the program says that this is its payload.
    unsafe { emit(event.kind.map(|kind| kind as u16), event.payload as *const u8, event.size) };
}
