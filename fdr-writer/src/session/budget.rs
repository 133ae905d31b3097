//! The overhead budget: turns off the hottest tiny functions until recording costs what it may.
//!
//! The process has an account. Each buffer that fills adds the budget's share of the CPU time that
//! the program spent on it, and takes away what its events cost. When the account is overdrawn, that
//! buffer is the sample of what is hot now. All of this runs on the thread that filled the buffer,
//! with signals blocked, and is signal-safe. It is in integers, since the program may have floating-point
//! traps on.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64};

use fdr_core::record::{CallKind, Record, Records};
use fdr_core::table::Switch;
use fdr_core::{FunctionId, Ticks};

use super::sources::{Setting, Sources};
use super::state::Session;
use super::thread::Thread;
use crate::host::lock as host;
use crate::log::ring::{self, LiveBuffer};
use crate::sys::clock::Clock;
use crate::sys::sys;

/// The account at the start, so that start-up code is not judged by its first few calls.
const OPENING_NANOS: i64 = 300_000;
/// The account after functions were turned off, while other threads' buffers still hold their calls.
const FRESH_NANOS: i64 = 100_000;
/// The most that quiet times can save up for a burst.
const MOST_NANOS: i64 = 1_000_000;
/// A function with fewer events in the sample is turned off only if that has not been enough before.
const HOT_EVENTS: u32 = 32;
/// What an event costs, in hundredths of a reading of the clock. The `append` benchmarks give about 105 in a tight
/// loop; real programs also pay for the cache that the ring takes, and for its first lap's page faults.
const EVENT_COST: u64 = 150;
const MILLION: u64 = 1_000_000;

pub struct Budget {
    /// The share of CPU time, in millionths.
    share: u64,
    event_picos: u64,
    /// An estimate, which orders nothing.
    balance: AtomicI64,
    /// Changed under the host's lock.
    hot_events: AtomicU32,
}

/// A function's part in a sample.
#[derive(Clone, Copy, Default)]
pub struct Heat {
    function: u32,
    events: u32,
    /// Exit times less entry times, from the start of the sample.
    ticks: i64,
    open: i32,
}

/// The size of the table that a sample is counted in. Functions that find no cell are not hot.
pub const HEAT_CELLS: usize = 4096;

impl Budget {
    pub fn new(fraction: f64, clock: Clock) -> Budget {
        let reading_picos = clock.rate.to_nanos(Ticks(clock.cost().0 * 1000)).0.max(1000);
        // Without the TSC an event also pays for saving the registers.
        let event_picos = reading_picos * EVENT_COST / 100 + if clock.is_tsc { 0 } else { 60_000 };
        Budget {
            share: (fraction * MILLION as f64) as u64,
            event_picos,
            balance: AtomicI64::new(OPENING_NANOS),
            hot_events: AtomicU32::new(HOT_EVENTS),
        }
    }

    /// Picks the functions to turn off, so that about `allowed` events of such a sample remain.
    /// Leaves them at the front of `heat`, ordered by id, and gives their number.
    fn choose(
        &self,
        heat: &mut [Heat],
        allowed: u64,
        may_go: impl Fn(FunctionId) -> bool,
    ) -> usize {
        heat.iter_mut()
            .filter(|cell| cell.events > 0 && !may_go(FunctionId(cell.function)))
            .for_each(|cell| cell.events = 0);
        let mut left: u64 = heat.iter().map(|cell| u64::from(cell.events)).sum();
        let hot_events = self.hot_events.load(Relaxed);
        // Calls in the sample, over their mean duration: of equally hot functions, callers go last.
        let rank = |cell: &Heat| {
            if cell.events < hot_events {
                0
            } else {
                (u64::from(cell.events).pow(2) << 24) / cell.ticks.max(1) as u64 + 1
            }
        };
        heat.sort_unstable_by_key(|cell| std::cmp::Reverse(rank(cell)));
        let chosen = heat.iter().take_while(|cell| {
            let goes = left > allowed && cell.events >= hot_events;
            left -= if goes { u64::from(cell.events) } else { 0 };
            goes
        });
        let chosen = chosen.count();
        self.hot_events.store(
            if chosen == 0 && left > allowed { (hot_events / 2).max(2) } else { HOT_EVENTS },
            Relaxed,
        );
        heat.get_mut(..chosen).unwrap_or_default().sort_unstable_by_key(|cell| cell.function);
        chosen
    }
}

/// Counts a buffer's calls into `heat`.
fn sample(records: Records<'_>, heat: &mut [Heat]) {
    heat.fill(Heat::default());
    let (mut start, mut elapsed) = (None, 0);
    for record in records.flatten() {
        let Record::Call(call) = record else { continue };
        elapsed = call.ticks.since(*start.get_or_insert(call.ticks)).0 as i64;
        let home = (call.function.0.wrapping_mul(0x9e37_79b1) >> 16) as usize;
        let is_free = |&index: &usize| {
            heat.get(index).is_some_and(|cell| [0, call.function.0].contains(&cell.function))
        };
        let index = (home..home + 8).map(|index| index % HEAT_CELLS).find(is_free);
        if let Some(cell) = index.and_then(|index| heat.get_mut(index)) {
            let sign = if call.kind == CallKind::Entry { -1 } else { 1 };
            *cell = Heat {
                function: call.function.0,
                events: cell.events + 1,
                ticks: cell.ticks.wrapping_add(sign * elapsed),
                open: cell.open - sign as i32,
            };
        }
    }
    heat.iter_mut().for_each(|cell| {
        cell.ticks = cell.ticks.wrapping_add(i64::from(cell.open.max(0)).wrapping_mul(elapsed))
    });
}

/// Which paused function was sampled last, and when.
#[derive(Default)]
pub struct PausedSample {
    /// Both are estimates, and order nothing.
    function: AtomicU32,
    nanos: AtomicU64,
}

impl Session {
    pub(crate) fn start_budget_period(&self, thread: &Thread) {
        if self.budget.is_some() {
            thread.buffer_began.set(sys::read_clock(libc::CLOCK_THREAD_CPUTIME_ID));
        }
    }

    /// Charges a thread's full buffer to the account.
    pub(crate) fn charge_budget(&self, thread: &Thread, buffer: &LiveBuffer) {
        let Some((budget, (words, _))) = self.budget.as_ref().zip(buffer.words()) else { return };
        // CPU time, so that a server's idle time cannot pay for slowing its requests.
        let spent = sys::read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
            .saturating_sub(thread.buffer_began.get());
        let cost = words.len() as u64 * budget.event_picos / 1000;
        let earned =
            spent.saturating_sub(cost).max(spent / 8).saturating_mul(budget.share) / MILLION;
        let settle = |balance: i64| {
            Some(balance.saturating_add(earned as i64 - cost as i64).min(MOST_NANOS))
        };
        let before = budget.balance.fetch_update(Relaxed, Relaxed, settle).unwrap_or(0);
        let Some(mut host) =
            settle(before).filter(|&balance| balance < 0).and_then(|_| host::try_lock(self))
        else {
            return;
        };

        let (sources, heat) = host.sources_and_heat();
        // SAFETY: this is the buffer's thread, with signals blocked.
        sample(unsafe { ring::records(words) }, heat);
        let may_go = |function| {
            sources
                .state(function)
                .is_some_and(|state| state.setting == Setting::On && !state.is_kept)
        };
        // What must stay on is paid for first, but cannot make every other function go.
        let allowed = earned * 1000 / budget.event_picos;
        let kept = heat.iter().filter(|cell| {
            cell.events > 0
                && sources.state(FunctionId(cell.function)).is_some_and(|state| state.is_kept)
        });
        let allowed =
            allowed.saturating_sub(kept.map(|cell| u64::from(cell.events)).sum()).max(allowed / 2);
        let chosen = budget.choose(heat, allowed, may_go);
        for cell in heat.iter().take(chosen) {
            sources.set(FunctionId(cell.function), Setting::Off);
        }
        // A failure is in the log's notices.
        let _ = sources.apply(self, Switch::BUDGET);
        budget.balance.store(FRESH_NANOS, Relaxed);
    }

    /// Keeps a pause cheap. A paused function stays armed only so that the process notices `fdr
    /// enable`, and one that is being called is enough for that, so the hot ones are disarmed.
    pub(crate) fn sample_paused(&self, thread: &Thread, function: FunctionId) {
        /// About how many paused calls lie between samples, and the time in which they may.
        const CALLS: u64 = 1024;
        const NANOS: u64 = CALLS * 600;

        if thread.countdown.get() >= 0 {
            return;
        }
        let now = sys::read_clock(libc::CLOCK_MONOTONIC);
        // Uneven, so that a loop is not sampled at the same point each time.
        thread.countdown.set((CALLS - 64 + now % 127) as i32);
        let other = FunctionId(self.paused.function.swap(function.0, Relaxed));
        if now.saturating_sub(self.paused.nanos.swap(now, Relaxed)) < NANOS && other != function {
            thread.quietly(|| {
                let Some(mut host) = host::try_lock(self) else { return };
                let is_armed = |sources: &Sources, function| {
                    sources.state(function).is_some_and(|state| state.setting == Setting::Paused)
                };
                if is_armed(&host.sources, other) && is_armed(&host.sources, function) {
                    // The one that stays is the one known to be called now.
                    host.sources.set(other, Setting::Disarmed);
                    // If the code cannot be changed it stays armed, which is only slower.
                    let _ = host.sources.apply(self, Switch::BUDGET);
                }
            });
        }
    }
}
