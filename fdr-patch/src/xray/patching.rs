//! Carries out what the program asks: to patch functions, to call its handlers, to know a library.
//!
//! All of it takes the host's lock.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use fdr_writer::interface::sources::with_sources;
use fdr_writer::interface::system::{self, ProgramState};

use super::handlers::{self, Handler};
use super::objects::{self, Object};
use super::report::report;
use super::routing::RoutedSleds;
use crate::image::Image;

/// `XRayPatchingStatus`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
pub enum Patching {
    NotInitialized = 0,
    Success = 1,
    Failed = 3,
}

fn patch_sleds(
    sleds: &mut RoutedSleds,
    object: &Object,
    indices: Range<usize>,
    on: bool,
) -> Patching {
    let functions = &object.functions[indices.clone()];
    let mut before = Vec::with_capacity(functions.len());
    for function in functions {
        before.push(function.is_patched.swap(on, Relaxed));
    }
    if let Err(error) = sleds.refresh(indices) {
        for (function, is_patched) in functions.iter().zip(before) {
            function.is_patched.store(is_patched, Relaxed);
        }
        system::warn(format_args!("cannot patch the code, which must be made writable: {error}"));
        return Patching::Failed;
    }
    for function in functions {
        function.was_patched.fetch_or(on, Relaxed);
    }
    Patching::Success
}

/// Patches or unpatches an object's functions at these indices.
fn patch(object: &Object, indices: Range<usize>, on: bool) -> Patching {
    let _state = ProgramState::save();
    let is_its =
        |sleds: &&mut RoutedSleds| sleds.object().is_some_and(|own| own.number == object.number);
    let patched = with_sources(|sources| {
        let sleds = sources.of_type().find(is_its)?;
        Some(patch_sleds(sleds, object, indices, on))
    });
    patched.flatten().unwrap_or(Patching::Failed)
}

pub fn patch_object(object: &Object, on: bool) -> Patching {
    patch(object, 0..object.functions.len(), on)
}

pub fn patch_all(on: bool) -> Patching {
    let mut worst = Patching::NotInitialized;
    for object in objects::loaded() {
        worst = worst.max(patch_object(object, on));
    }
    worst
}

pub fn patch_function(object: i32, id: i32, on: bool) -> Patching {
    if let Some(object) = objects::numbered(object)
        && let Some(index) = object.index(id)
    {
        return patch(object, index..index + 1, on);
    }
    report(format_args!("Invalid function id provided: {id}"));
    Patching::Failed
}

/// Points the patched sleds straight at the recorder, or at the handlers, as those now require.
pub fn reroute() {
    let _state = ProgramState::save();
    with_sources(|sources| {
        handlers::choose_route();
        for sleds in sources.of_type::<RoutedSleds>() {
            if let Some(object) = sleds.object()
                && object.functions.iter().any(|function| function.is_patched.load(Relaxed))
                && let Err(error) = sleds.refresh(0..object.functions.len())
            {
                system::warn(format_args!("cannot patch the code for XRay's handlers: {error}"));
            }
        }
    });
}

/// Sleds stay diverted after the last handler goes, so that a program that keeps removing and setting
/// its handler does not have its code rewritten each time.
///
/// # Safety
///
/// As for [`Handler::set`].
pub unsafe fn set_handler(handler: &Handler, function: usize) {
    // SAFETY: the caller's promise.
    unsafe { handler.set(function) };
    if handlers::needs_diversion() && !handlers::is_diverted() {
        reroute();
    }
}

/// Gives a handler's events to the recorder, or to nobody.
pub fn set_recording(handler: &Handler, records: bool) {
    // SAFETY: neither is ever called.
    unsafe { set_handler(handler, if records { handlers::RECORD } else { handlers::NONE }) };
}

/// Says whether the recording that starts or ends belongs to one of XRay's modes.
pub fn set_exclusive(is_exclusive: bool) {
    handlers::set_exclusive(is_exclusive);
    reroute();
}

/// Forgets what only the last trace needed.
pub fn begin_trace() {
    with_sources(|_| {
        for object in objects::all() {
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
fn add(is_wanted: impl Fn(&Image) -> bool) -> Option<&'static Object> {
    with_sources(|sources| {
        let routed = sources.of_type::<RoutedSleds>().find(|own| is_wanted(&own.sleds.image))?;
        let object = objects::add(&routed.sleds.image, &routed.sleds.sites.map)?;
        routed.publish(object);
        Some(object)
    })?
}

/// Says whether the executable has sleds.
pub fn add_executable() -> bool {
    add(|image| image.loaded.is_executable()).is_some()
}

/// Adds the library whose table of sleds is at `table`. As in XRay, the executable must have sleds.
pub fn add_library(table: usize) -> Option<&'static Object> {
    objects::all().next()?;
    add(|image| image.holds(table..table))
}

/// Says that a library is about to be unloaded, so that its code is not touched again.
pub fn remove_library(number: i32) -> bool {
    let library = objects::numbered(number).filter(|object| object.number != 0);
    let Some(library) = library else { return false };
    with_sources(|_| library.is_loaded.store(false, Relaxed)).is_some()
}
