//! Builds logs from short scripts, with a clock of one tick to the nanosecond.

use std::collections::BTreeMap;

use fdr_core::block::BlockKind;
use fdr_core::buffer::NewBuffer;
use fdr_core::header::Header;
use fdr_core::record::CallKind;
use fdr_core::{FunctionId, TickRate, Ticks, table};
use fdr_reader::write::{self, FunctionEntry, LogWriter, ObjectEntry, ThreadWriter};
use fdr_reader::{FunctionProfile, Log, Options, Step, export};
use zerocopy::IntoBytes;

/// Where a script's stack starts.
pub const STACK: u64 = 0x7ffc_0000_0000;

/// The process that a script's threads are in.
pub const PID: u32 = 100;

/// A recording of one thread. Functions get their ids as they are first named.
pub struct Script {
    pub log: LogWriter<Vec<u8>>,
    pub thread: ThreadWriter,
    pub kind: u32,
    pub build_id: &'static [u8],
    pub flags: BTreeMap<&'static str, u32>,
    pub time: u64,
    names: Vec<String>,
    counts: Vec<u64>,
}

pub fn header(id: u8) -> Header {
    write::header([id; 16], TickRate::per_second(1_000_000_000))
}

pub fn thread(number: u32, name: &str) -> ThreadWriter {
    let (thread, tid, name) =
        (number.into(), (100 + number).into(), fdr_core::nul_padded(name.as_bytes()));
    let start = NewBuffer { thread, tid, name, pid: PID.into(), ..NewBuffer::default() };
    ThreadWriter::new(start).with_capacity(4096)
}

impl Script {
    pub fn new() -> Self {
        Self::with(header(1))
    }

    pub fn with(header: Header) -> Self {
        Script {
            log: LogWriter::new(Vec::new(), header).unwrap(),
            thread: thread(0, "main"),
            kind: table::Object::SLEDS,
            build_id: b"build",
            flags: BTreeMap::new(),
            time: 0,
            names: Vec::new(),
            counts: Vec::new(),
        }
    }

    pub fn id(&mut self, name: &str) -> FunctionId {
        let index = self.names.iter().position(|known| known == name).unwrap_or_else(|| {
            self.names.push(name.into());
            self.counts.push(0);
            self.names.len() - 1
        });
        FunctionId(index as u32 + 1)
    }

    /// Adds a record 100 ns after the last, `below` bytes down the stack.
    pub fn record(&mut self, kind: CallKind, name: &str, below: i64) {
        let id = self.id(name);
        self.counts[id.0 as usize - 1] += u64::from(kind == CallKind::Entry);
        self.time += 100;
        let stack = STACK.wrapping_add_signed(-below);
        self.thread.call(&mut self.log, kind, id, Ticks(self.time), stack).unwrap();
    }

    /// Adds words such as `+main@0` (entry), `-main@0` (return) and `^main@0` (tail exit).
    pub fn run(&mut self, script: &str) -> &mut Self {
        for word in script.split_whitespace() {
            let (name, below) = word[1..].split_once('@').unwrap();
            let kind = match &word[..1] {
                "+" => CallKind::Entry,
                "-" => CallKind::Exit,
                _ => CallKind::Tail,
            };
            self.record(kind, name, below.parse().unwrap());
        }
        self
    }

    /// Turns a function on or off in a process, between the last record and the next.
    pub fn switch(&mut self, pid: u32, name: &'static str, on: bool) -> &mut Self {
        self.flags.insert(name, table::Function::INEXACT);
        let switch = table::Switch {
            ticks: (self.time + 52).into(),
            pid: pid.into(),
            on: on.into(),
            functions: table::Span { offset: 24.into(), len: 4.into() },
            ..Default::default()
        };
        let id = self.id(name).0.to_le_bytes();
        self.log.table(BlockKind::SWITCH, &[switch.as_bytes(), &id]).unwrap();
        self
    }

    pub fn flush(&mut self) {
        self.thread.flush(&mut self.log).unwrap();
    }

    pub fn bytes(mut self) -> Vec<u8> {
        self.flush();
        let entry = |name| FunctionEntry {
            flags: self.flags.get(name).copied().unwrap_or(0),
            ..FunctionEntry::named(name)
        };
        let entries: Vec<_> = self.names.iter().map(|name| entry(name.as_str())).collect();
        let object =
            ObjectEntry { kind: self.kind, build_id: self.build_id, ..ObjectEntry::default() };
        self.log.object(&object, &entries).unwrap();
        self.log.counters(&self.counts).unwrap();
        self.log.finish().unwrap()
    }

    pub fn open(self) -> Log {
        open(self.bytes())
    }
}

pub fn open(bytes: Vec<u8>) -> Log {
    Log::from_bytes(bytes, &Options::default()).unwrap()
}

pub fn log_of(script: &str) -> Log {
    let mut log = Script::new();
    log.run(script);
    log.open()
}

/// The folded stacks, sorted.
pub fn folded(log: &Log) -> Vec<String> {
    let mut text = Vec::new();
    export::folded(log, &mut text).unwrap();
    let mut lines: Vec<_> = String::from_utf8(text).unwrap().lines().map(String::from).collect();
    lines.sort();
    lines
}

/// Each call as `callers;name duration ending`, with `?` before an inferred one, in order of ending.
pub fn calls(log: &Log) -> Vec<String> {
    let mut calls = Vec::new();
    let walked = log.walk(|_, step| {
        if let Step::Call(call) = step {
            let frames = call.callers.iter().chain([call.frame]);
            let stack =
                frames.map(|frame| log.label(frame.function())).collect::<Vec<_>>().join(";");
            let mark = if call.frame.is_inferred() { "?" } else { "" };
            calls.push(format!("{mark}{stack} {} {}", call.duration().0, call.ending.name()));
        }
        Ok(())
    });
    walked.unwrap();
    calls
}

pub fn row(log: &Log, name: &str) -> FunctionProfile {
    let rows = log.profile().unwrap().functions;
    rows.into_iter().find(|row| log.label(row.function) == name).unwrap()
}
