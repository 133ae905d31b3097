//! A lock-free first-in first-out queue of buffer numbers, over memory that processes may share.
//!
//! The queue owns no buffer: whoever takes a number out holds that buffer until putting the number
//! back. Since each of the `n` numbers is in the queue at most once, a ring of `n` cells is never
//! full, and a release needs no reservation that a stopped thread could leave half done: one
//! compare-and-swap both claims a cell and fills it, and anyone may then move the tail past it.
//! This is the "naive circular queue" of Nikolaev's *A Scalable, Portable, and Memory-Efficient
//! Lock-Free FIFO Queue* (2019).
//!
//! Every loop below repeats only because another thread's operation succeeded. Nothing waits,
//! allocates or panics, so all of it may run in a signal handler or after a `fork`.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crossbeam::utils::CachePadded;

use crate::primitive::AtomicU64;

/// The low bits of a cell hold a buffer's number; the rest count the laps that have filled the cell.
const NUMBER_BITS: u32 = 20;
/// Set in the head once the queue is finalized.
const FINALIZED: u64 = 1 << 63;

/// The most buffers that a queue can order.
pub const MAX_BUFFERS: usize = 1 << NUMBER_BITS;

/// The two ends of a queue. All zeros, with cells of all zeros, is an empty queue.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Cursors {
    head: CachePadded<AtomicU64>,
    tail: CachePadded<AtomicU64>,
}

/// Why the queue handed out no buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unavailable {
    /// Every buffer is held. The caller drops its event and counts it.
    Exhausted,
    /// The queue was finalized.
    Finalized,
}

/// Hands out the buffer that was released longest ago.
#[derive(Clone, Copy, Debug)]
pub struct BufferQueue<'a> {
    cursors: &'a Cursors,
    cells: &'a [AtomicU64],
}

impl<'a> BufferQueue<'a> {
    /// A view of a queue with one cell for each buffer, or `None` unless the cells number a power of
    /// two up to [`MAX_BUFFERS`]. A new queue is empty: release each buffer once to fill it.
    #[inline]
    pub fn new(cursors: &'a Cursors, cells: &'a [AtomicU64]) -> Option<Self> {
        (cells.len().is_power_of_two() && cells.len() <= MAX_BUFFERS)
            .then_some(BufferQueue { cursors, cells })
    }

    /// The cell of a position, and the lap count that the cell has once that position is filled.
    #[inline]
    fn cell(&self, position: u64) -> (&AtomicU64, u64) {
        let lap = (position >> self.cells.len().trailing_zeros()).wrapping_add(1);
        (&self.cells[position as usize & (self.cells.len() - 1)], lap << NUMBER_BITS)
    }

    /// Takes the oldest released buffer, which the caller then holds alone.
    #[inline]
    pub fn acquire(&self) -> Result<u32, Unavailable> {
        // Acquire here and below pairs with the exchange of the head at the end of this loop.
        let mut head = self.cursors.head.load(Acquire);
        loop {
            if head & FINALIZED != 0 {
                return Err(Unavailable::Finalized);
            }
            let (cell, lap) = self.cell(head);
            // Pairs with the exchange of the cell in `release`: the last holder's writes are visible.
            let content = cell.load(Acquire);
            let number = content % MAX_BUFFERS as u64;
            if content - number != lap {
                // Either the position is unfilled, or others have lapped a stale head.
                let now = self.cursors.head.load(Acquire);
                if now == head {
                    return Err(Unavailable::Exhausted);
                }
                head = now;
                continue;
            }
            match self.cursors.head.compare_exchange(head, head + 1, AcqRel, Acquire) {
                Ok(_) => return Ok(number as u32),
                Err(now) => head = now,
            }
        }
    }

    /// Puts back a buffer that the caller holds. This works after finalization too.
    ///
    /// A queue that a stray write has damaged loses the buffer, rather than have its caller spin.
    #[inline]
    pub fn release(&self, number: u32) {
        loop {
            // Pairs with the exchange of the tail below, so the cell's previous lap is visible.
            let tail = self.cursors.tail.load(Acquire);
            let (cell, lap) = self.cell(tail);
            // Pairs with the exchange of the cell below, for the helper that moves the tail.
            let content = cell.load(Acquire);
            let its_lap = content >> NUMBER_BITS << NUMBER_BITS;
            let unfilled = its_lap == lap.wrapping_sub(MAX_BUFFERS as u64);
            // Only a stale tail finds a cell in any other lap. This load pairs as the first does.
            if !unfilled && its_lap != lap && self.cursors.tail.load(Acquire) == tail {
                return;
            }
            // Pairs with the load of the cell in `acquire`.
            let ours = unfilled
                && cell.compare_exchange(content, lap | u64::from(number), AcqRel, Acquire).is_ok();
            // The position is filled now, by us or by a thread that may have stopped. Move past it.
            let _ = self.cursors.tail.compare_exchange(tail, tail.wrapping_add(1), AcqRel, Relaxed);
            if ours {
                return;
            }
        }
    }

    /// Makes every later [`acquire`](Self::acquire) fail.
    pub fn finalize(&self) {
        // Pairs with the loads of the head in `acquire`, and fails an exchange that is under way.
        self.cursors.head.fetch_or(FINALIZED, AcqRel);
    }

    /// About how many buffers are in the queue.
    pub fn available(&self) -> u64 {
        // An estimate orders nothing.
        let head = self.cursors.head.load(Relaxed) & !FINALIZED;
        self.cursors.tail.load(Relaxed).saturating_sub(head)
    }
}
