//! Puts an object's jumps in and takes them out, and remembers which are in.
//!
//! Every state on the way is one in which the program runs as it should: a stub does what its run did,
//! whether its probes are on or off. A jump goes out by one store, and so does one go in that replaces a
//! single instruction. Any other goes in only during a [pause].
//!
//! Only the first change allocates. Each needs the object to stay loaded meanwhile.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use fdr_writer::interface::sources::{Stamping, site_word};

use super::stubs::Stubs;
use crate::analysis::detours::plan::{Function, Plan, Site};
use crate::arch::{JUMP_LEN, LONGEST_SITE, detour_site};
use crate::image::Image;
use crate::text::{Text, near, pause};

/// What is asked of a function: the words of its probes.
#[derive(Clone, Copy, Default, PartialEq)]
struct Wish {
    entry: u32,
    exits: u32,
}

impl Wish {
    fn new(word: u32, stamping: Stamping) -> Wish {
        let has_records = site_word::is_on(word) && stamping != Stamping::Nothing;
        Wish { entry: word, exits: if has_records { word } else { 0 } }
    }

    fn needs(self, site: &Site) -> bool {
        if site.has_any(Site::IS_ONLY_FOR_EXITS) { self.exits != 0 } else { self.entry != 0 }
    }
}

/// A function that is to change.
#[derive(Clone, Copy)]
struct Change<'a> {
    function: &'a Function,
    given: &'a Cell<Wish>,
    wish: Wish,
}

pub struct Patcher {
    plan: Arc<Plan>,
    image: Arc<Image>,
    /// For each function.
    given: Vec<Cell<Wish>>,
    /// For each site, whether its jump is in.
    is_in: Vec<Cell<bool>>,
    /// For each site whose relay is in padding, what that has replaced.
    paddings: Vec<Cell<Option<[u8; JUMP_LEN as usize]>>>,
    /// The object's code.
    code: Range<usize>,
    text: Text,
    /// Made at the first change.
    stubs: Option<Result<Stubs, io::ErrorKind>>,
}

impl Patcher {
    pub fn new(plan: &Arc<Plan>, image: &Arc<Image>) -> Patcher {
        let segments = image.loaded.segments.iter().filter(|segment| segment.is_code());
        let code = segments
            .map(|segment| segment.addresses.clone())
            .reduce(near::span)
            .unwrap_or_default();
        Patcher {
            given: vec![Cell::default(); plan.functions.len()],
            is_in: vec![Cell::new(false); plan.sites.len()],
            paddings: vec![Cell::new(None); plan.sites.len()],
            text: Text::new(&image.loaded, &code),
            code,
            plan: Arc::clone(plan),
            image: Arc::clone(image),
            stubs: None,
        }
    }

    fn sites(
        &self,
        function: &Function,
    ) -> impl DoubleEndedIterator<Item = (&Site, &Cell<bool>)> + Clone {
        let sites = self.plan.sites.get(function.sites()).unwrap_or_default();
        sites.iter().zip(self.is_in.get(function.sites()).unwrap_or_default())
    }

    fn address(&self, in_file: u32) -> usize {
        self.image.address(in_file.into())
    }

    /// What leads from a site to its stub, in as many bytes as it overwrites.
    fn jump(&self, site: &Site, stubs: &Stubs) -> [u8; LONGEST_SITE] {
        let (address, stub) = (self.address(site.address), stubs.address(site.stub));
        if site.has_any(Site::IS_CALL) {
            detour_site::call(address, site.original().len(), stub)
        } else if site.relay != 0 {
            detour_site::short_jump(address, self.address(site.relay))
        } else {
            detour_site::jump(address, stub)
        }
    }

    /// Whether each of a function's sites is as the file has it or as we have left it. A debugger's
    /// breakpoint is neither, and would put back a stale byte when it is removed.
    pub fn is_as_known(&self, function: &Function) -> bool {
        self.sites(function).all(|(site, is_in)| {
            let original = site.original();
            let jump = match &self.stubs {
                Some(Ok(stubs)) if is_in.get() => Some(self.jump(site, stubs)),
                _ => None,
            };
            let expected = jump.as_ref().map_or(original, |jump| &jump[..original.len()]);
            let address = self.address(site.address);
            // SAFETY: the bytes are checked to be in the object's code, which is loaded.
            self.code.contains(&address) && unsafe { detour_site::holds(address, expected) }
        })
    }

    /// Whether some function's entry has its jump, and that is not there: as in a reloaded copy of the object.
    pub fn has_lost_its_jumps(&self) -> bool {
        let is_on = |function: &&Function| {
            self.sites(function).next().is_some_and(|(_, is_in)| is_in.get())
        };
        let mut patched = self.plan.functions.iter().filter(is_on).take(4).peekable();
        patched.peek().is_some() && patched.all(|function| !self.is_as_known(function))
    }

    fn changes<'a>(
        &'a self,
        first: usize,
        words: &'a [u32],
        stamping: Stamping,
    ) -> impl Iterator<Item = Change<'a>> + Clone {
        let all = self.plan.functions.iter().zip(&self.given).skip(first).zip(words);
        let all = all.map(move |((function, given), &word)| Change {
            function,
            given,
            wish: Wish::new(word, stamping),
        });
        all.filter(|change| change.given.get() != change.wish)
    }

    /// Whether a function's jumps cannot all go in while other threads run.
    fn needs_pause(&self, change: Change<'_>) -> bool {
        self.sites(change.function).any(|(site, is_in)| {
            change.wish.needs(site)
                && !is_in.get()
                && site.has_any(Site::HAS_INNER_START | Site::NEEDS_STILLNESS)
        })
    }

    /// The same for the function at an index, if it were to be recorded.
    pub fn needs_pause_to_turn_on(&self, index: usize) -> bool {
        let (Some(function), Some(given)) = (self.plan.functions.get(index), self.given.get(index))
        else {
            return false;
        };
        self.needs_pause(Change { function, given, wish: Wish { entry: 1, exits: 1 } })
    }

    /// The bytes of the object that a change may write.
    fn written(&self, change: Change<'_>) -> impl Iterator<Item = Range<usize>> {
        let sites = self
            .sites(change.function)
            .filter(move |(site, is_in)| change.wish.needs(site) != is_in.get());
        sites.flat_map(|(site, _)| {
            let bytes = |address, len| self.address(address)..self.address(address) + len;
            let relay = (site.relay != 0).then(|| bytes(site.relay, JUMP_LEN as usize));
            relay.into_iter().chain([bytes(site.address, site.original().len())])
        })
    }

    /// Has the functions from the index `first` on hand in `words`. `is_unused` says that no thread has run the
    /// object's code yet, and `is_loaded` is asked before any of that is touched.
    ///
    /// Fails with `ResourceBusy` if some functions stay as they were for want of a pause.
    pub fn grant(
        &mut self,
        (first, words): (usize, &[u32]),
        stamping: Stamping,
        is_unused: bool,
        is_loaded: impl FnOnce() -> bool,
    ) -> io::Result<()> {
        if self.changes(first, words, stamping).next().is_none() || !is_loaded() {
            return Ok(());
        }
        if self.stubs.is_none() {
            let stubs = Stubs::new(&self.plan, &self.image, &self.code, stamping);
            self.stubs = Some(stubs.map_err(|error| error.kind()));
        }
        let stubs = match &self.stubs {
            Some(Ok(stubs)) => stubs,
            Some(Err(kind)) => return Err((*kind).into()),
            None => return Ok(()),
        };
        let changes = self.changes(first, words, stamping);
        stubs.pages.set_writable(true)?;
        let mut result = Ok(());
        let written = changes.clone().flat_map(|change| self.written(change));
        // SAFETY: the stubs and all that the changes write are writable now.
        let opened = self.text.change(written, 2, |step| unsafe {
            match step {
                0 => self.write_relays(changes.clone(), stubs),
                _ => result = self.write_all(changes.clone(), stubs, is_unused),
            }
        });
        // If they stay writable, they still run.
        let _ = stubs.pages.set_writable(false);
        opened.and(result)
    }

    /// A relay in padding stays when its site's jump goes, since a thread may stand at it long after.
    ///
    /// # Safety
    ///
    /// The changes' bytes must be writable.
    unsafe fn write_relays<'a>(&self, changes: impl Iterator<Item = Change<'a>>, stubs: &Stubs) {
        for change in changes {
            let paddings = self.paddings.get(change.function.sites()).unwrap_or_default();
            for ((site, is_in), padding) in self.sites(change.function).zip(paddings) {
                if site.relay != 0
                    && !site.has_any(Site::HAS_HOSTED_RELAY)
                    && change.wish.needs(site)
                    && !is_in.get()
                {
                    let relay = self.address(site.relay);
                    let jump = detour_site::jump(relay, stubs.address(site.stub));
                    // SAFETY: the caller's promise. It is padding, or has these bytes already.
                    unsafe {
                        padding.update(|known| known.or(Some(detour_site::load(relay))));
                        detour_site::store(relay, &jump[..JUMP_LEN as usize]);
                    }
                }
            }
        }
    }

    /// Takes out, during a pause, what stays in when every function is off. The object must be loaded.
    pub fn restore(&self) -> io::Result<()> {
        let Some(Ok(stubs)) = &self.stubs else { return Ok(()) };
        let functions = self.plan.functions.iter().zip(&self.given);
        let is_left_in =
            |change: &Change<'_>| self.sites(change.function).any(|(_, is_in)| is_in.get());
        let all =
            functions.map(|(function, given)| Change { function, given, wish: Wish::default() });
        let changes: Vec<_> = all.filter(is_left_in).collect();
        let paddings = self.plan.sites.iter().zip(&self.paddings);
        let relays: Vec<_> = paddings
            .filter_map(|(site, padding)| Some((self.address(site.relay), padding.get()?, padding)))
            .collect();
        if changes.is_empty() && relays.is_empty() {
            return Ok(());
        }
        let mut take_out = || {
            for &change in &changes {
                // SAFETY: this runs in the pause below, with the stubs and these bytes writable. With no
                // jump to put in, it cannot fail.
                let _ = unsafe { self.write(change, stubs, true) };
            }
            // A jump that a debugger has changed stays, and may need its relay.
            if !changes.iter().any(is_left_in) {
                for (relay, bytes, padding) in &relays {
                    // SAFETY: likewise, and any thread that stood at the relay has been moved.
                    unsafe { detour_site::store(*relay, bytes) };
                    padding.set(None);
                }
            }
        };
        let written = changes.iter().flat_map(|&change| self.written(change));
        let written =
            written.chain(relays.iter().map(|&(relay, bytes, _)| relay..relay + bytes.len()));
        stubs.pages.set_writable(true)?;
        let mut paused = Ok(());
        let opened = self.text.change(written, 1, |_| {
            paused =
                pause::while_still(&|address| stubs.landing_from_relay(address), &mut take_out);
        });
        // If they stay writable, they still run.
        let _ = stubs.pages.set_writable(false);
        opened.and(paused)?;
        if changes.iter().any(is_left_in) {
            return Err(io::Error::other("something else has changed it too"));
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The stubs and the changes' bytes must be writable.
    unsafe fn write_all<'a>(
        &self,
        changes: impl Iterator<Item = Change<'a>> + Clone,
        stubs: &Stubs,
        is_unused: bool,
    ) -> io::Result<()> {
        let mut result = Ok(());
        let mut write = |is_still: bool| {
            for change in changes.clone().filter(|&change| is_still || !self.needs_pause(change)) {
                // SAFETY: the caller's promise, and it is still if it has to be.
                if let Err(error) = unsafe { self.write(change, stubs, is_still) } {
                    result = Err(error);
                }
            }
        };
        write(is_unused);
        let needs_pause = changes.clone().any(|change| self.needs_pause(change));
        let is_left_in = |change: Change<'_>| {
            self.sites(change.function).any(|(site, is_in)| is_in.get() && !change.wish.needs(site))
        };
        // Other threads are never stopped just to take a jump out.
        if needs_pause || changes.clone().any(is_left_in) && pause::is_alone() {
            self.text.fault_in();
            let paused = pause::while_still(&|address| stubs.landing(address), &mut || write(true));
            if paused.is_err() && needs_pause {
                result = Err(io::ErrorKind::ResourceBusy.into());
            }
        }
        for change in changes.filter(|&change| !self.needs_pause(change)) {
            change.given.set(change.wish);
        }
        result
    }

    /// A jump that needs it stays in unless the process `is_still`, and its stub then records nothing.
    ///
    /// # Safety
    ///
    /// As for `write_all`. If the change needs a pause, this must be one.
    unsafe fn write(&self, change: Change<'_>, stubs: &Stubs, is_still: bool) -> io::Result<()> {
        let Change { function, wish, .. } = change;
        let is_as_known = self.is_as_known(function);
        if !is_as_known
            && self.sites(function).any(|(site, is_in)| wish.needs(site) && !is_in.get())
        {
            return Err(io::ErrorKind::InvalidData.into());
        }
        // Backwards, so that a function's exits are on before its entry is.
        for probe in self.plan.stubs.probes.get(function.probes()).unwrap_or_default().iter().rev()
        {
            // SAFETY: the caller's promise.
            unsafe { stubs.set(probe, if probe.is_entry() { wish.entry } else { wish.exits }) };
        }
        for (site, is_in) in self.sites(function).rev() {
            let (address, original) = (self.address(site.address), site.original());
            if wish.needs(site) && !is_in.get() {
                // SAFETY: the caller's promise.
                unsafe { detour_site::store(address, &self.jump(site, stubs)[..original.len()]) };
                is_in.set(true);
            } else if !wish.needs(site)
                && is_in.get()
                && is_as_known
                && (!site.has_any(Site::NEEDS_STILLNESS) || is_still)
            {
                // SAFETY: the caller's promise. No thread can stand inside a jump.
                unsafe { detour_site::store(address, original) };
                is_in.set(false);
            }
        }
        Ok(())
    }
}
