//! pprof's profile: gzipped protobuf with a sample for each distinct stack.
//!
//! Protobuf messages merge when they are concatenated, so the profile is written in small parts.

use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::timeline;
use crate::error::Result;
use crate::log::Log;
use crate::model::{Caveat, FunctionIndex, Time};
use crate::text;

/// The one mapping. It says that names are known, so that pprof looks for no binary.
const MAPPING: u64 = 1;

/// Writes the call tree for `go tool pprof`, with the sample types `calls` and `time`.
///
/// A function's flat time is its self time, and its cumulative time its total.
pub fn pprof(log: &Log, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    let tree = log.widest_call_tree()?;
    let out = BufWriter::new(GzEncoder::new(out, Compression::fast()));
    let mut profile = ProfileWriter { out, strings: 0, next: Profile::default() };
    profile.describe(log, tree.caveat())?;
    let mut written = vec![false; log.functions().len()];
    let mut stack = Vec::new();
    for node in &tree.nodes {
        if !written[node.function.get()] {
            written[node.function.get()] = true;
            profile.function(log, node.function);
        }
        stack.truncate(node.depth);
        stack.push(id(node.function));
        let location_id = stack.iter().rev().copied().collect();
        profile.next.sample =
            Some(Sample { location_id, value: vec![node.calls, node.self_time.0] });
        profile.write()?;
    }
    profile.out.into_inner().map_err(io::Error::from)?.finish()?;
    Ok(Vec::from_iter(tree.caveat().into_iter().chain(tree.tail_caveat())))
}

fn id(function: FunctionIndex) -> u64 {
    function.get() as u64 + 1
}

struct ProfileWriter<W> {
    out: W,
    strings: u64,
    /// What the next write adds.
    next: Profile,
}

impl<W: Write> ProfileWriter<W> {
    /// Adds a string and gives its index. pprof prints strings to a terminal as they are.
    fn string(&mut self, string: &str) -> u64 {
        self.next.string_table.push(text::printable(string).into());
        self.strings += 1;
        self.strings - 1
    }

    fn write(&mut self) -> io::Result<()> {
        self.out.write_all(&std::mem::take(&mut self.next).encode_to_vec())
    }

    fn describe(&mut self, log: &Log, more: Option<Caveat>) -> io::Result<()> {
        self.string("");
        let time = if log.time() == Time::Wall { "time" } else { log.time().name() };
        for (name, unit) in [("calls", "count"), (time, "nanoseconds")] {
            let r#type = self.string(name);
            let unit = self.string(unit);
            self.next.sample_type.push(ValueType { r#type, unit });
            self.next.default_sample_type = r#type;
        }
        let program = log.threads().first().map(|thread| thread.program.to_string_lossy());
        let filename = self.string(&program.unwrap_or_default());
        self.next.mapping = Some(Mapping {
            id: MAPPING,
            filename,
            has_functions: true,
            has_filenames: true,
            has_line_numbers: true,
        });
        for caveat in log.caveats().iter().chain(&more) {
            let comment = self.string(&caveat.message);
            self.next.comment.push(comment);
        }
        self.next.time_nanos = timeline::epoch(log);
        self.next.duration_nanos = log.span().map_or(0, |span| span.end().0 - span.start().0);
        self.write()
    }

    fn function(&mut self, log: &Log, function: FunctionIndex) {
        let id = id(function);
        let label = log.label(function);
        let symbol = log.function(function).symbol();
        let name = self.string(label);
        // pprof shortens a name that equals its symbol, by cutting out all that is in brackets.
        let system_name = if symbol == label { 0 } else { self.string(symbol) };
        let (filename, line) = match log.locations().get(function) {
            Some(at) => (self.string(&at.file), at.line),
            None => (0, 0),
        };
        self.next.function = Some(Function { id, name, system_name, filename, start_line: line });
        let line = Some(Line { function_id: id, line });
        self.next.location = Some(Location { id, mapping_id: MAPPING, line });
    }
}

/// A part of `perftools.profiles.Profile`, with at most one of what is repeated there.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, optional, tag = "2")]
    sample: Option<Sample>,
    #[prost(message, optional, tag = "3")]
    mapping: Option<Mapping>,
    #[prost(message, optional, tag = "4")]
    location: Option<Location>,
    #[prost(message, optional, tag = "5")]
    function: Option<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_nanos: u64,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
    #[prost(uint64, repeated, tag = "13")]
    comment: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    r#type: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    value: Vec<u64>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    filename: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
    #[prost(bool, tag = "8")]
    has_filenames: bool,
    #[prost(bool, tag = "9")]
    has_line_numbers: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, optional, tag = "4")]
    line: Option<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(uint32, tag = "2")]
    line: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "3")]
    system_name: u64,
    #[prost(uint64, tag = "4")]
    filename: u64,
    #[prost(uint32, tag = "5")]
    start_line: u32,
}
