//! Encodes LLVM XRay's two log formats: FDR version 5 and basic version 3.
//!
//! A log is a header and then FDR buffers or basic records. Unused bytes are zero, and the CPU is
//! always 0, since fdr does not record it.

use crate::record::CallKind;
use crate::units::{Nanos, TickRate, Ticks};

/// The length of a log's header.
pub const HEADER_LEN: usize = 32;
/// The largest function id that an FDR record can hold.
pub const MAX_FDR_FUNCTION: u32 = (1 << 28) - 1;

const METADATA_LEN: usize = 16;
const CALL_LEN: usize = 8;

/// The kinds of FDR metadata record that version 5 has.
#[derive(Clone, Copy)]
enum Metadata {
    NewBuffer = 0,
    NewCpu = 2,
    TscWrap = 3,
    WallTime = 4,
    CustomEvent = 5,
    Argument = 6,
    Extents = 7,
    TypedEvent = 8,
    Pid = 9,
}

fn packed<const N: usize>(fields: &[&[u8]]) -> [u8; N] {
    let mut bytes = [0; N];
    let mut at = 0;
    for field in fields {
        bytes[at..at + field.len()].copy_from_slice(field);
        at += field.len();
    }
    bytes
}

fn metadata(kind: Metadata, fields: &[&[u8]]) -> [u8; METADATA_LEN] {
    packed(&[&[(kind as u8) << 1 | 1], &packed::<{ METADATA_LEN - 1 }>(fields)])
}

/// The last bytes of a header that fdr wrote: the extents of its buffers with typed events are right,
/// which XRay's own are not.
pub const WRITTEN_BY_FDR: [u8; 8] = *b"by fdr\0\0";

fn header(version: u8, kind: u8, rate: TickRate, capacity: u64) -> [u8; HEADER_LEN] {
    const CONSTANT_AND_NONSTOP: u8 = 3;
    let front = [version, 0, kind, 0, CONSTANT_AND_NONSTOP, 0, 0, 0];
    packed(&[
        &front,
        &rate.ticks_per_second().to_le_bytes(),
        &capacity.to_le_bytes(),
        &WRITTEN_BY_FDR,
    ])
}

/// The header of an FDR log whose buffers hold up to `capacity` bytes after their extents record.
pub fn fdr_header(rate: TickRate, capacity: u64) -> [u8; HEADER_LEN] {
    header(5, 1, rate, capacity)
}

/// The header of a basic log.
pub fn basic_header(rate: TickRate) -> [u8; HEADER_LEN] {
    header(3, 0, rate, 0)
}

/// The system's ids of a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thread {
    /// Its process.
    pub pid: u32,
    /// The thread itself.
    pub tid: u32,
}

/// An entry or an exit.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// Which of the two.
    pub kind: CallKind,
    /// The function's id in XRay's map.
    pub function: u32,
    /// When.
    pub ticks: Ticks,
    /// An entry's first argument, if it was recorded.
    pub argument: Option<u64>,
}

impl Call {
    /// XRay's number for this kind of call, in both formats and for handlers.
    pub const fn action(kind: CallKind, has_argument: bool) -> u8 {
        match kind {
            CallKind::Entry if has_argument => 3,
            CallKind::Entry => 0,
            CallKind::Exit => 1,
            CallKind::Tail => 2,
        }
    }

    /// Appends the call to a basic log.
    pub fn write_basic(&self, thread: Thread, log: &mut Vec<u8>) {
        let [id, tid, pid] = [self.function, thread.tid, thread.pid].map(u32::to_le_bytes);
        let front = [0, 0, 0, Call::action(self.kind, self.argument.is_some())];
        log.extend(packed::<32>(&[&front, &id, &self.ticks.0.to_le_bytes(), &tid, &pid]));
        if let Some(argument) = self.argument {
            log.extend(packed::<32>(&[&[1, 0, 0, 0], &id, &tid, &pid, &argument.to_le_bytes()]));
        }
    }
}

/// One thread's buffer in an FDR log.
#[derive(Clone, Debug)]
pub struct Buffer {
    bytes: Vec<u8>,
    now: Ticks,
}

impl Buffer {
    /// The most that a call or an event adds to the length, besides the event's own bytes.
    pub const MOST_PER_RECORD: usize = 2 * METADATA_LEN + CALL_LEN;

    /// Starts a buffer at the time `ticks`, when `CLOCK_MONOTONIC` read `monotonic`.
    pub fn new(thread: Thread, ticks: Ticks, monotonic: Nanos) -> Buffer {
        let seconds = monotonic.0 / 1_000_000_000;
        let micros = monotonic.0 / 1000 % 1_000_000;
        let records = [
            metadata(Metadata::Extents, &[]),
            metadata(Metadata::NewBuffer, &[&thread.tid.to_le_bytes()]),
            metadata(Metadata::WallTime, &[&seconds.to_le_bytes(), &(micros as u32).to_le_bytes()]),
            metadata(Metadata::Pid, &[&thread.pid.to_le_bytes()]),
            metadata(Metadata::NewCpu, &[&[0, 0], &ticks.0.to_le_bytes()]),
        ];
        Buffer { bytes: records.concat(), now: ticks }
    }

    /// The bytes after the extents record.
    pub fn extent(&self) -> usize {
        self.bytes.len() - METADATA_LEN
    }

    /// The time of the last record.
    pub fn latest(&self) -> Ticks {
        self.now
    }

    /// Moves the running time, and gives the delta that the next record must state.
    fn advance(&mut self, ticks: Ticks) -> [u8; 4] {
        let delta = ticks.0.checked_sub(self.now.0).and_then(|delta| i32::try_from(delta).ok());
        self.now = ticks;
        if delta.is_none() {
            self.bytes.extend(metadata(Metadata::TscWrap, &[&ticks.0.to_le_bytes()]));
        }
        delta.unwrap_or(0).to_le_bytes()
    }

    /// Appends a call, whose function must be at most [`MAX_FDR_FUNCTION`].
    pub fn call(&mut self, call: &Call) {
        let delta = self.advance(call.ticks);
        let action = u32::from(Call::action(call.kind, call.argument.is_some()));
        self.bytes.extend((call.function << 4 | action << 1).to_le_bytes());
        self.bytes.extend(delta);
        if let Some(argument) = call.argument {
            self.argument(argument);
        }
    }

    /// Adds an argument to the entry before it, which must have one already.
    pub fn argument(&mut self, value: u64) {
        self.bytes.extend(metadata(Metadata::Argument, &[&value.to_le_bytes()]));
    }

    /// Appends a custom event, or a typed one. The format cannot hold an empty one, which is left out.
    pub fn event(&mut self, ticks: Ticks, kind: Option<u16>, payload: &[u8]) {
        let Ok(size @ 1..) = i32::try_from(payload.len()) else { return };
        let size = size.to_le_bytes();
        let delta = self.advance(ticks);
        self.bytes.extend(match kind {
            None => metadata(Metadata::CustomEvent, &[&size, &delta]),
            Some(kind) => metadata(Metadata::TypedEvent, &[&size, &delta, &kind.to_le_bytes()]),
        });
        self.bytes.extend_from_slice(payload);
    }

    /// Appends the records of a later buffer of the same thread.
    ///
    /// `llvm-xray` sorts a thread's buffers with a faulty comparison, and shuffles more than 16.
    pub fn join(&mut self, later: &Buffer) {
        self.bytes.extend_from_slice(&later.bytes[4 * METADATA_LEN..]);
        self.now = later.now;
    }

    /// The buffer as it stands in a log.
    pub fn bytes(&mut self) -> &[u8] {
        let extents = metadata(Metadata::Extents, &[&(self.extent() as u64).to_le_bytes()]);
        self.bytes[..METADATA_LEN].copy_from_slice(&extents);
        &self.bytes
    }
}
