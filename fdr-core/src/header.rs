//! The header that starts a recording.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::units::{Nanos, TickRate, Ticks};

/// The first eight bytes of every log.
pub const MAGIC: [u8; 8] = *b"\x89FDR\r\n\x1a\n";

/// The format version that this release writes.
pub const VERSION: u32 = 1;

/// What a recording keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// The latest records, and counters for the whole run.
    #[default]
    Ring = 0,
    /// Every record. The program is slowed rather than a record dropped.
    Stream = 1,
    /// Counters only. No clock is read.
    Count = 2,
}

impl Mode {
    /// Every mode, in the order of its byte in the header.
    pub const ALL: &[Mode] = &[Mode::Ring, Mode::Stream, Mode::Count];

    /// The name that options use.
    pub fn name(self) -> &'static str {
        match self {
            Mode::Ring => "ring",
            Mode::Stream => "stream",
            Mode::Count => "count",
        }
    }
}

/// The start of a recording. See `formats.md` for the meaning of each field.
#[derive(Clone, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    /// [`MAGIC`].
    pub magic: [u8; 8],
    /// [`VERSION`] when written.
    pub version: U32,
    /// The size of this header. In a closed log the first block follows.
    pub len: U32,
    /// In a closed log, [`Header::checksum`]. Zero in a live log.
    pub checksum: U32,
    /// [`Header::LIVE`] or [`Header::CLOSED`].
    pub layout: u8,
    /// A [`Mode`].
    pub mode: u8,
    /// [`Header::CLOCK_TSC`] or [`Header::CLOCK_MONOTONIC`].
    pub clock: u8,
    /// Zero.
    pub reserved: u8,
    /// The calibrated rate of the clock.
    pub ticks_per_second: U64,
    /// The clock when the recording began.
    pub start_ticks: U64,
    /// `CLOCK_MONOTONIC` at `start_ticks`, in nanoseconds.
    pub start_monotonic: U64,
    /// `CLOCK_REALTIME` at `start_ticks`, in nanoseconds since 1970.
    pub start_realtime: U64,
    /// Records before this time are context only. Zero keeps all.
    pub window_start: U64,
    /// Records after this time are ignored. All ones keeps all.
    pub window_end: U64,
    /// When the counters were last cleared, or zero.
    pub cleared_at: U64,
    /// Calls shorter than this many ticks may have been taken back. Zero if none were.
    pub min_duration: U64,
    /// What is missing from the log. A closed log's [`End`](crate::table::End) block overrides it.
    pub totals: Totals,
    /// Live: where the table blocks start.
    pub tables_offset: U64,
    /// Live: the most bytes that table blocks may take. The file may end sooner.
    pub tables_len: U64,
    /// Live: where the ring starts.
    pub ring_offset: U64,
    /// Live: the size of one slot of the ring.
    pub slot_size: U32,
    /// Live: the number of slots.
    pub slot_count: U32,
    /// Live: where saved buffers start in `stream` mode, otherwise zero.
    pub stream_offset: U64,
    /// Random, and the same in every dump and snapshot of one recording.
    pub recording_id: [u8; 16],
    /// The host's name, padded with zeros.
    pub host: [u8; 64],
    /// The [last pair](Header::last_pair).
    pub unused: [u8; 16],
}

const _: () = assert!(size_of::<Header>() == 256);

/// Counts of what a log does not hold.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Totals {
    /// Events that could not be recorded.
    pub lost_events: U64,
    /// Events that were recorded and then overwritten by the ring.
    pub overwritten_events: U64,
    /// Calls that reached no counter. Unless zero, every count is a lower bound.
    pub uncounted_calls: U64,
    /// Triggers that fired and got no snapshot.
    pub skipped_triggers: U64,
}

const _: () = assert!(size_of::<Totals>() == 32);

impl Header {
    /// The layout that processes map and write into.
    pub const LIVE: u8 = 0;
    /// The packed layout of dumps, snapshots and finished recordings.
    pub const CLOSED: u8 = 1;
    /// Ticks come from the CPU's time stamp counter.
    pub const CLOCK_TSC: u8 = 0;
    /// Ticks are quarters of a nanosecond of `CLOCK_MONOTONIC`.
    pub const CLOCK_MONOTONIC: u8 = 1;

    /// The mode, unless the byte names none.
    pub fn mode(&self) -> Option<Mode> {
        Mode::ALL.get(usize::from(self.mode)).copied()
    }

    /// The rate of the clock.
    pub fn rate(&self) -> TickRate {
        TickRate::per_second(self.ticks_per_second.get())
    }

    /// The clock and `CLOCK_MONOTONIC` when a closed log was written, or zeros. With it, even a
    /// recording that began no buffer for days has its clock's true rate.
    pub fn last_pair(&self) -> (Ticks, Nanos) {
        let [ticks, monotonic]: [U64; 2] = zerocopy::transmute!(self.unused);
        (Ticks(ticks.get()), Nanos(monotonic.get()))
    }

    /// Sets the [last pair](Self::last_pair).
    pub fn set_last_pair(&mut self, (ticks, monotonic): (Ticks, Nanos)) {
        self.unused = zerocopy::transmute!([U64::new(ticks.0), U64::new(monotonic.0)]);
    }

    /// The CRC-32 of this header with its `checksum` field zero.
    pub fn checksum(&self) -> u32 {
        crc32fast::hash(Header { checksum: U32::ZERO, ..self.clone() }.as_bytes())
    }

    /// Turns this into the header of a closed log.
    pub fn close(&mut self) {
        self.layout = Self::CLOSED;
        self.tables_offset = U64::ZERO;
        self.tables_len = U64::ZERO;
        self.ring_offset = U64::ZERO;
        self.slot_size = U32::ZERO;
        self.slot_count = U32::ZERO;
        self.stream_offset = U64::ZERO;
        self.checksum.set(self.checksum());
    }
}
