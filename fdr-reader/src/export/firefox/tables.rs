//! Writes one thread of a Firefox profile, as tables of columns.

use std::fmt::Display;
use std::io::{self, Write};

use fdr_core::Nanos;
use serde_json::json;

use crate::export::timeline::{Identity, json};

/// A row of the stack table, or `None` for the empty stack.
pub(super) type Stack = Option<u32>;

pub(super) struct Marker {
    pub name: usize,
    pub start: Nanos,
    pub end: Option<Nanos>,
    /// As JSON.
    pub data: String,
}

/// One thread. String, function and frame number `n` all stand for `names[n]`.
#[derive(Default)]
pub(super) struct Tables {
    pub names: Vec<String>,
    /// Each stack's callers and its innermost frame.
    pub stacks: Vec<(Stack, u32)>,
    /// Each sample's stack and length. They follow each other from `first` without a gap.
    pub samples: Vec<(Stack, Nanos)>,
    pub first: Nanos,
    pub markers: Vec<Marker>,
}

impl Tables {
    pub fn write(mut self, identity: &Identity, out: &mut dyn Write) -> io::Result<()> {
        // The stack chart draws a sample up to the next one.
        self.samples.push((None, Nanos(0)));
        let front = json(json!({
            "name": identity.name,
            "processName": identity.process_name,
            "processType": "default",
            "pid": identity.pid.to_string(),
            "tid": identity.tid,
            "isMainThread": identity.pid == identity.tid,
            "processStartupTime": 0,
            "processShutdownTime": null,
            "registerTime": self.first.0 as f64 / 1e6,
            "unregisterTime": null,
            "pausedRanges": [],
            "resourceTable": { "length": 0, "lib": [], "name": [], "host": [], "type": [] },
            "nativeSymbols":
                { "length": 0, "libIndex": [], "address": [], "name": [], "functionSize": [] },
            "stringArray": self.names,
        }));
        out.write_all(&front.as_bytes()[..front.len() - 1])?;
        self.write_stacks(out)?;
        self.write_samples(out)?;
        self.write_markers(out)?;
        out.write_all(b"}")
    }

    fn write_stacks(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut table = Table::begin(out, "funcTable", self.names.len())?;
        table.column("name", 0..self.names.len())?;
        table.constant(&["isJS", "relevantForJS"], "false")?;
        table.constant(&["resource"], "-1")?;
        table.constant(&["fileName", "lineNumber", "columnNumber"], "null")?;
        let mut table = table.next("frameTable", self.names.len())?;
        table.column("func", 0..self.names.len())?;
        table.constant(&["address"], "-1")?;
        table.constant(&["category"], "1")?;
        table.constant(&["subcategory", "inlineDepth", "innerWindowID"], "0")?;
        table.constant(&["nativeSymbol", "line", "column"], "null")?;
        let mut table = table.next("stackTable", self.stacks.len())?;
        table.column("prefix", self.stacks.iter().map(|stack| or_null(stack.0)))?;
        table.column("frame", self.stacks.iter().map(|stack| stack.1))?;
        out.write_all(b"}")
    }

    fn write_samples(&self, out: &mut dyn Write) -> io::Result<()> {
        let samples = || self.samples.iter().copied();
        let starts = samples().scan(self.first.0, |now, (_, length)| {
            let start = Nanos(*now);
            *now += length.0;
            Some(millis(start))
        });
        let weight =
            |(stack, length): (Stack, Nanos)| if stack.is_some() { length } else { Nanos(0) };
        let mut table = Table::begin(out, "samples", self.samples.len())?;
        table.column("stack", samples().map(|sample| or_null(sample.0)))?;
        table.column("time", starts)?;
        table.column("weight", samples().map(weight).map(millis))?;
        out.write_all(br#","weightType":"tracing-ms"}"#)
    }

    fn write_markers(&self, out: &mut dyn Write) -> io::Result<()> {
        let markers = || self.markers.iter();
        let mut table = Table::begin(out, "markers", self.markers.len())?;
        table.column("name", markers().map(|marker| marker.name))?;
        table.column("startTime", markers().map(|marker| millis(marker.start)))?;
        table.column("endTime", markers().map(|marker| or_null(marker.end.map(millis))))?;
        // Phase 0 is an instant, and 1 an interval.
        table.column("phase", markers().map(|marker| u8::from(marker.end.is_some())))?;
        table.column("data", markers().map(|marker| &marker.data))?;
        table.constant(&["category"], "0")?;
        out.write_all(b"}")
    }
}

fn millis(Nanos(nanos): Nanos) -> impl Display {
    std::fmt::from_fn(move |f| write!(f, "{nanos}e-6"))
}

fn or_null(value: Option<impl Display>) -> impl Display {
    std::fmt::from_fn(move |f| match &value {
        Some(value) => value.fmt(f),
        None => f.write_str("null"),
    })
}

/// A JSON object of arrays of one length. Whoever writes its last column closes it.
struct Table<'a> {
    out: &'a mut dyn Write,
    len: usize,
}

impl<'a> Table<'a> {
    fn begin(out: &'a mut dyn Write, name: &str, len: usize) -> io::Result<Self> {
        write!(out, ",\n\"{name}\":{{\"length\":{len}")?;
        Ok(Table { out, len })
    }

    fn next(self, name: &str, len: usize) -> io::Result<Self> {
        self.out.write_all(b"}")?;
        Self::begin(self.out, name, len)
    }

    fn column(&mut self, name: &str, values: impl Iterator<Item: Display>) -> io::Result<()> {
        write!(self.out, ",\"{name}\":[")?;
        for (index, value) in values.enumerate() {
            write!(self.out, "{}{value}", if index == 0 { "" } else { "," })?;
        }
        self.out.write_all(b"]")
    }

    fn constant(&mut self, names: &[&str], value: &str) -> io::Result<()> {
        for name in names {
            self.column(name, std::iter::repeat_n(value, self.len))?;
        }
        Ok(())
    }
}
