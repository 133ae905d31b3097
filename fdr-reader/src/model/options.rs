//! Which part of a log to look at. Filters are fixed when it is opened, so that all queries agree.

use std::sync::Arc;

use fdr_core::Nanos;
use fdr_core::names::Glob;

use super::thread::Thread;
use super::wait::Time;

/// Told how many bytes of how many a pass over the log has done. Any thread may call it.
pub type Progress = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// How to open a log. The default shows all of it.
///
/// Filters narrow the records. [`Function::calls`](crate::Function::calls) comes from the counters,
/// which know no thread or time.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// Keeps the functions that match any of these. Trees and walks keep what they call, too. A glob that matches
    /// no whole name may leave out the first namespaces.
    pub functions: Vec<Glob>,
    /// Takes out the calls of the functions that match any of these. Their time goes to their callers.
    pub hidden: Vec<Glob>,
    /// Does so with the standard library and dependencies.
    pub own_code: bool,
    /// Leaves shorter calls and waits out of walks, and so of timelines.
    pub min_duration: Nanos,
    /// Keeps the threads whose id or name matches any of these.
    pub threads: Vec<Glob>,
    /// Keeps the processes whose id or program's file name matches any of these.
    pub processes: Vec<Glob>,
    /// Leaves out the time before this, counted from [`Log::start_time`](crate::Log::start_time).
    pub from: Option<Nanos>,
    /// Leaves out the time after this.
    pub until: Option<Nanos>,
    /// Which time call trees weigh, and so flame graphs and pprof profiles.
    pub time: Time,
    /// Where to look for `.build-id/xx/yyyy.debug`, besides `/usr/lib/debug`.
    pub debug_dirs: Vec<std::path::PathBuf>,
    /// For XRay's logs, which have no names: the binary that wrote them, or its map in YAML.
    pub instr_map: Option<std::path::PathBuf>,
    /// Follows each pass over the log.
    pub progress: Option<Progress>,
}

impl Options {
    pub(crate) fn hides_functions(&self) -> bool {
        self.own_code || !self.hidden.is_empty()
    }

    pub(crate) fn keeps_thread(&self, thread: &Thread) -> bool {
        self.keeps_ids((thread.tid, &thread.name), (thread.pid, thread.program_name()))
    }

    /// The same, given the id and the name of a thread and those of its process.
    pub(crate) fn keeps_ids(&self, (tid, name): (u32, &str), (pid, program): (u32, &str)) -> bool {
        any_match(&self.threads, &[&tid.to_string(), name])
            && any_match(&self.processes, &[&pid.to_string(), program])
    }

    pub(crate) fn narrows_records(&self) -> bool {
        !self.threads.is_empty()
            || !self.processes.is_empty()
            || self.from.is_some()
            || self.until.is_some()
    }
}

fn any_match(globs: &[Glob], names: &[&str]) -> bool {
    globs.is_empty() || globs.iter().any(|glob| names.iter().any(|name| glob.matches(name)))
}
