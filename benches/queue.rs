//! `BufferQueue` beside crossbeam's `ArrayQueue`: `cargo bench -p fdr-benches --bench queue`.
//!
//! One step takes a buffer and releases it. `ArrayQueue` is the baseline only: it spins on a push
//! that is half done, so it cannot serve a signal handler or a forked child.

#[expect(dead_code, reason = "no recording runs here")]
mod compare;

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use compare::time;
use crossbeam_queue::ArrayQueue;
use fdr_core::queue::{BufferQueue, Cursors};

const BUFFERS: u32 = 1024;

/// The time of the slower of two threads that each take `steps` steps.
fn contended(steps: u64, step: impl Fn(u64) -> u64 + Sync) -> Duration {
    // Much longer than it takes a thread to wake, or the best round is one where they never meet.
    const STRETCH: u32 = 20;
    let together = std::sync::Barrier::new(2);
    let run = || {
        together.wait();
        time(steps * u64::from(STRETCH), &step) / STRETCH
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(run);
        run().max(other.join().expect("the other thread panicked"))
    })
}

fn main() {
    let (cursors, cells) =
        (Cursors::default(), Vec::from_iter((0..BUFFERS).map(|_| AtomicU64::new(0))));
    let ours = BufferQueue::new(&cursors, &cells).expect("the size is a power of two");
    let theirs = ArrayQueue::new(BUFFERS as usize);
    for number in 0..BUFFERS {
        ours.release(number);
        theirs.push(number).expect("there is room");
    }
    let ours = |_| ours.acquire().map(|number| ours.release(number)).is_ok().into();
    let theirs = |_| theirs.pop().is_some_and(|number| theirs.push(number).is_ok()).into();
    let best = compare::run(
        "queue",
        [
            ("BufferQueue", &|steps| time(steps, ours)),
            ("ArrayQueue", &|steps| time(steps, theirs)),
            ("BufferQueue, two threads", &|steps| contended(steps, ours)),
            ("ArrayQueue, two threads", &|steps| contended(steps, theirs)),
        ],
    );
    if let Some([ours, theirs, ours_contended, theirs_contended]) = best {
        println!("\nBufferQueue / ArrayQueue               {:.2}", ours / theirs);
        println!("BufferQueue / ArrayQueue, two threads  {:.2}", ours_contended / theirs_contended);
    }
}
