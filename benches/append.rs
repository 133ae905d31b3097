//! What one call of an `#[instrument]` function costs: `cargo bench -p fdr-benches --bench append`.
//!
//! The floor is a function that reads the TSC twice, as any tracer of entries and exits must.

mod compare;

use std::hint::black_box;
use std::pin::{Pin, pin};
use std::sync::Barrier;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use compare::{floor, recording, time};
use fdr_writer::{Mode, instrument};

#[inline(never)]
fn plain(value: u64) -> u64 {
    black_box(value)
}

#[instrument]
#[inline(never)]
fn marked(value: u64) -> u64 {
    black_box(value)
}

#[instrument(args(value))]
#[inline(never)]
fn with_argument(value: u64) -> u64 {
    black_box(value)
}

#[instrument]
async fn task(value: u64) -> u64 {
    black_box(value)
}

async fn plain_task(value: u64) -> u64 {
    black_box(value)
}

#[inline(never)]
fn poll_once(future: Pin<&mut impl Future<Output = u64>>) -> u64 {
    match future.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => unreachable!("the tasks await nothing"),
    }
}

/// The time of the slower of two threads that each make `calls` calls.
fn on_two_threads(calls: u64) -> Duration {
    let ready = Barrier::new(2);
    let work = || {
        marked(0);
        ready.wait();
        time(calls, marked)
    };
    thread::scope(|scope| {
        let other = scope.spawn(work);
        work().max(other.join().expect("the other thread panicked"))
    })
}

fn main() {
    let tasks = |calls| time(calls, |value| poll_once(pin!(task(value))));
    let best = compare::run(
        "append",
        [
            ("plain", &|calls| time(calls, plain)),
            ("floor", &|calls| time(calls, floor)),
            ("off", &|calls| time(calls, marked)),
            ("on", &|calls| recording(Mode::Ring, |calls| time(calls, marked), calls)),
            ("count", &|calls| recording(Mode::Count, |calls| time(calls, marked), calls)),
            ("two threads", &|calls| recording(Mode::Ring, on_two_threads, calls)),
            ("argument", &|calls| recording(Mode::Ring, |calls| time(calls, with_argument), calls)),
            ("async plain", &|calls| time(calls, |value| poll_once(pin!(plain_task(value))))),
            ("async off", &tasks),
            ("async on", &|calls| recording(Mode::Ring, tasks, calls)),
        ],
    );
    if let Some([plain, floor, off, on, count, two_threads, ..]) = best {
        println!("\noff - plain       {:6.2} ns", off - plain);
        println!("on / floor        {:6.2}", on / floor);
        println!("count / floor     {:6.2}", count / floor);
        println!("two threads / on  {:6.2}", two_threads / on);
    }
}
