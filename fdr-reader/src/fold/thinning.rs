//! *Thins* the records of a coarse clock: takes out the whole calls that lie between two of its ticks.
//!
//! They took no time, so all sums of time and all stacks stay as they are, and only counts are lost. That is some ten
//! times as fast as folding them, which would cost more than recording them has. `benches/run coarse` measures it.

use bytemuck::cast;
use wide::{i32x4, u16x8, u32x4, u64x2};

use crate::clock::LOW_TICKS;
use crate::format::words;

/// Records are looked at this many at a time, as the bits of a mask.
const GROUP: usize = u32::BITS as usize;
/// Events are folded whole at a rate of one in this many nanoseconds, which takes about 1% of a core.
const NANOS_PER_WHOLE_EVENT: u64 = 1000;
/// So many at once.
const MOST_WHOLE_EVENTS: u64 = 1 << 20;

/// For the eight records in a byte of a mask: how they change the depth, and the least change on the way.
const STEPS: [(i8, i8); 256] = {
    let mut steps = [(0, 0); 256];
    let mut at = 0;
    while at < 8 * 256 {
        let (change, least) = &mut steps[at / 8];
        *change += if (at / 8) >> (at % 8) & 1 == 1 { -1 } else { 1 };
        if *change < *least {
            *least = *change;
        }
        at += 1;
    }
    steps
};

/// Up to [`GROUP`] call records with one time.
#[derive(Clone, Copy, Default)]
struct Group {
    len: usize,
    /// A bit for each that is an exit, the first lowest.
    exits: u32,
    /// The sum of their [weights](weight).
    balance: u32,
}

/// A digest of a record's tag, which is negative for an exit. It squares each half, so that neighbouring tags do not
/// make up for each other.
fn weight(word: u64) -> u32 {
    let tag = words::tag(word);
    let [low, high] =
        [tag as u16, (tag >> 16) as u16].map(|half| u32::from(half.wrapping_mul(half)));
    let digest = high << 16 | low;
    if words::is_exit(word) { digest.wrapping_neg() } else { digest }
}

impl Group {
    /// Those that `records` start with, if they have the time `stamp`.
    #[inline]
    fn first_of(records: &[u64], stamp: u32) -> Group {
        records
            .first_chunk()
            .and_then(|all| Self::whole(all, stamp))
            .unwrap_or_else(|| Self::part(records, stamp))
    }

    #[inline]
    fn whole(records: &[u64; GROUP], stamp: u32) -> Option<Group> {
        const LOW_BITS: u32 = 0x5555_5555;

        // Lanes 0 and 2 have the low halves of the even and of the odd records. Each gathers their two bits of kind.
        let [mut changed, mut kinds, mut balance] = [u32x4::ZERO; 3];
        for two in records.as_chunks::<2>().0 {
            let halves = u32x4::from(cast::<_, [u32; 4]>(*two).map(u32::from_le));
            changed |= halves ^ u32x4::splat(stamp);
            kinds = kinds >> 2 | halves << 30;
            // Lanes 1 and 3 have the tags. An exit's bits are flipped, which makes its weight but for one.
            let is_exit = cast::<_, i32x4>(cast::<_, u64x2>(halves) << 63) >> 31;
            let quarters: u16x8 = cast(halves);
            balance += cast::<_, u32x4>(quarters * quarters) ^ cast::<i32x4, u32x4>(is_exit);
        }
        let [changed, [even, _, odd, _], balance] = [changed, kinds, balance].map(u32x4::to_array);
        let exits = even & LOW_BITS | (odd & LOW_BITS) << 1;
        let has_meta = |kinds: u32| kinds >> 1 & !kinds & LOW_BITS != 0;
        (changed[0] | changed[2] <= 3 && !has_meta(even) && !has_meta(odd)).then(|| Group {
            len: GROUP,
            exits,
            balance: balance[1].wrapping_add(balance[3]).wrapping_add(exits.count_ones()),
        })
    }

    fn part(records: &[u64], stamp: u32) -> Group {
        let mut group = Group::default();
        for &word in records.iter().take(GROUP) {
            let kind = u64::from_le(word) ^ u64::from(stamp);
            if kind & LOW_TICKS != 0 || words::is_meta(kind) {
                break;
            }
            group.exits |= u32::from(words::is_exit(kind)) << group.len;
            group.balance = group.balance.wrapping_add(weight(kind));
            group.len += 1;
        }
        group
    }
}

/// Follows `len` records, of which those with a bit in `closing` end the latest of the others, and `depth` counts the
/// ones that have not ended. Tells `unpaired` the index of each that finds none.
#[inline]
fn pair_up(closing: u32, len: usize, depth: &mut i32, mut unpaired: impl FnMut(usize)) {
    let (mut after, mut lowest) = (*depth, 0);
    for byte in closing.to_le_bytes() {
        let (change, least) = STEPS[usize::from(byte)];
        lowest = lowest.min(after + i32::from(least));
        after += i32::from(change);
    }
    if len == GROUP && lowest == 0 {
        *depth = after;
        return;
    }
    for index in 0..len {
        *depth += if closing >> index & 1 == 1 { -1 } else { 1 };
        if *depth < 0 {
            *depth = 0;
            unpaired(index);
        }
    }
}

#[derive(Default)]
pub(super) struct Thinner {
    /// The exits of each group of a run.
    exits: Vec<u32>,
    /// The time up to which the events that were folded whole have used up the rate.
    used_until: u64,
}

impl Thinner {
    /// Whether `events` at the time `now` are few enough to be folded whole.
    pub fn can_afford(&mut self, events: u64, now: u64) -> bool {
        let used_until = self.used_until.max(now).saturating_add(events * NANOS_PER_WHOLE_EVENT);
        let can_afford =
            used_until <= now.saturating_add(MOST_WHOLE_EVENTS * NANOS_PER_WHOLE_EVENT);
        if can_afford {
            self.used_until = used_until;
        }
        can_afford
    }

    /// Appends what stays of `records` to `out`.
    pub fn thin(&mut self, mut records: &[u64], out: &mut Vec<u64>) {
        while let Some(&first) = records.first() {
            let len = if words::is_meta(u64::from_le(first)) {
                let len =
                    records.len() - words::split_meta(records).map_or(0, |(_, rest)| rest.len());
                out.extend_from_slice(&records[..len]);
                len
            } else {
                self.thin_run(records, (u64::from_le(first) & LOW_TICKS) as u32, out)
            };
            records = &records[len..];
        }
    }

    /// Takes the call records at the start that have the time `stamp`, and gives their number.
    fn thin_run(&mut self, records: &[u64], stamp: u32, out: &mut Vec<u64>) -> usize {
        let (start, mut kept_until) = (out.len(), 0);
        let (mut len, mut open, mut balance) = (0, 0, 0_u32);
        self.exits.clear();
        while len == GROUP * self.exits.len() {
            let group = Group::first_of(&records[len..], stamp);
            pair_up(group.exits, group.len, &mut open, |index| {
                out.push(records[len + index]);
                kept_until = len + index + 1;
            });
            self.exits.push(group.exits);
            balance = balance.wrapping_add(group.balance);
            len += group.len;
        }
        self.keep_open_entries(&records[..len], open as usize, out);

        // Where calls have nested plainly, each entry that went has taken its own exit along.
        let of_dropped = out[start..]
            .iter()
            .fold(balance, |balance, &word| balance.wrapping_sub(weight(u64::from_le(word))));
        let last = u64::from_le(records[len - 1]);
        if of_dropped != 0 {
            out.truncate(start);
            out.extend_from_slice(&records[..len]);
        } else if words::is_exit(last) && kept_until < len {
            // The last call stays: it may have a trailer, end in a tail call, or show that a frame was unwound.
            out.extend([last & !3, last].map(u64::to_le));
        }
        len
    }

    /// Appends the `count` entries of a run that have no exit in it. Backwards, they are as exits without entries.
    fn keep_open_entries(&self, run: &[u64], count: usize, out: &mut Vec<u64>) {
        let (start, mut depth) = (out.len(), 0);
        for (group, exits) in run.chunks(GROUP).zip(&self.exits).rev() {
            if out.len() == start + count {
                break;
            }
            let entries = (!exits).reverse_bits() >> (GROUP - group.len());
            pair_up(entries, group.len(), &mut depth, |index| {
                out.push(group[group.len() - 1 - index])
            });
        }
        out[start..].reverse();
    }
}

#[cfg(test)]
mod tests {
    use fdr_core::record::{CallKind, Word};
    use fdr_core::{FunctionId, Ticks};
    use proptest::test_runner::TestRunner;

    use super::*;

    /// A capital is an entry and a small letter its exit. A bar is a tick.
    fn records(text: &str) -> Vec<u64> {
        let mut words = Vec::new();
        for (tick, run) in (1..).zip(text.split('|')) {
            for letter in run.bytes() {
                let kind =
                    if letter.is_ascii_uppercase() { CallKind::Entry } else { CallKind::Exit };
                let function = FunctionId(letter.to_ascii_lowercase().into());
                words.push(Word::call(kind, function, Ticks(400 * tick), 0).bits());
            }
        }
        words
    }

    #[test]
    fn only_whole_calls_within_a_tick_go() {
        for (all, thinned) in [
            ("ABbCDdcE|eFfaGg", "AE|eaGg"),
            ("BbxCcyDEe|d", "xyDEe|d"),
            ("AaAaAa", "Aa"),
            // B was unwound.
            ("ABaCc|Dd", "ABaCc|Dd"),
            // So was it twice.
            ("CABaABac|Dd", "CABaABac|Dd"),
        ] {
            let mut out = Vec::new();
            Thinner::default().thin(&records(all), &mut out);
            assert_eq!(out, records(thinned), "{all}");
        }
    }

    #[test]
    fn long_runs_keep_what_a_stack_would() {
        let steps = proptest::collection::vec(
            (proptest::bool::ANY, proptest::char::range('a', 'y')),
            0..300,
        );
        let checked = TestRunner::deterministic().run(&steps, |steps| {
            let (mut all, mut exits, mut open) = (String::new(), String::new(), Vec::new());
            for (is_entry, letter) in steps {
                if is_entry {
                    all.push(letter.to_ascii_uppercase());
                    open.push(letter);
                } else if let Some(entered) = open.pop() {
                    all.push(entered);
                } else {
                    all.push(letter);
                    exits.push(letter);
                }
            }
            let kept = exits + &String::from_iter(open).to_uppercase();
            let mut out = Vec::new();
            Thinner::default().thin(&records(&format!("{all}Z")), &mut out);
            assert_eq!(out, records(&format!("{kept}Z")), "{all}");
            Ok(())
        });
        checked.unwrap();
    }
}
