//! The values of `args(...)`, and the metadata records that follow an entry.

use std::num::NonZero;

use fdr_core::record::{ArgumentType, MAX_ARGUMENTS, MetaKind, Word};
use zerocopy::IntoBytes;

use crate::abi::Bytes;

/// A type whose every value fits an Arguments record.
#[diagnostic::on_unimplemented(
    message = "`args` cannot record a `{Self}`",
    label = "not an integer of up to 64 bits, `bool`, `char` or raw pointer",
    note = "record other values with `fdr_writer::event`"
)]
pub trait Argument {
    /// How to show it, and its bits.
    fn encode(&self) -> (ArgumentType, u64);
}

macro_rules! scalars {
    ($shown:ident: $($scalar:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl Argument for $scalar {
            #[inline(always)]
            fn encode(&self) -> (ArgumentType, u64) {
                (ArgumentType::$shown, *self as u64)
            }
        }
    )*};
}

scalars!(Unsigned: u8, u16, u32, u64, usize);
scalars!(Signed: i8, i16, i32, i64, isize);
scalars!(Bool: bool);
scalars!(Char: char);

macro_rules! wrappers {
    ($([$($generics:tt)*] $wrapper:ty, |$value:ident| $inner:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Argument for $wrapper {
            #[inline(always)]
            fn encode(&self) -> (ArgumentType, u64) {
                let $value = self;
                Argument::encode(&$inner)
            }
        }
    )*};
    (nonzero $($integer:ty),*) => {
        wrappers!($([] NonZero<$integer>, |value| value.get();)*);
    };
}

wrappers!(nonzero u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);
wrappers! {
    [T: Argument] &T, |value| **value;
    [T: Argument] &mut T, |value| **value;
    [T: ?Sized] *const T, |pointer| pointer.addr();
    [T: ?Sized] *mut T, |pointer| pointer.addr();
}

/// The recorded arguments of one call.
#[derive(Clone, Copy)]
pub struct Arguments<const N: usize> {
    values: [u64; N],
    types: u16,
}

impl<const N: usize> Arguments<N> {
    /// Packs what [`Argument::encode`] gave.
    #[inline(always)]
    pub fn new(encoded: [(ArgumentType, u64); N]) -> Self {
        const { assert!(N <= MAX_ARGUMENTS) };
        let mut arguments = Arguments { values: [0; N], types: 0 };
        let mut index = 0;
        // No iterator: in a debug build by `fdr cargo`, its functions would show in the log.
        while index < N {
            arguments.types |= (encoded[index].0 as u16) << (2 * index);
            arguments.values[index] = encoded[index].1;
            index += 1;
        }
        arguments
    }

    /// The Arguments record, if there are any, after `first`.
    #[inline]
    pub(super) fn after(&self, first: Option<Word>) -> Extra {
        let mut extra = Extra { words: [0; _], len: 0 };
        if let Some(first) = first {
            extra.push(first.bits());
        }
        if N > 0 {
            extra.push(Word::meta(MetaKind::ARGUMENTS, 8 * N, self.types.into()).bits());
            for value in self.values {
                extra.push(value);
            }
        }
        extra
    }
}

/// The metadata of one entry: at most a Poll record and an Arguments record.
pub(super) struct Extra {
    words: [u64; 2 + MAX_ARGUMENTS],
    len: usize,
}

impl Extra {
    #[inline(always)]
    fn push(&mut self, word: u64) {
        self.words[self.len] = word;
        self.len += 1;
    }

    #[inline(always)]
    pub fn bytes(&self) -> Bytes<'_> {
        Bytes::new(self.words[..self.len].as_bytes())
    }
}
