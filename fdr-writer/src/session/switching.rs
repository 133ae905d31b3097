//! Turns functions on and off from the recording path: for `fdr enable` and `fdr disable`,
//! and to keep a pause cheap. Each only tries the host's lock. Everything here is signal-safe.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use fdr_core::FunctionId;
use fdr_core::table::Switch;

use super::binding::Setting;
use super::budgeting;
use super::sources::Sources;
use super::state::Session;

use crate::append::gate::SWITCHES_SEEN;
use crate::append::state::AppendState;
use crate::sys::{clock, critical_section};

/// Answers a call for attention, and carries out new switches from outside. If there were any, gives the word that `function` has now.
///
/// `attention` is the count for id 0 in the thread's counters.
#[inline]
pub fn follow_outside(
    session: &Session,
    attention: Option<&AtomicU64>,
    function: FunctionId,
) -> Option<u32> {
    let attention = attention.filter(|flag| flag.load(Relaxed) != 0);
    // Both pair with `Switches::ask`: a call for attention after this swap is seen next time.
    if let Some(flag) = attention {
        flag.swap(0, SeqCst);
        budgeting::review_if_due(session);
    }
    let switches = session.log.control().switches.load(SeqCst);
    if switches == SWITCHES_SEEN.load(Relaxed) {
        return None;
    }
    let mut word = None;
    let follow = || {
        session.try_switching(&mut |sources| {
            sources.follow_outside();
            // A failure is in the log's notices.
            let _ = sources.apply(Switch::COMMAND);
            SWITCHES_SEEN.store(switches, Relaxed);
            word = Some(sources.state(function).map_or(0, |state| state.word(function)));
        });
    };
    if session.has_stack_to_spare() {
        critical_section(follow);
    }
    if word.is_none()
        && let Some(flag) = attention
    {
        flag.store(1, Relaxed);
    }
    word
}

/// Keeps a pause cheap. A paused function stays armed only so that the process notices `fdr
/// enable`, and one that is being called is enough for that, so the hot ones are disarmed.
pub fn sample_paused(session: &Session, thread: &AppendState, function: FunctionId) {
    /// About how many paused calls lie between samples, and the time in which they may.
    const CALLS: u64 = 1024;
    const NANOS: u64 = CALLS * 600;

    if thread.countdown.get() >= 0 {
        return;
    }
    let now = clock::read(libc::CLOCK_MONOTONIC).0;
    // Uneven, so that a loop is not sampled at the same point each time.
    thread.countdown.set((CALLS - 64 + now % 127) as i32);
    let last = FunctionId(session.paused_sample.function.swap(function.0, Relaxed));
    let since_last = now.saturating_sub(session.paused_sample.nanos.swap(now, Relaxed));
    if since_last >= NANOS || last == function || !session.has_stack_to_spare() {
        return;
    }
    let is_armed = |sources: &Sources, function| {
        sources.state(function).is_some_and(|state| state.setting == Setting::Paused)
    };
    critical_section(|| {
        session.try_switching(&mut |sources| {
            if is_armed(sources, last) && is_armed(sources, function) {
                // The one that stays is the one known to be called now.
                sources.set(last, Setting::Disarmed);
                // If the code cannot be changed it stays armed, which is only slower.
                let _ = sources.apply(Switch::BUDGET);
            }
        });
    });
}
