//! A live log as a whole: the owner of the mapping, and the way to its parts.

use std::io;
use std::ops::Deref;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::header::MAGIC;

use super::budget::BudgetNotes;
use super::coarse::{self, CoarseClock};

use super::counters::Counters;
use super::create;
use super::functions::FunctionTable;
use super::hangs::Hangs;
use super::lines::LineTables;
use super::mailbox::Mailbox;
use super::mapped::Mapped;
use super::notices::Notices;
use super::pending::PendingCalls;
use super::ring::Ring;
use super::seats::Seats;
use super::slots::Slots;
use super::stream::Stream;
use super::switches::Switches;
use super::tables::{self, Tables};
use super::watch::Watch;
use crate::arch::PAGE;
use crate::config::{self, Config};
use crate::error::Error;
use crate::sys::mapping::{self, Mapping};

/// One process's view of a live log.
pub struct Log(Mapped);

impl Deref for Log {
    type Target = Mapped;

    #[inline]
    fn deref(&self) -> &Mapped {
        &self.0
    }
}

impl Log {
    /// Makes a log in an empty file, which it locks, or in anonymous memory.
    ///
    /// If the disk or the address space is too small for the ring, the ring is smaller and the log
    /// has a notice that says so.
    pub fn create(file: Option<RawFd>, config: &Config) -> io::Result<Log> {
        create::new(file, config).map(Log)
    }

    /// Maps the live log that is open at `file`. The caller decides whether to lock it.
    pub fn attach(file: RawFd) -> io::Result<Log> {
        create::attach(file).map(Log)
    }

    #[inline]
    pub fn ring(&self) -> Ring<'_> {
        Ring(self)
    }

    #[inline]
    pub fn slots(&self) -> Slots<'_> {
        Slots(self)
    }

    /// Its coarse clock, if records take their times from one.
    #[inline]
    pub fn coarse_clock(&self) -> Option<CoarseClock<'_>> {
        CoarseClock::of(self)
    }

    pub fn stream(&self) -> Stream<'_> {
        Stream(self)
    }

    pub fn seats(&self) -> Seats<'_> {
        Seats(self)
    }

    pub fn tables(&self) -> Tables<'_> {
        Tables(self)
    }

    pub fn functions(&self) -> FunctionTable<'_> {
        FunctionTable(self)
    }

    pub fn counters(&self) -> Counters<'_> {
        Counters(self)
    }

    pub fn lines(&self) -> LineTables<'_> {
        LineTables(self)
    }

    pub fn switches(&self) -> Switches<'_> {
        Switches(self)
    }

    pub fn notices(&self) -> Notices<'_> {
        Notices(self)
    }

    /// What the budgets leave in it.
    pub fn budget(&self) -> BudgetNotes<'_> {
        BudgetNotes(self)
    }

    /// Its calls that do not end.
    pub fn hangs(&self) -> Hangs<'_> {
        Hangs(self)
    }

    /// Its async calls that have not ended.
    #[inline]
    pub fn pending(&self) -> PendingCalls<'_> {
        PendingCalls(self)
    }

    pub fn mailbox(&self) -> Mailbox<'_> {
        Mailbox(self)
    }

    pub fn watch(&self) -> Watch<'_> {
        Watch(self)
    }

    /// The options that the log was made with.
    pub fn config(&self) -> Result<Config, Error> {
        let block = self.tables().of_kind(tables::CONFIG).next();
        config::parse(&block.map(|block| block.text()).unwrap_or_default())
    }

    /// Starts counts, totals and records over, for every process.
    pub fn clear(&self) -> io::Result<()> {
        self.counters().clear()?;
        self.lines().clear()?;
        // None of these orders anything: a reader in between sees some of them cleared.
        let now = coarse::cut(self).0;
        self.window_start().fetch_max(now, Relaxed);
        self.cleared_at().fetch_max(now, Relaxed);
        let totals = self.totals();
        totals.lost_events.store(0, Relaxed);
        totals.overwritten_events.store(0, Relaxed);
        totals.uncounted_calls.store(0, Relaxed);
        totals.skipped_triggers.store(0, Relaxed);
        Ok(())
    }

    /// Fails if the file has been truncated since this process mapped it, so that what was read is not the log.
    pub fn check_whole(&self) -> io::Result<()> {
        // The last word that the file must have. The load orders nothing, but may fault.
        std::hint::black_box(self.tables().words().last().map(|word| word.load(Relaxed)));
        if self.header().magic == MAGIC && !mapping::has_lost_pages() {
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
    /// touch: the first page, the slots of `buffers`, the `seats`, and the tables up to the address `counters_end`.
    pub fn trim(self, buffers: &[usize], seats: &[usize], counters_end: usize) -> Vec<Mapping> {
        let Mapped { mapping, geometry, .. } = self.0;
        let start = mapping.addresses().start;
        let mut kept = vec![start..start + PAGE, start + geometry.tables()..counters_end];
        for &buffer in buffers {
            kept.push(buffer..buffer + geometry.slot_size);
        }
        kept.extend(seats.iter().map(|&seat| seat..seat + 1));
        mapping.keep(kept)
    }
}
