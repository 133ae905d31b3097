//! The part of a thread's TLS that the machine code reads.
//!
//! It is plain TLS with no constructor and no destructor, so it can be used before `main` and from the
//! last TLS destructor. Only the thread and its signal handlers touch it.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicU64;

use super::buffer::LiveBuffer;
use super::gate::{CLOSED_GATE, Gate};

/// The bytes of TLS that each thread has. They start with an [`AppendState`], and the rest starts as zeros.
pub const TLS_LEN: usize = 240;

/// A field that the thread shares with its signal handlers and with the machine code.
#[repr(transparent)]
pub struct Local<T>(UnsafeCell<T>);

impl<T: Copy> Local<T> {
    #[inline(always)]
    pub fn get(&self) -> T {
        // SAFETY: no other thread has the field, and no reference into it exists.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn set(&self, value: T) {
        // SAFETY: as in `get`.
        unsafe { self.0.get().write_volatile(value) }
    }
}

/// Zeros are a valid value of every field after `seal`.
#[repr(C)]
pub struct AppendState {
    pub gate: Local<&'static Gate>,
    /// It is never unset, since an event may have passed the gate just before that closed.
    pub counters: Local<*const AtomicU64>,
    pub buffer: Local<&'static LiveBuffer>,
    /// [`SEALED`](Self::SEALED), unless another task shares the state or the program has overwritten it.
    pub seal: Local<u32>,
    pub flags: Local<u32>,
    /// Its own address, or zero.
    pub address: Local<usize>,
    /// Without rseq: the stack pointer of the append that is under way.
    pub busy: Local<u64>,
    pub min_ticks: Local<u32>,
    /// The length of the buffer after its last payload, which may look like an entry to take back.
    pub payload_end: Local<u32>,
    /// Calls of paused functions until one is sampled.
    pub countdown: Local<i32>,
    pub(crate) is_inside: Local<bool>,
    /// What `gate` is outside fdr's own code, unless that is the closed one.
    pub own_gate: Local<Option<&'static Gate>>,
    /// Takes the stores to the kernel's `rseq_cs` where there is none.
    pub unused_rseq_cs: Local<u64>,
    /// Not zero while the program may have values in vector registers that nobody has saved.
    pub vectors_unsaved: Local<u64>,
}

impl AppendState {
    /// No pattern of a memory test.
    pub const SEALED: u32 = 0x5ea1_0fd7;

    /// The counters are shared with other threads.
    pub const SHARED_COUNTERS: u32 = 1;
    /// The recording is in `count` mode.
    pub const COUNT_ONLY: u32 = 2;
    /// The clock is not the CPU's counter.
    pub const SLOW_CLOCK: u32 = 4;
    /// The kernel does not restart sequences.
    pub const NO_RSEQ: u32 = 8;
    /// Records get the stamp of a coarse clock.
    pub const COARSE_CLOCK: u32 = 16;

    /// Says that the thread runs fdr's own code, so that the instrumented functions that it calls are
    /// not taken for the program's calls. A program may replace even `memcpy`.
    pub fn enter_recorder(&self) -> Inside<'_> {
        let was_inside = self.is_inside.get();
        self.is_inside.set(true);
        self.gate.set(&CLOSED_GATE);
        Inside { state: self, was_inside }
    }

    #[inline]
    pub fn is_inside(&self) -> bool {
        self.is_inside.get()
    }
}

/// Ends [`AppendState::enter_recorder`] when it is dropped.
pub struct Inside<'a> {
    state: &'a AppendState,
    was_inside: bool,
}

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        if !self.was_inside {
            self.state.gate.set(self.state.own_gate.get().unwrap_or(&CLOSED_GATE));
            self.state.is_inside.set(false);
        }
    }
}
