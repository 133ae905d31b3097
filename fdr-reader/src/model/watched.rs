//! What a supervisor has learnt of a recording from outside its processes.

use std::ops::{Range, RangeInclusive};

use fdr_core::Nanos;
use rustc_hash::FxHashMap;

use super::frame::Caller;
use super::wait::Wait;

/// How a process's part in a recording ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// It was still running.
    Running,
    /// It ended, and the log does not say how.
    Ended,
    /// It exited with this status.
    Exited(u8),
    /// This signal killed it.
    Killed(u8),
    /// It called `exec`.
    Replaced,
    /// `fdr attach` left it running.
    Left,
}

impl Fate {
    /// The name that JSON has.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Ended => "ended",
            Self::Exited(_) => "exited",
            Self::Killed(_) => "killed",
            Self::Replaced => "exec",
            Self::Left => "left",
        }
    }

    /// The name of the signal that killed it, by Linux's numbers.
    pub fn signal(self) -> Option<String> {
        const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT \
            STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
        let Self::Killed(number) = self else { return None };
        let name = usize::from(number).checked_sub(1).and_then(|index| NAMES.split(' ').nth(index));
        Some(name.map_or_else(|| format!("signal {number}"), |name| format!("SIG{name}")))
    }
}

/// The last that is known of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProcessEnd {
    /// Its id.
    pub pid: u32,
    /// When it ended, or was last seen.
    pub time: Nanos,
    /// How.
    pub fate: Fate,
    pub(crate) program: u32,
}

/// What the kernel has counted during a slow call, in a recording that lacks its threads' waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Faults {
    /// The page faults that needed no disk.
    pub minor: u32,
    /// Those that did.
    pub major: u32,
}

/// What the Lives blocks say of one thread.
#[derive(Debug, Default)]
pub(crate) struct Life {
    /// Its id in the waits.
    pub tid: u32,
    /// The times in which all of its waits are known.
    pub known: Vec<Range<u64>>,
    /// The waits that it was in at the ends of those.
    pub unfinished: Vec<Wait>,
    /// The core that it was last on.
    pub cpu: Option<u16>,
    pub name: Option<String>,
}

/// What one Callers block says of one thread.
#[derive(Debug)]
pub(crate) struct Callers {
    pub sequences: RangeInclusive<u32>,
    pub whole_until: u32,
    /// Each with the buffers that begin inside it.
    pub calls: Vec<(RangeInclusive<u32>, Caller)>,
}

/// All of it but the ends of the processes. Threads go by their numbers.
#[derive(Debug, Default)]
pub(crate) struct Watched {
    pub lives: FxHashMap<u32, Life>,
    /// By the ids in the lives.
    pub waits: FxHashMap<u32, Vec<Wait>>,
    pub callers: FxHashMap<u32, Vec<Callers>>,
    /// The payload of the latest Run block.
    pub run: Option<Vec<u8>>,
    pub has_waits: bool,
}

impl Watched {
    /// The calls that a buffer begins inside, outermost first, and whether those are all.
    pub fn callers_of(&self, thread: u32, sequence: u32) -> Option<(Vec<Caller>, bool)> {
        let known =
            self.callers.get(&thread)?.iter().find(|one| one.sequences.contains(&sequence))?;
        let open = known.calls.iter().filter(|(sequences, _)| sequences.contains(&sequence));
        Some((open.map(|&(_, caller)| caller).collect(), sequence < known.whole_until))
    }
}
