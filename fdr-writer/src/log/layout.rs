//! Where things lie in a live log, beyond what `formats.md` tells readers.
//!
//! Programs with a released copy of this crate share a log with this one, so a field may be added at
//! the end of [`Control`], and nothing else may change without a new [`CONTROL_VERSION`].

use std::mem::offset_of;
use std::sync::atomic::{AtomicU32, AtomicU64};

use fdr_core::buffer::{MAX_SLOT_SIZE, MIN_SLOT_SIZE};
use fdr_core::header::{Header, MAGIC, Totals};
use fdr_core::queue::{self, MAX_BUFFERS};
use fdr_core::seats::{self, Seat};
use fdr_core::table::Trigger;
use zerocopy::FromBytes;

use crate::append::shared::Shared;
use crate::arch::PAGE;

/// Processes that disagree on it do not share a log.
pub const CONTROL_VERSION: u32 = 1;
/// The addresses kept for tables. The file takes only what is used.
pub const TABLES_LEN: usize = 256 << 20;
/// The most threads of one recording that can record at once.
const MAX_SEATS: usize = 8192;
const CONTROL_END: usize = 44 << 10;

/// What the processes of a recording agree through. It follows the header.
#[repr(C)]
pub struct Control {
    pub(super) version: AtomicU32,
    /// Set once the log is being closed: no process may join.
    pub closed: AtomicU32,
    /// Set if a supervisor closes the log and prints its notices.
    pub supervised: AtomicU32,
    /// Set once a second process may have the log mapped.
    pub is_shared: AtomicU32,
    /// Counts the switches from outside.
    pub switches: AtomicU32,
    /// How many notices some process has printed.
    pub(super) notices_printed: AtomicU32,
    // These four count what has been numbered.
    pub(super) functions: AtomicU32,
    pub(super) programs: AtomicU32,
    pub threads: AtomicU32,
    pub tasks: AtomicU64,
    pub(super) tables: TableCursors,
    pub(super) counters: CounterCursors,
    pub(super) seats: seats::Cursors,
    pub(super) stream: StreamCursors,
    /// The latest time at which a buffer that has left the ring was closed.
    pub(super) recycled_until: AtomicU64,
    /// Slots to be recycled.
    pub(super) released: queue::Cursors,
    /// In `ring` mode, slots with room left. In `stream` mode, slots to be saved.
    pub(super) pending: queue::Cursors,
    pub(super) mailbox: MailboxCells,
    // Release 0.1 knows nothing from here on.
    /// Where the first Baseline block is.
    pub(super) baseline: AtomicU64,
    /// Set if `fdr attach` made the log.
    pub is_attached: AtomicU32,
    /// Set once that has begun to leave.
    pub is_leaving: AtomicU32,
    /// Set if the threads are to measure their slow calls, since no supervisor learns of their waits.
    pub measures_calls: AtomicU32,
    pub(super) watcher: WatcherCells,
    /// How many seccomp filters the supervisor has tried or read, if they allow a pause.
    pub harmless_filters: AtomicU32,
    /// Set once the user has been told of the globs that match nothing so far.
    pub(super) has_told_unmatched: AtomicU32,
    /// While the service saves only worse calls: the ticks of the shortest for which it wants to be woken.
    pub(super) urgent_ticks: AtomicU64,
    /// Where there is no supervisor: the [`Owner`](crate::sys::identity::Owner) that runs the service, or zero.
    pub server: AtomicU64,
    /// The number and the bytes of the snapshots that the services have left so far.
    pub snapshots: [AtomicU64; 2],
    /// Where the first place of each Pending block is, in words from the start of the tables, or zero.
    pub(super) pending_blocks: [AtomicU32; 11],
}

// SAFETY: every field is an atomic or is made of atomics.
unsafe impl Shared for Control {}

const _: () = {
    assert!(offset_of!(Control, mailbox) == 768 && offset_of!(Control, baseline) == 41_736);
    assert!(size_of::<Seat>() == 64);
    assert!(size_of::<Header>() + size_of::<Control>() <= CONTROL_END);
};

/// Offsets count from the start of the tables.
#[repr(C)]
pub struct TableCursors {
    /// The start of some block, or the end. Nothing before it is free.
    pub tail: AtomicU64,
    /// The file has its blocks up to here, so nothing before it can fault.
    pub allocated: AtomicU64,
    pub notices: AtomicU64,
    pub switch_bytes: AtomicU64,
}

#[repr(C)]
pub struct CounterCursors {
    /// What the threads' own counters take.
    pub private_bytes: AtomicU64,
    /// Where the shared ones are.
    pub shared: AtomicU64,
}

#[repr(C)]
pub struct StreamCursors {
    /// The bytes of the file that saves have claimed, from the start of the saved buffers.
    pub len: AtomicU64,
    /// The buffers that have been saved.
    pub buffers: AtomicU64,
    /// Saves that have claimed bytes and not filled them: under way, failed, or killed.
    pub unfinished: AtomicU64,
}

#[repr(C)]
pub struct WatcherCells {
    /// Set while a supervisor's thread watches the ring.
    pub is_present: AtomicU32,
    /// Changes whenever that should look up.
    pub wakeups: AtomicU32,
    /// Counts the buffers that have been begun.
    pub buffers: AtomicU32,
    /// Counts the requests to bring its blocks up to date, and the ones that it has served.
    pub asked: AtomicU32,
    pub served: AtomicU32,
    /// Set with a request that wants the Run block too.
    pub wants_run: AtomicU32,
}

#[repr(C)]
pub struct MailboxCells {
    /// Changes whenever the service should look up.
    pub wakeups: AtomicU32,
    /// Set once no more snapshots will be saved, so that triggers are only counted.
    pub closed: AtomicU32,
    pub cells: [MailboxCell; 1024],
}

#[repr(C)]
pub struct MailboxCell {
    pub state: AtomicU64,
    pub trigger: [AtomicU64; size_of::<Trigger>() / 8],
}

/// The header's [`Totals`], as processes add to them. They order nothing.
#[repr(C)]
pub struct LiveTotals {
    pub lost_events: AtomicU64,
    pub overwritten_events: AtomicU64,
    pub uncounted_calls: AtomicU64,
    pub skipped_triggers: AtomicU64,
}

// SAFETY: every field is an atomic.
unsafe impl Shared for LiveTotals {}

const _: () = assert!(size_of::<LiveTotals>() == size_of::<Totals>());

/// The sizes from which the place of each part follows. Each process keeps its own checked copy.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub slot_size: usize,
    pub slot_count: usize,
    pub tables_len: usize,
}

impl Geometry {
    /// Aims for 1024 slots or more, since each recording thread holds one.
    pub fn for_size(size: usize, tables_len: usize) -> Geometry {
        let slot_size = (1 << (size / 1024).ilog2()).clamp(MIN_SLOT_SIZE, 64 << 10);
        Geometry { slot_size, slot_count: size / slot_size, tables_len }
    }

    /// What a header says, if that is sound.
    pub fn of(header: &Header) -> Option<Geometry> {
        let geometry = Geometry {
            slot_size: header.slot_size.get() as usize,
            slot_count: header.slot_count.get() as usize,
            tables_len: header.tables_len.get() as usize,
        };
        let is_sound = geometry.slot_size.is_power_of_two()
            && (MIN_SLOT_SIZE..=MAX_SLOT_SIZE).contains(&geometry.slot_size)
            && (1..=MAX_BUFFERS).contains(&geometry.slot_count)
            && geometry.tables_len <= TABLES_LEN
            && geometry.tables() as u64 == header.tables_offset.get();
        is_sound.then_some(geometry)
    }

    pub fn cell_count(&self) -> usize {
        self.slot_count.next_power_of_two()
    }

    /// The cells of the first or the second queue.
    pub fn cells(&self, queue: usize) -> usize {
        CONTROL_END + queue * 8 * self.cell_count()
    }

    pub fn slot_times(&self) -> usize {
        self.cells(2)
    }

    pub fn seats(&self) -> usize {
        (self.slot_times() + 8 * self.slot_count).next_multiple_of(PAGE)
    }

    /// A small ring has fewer seats, so that its file is small too.
    pub fn seat_count(&self) -> usize {
        (8 * self.slot_count).clamp(1024, MAX_SEATS)
    }

    pub fn ring(&self) -> usize {
        (self.seats() + self.seat_count() * size_of::<Seat>()).next_multiple_of(self.slot_size)
    }

    pub fn tables(&self) -> usize {
        self.ring() + self.slot_size * self.slot_count
    }

    /// The end of the mapping, where saved buffers start.
    pub fn end(&self) -> usize {
        self.tables() + self.tables_len
    }
}

/// What the start of a live log says of who records into it.
#[derive(Clone, Copy)]
pub struct Glimpse {
    pub is_closed: bool,
    pub is_attached: bool,
    pub is_leaving: bool,
}

impl Glimpse {
    /// How much of a log that takes.
    pub const LEN: usize = size_of::<Header>() + size_of::<Control>();

    /// Nothing unless the bytes are the start of a live log.
    pub fn of(bytes: &[u8; Glimpse::LEN]) -> Option<Glimpse> {
        let (header, control) = Header::ref_from_prefix(bytes).ok()?;
        let is_set = |offset: usize| control[offset..][..size_of::<u32>()] != [0; 4];
        (header.magic == MAGIC && header.layout == Header::LIVE).then(|| Glimpse {
            is_closed: is_set(offset_of!(Control, closed)),
            is_attached: is_set(offset_of!(Control, is_attached)),
            is_leaving: is_set(offset_of!(Control, is_leaving)),
        })
    }
}
