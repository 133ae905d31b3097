//! Parses the Clock blocks of a recording, of which each of its logs has a copy.

use fdr_core::Nanos;
use fdr_core::block::BlockKind;
use fdr_core::coarse::{self, LateTick, PARKED};
use zerocopy::FromBytes;

use crate::clock::Clock;
use crate::error::Result;
use crate::format::{Files, RawLog};
use crate::model::CoarseClock;

/// Gives the clock its period, if the recording's is coarse.
pub(super) fn read(
    files: &Files,
    logs: &[&RawLog],
    mut clock: Clock,
) -> Result<(Clock, Option<CoarseClock>)> {
    let mut found: Option<CoarseClock> = None;
    for log in logs {
        for block in log.tables_of(BlockKind::CLOCK) {
            let body = files.body(block)?;
            let Ok((front, late)) = coarse::Clock::ref_from_prefix(&body) else { continue };
            clock = clock.with_period(front.period.get());
            let at = |ticks: u64| Nanos(clock.at(ticks));

            let coarse = found.get_or_insert_default();
            coarse.resolution = Nanos(front.resolution.get());
            coarse.late_ticks = coarse.late_ticks.max(front.late_ticks.get());
            coarse.longest_stop =
                coarse.longest_stop.max(Nanos(clock.nominal_length(front.longest.get())));
            for tick in <[LateTick]>::ref_from_bytes(late).unwrap_or_default() {
                if tick.stamp != 0 && tick.stamp < tick.until {
                    coarse.stops.push(at(tick.stamp.get())..at(tick.until.get()));
                }
            }
            // A process that makes a copy looks at the clock, unless the recording had ended.
            let was_looked_at = !log.is_live() && log.header.last_pair().0.0 != 0;
            if front.stamp != PARKED && !was_looked_at {
                coarse.last_tick = Some(at(front.stamp.get()));
            }
        }
    }
    if let Some(coarse) = &mut found {
        coarse.stops.sort_unstable_by_key(|stop| (stop.start, stop.end));
        coarse.stops.dedup();
    }
    Ok((clock, found))
}
