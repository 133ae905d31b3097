//! Keeps the host's sources in step with the objects that the process has loaded.
//!
//! The host calls [`scan`] under its lock, while the loader can neither add an object nor remove one.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use fdr_writer::interface::sources::{Source, Sources};
use fdr_writer::interface::system::loaded::{self, Loaded};

use crate::environment::notice;
use crate::heap;
use crate::image::Image;
use crate::sources::Instrumented;
use crate::sources::hooks::{self, Hooks};
use crate::sources::sleds::{Sleds, Witness, handover};

/// Stands between the recorder and an object's sleds.
pub type WrapSleds = fn(Instrumented<Sleds>) -> Box<dyn Source>;

/// What XRay's stand-in has asked for, if it is linked in.
pub static WRAP_SLEDS: OnceLock<WrapSleds> = OnceLock::new();

struct Known {
    loaded: Loaded,
    /// That of its sources: a small number, where macro functions have an address.
    key: u64,
    witness: Option<Witness>,
}

struct Objects {
    known: Vec<Known>,
    /// What the loader had loaded and unloaded by the last scan.
    changes: [u64; 2],
    last_key: u64,
}

fn is_same(one: &Loaded, other: &Loaded) -> bool {
    one.bias == other.bias && one.name == other.name && one.build_id == other.build_id
}

impl Known {
    fn is_among(&self, all: &[Loaded], may_be_reloaded: bool) -> bool {
        if !all.iter().any(|loaded| is_same(loaded, &self.loaded)) {
            return false;
        }
        // SAFETY: the object is loaded just as it was then.
        let is_unpatched = |witness: &Witness| unsafe { witness.is_unpatched() };
        !(may_be_reloaded && self.witness.as_ref().is_some_and(is_unpatched))
    }
}

pub fn scan(sources: &mut Sources) {
    /// Used only under the host's lock, so it is never contended.
    static OBJECTS: Mutex<Objects> =
        Mutex::new(Objects { known: Vec::new(), changes: [0; 2], last_key: 0 });
    let objects = &mut *OBJECTS.lock().unwrap_or_else(PoisonError::into_inner);
    let changes = loaded::changes();
    let before = std::mem::replace(&mut objects.changes, changes);
    if changes == before && !objects.known.is_empty() {
        return;
    }
    heap::keep_spare();
    let all = loaded::all();
    let may_be_reloaded = changes[0] != before[0] && changes[1] != before[1];
    for gone in objects.known.extract_if(.., |known| !known.is_among(&all, may_be_reloaded)) {
        sources.remove(gone.key);
    }
    let is_first_scan = objects.known.is_empty();
    for loaded in all {
        if !objects.known.iter().any(|known| is_same(&known.loaded, &loaded)) {
            objects.last_key += 1;
            let key = objects.last_key;
            let witness = add(&loaded, is_first_scan, key, sources);
            objects.known.push(Known { loaded, key, witness });
        }
    }
}

/// Adds a source for each kind of site that an object has.
fn add(loaded: &Loaded, is_first_scan: bool, key: u64, sources: &mut Sources) -> Option<Witness> {
    let image = match Image::open(loaded, is_first_scan) {
        Ok(image) => Arc::new(image),
        Err(_) if loaded.is_vdso() => return None,
        Err(error) => {
            let why = "cannot be read, so it is not recorded, if it is instrumented";
            notice::about_object(loaded, format_args!("{why}: {error}"));
            return None;
        }
    };
    let elf = image.elf()?;
    if loaded.is_executable() {
        hooks::learn_aliases(&elf);
    }
    if let Some(hooks) = Hooks::new(&image, &elf) {
        sources.add(key, Box::new(Instrumented::new(&image, hooks)));
    }
    let wrap = WRAP_SLEDS.get();
    let sleds = match Sleds::new(&image, &elf, wrap.is_some()) {
        Ok(sleds) => sleds?,
        Err(why) => {
            notice::about_object(loaded, format_args!("is not recorded: {why}"));
            return None;
        }
    };
    handover::prepare(&sleds);
    let witness = sleds.witness();
    let source = Instrumented::new(&image, sleds);
    match wrap {
        Some(wrap) => sources.add(key, wrap(source)),
        None => sources.add(key, Box::new(source)),
    }
    witness
}
