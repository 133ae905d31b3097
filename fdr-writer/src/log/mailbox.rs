//! How a recorded thread asks for a snapshot without doing any I/O: it leaves a note in a mailbox.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use fdr_core::table::Trigger;
use zerocopy::IntoBytes;

use super::Log;
use crate::sys::{mapping, sys};

const EMPTY: u64 = 0;
const FILLING: u64 = 1;
const FULL: u64 = 2;

#[repr(C)]
pub(super) struct Mailbox {
    /// Changes whenever the service should look up.
    bell: AtomicU32,
    /// Set once no more snapshots will be saved, so that triggers are only counted.
    closed: AtomicU32,
    cells: [Cell; 1024],
}

#[repr(C)]
struct Cell {
    state: AtomicU64,
    trigger: [AtomicU64; size_of::<Trigger>() / 8],
}

impl Log {
    /// Asks for a snapshot, or counts the trigger as skipped. Signal-safe.
    pub fn post_trigger(&self, trigger: &Trigger) {
        let mailbox = &self.control().triggers;
        // Pairs with the store of EMPTY in `take_triggers`, whose reads are done by then.
        let claim =
            |cell: &&Cell| cell.state.compare_exchange(EMPTY, FILLING, Acquire, Relaxed).is_ok();
        // A stale `closed` only leaves the counting to the service.
        match (mailbox.closed.load(Relaxed) == 0)
            .then(|| mailbox.cells.iter().find(claim))
            .flatten()
        {
            Some(cell) => {
                mapping::store_bytes(&cell.trigger, trigger.as_bytes());
                // Pairs with the load of FULL in `take_triggers`.
                cell.state.store(FULL, Release);
                self.ring_bell();
            }
            None => self.skip_trigger(),
        }
    }

    /// Counts a trigger that gets no snapshot.
    pub fn skip_trigger(&self) {
        self.totals().skipped_triggers.fetch_add(1, Relaxed);
    }

    /// Makes later triggers count as skipped at once.
    pub fn close_mailbox(&self) {
        self.control().triggers.closed.store(1, Relaxed);
    }

    /// Empties the mailbox, oldest first. Only the one service calls this.
    pub fn take_triggers(&self) -> Vec<Trigger> {
        // These pair with the store and the exchange in `post_trigger`.
        let full =
            self.control().triggers.cells.iter().filter(|cell| cell.state.load(Acquire) == FULL);
        let take = |cell: &Cell| {
            let trigger = mapping::load(&cell.trigger);
            cell.state.store(EMPTY, Release);
            trigger
        };
        let mut triggers: Vec<Trigger> = full.map(take).collect();
        triggers.sort_by_key(|trigger| trigger.end.get());
        triggers
    }

    /// Wakes the service. Signal-safe.
    pub fn ring_bell(&self) {
        // Pairs with the load in `bell`.
        self.control().triggers.bell.fetch_add(1, Release);
        sys::futex_wake(&self.control().triggers.bell);
    }

    /// The state of the bell, to be read before looking for work.
    pub fn bell(&self) -> u32 {
        // Pairs with the addition in `ring_bell`.
        self.control().triggers.bell.load(Acquire)
    }

    /// Sleeps until the bell has rung since `seen`, or for `timeout`.
    pub fn wait_for_bell(&self, seen: u32, timeout: Duration) {
        sys::futex_wait(&self.control().triggers.bell, seen, timeout);
    }
}
