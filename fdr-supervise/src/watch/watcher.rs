//! One *pass* of the watcher after another: find what is new in the ring, fold it, and bring the log up to date.

use std::collections::{HashMap, HashSet};
use std::io;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use fdr_core::block::BlockKind;
use fdr_core::buffer::NewBuffer;
use fdr_core::header::Mode;
use fdr_core::watched::ProcessLife;
use fdr_core::{Nanos, Ticks};
use fdr_reader::fold::{Buffer, Folder};
use fdr_writer::interface::live_log::{CoarseClock, Config, Log, switches};
use zerocopy::IntoBytes;

use super::blocks::{Blocks, Pace};
use super::events::Events;
use super::fates::Fates;
use super::scan::{Due, Key, Scan, key_of};
use super::tasks::Tasks;
use super::threads::Threads;
use crate::process::{Process, Task};

/// The buffers that are copied at a time. They should stay in the core's own cache until they are folded.
const BATCH: usize = 4;
/// The watcher is not behind with this many.
const LEAST_BACKLOG: usize = 32;
/// The watcher skims while it is behind by more than this part of the ring.
const PART_TO_SKIM: usize = 3;
/// The ended threads of a stream that are remembered.
const STREAM_THREADS: usize = 1 << 16;
/// Further threads are not followed, and so are forgotten with their records.
const MOST_THREADS: usize = 2 * STREAM_THREADS;

/// What a pass is to write, besides what is due.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Writing {
    WhatIsDue,
    AllButSums,
    All,
}

pub struct Watcher {
    log: &'static Log,
    /// The process that the recording began with, and whether it has a pid namespace of its own.
    root: Option<(Process, bool)>,
    /// The process that has mapped the kernel's events.
    owner: u32,
    events: Option<Events>,
    /// Why there are none, although they were wanted.
    pub refusal: Option<io::Error>,
    /// The log's clock and `CLOCK_MONOTONIC` at the time up to which the tasks are known.
    now: (Ticks, Nanos),
    tasks: Tasks,
    threads: Threads,
    fates: Fates,
    scan: Scan,
    folds: bool,
    folder: Folder,
    /// The offsets of the tables that the folder has, each with its first word.
    tables: HashMap<usize, u64>,
    blocks: Blocks,
    lives_pace: Pace,
    sums_pace: Pace,
    has_failed: bool,
}

/// The buffers of some slots.
#[derive(Default)]
struct Copies {
    words: Vec<u64>,
    slots: HashSet<u32>,
}

impl Copies {
    fn add(&mut self, log: &Log, slot: u32) {
        if self.slots.insert(slot) {
            log.watch().copy(slot, &mut self.words);
        }
    }

    fn buffers(&self) -> HashMap<Key, Buffer<'_>> {
        let all = std::iter::successors(Buffer::split_first(&self.words), |(_, rest)| {
            Buffer::split_first(rest)
        });
        all.map(|(buffer, _)| (key_of(buffer.start()), buffer)).collect()
    }
}

fn parent_of(buffer: &Buffer<'_>) -> Option<Key> {
    buffer.fork().map(|(thread, point)| (thread, point.sequence.get()))
}

impl Watcher {
    /// For the process `pid` and its descendants, before any of them has the log. Nothing for a log without times.
    pub fn new(log: &'static Log, config: &Config, pid: u32) -> Option<Watcher> {
        if log.mode == Mode::Count {
            return None;
        }
        let (now, root) = (log.clock.pair(), Process::of(pid));
        let follow = || Events::follow(root.ok_or(io::ErrorKind::NotFound)?);
        let (events, refusal) = match (!config.no_waits).then(follow).transpose() {
            Ok(events) => (events, None),
            Err(error) => (None, Some(error)),
        };
        // No other process has the log yet.
        log.control().measures_calls.store(refusal.is_some().into(), Relaxed);
        log.watch().set_present(true);
        Some(Watcher {
            log,
            root: root.map(|root| (root, Task(pid).own_id() != pid)),
            owner: std::process::id(),
            events,
            refusal,
            now,
            tasks: Tasks::default(),
            threads: Threads::default(),
            fates: Fates::default(),
            scan: Scan::new(log),
            folds: !config.no_fold,
            folder: Folder::new(&log.header(), log.coarse_clock().map(CoarseClock::period)),
            tables: HashMap::new(),
            blocks: Blocks::new(log),
            lives_pace: Pace::every(Duration::from_millis(20)),
            sums_pace: Pace::every(Duration::from_millis(250)),
            has_failed: false,
        })
    }

    pub(super) fn log(&self) -> &'static Log {
        self.log
    }

    /// Call it before the first pass in a process.
    pub(super) fn settle(&mut self) {
        if std::mem::replace(&mut self.owner, std::process::id()) != self.owner
            && let Some(Err(error)) = self.events.as_mut().map(Events::after_fork)
        {
            self.log
                .notices()
                .add(format_args!("the threads' waits are no longer recorded: {error}"));
            self.events = None;
        }
    }

    /// Takes the kernel's events up to the present. Gives their number.
    fn take_events(&mut self) -> usize {
        let (before, now) = (self.now, self.log.clock.pair());
        self.now = now;
        let Some(events) = &mut self.events else { return 0 };
        let ticks_per_nano =
            now.0.since(before.0).0 as f64 / now.1.0.saturating_sub(before.1.0).max(1) as f64;
        let taken = events.take(now.1, self.tasks.living());
        for event in &taken {
            let ago = (now.1.0 - event.time.0) as f64 * ticks_per_nano;
            self.tasks.apply(event, now.0.since(Ticks(ago as u64)));
        }
        taken.len()
    }

    /// The ids by which we know the thread of a buffer, from `/proc` alone.
    fn find(&self, start: &NewBuffer) -> Option<(u32, u32)> {
        let own = (start.pid.get(), start.tid.get());
        match self.root? {
            (root, true) => Some((
                root.pid,
                root.threads().into_iter().find(|task| task.own_ids() == Some(own))?.0,
            )),
            // A descendant may have a namespace of its own, and then the id is a stranger's here.
            (root, false) => {
                let is_ours = own.0 == root.pid || Task(own.0).has_mapped(self.log);
                let is_its_thread = Task(own.1).own_ids().is_none_or(|ids| ids == own);
                (is_ours && is_its_thread).then_some(own)
            }
        }
    }

    fn add_thread(&mut self, start: &NewBuffer) {
        let is_foreign = self.root.is_some_and(|(_, is_foreign)| is_foreign);
        let (ids, followed_from) = if self.threads.count() >= MOST_THREADS {
            (None, None)
        } else if self.events.is_some() {
            let tid = self.tasks.claim((start.pid.get(), start.tid.get()), is_foreign);
            tid.and_then(|tid| self.tasks.get(tid).map(|task| ((task.pid, tid), task.known_from)))
                .unzip()
        } else {
            (self.find(start), None)
        };
        self.threads.add(start, ids, followed_from, &mut self.folder);
        if let Some((pid, _)) = ids {
            self.fates.add(start, pid);
        }
    }

    /// Learns all that the records of these buffers need, once they have been copied. Gives the number of the
    /// kernel's events.
    fn catch_up(&mut self, due: &[Due]) -> usize {
        let events = self.take_events();
        for Due { start, .. } in due {
            if !self.threads.note(start) {
                self.add_thread(start);
            }
        }
        if self.events.is_some() {
            self.threads.follow(&self.tasks, self.now.0, &mut self.folder);
        }
        events
    }

    /// The Object blocks that the folder has not had, and then the Switch blocks in order of time.
    fn new_tables(&mut self) -> Vec<(BlockKind, Vec<u64>)> {
        let mut new = Vec::new();
        for block in self.log.tables().all() {
            // A Switch block that is used again gets another time.
            let first = block.body.first().map(|word| word.load(Relaxed));
            if ![BlockKind::OBJECT, BlockKind::SWITCH].contains(&block.kind)
                || self.tables.get(&block.offset) == first.as_ref()
            {
                continue;
            }
            let words: Vec<u64> = block.body.iter().map(|word| word.load(Relaxed)).collect();
            if let Some(&first) = words.first()
                && switches::is_whole(block, &words)
            {
                self.tables.insert(block.offset, first);
                new.push((block.kind, first, words));
            }
        }
        new.sort_by_key(|&(kind, first, _)| (kind.0, first));
        new.into_iter().map(|(kind, _, words)| (kind, words)).collect()
    }

    /// Gives the number of the kernel's events that it has taken.
    fn fold(&mut self, due: &[Due], copies: &mut Copies, skims: bool, is_last: bool) -> usize {
        copies.words.clear();
        copies.slots.clear();
        for one in due {
            copies.add(self.log, one.slot);
        }
        let parents: Vec<_> = copies.buffers().values().filter_map(parent_of).collect();
        for slot in parents.into_iter().filter_map(|parent| self.scan.slot_of(parent)) {
            copies.add(self.log, slot);
        }
        let tables = self.new_tables();
        self.folder.add_tables(tables.iter().map(|(kind, body)| (*kind, body.as_bytes())));
        let events = self.catch_up(due);
        let buffers = copies.buffers();
        for buffer in due.iter().filter_map(|one| buffers.get(&key_of(&one.start))) {
            let parent = parent_of(buffer).and_then(|parent| buffers.get(&parent));
            self.folder.add_buffer(*buffer, parent.copied(), skims, is_last);
        }
        events
    }

    /// Takes all that has been recorded so far. Gives the number of the kernel's events.
    fn read(&mut self, is_last: bool) -> usize {
        let began = self.log.clock.now();
        if self.events.is_none() && (is_last || self.lives_pace.is_due()) {
            self.threads.look(began);
        }
        let due = self.scan.look(self.log, began, is_last);
        let backlog = due.iter().filter(|one| one.is_released).count();
        let is_behind = !is_last
            && backlog > LEAST_BACKLOG.max(self.log.watch().releases().len() / PART_TO_SKIM);
        // A stream has all records, so only its snapshots and its forks need the stacks.
        let skims = is_behind || self.log.mode == Mode::Stream;
        let (mut copies, mut events) = (Copies::default(), 0);
        if self.folds {
            for batch in due.chunks(BATCH) {
                events += self.fold(batch, &mut copies, skims, is_last);
            }
        }
        events += self.catch_up(&due);
        self.folder.catch_up(began);
        self.threads.close_before(began, &mut self.folder);
        if self.events.is_some() {
            self.fates.follow(&self.tasks, self.now.0);
            let added = self.blocks.add_waits(&self.tasks.unwritten(), self.now.0);
            self.check(added);
            self.tasks.forget_before(began);
        } else if is_last || self.lives_pace.is_due() {
            self.fates.look(began);
        }
        events
    }

    fn check(&mut self, written: io::Result<()>) {
        if let Err(error) = written
            && !std::mem::replace(&mut self.has_failed, true)
        {
            self.log.notices().add(format_args!(
                "waits, callers and the whole run's sums are not kept up to date: {error}"
            ));
        }
    }

    fn write_lives(&mut self) -> io::Result<()> {
        let spare = if self.log.mode == Mode::Stream { STREAM_THREADS } else { 0 };
        self.threads.forget_overwritten(&self.scan, spare, &mut self.folder);
        self.fates.keep(&self.threads.processes());
        self.blocks.set_lives(&self.threads.lives(), &self.fates.lives(), self.now.0)?;
        if self.folds {
            self.blocks.callers.replace(&self.folder.callers(), self.now.0)?;
        }
        Ok(())
    }

    fn write_sums(&mut self) -> io::Result<()> {
        let sums = self.folder.run(self.events.is_some(), self.scan.events(), |thread| {
            self.threads.last_seen(thread)
        });
        self.blocks.run.replace(&sums, self.now.0)
    }

    fn write(&mut self, writing: Writing) {
        if writing >= Writing::AllButSums || self.lives_pace.is_due() {
            let (began, written) = (Instant::now(), self.write_lives());
            self.lives_pace.has_run(began);
            self.check(written);
        }
        // Until a ring wraps, its records tell more.
        let needs_sums =
            self.folds && self.log.mode == Mode::Ring && self.log.watch().is_wrapping();
        if needs_sums && (writing == Writing::All || self.sums_pace.is_due()) {
            let (began, written) = (Instant::now(), self.write_sums());
            self.sums_pace.has_run(began);
            self.check(written);
        }
    }

    /// Gives the number of the kernel's events since the last.
    pub(super) fn pass(&mut self, writing: Writing) -> usize {
        let events = self.read(false);
        self.write(writing);
        events
    }

    /// Takes the status of a child of ours, which has ended.
    pub fn collect(&mut self, pid: u32, status: ExitStatus) {
        self.read(false);
        self.fates.collect(pid, status);
        self.write(Writing::AllButSums);
    }

    /// Makes the last pass, once no process writes to the log. `left` is when `fdr attach` began to leave.
    pub fn finish(&mut self, left: Option<Ticks>) {
        self.settle();
        self.read(true);
        let until = left.unwrap_or(self.now.0);
        self.fates
            .close(if left.is_some() { ProcessLife::LEFT } else { ProcessLife::ENDED }, until);
        self.threads.cut_off(until);
        self.write(Writing::All);
        self.log.watch().set_present(false);
    }
}
