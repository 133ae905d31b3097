//! Perfetto's native trace: a stream of protobuf packets.
//!
//! All packets are one sequence, so each name is written once. The sequence's default track is that
//! of the thread being walked, so a call's packets name no track.

mod schema;

use std::collections::BTreeSet;
use std::io::{self, Write};

use fdr_core::Nanos;
use prost::Message;
use rustc_hash::FxHashMap;
use schema::{
    DebugAnnotation, InternedData, InternedName, ProcessDescriptor, ThreadDescriptor, TracePacket,
    TracePacketDefaults, TrackDescriptor, TrackEvent, TrackEventDefaults, Value,
};

use super::depth_limit::DepthLimit;
use super::lanes::{self, Edge, Lane, Lanes};
use super::timeline::{self, Identity};
use crate::error::Result;
use crate::log::Log;
use crate::model::{self, Argument, Caveat, FunctionIndex, Outcome, Thread};
use crate::query::walk::Step;
use crate::text;

/// The most async tracks that are kept for reuse.
const MAX_ASYNC_TRACKS: usize = 1 << 16;

/// Writes a timeline for the Perfetto UI and its trace processor.
///
/// Each call is a slice on its thread, with its arguments. A custom event is an instant. Each async
/// call is also a slice on the track of its task, from its first poll to its end. A thread's waits
/// are slices on a track under it. Calls beyond 511 frames are folded into their callers.
pub fn perfetto(log: &Log, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    log.need_times()?;
    let identities = timeline::identities(log);
    let mut trace = Trace::new(log, out);
    let sequence_flags = TracePacket::INCREMENTAL_STATE_CLEARED;
    trace.packet(TracePacket { sequence_flags, ..TracePacket::default() })?;
    trace.coarse_clock()?;
    let mut current = None;
    let mut ending = None;
    let mut limit = DepthLimit::default();
    let mut lanes = Lanes::default();
    log.walk(|thread, step| {
        if limit.hides(&step) {
            return Ok(());
        }
        let identity = &identities[thread.index];
        if current != Some(thread.index) {
            current = Some(thread.index);
            trace.begin_thread(thread, identity)?;
        }
        match step {
            Step::Push { frame, time, .. } => {
                let mut event = trace.begin(frame.function());
                for (name, argument) in timeline::notes(log, frame) {
                    trace.annotate(&mut event, &name, value(argument));
                }
                trace.event(time, event)?;
            }
            Step::Call(call) => ending = timeline::odd_ending(&call),
            Step::Pop { frame, slice, .. } => {
                let mut event = of_type(TrackEvent::SLICE_END);
                if let Some((name, result)) = timeline::result(frame) {
                    trace.annotate(&mut event, &name, value(result));
                }
                if let Some(how) = ending.take() {
                    trace.annotate(&mut event, "fdr_ending", Value::String(how.into()));
                }
                if let Some(slices) = limit.take_note() {
                    trace.annotate(&mut event, DepthLimit::NOTE, Value::Uint(slices));
                }
                trace.event(slice.end, event)?;
            }
            Step::Event(custom) => {
                let name = Some(timeline::event_name(&custom).into());
                let mut event = TrackEvent { name, ..of_type(TrackEvent::INSTANT) };
                let text = Value::String(timeline::event_text(&custom).into());
                trace.annotate(&mut event, "data", text);
                trace.event(custom.time, event)?;
            }
            Step::Task(task) => {
                if lanes.add(thread, task.into()) {
                    lanes.draw(|lane| trace.lane(&identities[lane.thread], lane))?;
                }
            }
        }
        Ok(())
    })?;
    lanes.add_pending(log);
    lanes.draw(|lane| trace.lane(&identities[lane.thread], lane))?;
    Ok(Vec::from_iter(limit.caveat()))
}

fn of_type(r#type: u32) -> TrackEvent {
    TrackEvent { r#type, ..TrackEvent::default() }
}

fn value(value: model::Value) -> Value {
    let model::Value::Plain(argument) = value else {
        return Value::String(timeline::as_text(&value));
    };
    match argument {
        // The trace processor keeps integers signed, and would show these as negative.
        Argument::Unsigned(value) if value > i64::MAX as u64 => Value::String(value.to_string()),
        Argument::Unsigned(value) => Value::Uint(value),
        Argument::Signed(value) => Value::Int(value),
        Argument::Bool(value) => Value::Bool(value),
        Argument::Char(value) => Value::String(value.into()),
    }
}

struct Trace<'a> {
    log: &'a Log,
    out: &'a mut dyn Write,
    bytes: Vec<u8>,
    /// The id of each function's name, or 0. Ids go by first use, which keeps them short.
    function_names: Vec<u64>,
    named_functions: u64,
    annotation_names: FxHashMap<String, u64>,
    /// Names that the next event must bring along.
    new_names: Option<Box<InternedData>>,
    tracks: u64,
    process_tracks: FxHashMap<u32, u64>,
    /// Async tracks: the process, the function, when the track is free again, and its id.
    async_tracks: BTreeSet<(u32, FunctionIndex, Nanos, u64)>,
}

impl<'a> Trace<'a> {
    fn new(log: &'a Log, out: &'a mut dyn Write) -> Self {
        Trace {
            log,
            out,
            bytes: Vec::new(),
            function_names: vec![0; log.functions().len()],
            named_functions: 0,
            annotation_names: FxHashMap::default(),
            new_names: None,
            tracks: 0,
            process_tracks: FxHashMap::default(),
            async_tracks: BTreeSet::new(),
        }
    }

    fn packet(&mut self, mut packet: TracePacket) -> io::Result<()> {
        packet.trusted_packet_sequence_id = 1;
        self.bytes.clear();
        self.bytes.push(TracePacket::KEY);
        packet.encode_length_delimited(&mut self.bytes)?;
        self.out.write_all(&self.bytes)
    }

    fn event(&mut self, time: Nanos, event: TrackEvent) -> io::Result<()> {
        let interned_data = self.new_names.take();
        self.packet(TracePacket {
            timestamp: Some(time.0),
            track_event: Some(event),
            interned_data,
            sequence_flags: TracePacket::NEEDS_INCREMENTAL_STATE,
            ..TracePacket::default()
        })
    }

    /// Describes a new track and gives its id.
    fn track(&mut self, descriptor: TrackDescriptor) -> io::Result<u64> {
        self.tracks += 1;
        let track_descriptor = Some(Box::new(TrackDescriptor { uuid: self.tracks, ..descriptor }));
        self.packet(TracePacket { track_descriptor, ..TracePacket::default() })?;
        Ok(self.tracks)
    }

    /// Says on a track of its own, whose name is always in sight, that the clock was coarse, and when it stood still.
    fn coarse_clock(&mut self) -> io::Result<()> {
        let Some(tick) = self.log.resolution() else { return Ok(()) };
        let name = format!("coarse clock, with a resolution of {}", text::duration(tick));
        let track_uuid =
            self.track(TrackDescriptor { name: Some(name.clone()), ..TrackDescriptor::default() })?;
        let event = |kind, name| TrackEvent { track_uuid, name, ..of_type(kind) };
        let start = self.log.span().map_or(Nanos(0), |span| *span.start());
        self.event(start, event(TrackEvent::INSTANT, Some(name)))?;

        let clocks =
            self.log.recordings().iter().filter_map(|recording| recording.coarse_clock.as_ref());
        for stop in clocks.flat_map(|clock| &clock.stops).filter(|stop| stop.end > start) {
            let name =
                format!("late tick, after {}", text::duration(Nanos(stop.end.0 - stop.start.0)));
            self.event(stop.start.max(start), event(TrackEvent::INSTANT, Some(name)))?;
        }
        Ok(())
    }

    fn process_track(&mut self, identity: &Identity) -> io::Result<u64> {
        if let Some(&track) = self.process_tracks.get(&identity.pid) {
            return Ok(track);
        }
        let process = Some(ProcessDescriptor {
            pid: identity.pid,
            process_name: identity.process_name.clone(),
        });
        let track = self.track(TrackDescriptor { process, ..TrackDescriptor::default() })?;
        self.process_tracks.insert(identity.pid, track);
        Ok(track)
    }

    fn begin_thread(&mut self, recorded: &Thread, identity: &Identity) -> io::Result<()> {
        let Identity { pid, tid, .. } = *identity;
        self.process_track(identity)?;
        let thread = Some(ThreadDescriptor { pid, tid, thread_name: identity.name.clone() });
        let track_uuid = self.track(TrackDescriptor { thread, ..TrackDescriptor::default() })?;
        let track_event_defaults = Some(TrackEventDefaults { track_uuid });
        let trace_packet_defaults = Some(TracePacketDefaults { track_event_defaults });
        self.packet(TracePacket { trace_packet_defaults, ..TracePacket::default() })?;
        self.waits(recorded, track_uuid)
    }

    /// Draws a thread's waits on a track under its own.
    fn waits(&mut self, thread: &Thread, parent_uuid: u64) -> io::Result<()> {
        let mut waits = self.log.drawn_waits(thread).peekable();
        if waits.peek().is_none() {
            return Ok(());
        }
        let name = Some(format!("waits of {}", thread.tid));
        let track_uuid =
            self.track(TrackDescriptor { name, parent_uuid, ..TrackDescriptor::default() })?;
        for wait in waits {
            let name = Some(wait.kind.name().into());
            let mut event = TrackEvent { track_uuid, name, ..of_type(TrackEvent::SLICE_BEGIN) };
            self.annotate(&mut event, "cpu", Value::Uint(wait.cpu.into()));
            self.event(wait.start, event)?;
            self.event(wait.end, TrackEvent { track_uuid, ..of_type(TrackEvent::SLICE_END) })?;
        }
        Ok(())
    }

    /// The start of a slice with a function's name.
    fn begin(&mut self, function: FunctionIndex) -> TrackEvent {
        let iid = &mut self.function_names[function.get()];
        if *iid == 0 {
            self.named_functions += 1;
            *iid = self.named_functions;
            let name = InternedName { iid: *iid, name: self.log.label(function).into() };
            self.new_names.get_or_insert_default().event_names.push(name);
        }
        TrackEvent { name_iid: *iid, ..of_type(TrackEvent::SLICE_BEGIN) }
    }

    fn annotate(&mut self, event: &mut TrackEvent, name: &str, value: Value) {
        let name_iid = self.annotation_name(name);
        event.debug_annotations.push(DebugAnnotation { name_iid, value: Some(value) });
    }

    fn annotation_name(&mut self, name: &str) -> u64 {
        if let Some(&iid) = self.annotation_names.get(name) {
            return iid;
        }
        let iid = self.annotation_names.len() as u64 + 1;
        self.annotation_names.insert(name.into(), iid);
        let name = InternedName { iid, name: name.into() };
        self.new_names.get_or_insert_default().debug_annotation_names.push(name);
        iid
    }

    /// A track of the function of a lane's root that is free for the lane's time.
    fn async_track(&mut self, identity: &Identity, lane: &Lane<'_>) -> io::Result<u64> {
        let (pid, function) = (identity.pid, lane.root.function);
        let free = (pid, function, Nanos(0), 0)..(pid, function, lane.start, 0);
        let track = match self.async_tracks.range(free).next_back().copied() {
            Some(key @ (.., track)) => {
                self.async_tracks.remove(&key);
                track
            }
            None => {
                let (name, parent_uuid) =
                    (Some(self.log.label(function).into()), self.process_track(identity)?);
                self.track(TrackDescriptor { name, parent_uuid, ..TrackDescriptor::default() })?
            }
        };
        if self.async_tracks.len() == MAX_ASYNC_TRACKS {
            self.async_tracks.clear();
        }
        self.async_tracks.insert((pid, function, lane.end, track));
        Ok(track)
    }

    fn lane(&mut self, identity: &Identity, lane: &Lane<'_>) -> io::Result<()> {
        let track_uuid = self.async_track(identity, lane)?;
        for edge in &lane.edges {
            match edge {
                Edge::Begin(call) => {
                    let mut event = TrackEvent { track_uuid, ..self.begin(call.function) };
                    for (name, note) in lanes::notes(call) {
                        self.annotate(&mut event, name, value(note));
                    }
                    if call.ended.is_none_or(|task| task.outcome != Outcome::Ready) {
                        self.annotate(
                            &mut event,
                            "outcome",
                            Value::String(lanes::outcome(call).into()),
                        );
                    }
                    self.event(call.start, event)?;
                }
                Edge::End(call) => self
                    .event(call.end, TrackEvent { track_uuid, ..of_type(TrackEvent::SLICE_END) })?,
            }
        }
        Ok(())
    }
}
