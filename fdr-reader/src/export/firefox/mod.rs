//! The Firefox Profiler's processed profile, version 55, which later profilers upgrade as they load it.
//!
//! The profiler knows samples, not calls. Each stretch of time with one stack becomes a sample that
//! weighs its length. The format is in columns, so a thread is held until it ends, and the limits
//! below bound both that memory and the browser's. `fxprof-processed-profile` cannot write this: its
//! weights are whole milliseconds.

mod tables;

use std::io::Write;

use fdr_core::Nanos;
use rustc_hash::FxHashMap;
use serde_json::json;

use super::timeline::{self, json};
use crate::error::{Error, Result};
use crate::log::Log;
use crate::model::{Caveat, CaveatKind, FunctionIndex, Thread};
use crate::query::tree::CallTree;
use crate::query::walk::Step;
use crate::text;

/// Past about this many samples, neighbouring ones are summed by stack.
const MAX_SAMPLES: u64 = 1_000_000;
/// The most distinct stacks in a thread.
const MAX_STACKS: usize = 400_000;
/// The most bytes of markers in a profile.
const MAX_MARKER_BYTES: usize = 16 << 20;

/// Writes a profile for the Firefox Profiler.
///
/// Its call tree has exact times. Custom events, async calls and calls with arguments are markers.
pub fn firefox(log: &Log, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    log.need_times()?;
    let identities = timeline::identities(log);
    write!(out, r#"{{"meta":{},"libs":[],"pages":[],"threads":["#, json(meta(log)))?;
    let mut limits = Limits { ratio: log.events().div_ceil(MAX_SAMPLES), ..Limits::default() };
    let (mut current, mut separator) = (None::<Track<'_>>, "");
    let mut write = |track: Track<'_>| {
        out.write_all(std::mem::replace(&mut separator, ",").as_bytes())?;
        let identity = &identities[track.thread.index];
        track.write(identity, out)
    };
    log.walk(|thread, step| {
        current.take_if(|track| track.thread.index != thread.index).map(&mut write).transpose()?;
        let new = || Track::new(log, &log.threads()[thread.index]);
        current.get_or_insert_with(new).take(step, &mut limits);
        Ok(())
    })?;
    // The profiler refuses a profile without a thread.
    write(current.ok_or(Error::NoCalls)?)?;
    out.write_all(b"]}\n")?;
    Ok(limits.caveats())
}

fn meta(log: &Log) -> serde_json::Value {
    let schema = json!({
        "name": "fdr",
        "display": ["marker-chart", "marker-table"],
        "chartLabel": "{marker.data.text}",
        "tableLabel": "{marker.data.text}",
        "fields": [{ "key": "text", "label": "Details", "format": "string", "searchable": true }],
    });
    let caveat =
        |caveat: &Caveat| json!({"label": "Note", "format": "string", "value": caveat.message});
    json!({
        "version": 24,
        "preprocessedProfileVersion": 55,
        "product": log.threads().first().map_or("", Thread::program_name),
        "importedFrom": "fdr",
        "startTime": timeline::epoch(log) as f64 / 1e6,
        "interval": 0.001,
        "processType": 0,
        "symbolicated": true,
        "usesOnlyOneStackType": true,
        "sourceCodeIsNotOnSearchfox": true,
        "categories": [
            { "name": "Other", "color": "grey", "subcategories": ["Other"] },
            { "name": "Call", "color": "blue", "subcategories": ["Other"] },
        ],
        "markerSchema": [schema],
        "extra": [{ "label": "fdr", "entries": log.caveats().iter().map(caveat).collect::<Vec<_>>() }],
    })
}

/// What the limits have cost so far.
#[derive(Default)]
struct Limits {
    /// How many stretches of time make one sample, on average.
    ratio: u64,
    is_folded: bool,
    marker_bytes: usize,
    dropped_markers: u64,
}

impl Limits {
    fn caveats(&self) -> Vec<Caveat> {
        let cure = "--from and --until export a shorter time in full";
        let (depth, stacks) = (CallTree::MAX_DEPTH, text::number(MAX_STACKS as u64));
        let messages = [
            (self.ratio > 1).then(|| {
                let events = text::count(MAX_SAMPLES, "event");
                format!("past {events}, times stay exact but nearby calls lose their order; {cure}")
            }),
            self.is_folded.then(|| {
                let limits = format!("calls beyond {depth} frames or {stacks} stacks in a thread");
                format!("{limits} are folded into the self time of their callers")
            }),
            (self.dropped_markers > 0).then(|| {
                format!("{} did not fit; {cure}", text::count(self.dropped_markers, "marker"))
            }),
        ];
        messages.into_iter().flatten().map(|one| Caveat::new(CaveatKind::Filtered, one)).collect()
    }
}

/// A row of the stack table, or `None` for the empty stack.
type Stack = Option<u32>;

struct Marker {
    name: usize,
    start: Nanos,
    end: Option<Nanos>,
    data: String,
}

/// One thread's tables. String, function and frame number `n` all stand for `names[n]`.
struct Track<'a> {
    log: &'a Log,
    thread: &'a Thread,
    names: Vec<String>,
    frames: FxHashMap<FunctionIndex, u32>,
    event_name: Option<usize>,
    stacks: Vec<(Stack, u32)>,
    known_stacks: FxHashMap<(Stack, u32), u32>,
    top: Stack,
    /// Open frames that got no row.
    beyond: usize,
    now: Option<Nanos>,
    /// Each sample's stack and length. They follow each other from `first` without a gap.
    samples: Vec<(Stack, Nanos)>,
    first: Nanos,
    /// The samples that time may still be added to, and how many stretches they have taken.
    open_samples: FxHashMap<Stack, usize>,
    stretches: u64,
    markers: Vec<Marker>,
}

impl<'a> Track<'a> {
    fn new(log: &'a Log, thread: &'a Thread) -> Self {
        Track {
            log,
            thread,
            names: Vec::new(),
            frames: FxHashMap::default(),
            event_name: None,
            stacks: Vec::new(),
            known_stacks: FxHashMap::default(),
            top: None,
            beyond: 0,
            now: None,
            samples: Vec::new(),
            first: thread.start,
            open_samples: FxHashMap::default(),
            stretches: 0,
            markers: Vec::new(),
        }
    }

    fn take(&mut self, step: Step<'_>, limits: &mut Limits) {
        match step {
            Step::Push { frame, callers, time } => {
                self.advance(time, limits.ratio);
                self.push(frame.function(), callers.len());
                limits.is_folded |= self.beyond > 0;
            }
            Step::Pop { slice, .. } => {
                self.advance(slice.end, limits.ratio);
                match self.beyond {
                    0 => self.top = self.top.and_then(|top| self.stacks[top as usize].0),
                    _ => self.beyond -= 1,
                }
            }
            Step::Call(call) if call.frame.arguments().is_empty() => {}
            Step::Call(call) => {
                let arguments = timeline::arguments(self.log, call.frame);
                let all: Vec<_> =
                    arguments.map(|(name, value)| format!("{name}={value}")).collect();
                let name = self.frame(call.frame.function()) as usize;
                self.mark(name, call.frame.start(), Some(call.end), all.join(", "), limits);
            }
            Step::Event(event) => {
                let name = *self.event_name.get_or_insert_with(|| {
                    self.names.push("event".into());
                    self.names.len() - 1
                });
                let kind = event.kind.map_or(String::new(), |kind| format!("type {kind}: "));
                self.mark(name, event.time, None, kind + &timeline::event_text(&event), limits);
            }
            Step::Task(task) => {
                let (polls, busy) = (text::count(task.polls, "poll"), text::duration(task.busy));
                let outcome = timeline::outcome_name(task.outcome);
                let text = format!("task {}: {polls}, busy for {busy}, {outcome}", task.id);
                let name = self.frame(task.function) as usize;
                self.mark(name, task.start, Some(task.end), text, limits);
            }
        }
    }

    fn frame(&mut self, function: FunctionIndex) -> u32 {
        *self.frames.entry(function).or_insert_with(|| {
            self.names.push(self.log.label(function).into());
            self.names.len() as u32 - 1
        })
    }

    fn push(&mut self, function: FunctionIndex, depth: usize) {
        let key = (self.top, self.frame(function));
        let has_room = self.stacks.len() < MAX_STACKS || depth == 0;
        let has_row = has_room || self.known_stacks.contains_key(&key);
        if self.beyond > 0 || depth >= CallTree::MAX_DEPTH || !has_row {
            self.beyond += 1;
            return;
        }
        self.top = Some(*self.known_stacks.entry(key).or_insert_with(|| {
            self.stacks.push(key);
            self.stacks.len() as u32 - 1
        }));
    }

    /// Gives the time up to `time` to the current stack.
    fn advance(&mut self, time: Nanos, ratio: u64) {
        let Some(before) = self.now else {
            (self.first, self.now) = (time, Some(time));
            return;
        };
        if time <= before {
            return;
        }
        self.now = Some(time);
        let sample = *self.open_samples.entry(self.top).or_insert_with(|| {
            self.samples.push((self.top, Nanos(0)));
            self.samples.len() - 1
        });
        self.samples[sample].1.0 += time.0 - before.0;
        self.stretches += 1;
        if self.stretches >= self.open_samples.len() as u64 * ratio {
            self.open_samples.clear();
            self.open_samples.shrink_to(1024);
            self.stretches = 0;
        }
    }

    fn mark(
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
        self.markers.push(Marker { name, start, end, data });
    }
}
