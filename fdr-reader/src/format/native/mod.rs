//! From paths to *parts*: where the header, tables and buffers of each recording lie.
//!
//! Nothing here decodes a record, and nothing is allocated for a length that the file cannot back.

mod closed;
pub(crate) mod compress;
mod live;
mod ring;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use fdr_core::block::{BlockHeader, BlockKind};
use fdr_core::buffer::{BufferHeader, MAX_SLOT_SIZE};
use fdr_core::header::{Header, MAGIC, VERSION};
use fdr_core::record::{MetaKind, Word};
use zerocopy::FromBytes;

use crate::io::input::Bytes;
pub(crate) use crate::io::input::Input;

use crate::model::caveat::{Caveat, CaveatKind};
use crate::text::count;
use crate::{Error, Options, Result};

/// Files beyond this many are not held open.
const MAX_OPEN_FILES: usize = 200;

/// Where a block lies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockRef {
    pub input: u32,
    pub len: u32,
    pub offset: u64,
}

/// A buffer, and what its header says.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BufferRef {
    pub place: BlockRef,
    pub ticks: u64,
    /// `CLOCK_MONOTONIC` at `ticks`.
    pub monotonic: u64,
    pub thread: u32,
    pub sequence: u32,
    /// Its length without compression.
    pub size: u32,
    /// The index of its part.
    pub part: u32,
}

/// One header and its blocks: a whole recording, or one of its dumps or snapshots.
pub(crate) struct RawLog {
    /// With the End block's totals.
    pub header: Header,
    pub input: u32,
    pub tables: Vec<(BlockKind, BlockRef)>,
    pub buffers: Vec<BufferRef>,
    /// Buffers may be missing.
    pub lost_buffers: bool,
    /// Tables may be missing.
    pub lost_tables: bool,
    /// Processes were writing it when it was read.
    pub running: bool,
    pub caveats: Vec<Caveat>,
}

impl RawLog {
    fn new(header: Header, input: u32) -> Self {
        let (tables, buffers, caveats) = Default::default();
        let (lost_buffers, lost_tables, running) = (false, false, false);
        RawLog { header, input, tables, buffers, lost_buffers, lost_tables, running, caveats }
    }

    /// Notes the block at `place`, which starts with `front`. Gives false if it is no sound buffer.
    fn add(&mut self, front: &Front, place: BlockRef) -> bool {
        let BufferHeader { block, word, start, .. } = front.header;
        if block.kind != BlockKind::BUFFER {
            self.tables.extend((block.kind.0 < BlockKind::END.0).then_some((block.kind, place)));
            return true;
        }
        let packed = block.flags & BlockHeader::COMPRESSED != 0;
        let size = if packed { u32::from_le_bytes(front.expanded_len) } else { place.len };
        let sizes = size_of::<BufferHeader>()..=MAX_SLOT_SIZE;
        let sound = [size, place.len].iter().all(|&len| sizes.contains(&(len as usize)))
            && word.bits() as u8 == Word::meta(MetaKind::NEW_BUFFER, 0, 0).bits() as u8;
        if sound {
            let (ticks, monotonic) = (start.ticks.get(), start.monotonic.get());
            let (thread, sequence) = (start.thread.get(), start.sequence.get());
            self.buffers.push(BufferRef {
                place,
                ticks,
                monotonic,
                thread,
                sequence,
                size,
                part: 0,
            });
        }
        sound
    }

    /// Whether the buffer at `place` must have a checksum: all do but those of a live ring.
    fn has_sealed(&self, place: BlockRef) -> bool {
        let saved = self.header.stream_offset.get();
        self.header.layout != Header::LIVE
            || saved != 0 && place.input == self.input && place.offset >= saved
    }

    fn warn(&mut self, kind: CaveatKind, input: &Input, what: std::fmt::Arguments<'_>) {
        self.caveats.push(Caveat::new(kind, format!("{} {what}", input.path.display())));
    }
}

/// The first bytes of a block, as they would be in a compressed buffer.
#[derive(FromBytes, zerocopy::IntoBytes)]
#[repr(C)]
struct Front {
    header: BufferHeader,
    expanded_len: [u8; 4],
}

/// The inputs of a log and the parts in them.
#[derive(Default)]
pub(crate) struct Files {
    inputs: Vec<Input>,
    pub parts: Vec<RawLog>,
    pub caveats: Vec<Caveat>,
}

impl Files {
    /// Finds the parts at `path`. Most buffers' checksums are left for [`Files::load`].
    pub fn add_path(&mut self, path: &Path, options: &Options) -> Result<()> {
        if path.is_dir() {
            return self.add_directory(path, options);
        }
        let path = self.resolve(path);
        self.add(open_input(path)?, options)
    }

    /// Adds the `*.fdr` and `*.fdr.live` files in a directory.
    fn add_directory(&mut self, path: &Path, options: &Options) -> Result<()> {
        let ends = |log: &Path, end: &str| log.extension().is_some_and(|found| found == end);
        let is_live = |log: &Path| ends(log, "live") && ends(&log.with_extension(""), "fdr");
        let entries = path.read_dir().map_err(Error::reading(path))?;
        let logs: BTreeSet<_> = (entries.filter_map(|entry| Some(entry.ok()?.path())))
            .filter(|log| (ends(log, "fdr") || is_live(log)) && log.is_file())
            .collect();
        let (first, mut closed_parts, mut live) = (self.parts.len(), BTreeMap::new(), 0);
        for log in &logs {
            let start = self.parts.len();
            if !is_live(log) {
                self.add(open_input(log.clone())?, options)?;
                closed_parts.insert(log, start..self.parts.len());
                continue;
            }
            let (closed, name) = (log.with_extension(""), log.display());
            match open_input(log.clone()).and_then(|input| self.add(input, options)) {
                Ok(()) => live += 1,
                // Its recording has ended since the listing.
                Err(_) if !log.exists() && closed.is_file() => {
                    self.add(open_input(closed)?, options)?;
                    continue;
                }
                // A process that is starting, or was killed then, has written no header.
                Err(error @ Error::NotALog { .. }) if logs.len() > 1 => {
                    self.caveats.push(Caveat::new(CaveatKind::Damaged, error.to_string()));
                    continue;
                }
                Err(error) => return Err(error),
            }
            let id = |part: usize| self.parts[part].header.recording_id;
            if closed_parts.remove(&closed).is_some_and(|mut own| own.all(|i| id(i) != id(start))) {
                let other = closed.display();
                let message = format!("{name} and {other} are different runs; both are counted");
                self.caveats.push(Caveat::new(CaveatKind::Live, message));
            }
        }
        if live > 0 {
            let (name, live) = (path.display(), count(live, "running or killed recording"));
            let message = format!("{name} includes {live} (*.fdr.live)");
            self.caveats.push(Caveat::new(CaveatKind::Live, message));
        }
        if self.parts.len() == first {
            return Err(Error::EmptyDirectory { path: path.to_owned() });
        }
        Ok(())
    }

    /// The file that a path stands for.
    fn resolve(&mut self, path: &Path) -> PathBuf {
        let live = path.with_added_extension("live");
        if !live.is_file() {
            return path.to_owned();
        }
        let (exists, name, live_name) = (path.exists(), path.display(), live.display());
        let message = if exists {
            format!("{live_name} holds a running or killed recording that may be newer than {name}")
        } else {
            format!("{name} does not exist; reading {live_name}, a running or killed recording")
        };
        self.caveats.push(Caveat::new(CaveatKind::Live, message));
        if exists { path.to_owned() } else { live }
    }

    pub fn add(&mut self, mut input: Input, options: &Options) -> Result<()> {
        let mut notes = Vec::new();
        if crate::format::xray::recognizes(&input.padded::<[u8; 8]>(0)?) {
            input = crate::format::xray::decode(&input, options, &mut notes)?;
        }
        let header = native_header(&input)?;
        let number = self.inputs.len() as u32;
        if header.layout == Header::LIVE && header.checksum.get() == 0 {
            let (part, copy) = live::scan(&mut input, number, header)?;
            self.keep(input, !part.running);
            self.parts.push(part);
            self.inputs.extend(copy);
            return Ok(());
        }
        self.parts.extend(closed::scan(&input, number, false)?);
        // A merge keeps the caveats of parts, and a rescan those of files.
        self.parts.last_mut().into_iter().for_each(|part| part.caveats.extend_from_slice(&notes));
        self.caveats.append(&mut notes);
        self.keep(input, true);
        Ok(())
    }

    /// Keeps a input, and holds it open unless there are many and it is to stay at its path.
    fn keep(&mut self, mut input: Input, stays: bool) {
        if stays && self.inputs.len() >= MAX_OPEN_FILES && is_at_its_path(&input) {
            input.bytes = Bytes::Reopened;
        }
        self.inputs.push(input);
    }

    /// Scans the sealed blocks again, checking every one.
    pub fn rescan(&mut self) -> Result<()> {
        let mut scanned = None;
        for mut part in std::mem::take(&mut self.parts) {
            let input = &self.inputs[part.input as usize];
            if part.header.layout == Header::LIVE {
                live::scan_saved(input, &mut part, true)?;
                self.parts.push(part);
            } else if scanned.replace(part.input) != Some(part.input) {
                self.parts.extend(closed::scan(input, part.input, true)?);
            }
        }
        Ok(())
    }

    /// The size of all files together.
    pub fn bytes(&self) -> u64 {
        self.inputs.iter().map(|input| input.len).sum()
    }

    pub fn path(&self, input: u32) -> &Path {
        &self.inputs[input as usize].path
    }

    /// The body of a table block.
    pub fn body(&self, place: BlockRef) -> Result<Vec<u8>> {
        let mut body = vec![0; place.len as usize - size_of::<BlockHeader>()];
        let offset = place.offset + size_of::<BlockHeader>() as u64;
        self.inputs[place.input as usize].read(offset, &mut body)?;
        Ok(body)
    }

    /// What the start of a buffer says.
    pub fn buffer_header(&self, buffer: &BufferRef) -> Result<BufferHeader> {
        self.inputs[buffer.place.input as usize].padded(buffer.place.offset)
    }

    /// Reads a buffer and expands it. Gives `None` if it is damaged, which `verify` looks out for.
    pub fn load<'a>(
        &self,
        buffer: &BufferRef,
        verify: bool,
        space: &'a mut Scratch,
    ) -> Result<Option<&'a [u64]>> {
        let BlockRef { input, len, offset } = buffer.place;
        let len = len as usize / 8;
        space.words.resize(space.words.len().max(len), 0);
        let words = &mut space.words[..len];
        self.inputs[input as usize].read(offset, bytemuck::cast_slice_mut(words))?;
        let Ok((block, body)) = BlockHeader::read_from_prefix(bytemuck::cast_slice(words)) else {
            return Ok(None);
        };
        let sealed = self.parts[buffer.part as usize].has_sealed(buffer.place);
        Ok(if verify && sealed && !block.verifies(body) {
            None
        } else if block.flags & BlockHeader::COMPRESSED == 0 {
            Some(words)
        } else {
            space.codec.expand(words)
        })
    }

    /// Reads a buffer that was sound when the log was opened.
    pub fn reload<'a>(&self, buffer: &BufferRef, space: &'a mut Scratch) -> Result<&'a [u64]> {
        let changed = || Error::Changed { path: self.path(buffer.place.input).to_owned() };
        self.load(buffer, false, space)?.ok_or_else(changed)
    }
}

/// Memory that one worker reuses for each buffer.
#[derive(Default)]
pub(crate) struct Scratch {
    words: Vec<u64>,
    codec: compress::Codec,
}

fn open_input(path: PathBuf) -> Result<Input> {
    let mut file = File::open(&path).map_err(Error::reading(&path))?;
    if file.metadata().map_err(Error::reading(&path))?.is_file() {
        return Input::file(path, file);
    }
    // A pipe cannot be read twice. A device may never end, so its start must look like a log.
    let mut start = Vec::new();
    let mut limited = std::io::Read::take(&mut file, MAGIC.len() as u64);
    std::io::copy(&mut limited, &mut start).map_err(Error::reading(&path))?;
    Input::spooled(path, |out| {
        out.write_all(&start)?;
        if start == MAGIC || crate::format::xray::recognizes(&start) {
            std::io::copy(&mut file, out)?;
        }
        Ok(())
    })
}

fn is_at_its_path(input: &Input) -> bool {
    use std::os::unix::fs::MetadataExt;
    let Bytes::File(file) = &input.bytes else { return false };
    let identity = |found: std::fs::Metadata| (found.dev(), found.ino());
    file.metadata().map(identity).ok() == input.path.metadata().map(identity).ok()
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
