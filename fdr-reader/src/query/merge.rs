//! Writes all recordings of a log into one closed file, each buffer once.

use std::io::Write;
use std::ops::Range;

use fdr_core::copy::{self, Treatment};

use crate::error::Result;
use crate::format::write::LogWriter;
use crate::format::{Codec, Files, RawLog, Scratch};
use crate::index::{self, Index};
use crate::model::CaveatKind;

/// How [`Log::save`](crate::Log::save) stores buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// As they were recorded: 8 bytes an event.
    #[default]
    None,
    /// Each buffer on its own, with zstd.
    Zstd,
}

pub(crate) fn save(index: &Index, compression: Compression, out: &mut dyn Write) -> Result<()> {
    let files = &index.files;
    let mut by_log = vec![Vec::new(); files.logs.len()];
    for buffer in &index.threads.buffers {
        by_log[buffer.log as usize].push(*buffer);
    }
    let meter = index.meter();
    for (log, buffers) in files.logs.iter().zip(&by_log) {
        let mut writer = LogWriter::new(&mut *out, log.header.clone())?;
        save_tables(files, log, &mut writer)?;
        let seal = |batch: &Range<usize>, (scratch, codec): &mut (Scratch, Codec)| {
            let mut blocks = Vec::new();
            for buffer in &buffers[batch.clone()] {
                let words = files.load(buffer, scratch)?;
                codec.seal(words, compression == Compression::Zstd, &mut blocks)?;
            }
            Ok(blocks)
        };
        index::in_order(&index::batches(buffers), seal, |batch, blocks| {
            meter.add(&buffers[batch.clone()]);
            Ok(writer.buffers(&blocks, batch.len())?)
        })?;
        if log.lost_buffers {
            // Claiming a buffer that is not there keeps the next reader from trusting threads' ends.
            writer.buffers(&[], 1)?;
        }
        writer.finish()?;
    }
    Ok(())
}

fn save_tables(files: &Files, log: &RawLog, writer: &mut LogWriter<impl Write>) -> Result<()> {
    for &(kind, block) in &log.tables {
        // In a sound file, what is left of a cut log's counters would pass for exact.
        if log.lost_tables && copy::treatment(kind) == Treatment::Sum {
            continue;
        }
        writer.table(kind, &[&files.body(block)?])?;
    }
    for caveat in &log.caveats {
        if caveat.kind != CaveatKind::Live {
            writer.notice(&caveat.message)?;
        }
    }
    Ok(())
}
