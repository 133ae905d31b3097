//! The options once they are parsed.

use std::ops::RangeInclusive;
use std::path::Path;

use fdr_core::Nanos;
use fdr_core::header::Mode;
use fdr_core::names::Glob;

/// The smallest and the largest ring.
pub const SIZES: RangeInclusive<u64> = 16 << 10..=64 << 30;

const DEFAULT_TICK: Nanos = Nanos(1_000_000);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClockChoice {
    #[default]
    Auto,
    Monotonic,
    Coarse,
}

/// The objects that are to get detours, unless they are instrumented.
#[derive(Clone, Debug, Default)]
pub struct Patching {
    /// The executable of each process.
    pub executable: bool,
    /// Globs on the names and the paths of files.
    pub objects: Vec<Glob>,
    /// The C library's functions that can block.
    pub libc: bool,
    /// Globs on the names of others of its functions.
    pub libc_functions: Vec<Glob>,
    /// In a Rust object with sleds, the function through which its panics go.
    pub panics: bool,
}

impl Patching {
    pub const NOTHING: Patching = Patching {
        executable: false,
        objects: Vec::new(),
        libc: false,
        libc_functions: Vec::new(),
        panics: false,
    };

    pub fn is_empty(&self) -> bool {
        !self.executable && self.objects.is_empty() && !self.libc
    }

    /// Whether one of the globs matches a file.
    pub fn names(&self, path: &Path) -> bool {
        self.objects.iter().any(|glob| glob.matches_file(path))
    }
}

/// See `docs/options.md` for what each field means.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The text that this was parsed from, which other processes of the recording parse again.
    pub text: String,
    pub output: Option<String>,
    pub in_memory: bool,
    pub mode: Mode,
    pub size: u64,
    pub patch: Patching,
    pub only: Vec<Glob>,
    pub skip: Vec<Glob>,
    pub own_code: bool,
    pub paused: bool,
    pub min_duration: Nanos,
    pub args: Vec<Glob>,
    /// A fraction, not a percentage.
    pub budget: Option<f64>,
    pub keep: Vec<Glob>,
    pub slow: Vec<(Glob, Nanos)>,
    pub on_entry: Vec<Glob>,
    pub on_panic: bool,
    pub snapshots: Option<String>,
    pub max_snapshots: u64,
    pub max_snapshot_bytes: u64,
    pub every: Option<Nanos>,
    pub clear: bool,
    pub max_dumps: u64,
    pub wait_forks: bool,
    pub clock: ClockChoice,
    pub tick: Option<Nanos>,
    pub no_fold: bool,
    pub no_waits: bool,
}

impl Config {
    /// Whether an option asks for snapshots.
    pub fn has_triggers(&self) -> bool {
        !self.slow.is_empty() || !self.on_entry.is_empty() || self.on_panic
    }

    /// How often the clock ticks, if records take their times from a coarse one.
    pub fn resolution(&self) -> Option<Nanos> {
        (self.clock == ClockChoice::Coarse && self.mode != Mode::Count)
            .then(|| self.tick.unwrap_or(DEFAULT_TICK))
    }

    /// Each glob, with the name of its option.
    pub fn globs(&self) -> Vec<(&'static str, &Glob)> {
        let mut globs = Vec::new();
        for (option, own) in
            [("only", &self.only), ("skip", &self.skip), ("keep", &self.keep), ("args", &self.args)]
        {
            globs.extend(own.iter().map(|glob| (option, glob)));
        }
        globs.extend(self.slow.iter().map(|(glob, _)| ("slow", glob)));
        globs.extend(self.patch.libc_functions.iter().map(|glob| ("libc", glob)));
        globs.extend(self.on_entry.iter().map(|glob| ("on-entry", glob)));
        globs
    }

    /// Whether an option chooses functions by their source files.
    pub fn needs_files(&self) -> bool {
        self.own_code || self.globs().iter().any(|(_, glob)| glob.is_on_files())
    }

    /// Why the options make no sense together, if they do not.
    pub fn conflict(&self) -> Option<&'static str> {
        let is_timed = self.has_triggers() || self.budget.is_some() || self.min_duration > Nanos(0);
        if self.mode == Mode::Count && is_timed {
            Some(
                "count mode reads no clock, so it cannot have a trigger, a budget or a \
                 min-duration; use ring mode",
            )
        } else if self.mode == Mode::Count && !self.args.is_empty() {
            Some(
                "count mode keeps no single calls, so it cannot record their arguments; use ring mode",
            )
        } else if self.tick.is_some() && self.clock != ClockChoice::Coarse {
            Some("the option tick applies to the coarse clock; set the option clock to coarse")
        } else if self.clock == ClockChoice::Coarse && self.min_duration > Nanos(0) {
            Some(
                "the coarse clock cannot tell which calls are short; leave out either it or min-duration",
            )
        } else if self.has_triggers() && self.snapshots.is_none() {
            Some("a trigger needs a directory for its snapshots; add the option snapshots")
        } else if self.clear && self.every.is_none() {
            Some("the option clear applies to periodic dumps; add the option every")
        } else if self.every.is_some() && self.snapshots.is_none() && self.output.is_none() {
            Some("periodic dumps need a place; add the option snapshots or output")
        } else {
            None
        }
    }
}
