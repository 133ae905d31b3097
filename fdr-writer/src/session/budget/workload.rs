//! Notices when the program has turned to other work, which is when functions that were hot may have cooled.

use fdr_core::{FunctionId, Nanos};
use zerocopy::FromBytes;

/// Stretches of this length are compared.
const STRETCH: Nanos = Nanos(1_000_000_000);

/// A smaller change of the load, in thousandths of a core, is none.
const LEAST_LOAD_CHANGE: u64 = 100;

/// Events, by groups of functions.
#[derive(Clone, Copy, Default, FromBytes)]
#[repr(C)]
pub struct Mix([u64; 32]);

impl Mix {
    #[inline]
    pub fn add(&mut self, function: FunctionId) {
        self.0[function.0 as usize % 32] += 1;
    }

    fn events(&self) -> u64 {
        self.0.iter().sum()
    }

    /// Whether over half of the events would have to be others, for the two to have the same shares.
    fn differs_from(&self, other: &Mix) -> bool {
        let [own_events, other_events] = [self, other].map(|mix| u128::from(mix.events()));
        let apart = |(&own, &other): (&u64, &u64)| {
            (u128::from(own) * other_events).abs_diff(u128::from(other) * own_events)
        };
        self.0.iter().zip(&other.0).map(apart).sum::<u128>() > own_events * other_events
    }
}

#[derive(Clone, Copy, Default, FromBytes)]
#[repr(C)]
struct Stretch {
    mix: Mix,
    /// In thousandths of a core.
    load: u64,
    /// The budget's own switches change the mix.
    switches: u64,
}

#[derive(Default, FromBytes)]
#[repr(C)]
pub struct Workload {
    earlier: Stretch,
    present: Stretch,
    /// When the present stretch began, by the wall's clock and by the process's.
    began: u64,
    began_cpu: u64,
    /// When it was last seen to change.
    pub changed_at: u64,
}

impl Workload {
    pub fn add(&mut self, mix: &Mix) {
        for (sum, events) in self.present.mix.0.iter_mut().zip(mix.0) {
            *sum += events;
        }
    }

    pub fn note_switch(&mut self) {
        self.present.switches += 1;
    }

    /// Ends the present stretch, if it is long enough.
    pub fn look(&mut self, Nanos(now): Nanos, Nanos(cpu_time): Nanos) {
        let length = now.saturating_sub(self.began);
        if length < STRETCH.0 {
            return;
        }
        self.present.load = cpu_time.saturating_sub(self.began_cpu).saturating_mul(1000) / length;
        let (earlier, present) = (&self.earlier, &self.present);
        let has_other_load = earlier.load.abs_diff(present.load)
            > earlier.load.min(present.load).max(LEAST_LOAD_CHANGE);
        let has_other_mix =
            earlier.switches + present.switches == 0 && earlier.mix.differs_from(&present.mix);
        if has_other_load || has_other_mix {
            self.changed_at = now;
        }
        self.earlier = std::mem::take(&mut self.present);
        (self.began, self.began_cpu) = (now, cpu_time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_load_or_other_functions_are_a_change() {
        let mut workload = Workload::default();
        let mut cpu_time = 0;
        let stretches = [(1, 900), (1, 800), (1, 950), (2, 950), (2, 900), (2, 300), (2, 310)];
        let mut changes = Vec::new();
        for (second, (function, load)) in (1..).zip(stretches) {
            let mut mix = Mix::default();
            mix.add(FunctionId(function));
            workload.add(&mix);
            cpu_time += load * 1_000_000;
            workload.look(Nanos(second * STRETCH.0), Nanos(cpu_time));
            changes.push(workload.changed_at / STRETCH.0);
        }
        assert_eq!(changes, [1, 1, 1, 4, 4, 6, 6]);
    }
}
