//! Writes closed logs from events that are already known: for converters, tests and benchmarks.
//!
//! ```
//! use fdr_core::record::CallKind;
//! use fdr_core::{FunctionId, TickRate, Ticks};
//! use fdr_reader::write::{self, FunctionEntry, LogWriter, ObjectEntry, ThreadWriter};
//!
//! let header = write::header([1; 16], TickRate::per_second(1_000_000_000));
//! let mut log = LogWriter::new(Vec::new(), header)?;
//! log.object(&ObjectEntry::default(), &[FunctionEntry::named("main")])?;
//! let mut thread = ThreadWriter::new(Default::default());
//! thread.call(&mut log, CallKind::Entry, FunctionId(1), Ticks(100), 0)?;
//! thread.call(&mut log, CallKind::Exit, FunctionId(1), Ticks(500), 0)?;
//! thread.flush(&mut log)?;
//!
//! let log = fdr_reader::Log::from_bytes(log.finish()?, &Default::default())?;
//! assert_eq!(log.profile()?.total.0, 400);
//! # Ok::<(), fdr_reader::Error>(())
//! ```

use std::io::{self, Write};

use fdr_core::block::{self, BlockHeader, BlockKind};
use fdr_core::buffer::{BufferHeader, Cursor, MAX_SLOT_SIZE, MIN_SLOT_SIZE, NewBuffer};
use fdr_core::header::{Header, MAGIC, Mode, Totals, VERSION};
use fdr_core::record::{self, CallKind, MAX_ARGUMENTS, MAX_PAYLOAD, MetaKind, STACK_WINDOW, Word};
use fdr_core::table::{self, Span};
use fdr_core::{FunctionId, TickRate, Ticks};
use zerocopy::{FromZeros, IntoBytes};

use super::native::Codec;
use crate::model::Argument;

/// The header of a whole `stream` recording that began at tick 0. Its other fields may be set freely.
pub fn header(recording_id: [u8; 16], rate: TickRate) -> Header {
    Header {
        magic: MAGIC,
        version: VERSION.into(),
        mode: Mode::Stream as u8,
        ticks_per_second: rate.ticks_per_second().into(),
        window_end: u64::MAX.into(),
        recording_id,
        ..Header::new_zeroed()
    }
}

/// An Object block, as `formats.md` describes it. The default has hooks, and ids from 1.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the fields are those of `fdr_core::table::Object`")]
pub struct ObjectEntry<'a> {
    pub first_function: FunctionId,
    pub kind: u32,
    pub path: &'a [u8],
    pub build_id: &'a [u8],
    pub file_size: u64,
    pub modified: u64,
}

impl Default for ObjectEntry<'_> {
    fn default() -> Self {
        ObjectEntry {
            first_function: FunctionId(1),
            kind: table::Object::HOOKS,
            path: b"",
            build_id: b"",
            file_size: 0,
            modified: 0,
        }
    }
}

/// One function of an Object block.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "the fields are those of `fdr_core::table::Function`")]
pub struct FunctionEntry<'a> {
    pub address: u64,
    pub name: &'a str,
    pub file: &'a str,
    pub arguments: &'a str,
    pub line: u32,
    pub flags: u32,
}

impl<'a> FunctionEntry<'a> {
    /// A function with only a symbol.
    pub fn named(name: &'a str) -> Self {
        FunctionEntry { name, ..Self::default() }
    }
}

/// Writes one closed recording. Blocks may come in any order.
pub struct LogWriter<W> {
    out: W,
    totals: Totals,
    buffers: u64,
}

impl<W: Write> LogWriter<W> {
    /// Writes the header.
    pub fn new(mut out: W, mut header: Header) -> io::Result<Self> {
        header.len.set(size_of::<Header>() as u32);
        header.close();
        out.write_all(header.as_bytes())?;
        Ok(LogWriter { out, totals: header.totals, buffers: 0 })
    }

    /// Writes a table block whose body is these pieces, together under 4 GiB.
    pub fn table(&mut self, kind: BlockKind, pieces: &[&[u8]]) -> io::Result<()> {
        if pieces.iter().map(|piece| piece.len()).sum::<usize>() > u32::MAX as usize - 32 {
            return Err(io::Error::other("a table block cannot hold 4 GiB"));
        }
        self.out.write_all(&block::sealed(kind, pieces))
    }

    /// Writes a Program block.
    pub fn program(&mut self, number: u32, pid: u32, path: &[u8]) -> io::Result<()> {
        let span = span_after::<table::Program>(path);
        let program = table::Program { number: number.into(), pid: pid.into(), path: span };
        self.table(BlockKind::PROGRAM, &[program.as_bytes(), path])
    }

    /// Writes a Notice block, which becomes a caveat of the log.
    pub fn notice(&mut self, text: &str) -> io::Result<()> {
        let notice = table::Notice { text: span_after::<table::Notice>(text.as_bytes()) };
        self.table(BlockKind::NOTICE, &[notice.as_bytes(), text.as_bytes()])
    }

    /// Writes a Counters block with the calls of each function, from id 1.
    pub fn counters(&mut self, calls: &[u64]) -> io::Result<()> {
        let calls: Vec<_> = calls.iter().map(|count| count.to_le()).collect();
        self.table(BlockKind::COUNTERS, &[&[0; 16], calls.as_bytes()])
    }

    /// Writes an Object block.
    pub fn object(
        &mut self,
        object: &ObjectEntry<'_>,
        functions: &[FunctionEntry<'_>],
    ) -> io::Result<()> {
        let mut body = vec![0; size_of::<table::Object>()];
        let mut entries = Vec::with_capacity(functions.len());
        for function in functions {
            entries.push(table::Function {
                address: function.address.into(),
                name: Span::append(&mut body, function.name.as_bytes()),
                file: Span::append(&mut body, function.file.as_bytes()),
                arguments: Span::append(&mut body, function.arguments.as_bytes()),
                line: function.line.into(),
                flags: function.flags.into(),
            });
        }
        let front = table::Object {
            first_function: object.first_function.0.into(),
            kind: object.kind.into(),
            functions: Span::append(&mut body, entries.as_bytes()),
            path: Span::append(&mut body, object.path),
            build_id: Span::append(&mut body, object.build_id),
            file_size: object.file_size.into(),
            modified: object.modified.into(),
        };
        self.table(BlockKind::OBJECT, &[front.as_bytes(), &body[size_of::<table::Object>()..]])
    }

    /// Writes `count` sealed buffers.
    pub(crate) fn buffers(&mut self, blocks: &[u8], count: usize) -> io::Result<()> {
        self.buffers += count as u64;
        self.out.write_all(blocks)
    }

    /// Writes the End block and gives the output back.
    pub fn finish(mut self) -> io::Result<W> {
        let end = table::End { totals: self.totals, buffers: self.buffers.into() };
        self.table(BlockKind::END, &[end.as_bytes()])?;
        Ok(self.out)
    }
}

/// The span of `bytes` where they follow a `T`.
fn span_after<T>(bytes: &[u8]) -> Span {
    Span { offset: (size_of::<T>() as u32).into(), len: (bytes.len() as u32).into() }
}

/// Gathers one thread's records, in order of time, into buffers. It must be flushed at the end.
pub struct ThreadWriter {
    start: NewBuffer,
    records: Vec<u64>,
    events: u32,
    capacity: usize,
    time_high: u64,
    stack_base: u64,
}

impl ThreadWriter {
    /// For the thread that `start` describes: its number, first sequence number, ids and name.
    pub fn new(start: NewBuffer) -> Self {
        ThreadWriter {
            start,
            records: Vec::new(),
            events: 0,
            capacity: 64 << 10,
            time_high: 0,
            stack_base: 0,
        }
    }

    /// Starts a new buffer after about this many bytes, from 4 KiB to 512 KiB, and not 64 KiB.
    pub fn with_capacity(self, bytes: usize) -> Self {
        ThreadWriter { capacity: bytes.clamp(MIN_SLOT_SIZE, MAX_SLOT_SIZE / 2), ..self }
    }

    #[inline]
    fn push(&mut self, word: Word) {
        self.records.push(word.bits().to_le());
    }

    /// Makes room for a record at `ticks`.
    fn begin(&mut self, log: &mut LogWriter<impl Write>, ticks: Ticks) -> io::Result<()> {
        if size_of::<BufferHeader>() + 8 * self.records.len() >= self.capacity {
            self.flush(log)?;
        }
        if self.records.is_empty() {
            self.start.ticks.set(ticks.0);
            self.start.stack_base.set(self.stack_base);
            self.time_high = ticks.0 >> 32;
        }
        Ok(())
    }

    /// Adds an entry or an exit. The two low bits of `ticks` are dropped. A `stack` of 0 is unknown.
    pub fn call(
        &mut self,
        log: &mut LogWriter<impl Write>,
        kind: CallKind,
        function: FunctionId,
        ticks: Ticks,
        stack: u64,
    ) -> io::Result<()> {
        if function > FunctionId::MAX {
            return Err(io::Error::other("a function id must fit in 22 bits"));
        }
        self.begin(log, ticks)?;
        if ticks.0 >> 32 != self.time_high {
            self.time_high = ticks.0 >> 32;
            self.push(Word::timestamp(ticks));
        }
        if stack.wrapping_sub(self.stack_base) >= STACK_WINDOW {
            self.stack_base = record::stack_base_for(stack);
            self.push(Word::stack(self.stack_base));
        }
        self.push(Word::call(kind, function, ticks, stack - self.stack_base));
        self.events += 1;
        Ok(())
    }

    /// Adds a metadata record to the buffer of the last call or event. A payload past 16 KiB is cut.
    pub fn metadata(&mut self, kind: MetaKind, value: u64, payload: &[u8]) {
        let payload = &payload[..payload.len().min(MAX_PAYLOAD)];
        self.push(Word::meta(kind, payload.len(), value));
        let words = payload.chunks(8).map(|chunk| u64::from_ne_bytes(fdr_core::nul_padded(chunk)));
        self.records.extend(words);
    }

    /// Adds the first eight arguments of the entry just added.
    pub fn arguments(&mut self, arguments: &[Argument]) {
        let mut types = 0;
        let mut payload = Vec::new();
        for (index, argument) in arguments.iter().take(MAX_ARGUMENTS).enumerate() {
            let (kind, bits) = argument.encoded();
            types |= (kind as u64) << (2 * index);
            payload.extend(bits.to_le_bytes());
        }
        self.metadata(MetaKind::ARGUMENTS, types, &payload);
    }

    /// Adds a custom event, typed if it has a `kind`.
    pub fn event(
        &mut self,
        log: &mut LogWriter<impl Write>,
        ticks: Ticks,
        kind: Option<u32>,
        bytes: &[u8],
    ) -> io::Result<()> {
        self.begin(log, ticks)?;
        let payload = [&ticks.0.to_le_bytes(), bytes].concat();
        self.metadata(MetaKind::EVENT, kind.map_or(0, |kind| u64::from(kind) + 1), &payload);
        self.events += 1;
        Ok(())
    }

    /// Writes the buffer, if it has records.
    pub fn flush(&mut self, log: &mut LogWriter<impl Write>) -> io::Result<()> {
        if self.records.is_empty() {
            return Ok(());
        }
        let len = size_of::<BufferHeader>() + 8 * self.records.len();
        if len > MAX_SLOT_SIZE {
            return Err(io::Error::other("one call's metadata does not fit in a buffer"));
        }
        let mut block = BlockHeader::new(BlockKind::BUFFER, len as u32);
        block.overhead.set(len as u32 - 8 * self.events);
        let word = Word::meta(MetaKind::NEW_BUFFER, size_of::<NewBuffer>(), 0);
        let header = BufferHeader { block, cursor: Cursor::default(), word, start: self.start };
        let front: [u64; size_of::<BufferHeader>() / 8] = zerocopy::transmute!(header);
        self.records.splice(..0, front);
        let mut sealed = Vec::with_capacity(len);
        Codec::default().seal(&self.records, false, &mut sealed)?;
        self.records.clear();
        self.events = 0;
        self.skip(1);
        log.buffers(&sealed, 1)
    }

    /// Flushes, and frees the buffer's memory.
    pub(crate) fn release(&mut self, log: &mut LogWriter<impl Write>) -> io::Result<()> {
        self.flush(log)?;
        self.records.shrink_to_fit();
        Ok(())
    }

    /// Leaves out sequence numbers, which tells readers that records are missing. Flush first.
    pub fn skip(&mut self, buffers: u32) {
        self.start.sequence.set(self.start.sequence.get().wrapping_add(buffers));
    }
}
