//! The inputs that are read as one, whatever their format, and the logs in them.

use std::path::Path;
use std::time::SystemTime;

use fdr_core::block::BlockHeader;
use fdr_core::buffer::BufferHeader;
use fdr_core::header::{Header, MAGIC, VERSION};
use rustc_hash::FxHashSet;
use zerocopy::FromBytes;

use super::native::{BlockRef, BufferRef, Codec, RawLog, Verify, closed, live};
use super::xray;
use crate::error::{Error, Result};
use crate::io::Input;
use crate::model::{Caveat, CaveatKind, Options};

/// Files beyond this many are not held open.
const MAX_OPEN_FILES: usize = 200;

#[derive(Default)]
pub(crate) struct Files {
    inputs: Vec<Input>,
    pub logs: Vec<RawLog>,
    /// Those that are about no single log.
    pub caveats: Vec<Caveat>,
    /// A moment before any of them was read.
    pub began: Option<SystemTime>,
}

/// Memory that one worker reuses for each buffer.
#[derive(Default)]
pub(crate) struct Scratch {
    words: Vec<u64>,
    codec: Codec,
}

impl Files {
    /// Finds the logs in `input`. Most buffers' checksums are left for [`Files::verify`].
    pub fn add(&mut self, mut input: Input, options: &Options) -> Result<()> {
        self.began.get_or_insert_with(SystemTime::now);
        let mut caveats = Vec::new();
        if xray::recognizes(&input.padded::<[u8; 8]>(0)?) {
            (input, caveats) = xray::convert(&input, options)?;
        }
        let header = native_header(&input)?;
        let number = self.inputs.len() as u32;
        if header.layout == Header::LIVE && header.checksum.get() == 0 {
            let (log, copy) = live::scan(&mut input, number, header)?;
            self.keep(input, !log.is_running);
            self.inputs.extend(copy);
            self.logs.push(log);
            return Ok(());
        }
        self.logs.extend(closed::scan(&input, number, Verify::Tables)?);
        // A merge keeps the caveats of logs, and a rescan those of files.
        if let Some(log) = self.logs.last_mut() {
            log.caveats.extend_from_slice(&caveats);
        }
        self.caveats.extend(caveats);
        self.keep(input, true);
        Ok(())
    }

    /// Keeps an input, and holds it open unless there are many and it is to stay at its path.
    fn keep(&mut self, mut input: Input, stays: bool) {
        if stays && self.inputs.len() >= MAX_OPEN_FILES {
            input.close_between_reads();
        }
        self.inputs.push(input);
    }

    /// Scans the sealed blocks again, checking every one.
    pub fn rescan(&mut self) -> Result<()> {
        let mut scanned = None;
        for mut log in std::mem::take(&mut self.logs) {
            let input = &self.inputs[log.input as usize];
            if log.is_live() {
                live::scan_saved(input, &mut log, Verify::All)?;
                self.logs.push(log);
            } else if scanned != Some(log.input) {
                scanned = Some(log.input);
                self.logs.extend(closed::scan(input, log.input, Verify::All)?);
            }
        }
        Ok(())
    }

    /// Drops buffers that cannot be read although their checksums, if they have any, are right.
    pub fn discard(&mut self, malformed: &[BlockRef]) {
        let malformed: FxHashSet<_> = malformed.iter().collect();
        for log in &mut self.logs {
            let before = log.buffers.len();
            log.buffers.retain(|buffer| !malformed.contains(&buffer.block));
            if log.buffers.len() < before {
                log.lost_buffers = true;
            }
        }
        let message = format!("{} malformed buffers were skipped", malformed.len());
        self.caveats.push(Caveat::new(CaveatKind::Damaged, message));
    }

    /// The size of all files together.
    pub fn bytes(&self) -> u64 {
        self.inputs.iter().map(|input| input.len).sum()
    }

    pub fn path(&self, input: u32) -> &Path {
        &self.inputs[input as usize].path
    }

    /// The buffers of the log at this index.
    pub fn buffers(&self, log: usize) -> impl Iterator<Item = BufferRef> {
        self.logs[log].buffers.iter().map(move |buffer| BufferRef { log: log as u32, ..*buffer })
    }

    /// The body of a table block.
    pub fn body(&self, block: BlockRef) -> Result<Vec<u8>> {
        let mut body = vec![0; block.len as usize - size_of::<BlockHeader>()];
        let offset = block.offset + size_of::<BlockHeader>() as u64;
        self.inputs[block.input as usize].read(offset, &mut body)?;
        Ok(body)
    }

    /// What the start of a buffer says.
    pub fn buffer_header(&self, buffer: &BufferRef) -> Result<BufferHeader> {
        self.inputs[buffer.block.input as usize].padded(buffer.block.offset)
    }

    /// Reads a buffer for the first time, and expands it. Gives `None` if it is damaged.
    pub fn verify<'a>(
        &self,
        buffer: &BufferRef,
        scratch: &'a mut Scratch,
    ) -> Result<Option<&'a [u64]>> {
        let is_sealed = self.logs[buffer.log as usize].has_sealed(buffer.block);
        self.read(buffer.block, is_sealed, scratch)
    }

    /// Reads a buffer that was verified, and expands it.
    pub fn load<'a>(&self, buffer: &BufferRef, scratch: &'a mut Scratch) -> Result<&'a [u64]> {
        let changed = || Error::Changed { path: self.path(buffer.block.input).to_owned() };
        self.read(buffer.block, false, scratch)?.ok_or_else(changed)
    }

    fn read<'a>(
        &self,
        block: BlockRef,
        checks_seal: bool,
        scratch: &'a mut Scratch,
    ) -> Result<Option<&'a [u64]>> {
        let len = block.len as usize / 8;
        if scratch.words.len() < len {
            scratch.words.resize(len, 0);
        }
        let words = &mut scratch.words[..len];
        self.inputs[block.input as usize].read(block.offset, bytemuck::cast_slice_mut(words))?;
        let Ok((prefix, body)) = BlockHeader::read_from_prefix(bytemuck::cast_slice(words)) else {
            return Ok(None);
        };
        if checks_seal && !prefix.verifies(body) {
            return Ok(None);
        }
        if prefix.flags & BlockHeader::COMPRESSED != 0 {
            return Ok(scratch.codec.expand(words));
        }
        Ok(Some(words))
    }
}

/// Whether the first eight bytes of a file are those of a log in any format.
pub(crate) fn starts_as_log(start: &[u8]) -> bool {
    start == MAGIC || xray::recognizes(start)
}

fn native_header(input: &Input) -> Result<Header> {
    let header: Header = input.padded(0)?;
    let path = input.path.clone();
    let found = match header.magic {
        MAGIC if input.len < size_of::<Header>() as u64 => "it ends inside its header",
        MAGIC if header.version.get() == VERSION => return Ok(header),
        MAGIC => return Err(Error::Version { path, version: header.version.get() }),
        _ if input.len == 0 => "it is empty",
        [0x7f, b'E', b'L', b'F', ..] => "it is a program or a library",
        [0x1f, 0x8b, ..] => "it is a gzip file, which must be unpacked first",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "it is a zstd file, which must be unpacked first",
        _ => "it does not start as one",
    };
    Err(Error::NotALog { path, found })
}
