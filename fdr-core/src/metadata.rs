//! What each kind of metadata record means, for all who read records.
//!
//! Nothing here allocates or panics, and a payload that is too short says nothing.

use zerocopy::FromBytes;

use crate::record::{ArgumentType, EndReason, MAX_ARGUMENTS, Meta, MetaKind, TaskEnd};
use crate::tasks::Links;
use crate::units::Ticks;
use crate::watched::{ForkPoint, Usage};

/// The metadata records at the start of `bytes`, up to a call record or one that is cut.
#[inline]
pub fn leading(mut bytes: &[u8]) -> impl Iterator<Item = Meta<'_>> {
    std::iter::from_fn(move || {
        let (meta, rest) = Meta::split_first(bytes)?;
        bytes = rest;
        Some(meta)
    })
}

/// What the metadata after a call record says of that call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trailer<'a> {
    arguments: Option<Meta<'a>>,
    /// Its [values](crate::values).
    pub values: Option<Meta<'a>>,
    /// If the entry is a poll: its async call's number, and whether it is that call's first.
    pub poll: Option<(u64, bool)>,
    /// The root of that call's task, unless it is the call itself.
    pub root: Option<u64>,
    /// Whether a panic took the exit.
    pub is_unwound: bool,
    /// Its precise time, if it has that of a coarse clock.
    pub precise: Option<Ticks>,
}

impl<'a> Trailer<'a> {
    /// Reads `rest`, all of the buffer that follows the call record.
    #[inline]
    pub fn read(rest: &'a [u8]) -> Self {
        let mut trailer = Trailer::default();
        for meta in leading(rest) {
            match meta.kind {
                MetaKind::ARGUMENTS => trailer.arguments = Some(meta),
                MetaKind::VALUES => trailer.values = Some(meta),
                MetaKind::POLL => {
                    trailer.poll = Some((meta.value >> 1, meta.value & 1 == 1));
                    trailer.root = meta.payload.first_chunk().copied().map(u64::from_le_bytes);
                }
                MetaKind::UNWOUND => trailer.is_unwound = true,
                MetaKind::PRECISE => {
                    trailer.precise =
                        meta.payload.first_chunk().map(|&ticks| Ticks(u64::from_le_bytes(ticks)));
                }
                _ => {}
            }
        }
        trailer
    }

    /// The type and the bits of each of the entry's arguments.
    pub fn arguments(&self) -> impl ExactSizeIterator<Item = (ArgumentType, u64)> + use<'a> {
        let (types, payload) = match self.arguments {
            Some(meta) => (meta.value, meta.payload),
            None => (0, &[][..]),
        };
        let values = payload.as_chunks().0.iter().take(MAX_ARGUMENTS).enumerate();
        values
            .map(move |(index, bytes)| (ArgumentType::of(types, index), u64::from_le_bytes(*bytes)))
    }
}

/// A metadata record that stands for itself, and belongs to no call record.
#[derive(Clone, Copy, Debug)]
pub enum Standalone<'a> {
    /// A buffer begins at this time.
    NewBuffer(Ticks),
    /// The thread has released the buffer.
    EndOfBuffer {
        /// It did so because it ended.
        thread_ended: bool,
    },
    /// A custom event.
    Event {
        /// When.
        ticks: Ticks,
        /// Its type, if it is a typed event.
        kind: Option<u64>,
        /// What the program logged.
        bytes: &'a [u8],
    },
    /// The async call with this number has ended.
    TaskEnd(u64, &'a TaskEnd, Links),
    /// The thread is a forked copy of the one with this number.
    Forked(u32, &'a ForkPoint),
    /// A slow call of the function with this id has ended.
    Usage(u32, &'a Usage),
}

impl<'a> Standalone<'a> {
    /// What `meta` says, if it is such a record.
    #[inline]
    pub fn read(meta: &Meta<'a>) -> Option<Self> {
        match meta.kind {
            MetaKind::NEW_BUFFER => {
                let ticks = meta.payload.first_chunk()?;
                Some(Self::NewBuffer(Ticks(u64::from_le_bytes(*ticks))))
            }
            MetaKind::END_OF_BUFFER => {
                let thread_ended = meta.value == u64::from(EndReason::THREAD_ENDED.0);
                Some(Self::EndOfBuffer { thread_ended })
            }
            MetaKind::EVENT => {
                let (ticks, bytes) = meta.payload.split_first_chunk()?;
                let ticks = Ticks(u64::from_le_bytes(*ticks));
                Some(Self::Event { ticks, kind: meta.value.checked_sub(1), bytes })
            }
            MetaKind::TASK_END => {
                let (end, rest) = TaskEnd::ref_from_prefix(meta.payload).ok()?;
                let alone = Links { parent: 0.into(), root: meta.value.into() };
                let links = Links::read_from_prefix(rest).map_or(alone, |(links, _)| links);
                Some(Self::TaskEnd(meta.value, end, links))
            }
            MetaKind::FORKED => Some(Self::Forked(
                meta.value as u32,
                ForkPoint::ref_from_prefix(meta.payload).ok()?.0,
            )),
            MetaKind::USAGE => {
                Some(Self::Usage(meta.value as u32, Usage::ref_from_prefix(meta.payload).ok()?.0))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;
    use crate::record::{CallKind, Word};
    use crate::units::FunctionId;

    #[test]
    fn a_trailer_ends_at_the_next_call_record() {
        let words = [
            Word::meta(MetaKind::POLL, 0, 7 * 2 + 1),
            Word::meta(MetaKind::ARGUMENTS, 8, ArgumentType::Bool as u64),
            Word(1.into()),
            Word::call(CallKind::Exit, FunctionId(1), Ticks(4), 0),
            Word::meta(MetaKind::UNWOUND, 0, 0),
        ];
        let trailer = Trailer::read(words.as_bytes());
        assert_eq!((trailer.poll, trailer.is_unwound), (Some((7, true)), false));
        assert_eq!(Vec::from_iter(trailer.arguments()), [(ArgumentType::Bool, 1)]);
        assert!(Trailer::read(words[4..].as_bytes()).is_unwound);
    }
}
