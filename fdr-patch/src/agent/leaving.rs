//! Puts back all that a recording has changed, and frees the session.

use std::io;
use std::ops::Range;
use std::time::Duration;

use fdr_core::attach::Place;
use fdr_writer::interface::sources::attached::{self, Ended};
use fdr_writer::interface::sources::{Sources, with_known_sources, with_sources};
use fdr_writer::interface::system::{loaded, wait};

use crate::sources::Instrumented;
use crate::sources::detours::Detours;
use crate::sources::sleds::Sleds;
use crate::text::{outside, trampolines, unwind};
use crate::wrappers::slots;

/// The waits before each look at whether every thread has run out of the recorder. One that was preempted
/// there needs a turn on a core.
const NAPS: [Duration; 3] =
    [Duration::from_millis(1), Duration::from_millis(100), Duration::from_millis(400)];

pub fn leave() -> Result<(), Box<dyn std::error::Error>> {
    attached::take_back_descriptor()?;
    // A library that has gone unnoticed must not be written to.
    with_sources(|_| {});
    let Some(ended) = attached::end()? else { return Ok(()) };
    let restored = with_known_sources(restore_calls).unwrap_or(Ok(()));
    let cleared = clear_out(&ended);
    let outcome = restored.and(cleared).and(slots::give_back());
    outcome.map_err(|error| {
        format!("some of its code still leads to stubs, which record nothing: {error}").into()
    })
}

fn restore_calls(sources: &mut Sources) -> io::Result<()> {
    let mut result = Ok(());
    for detours in sources.of_type::<Instrumented<Detours>>() {
        result = detours.sites.restore().and(result);
    }
    for sleds in sources.of_type::<Instrumented<Sleds>>() {
        result = sleds.sites.restore_calls(&sleds.image).and(result);
    }
    result
}

fn patched_events(sources: &mut Sources) -> Vec<Range<usize>> {
    sources
        .of_type::<Instrumented<Sleds>>()
        .flat_map(|sleds| sleds.sites.patched_events())
        .collect()
}

/// Does what needs every thread outside the recorder. Without such a moment, some pages of the session stay.
fn clear_out(ended: &Ended) -> io::Result<()> {
    let has_events = || with_known_sources(patched_events).is_some_and(|events| !events.is_empty());
    for nap in NAPS {
        if !ended.has_members() && !has_events() {
            return Ok(());
        }
        wait::sleep(nap);
        if with_known_sources(|sources| try_clearing_out(ended, sources))
            .is_none_or(|paused| paused.is_err())
        {
            break;
        }
    }
    if has_events() { Err(io::Error::other("a thread stays in an event")) } else { Ok(()) }
}

/// Fails only if there is no pause to be had.
fn try_clearing_out(ended: &Ended, sources: &mut Sources) -> io::Result<()> {
    let mut ours = patched_events(sources);
    let libfdr = loaded::containing(leave as *const () as usize);
    ours.extend(libfdr.into_iter().flat_map(|own| own.segments).map(|segment| segment.addresses));
    let is_inside = |place: &Place| {
        let address = place.next_instruction as usize;
        // One that sleeps there outside a visit waits for the host's lock, as `fork` does.
        place.is_waiting == 0 && ours.iter().any(|code| code.contains(&address))
            || trampolines::hold(address)
            || unwind::original_of(address).is_some()
    };
    outside::while_still(&|_| None, &mut |places| {
        if places.iter().any(is_inside) || ended.is_visited() {
            return;
        }
        let pointers = places.iter().map(|place| place.thread_pointer as usize);
        // SAFETY: the tracer gives only thread pointers that lead to a control block, and all places are
        // outside the recorder.
        unsafe { ended.dismiss(pointers.filter(|&pointer| pointer != 0)) };
        for sleds in sources.of_type::<Instrumented<Sleds>>() {
            // The caller sees what is left.
            let _ = sleds.sites.restore_events(&sleds.image);
        }
    })
}
