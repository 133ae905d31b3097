//! The live log: one mapping that every process of a recording shares.
//!
//! ```text
//! | header, Control | queue cells | slot times | seats | ring | tables ... | saved buffers ... |
//! ```
//!
//! Any process may be killed between any two instructions, so nothing here is a lock, and each change
//! becomes visible by one store. Any process may also be buggy, so offsets read from the mapping are
//! checked before use. Methods that the recording path calls say that they are signal-safe.

pub mod backing;
pub mod copy;
pub mod counters;
mod create;
pub mod functions;
pub mod mailbox;
pub mod ring;
pub mod seats;
mod stream;
pub mod tables;

use std::io;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use fdr_core::header::{Header, MAGIC, Mode, Totals};
use fdr_core::queue::Cursors;

use self::backing::Backing;
use self::create::Geometry;
use crate::sys::clock::Clock;
use crate::sys::mapping::{self, Mapping, Shared};
use crate::sys::truncation;

/// The layout of all that readers ignore. Processes that disagree on it do not share a log.
const CONTROL_VERSION: u32 = 1;

/// What the processes of a recording agree through. It follows the header.
#[repr(C)]
pub struct Control {
    version: AtomicU32,
    /// Set once the log is being closed: no process may join.
    pub closed: AtomicU32,
    /// Set if `fdr record` finishes the log and prints its notices.
    pub supervised: AtomicU32,
    /// Set once a second process may have the log mapped.
    pub is_shared: AtomicU32,
    /// Counts the `fdr enable` and `fdr disable` commands.
    pub commands: AtomicU32,
    /// How many notices some process has printed.
    pub notices_printed: AtomicU32,
    functions: AtomicU32,
    programs: AtomicU32,
    pub threads: AtomicU32,
    pub tasks: AtomicU64,
    tables: tables::Cursors,
    counters: counters::Cursors,
    seats: seats::Cursors,
    stream: stream::Cursors,
    /// The latest time at which a buffer that has left the ring was closed.
    recycled_until: AtomicU64,
    /// Slots to be recycled.
    released: Cursors,
    /// In `ring` mode, slots with room left. In `stream` mode, slots to be saved.
    pending: Cursors,
    triggers: mailbox::Mailbox,
    // A process of an earlier release with the same `CONTROL_VERSION` knows nothing from here on.
    /// Where the first Baseline block is.
    baseline: AtomicU64,
}

// SAFETY: every field is an atomic or is made of atomics.
unsafe impl Shared for Control {}

/// The header's [`Totals`], as processes add to them.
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

/// One process's view of a live log.
pub struct Log {
    mapping: Mapping,
    geometry: Geometry,
    pub backing: Backing,
    pub mode: Mode,
    pub clock: Clock,
}

impl Log {
    #[inline]
    pub fn control(&self) -> &Control {
        // SAFETY: every geometry has room for it, as `create` asserts.
        unsafe { self.mapping.get(size_of::<Header>()).unwrap_unchecked() }
    }

    #[inline]
    pub fn totals(&self) -> &LiveTotals {
        // SAFETY: every geometry has room for the header.
        unsafe { self.mapping.get(offset_of!(Header, totals)).unwrap_unchecked() }
    }

    /// The header as it stands.
    pub fn header(&self) -> Header {
        mapping::load(self.mapping.slice(0, size_of::<Header>() / 8))
    }

    /// The header's `window_start`, which a clearing moves.
    fn window_start(&self) -> &AtomicU64 {
        self.header_word(offset_of!(Header, window_start))
    }

    fn header_word(&self, offset: usize) -> &AtomicU64 {
        static NOWHERE: AtomicU64 = AtomicU64::new(0);
        self.mapping.get(offset).unwrap_or(&NOWHERE)
    }

    /// Fails if the file has been truncated since this process mapped it, so that what was read is not the log.
    pub fn check_whole(&self) -> io::Result<()> {
        // The last word that the file must have. The load orders nothing, but may fault.
        std::hint::black_box(self.table_words().last().map(|word| word.load(Relaxed)));
        if self.header().magic == MAGIC && !truncation::has_faulted() {
            return Ok(());
        }
        Err(io::Error::other("the log was truncated while it was being recorded"))
    }

    /// Lets go of the memory, the file and its lock. Whatever still points into the log sees zeros.
    pub fn retire(&self) {
        self.mapping.retire();
        self.backing.close();
    }

    /// Unmaps a retired log, but for what a thread that was stopped in the machine code may still
    /// touch: the first page, the slots of `buffers`, and the tables up to the address `lanes_end`.
    pub fn into_remains(self, buffers: &[usize], lanes_end: usize) -> Vec<Mapping> {
        let start = self.mapping.addresses().start;
        let mut kept =
            vec![start..start + mapping::PAGE, start + self.geometry.tables()..lanes_end];
        kept.extend(buffers.iter().map(|&buffer| buffer..buffer + self.geometry.slot_size));
        self.mapping.keep(kept)
    }
}
