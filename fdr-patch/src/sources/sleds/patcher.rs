//! Gives an object's sleds their site words, and remembers what each was given.
//!
//! Only the first change allocates. Each needs the object to stay loaded meanwhile.

use std::cell::Cell;
use std::io;
use std::ops::{Range, RangeFrom};
use std::slice;

use fdr_core::sled_map::{Kind, Sled};
use fdr_writer::interface::sources::{Stamping, site_word};

use super::stubs::Stubs;
use crate::arch::plan::{Form, Plan, Redirect};
use crate::arch::site::{self, STEPS, Site};
use crate::arch::trampolines::Targets;
use crate::image::Image;
use crate::text::{Text, near, trampolines};

/// A sled that can be patched.
struct Patchable {
    site: Site,
    form: Form,
    /// The index of its stub, if it has one.
    stub: Option<u32>,
    /// What it was last given: its site word, 1 for an event sled that is on, or zero. `None` while
    /// it is as compiled.
    given: Cell<Option<u32>>,
}

impl Patchable {
    #[inline]
    fn differs_from(&self, wanted: u32) -> bool {
        match self.given.get() {
            Some(given) => given != wanted,
            // As compiled, exits and events are as cheap as they get when off.
            None => wanted != 0 || !(self.site.kind == Kind::Exit || self.site.kind.is_event()),
        }
    }
}

/// What is asked of a function, or of the events in it.
#[derive(Clone, Copy, PartialEq)]
pub struct Wish {
    pub word: u32,
    pub stamping: Stamping,
    pub events: bool,
}

impl Wish {
    /// Whether the function's calls get records, and not just counts.
    pub fn has_records(self) -> bool {
        site_word::is_on(self.word) && self.stamping != Stamping::Nothing
    }

    fn for_sled(self, kind: Kind) -> u32 {
        match kind {
            Kind::EntryWithArgument if self.word != 0 => self.word | site_word::ARGUMENT,
            Kind::Entry | Kind::EntryWithArgument => self.word,
            Kind::Exit | Kind::Tail if self.has_records() => self.word,
            Kind::Exit | Kind::Tail => 0,
            Kind::CustomEvent | Kind::TypedEvent => self.events.into(),
        }
    }
}

struct Function {
    /// Its share of the sleds: none if it is left alone.
    sleds: Range<u32>,
    given: Option<Wish>,
}

/// See [`Patcher::changes`]. A change goes through them eight times, which nested adapters make twice as slow.
#[derive(Clone)]
struct Changes<'a, W> {
    all: &'a [Patchable],
    functions: slice::Iter<'a, Function>,
    wishes: W,
    /// The sleds of the present function that are still to come, and its wish.
    left: Option<(&'a [Patchable], Wish)>,
}

impl<'a, W: Iterator<Item = Wish>> Iterator for Changes<'a, W> {
    type Item = (&'a Patchable, u32);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            // Backwards, so that a function's exits are on before its entry is.
            while let Some(([earlier @ .., sled], wish)) = self.left {
                self.left = Some((earlier, wish));
                let wanted = wish.for_sled(sled.site.kind);
                if sled.differs_from(wanted) {
                    return Some((sled, wanted));
                }
            }
            // A recorded thread may be waiting for this, so functions that stay as they are cost one comparison.
            let (function, wish) = (self.functions.next()?, self.wishes.next()?);
            if function.given != Some(wish) {
                self.left = Some((
                    self.all.get(function.sleds.start as usize..function.sleds.end as usize)?,
                    wish,
                ));
            }
        }
    }
}

/// What the sleds call and jump to.
struct Destinations {
    targets: Targets,
    stubs: Option<Stubs>,
}

pub struct Patcher {
    functions: Vec<Function>,
    sleds: Vec<Patchable>,
    /// Each with the address of the entry sled that it passes, by which they are sorted, and of its word.
    redirects: Vec<(usize, usize, Redirect)>,
    /// From the first sled or redirect to the last.
    pub code: Range<usize>,
    /// All of the object's code, to any of which a stub may jump.
    all_code: Range<usize>,
    bias: usize,
    text: Text,
    /// Made at the first change.
    destinations: Option<Result<Destinations, io::ErrorKind>>,
}

/// A [`Patcher`] that is still being given its functions, so that their plans need not all be kept.
pub struct Draft<'a> {
    image: &'a Image,
    always_stubs: bool,
    functions: Vec<Function>,
    sleds: Vec<Patchable>,
    redirects: Vec<(usize, usize, Redirect)>,
    stubs: RangeFrom<u32>,
}

impl<'a> Draft<'a> {
    /// For an object with so many `sleds`. With `always_stubs`, no thread is ever inside an entry, exit or tail sled.
    pub fn new(image: &'a Image, sleds: usize, always_stubs: bool) -> Self {
        // Most functions have two sleds or more.
        let (functions, sleds) = (Vec::with_capacity(sleds / 2), Vec::with_capacity(sleds));
        Draft { image, always_stubs, functions, sleds, redirects: Vec::new(), stubs: 0.. }
    }

    /// Takes a function's sleds, which must be loaded and aligned, and its plan, which is empty if it is left alone.
    pub fn add(&mut self, own: &[Sled], plan: Plan) {
        let first = self.sleds.len() as u32;
        for (sled, form) in own.iter().zip(plan.forms) {
            let site = Site { address: self.image.address(sled.address), kind: sled.kind };
            let has_stub = form.needs_stub() || self.always_stubs && !site.kind.is_event();
            let stub = if has_stub { self.stubs.next() } else { None };
            self.sleds.push(Patchable { site, form, stub, given: Cell::new(None) });
            if site.kind.is_entry() {
                for &redirect in &plan.redirects {
                    self.redirects.push((
                        site.address,
                        self.image.address(redirect.word),
                        redirect,
                    ));
                }
            }
        }
        self.functions.push(Function { sleds: first..self.sleds.len() as u32, given: None });
    }

    pub fn finish(self) -> Patcher {
        let Draft { image, functions, sleds, mut redirects, .. } = self;
        redirects.sort_unstable_by_key(|&(entry, ..)| entry);
        let words = redirects.iter().map(|&(_, word, _)| word..word + 8);
        let written = sleds.iter().map(|sled| sled.site.addresses()).chain(words);
        let code = written.reduce(near::span).unwrap_or_default();
        let segments = image.loaded.segments.iter().filter(|segment| segment.is_code());
        let all_code = segments.map(|segment| segment.addresses.clone()).reduce(near::span);
        Patcher {
            functions,
            sleds,
            redirects,
            text: Text::new(&image.loaded, &code),
            code,
            all_code: all_code.unwrap_or_default(),
            bias: image.loaded.bias,
            destinations: None,
        }
    }
}

impl Patcher {
    /// The first entry sled that gets patched.
    pub fn first_entry(&self) -> Option<Site> {
        self.sleds.iter().map(|sled| sled.site).find(|site| site.kind.is_entry())
    }

    /// The first recording decides which trampoline entries get, since a sled's call never changes.
    fn make_destinations(&self, stamping: Stamping) -> io::Result<Destinations> {
        let page = trampolines::near(&self.code)?;
        let targets = page.targets(stamping);
        let with_stub = self.sleds.iter().filter(|sled| sled.stub.is_some());
        let with_stub: Vec<_> = with_stub.map(|sled| (sled.form, sled.site.address)).collect();
        if with_stub.is_empty() {
            return Ok(Destinations { targets, stubs: None });
        }
        let near = near::span(page.addresses, self.all_code.clone());
        Ok(Destinations {
            targets,
            stubs: Some(Stubs::new(&with_stub, &near, self.bias, &targets)?),
        })
    }

    /// Each sled that `wishes` would change, with what it should be given.
    fn changes<W>(&self, first: usize, wishes: W) -> Changes<'_, W> {
        let functions = self.functions.get(first..).unwrap_or_default().iter();
        Changes { all: &self.sleds, functions, wishes, left: None }
    }

    /// The jumps that have to pass a sled before it is first patched, each with its word's address.
    fn redirects(&self, sled: &Patchable) -> impl Iterator<Item = (usize, &Redirect)> + Clone {
        let is_due = sled.stub.is_some() && sled.given.get().is_none();
        let all = if is_due { &self.redirects[..] } else { &[] };
        let entry = sled.site.address;
        let from_own = all.iter().skip(all.partition_point(|&(other, ..)| other < entry));
        let own = from_own.take_while(move |&&(other, ..)| other == entry);
        own.map(|(_, word, redirect)| (*word, redirect))
    }

    /// Grants the wishes of the functions from the index `first` on. `is_loaded` is asked before any code
    /// is touched.
    pub fn grant(
        &mut self,
        first: usize,
        wishes: impl Iterator<Item = Wish> + Clone,
        is_loaded: impl FnOnce() -> bool,
    ) -> io::Result<()> {
        let Some(Wish { stamping, .. }) = wishes.clone().next() else { return Ok(()) };
        if self.destinations.is_none() && !self.sleds.is_empty() {
            self.destinations =
                Some(self.make_destinations(stamping).map_err(|error| error.kind()));
        }
        if let Some(destinations) = &self.destinations {
            let destinations = destinations.as_ref().map_err(|kind| *kind)?;
            let changes = self.changes(first, wishes.clone());
            if changes.clone().next().is_some() && is_loaded() {
                self.write(changes.clone(), destinations)?;
            }
            for (sled, wanted) in changes {
                sled.given.set(Some(wanted));
            }
        }
        for (function, wish) in self.functions.iter_mut().skip(first).zip(wishes) {
            function.given = Some(wish);
        }
        Ok(())
    }

    fn write<'a>(
        &self,
        changes: impl Iterator<Item = (&'a Patchable, u32)> + Clone,
        destinations: &Destinations,
    ) -> io::Result<()> {
        let mut changes_a_stub = false;
        for (sled, wanted) in changes.clone() {
            // SAFETY: the object is still there, and the host keeps it there meanwhile.
            if !unsafe { sled.site.is_known() } {
                return Err(io::ErrorKind::InvalidData.into());
            }
            changes_a_stub |= sled.stub.is_some() && wanted != 0;
        }
        let changed_stubs = if changes_a_stub { destinations.stubs.as_ref() } else { None };
        if let Some(stubs) = changed_stubs {
            stubs.pages.set_writable(true)?;
        }
        let redirected =
            changes.clone().take(if self.redirects.is_empty() { 0 } else { usize::MAX });
        let words =
            redirected.flat_map(|(sled, _)| self.redirects(sled)).map(|(word, _)| word..word + 8);
        let written = changes.clone().map(|(sled, _)| sled.site.addresses()).chain(words);
        let changed = self.text.change(written, STEPS, |step| {
            for (sled, wanted) in changes.clone() {
                // SAFETY: all that the change writes is writable now.
                unsafe { self.step(step, sled, wanted, destinations) };
            }
        });
        if let Some(stubs) = changed_stubs {
            // If they stay writable, they still run.
            let _ = stubs.pages.set_writable(false);
        }
        changed
    }

    /// # Safety
    ///
    /// The sled and its redirects must be loaded and writable, and so must its stub unless `wanted` is zero.
    unsafe fn step(&self, step: usize, sled: &Patchable, wanted: u32, destinations: &Destinations) {
        // SAFETY: the caller's promise. `Draft::add` was promised the sled's alignment, and numbered its stub.
        unsafe {
            let (Some(index), Some(stubs)) = (sled.stub, &destinations.stubs) else {
                return sled.site.step_in_place(step, sled.form, wanted, &destinations.targets);
            };
            if step == 0 {
                for (word, redirect) in self.redirects(sled) {
                    site::redirect(word, redirect);
                }
            } else if step == 1 && wanted != 0 {
                stubs.set_word(index, wanted);
            }
            sled.site.step_to_stub(step, (wanted != 0).then(|| stubs.start(index, sled.form)));
        }
    }

    pub fn patched_events(&self) -> impl Iterator<Item = Range<usize>> {
        let patched = self.sleds.iter().filter(|sled| sled.given.get().is_some());
        patched.filter(|sled| sled.site.kind.is_event()).map(|sled| sled.site.addresses())
    }

    /// Gives the event sleds, or the others that have a stub, the bytes that `compiled` has for their
    /// addresses. They must be off, and the object loaded.
    pub fn restore<'a>(
        &mut self,
        are_events: bool,
        compiled: impl Fn(usize) -> &'a [u8],
    ) -> io::Result<()> {
        let is_chosen = |sled: &&Patchable| {
            sled.given.get().is_some()
                && if are_events { sled.site.kind.is_event() } else { sled.stub.is_some() }
        };
        // SAFETY: the object is loaded.
        let is_known = |sled: &&Patchable| unsafe { sled.site.is_known() };
        let (sleds, changed): (Vec<_>, Vec<_>) =
            self.sleds.iter().filter(is_chosen).partition(is_known);
        let redirects = if are_events || sleds.is_empty() { &[] } else { &self.redirects[..] };
        let words = redirects.iter().map(|&(_, word, _)| word..word + 8);
        let written = sleds.iter().map(|sled| sled.site.addresses()).chain(words);
        self.text.change(written, 2, |step| {
            // SAFETY: all of these are writable now, and no thread is inside a sled that has a stub.
            unsafe {
                for sled in &sleds {
                    sled.site.step_back(step, compiled(sled.site.address));
                    sled.given.set(None);
                }
                for (_, word, redirect) in redirects {
                    site::redirect(*word, &redirect.reversed());
                }
            }
        })?;
        let is_whole = changed.is_empty();
        for function in &mut self.functions {
            function.given = None;
        }
        if is_whole { Ok(()) } else { Err(io::Error::other("something else has changed it too")) }
    }

    /// Makes every entry, exit and tail sled skip itself, as it does when compiled.
    pub fn make_idle(&self) -> io::Result<()> {
        let patched = self.sleds.iter().filter(|sled| sled.given.get().is_some());
        let sites = patched.map(|sled| sled.site).filter(|site| !site.kind.is_event());
        self.text.change(sites.clone().map(Site::addresses), 1, |_| {
            for site in sites.clone() {
                // SAFETY: the sled is writable now, and `Draft::add` was promised its alignment.
                unsafe { site.make_idle() };
            }
        })
    }
}
