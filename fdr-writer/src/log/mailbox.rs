//! How a recorded thread asks for a snapshot without doing any I/O: it leaves the fired trigger in a cell.
//!
//! A cell is its poster's from the exchange that makes it `FILLING`, and the service's once it is `FULL`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use fdr_core::Ticks;
use fdr_core::table::Trigger;
use zerocopy::IntoBytes;

use super::layout::{MailboxCell, MailboxCells};
use super::mapped::Mapped;
use crate::append::shared;
use crate::sys::wait;

const EMPTY: u64 = 0;
const FILLING: u64 = 1;
const FULL: u64 = 2;

/// A log's mailbox.
#[derive(Clone, Copy)]
pub struct Mailbox<'a>(pub(super) &'a Mapped);

impl<'a> Mailbox<'a> {
    fn shared(self) -> &'a MailboxCells {
        &self.0.control().mailbox
    }

    fn claim(self, is_urgent: bool) -> Option<&'a MailboxCell> {
        // A stale value only leaves the counting to the service.
        if self.shared().closed.load(Relaxed) != 0 {
            return None;
        }
        // Pairs with the store of EMPTY in `take`, whose reads are done by then.
        let claim = |cell: &&MailboxCell| {
            cell.state.load(Relaxed) == EMPTY
                && cell.state.compare_exchange(EMPTY, FILLING, Acquire, Relaxed).is_ok()
        };
        // A flood of others leaves room for the urgent ones.
        let cells = &self.shared().cells;
        cells.iter().take(if is_urgent { cells.len() } else { cells.len() / 4 }).find(claim)
    }

    /// Asks for a snapshot, or counts the trigger as skipped. Signal-safe.
    pub fn post(self, trigger: &Trigger) {
        let length = trigger.end.get().saturating_sub(trigger.start.get());
        // A stale value only changes when the service looks.
        let is_urgent = length >= self.0.control().urgent_ticks.load(Relaxed)
            || trigger.cause == Trigger::PANIC;
        let Some(cell) = self.claim(is_urgent) else { return self.count_skipped(1) };
        shared::store_bytes(&cell.trigger, trigger.as_bytes());
        // Pairs with the load in `take`.
        cell.state.store(FULL, Release);
        if is_urgent {
            self.wake();
        }
    }

    /// Says that shorter calls can wait until the service looks by itself.
    pub fn set_urgent(self, length: Ticks) {
        self.0.control().urgent_ticks.store(length.0, Relaxed);
    }

    /// Counts triggers that get no snapshot.
    pub fn count_skipped(self, triggers: usize) {
        self.0.totals().skipped_triggers.fetch_add(triggers as u64, Relaxed);
    }

    /// Makes later triggers count as skipped at once.
    pub fn close(self) {
        self.shared().closed.store(1, Relaxed);
    }

    /// Empties the mailbox, oldest first. Only the one service calls this.
    pub fn take(self) -> Vec<Trigger> {
        let mut triggers: Vec<Trigger> = Vec::new();
        for cell in &self.shared().cells {
            // These pair with the store in `post` and the exchange in `claim`.
            if cell.state.load(Acquire) == FULL {
                triggers.push(shared::load(&cell.trigger));
                cell.state.store(EMPTY, Release);
            }
        }
        triggers.sort_by_key(|trigger| trigger.end.get());
        triggers
    }

    /// Wakes the service. Signal-safe.
    pub fn wake(self) {
        // Pairs with the load in `wakeups`.
        self.shared().wakeups.fetch_add(1, Release);
        wait::wake(&self.shared().wakeups);
    }

    /// The count of wake-ups, to be read before looking for work.
    pub fn wakeups(self) -> u32 {
        // Pairs with the addition in `wake`.
        self.shared().wakeups.load(Acquire)
    }

    /// Sleeps until there has been a wake-up since `seen`, or for `timeout`.
    pub fn wait(self, seen: u32, timeout: Duration) {
        wait::for_change(&self.shared().wakeups, seen, timeout);
    }
}
