//! Takes a recording's tables, buffers and waits as they come.

use std::collections::BTreeMap;
use std::sync::Arc;

use fdr_core::block::BlockKind;
use fdr_core::buffer::{BufferHeader, NewBuffer};
use fdr_core::header::{Header, Mode};
use fdr_core::metadata::{self, Standalone};

use fdr_core::record::MetaKind;
use fdr_core::watched::{self, ForkPoint, Run};
use fdr_core::{FunctionId, Nanos, Ticks, table};
use zerocopy::{FromBytes, IntoBytes};

use super::sums::{self, Sums};
use super::thinning::Thinner;
use super::thread::Folded;
use crate::clock::{Clock, NEVER};
use crate::format::words::{self, FIRST_RECORD, HEADER_WORDS};
use crate::model::{Caller, Ending, Entry, Frame, FunctionIndex, Switch, SwitchCause, Wait};
use crate::stack::{
    Boundaries, Context, IdInfo, PATCHING, RecordingContext, Summarizer, Switches, Tracker, Visitor,
};

/// A deeper stack is given up, since each turn to its thread takes time in its depth.
const MAX_DEPTH: usize = 1 << 21;
/// The waits of a thread that makes no call are added to the sums once it has this many.
const MOST_WAITS: usize = 256;

/// A copy of a buffer, or of as much as has been written.
#[derive(Clone, Copy)]
pub struct Buffer<'a> {
    header: &'a BufferHeader,
    words: &'a [u64],
}

impl<'a> Buffer<'a> {
    /// The one that `words` start with, and the rest.
    pub fn split_first(words: &'a [u64]) -> Option<(Buffer<'a>, &'a [u64])> {
        let (header, _) = BufferHeader::ref_from_prefix(words.as_bytes()).ok()?;
        let (words, rest) =
            words.split_at_checked((header.block.len.get() as usize / 8).max(HEADER_WORDS))?;
        Some((Buffer { header, words }, rest))
    }

    /// Its first record.
    pub fn start(&self) -> &'a NewBuffer {
        &self.header.start
    }

    fn records(&self) -> &'a [u64] {
        &self.words[FIRST_RECORD..]
    }

    /// If its thread was forked just before, the number of the one that forked, and where that stood.
    pub fn fork(&self) -> Option<(u32, ForkPoint)> {
        metadata::leading(self.records().as_bytes()).find_map(|meta| {
            match Standalone::read(&meta)? {
                Standalone::Forked(parent, point) => Some((parent, *point)),
                _ => None,
            }
        })
    }
}

/// How many of the words are not plain entries at the end, which `min-duration` may yet take back.
fn lasting(records: &[u64]) -> usize {
    let (mut rest, mut lasting) = (records, 0);
    while let [word, after @ ..] = rest {
        let word = u64::from_le(*word);
        rest = words::split_meta(rest).map_or(after, |(_, after)| after);
        if words::is_meta(word) || words::is_exit(word) {
            lasting = records.len() - rest.len();
        }
    }
    lasting
}

/// Whether a buffer's last record says that its thread has ended. A payload could look the same.
fn may_have_ended(records: &[u64]) -> bool {
    let last = records.last().and_then(|last| words::split_meta(std::slice::from_ref(last)));
    last.is_some_and(|(meta, _)| {
        meta.kind == MetaKind::END_OF_BUFFER
            && matches!(
                Standalone::read(&meta),
                Some(Standalone::EndOfBuffer { thread_ended: true })
            )
    })
}

/// The entries among the last `len` words whose functions were turned off before their exits, as a trial shows.
fn exitless(mut trial: Tracker, context: Context<'_>, records: &[u64], len: usize) -> Vec<Entry> {
    struct Lister(Vec<Entry>);
    impl Visitor for Lister {
        const TAKES_FAST_PATH: bool = true;

        fn exitless(&mut self, entry: Entry) {
            self.0.push(entry);
        }
    }
    let mut lister = Lister(Vec::new());
    trial.feed_rest(context, records, len, &mut lister);
    trial.report_exitless(false, &mut lister);
    lister.0.sort_unstable();
    lister.0
}

/// The state of the folding.
pub struct Folder {
    context: RecordingContext,
    switches: Vec<Switch>,
    forgotten_until: Option<u64>,
    takes_back: bool,
    is_stream: bool,
    /// By their numbers.
    threads: BTreeMap<u32, Folded>,
    sums: Sums,
    events: u64,
    summarizer: Summarizer,
    thinner: Thinner,
    has_thinned: bool,
}

impl Folder {
    /// For the recording with this header, and with a coarse clock of this `period`.
    pub fn new(header: &Header, period: Option<Ticks>) -> Folder {
        let context = RecordingContext {
            ids: Vec::new(),
            clock: Clock::new(header, std::iter::empty(), 0)
                .with_period(period.unwrap_or_default().0),
            boundaries: Boundaries::new(&[0..=NEVER], &[]),
            switches: Arc::default(),
        };
        Folder {
            context,
            switches: Vec::new(),
            forgotten_until: None,
            takes_back: header.min_duration != 0,
            is_stream: header.mode() == Some(Mode::Stream),
            threads: BTreeMap::new(),
            sums: Sums::new(0),
            events: 0,
            summarizer: Summarizer::default(),
            thinner: Thinner::default(),
            has_thinned: false,
        }
    }

    /// Takes the Object and Switch blocks that are new, by their kinds and bodies.
    pub fn add_tables<'a>(&mut self, tables: impl Iterator<Item = (BlockKind, &'a [u8])>) {
        let known = self.switches.len();
        for (kind, body) in tables {
            match kind {
                BlockKind::OBJECT => self.add_object(body),
                _ => self.add_switch(body),
            };
        }
        if self.switches.len() > known {
            let forgotten_until = self.forget_old_switches(known);
            self.context.boundaries = Boundaries::new(&[0..=NEVER], &self.switches);
            self.context.switches = Arc::new(Switches::new(&self.switches, true, forgotten_until));
            for thread in self.threads.values_mut() {
                if let Some(tracker) = &mut thread.tracker {
                    tracker.renew(self.context.thread(thread.pid, &[]));
                }
            }
        }
    }

    /// A budget switches for as long as the program runs. Gives the time until which switches are forgotten.
    fn forget_old_switches(&mut self, known: usize) -> Option<u64> {
        const MOST_SWITCHES: usize = 1024;
        if known > MOST_SWITCHES {
            let (count, time) = (known / 2, self.switches[known / 2 - 1].time.0);
            for thread in self.threads.values_mut() {
                let context = self.context.thread(thread.pid, &[]);
                thread.with(&mut self.sums, |tracker, visitor| {
                    if let Some(tracker) = tracker {
                        tracker.forget_switches(context, (count, time), visitor);
                    }
                });
            }
            self.switches.drain(..count);
            self.forgotten_until = Some(time);
        }
        self.forgotten_until
    }

    fn add_object(&mut self, body: &[u8]) -> Option<()> {
        let (object, _) = table::Object::ref_from_prefix(body).ok()?;
        let functions = <[table::Function]>::ref_from_bytes(object.functions.of(body)?).ok()?;

        let ids = &mut self.context.ids;
        for (id, function) in (object.first_function.get()..=FunctionId::MAX.0).zip(functions) {
            ids.resize(ids.len().max(id as usize + 1), IdInfo::default());
            if function.flags.get() & table::Function::HIDDEN == 0 {
                ids[id as usize] = IdInfo::shown(FunctionIndex(id), object.kind.get());
            }
        }
        self.sums.tallies.grow(ids.len());
        Some(())
    }

    fn add_switch(&mut self, body: &[u8]) -> Option<()> {
        let (raw, _) = table::Switch::ref_from_prefix(body).ok()?;
        let mut functions = Vec::new();
        for id in raw.functions.of(body)?.as_chunks().0.iter().map(|id| u32::from_le_bytes(*id)) {
            self.context.ids.get_mut(id as usize)?.set_inexact();
            functions.push(FunctionIndex(id));
        }
        functions.sort_unstable();
        let latest = self.switches.last().map_or(Nanos(0), |last| last.time);
        let time = Nanos(self.context.clock.at(raw.ticks.get())).max(latest);
        self.switches.push(Switch {
            time,
            pid: raw.pid.get(),
            on: raw.on != 0,
            cause: SwitchCause::Program,
            functions,
        });
        Some(())
    }

    /// Makes a thread known, before anything else is said of it.
    pub fn add_thread(&mut self, start: &NewBuffer) {
        self.threads.entry(start.thread.get()).or_insert_with(|| Folded::new(start.pid.get()));
    }

    fn wait(&self, raw: &watched::Wait) -> Wait {
        Wait::of(
            raw,
            |ticks| if ticks == u64::MAX { NEVER } else { self.context.clock.stamp_at(ticks) },
        )
    }

    /// Takes a thread's next wait.
    pub fn add_wait(&mut self, thread: u32, raw: &watched::Wait) {
        let wait = self.wait(raw);
        if let Some(thread) = self.threads.get_mut(&thread)
            && wait.start < wait.end
        {
            thread.waits.push(wait);
        }
    }

    /// The stack of a thread that forked, at this point in its buffer, and whether that is whole.
    fn stack_at(&self, parent: Buffer<'_>, point: ForkPoint) -> Option<(Vec<Caller>, bool)> {
        let start = parent.start();
        let (callers, is_whole) =
            self.threads.get(&start.thread.get())?.history.at(start.sequence.get())?;
        let context = self.context.thread(start.pid.get(), &[]);
        let mut tracker =
            Tracker::start(context, context.clock.at(start.ticks.get()), (&[], &callers), &mut ());
        let len = (point.len.get() as usize / 8).clamp(HEADER_WORDS, parent.words.len());
        tracker.feed(context, &parent.words[FIRST_RECORD..len], &mut ());
        let inherited = |frame| {
            let caller = Caller::of(frame);
            Caller { flags: caller.flags | Frame::INHERITED, ..caller }
        };
        Some((tracker.visible().iter().map(inherited).collect(), is_whole))
    }

    /// Goes on to a thread's next buffer. Says false for one that lies behind.
    fn turn_to(&mut self, buffer: Buffer<'_>, parent: Option<Buffer<'_>>) -> Option<bool> {
        let (start, sequence) = (buffer.start(), buffer.start().sequence.get());
        let inherited = buffer.fork().map(|(_, point)| self.stack_at(parent?, point));
        let thread = self.threads.get_mut(&start.thread.get())?;
        if thread.sequence >= Some(sequence) {
            return Some(thread.sequence == Some(sequence));
        }
        let context = self.context.thread(thread.pid, &[]);
        let time = context.clock.at(start.ticks.get());
        let mut follows_gap = sequence != thread.sequence.map_or(0, |last| last + 1);
        if thread.tracker.is_none() {
            let (callers, is_whole) =
                inherited.unwrap_or(Some((Vec::new(), true))).unwrap_or_default();
            follows_gap |= !is_whole;
            thread.is_forked = !callers.is_empty();
            thread.start(&mut self.sums, context, time, &callers);
        } else if follows_gap {
            thread.jump(&mut self.sums, context, time);
        }
        thread.history.begin(sequence, thread.tracker.as_ref()?.visible(), follows_gap);
        thread.sequence = Some(sequence);
        thread.taken = (0, 0);
        Some(true)
    }

    /// Takes what is new of a buffer. If it has a [fork](Buffer::fork), `parent` is the buffer that this names.
    ///
    /// To `skim` is several times as fast. It keeps the stack right, and gives the time of the calls inside
    /// the buffer to their callers. The records of a coarse clock are [thinned](super::thinning) instead.
    pub fn add_buffer(
        &mut self,
        buffer: Buffer<'_>,
        parent: Option<Buffer<'_>>,
        skims: bool,
        is_last: bool,
    ) {
        if self.turn_to(buffer, parent) != Some(true) {
            return;
        }
        let Some(thread) = self.threads.get_mut(&buffer.start().thread.get()) else { return };
        let mut records = buffer.records();
        let mut events = buffer.header.block.events();
        if self.takes_back && !is_last {
            let entries = records.split_off(lasting(records)..).unwrap_or_default();
            events = events.saturating_sub(entries.len() as u64);
        }
        let (taken_words, taken_events) =
            std::mem::replace(&mut thread.taken, (records.len(), events));
        let Some(mut new @ 1..) = records.len().checked_sub(taken_words) else { return };
        let context = self.context.thread(thread.pid, &[]);
        let start = context.clock.at(buffer.start().ticks.get());
        let is_near_switch = |tracker: &&Tracker| {
            self.switches
                .last()
                .is_some_and(|last| last.time.0.saturating_add(PATCHING) >= tracker.now())
        };
        let near_switch = thread.tracker.as_ref().filter(is_near_switch);
        let may_thin = context.clock.is_coarse() && near_switch.is_none();
        let mut thinned = Vec::new();
        if may_thin && (skims || !self.thinner.can_afford(new as u64, start)) {
            thinned.extend_from_slice(&records[..taken_words]);
            self.thinner.thin(&records[taken_words..], &mut thinned);
            self.has_thinned |= thinned.len() < records.len();
            (records, new) = (&thinned, thinned.len() - taken_words);
        }
        let skims = skims && !may_thin;
        let exitless = match near_switch {
            Some(tracker) if !skims => exitless(tracker.clone(), context, records, new),
            _ => Vec::new(),
        };
        let context = Context { exitless: &exitless, ..context };
        let summary = (skims && taken_words == 0)
            .then(|| self.summarizer.summarize(context, records, start).with_calls_in_callers());
        thread.with(&mut self.sums, |tracker, visitor| {
            let Some(tracker) = tracker else { return };
            let rest = summary
                .as_ref()
                .map_or(Some(new), |summary| summary.apply(context, tracker, visitor));
            if let Some(rest) = rest {
                tracker.feed_rest(context, records, rest, visitor);
            }
        });
        if summary.is_none() {
            self.events += events.saturating_sub(taken_events);
        }
        if may_have_ended(records)
            || thread.tracker.as_ref().is_some_and(|tracker| tracker.depth() > MAX_DEPTH)
        {
            thread.finish(&mut self.sums, context, 0, Ending::Unwound);
        }
    }

    /// Says that every record before this time has been given.
    pub fn catch_up(&mut self, ticks: Ticks) {
        let now = self.context.clock.stamp_at(ticks.0);
        for thread in self.threads.values_mut().filter(|thread| thread.waits.len() > MOST_WAITS) {
            thread.with(&mut self.sums, |tracker, visitor| {
                visitor.passes(tracker.as_ref().map_or(&[], Tracker::visible), now)
            });
        }
    }

    /// Ends a thread's open calls at this time, since it is gone. Every record of it has been given.
    pub fn end_thread(&mut self, thread: u32, ticks: Ticks) {
        if let Some(thread) = self.threads.get_mut(&thread) {
            thread.finish(
                &mut self.sums,
                self.context.thread(thread.pid, &[]),
                self.context.clock.at(ticks.0),
                Ending::Open,
            );
        }
    }

    /// Forgets the stacks of a thread's buffers before this one, which have left the ring. A stream still has
    /// them, and the first of a forked thread needs its stack.
    pub fn forget_before(&mut self, thread: u32, sequence: u32) {
        if let Some(thread) = self.threads.get_mut(&thread)
            && !(self.is_stream && thread.is_forked)
        {
            thread.history.forget_before(sequence);
        }
    }

    /// Forgets a thread that has ended.
    pub fn forget(&mut self, thread: u32) {
        self.end_thread(thread, Ticks(0));
        self.threads.remove(&thread);
    }

    /// The payload of a Callers block.
    pub fn callers(&self) -> Vec<u8> {
        let mut payload = Vec::new();
        for (&number, thread) in &self.threads {
            thread.history.write(number, &self.context.clock, &mut payload);
        }
        payload
    }

    /// The payload of a Run block. `last_seen` gives, for a thread that has open calls, until when it has lived
    /// and the wait that it was in then. The ring holds `events_in_ring`.
    pub fn run(
        &self,
        has_waits: bool,
        events_in_ring: u64,
        last_seen: impl Fn(u32) -> (Ticks, Option<watched::Wait>),
    ) -> Vec<u8> {
        let mut open = Sums::new(self.context.ids.len());
        for (&number, thread) in self.threads.iter().filter(|(_, thread)| thread.tracker.is_some())
        {
            let (Ticks(ticks), wait) = last_seen(number);
            let mut trial = thread.trial(wait.map(|raw| self.wait(&raw)));
            trial.finish(
                &mut open,
                self.context.thread(thread.pid, &[]),
                self.context.clock.at(ticks),
                Ending::Open,
            );
        }
        let run = Run {
            events: self.events.into(),
            events_in_ring: events_in_ring.into(),
            is_thinned: u32::from(self.has_thinned).into(),
            has_waits: u32::from(has_waits).into(),
            ..Run::default()
        };
        sums::payload(run, [&self.sums, &open])
    }
}
