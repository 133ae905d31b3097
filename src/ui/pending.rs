//! The async calls that have not ended, as trees by task and as JSON.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};

use fdr_reader::text::{count, duration};
use fdr_reader::{Log, Nanos, PendingCall};
use serde_json::{Value, json};

use super::cells::{bounded, indent, sum};
use super::fields::{function_fields, joined, location_fields};
use super::names;
use super::table::{self, Name};

/// The outermost calls of a chain that JSON names.
const LONGEST_CHAIN: usize = 64;

/// A call, and how many of its task's lie around it.
type Nested = (usize, PendingCall);

/// The tasks that have a selected function, oldest first.
pub struct Pending {
    /// Each with its calls in depth-first order.
    tasks: Vec<Vec<Nested>>,
    /// By recording and number.
    calls: BTreeMap<(usize, u64), PendingCall>,
}

impl Pending {
    pub fn of(log: &Log) -> Pending {
        let oldest_first = log.pending();
        let calls: BTreeMap<_, _> =
            oldest_first.iter().map(|call| ((call.recording, call.id), *call)).collect();
        let (mut outermost, mut callees) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for call in oldest_first {
            let mut awaiting =
                [call.parent, Some(call.root)].into_iter().flatten().map(|id| (call.recording, id));
            match awaiting.find(|key| calls.contains_key(key)) {
                Some(parent) if call.root != call.id => {
                    callees.entry(parent).or_default().push(call)
                }
                _ => outermost.push(call),
            }
        }
        let mut tasks = Vec::new();
        for root in outermost {
            let (mut task, mut todo) = (Vec::new(), vec![(0, root)]);
            while let Some((depth, call)) = todo.pop() {
                let own = callees.remove(&(call.recording, call.id)).unwrap_or_default();
                todo.extend(own.into_iter().rev().map(|callee| (depth + 1, callee)));
                task.push((depth, call));
            }
            if task.iter().any(|(_, call)| log.function(call.function).is_selected()) {
                tasks.push(task);
            }
        }
        Pending { tasks, calls }
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    fn row(&self, log: &Log, &(depth, call): &Nested, shows_process: bool) -> ([String; 3], Name) {
        let mut text = String::new();
        if depth == 0 {
            text += &format!(" [task {}", call.root);
            if shows_process {
                text += &format!(" of process {}", call.pid);
            }
            if let Some(parent) = call.parent
                && call.root == call.id
            {
                let spawner = self.calls.get(&(call.recording, parent));
                let name = |one: &PendingCall| {
                    format!("{} of task {}", names::short(log, one.function), one.root)
                };
                text += &format!(
                    ", spawned by {}",
                    spawner.map_or(format!("async call {parent}"), name)
                );
            }
            text += "]";
        }
        if let Some(at) = log.locations().get(call.function) {
            text += &format!("  {}:{}", at.file.rsplit('/').next().unwrap_or_default(), at.line);
        }
        let age = bounded(sum(log, duration(call.age())), false, call.began_earlier);
        let waiting = waiting(&call).map_or("in a poll".into(), |time| sum(log, duration(time)));
        ([age, waiting, text], Name { margin: indent(depth), function: Some(call.function) })
    }

    /// Prints the first `top` tasks.
    pub fn print(&self, log: &Log, top: usize, out: &mut dyn Write) -> io::Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let calls =
            count(self.tasks.iter().map(Vec::len).sum::<usize>() as u64, "pending async call");
        writeln!(out, "{calls} in {}, oldest first", count(self.tasks.len() as u64, "task"))?;
        let processes: HashSet<_> = log.threads().iter().map(|thread| thread.pid).collect();
        let rows = self
            .tasks
            .iter()
            .take(top)
            .flatten()
            .map(|call| self.row(log, call, processes.len() > 1));
        table::named(out, log, ["age", "waiting", "call"], rows)?;
        if let more @ 1.. = self.tasks.len().saturating_sub(top) {
            writeln!(out, "({}; --top 0 shows all)", count(more as u64, "more task"))?;
        }
        Ok(())
    }

    /// The calls of the first `top` tasks.
    pub fn json(&self, log: &Log, top: usize) -> Value {
        let (mut all, mut chain) = (Vec::new(), Vec::new());
        for &(depth, call) in self.tasks.iter().take(top).flatten() {
            chain.truncate(depth);
            chain.push(log.label(call.function));
            let figures = json!({
                "pid": call.pid,
                "task": call.id,
                "root_task": call.root,
                "parent_task": call.parent,
                "depth": depth,
                "chain": chain[..chain.len().min(LONGEST_CHAIN)],
                "start_ns": call.start.0,
                "age_ns": call.age().0,
                "inferred": call.began_earlier,
                "waiting_ns": waiting(&call).map(|time| time.0),
            });
            let named =
                joined(function_fields(log, call.function), location_fields(log, call.function));
            all.push(joined(named, figures));
        }
        all.into()
    }
}

/// The time since a call's last poll, unless one is under way.
fn waiting(call: &PendingCall) -> Option<Nanos> {
    Some(Nanos(call.seen.0.saturating_sub(call.waiting_since?.0)))
}
