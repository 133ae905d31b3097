//! Lays out async calls for a timeline: each task on one lane, across threads, with its calls nested.
//!
//! Calls that one call awaits at once do not nest, so all but the first get further lanes. A task's calls end on any thread,
//! and so are held until the walk is over or there are too many.

use std::cmp::Reverse;

use fdr_core::Nanos;

use super::timeline;
use crate::log::Log;
use crate::model::{Argument, AsyncCall, Thread, Value};

/// The most calls that are held. A task that straddles this gets a lane for each part.
const MOST_CALLS: usize = 1 << 19;
/// How many lanes of a task are tried for a call before it gets a new one.
const SEARCHED_LANES: usize = 16;

/// The start or the end of a call's slice.
#[derive(Clone, Copy)]
pub(super) enum Edge<'a> {
    Begin(&'a AsyncCall),
    End(&'a AsyncCall),
}

/// Slices that nest.
pub(super) struct Lane<'a> {
    /// The place of a thread of its process.
    pub thread: usize,
    /// Its task's outermost call in the log.
    pub root: &'a AsyncCall,
    pub start: Nanos,
    pub end: Nanos,
    /// In order of time.
    pub edges: Vec<Edge<'a>>,
    open: Vec<&'a AsyncCall>,
}

impl<'a> Lane<'a> {
    fn close_until(&mut self, time: Nanos) {
        while let Some(call) = self.open.pop_if(|call| call.end <= time) {
            self.edges.push(Edge::End(call));
        }
    }

    /// Takes a call that begins no earlier than the others, if it is the callee of the innermost that is open or none is.
    fn try_add(&mut self, call: &'a AsyncCall) -> bool {
        self.close_until(call.start);
        let awaits_it = |open: &&AsyncCall| call.parent == Some(open.id) || open.id == call.root;
        let fits = self.open.last().is_none_or(|open| awaits_it(open) && call.end <= open.end);
        if fits {
            self.edges.push(Edge::Begin(call));
            self.open.push(call);
            self.end = self.end.max(call.end);
        }
        fits
    }
}

/// The calls that have yet to be drawn, each with its process and the place of a thread of that.
#[derive(Default)]
pub(super) struct Lanes(Vec<((usize, u32, u32), usize, AsyncCall)>);

impl Lanes {
    /// Takes a call. Says whether it is time to [`draw`](Self::draw).
    pub fn add(&mut self, thread: &Thread, call: AsyncCall) -> bool {
        self.0.push((thread.process(), thread.index, call));
        self.0.len() >= MOST_CALLS
    }

    /// Takes the calls that have not ended.
    pub fn add_pending(&mut self, log: &Log) {
        for call in log.pending() {
            let thread = log.threads().iter().find(|thread| thread.process() == call.process());
            let is_drawn =
                log.function(call.function).is_selected() && call.age() >= log.min_duration();
            if let (Some(thread), true) = (thread, is_drawn) {
                self.add(thread, call.into());
            }
        }
    }

    /// Gives `draw` each lane, the tasks in order of their starts, and forgets the calls.
    pub fn draw<E>(&mut self, mut draw: impl FnMut(&Lane<'_>) -> Result<(), E>) -> Result<(), E> {
        let mut calls = std::mem::take(&mut self.0);
        calls.sort_unstable_by_key(|(process, _, call)| {
            (*process, call.root, call.start, Reverse(call.end), call.id)
        });
        let mut tasks: Vec<_> =
            calls.chunk_by(|one, other| (one.0, one.2.root) == (other.0, other.2.root)).collect();
        tasks.sort_by_key(|task| task[0].2.start);
        for task in tasks {
            let (_, thread, root) = &task[0];
            let mut lanes: Vec<Lane<'_>> = Vec::new();
            for (.., call) in task {
                if !lanes.iter_mut().take(SEARCHED_LANES).any(|lane| lane.try_add(call)) {
                    let (edges, open) = (vec![Edge::Begin(call)], vec![call]);
                    lanes.push(Lane {
                        thread: *thread,
                        root,
                        start: call.start,
                        end: call.end,
                        edges,
                        open,
                    });
                }
            }
            for lane in &mut lanes {
                lane.close_until(Nanos(u64::MAX));
                draw(lane)?;
            }
        }
        Ok(())
    }
}

/// What a timeline shows beside a call's slice, but for its outcome.
pub(super) fn notes(call: &AsyncCall) -> impl Iterator<Item = (&'static str, Value)> {
    let notes = [
        ("fdr_task", Some(call.id)),
        ("fdr_root_task", call.awaited_by().and(Some(call.root))),
        ("fdr_spawned_by", call.spawned_by()),
        ("busy_ns", call.ended.map(|task| task.busy.0)),
        ("polls", call.ended.map(|task| task.polls)),
    ];
    notes
        .into_iter()
        .filter_map(|(name, number)| Some((name, Value::Plain(Argument::Unsigned(number?)))))
}

pub(super) fn outcome(call: &AsyncCall) -> &'static str {
    call.ended.map_or("pending", |task| timeline::outcome_name(task.outcome))
}
