//! The mapping of a live log, which the views of its parts share.

use std::mem::offset_of;
use std::sync::atomic::AtomicU64;

use fdr_core::header::{Header, Mode};

use super::backing::Backing;
use super::layout::{Control, Geometry, LiveTotals};
use crate::append::shared;
use crate::sys::clock::Clock;
use crate::sys::mapping::Mapping;

/// One process's mapping of a live log. It covers all of `geometry`.
pub struct Mapped {
    pub(super) mapping: Mapping,
    pub(super) geometry: Geometry,
    pub backing: Backing,
    pub mode: Mode,
    /// The precise clock.
    pub clock: Clock,
    /// That of its coarse clock, or zero if it has none.
    pub(super) period: u64,
}

impl Mapped {
    #[inline]
    pub fn control(&self) -> &Control {
        // SAFETY: every geometry has room for it, as `layout` asserts.
        unsafe { self.mapping.get(size_of::<Header>()).unwrap_unchecked() }
    }

    #[inline]
    pub fn totals(&self) -> &LiveTotals {
        // SAFETY: every geometry has room for the header.
        unsafe { self.mapping.get(offset_of!(Header, totals)).unwrap_unchecked() }
    }

    /// The bytes of the process's address space that it takes.
    pub fn mapped_len(&self) -> usize {
        self.mapping.addresses().len()
    }

    /// The header as it stands.
    pub fn header(&self) -> Header {
        shared::load(self.mapping.slice(0, size_of::<Header>() / 8))
    }

    /// The header's `window_start`, which a clearing moves.
    pub(super) fn window_start(&self) -> &AtomicU64 {
        self.header_word(offset_of!(Header, window_start))
    }

    /// The header's `cleared_at`.
    pub(super) fn cleared_at(&self) -> &AtomicU64 {
        self.header_word(offset_of!(Header, cleared_at))
    }

    fn header_word(&self, offset: usize) -> &AtomicU64 {
        static NOWHERE: AtomicU64 = AtomicU64::new(0);
        self.mapping.get(offset).unwrap_or(&NOWHERE)
    }
}
