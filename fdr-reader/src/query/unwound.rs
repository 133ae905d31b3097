//! The stacks that `fdr attach` has unwound, with readable names.

use std::path::Path;
use std::sync::Arc;

use fdr_core::names::{Candidate, Glob, demangle};
use rustc_hash::FxHashMap;

use crate::model::{Function, Options, Recording, UnwoundFrame, UnwoundStack};

pub(crate) fn stacks(
    recordings: &[Recording],
    functions: &[Function],
    options: &Options,
) -> Vec<UnwoundStack> {
    if recordings.iter().all(|recording| recording.stacks.is_empty()) {
        return Vec::new();
    }
    // A function that was recorded may have its name from a debug file.
    let recorded: FxHashMap<(&Path, u64), &Function> = functions
        .iter()
        .map(|function| ((&*function.object.path, function.address), function))
        .collect();
    let mut demangled = FxHashMap::<Arc<str>, Arc<str>>::default();
    let mut name_of = |UnwoundFrame { name, object, address }: &UnwoundFrame| match (
        recorded.get(&(object, *address)),
        object.file_name(),
    ) {
        (Some(function), _) => function.name().into(),
        _ if !name.is_empty() => {
            demangled.entry(name.clone()).or_insert_with(|| demangle(name).into()).clone()
        }
        (None, Some(file)) => format!("{}+{address:#x}", file.display()).into(),
        (None, None) => format!("{address:#x}").into(),
    };
    let mut stacks = Vec::new();
    for (index, recording) in recordings.iter().enumerate() {
        for stack in &recording.stacks {
            if options.keeps_ids((stack.tid, &stack.name), (stack.pid, stack.program_name())) {
                let named = stack
                    .frames
                    .iter()
                    .map(|frame| UnwoundFrame { name: name_of(frame), ..frame.clone() });
                let frames = named.filter(|frame| is_kept(frame, options)).collect();
                stacks.push(UnwoundStack { recording: index, frames, ..stack.clone() });
            }
        }
    }
    stacks
}

/// Such a frame has no source file.
fn is_kept(frame: &UnwoundFrame, options: &Options) -> bool {
    let function = Candidate { name: &frame.name, file: None, object: &frame.object };
    let is_selected = |glob: &Glob| glob.selects(&function) || glob.matches_end(&frame.name);
    let is_foreign = function.is_foreign() || function.is_in_system_library();
    let is_hidden = options.own_code && is_foreign || options.hidden.iter().any(is_selected);
    !is_hidden && (options.functions.is_empty() || options.functions.iter().any(is_selected))
}
