//! The values of `args(...)` and `ret`: what is kept of each type, and the record that they make.

use std::borrow::Cow;
use std::fmt::{Debug, Display};
use std::mem::MaybeUninit;
use std::num::NonZero;
use std::ops::Deref;

use fdr_core::record::{ArgumentType, MetaKind};
use fdr_core::values::Tag;

use super::values::{MOST_WORDS, Text, Values};
use crate::abi::Bytes;

/// A value that is kept in one word, with the number of its [`Tag`].
#[derive(Clone, Copy)]
pub struct Scalar<const TAG: u8>(u64);

/// What is kept of some values until they are recorded: one, nothing, or a pair of one and the rest.
pub trait Kept {
    /// Their number.
    const COUNT: usize = 1;
    /// Their types as an Arguments record has them, which any release reads, if it has them all.
    const TYPES: Option<u64> = None;

    /// Sets them, from an index on.
    fn set(&self, values: &mut Values<'_>, index: usize);
}

impl<const TAG: u8> Kept for Scalar<TAG> {
    const TYPES: Option<u64> = match Tag(TAG) {
        Tag::UNSIGNED => Some(ArgumentType::Unsigned as u64),
        Tag::SIGNED => Some(ArgumentType::Signed as u64),
        Tag::BOOL => Some(ArgumentType::Bool as u64),
        Tag::CHAR => Some(ArgumentType::Char as u64),
        _ => None,
    };

    #[inline(always)]
    fn set(&self, values: &mut Values<'_>, index: usize) {
        values.set(index, Tag(TAG), self.0);
    }
}

impl Kept for Text {
    #[inline(always)]
    fn set(&self, values: &mut Values<'_>, index: usize) {
        values.set_text(index, self);
    }
}

impl Kept for () {
    const COUNT: usize = 0;
    const TYPES: Option<u64> = Some(0);

    #[inline(always)]
    fn set(&self, _: &mut Values<'_>, _: usize) {}
}

impl<First: Kept, Rest: Kept> Kept for (First, Rest) {
    const COUNT: usize = 1 + Rest::COUNT;
    const TYPES: Option<u64> = match (First::TYPES, Rest::TYPES) {
        (Some(first), Some(rest)) => Some(first | rest << 2),
        _ => None,
    };

    #[inline(always)]
    fn set(&self, values: &mut Values<'_>, index: usize) {
        self.0.set(values, index);
        self.1.set(values, index + 1);
    }
}

/// Room for the record of some values.
pub(super) struct Room([MaybeUninit<u64>; MOST_WORDS]);

impl Room {
    #[inline(always)]
    pub fn new() -> Room {
        Room([MaybeUninit::uninit(); MOST_WORDS])
    }

    #[inline(always)]
    fn values<K: Kept>(&mut self, kept: &K) -> Values<'_> {
        let mut values = Values::new(&mut self.0, K::COUNT);
        kept.set(&mut values, 0);
        values
    }

    /// The record that follows an entry.
    #[inline(always)]
    pub fn arguments<K: Kept>(&mut self, kept: &Option<K>) -> Bytes<'_> {
        Bytes::new(match (kept, K::TYPES) {
            (None, _) => &[],
            (Some(kept), Some(types)) => self.values(kept).finish_as(MetaKind::ARGUMENTS, types),
            (Some(kept), None) => self.values(kept).finish(),
        })
    }

    /// The one that follows an exit.
    #[inline(always)]
    pub fn result<K: Kept>(&mut self, kept: &K) -> Bytes<'_> {
        Bytes::new(self.values(kept).finish())
    }
}

/// A type that is recorded as it is, with no formatting.
pub trait Argument {
    /// What is kept of it.
    type Kept: Kept;

    /// Takes that.
    fn keep(&self) -> Self::Kept;
}

macro_rules! arguments {
    ($([$($generics:tt)*] $type:ty => $kept:ty, |$value:ident| $keep:expr;)*) => {$(
        impl<$($generics)*> Argument for $type {
            type Kept = $kept;

            #[inline(always)]
            fn keep(&self) -> $kept {
                let $value = self;
                $keep
            }
        }
    )*};
    ($tag:ident: $($integer:ty),*) => {
        arguments! {$(
            [] $integer => Scalar<{ Tag::$tag.0 }>, |value| Scalar(*value as u64);
            [] NonZero<$integer> => Scalar<{ Tag::$tag.0 }>, |value| Scalar(value.get() as u64);
        )*}
    };
}

arguments!(UNSIGNED: u8, u16, u32, u64, usize);
arguments!(SIGNED: i8, i16, i32, i64, isize);
arguments! {
    [] bool => Scalar<{ Tag::BOOL.0 }>, |value| Scalar(*value as u64);
    [] char => Scalar<{ Tag::CHAR.0 }>, |value| Scalar(*value as u64);
    [] f32 => Scalar<{ Tag::F32.0 }>, |value| Scalar(value.to_bits() as u64);
    [] f64 => Scalar<{ Tag::F64.0 }>, |value| Scalar(value.to_bits());
    [T: ?Sized] *const T => Scalar<{ Tag::UNSIGNED.0 }>, |pointer| Scalar(pointer.addr() as u64);
    [T: ?Sized] *mut T => Scalar<{ Tag::UNSIGNED.0 }>, |pointer| Scalar(pointer.addr() as u64);
    [] str => Text, |text| Text::of(text);
    [] String => Text, |text| Text::of(text);
    [] Box<str> => Text, |text| Text::of(text);
    [] Cow<'_, str> => Text, |text| Text::of(text);
    [T: Argument + ?Sized] &T => T::Kept, |value| T::keep(value);
    [T: Argument + ?Sized] &mut T => T::Kept, |value| T::keep(value);
}

/// What `?value` keeps.
pub fn debugged<T: Debug + ?Sized>(value: &T) -> Text {
    Text::formatted(format_args!("{value:?}"))
}

/// What `%value` keeps.
pub fn displayed<T: Display + ?Sized>(value: &T) -> Text {
    Text::formatted(format_args!("{value}"))
}

/// A value without a sigil. Method resolution takes the first of three `keep`s whose bound its type meets.
pub struct Plain<'a, T: ?Sized>(ByDebug<'a, T>);
/// The second of those.
pub struct ByDebug<'a, T: ?Sized>(ByDisplay<'a, T>);
/// The third.
pub struct ByDisplay<'a, T: ?Sized>(&'a T);

/// Wraps such a value.
#[inline(always)]
pub fn plain<T: ?Sized>(value: &T) -> Plain<'_, T> {
    Plain(ByDebug(ByDisplay(value)))
}

impl<T: Argument + ?Sized> Plain<'_, T> {
    /// Keeps it as it is.
    #[inline(always)]
    pub fn keep(&self) -> T::Kept {
        T::keep(self.0.0.0)
    }
}

impl<T: Debug + ?Sized> ByDebug<'_, T> {
    /// Keeps its `Debug` text.
    #[inline(always)]
    pub fn keep(&self) -> Text {
        debugged(self.0.0)
    }
}

impl<T: ?Sized> ByDisplay<'_, T> {
    /// Keeps its `Display` text. The bound is here, where a type that meets none gets a plain error.
    #[inline(always)]
    pub fn keep(&self) -> Text
    where
        T: Display,
    {
        displayed(self.0)
    }
}

impl<'a, T: ?Sized> Deref for Plain<'a, T> {
    type Target = ByDebug<'a, T>;

    #[inline(always)]
    fn deref(&self) -> &ByDebug<'a, T> {
        &self.0
    }
}

impl<'a, T: ?Sized> Deref for ByDebug<'a, T> {
    type Target = ByDisplay<'a, T>;

    #[inline(always)]
    fn deref(&self) -> &ByDisplay<'a, T> {
        &self.0
    }
}
