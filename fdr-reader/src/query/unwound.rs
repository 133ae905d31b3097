//! The stacks that `fdr attach` has unwound, with readable names.

use std::path::Path;
use std::sync::Arc;

use fdr_core::names::demangle;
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
                let frames = named.filter(|frame| options.keeps_function(&frame.name)).collect();
                stacks.push(UnwoundStack { recording: index, frames, ..stack.clone() });
            }
        }
    }
    stacks
}
