//! The detours of one loaded object.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use fdr_core::Reason;
use fdr_core::table::Object;
use fdr_writer::interface::sources::{Patching, Stamping};

use super::cache;
use super::patcher::Patcher;
use crate::analysis::{self, detours};
use crate::elf::Elf;
use crate::image::{self, Announcement, Image};
use crate::sources::debug_file;
use crate::sources::instrumented::Sites;
use crate::text::{self, Fingerprint, is_loaded};

pub struct Detours {
    addresses: Vec<u64>,
    reasons: Vec<Option<Reason>>,
    /// The announcement of the object, until the end of which no thread has run its code.
    arrival: Option<Announcement>,
    /// Some of a library's headers.
    fingerprint: Option<Fingerprint>,
    /// In the C library, the names of the only functions that are recorded.
    chosen: Option<BTreeMap<u64, String>>,
    /// If it is only for panics, the index in the plan of its one function.
    only: Option<usize>,
    patcher: Patcher,
}

/// The place of the section headers and the entry point, which tell one file from most others.
fn fingerprint(image: &Image, elf: &Elf<'_>) -> Option<Fingerprint> {
    const OFFSET: usize = std::mem::offset_of!(libc::Elf64_Ehdr, e_phoff);
    let address = image.loaded.segments.first()?.addresses.start + OFFSET;
    let bytes = *elf.data().get(OFFSET..)?.first_chunk()?;
    (!image.loaded.is_executable() && text::may_hold(address, &bytes)).then_some((address, bytes))
}

/// Why an object can have no detours in a recording with this option.
pub fn obstacle(image: &Image, elf: &Elf<'_>, patching: &Patching) -> Option<&'static str> {
    if patching.libc && image::is_libc(&image.loaded) { None } else { detours::obstacle(elf) }
}

impl Detours {
    /// Takes up which of the C library's functions a recording asks for.
    pub fn choose(&mut self, image: &Image, patching: &Patching) {
        if patching.libc && image::is_libc(&image.loaded) {
            self.chosen =
                image.elf().map(|elf| analysis::libc::chosen(&elf, &patching.libc_functions));
        }
    }

    /// The error says why the object can have none.
    pub fn new(
        image: &Arc<Image>,
        elf: &Elf<'_>,
        arrival: Option<Announcement>,
        patching: &Patching,
    ) -> Result<Detours, &'static str> {
        if let Some(obstacle) = obstacle(image, elf, patching) {
            return Err(obstacle);
        }
        let plan = Arc::new(cache::plan(image, elf));
        let patcher = Patcher::new(&plan, image);
        let reason = |function| (!patcher.is_as_known(function)).then_some(Reason::CHANGED_CODE);
        Ok(Detours {
            addresses: plan.functions.iter().map(|function| function.address.into()).collect(),
            reasons: plan
                .functions
                .iter()
                .map(|function| function.reason().or_else(|| reason(function)))
                .collect(),
            arrival,
            chosen: None,
            only: None,
            fingerprint: fingerprint(image, elf),
            patcher,
        })
    }

    /// Those of a Rust object with sleds: only the function through which its panics go, which has none.
    pub fn for_panics(
        image: &Arc<Image>,
        elf: &Elf<'_>,
        arrival: Option<Announcement>,
    ) -> Result<Detours, &'static str> {
        let address =
            debug_file::with_symbols(image, |_, named| analysis::rust::panic_function(named))
                .flatten();
        let address = address.ok_or("it has no symbol for the function through which they go")?;
        let all = Detours::new(image, elf, arrival, &Patching::NOTHING)?;
        let index = all
            .addresses
            .iter()
            .position(|&own| own == address)
            .ok_or("that function has no unwind table")?;
        Ok(Detours {
            addresses: vec![address],
            reasons: vec![all.reasons[index]],
            only: Some(index),
            ..all
        })
    }

    /// Whether the same file has been loaded anew at the same address, if it is loaded.
    pub fn is_reloaded(&self) -> bool {
        self.patcher.has_lost_its_jumps()
    }

    /// Makes every byte of the code what it was, once every function is off.
    pub fn restore(&self) -> io::Result<()> {
        if is_loaded(self.fingerprint) { self.patcher.restore() } else { Ok(()) }
    }
}

impl Sites for Detours {
    const KIND: u32 = Object::DETOURS;

    fn functions(&self) -> &[u64] {
        &self.addresses
    }

    fn reason(&self, index: usize) -> Option<Reason> {
        *self.reasons.get(index)?
    }

    fn is_hidden(&self, index: usize) -> bool {
        self.chosen.is_some() && self.name(index).is_none()
    }

    fn name(&self, index: usize) -> Option<&str> {
        self.chosen.as_ref()?.get(self.addresses.get(index)?).map(String::as_str)
    }

    fn is_asked_for(&self, image: &Image, patching: &Patching) -> bool {
        if self.only.is_some() {
            patching.panics
        } else if image::is_libc(&image.loaded) {
            patching.libc
        } else {
            image::is_selected(&image.loaded, patching)
        }
    }

    fn needs_pause(&self, index: usize) -> bool {
        self.patcher.needs_pause_to_turn_on(self.only.unwrap_or(0) + index)
    }

    fn patch(&mut self, first: usize, words: &[u32], stamping: Stamping) -> io::Result<()> {
        let is_unused = self.arrival.take().is_some_and(Announcement::is_under_way);
        self.patcher.grant((self.only.unwrap_or(0) + first, words), stamping, is_unused, || {
            is_loaded(self.fingerprint)
        })
    }
}
