//! [`Log`], the crate's front door. It does no work of its own: each method names who does.

use std::borrow::Cow;
use std::io::Write;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use fdr_core::Nanos;

use crate::error::Result;
use crate::format::Files;
use crate::io::Input;
use crate::lines::files::CounterFiles;
use crate::model::{
    Caveat, CoverageOptions, Function, FunctionIndex, Missing, Options, PendingCall, Recording,
    SourceCoverage, Thread, Time, UnwoundStack, Wait,
};
use crate::open::{self, Contents};
use crate::query::coverage::{self, Coverage};
use crate::query::explain::{self, Explanation};
use crate::query::merge::{self, Compression};
use crate::query::neighbours::{self, Neighbours};
use crate::query::off::{self, OffFunction};
use crate::query::outline::Line;
use crate::query::part::Part;
use crate::query::pending;
use crate::query::profile::{self, Profile};
use crate::query::run;
use crate::query::slowest::{self, SlowCall};
use crate::query::sources;
use crate::query::subtree;
use crate::query::tail::{self, Tail};
use crate::query::tree::{self, CallTree};
use crate::query::unwound;
use crate::query::walk::{self, Step};
use crate::symbols::{Labels, Locations, ShortNames};

/// One or more log files, read as one.
///
/// Opening reads every record once, on all cores. Records are not kept: each query reads them again.
pub struct Log {
    pub(crate) contents: Contents,
    caveats: Vec<Caveat>,
    locations: OnceLock<Locations>,
    labels: OnceLock<Labels>,
    short_names: OnceLock<ShortNames>,
}

impl Log {
    /// Opens a log, or the `*.fdr` and `*.fdr.live` files in a directory.
    pub fn open(path: impl AsRef<Path>) -> Result<Log> {
        Self::open_with([path], &Options::default())
    }

    /// Opens several logs or directories as one.
    pub fn open_with(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        options: &Options,
    ) -> Result<Log> {
        let mut files = Files::default();
        for path in paths {
            open::add_path(&mut files, path.as_ref(), options)?;
        }
        Self::read(files, options)
    }

    /// Opens a log that is in memory.
    pub fn from_bytes(bytes: Vec<u8>, options: &Options) -> Result<Log> {
        let mut files = Files::default();
        files.add(Input::memory("the log".into(), bytes), options)?;
        Self::read(files, options)
    }

    fn read(files: Files, options: &Options) -> Result<Log> {
        let (contents, caveats) = open::read(files, options)?;
        Ok(Log {
            contents,
            caveats,
            locations: OnceLock::new(),
            labels: OnceLock::new(),
            short_names: OnceLock::new(),
        })
    }

    /// The recordings in the files, in the order given.
    pub fn recordings(&self) -> &[Recording] {
        self.contents.recordings()
    }

    /// Every instrumented function. One build's functions are here once, however often it ran.
    pub fn functions(&self) -> &[Function] {
        &self.contents.functions
    }

    /// The function at `index`.
    ///
    /// # Panics
    ///
    /// If the index is from another log.
    pub fn function(&self, index: FunctionIndex) -> &Function {
        self.contents.function(index)
    }

    /// The threads that have records and pass the filters, by recording and number.
    pub fn threads(&self) -> &[Thread] {
        self.contents.threads()
    }

    /// When the earliest recording began. All times count from here.
    pub fn start_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.contents.start)
    }

    /// The time from the first record to the last, inside the windows. `None` without records.
    pub fn span(&self) -> Option<RangeInclusive<Nanos>> {
        self.contents.index.span()
    }

    /// The entries, exits and custom events that are in the log and pass the thread and time filters.
    pub fn events(&self) -> u64 {
        self.contents.index.events()
    }

    /// The number of sound buffers, copies aside.
    pub fn buffers(&self) -> usize {
        self.contents.index.threads.buffers.len()
    }

    /// What the log does not hold.
    pub fn missing(&self) -> Missing {
        self.contents.missing()
    }

    /// What a reader of any result must know: loss, damage, windows, filters and the recorder's
    /// notices.
    pub fn caveats(&self) -> &[Caveat] {
        &self.caveats
    }

    /// Whether processes were still writing one of the files when it was opened.
    pub fn is_running(&self) -> bool {
        self.contents.index.files.logs.iter().any(|log| log.is_running)
    }

    /// False if all recordings were made in `count` mode.
    pub fn has_times(&self) -> bool {
        self.contents.has_times()
    }

    /// The length of a tick, if some recording has a [coarse clock](crate::CoarseClock). Of several, the longest.
    pub fn resolution(&self) -> Option<Nanos> {
        self.contents.coarse_clocks().map(|clock| clock.resolution).max()
    }

    pub(crate) fn need_times(&self) -> Result<()> {
        self.contents.need_times()
    }

    /// The source file and line of every function. The first call reads the binaries' DWARF.
    pub fn locations(&self) -> &Locations {
        let Contents { functions, options, .. } = &self.contents;
        self.locations.get_or_init(|| Locations::of(functions.iter(), options))
    }

    /// A function's name, with its file added where another function that ran has the same symbol:
    /// `init (parser.c)`.
    pub fn label(&self, function: FunctionIndex) -> &str {
        self.labels().get(self.function(function))
    }

    fn labels(&self) -> &Labels {
        let Contents { functions, options, .. } = &self.contents;
        self.labels.get_or_init(|| Labels::of(functions, options))
    }

    /// A function's label if that is short, and otherwise as much of its path as fits in `room` characters. No other
    /// function that ran has the same.
    pub fn short_label(&self, function: FunctionIndex, room: usize) -> Cow<'_, str> {
        let names =
            self.short_names.get_or_init(|| ShortNames::of(self.functions(), self.labels()));
        names.get(function, self.label(function), room)
    }

    /// The functions that were off when the last of a recording's logs was written.
    pub fn off_functions(&self, recording: &Recording) -> Vec<OffFunction> {
        off::functions(recording)
    }

    /// The functions that the budget has seen `caller` call, and that were off at some time in `during`.
    pub fn off_callees(
        &self,
        caller: FunctionIndex,
        during: RangeInclusive<Nanos>,
    ) -> Vec<FunctionIndex> {
        off::callees(&self.contents, caller, &during)
    }

    /// Whether the budget had any function off at some time in `during`, in a thread's recording.
    pub fn had_functions_off(&self, thread: &Thread, during: RangeInclusive<Nanos>) -> bool {
        off::had_shed_any(&self.contents, thread.recording, &during)
    }

    /// Adds up every function's calls, on all cores.
    pub fn profile(&self) -> Result<Profile> {
        profile::profile(&self.contents)
    }

    /// Builds the call tree, on all cores. A log without times is an error.
    pub fn call_tree(&self) -> Result<CallTree> {
        tree::call_tree(&self.contents)
    }

    /// The callers and callees of each selected function that has records, the highest total first.
    pub fn neighbours(&self) -> Result<Vec<Neighbours>> {
        neighbours::neighbours(&self.contents, &Part::default())
    }

    /// The `count` slowest calls of the selected functions, the slowest first.
    ///
    /// Calls that are open or inferred take part with the time that is known of them.
    pub fn slowest(&self, count: usize) -> Result<Vec<SlowCall>> {
        slowest::slowest(&self.contents, &Part::default(), None, count)
    }

    /// A call and all that it called; for an async call, each of its polls that is in the log.
    ///
    /// If that is more than `calls` calls, the longest get a line each and the rest are summed up.
    pub fn subtree(&self, call: &SlowCall, calls: usize) -> Result<Vec<Line>> {
        subtree::subtree(&self.contents, call, calls)
    }

    /// A thread's open stack, and at most `calls` of its last calls and events. With `last`, only
    /// those that ended within that time of the thread's last event.
    pub fn tail(&self, thread: &Thread, last: Option<Nanos>, calls: usize) -> Result<Tail> {
        tail::tail(&self.contents, thread, last, calls)
    }

    /// The async calls that had not ended when the latest log of each recording was written, oldest first. The filter of
    /// functions does not apply.
    pub fn pending(&self) -> Vec<PendingCall> {
        pending::latest(&self.contents)
    }

    /// Where the time of one of the slowest calls went, and what other threads did while it waited.
    pub fn explain(&self, call: &SlowCall) -> Result<Explanation> {
        explain::explain(&self.contents, call)
    }

    /// Whether some recording says when its threads were blocked and preempted.
    pub fn has_waits(&self) -> bool {
        self.contents.has_waits()
    }

    /// The times at which a thread was off its core, or may have been, in order.
    pub fn waits(&self, thread: &Thread) -> &[Wait] {
        &self.contents.schedules[thread.index].waits
    }

    /// Those that lie within its records and its open calls, and within the filter of time.
    pub(crate) fn drawn_waits(&self, thread: &Thread) -> impl Iterator<Item = Wait> {
        let recording = &self.recordings()[thread.recording];
        let Options { from, until, min_duration, .. } = self.contents.options;
        let last_seen = if thread.has_ended { None } else { recording.last_seen(thread) };
        let start = thread.start.max(from.unwrap_or_default());
        let end =
            thread.end.max(last_seen.unwrap_or_default()).min(until.unwrap_or(Nanos(u64::MAX)));
        let waits = if recording.has_waits() { self.waits(thread) } else { &[] };
        let cut = move |wait: &Wait| Wait {
            start: wait.start.max(start),
            end: wait.end.min(end),
            ..*wait
        };
        waits
            .iter()
            .map(cut)
            .filter(move |wait| wait.end.0.saturating_sub(wait.start.0) >= min_duration.0.max(1))
    }

    /// Whether the records are those of the whole run: no ring has wrapped, and no filter or window narrows them.
    pub fn has_all_records(&self) -> bool {
        self.contents.is_about_whole_run() && self.missing().overwritten_events == 0
    }

    /// The profile of the whole run, if a ring has wrapped and its supervisor has folded it. A filter of threads
    /// or of time gives nothing, as does a snapshot of a stretch of time.
    pub fn folded_profile(&self) -> Option<Profile> {
        run::profile(&self.contents)
    }

    /// Whether that profile and [the widest tree](Self::widest_call_tree) lack calls that folding has missed.
    pub fn is_folding_rough(&self) -> bool {
        self.contents.unfolded_events().is_some()
    }

    /// Whether that tree lacks calls that took no tick of a coarse clock. Its counts are then lower bounds.
    pub fn is_folding_thinned(&self) -> bool {
        self.contents.are_runs_thinned()
    }

    /// The call tree of the whole run where the log has that, and otherwise that of the records.
    pub fn widest_call_tree(&self) -> Result<CallTree> {
        run::widest_tree(&self.contents)
    }

    /// The times that the widest tree covers.
    pub fn widest_span(&self) -> RangeInclusive<Nanos> {
        let whole_run = Nanos(0)..=Nanos(u64::MAX);
        if self.contents.runs().is_some() { whole_run } else { self.span().unwrap_or(whole_run) }
    }

    /// Fails if [`Options::time`] asks for a time that the log does not have.
    pub fn need_waits(&self) -> Result<()> {
        self.contents.need_waits()
    }

    /// Shorter calls are left out of timelines.
    pub(crate) fn min_duration(&self) -> Nanos {
        self.contents.options.min_duration
    }

    /// Which time call trees weigh.
    pub fn time(&self) -> Time {
        self.contents.options.time
    }

    /// What each thread had open when `fdr attach` came. Empty for any other recording.
    pub fn unwound_stacks(&self) -> Vec<UnwoundStack> {
        unwound::stacks(self.recordings(), self.functions(), &self.contents.options)
    }

    /// Finds which functions ran. This reads the binaries' DWARF, and no record.
    ///
    /// Functions with one name, file and line count as one, so that a library that is built into
    /// several test programs is covered by all of them together. Instances of the generics of
    /// Rust's standard library are left out.
    pub fn coverage(&self) -> Coverage {
        coverage::coverage(self.functions(), self.locations())
    }

    /// The same for the program's own code, with lines and branches where it was built with `--lines`.
    ///
    /// Lines need the files of the build that was recorded: the binaries for clang and rustc, and the `.gcno` files
    /// for gcc, on which this runs `gcov`.
    pub fn source_coverage(&self, options: &CoverageOptions) -> Result<SourceCoverage> {
        sources::coverage(&self.contents, self.locations(), &self.caveats, options)
    }

    /// The `.gcda` files of what gcc has built with `--lines`, and copies of their `.gcno` files, for `directory`.
    pub fn gcda_files(&self, directory: &Path) -> Result<CounterFiles> {
        sources::gcda(&self.contents, &self.caveats, directory)
    }

    /// The `.profraw` files of what clang and rustc have built with `--lines`.
    pub fn profraw_files(&self) -> Result<CounterFiles> {
        sources::profraw(&self.contents, &self.caveats)
    }

    /// What [`coverage`](Self::coverage) has found, in the form that is shown.
    pub(crate) fn as_sources(&self, coverage: &Coverage) -> SourceCoverage {
        let mut sources = sources::as_sources(coverage, self.functions());
        sources.caveats = self.caveats.iter().chain(self.locations().caveats()).cloned().collect();
        sources
    }

    /// Gives `visit` every step of every thread, thread by thread, and stops at its first error.
    ///
    /// Other cores read ahead meanwhile. A log without times is an error.
    pub fn walk(&self, visit: impl FnMut(&Thread, Step<'_>) -> Result<()>) -> Result<()> {
        walk::walk(&self.contents, visit)
    }

    /// Writes everything as one closed log, which reads as this one does. Blocks of kinds that only a
    /// later release knows are kept.
    ///
    /// Filters of threads and processes apply; those of functions and time do not. Buffers that are
    /// left out no longer correct the clock, so times may then move by parts in a million.
    pub fn save(&self, compression: Compression, out: &mut dyn Write) -> Result<()> {
        merge::save(&self.contents.index, compression, out)
    }
}
