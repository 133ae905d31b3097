//! XRay's FDR log, version 5, and the YAML map that names its ids.
//!
//! The records come from a walk, so they nest even where the program unwound or the ring
//! wrapped, and `llvm-xray` needs no `--keep-going`.

use std::io::{self, Write};

use fdr_core::record::CallKind;
use fdr_core::xray::{self, Buffer};
use fdr_core::{Nanos, TickRate, Ticks};
use rustc_hash::FxHashMap;

use super::timeline::{self, Identity};
use crate::error::Result;
use crate::format::START_EVENT;
use crate::log::Log;
use crate::model::{Argument, Caveat, CaveatKind, Ending, Frame, Function, ObjectKind};
use crate::query::walk::Step;
use crate::text;

/// A buffer is written once it has this many bytes.
const BUFFER_BYTES: usize = 1 << 20;
/// More than an event, or an entry with its arguments, can add to that.
const BUFFER_SLACK: usize = 32 << 10;

/// Writes a log for `llvm-xray account`, `stack`, `graph` and `convert`.
///
/// The functions of an executable with sleds have the ids of its own map. If the log has others, as
/// [`xray_needs_map`] tells, [`xray_map`] writes a map of all.
pub fn xray(log: &Log, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    log.need_times()?;
    let capacity = (BUFFER_BYTES + BUFFER_SLACK) as u64;
    let header = xray::fdr_header(TickRate::per_second(1_000_000_000), capacity);
    out.write_all(&header)?;
    let identities = timeline::identities(log);
    let mut start = None;
    if identities.len() > 1 {
        start = log.span().map(|span| *span.start());
    }
    // llvm-xray takes a time of 0 for none.
    let epoch = timeline::epoch(log).max(1);
    let thread = xray::Thread { pid: 0, tid: 0 };
    let mut calls = Calls {
        buffers: Buffers { out, epoch, thread, number: 0, open: None },
        ids: ids(log),
        ending: None,
        unfinished: Vec::new(),
        inferred: 0,
        inexact: 0,
    };
    let mut current = None;
    log.walk(|thread, step| {
        if current != Some(thread.index) {
            current = Some(thread.index);
            calls.unfinished.clear();
            calls.buffers.begin_thread(&identities[thread.index], start)?;
        }
        match step {
            Step::Push { frame, time, .. } => calls.push(frame, time)?,
            Step::Call(call) if !call.is_suspended => calls.ending = Some(call.ending),
            Step::Pop { frame, slice, .. } => calls.pop(frame, slice.end)?,
            Step::Event(event) => calls.buffers.event(event.time, event.kind, event.bytes)?,
            _ => {}
        }
        Ok(())
    })?;
    calls.buffers.flush()?;
    Ok(calls.caveats())
}

/// Turns pushes and pops into entries and exits.
struct Calls<'a> {
    buffers: Buffers<'a>,
    ids: Vec<u32>,
    /// How the frame that is popped next has ended.
    ending: Option<Ending>,
    /// The ids and ends of the calls that were open at the thread's last record so far.
    unfinished: Vec<(u32, Nanos)>,
    /// The calls that are left out.
    inferred: u64,
    /// The calls that are written and are not whole.
    inexact: u64,
}

impl Calls<'_> {
    fn push(&mut self, frame: &Frame, time: Nanos) -> io::Result<()> {
        // These were open at a gap, and what follows the gap is not inside them.
        for (id, end) in self.unfinished.drain(..) {
            self.buffers.call(CallKind::Exit, id, end, &[])?;
            self.inexact += 1;
        }
        if frame.is_inferred() {
            self.inferred += u64::from(!frame.is_resumed());
            return Ok(());
        }
        let id = self.ids[frame.function().get()];
        self.buffers.call(CallKind::Entry, id, time, frame.arguments())
    }

    fn pop(&mut self, frame: &Frame, end: Nanos) -> io::Result<()> {
        let ending = self.ending.take();
        if frame.is_inferred() {
            return Ok(());
        }
        let id = self.ids[frame.function().get()];
        if ending == Some(Ending::Open) {
            self.unfinished.push((id, end));
            return Ok(());
        }
        let is_whole = ending.is_some_and(Ending::is_exact) && !frame.is_resumed();
        self.inexact += u64::from(!is_whole || frame.poll().is_some());
        let kind = if ending == Some(Ending::TailCall) { CallKind::Tail } else { CallKind::Exit };
        self.buffers.call(kind, id, end, &[])
    }

    fn caveats(&self) -> Vec<Caveat> {
        let mut caveats = Vec::new();
        if self.inferred > 0 {
            let calls = text::count(self.inferred, "call");
            let message = format!("the XRay log leaves out {calls} whose entry is not recorded");
            caveats.push(Caveat::new(CaveatKind::Filtered, message));
        }
        if self.inexact > 0 {
            let calls = text::count(self.inexact, "call");
            let message =
                format!("{calls} in the XRay log are polls, or were unwound or suspended");
            caveats.push(Caveat::new(CaveatKind::Filtered, message));
        }
        caveats
    }
}

/// Whether [`xray()`] writes ids that the executable's own map lacks: those of macro functions, of
/// hooks, or of other objects.
pub fn xray_needs_map(log: &Log) -> bool {
    let Some(first) = first_function(log) else { return false };
    first.object().kind != ObjectKind::Sleds
        || log.functions().iter().any(|function| function.object() != first.object())
}

/// Writes the ids of [`xray()`] with their names, in the YAML that `--instr_map` of `llvm-xray` and
/// [`Options::instr_map`](crate::Options::instr_map) read.
pub fn xray_map(log: &Log, out: &mut dyn Write) -> Result<()> {
    let mut functions: Vec<_> = ids(log).into_iter().zip(log.functions()).collect();
    functions.sort_by_key(|(id, _)| *id);
    let first = first_function(log).map(Function::object);
    writeln!(out, "---")?;
    for (id, function) in functions {
        // llvm-xray tells functions apart by address, so one from elsewhere gets its id as that.
        let has_address = function.address() != 0 && Some(function.object()) == first;
        let address = if has_address { function.address() } else { id.into() };
        let name = text::printable(log.label(function.index())).replace('\'', "''");
        // The log does not say which sleds a function has, so the map allows every record.
        for kind in ["function-enter", "log-args-enter", "tail-exit", "function-exit"] {
            let ids = format_args!("id: {id}, address: {address:#x}, function: {address:#x}");
            let rest = format_args!("always-instrument: true, function-name: '{name}', version: 2");
            writeln!(out, "- {{ {ids}, kind: {kind}, {rest} }}")?;
        }
    }
    Ok(writeln!(out, "...")?)
}

/// A function of the object whose ids are kept: an executable with sleds, if there is one.
fn first_function(log: &Log) -> Option<&Function> {
    let programs: Vec<_> = log.recordings().iter().flat_map(|one| one.programs.values()).collect();
    log.functions().iter().min_by_key(|function| {
        let object = function.object();
        let is_program = programs.iter().any(|&program| **program == *object.path);
        (object.kind != ObjectKind::Sleds, !is_program)
    })
}

/// XRay's id for each of the log's functions.
fn ids(log: &Log) -> Vec<u32> {
    let first = first_function(log).map(Function::object);
    let mut owners = FxHashMap::default();
    for function in log.functions().iter().filter(|function| Some(function.object()) == first) {
        owners.entry(function.ordinal() + 1).or_insert(function.index());
    }
    let mut last = owners.keys().copied().max().unwrap_or(0);
    let mut ids = Vec::new();
    for function in log.functions() {
        let own = function.ordinal() + 1;
        if owners.get(&own) == Some(&function.index()) {
            ids.push(own);
        } else {
            last += 1;
            ids.push(last);
        }
    }
    ids
}

/// Splits each thread's records into buffers.
struct Buffers<'a> {
    out: &'a mut dyn Write,
    /// The ticks at the log's start.
    epoch: u64,
    thread: xray::Thread,
    /// How many buffers the thread has begun.
    number: u64,
    open: Option<Buffer>,
}

impl Buffers<'_> {
    fn flush(&mut self) -> io::Result<()> {
        if let Some(mut buffer) = self.open.take() {
            self.out.write_all(buffer.bytes())?;
        }
        Ok(())
    }

    /// llvm-xray takes threads in any order, and refuses a record that is earlier than the first that it
    /// saw. So each of several threads begins with an event at the `start` of all.
    fn begin_thread(&mut self, identity: &Identity, start: Option<Nanos>) -> io::Result<()> {
        self.flush()?;
        self.thread = xray::Thread { pid: identity.pid, tid: identity.tid };
        self.number = 0;
        if let Some(time) = start {
            self.event(time, None, START_EVENT)?;
        }
        Ok(())
    }

    /// A buffer with room for a record at `time`, and that time in ticks.
    fn room(&mut self, time: Nanos) -> io::Result<(&mut Buffer, Ticks)> {
        let ticks = Ticks(self.epoch.saturating_add(time.0));
        if self.open.as_ref().is_some_and(|buffer| buffer.extent() >= BUFFER_BYTES) {
            self.flush()?;
        }
        let buffer = self.open.get_or_insert_with(|| {
            // llvm-xray keeps a thread's buffers in order only if both the seconds and the microseconds
            // of their wall times rise, and uses those times for nothing else.
            self.number += 1;
            Buffer::new(self.thread, ticks, Nanos(self.number * 1_000_001_000))
        });
        Ok((buffer, ticks))
    }

    fn call(
        &mut self,
        kind: CallKind,
        function: u32,
        time: Nanos,
        arguments: &[Argument],
    ) -> io::Result<()> {
        let (buffer, ticks) = self.room(time)?;
        let mut values = arguments.iter().map(|argument| argument.encoded().1);
        buffer.call(&xray::Call { kind, function, ticks, argument: values.next() });
        for value in values {
            buffer.argument(value);
        }
        Ok(())
    }

    fn event(&mut self, time: Nanos, kind: Option<u64>, bytes: &[u8]) -> io::Result<()> {
        let (buffer, ticks) = self.room(time)?;
        // The format has no event without bytes.
        let bytes = if bytes.is_empty() { &[0] } else { bytes };
        buffer.event(ticks, kind.map(|kind| kind as u16), bytes);
        Ok(())
    }
}
