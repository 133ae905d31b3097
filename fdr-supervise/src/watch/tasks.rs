//! Turns the kernel's events into each thread's waits. A *task* is a thread as the kernel knows it, recorded or not.

use std::collections::{HashMap, VecDeque};

use fdr_core::Ticks;
use fdr_core::watched::Wait;

use super::events::{Change, Event};
use crate::process;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Running,
    /// It was preempted if its next event says that it runs, and otherwise running.
    Awake,
    /// With the kind of a [`Wait`].
    Waiting(u8),
}

pub struct Task {
    pub pid: u32,
    tid: u32,
    state: State,
    /// When it came into that state.
    since: Ticks,
    core: u16,
    /// The latest waits that have ended, and how many came before them.
    waits: VecDeque<Wait>,
    dropped: usize,
    /// They tell all from this time.
    pub known_from: Ticks,
    /// How many the log has, if the task is recorded.
    written: Option<usize>,
    pub name: Option<(Ticks, [u8; 16])>,
    pub ended: Option<Ticks>,
    /// Its ids as it knows them itself, once they have been looked up.
    own_ids: Option<Option<(u32, u32)>>,
}

impl Task {
    fn new(event: &Event, ticks: Ticks) -> Task {
        Task {
            pid: event.pid,
            tid: event.tid,
            state: State::Waiting(Wait::UNKNOWN),
            since: ticks,
            core: event.core,
            waits: VecDeque::new(),
            dropped: 0,
            known_from: ticks,
            written: None,
            name: None,
            ended: None,
            own_ids: None,
        }
    }

    /// The wait that it is in at `now`, which is of no kind if it runs.
    pub fn wait(&self, now: Ticks) -> Wait {
        let kind = if let State::Waiting(kind) = self.state { kind } else { 0 };
        Wait {
            start: self.since.0.into(),
            end: now.max(self.since).0.into(),
            tid: self.tid.into(),
            cpu: self.core.into(),
            kind,
            reserved: 0,
        }
    }

    fn turn(&mut self, state: State, ticks: Ticks) {
        if state == self.state {
            return;
        }
        let wait = self.wait(ticks);
        if wait.kind != 0 && wait.start != wait.end {
            self.waits.push_back(wait);
        }
        self.state = state;
        self.since = ticks.max(self.since);
    }

    fn end(&mut self, ticks: Ticks) {
        self.turn(State::Running, ticks);
        self.ended.get_or_insert(ticks);
    }

    fn switch(&mut self, event: &Event, ticks: Ticks) {
        let is_unknown = self.state == State::Waiting(Wait::UNKNOWN);
        let state = match event.change {
            Change::Runs => State::Running,
            Change::Blocks => State::Waiting(Wait::BLOCKED),
            Change::IsPreempted | Change::Born => State::Waiting(Wait::PREEMPTED),
            Change::SeenAsleep if is_unknown => State::Waiting(Wait::BLOCKED),
            Change::SeenAwake if is_unknown => State::Awake,
            _ => return,
        };
        if (self.state, state) == (State::Awake, State::Running) {
            self.state = State::Waiting(Wait::PREEMPTED);
        }
        self.core = event.core;
        self.turn(state, ticks);
    }

    /// The waits after the first `taken` that it has had, which counts them.
    pub fn waits_after(&self, taken: &mut usize) -> impl Iterator<Item = &Wait> + use<'_> {
        let before = std::mem::replace(taken, self.dropped + self.waits.len());
        self.waits.range(before.saturating_sub(self.dropped).min(self.waits.len())..)
    }
}

#[derive(Default)]
pub struct Tasks {
    by_id: HashMap<u32, Task>,
    /// When each process has called `exec`, lately.
    execs: Vec<(u32, Ticks)>,
    /// The losses that have begun and not ended.
    losses: usize,
}

impl Tasks {
    pub fn get(&self, tid: u32) -> Option<&Task> {
        self.by_id.get(&tid)
    }

    /// The process's id and the thread's of each that has not ended.
    pub fn living(&self) -> impl Iterator<Item = (u32, u32)> {
        self.by_id.values().filter(|task| task.ended.is_none()).map(|task| (task.pid, task.tid))
    }

    /// For each process, when its last thread has ended. Nothing for one that has threads.
    pub fn process_ends(&self) -> HashMap<u32, Option<Ticks>> {
        let mut ends = HashMap::new();
        for task in self.by_id.values() {
            let end = ends.entry(task.pid).or_insert(task.ended);
            *end = end.zip(task.ended).map(|(one, other)| one.max(other));
        }
        ends
    }

    /// When a process has first called `exec` after this time, if it has lately.
    pub fn exec_after(&self, pid: u32, ticks: Ticks) -> Option<Ticks> {
        self.execs.iter().find(|&&(own, time)| own == pid && time > ticks).map(|&(_, time)| time)
    }

    pub fn apply(&mut self, event: &Event, ticks: Ticks) {
        match event.change {
            Change::LossBegins => {
                self.losses += 1;
                for task in self.by_id.values_mut().filter(|task| task.ended.is_none()) {
                    task.turn(State::Waiting(Wait::UNKNOWN), ticks);
                }
                return;
            }
            Change::LossEnds => return self.losses -= 1,
            Change::Replaced => {
                self.execs.push((event.pid, ticks));
                for task in self
                    .by_id
                    .values_mut()
                    .filter(|task| task.pid == event.pid && task.tid != event.tid)
                {
                    task.end(ticks);
                }
            }
            _ => {}
        }
        let task = self.by_id.entry(event.tid).or_insert_with(|| Task::new(event, ticks));
        if task.ended.is_some() {
            // Its id has gone to another, unless this is only the end again.
            if !matches!(event.change, Change::Born | Change::Replaced) {
                return;
            }
            *task = Task::new(event, ticks);
        }
        match event.change {
            Change::Named(name) => task.name = Some((ticks, name)),
            Change::Ended => task.end(ticks),
            _ if self.losses > 0 => {}
            Change::Replaced => task.turn(State::Running, ticks),
            _ => task.switch(event, ticks),
        }
    }

    /// The id of the task that knows itself by these, and whose waits go to the log from now on. `is_foreign`
    /// says that no task has the ids that we know it by.
    pub fn claim(&mut self, (pid, tid): (u32, u32), is_foreign: bool) -> Option<u32> {
        let task = if !is_foreign && self.get(tid).is_some_and(|task| task.pid == pid) {
            self.by_id.get_mut(&tid)?
        } else {
            let has_ids = |task: &&mut Task| task.own_ids == Some(Some((pid, tid)));
            for task in self.by_id.values_mut() {
                task.own_ids.get_or_insert_with(|| process::Task(task.tid).own_ids());
            }
            // Several namespaces may have them.
            self.by_id
                .values_mut()
                .filter(has_ids)
                .min_by_key(|task| (task.written.is_some(), task.tid))?
        };
        task.written.get_or_insert(0);
        Some(task.tid)
    }

    /// The waits that the log has yet to get.
    pub fn unwritten(&mut self) -> Vec<Wait> {
        let mut waits = Vec::new();
        for task in self.by_id.values_mut() {
            if let Some(mut written) = task.written {
                waits.extend(task.waits_after(&mut written));
                task.written = Some(written);
            }
        }
        waits
    }

    /// Forgets what has ended before this time.
    pub fn forget_before(&mut self, ticks: Ticks) {
        self.execs.retain(|&(_, time)| time >= ticks);
        self.by_id.retain(|_, task| task.ended.is_none_or(|ended| ended >= ticks));
        for task in self.by_id.values_mut() {
            while let Some(wait) = task.waits.pop_front_if(|wait| wait.end.get() < ticks.0) {
                task.known_from = Ticks(wait.end.get());
                task.dropped += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use fdr_core::Nanos;

    use super::Change::*;
    use super::*;

    /// The waits of a thread with these changes, which are ten ticks apart.
    fn waits(changes: &[Change]) -> Vec<(u64, u64, u8)> {
        let mut tasks = Tasks::default();
        for (time, &change) in (0..).step_by(10).zip(changes) {
            tasks.apply(&Event { time: Nanos(time), pid: 7, tid: 8, core: 0, change }, Ticks(time));
        }
        assert_eq!(tasks.claim((7, 8), false), Some(8));
        tasks.unwritten().iter().map(|wait| (wait.start.get(), wait.end.get(), wait.kind)).collect()
    }

    #[test]
    fn a_wait_is_of_the_kind_that_it_began_as() {
        let expected = [(10, 20, Wait::BLOCKED), (30, 40, Wait::PREEMPTED)];
        assert_eq!(waits(&[Runs, Blocks, Runs, IsPreempted, Runs, Ended]), expected);
    }

    #[test]
    fn events_that_come_twice_count_once() {
        assert_eq!(waits(&[Runs, Runs, Blocks, Blocks, Runs, Runs]), [(20, 40, Wait::BLOCKED)]);
    }

    #[test]
    fn a_loss_is_unknown_until_the_thread_is_seen_again() {
        let changes = [Blocks, LossBegins, Runs, Blocks, LossEnds, SeenAsleep, Runs];
        assert_eq!(
            waits(&changes),
            [(0, 10, Wait::BLOCKED), (10, 50, Wait::UNKNOWN), (50, 60, Wait::BLOCKED)]
        );
    }

    #[test]
    fn the_next_event_tells_whether_one_that_was_awake_had_a_core() {
        assert_eq!(waits(&[SeenAwake, Runs]), [(0, 10, Wait::PREEMPTED)]);
        assert_eq!(waits(&[SeenAwake, Blocks, Runs]), [(10, 20, Wait::BLOCKED)]);
    }
}
