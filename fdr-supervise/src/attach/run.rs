//! `fdr attach` from start to end.

use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fdr_core::attach::Order;
use fdr_core::names::demangle;
use fdr_writer::interface::live_log::{Action, Log, inherit};
use fdr_writer::interface::system::warn;
use zerocopy::FromZeros;

use super::agent::{self, PATIENCE};
use super::errand::{Errand, Purpose, Sender};
use super::recordings::{self, LogFile};
use super::stacks::Stacks;
use super::target::Target;
use super::{pause, refusals, seccomp, shelter};
use crate::process::{Process, Task};
use crate::supervisor::{Supervisor, configure};
use crate::truncation;

/// How often the program is checked for its end.
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// What the user has asked for.
pub struct Attaching<'a> {
    /// The process, or one of its threads.
    pub pid: u32,
    /// The options of the recording.
    pub options: &'a str,
    /// When to leave, unless the user or the program ends it before.
    pub duration: Option<Duration>,
    /// The bytes of libfdr.so.
    pub library: &'a [u8],
    /// Whether to say nothing unless something goes wrong.
    pub quiet: bool,
}

/// Refuses, before anything is touched, what could not be recorded.
fn check(process: Process) -> Result<()> {
    const KERNEL_THREAD: u64 = 0x20_0000;
    let task = process.living_thread().context("it has ended")?;
    let flags: u64 = task.stat(9).and_then(|flags| flags.parse().ok()).unwrap_or(0);
    ensure!(flags & KERNEL_THREAD == 0, "it is a thread of the kernel");
    Target::of(process)?;
    let file = std::fs::File::open(task.path("exe"))?;
    // SAFETY: a file that is being run does not change, and the command outlives its truncation.
    let file = unsafe { memmap2::Mmap::map(&file) }?;
    if fdr_patch::is_go(&file) {
        bail!(
            "it is a Go program, whose runtime moves stacks and knows every address of its code; use Go's own tracer"
        );
    }
    Ok(())
}

fn order(kind: u32, text: &[u8]) -> Order {
    Order { kind, text: fdr_core::nul_padded(text), ..Order::new_zeroed() }
}

/// Does all that takes long, and changes nothing of the program's. Gives the calls that are open then.
fn prepare(
    errand: &mut Errand<'_>,
    sender: &Sender<'_>,
    log: &Log,
    options: &str,
) -> Result<(Stacks, bool)> {
    let Errand { target, agent, .. } = errand;
    // Options that do not fit only cost the program some waiting.
    let options = if options.len() < Order::TEXT_LEN { options } else { "patch" };
    agent.order(target, &order(Order::ANALYSE, options.as_bytes()))?;
    ensure!(!shelter::is_ending(), "fdr was interrupted");
    // Sleds need no pause. If detours do and get none, that is said later.
    let moment = pause::wait_for_moment(
        target.process,
        Some(agent.task()),
        true,
        Instant::now() + PATIENCE / 2,
    );
    let stacks =
        Stacks::unwind(target, agent.task(), log, &sender.stopwatch, Instant::now() + PATIENCE)?;
    Ok((stacks, moment.is_ok()))
}

fn hand_over(errand: &mut Errand<'_>, log: &Log) -> Result<()> {
    let Errand { target, agent, may_trace } = errand;
    let id = log.backing.id().context("the log has no file")?;
    let value = inherit::value(-1, id, log.backing.path().unwrap_or("".as_ref()));
    let socket = agent.send(target, log.backing.open_apart()?.as_fd())?.unwrap_or(-1);
    let may_trace = (*may_trace).into();
    agent.order(target, &Order { socket, may_trace, ..order(Order::BEGIN, value.as_bytes()) })?;
    if let Some(why) = agent.refused_pause.take() {
        bail!("found no safe moment to patch it, since {why}; try again");
    }
    Ok(())
}

/// Has the program record into `log`.
fn begin(process: Process, sender: &Sender<'_>, log: &Log, options: &str) -> Result<()> {
    refusals::check_headroom(process, log.mapped_len() as u64)?;
    let (stacks, has_hope) =
        sender.send(process, Purpose::Prepare, shelter::is_ending, |errand| {
            prepare(errand, sender, log, options)
        })?;
    recordings::end_abandoned(process, sender)?;
    let mut has_descriptor = false;
    let begun = sender.send(process, Purpose::Begin, shelter::is_ending, |errand| {
        errand.agent.has_hope = has_hope;
        has_descriptor = true;
        hand_over(errand, log)?;
        stacks.add_to(log, &errand.target, &process.program());
        Ok(())
    });
    if begun.is_err() && has_descriptor && !LogFile::of(log)?.is_used_by_any([process]) {
        // Nothing else would lead us back to it. The first error says more.
        let _ = recordings::leave(process, sender);
    }
    begun
}

struct Attached<'a> {
    asked: &'a Attaching<'a>,
    process: Process,
    sender: Sender<'a>,
    supervisor: Supervisor,
}

impl Attached<'_> {
    /// Begins in the program that the process runs, and again if that calls `exec` meanwhile. Gives its image.
    fn begin(&self) -> Result<Option<Vec<u8>>> {
        let (log, options) = (self.supervisor.log(), &self.supervisor.config.text);
        loop {
            let image = self.process.image();
            let begun = begin(self.process, &self.sender, log, options);
            match self.process.image() {
                now if begun.is_ok() || now == image && now.is_some() => {
                    return begun.map(|()| image);
                }
                None if self.process.living_thread().is_none() => bail!("it has ended"),
                _ if shelter::is_ending() => return begun.map(|()| image),
                _ => {}
            }
        }
    }

    fn stopped_for(&self) -> String {
        format!("{:.1} ms", (self.sender.stopwatch.longest().as_secs_f64() * 1e4).ceil() / 10.0)
    }

    fn say(&self, message: impl std::fmt::Display) {
        if !self.asked.quiet {
            warn(message);
        }
    }

    /// Records until the time is up, the user has had enough, or the program has ended.
    fn record(&self, mut image: Option<Vec<u8>>) {
        let deadline =
            self.asked.duration.and_then(|duration| Instant::now().checked_add(duration));
        loop {
            let left =
                deadline.map_or(LOOK_EVERY, |end| end.saturating_duration_since(Instant::now()));
            if left.is_zero() || shelter::ends_within(left.min(LOOK_EVERY)) {
                return;
            }
            if self.process.living_thread().is_none() {
                let mut living = self.supervisor.log().seats().living_processes();
                if self.supervisor.config.wait_forks && living.any(|pid| pid != std::process::id())
                {
                    continue;
                }
                return self.say("the program has ended");
            }
            if self.process.image().is_some_and(|now| Some(now) != image) {
                let program = self.process.program();
                let notices = self.supervisor.log().notices();
                notices.add(format_args!(
                    "the process went on to run {}, whose first calls are missing",
                    program.display()
                ));
                match self.begin() {
                    Ok(new) => image = new,
                    Err(error) => {
                        return notices
                            .add(format_args!("{} is not recorded: {error:#}", program.display()));
                    }
                }
            }
        }
    }

    /// Releases the program and its children. Says whether all are as they were, and whether the log is closed.
    fn leave(&mut self) -> Result<(bool, bool)> {
        let log = self.supervisor.log();
        self.supervisor.left = Some(log.clock.now());
        // Another `fdr attach` that sees this late only waits less.
        log.control().is_leaving.store(1, Relaxed);
        let file = LogFile::of(log)?;
        let failures = file.release_all(self.process, &self.sender);
        for (Process { pid, .. }, error) in &failures {
            warn(format_args!(
                "cannot leave process {pid} as it was: {error:#}; `fdr attach {pid} --for 0s` cleans up"
            ));
        }
        if file.is_used_by_any(failures.iter().map(|(process, _)| *process)) {
            // That at least makes their calls cheap.
            log.switches().ask(Action::Pause, "*", demangle)?;
            self.supervisor.rest();
            return Ok((false, false));
        }
        // No process has the log any more.
        log.control().closed.store(1, Relaxed);
        self.supervisor.finish().unwrap_or_else(warn);
        Ok((failures.is_empty(), true))
    }
}

fn supervise(asked: &Attaching<'_>, process: Process) -> Result<ExitCode> {
    let config = configure(&format!("{} patch", asked.options))?;
    let refused = || format!("cannot attach to process {}", asked.pid);
    truncation::survive();
    let library = agent::marked(asked.library)?;
    let sender = Sender { library: &library, stopwatch: Default::default() };
    check(process).with_context(refused)?;
    let _turn =
        recordings::clear_the_way(process, &sender, shelter::is_ending).with_context(refused)?;
    if asked.duration == Some(Duration::ZERO) {
        return Ok(ExitCode::SUCCESS);
    }

    let mut supervisor = Supervisor::create(config, process.pid, &process.program())?;
    // No other process has the log yet.
    supervisor.log().control().is_attached.store(1, Relaxed);
    // These are read before the agent starts, which is told if they forbid a pause.
    let filters = process.living_thread().and_then(|task| seccomp::filters(task).ok()).unwrap_or(0);
    supervisor.log().control().harmless_filters.store(filters as u32, Relaxed);
    if !asked.quiet
        && let Some(refusal) = supervisor.refusal()
    {
        warn(refusal);
    }
    supervisor.serve().unwrap_or_else(warn);
    let mut attached = Attached { asked, process, sender, supervisor };
    let begun = attached.begin().and_then(|image| {
        ensure!(!attached.supervisor.has_no_functions(), "it has nothing that can be recorded");
        Ok(image)
    });
    let image = match begun {
        Ok(image) => image,
        Err(error) => {
            attached.leave()?;
            return Err(error.context(refused()));
        }
    };
    let (pid, name, stopped) = (process.pid, Task(process.pid).name(), attached.stopped_for());
    attached.say(format_args!(
        "attached to process {pid} ({name:?}), stopping it for at most {stopped}; Ctrl-C leaves"
    ));
    attached.record(image);

    let (is_as_it_was, is_closed) = attached.leave()?;
    if is_as_it_was {
        attached.say(format_args!(
            "left; no thread was stopped for more than {} in all",
            attached.stopped_for()
        ));
    }
    if let Some(summary) = attached.supervisor.summary() {
        if is_closed && let Some(advice) = summary.advice() {
            attached.say(advice);
        }
        if summary.calls == 0 && attached.supervisor.config.patch.objects.is_empty() {
            attached.say(
                "it was idle, or does its work in a library; name that as in --patch='libjvm*'",
            );
        }
        summary.warn_of_losses();
    }
    Ok(if is_as_it_was { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Records a running process. The caller must have one thread, and returns in a child too.
pub fn attach(asked: &Attaching<'_>) -> Result<ExitCode> {
    let pid = asked.pid;
    let process = Process::of(pid).with_context(|| {
        format!("there is no process {pid}; give the id that `ps` shows here, also for one in a container")
    })?;
    ensure!(process.pid != std::process::id(), "process {pid} is fdr itself");
    shelter::run(|| supervise(asked, process))
}
