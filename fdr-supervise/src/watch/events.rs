//! What the kernel tells of a process tree's threads, in order of time.

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;

use fdr_core::Nanos;
use perf_event_open_sys::bindings as perf;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use zerocopy::IntoBytes;

use super::perf::{Ring, open};
use crate::process::{Process, Task};

/// Threads that were started while the others' events were opened are looked for this often.
const ROUNDS: usize = 4;
/// The descriptors that are left for all else.
const SPARE_DESCRIPTORS: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Born,
    Runs,
    Blocks,
    IsPreempted,
    Named([u8; 16]),
    /// It has called `exec`, and is now the only thread of its process.
    Replaced,
    Ended,
    /// `/proc` says that it sleeps.
    SeenAsleep,
    /// `/proc` says that it is on a core, or waits for one.
    SeenAwake,
    /// Events of any thread may be missing from here on. It has no ids.
    LossBegins,
    LossEnds,
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    /// By `CLOCK_MONOTONIC`.
    pub time: Nanos,
    pub pid: u32,
    pub tid: u32,
    pub core: u16,
    pub change: Change,
}

fn now() -> Nanos {
    fdr_writer::interface::system::clock::read(libc::CLOCK_MONOTONIC)
}

/// What our time namespace adds to `CLOCK_MONOTONIC`. The kernel's events lack that.
fn clock_offset() -> Option<i64> {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let mut parts = offsets.strip_prefix("monotonic")?.split_whitespace().map(str::parse::<i64>);
    parts.next()?.ok()?.checked_mul(1_000_000_000)?.checked_add(parts.next()?.ok()?)
}

fn halves(word: u64) -> [u32; 2] {
    zerocopy::transmute!(word)
}

/// The first record of `words`, if it is one that we know, and the rest.
fn parse(words: &[u64], core: u16, clock_offset: i64) -> Option<(Option<Event>, &[u64])> {
    let [kind, more] = halves(*words.first()?);
    let (flags, len) = (more & 0xffff, more as usize >> 16);
    let (record, rest) = words.split_at_checked(len / 8)?;
    let [_, body @ .., own_ids, time] = record else { return None };
    let is = |flag| flags & flag != 0;
    let change = match (kind, body) {
        (perf::PERF_RECORD_SWITCH, _) if is(perf::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT) => {
            Some((halves(*own_ids), Change::IsPreempted))
        }
        (perf::PERF_RECORD_SWITCH, _) if is(perf::PERF_RECORD_MISC_SWITCH_OUT) => {
            Some((halves(*own_ids), Change::Blocks))
        }
        (perf::PERF_RECORD_SWITCH, _) => Some((halves(*own_ids), Change::Runs)),
        (perf::PERF_RECORD_FORK, &[pids, tids, ..]) => {
            Some(([halves(pids)[0], halves(tids)[0]], Change::Born))
        }
        (perf::PERF_RECORD_EXIT, &[pids, tids, ..]) => {
            Some(([halves(pids)[0], halves(tids)[0]], Change::Ended))
        }
        (perf::PERF_RECORD_COMM, &[ids, ..]) if is(perf::PERF_RECORD_MISC_COMM_EXEC) => {
            Some((halves(ids), Change::Replaced))
        }
        (perf::PERF_RECORD_COMM, [ids, name @ ..]) => Some((
            halves(*ids),
            Change::Named(fdr_core::nul_padded(fdr_core::until_nul(name.as_bytes()))),
        )),
        _ => None,
    };
    Some((
        change.map(|([pid, tid], change)| Event {
            time: Nanos(time.wrapping_add_signed(clock_offset)),
            pid,
            tid,
            core,
            change,
        }),
        rest,
    ))
}

/// What `/proc` says of a thread now.
fn look_at(pid: u32, tid: u32) -> Event {
    let change = match Task(tid).state() {
        'R' => Change::SeenAwake,
        'X' | 'Z' => Change::Ended,
        _ => Change::SeenAsleep,
    };
    let core = Task(tid).stat(39).and_then(|core| core.parse().ok()).unwrap_or(0);
    Event { time: now(), pid, tid, core, change }
}

/// Raises our limit, since each thread of a running process takes a descriptor for each core.
fn room_for_descriptors() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If that fails, fewer threads are followed.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(SPARE_DESCRIPTORS)
        as usize
}

pub struct Events {
    rings: Vec<Ring>,
    /// Those of the other threads that were there from the start.
    others: Vec<OwnedFd>,
    /// Those that have been read and not taken.
    early: Vec<Event>,
    /// Up to when they have been taken.
    taken_until: Nanos,
    has_lost: bool,
    clock_offset: i64,
}

impl Events {
    /// Follows a process from now on. A thread for which there are no descriptors left is not followed.
    pub fn follow(process: Process) -> io::Result<Events> {
        let mut events = Events {
            rings: Vec::new(),
            others: Vec::new(),
            early: Vec::new(),
            taken_until: now(),
            has_lost: false,
            clock_offset: clock_offset().unwrap_or(0),
        };
        let room = room_for_descriptors();
        let mut known = HashSet::new();
        for _ in 0..ROUNDS {
            for Task(tid) in process.threads().into_iter().filter(|&task| known.insert(task)) {
                let opened = if events.rings.is_empty() {
                    events.open_rings(tid)
                } else {
                    events.add(tid, room)
                };
                match opened {
                    Ok(()) => events.early.push(look_at(process.pid, tid)),
                    Err(error) if events.rings.is_empty() && !Task(tid).has_ended() => {
                        return Err(error);
                    }
                    Err(_) => {}
                }
            }
        }
        Ok(events)
    }

    fn open_rings(&mut self, tid: u32) -> io::Result<()> {
        // SAFETY: the call takes only a number.
        let cores = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) };
        self.rings = (0..cores as u16)
            .map(|core| Ring::new(open(tid, core)?, core))
            .collect::<io::Result<_>>()?;
        Ok(())
    }

    fn add(&mut self, tid: u32, room: usize) -> io::Result<()> {
        if self.others.len() + 2 * self.rings.len() > room {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        }
        let share = |ring: &Ring| {
            open(tid, ring.core).and_then(|event| ring.share_with(&event).map(|()| event))
        };
        let own = self.rings.iter().map(share).collect::<io::Result<Vec<_>>>()?;
        self.others.extend(own);
        Ok(())
    }

    /// Goes on in the child of a `fork`. The rings may have ended with the parent.
    pub fn after_fork(&mut self) -> io::Result<()> {
        let rings: Vec<_> = self.rings.drain(..).map(Ring::after_fork).collect();
        let rings = rings.into_iter().collect::<io::Result<_>>();
        self.note_loss(self.taken_until);
        rings.map(|rings| self.rings = rings)
    }

    fn note_loss(&mut self, since: Nanos) {
        for (time, change) in [(since, Change::LossBegins), (now(), Change::LossEnds)] {
            self.early.push(Event { time, pid: 0, tid: 0, core: 0, change });
        }
        self.has_lost = true;
    }

    /// Gives those up to a time that has passed. After a loss, it looks at the threads that `followed` gives.
    pub fn take(&mut self, until: Nanos, followed: impl Iterator<Item = (u32, u32)>) -> Vec<Event> {
        let mut words = Vec::new();
        let mut lost_since = None;
        for ring in &self.rings {
            words.clear();
            let was_full = ring.drain(&mut words);
            let (mut rest, mut latest) = (&words[..], self.taken_until);
            while let Some((event, after)) = parse(rest, ring.core, self.clock_offset) {
                latest = event.map_or(latest, |event| event.time);
                self.early.extend(event);
                rest = after;
            }
            if was_full {
                lost_since = Some(lost_since.unwrap_or(latest).min(latest));
            }
        }
        if let Some(since) = lost_since {
            self.note_loss(since);
        }
        if std::mem::take(&mut self.has_lost) {
            self.early.extend(followed.map(|(pid, tid)| look_at(pid, tid)));
        }
        self.taken_until = until;
        self.early.sort_by_key(|event| event.time);
        let later = self.early.split_off(self.early.partition_point(|event| event.time <= until));
        std::mem::replace(&mut self.early, later)
    }
}
