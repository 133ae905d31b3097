//! The overhead budget: chooses the hottest tiny functions to turn off until recording costs what it may.
//!
//! The process has an account. Each buffer that fills adds the budget's share of the CPU time that
//! the program spent on it, and takes away what its events cost. When the account is overdrawn, that
//! buffer is the sample of what is hot now. All of this runs on the thread that filled the buffer,
//! with signals blocked, and is signal-safe. It is in integers, since the program may have floating-point
//! traps on. It reads no clock and changes no code: the caller does both.

use std::cmp::Reverse;
use std::sync::Mutex;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::record::{CallKind, Record, Records};
use fdr_core::{FunctionId, Nanos, Ticks};

use super::binding::Setting;
use super::sources::Sources;
use crate::sys::clock::Clock;

/// The account at the start, so that start-up code is not judged by its first few calls.
const OPENING_NANOS: i64 = 300_000;
/// The account after functions were turned off, while other threads' buffers still hold their calls.
const FRESH_NANOS: i64 = 100_000;
/// The most that quiet times can save up for a burst.
const MOST_NANOS: i64 = 1_000_000;
/// A function with fewer events in the sample is turned off only if that has not been enough before.
const HOT_EVENTS: u32 = 32;
/// What an event costs, in hundredths of a reading of the clock. The `append` benchmarks give 105 to 125
/// in a tight loop; the events that a budget leaves are rare, and find stubs and counters out of the cache.
const EVENT_COST: u64 = 190;
/// What its bytes cost on any clock: the page faults of the ring's first lap, and the writing of the log.
/// `benches/run budget` shows the sum.
const BYTES_PICOS: u64 = 10_000;
/// What it costs more without the TSC, for saving the registers.
const SAVING_PICOS: u64 = 60_000;
/// What the supervisor spends on folding it. `benches/run watch` measures that.
const FOLDING_PICOS: u64 = 10_000;
const MILLION: u64 = 1_000_000;
/// The size of the table that a sample is counted in. Functions that find no cell are not hot.
const CELLS: usize = 4096;

pub struct Budget {
    /// The share of CPU time, in millionths.
    share: u64,
    event_picos: u64,
    /// An estimate, which orders nothing.
    balance: AtomicI64,
    /// Only tried, and only by the holder of the host's lock, so nobody ever waits for it.
    sample: Mutex<Sample>,
}

impl Budget {
    pub fn new(fraction: f64, clock: Clock, is_folded: bool) -> Budget {
        let reading_picos = clock.rate.to_nanos(Ticks(clock.cost().0 * 1000)).0.max(1000);
        let saving_picos = if clock.is_tsc { 0 } else { SAVING_PICOS };
        let folding_picos = if is_folded { FOLDING_PICOS } else { 0 };
        Budget::at_cost(
            fraction,
            reading_picos * EVENT_COST / 100 + BYTES_PICOS + saving_picos + folding_picos,
        )
    }

    fn at_cost(fraction: f64, event_picos: u64) -> Budget {
        let sample = Sample { cells: vec![Heat::default(); CELLS], hot_events: HOT_EVENTS };
        Budget {
            share: (fraction * MILLION as f64) as u64,
            event_picos,
            balance: AtomicI64::new(OPENING_NANOS),
            sample: Mutex::new(sample),
        }
    }

    /// Charges a buffer of `events` that took `spent` of CPU time to fill. If that overdraws the
    /// account, gives the number of events that it could have had.
    pub fn charge(&self, events: u64, spent: Nanos) -> Option<u64> {
        let cost = events * self.event_picos / 1000;
        let own_time = spent.0.saturating_sub(cost).max(spent.0 / 8);
        let earned = own_time.saturating_mul(self.share) / MILLION;
        let settle =
            |balance: i64| balance.saturating_add(earned as i64 - cost as i64).min(MOST_NANOS);
        let before = self.balance.update(Relaxed, Relaxed, settle);
        (settle(before) < 0).then(|| earned * 1000 / self.event_picos)
    }

    /// Sets functions to off, so that about `allowed` events of a buffer like this one remain.
    pub fn shed(&self, buffer: Records<'_>, allowed: u64, sources: &mut Sources) {
        let Ok(mut sample) = self.sample.try_lock() else { return };
        sample.count(buffer);
        let mut kept_events = 0;
        for cell in sample.cells.iter_mut().filter(|cell| cell.events > 0) {
            match sources.state(FunctionId(cell.function)) {
                Some(state) if state.is_kept => kept_events += u64::from(cell.events),
                Some(state) if state.setting == Setting::On => continue,
                _ => {}
            }
            cell.events = 0;
        }
        // What must stay on is paid for first, but cannot make every other function go.
        let allowed = allowed.saturating_sub(kept_events).max(allowed / 2);
        for cell in sample.choose(allowed) {
            sources.set(FunctionId(cell.function), Setting::Off);
        }
        self.balance.store(FRESH_NANOS, Relaxed);
    }
}

/// A function's share of a sample.
#[derive(Clone, Copy, Default)]
struct Heat {
    function: u32,
    events: u32,
    /// Exit times less entry times, from the start of the sample.
    ticks: i64,
    open: i32,
}

impl Heat {
    /// Its calls over their mean duration: of equally hot functions, callers go last.
    fn rank(&self, hot_events: u32) -> u64 {
        if self.events < hot_events {
            return 0;
        }
        (u64::from(self.events).pow(2) << 24) / self.ticks.max(1) as u64 + 1
    }
}

/// The calls of one buffer, by function.
struct Sample {
    cells: Vec<Heat>,
    /// The fewest events of a function that may go.
    hot_events: u32,
}

impl Sample {
    fn cell(&mut self, function: FunctionId) -> Option<&mut Heat> {
        let home = (function.0.wrapping_mul(0x9e37_79b1) >> 16) as usize;
        let is_its = |cell: &Heat| [0, function.0].contains(&cell.function);
        let mut probes = (home..home + 8).map(|index| index % CELLS);
        let index = probes.find(|&index| self.cells.get(index).is_some_and(is_its))?;
        self.cells.get_mut(index)
    }

    fn count(&mut self, records: Records<'_>) {
        self.cells.fill(Heat::default());
        let mut start = None;
        let mut elapsed = 0;
        for record in records.flatten() {
            let Record::Call(call) = record else { continue };
            elapsed = call.ticks.since(*start.get_or_insert(call.ticks)).0 as i64;
            let Some(cell) = self.cell(call.function) else { continue };
            cell.function = call.function.0;
            cell.events += 1;
            if call.kind == CallKind::Entry {
                cell.ticks = cell.ticks.wrapping_sub(elapsed);
                cell.open += 1;
            } else {
                cell.ticks = cell.ticks.wrapping_add(elapsed);
                cell.open -= 1;
            }
        }
        for cell in &mut self.cells {
            let until_the_end = i64::from(cell.open.max(0)).wrapping_mul(elapsed);
            cell.ticks = cell.ticks.wrapping_add(until_the_end);
        }
    }

    /// The functions to turn off, so that about `allowed` events remain.
    fn choose(&mut self, allowed: u64) -> &[Heat] {
        let hot_events = self.hot_events;
        self.cells.sort_unstable_by_key(|cell| Reverse(cell.rank(hot_events)));
        let mut left: u64 = self.cells.iter().map(|cell| u64::from(cell.events)).sum();
        let mut chosen = 0;
        for cell in &self.cells {
            if left <= allowed || cell.events < hot_events {
                break;
            }
            left -= u64::from(cell.events);
            chosen += 1;
        }
        let is_stuck = chosen == 0 && left > allowed;
        self.hot_events = if is_stuck { (hot_events / 2).max(2) } else { HOT_EVENTS };
        self.cells.get(..chosen).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use fdr_core::record::Word;
    use zerocopy::IntoBytes;

    use super::*;

    /// A sample of calls, each given by its function and its ticks.
    fn sample_of(calls: impl Iterator<Item = (u32, u64)>) -> Sample {
        let (mut words, mut now) = (Vec::new(), 0);
        for (function, ticks) in calls {
            words.push(Word::call(CallKind::Entry, FunctionId(function), Ticks(now), 0));
            now += ticks;
            words.push(Word::call(CallKind::Exit, FunctionId(function), Ticks(now), 0));
        }
        let mut sample = Budget::at_cost(0.02, 1).sample.into_inner().unwrap();
        sample.count(Records::new(words.as_bytes()));
        sample
    }

    fn chosen(sample: &mut Sample, allowed: u64) -> Vec<u32> {
        sample.choose(allowed).iter().map(|cell| cell.function).collect()
    }

    #[test]
    fn the_account_is_overdrawn_only_by_events_that_cost_more_than_the_share() {
        let budget = Budget::at_cost(0.02, 10_000);
        // 8,000 events cost 80 us, which 4 ms of the program's own time pays for.
        for _ in 0..1000 {
            assert_eq!(budget.charge(8000, Nanos(4_080_000)), None);
        }
        let charges = (0..).map(|_| budget.charge(8000, Nanos(1_080_000)));
        let first = charges.enumerate().find(|(_, allowed)| allowed.is_some());
        assert_eq!(first, Some((5, Some(2000))));
    }

    #[test]
    fn of_equally_hot_functions_the_shortest_go_first() {
        let calls = || [(1, 400), (2, 4), (3, 40)].into_iter().cycle().take(300);
        assert_eq!(chosen(&mut sample_of(calls()), 600), []);
        assert_eq!(chosen(&mut sample_of(calls()), 400), [2]);
        assert_eq!(chosen(&mut sample_of(calls()), 399), [2, 3]);
    }

    #[test]
    fn rare_functions_go_only_when_nothing_else_helps() {
        let mut sample = sample_of((1..=20).cycle().take(100).map(|function| (function, 4)));
        assert_eq!([(); 3].map(|()| chosen(&mut sample, 100).len()), [0, 0, 10]);
    }
}
