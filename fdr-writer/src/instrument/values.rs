//! Builds the record of a call's arguments or of its result, and texts of a bounded length. Nothing here allocates.

use std::fmt;
use std::mem::MaybeUninit;

use fdr_core::record::{MetaKind, Word};
use fdr_core::values::{MAX_TEXT, MAX_VALUES, TAG_BITS, Tag};

/// The words of the longest record.
#[cfg(feature = "instrument")]
pub const MOST_WORDS: usize = 1 + MAX_VALUES + MAX_VALUES * MAX_TEXT / 8;

/// The first `N` bytes of a text. Writing more fails, which ends the formatting of a large value early.
#[derive(Clone, Copy)]
pub struct Text<const N: usize = MAX_TEXT> {
    bytes: [u8; N],
    len: u16,
    is_cut: bool,
    /// Whether it stands for a value of another type.
    is_formatted: bool,
}

impl<const N: usize> Text<N> {
    /// An empty one, for what is to be formatted.
    #[inline]
    pub fn new() -> Self {
        Text { bytes: [0; N], len: 0, is_cut: false, is_formatted: true }
    }

    /// A copy of a string.
    #[inline]
    pub fn of(string: &str) -> Self {
        let mut text = Text { is_formatted: false, ..Text::new() };
        // It remembers that it was cut.
        let _ = fmt::Write::write_str(&mut text, string);
        text
    }

    /// What `arguments` write, as far as that succeeds.
    pub fn formatted(arguments: fmt::Arguments<'_>) -> Self {
        let mut text = Text::new();
        text.is_cut |= fmt::write(&mut text, arguments).is_err();
        text
    }

    /// What it has kept.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }

    /// The same, ending in `...` if it was cut.
    pub fn with_ellipsis(&mut self) -> &[u8] {
        const ELLIPSIS: &str = "...";
        if self.is_cut {
            let kept =
                fdr_core::cut(str::from_utf8(self.bytes()).unwrap_or_default(), N - ELLIPSIS.len());
            (self.len, self.is_cut) = (kept.len() as u16, false);
            // It fits.
            let _ = fmt::Write::write_str(self, ELLIPSIS);
        }
        self.bytes()
    }
}

impl<const N: usize> Default for Text<N> {
    fn default() -> Self {
        Text::new()
    }
}

impl<const N: usize> fmt::Write for Text<N> {
    #[inline]
    fn write_str(&mut self, more: &str) -> fmt::Result {
        let room = if self.is_cut { &mut [][..] } else { &mut self.bytes[self.len.into()..] };
        let fitting = fdr_core::cut(more, room.len());
        room[..fitting.len()].copy_from_slice(fitting.as_bytes());
        self.len += fitting.len() as u16;
        self.is_cut |= fitting.len() < more.len();
        if self.is_cut { Err(fmt::Error) } else { Ok(()) }
    }
}

/// A Values record that is being built. A value is unknown until it is set.
pub struct Values<'a> {
    words: &'a mut [MaybeUninit<u64>],
    /// The words that have been written.
    len: usize,
    count: usize,
    tags: u64,
    /// Texts lie in the order of their values, so none before this index can be added.
    next_text: usize,
}

impl<'a> Values<'a> {
    /// One for `count` values, or as many as a record and `words` hold. Texts are cut where those end.
    #[inline(always)]
    pub fn new(words: &'a mut [MaybeUninit<u64>], count: usize) -> Self {
        let count = count.min(MAX_VALUES).min(words.len().saturating_sub(1));
        let len = if count == 0 { 0 } else { 1 + count };
        let mut values = Values { words, len, count, tags: 0, next_text: 0 };
        let mut index = 0;
        // No iterator: in a debug build by `fdr cargo`, its functions would show in the log.
        while index < count {
            values.set(index, Tag::UNKNOWN, 0);
            index += 1;
        }
        values
    }

    /// Sets a value that is no text.
    #[inline(always)]
    pub fn set(&mut self, index: usize, tag: Tag, bits: u64) {
        if index < self.count && index >= self.next_text {
            let shift = index * TAG_BITS;
            self.tags = self.tags & !(15 << shift) | u64::from(tag.0) << shift;
            self.words[1 + index].write(bits);
        }
    }

    /// Sets a text. Those before it can no longer be set.
    pub fn set_text(&mut self, index: usize, text: &Text) {
        if index >= self.count || index < self.next_text {
            return;
        }
        let room = &mut self.words[self.len..];
        let kept = fdr_core::cut(str::from_utf8(text.bytes()).unwrap_or_default(), 8 * room.len());
        for (word, chunk) in room.iter_mut().zip(kept.as_bytes().chunks(8)) {
            word.write(u64::from_le_bytes(fdr_core::nul_padded(chunk)));
        }
        self.len += kept.len().div_ceil(8);
        let tag = match (text.is_formatted, text.is_cut || kept.len() < text.bytes().len()) {
            (false, false) => Tag::TEXT,
            (false, true) => Tag::CUT_TEXT,
            (true, false) => Tag::FORMATTED,
            (true, true) => Tag::CUT_FORMATTED,
        };
        self.set(index, tag, kept.len() as u64);
        self.next_text = index + 1;
    }

    /// The whole record, or nothing if it has no values.
    #[inline(always)]
    pub fn finish(self) -> &'a [u8] {
        let tags = self.tags;
        self.finish_as(MetaKind::VALUES, tags)
    }

    /// The same payload, in a record of another kind.
    #[inline(always)]
    pub(super) fn finish_as(self, kind: MetaKind, value: u64) -> &'a [u8] {
        if self.len == 0 {
            return &[];
        }
        self.words[0].write(Word::meta(kind, 8 * (self.len - 1), value).bits());
        // SAFETY: the first word has just been written, `new` has written one for each value, and `set_text` the rest.
        unsafe { std::slice::from_raw_parts(self.words.as_ptr().cast(), 8 * self.len) }
    }
}
