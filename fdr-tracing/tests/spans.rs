//! What the layer records, read back by the reader.

#![cfg(recorder)]

use std::panic::catch_unwind;
use std::sync::{Barrier, Mutex, MutexGuard, Once, PoisonError};
use std::task::{Context, Waker};
use std::thread;

use fdr_reader::{Ending, Frame, Log, Outcome, Step, Task};
use fdr_writer::{Options, Recorder, instrument};
use tracing::{Instrument, Level, Span, info, info_span};
use tracing_subscriber::prelude::*;

/// The right to use the subscriber, which is the process's.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    static SET_UP: Once = Once::new();
    SET_UP.call_once(|| tracing_subscriber::registry().with(fdr_tracing::layer()).init());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn record(options: &str, work: impl FnOnce()) -> Log {
    let _turn = turn();
    let recorder = Recorder::init(options.parse::<Options>().unwrap().size(4 << 20)).unwrap();
    work();
    let mut bytes = Vec::new();
    recorder.finalize().flush_to_writer(&mut bytes).unwrap();
    Log::from_bytes(bytes, &fdr_reader::Options::default()).unwrap()
}

fn visit(log: &Log, mut visit: impl FnMut(Step<'_>)) {
    let walked = log.walk(|_, step| {
        visit(step);
        Ok(())
    });
    walked.unwrap();
}

/// Each call and event as it ends, with its stack.
fn stacks(log: &Log) -> Vec<String> {
    let name = |frame: &Frame| log.function(frame.function()).name().replace("spans::", "");
    let mut stacks = Vec::new();
    visit(log, |step| {
        let (callers, last) = match step {
            Step::Call(call) => {
                let values =
                    String::from_iter(call.frame.values().map(|value| format!(" {value}")));
                let ending = if call.ending == Ending::Returned { "" } else { call.ending.name() };
                (call.callers, format!("{}{values} {ending}", name(call.frame)).trim_end().into())
            }
            Step::Event(event) => (event.callers, String::from_utf8_lossy(event.bytes).into()),
            _ => return,
        };
        stacks.push(Vec::from_iter(callers.iter().map(name).chain([last])).join(";"));
    });
    stacks
}

fn tasks(log: &Log, name: &str) -> Vec<Task> {
    let mut tasks = Vec::new();
    visit(log, |step| match step {
        Step::Task(task) if log.function(task.function).name().ends_with(name) => tasks.push(task),
        _ => {}
    });
    tasks
}

fn calls(log: &Log, name: &str) -> u64 {
    log.functions()
        .iter()
        .filter(|function| function.name().ends_with(name))
        .map(|function| function.calls())
        .sum()
}

#[instrument]
fn work() {}

#[instrument]
fn serve() {
    let span = info_span!("request", id = 7, path = "/a", share = 0.5, peer = ?Some(1), status = tracing::field::Empty);
    let _entered = span.enter();
    work();
    info!(rows = 3, table = "users", "found {}", "some");
    span.record("status", 200);
    info_span!("inner").in_scope(work);
}

#[test]
fn spans_fields_events_and_macro_functions_make_one_tree() {
    let log = record("", serve);
    let expected = [
        "serve;request;work",
        r#"serve;request;INFO spans: found some rows=3 table="users""#,
        "serve;request;spans::request: status=200",
        "serve;request;inner;work",
        "serve;request;inner",
        r#"serve;request 7 "/a" 0.5 Some(1) ?"#,
        "serve",
    ];
    assert_eq!(stacks(&log), expected);
    let ([request], [inner]) = (&tasks(&log, "request")[..], &tasks(&log, "inner")[..]) else {
        panic!()
    };
    assert_eq!((request.polls, inner.root, inner.parent), (1, request.id, Some(request.id)));
    assert!(log.pending().is_empty());
}

#[test]
fn globs_choose_spans_and_events() {
    let log = record("skip=spans::request skip=*{event}", serve);
    assert_eq!(stacks(&log), ["serve;work", "serve;inner;work", "serve;inner", "serve"]);
    let log = record("mode=count", serve);
    assert_eq!(["request", "inner"].map(|name| calls(&log, name)), [1, 1]);
}

#[test]
fn nothing_is_turned_on_while_nothing_records() {
    let _turn = turn();
    assert!(!tracing::enabled!(Level::ERROR) && info_span!("idle").is_disabled());
}

#[instrument]
fn begins() -> tracing::span::EnteredSpan {
    info_span!("outlives").entered()
}

#[instrument]
fn ends(span: tracing::span::EnteredSpan) {
    drop(span);
    work();
}

#[test]
fn spans_may_end_in_any_order_and_in_any_function() {
    let log = record("", || {
        let (first, second) = (info_span!("first").entered(), info_span!("second").entered());
        drop(first);
        work();
        drop(second);
        let span = begins();
        work();
        ends(span);
    });
    let expected = [
        "first",
        "second;work",
        "second",
        "begins",
        "outlives;work",
        "outlives",
        "ends;work",
        "ends",
    ];
    assert_eq!(stacks(&log), expected);
}

#[test]
fn spans_of_one_callsite_keep_their_own_ends() {
    let log = record("", || {
        let [first, second] = [1, 2].map(|id| info_span!("same", id).entered());
        drop(first);
        work();
        drop(second);
    });
    let mut around_work = Vec::new();
    visit(&log, |step| match step {
        Step::Call(call) if call.frame.poll().is_none() => {
            around_work.extend(call.callers.iter().map(|one| one.poll().unwrap().task))
        }
        _ => {}
    });
    assert_eq!(around_work, [tasks(&log, "same").iter().max_by_key(|task| task.start).unwrap().id]);
    assert_eq!(calls(&log, "same"), 2);
}

fn descend(depth: u32) {
    let _entered = info_span!("level").entered();
    if depth > 1 {
        descend(depth - 1);
    }
}

#[test]
fn deep_recursion_is_whole() {
    let log = record("", || descend(300));
    let stacks = stacks(&log);
    assert_eq!(
        Vec::from_iter(stacks.iter().map(|stack| stack.split(';').count())),
        Vec::from_iter((1..=300).rev())
    );
    assert_eq!(tasks(&log, "level").len(), 300);
}

#[test]
fn a_span_on_several_threads_at_once_is_one_call() {
    let log = record("", || {
        let (span, start) = (info_span!("shared"), Barrier::new(4));
        span.in_scope(|| span.in_scope(work));
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    start.wait();
                    for _ in 0..2000 {
                        span.in_scope(work);
                    }
                });
            }
        });
    });
    let [task] = tasks(&log, "shared")[..] else { panic!("not one call") };
    assert_eq!((calls(&log, "shared"), task.polls), (1, 8002));
    assert!(task.busy.0 <= task.end.0 - task.start.0 + 10, "{task:?}");
    assert_eq!(stacks(&log).iter().filter(|stack| *stack == "shared;work").count(), 8000);
    assert!(log.pending().is_empty());
}

#[test]
fn a_future_that_waits_is_pending_with_its_chain_and_its_spawner() {
    let mut kept = None;
    let log = record("", || {
        let waits = async { std::future::pending::<()>().instrument(info_span!("fetch")).await };
        let accept = info_span!("accept");
        let mut future = Box::pin(accept.in_scope(|| waits.instrument(info_span!("handle"))));
        assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        kept = Some(future);
    });
    let [accept, handle, fetch] = log.pending()[..] else { panic!("{:?}", log.pending()) };
    assert_eq!(log.function(fetch.function).name(), "spans::fetch");
    assert_eq!((handle.root, handle.parent), (handle.id, Some(accept.id)));
    assert_eq!((fetch.root, fetch.parent), (handle.id, Some(handle.id)));
    let is_held = |call| log.explain(call).unwrap().awaits.unwrap().may_be_held_open;
    assert_eq!(Vec::from_iter(log.slowest(3).unwrap().iter().map(is_held)), [true, false, false]);
    let _turn = turn();
    drop(kept);
}

#[test]
fn a_panic_marks_the_span_and_one_that_is_never_entered_is_no_call() {
    let log = record("", || {
        let _unused: Span = info_span!("unused");
        assert!(
            catch_unwind(
                || info_span!("fails").in_scope(|| std::panic::resume_unwind(Box::new(())))
            )
            .is_err()
        );
    });
    assert_eq!(stacks(&log), ["fails panicked"]);
    assert_eq!((tasks(&log, "fails")[0].outcome, calls(&log, "unused")), (Outcome::Panicked, 0));
}

#[test]
fn a_slow_span_fires_its_trigger() {
    let directory = tempfile::tempdir().unwrap();
    record(&format!("slow=spans::nap>1ms snapshots={}", directory.path().display()), || {
        info_span!("nap").in_scope(|| thread::sleep(std::time::Duration::from_millis(5)));
    });
    let log = Log::open(directory.path()).unwrap();
    assert_eq!(log.function(log.slowest(1).unwrap()[0].function).name(), "spans::nap");
}

#[test]
fn the_budget_turns_off_hot_spans_and_events() {
    let log = record("budget=2%", || {
        for _ in 0..200_000 {
            info_span!("hot").in_scope(|| info!("again"));
        }
    });
    assert!(calls(&log, "hot") < 100_000);
    assert!(log.events() + log.missing().overwritten_events < 150_000);
}
