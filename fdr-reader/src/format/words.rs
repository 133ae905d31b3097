//! Records as aligned words, for the loops that see every event.
//!
//! [`fdr_core::record::Records`] decodes the same bytes; these loops need to look ahead and to keep
//! their state in registers. Words are in the log's byte order unless a function says otherwise.

use fdr_core::FunctionId;
use fdr_core::buffer::BufferHeader;
use fdr_core::record::{Meta, Word};

/// The index of a buffer's first record among its words.
pub(crate) const FIRST_RECORD: usize = BufferHeader::RECORDS_OFFSET / 8;
/// The words before a buffer's first call record.
pub(crate) const HEADER_WORDS: usize = size_of::<BufferHeader>() / 8;

/// The metadata record that starts `words`, and the words after it. Gives `None` for a call record,
/// and for one that runs past their end.
#[inline]
pub(crate) fn split_meta(words: &[u64]) -> Option<(Meta<'_>, &[u64])> {
    let (meta, rest) = Meta::split_first(bytemuck::cast_slice(words))?;
    Some((meta, &words[words.len() - rest.len() / 8..]))
}

/// The metadata records before the first call record.
pub(crate) fn leading_meta(words: &[u64]) -> &[u64] {
    let mut rest = words;
    while let Some((_, after)) = split_meta(rest) {
        rest = after;
    }
    &words[..words.len() - rest.len()]
}

/// Whether a metadata record comes next.
#[inline]
pub(crate) fn starts_with_meta(words: &[u64]) -> bool {
    words.first().is_some_and(|&word| is_meta(u64::from_le(word)))
}

/// Whether a word, as a number, starts a metadata record.
#[inline]
pub(crate) fn is_meta(word: u64) -> bool {
    word & 3 == Word::META
}

/// Whether a word, as a number, is a return or a tail exit.
#[inline]
pub(crate) fn is_exit(word: u64) -> bool {
    word & 1 == 1
}

/// Whether a call record is the exit of a tail call.
#[inline]
pub(crate) fn is_tail(word: u64) -> bool {
    word & 3 == fdr_core::record::CallKind::Tail as u64
}

/// The function id and the stack offset of a call record, as a number. An exit usually repeats its
/// entry's.
#[inline]
pub(crate) fn tag(word: u64) -> u32 {
    (word >> 32) as u32
}

/// The function id in a call record, as a number.
#[inline]
pub(crate) fn function_id(word: u64) -> usize {
    (tag(word) & FunctionId::MAX.0) as usize
}

/// How many bytes above the stack base a tag's stack pointer lies.
#[inline]
pub(crate) fn stack_offset(tag: u32) -> u64 {
    u64::from(tag >> FunctionId::BITS) << 3
}

/// Whether `next` is a plain return with the tag of `entry`.
#[inline]
pub(crate) fn is_return_of(entry: u64, next: u64) -> bool {
    (entry ^ next) & !0xffff_fffc == 3
}
