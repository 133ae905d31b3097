//! Each buffer is a cell that loom checks for unordered access, so handing one buffer to two threads,
//! or handing it over without its last holder's writes, fails the model.

use fdr_core::queue::{BufferQueue, Cursors, Unavailable};
use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::AtomicU64;
use loom::thread;

use crate::model;

struct Pool {
    cursors: Cursors,
    cells: Vec<AtomicU64>,
    buffers: Vec<UnsafeCell<u32>>,
}

impl Pool {
    /// `count` buffers, of which the first `released` are in the queue.
    fn new(count: usize, released: u32) -> Arc<Pool> {
        let pool = Pool {
            cursors: Cursors::default(),
            cells: (0..count).map(|_| AtomicU64::new(0)).collect(),
            buffers: (0..count).map(|_| UnsafeCell::new(0)).collect(),
        };
        for number in 0..released {
            pool.queue().release(number);
        }
        Arc::new(pool)
    }

    fn queue(&self) -> BufferQueue<'_> {
        BufferQueue::new(&self.cursors, &self.cells).unwrap()
    }

    /// Takes a buffer, writes to it and releases it.
    fn cycle(&self) -> Result<(), Unavailable> {
        let number = self.queue().acquire()?;
        // SAFETY: the queue gives a buffer to one thread at a time, which is what loom checks.
        self.buffers[number as usize].with_mut(|uses| unsafe { *uses += 1 });
        self.queue().release(number);
        Ok(())
    }

    fn drain(&self) -> Vec<u32> {
        std::iter::from_fn(|| self.queue().acquire().ok()).collect()
    }
}

fn spawn<T: 'static>(pool: &Arc<Pool>, body: fn(&Pool) -> T) -> thread::JoinHandle<T> {
    let pool = pool.clone();
    thread::spawn(move || body(&pool))
}

#[test]
fn exclusive_and_none_lost_over_laps() {
    for buffers in [1, 2] {
        model(2, move || {
            let pool = Pool::new(buffers, buffers as u32);
            let twice = |pool: &Pool| (0..2).filter(|_| pool.cycle().is_ok()).count() as u32;
            let other = spawn(&pool, twice);
            let cycles = twice(&pool) + other.join().unwrap();
            let mut left = pool.drain();
            left.sort_unstable();
            assert_eq!(left, Vec::from_iter(0..buffers as u32));
            // SAFETY: the other thread has ended.
            let read = |uses: *const u32| unsafe { *uses };
            assert_eq!(cycles, pool.buffers.iter().map(|uses| uses.with(read)).sum());
        });
    }
}

#[test]
fn oldest_first_while_others_release() {
    model(2, || {
        let pool = Pool::new(4, 1);
        let two = spawn(&pool, |pool| [1, 2].map(|number| pool.queue().release(number)));
        let one = spawn(&pool, |pool| pool.queue().release(3));
        assert_eq!(pool.queue().acquire(), Ok(0));
        two.join().unwrap();
        one.join().unwrap();
        let order = pool.drain();
        assert!(
            [[1, 2, 3], [1, 3, 2], [3, 1, 2]].iter().any(|allowed| order == allowed),
            "{order:?}"
        );
    });
}

#[test]
fn nothing_is_handed_out_after_finalization() {
    model(3, || {
        let pool = Pool::new(2, 2);
        let other = spawn(&pool, Pool::cycle);
        pool.queue().finalize();
        assert_eq!(pool.queue().acquire(), Err(Unavailable::Finalized));
        assert_ne!(other.join().unwrap(), Err(Unavailable::Exhausted));
        assert_eq!(pool.queue().available(), 2);
    });
}
