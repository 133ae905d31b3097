//! A thread's state, and the moments at which it changes: the first event, a full buffer, the end of
//! the thread or of the recording, and a `fork`.
//!
//! All of these run with signals blocked, so a handler sees the state before or after. The state is
//! plain TLS with no destructor, so it can be used before `main` and from the last TLS destructor.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use fdr_core::FunctionId;
use fdr_core::buffer::NewBuffer;
use fdr_core::record::{EndReason, stack_base_for};

use super::member::{CLOSED_GATE, Gate, Place};
use super::state::Session;
use super::visit::Visit;
use crate::arch;
use crate::log::ring::{FULL_BUFFER, LiveBuffer};
use crate::log::seats::Seat;
use crate::sys::sys::{self, SignalsBlocked};

/// A thread that has found no place, lane, seat or slot looks again once in this many events.
const BACK_OFF: u32 = 4096;
/// How many seats it then checks for a dead holder.
const CHECKS: usize = 64;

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
pub struct Thread {
    pub gate: Local<&'static Gate>,
    /// The lane. It is never unset, since an event may have passed the gate just before it closed.
    pub counters: Local<*const AtomicU64>,
    pub buffer: Local<&'static LiveBuffer>,
    /// [`Thread::SEALED`], unless the state is [shared](super::sharing) or the program has overwritten it.
    pub seal: Local<u32>,
    pub sharing: super::sharing::Sharing,
    /// Its own address, or zero.
    pub address: Local<usize>,
    /// Without rseq: the stack pointer of the append that is under way.
    pub busy: Local<u64>,
    pub flags: Local<u32>,
    pub min_ticks: Local<u32>,
    /// The length of the buffer after its last payload, which may look like an entry to take back.
    pub payload_end: Local<u32>,
    /// Calls of paused functions until one is sampled.
    pub countdown: Local<i32>,
    /// Events until it looks again for what it has failed to get, in the session with this serial.
    back_off: Local<u32>,
    back_off_in: Local<u64>,
    pub unused_rseq_cs: Local<u64>,
    /// Not zero while the program may have values in vector registers that nobody has saved.
    pub vectors_unsaved: Local<u64>,

    /// The session of `place`. It may have been freed if that is retired.
    session: Local<*const Session>,
    place: Local<Option<&'static Place>>,
    /// The serial of the session that `number` belongs to, and the process that it was given in.
    numbered_in: Local<[u64; 2]>,
    /// The index of its seat plus 1, or zero.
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
        thread.quietly(|| {
            let visit = Visit::begin(thread);
            let place = thread.step_back(EndReason::THREAD_ENDED);
            // Another thread may take the place at once. A `siglongjmp` may have cut a visit short.
            drop(visit);
            if let Some(place) = place {
                place.visits.store(0, Relaxed);
                place.release();
            }
        });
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
    /// No pattern of a memory test.
    pub const SEALED: u32 = 0x5ea1_0fd7;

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

    /// The thread's place, unless a fork has wiped it.
    #[inline]
    pub fn own_place(&self) -> Option<&'static Place> {
        self.place.get().filter(|place| place.is_held_by(self.tid.get()))
    }

    /// The session in which the thread has its place, unless that is retired. Call it during a visit.
    #[inline]
    pub fn session(&self) -> Option<&'static Session> {
        // The closer's barrier orders this with its store.
        let is_retired = self.own_place()?.is_retired.load(Relaxed) != 0;
        // SAFETY: a session is freed only after its places are retired and their visits are over.
        (!is_retired).then(|| unsafe { &*self.session.get() })
    }

    /// The thread's place in `session`, if it has one in this process.
    #[inline]
    pub fn place_in(&self, session: &Session) -> Option<&'static Place> {
        self.session().filter(|&own| std::ptr::eq(own, session)).and(self.place.get())
    }

    fn seat_in(&self, session: &'static Session) -> Option<&'static Seat> {
        self.place_in(session)?;
        session.log.seats().get(self.seat.get().checked_sub(1)? as usize)
    }

    /// The thread's number in `session`, if it has recorded there.
    pub fn number_in(&self, session: &Session) -> Option<u32> {
        (self.numbered_in.get() == [session.serial, session.process().0]).then(|| self.number.get())
    }

    /// Closes the buffer and gives up the seat, if the thread has them. Gives the place, which it
    /// has forgotten and still holds. Call it `quietly`, during a visit.
    fn step_back(&self, reason: EndReason) -> Option<&'static Place> {
        if let Some(session) = self.session()
            && let Some(seat) = self.seat_in(session)
        {
            self.close_buffer(reason);
            session.log.leave_seat(seat);
        }
        let place = self.own_place();
        self.forget_place();
        place
    }

    /// Leaves a session that has been finalized. Call it `quietly`, during a visit.
    pub fn leave(&self, is_at_event: bool) {
        if let Some(place) = self.step_back(EndReason::FINALIZED) {
            // The release that follows publishes it.
            place.was_left_at_event.fetch_or(is_at_event.into(), Relaxed);
            place.release();
        }
    }

    /// Drops the buffer, the seat and the place unclosed: in a forked child they are the parent's.
    pub fn forget_place(&self) {
        self.gate.set(&CLOSED_GATE);
        self.place.set(None);
        self.seat.set(0);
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

    /// Whether the thread should look for something in `session`, and has not failed to get it lately.
    pub fn may_retry_in(&self, session: &Session) -> bool {
        let (serial, events) = (self.back_off_in.get(), self.back_off.get());
        self.back_off.set(events.saturating_sub(1));
        events == 0 || serial != session.serial
    }

    fn note_attempt(&self, session: &Session, has_succeeded: bool) {
        self.back_off_in.set(session.serial);
        self.back_off.set(if has_succeeded { 0 } else { BACK_OFF });
    }

    /// Gets a place in `session`, if the thread has none. Call it `quietly`, during a visit.
    pub fn take_place(&self, session: &'static Session) -> Option<&'static Place> {
        if let Some(place) = self.place_in(session) {
            return Some(place);
        } else if session.is_finalized() {
            return None;
        }
        self.leave(true);
        session.uncover_slot();
        let process = session.process();
        // A child of `vfork` runs on its parent's state. Its own id would make the place look free
        // once it is gone, and so would none, where a sandbox refuses to tell. The main thread's is
        // good for as long as the process is.
        let tid = Some(sys::tid()).filter(|&tid| tid != 0 && sys::pid() == process.pid());
        self.tid.set(tid.unwrap_or(process.pid().max(1)));
        let place = session.places.take(process.pid(), self.tid.get());
        self.note_attempt(session, place.is_some());
        let place = place?;
        self.session.set(session);
        self.place.set(Some(place));
        place.buffer.store(0, Relaxed);
        place.gate.commands.store((&raw const session.log.control().commands).cast_mut(), SeqCst);
        if session.is_finalized() {
            place.gate.close();
        }
        if let Some(&key) = EXIT_KEY.get() {
            // SAFETY: for this key it is one store to the thread's control block.
            unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
        }
        Some(place)
    }

    /// Gets a lane with a count for `function`, and opens the gate. Call it `quietly`, during a visit.
    pub fn join(&self, session: &'static Session, function: FunctionId) {
        let Some(place) = self.take_place(session) else { return };
        // A thread whose late destructors record again is still the same thread.
        if self.number_in(session).is_none() {
            self.numbered_in.set([session.serial, session.process().0]);
            // Only has to be unique.
            self.number.set(session.log.control().threads.fetch_add(1, Relaxed).wrapping_add(1));
            self.sequence.set(0);
            self.next_task.set(0);
        }
        let own_lane = self.take_seat(session).map_or(&place.lane, |seat| &seat.lane);
        let Some(lane) = session.log.lane(own_lane, function) else {
            return self.note_attempt(session, false);
        };
        place.lanes_end.fetch_max(lane.counts.as_ptr_range().end as usize, Relaxed);
        let flags = session.thread_flags | if lane.is_shared { Self::SHARED_COUNTERS } else { 0 };
        self.counters.set(lane.counts.as_ptr());
        self.flags.set(flags);
        self.min_ticks.set(session.min_ticks);

        let ids = lane.counts.len() as u32;
        let ids_if = |allowed: bool| if allowed { ids } else { 0 };
        let counts_only = flags & (Self::COUNT_ONLY | Self::SHARED_COUNTERS) == Self::COUNT_ONLY;
        let plain_exits = flags & !Self::SHARED_COUNTERS == 0 && session.min_ticks == 0;
        place.gate.set_limits([ids_if(flags == 0), ids_if(plain_exits), ids_if(counts_only), ids]);
        if session.is_finalized() {
            place.gate.close();
        }
    }

    /// The thread's seat, which it takes if it has none and one is free. It must have a place.
    fn take_seat(&self, session: &'static Session) -> Option<&'static Seat> {
        if self.seat.get() == 0 {
            let me = session.process().with_tid(self.tid.get());
            self.seat.set(session.log.take_seat(me, session.image)? as u32 + 1);
        }
        self.seat_in(session)
    }

    /// Call it `quietly`, during a visit.
    pub fn set_name(&self, name: &[u8]) {
        self.name.set(fdr_core::nul_padded(name));
        self.refresh_name();
    }

    /// Puts the thread's present name into its buffer.
    fn refresh_name(&self) {
        if self.session().is_some() {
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
        if !self.may_retry_in(session) && (self.seat.get() == 0 || !session.log.has_slots()) {
            return false;
        }
        self.quietly(|| {
            let Some(place) = self.place_in(session) else { return false };
            let Some(_changing) = session.begin_change() else { return false };
            let Some(seat) = self.take_seat(session) else {
                self.note_attempt(session, false);
                self.sequence.set(self.sequence.get().wrapping_add(1));
                return false;
            };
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
                seat: (self.seat.get() - 1).into(),
                name: self.current_name(),
                ..NewBuffer::default()
            };
            let opened = session.log.open_buffer(seat, start, bytes).or_else(|| {
                session.log.evict_the_dead(session.process(), CHECKS);
                session.log.open_buffer(seat, start, bytes)
            });
            // A number that no buffer has tells the reader where events are missing.
            self.sequence.set(self.sequence.get().wrapping_add(1));
            self.note_attempt(session, opened.is_some());
            self.payload_end.set(size_of::<LiveBuffer>() as u32);
            self.buffer.set(opened.unwrap_or(&FULL_BUFFER));
            place.buffer.store(opened.map_or(0, |buffer| &raw const *buffer as usize), Relaxed);
            session.start_budget_period(self);
            opened.is_some()
        })
    }
}
