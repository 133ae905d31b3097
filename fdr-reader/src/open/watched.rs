//! Parses the blocks that a supervisor keeps up to date. One that is torn is passed over: it was being rewritten.

use std::collections::BTreeMap;
use std::ops::Range;

use fdr_core::Nanos;
use fdr_core::block::BlockKind;
use fdr_core::watched::{self, Lives, ProcessLife, Rewritten, ThreadLife};
use zerocopy::FromBytes;

use crate::clock::{Clock, NEVER};
use crate::error::Result;
use crate::format::{Files, RawLog};
use crate::model::{
    Caller, Callers, Fate, Frame, Life, ProcessEnd, Schedule, Thread, Wait, Watched,
};
use crate::stack::IdInfo;

struct Parser<'a> {
    clock: &'a Clock,
    ids: &'a [IdInfo],
    watched: Watched,
    /// The stretches in which every wait that ended is known, in order.
    covered: Vec<Range<u64>>,
    /// By id, program and the time of the end, which is [`NEVER`] for one that was running.
    ends: BTreeMap<(u32, u32, u64), ProcessEnd>,
}

/// The sound blocks of one kind, in order, each once.
fn blocks(files: &Files, logs: &[&RawLog], kind: BlockKind) -> Result<Vec<(Rewritten, Vec<u8>)>> {
    let mut by_serial = BTreeMap::<u64, (Rewritten, Vec<u8>)>::new();
    for block in logs.iter().flat_map(|log| log.tables_of(kind)) {
        if let Some((front, payload)) = Rewritten::of(&files.body(block)?)
            && by_serial.get(&front.serial.get()).is_none_or(|(known, _)| known.until < front.until)
        {
            by_serial.insert(front.serial.get(), (*front, payload.to_vec()));
        }
    }
    Ok(by_serial.into_values().collect())
}

pub(super) fn read(
    files: &Files,
    logs: &[&RawLog],
    clock: &Clock,
    ids: &[IdInfo],
) -> Result<(Watched, Vec<ProcessEnd>)> {
    let mut parser = Parser {
        clock,
        ids,
        watched: Watched::default(),
        covered: Vec::new(),
        ends: BTreeMap::new(),
    };
    for (front, payload) in blocks(files, logs, BlockKind::WAITS)? {
        parser.waits(&front, &payload);
    }
    for (front, payload) in blocks(files, logs, BlockKind::LIVES)? {
        parser.lives(&front, &payload);
    }
    for (_, payload) in blocks(files, logs, BlockKind::CALLERS)?.iter().rev() {
        parser.callers(payload);
    }
    parser.watched.run = blocks(files, logs, BlockKind::RUN)?.pop().map(|(_, payload)| payload);
    let mut ends: Vec<_> = parser.ends.into_values().collect();
    ends.sort_by_key(|end| (end.pid, end.program, end.time));
    Ok((parser.watched, ends))
}

impl Parser<'_> {
    fn wait(&self, raw: &watched::Wait) -> Wait {
        Wait::of(raw, |ticks| self.clock.at(ticks))
    }

    fn waits(&mut self, front: &Rewritten, payload: &[u8]) -> Option<()> {
        for raw in <[watched::Wait]>::ref_from_bytes(payload).ok()? {
            let wait = self.wait(raw);
            self.watched.waits.entry(raw.tid.get()).or_default().push(wait);
        }
        let (since, until) = (front.since.get(), front.until.get());
        match self.covered.last_mut() {
            Some(last) if since <= last.end => last.end = until,
            _ => self.covered.push(since..until),
        }
        self.watched.has_waits = true;
        Some(())
    }

    fn lives(&mut self, front: &Rewritten, payload: &[u8]) -> Option<()> {
        let (lives, _) = Lives::ref_from_prefix(payload).ok()?;
        let now = front.until.get();
        let covered_from = self
            .covered
            .iter()
            .find(|one| one.start <= now && now <= one.end)
            .map_or(now, |one| one.start);
        for raw in <[ThreadLife]>::ref_from_bytes(lives.threads.of(payload)?).ok()? {
            let wait = (raw.wait.kind != 0).then(|| self.wait(&raw.wait));
            let [from, until] =
                [raw.followed_from.get().max(covered_from), raw.followed_until.get()];
            let life: &mut Life = self.watched.lives.entry(raw.number.get()).or_default();
            life.tid = raw.tid.get();
            if until != 0 {
                life.known.push(self.clock.at(from)..self.clock.at(until));
                life.unfinished.extend(wait);
                life.cpu = Some(raw.wait.cpu.get());
            }
            life.name = (raw.name[0] != 0)
                .then(|| String::from_utf8_lossy(fdr_core::until_nul(&raw.name)).into());
        }
        for raw in <[ProcessLife]>::ref_from_bytes(lives.processes.of(payload)?).ok()? {
            let fate = match raw.state {
                ProcessLife::RUNNING => Fate::Running,
                ProcessLife::EXITED => Fate::Exited(raw.code),
                ProcessLife::KILLED => Fate::Killed(raw.code),
                ProcessLife::REPLACED => Fate::Replaced,
                ProcessLife::LEFT => Fate::Left,
                _ => Fate::Ended,
            };
            let (pid, program, time) =
                (raw.pid.get(), raw.program.get(), self.clock.at(raw.ticks.get()));
            self.ends.remove(&(pid, program, NEVER));
            let key = (pid, program, if fate == Fate::Running { NEVER } else { time });
            self.ends.insert(key, ProcessEnd { pid, time: Nanos(time), fate, program });
        }
        Some(())
    }

    fn callers(&mut self, mut payload: &[u8]) -> Option<()> {
        while let Ok((front, rest)) = watched::Callers::ref_from_prefix(payload) {
            let count = usize::try_from(front.count.get()).ok()?;
            let (entries, rest) =
                <[watched::Caller]>::ref_from_prefix_with_elems(rest, count).ok()?;
            payload = rest;
            let of = |raw: &watched::Caller| {
                let id = self.ids.get(raw.function.get() as usize).filter(|id| id.is_shown())?;
                let flags = raw.flags.get() & Caller::FLAGS
                    | if id.is_inexact() { Frame::INEXACT } else { 0 };
                let start = self.clock.at(raw.start.get());
                let caller =
                    Caller { function: id.function(), flags, sp: raw.stack_pointer.get(), start };
                Some((raw.sequences[0].get()..=raw.sequences[1].get(), caller))
            };
            let callers = Callers {
                sequences: front.sequences[0].get()..=front.sequences[1].get(),
                whole_until: front.whole_until.get(),
                calls: entries.iter().filter_map(of).collect(),
            };
            self.watched.callers.entry(front.thread.get()).or_default().push(callers);
        }
        Some(())
    }
}

/// A thread's waits, with one of an unknown kind wherever the log does not tell.
pub(super) fn schedule(watched: &Watched, thread: &Thread, clock: &Clock) -> Schedule {
    let (mut waits, mut known) = (Vec::new(), Vec::new());
    if let Some(life) = watched.lives.get(&thread.number) {
        // The system may have given the id to another thread before or since.
        let is_own = |wait: &&Wait| {
            life.known.iter().any(|times| wait.start.0 < times.end && times.start < wait.end.0)
        };
        waits.extend(
            watched
                .waits
                .get(&life.tid)
                .into_iter()
                .flatten()
                .filter(is_own)
                .chain(&life.unfinished),
        );
        known.clone_from(&life.known);
    }
    known.extend(waits.iter().map(|wait: &Wait| wait.start.0..wait.end.0));
    known.sort_by_key(|times| times.start);
    let mut until = 0;
    for times in
        known.into_iter().filter(|times| !times.is_empty()).chain(std::iter::once(NEVER..NEVER))
    {
        if times.start > until {
            waits.push(Wait::unknown(until..times.start));
        }
        until = until.max(times.end);
    }
    // A wait that one snapshot has unfinished, another has whole.
    waits.sort_by_key(|wait| (wait.start, std::cmp::Reverse(wait.end)));
    let mut until = Nanos(0);
    waits.retain_mut(|wait| {
        wait.start = wait.start.max(until);
        until = until.max(wait.end);
        wait.start < wait.end
    });
    if !clock.is_coarse() {
        return Schedule::new(waits);
    }
    // A wait has the ticks that came during it, as a call does.
    let stamp = |time: Nanos| Nanos(clock.stamp_before(time.0));
    let stamped =
        waits.iter().map(|wait| Wait { start: stamp(wait.start), end: stamp(wait.end), ..*wait });
    let stamped = Schedule::new(stamped.filter(|wait| wait.start < wait.end).collect());
    Schedule::new(waits).with_stamped(stamped)
}
