//! A lock that cannot hang a `fork`, or the child of one.
//!
//! Holding a lock across `fork` puts it in an order with every lock of every other `pthread_atfork`
//! handler, and with those that the forking thread holds: some program will have the opposite order.
//! So a fork holds nothing. It waits for the lock to be free and asks others to keep off, and each of
//! those waits is bounded. If the lock is in use at the moment of the fork all the same, what it
//! guards may be half changed, and the child *abandons* it.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::{process, wait};

const FREE: u32 = 0;
const ABANDONED: u32 = u32::MAX;
/// Set beside the holder's process id while it waits for something else, with nothing half changed.
const RESTING: u32 = 1 << 30;

const NAP: Duration = Duration::from_micros(500);
/// The naps for which a fork waits for a holder that rests, and for one that works.
const WAIT_FOR_RESTING: u32 = 20;
const WAIT_FOR_WORKING: u32 = 2000;
/// The naps for which a thread keeps off a free lock while a fork is under way.
const COURTESY: u32 = 200;

pub struct Lock<T> {
    /// [`FREE`], [`ABANDONED`] or the holder's process id, which tells a child that was forked
    /// without the C library's handlers that the holder is not among its threads.
    state: AtomicU32,
    /// Forks under way. With the exchange of `state`: either the fork sees the holder, or the holder the fork.
    forks: AtomicU32,
    /// Forks so far, and that count when a thread last gave up waiting for one. Only hints.
    generation: AtomicU32,
    given_up_on: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: only the holder has the value.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T>(&'a Lock<T>, PhantomData<&'a mut T>);

/// Not zero, even where a sandbox refuses to tell.
fn this_process() -> u32 {
    process::pid().max(1)
}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Lock {
            state: AtomicU32::new(FREE),
            forks: AtomicU32::new(0),
            generation: AtomicU32::new(0),
            given_up_on: AtomicU32::new(0),
            value: UnsafeCell::new(value),
        }
    }

    fn take(&self, me: u32) -> Result<Guard<'_, T>, u32> {
        // Pairs with the store in `Guard::drop`.
        self.state.compare_exchange(FREE, me, SeqCst, SeqCst).map(|_| Guard(self, PhantomData))
    }

    fn is_wanted_by_fork(&self) -> bool {
        self.forks.load(SeqCst) != 0
            && self.given_up_on.load(Relaxed) != self.generation.load(Relaxed)
    }

    /// Waits for the lock. Nothing if this process has had to abandon it.
    pub fn lock(&self) -> Option<Guard<'_, T>> {
        let me = this_process();
        let mut courtesy = COURTESY;
        loop {
            match self.take(me) {
                Ok(guard) if !self.is_wanted_by_fork() => return Some(guard),
                Ok(guard) if courtesy == 0 => {
                    self.given_up_on.store(self.generation.load(Relaxed), Relaxed);
                    return Some(guard);
                }
                Ok(guard) => {
                    drop(guard);
                    courtesy -= 1;
                    wait::sleep(NAP);
                }
                Err(holder) if holder & !RESTING != me => return None,
                Err(holder) => wait::for_change(&self.state, holder, 100 * NAP),
            }
        }
    }

    /// The lock, if it is free and no fork is under way. Never waits; signal-safe.
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        let guard = self.take(this_process()).ok()?;
        (self.forks.load(SeqCst) == 0).then_some(guard)
    }

    /// Says whether the holder, who calls this, has nothing half changed and may have to wait.
    pub fn set_resting(&self, is_resting: bool) {
        // With the loads in `before_fork` and `in_child`, which see the changes so far.
        if is_resting {
            self.state.fetch_or(RESTING, SeqCst);
        } else {
            self.state.fetch_and(!RESTING, SeqCst);
        }
    }

    /// For the thread that is about to fork.
    pub fn before_fork(&self) {
        self.generation.fetch_add(1, Relaxed);
        self.forks.fetch_add(1, SeqCst);
        let me = this_process();
        let mut rested = 0;
        for _ in 0..WAIT_FOR_WORKING {
            let holder = self.state.load(SeqCst);
            rested = if holder & RESTING == 0 { 0 } else { rested + 1 };
            if holder & !RESTING != me || rested > WAIT_FOR_RESTING {
                return;
            }
            wait::for_change(&self.state, holder, NAP);
        }
    }

    /// For that thread, after the fork.
    pub fn in_parent(&self) {
        // A fork that was under way when the handlers were installed was never counted.
        let _ = self.forks.fetch_update(SeqCst, SeqCst, |forks| forks.checked_sub(1));
    }

    /// For the child, which has one thread.
    pub fn in_child(&self) {
        self.forks.store(0, SeqCst);
        let state = self.state.load(SeqCst);
        let is_whole = state == FREE || state != ABANDONED && state & RESTING != 0;
        self.state.store(if is_whole { FREE } else { ABANDONED }, SeqCst);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: we hold the lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: we hold the lock.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        // Pairs with the exchange in `Lock::take`.
        self.0.state.store(FREE, SeqCst);
        wait::wake(&self.0.state);
    }
}
