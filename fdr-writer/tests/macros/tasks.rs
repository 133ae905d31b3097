//! Async calls: one call is one task, however it is polled and however it ends.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::thread;
use std::time::Duration;

use async_trait::async_trait;
use fdr_reader::{FunctionIndex, Outcome, Step, TriggerCause};
use fdr_writer::instrument;

use crate::support::{Recorded, fail, finish, pend, poll, record, turn};

#[instrument]
fn work() {}

#[instrument]
async fn child(pending: u32) {
    pend(pending).await;
    work();
}

#[instrument(args(id))]
async fn parent(id: u8) -> u8 {
    child(1).await;
    id
}

/// A function's count, and the polls and outcome of each of its tasks.
#[track_caller]
fn summary(log: &Recorded, name: &str) -> (u64, Vec<(u64, Outcome)>) {
    let tasks = log.tasks(name).iter().map(|task| (task.polls, task.outcome)).collect();
    (log.function(name).calls(), tasks)
}

#[test]
fn polls_nest_and_count_as_one_call() {
    let log = record(|| assert_eq!(finish(parent(7)), 7));
    let tails = [";child", "", ";child;work", ";child", ""];
    assert_eq!(log.stacks(), tails.map(|tail| format!("parent[Unsigned(7)]{tail}")));
    assert_eq!(summary(&log, "parent"), (1, vec![(2, Outcome::Ready)]));
    assert!(log.function("parent").is_async() && !log.function("work").is_async());
}

#[test]
fn a_task_that_moves_between_threads_adds_up_its_polls() {
    let log = record(|| {
        let mut future = pin!(child(2));
        for _ in 0..3 {
            thread::scope(|scope| scope.spawn(|| poll(future.as_mut()).is_ready()).join().unwrap());
            thread::sleep(Duration::from_millis(5));
        }
    });
    let [task] = log.tasks("child")[..] else { panic!("not one task") };
    let mut busy = 0;
    log.visit(|step| match step {
        Step::Call(call) if call.frame.poll().is_some_and(|poll| poll.task == task.id) => {
            busy += call.total.0;
        }
        _ => {}
    });
    assert_eq!((log.0.threads().len(), task.polls), (3, 3));
    assert!(task.busy.0.abs_diff(busy) < 20, "{task:?} against {busy}");
    assert!(task.end.0 - task.start.0 > task.busy.0 + 9_000_000, "{task:?}");
}

#[test]
fn a_task_may_be_dropped_unfinished_or_unpolled() {
    let log = record(|| {
        drop(child(0));
        assert!(poll(pin!(child(5))).is_pending());
    });
    assert_eq!(summary(&log, "child"), (1, vec![(1, Outcome::Dropped)]));
}

#[instrument]
async fn explodes() {
    pend(1).await;
    fail();
}

#[test]
fn a_panic_ends_the_task() {
    let log = record(|| drop(catch_unwind(AssertUnwindSafe(|| finish(explodes())))));
    assert_eq!(log.stacks(), ["explodes", "explodes Panicked"]);
    assert_eq!(summary(&log, "explodes"), (1, vec![(2, Outcome::Panicked)]));
}

#[instrument]
fn prepares(pending: u32) -> impl Future<Output = ()> + Send {
    work();
    if pending > 9 {
        fail();
    } else if pending == 0 {
        return pend(0);
    }
    pend(pending)
}

#[instrument]
#[allow(clippy::manual_async_fn, reason = "this form is what is tested")]
fn only_a_block() -> impl Future<Output = ()> {
    async { pend(1).await }
}

#[instrument]
fn boxes(early: bool) -> Pin<Box<dyn Future<Output = ()>>> {
    if early {
        return Box::pin(pend(5));
    }
    Box::pin(async { pend(1).await })
}

#[test]
fn a_function_that_returns_a_future_is_one_call() {
    let log = record(|| {
        finish(prepares(2));
        finish(prepares(0));
        drop(prepares(1));
        assert!(catch_unwind(|| prepares(10)).is_err());
        finish(only_a_block());
        finish(boxes(false));
        finish(boxes(true));
    });
    use Outcome::*;
    let tasks = vec![(3, Ready), (1, Ready), (0, Dropped), (0, Panicked)];
    assert_eq!(summary(&log, "prepares"), (4, tasks));
    assert_eq!(summary(&log, "only_a_block"), (1, vec![(2, Ready)]));
    assert_eq!(summary(&log, "boxes"), (2, vec![(2, Ready)]));
    assert_eq!(log.stacks()[..2], ["prepares;work", "prepares"]);
}

#[instrument]
#[async_trait]
trait Store: Sync {
    async fn get(&self, key: u32) -> Result<u32, Box<dyn std::error::Error>>;
    async fn by_default(&self) -> u32 {
        self.get(1).await.unwrap_or(0)
    }
}

#[async_trait]
#[instrument]
impl Store for () {
    #[instrument(args(key))]
    async fn get(&self, key: u32) -> Result<u32, Box<dyn std::error::Error>> {
        pend(key).await;
        Ok("5".parse()?)
    }
}

#[test]
fn async_trait_methods_are_tasks_in_either_order_of_attributes() {
    let log = record(|| assert_eq!(finish((&() as &dyn Store).by_default()), 5));
    assert_eq!(summary(&log, "Store>::get"), (1, vec![(2, Outcome::Ready)]));
    assert_eq!(summary(&log, "Store::by_default"), (1, vec![(2, Outcome::Ready)]));
    assert_eq!(log.stacks()[..2], ["by_default;get[Unsigned(1)]", "by_default"]);
}

#[test]
fn a_task_that_was_not_timed_throughout_gives_no_times() {
    let turn = turn();
    let [mut while_off, mut in_another, mut interrupted] = [(); 3].map(|()| Box::pin(child(2)));
    assert!(poll(while_off.as_mut()).is_pending());
    turn.record("", || assert!(poll(in_another.as_mut()).is_pending()));
    let log = turn.record("", || {
        assert!(poll(interrupted.as_mut()).is_pending());
        fdr_writer::disable("*::child").unwrap();
        assert!(poll(interrupted.as_mut()).is_pending());
        fdr_writer::enable("*::child").unwrap();
        [while_off, in_another, interrupted].into_iter().for_each(finish);
        finish(child(0));
    });
    assert_eq!(summary(&log, "child"), (2, vec![(1, Outcome::Ready)]));
    let mut numbers = Vec::new();
    log.visit(|step| {
        if let Step::Call(call) = step {
            numbers.extend(call.frame.poll().map(|poll| poll.task));
        }
    });
    let [a, b, _, c, _, _, d] = numbers[..] else { panic!("{numbers:?}") };
    assert_eq!(numbers, [a, b, b, c, c, a, d]);
    assert_eq!(std::collections::BTreeSet::from([a, b, c, d]).len(), 4);
}

#[test]
fn count_mode_counts_a_task_once() {
    let log = turn().record("mode=count", || finish(child(3)));
    assert_eq!(log.function("child").calls(), 1);
}

#[instrument(slow = "3ms")]
async fn waits() {
    tokio::time::sleep(Duration::from_millis(10)).await;
}

#[test]
fn the_limit_of_a_task_is_on_its_wall_time() {
    let directory = tempfile::tempdir().unwrap();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_time().build().unwrap();
    turn().record(&format!("snapshots={}", directory.path().display()), || {
        runtime.block_on(runtime.spawn(waits())).unwrap();
    });
    let log = fdr_reader::Log::open(directory.path()).unwrap();
    let [trigger] = &log.recordings()[0].triggers[..] else { panic!("not one trigger") };
    assert_eq!(log.function(trigger.function.unwrap()).name(), "macros::tasks::waits");
    assert!(trigger.end.0 - trigger.start.0 > 9_000_000);
}

#[test]
fn nested_calls_are_one_task() {
    let log = record(|| _ = finish(parent(1)));
    let ([outer], [inner]) = (&log.tasks("parent")[..], &log.tasks("child")[..]) else { panic!() };
    assert_eq!((outer.root, outer.parent), (outer.id, None));
    assert_eq!((inner.root, inner.parent), (outer.id, Some(outer.id)));
    log.visit(|step| {
        if let Step::Call(call) = step
            && let Some(poll) = call.frame.poll()
        {
            assert_eq!(poll.root, outer.id);
        }
    });
}

#[instrument]
async fn spawns(spawned: &mut Vec<Pin<Box<dyn Future<Output = ()>>>>) {
    spawned.push(Box::pin(child(0)));
    spawned.push(Box::pin(fdr_writer::linked(async { child(1).await })));
    spawned.push(Box::pin(async { child(0).await }));
}

#[test]
fn a_spawned_task_is_linked_to_the_call_that_has_made_or_wrapped_its_future() {
    let log = record(|| {
        let mut spawned = Vec::new();
        finish(spawns(&mut spawned));
        for future in spawned {
            finish(future);
        }
    });
    let spawner = Some(log.tasks("spawns")[0].id);
    let links =
        Vec::from_iter(log.tasks("child").iter().map(|task| (task.root == task.id, task.parent)));
    assert_eq!(links, [(true, spawner), (true, spawner), (true, None)]);
}

#[test]
fn calls_are_pending_until_they_end_whatever_the_ring_has_kept() {
    let mut kept = Vec::new();
    let turn = turn();
    let log = turn.record("", || {
        for id in 0..3000 {
            let mut future = Box::pin(parent(0));
            assert!(poll(future.as_mut()).is_pending());
            match id % 3 {
                0 => kept.push(future),
                1 => _ = finish(future),
                _ => {}
            }
        }
        for _ in 0..300_000 {
            work();
        }
    });
    assert!(log.0.missing().overwritten_events > 0 && log.tasks("parent").is_empty());
    let pending = log.0.pending();
    assert_eq!(pending.len(), 2000);
    for [outer, inner] in pending.as_chunks().0 {
        let names = [outer, inner].map(|call| log.0.function(call.function).name());
        assert_eq!(names, ["macros::tasks::parent", "macros::tasks::child"]);
        assert_eq!((inner.parent, inner.root), (Some(outer.id), outer.id));
        assert!(outer.age() >= inner.age() && outer.waiting_since.is_some());
    }
}

#[instrument]
async fn gathers() {
    for _ in 0..3 {
        parent(0).await;
    }
    let (mut short, mut long) = (pin!(only_a_block()), pin!(prepares(2)));
    let mut is_short_done = false;
    std::future::poll_fn(|context| {
        is_short_done = is_short_done || short.as_mut().poll(context).is_ready();
        long.as_mut().poll(context)
    })
    .await;
}

#[test]
fn each_wait_goes_to_the_innermost_calls_that_were_pending() {
    let log = record(|| {
        let mut future = pin!(gathers());
        while poll(future.as_mut()).is_pending() {
            thread::sleep(Duration::from_millis(20));
        }
    });
    let slowest = &log.0.slowest(1).unwrap()[0];
    let awaits = log.0.explain(slowest).unwrap().awaits.unwrap();
    let names = |stack: &[FunctionIndex]| {
        Vec::from_iter(
            stack.iter().map(|&one| log.0.function(one).name().rsplit("::").next().unwrap()),
        )
        .join(">")
    };
    let gaps = Vec::from_iter(awaits.gaps.iter().filter(|gap| gap.duration.0 > 19_000_000));
    let nested = "gathers>parent>child";
    let stacks = Vec::from_iter(gaps.iter().map(|gap| names(&gap.stack)));
    assert_eq!(stacks, [nested, nested, nested, "gathers>only_a_block", "gathers>prepares"]);
    assert!(awaits.is_whole && !awaits.places.is_empty());
    for place in &awaits.places {
        let (own, calls) = match &*names(&place.stack) {
            "gathers>only_a_block" => (&gaps[3..4], 1),
            "gathers>prepares" => (&gaps[3..], 1),
            other => (&gaps[..3], if other == nested { 3 } else { 0 }),
        };
        assert_eq!(
            (place.time.0, place.calls),
            (own.iter().map(|gap| gap.duration.0).sum(), calls)
        );
    }
}

#[instrument(slow = "1ms")]
async fn hangs() {
    child(u32::MAX).await;
}

#[test]
fn a_call_that_stays_pending_fires_its_trigger() {
    let directory = tempfile::tempdir().unwrap();
    turn().record(&format!("snapshots={}", directory.path().display()), || {
        let mut future = Box::pin(hangs());
        assert!(poll(future.as_mut()).is_pending());
        let has_snapshot = || fdr_reader::Log::open(directory.path()).is_ok();
        assert!((0..6000).any(|_| {
            thread::sleep(Duration::from_millis(10));
            has_snapshot()
        }));
        std::mem::forget(future);
    });
    let log = fdr_reader::Log::open(directory.path()).unwrap();
    let [trigger] = &log.recordings()[0].triggers[..] else { panic!("not one trigger") };
    assert_eq!(trigger.cause, TriggerCause::Hang);
    let slowest = &log.slowest(1).unwrap()[0];
    assert!(slowest.pending.is_some() && slowest.duration.0 > 500_000_000, "{slowest:?}");
    assert_eq!(log.explain(slowest).unwrap().awaits.unwrap().places[0].stack.len(), 2);
}

#[test]
fn a_coarse_clock_gives_the_same_calls_and_tasks() {
    let [precise, coarse] = ["", "clock=coarse"].map(|options| {
        turn().record(options, || {
            for _ in 0..5000 {
                finish(parent(7));
            }
        })
    });
    assert!(
        coarse.stacks() == precise.stacks()
            && summary(&coarse, "child") == summary(&precise, "child")
    );
    assert_eq!(coarse.0.resolution(), Some(fdr_reader::Nanos(1_000_000)));
    assert!(coarse.function("child").is_coarse() && !precise.function("child").is_coarse());
}
