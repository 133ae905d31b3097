//! Draws any time of a thread at any resolution, for a cost that does not grow with the events in it.
//!
//! One pass keeps a rough sketch of each chunk. A chunk is replayed only if it is wider on the screen than its sketch is
//! fine, and only a few of a thread can be.

use std::ops::RangeInclusive;

use rayon::prelude::*;

use super::bars::Rows;
use super::sketch::{Sketch, Sketcher};
use crate::error::Result;
use crate::format::Scratch;
use crate::index::{Chunk, Index};
use crate::log::Log;
use crate::model::Thread;

/// How many times its resolution a chunk's sketch is wide, in a log of any usual size.
const STEPS: u64 = 128;
/// The steps of all sketches together. Past that each has fewer, so that memory stays the same.
const MOST_STEPS: u64 = 1 << 18;

/// The sketches of a log.
pub struct Zoom {
    /// By sequence and chunk.
    sketches: Vec<Vec<Sketch>>,
    /// From the first bar or note to the last.
    pub times: Option<RangeInclusive<u64>>,
}

fn replay(
    index: &Index,
    chunk: &Chunk,
    scratch: &mut Scratch,
    mut sketcher: Sketcher<'_>,
) -> Result<Sketch> {
    index.replay(std::slice::from_ref(chunk), scratch, &mut sketcher)?;
    Ok(sketcher.sketch)
}

fn sketch_sequence(
    index: &Index,
    sequence: usize,
    steps: u64,
    done: impl Fn(&Chunk) + Sync,
) -> Result<Vec<Sketch>> {
    let chunks = index.chunks_of(sequence);
    let sketch = |scratch: &mut Scratch, (place, chunk): (usize, &Chunk)| {
        let end = chunks
            .get(place + 1)
            .map_or(index.threads.sequences[sequence].end, |next| index.start_of(next));
        let resolution = end.saturating_sub(index.start_of(chunk)) / steps + 1;
        let mut sketch =
            replay(index, chunk, scratch, Sketcher::new(0..=u64::MAX, resolution, None))?;
        for row in &mut sketch.rows.bars {
            row.shrink_to_fit();
        }
        done(chunk);
        Ok(sketch)
    };
    chunks.par_iter().enumerate().map_init(Scratch::default, sketch).collect()
}

/// The times of its first and last bars and notes, among others.
fn edges(sketch: &Sketch) -> impl Iterator<Item = u64> {
    let outer = sketch.rows.bars.iter().flat_map(|row| row.first().into_iter().chain(row.last()));
    let bars = outer.chain(sketch.crossing.iter().map(|(_, bar)| bar));
    bars.flat_map(|bar| [bar.start, bar.end]).chain(sketch.rows.notes.iter().map(|note| note.time))
}

impl Zoom {
    /// Makes the pass, on all cores. A log without times is an error.
    pub fn new(log: &Log) -> Result<Zoom> {
        log.need_times()?;
        let index = &log.contents.index;
        let sequences = 0..index.threads.sequences.len();
        let chunks: usize = sequences.clone().map(|sequence| index.chunks_of(sequence).len()).sum();
        let steps = (MOST_STEPS / chunks.max(1) as u64).clamp(1, STEPS);
        let meter = index.meter();
        let done = |chunk: &Chunk| meter.add(index.buffers_of(chunk));
        let sketches: Vec<_> = sequences
            .into_par_iter()
            .map(|sequence| sketch_sequence(index, sequence, steps, done))
            .collect::<Result<_>>()?;
        let all = || sketches.iter().flatten().flat_map(edges);
        let times = all().min().zip(all().max()).map(|(start, end)| start..=end);
        Ok(Zoom { sketches, times })
    }

    /// The number of rows that a thread needs.
    pub fn depth(&self, log: &Log, thread: &Thread) -> usize {
        let own = self.sketches[log.contents.index.threads.sequences_of(thread)].iter().flatten();
        let depth = |sketch: &Sketch| {
            sketch
                .crossing
                .iter()
                .map(|(depth, _)| depth + 1)
                .fold(sketch.rows.bars.len(), usize::max)
        };
        own.map(depth).max().unwrap_or(0)
    }

    /// What a thread did in `times`. With `has_values`, all its records there are read.
    pub fn draw(
        &self,
        log: &Log,
        thread: &Thread,
        times: &RangeInclusive<u64>,
        resolution: u64,
        has_values: bool,
    ) -> Result<Rows> {
        let index = &log.contents.index;
        let mut rows = Rows::new(resolution);
        for sequence in index.threads.sequences_of(thread) {
            let chunks = index.chunks_during(sequence, times.clone());
            let Some(first) =
                chunks.first().and_then(|first| index.chunks_of(sequence).element_offset(first))
            else {
                continue;
            };
            let (sketches, later) = self.sketches[sequence][first..].split_at(chunks.len());
            let refine = |scratch: &mut Scratch, (chunk, sketch): (&Chunk, &Sketch)| {
                let is_needed = has_values || sketch.rows.resolution > resolution;
                let sketcher = Sketcher::new(times.clone(), resolution, has_values.then_some(log));
                is_needed.then(|| replay(index, chunk, scratch, sketcher)).transpose()
            };
            let finer: Vec<_> = chunks
                .par_iter()
                .zip(sketches)
                .map_init(Scratch::default, refine)
                .collect::<Result<_>>()?;
            for (sketch, finer) in sketches.iter().zip(&finer) {
                add_crossing(&mut rows, sketch, times);
                add_rows(&mut rows, &finer.as_ref().unwrap_or(sketch).rows, times);
            }
            for sketch in later {
                add_crossing(&mut rows, sketch, times);
            }
        }
        Ok(rows)
    }
}

fn add_crossing(rows: &mut Rows, sketch: &Sketch, times: &RangeInclusive<u64>) {
    for (depth, bar) in sketch.crossing.iter().filter(|(_, bar)| bar.reaches(times)) {
        rows.add(*depth, *bar);
    }
}

fn add_rows(rows: &mut Rows, more: &Rows, times: &RangeInclusive<u64>) {
    for (depth, row) in more.bars.iter().enumerate() {
        for bar in row.iter().filter(|bar| bar.reaches(times)) {
            rows.add(depth, *bar);
        }
    }
    for note in more.notes.iter().filter(|note| times.contains(&note.time)) {
        rows.add_note(note.time, note.count, || note.text.clone());
    }
    rows.values.extend_from_slice(&more.values);
    rows.is_cut |= more.is_cut;
}
