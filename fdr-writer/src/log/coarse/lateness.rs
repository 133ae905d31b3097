//! How late the recent ticks were.

use fdr_core::Ticks;

/// A ticker that waits for the program's core gets it when the program blocks, so the
/// time before that would go to the calls that block.
pub(super) struct Lateness {
    period: u64,
    allowed: u64,
    excess: u64,
}

impl Lateness {
    /// The periods of excess at which the ticker gives up.
    const MOST_PERIODS: u64 = 4;

    pub fn new(period: Ticks, waking: Ticks) -> Lateness {
        Lateness { period: period.0, allowed: waking.0.max(period.0 / 16), excess: 0 }
    }

    /// Notes a tick, and says whether too many have been late. A single long stop is marked, and no reason to give up.
    pub fn is_chronic_with(&mut self, late: Ticks) -> bool {
        self.excess =
            (self.excess + late.0.min(self.period + self.allowed)).saturating_sub(self.allowed);
        let is_chronic = self.excess > Self::MOST_PERIODS * self.period;
        if is_chronic {
            self.excess = 0;
        }
        is_chronic
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tick at which a ticker gives up, of ticks that are late by these microseconds in turn.
    fn gives_up_at(late: &[u64]) -> Option<usize> {
        let mut lateness = Lateness::new(Ticks(1000), Ticks(100));
        late.iter().cycle().take(10_000).position(|&late| lateness.is_chronic_with(Ticks(late)))
    }

    #[test]
    fn a_ticker_gives_up_only_if_it_is_often_late() {
        assert_eq!(gives_up_at(&[90]), None);
        assert_eq!(gives_up_at(&[[50_000].as_slice(), &[50; 99]].concat()), None);
        assert_eq!(gives_up_at(&[300]), Some(20));
        assert_eq!(gives_up_at(&[50_000]), Some(4));
    }
}
