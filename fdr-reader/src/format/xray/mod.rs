//! Reads XRay's logs, by turning them into closed fdr logs.
//!
//! `fdr_mode` and `basic_mode` decode the two formats into [`Record`]s, `map` knows the functions,
//! and `rewrite` writes the result to a temporary file, which is then read as any log is. It has no
//! stack pointers, so exits match by function alone, and no counters, so calls are counted from the
//! records. Memory grows with threads, functions and buffers, not with events.

mod basic_mode;
mod fdr_mode;
pub(crate) mod layout;
mod map;
mod rewrite;
mod yaml;

use std::io::{BufWriter, Write};

use fdr_core::record::CallKind;
use layout::FileHeader;
use map::Functions;
use rewrite::Rewriter;

use crate::format::native::Input;
use crate::{Caveat, Error, Options, Result};

/// What a thread did, at a time in XRay's ticks.
#[derive(Clone, Copy, Debug)]
enum Record<'a> {
    Call {
        time: u64,
        id: u32,
        kind: CallKind,
    },
    /// It belongs to the entry before it.
    Argument(u64),
    Event {
        time: u64,
        kind: Option<u32>,
        bytes: &'a [u8],
        is_cut: bool,
    },
}

/// A process id, or 0 in the versions that have none, and a thread id.
type ThreadKey = (u32, u32);

/// Whether a file that starts so has the version and the type of an XRay log.
pub(crate) fn recognizes(start: &[u8]) -> bool {
    matches!(start, [1..=5, 0, 1, 0, ..] | [1..=3, 0, 0, 0, ..])
}

/// Gives the log as an fdr log, and adds what the user must know to `caveats`.
pub(crate) fn decode(input: &Input, options: &Options, caveats: &mut Vec<Caveat>) -> Result<Input> {
    if input.len < size_of::<FileHeader>() as u64 {
        let found = "it starts as an XRay log and ends inside its header";
        return Err(Error::NotALog { path: input.path.clone(), found });
    }
    let header: FileHeader = input.padded(0)?;
    let functions = Functions::load(options.instr_map.as_deref())?;
    Input::spooled(input.path.clone(), |out| {
        let mut out = BufWriter::new(out);
        let begin = |origin| Rewriter::new(input, &header, functions, origin, &mut out);
        let rewriter = match header.kind.get() {
            FileHeader::FDR => fdr_mode::read(input, &header, options, begin)?,
            _ => basic_mode::read(input, &header, options, begin)?,
        };
        caveats.extend(rewriter.finish()?);
        Ok(out.flush()?)
    })
}

/// Reads a range of a input from front to back, through a window of bounded size.
struct Cursor<'a> {
    input: &'a Input,
    offset: u64,
    end: u64,
    window: Vec<u8>,
    window_start: u64,
    read_ahead: usize,
}

impl<'a> Cursor<'a> {
    /// A cursor over all that follows the file's header.
    fn new(input: &'a Input, read_ahead: usize) -> Self {
        let (offset, end) = (size_of::<FileHeader>() as u64, input.len);
        Cursor { input, offset, end, window: Vec::new(), window_start: 0, read_ahead }
    }

    fn left(&self) -> u64 {
        self.end.saturating_sub(self.offset)
    }

    /// The next `len` bytes, or `None` if the range ends before them.
    #[inline]
    fn peek(&mut self, len: usize) -> Result<Option<&[u8]>> {
        if self.left() < len as u64 {
            return Ok(None);
        }
        let window_end = self.window_start + self.window.len() as u64;
        if self.offset < self.window_start || self.offset + len as u64 > window_end {
            self.window.resize(self.left().min(len.max(self.read_ahead) as u64) as usize, 0);
            self.input.read(self.offset, &mut self.window)?;
            self.window_start = self.offset;
        }
        Ok(Some(&self.window[(self.offset - self.window_start) as usize..][..len]))
    }

    #[inline]
    fn take<const N: usize>(&mut self) -> Result<Option<[u8; N]>> {
        let bytes = self.peek(N)?.and_then(|bytes| bytes.first_chunk().copied());
        self.offset += bytes.map_or(0, |_| N as u64);
        Ok(bytes)
    }
}

/// The little-endian number in `len` bytes at `at`.
#[inline]
fn field(record: &[u8], at: usize, len: usize) -> u64 {
    u64::from_le_bytes(fdr_core::nul_padded(&record[at..at + len]))
}

fn call_kind(action: u8) -> Option<CallKind> {
    match action {
        layout::ENTER | layout::ENTER_WITH_ARGUMENT => Some(CallKind::Entry),
        layout::EXIT => Some(CallKind::Exit),
        layout::TAIL_EXIT => Some(CallKind::Tail),
        _ => None,
    }
}
