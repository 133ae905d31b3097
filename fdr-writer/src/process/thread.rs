//! A thread's state, and the moments at which it changes: the first event, a full buffer, the end of
//! the thread or of the recording, and a `fork`.
//!
//! All of these run with signals blocked, so a handler sees the state before or after. The state is
//! plain TLS with no destructor, so it can be used before `main` and from the last TLS destructor.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use fdr_core::FunctionId;
use fdr_core::buffer::NewBuffer;
use fdr_core::header::Mode;
use fdr_core::record::{EndReason, stack_base_for};

use super::session::Session;
use super::watch::OpenCalls;
use crate::arch;
use crate::log::ring::{FULL_BUFFER, LiveBuffer};
use crate::log::seats::Seat;
use crate::os::mapping::Shared;
use crate::os::sys::{self, SignalsBlocked};

/// After finding every slot held, a thread looks for dead holders once in this many events.
const BACK_OFF: u32 = 4096;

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

/// Which site words the machine code may serve: those below the limit for their path.
///
/// Gates lie in memory that a `fork` wipes and that finalization can reach. Zeros close the gate, so
/// either sends the thread's next event to Rust, at no cost to any event before it.
#[repr(C)]
pub struct Gate {
    pub entry_limit: AtomicU32,
    pub exit_limit: AtomicU32,
    pub count_limit: AtomicU32,
    pub id_limit: AtomicU32,
}

impl Gate {
    fn set(&self, limits: [u32; 4]) {
        let fields = [&self.entry_limit, &self.exit_limit, &self.count_limit, &self.id_limit];
        // With the flag in `Session::finalize`: a gate opened after that closes it sees the flag.
        fields.into_iter().zip(limits).for_each(|(field, limit)| field.store(limit, SeqCst));
    }

    pub fn close(&self) {
        self.set([0; 4]);
    }
}

pub static CLOSED_GATE: Gate = Gate {
    entry_limit: AtomicU32::new(0),
    exit_limit: AtomicU32::new(0),
    count_limit: AtomicU32::new(0),
    id_limit: AtomicU32::new(0),
};

/// The private half of a seat.
#[repr(C, align(64))]
pub struct Place {
    pub gate: Gate,
    /// The address of the [`Thread`] that has it. Only that thread cares, so it orders nothing.
    holder: AtomicUsize,
    pub open_calls: OpenCalls,
}

// SAFETY: every field is made of atomics.
unsafe impl Shared for Place {}

/// Zeros are a valid value of every field after `buffer`.
#[repr(C)]
pub struct Thread {
    pub gate: Local<&'static Gate>,
    /// The lane. It is never unset, since an event may have passed the gate just before it closed.
    pub counters: Local<*const AtomicU64>,
    pub buffer: Local<&'static LiveBuffer>,
    /// Without rseq: the stack pointer of the append that is under way.
    pub busy: Local<u64>,
    pub flags: Local<u32>,
    pub min_ticks: Local<u32>,
    /// The length of the buffer after its last payload, which may look like an entry to take back.
    pub payload_end: Local<u32>,
    /// Calls of paused functions until one is sampled.
    pub countdown: Local<i32>,
    back_off: Local<u32>,
    pub unused_rseq_cs: Local<u64>,
    /// Not zero while the program may have values in vector registers that nobody has saved.
    pub vectors_unsaved: Local<u64>,

    session: Local<Option<&'static Session>>,
    /// The process that `session` was joined in.
    process: Local<u64>,
    place: Local<Option<&'static Place>>,
    seat: Local<u32>,
    tid: Local<u32>,
    pub number: Local<u32>,
    sequence: Local<u32>,
    pub next_task: Local<u64>,
    /// The thread's CPU time when its buffer began.
    pub buffer_began: Local<u64>,
    name: Local<[u8; 32]>,
    is_inside: Local<bool>,
}

/// Marks the thread as running fdr's own code, so that instrumented functions it calls (a program
/// may replace even `memcpy`) are not taken for the program's calls.
pub struct Inside<'a>(&'a Thread);

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        self.0.gate.set(self.0.place.get().map_or(&CLOSED_GATE, |place| &place.gate));
        self.0.is_inside.set(false);
    }
}

static EXIT_KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();

/// Arranges for threads to give back their buffers when they end.
pub fn watch_exits() {
    extern "C" fn at_exit(_: *mut c_void) {
        let thread = arch::thread();
        thread.quietly(|| thread.leave(EndReason::THREAD_ENDED));
    }
    static TRIED: std::sync::Once = std::sync::Once::new();
    TRIED.call_once(|| {
        let mut key = 0;
        // Past its first 32 keys, glibc allocates when one is set. Without a key, a thread's buffer
        // is given back when another thread takes over its seat.
        // SAFETY: writes `key`; the destructor is safe to call at any time.
        if unsafe { libc::pthread_key_create(&mut key, Some(at_exit)) } == 0 && key < 32 {
            EXIT_KEY.get_or_init(|| key);
        }
    });
}

impl Thread {
    /// The lane is shared with other threads.
    pub const SHARED_COUNTERS: u32 = 1;
    /// The recording is in `count` mode.
    pub const COUNT_ONLY: u32 = 2;
    /// The clock is not the TSC.
    pub const SLOW_CLOCK: u32 = 4;
    /// The kernel does not restart sequences.
    pub const NO_RSEQ: u32 = 8;

    pub fn enter_recorder(&self) -> Inside<'_> {
        self.is_inside.set(true);
        self.gate.set(&CLOSED_GATE);
        Inside(self)
    }

    pub fn is_inside(&self) -> bool {
        self.is_inside.get()
    }

    /// Runs `change` as fdr's own code, with signals blocked. Only here may the recording path call
    /// a library, be it just `memcpy`.
    pub fn quietly<T>(&self, change: impl FnOnce() -> T) -> T {
        arch::with_vectors_saved(|| {
            arch::probe_stack();
            let _blocked = SignalsBlocked::all();
            let _inside = self.enter_recorder();
            change()
        })
    }

    /// The thread's place in `session`, if it has one in this process.
    #[inline]
    pub fn place_in(&self, session: &Session) -> Option<&'static Place> {
        let is_current = self.session.get().is_some_and(|joined| std::ptr::eq(joined, session));
        self.place
            .get()
            .filter(|place| is_current && place.holder.load(Relaxed) == &raw const *self as usize)
    }

    fn seat_in(&self, session: &Session) -> Option<&'static Seat> {
        self.place_in(session).and(session.log.seats().get(self.seat.get() as usize))
    }

    /// The thread's number in `session`, if it has recorded there.
    pub fn number_in(&self, session: &Session) -> Option<u32> {
        let joined = self.session.get().is_some_and(|joined| std::ptr::eq(joined, session));
        (joined && self.process.get() == session.process().0).then(|| self.number.get())
    }

    /// Closes the buffer and gives up the seat, if the thread has them. Call it `quietly`.
    pub fn leave(&self, reason: EndReason) {
        if let Some((session, seat)) =
            self.session.get().and_then(|session| Some((session, self.seat_in(session)?)))
        {
            self.close_buffer(reason);
            if let Some(place) = self.place.get() {
                place.gate.close();
                place.holder.store(0, Relaxed);
            }
            session.log.leave_seat(seat);
        }
        self.forget_place();
    }

    /// Drops the buffer and the seat unclosed: in a forked child they are the parent's.
    pub fn forget_place(&self) {
        self.gate.set(&CLOSED_GATE);
        self.place.set(None);
        self.buffer.set(&FULL_BUFFER);
    }

    /// Whether the thread is in the middle of an append that a signal handler must not disturb.
    pub fn is_interrupted(&self, stack: u64) -> bool {
        // A handler that left by `siglongjmp` has left the mark behind. A running handler is deeper
        // in the stack than what it interrupted, by its signal frame at least, or on another stack.
        const SIGNAL_FRAME: u64 = 512;
        let busy = self.busy.get();
        if busy != 0 && stack + SIGNAL_FRAME > busy && !sys::on_alternate_stack() {
            self.busy.set(0);
        }
        self.busy.get() != 0
    }

    /// Gets a seat, and a lane with a count for `function`, and opens the gate. Call it `quietly`.
    pub fn join(&self, session: &'static Session, function: FunctionId) {
        let Some((seat, place)) =
            self.seat_in(session).zip(self.place.get()).or_else(|| self.sit_down(session))
        else {
            return;
        };
        let Some(lane) = session.log.lane(Some(seat), function) else { return };
        let flags = session.thread_flags | if lane.is_shared { Self::SHARED_COUNTERS } else { 0 };
        self.counters.set(lane.counts.as_ptr());
        self.flags.set(flags);
        self.min_ticks.set(session.min_ticks);

        let ids = lane.counts.len() as u32;
        let ids_if = |allowed: bool| if allowed { ids } else { 0 };
        let counts_only = flags & (Self::COUNT_ONLY | Self::SHARED_COUNTERS) == Self::COUNT_ONLY;
        let plain_exits = flags & !Self::SHARED_COUNTERS == 0 && session.min_ticks == 0;
        place.gate.set([ids_if(flags == 0), ids_if(plain_exits), ids_if(counts_only), ids]);
        if session.is_finalized() {
            place.gate.close();
        }
    }

    fn sit_down(&self, session: &'static Session) -> Option<(&'static Seat, &'static Place)> {
        self.leave(EndReason::FINALIZED);
        let process = session.process();
        // A thread whose late destructors record again is still the same thread.
        if self.number_in(session).is_none() {
            self.session.set(Some(session));
            self.process.set(process.0);
            // Only has to be unique.
            self.number.set(session.log.control.threads.fetch_add(1, Relaxed).wrapping_add(1));
            self.sequence.set(0);
            self.next_task.set(0);
            self.back_off.set(0);
        }
        // A child of `vfork` runs on its parent's state. Its own id would make the seat look free
        // once it is gone; the main thread's is good for as long as the process is.
        self.tid.set(if sys::pid() == process.pid() { sys::tid() } else { process.pid() });
        let index = session.log.take_seat(process.with_tid(self.tid.get()), session.image)?;
        let (seat, place) = (session.log.seats().get(index)?, session.place(index)?);
        place.holder.store(&raw const *self as usize, Relaxed);
        place.open_calls.clear();
        self.seat.set(index as u32);
        self.place.set(Some(place));
        if let Some(&key) = EXIT_KEY.get() {
            // SAFETY: for this key it is one store to the thread's control block.
            unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
        }
        Some((seat, place))
    }

    pub fn set_name(&self, name: &[u8]) {
        self.name.set(fdr_core::nul_padded(name));
        self.refresh_name();
    }

    /// Puts the thread's present name into its buffer.
    pub fn refresh_name(&self) {
        if self.session.get().is_some_and(|session| self.place_in(session).is_some()) {
            self.buffer.get().rename(&self.current_name());
        }
    }

    fn current_name(&self) -> [u8; 32] {
        Some(self.name.get()).filter(|name| name[0] != 0).unwrap_or_else(sys::thread_name)
    }

    fn close_buffer(&self, reason: EndReason) {
        // After a full buffer, the next one has the name.
        if reason != EndReason::FULL {
            self.refresh_name();
        }
        self.buffer.get().close(reason);
        self.buffer.set(&FULL_BUFFER);
    }

    /// Swaps the buffer for one with room for `bytes`. Says whether the thread got one.
    pub fn next_buffer(&self, session: &'static Session, stack: u64, bytes: usize) -> bool {
        let back_off = self.back_off.get();
        self.back_off.set(back_off.saturating_sub(1));
        if back_off > 0 && !session.log.has_slots() {
            return false;
        }
        self.quietly(|| {
            let Some(seat) = self.seat_in(session).filter(|_| session.log.mode != Mode::Count)
            else {
                return false;
            };
            let Some(_changing) = session.begin_change() else { return false };
            // A signal handler may have been here since the caller looked.
            let buffer = self.buffer.get();
            if buffer.has_room(bytes) {
                return true;
            }
            session.charge_budget(self, buffer);
            self.close_buffer(EndReason::FULL);
            let start = NewBuffer {
                stack_base: stack_base_for(stack).into(),
                thread: self.number.get().into(),
                sequence: self.sequence.get().into(),
                pid: session.process().pid().into(),
                tid: self.tid.get().into(),
                program: session.program.into(),
                seat: self.seat.get().into(),
                name: self.current_name(),
                ..NewBuffer::default()
            };
            let opened = session.log.open_buffer(seat, start, bytes).or_else(|| {
                session.log.evict_the_dead(session.process());
                session.log.open_buffer(seat, start, bytes)
            });
            // A number that no buffer has tells the reader where events are missing.
            self.sequence.set(self.sequence.get().wrapping_add(1));
            self.back_off.set(if opened.is_some() { 0 } else { BACK_OFF });
            self.payload_end.set(size_of::<LiveBuffer>() as u32);
            self.buffer.set(opened.unwrap_or(&FULL_BUFFER));
            session.start_budget_period(self);
            opened.is_some()
        })
    }
}
