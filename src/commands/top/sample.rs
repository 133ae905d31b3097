//! What a live log says of the time since it was last read.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use fdr_reader::text::{count, duration, number, printable, share};
use fdr_reader::view::{self, Part};
use fdr_reader::{
    Function, FunctionIndex, FunctionProfile, Glob, Item, Log, Nanos, Options, Quantile, WaitKind,
};

use super::ending::Ending;
use crate::ui::{self, names};

pub const HEADINGS: [&str; 7] =
    ["calls/s", "self/s", "total/s", "p99", "blocked", "off", "function"];

/// The columns that can be sorted by, in their order.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Column {
    Calls,
    #[default]
    #[value(name = "self")]
    Own,
    Total,
    P99,
    Blocked,
    Off,
}

pub struct Row {
    pub cells: [String; 7],
    /// By column.
    keys: [u64; 6],
}

pub struct Sample {
    pub heading: String,
    rows: Vec<Row>,
}

impl Sample {
    pub fn sorted(&self, column: Column) -> impl Iterator<Item = &Row> {
        let mut rows = Vec::from_iter(&self.rows);
        rows.sort_by_key(|row| {
            Reverse((row.keys[column as usize], row.keys[Column::Calls as usize]))
        });
        rows.into_iter()
    }
}

/// A function's index may change when a library is loaded.
type Key = (PathBuf, u32, String);

fn key(function: &Function) -> Key {
    (function.object().path.clone(), function.ordinal(), function.symbol().into())
}

/// One look at the log.
struct Reading {
    at: Instant,
    /// The same in the log's time.
    now: u64,
    counts: HashMap<Key, u64>,
}

impl Reading {
    fn of(path: &Path, options: &Options) -> Result<(Reading, Log)> {
        let (at, wall) = (Instant::now(), SystemTime::now());
        let log = Log::open_with([path], options)?;
        ensure!(
            log.is_running(),
            "the recording has ended; `fdr report` and `fdr view` show its log"
        );
        let now = Nanos::from(wall.duration_since(log.start_time()).unwrap_or_default()).0;
        let called = log.functions().iter().filter(|function| function.calls() > 0);
        Ok((
            Reading {
                at,
                now,
                counts: called.map(|function| (key(function), function.calls())).collect(),
            },
            log,
        ))
    }
}

pub struct Sampler {
    path: PathBuf,
    options: Options,
    every: Duration,
    last: Reading,
    ending: Ending,
}

/// The cells from `self/s` to `blocked`, with their keys, of a row that covers `length`.
fn time_cells(log: &Log, row: &FunctionProfile, length: u64, is_open: bool) -> [(String, u64); 4] {
    let has_tail = row.calls_with_tail > 0;
    let rate = |time: Nanos, may_be_low| {
        let rate = (u128::from(time.0) * 1_000_000_000 / u128::from(length.max(1))) as u64;
        // A call that is open is known only until the supervisor's last look.
        let may_be_low = may_be_low || is_open;
        (ui::bounded(ui::sum(log, duration(Nanos(rate))), has_tail, may_be_low), rate)
    };
    let p99 = row.duration(Quantile::P99).map(|time| {
        let cell = ui::time(time, has_tail || row.lacks_short_calls);
        (ui::rough_if(log.function(row.function).is_coarse(), cell), time.0)
    });
    let blocked = log.has_waits().then(|| {
        let time = row.split.of(WaitKind::Blocked).0;
        let cell =
            ui::bounded(ui::sum(log, share(time, row.total.0)), false, !row.split.is_known());
        (cell, time.saturating_mul(1000) / row.total.0.max(1))
    });
    let [p99, blocked] = [p99, blocked].map(|cell| cell.unwrap_or(("-".into(), 0)));
    [rate(row.self_time, row.callees_with_tail > 0), rate(row.total, false), p99, blocked]
}

/// The start of the time since `since` for which the ring still has all records.
fn kept_since(log: &Log, since: u64) -> u64 {
    let busiest =
        log.threads().iter().filter(|thread| !thread.is_whole).max_by_key(|thread| thread.events);
    busiest.map_or(since, |thread| thread.start.0.max(since))
}

/// Who has turned off each function that is off.
fn turned_off(log: &Log) -> HashMap<FunctionIndex, &'static str> {
    let off = log.recordings().iter().flat_map(|recording| log.off_functions(recording));
    off.filter_map(|off| Some((off.function, off.switch?.0.name()))).collect()
}

/// The functions that a thread is in at the end of the log.
fn open_functions(log: &Log) -> Result<HashSet<FunctionIndex>> {
    let mut open = HashSet::new();
    if !log.has_times() {
        return Ok(open);
    }
    for thread in log.threads() {
        for line in log.tail(thread, None, 0)?.lines {
            if let Item::Call { function, ending: Some(fdr_reader::Ending::Open), .. } = line.item {
                open.insert(function);
            }
        }
    }
    Ok(open)
}

fn sample(log: &Log, last: &Reading, this: &Reading) -> Result<Sample> {
    let start = kept_since(log, last.now);
    let end = this.now.max(log.span().map_or(0, |span| span.end().0)).max(start);
    let part = Part { times: Some(start..=end), ..Part::default() };
    let profile =
        if log.has_times() { view::figures(log, &part)?.profile.functions } else { Vec::new() };
    let timed = HashMap::<_, _>::from_iter(profile.iter().map(|row| (row.function, row)));
    let (off, open) = (turned_off(log), open_functions(log)?);
    let switches = log.recordings().iter().flat_map(|recording| &recording.switches);
    let switched = HashSet::<_>::from_iter(
        switches.filter(|switch| switch.time.0 >= last.now).flat_map(|switch| &switch.functions),
    );

    let (mut rows, seconds) = (Vec::new(), (this.at - last.at).as_secs_f64());
    for function in log.functions().iter().filter(|function| function.is_selected()) {
        let index = function.index();
        let earlier =
            if function.calls() > 0 { last.counts.get(&key(function)).copied() } else { None };
        let calls = function.calls().saturating_sub(earlier.unwrap_or(0));
        let (row, cause) = (timed.get(&index), off.get(&index).copied());
        if calls == 0 && row.is_none() && cause.is_none() {
            continue;
        }
        let rate = calls as f64 / seconds;
        let figure = if calls > 0 && rate < 10.0 {
            format!("{rate:.1}")
        } else {
            number(rate.round() as u64)
        };
        let is_partial = cause.is_some() || switched.contains(&index);
        let times = row.map_or_else(
            || std::array::from_fn(|_| ("-".into(), 0)),
            |row| time_cells(log, row, end - start, open.contains(&index)),
        );
        let [own, total, p99, blocked] = times;
        let partial = |cell| ui::bounded(cell, false, is_partial);
        let name = printable(&names::short(log, index)).into_owned();
        rows.push(Row {
            keys: [calls, own.1, total.1, p99.1, blocked.1, cause.is_some().into()],
            cells: [
                partial(figure),
                partial(own.0),
                partial(total.0),
                p99.0,
                blocked.0,
                cause.unwrap_or_default().into(),
                name,
            ],
        });
    }
    let times = if log.has_times() {
        let clock = log
            .resolution()
            .map_or(String::new(), |tick| format!(" by ticks of {}", duration(tick)));
        format!("times of the last {}{clock}", duration(Nanos(end - start)))
    } else {
        "no times in count mode".into()
    };
    let heading = format!(
        "calls of the last {}, {times}; {} turned off",
        duration((this.at - last.at).into()),
        count(off.len() as u64, "function")
    );
    Ok(Sample { heading, rows })
}

impl Sampler {
    pub fn new(
        path: PathBuf,
        every: Duration,
        glob: Option<Glob>,
        ending: Ending,
    ) -> Result<Sampler> {
        let mut options = Options::default();
        options.functions.extend(glob);
        Ok(Sampler { last: Reading::of(&path, &options)?.0, path, options, every, ending })
    }

    /// Waits for the next.
    pub fn next(&mut self) -> Result<Sample> {
        self.ending.sleep(self.every.saturating_sub(self.last.at.elapsed()))?;
        let (this, log) = Reading::of(&self.path, &self.options)?;
        let last = std::mem::replace(&mut self.last, this);
        sample(&log, &last, &self.last)
    }
}
