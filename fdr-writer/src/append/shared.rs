//! Memory that other threads and processes may change at any time, and that is therefore seen as atomics.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use zerocopy::{FromBytes, IntoBytes};

/// A type that a mapping may hold.
///
/// # Safety
///
/// It must consist of atomics alone, so that any bytes are a value of it and anyone may change them,
/// and be aligned to at most a page.
pub unsafe trait Shared: Sync {}

// SAFETY: it is an atomic.
unsafe impl Shared for AtomicU64 {}
// SAFETY: every field is an atomic.
unsafe impl Shared for fdr_core::seats::Seat {}

/// Stores `bytes` into `words`, the last padded with zeros. The caller publishes them.
pub fn store_bytes(words: &[AtomicU64], bytes: &[u8]) {
    let (whole, rest) = bytes.as_chunks();
    let last = (!rest.is_empty()).then(|| fdr_core::nul_padded(rest));
    for (word, chunk) in words.iter().zip(whole.iter().chain(&last)) {
        word.store(u64::from_le_bytes(*chunk), Relaxed);
    }
}

/// Loads a value from the front of `words`, which the caller knows to be published.
pub fn load<T: FromBytes + IntoBytes>(words: &[AtomicU64]) -> T {
    let mut value = T::new_zeroed();
    for (word, chunk) in words.iter().zip(value.as_mut_bytes().chunks_mut(8)) {
        for (to, from) in chunk.iter_mut().zip(word.load(Relaxed).to_le_bytes()) {
            *to = from;
        }
    }
    value
}

/// `words` as plain bytes.
///
/// # Safety
///
/// Nobody may change them while the result lives.
pub unsafe fn frozen(words: &[AtomicU64]) -> &[u8] {
    // SAFETY: the same memory, which the caller says is constant for now.
    unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) }
}
