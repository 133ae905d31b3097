//! Gathers one thread's steps into samples, stacks and markers.

use fdr_core::Nanos;
use rustc_hash::FxHashMap;
use serde_json::json;

use super::limits::{Limits, MAX_MARKER_BYTES, MAX_STACKS};
use super::tables::{Marker, Stack, Tables};
use crate::export::timeline::{self, json};
use crate::log::Log;
use crate::model::{FunctionIndex, Thread};
use crate::query::tree::CallTree;
use crate::query::walk::Step;
use crate::text;

/// One thread's tables in the making.
pub(super) struct Track<'a> {
    log: &'a Log,
    /// The thread's index.
    pub thread: usize,
    tables: Tables,
    frames: FxHashMap<FunctionIndex, u32>,
    event_name: Option<usize>,
    known_stacks: FxHashMap<(Stack, u32), u32>,
    top: Stack,
    /// Open frames that got no row.
    beyond: usize,
    now: Option<Nanos>,
    /// The samples that time may still be added to.
    open_samples: FxHashMap<Stack, usize>,
    /// How many stretches of time those have taken.
    stretches: u64,
}

impl<'a> Track<'a> {
    pub fn new(log: &'a Log, thread: &Thread) -> Self {
        Track {
            log,
            thread: thread.index,
            tables: Tables { first: thread.start, ..Tables::default() },
            frames: FxHashMap::default(),
            event_name: None,
            known_stacks: FxHashMap::default(),
            top: None,
            beyond: 0,
            now: None,
            open_samples: FxHashMap::default(),
            stretches: 0,
        }
    }

    pub fn take(&mut self, step: Step<'_>, limits: &mut Limits) {
        match step {
            Step::Push { frame, callers, time } => {
                self.advance(time, limits.ratio);
                self.push(frame.function(), callers.len());
                limits.is_folded |= self.beyond > 0;
            }
            Step::Pop { slice, .. } => {
                self.advance(slice.end, limits.ratio);
                match self.beyond {
                    0 => self.top = self.top.and_then(|top| self.tables.stacks[top as usize].0),
                    _ => self.beyond -= 1,
                }
            }
            Step::Call(call)
                if call.frame.values().next().is_none() && call.frame.result().is_none() => {}
            Step::Call(call) => {
                let arguments =
                    timeline::arguments(self.log, call.frame).chain(timeline::result(call.frame));
                let all: Vec<_> =
                    arguments.map(|(name, value)| format!("{name}={value}")).collect();
                let name = self.frame(call.frame.function()) as usize;
                self.add_marker(name, call.frame.start(), Some(call.end), all.join(", "), limits);
            }
            Step::Event(event) => {
                let name = *self.event_name.get_or_insert_with(|| {
                    self.tables.names.push("event".into());
                    self.tables.names.len() - 1
                });
                let kind = event.kind.map_or(String::new(), |kind| format!("type {kind}: "));
                self.add_marker(
                    name,
                    event.time,
                    None,
                    kind + &timeline::event_text(&event),
                    limits,
                );
            }
            Step::Task(task) => {
                let polls = text::count(task.polls, "poll");
                let busy = text::duration(task.busy);
                let outcome = timeline::outcome_name(task.outcome);
                let text = format!("task {}: {polls}, busy for {busy}, {outcome}", task.root);
                let name = self.frame(task.function) as usize;
                self.add_marker(name, task.start, Some(task.end), text, limits);
            }
        }
    }

    /// Adds a marker for each of the thread's waits.
    pub fn finish(mut self, limits: &mut Limits) -> Tables {
        let mut names = FxHashMap::default();
        for wait in self.log.drawn_waits(&self.log.threads()[self.thread]) {
            let name = *names.entry(wait.kind.name()).or_insert_with(|| {
                self.tables.names.push(wait.kind.name().into());
                self.tables.names.len() - 1
            });
            self.add_marker(name, wait.start, Some(wait.end), format!("core {}", wait.cpu), limits);
        }
        self.tables
    }

    fn frame(&mut self, function: FunctionIndex) -> u32 {
        *self.frames.entry(function).or_insert_with(|| {
            self.tables.names.push(self.log.label(function).into());
            self.tables.names.len() as u32 - 1
        })
    }

    fn push(&mut self, function: FunctionIndex, depth: usize) {
        let key = (self.top, self.frame(function));
        let has_room = self.tables.stacks.len() < MAX_STACKS || depth == 0;
        let has_row = has_room || self.known_stacks.contains_key(&key);
        if self.beyond > 0 || depth >= CallTree::MAX_DEPTH || !has_row {
            self.beyond += 1;
            return;
        }
        self.top = Some(*self.known_stacks.entry(key).or_insert_with(|| {
            self.tables.stacks.push(key);
            self.tables.stacks.len() as u32 - 1
        }));
    }

    /// Gives the time up to `time` to the current stack.
    fn advance(&mut self, time: Nanos, ratio: u64) {
        let Some(before) = self.now else {
            self.tables.first = time;
            self.now = Some(time);
            return;
        };
        if time <= before {
            return;
        }
        self.now = Some(time);
        let sample = *self.open_samples.entry(self.top).or_insert_with(|| {
            self.tables.samples.push((self.top, Nanos(0)));
            self.tables.samples.len() - 1
        });
        let (_, length) = &mut self.tables.samples[sample];
        length.0 += time.0 - before.0;
        self.stretches += 1;
        if self.stretches >= self.open_samples.len() as u64 * ratio {
            self.open_samples.clear();
            self.open_samples.shrink_to(1024);
            self.stretches = 0;
        }
    }

    fn add_marker(
        &mut self,
        name: usize,
        start: Nanos,
        end: Option<Nanos>,
        text: String,
        limits: &mut Limits,
    ) {
        if limits.marker_bytes >= MAX_MARKER_BYTES {
            limits.dropped_markers += 1;
            return;
        }
        let data = json(json!({ "type": "fdr", "text": text }));
        limits.marker_bytes += size_of::<Marker>() + data.len();
        self.tables.markers.push(Marker { name, start, end, data });
    }
}
