//! Puts the calls that each thread has open into the log. The threads are stopped one at a time.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use fdr_core::Ticks;
use fdr_core::block::BlockKind;
use fdr_core::table::{Span, Stack, StackFrame};
use fdr_writer::interface::live_log::Log;
use zerocopy::IntoBytes;

use super::arch::Unwinding;
use super::stop::{self, Held};
use super::stopwatch::Stopwatch;
use super::target::Target;
use super::unwind::{Frame, Unwound, unwind};
use crate::process::Task;

/// A thread that must not be stopped is asleep, and the kernel tells two of its registers.
fn unwind_asleep(task: Task, target: &Target) -> Option<Unwound> {
    let sleeps = || task.status("voluntary_ctxt_switches");
    let (before, call) = (sleeps(), task.call()?);
    let registers = Unwinding::at(call.next_instruction, call.stack_pointer);
    let unwound = unwind(target, registers, &mut target.memory.cached());
    (task.call().is_some() && sleeps() == before).then_some(unwound)
}

fn start_of(frame: &Frame) -> u64 {
    frame.function.unwrap_or(frame.address)
}

/// The symbol of each function. Of several for one, the shortest is the one that people write.
fn names<'a>(
    target: &'a Target,
    frames: impl Iterator<Item = &'a Frame>,
) -> HashMap<u64, &'a [u8]> {
    let mut names: HashMap<u64, &[u8]> =
        frames.filter_map(|frame| Some((frame.function?, &[][..]))).collect();
    for object in &target.objects {
        if !names.keys().any(|address| object.addresses.contains(address)) {
            continue;
        }
        for (name, address) in object.symbols() {
            if let Some(known) = names.get_mut(&address)
                && !name.is_empty()
                && (known.is_empty() || name.len() < known.len())
            {
                *known = name;
            }
        }
    }
    names
}

/// The body of a block that starts as `stack`, with these frames.
fn body(
    stack: Stack,
    texts: [&[u8]; 2],
    frames: &[Frame],
    names: &HashMap<u64, &[u8]>,
    target: &Target,
) -> Vec<u8> {
    let mut body = vec![0; size_of::<Stack>()];
    let [name, program] = texts.map(|text| Span::append(&mut body, text));
    let mut spans = HashMap::new();
    let mut entries = Vec::new();
    for frame in frames.iter().rev().filter(|frame| !frame.is_for_signal) {
        let object = target.object_at(frame.address);
        let path = object.map_or(&[][..], |object| object.path.as_os_str().as_bytes());
        let symbol =
            frame.function.and_then(|function| names.get(&function)).copied().unwrap_or_default();
        let [name, path] = [symbol, path]
            .map(|text| *spans.entry(text).or_insert_with(|| Span::append(&mut body, text)));
        let address = start_of(frame).wrapping_sub(object.map_or(0, |object| object.bias));
        entries.push(StackFrame { address: address.into(), name, object: path });
    }
    let frames = Span::append(&mut body, entries.as_bytes());
    body[..size_of::<Stack>()].copy_from_slice(Stack { name, program, frames, ..stack }.as_bytes());
    body
}

/// The threads' frames, before they have names.
pub struct Stacks(Vec<(Task, Ticks, Unwound)>);

impl Stacks {
    /// Those of every thread but the agent.
    pub fn unwind(
        target: &Target,
        agent: Task,
        log: &Log,
        stopwatch: &Stopwatch,
        deadline: Instant,
    ) -> Result<Stacks> {
        let mut stacks = Vec::new();
        for task in target.process.threads().into_iter().filter(|&task| task != agent) {
            let unwound = if stop::obstacle(task, target.finisher.is_some()).is_some() {
                Some(
                    unwind_asleep(task, target)
                        .unwrap_or(Unwound { frames: Vec::new(), is_whole: false }),
                )
            } else {
                let stopped = Held::stop(task, target, stopwatch, deadline)?;
                stopped.map(|held| {
                    unwind(target, Unwinding::of(&held.registers), &mut target.memory.cached())
                })
            };
            stacks.extend(unwound.map(|unwound| (task, log.clock.now(), unwound)));
        }
        Ok(Stacks(stacks))
    }

    pub fn add_to(&self, log: &Log, target: &Target, program: &Path) {
        let names = names(target, self.0.iter().flat_map(|(_, _, unwound)| &unwound.frames));
        let pid = Task(target.process.pid).own_id();
        for (task, ticks, Unwound { frames, is_whole }) in &self.0 {
            let stack = Stack {
                ticks: ticks.0.into(),
                pid: pid.into(),
                tid: task.own_id().into(),
                is_whole: (*is_whole).into(),
                ..Stack::default()
            };
            let body = body(
                stack,
                [task.name().as_bytes(), program.as_os_str().as_bytes()],
                frames,
                &names,
                target,
            );
            if let Err(error) = log.tables().add(BlockKind::STACK, &(), &body) {
                return log
                    .notices()
                    .add(format_args!("some threads' open calls are not in the log: {error}"));
            }
        }
    }
}
