//! Parquet: a row for each call, written a row group at a time.
//!
//! It uses only what old readers know. Spark reads zstd only from 3.2, and delta encodings from 3.3.

use std::io::{self, Write};

use fdr_core::Nanos;
use parquet::basic::{Compression, GzipLevel};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;

use super::timeline;
use crate::error::Result;
use crate::log::Log;
use crate::model::{Caveat, Ending, FunctionIndex, Thread, Timing};
use crate::query::walk::Step;
use crate::text;

/// Times are plain integers, since Spark refuses timestamps in nanoseconds.
const SCHEMA: &str = "message call {
    required binary host (STRING);
    required binary recording (STRING);
    required binary program (STRING);
    required int64 process;
    required int64 thread;
    required binary thread_name (STRING);
    required binary function (STRING);
    optional binary parent (STRING);
    required int32 depth;
    required int64 start_ns;
    required int64 duration_ns;
    required int64 self_ns;
    required binary ending (STRING);
    required boolean exact;
    required boolean counted;
    optional int64 task;
    optional binary arguments (STRING);
    required binary timing (STRING);

}";

/// The memory that a row group may take before it is written.
const GROUP_BYTES: usize = 32 << 20;
/// How many values go to the encoder at once.
const BATCH: usize = 4096;

struct Row {
    thread: u32,
    function: FunctionIndex,
    parent: Option<FunctionIndex>,
    depth: u32,
    start: Nanos,
    duration: Nanos,
    self_time: Nanos,
    ending: Ending,
    exact: bool,
    counted: bool,
    task: Option<u64>,
    arguments: Option<Box<str>>,
}

/// Writes a table with a row for each call or poll, for DuckDB, Spark or Trino.
///
/// The columns are `host`, `recording`, `program`, `process`, `thread`, `thread_name`, `function`,
/// `parent`, `depth`, `start_ns` (since 1970), `duration_ns`, `self_ns`, `ending`, `exact`, `counted`,
/// `task`, `arguments` and `timing`. Needs the `parquet` feature.
pub fn parquet(log: &Log, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    log.need_times()?;
    let mut file = open(log).map_err(io::Error::other)?;
    let mut rows = Vec::new();
    let mut bytes = 0;
    log.walk(|thread, step| {
        let Step::Call(call) = step else { return Ok(()) };
        let arguments = timeline::json_object(
            timeline::arguments(log, call.frame).chain(timeline::result(call.frame)),
        );
        let arguments = (!arguments.is_empty()).then(|| Box::from(timeline::json(arguments)));
        bytes += size_of::<Row>() + arguments.as_deref().map_or(0, str::len);
        rows.push(Row {
            thread: thread.index as u32,
            function: call.frame.function(),
            parent: call.callers.last().map(|frame| frame.function()),
            depth: call.callers.len() as u32,
            start: call.frame.start(),
            duration: call.duration(),
            self_time: call.self_time,
            ending: call.ending,
            exact: call.is_exact() && !call.frame.includes_tail_call(),
            counted: call.frame.is_counted(),
            task: call.frame.poll().map(|poll| poll.task),
            arguments,
        });
        if bytes >= GROUP_BYTES {
            write_group(log, &rows, &mut file).map_err(io::Error::other)?;
            out.write_all(&std::mem::take(file.inner_mut()))?;
            rows.clear();
            bytes = 0;
        }
        Ok(())
    })?;
    if !rows.is_empty() {
        write_group(log, &rows, &mut file).map_err(io::Error::other)?;
    }
    out.write_all(&file.into_inner().map_err(io::Error::other)?)?;
    Ok(Vec::new())
}

/// A file that writes to memory, from where the caller drains it. It counts its own offsets.
fn open(log: &Log) -> Result<SerializedFileWriter<Vec<u8>>, ParquetError> {
    let caveats: Vec<_> = log.caveats().iter().map(|caveat| &*caveat.message).collect();
    let caveats = KeyValue::new("fdr.caveats".into(), timeline::json(caveats));
    let properties = WriterProperties::builder()
        .set_compression(Compression::GZIP(GzipLevel::try_new(1)?))
        // Indexes of pages would stay in memory until the end of the file.
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_column_dictionary_enabled("start_ns".into(), false)
        .set_key_value_metadata(Some(vec![caveats]))
        .build();
    let schema = parse_message_type(SCHEMA)?;
    SerializedFileWriter::new(Vec::new(), schema.into(), properties.into())
}

fn write_group(
    log: &Log,
    rows: &[Row],
    file: &mut SerializedFileWriter<Vec<u8>>,
) -> Result<(), ParquetError> {
    let mut group = Group { writer: file.next_row_group()?, rows };
    let thread = |row: &Row| &log.threads()[row.thread as usize];
    let recording = |thread: &Thread| text::hex(&log.recordings()[thread.recording].id);
    let of_thread = |group: &mut Group<'_>, text: &dyn Fn(&Thread) -> String| {
        group.strings(|row| Some(row.thread), |at| text(&log.threads()[at as usize]))
    };
    let signed = |value: u64| Some(i64::try_from(value).unwrap_or(i64::MAX));
    let epoch = timeline::epoch(log);
    of_thread(&mut group, &|thread| thread.host.to_string())?;
    of_thread(&mut group, &recording)?;
    of_thread(&mut group, &|thread| thread.program_name().into())?;
    group.column::<Int64Type>(|row| Some(thread(row).pid.into()))?;
    group.column::<Int64Type>(|row| Some(thread(row).tid.into()))?;
    of_thread(&mut group, &|thread| thread.name.clone())?;
    group.strings(|row| Some(row.function), |function| log.label(function).into())?;
    group.strings(|row| row.parent, |function| log.label(function).into())?;
    group.column::<Int32Type>(|row| Some(row.depth as i32))?;
    group.column::<Int64Type>(|row| signed(epoch.saturating_add(row.start.0)))?;
    group.column::<Int64Type>(|row| signed(row.duration.0))?;
    group.column::<Int64Type>(|row| signed(row.self_time.0))?;
    group.strings(|row| Some(row.ending.name()), String::from)?;
    group.column::<BoolType>(|row| Some(row.exact))?;
    group.column::<BoolType>(|row| Some(row.counted))?;
    group.column::<Int64Type>(|row| row.task.and_then(signed))?;
    group.column::<ByteArrayType>(|row| row.arguments.as_deref().map(ByteArray::from))?;
    let timing = |row: &Row| {
        let clock = log.recordings()[thread(row).recording].coarse_clock.as_ref();
        Timing::by(clock, [row.start, Nanos(row.start.0.saturating_add(row.duration.0))])
    };
    group.strings(|row| Some(timing(row).name()), String::from)?;
    group.writer.close()?;
    Ok(())
}

/// Takes the columns of some rows, in the order of the schema.
struct Group<'a> {
    writer: SerializedRowGroupWriter<'a, Vec<u8>>,
    rows: &'a [Row],
}

impl Group<'_> {
    fn column<T: DataType>(
        &mut self,
        mut value: impl FnMut(&Row) -> Option<T::T>,
    ) -> Result<(), ParquetError> {
        let mut column = self.writer.next_column()?.expect("the schema has each column");
        let mut values = Vec::new();
        let mut levels = Vec::new();
        for batch in self.rows.chunks(BATCH) {
            for value in batch.iter().map(&mut value) {
                levels.push(i16::from(value.is_some()));
                values.extend(value);
            }
            column.typed::<T>().write_batch(&values, Some(&levels), None)?;
            values.clear();
            levels.clear();
        }
        column.close()
    }

    /// A column of few distinct strings, each made once from its key.
    fn strings<K: Copy + Eq + std::hash::Hash>(
        &mut self,
        key: impl Fn(&Row) -> Option<K>,
        text: impl Fn(K) -> String,
    ) -> Result<(), ParquetError> {
        let mut made = rustc_hash::FxHashMap::<K, ByteArray>::default();
        self.column::<ByteArrayType>(|row| {
            let key = key(row)?;
            Some(made.entry(key).or_insert_with(|| text(key).into_bytes().into()).clone())
        })
    }
}
