//! An errand in a process: waits for a safe moment, starts the agent, gives it work, and sees it out.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::agent::{Agent, Newborn, PATIENCE};
use super::arch::calls;
use super::borrowed::Borrowed;
use super::stop::{self, Held};
use super::stopwatch::Stopwatch;
use super::target::{Allocator, Target};
use super::transfers::{self, Rest};
use super::{moment, refusals, seccomp};
use crate::process::{Process, Task};

const SHORTEST_NAP: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(4);
/// The name of the thread that traces, by which another `fdr attach` knows to wait for it.
const TRACER_NAME: &str = "fdr errand";

/// What all errands of one command share.
pub struct Sender<'a> {
    /// The bytes of libfdr.so, [marked](super::agent::marked).
    pub library: &'a [u8],
    pub stopwatch: Stopwatch,
}

/// The process with its agent, and with libfdr.
pub struct Errand<'a> {
    pub target: Target,
    pub agent: Agent<'a>,
    /// Whether its seccomp filters let it pause its own threads.
    pub may_trace: bool,
}

/// What an errand is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To load libfdr, and have it analyse the code.
    Prepare,
    Begin,
    Leave,
}

/// Either a result, or why it is too early for one.
type Attempt<T> = Result<Result<T, String>>;

/// Has the calling thread run as soon as it is woken, as far as it may: stopped threads wait for it.
fn hurry() {
    let set = |policy: i32, sched_priority, sched_runtime| {
        // SAFETY: zeros are valid attributes, and the call reads as many bytes as they say.
        unsafe {
            let size = size_of::<libc::sched_attr>() as u32;
            let attributes = libc::sched_attr {
                size,
                sched_policy: policy as u32,
                sched_priority,
                sched_runtime,
                ..std::mem::zeroed()
            };
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) == 0
        }
    };
    const SHORTEST_SLICE: u64 = 100_000;
    let _ = set(libc::SCHED_FIFO, 1, 0) || set(libc::SCHED_OTHER, 0, SHORTEST_SLICE);
}

/// Whether the process is a child of `vfork`, which runs in its parent's memory until it calls `exec`.
fn shares_parents_memory(process: Process) -> bool {
    const KCMP_VM: i32 = 1;
    let parent: Option<u32> = Task(process.pid).stat(4).and_then(|parent| parent.parse().ok());
    // SAFETY: the call takes only numbers.
    parent.is_some_and(
        |parent| unsafe { libc::syscall(libc::SYS_kcmp, process.pid, parent, KCMP_VM, 0, 0) } == 0,
    )
}

/// Threads that wait come first, since the program misses them least. The main thread comes last of its kind:
/// while it is traced, the kernel gives the process's signals to others, also the ignored ones.
fn by_preference(process: Process) -> Vec<Task> {
    let mut threads = process.threads();
    threads.sort_by_cached_key(|task| {
        let cost = match task.call() {
            Some(call) if transfers::is_finished(*task, call.number, &call.arguments) => 3,
            Some(call) if calls::timeout(call.number).is_none() => 0,
            Some(_) => 1,
            None => 2,
        };
        (cost, task.0 == process.pid)
    });
    threads
}

impl Sender<'_> {
    /// Looks at one thread of each kind of filter. Says whether all may pause the others.
    fn check_filters(&self, target: &Target, deadline: Instant) -> Attempt<bool> {
        let mut kinds = BTreeMap::<usize, Vec<Task>>::new();
        for task in target.process.threads() {
            kinds.entry(seccomp::filters(task)?).or_default().push(task);
        }
        let mut may_trace = true;
        for (_, threads) in kinds.range(1..) {
            let obstacle = |task: &Task| stop::obstacle(*task, target.finisher.is_some());
            let Some(&task) =
                threads.iter().find(|task| !task.has_ended() && obstacle(task).is_none())
            else {
                match threads.iter().find_map(obstacle) {
                    Some(obstacle) => return Ok(Err(obstacle)),
                    None => continue,
                }
            };
            match Held::stop(task, target, &self.stopwatch, deadline)? {
                Some(held) => may_trace &= seccomp::check(&held.tracee)?,
                None => return Ok(Err("its threads were ending".into())),
            }
        }
        Ok(Ok(may_trace))
    }

    /// Looks at each thread once, for one that may start the agent.
    fn find_thread(&self, target: &Target, deadline: Instant) -> Attempt<Held<'_>> {
        if shares_parents_memory(target.process) {
            return Ok(Err("it has yet to call exec after vfork".into()));
        }
        let mut why = String::from("its threads were ending");
        for task in by_preference(target.process) {
            // A thread that we borrow waits for the finisher.
            if let Some(obstacle) = stop::obstacle(task, true) {
                why = obstacle;
            } else if let Some(held) = Held::stop(task, target, &self.stopwatch, deadline)? {
                match moment::judge(&held.tracee, held.registers, target) {
                    Ok(_) if !target.is_same_program() => break,
                    Ok(registers) => return Ok(Ok(Held { registers, ..held })),
                    Err(place) => why = format!("thread {} was {place}", task.0),
                }
            }
        }
        Ok(Err(why))
    }

    /// Starts the agent, if there is a thread to do that now. `known` is what the last attempt has read.
    fn try_arriving(
        &self,
        process: Process,
        purpose: Purpose,
        known: &mut Option<Target>,
        deadline: Instant,
    ) -> Attempt<Errand<'_>> {
        if let Some(tracer) = process.threads().into_iter().find_map(Task::tracer) {
            if ![TRACER_NAME, ""].contains(&&*tracer.name()) {
                return Err(refusals::traced_by(tracer));
            }
            return Ok(Err("another `fdr attach` is at work on it".into()));
        }
        if !known.as_mut().is_some_and(Target::refresh) {
            *known = Target::of(process)?;
        }
        let Some(target) = known else { return Ok(Err("it has not loaded glibc".into())) };
        for function in ["dlopen", "pthread_create"] {
            target.libc.function(function)?;
        }
        let may_trace = match self.check_filters(target, deadline)? {
            Ok(may_trace) => may_trace,
            Err(why) => return Ok(Err(why)),
        };
        let is_first = target.entry.is_none();
        ensure!(!is_first || purpose == Purpose::Prepare, "it has gone on to run another program");
        // Such a program takes free descriptors for its own. Its allocator, which the loader uses, may know
        // nothing of threads.
        let is_alone = process.threads().iter().filter(|task| !task.has_ended()).count() == 1;
        let is_delicate = purpose == Purpose::Begin || target.allocator != Allocator::Libc;
        let mut held = match self.find_thread(target, deadline)? {
            Ok(found) => found,
            Err(why) => return Ok(Err(why)),
        };
        let borrowed = Borrowed::new(&held.tracee, held.registers, target)?;
        let newborn = held.lap.running(|| Newborn::start(&mut held.tracee, &borrowed, target))?;
        borrowed.give_back(&held.tracee, target)?;
        let rest = Rest::of(held.tracee.task, held.registers, &target.memory);
        let only_thread = is_alone.then_some(held.tracee.task);
        let waiting = (is_alone && is_delicate || rest.is_some()).then_some(held);

        let mut agent = Agent::new(newborn?, target, &self.stopwatch)?;
        if purpose == Purpose::Prepare {
            agent.close_leftovers(target)?;
        }
        let target = match known.take() {
            Some(target) if is_first => {
                self.load(&mut agent, &target, if waiting.is_some() { None } else { only_thread })?
            }
            target => target.context("it has ended")?,
        };
        if let (Some(held), Some(rest), Some(finisher)) = (&waiting, rest, target.finisher) {
            held.tracee.set_registers(&rest.send_to(
                finisher,
                held.registers,
                &target.memory,
            )?)?;
        }
        if purpose == Purpose::Begin {
            agent.waiting = waiting;
        }
        Ok(Ok(Errand { target, agent, may_trace }))
    }

    /// Stops a thread where it has no lock that the loader needs, if it comes to such a place soon.
    fn hold(&self, task: Task, target: &Target) -> Result<Option<Held<'_>>> {
        const LOOKS: usize = 20;
        for _ in 0..LOOKS {
            if stop::obstacle(task, false).is_some() {
                // It cannot fork while it is stuck there.
                break;
            }
            let held = Held::stop(task, target, &self.stopwatch, Instant::now() + PATIENCE)?;
            if held
                .as_ref()
                .is_none_or(|held| moment::judge(&held.tracee, held.registers, target).is_ok())
            {
                return Ok(held);
            }
            drop(held);
            std::thread::sleep(SHORTEST_NAP);
        }
        Ok(None)
    }

    /// Gives the target as it is with libfdr. A program's `only_thread` waits, since a child that it forked
    /// meanwhile would have the loader's lock taken for good.
    fn load(
        &self,
        agent: &mut Agent<'_>,
        target: &Target,
        only_thread: Option<Task>,
    ) -> Result<Target> {
        let hold = || only_thread.map_or(Ok(None), |task| self.hold(task, target));
        let failure = agent.load(target, self.library, hold)?;
        Target::of(target.process)?
            .filter(|loaded| loaded.entry.is_some())
            .ok_or_else(|| why_not_loaded(failure))
    }

    fn arrive(
        &self,
        process: Process,
        purpose: Purpose,
        is_called_off: fn() -> bool,
    ) -> Result<Errand<'_>> {
        let deadline = Instant::now() + PATIENCE;
        let (mut known, mut nap) = (None, SHORTEST_NAP);
        loop {
            process.living_thread().context("it has ended")?;
            let why = match self.try_arriving(process, purpose, &mut known, deadline + PATIENCE)? {
                Ok(errand) => return Ok(errand),
                Err(why) => why,
            };
            if Instant::now() >= deadline || is_called_off() {
                let is_stopped = process.living_thread().is_some_and(|task| task.state() == 'T');
                let cure =
                    if is_stopped { "it is stopped, so let it go on first" } else { "try again" };
                bail!("found no safe moment in {} s, since {why}; {cure}", PATIENCE.as_secs());
            }
            std::thread::sleep(nap);
            nap = (nap + nap / 64).min(LONGEST_NAP);
        }
    }

    /// Runs `work` on an errand. `is_called_off` can end the wait for a safe moment.
    pub fn send<T: Send>(
        &self,
        process: Process,
        purpose: Purpose,
        is_called_off: fn() -> bool,
        work: impl FnOnce(&mut Errand<'_>) -> Result<T> + Send,
    ) -> Result<T> {
        let trace = || {
            hurry();
            let mut errand = self.arrive(process, purpose, is_called_off)?;
            let result = work(&mut errand);
            errand.agent.dismiss();
            result
        };
        // The end of a tracer's thread is the only way to let go of a thread that does not stop.
        let result = std::thread::scope(|scope| {
            let tracer =
                std::thread::Builder::new().name(TRACER_NAME.into()).spawn_scoped(scope, trace)?;
            tracer.join().map_err(|_| anyhow!("fdr has failed"))?
        });
        result.map_err(|error| match error.downcast_ref::<io::Error>().map(io::Error::kind) {
            Some(io::ErrorKind::TimedOut) => {
                anyhow!("one of its threads keeps a lock that fdr needs; try again")
            }
            _ => error,
        })
    }
}

fn why_not_loaded(failure: Option<io::Error>) -> anyhow::Error {
    match failure {
        Some(error) if error.kind() == io::ErrorKind::NotFound => {
            anyhow!(
                "it cannot load libfdr, since it has no /proc; mount that in its root directory"
            )
        }
        Some(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENOMEM)) => {
            anyhow!("it cannot load libfdr: {error}; raise its limits with `prlimit`")
        }
        Some(error) => anyhow!(
            "it cannot load libfdr: {error}; a security policy may forbid code from a memfd"
        ),
        None => anyhow!(
            "its loader has refused libfdr; its glibc may be older than the one that fdr was built with, or it \
             may have no static TLS left, which GLIBC_TUNABLES=glibc.rtld.optional_static_tls=4096 cures"
        ),
    }
}
