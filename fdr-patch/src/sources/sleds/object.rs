//! Reads the sleds of one loaded object, checks them, and decides whose they are.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use fdr_core::Reason;
use fdr_core::sled_map::{self, Sled};
use fdr_core::table::Object;
use fdr_writer::interface::sources::Stamping;
use object::{Object as _, ObjectSection};

use super::patcher::{Draft, Patcher, Wish};
use crate::arch::SLED_LEN;
use crate::arch::site::{self, Site};
use crate::arch::{SLED_ALIGNMENT, plan};
use crate::elf::contents::Contents;
use crate::elf::{Elf, sleds};
use crate::image::Image;
use crate::sources::instrumented::Sites;
use crate::text::{Fingerprint, is_loaded};

/// Whose the sleds are.
#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Us,
    /// XRay's own runtime is linked in, and idle so far.
    UsUntilXray,
    Xray,
}

pub struct Sleds {
    /// As the file has them.
    pub map: Vec<Sled>,
    addresses: Vec<u64>,
    reasons: Vec<Option<Reason>>,
    has_only_events: Vec<bool>,
    owner: Owner,
    /// Whether the event sleds are left to XRay's own runtime, which needs their bodies as compiled.
    leaves_events: bool,
    /// The start of a library's map.
    fingerprint: Option<Fingerprint>,
    patcher: Patcher,
}

/// A sled that patching changes, and that therefore tells a reloaded copy of an object from this one.
pub struct ReloadCheck(Site);

impl ReloadCheck {
    /// # Safety
    ///
    /// The same file must be loaded at the same address.
    pub unsafe fn is_unpatched(&self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.0.is_as_compiled() }
    }
}

fn site_of(image: &Image, sled: &Sled) -> Site {
    Site { address: image.address(sled.address), kind: sled.kind }
}

/// The sleds of a map that lie in loaded code.
fn loaded_sleds(image: &Image, elf: &Elf<'_>, map: &sleds::Map<'_>) -> Result<Vec<Sled>, String> {
    let Range { start, .. } = image.addresses(map.address, map.bytes.len());
    let is_as_loaded = image.holds(image.addresses(map.address, map.bytes.len()))
        // SAFETY: the range is loaded, and nothing writes to the map.
        && unsafe { std::slice::from_raw_parts(start as *const u8, map.bytes.len()) } == map.bytes;
    if !is_as_loaded {
        return Err("the file has changed since it was loaded".into());
    }
    let mut sleds = sleds::in_code(elf, map.sleds().map_err(|error| error.to_string())?);
    sleds.retain(|sled| image.holds(image.addresses(sled.address, site::len(sled.kind))));
    if let Some(Sled { address, .. }) = sleds.iter().find(|sled| sled.address % SLED_ALIGNMENT != 0)
    {
        return Err(format!("its sled at {address:#x} is not aligned to {SLED_ALIGNMENT} bytes"));
    }
    Ok(sleds)
}

/// Whether XRay's own runtime is linked into the file. It starts from `.preinit_array`, and the
/// help text of its options outlives `strip`.
fn has_xray_runtime(elf: &Elf<'_>) -> bool {
    // Backwards, since libfdr.a may be linked in as well.
    const HELP: &[u8] = b".elifgol yarx eht rof esab emaneliF";
    let constants = elf.section_by_name(".preinit_array").and(elf.section_by_name(".rodata"));
    let constants = constants.and_then(|section| section.data().ok()).unwrap_or_default();
    constants.windows(HELP.len()).any(|text| text.iter().rev().eq(HELP))
}

fn owner(image: &Image, elf: &Elf<'_>, sleds: &[Sled]) -> Owner {
    // SAFETY: the sled is loaded.
    let is_xrays = |sled: &Sled| unsafe { site_of(image, sled).is_xrays() };
    if !has_xray_runtime(elf) && !sleds.first().is_some_and(is_xrays) {
        Owner::Us
    } else if sleds.iter().any(is_xrays) {
        Owner::Xray
    } else {
        Owner::UsUntilXray
    }
}

impl Sleds {
    /// Nothing if the object has no sleds. `stands_in_for_xray` says that XRay's functions are libfdr's.
    /// `will_be_restored` keeps threads out of the sleds, so that they can get their compiled bytes back.
    pub fn new(
        image: &Image,
        elf: &Elf<'_>,
        stands_in_for_xray: bool,
        will_be_restored: bool,
    ) -> Result<Option<Sleds>, String> {
        let Some(map) = sleds::Map::of(elf).filter(|map| !map.bytes.is_empty()) else {
            return Ok(None);
        };
        let sleds = loaded_sleds(image, elf, &map)?;
        if sleds.is_empty() {
            return Ok(None);
        }
        let owner = owner(image, elf, &sleds);
        // SAFETY: the sled is loaded.
        let calls_xray =
            |sled| unsafe { site_of(image, sled).calls_xray(|range| image.holds(range)) };
        let first_event = sleds.iter().find(|sled| sled.kind.is_event());
        let leaves_events = !stands_in_for_xray && first_event.is_some_and(calls_xray);

        let functions = || sled_map::functions(&sleds);
        let (mut patcher, mut reasons) =
            (Draft::new(image, sleds.len(), will_be_restored || owner != Owner::Us), Vec::new());
        for (own, plan) in functions().zip(plan::plans(elf, &sleds)) {
            reasons.push(plan.as_ref().err().copied());
            patcher.add(own, plan.unwrap_or_default());
        }
        let fingerprint = (image.address(map.address), fdr_core::nul_padded(map.bytes));
        Ok(Some(Sleds {
            patcher: patcher.finish(),
            addresses: functions().map(|own| own[0].function).collect(),
            has_only_events: functions()
                .map(|own| own.iter().all(|sled| sled.kind.is_event()))
                .collect(),
            map: sleds,
            reasons,
            owner,
            leaves_events,
            fingerprint: (!image.loaded.is_executable()).then_some(fingerprint),
        }))
    }

    pub fn reload_check(&self) -> Option<ReloadCheck> {
        if self.owner == Owner::Xray { None } else { self.patcher.first_entry().map(ReloadCheck) }
    }

    /// The code, if XRay's own runtime may come to patch it.
    pub fn shared_with_xray(&self) -> Option<Range<usize>> {
        (self.owner == Owner::UsUntilXray).then(|| self.patcher.code.clone())
    }

    fn restore(&mut self, image: &Image, are_events: bool) -> io::Result<()> {
        let Some(elf) = image.elf() else { return Ok(()) };
        if self.owner == Owner::Xray || !is_loaded(self.fingerprint) {
            return Ok(());
        }
        let contents = Contents::new(&elf);
        self.patcher.restore(are_events, |address| contents.from(image.in_file(address)))
    }

    /// Gives the entry, exit and tail sleds their compiled bytes back, once every function is off.
    pub fn restore_calls(&mut self, image: &Image) -> io::Result<()> {
        self.restore(image, false)
    }

    /// The same for the event sleds, which no thread may be in or return to.
    pub fn restore_events(&mut self, image: &Image) -> io::Result<()> {
        if self.patched_events().next().is_some() { self.restore(image, true) } else { Ok(()) }
    }

    /// The addresses of the event sleds that are not as compiled.
    pub fn patched_events(&self) -> impl Iterator<Item = Range<usize>> {
        self.patcher.patched_events()
    }

    /// Makes the sleds idle for good, if XRay's own runtime may patch them.
    pub(super) fn release_to_xray(&mut self) {
        if self.owner == Owner::UsUntilXray {
            self.owner = Owner::Xray;
            // If the code cannot be made writable, XRay's runtime fails in the same way.
            let _ = self.patcher.make_idle();
        }
    }
}

impl Sites for Sleds {
    const KIND: u32 = Object::SLEDS;

    fn functions(&self) -> &[u64] {
        &self.addresses
    }

    fn bodies(&self, functions: &[u64]) -> Vec<u64> {
        let entries = self.map.iter().filter(|sled| sled.kind.is_entry());
        let ends: BTreeMap<_, _> =
            entries.map(|sled| (sled.function, sled.address + SLED_LEN as u64)).collect();
        functions.iter().map(|function| *ends.get(function).unwrap_or(function)).collect()
    }

    fn reason(&self, index: usize) -> Option<Reason> {
        match self.owner {
            Owner::Xray => Some(Reason::XRAY_RUNTIME),
            _ => *self.reasons.get(index)?,
        }
    }

    fn is_hidden(&self, index: usize) -> bool {
        self.has_only_events.get(index) == Some(&true)
    }

    fn obstacle(&self) -> Option<&'static str> {
        match self.reason(0)? {
            Reason::XRAY_RUNTIME => Some(
                "XRay's own runtime is tracing it; link it with `fdr cc --xray`, or run it without \
                 patch_premain",
            ),
            Reason::SPLIT_STACK => {
                Some("it was built with -fsplit-stack, whose stacks have no room for the recorder")
            }
            _ => None,
        }
    }

    fn patch(&mut self, first: usize, words: &[u32], stamping: Stamping) -> io::Result<()> {
        if self.owner == Owner::Xray {
            return Ok(());
        }
        let wishes = |events| words.iter().map(move |&word| Wish { word, stamping, events });
        // A function that the budget has turned off still has its events recorded.
        let events = !self.leaves_events && wishes(false).any(Wish::has_records);
        self.patcher.grant(first, wishes(events), || is_loaded(self.fingerprint))
    }
}
