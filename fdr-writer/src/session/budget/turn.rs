//! A large value that starts as zeros, and that threads take turns at. Nobody waits for a turn.

use std::io;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use zerocopy::FromBytes;

use crate::sys::mapping::Mapping;

pub struct Turns<T> {
    mapping: Mapping,
    /// The id of the process in which a thread has the turn, or zero.
    holder: AtomicU32,
    value: PhantomData<fn() -> T>,
}

impl<T: FromBytes + Send> Turns<T> {
    pub fn new() -> io::Result<Self> {
        let mapping = Mapping::private(size_of::<T>())?;
        Ok(Turns { mapping, holder: AtomicU32::new(0), value: PhantomData })
    }

    /// Runs `work`, unless another thread has the turn. `pid` is the caller's process: a forked child takes the
    /// turn from a thread that it does not have, and finds the value as that has left it. Signal-safe.
    pub fn try_with<R>(&self, pid: u32, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let take = |holder| (holder != pid.max(1)).then_some(pid.max(1));
        // Pairs with the store below.
        self.holder.fetch_update(Acquire, Relaxed, take).ok()?;
        // SAFETY: the mapping is aligned to a page and large enough, any bytes are a `T`, and the turn is ours.
        let result = work(unsafe { &mut *(self.mapping.addresses().start as *mut T) });
        self.holder.store(0, Release);
        Some(result)
    }
}
