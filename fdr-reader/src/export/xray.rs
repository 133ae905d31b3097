//! XRay's FDR log, version 5, and the YAML map that names its ids.
//!
//! The records are those of the stack machine, so they nest even where the program unwound or the ring
//! wrapped, and `llvm-xray` needs no `--keep-going`.

use std::io::{self, Write};

use fdr_core::Nanos;
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::timeline::{self, Identity};
use crate::xray::layout::{self, FileHeader, METADATA_LEN};
use crate::{
    Caveat, CaveatKind, Ending, Event, Frame, Function, Log, ObjectKind, Result, Step, text,
};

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
    let header = FileHeader {
        version: 5.into(),
        kind: FileHeader::FDR.into(),
        flags: 3.into(),
        ticks_per_second: 1_000_000_000.into(),
        capacity: ((BUFFER_BYTES + BUFFER_SLACK) as u64).into(),
        writer: FileHeader::WRITTEN_BY_FDR,
    };
    out.write_all(header.as_bytes())?;
    let (ids, identities) = (ids(log), timeline::identities(log));
    let (bytes, thread, number, time) = Default::default();
    // llvm-xray takes a time of 0 for none.
    let epoch = timeline::epoch(log).max(1);
    let mut buffer = Buffer { out, epoch, bytes, thread, number, time };
    let start = log.span().map(|span| *span.start()).filter(|_| identities.len() > 1);
    let (mut current, mut ending, mut unfinished) = (None, None, Vec::new());
    let (mut inferred, mut inexact) = (0, 0);
    log.walk(|thread, step| {
        if current.replace(thread.index) != Some(thread.index) {
            unfinished.clear();
            buffer.begin_thread(&identities[thread.index], start)?;
        }
        let id = |frame: &Frame| ids[frame.function().get()];
        match step {
            Step::Push { frame, time, .. } => {
                // These were open at a gap, and what follows the gap is not inside them.
                for (id, end) in unfinished.drain(..) {
                    buffer.function(layout::EXIT, id, end)?;
                    inexact += 1;
                }
                if frame.is_inferred() {
                    inferred += u64::from(!frame.is_resumed());
                } else {
                    buffer.enter(frame, id(frame), time)?;
                }
            }
            Step::Call(call) if !call.is_parked => ending = Some(call.ending),
            Step::Pop { frame, slice, .. } => match ending.take() {
                _ if frame.is_inferred() => {}
                Some(Ending::Open) => unfinished.push((id(frame), slice.end)),
                how => {
                    let is_whole = how.is_some_and(Ending::is_exact) && !frame.is_resumed();
                    inexact += u64::from(!is_whole || frame.poll().is_some());
                    let is_tail = how == Some(Ending::TailCall);
                    let action = if is_tail { layout::TAIL_EXIT } else { layout::EXIT };
                    buffer.function(action, id(frame), slice.end)?;
                }
            },
            Step::Event(event) => buffer.event(&event)?,
            _ => {}
        }
        Ok(())
    })?;
    buffer.flush()?;
    let (left_out, parts) = (text::count(inferred, "call"), text::count(inexact, "call"));
    let messages = [
        (inferred, format!("the XRay log leaves out {left_out} whose entry is not recorded")),
        (inexact, format!("{parts} in the XRay log are polls, or were unwound or suspended")),
    ];
    let caveat = |(_, message)| Caveat::new(CaveatKind::Filtered, message);
    Ok(messages.into_iter().filter(|(count, _)| *count > 0).map(caveat).collect())
}

/// Whether [`xray`] writes ids that the executable's own map lacks: those of macro functions, of
/// hooks, or of other objects.
pub fn xray_needs_map(log: &Log) -> bool {
    let Some(first) = first_function(log) else { return false };
    first.object().kind != ObjectKind::Sleds
        || log.functions().iter().any(|function| function.object() != first.object())
}

/// Writes the ids of [`xray`] with their names, in the YAML that `--instr_map` of `llvm-xray` and
/// [`Options::instr_map`](crate::Options::instr_map) read.
pub fn xray_map(log: &Log, out: &mut dyn Write) -> Result<()> {
    let mut functions: Vec<_> = ids(log).into_iter().zip(log.functions()).collect();
    functions.sort_by_key(|(id, _)| *id);
    let first = first_function(log).map(Function::object);
    writeln!(out, "---")?;
    for (id, function) in functions {
        // llvm-xray tells functions apart by address, so one from elsewhere gets its id as that.
        let own =
            Some(function.address()).filter(|&at| at != 0 && Some(function.object()) == first);
        let address = own.unwrap_or(id.into());
        let name = text::printable(log.label(function.index())).replace('\'', "''");
        // The log does not say which sleds a function has, so the map allows every record.
        for kind in ["function-enter", "log-args-enter", "tail-exit", "function-exit"] {
            let place = format_args!("id: {id}, address: {address:#x}, function: {address:#x}");
            let rest = format_args!("always-instrument: true, function-name: '{name}', version: 2");
            writeln!(out, "- {{ {place}, kind: {kind}, {rest} }}")?;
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
    let id = |function: &Function| {
        if owners.get(&(function.ordinal() + 1)) == Some(&function.index()) {
            return function.ordinal() + 1;
        }
        last += 1;
        last
    };
    log.functions().iter().map(id).collect()
}

/// The buffer being filled.
struct Buffer<'a> {
    out: &'a mut dyn Write,
    /// The ticks at the log's start.
    epoch: u64,
    bytes: Vec<u8>,
    /// The process id and the thread id.
    thread: (u32, u32),
    /// How many buffers the thread has begun.
    number: u32,
    /// The ticks of the last record.
    time: u64,
}

fn metadata(kind: u8, fields: &[&[u8]]) -> [u8; METADATA_LEN] {
    fdr_core::nul_padded(&[&[kind], &*fields.concat()].concat())
}

impl Buffer<'_> {
    fn flush(&mut self) -> io::Result<()> {
        if !self.bytes.is_empty() {
            let len = (self.bytes.len() as u64).to_le_bytes();
            self.out.write_all(&metadata(layout::BUFFER_EXTENTS, &[&len]))?;
            self.out.write_all(&self.bytes)?;
            self.bytes.clear();
        }
        Ok(())
    }

    /// llvm-xray takes threads in any order, and refuses a record that is earlier than the first that it
    /// saw. So each of several threads begins with an event at the `start` of all.
    fn begin_thread(&mut self, identity: &Identity, start: Option<Nanos>) -> io::Result<()> {
        self.flush()?;
        (self.thread, self.number) = ((identity.pid, identity.tid), 0);
        let mark = |time| Event { time, kind: None, bytes: layout::START_MARK, callers: &[] };
        start.map_or(Ok(()), |time| self.event(&mark(time)))
    }

    /// Makes room for a record at `time`, and gives its ticks since the last.
    fn advance(&mut self, time: Nanos) -> io::Result<u32> {
        let time = self.epoch.saturating_add(time.0);
        if self.bytes.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        if self.bytes.is_empty() {
            // llvm-xray keeps a thread's buffers in order only if both the seconds and the microseconds
            // rise, and uses the wall time for nothing else.
            self.number += 1;
            let (seconds, micros) = (u64::from(self.number), self.number);
            let preamble = [
                metadata(layout::NEW_BUFFER, &[&self.thread.1.to_le_bytes()]),
                metadata(layout::WALL_TIME, &[&seconds.to_le_bytes(), &micros.to_le_bytes()]),
                metadata(layout::PID, &[&self.thread.0.to_le_bytes()]),
                metadata(layout::NEW_CPU, &[&[0; 2], &time.to_le_bytes()]),
            ];
            self.bytes.extend(preamble.as_flattened());
            self.time = time;
        }
        let delta = time.checked_sub(std::mem::replace(&mut self.time, time));
        Ok(match delta.and_then(|delta| i32::try_from(delta).ok()) {
            Some(delta) => delta.cast_unsigned(),
            None => {
                self.bytes.extend(metadata(layout::TSC_WRAP, &[&time.to_le_bytes()]));
                0
            }
        })
    }

    fn function(&mut self, action: u8, id: u32, time: Nanos) -> io::Result<()> {
        let delta = self.advance(time)?;
        self.bytes.extend((id << layout::ID_SHIFT | u32::from(action) << 1).to_le_bytes());
        self.bytes.extend(delta.to_le_bytes());
        Ok(())
    }

    fn enter(&mut self, frame: &Frame, id: u32, time: Nanos) -> io::Result<()> {
        let plain = frame.arguments().is_empty();
        self.function(if plain { layout::ENTER } else { layout::ENTER_WITH_ARGUMENT }, id, time)?;
        for argument in frame.arguments() {
            let bits = argument.encoded().1.to_le_bytes();
            self.bytes.extend(metadata(layout::CALL_ARGUMENT, &[&bits]));
        }
        Ok(())
    }

    fn event(&mut self, event: &Event<'_>) -> io::Result<()> {
        // llvm-xray refuses an event without bytes.
        let bytes = if event.bytes.is_empty() { &[0] } else { event.bytes };
        let delta = self.advance(event.time)?.to_le_bytes();
        let size = (bytes.len() as u32).to_le_bytes();
        self.bytes.extend(match event.kind {
            Some(kind) => {
                metadata(layout::TYPED_EVENT, &[&size, &delta, &(kind as u16).to_le_bytes()])
            }
            None => metadata(layout::CUSTOM_EVENT, &[&size, &delta]),
        });
        self.bytes.extend(bytes);
        Ok(())
    }
}
