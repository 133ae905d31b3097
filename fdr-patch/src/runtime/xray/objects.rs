//! The executable and the libraries that XRay's ids name, and which of their functions are patched.
//!
//! The executable is object 0, and a library built with `-fxray-shared` registers itself for the next
//! number. An object is never freed, so handlers find it without a lock. Everything in one changes
//! under the host's lock. Its atomics order nothing: patching synchronizes the cores after them.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use fdr_core::Ticks;
use fdr_writer::__internal::{self as writer, Sources, sys, word};

use super::gate::Gated;
use super::{handlers, report};
use crate::elf::map;
use crate::runtime::sleds::Sleds;

/// A packed id is the object's number above this many bits of function id.
pub const FUNCTION_BITS: u32 = 24;

static OBJECTS: [OnceLock<Object>; 1 << (32 - FUNCTION_BITS)] = [const { OnceLock::new() }; _];

/// `XRayPatchingStatus`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
pub enum Patching {
    NotInitialized = 0,
    Success = 1,
    Failed = 3,
}

pub struct Function {
    pub address: usize,
    /// Without an entry sled it has only events, which the recorder turns on for no single function.
    pub has_entry: bool,
    pub is_patched: AtomicBool,
    /// Whether it has been patched since the present round began.
    pub was_patched: AtomicBool,
    /// The site word that the recorder wants it to have.
    pub recorder_word: AtomicU32,
}

pub struct Object {
    pub number: u32,
    /// The id in the diverted site word of its first function. The others count up.
    pub first_slot: u32,
    pub functions: Vec<Function>,
    /// The address of each event sled, in order, and the index of its function.
    events: Vec<(usize, usize)>,
    /// The recorder's id of its first function, or zero.
    pub first_recorded: AtomicU32,
    /// The recorder's clock when it was added, or zero. A library that is loaded again gets a new
    /// number from us, but the same ids from the recorder.
    pub added: Ticks,
    is_loaded: AtomicBool,
}

pub fn all() -> impl Iterator<Item = &'static Object> {
    OBJECTS.iter().map_while(OnceLock::get)
}

pub fn loaded() -> impl Iterator<Item = &'static Object> {
    all().filter(|object| object.is_loaded.load(Relaxed))
}

pub fn numbered(number: i32) -> Option<&'static Object> {
    OBJECTS
        .get(usize::try_from(number).ok()?)?
        .get()
        .filter(|object| object.is_loaded.load(Relaxed))
}

/// The object that has these sleds.
pub fn of(sleds: &Sleds) -> Option<&'static Object> {
    let first = sleds.loaded().bias.wrapping_add(sleds.sleds().first()?.function as usize);
    loaded().find(|object| object.functions.first().is_some_and(|known| known.address == first))
}

/// The packed id and the function of a diverted site word.
pub fn in_slot(slot: u32) -> Option<(u32, &'static Function)> {
    all().find_map(|object| object.at(slot.wrapping_sub(object.first_slot)))
}

/// The function whose event sled is at `address`.
pub fn with_event_sled(address: usize) -> Option<&'static Function> {
    loaded().find_map(|object| {
        let found = object.events.binary_search_by_key(&address, |&(sled, _)| sled).ok()?;
        object.functions.get(object.events.get(found)?.1)
    })
}

impl Object {
    /// The packed id and the function at an index.
    pub fn at(&self, index: u32) -> Option<(u32, &Function)> {
        let function = self.functions.get(index as usize)?;
        Some((self.number << FUNCTION_BITS | (index + 1), function))
    }

    /// The index of the function with XRay's `id`.
    pub fn index(&self, id: i32) -> Option<usize> {
        usize::try_from(id).ok()?.checked_sub(1).filter(|&index| index < self.functions.len())
    }

    /// Patches or unpatches the functions at these indices.
    pub fn patch(&self, part: Range<usize>, on: bool) -> Patching {
        let _state = sys::ProgramState::save();
        writer::with_sources(|sources| {
            let is_this =
                |gated: &&mut Gated| gated.object().is_some_and(|own| own.number == self.number);
            let Some(gated) = sources.of_type().find(is_this) else { return Patching::Failed };
            let functions = &self.functions[part.clone()];
            let before: Vec<_> =
                functions.iter().map(|function| function.is_patched.swap(on, Relaxed)).collect();
            if let Err(error) = gated.refresh(part) {
                let undo =
                    |(function, was): (&Function, bool)| function.is_patched.store(was, Relaxed);
                functions.iter().zip(before).for_each(undo);
                sys::warn(format_args!(
                    "cannot patch the code, which must be made writable: {error}"
                ));
                return Patching::Failed;
            }
            functions.iter().for_each(|function| _ = function.was_patched.fetch_or(on, Relaxed));
            Patching::Success
        })
        .unwrap_or(Patching::Failed)
    }

    pub fn patch_whole(&self, on: bool) -> Patching {
        self.patch(0..self.functions.len(), on)
    }
}

pub fn patch_all(on: bool) -> Patching {
    loaded().map(|object| object.patch_whole(on)).max().unwrap_or(Patching::NotInitialized)
}

pub fn patch_function(object: i32, id: i32, on: bool) -> Patching {
    let Some((object, index)) =
        numbered(object).and_then(|object| Some((object, object.index(id)?)))
    else {
        report(format_args!("Invalid function id provided: {id}"));
        return Patching::Failed;
    };
    object.patch(index..index + 1, on)
}

/// Points the patched sleds straight at the recorder, or at the handlers, as those now require.
pub fn reroute() {
    let _state = sys::ProgramState::save();
    writer::with_sources(|sources| {
        handlers::choose_route();
        for gated in sources.of_type::<Gated>() {
            let is_patched = |function: &Function| function.is_patched.load(Relaxed);
            if let Some(object) =
                gated.object().filter(|object| object.functions.iter().any(is_patched))
                && let Err(error) = gated.refresh(0..object.functions.len())
            {
                sys::warn(format_args!("cannot patch the code for XRay's handlers: {error}"));
            }
        }
    });
}

/// Forgets what only the last round needed.
pub fn begin_round() {
    writer::with_sources(|_| {
        for object in all() {
            if !object.is_loaded.load(Relaxed) {
                object.first_recorded.store(0, Relaxed);
            }
            for function in &object.functions {
                function.was_patched.store(function.is_patched.load(Relaxed), Relaxed);
            }
        }
    });
}

/// Gives the sleds of the loaded file that `is_wanted` the next object number.
fn add(sources: &mut Sources, is_wanted: impl Fn(&Sleds) -> bool) -> Option<&'static Object> {
    let gated = sources.of_type::<Gated>().find(|gated| is_wanted(gated.sleds()))?;
    let address = |in_file: u64| gated.sleds().loaded().bias.wrapping_add(in_file as usize);
    let (mut functions, mut events) = (Vec::new(), Vec::new());
    for (index, sleds) in map::functions(gated.sleds().sleds()).enumerate() {
        let own_events = sleds.iter().filter(|sled| sled.kind.is_event());
        events.extend(own_events.map(|sled| (address(sled.address), index)));
        functions.push(Function {
            address: address(sleds[0].function),
            has_entry: map::has_entry(sleds),
            is_patched: false.into(),
            was_patched: false.into(),
            recorder_word: 0.into(),
        });
    }
    events.sort_unstable();
    let (number, first_slot) =
        (all().count(), all().map(|object| object.functions.len()).sum::<usize>());
    let place =
        OBJECTS.get(number).filter(|_| first_slot + functions.len() <= word::ID as usize)?;
    let object = place.get_or_init(|| Object {
        number: number as u32,
        first_slot: first_slot as u32,
        functions,
        events,
        first_recorded: 0.into(),
        added: Ticks(writer::runtime().map_or(0, |runtime| (runtime.now)())),
        is_loaded: true.into(),
    });
    gated.publish(object);
    Some(object)
}

/// Says whether the executable has sleds.
pub fn add_executable() -> bool {
    let is_executable = |sleds: &Sleds| sleds.loaded().name.as_os_str().is_empty();
    writer::with_sources(|sources| add(sources, is_executable)).flatten().is_some()
}

/// Adds the library whose table of sleds is at `table`. As in XRay, the executable must have sleds.
pub fn add_library(table: usize) -> Option<&'static Object> {
    let holds_table = |sleds: &Sleds| sleds.loaded().segment(table..table).is_some();
    all().next().and_then(|_| writer::with_sources(|sources| add(sources, holds_table))?)
}

/// Says that a library is about to be unloaded, so that its code is not touched again.
pub fn remove_library(number: i32) -> bool {
    let Some(library) = numbered(number).filter(|object| object.number != 0) else { return false };
    writer::with_sources(|_| library.is_loaded.store(false, Relaxed)).is_some()
}

pub fn have_events() -> bool {
    loaded().any(|object| !object.events.is_empty())
}
