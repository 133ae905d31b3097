//! What the exports with a timeline share: ids that are unique, names, and what a frame carries.

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::log::Log;
use crate::model::{Argument, Call, Ending, Event, Frame, Outcome, Thread, Value};

/// Linux gives no process or thread an id this high.
const FIRST_SPARE_ID: u32 = 1 << 22;

/// How a viewer knows one thread.
///
/// Viewers take equal ids for one thread, although hosts and runs reuse them. So each but the first
/// holder of an id gets a spare one, and has its own in its name.
pub(super) struct Identity {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    pub process_name: String,
    /// No earlier thread is of this process.
    pub opens_process: bool,
}

/// Hands out ids, each once.
#[derive(Default)]
struct Ids {
    taken: FxHashSet<u32>,
    spares: u32,
}

impl Ids {
    /// Gives `id` if it is free, and otherwise a spare one.
    fn claim(&mut self, id: u32) -> u32 {
        if (1..FIRST_SPARE_ID).contains(&id) && self.taken.insert(id) {
            return id;
        }
        self.spares += 1;
        FIRST_SPARE_ID + self.spares - 1
    }
}

/// The identity of each of the log's threads, in their order.
pub(super) fn identities(log: &Log) -> Vec<Identity> {
    let several_hosts = log.recordings().windows(2).any(|pair| pair[0].host != pair[1].host);
    let process = |thread: &Thread| (thread.recording, thread.pid);
    // After an exec, the process goes by its last program.
    let programs: FxHashMap<_, _> =
        log.threads().iter().map(|thread| (process(thread), thread.program_name())).collect();
    let mut ids = Ids::default();
    let mut pids = FxHashMap::default();
    let mut with_main = FxHashSet::default();
    let mut identities = Vec::new();
    for thread in log.threads() {
        let opens_process = !pids.contains_key(&process(thread));
        let pid = *pids.entry(process(thread)).or_insert_with(|| ids.claim(thread.pid));
        let is_main = thread.tid == thread.pid && with_main.insert(pid);
        let tid = if is_main { pid } else { ids.claim(thread.tid) };
        let mut process_name = named(programs[&process(thread)], "process", thread.pid, pid);
        if several_hosts {
            process_name = format!("{process_name} on {}", thread.host);
        }
        let name = named(&thread.name, "thread", thread.tid, tid);
        identities.push(Identity { pid, tid, name, process_name, opens_process });
    }
    identities
}

fn named(name: &str, noun: &str, own: u32, given: u32) -> String {
    match name {
        "" => format!("{noun} {own}"),
        _ if own == given => name.into(),
        _ => format!("{name} ({noun} {own})"),
    }
}

/// A frame's arguments by name. One without a name is `arg0`, `arg1` and so on.
pub(crate) fn arguments<'a>(
    log: &'a Log,
    frame: &Frame,
) -> impl Iterator<Item = (Cow<'a, str>, Value)> {
    let mut names = log.function(frame.function()).arguments();
    frame.values().enumerate().map(move |(index, value)| {
        let name = names.next().map_or_else(|| format!("arg{index}").into(), Cow::from);
        (name, value)
    })
}

/// What a timeline shows beside a frame: its arguments, and fdr's own notes under `fdr_` names.
pub(super) fn notes<'a>(
    log: &'a Log,
    frame: &Frame,
) -> impl Iterator<Item = (Cow<'a, str>, Value)> {
    let own = [
        frame.poll().map(|poll| ("fdr_task", Argument::Unsigned(poll.task))),
        frame
            .poll()
            .filter(|poll| poll.root != poll.task)
            .map(|poll| ("fdr_root_task", Argument::Unsigned(poll.root))),
        frame.is_inferred().then_some(("fdr_inferred", Argument::Bool(true))),
        frame.is_resumed().then_some(("fdr_resumed", Argument::Bool(true))),
    ];
    arguments(log, frame)
        .chain(own.into_iter().flatten().map(|(name, value)| (name.into(), Value::Plain(value))))
}

/// The result of a call that is over, under the name `return`.
pub(crate) fn result(frame: &Frame) -> Option<(Cow<'static, str>, Value)> {
    Some(("return".into(), frame.result()?.clone()))
}

/// A value without quotes.
pub(super) fn as_text(value: &Value) -> String {
    match value {
        Value::Plain(Argument::Char(character)) => character.to_string(),
        other => other.text().unwrap_or_else(|| other.to_string()),
    }
}

/// The arguments as a JSON object.
pub(super) fn json_object<'a>(
    values: impl Iterator<Item = (Cow<'a, str>, Value)>,
) -> serde_json::Map<String, serde_json::Value> {
    // Most readers of JSON keep numbers as doubles, which would round the larger ones.
    const EXACT: u64 = 1 << 53;
    let json = |value| match value {
        Value::Plain(Argument::Unsigned(value)) if value <= EXACT => value.into(),
        Value::Plain(Argument::Signed(value)) if value.unsigned_abs() <= EXACT => value.into(),
        Value::Plain(Argument::Bool(value)) => value.into(),
        Value::Float(value) if value.is_finite() => value.into(),
        other => as_text(&other).into(),
    };
    values.map(|(name, value)| (name.into_owned(), json(value))).collect()
}

/// JSON with no more escapes than it needs, since Perfetto's reader shows most as they are written.
///
/// That reader also misses the end of a string that ends in `\\`, so this one backslash is `\u005c`.
pub(super) fn json(value: impl Into<serde_json::Value>) -> String {
    let text = value.into().to_string();
    let mut pieces = text.split(r"\\");
    let mut json = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        json += if piece.starts_with('"') { r"\u005c" } else { r"\\" };
        json += piece;
    }
    json
}

/// The name of a custom event: `event`, or `event 7` for type 7.
pub(crate) fn event_name(event: &Event<'_>) -> Cow<'static, str> {
    event.kind.map_or("event".into(), |kind| format!("event {kind}").into())
}

/// A custom event's bytes as text, with escapes such as `\xff` if they are not plain UTF-8.
pub(crate) fn event_text<'a>(event: &Event<'a>) -> Cow<'a, str> {
    match str::from_utf8(event.bytes) {
        Ok(text) if !text.contains('\0') => text.into(),
        _ => event.bytes.escape_ascii().to_string().into(),
    }
}

pub(super) fn outcome_name(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Ready => "ready",
        Outcome::Dropped => "dropped",
        Outcome::Panicked => "panicked",
    }
}

/// Nanoseconds from 1970 to the log's start.
pub(super) fn epoch(log: &Log) -> u64 {
    let since = log.start_time().duration_since(std::time::SystemTime::UNIX_EPOCH);
    fdr_core::Nanos::from(since.unwrap_or_default()).0
}

/// What to note on the pop that follows `call`, if the call did not plainly return.
pub(super) fn odd_ending(call: &Call<'_>) -> Option<&'static str> {
    let plain = matches!(call.ending, Ending::Returned | Ending::TailCall)
        && !call.frame.includes_tail_call();
    // A call that ended while it was suspended has no pop.
    (!plain && !call.is_suspended).then(|| call.ending.name())
}
