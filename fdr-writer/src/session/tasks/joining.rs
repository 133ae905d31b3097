//! Joins the calls of a function that resumes a coroutine into async calls, by the coroutine's address and state.

use std::sync::atomic::Ordering::Relaxed;

use fdr_core::record::{CallKind, TaskEnd};

use super::account::Account;
use super::polls;
use crate::abi::{Bytes, Call, Origin, PENDING};
use crate::arch::Registers;
use crate::log::hangs::FrameMark;
use crate::session::admission::Admitted;

/// The states of a coroutine that rustc gives a meaning. All higher ones are suspended.
const UNRESUMED: u8 = 0;
const RETURNED: u8 = 1;

/// # Safety
///
/// It must be the state of a coroutine that the calling thread is resuming.
unsafe fn read_state(address: u64) -> u8 {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::with_exposed_provenance::<u8>(address as usize).read_volatile() }
}

/// Counts and records an entry or an exit of such a function.
///
/// # Safety
///
/// The registers must be those of its sled or its detour.
#[inline(never)]
pub unsafe fn record(event: &Admitted, call: &Call<'_>, registers: Registers) {
    let call = Call { extra: Bytes::new(&[]), ..*call };
    // SAFETY: the caller's promise.
    unsafe {
        match Call::kind(call.what) {
            CallKind::Entry => enter(event, &call, registers),
            _ => leave(event, &call),
        }
    }
}

/// # Safety
///
/// As for [`record`].
unsafe fn enter(event: &Admitted, call: &Call<'_>, registers: Registers) {
    let Admitted { thread, session, .. } = *event;
    let Some(place) = session.signatures.of(event.function()).and_then(|own| own.state) else {
        return;
    };
    // SAFETY: the caller's promise.
    let Some(coroutine) = (unsafe { registers.argument(place.argument) }) else { return };
    let state = coroutine.wrapping_add(place.offset.into());
    // SAFETY: the function is about to read it, whatever else it does.
    let is_first = unsafe { read_state(state) } == UNRESUMED;
    let call = Call { what: if is_first { call.what } else { call.what | Call::COUNTED }, ..*call };
    event.count(&call);
    if !event.prepare_record(call.stack) {
        return;
    }
    let future = thread.member_of(session).and_then(|member| {
        let open = &member.open_polls;
        // SAFETY: a site hands in its own stack pointer. A poll that was open there is gone too.
        let frame = unsafe {
            session.futures.forget_left(open, call.stack + 1);
            FrameMark::at(call.stack)
        };
        session.futures.enter(open, (event.function(), state), frame, is_first)
    });
    let unkept = Account::default();
    let account = future.map_or(&unkept, |future| &future.account);
    polls::record_entry(event, account, account.open(false), &call, Origin::default(), is_first);
    if future.is_none()
        && let Some(member) = thread.member_of(session)
    {
        member.open_polls.remove(account.number());
    }
}

/// # Safety
///
/// As for [`record`].
unsafe fn leave(event: &Admitted, call: &Call<'_>) {
    let Admitted { thread, session, .. } = *event;
    event.count(call);
    if !event.prepare_record(call.stack) {
        return;
    }
    let polled = thread.member_of(session).and_then(|member| {
        let open = &member.open_polls;
        // SAFETY: a site hands in its own stack pointer.
        unsafe { session.futures.forget_left(open, call.stack) };
        Some((open, session.futures.polled_at(open, event.function(), call.stack)?))
    });
    let Some((open, future)) = polled else { return polls::record_bare_exit(event, call) };
    // SAFETY: the analysis has seen that the function stores the state with no call between that and its return. An

    // earlier poll in this frame that lacks its exit was forgotten at that entry, or a switch has come between.
    let state = future.is_current().then(|| unsafe { read_state(future.state.load(Relaxed)) });
    let Some(state) = state else {
        session.futures.abandon(open, future);
        return polls::record_bare_exit(event, call);
    };
    let outcome = if state == RETURNED { TaskEnd::READY } else { PENDING };
    polls::record_exit(event, &future.account, call, outcome);
    session.futures.leave(open, outcome == PENDING);
}
