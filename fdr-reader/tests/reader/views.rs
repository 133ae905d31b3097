//! The numbers in each view.

use fdr_core::record::CallKind::{Entry, Exit};
use fdr_core::record::{MetaKind, TaskEnd};
use fdr_core::{Ticks, table};
use fdr_reader::{Argument, Glob, Item, Line, Log, Metric, Nanos, Options, Status};
use zerocopy::IntoBytes;

use crate::support::{Script, folded, log_of, row, thread};

fn select(script: Script, glob: &str) -> Log {
    let mut options = Options::default();
    options.functions.push(Glob::new(glob));
    Log::from_bytes(script.bytes(), &options).unwrap()
}

/// Each line as its depth in dots, its name and its duration.
fn outline(log: &Log, lines: &[Line]) -> Vec<String> {
    let show = |line: &Line| {
        let what = match &line.item {
            Item::Call { function, arguments, .. } if arguments.is_empty() => {
                log.label(*function).into()
            }
            Item::Call { function, arguments, .. } => {
                format!("{}({})", log.label(*function), arguments[0])
            }
            Item::Event { bytes, .. } => String::from_utf8_lossy(bytes).into(),
            Item::Omitted { function, calls, .. } => format!("{}x{calls}", log.label(*function)),
            other => panic!("{other:?}"),
        };
        format!("{}{what} {}", ".".repeat(line.depth), line.duration.0)
    };
    lines.iter().map(show).collect()
}

#[test]
fn percentiles_are_within_one_percent() {
    let mut script = Script::new();
    for step in 1..=1000 {
        script.record(Entry, "f", 0);
        script.time += step * 1000 - 100;
        script.record(Exit, "f", 0);
    }
    let all = row(&script.open(), "f").durations.unwrap();
    assert_eq!((all.min, all.max), (Nanos(1000), Nanos(1_000_000)));
    for (found, expected) in [(all.p50, 501_000), (all.p90, 901_000), (all.p99, 991_000)] {
        assert!(found.0.abs_diff(expected) <= expected / 100, "{found:?}");
    }
}

#[test]
fn a_task_is_one_call_on_however_many_threads() {
    let mut script = Script::new();
    script.flags.insert("get", table::Function::ASYNC);
    script.run("+get@0").thread.metadata(MetaKind::POLL, 2 * 7 + 1, &[]);
    script.run("-get@0").flush();
    (script.thread, script.time) = (thread(1, "worker"), 5000);
    script.run("+get@0").thread.metadata(MetaKind::POLL, 2 * 7, &[]);
    script.run("+parse@32 -parse@32 -get@0");
    let (start, end, busy, polls) = (100.into(), 5400.into(), 400.into(), 2.into());
    let task = TaskEnd { start, end, busy, polls, function: 1.into(), ..TaskEnd::default() };
    script.thread.metadata(MetaKind::TASK_END, 7, task.as_bytes());
    let log = select(script, "get");

    let get = row(&log, "get");
    let tasks = get.tasks.unwrap();
    assert_eq!(
        (get.recorded_calls, get.total, get.durations.unwrap().max),
        (1, Nanos(400), Nanos(5300))
    );
    assert_eq!((tasks.ended, tasks.wall, tasks.busy, tasks.polls), (1, Nanos(5300), Nanos(400), 2));
    let slowest = log.slowest(5).unwrap();
    assert_eq!(slowest.iter().map(|call| call.duration.0).collect::<Vec<_>>(), [5300]);
    assert_eq!(
        outline(&log, &log.subtree(&slowest[0], 10).unwrap()),
        ["get 100", "get 300", ".parse 100"]
    );
}

#[test]
fn tail_has_the_open_stack_with_arguments_from_long_ago() {
    let mut script = Script::new();
    script.run("+main@0 +serve@32").thread.arguments(&[Argument::Signed(-3)]);
    script.run(&"+old@64 -old@64 ".repeat(5000)).run("+last@64 -last@64 +crash@64");
    script.thread.event(&mut script.log, Ticks(script.time + 40), None, b"oh").unwrap();
    let log = script.open();
    let expected = ["main 1000440", ".serve(-3) 1000340", "..last 100", "..crash 40", "...oh 0"];
    for (last, calls) in [(None, 2), (Some(Nanos(200)), 100)] {
        let tail = log.tail(&log.threads()[0], last, calls).unwrap();
        assert_eq!(outline(&log, &tail.lines), expected);
        assert_eq!(tail.is_cut, last.is_none());
    }
}

#[test]
fn a_blocked_thread_stays_in_its_call_while_the_process_runs() {
    let mut script = Script::new();
    script.run("+wait@0").flush();
    script.thread = thread(1, "busy");
    script.run("+f@0 -f@0 +f@0 -f@0");
    assert_eq!(folded(&script.open()), ["f 200", "wait 400"]);
}

#[test]
fn slowest_sums_up_what_it_has_no_room_for() {
    let mut script = Script::new();
    script.run("+main@0").run(&"+handle@32 -handle@32 ".repeat(2000));
    script.run("+handle@32").run(&"+tiny@64 -tiny@64 ".repeat(2000)).run("+disk@64");
    script.time += 900;
    script.run("-disk@64 -handle@32 -main@0");
    let log = select(script, "handle");
    let slowest = log.slowest(2).unwrap();
    assert_eq!(slowest.iter().map(|call| call.duration.0).collect::<Vec<_>>(), [401_200, 100]);
    let lines = log.subtree(&slowest[0], 2).unwrap();
    assert_eq!(outline(&log, &lines), ["handle 401200", ".disk 1000", ".tinyx2000 200000"]);
    assert_eq!(log.subtree(&slowest[0], 10_000).unwrap().len(), 2002);
}

#[test]
fn a_function_filter_roots_stacks_at_it_and_finds_its_neighbours() {
    let mut script = Script::new();
    script.run("+main@0 +f@32 +f@64 +g@96 -g@96 -f@64 -f@32 +g@32 -g@32 -main@0");
    let log = select(script, "f");
    assert_eq!(folded(&log), ["f 200", "f;f 200", "f;f;g 100"]);
    let [f] = &log.neighbours().unwrap()[..] else { panic!() };
    let edges = |edges: &[fdr_reader::Edge]| -> Vec<_> {
        edges
            .iter()
            .map(|edge| (log.label(edge.function.unwrap()), edge.calls, edge.total.0))
            .collect()
    };
    assert_eq!(edges(&f.callers), [("main", 1, 500), ("f", 1, 300)]);
    assert_eq!(edges(&f.callees), [("f", 1, 300), ("g", 1, 100)]);
}

#[test]
fn coverage_tells_not_traced_from_never_ran_and_hides_hidden_functions() {
    let mut script = Script::new();
    script.flags.extend([("off", table::Function::INEXACT), ("own", table::Function::HIDDEN)]);
    script.run("+main@0 -main@0");
    ["idle", "off", "own"].iter().for_each(|name| _ = script.id(name));
    let coverage = script.open().coverage();
    let found: Vec<_> = coverage.files[0].functions.iter().map(|one| one.status()).collect();
    assert_eq!(found, [Status::NeverRan, Status::Ran, Status::NotTraced]);
    assert_eq!(coverage.totals().to_string(), "1 of 3 functions ran (33.3%), 1 not traced");
}

#[test]
fn diff_judges_growth_above_the_noise() {
    let (before, after) =
        (log_of("+f@0 -f@0 +gone@0 -gone@0"), log_of("+f@0 +new@32 -new@32 -f@0"));
    let changes = fdr_reader::diff(&before, &after).unwrap();
    let percents: Vec<_> =
        changes.iter().map(|one| (&*one.name, one.percent(Metric::Total).unwrap())).collect();
    assert_eq!(percents, [("f", 200.0), ("gone", -100.0), ("new", f64::INFINITY)]);
    assert!(changes[0].exceeds(Metric::Total, 199.0, Nanos(200)));
    assert!(!changes[0].exceeds(Metric::Total, 200.0, Nanos(0)));
    assert!(!changes[0].exceeds(Metric::Total, 0.0, Nanos(201)));
}

#[test]
fn times_of_a_function_that_lacks_its_short_calls_are_marked_and_not_judged() {
    let before = log_of("+main@0 +f@32 -f@32 -main@0");
    let mut script = Script::new();
    script.run("+main@0 +f@32").time += 5000;
    script.run("-f@32 -main@0");
    let taken_back = [18, 0, 0, 9].map(u64::to_le);
    script.log.table(fdr_core::block::BlockKind::COUNTERS, &[taken_back.as_bytes()]).unwrap();
    let after = script.open();
    assert!(row(&after, "f").lacks_short_calls && !row(&after, "main").lacks_short_calls);
    let [f, main] = &fdr_reader::diff(&before, &after).unwrap()[..] else { panic!() };
    for metric in [Metric::P50, Metric::P99, Metric::Total] {
        assert!(f.pair(metric).is_none() && main.exceeds(metric, 10.0, Nanos(0)));
    }
    assert_eq!(f.pair(Metric::Calls), Some((1, 10)));
    assert!(Metric::SelfTime.is_whole_in(&before) && !Metric::SelfTime.is_whole_in(&after));
}
