//! Keeps the host's sources in step with the objects that the process has loaded.
//!
//! The host calls [`scan`] under its lock, while the loader can neither add an object nor remove one.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use fdr_writer::interface::sources::{Patching, Source, Sources};
use fdr_writer::interface::system::loaded::{self, Loaded};

use crate::analysis::rust;
use crate::elf::Elf;
use crate::environment::{child, notice};
use crate::heap;
use crate::image::{self, Announcement, Image};
use crate::sources::detours::Detours;
use crate::sources::hooks::{self, Hooks};
use crate::sources::lines;
use crate::sources::sleds::{ReloadCheck, Sleds, handover};
use crate::sources::{self, Instrumented};

/// Stands between the recorder and an object's sleds.
pub type WrapSleds = fn(Instrumented<Sleds>) -> Box<dyn Source>;

/// What XRay's stand-in has asked for, if it is linked in.
pub static WRAP_SLEDS: OnceLock<WrapSleds> = OnceLock::new();

/// Set before the first recording of `fdr attach` begins, under the host's lock, which orders it.
pub static HAS_BEEN_ATTACHED: AtomicBool = AtomicBool::new(false);

struct Known {
    loaded: Loaded,
    /// That of its sources: a small number, where macro functions have an address.
    key: u64,
    reload_check: Option<ReloadCheck>,
    /// Whether it has no sites, and the option `patch` has not asked for any.
    is_bare: bool,
    /// Whether it has sleds, which its panics may not pass, and no detour for those.
    may_miss_panics: bool,
    /// Whether no constructor had run when it was found.
    is_from_first_scan: bool,
}

struct Objects {
    known: Vec<Known>,
    /// What the loader had loaded and unloaded by the last scan.
    changes: [u64; 2],
    last_key: u64,
    last_scan: Option<Announcement>,
}

pub fn is_same(one: &Loaded, other: &Loaded) -> bool {
    let layout = |loaded: &Loaded| {
        loaded.segments.iter().map(|segment| segment.addresses.clone()).collect::<Vec<_>>()
    };
    one.bias == other.bias
        && one.name == other.name
        && one.build_id == other.build_id
        && layout(one) == layout(other)
}

impl Known {
    fn is_among(&self, all: &[Loaded], may_be_reloaded: bool, sources: &mut Sources) -> bool {
        if !all.iter().any(|loaded| is_same(loaded, &self.loaded)) {
            return false;
        }
        if may_be_reloaded && let Some(is_new) = sources.has_new_lines(self.key) {
            return !is_new;
        }
        // SAFETY: the object's segments are as they were then.
        let is_unpatched = |reload_check: &ReloadCheck| unsafe { reload_check.is_unpatched() };
        let has_lost_detours = |detours: &mut Instrumented<Detours>| {
            is_same(&detours.image.loaded, &self.loaded) && detours.sites.is_reloaded()
        };
        !may_be_reloaded
            || !self.reload_check.as_ref().is_some_and(is_unpatched)
                && !sources.of_type().any(has_lost_detours)
    }

    /// Adds a source for each kind of site that the compiler has left in the object.
    fn add_compiled(&mut self, sources: &mut Sources) {
        if is_ours(&self.loaded) || self.loaded.is_vdso() {
            return;
        }
        let image = match Image::open(&self.loaded, self.is_from_first_scan) {
            Ok(image) => Arc::new(image),
            Err(error) => {
                let why = "cannot be read, so it is not recorded, if it is instrumented";
                return notice::about_object(&self.loaded, format_args!("{why}: {error}"));
            }
        };
        let Some(elf) = image.elf() else { return };
        if self.loaded.is_executable() {
            hooks::learn_aliases(&elf);
        }
        for counters in lines::find(&image, &elf) {
            match counters {
                Ok(counters) => sources.add_lines(self.key, counters),
                Err(why) => {
                    notice::about_object(&self.loaded, format_args!("has no line counts: {why}"))
                }
            }
        }
        let hooks = Hooks::new(&image, &elf);
        let has_hooks = hooks.is_some();
        if let Some(hooks) = hooks {
            sources.add(self.key, Box::new(Instrumented::new(&image, hooks)));
        }
        let has_sleds = self.add_sleds(&image, &elf, sources);
        self.is_bare = !has_hooks && !has_sleds;
        // One with fdr-writer has a panic hook, which is of no use after an attach.
        let has_hook = sources::has_writer(&elf) && !image::is_loaded_late();
        self.may_miss_panics = has_sleds && rust::is_rust(&elf) && !has_hook;
    }

    /// Says whether the object has any.
    fn add_sleds(&mut self, image: &Arc<Image>, elf: &Elf<'_>, sources: &mut Sources) -> bool {
        let wrap = WRAP_SLEDS.get();
        let sleds = match Sleds::new(image, elf, wrap.is_some(), HAS_BEEN_ATTACHED.load(Relaxed)) {
            Ok(Some(sleds)) => sleds,
            Ok(None) => return false,
            Err(why) => {
                notice::about_object(&self.loaded, format_args!("is not recorded: {why}"));
                return true;
            }
        };
        handover::prepare(&sleds);
        self.reload_check = sleds.reload_check();
        let source = Instrumented::new(image, sleds);
        match wrap {
            Some(wrap) => sources.add(self.key, wrap(source)),
            None => sources.add(self.key, Box::new(source)),
        }
        true
    }

    fn add_panic_detour(&self, arrival: Option<Announcement>, sources: &mut Sources) {
        let Ok(image) = Image::open(&self.loaded, self.is_from_first_scan).map(Arc::new) else {
            return;
        };
        let Some(elf) = image.elf() else { return };
        match Detours::for_panics(&image, &elf, if image.is_late { None } else { arrival }) {
            Ok(detours) => sources.add(self.key, Box::new(Instrumented::new(&image, detours))),
            Err(why) => notice::about_object(
                &self.loaded,
                format_args!("has panics that --on-panic cannot see: {why}"),
            ),
        }
    }

    fn add_detours(
        &mut self,
        patching: &Patching,
        arrival: Option<Announcement>,
        sources: &mut Sources,
    ) {
        if patching.panics && std::mem::take(&mut self.may_miss_panics) {
            return self.add_panic_detour(arrival, sources);
        }
        if !self.is_bare || !image::is_selected(&self.loaded, patching) {
            return;
        }
        self.is_bare = false;
        let image = match Image::open(&self.loaded, self.is_from_first_scan) {
            Ok(image) => Arc::new(image),
            Err(error) => {
                return notice::about_object(&self.loaded, format_args!("is not patched: {error}"));
            }
        };
        let Some(elf) = image.elf() else { return };
        match Detours::new(&image, &elf, if image.is_late { None } else { arrival }, patching) {
            Ok(detours) => sources.add(self.key, Box::new(Instrumented::new(&image, detours))),
            Err(why) => notice::about_object(&self.loaded, format_args!("is not patched: {why}")),
        }
    }
}

/// Whether it is libfdr.so.
pub fn is_ours(object: &Loaded) -> bool {
    let own = scan as *const () as usize;
    !object.is_executable() && object.segment(own..own + 1).is_some()
}

impl Objects {
    fn follow_loader(&mut self, patching: &Patching, sources: &mut Sources) {
        let now = Announcement::now();
        // Otherwise a new object may have been announced, and so have run, while nobody looked.
        let has_kept_up =
            self.last_scan.replace(now).is_some_and(|last| now.comes_next_after(last));
        let changes = loaded::changes();
        let before = std::mem::replace(&mut self.changes, changes);
        if changes == before && !self.known.is_empty() {
            return;
        }
        heap::keep_spare();
        let all = loaded::all();
        let may_be_reloaded = changes[0] != before[0] && changes[1] != before[1];
        let gone: Vec<_> = self
            .known
            .extract_if(.., |known| !known.is_among(&all, may_be_reloaded, sources))
            .collect();
        for known in gone {
            sources.remove(known.key);
        }
        let is_from_first_scan = self.known.is_empty();
        for loaded in all {
            if !self.known.iter().any(|known| is_same(&known.loaded, &loaded)) {
                self.last_key += 1;
                let new = self.known.push_mut(Known {
                    loaded,
                    key: self.last_key,
                    reload_check: None,
                    is_bare: false,
                    may_miss_panics: false,
                    is_from_first_scan,
                });
                new.add_compiled(sources);
                new.add_detours(patching, has_kept_up.then_some(now), sources);
            }
        }
    }
}

pub fn scan(sources: &mut Sources, patching: &Patching) {
    /// Used only under the host's lock, so it is never contended.
    static OBJECTS: Mutex<Objects> =
        Mutex::new(Objects { known: Vec::new(), changes: [0; 2], last_key: 0, last_scan: None });
    let objects = &mut *OBJECTS.lock().unwrap_or_else(PoisonError::into_inner);
    child::set_patching(!patching.is_empty());
    objects.follow_loader(patching, sources);
    // A later recording may ask for more.
    for known in &mut objects.known {
        known.add_detours(patching, None, sources);
    }
    for detours in sources.unoffered_of_type::<Instrumented<Detours>>() {
        detours.sites.choose(&detours.image, patching);
    }
}
