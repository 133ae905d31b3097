//! Compression of one buffer, as `formats.md` describes it.
//!
//! Times are noise and everything else repeats, so the records are first split into four streams, each
//! of which zstd then sees alone. Any words survive the round trip, whether they decode or not.

use std::io;

use fdr_core::block::BlockHeader;
use fdr_core::buffer::{BufferHeader, MAX_SLOT_SIZE};
use fdr_core::record::Word;
use zerocopy::{FromBytes, IntoBytes};

use crate::format::words::{self, HEADER_WORDS};

/// The expanded length, then the packed length of each stream.
const SIZES: usize = 4 * 5;
const LEVEL: i32 = 3;

/// The code of a word that is stored as it is. Call records have their two low bits as a code.
const RAW: u8 = Word::META as u8;
/// Added to the code of an exit that repeats the tag of the innermost open entry.
const MATCHED: u8 = 4;
const TIME_MASK: u32 = (1 << 30) - 1;

/// Compresses and expands buffers, in memory that it reuses.
#[derive(Default)]
pub(crate) struct Codec {
    /// Codes, tags, time steps and raw words.
    streams: [Vec<u8>; 4],
    /// The tags of the open entries.
    open: Vec<u32>,
    /// The last buffer that was expanded.
    words: Vec<u64>,
    compressor: Option<zstd::bulk::Compressor<'static>>,
    decompressor: Option<zstd::bulk::Decompressor<'static>>,
}

/// A tag less the stack pointer of the innermost open entry, which makes it the same at any depth.
fn outer_stack(open: &[u32]) -> u32 {
    open.last().map_or(0, |tag| tag & !fdr_core::FunctionId::MAX.0)
}

impl Codec {
    /// Appends the sealed block for `buffer` to `out`, compressed if that is wanted and makes it smaller.
    pub fn seal(&mut self, buffer: &[u64], compress: bool, out: &mut Vec<u8>) -> io::Result<()> {
        let bytes: &[u8] = bytemuck::cast_slice(buffer);
        let (front, records) = bytes.split_at(size_of::<BufferHeader>());
        let packed = if compress { self.pack(buffer)? } else { Vec::new() };
        let smaller = compress && packed.len() < records.len();
        let start = out.len();
        out.extend_from_slice(front);
        out.extend_from_slice(if smaller { &packed } else { records });
        let block = &mut out[start..];
        let len = block.len() as u32;
        block[size_of::<BlockHeader>()..BufferHeader::RECORDS_OFFSET].fill(0);
        let (header, body) =
            BlockHeader::mut_from_prefix(block).map_err(|_| io::ErrorKind::InvalidData)?;
        header.len.set(len);
        header.flags = if smaller { BlockHeader::COMPRESSED } else { 0 };
        header.seal(body);
        Ok(())
    }

    fn pack(&mut self, buffer: &[u64]) -> io::Result<Vec<u8>> {
        self.split(&buffer[HEADER_WORDS..]);
        let compressor = match &mut self.compressor {
            Some(compressor) => compressor,
            empty => empty.insert(zstd::bulk::Compressor::new(LEVEL)?),
        };
        let mut sizes = [0; 5];
        sizes[0] = size_of_val(buffer) as u32;
        let mut packed = vec![0; SIZES];
        for (stream, size) in self.streams.iter().zip(&mut sizes[1..]) {
            let frame = compressor.compress(stream)?;
            *size = frame.len() as u32;
            packed.extend(frame);
        }
        packed[..SIZES].copy_from_slice(sizes.map(u32::to_le).as_bytes());
        packed.resize(packed.len().next_multiple_of(8), 0);
        Ok(packed)
    }

    fn split(&mut self, mut rest: &[u64]) {
        for stream in &mut self.streams {
            stream.clear();
        }
        self.open.clear();
        let [codes, tags, steps, raw] = &mut self.streams;
        let mut time = 0;
        while let [word, after @ ..] = rest {
            let word = u64::from_le(*word);
            let mut code = word as u8 & 3;
            if code == RAW {
                let after = words::split_meta(rest).map_or(after, |(_, after)| after);
                let record = &rest[..rest.len() - after.len()];
                codes.resize(codes.len() + record.len(), RAW);
                raw.extend_from_slice(record.as_bytes());
                rest = after;
                continue;
            }
            rest = after;
            let tag = words::tag(word);
            if code != 0 && self.open.last() == Some(&tag) {
                code += MATCHED;
            } else {
                tags.extend(tag.wrapping_sub(outer_stack(&self.open)).to_le_bytes());
            }
            if code == 0 {
                self.open.push(tag);
            } else {
                self.open.pop();
            }
            codes.push(code);
            let mut step = (word as u32 >> 2).wrapping_sub(time) & TIME_MASK;
            time = word as u32 >> 2;
            while step >= 0x80 {
                steps.push(step as u8 | 0x80);
                step >>= 7;
            }
            steps.push(step as u8);
        }
    }

    /// The buffer that a compressed block stands for, unless the block is malformed.
    pub fn expand(&mut self, block: &[u64]) -> Option<&[u64]> {
        let (front, body) = block.split_at_checked(HEADER_WORDS)?;
        let (sizes, mut frames) = <[u32; 5]>::read_from_prefix(body.as_bytes()).ok()?;
        let [len, sizes @ ..] = sizes.map(|size| u32::from_le(size) as usize);
        let decompressor = match &mut self.decompressor {
            Some(decompressor) => decompressor,
            empty => empty.insert(zstd::bulk::Decompressor::new().ok()?),
        };
        for (stream, size) in self.streams.iter_mut().zip(sizes) {
            stream.clear();
            stream.reserve(len.min(MAX_SLOT_SIZE));
            decompressor.decompress_to_buffer(frames.split_off(..size)?, stream).ok()?;
        }
        if len > MAX_SLOT_SIZE || len != 8 * (HEADER_WORDS + self.streams[0].len()) {
            return None;
        }
        self.words.resize(len / 8, 0);
        self.words[..HEADER_WORDS].copy_from_slice(front);
        self.join()?;
        Some(&self.words)
    }

    fn join(&mut self) -> Option<()> {
        self.open.clear();
        let [codes, tags, steps, raw] = &self.streams;
        let mut tags = tags.as_chunks().0.iter();
        let mut steps = steps.iter();
        let mut raw = raw.as_chunks().0.iter();
        let mut time = 0u32;
        for (&code, word) in codes.iter().zip(&mut self.words[HEADER_WORDS..]) {
            let tag = if code & MATCHED != 0 {
                self.open.pop()?
            } else if code == RAW {
                *word = u64::from_ne_bytes(*raw.next()?);
                continue;
            } else {
                let tag = u32::from_le_bytes(*tags.next()?).wrapping_add(outer_stack(&self.open));
                if code == 0 {
                    self.open.push(tag);
                } else {
                    self.open.pop();
                }
                tag
            };
            for shift in [0, 7, 14, 21, 28] {
                let byte = *steps.next()?;
                time = time.wrapping_add(u32::from(byte & 0x7f) << shift);
                if byte < 0x80 {
                    break;
                }
            }
            *word = (u64::from(tag) << 32 | u64::from(time << 2) | u64::from(code & 3)).to_le();
        }
        Some(())
    }
}
