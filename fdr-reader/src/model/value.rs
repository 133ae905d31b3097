//! The arguments and the result of a call.

use std::fmt;

use fdr_core::record::{ArgumentType, Meta};
use fdr_core::values::{self, Tag};

/// A recorded argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Argument {
    /// An unsigned integer or an address.
    Unsigned(u64),
    /// A signed integer.
    Signed(i64),
    /// A truth value.
    Bool(bool),
    /// A character.
    Char(char),
}

impl Argument {
    pub(super) fn new(kind: ArgumentType, bits: u64) -> Self {
        match kind {
            ArgumentType::Unsigned => Self::Unsigned(bits),
            ArgumentType::Signed => Self::Signed(bits.cast_signed()),
            ArgumentType::Bool => Self::Bool(bits != 0),
            ArgumentType::Char => match u32::try_from(bits).ok().and_then(char::from_u32) {
                Some(character) => Self::Char(character),
                None => Self::Unsigned(bits),
            },
        }
    }

    /// The type and the 64 bits that stand for it in a log.
    pub fn encoded(self) -> (ArgumentType, u64) {
        match self {
            Self::Unsigned(value) => (ArgumentType::Unsigned, value),
            Self::Signed(value) => (ArgumentType::Signed, value.cast_unsigned()),
            Self::Bool(value) => (ArgumentType::Bool, value.into()),
            Self::Char(value) => (ArgumentType::Char, value.into()),
        }
    }
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsigned(value) => value.fmt(f),
            Self::Signed(value) => value.fmt(f),
            Self::Bool(value) => value.fmt(f),
            Self::Char(value) => write!(f, "{value:?}"),
        }
    }
}

/// An argument or a result, of any kind.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// A number, a truth value or a character.
    Plain(Argument),
    /// A number with a fraction.
    Float(f64),
    /// An address. So is a text that could not be read.
    Pointer(u64),
    /// A whole register, of a function whose types are not known. It may hold no value, or one in its low bytes.
    Register(u64),
    /// A text, which need not be UTF-8.
    #[non_exhaustive]
    Text {
        /// What was kept of it.
        bytes: Box<[u8]>,
        /// Whether it went on.
        is_cut: bool,
        /// Whether it is the `Debug` or `Display` text of a value of another type.
        is_formatted: bool,
    },
    /// One whose type or whose place the recorder could not read.
    Unknown,
}

impl Value {
    pub(super) fn all_in(record: Meta<'_>) -> impl Iterator<Item = Value> {
        values::read(record).map(|(tag, word, text)| match tag {
            Tag::UNSIGNED => Value::Plain(Argument::Unsigned(word)),
            Tag::SIGNED => Value::Plain(Argument::Signed(word.cast_signed())),
            Tag::BOOL => Value::Plain(Argument::Bool(word != 0)),
            Tag::POINTER => Value::Pointer(word),
            Tag::REGISTER => Value::Register(word),
            Tag::CHAR => Value::Plain(Argument::new(ArgumentType::Char, word)),
            // By its shortest digits, or 0.1 would read 0.10000000149011612.
            Tag::F32 => {
                f32::from_bits(word as u32).to_string().parse().map_or(Value::Unknown, Value::Float)
            }
            Tag::F64 => Value::Float(f64::from_bits(word)),
            _ if tag.has_text() => Value::Text {
                bytes: text.into(),
                is_cut: tag == Tag::CUT_TEXT || tag == Tag::CUT_FORMATTED,
                is_formatted: tag == Tag::FORMATTED || tag == Tag::CUT_FORMATTED,
            },
            _ => Value::Unknown,
        })
    }

    /// For a text: itself, with escapes such as `\xff` if it is not UTF-8, and with `...` if it is cut.
    pub fn text(&self) -> Option<String> {
        let Value::Text { bytes, is_cut, .. } = self else { return None };
        let mut text = String::new();
        for chunk in bytes.utf8_chunks() {
            text += chunk.valid();
            text += &chunk.invalid().escape_ascii().to_string();
        }
        Some(if *is_cut { text + "..." } else { text })
    }
}

/// A string is in quotes, and a register is followed by a `?`.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(argument) => argument.fmt(f),
            Self::Pointer(address) => write!(f, "{address:#x}"),
            Self::Register(small @ ..0x1_0000_0000) => write!(f, "{small}?"),
            Self::Register(large) => write!(f, "{large:#x}?"),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Text { is_formatted: true, .. } => f.write_str(&self.text().unwrap_or_default()),
            Self::Text { bytes, is_cut, .. } => {
                let whole =
                    Value::Text { bytes: bytes.clone(), is_cut: false, is_formatted: false };
                let text = whole.text().unwrap_or_default().replace('"', "\\\"");
                write!(f, "\"{text}\"{}", if *is_cut { "..." } else { "" })
            }
            Self::Unknown => f.write_str("?"),
        }
    }
}
