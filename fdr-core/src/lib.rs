//! What the writer and the reader of an fdr log share: its layouts, its units and its queue.
//!
//! `formats.md` in the repository describes the same layouts byte by byte. This crate does no I/O.
//!
//! ```
//! use fdr_core::record::{CallKind, Record, Records, Word};
//! use fdr_core::{FunctionId, Ticks};
//!
//! let entry = Word::call(CallKind::Entry, FunctionId(7), Ticks(40), 0);
//! let words = [Word::timestamp(Ticks(1 << 32)), entry];
//! let bytes = zerocopy::IntoBytes::as_bytes(&words);
//! let Some(Ok(Record::Call(call))) = Records::new(bytes).next() else { panic!() };
//! assert_eq!((call.function, call.ticks), (FunctionId(7), Ticks((1 << 32) + 40)));
//! ```

pub mod block;
pub mod buffer;
pub mod header;
pub mod names;
pub mod queue;
mod reason;
pub mod record;
pub mod slot;
pub mod table;
mod units;
mod word;

// Shared by the writer, libfdr and the reader, which depend on this exact version. No part of the API.
#[doc(hidden)]
pub mod attach;
#[doc(hidden)]
pub mod calendar;
#[doc(hidden)]
pub mod closed;
#[doc(hidden)]
pub mod coarse;
#[doc(hidden)]
pub mod copy;
#[cfg(feature = "dwarf")]
#[doc(hidden)]
pub mod dwarf;
#[doc(hidden)]
pub mod lines;
#[doc(hidden)]
pub mod metadata;
#[doc(hidden)]
pub mod nesting;
#[doc(hidden)]
pub mod order;
#[doc(hidden)]
pub mod seats;
#[doc(hidden)]
pub mod sled_map;
#[doc(hidden)]
pub mod tasks;
#[doc(hidden)]
pub mod values;
#[doc(hidden)]
pub mod watched;
#[doc(hidden)]
pub mod xray;

mod primitive;

pub use reason::Reason;
pub use units::{FunctionId, Nanos, ParseError, TickRate, Ticks, parse_size};

/// The text of a fixed-size field: its bytes up to the first zero.
pub fn until_nul(field: &[u8]) -> &[u8] {
    field.split(|&byte| byte == 0).next().unwrap_or(field)
}

/// A fixed-size field that holds as much of `text` as fits, padded with zeros.
pub fn nul_padded<const N: usize>(text: &[u8]) -> [u8; N] {
    let mut field = [0; N];
    let len = text.len().min(N);
    field[..len].copy_from_slice(&text[..len]);
    field
}

/// As much of the start of `text` as fits in `len` bytes.
#[doc(hidden)]
#[inline]
pub fn cut(text: &str, len: usize) -> &str {
    (0..=len.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}
