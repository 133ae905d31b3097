//! Puts each recording together from all of its dumps and snapshots that were given.
//!
//! Logs with one recording id overlap. Their windows are united, and their counters combined.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fdr_core::Nanos;
use fdr_core::block::BlockKind;
use fdr_core::header::Mode;
use rustc_hash::FxHashMap;

use super::catalog::Catalog;
use super::{coarse, counters, tables, watched};
use crate::clock::{Clock, NEVER, Pair};
use crate::error::Result;
use crate::format::{Files, RawLog};
use crate::index::Recordings;
use crate::model::{Caveat, CaveatKind, Options, Recording};
use crate::stack::{Boundaries, RecordingContext, Switches};

/// A writer adds no more Switch blocks once they take this many bytes.
const SWITCH_BYTES: u64 = 8 << 20;

/// The recordings in `files`, in order of appearance. `origin` is the earliest start, since 1970.
pub(super) fn assemble(
    files: &Files,
    origin: u64,
    options: &Options,
    catalog: &mut Catalog,
    caveats: &mut Vec<Caveat>,
) -> Result<Recordings> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    let mut by_id = FxHashMap::default();
    for (index, log) in files.logs.iter().enumerate() {
        let group = *by_id.entry(log.header.recording_id).or_insert(groups.len());
        if group == groups.len() {
            groups.push(Vec::new());
        }
        groups[group].push(index);
    }
    let mut recordings = Recordings::default();
    for group in groups {
        let logs: Vec<_> = group.iter().map(|&index| &files.logs[index]).collect();
        let (recording, context) = assemble_one(files, &logs, origin, options, catalog, caveats)?;
        recordings.push(recording, context, group);
    }
    Ok(recordings)
}

fn assemble_one(
    files: &Files,
    logs: &[&RawLog],
    origin: u64,
    options: &Options,
    catalog: &mut Catalog,
    caveats: &mut Vec<Caveat>,
) -> Result<(Recording, RecordingContext)> {
    let header = &logs[0].header;
    let began = header.start_realtime.get();
    let clock = Clock::new(header, logs.iter().copied().flat_map(clock_pairs), began - origin);
    let (clock, coarse_clock) = coarse::read(files, logs, clock)?;
    let tables = tables::read(files, logs, &clock, catalog, caveats)?;

    let (watched, process_ends) = watched::read(files, logs, &clock, &tables.ids)?;

    let counters = counters::read(files, logs)?;
    if !counters.cover_all {
        let message = "the counters of these dumps or snapshots may overlap, so counts are \
                       lower bounds; the recording's whole log, read alone, has exact ones";
        caveats.push(Caveat::new(CaveatKind::Window, message));
    }
    let has_all_counts =
        counters.cover_all && counters.are_present && counters.missing.uncounted_calls == 0;
    for (number, id) in tables.ids.iter().enumerate().filter(|(_, id)| id.is_shown()) {
        let function = &mut catalog.functions[id.function().get()];
        function.exact &= has_all_counts && !id.is_inexact();
        if number > 0
            && let Some(&calls) = counters.calls.get(number)
        {
            function.calls = function.calls.saturating_add(calls);
        }
    }

    let mode = header.mode().unwrap_or_default();
    let windows = united_windows(logs, &clock);
    let is_whole_run = windows == [clock.at(0)..=NEVER] || mode == Mode::Count;
    let mut paths: Vec<_> = logs.iter().map(|log| files.path(log.input).to_owned()).collect();
    paths.dedup();
    let has_all_buffers = logs.iter().all(|log| !log.lost_buffers && !log.is_running);
    let is_only_unfinished = counters.missing.lost_events == 0
        && logs.iter().all(|log| !log.lost_buffers && log.is_running);
    let read_at = files.began.and_then(|began| {
        began.duration_since(SystemTime::UNIX_EPOCH + Duration::from_nanos(origin)).ok()
    });
    let recording = Recording {
        id: header.recording_id,
        paths,
        host: String::from_utf8_lossy(fdr_core::until_nul(&header.host)).into(),
        mode,
        is_live: logs.iter().any(|log| log.is_live()),
        start_time: SystemTime::UNIX_EPOCH + Duration::from_nanos(began),
        rate: header.rate(),
        coarse_clock,
        min_duration: Nanos(clock.nominal_length(header.min_duration.get())),
        windows: if is_whole_run {
            Vec::new()
        } else {
            windows.iter().map(public_window).collect()
        },
        missing: counters.missing,
        programs: tables.programs,
        objects: tables.objects,
        switches: tables.switches,
        triggers: tables.triggers,
        stacks: tables.stacks,
        shed_calls: tables.shed_calls,
        marked_off: tables.marked_off,
        pending: tables.pending,
        pending_at: tables
            .pending_times
            .into_iter()
            .max_by_key(|time| (time.is_none(), *time))
            .flatten(),
        process_ends,
        watched,
        has_all_switches: logs.iter().all(|log| switch_bytes(log) < SWITCH_BYTES),
        has_all_counts,
        has_counters: counters.are_present,
        has_all_ends: has_all_buffers && counters.missing.lost_events == 0,
        whole_until: if is_only_unfinished { read_at.map(Nanos::from) } else { None },
    };
    let context = RecordingContext {
        ids: tables.ids,
        clock,
        boundaries: Boundaries::new(&narrowed(&windows, options), &recording.switches),
        switches: Arc::new(Switches::new(
            &recording.switches,
            recording.has_all_switches,
            tables.switches_forgotten_until,
        )),
    };
    Ok((recording, context))
}

fn clock_pairs(log: &RawLog) -> impl Iterator<Item = Pair> {
    let (ticks, monotonic) = log.header.last_pair();
    let last = Pair { ticks: ticks.0, monotonic: monotonic.0 };
    let buffers = log.buffers.iter();
    buffers.map(|buffer| Pair { ticks: buffer.ticks, monotonic: buffer.monotonic }).chain([last])
}

fn switch_bytes(log: &RawLog) -> u64 {
    log.tables_of(BlockKind::SWITCH).map(|block| u64::from(block.len)).sum()
}

/// The logs' windows in order, with those joined that touch. One without an end ends at [`NEVER`].
fn united_windows(logs: &[&RawLog], clock: &Clock) -> Vec<RangeInclusive<u64>> {
    let mut windows = Vec::new();
    for log in logs {
        let end = match log.header.window_end.get() {
            u64::MAX => NEVER,
            ticks => clock.at(ticks),
        };
        windows.push((clock.at(log.header.window_start.get()), end));
    }
    windows.sort_unstable();
    let mut united: Vec<RangeInclusive<u64>> = Vec::new();
    for (start, end) in windows {
        match united.last_mut() {
            Some(last) if start <= last.end() + 1 => *last = *last.start()..=end.max(*last.end()),
            _ => united.push(start..=end),
        }
    }
    united
}

fn public_window(window: &RangeInclusive<u64>) -> RangeInclusive<Nanos> {
    let end = if *window.end() == NEVER { u64::MAX } else { *window.end() };
    Nanos(*window.start())..=Nanos(end)
}

/// What the options' times leave of the windows.
fn narrowed(windows: &[RangeInclusive<u64>], options: &Options) -> Vec<RangeInclusive<u64>> {
    let from = options.from.map_or(0, |from| from.0);
    let until = options.until.map_or(NEVER, |until| until.0);
    let cut = windows.iter().map(|window| from.max(*window.start())..=until.min(*window.end()));
    cut.filter(|window| !window.is_empty()).collect()
}
