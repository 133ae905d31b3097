//! The executable and the libraries that XRay's ids name, and which of their functions are patched.
//!
//! The executable is object 0, and a library built with `-fxray-shared` registers itself for the next
//! number. An object is never freed, so handlers find it without a lock. Everything in one changes
//! under the host's lock. Its atomics order nothing: patching synchronizes the cores after them.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use fdr_core::Ticks;
use fdr_core::sled_map::{self, Sled};
use fdr_writer::interface::events;
use fdr_writer::interface::sources::site_word;

use crate::image::Image;

/// A packed id is the object's number above this many bits of function id.
pub const FUNCTION_BITS: u32 = 24;

static OBJECTS: [OnceLock<Object>; 1 << (32 - FUNCTION_BITS)] = [const { OnceLock::new() }; _];

pub struct Function {
    pub address: usize,
    /// Without an entry sled it has only events, which the recorder turns on for no single function.
    pub has_entry: bool,
    pub is_patched: AtomicBool,
    /// Whether it has been patched since the present trace began.
    pub was_patched: AtomicBool,
    /// The site word that the recorder wants it to have.
    pub recorder_word: AtomicU32,
}

pub struct Object {
    pub number: u32,
    /// The id in the diverted site word of its first function. The others count up.
    pub first_diverted: u32,
    pub functions: Vec<Function>,
    /// The address of each event sled, in order, and the index of its function.
    events: Vec<(usize, usize)>,
    /// The recorder's id of its first function, or zero.
    pub first_recorded: AtomicU32,
    /// The recorder's clock when it was added, or zero. A library that is loaded again gets a new
    /// number from us, but the same ids from the recorder.
    pub added: Ticks,
    pub is_loaded: AtomicBool,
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

/// The object whose first function is at `address`.
pub fn starting_with(address: usize) -> Option<&'static Object> {
    loaded().find(|object| object.functions.first().is_some_and(|first| first.address == address))
}

/// The packed id and the function of a diverted site word.
pub fn diverted(word: u32) -> Option<(u32, &'static Function)> {
    all().find_map(|object| object.at((word & site_word::ID).wrapping_sub(object.first_diverted)))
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
}

/// Gives an object's sleds the next object number, if there is one left.
pub fn add(image: &Image, sleds: &[Sled]) -> Option<&'static Object> {
    let (mut functions, mut events) = (Vec::new(), Vec::new());
    for (index, own) in sled_map::functions(sleds).enumerate() {
        let own_events = own.iter().filter(|sled| sled.kind.is_event());
        events.extend(own_events.map(|sled| (image.address(sled.address), index)));
        functions.push(Function {
            address: image.address(own[0].function),
            has_entry: sled_map::has_entry(own),
            is_patched: false.into(),
            was_patched: false.into(),
            recorder_word: 0.into(),
        });
    }
    events.sort_unstable();
    let number = all().count();
    let first_diverted: usize = all().map(|object| object.functions.len()).sum();
    if first_diverted + functions.len() > site_word::ID as usize {
        return None;
    }
    Some(OBJECTS.get(number)?.get_or_init(|| Object {
        number: number as u32,
        first_diverted: first_diverted as u32,
        functions,
        events,
        first_recorded: 0.into(),
        added: Ticks(events::runtime().map_or(0, |runtime| (runtime.now)())),
        is_loaded: true.into(),
    }))
}

pub fn have_events() -> bool {
    loaded().any(|object| !object.events.is_empty())
}
