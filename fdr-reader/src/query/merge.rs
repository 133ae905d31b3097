//! Writes all recordings of a log into one closed file, each buffer once.

use std::io::Write;
use std::ops::Range;

use fdr_core::block::BlockKind;

use crate::format::native::compress::Codec;
use crate::format::native::{BufferRef, RawLog, Scratch};
use crate::format::write::LogWriter;
use crate::index::pipeline::{self, Meter};
use crate::{CaveatKind, Log, Result};

/// How [`Log::save`] stores buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// As they were recorded: 8 bytes an event.
    #[default]
    None,
    /// Each buffer on its own, with zstd.
    Zstd,
}

impl Log {
    /// Writes everything as one closed log, which reads as this one does.
    ///
    /// Filters of threads and processes apply; those of functions and time do not. Buffers that are
    /// left out no longer correct the clock, so times may then move by parts in a million.
    pub fn save(&self, compression: Compression, out: &mut dyn Write) -> Result<()> {
        let mut by_part = vec![Vec::new(); self.files.parts.len()];
        self.threads.buffers.iter().for_each(|buffer| by_part[buffer.part as usize].push(*buffer));
        let meter = Meter::new(self.options.progress.as_ref(), &self.threads.buffers);
        for (part, buffers) in self.files.parts.iter().zip(&by_part) {
            let mut writer = LogWriter::new(&mut *out, part.header.clone())?;
            self.save_tables(part, &mut writer)?;
            let seal = |batch: &Range<usize>, (space, codec): &mut (Scratch, Codec)| {
                let mut blocks = Vec::new();
                for buffer in &buffers[batch.clone()] {
                    let words = self.files.reload(buffer, space)?;
                    codec.seal(words, compression == Compression::Zstd, &mut blocks)?;
                }
                Ok(blocks)
            };
            pipeline::in_order(&pipeline::batches(buffers), seal, |batch, blocks| {
                let done: &[BufferRef] = &buffers[batch.clone()];
                meter.add(done);
                Ok(writer.buffers(&blocks, done.len())?)
            })?;
            // Claiming a buffer that is not there keeps the next reader from trusting threads' ends.
            writer.buffers(&[], usize::from(part.lost_buffers))?;
            writer.finish()?;
        }
        Ok(())
    }

    fn save_tables(&self, part: &RawLog, writer: &mut LogWriter<impl Write>) -> Result<()> {
        for &(kind, place) in &part.tables {
            // In a sound file, what is left of a cut log's counters would pass for exact.
            if !(part.lost_tables && [BlockKind::COUNTERS, BlockKind::BASELINE].contains(&kind)) {
                writer.table(kind, &[&self.files.body(place)?])?;
            }
        }
        let mut faults = part.caveats.iter().filter(|caveat| caveat.kind != CaveatKind::Live);
        Ok(faults.try_for_each(|caveat| writer.notice(&caveat.message))?)
    }
}
