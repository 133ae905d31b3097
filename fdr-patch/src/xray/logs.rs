//! Lays translated records out as an FDR log in memory, or as a basic log in a file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};

use fdr_core::xray::{self, Buffer, Call};
use fdr_core::{Nanos, Ticks};
use fdr_writer::interface::system;

use super::translate::{self, Origin, XrayLog};

/// Beyond this many buffers of a thread, see [`Buffer::join`].
const SORTED_BUFFERS: usize = 16;

/// The buffers of `xray-fdr`.
pub struct FdrLog {
    buffer_size: usize,
    /// Each thread's buffers, oldest first, and whether the thread has ended.
    threads: BTreeMap<u32, (Vec<Buffer>, bool)>,
}

impl FdrLog {
    pub fn new(buffer_size: usize) -> FdrLog {
        FdrLog { buffer_size, threads: BTreeMap::new() }
    }

    /// A buffer with room for a record and `payload` bytes, unless no buffer would have that.
    fn buffer(&mut self, origin: &Origin, ticks: Ticks, payload: usize) -> &mut Buffer {
        let (buffers, _) = self.threads.entry(origin.number).or_default();
        let room = self.buffer_size.saturating_sub(Buffer::MOST_PER_RECORD + payload);
        let open = buffers.pop_if(|buffer| buffer.extent() <= room);
        let monotonic = Nanos(ticks.0.wrapping_sub(origin.boot));
        buffers.push_mut(open.unwrap_or_else(|| Buffer::new(origin.thread, ticks, monotonic)))
    }

    /// Keeps the newest `count` buffers. As in XRay, a living thread holds on to its last one.
    pub fn trim(&mut self, count: usize) {
        let mut ages = Vec::new();
        for (&number, (buffers, has_ended)) in &self.threads {
            let is_held = |index: usize| !has_ended && index + 1 == buffers.len();
            let age = |(index, buffer): (usize, &Buffer)| (is_held(index), buffer.latest(), number);
            ages.extend(buffers.iter().enumerate().map(age));
        }
        ages.sort_unstable();
        let mut dropped = BTreeMap::<u32, usize>::new();
        for (_, _, number) in &ages[..ages.len().saturating_sub(count)] {
            *dropped.entry(*number).or_default() += 1;
        }
        for (number, (buffers, _)) in &mut self.threads {
            buffers.drain(..dropped.get(number).copied().unwrap_or(0));
        }
    }

    fn buffers(&mut self) -> impl Iterator<Item = &mut Buffer> {
        self.threads.values_mut().flat_map(|(buffers, _)| buffers)
    }

    pub fn header(&mut self) -> [u8; xray::HEADER_LEN] {
        let largest = self.buffers().map(|buffer| buffer.extent()).max().unwrap_or(0);
        xray::fdr_header(translate::rate(), largest.max(self.buffer_size) as u64)
    }

    /// The header, then each buffer.
    pub fn pieces(&mut self) -> Vec<Vec<u8>> {
        let header = self.header().to_vec();
        std::iter::once(header)
            .chain(self.buffers().map(|buffer| buffer.bytes().to_vec()))
            .collect()
    }

    /// Makes the log one that `llvm-xray` reads in order.
    pub fn join_long_threads(&mut self) {
        for (buffers, _) in self.threads.values_mut() {
            if buffers.len() > SORTED_BUFFERS {
                for later in buffers.split_off(1) {
                    buffers[0].join(&later);
                }
            }
        }
    }

    pub fn write_buffers(&mut self, file: &mut File) -> io::Result<()> {
        for buffer in self.buffers() {
            file.write_all(buffer.bytes())?;
        }
        Ok(())
    }
}

impl XrayLog for FdrLog {
    fn call(&mut self, origin: &Origin, call: &Call) -> io::Result<()> {
        // Cut to fit, the id would name another function.
        if call.function <= xray::MAX_FDR_FUNCTION {
            self.buffer(origin, call.ticks, 0).call(call);
        }
        Ok(())
    }

    fn event(&mut self, origin: &Origin, ticks: Ticks, kind: Option<u16>, payload: &[u8]) {
        if !payload.is_empty() {
            self.buffer(origin, ticks, payload.len()).event(ticks, kind, payload);
        }
    }

    fn thread_ended(&mut self, origin: &Origin) {
        self.threads.entry(origin.number).or_default().1 = true;
    }
}

/// The records of `xray-basic`. Each write is of whole calls, so processes can share the file.
pub struct BasicLog<'a> {
    file: &'a mut File,
    unwritten: Vec<u8>,
}

impl<'a> BasicLog<'a> {
    pub fn new(file: &'a mut File) -> Self {
        BasicLog { file, unwritten: Vec::new() }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.file.write_all(self.unwritten.drain(..).as_slice())
    }
}

impl XrayLog for BasicLog<'_> {
    fn call(&mut self, origin: &Origin, call: &Call) -> io::Result<()> {
        call.write_basic(origin.thread, &mut self.unwritten);
        if self.unwritten.len() < 256 << 10 { Ok(()) } else { self.flush() }
    }

    fn overwritten(&mut self, events: u64) {
        if events > 0 {
            system::warn(
                "the XRay log lacks the events that fdr's ring overwrote; use stream mode",
            );
        }
    }
}
