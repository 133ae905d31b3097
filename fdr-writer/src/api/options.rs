//! The builder for a recording's options.

use std::fmt::{self, Display};
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use fdr_core::header::Mode;

use crate::config;
use crate::error::{Error, ErrorKind};

/// How to record. Each method sets the `fdr record` option of the same name.
///
/// Values are checked by [`Recorder::init`](crate::Recorder::init). Options also parse from the text
/// that `FDR_OPTIONS` takes, and display as it.
///
/// ```
/// use fdr_writer::{Mode, Options};
///
/// let options = "size=16M skip='std::*'".parse::<Options>()?.mode(Mode::Stream);
/// assert_eq!(options.to_string(), "size=16M skip='std::*' mode=stream");
/// # Ok::<(), fdr_writer::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    text: String,
    /// Why a value is missing from the text.
    unwritable: Option<String>,
}

impl Options {
    /// A ring of 64 MiB in memory, with every function on.
    pub fn new() -> Self {
        Self::default()
    }

    fn set(mut self, name: &str, value: impl Display) -> Self {
        let value = value.to_string();
        let separator = if self.text.is_empty() { "" } else { " " };
        match shlex::try_quote(&value) {
            Ok(quoted) => self.text += &format!("{separator}{name}={quoted}"),
            Err(_) => self.unwritable = Some(format!("option {name}: {value:?} holds a zero byte")),
        }
        self
    }

    fn set_path(mut self, name: &str, path: &Path) -> Self {
        if path.to_str().is_none() {
            self.unwritable = Some(format!("option {name}: {path:?} is not UTF-8"));
        }
        self.set(name, path.display())
    }

    fn set_duration(self, name: &str, duration: Duration) -> Self {
        self.set(name, format_args!("{}ns", duration.as_nanos()))
    }

    /// The options as text, unless a value cannot be written as text.
    pub(crate) fn text(&self) -> Result<&str, Error> {
        match &self.unwritable {
            Some(why) => Err(Error::new(ErrorKind::Options, why)),
            None => Ok(&self.text),
        }
    }

    /// Where the log goes: a path, `fd:N` for an open descriptor, or `unix:SOCKET` for `fdr collect`.
    ///
    /// In a path `%p` is the process id, `%h` the host, `%e` the program, `%t` the time and `%%` a
    /// percent sign. With `%c` the recording goes straight into the file. Without it, the ring is
    /// the file `PATH.live`, which outlives a kill, and `PATH` is written by each dump.
    pub fn output(self, output: impl AsRef<Path>) -> Self {
        self.set_path("output", output.as_ref())
    }

    /// Keeps the ring in memory, so that no file exists until a dump, and none after a kill.
    pub fn in_memory(self, in_memory: bool) -> Self {
        self.set("in-memory", in_memory)
    }

    /// What to keep.
    pub fn mode(self, mode: Mode) -> Self {
        self.set("mode", mode.name())
    }

    /// The ring's size in bytes, from 16 KiB to 64 GiB. A call takes 16.
    pub fn size(self, bytes: u64) -> Self {
        self.set("size", bytes)
    }

    /// Also records the functions of the executable that are not instrumented, by patching its code. That
    /// takes libfdr in the process, as `fdr record` or `LD_PRELOAD` puts it there.
    pub fn patch(self, patch: bool) -> Self {
        self.set("patch", patch)
    }

    /// The same for the shared libraries whose file name or path matches, also those that are loaded later.
    pub fn patch_libraries(self, glob: &str) -> Self {
        self.set("patch", glob)
    }

    /// Also records the C library's functions that can block, such as `read` and `fsync`. That needs libfdr.
    pub fn libc(self, libc: bool) -> Self {
        self.set("libc", libc)
    }

    /// The same, with those of its other functions that match.
    pub fn libc_functions(self, glob: &str) -> Self {
        self.set("libc", glob)
    }

    /// Keeps `fdr record` from folding the ring into sums over the whole run.
    pub fn no_fold(self, no_fold: bool) -> Self {
        self.set("no-fold", no_fold)
    }

    /// Keeps `fdr record` from recording when threads are blocked or preempted.
    pub fn no_waits(self, no_waits: bool) -> Self {
        self.set("no-waits", no_waits)
    }

    /// Records only functions that match this glob or another given here.
    pub fn only(self, glob: &str) -> Self {
        self.set("only", glob)
    }

    /// Leaves functions that match this glob off.
    pub fn skip(self, glob: &str) -> Self {
        self.set("skip", glob)
    }

    /// Starts with every function off, until [`enable`](crate::enable) or `fdr enable`.
    pub fn paused(self, paused: bool) -> Self {
        self.set("paused", paused)
    }

    /// Takes back shorter calls that have nothing recorded inside. They are still counted.
    pub fn min_duration(self, duration: Duration) -> Self {
        self.set_duration("min-duration", duration)
    }

    /// Turns the hottest tiny functions off until recording costs this percentage of CPU time.
    pub fn budget_percent(self, percent: f64) -> Self {
        self.set("budget", format_args!("{percent}%"))
    }

    /// Leaves the functions of the standard library and of dependencies off.
    pub fn own_code(self, only_own: bool) -> Self {
        self.set("own-code", only_own)
    }

    /// Records the arguments and the result of the functions that match this glob and have sleds or detours.
    /// This puts the program's data in the log.
    pub fn args(self, glob: &str) -> Self {
        self.set("args", glob)
    }

    /// Keeps the budget from turning off functions that match this glob.
    pub fn keep(self, glob: &str) -> Self {
        self.set("keep", glob)
    }

    /// Saves a snapshot of each call of a matching function that takes longer than `limit`.
    pub fn slow(self, glob: &str, limit: Duration) -> Self {
        self.set("slow", format_args!("{glob}>{}ns", limit.as_nanos()))
    }

    /// Saves a snapshot whenever a matching function is entered.
    pub fn on_entry(self, glob: &str) -> Self {
        self.set("on-entry", glob)
    }

    /// Saves a snapshot whenever a thread panics.
    pub fn on_panic(self, on_panic: bool) -> Self {
        self.set("on-panic", on_panic)
    }

    /// The directory for triggered snapshots and periodic dumps.
    pub fn snapshots(self, directory: impl AsRef<Path>) -> Self {
        self.set_path("snapshots", directory.as_ref())
    }

    /// The most snapshots that triggers save: 100 unless set. Later triggers are counted.
    pub fn max_snapshots(self, count: u64) -> Self {
        self.set("max-snapshots", count)
    }

    /// The most bytes that those snapshots take together: 1 GiB unless set.
    pub fn max_snapshot_bytes(self, bytes: u64) -> Self {
        self.set("max-snapshot-bytes", bytes)
    }

    /// Dumps the log this often, from a thread of fdr's own, and once more at the end.
    pub fn every(self, period: Duration) -> Self {
        self.set_duration("every", period)
    }

    /// Makes each periodic dump hold only what happened since the one before.
    pub fn clear(self, clear: bool) -> Self {
        self.set("clear", clear)
    }

    /// How many periodic dumps are kept: the latest 10 unless set.
    pub fn max_dumps(self, count: u64) -> Self {
        self.set("max-dumps", count)
    }

    /// Makes the end of the recording wait until no child process records into it.
    pub fn wait_forks(self, wait: bool) -> Self {
        self.set("wait-forks", wait)
    }

    /// Reads `CLOCK_MONOTONIC` even where the TSC is sound. This is slower.
    pub fn monotonic_clock(self, monotonic: bool) -> Self {
        self.set("clock", if monotonic { "monotonic" } else { "auto" })
    }

    /// Takes the times of calls from a clock that ticks this often, from 50 µs to 100 ms, which costs far less.
    /// Functions with a trigger keep the precise clock.
    pub fn coarse_clock(self, tick: Duration) -> Self {
        self.set("clock", "coarse").set("tick", format_args!("{}ns", tick.as_nanos()))
    }
}

impl FromStr for Options {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        config::parse(text)?;
        Ok(Options { text: text.trim().to_owned(), unwritable: None })
    }
}

impl Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::table::OPTIONS;

    #[test]
    fn each_option_has_a_method_whose_value_parses() {
        let time = Duration::from_millis(20);
        let all = Options::new()
            .output("a b")
            .mode(Mode::Stream)
            .size(1 << 20)
            .in_memory(true)
            .wait_forks(true)
            .coarse_clock(Duration::from_millis(1))
            .no_fold(true)
            .no_waits(true)
            .patch(true)
            .libc(true)
            .only("a")
            .skip("b")
            .own_code(true)
            .paused(true)
            .budget_percent(2.5)
            .keep("c")
            .min_duration(time)
            .args("g")
            .slow("d", time)
            .on_entry("e")
            .on_panic(true)
            .snapshots("f")
            .max_snapshots(1)
            .max_snapshot_bytes(2)
            .every(time)
            .clear(true)
            .max_dumps(3);
        let words = shlex::split(&all.text).unwrap();
        let names: Vec<_> = words.iter().map(|word| word.split_once('=').unwrap().0).collect();
        assert_eq!(names, OPTIONS.iter().map(|option| option.name).collect::<Vec<_>>());
        assert_eq!(Options::new().monotonic_clock(true).text, "clock=monotonic");
        // A coarse clock and a least duration exclude each other.
        for left_out in [&["clock", "tick"][..], &["min-duration"]] {
            let kept = words.iter().zip(&names).filter(|(_, name)| !left_out.contains(name));
            let text = shlex::try_join(kept.map(|(word, _)| word.as_str())).unwrap();
            config::parse_checked(&text).unwrap();
        }
    }
}
