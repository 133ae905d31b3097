//! The recorded threads: which task each is, and what has become of it.

use std::collections::{BTreeMap, HashSet};

use fdr_core::Ticks;
use fdr_core::buffer::NewBuffer;
use fdr_core::watched::{ThreadLife, Wait};
use fdr_reader::fold::Folder;

use super::scan::Scan;
use super::tasks::Tasks;
use crate::process::Task;

/// What the kernel keeps of a thread's name.
const NAME_LEN: usize = 15;

struct Thread {
    life: ThreadLife,
    /// The start of its latest buffer.
    latest: NewBuffer,
    /// Its process's id and its own as we know them, if we do.
    ids: Option<(u32, u32)>,
    /// How many of its task's waits the folder has.
    waits_folded: usize,
    /// When it was last known to live, and whether it has ended since.
    seen: Ticks,
    has_ended: bool,
    /// Whether the folder has its end.
    is_closed: bool,
}

impl Thread {
    fn follow(&mut self, tasks: &Tasks, now: Ticks, folder: &mut Folder) {
        let Some((pid, tid)) = self.ids else { return };
        let task = tasks.get(tid).filter(|task| task.pid == pid);
        for wait in task.map(|task| task.waits_after(&mut self.waits_folded)).into_iter().flatten()
        {
            folder.add_wait(self.life.number.get(), wait);
        }
        let exec = tasks.exec_after(pid, Ticks(self.latest.ticks.get()));
        let end = match task {
            Some(task) => task.ended.into_iter().chain(exec).min(),
            None => Some(self.seen),
        };
        (self.seen, self.has_ended) = (end.unwrap_or(now), end.is_some());
        self.life.followed_until = self.seen.0.into();
        let Some(task) = task else { return };
        self.life.wait = task.wait(now);
        if self.has_ended {
            self.life.wait.kind = 0;
        }
        let is_new =
            |&(ticks, _): &(Ticks, _)| ticks.0 > self.latest.ticks.get() && ticks <= self.seen;
        self.life.name = task.name.filter(is_new).map(|(_, name)| name).unwrap_or_default();
    }

    /// Asks `/proc`.
    fn look(&mut self, now: Ticks) {
        let Some((_, tid)) = self.ids else { return };
        let name = Task(tid).name();
        self.has_ended = Task(tid).has_ended();
        if !self.has_ended {
            let is_known = name.as_bytes() == fdr_core::until_nul(&self.latest.name[..NAME_LEN]);
            self.life.name = fdr_core::nul_padded(if is_known { &[] } else { name.as_bytes() });
            self.seen = now;
        }
    }
}

/// By their numbers.
#[derive(Default)]
pub struct Threads(BTreeMap<u32, Thread>);

impl Threads {
    /// Notes a buffer. Says whether its thread is known.
    pub fn note(&mut self, start: &NewBuffer) -> bool {
        let Some(thread) = self.0.get_mut(&start.thread.get()) else { return false };
        if start.sequence >= thread.latest.sequence {
            thread.latest = *start;
        }
        true
    }

    /// Adds the thread of a buffer. Its waits are known from `followed_from`, if at all.
    pub fn add(
        &mut self,
        start: &NewBuffer,
        ids: Option<(u32, u32)>,
        followed_from: Option<Ticks>,
        folder: &mut Folder,
    ) {
        let life = ThreadLife {
            number: start.thread,
            tid: ids.map_or(0, |(_, tid)| tid).into(),
            followed_from: followed_from.unwrap_or_default().0.into(),
            ..Default::default()
        };
        let end = followed_from.map_or(u64::MAX, |from| from.0).into();
        folder.add_thread(start);
        folder
            .add_wait(start.thread.get(), &Wait { end, kind: Wait::UNKNOWN, ..Default::default() });
        let seen = Ticks(start.ticks.get());
        let thread = Thread {
            life,
            latest: *start,
            ids,
            waits_folded: 0,
            seen,
            has_ended: false,
            is_closed: false,
        };
        self.0.insert(start.thread.get(), thread);
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    fn living(&mut self) -> impl Iterator<Item = &mut Thread> {
        self.0.values_mut().filter(|thread| !thread.has_ended)
    }

    /// Goes by the kernel's events up to `now`, and gives the folder the waits.
    pub fn follow(&mut self, tasks: &Tasks, now: Ticks, folder: &mut Folder) {
        for thread in self.living() {
            thread.follow(tasks, now, folder);
        }
    }

    /// Goes by `/proc`, where there are no such events.
    pub fn look(&mut self, now: Ticks) {
        for thread in self.living() {
            thread.look(now);
        }
    }

    /// Ends the open calls of those that have ended before a time up to which the folder has all records.
    pub fn close_before(&mut self, ticks: Ticks, folder: &mut Folder) {
        for (&number, thread) in &mut self.0 {
            if thread.has_ended && !thread.is_closed && thread.seen < ticks {
                folder.end_thread(number, thread.seen);
                thread.is_closed = true;
            }
        }
    }

    /// Forgets what the ring has overwritten, but for the latest `spare` threads. One that has lost its slot to
    /// others and is not known to live is taken to have ended.
    pub fn forget_overwritten(&mut self, scan: &Scan, spare: usize, folder: &mut Folder) {
        let mut excess = self.0.len().saturating_sub(spare);
        self.0.retain(|&number, thread| match scan.oldest(number) {
            Some(oldest) => {
                folder.forget_before(number, oldest);
                true
            }
            None if excess > 0 && (thread.is_closed || thread.ids.is_none()) => {
                folder.forget(number);
                excess -= 1;
                false
            }
            None => true,
        });
    }

    /// Until when a thread has lived, and the wait that it was in then.
    pub fn last_seen(&self, number: u32) -> (Ticks, Option<Wait>) {
        let of =
            |thread: &Thread| (thread.seen, Some(thread.life.wait).filter(|wait| wait.kind != 0));
        self.0.get(&number).map(of).unwrap_or_default()
    }

    /// Says that none was recorded after this time.
    pub fn cut_off(&mut self, until: Ticks) {
        for thread in self.living() {
            thread.seen = thread.seen.min(until);
        }
    }

    /// Their processes, by their own ids and their programs.
    pub fn processes(&self) -> HashSet<(u32, u32)> {
        self.0
            .values()
            .map(|thread| (thread.latest.pid.get(), thread.latest.program.get()))
            .collect()
    }

    pub fn lives(&self) -> Vec<ThreadLife> {
        self.0.values().map(|thread| thread.life).collect()
    }
}
