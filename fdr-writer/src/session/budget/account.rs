//! What recording may cost, and what it has cost.
//!
//! Each buffer that fills adds a share of the CPU time that the program has spent on it, and takes away what its
//! events cost. Another share goes to a *fund*, which pays for trying functions again. All figures are
//! estimates, and order nothing.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use fdr_core::{Nanos, Ticks};

use crate::sys::clock::Clock;

/// The balance at the start, so that start-up code is not judged by its first few calls.
const OPENING_NANOS: i64 = 300_000;
/// The balance after a switch, while other threads' buffers still hold earlier calls.
const FRESH_NANOS: i64 = 100_000;
/// Quiet times can save up for a burst what this much CPU time earns.
const SAVED_NANOS: u64 = 1_000_000_000;
/// The fund at the start, and the most that it holds or owes.
const OPENING_FUND_NANOS: i64 = 1_000_000;
const MOST_FUND_NANOS: i64 = 5_000_000;
/// The parts of the budget for events and for the fund. The rest is for what takes time without either, as the
/// supervisor's looks at the log do.
const EVENTS_PERCENT: u64 = 70;
const FUND_PERCENT: u64 = 10;

/// What an event costs, in hundredths of a reading of the clock. The `append` benchmarks give 105 to 125
/// in a tight loop; the events that a budget leaves are rare, and find stubs and counters out of the cache.
const EVENT_COST: u64 = 190;
/// What its bytes cost on any clock: the page faults of the ring's first lap, the budget's look at them, and the
/// writing of the log. `benches/run budget` shows the sum.
const BYTES_PICOS: u64 = 22_000;
/// What it costs more in Rust, most of it for saving the registers. Without the TSC, all events go there.
const SAVING_PICOS: u64 = 70_000;
/// What the supervisor spends on folding it. `benches/run watch` measures that.
const FOLDING_PICOS: u64 = 15_000;

const MILLION: u64 = 1_000_000;

pub struct Account {
    /// The shares of CPU time for events and for the fund, in millionths.
    share: u64,
    fund_share: u64,
    event_picos: u64,
    /// What an event in Rust costs more.
    slow_picos: u64,
    balance: AtomicI64,
    fund: AtomicI64,
    /// The process's CPU time up to which the fund has had its share.
    funded_until: AtomicU64,
}

/// What one buffer has come to.
#[derive(Clone, Copy, Debug)]
pub struct Charge {
    pub earned: Nanos,
    pub cost: Nanos,
    pub is_overdrawn: bool,
}

impl Account {
    pub fn new(fraction: f64, clock: Clock, is_folded: bool) -> Account {
        let reading_picos = clock.rate.to_nanos(Ticks(clock.cost().0 * 1000)).0.max(1000);
        let saving_picos = if clock.is_tsc { 0 } else { SAVING_PICOS };
        let folding_picos = if is_folded { FOLDING_PICOS } else { 0 };
        let event_picos =
            reading_picos * EVENT_COST / 100 + BYTES_PICOS + saving_picos + folding_picos;
        Account {
            slow_picos: SAVING_PICOS - saving_picos,
            ..Account::at_cost(fraction, event_picos)
        }
    }

    pub(super) fn at_cost(fraction: f64, event_picos: u64) -> Account {
        let whole = (fraction * MILLION as f64) as u64;
        let fund_share = whole * FUND_PERCENT / 100;
        Account {
            share: whole * EVENTS_PERCENT / 100,
            fund_share,
            event_picos,
            slow_picos: 0,
            balance: AtomicI64::new(OPENING_NANOS),
            fund: AtomicI64::new(OPENING_FUND_NANOS),
            funded_until: AtomicU64::new(0),
        }
    }

    /// What events have cost beyond their records, given those of watched functions and those in Rust.
    pub fn surcharge(&self, watched_events: u64, slow_events: u64) -> Nanos {
        // The machine code times a watched call by another reading of the clock.
        Nanos(
            (watched_events * self.event_picos / 2 + slow_events.saturating_mul(self.slow_picos))
                / 1000,
        )
    }

    /// How many events `earned` pays for.
    pub fn events_for(&self, earned: Nanos) -> u64 {
        earned.0.saturating_mul(1000) / self.event_picos
    }

    /// Charges a buffer of `events` that took `spent` of CPU time to fill.
    pub fn charge(&self, events: u64, surcharge: Nanos, spent: Nanos) -> Charge {
        let cost = events * self.event_picos / 1000 + surcharge.0;
        let own_time = spent.0.saturating_sub(cost).max(spent.0 / 8);
        let earned = own_time.saturating_mul(self.share) / MILLION;
        let most = (SAVED_NANOS * self.share / MILLION) as i64 + OPENING_NANOS;
        let settle = |balance: i64| balance.saturating_add(earned as i64 - cost as i64).min(most);
        let before = update(&self.balance, settle);
        Charge { earned: Nanos(earned), cost: Nanos(cost), is_overdrawn: settle(before) < 0 }
    }

    /// Starts over after a switch. Gives the debt that this forgives.
    pub fn start_afresh(&self) -> Nanos {
        Nanos(self.balance.swap(FRESH_NANOS, Relaxed).min(0).unsigned_abs())
    }

    /// Gives the fund its share, now that the process has had `cpu_time`.
    pub fn fill_fund(&self, cpu_time: Nanos) {
        let spent = cpu_time.0.saturating_sub(self.funded_until.swap(cpu_time.0, Relaxed));
        let earned = (spent.saturating_mul(self.fund_share) / MILLION) as i64;
        update(&self.fund, |fund| fund.saturating_add(earned).min(MOST_FUND_NANOS));
    }

    pub fn pay_from_fund(&self, cost: Nanos) {
        update(&self.fund, |fund| fund.saturating_sub_unsigned(cost.0).max(-MOST_FUND_NANOS));
    }

    pub fn has_fund(&self) -> bool {
        self.fund.load(Relaxed) > 0
    }
}

/// Changes a sum, which orders nothing, and gives what it was.
fn update(sum: &AtomicI64, change: impl Fn(i64) -> i64) -> i64 {
    let (Ok(before) | Err(before)) = sum.fetch_update(Relaxed, Relaxed, |now| Some(change(now)));
    before
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_events_that_cost_more_than_the_share_overdraw_it() {
        let account = Account::at_cost(0.02, 7000);
        // 8,000 events cost 56 us, which 4 ms of the program's own time pays for.
        for _ in 0..1000 {
            assert!(!account.charge(8000, Nanos(0), Nanos(4_056_000)).is_overdrawn);
        }
        let mut charges = (0..).map(|_| account.charge(8000, Nanos(0), Nanos(1_056_000)));
        assert_eq!(charges.position(|charge| charge.is_overdrawn), Some(7));
    }

    #[test]
    fn cpu_time_pays_off_the_funds_debt() {
        let account = Account::at_cost(0.02, 1);
        account.pay_from_fund(Nanos(3_000_000));
        account.fill_fund(Nanos(900_000_000));
        assert!(!account.has_fund());
        account.fill_fund(Nanos(1_100_000_000));
        assert!(account.has_fund());
    }
}
