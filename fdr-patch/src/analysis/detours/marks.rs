//! What is known of each byte of a file's code.

use std::ops::Range;

use fixedbitset::FixedBitSet;

/// A set of addresses. Those outside the code are never in it.
pub struct Addresses {
    first: u64,
    bits: FixedBitSet,
}

impl Addresses {
    fn new(code: &Range<u64>) -> Addresses {
        Addresses {
            first: code.start,
            bits: FixedBitSet::with_capacity((code.end - code.start) as usize),
        }
    }

    #[inline]
    pub fn has(&self, address: u64) -> bool {
        self.bits.contains(address.wrapping_sub(self.first) as usize)
    }

    #[inline]
    pub fn add(&mut self, address: u64) {
        let index = address.wrapping_sub(self.first) as usize;
        if index < self.bits.len() {
            self.bits.insert(index);
        }
    }

    /// Whether some of `addresses` is in this set and not in `other`, which has the same bounds.
    pub fn any_outside(&self, other: &Addresses, addresses: Range<u64>) -> bool {
        const BITS: u64 = usize::BITS as u64;
        let blocks =
            (addresses.start - self.first) / BITS..(addresses.end - self.first).div_ceil(BITS);
        blocks.into_iter().any(|block| {
            let strays =
                self.bits.as_slice()[block as usize] & !other.bits.as_slice()[block as usize];
            let is_stray = |bit| {
                strays >> bit & 1 != 0 && addresses.contains(&(self.first + block * BITS + bit))
            };
            strays != 0 && (0..BITS).any(is_stray)
        })
    }

    pub fn set(&mut self, addresses: Range<u64>, is_in: bool) {
        let index =
            |address: u64| (address.saturating_sub(self.first) as usize).min(self.bits.len());
        if !addresses.is_empty() {
            self.bits.set_range(index(addresses.start)..index(addresses.end), is_in);
        }
    }
}

pub struct Marks {
    /// Where instructions start.
    pub starts: Addresses,
    /// Where a thread may arrive other than from the instruction before.
    pub targets: Addresses,
    /// Code with a landing pad. The unwinder would look for that beside a stub, so such code stays in place.
    pub guarded: Addresses,
    /// Padding that no thread runs, and that no detour has taken.
    pub spare: Addresses,
}

impl Marks {
    pub fn new(code: &Range<u64>) -> Marks {
        let [starts, targets, guarded, spare] = [(); _].map(|()| Addresses::new(code));
        Marks { starts, targets, guarded, spare }
    }

    /// The instruction that is the only way to the one at `address`, if there is one.
    pub fn before(&self, address: u64) -> Option<u64> {
        const LONGEST_INSTRUCTION: u64 = 15;
        if self.targets.has(address) {
            return None;
        }
        (address.saturating_sub(LONGEST_INSTRUCTION)..address)
            .rev()
            .find(|&start| self.starts.has(start))
    }
}
