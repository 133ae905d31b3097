//! The steps of opening. The first pass is made again whenever it finds that it went by too little.

use rustc_hash::FxHashSet;

use super::catalog::Catalog;
use super::contents::Contents;
use super::{caveats, entries, lines, recording, watched};
use crate::error::Result;
use crate::format::Files;
use crate::index::{Exitless, FirstPass, Index, Recordings};
use crate::model::{Call, Caveat, CaveatKind, Function, Options, Thread};
use crate::stack::Visitor;
use crate::symbols;

/// Reads the logs in `files` as one. Also gives what a reader of any query must know.
pub(crate) fn read(files: Files, options: &Options) -> Result<(Contents, Vec<Caveat>)> {
    let (mut contents, of_tables) = build_index(files, options)?;
    if contents.recordings().iter().any(|recording| !recording.has_counters) {
        count_records(&contents.index, &mut contents.functions)?;
    }

    let files = &contents.index.files;
    let mut all = files.caveats.clone();
    for log in &files.logs {
        all.extend_from_slice(&log.caveats);
    }
    all.extend(of_tables);
    all.extend(caveats::describe(&contents));
    let mut seen = FxHashSet::default();
    all.retain(|caveat| seen.insert(caveat.message.clone()));
    Ok((contents, all))
}

fn build_index(mut files: Files, options: &Options) -> Result<(Contents, Vec<Caveat>)> {
    let mut has_rescanned = false;
    loop {
        let starts = files.logs.iter().map(|log| log.header.start_realtime.get());
        let start = starts.min().unwrap_or(0);
        let mut catalog = Catalog::new(files.bytes());
        let mut caveats = Vec::new();
        let mut recordings =
            recording::assemble(&files, start, options, &mut catalog, &mut caveats)?;
        symbols::name_stripped(&mut catalog.functions, options);
        if catalog.functions.iter().any(|function| function.is_left_to_lines) {
            entries::count(
                &mut catalog.functions,
                &lines::read(&files, &recordings)?,
                options,
                &mut caveats,
            );
        }
        let hidden = symbols::select(&mut catalog.functions, options, &mut caveats);
        for id in recordings.contexts.iter_mut().flat_map(|context| &mut context.ids) {
            if id.is_shown() && hidden[id.function().get()] {
                id.hide();
            }
        }
        let mut pass = FirstPass::run(&files, &recordings, &Exitless::default(), options)?;
        if !pass.damaged.is_empty() {
            // A wrong length may have hidden sound blocks; a careful scan finds them.
            if has_rescanned {
                files.discard(&pass.damaged);
            } else {
                files.rescan()?;
                has_rescanned = true;
            }
            continue;
        }
        if !pass.unknown_ids.is_empty() {
            for &(index, id) in &pass.unknown_ids {
                let recording = &mut recordings.all[index];
                catalog.invent(recording.id, &mut recordings.contexts[index].ids, id);
                recording.has_counters = false;
            }
            for function in &mut catalog.functions[hidden.len()..] {
                function.selected = options.functions.is_empty()
                    || options.functions.iter().any(|glob| glob.matches(function.name()));
            }
            let message = "some functions are missing from the log's table; they show as #ID";
            caveats.push(Caveat::new(CaveatKind::Damaged, message));
            pass = FirstPass::run(&files, &recordings, &Exitless::default(), options)?;
        }
        let exitless = std::mem::take(&mut pass.exitless);
        if !exitless.is_empty() {
            pass = FirstPass::run(&files, &recordings, &exitless, options)?;
        }
        if pass.overruns > 0 {
            let message = format!("{} buffers end inside a record", pass.overruns);
            caveats.push(Caveat::new(CaveatKind::Damaged, message));
        }
        let mut index = Index::new(files, recordings, pass, exitless, options.progress.clone());
        for thread in &index.threads.all {
            index.recordings.all[thread.recording].outlast(thread);
        }
        let functions = catalog.functions;
        let schedule = |thread: &Thread| {
            let Recordings { all, contexts, .. } = &index.recordings;
            watched::schedule(
                &all[thread.recording].watched,
                thread,
                &contexts[thread.recording].clock,
            )
        };
        let schedules = index.threads.all.iter().map(schedule).collect();
        return Ok((
            Contents { index, functions, schedules, options: options.clone(), start },
            caveats,
        ));
    }
}

/// Each function's calls that have records.
struct RecordedCalls(Vec<u64>);

impl Visitor for RecordedCalls {
    fn call(&mut self, call: &Call<'_>) {
        self.0[call.frame.function.get()] += u64::from(call.frame.is_counted());
    }
}

/// Raises each count to the calls that have records, for a log whose counters are missing.
fn count_records(index: &Index, functions: &mut [Function]) -> Result<()> {
    let workers = index.replay_all(|| RecordedCalls(vec![0; functions.len()]))?;
    for function in functions {
        let recorded = workers.iter().map(|worker| worker.0[function.index.get()]).sum();
        function.calls = function.calls.max(recorded);
    }
    Ok(())
}
