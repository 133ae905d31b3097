//! Views and exports of a very deep stack, as after a stack overflow.

use fdr_core::record::CallKind;
use fdr_core::{FunctionId, TickRate, Ticks};
use fdr_reader::write::{self, FunctionEntry, LogWriter, ObjectEntry, ThreadWriter};

use crate::support::Dir;

/// A directory with `run.fdr`: `main` runs for 50 ms, and first calls `down`, which recurses.
///
/// There is an event at the bottom, `depth` frames from the top. If it `dies`, the log ends there.
pub fn recursion(depth: u64, dies: bool) -> Dir {
    let header = write::header([1; 16], TickRate::per_second(1_000_000_000));
    let mut log = LogWriter::new(Vec::new(), header).unwrap();
    log.object(&ObjectEntry::default(), &["main", "down"].map(FunctionEntry::named)).unwrap();
    log.counters(&[1, depth - 1]).unwrap();
    let mut thread = ThreadWriter::new(Default::default());
    let function = |level| FunctionId(if level == 0 { 1 } else { 2 });
    let stack = |level| (1 << 40) - 32 * level;
    for level in 0..depth {
        let time = Ticks(20 * level);
        thread.call(&mut log, CallKind::Entry, function(level), time, stack(level)).unwrap();
    }
    thread.event(&mut log, Ticks(20 * depth), None, b"bottom").unwrap();
    if !dies {
        for level in (0..depth).rev() {
            let time = Ticks(if level == 0 { 50_000_000 } else { 20 * (2 * depth - level) });
            thread.call(&mut log, CallKind::Exit, function(level), time, stack(level)).unwrap();
        }
    }
    thread.flush(&mut log).unwrap();
    let dir = Dir::new();
    dir.write("run.fdr", log.finish().unwrap());
    dir
}

/// Runs `fdr` with about 150 MB for its data, which includes the stacks of its threads.
fn within_memory(arguments: &str) -> String {
    format!("ulimit -d 150000; RAYON_NUM_THREADS=2 fdr {arguments}")
}

#[test]
fn json_has_every_frame_without_holding_them_all() {
    const DEPTH: usize = 50_000;
    let dir = recursion(DEPTH as u64, true);
    for (view, rows, lines) in
        [("tail run.fdr", "threads", "calls"), ("slowest run.fdr main", "calls", "subtree")]
    {
        let json = dir.sh(&within_memory(&format!("{view} --format json"))).ok().json();
        let lines = json[rows][0][lines].as_array().unwrap();
        assert_eq!(lines.len(), DEPTH + 1, "{view}");
        assert_eq!(lines[DEPTH - 1]["ending"], "open");
        assert_eq!(
            (&lines[DEPTH]["depth"], &lines[DEPTH]["text"]),
            (&DEPTH.into(), &"bottom".into())
        );
    }
}

#[test]
fn no_view_or_export_grows_faster_than_the_stack() {
    const DEPTH: u64 = 50_000;
    let dir = recursion(DEPTH, true);
    let views = [
        "tail run.fdr",
        "slowest run.fdr down --top 2",
        "report run.fdr --tree",
        "report run.fdr --callers down",
    ];
    let formats =
        ["folded", "flamegraph", "perfetto", "chrome", "pprof", "firefox", "parquet", "xray"];
    let exports = formats.map(|format| format!("convert run.fdr --to {format}"));
    for command in views.into_iter().chain(exports.iter().map(String::as_str)) {
        dir.sh(&within_memory(&format!("{command} -o out"))).ok();
        let bytes = dir.path("out").metadata().unwrap().len();
        assert!((1..20 * DEPTH).contains(&bytes), "{command}: {bytes}");
    }
}
