//! The queue against a plain one, and against a thread that stops in the middle of an operation.

#![cfg(not(loom))]

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fdr_core::queue::{BufferQueue, Cursors, Unavailable};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn cells(count: usize) -> Vec<AtomicU64> {
    (0..count).map(|_| AtomicU64::new(0)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn hands_out_the_oldest_released(buffers in 1_u32..20, steps in prop::collection::vec(any::<Option<u8>>(), 0..300)) {
        let (cursors, cells) = (Cursors::default(), cells(buffers.next_power_of_two() as usize));
        let queue = BufferQueue::new(&cursors, &cells).unwrap();
        let (mut held, mut released) = (Vec::from_iter(0..buffers), VecDeque::new());
        for step in steps {
            if let Some(pick) = step.filter(|_| !held.is_empty()) {
                let number = held.swap_remove(usize::from(pick) % held.len());
                queue.release(number);
                released.push_back(number);
            } else {
                let oldest = released.pop_front();
                prop_assert_eq!(queue.acquire(), oldest.ok_or(Unavailable::Exhausted));
                held.extend(oldest);
            }
            prop_assert_eq!(queue.available(), released.len() as u64);
        }
    }
}

/// A release has one intermediate state: its cell is filled and the tail has not moved.
#[test]
fn a_release_that_stops_halfway_blocks_nobody() {
    let (cursors, elsewhere, cells) = (Cursors::default(), Cursors::default(), cells(4));
    BufferQueue::new(&elsewhere, &cells).unwrap().release(3);
    assert_ne!(cells[0].load(Relaxed), 0);

    let queue = BufferQueue::new(&cursors, &cells).unwrap();
    queue.release(1);
    for lap in 0..10 {
        assert_eq!([queue.acquire(), queue.acquire()], [Ok(3), Ok(1)], "lap {lap}");
        queue.release(3);
        queue.release(1);
    }
}

#[test]
fn a_damaged_queue_loses_a_buffer_and_returns() {
    let (cursors, cells) = (Cursors::default(), cells(4));
    cells[0].store(u64::MAX / 2, std::sync::atomic::Ordering::Relaxed);
    let queue = BufferQueue::new(&cursors, &cells).unwrap();
    queue.release(1);
    assert!(queue.acquire().is_err());
}
