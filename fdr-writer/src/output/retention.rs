//! Which snapshots stay when there are too many: the latest, and the worst of each function. It does no I/O.

use fdr_core::table::Trigger;

/// The part of the snapshots that stay for being the latest.
const LATEST_PART: u64 = 4;

/// A limit on snapshots, or what they take.
#[derive(Clone, Copy, Debug, Default)]
pub struct Room {
    pub files: u64,
    pub bytes: u64,
}

/// A snapshot.
#[derive(Clone, Copy)]
pub struct Held {
    pub trigger: Trigger,
    pub bytes: u64,
}

/// The ticks of a trigger's call.
pub fn severity(trigger: &Trigger) -> u64 {
    trigger.end.get().saturating_sub(trigger.start.get())
}

/// Triggers that compete for room have the same.
pub fn kind(trigger: &Trigger) -> (u32, u32) {
    let cause = if trigger.cause == Trigger::HANG { Trigger::SLOW } else { trigger.cause.get() };
    (cause, trigger.function.get())
}

/// Whether one stall has held up both calls.
fn is_same_stall(one: &Trigger, other: &Trigger) -> bool {
    let shared =
        one.end.get().min(other.end.get()).saturating_sub(one.start.get().max(other.start.get()));
    kind(one) == kind(other) && shared > severity(one).max(severity(other)) / 4 * 3
}

/// For each snapshot, whether a later one has its stall, and so has the end of its call too.
fn repeats(held: &[Held]) -> Vec<bool> {
    let mut by_start: Vec<usize> = (0..held.len()).collect();
    by_start.sort_by_key(|&index| (kind(&held[index].trigger), held[index].trigger.start.get()));
    let mut repeats = vec![false; held.len()];
    for &(mut pair) in by_start.windows(2).filter_map(<[usize]>::first_chunk::<2>) {
        pair.sort_by_key(|&index| (held[index].trigger.end.get(), index));
        let [earlier, later] = pair;
        repeats[earlier] |= is_same_stall(&held[earlier].trigger, &held[later].trigger);
    }
    repeats
}

/// The indices of those that have to go, in falling order. `held` is oldest first.
pub fn surplus(held: &[Held], room: Room) -> Vec<usize> {
    let mut staying: Vec<usize> = (0..held.len()).collect();
    let bytes = |staying: &[usize]| staying.iter().map(|&index| held[index].bytes).sum::<u64>();
    let mut going = Vec::new();
    let repeats = repeats(held);
    while staying.len() as u64 > room.files || bytes(&staying) > room.bytes {
        let latest = (staying.len() - 1).div_ceil(LATEST_PART as usize);
        let latest = if staying.len() > 2 { latest } else { 0 };
        let older = &staying[..staying.len() - latest];
        let mut counts = std::collections::BTreeMap::<_, usize>::new();
        for &index in older {
            *counts.entry(kind(&held[index].trigger)).or_default() += 1;
        }
        // A repeat, or else the mildest of the commonest kind, and of equals the newest.
        let rank = |&(_, &index): &(usize, &usize)| {
            let trigger = &held[index].trigger;
            (repeats[index], counts[&kind(trigger)], std::cmp::Reverse(severity(trigger)), index)
        };
        let Some((place, _)) = older.iter().enumerate().max_by_key(rank) else { break };
        going.push(staying.remove(place));
    }
    going.sort_unstable_by(|a, b| b.cmp(a));
    going
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lengths that stay of calls that come in this order, each with its function.
    fn staying(calls: &[(u32, u64)], room: Room) -> Vec<u64> {
        let mut held = Vec::new();
        for (start, &(function, length)) in (0..).step_by(1000).zip(calls) {
            let (start, end) = (start.into(), (start + length).into());
            let trigger = Trigger { function: function.into(), start, end, ..Trigger::default() };
            held.push(Held { trigger, bytes: 10 });
            for index in surplus(&held, room) {
                held.remove(index);
            }
        }
        held.iter().map(|one| severity(&one.trigger)).collect()
    }

    #[test]
    fn the_worst_and_the_latest_stay() {
        let calls = [5, 90, 7, 80, 6, 70, 4, 3].map(|length| (1, length));
        assert_eq!(staying(&calls, Room { files: 4, bytes: 1000 }), [90, 80, 70, 3]);
        assert_eq!(staying(&calls, Room { files: 100, bytes: 29 }), [90, 3]);
        assert_eq!(staying(&calls, Room { files: 1, bytes: 1000 }), [90]);
    }

    #[test]
    fn a_stall_that_holds_up_many_calls_does_not_drive_out_others() {
        let calls = [50, 90_000, 89_500, 88_000, 87_200, 60, 7].map(|length| (1, length));
        assert_eq!(staying(&calls, Room { files: 4, bytes: 1000 }), [50, 89_500, 60, 7]);
    }

    #[test]
    fn one_function_does_not_drive_out_another() {
        let calls = [(2, 1), (1, 50), (1, 60), (1, 70), (1, 80), (1, 40)];
        assert_eq!(staying(&calls, Room { files: 4, bytes: 1000 }), [1, 70, 80, 40]);
    }
}
