//! Calls that are still open well past their limits. A thread shows one in its seat, an async call shows itself among
//! the pending ones, and the service looks.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::fence;

use fdr_core::buffer::BufferHeader;
use fdr_core::record::{CallKind, Record, Records};
use fdr_core::seats::Seat;
use fdr_core::table::{Function, Object, Trigger};
use fdr_core::tasks::PendingCall;
use fdr_core::{FunctionId, Ticks, slot};
use zerocopy::FromBytes;

use super::functions::FunctionTable;
use super::mapped::Mapped;
use super::pending::PendingCalls;
use super::seats::Seats;
use super::slots::Slots;
use crate::arch::PAGE;
use crate::sys::Descriptor;
use crate::sys::identity::Owner;

/// A seat has a call's patience in units of 2 to this power of ticks.
const PATIENCE_SHIFT: u32 = 20;

/// An event further above a call than this may be on another stack.
const SAME_STACK: u64 = 64 << 10;

/// Where a call's frame is, and some bits of what is there: its return address, if its stack pointer is exact.
#[derive(Clone, Copy)]
pub struct FrameMark(pub u64);

impl FrameMark {
    const ADDRESS_BITS: u32 = 48;

    /// # Safety
    ///
    /// `stack` must point into the caller's stack.
    #[inline]
    pub unsafe fn at(stack: u64) -> FrameMark {
        // SAFETY: the caller's promise. Another thread may write there, and any bits will do.
        let bits =
            unsafe { std::ptr::with_exposed_provenance::<u16>(stack as usize).read_volatile() };
        FrameMark(u64::from(bits) << Self::ADDRESS_BITS | FrameMark(stack).stack())
    }

    pub fn stack(self) -> u64 {
        self.0 & ((1 << Self::ADDRESS_BITS) - 1)
    }

    /// Whether another call has taken its place, as far as the page of `stack` shows.
    ///
    /// # Safety
    ///
    /// `stack` must point into the caller's stack.
    pub unsafe fn is_overwritten_near(self, stack: u64) -> bool {
        // SAFETY: it is on a page of the caller's stack, and a return address is aligned.
        (self.stack() ^ stack) < PAGE as u64 && unsafe { FrameMark::at(self.stack()) }.0 != self.0
    }

    /// Whether another call has taken its place, as far as the caller may read the memory of the thread `tid`.
    fn is_overwritten(self, tid: u32) -> bool {
        let Ok(memory) = Descriptor::open_to_read(&format!("/proc/{tid}/mem")) else {
            return false;
        };
        let mut bits = [0; 2];
        let is_read = memory.into_file().read_exact_at(&mut bits, self.stack()).is_ok();
        is_read && u64::from(u16::from_le_bytes(bits)) != self.0 >> Self::ADDRESS_BITS
    }
}

/// A call with a limit.
#[derive(Clone, Copy)]
pub struct OpenCall {
    pub function: FunctionId,
    pub frame: FrameMark,
    pub start: Ticks,
    /// When it becomes a hang.
    pub due: Ticks,
}

/// The time for which a call may stay open, as a seat has it.
pub fn patience(length: Ticks) -> u32 {
    u32::try_from((length.0 >> PATIENCE_SHIFT) + 1).unwrap_or(u32::MAX)
}

/// For the seat's thread. Signal-safe.
#[inline(always)]
pub fn show(seat: &Seat, call: Option<OpenCall>) {
    let shown = &seat.watched;
    shown.start.store(0, Relaxed);
    let Some(call) = call else { return };
    // This and the last store pair with the fence and the first load in `shown`.
    fence(Release);
    shown.patience.store(patience(call.due.since(call.start)), Relaxed);
    shown.function.store(call.function.0, Relaxed);
    shown.stack.store(call.frame.0, Relaxed);
    shown.start.store(call.start.0, Release);
}

fn shown(seat: &Seat) -> Option<OpenCall> {
    let shown = &seat.watched;
    let start = shown.start.load(Acquire);
    let call = OpenCall {
        function: FunctionId(shown.function.load(Relaxed) & FunctionId::MAX.0),
        frame: FrameMark(shown.stack.load(Relaxed)),
        start: Ticks(start),
        due: Ticks(start.saturating_add(u64::from(shown.patience.load(Relaxed)) << PATIENCE_SHIFT)),
    };
    fence(Acquire);

    (start != 0 && shown.start.load(Relaxed) == start).then_some(call)
}

#[derive(Clone, Copy)]
pub struct Hangs<'a>(pub(super) &'a Mapped);

impl Hangs<'_> {
    /// Whether the thread's latest records show that a throw or a `longjmp` has left the call.
    fn was_unwound(self, seat: &Seat, call: OpenCall) -> bool {
        let Some(slot) = seat.slot() else { return false };
        if FunctionTable(self.0).kind(call.function) == Some(Object::SPANS) {
            return false;
        }
        let mut copied = Vec::new();
        slot::copy(Slots(self.0).words(slot), false, &mut copied);
        let ends_it = |record: Record<'_>| {
            let Record::Call(event) = record else { return false };
            // A macro function shares its stack pointer with those that are inlined into it.
            // The call's own entry may be later than its start, and another of its function would show instead.
            let is_beside = event.stack == call.frame.stack()
                && event.function != call.function
                && event.kind == CallKind::Entry
                && FunctionTable(self.0).has_exact_stack(event.function);
            let is_above = (1..SAME_STACK).contains(&event.stack.wrapping_sub(call.frame.stack()));
            event.ticks > call.start && (is_beside || is_above)
        };
        slot::blocks(&mut copied).any(|buffer| {
            let start = BufferHeader::RECORDS_OFFSET;
            let is_own = BufferHeader::ref_from_prefix(buffer)
                .is_ok_and(|(header, _)| header.start.thread.get() == seat.thread.load(Relaxed));
            is_own && Records::new(&buffer[start..]).flatten().any(ends_it)
        })
    }

    /// A trigger for each async call that has become a hang between two polls. `known` has the numbers of those that
    /// were hangs the last time.
    pub fn find_pending(self, known: &mut HashSet<u64>) -> Vec<Trigger> {
        let now = self.0.clock.now();
        let start = |call: &PendingCall| call.start.get() & !PendingCall::BEGAN_EARLIER;
        let is_overdue = |call: &PendingCall| {
            let patience = u64::from(call.patience.get()) << PATIENCE_SHIFT;
            patience != 0 && now.0.saturating_sub(start(call)) >= patience
        };
        let earlier = std::mem::take(known);
        let mut triggers = Vec::new();
        let mut gone = HashMap::new();
        for call in PendingCalls(self.0).all().filter(is_overdue) {
            let is_known = earlier.contains(&call.number.get());
            if !is_known && call.since == 0 {
                continue;
            }
            known.insert(call.number.get());
            let is_gone = |&pid: &u32| Seats(self.0).is_process_gone(pid, Owner::this_process());
            if !is_known && !*gone.entry(call.pid.get()).or_insert_with_key(is_gone) {
                triggers.push(Trigger {
                    start: start(&call).into(),
                    end: now.0.into(),
                    function: call.function,
                    cause: Trigger::HANG.into(),
                    thread: call.thread,
                    pid: call.pid,
                });
            }
        }
        triggers.sort_by_key(|trigger| trigger.start.get());
        triggers
    }

    /// A trigger for each hang of which `is_new` says so, given its thread's number and its start.
    pub fn find(self, mut is_new: impl FnMut(u32, Ticks) -> bool) -> Vec<Trigger> {
        let now = self.0.clock.now();
        let mut triggers = Vec::new();
        for seat in Seats(self.0).table().used() {
            let (Some(owner), Some(call)) = (seat.owner().map(Owner), shown(seat)) else {
                continue;
            };
            let thread = seat.thread.load(Relaxed);
            if now < call.due || !is_new(thread, call.start) {
                continue;
            }
            let is_off = FunctionTable(self.0).flags(call.function) & Function::OFF != 0;
            let me = Owner::this_process();
            let has_left_its_frame = owner.is_comparable(me)
                && FunctionTable(self.0).has_exact_stack(call.function)
                && call.frame.is_overwritten(owner.tid());
            if !is_off && !owner.is_gone(me) && !has_left_its_frame && !self.was_unwound(seat, call)
            {
                triggers.push(Trigger {
                    start: call.start.0.into(),
                    end: now.0.into(),
                    function: call.function.0.into(),
                    cause: Trigger::HANG.into(),
                    thread: thread.into(),
                    pid: owner.pid().into(),
                });
            }
        }
        triggers
    }
}
