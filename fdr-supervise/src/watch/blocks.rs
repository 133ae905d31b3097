//! The watcher's blocks in the log, and when each is worth writing again.

use std::io;
use std::time::{Duration, Instant};

use fdr_core::Ticks;
use fdr_core::block::BlockKind;
use fdr_core::header::Mode;
use fdr_core::table::Span;
use fdr_core::watched::{Lives, ProcessLife, Rewritten, ThreadLife, Wait};
use fdr_writer::interface::live_log::{Log, Series};
use zerocopy::IntoBytes;

const WAITS_BLOCK: usize = 32 << 10;
/// The waits get this part of a ring's size besides.
const PART_OF_RING: usize = 8;
/// What they get in a stream.
const FOR_A_STREAM: usize = 128 << 20;

/// Spaces a job so that it takes half a percent of a core at most.
pub struct Pace {
    least: Duration,
    next: Instant,
}

impl Pace {
    pub fn every(least: Duration) -> Pace {
        Pace { least, next: Instant::now() }
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.next
    }

    /// Says that the job has run since then.
    pub fn has_run(&mut self, began: Instant) {
        const REST_PER_WORK: u32 = 200;
        /// The job may have been preempted.
        const LONGEST: Duration = Duration::from_secs(5);
        self.next = Instant::now() + (REST_PER_WORK * began.elapsed()).clamp(self.least, LONGEST);
    }
}

pub struct Blocks {
    waits: Series<'static>,
    lives: Series<'static>,
    pub callers: Series<'static>,
    pub run: Series<'static>,
    has_waits: bool,
}

impl Blocks {
    pub fn new(log: &'static Log) -> Blocks {
        let ring = log.watch().ring_len();
        let for_waits = if log.mode == Mode::Stream { FOR_A_STREAM } else { ring / PART_OF_RING };
        let series = |kind, most: usize| Series::new(log.tables(), kind, most.max(2));
        Blocks {
            waits: series(BlockKind::WAITS, for_waits / WAITS_BLOCK),
            lives: series(BlockKind::LIVES, 2),
            callers: series(BlockKind::CALLERS, 2),
            run: series(BlockKind::RUN, 2),
            has_waits: false,
        }
    }

    /// Adds the waits that have ended until `now`, and that the log lacks.
    pub fn add_waits(&mut self, mut waits: &[Wait], now: Ticks) -> io::Result<()> {
        const LEN: usize = WAITS_BLOCK - size_of::<Rewritten>();
        if !self.has_waits {
            self.waits.begin(Ticks(0), LEN)?;
            self.has_waits = true;
        }
        loop {
            let (fitting, rest) =
                waits.split_at(waits.len().min(self.waits.room() / size_of::<Wait>()));
            self.waits.append(fitting.as_bytes(), now);
            if rest.is_empty() {
                return Ok(());
            }
            self.waits.begin(now, LEN)?;
            waits = rest;
        }
    }

    pub fn set_lives(
        &mut self,
        threads: &[ThreadLife],
        processes: &[ProcessLife],
        now: Ticks,
    ) -> io::Result<()> {
        let mut payload = vec![0; size_of::<Lives>()];
        let [threads, processes] = [threads.as_bytes(), processes.as_bytes()]
            .map(|bytes| Span::append(&mut payload, bytes));
        payload[..size_of::<Lives>()].copy_from_slice(Lives { threads, processes }.as_bytes());
        self.lives.replace(&payload, now)
    }
}
