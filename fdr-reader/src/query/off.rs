//! Which functions were off, and under which calls their frames may be missing.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use fdr_core::Nanos;

use crate::model::{FunctionIndex, Recording, SwitchCause};
use crate::open::Contents;

/// A function that was off when the log was written.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct OffFunction {
    /// Which.
    pub function: FunctionIndex,
    /// Who turned it off and when, unless an option did so at the start or the log has forgotten.
    pub switch: Option<(SwitchCause, Nanos)>,
}

pub(crate) fn functions(recording: &Recording) -> Vec<OffFunction> {
    let mut off: BTreeMap<_, _> =
        recording.marked_off.iter().map(|&function| (function, None)).collect();
    for switch in &recording.switches {
        for &function in &switch.functions {
            if switch.on {
                off.remove(&function);
            } else {
                off.insert(function, Some((switch.cause, switch.time)));
            }
        }
    }
    off.into_iter().map(|(function, switch)| OffFunction { function, switch }).collect()
}

fn was_off(
    contents: &Contents,
    recording: usize,
    function: FunctionIndex,
    during: &RangeInclusive<Nanos>,
) -> bool {
    let switches = &contents.index.recordings.contexts[recording].switches;
    let is_marked = || contents.recordings()[recording].marked_off.binary_search(&function).is_ok();
    switches.was_off(function, during.start().0, during.end().0).unwrap_or_else(is_marked)
}

pub(crate) fn callees(
    contents: &Contents,
    caller: FunctionIndex,
    during: &RangeInclusive<Nanos>,
) -> Vec<FunctionIndex> {
    let mut callees = Vec::new();
    for (index, recording) in contents.recordings().iter().enumerate() {
        let calls =
            &recording.shed_calls[recording.shed_calls.partition_point(|call| call.0 < caller)..];
        let own = calls.iter().take_while(|call| call.0 == caller).map(|call| call.1);
        callees.extend(own.filter(|&callee| was_off(contents, index, callee, during)));
    }
    callees.sort_unstable();
    callees.dedup();
    callees
}

pub(crate) fn had_shed_any(
    contents: &Contents,
    recording: usize,
    during: &RangeInclusive<Nanos>,
) -> bool {
    let Recording { switches, shed_calls, .. } = &contents.recordings()[recording];
    let by_budget = switches.iter().filter(|switch| switch.cause == SwitchCause::Budget);
    let mut shed =
        by_budget.flat_map(|switch| &switch.functions).chain(shed_calls.iter().map(|call| &call.1));
    shed.any(|&function| was_off(contents, recording, function, during))
}
