//! Async calls: one call is one task, however it is polled and however it ends.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::thread;
use std::time::Duration;

use async_trait::async_trait;
use fdr_reader::{Outcome, Step};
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
