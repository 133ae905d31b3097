//! When a thread was off its core, and what that comes to in some stretch of time.

use std::ops::{AddAssign, Range, Sub};

use bytemuck::{Pod, Zeroable};
use fdr_core::{Nanos, watched};

/// Why a thread was off its core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitKind {
    /// It went to sleep. That lasts until it runs again.
    Blocked,
    /// It could have run on, and the core went to another.
    Preempted,
    /// The log does not say whether it ran.
    Unknown,
}

impl WaitKind {
    /// The name that the command prints.
    pub fn name(self) -> &'static str {
        match self {
            Self::Blocked => "blocked",
            Self::Preempted => "preempted",
            Self::Unknown => "unknown",
        }
    }
}

/// One time for which a thread was off its core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wait {
    /// When it began.
    pub start: Nanos,
    /// When it ended, or the log does.
    pub end: Nanos,
    /// Why.
    pub kind: WaitKind,
    /// The core that the thread ran on afterwards.
    pub cpu: u16,
}

impl Wait {
    /// From the log's form, with `at` for its times.
    pub(crate) fn of(raw: &watched::Wait, at: impl Fn(u64) -> u64) -> Wait {
        let kind = match raw.kind {
            watched::Wait::BLOCKED => WaitKind::Blocked,
            watched::Wait::PREEMPTED => WaitKind::Preempted,
            _ => WaitKind::Unknown,
        };
        Wait {
            start: Nanos(at(raw.start.get())),
            end: Nanos(at(raw.end.get())),
            kind,
            cpu: raw.cpu.get(),
        }
    }

    pub(crate) fn unknown(times: Range<u64>) -> Wait {
        Wait { start: Nanos(times.start), end: Nanos(times.end), kind: WaitKind::Unknown, cpu: 0 }
    }

    /// Its part that lies in `times`.
    pub(crate) fn within(&self, times: &Range<u64>) -> Split {
        let length = self.end.0.min(times.end).saturating_sub(self.start.0.max(times.start));
        let mut split = Split::default();
        split.0[self.kind as usize] = length;
        split
    }
}

/// The parts of some time in which a thread did not run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Split(pub(crate) [u64; 3]);

impl Split {
    /// That of a time of which nothing is known.
    pub(crate) fn all_unknown(length: u64) -> Split {
        Split([0, 0, length])
    }

    /// The time of one kind. Unless the split [is known](Self::is_known), the first two are lower bounds.
    pub fn of(self, kind: WaitKind) -> Nanos {
        Nanos(self.0[kind as usize])
    }

    /// Whether no part is [`WaitKind::Unknown`].
    pub fn is_known(self) -> bool {
        self.of(WaitKind::Unknown) == Nanos(0)
    }

    /// The time of one kind, if the split is known.
    pub fn known(self, kind: WaitKind) -> Option<Nanos> {
        self.is_known().then(|| self.of(kind))
    }

    /// What `time` weighs of the `whole` that this is the split of. It leaves out what is unknown.
    pub fn weigh(self, time: Time, whole: Nanos) -> Nanos {
        match time {
            Time::Wall => whole,
            Time::Cpu => Nanos(self.0.into_iter().fold(whole.0, u64::saturating_sub)),
            Time::Blocked => self.of(WaitKind::Blocked).min(whole),
        }
    }

    /// The same with no more than `whole` in all.
    pub(crate) fn at_most(self, mut whole: u64) -> Split {
        Split(self.0.map(|part| {
            let own = part.min(whole);
            whole -= own;
            own
        }))
    }
}

/// Sums wrap only in a log that makes no sense.
impl AddAssign for Split {
    fn add_assign(&mut self, other: Split) {
        self.0 = std::array::from_fn(|index| self.0[index].wrapping_add(other.0[index]));
    }
}

impl Sub for Split {
    type Output = Split;

    fn sub(self, other: Split) -> Split {
        Split(std::array::from_fn(|index| self.0[index].wrapping_sub(other.0[index])))
    }
}

/// Which time a profile weighs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Time {
    /// All of it.
    #[default]
    Wall,
    /// That on a core.
    Cpu,
    /// That asleep.
    Blocked,
}

impl Time {
    /// The name that the command prints.
    pub fn name(self) -> &'static str {
        match self {
            Self::Wall => "wall",
            Self::Cpu => "cpu",
            Self::Blocked => "blocked",
        }
    }
}

/// One thread's waits. It ran at all other times.
#[derive(Debug, Default)]
pub(crate) struct Schedule {
    /// In order, and none overlaps another.
    pub waits: Vec<Wait>,
    /// For each, the sum of those before it.
    before: Vec<Split>,
    /// The same as a coarse clock has seen it, if the recording has one.
    stamped: Option<Box<Schedule>>,
}

impl Schedule {
    pub fn new(waits: Vec<Wait>) -> Schedule {
        let mut sum = Split::default();
        let mut before = Vec::with_capacity(waits.len());
        for wait in &waits {
            before.push(sum);
            sum += wait.within(&(0..u64::MAX));
        }
        Schedule { waits, before, stamped: None }
    }

    pub fn with_stamped(self, stamped: Schedule) -> Schedule {
        Schedule { stamped: Some(Box::new(stamped)), ..self }
    }

    /// The one that goes with the times of the thread's records.
    pub fn stamped(&self) -> &Schedule {
        self.stamped.as_deref().unwrap_or(self)
    }

    fn until(&self, time: u64) -> Split {
        let Some(last) = self.waits.partition_point(|wait| wait.start.0 < time).checked_sub(1)
        else {
            return Split::default();
        };
        let mut sum = self.before[last];
        sum += self.waits[last].within(&(0..time));
        sum
    }

    pub fn split(&self, times: Range<u64>) -> Split {
        self.until(times.end.max(times.start)) - self.until(times.start)
    }

    /// The waits that reach into `times`.
    pub fn during(&self, times: &Range<u64>) -> &[Wait] {
        let rest = &self.waits[self.waits.partition_point(|wait| wait.end.0 <= times.start)..];
        &rest[..rest.partition_point(|wait| wait.start.0 < times.end)]
    }
}
