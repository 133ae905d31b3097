//! The sleds of one loaded object, as a source of functions.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use fdr_core::Reason;
use fdr_core::header::Mode;
use fdr_core::table::{Function, Object};
use fdr_writer::__internal::loaded::Loaded;
use fdr_writer::__internal::{FunctionInfo, ObjectFile, Source, word};

use super::code::{Pages, may_hold, synchronize_cores};
use super::island::{self, Island};
use super::loader::Image;
use super::sled::Change;
use super::stub::{self, Stubs};
use super::{describe, event, handover, sled};
use crate::arch::SLED_LEN;
use crate::arch::plan::{self, Form, Redirect};
use crate::elf::Elf;
use crate::elf::map::{self, Kind, Sled};

/// A sled that can be patched.
struct Site {
    address: usize,
    kind: Kind,
    form: Form,
    /// The index of its stub, if it has one.
    stub: Option<u32>,
    /// What it was last given: its site word, 1 for an event sled that is on, or zero. `None` while
    /// it is as compiled.
    applied: Cell<Option<u32>>,
}

impl Site {
    fn addresses(&self) -> Range<usize> {
        self.address..self.address + len(self.kind)
    }

    /// # Safety
    ///
    /// Its object must stay loaded while the result lives, and be writable for a store.
    unsafe fn code(&self) -> &[AtomicU8] {
        // SAFETY: `Sleds::new` checked that the sled is in a segment; the rest is the caller's promise.
        unsafe { sled::code(self.address, len(self.kind)) }
    }
}

/// One function's part in the patching.
struct Patched {
    /// Its part of the sites: none if it is left alone.
    sites: Range<usize>,
    reason: Option<Reason>,
    /// Its last word, with the mode and whether events were on.
    given: Option<(u32, Mode, bool)>,
}

/// What the sleds call and jump to.
struct Targets {
    island: Island,
    stubs: Option<Stubs>,
}

/// Whose the sleds are.
#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Us,
    /// XRay's own runtime is linked in, and idle so far.
    UsUntilXray,
    Xray,
}

pub struct Sleds {
    image: Arc<Image>,
    file: ObjectFile,
    sleds: Vec<Sled>,
    functions: Vec<Patched>,
    sites: Vec<Site>,
    /// By the address of the entry sled that they pass, sorted.
    redirects: Vec<(usize, Redirect)>,
    /// From the first sled to the last, and to the last redirect.
    code: Range<usize>,
    pages: Pages,
    /// Made when the sleds are first patched.
    targets: Option<Result<Targets, io::ErrorKind>>,
    owner: Owner,
    /// The address and bytes of the first entry of its table.
    fingerprint: (usize, [u8; 16]),
    /// Whether the event sleds are left to XRay's own runtime, which needs their bodies as compiled.
    leaves_events: bool,
}

fn records(site: u32, mode: Mode) -> bool {
    site != 0 && site & word::PAUSED == 0 && mode != Mode::Count
}

fn len(kind: Kind) -> usize {
    if kind.is_event() { event::len(kind) } else { SLED_LEN }
}

fn span_of(one: Range<usize>, other: Range<usize>) -> Range<usize> {
    one.start.min(other.start)..one.end.max(other.end)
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
        let mut sleds = map::in_code(elf, table.sleds().map_err(|error| error.to_string())?);
        sleds.retain(|sled| loaded.segment(span(sled.address, len(sled.kind))).is_some());
        if let Some(odd) = sleds.iter().find(|sled| sled.address % 2 != 0) {
            return Err(format!("its sled at {:#x} is not aligned to 2 bytes", odd.address));
        }
        if sleds.is_empty() {
            return Ok(None);
        }
        let start = |sled: &Sled| span(sled.address, 0).start;
        let is_xrays = |sled: &Sled| {
            // SAFETY: the sled is loaded.
            sled::is_xrays(&sled::load(unsafe { sled::code(start(sled), SLED_LEN) }))
        };
        let owner = if !handover::has_runtime(elf) && !sleds.first().is_some_and(is_xrays) {
            Owner::Us
        } else if sleds.iter().any(is_xrays) {
            Owner::Xray
        } else {
            Owner::UsUntilXray
        };
        let bytes_at = |address: usize| {
            // SAFETY: the bytes are checked to be loaded.
            let load = |_| sled::load::<5>(unsafe { sled::code(address, 5) });
            loaded.segment(address..address.saturating_add(5)).map(load)
        };
        let first_event = sleds.iter().find(|sled| sled.kind.is_event());
        let leaves_events = !super::xray::is_linked()
            && first_event.is_some_and(|sled| event::calls_xray(sled.kind, start(sled), bytes_at));

        let (mut functions, mut sites, mut redirects) = (Vec::new(), Vec::new(), Vec::new());
        let mut stubs = 0..;
        for (own, plan) in map::functions(&sleds).zip(plan::plans(elf, &sleds)) {
            let plan = if owner == Owner::Xray { Err(Reason::XRAY_RUNTIME) } else { plan };
            let (first, reason) = (sites.len(), plan.as_ref().err().copied());
            let plan = plan.unwrap_or_default();
            for (sled, form) in own.iter().zip(plan.forms) {
                let has_stub = stub::is_needed(form) || owner != Owner::Us && form != Form::Event;
                let stub = if has_stub { stubs.next() } else { None };
                let (address, kind) = (start(sled), sled.kind);
                sites.push(Site { address, kind, form, stub, applied: Cell::new(None) });
                if kind.is_entry() {
                    redirects.extend(plan.redirects.iter().map(|&redirect| (address, redirect)));
                }
            }
            functions.push(Patched { sites: first..sites.len(), reason, given: None });
        }
        redirects.sort_unstable_by_key(|&(entry, _)| entry);
        let code = (sleds.iter().map(|sled| span(sled.address, len(sled.kind))))
            .chain(redirects.iter().map(|(_, redirect)| span(redirect.word, 8)))
            .reduce(span_of)
            .unwrap_or_default();
        Ok(Some(Sleds {
            image: Arc::clone(image),
            file: loaded.file(Object::SLEDS),
            sleds,
            functions,
            sites,
            redirects,
            pages: Pages::new(loaded, &code),
            code,
            targets: None,
            owner,
            fingerprint: (span(table.address, 0).start, fdr_core::nul_padded(table.bytes)),
            leaves_events,
        }))
    }

    pub fn loaded(&self) -> &Loaded {
        &self.image.loaded
    }

    pub fn sleds(&self) -> &[Sled] {
        &self.sleds
    }

    /// The address of the first entry sled that gets patched.
    pub fn first_entry(&self) -> Option<usize> {
        self.sites.iter().find(|site| site.kind.is_entry()).map(|site| site.address)
    }

    /// The code, if XRay's own runtime may come to patch it.
    pub fn shared_with_xray(&self) -> Option<Range<usize>> {
        (self.owner == Owner::UsUntilXray).then(|| self.code.clone())
    }

    /// Makes the sleds idle for good, if XRay's own runtime may patch them.
    pub fn release_to_xray(&mut self) {
        if self.owner != Owner::UsUntilXray {
            return;
        }
        self.owner = Owner::Xray;
        let patched = self.sites.iter().filter(|site| site.applied.get().is_some());
        let patched = patched.filter(|site| !site.kind.is_event());
        // If the code cannot be made writable, XRay's runtime fails in the same way.
        if self.pages.open(patched.clone().map(Site::addresses)).is_ok() {
            for site in patched {
                // SAFETY: an executable stays loaded, the sled is writable now, and `new` checked its
                // alignment.
                unsafe { sled::make_idle(site.kind, site.code()) };
            }
            synchronize_cores();
        }
        self.pages.close();
    }

    /// The first recording decides which trampoline entries get, since a sled's call never changes.
    fn make_targets(&self, mode: Mode) -> io::Result<Targets> {
        let mut island = island::near(&self.code)?;
        if mode == Mode::Count {
            island.trampolines.entry = island.trampolines.count;
        }
        let with_stub = self.sites.iter().filter(|site| site.stub.is_some());
        let sleds: Vec<_> = with_stub.map(|site| (site.form, site.address)).collect();
        // A stub may jump to any of the object's code, and calls into the island.
        let code =
            self.loaded().segments.iter().filter(|part| part.protection & libc::PROT_EXEC != 0);
        let near = code.fold(island.page(), |all, part| span_of(all, part.addresses.clone()));
        let stubs = (!sleds.is_empty())
            .then(|| Stubs::new(&sleds, &near, self.image.loaded.bias, &island.trampolines));
        Ok(Targets { island, stubs: stubs.transpose()? })
    }

    /// A function that the budget has turned off still has its events recorded.
    fn records_events(&self, words: &[u32], mode: Mode) -> bool {
        !self.leaves_events && words.iter().any(|&site| records(site, mode))
    }

    /// Each sled that `words` would change, with what it should be given.
    fn changes<'a>(
        &'a self,
        first: usize,
        words: &'a [u32],
        mode: Mode,
    ) -> impl Iterator<Item = (&'a Site, u32)> + Clone {
        let events = self.records_events(words, mode);
        // A traced thread may be waiting for this, so functions that stay as they are cost one comparison.
        let functions = self.functions.iter().skip(first).zip(words.iter().copied());
        let changed =
            functions.filter(move |&(function, word)| function.given != Some((word, mode, events)));
        let sites = changed.flat_map(|(function, word)| {
            let sites = self.sites.get(function.sites.clone()).unwrap_or_default();
            // Backwards, so that a function's exits are on before its entry is.
            sites.iter().rev().map(move |site| (site, word))
        });
        sites.filter_map(move |(site, word)| {
            let wanted = match site.kind {
                Kind::EntryWithArgument if word != 0 => word | word::ARGUMENT,
                Kind::Entry | Kind::EntryWithArgument => word,
                Kind::Exit | Kind::Tail if records(word, mode) => word,
                Kind::Exit | Kind::Tail => 0,
                Kind::CustomEvent | Kind::TypedEvent => events.into(),
            };
            // As compiled, these two kinds are as cheap as they get when off.
            let is_off = site.kind == Kind::Exit || site.kind.is_event();
            (site.applied.get().or(is_off.then_some(0)) != Some(wanted)).then_some((site, wanted))
        })
    }

    /// The jumps that have to pass `site` before it is first patched, each with its word's address.
    fn redirects(&self, site: &Site) -> impl Iterator<Item = (usize, &Redirect)> + Clone {
        let is_due = site.stub.is_some() && site.applied.get().is_none();
        let all = if is_due { &self.redirects[..] } else { &[] };
        let (entry, bias) = (site.address, self.image.loaded.bias);
        let own = all.iter().skip(all.partition_point(|&(other, _)| other < entry));
        own.take_while(move |&&(other, _)| other == entry)
            .map(move |(_, redirect)| (bias.wrapping_add(redirect.word as usize), redirect))
    }

    fn patch(&self, first: usize, words: &[u32], mode: Mode, targets: &Targets) -> io::Result<()> {
        let changes = self.changes(first, words, mode);
        if changes.clone().next().is_none() {
            return Ok(());
        }
        // A library can go without our `dlclose`, and the recording path cannot ask the loader.
        if !self.image.loaded.name.as_os_str().is_empty()
            && !may_hold(self.fingerprint.0, &self.fingerprint.1)
        {
            return Ok(());
        }
        let is_known = |(site, _): (&Site, u32)| {
            // SAFETY: the object is still there, and the host keeps it there meanwhile.
            let code = unsafe { site.code() };
            match site.form {
                Form::Event => event::is_known(site.kind, code),
                _ => sled::is_known(site.kind, &sled::load(code)),
            }
        };
        if !changes.clone().all(is_known) {
            return Err(io::ErrorKind::InvalidData.into());
        }

        let places = changes.clone().flat_map(|(site, _)| {
            let words = self.redirects(site).map(|(word, _)| word..word + 8);
            words.chain([site.addresses()])
        });
        let has_new_word = changes.clone().any(|(site, wanted)| site.stub.is_some() && wanted != 0);
        let stubs = targets.stubs.as_ref().filter(|_| has_new_word);
        let opened = self.pages.open(places);
        let opened =
            opened.and_then(|()| stubs.map_or(Ok(()), |stubs| stubs.protect(libc::PROT_WRITE)));
        if opened.is_ok() {
            for step in 0..4 {
                for (site, wanted) in changes.clone() {
                    // SAFETY: all that the change writes is writable now.
                    unsafe { self.step(step, site, wanted, targets) };
                }
                synchronize_cores();
            }
        }
        self.pages.close();
        if let Some(stubs) = stubs {
            // If they stay writable, they still run.
            let _ = stubs.protect(0);
        }
        opened
    }

    /// Carries out one of the steps of [`Change::step`] for a sled.
    ///
    /// # Safety
    ///
    /// The sled and its redirects must be loaded and writable, and so must its stub unless `wanted` is zero.
    unsafe fn step(&self, step: usize, site: &Site, wanted: u32, targets: &Targets) {
        let Site { address, kind, form, .. } = *site;
        // SAFETY: the caller's promise. `new` checked the sled's alignment, and numbered its stub.
        unsafe {
            let code = site.code();
            if form == Form::Event {
                return event::step(step, kind, address, code, wanted != 0, targets.island.event);
            }
            let Some((index, stubs)) = site.stub.zip(targets.stubs.as_ref()) else {
                let trampoline = stub::trampoline(form, &targets.island.trampolines);
                let change = Change::in_place(kind, address, sled::load(code), wanted, trampoline);
                return change.step(step, code);
            };
            if step == 0 {
                for (word, redirect) in self.redirects(site) {
                    sled::redirect(word, redirect);
                }
            } else if step == 1 && wanted != 0 {
                stubs.set_word(index as usize, wanted);
            }
            let stub = (wanted != 0).then(|| stubs.start(index as usize, form));
            Change::by_stub(kind, address, sled::load(code), stub).step(step, code);
        }
    }

    /// [`Source::apply`] for the functions from the index `first` on, as far as `words` goes. The
    /// first call allocates, and the host makes it when it binds the source.
    pub fn apply_from(&mut self, first: usize, words: &[u32], mode: Mode) -> io::Result<()> {
        if self.owner == Owner::Xray {
            return Ok(());
        }
        if self.targets.is_none() {
            self.targets = Some(self.make_targets(mode).map_err(|error| error.kind()));
        }
        if let Some(targets) = &self.targets {
            self.patch(first, words, mode, targets.as_ref().map_err(|kind| *kind)?)?;
        }
        for (site, wanted) in self.changes(first, words, mode) {
            site.applied.set(Some(wanted));
        }
        let events = self.records_events(words, mode);
        for (function, &word) in self.functions.iter_mut().skip(first).zip(words) {
            function.given = Some((word, mode, events));
        }
        Ok(())
    }

    fn reason(&self, index: usize) -> Option<Reason> {
        match self.owner {
            Owner::Xray => Some(Reason::XRAY_RUNTIME),
            _ => self.functions.get(index)?.reason,
        }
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
        let mut functions = describe::functions(&elf, &addresses, self.image.is_late);
        for (index, sleds) in map::functions(&self.sleds).enumerate() {
            if sleds.iter().all(|sled| sled.kind.is_event()) {
                functions[index].flags |= Function::HIDDEN;
            } else if let Some(reason) = self.reason(index) {
                functions[index].flags |= reason.flags();
            }
        }
        add(&functions);
    }

    fn leaves_alone(&self, index: usize) -> bool {
        self.reason(index).is_some()
    }

    fn notice(&self) -> Option<String> {
        let why = match self.reason(0)? {
            Reason::XRAY_RUNTIME => {
                "XRay's own runtime is tracing it; link it with `fdr cc --xray`, or run it without \
                 patch_premain"
            }
            Reason::SPLIT_STACK => {
                "it was built with -fsplit-stack, whose stacks have no room for the recorder"
            }
            _ => return None,
        };
        Some(format!("{} is not recorded: {why}", self.file.path.display()))
    }

    fn index_at(&self, address: usize) -> Option<usize> {
        let address = address.wrapping_sub(self.image.loaded.bias) as u64;
        map::functions(&self.sleds).position(|sleds| sleds[0].function == address)
    }

    fn apply(&mut self, words: &[u32], mode: Mode) -> io::Result<()> {
        self.apply_from(0, words, mode)
    }
}
