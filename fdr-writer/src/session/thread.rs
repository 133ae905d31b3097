//! A thread's part in a session, and the moments at which it changes: the first event, a full buffer, the
//! end of the thread or of the recording, and a `fork`.
//!
//! A thread comes to hold, in this order, a member of the session, a seat in the log with its counters, and
//! a buffer. It goes on counting without the later ones. Each change is made in a critical section, so a
//! signal handler sees the state before or after, and during a visit, which keeps the session there.

use std::ops::Deref;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::buffer::NewBuffer;
use fdr_core::record::{EndReason, stack_base_for};
use fdr_core::seats::Seat;
use fdr_core::watched::ForkPoint;
use fdr_core::{FunctionId, Nanos};

use super::member::Member;
use super::sharing::{SHARED, Sharing};
use super::state::Session;
use super::{budgeting, stamping};

use crate::append::buffer::{FULL_BUFFER, HEADER_LEN};
use crate::append::gate::{CLOSED_GATE, FastPaths};
use crate::append::state::{AppendState, Local, TLS_LEN};
use crate::arch;
use crate::sys::{self, critical_section};

/// A thread that has found no member, counters, seat or slot looks again once in this many events.
const BACK_OFF: u32 = 4096;
/// How many seats it then checks for a dead holder.
const CHECKS: usize = 64;
/// Numbers for async calls are taken from the log this many at a time.
const CALL_NUMBERS: u64 = 1024;

/// A key whose destructor ends the thread's membership, and which can be set without allocating.
pub(super) static EXIT_KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();

/// All of a thread's TLS. Zeros are a valid value of every field after the first.
#[repr(C)]
pub struct Thread {
    append: AppendState,
    sharing: Sharing,
    tid: Local<u32>,
    member: Local<Option<&'static Member>>,
    /// The session of `member`. It may have been freed if that is retired.
    session: Local<*const Session>,
    /// The index of its seat plus 1, or zero.
    seat: Local<u32>,
    /// Events until it looks again for what it has failed to get, in the session with this serial.
    back_off: Local<u32>,
    back_off_in: Local<u64>,
    /// The serial of the session that `number` belongs to, and the process that it was given in.
    numbered_in: Local<[u64; 2]>,
    number: Local<u32>,
    sequence: Local<u32>,
    next_call_number: Local<u64>,
    /// By the budget's clock.
    buffer_began: Local<Nanos>,
    name: Local<[u8; 32]>,
    /// The serial of the session, the thread's number and its place there, when it last called `fork`.
    fork_point: Local<(u64, u32, [u32; 2])>,
    /// Whether it is the copy that this made, and has yet to say so.
    is_forked: Local<bool>,
    /// Whether no call that begins inside the recorder can be a signal handler's.
    pub(super) takes_no_signal: Local<bool>,
    /// Whether its panic has fired a trigger on the way to the panic hook.
    pub(super) has_fired_for_panic: Local<bool>,
}

const _: () = assert!(size_of::<Thread>() <= TLS_LEN);

impl Deref for Thread {
    type Target = AppendState;

    #[inline(always)]
    fn deref(&self) -> &AppendState {
        &self.append
    }
}

impl Thread {
    /// The state on the caller's TLS, which may be another task's or overwritten.
    #[inline(always)]
    pub fn unchecked() -> &'static Thread {
        let address = std::ptr::from_ref(arch::append_state()).addr();
        // SAFETY: a `Thread` starts with that state, fits the TLS, and is valid with zeros after it.
        unsafe { &*std::ptr::with_exposed_provenance(address) }
    }

    /// The calling thread's state, unless the caller may not use it.
    #[inline(always)]
    pub fn of_caller() -> Option<&'static Thread> {
        match arch::seal() {
            AppendState::SEALED => Some(Thread::unchecked()),
            SHARED => {
                let thread = Thread::unchecked();
                thread.sharing.is_owner_calling(thread).then_some(thread)
            }
            _ => None,
        }
    }

    /// The same, unless it is shared at all.
    #[inline(always)]
    pub(super) fn if_sealed() -> Option<&'static Thread> {
        (arch::seal() == AppendState::SEALED).then(Thread::unchecked)
    }

    /// The state of another thread, unless that has overwritten or shared it.
    ///
    /// # Safety
    ///
    /// The pointer must be that of a thread of the C library, which stands still while the result lives. The
    /// state must be in static TLS.
    pub unsafe fn of_other<'a>(thread_pointer: usize) -> Option<&'a Thread> {
        let address = thread_pointer.wrapping_add_signed(arch::state_offset());
        // SAFETY: the caller's promise. Static TLS lies at the same offset in every thread.
        let thread: &Thread = unsafe { &*std::ptr::with_exposed_provenance(address) };
        (thread.seal.get() == AppendState::SEALED).then_some(thread)
    }

    /// Runs `clone`, which makes a task that shares the calling thread's TLS and gives its id or less than 1.
    pub fn share_tls(clone: impl FnOnce() -> i32) -> i32 {
        let thread = Thread::unchecked();
        thread.sharing.begin(thread, clone)
    }

    /// Makes the calling thread, which takes no signal, the recorder's own for good.
    pub fn dedicate() {
        let thread = Thread::unchecked();
        thread.takes_no_signal.set(true);
        std::mem::forget(thread.enter_recorder());
    }

    /// Its id, once it is a member.
    pub fn id(&self) -> u32 {
        self.tid.get()
    }

    /// The thread's member, unless a fork has wiped it.
    #[inline]
    pub fn member(&self) -> Option<&'static Member> {
        self.member.get().filter(|member| member.is_held_by(self.tid.get()))
    }

    /// The session that the thread is a member of, unless that is retired. Call it during a visit.
    #[inline]
    pub(super) fn session(&self) -> Option<&'static Session> {
        // The barrier in `reclaim::is_visited` orders this with its store.
        if self.member()?.is_retired.load(Relaxed) != 0 {
            return None;
        }
        // SAFETY: a session is freed only after its members are retired and their visits are over.
        Some(unsafe { &*self.session.get() })
    }

    /// The thread's member in `session`, if it has one in this process.
    #[inline]
    pub fn member_of(&self, session: &Session) -> Option<&'static Member> {
        if std::ptr::eq(self.session()?, session) { self.member.get() } else { None }
    }

    pub(super) fn seat_in(&self, session: &'static Session) -> Option<&'static Seat> {
        self.member_of(session)?;
        session.log.seats().table().get(self.seat.get().checked_sub(1)? as usize)
    }

    /// The thread's number in `session`, if it has recorded there.
    pub fn number_in(&self, session: &Session) -> Option<u32> {
        (self.numbered_in.get() == [session.serial, session.process().0]).then(|| self.number.get())
    }

    /// A number for an async call that is unique in `session`, which the thread has joined.
    pub(super) fn take_call_number(&self, session: &Session) -> u64 {
        self.try_call_number().unwrap_or_else(|| {
            // Only has to be unique.
            let first =
                session.log.control().tasks.fetch_add(CALL_NUMBERS, Relaxed).wrapping_add(1);
            self.next_call_number.set(first.wrapping_add(1));
            first
        })
    }

    /// The same, unless the thread has to ask the log for more.
    #[inline(always)]
    pub(super) fn try_call_number(&self) -> Option<u64> {
        let number = self.next_call_number.get();
        if number.is_multiple_of(CALL_NUMBERS) {
            return None;
        }
        self.next_call_number.set(number.wrapping_add(1));
        Some(number)
    }

    /// The thread's number, and the sequence number of its buffer.
    pub(super) fn buffer_place(&self) -> [u32; 2] {
        [self.number.get(), self.sequence.get().wrapping_sub(1)]
    }

    /// Whether the thread is in the middle of an append that a signal handler must not disturb.
    pub fn is_interrupted(&self, stack: u64) -> bool {
        // A handler that left by `siglongjmp` has left `busy` set. A running handler is deeper in the
        // stack than what it interrupted, by its signal frame at least, or on another stack.
        const SIGNAL_FRAME: u64 = 512;
        let busy = self.busy.get();
        if busy != 0 && stack + SIGNAL_FRAME > busy && !sys::on_alternate_stack() {
            self.busy.set(0);
        }
        self.busy.get() != 0
    }

    /// Whether the thread should look for something in `session`, and has not failed to get it lately.
    pub(super) fn may_retry_in(&self, session: &Session) -> bool {
        let events = self.back_off.get();
        self.back_off.set(events.saturating_sub(1));
        events == 0 || self.back_off_in.get() != session.serial
    }

    fn note_attempt(&self, session: &Session, has_succeeded: bool) {
        self.back_off_in.set(session.serial);
        self.back_off.set(if has_succeeded { 0 } else { BACK_OFF });
    }

    /// Becomes a member of `session`, if the thread is none.
    pub(super) fn become_member(&self, session: &'static Session) -> Option<&'static Member> {
        if let Some(member) = self.member_of(session) {
            return Some(member);
        }
        if session.is_finalized() {
            return None;
        }
        self.leave(true);
        session.uncover_slot();
        let pid = session.process().pid();
        // A child of `vfork` runs on its parent's state. Its own id would make the member look free
        // once it is gone, and so would none, where a sandbox refuses to tell. The main thread's is
        // good for as long as the process is.
        let tid = sys::tid();
        self.tid.set(if tid != 0 && sys::pid() == pid { tid } else { pid.max(1) });
        let member = session.members.take(pid, self.tid.get());
        self.note_attempt(session, member.is_some());
        let member = member?;
        self.session.set(session);
        self.member.set(Some(member));
        self.own_gate.set(Some(&member.gate));
        member.buffer.store(0, Relaxed);
        if let Some(clock) = session.log.coarse_clock() {
            member.gate.set_clock(clock.cells, clock.period().0);
        }
        member.gate.open(&session.log.control().switches);
        if session.is_finalized() {
            member.gate.close();
        }
        if let Some(&key) = EXIT_KEY.get() {
            // SAFETY: for this key it is one store to the thread's control block.
            unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
        }
        Some(member)
    }

    /// Gets counters with one for `function`, and opens the gate.
    pub(super) fn join(&self, session: &'static Session, function: FunctionId) {
        let Some(member) = self.become_member(session) else { return };
        // A thread whose late destructors record again is still the same thread.
        if self.number_in(session).is_none() {
            self.numbered_in.set([session.serial, session.process().0]);
            // Only has to be unique.
            self.number.set(session.log.control().threads.fetch_add(1, Relaxed).wrapping_add(1));
            self.sequence.set(0);
            self.next_call_number.set(0);
        }
        let link = self.take_seat(session).map_or(&member.counters, |seat| &seat.counters);
        let Some(counters) = session.log.counters().for_thread(link, function) else {
            return self.note_attempt(session, false);
        };
        member.counters_end.fetch_max(counters.counts.as_ptr_range().end as usize, Relaxed);
        let sharing = if counters.is_shared { AppendState::SHARED_COUNTERS } else { 0 };
        self.counters.set(counters.counts.as_ptr());
        self.flags.set(session.thread_flags | sharing);
        self.min_ticks.set(session.min_ticks);

        let fast_path = stamping::fast_path(&session.log, session.thread_flags);
        let paths = FastPaths {
            entries: if counters.is_shared { None } else { fast_path },
            exits: if session.min_ticks == 0 { fast_path } else { None },
            counts: session.thread_flags & AppendState::COUNT_ONLY != 0 && !counters.is_shared,
        };
        member.gate.set_limits(counters.counts.len() as u32, paths);
        if session.is_finalized() {
            member.gate.close();
        }
    }

    /// The thread's seat, which it takes if it has none and one is free. It must be a member.
    fn take_seat(&self, session: &'static Session) -> Option<&'static Seat> {
        if self.seat.get() == 0 {
            let me = session.process().with_tid(self.tid.get());
            self.seat.set(session.log.seats().take(me, session.image)? as u32 + 1);
        }
        self.seat_in(session)
    }

    /// Swaps the buffer for one with room for `bytes`, in a critical section of its own. Says whether
    /// the thread got one.
    pub(super) fn next_buffer(&self, session: &'static Session, stack: u64, bytes: usize) -> bool {
        let might_succeed = || self.seat.get() != 0 && session.log.slots().has_any();
        (self.may_retry_in(session) || might_succeed())
            && session.has_stack_to_spare()
            && critical_section(|| self.change_buffer(session, stack, bytes))
    }

    fn change_buffer(&self, session: &'static Session, stack: u64, bytes: usize) -> bool {
        let Some(member) = self.member_of(session) else { return false };
        let Some(_changing) = session.begin_change() else { return false };
        // A signal handler may have been here since the caller looked.
        let full = self.buffer.get();
        if full.has_room(full.commit.load(Relaxed), bytes) {
            return true;
        }
        // A number that no buffer has tells the reader where events are missing.
        let (place, sequence) = (self.buffer_place(), self.sequence.get());
        self.sequence.set(sequence.wrapping_add(1));
        let Some(seat) = self.take_seat(session) else {
            self.note_attempt(session, false);
            return false;
        };
        // SAFETY: this is its thread, in a critical section.
        unsafe { budgeting::charge(session, member, full, place, self.buffer_began.get()) };
        if let (Some(clock), Some((words, _))) = (session.log.coarse_clock(), full.words()) {
            clock.note_buffer(words.len() as u64);
        }
        self.close_buffer(EndReason::FULL);
        let start = NewBuffer {
            stack_base: stack_base_for(stack).into(),
            thread: self.number.get().into(),
            sequence: sequence.into(),
            pid: session.process().pid().into(),
            tid: self.tid.get().into(),
            program: session.program.into(),
            seat: (self.seat.get() - 1).into(),
            name: self.current_name(),
            ..NewBuffer::default()
        };
        let mut opened = session.log.ring().open_buffer(seat, start, bytes);
        if opened.is_none() {
            session.log.seats().evict_the_dead(session.process(), CHECKS);
            opened = session.log.ring().open_buffer(seat, start, bytes);
        }
        self.note_attempt(session, opened.is_some());
        self.payload_end.set(HEADER_LEN as u32);
        self.buffer.set(opened.unwrap_or(&FULL_BUFFER));
        member.buffer.store(opened.map_or(0, |buffer| &raw const *buffer as usize), Relaxed);
        self.buffer_began.set(budgeting::clock(session));
        opened.is_some()
    }

    fn close_buffer(&self, reason: EndReason) {
        // After a full buffer, the next one has the name.
        if reason != EndReason::FULL {
            self.refresh_name();
        }
        self.buffer.get().close(reason);
        self.buffer.set(&FULL_BUFFER);
    }

    /// Closes the buffer and gives up the seat, if the thread has them. Gives the member, which it
    /// has forgotten and still holds.
    pub(super) fn step_back(&self, reason: EndReason) -> Option<&'static Member> {
        if let Some(session) = self.session()
            && let Some(seat) = self.seat_in(session)
        {
            self.close_buffer(reason);
            session.log.seats().leave(seat);
        }
        let member = self.member();
        self.forget();
        member
    }

    /// Leaves a session that has been finalized.
    pub fn leave(&self, is_at_event: bool) {
        if let Some(member) = self.step_back(EndReason::FINALIZED) {
            // The release that follows publishes it.
            member.was_left_at_event.fetch_or(is_at_event.into(), Relaxed);
            member.release();
        }
    }

    /// Gives up its member in a finalized session, for a thread that stands still outside the recorder.
    pub fn be_dismissed_from(&self, session: &Session) {
        if let Some(member) = self.member_of(session) {
            self.forget();
            member.release();
        }
    }

    fn forget(&self) {
        self.gate.set(&CLOSED_GATE);
        self.own_gate.set(None);
        self.member.set(None);
        self.seat.set(0);
        self.buffer.set(&FULL_BUFFER);
    }

    /// For a forked child, which has no other task, and whose buffer, seat and member are the parent's.
    pub fn forget_parent(&self) {
        self.seal.set(AppendState::SEALED);
        self.is_forked.set(true);
        self.forget();
    }

    /// Notes where the thread stands, which is about to fork. Call it during a visit.
    pub fn before_fork(&self) {
        if let Some(session) = self.session()
            && let Some((words, _)) = self.buffer.get().words()
        {
            let len = size_of_val(words) as u32;
            self.fork_point.set((
                session.serial,
                self.number.get(),
                [self.sequence.get().wrapping_sub(1), len],
            ));
        }
    }

    /// The number of the thread in `session` that this is a copy of, and its place. Only the first call gives it.
    #[inline]
    pub(super) fn take_fork_point(&self, session: &Session) -> Option<(u32, ForkPoint)> {
        if !self.is_forked.get() {
            return None;
        }
        self.is_forked.set(false);
        let (serial, number, [sequence, len]) = self.fork_point.get();
        (serial == session.serial)
            .then(|| (number, ForkPoint { sequence: sequence.into(), len: len.into() }))
    }

    pub(super) fn set_name(&self, name: &[u8]) {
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
        match self.name.get() {
            [0, ..] => sys::thread_name(),
            given => given,
        }
    }
}
