//! What both compilers' tables are read with, and what is made of them.

use std::ops::Range;

use fdr_core::lines::{Function, Unit};
use zerocopy::FromBytes;

use crate::image::Image;

/// A unit as a compiler's tables have it.
pub struct Found {
    /// Without its text and its number of functions.
    pub unit: Unit,
    pub text: Vec<u8>,
    pub functions: Vec<Function>,
}

/// A section of counters in a loaded object.
pub struct Section<'a> {
    pub image: &'a Image,
    pub addresses: Range<usize>,
}

impl Section<'_> {
    /// The value at an address, if that is in the object.
    pub fn read<T: FromBytes>(&self, address: usize) -> Option<T> {
        let is_inside = self.image.holds(address..address.checked_add(size_of::<T>())?);
        let value = std::ptr::with_exposed_provenance::<T>(address);
        // SAFETY: it lies in a segment of an object that is loaded, and any bytes are a `T`.
        is_inside.then(|| unsafe { value.read_unaligned() })
    }

    /// A function whose counters begin at an address, if they are all in the section.
    pub fn function(
        &self,
        name: u64,
        hash: u64,
        address: usize,
        counters: u32,
    ) -> Option<Function> {
        let offset = address.checked_sub(self.addresses.start)?;
        let is_inside = offset.checked_add(8 * counters as usize)? <= self.addresses.len();
        let first = (offset / 8) as u32;
        (is_inside && offset.is_multiple_of(8)).then(|| Function {
            name: name.into(),
            hash: hash.into(),
            first: first.into(),
            counters: counters.into(),
        })
    }
}
