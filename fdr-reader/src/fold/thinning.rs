//! *Thins* the records of a coarse clock: takes out the whole calls that lie between two of its ticks.
//!
//! They took no time, so all sums of time and all stacks stay as they are, and only counts are lost. That is some ten
//! times as fast as folding them, which would cost more than recording them has. `benches/run coarse` measures it.

use crate::clock::LOW_TICKS;
use crate::format::words;

/// A power of two. A run of records ends where it has gone this deep.
const DEPTH: usize = 1024;
/// Events are folded whole at a rate of one in this many nanoseconds, which takes about 1% of a core.
const NANOS_PER_WHOLE_EVENT: u64 = 1000;
/// So many at once.
const MOST_WHOLE_EVENTS: u64 = 1 << 20;

pub(super) struct Thinner {
    /// The entries of a run that have had no exit.
    open: Box<[u64; DEPTH]>,
    /// The time up to which the events that were folded whole have used up the rate, plus that of the most at once.
    used_until: u64,
}

impl Thinner {
    pub fn new() -> Thinner {
        Thinner { open: Box::new([0; DEPTH]), used_until: 0 }
    }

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
                self.thin_run(records, u64::from_le(first) & LOW_TICKS, out)
            };
            records = &records[len..];
        }
    }

    /// Takes the call records at the start that have the time `stamp`, and gives their number.
    #[inline(never)]
    fn thin_run(&mut self, records: &[u64], stamp: u64, out: &mut Vec<u64>) -> usize {
        let (start, mut kept_until) = (out.len(), 0);
        let (mut len, mut depth, mut parity) = (0, 0_usize, 0);
        for &word in records {
            let kind = u64::from_le(word) ^ stamp;
            if kind & LOW_TICKS != 0 || words::is_meta(kind) {
                break;
            }
            // No branch depends on the kind, which cannot be predicted. An exit goes above the top, and is forgotten.
            self.open[depth % DEPTH] = word;
            depth = depth.wrapping_add(1).wrapping_sub(2 * usize::from(words::is_exit(kind)));
            parity ^= word;
            len += 1;
            if depth >= DEPTH {
                std::hint::cold_path();
                if depth == DEPTH {
                    break;
                }
                out.push(word);
                (depth, kept_until) = (0, len);
            }
        }
        out.extend_from_slice(&self.open[..depth]);

        // Where calls have nested plainly, each tag that went did so twice.
        let of_dropped = out[start..].iter().fold(parity, |parity, word| parity ^ word);
        let last = u64::from_le(records[len - 1]);
        if words::tag(u64::from_le(of_dropped)) != 0 {
            out.truncate(start);
            out.extend_from_slice(&records[..len]);
        } else if words::is_exit(last) && kept_until < len {
            // The last call stays: it may have a trailer, end in a tail call, or show that a frame was unwound.
            out.extend([last & !3, last].map(u64::to_le));
        }
        len
    }
}

#[cfg(test)]
mod tests {
    use fdr_core::record::{CallKind, Word};
    use fdr_core::{FunctionId, Ticks};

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
        ] {
            let mut out = Vec::new();
            Thinner::new().thin(&records(all), &mut out);
            assert_eq!(out, records(thinned), "{all}");
        }
    }

    #[test]
    fn a_deep_run_keeps_every_open_call() {
        let (all, mut out) = (records(&"A".repeat(3 * DEPTH + 1)), Vec::new());
        Thinner::new().thin(&all, &mut out);
        assert_eq!(out, all);
    }
}
