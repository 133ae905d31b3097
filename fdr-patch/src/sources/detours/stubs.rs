//! The stubs of one loaded object's detours, and what the unwinder needs to step out of them.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use fdr_writer::interface::sources::{Stamping, site_word};

use crate::analysis::detours::plan::{Pair, Plan};
use crate::arch::detour::Probe;
use crate::arch::detour_site;
use crate::image::Image;
use crate::text::near::{self, CodePages};
use crate::text::trampolines;
use crate::text::unwind::Region;

/// A plan with its addresses in this process.
struct Placed {
    plan: Arc<Plan>,
    bias: usize,
    stubs: usize,
}

impl Placed {
    /// What stands for `address` among `pairs`.
    fn find(&self, pairs: &[Pair], address: usize) -> Option<u32> {
        let address = u32::try_from(address.wrapping_sub(self.bias)).ok()?;
        let index = pairs.binary_search_by_key(&address, |&[first, _]| first).ok()?;
        pairs.get(index).map(|&[_, second]| second)
    }

    /// The site and the stub of the relay at `address`, if that is there now. One that is hosted comes and goes.
    fn relay(&self, address: usize) -> Option<(usize, usize)> {
        let site = self.find(&self.plan.relays, address)?;
        // SAFETY: a relay's bytes are in the object's code, which is loaded.
        let stub = unsafe { detour_site::jump_target(address) }?;
        (stub.wrapping_sub(self.stubs) < self.plan.stubs.code.len())
            .then_some((self.bias + site as usize, stub))
    }

    /// # Safety
    ///
    /// `context` must be that of a region which holds the address that is asked about. A thread is in that
    /// code, so its object is loaded.
    unsafe fn of<'a>(context: usize) -> &'a Placed {
        // SAFETY: the caller's promise, and `Stubs` drops its regions first.
        unsafe { &*(context as *const Placed) }
    }
}

fn original_of_stub(context: usize, address: usize) -> Option<usize> {
    // SAFETY: only `Stubs::new` makes a region with this function.
    let placed = unsafe { Placed::of(context) };
    let pieces = &placed.plan.stubs.pieces;
    let after = pieces.partition_point(|piece| placed.stubs + piece.offset as usize <= address);
    let piece = pieces.get(after.checked_sub(1)?)?;
    Some(
        piece
            .lowered_by()
            .map_or(placed.bias + piece.origin as usize, detour_site::original_lowered_by),
    )
}

fn original_of_relay(context: usize, address: usize) -> Option<usize> {
    // SAFETY: as above.
    let placed = unsafe { Placed::of(context) };
    placed.relay(address).map(|(site, _)| site)
}

pub struct Stubs {
    _unwinding: [Region; 2],
    placed: Box<Placed>,
    pub pages: CodePages,
}

impl Stubs {
    /// The first recording decides which trampoline entries get, since a probe's call never changes.
    pub fn new(
        plan: &Arc<Plan>,
        image: &Image,
        code: &Range<usize>,
        stamping: Stamping,
    ) -> io::Result<Stubs> {
        let page = trampolines::near(code)?;
        let targets = page.targets(stamping);
        // An instruction that is moved may name any of the object's data.
        let segments = image.loaded.segments.iter().map(|segment| segment.addresses.clone());
        let near = segments.fold(page.addresses, near::span);
        let (bias, stubs) = (image.loaded.bias, &plan.stubs);
        let (pages, ()) = CodePages::new(&near, stubs.code.len(), |bytes| {
            bytes[..stubs.code.len()].copy_from_slice(&stubs.code);
            detour_site::link(bytes, &stubs.displacements, &stubs.probes, bias, &targets);
        })?;
        let placed =
            Box::new(Placed { plan: Arc::clone(plan), bias, stubs: pages.addresses().start });
        let context = &raw const *placed as usize;
        let _unwinding = [
            Region::add(pages.addresses(), context, original_of_stub),
            Region::add(code.clone(), context, original_of_relay),
        ];
        Ok(Stubs { _unwinding, placed, pages })
    }

    pub fn address(&self, offset: u32) -> usize {
        self.placed.stubs + offset as usize
    }

    /// Where in a stub a thread can go on that is about to run `address`, if that may be overwritten.
    pub fn landing(&self, address: usize) -> Option<usize> {
        let inner_start = || self.placed.find(&self.placed.plan.inner_starts, address);
        self.landing_from_relay(address).or_else(|| Some(self.address(inner_start()?)))
    }

    /// The same, if a relay is at `address`.
    pub fn landing_from_relay(&self, address: usize) -> Option<usize> {
        self.placed.relay(address).map(|(_, stub)| stub)
    }

    /// Has a probe hand in `word`, or turns it off if that is zero. Signal-safe.
    ///
    /// # Safety
    ///
    /// The stubs must be writable, and the probe one of theirs.
    pub unsafe fn set(&self, probe: &Probe, word: u32) {
        let front = detour_site::probe_front(word, site_word::INVALID);
        // SAFETY: the caller's promise.
        unsafe { detour_site::store(self.address(probe.offset), &front) };
    }
}
