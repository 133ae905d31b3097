//! The payload of a [`VALUES`](crate::record::MetaKind::VALUES) record: a call's arguments, or its result.
//!
//! The record's value has a [`Tag`] for each. The payload has a word for each, and then the bytes of the texts
//! among them, each padded to a word.

use crate::record::Meta;

/// The most values of one record.
pub const MAX_VALUES: usize = 8;

/// The most bytes of one text.
pub const MAX_TEXT: usize = 128;

/// The bits that one tag takes.
pub const TAG_BITS: usize = 4;

/// What a value's word holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(pub u8);

impl Tag {
    /// No value, here or after this.
    pub const END: Self = Self(0);
    /// Nothing, since its type or its place cannot be read.
    pub const UNKNOWN: Self = Self(1);
    /// An unsigned integer.
    pub const UNSIGNED: Self = Self(2);
    /// A signed integer.
    pub const SIGNED: Self = Self(3);
    /// 0 or 1.
    pub const BOOL: Self = Self(4);
    /// An address.
    pub const POINTER: Self = Self(5);
    /// A register of a function whose types are not known.
    pub const REGISTER: Self = Self(6);
    /// The length of a text.
    pub const TEXT: Self = Self(7);
    /// The length of what was kept of a longer text.
    pub const CUT_TEXT: Self = Self(8);
    /// A Unicode scalar value.
    pub const CHAR: Self = Self(9);
    /// The bits of an `f32`.
    pub const F32: Self = Self(10);
    /// The bits of an `f64`.
    pub const F64: Self = Self(11);
    /// The length of a text that stands for a value of another type.
    pub const FORMATTED: Self = Self(12);
    /// The length of what was kept of a longer one.
    pub const CUT_FORMATTED: Self = Self(13);

    /// Whether the word is the length of bytes that follow.
    pub fn has_text(self) -> bool {
        [Self::TEXT, Self::CUT_TEXT, Self::FORMATTED, Self::CUT_FORMATTED].contains(&self)
    }
}

/// Each value's tag, its word, and its bytes if it is a text. They end where the payload is too short.
pub fn read<'a>(record: Meta<'a>) -> impl Iterator<Item = (Tag, u64, &'a [u8])> {
    let tag = move |index| Tag((record.value >> (index * TAG_BITS)) as u8 & 15);
    let tags = (0..MAX_VALUES).map(tag).take_while(|&tag| tag != Tag::END);
    let (words, mut texts) =
        record.payload.split_at_checked(8 * tags.clone().count()).unwrap_or_default();
    tags.zip(words.as_chunks().0).map_while(move |(tag, word)| {
        let word = u64::from_le_bytes(*word);
        if !tag.has_text() {
            return Some((tag, word, &[][..]));
        }
        let text = texts.get(..usize::try_from(word).ok()?)?;
        texts = texts.get(text.len().next_multiple_of(8)..).unwrap_or_default();
        Some((tag, word, text))
    })
}
