//! Chooses the functions to shed, and those to give back.

use std::cmp::Reverse;

use fdr_core::{FunctionId, Nanos};

use super::ledger::{Ledger, Standing};

/// A function with fewer calls is never shed.
const LEAST_CALLS: u32 = 64;

/// The percentages of the allowed events that stay: of all functions, so that a little more load sheds
/// nothing, and of the favoured ones, so that a hot one of those does not drive out all others.
const AIM: u64 = 85;
const FAVOURED_AIM: u64 = 70;

/// The functions that explain a slow call.
const FAVOURED: u32 = Standing::NEAR_WATCHED | Standing::WAS_SLOW | Standing::SUSPECT;

/// A function is off for this long at first, and four times as long for each strike.
const FIRST_WAIT: u64 = 500_000_000;
const MOST_STRIKES: u32 = 5;
/// A change of the workload, or a slow call, takes this many strikes off the wait.
const PARDONED_STRIKES: u32 = 2;
/// A function that stays on for this long loses its strikes.
const PROBATION: u64 = 60_000_000_000;

/// The most functions that come back at once.
const MOST_GIVEN_BACK: usize = 128;

/// What the budget may do with a function.
#[derive(Clone, Copy, PartialEq)]
pub enum Leave {
    MayShed,
    MustKeep,
    IsOff,
}

/// What it costs for what it tells: highest for hot, short leaves.
fn dearness(standing: &Standing) -> u64 {
    let mean_ticks = standing.ticks / u64::from(standing.events.max(1));
    let mut worth = mean_ticks.isqrt() + 1;
    for (flag, factor) in
        [(Standing::HAS_CALLEES, 2), (Standing::NEAR_WATCHED, 4), (Standing::SUSPECT, 16)]
    {
        if standing.has(flag) {
            worth *= factor;
        }
    }
    (u64::from(standing.events) << 24) / worth
}

fn is_due(standing: &Standing, now: u64, changed_at: u64) -> bool {
    let strikes = if standing.has(Standing::SUSPECT) {
        match standing.strikes.checked_sub(PARDONED_STRIKES) {
            Some(strikes) => strikes,
            None => return true,
        }
    } else if changed_at > standing.switched_at {
        standing.strikes.saturating_sub(PARDONED_STRIKES)
    } else {
        standing.strikes
    };
    now.saturating_sub(standing.switched_at) >= FIRST_WAIT << (2 * strikes.min(MOST_STRIKES))
}

/// Takes the functions that cannot be shed out of the window. Gives the events of those that must stay on.
pub fn drop_unsheddable(ledger: &mut Ledger, leave: impl Fn(FunctionId) -> Leave) -> u64 {
    let mut kept_events = 0;
    ledger.active.retain(|id| {
        let (standing, leave) = (ledger.standings.at(id), leave(FunctionId(id)));
        if leave == Leave::MustKeep {
            kept_events += u64::from(standing.events);
        }
        if leave != Leave::MayShed {
            (standing.events, standing.ticks) = (0, 0);
        }
        leave == Leave::MayShed
    });
    kept_events
}

/// Gives `shed` functions until the window would have had somewhat under `allowed` events, and ends the window.
pub fn choose(
    ledger: &mut Ledger,
    allowed: u64,
    Nanos(now): Nanos,
    mut shed: impl FnMut(&Standing),
) {
    let standings = &mut ledger.standings;
    let active = ledger.active.ids();
    active.sort_unstable_by_key(|&id| Reverse(dearness(standings.at(id))));
    let mut staying = 0;
    for (is_favoured, aim) in [(true, FAVOURED_AIM), (false, AIM)] {
        let is_in_turn = |standing: &Standing| standing.has(FAVOURED) == is_favoured;
        let in_turn = active.iter().map(|&id| *standings.at(id)).filter(is_in_turn);
        staying += in_turn.map(|standing| u64::from(standing.events)).sum::<u64>();
        for &id in &*active {
            let standing = standings.at(id);
            if staying > allowed * aim / 100
                && is_in_turn(standing)
                && standing.calls >= LEAST_CALLS
            {
                staying -= u64::from(standing.events);
                if standing.has(Standing::SHED) || ledger.shed.push(id) {
                    standing.flags |= Standing::SHED;
                }
                strike(standing, allowed, now);
                shed(standing);
            }
        }
    }
    // A suspect that has had its chance needs another slow call.
    for &id in &*active {
        let standing = standings.at(id);
        if standing.has(Standing::SHED) {
            standing.flags &= !Standing::SUSPECT;
        }
    }
    ledger.clear_window();
}

/// Makes suspects of the shed functions that one of `culprits` calls, directly or through others.
pub fn suspect_callees(ledger: &mut Ledger, culprits: &[u32]) {
    const LEVELS: usize = 4;
    for _ in 0..LEVELS {
        for &id in &*ledger.shed.ids() {
            let callers = ledger.standings.at(id).callers;
            let leads_here = |caller: u32| {
                let flags = ledger.standings.at(caller).flags;
                let is_shed_suspect = !flags & (Standing::SHED | Standing::SUSPECT) == 0;
                caller != 0 && (culprits.contains(&caller) || is_shed_suspect)
            };
            if callers.into_iter().any(leads_here) {
                ledger.standings.at(id).flags |= Standing::SUSPECT;
            }
        }
    }
}

/// Whether any function has waited for long enough. Only suspects come back without a fund, and their strikes
/// keep that rare.
pub fn has_due(ledger: &mut Ledger, Nanos(now): Nanos, changed_at: u64, has_fund: bool) -> bool {
    ledger.shed.ids().iter().any(|&id| {
        let standing = ledger.standings.at(id);
        (has_fund || standing.has(Standing::SUSPECT)) && is_due(standing, now, changed_at)
    })
}

/// Offers those functions, the suspects first and then the coolest. `take` says whether it has taken one.
pub fn give_back(
    ledger: &mut Ledger,
    Nanos(now): Nanos,
    changed_at: u64,
    mut take: impl FnMut(&Standing) -> bool,
) {
    let standings = &mut ledger.standings;
    ledger.shed.ids().sort_unstable_by_key(|&id| {
        let standing = standings.at(id);
        (!standing.has(Standing::SUSPECT), standing.heat)
    });
    let mut taken = 0;
    for &id in &*ledger.shed.ids() {
        let standing = standings.at(id);
        if taken < MOST_GIVEN_BACK && is_due(standing, now, changed_at) && take(standing) {
            standing.flags &= !Standing::SHED;
            standing.switched_at = now;
            taken += 1;
        }
    }
    ledger.shed.retain(|id| standings.at(id).has(Standing::SHED));
}

/// Takes back a function that was given back and could not be turned on.
pub fn keep_shed(ledger: &mut Ledger, FunctionId(id): FunctionId) {
    let standing = ledger.standings.at(id);
    if ledger.shed.push(id) {
        standing.flags = standing.flags & !Standing::SUSPECT | Standing::SHED;
        standing.strikes = MOST_STRIKES;
    }
}

fn strike(standing: &mut Standing, allowed: u64, now: u64) {
    let is_on_probation =
        standing.switched_at != 0 && now.saturating_sub(standing.switched_at) < PROBATION;
    standing.strikes = if is_on_probation { (standing.strikes + 1).min(MOST_STRIKES) } else { 0 };
    standing.switched_at = now;
    standing.heat =
        u32::try_from(u64::from(standing.events) * 1000 / allowed.max(1)).unwrap_or(u32::MAX);
}
