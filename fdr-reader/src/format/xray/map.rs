//! An instrumentation map: the functions that XRay's ids stand for.

use std::collections::BTreeMap;

use fdr_core::sled_map::Kind;

/// A map's functions, by XRay's id.
pub(super) type Map = BTreeMap<u32, MapFunction>;

#[derive(Clone, Debug, Default)]
pub(super) struct MapFunction {
    pub address: u64,
    pub name: String,
    /// A bit for each kind of sled that it has.
    sleds: u8,
}

impl MapFunction {
    /// A function that no map has, and that may therefore have any sled.
    pub fn unknown() -> Self {
        MapFunction { sleds: u8::MAX, ..MapFunction::default() }
    }

    pub fn add_sled(&mut self, kind: Kind) {
        self.sleds |= 1 << kind as u8;
    }

    #[inline]
    pub fn has_sled(&self, kind: Kind) -> bool {
        self.sleds & 1 << kind as u8 != 0
    }
}
