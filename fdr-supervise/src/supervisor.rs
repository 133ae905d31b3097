//! A log's supervisor: makes it for a process tree, serves it, and closes it when the tree is gone.
//!
//! The log is never unmapped. Its service belongs to the supervisor's thread while that runs.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::Ticks;
use fdr_core::header::Totals;
use fdr_core::names::demangle;
use fdr_writer::Error;
use fdr_writer::interface::live_log::{
    self, Config, Context, Destination, Log, Naming, Opened, Opener, Output, Owner, Pattern,
    Service, ending, parse_checked, unmatched,
};
use fdr_writer::interface::system::warn;

use crate::serving::Serving;
use crate::ticking::Ticking;
use crate::watch::{Watcher, Watching};
use crate::{filters, truncation};

pub struct Supervisor {
    log: &'static Log,
    pub config: Config,
    output: Option<Box<dyn Output>>,
    /// The service, while no thread has it.
    service: Option<Service>,
    serving: Option<Serving>,
    /// Likewise.
    watcher: Option<Watcher>,
    watching: Option<Watching>,
    ticking: Option<Ticking>,
    /// When `fdr attach` began to leave.
    pub left: Option<Ticks>,
}

/// What a recording came to.
pub struct Summary {
    /// The log's file, if it has one.
    pub path: Option<PathBuf>,
    /// The calls that were counted.
    pub calls: u64,
    /// Whether it has line counters.
    pub has_lines: bool,
    /// What the log lacks.
    pub totals: Totals,
}

/// Checks the options, so that nothing is started with bad ones.
pub fn configure(options: &str) -> Result<Config, Error> {
    let config = parse_checked(options)?;
    for path in [&config.output, &config.snapshots].into_iter().flatten() {
        Pattern::parse(path.as_ref())?;
    }
    Ok(config)
}

impl Summary {
    /// The log's path as the user would type it, if it has a file.
    pub fn shown_path(&self) -> Option<&Path> {
        let path = self.path.as_deref().filter(|path| path.exists())?;
        Some(path.strip_prefix(std::env::current_dir().unwrap_or_default()).unwrap_or(path))
    }

    /// What to do next with a log that is closed.
    pub fn advice(&self) -> Option<String> {
        let (calls, log) = (self.calls, self.shown_path()?.display());
        if self.has_lines {
            return Some(format!(
                "lines recorded; `fdr coverage {log}` shows them, and `fdr report {log}` the calls"
            ));
        }
        Some(format!("{calls} calls recorded; `fdr report {log}` shows them"))
    }

    pub fn warn_of_losses(&self) {
        if let lost @ 1.. = self.totals.lost_events.get() {
            warn(format_args!("{lost} events could not be recorded; counts are not affected"));
        }
        if let skipped @ 1.. = self.totals.skipped_triggers.get() {
            warn(format_args!("{skipped} triggers got no snapshot"));
        }
    }
}

impl Supervisor {
    /// Makes the log for the process `pid`, which is about to run `program`.
    pub fn create(config: Config, pid: u32, program: &Path) -> Result<Supervisor, Error> {
        let naming = Naming::new(pid, program);
        truncation::survive();
        let Opened { log, output, .. } = live_log::open(&config, &naming, Opener::Supervisor)?;
        let log = &*Box::leak(Box::new(log));
        // No other process has the log yet.
        log.control().supervised.store(1, Relaxed);
        log.control().is_shared.store(1, Relaxed);
        log.seats().register_process(Owner::this_process());
        log.notices().print();
        if config.budget.is_some() && !config.patch.is_empty() {
            log.control().harmless_filters.store(filters::harmless(), Relaxed);
        }
        let destination = Destination::new(log, &config, output.as_deref(), &naming)?;
        let service = Some(Service::new(log, &config, &destination, pid, demangle));
        let watcher = Watcher::new(log, &config, pid);
        Ok(Supervisor {
            log,
            config,
            output,
            service,
            serving: None,
            watcher,
            watching: None,
            ticking: None,
            left: None,
        })
    }

    /// What the log will lack since the kernel refuses its events, and the cure. Call it before [`Self::serve`].
    pub fn refusal(&self) -> Option<String> {
        let error = self.watcher.as_ref()?.refusal.as_ref()?;
        Some(format!(
            "only calls that fire --slow will say whether they were blocked or preempted, since perf_event_open has \
             failed: {error}; set kernel.perf_event_paranoid to 2, or in Docker add --cap-add PERFMON; --no-waits \
             silences this"
        ))
    }

    /// Takes the status of the program, which was our child. Call it at rest.
    pub fn collect(&mut self, pid: u32, status: ExitStatus) {
        if let Some(watcher) = &mut self.watcher {
            watcher.collect(pid, status);
        }
    }

    pub fn log(&self) -> &'static Log {
        self.log
    }

    /// The path at which the program can open the live log.
    pub fn live_path(&self) -> Option<&Path> {
        self.log.backing.path()
    }

    /// Starts the watcher, the ticker, and the thread that saves streams, snapshots and dumps. After a `fork`, call it again.
    pub fn serve(&mut self) -> Result<(), Error> {
        self.log.seats().register_process(Owner::this_process());
        if let Some(service) = self.service.take() {
            self.serving = Some(Serving::start(self.log, service).cannot("start a thread")?);
        }
        if let (None, Some(clock)) = (&self.ticking, self.log.coarse_clock()) {
            self.ticking = Some(Ticking::start(clock).cannot("start a thread")?);
        }
        if let Some(watcher) = self.watcher.take() {
            self.watching = Some(Watching::start(watcher).cannot("start a thread")?);
        }
        Ok(())
    }

    /// Stops them.
    pub fn rest(&mut self) {
        if let Some(ticking) = self.ticking.take() {
            ticking.stop();
        }
        if let Some(serving) = self.serving.take() {
            self.service = serving.stop();
        }
        if let Some(watching) = self.watching.take() {
            self.watcher = watching.stop();
        }
        self.log.notices().print();
    }

    /// Whether every process that could write to the log has ended.
    pub fn tree_is_gone(&self) -> bool {
        ending::is_last(self.log)
    }

    /// Whether no process has had anything to record yet.
    pub fn has_no_functions(&self) -> bool {
        self.log.functions().objects().next().is_none() && self.log.lines().is_empty()
    }

    /// What the recording has come to so far. Nothing if its log has been truncated.
    pub fn summary(&self) -> Option<Summary> {
        let summary = Summary {
            path: self.output.as_ref().and_then(|output| output.path()),
            calls: self.log.counters().current().calls(),
            has_lines: !self.log.lines().is_empty(),
            totals: self.log.header().totals,
        };
        self.log.check_whole().ok()?;
        Some(summary)
    }

    /// Makes the last snapshots and dumps, and closes the log. Call it once the tree is gone.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.rest();
        self.log.check_whole().cannot("close the log")?;
        if let Some(watcher) = &mut self.watcher {
            watcher.finish(self.left);
        }
        if let Some(service) = &mut self.service {
            service.finish(self.log);
        }
        if !self.has_no_functions() {
            unmatched::notice(self.log, &self.config, demangle);
        }
        self.log.notices().print();
        match &self.output {
            Some(output) => output.finish(self.log),
            None => Ok(()),
        }
    }
}
