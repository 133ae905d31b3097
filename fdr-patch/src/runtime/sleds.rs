//! The sleds of one loaded object, as a source of functions.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use fdr_core::header::Mode;
use fdr_core::table::{Function, Object};
use fdr_writer::__internal::loaded::Loaded;
use fdr_writer::__internal::{FunctionInfo, ObjectFile, Source, word};

use super::code::{may_hold, protect, synchronize_cores};
use super::island::{self, Island};
use super::loader::Image;
use super::{event, sled};
use crate::elf::map::{self, Kind, Sled};
use crate::elf::{Elf, symbols};

/// The bytes after a sled that say what kind of jump follows it.
const LOOK_AHEAD: usize = 3;

/// What a sled was last given: its site word, 1 for an event sled that is on, or zero. `None` while it
/// is as compiled.
type Applied = Cell<Option<u32>>;

pub struct Sleds {
    image: Arc<Image>,
    file: ObjectFile,
    sleds: Vec<Sled>,
    /// Each function's part of `sleds`.
    functions: Vec<Range<usize>>,
    /// Each function's last word, with the mode and whether events were on.
    given: Vec<Option<(u32, Mode, bool)>>,
    applied: Vec<Applied>,
    island: Result<Island, io::ErrorKind>,
    has_chosen_entry: bool,
    /// The address and bytes of the first entry of its table.
    fingerprint: (usize, [u8; 16]),
    /// Whether the event sleds are left to XRay's own runtime, which needs their bodies as compiled.
    leaves_events: bool,
}

fn records(site: u32, mode: Mode) -> bool {
    site != 0 && site & word::PAUSED == 0 && mode != Mode::Count
}

fn len(kind: Kind) -> usize {
    if kind.is_event() { event::len(kind) } else { sled::LEN }
}

impl Sleds {
    /// Nothing if the object has no sleds.
    pub fn new(image: &Arc<Image>, elf: &Elf<'_>) -> Result<Option<Sleds>, String> {
        let Some(table) = map::Table::of(elf).filter(|table| !table.bytes.is_empty()) else {
            return Ok(None);
        };
        let loaded = &image.loaded;
        let span = |address: u64, len: usize| {
            let start = loaded.bias.wrapping_add(address as usize);
            start..start.saturating_add(len)
        };
        let in_memory = span(table.address, table.bytes.len());
        let in_memory = loaded.segment(in_memory.clone()).map(|_| {
            // SAFETY: the range is loaded, and nothing writes to the table.
            unsafe { std::slice::from_raw_parts(in_memory.start as *const u8, in_memory.len()) }
        });
        if in_memory != Some(table.bytes) {
            return Err("the file has changed since it was loaded".into());
        }
        let mut sleds = table.sleds().map_err(|error| error.to_string())?;
        // A linker may keep the entry of code that it has discarded.
        sleds.retain(|sled| {
            loaded
                .segment(span(sled.address, len(sled.kind)))
                .is_some_and(|segment| segment.protection & libc::PROT_EXEC != 0)
        });
        if let Some(odd) = sleds.iter().find(|sled| sled.address % 2 != 0) {
            return Err(format!("its sled at {:#x} is not aligned to 2 bytes", odd.address));
        }
        let addresses = || sleds.iter().map(|sled| span(sled.address, len(sled.kind)));
        let Some(code) =
            addresses().reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))
        else {
            return Ok(None);
        };
        let bytes_at = |address: usize| {
            // SAFETY: the bytes are checked to be loaded.
            let load = |_| sled::load::<5>(unsafe { sled::code(address, 5) });
            loaded.segment(address..address.saturating_add(5)).map(load)
        };
        let start = |sled: &Sled| span(sled.address, 0).start;
        let first_entry = sleds.iter().find(|sled| sled.kind.is_entry());
        if let Some([0x41, 0xba, ..]) = first_entry.and_then(|sled| bytes_at(start(sled))) {
            return Err("XRay's own runtime is tracing it; link it with `fdr cc --xray`, or \
                        run it without patch_premain"
                .into());
        }
        let first_event = sleds.iter().find(|sled| sled.kind.is_event());
        let leaves_events = !super::xray::is_linked()
            && first_event.is_some_and(|sled| event::calls_xray(sled.kind, start(sled), bytes_at));
        let parts = map::functions(&sleds)
            .scan(0, |start, sleds| Some(std::mem::replace(start, *start + sleds.len())..*start));
        Ok(Some(Sleds {
            image: Arc::clone(image),
            file: loaded.file(Object::SLEDS),
            functions: parts.collect(),
            given: vec![None; map::functions(&sleds).count()],
            applied: vec![Cell::new(None); sleds.len()],
            sleds,
            island: island::near(&code).map_err(|error| error.kind()),
            has_chosen_entry: false,
            fingerprint: (span(table.address, 0).start, fdr_core::nul_padded(table.bytes)),
            leaves_events,
        }))
    }

    fn address(&self, sled: &Sled) -> usize {
        self.image.loaded.bias.wrapping_add(sled.address as usize)
    }

    pub fn loaded(&self) -> &Loaded {
        &self.image.loaded
    }

    pub fn sleds(&self) -> &[Sled] {
        &self.sleds
    }

    pub fn first_entry(&self) -> Option<usize> {
        self.sleds.iter().find(|sled| sled.kind.is_entry()).map(|sled| self.address(sled))
    }

    /// A function that the budget has turned off still has its events recorded.
    fn records_events(&self, words: &[u32], mode: Mode) -> bool {
        !self.leaves_events && words.iter().any(|&site| records(site, mode))
    }

    /// Each sled that `words` would change, with what it has and what it should be given.
    fn changes<'a>(
        &'a self,
        first: usize,
        words: &'a [u32],
        mode: Mode,
    ) -> impl Iterator<Item = (&'a Applied, &'a Sled, u32)> + Clone {
        let records = move |site: u32| records(site, mode);
        let events = u32::from(self.records_events(words, mode));
        // A traced thread may be waiting for this, so functions that stay as they are cost one comparison.
        let functions = self.functions.iter().zip(&self.given).skip(first).zip(words);
        let changed = functions
            .filter(move |((_, given), site)| **given != Some((**site, mode, events != 0)));
        let sleds =
            changed.flat_map(|((part, _), &site)| part.clone().map(move |index| (index, site)));
        sleds.filter_map(move |(index, site)| {
            let (sled, applied) = self.sleds.get(index).zip(self.applied.get(index))?;
            let wanted = match sled.kind {
                Kind::Entry | Kind::EntryWithArgument => site,
                Kind::Exit | Kind::Tail => Some(site).filter(|&site| records(site)).unwrap_or(0),
                Kind::CustomEvent | Kind::TypedEvent => events,
            };
            // As compiled, these two kinds are as cheap as they get when off.
            let now =
                applied.get().or((sled.kind == Kind::Exit || sled.kind.is_event()).then_some(0));
            (now != Some(wanted)).then_some((applied, sled, wanted))
        })
    }

    /// Gives the part of each code segment that lies in `span` its own protection, and `more`.
    fn protect(&self, span: &Range<usize>, more: i32) -> io::Result<()> {
        let code = self
            .image
            .loaded
            .segments
            .iter()
            .filter(|segment| segment.protection & libc::PROT_EXEC != 0);
        code.map(|segment| {
            (
                span.start.max(segment.addresses.start)..span.end.min(segment.addresses.end),
                segment.protection,
            )
        })
        .filter(|(part, _)| !part.is_empty())
        // SAFETY: the pages keep what the loader allowed.
        .try_for_each(|(part, protection)| unsafe { protect(part, protection | more) })
    }

    fn patch(&self, first: usize, words: &[u32], mode: Mode, island: &Island) -> io::Result<()> {
        let changes = self.changes(first, words, mode);
        let spans = changes
            .clone()
            .map(|(_, sled, _)| self.address(sled)..self.address(sled) + len(sled.kind));
        let Some(span) = spans.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))
        else {
            return Ok(());
        };
        // A library can go without our `dlclose`, and the recording path cannot ask the loader.
        if !self.image.loaded.name.as_os_str().is_empty()
            && !may_hold(self.fingerprint.0, &self.fingerprint.1)
        {
            return Ok(());
        }
        let code = |sled: &Sled| {
            let (start, end) = (self.address(sled), self.address(sled) + len(sled.kind));
            // A tail sled is followed by its jump, of which only a `ret` is shorter than the look-ahead.
            let ahead =
                (sled.kind == Kind::Tail).then(|| self.image.loaded.segment(start..end)).flatten();
            let ahead = ahead.map_or(0, |segment| LOOK_AHEAD.min(segment.addresses.end - end));
            // SAFETY: `new` checked that the sled is in a segment, the object is still there, and
            // the host keeps it there meanwhile.
            unsafe { sled::code(start, end - start + ahead) }
        };
        let is_known = |sled: &Sled| {
            if sled.kind.is_event() {
                event::is_known(sled.kind, code(sled))
            } else {
                sled::is_known(sled.kind, &sled::load(code(sled)))
            }
        };
        if !changes.clone().all(|(_, sled, _)| is_known(sled)) {
            return Err(io::ErrorKind::InvalidData.into());
        }

        self.protect(&span, libc::PROT_WRITE).inspect_err(|_| _ = self.protect(&span, 0))?;
        for step in 0..4 {
            for (_, sled, wanted) in changes.clone() {
                let (address, code) = (self.address(sled), code(sled));
                // SAFETY: the sled is writable now, and `new` checked its alignment.
                unsafe {
                    if sled.kind.is_event() {
                        event::step(step, sled.kind, address, code, wanted != 0, island.event);
                    } else {
                        sled::Change::new(sled.kind, address, code, wanted, &island.trampolines)
                            .step(step, code);
                    }
                }
            }
            synchronize_cores();
        }
        // The code is patched either way; if it stays writable, it still runs.
        let _ = self.protect(&span, 0);
        Ok(())
    }

    /// [`Source::apply`] for the functions from the index `first` on, as far as `words` goes.
    pub fn apply_from(&mut self, first: usize, words: &[u32], mode: Mode) -> io::Result<()> {
        let island = self.island.as_mut().map_err(|kind| *kind)?;
        // A sled's call never changes, so the first recording decides which trampoline entries get.
        if !std::mem::replace(&mut self.has_chosen_entry, true) && mode == Mode::Count {
            island.trampolines.entry = island.trampolines.count;
        }
        let island = *island;
        self.patch(first, words, mode, &island)?;
        self.changes(first, words, mode).for_each(|(applied, _, wanted)| applied.set(Some(wanted)));
        let events = self.records_events(words, mode);
        self.given
            .iter_mut()
            .skip(first)
            .zip(words)
            .for_each(|(given, &site)| *given = Some((site, mode, events)));
        Ok(())
    }
}

impl Source for Sleds {
    fn file(&self) -> &ObjectFile {
        &self.file
    }

    fn count(&self) -> usize {
        self.functions.len()
    }

    fn describe(&self, add: &mut dyn FnMut(&[FunctionInfo<'_>])) {
        let Some(elf) = self.image.elf() else { return };
        let addresses: Vec<u64> =
            map::functions(&self.sleds).map(|sleds| sleds[0].function).collect();
        let mut functions = symbols::describe(&elf, &addresses);
        for (function, sleds) in functions.iter_mut().zip(map::functions(&self.sleds)) {
            if !map::has_entry(sleds) {
                function.flags |= Function::HIDDEN;
            }
        }
        add(&functions);
    }

    fn index_at(&self, address: usize) -> Option<usize> {
        let address = address.wrapping_sub(self.image.loaded.bias) as u64;
        map::functions(&self.sleds).position(|sleds| sleds[0].function == address)
    }

    fn apply(&mut self, words: &[u32], mode: Mode) -> io::Result<()> {
        self.apply_from(0, words, mode)
    }
}
