//! Each export, as read by a program that we did not write. `scripts/install-tools` installs those.

use std::collections::BTreeMap;

use fdr_core::buffer::NewBuffer;
use fdr_core::record::{CallKind, MetaKind, TaskEnd};
use fdr_core::{FunctionId, TickRate, Ticks, table};
use fdr_reader::Argument;
use fdr_reader::write::{self, FunctionEntry, LogWriter, ObjectEntry, ThreadWriter};
use serde_json::Value;

use crate::support::{Dir, Output, Report, run};

const NAMES: [&str; 6] =
    ["main", "</script>", "=1+1", "say \"hi\"; it's \\", "\u{1b}[31mred", "fetch<T>"];
const FETCH: FunctionId = FunctionId(6);

/// A recording of two threads, with the same ids on every host. Each calls every name, with arguments
/// and events, and polls an async function. The tasks overlap, and `main` stays open.
fn awkward_log(host: &str) -> Vec<u8> {
    let id = fdr_core::nul_padded(host.as_bytes());
    let mut header = write::header(id, TickRate::per_second(1_000_000_000));
    header.host = fdr_core::nul_padded(host.as_bytes());
    let mut log = LogWriter::new(Vec::new(), header).unwrap();
    let mut functions =
        NAMES.map(|name| FunctionEntry { arguments: "n,c,big", ..FunctionEntry::named(name) });
    functions[5].flags = table::Function::ASYNC;
    log.object(&ObjectEntry { kind: table::Object::MACRO, ..Default::default() }, &functions)
        .unwrap();
    log.program(0, 70, b"/bin/app").unwrap();
    log.counters(&[2; 6]).unwrap();
    for number in 0..2u32 {
        let (tid, name) = ((70 + number).into(), fdr_core::nul_padded(b"\"w\"\n"));
        let start =
            NewBuffer { thread: number.into(), pid: 70.into(), tid, name, ..Default::default() };
        let mut thread = ThreadWriter::new(start);
        let at = |time: u64| Ticks(time + 40 * u64::from(number));
        thread.call(&mut log, CallKind::Entry, FunctionId(1), at(1000), 0).unwrap();
        for id in 2..=6 {
            let (function, begin) = (FunctionId(id), 1000 * u64::from(id));
            thread.call(&mut log, CallKind::Entry, function, at(begin), 0).unwrap();
            match id {
                2 => thread.arguments(&[
                    Argument::Signed(-5),
                    Argument::Char('"'),
                    Argument::Unsigned(u64::MAX),
                ]),
                6 => thread.metadata(MetaKind::POLL, u64::from(number) * 2 + 1, &[]),
                _ => {}
            }
            thread
                .call(&mut log, CallKind::Exit, function, at(begin + 100 * u64::from(id)), 0)
                .unwrap();
        }
        thread.call(&mut log, CallKind::Entry, FETCH, at(7000), 0).unwrap();
        thread.metadata(MetaKind::POLL, u64::from(number) * 2, &[]);
        thread.call(&mut log, CallKind::Exit, FETCH, at(7200), 0).unwrap();
        let task =
            [at(6000).0, at(7200).0, 800, 2, u64::from(FETCH.0) | u64::from(TaskEnd::READY) << 32];
        thread.metadata(
            MetaKind::TASK_END,
            number.into(),
            task.map(u64::to_le_bytes).as_flattened(),
        );
        thread.event(&mut log, at(8000), None, b"</script>").unwrap();
        thread.event(&mut log, at(9000), Some(7), b"\xff\0").unwrap();
        thread.flush(&mut log).unwrap();
    }
    log.finish().unwrap()
}

/// A directory with `logs/a.fdr` and `logs/b.fdr`, from two hosts.
pub fn two_hosts() -> Dir {
    let dir = Dir::new();
    dir.write("logs/a.fdr", awkward_log("a"));
    dir.write("logs/b.fdr", awkward_log("b"));
    dir
}

/// Converts `log` to the file `out.FORMAT`.
fn convert(dir: &Dir, log: &str, format: &str) -> String {
    let file = format!("out.{format}");
    dir.fdr(&["convert", log, "--to", format, "-o", &file]).ok();
    file
}

/// Runs a script from `tools/`.
fn tool(dir: &Dir, name: &str, args: &[&str]) -> Output {
    run(dir.command(format!("{}/tools/{name}", env!("CARGO_MANIFEST_DIR"))).args(args)).ok()
}

/// Rows of a name and numbers, by name.
fn by_name(rows: &str) -> BTreeMap<String, Vec<u64>> {
    let row = |line: &str| {
        let mut cells = line.split('\t');
        (cells.next().unwrap().into(), cells.map(|cell| cell.parse().unwrap()).collect())
    };
    rows.lines().map(row).collect()
}

/// These fields of each function in a report, by label.
fn expected(report: &Report, fields: &[&str]) -> BTreeMap<String, Vec<u64>> {
    let row = |function: &Value| {
        let numbers = fields.iter().map(|&field| function[field].as_u64().unwrap()).collect();
        (function["label"].as_str().unwrap().into(), numbers)
    };
    report.0["functions"].as_array().unwrap().iter().map(row).collect()
}

/// Each function's slices and self time, and a row for each import error.
const SLICES: &str = "
    with callees as (select parent_id, sum(dur) as dur from slice group by 1)
    select s.name, count(*), sum(s.dur - ifnull(callees.dur, 0))
    from slice s join thread_track t on s.track_id = t.id left join callees on callees.parent_id = s.id
    where ifnull(t.name, '') not like 'waits of %'
    group by 1
    union all select name, value, 0 from stats where value > 0 and severity != 'info'";

#[test]
fn timelines_keep_names_arguments_events_tasks_and_threads() {
    const DETAILS: &str = "
        select 'slices ' || s.name || ' ' || count(*) || ' ' || sum(dur) || ' ' || max(depth)
            from slice s join thread_track t on s.track_id = t.id group by s.name
        union all select 'tasks ' || s.name || ' ' || count(*) || ' ' || sum(dur) || ' ' || max(depth)
            from slice s where track_id not in (select id from thread_track) group by s.name
        union all select distinct 'arg ' || s.name || ' ' || replace(replace(key, 'debug.', ''), 'args.', '')
            || '=' || display_value from slice s join args using (arg_set_id)
        union all select 'process ' || p.name || ' ' || count(*) from process p join thread using (upid)
            where utid in (select utid from thread_track) group by upid
        union all select 'error ' || name from stats where value > 0 and severity != 'info'";
    let dir = two_hosts();
    for format in ["perfetto", "chrome"] {
        let found = tool(&dir, "perfetto-sql", &[&convert(&dir, "logs", format), DETAILS]).stdout;
        // Perfetto shows these escapes of JSON as they are written.
        let found = found.replace("\\u001b", "\u{1b}").replace(r"\\", r"\");
        let calls = (2..6).map(|id| format!("slices {} 4 {} 1", NAMES[id - 1], 400 * id));
        let others = [
            "slices main 4 32080 0",
            "slices fetch<T> 8 3200 1",
            "tasks fetch<T> 4 4800 0",
            "arg fetch<T> polls=2",
            "arg fetch<T> busy_ns=800",
            "arg fetch<T> fdr_task=1",
            "arg </script> n=-5",
            "arg </script> c=\"",
            "arg </script> big=18446744073709551615",
            "arg event data=</script>",
            "arg event 7 data=\\xff\\x00",
            "arg main fdr_ending=open",
            "process app on a 2",
            "process app (process 70) on b 2",
        ];
        for line in calls.chain(others.map(String::from)) {
            assert!(found.lines().any(|one| one == line), "{format} lacks {line:?}:\n{found}");
        }
        assert!(!found.contains("error "), "{format}:\n{found}");
    }
    let chrome = dir.read("out.chrome");
    assert!(!chrome.contains('\u{1b}'));
    let parsed: Value = serde_json::from_str(&chrome).unwrap();
    let events = parsed["traceEvents"].as_array().unwrap();
    assert!(NAMES.iter().all(|name| events.iter().any(|event| event["name"] == *name)));
}

#[test]
fn timelines_fold_what_is_too_deep_for_perfetto() {
    const QUERY: &str = "
        select name, count(*), max(depth), max(dur) from slice group by 1
        union all select 'folded', int_value, depth, dur from slice join args using (arg_set_id)
            where key glob '*.fdr_folded'
        union all select name, value, 0, 0 from stats where value > 0 and severity != 'info'";
    let (deep, fitting) = (crate::deep::recursion(600, false), crate::deep::recursion(511, false));
    // The slice at depth n lasts 40 ns for each frame from there down.
    let rows =
        "main\t1\t0\t50000000\ndown\t510\t510\t23960\nevent\t1\t511\t0\nfolded\t89\t510\t3600";
    for format in ["perfetto", "chrome"] {
        let convert = ["convert", "run.fdr", "--to", format, "-o", "out"];
        assert_eq!(fitting.fdr(&convert).ok().stderr, "");
        let said = deep.fdr(&convert).ok();
        assert!(said.stderr.contains("stand for 89 slices more"), "{said}");
        let found = tool(&deep, "perfetto-sql", &["out", QUERY]).stdout;
        assert_eq!(by_name(&found), by_name(rows), "{format}");
    }
    let chrome: Value = serde_json::from_str(&deep.read("out")).unwrap();
    assert!(chrome["otherData"]["caveats"][0].as_str().unwrap().contains("89 slices"));
}

/// Each function's flat and cumulative value in `go tool pprof -top`.
fn pprof_top(dir: &Dir, file: &str, options: &str) -> BTreeMap<String, Vec<u64>> {
    dir.sh("command -v go || { echo 'Go is missing; run scripts/install-tools' >&2; exit 1; }")
        .ok();
    let top = dir.sh(&format!("go tool pprof -top -nodefraction=0 {options} {file}")).ok().stdout;
    let row = |line: &str| {
        let cells: Vec<_> = line.split_whitespace().collect();
        let number = |at: usize| cells[at].trim_end_matches("ns").parse().unwrap();
        (cells[5..].join(" "), vec![number(0), number(3)])
    };
    top.split_once("cum%\n").unwrap().1.lines().map(row).collect()
}

/// Each function's self and total time in the Firefox Profiler, on its first thread.
fn firefox_times(answer: &Value) -> BTreeMap<String, Vec<u64>> {
    let row = |function: &Value| {
        let nanos = |field| (function[field].as_f64().unwrap() * 1e6).round() as u64;
        (
            function["name"].as_str().unwrap().into(),
            vec![nanos("selfSamples"), nanos("totalSamples")],
        )
    };
    answer["functions"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn pprof_agrees_with_the_report_and_prints_no_escape_code() {
    let dir = two_hosts();
    let (file, report) = (convert(&dir, "logs", "pprof"), dir.report("logs"));
    let mut times = expected(&report, &["self_ns", "total_ns"]);
    let red = times.remove(NAMES[4]).unwrap();
    times.insert("\\u{1b}[31mred".into(), red);
    assert_eq!(pprof_top(&dir, &file, "-unit=ns"), times);
    let calls = pprof_top(&dir, &file, "-sample_index=calls");
    assert_eq!(calls.values().map(|values| values[0]).collect::<Vec<_>>(), [4; 6]);
}

#[test]
fn the_firefox_profiler_shows_exact_times_and_markers() {
    let dir = two_hosts();
    let file = convert(&dir, "logs", "firefox");
    let queries = ["profile info", "thread select t-0", "thread functions", "thread markers"];
    let answers = tool(&dir, "firefox-query", &[&[&*file], &queries[..]].concat()).json();
    assert_eq!((&answers[0]["processCount"], &answers[0]["threadCount"]), (&2.into(), &4.into()));
    let times = [[5840, 8040], [200; 2], [300; 2], [400; 2], [500; 2], [800; 2]].map(Vec::from);
    assert_eq!(
        firefox_times(&answers[2]),
        NAMES.map(String::from).into_iter().zip(times).collect()
    );
    assert_eq!(answers[3]["totalMarkerCount"], 4);
    for text in ["n=-5", "type 7: ", "task 0: 2 polls, busy for 800 ns, ready"] {
        assert!(answers[3].to_string().contains(text), "{text}: {}", answers[3]);
    }
}

#[test]
fn duckdb_reads_a_folder_with_the_query_in_the_manual() {
    let dir = two_hosts();
    dir.sh("mkdir calls; for h in a b; do fdr convert logs/$h.fdr --to parquet -o calls/$h.parquet; done")
        .ok();
    let sql = |query: &str| tool(&dir, "duckdb-sql", &[query]).stdout;
    let manual = include_str!("../../docs/exports.md");
    let query = manual.split("```sql\n").nth(1).unwrap().split("```").next().unwrap();
    let view = manual.split("| DuckDB | `").nth(1).unwrap().split('`').next().unwrap();
    let mut found = by_name(&sql(&format!("{view} {query}")));
    assert_eq!(found["=1+1"], [2, 4, 1200, 300]);
    found.values_mut().for_each(|row| *row = vec![row[1], row[2]]);
    assert_eq!(found, expected(&dir.report("logs"), &["calls", "self_ns"]));
    let row = sql("select host, program, process, thread, parent, depth, start_ns, duration_ns, ending,
        arguments, timing from 'calls/*.parquet' where function = '</script>' order by host desc, thread limit 1");
    let arguments = r#"{"n":-5,"c":"\"","big":"18446744073709551615"}"#;
    assert_eq!(
        row,
        format!("b\tapp\t70\t70\tmain\t1\t2000\t200\treturned\t{arguments}\tprecise\n")
    );
}

#[test]
fn parquet_has_only_the_encodings_and_the_compression_that_old_spark_reads() {
    // So many distinct durations outgrow a dictionary, and the writer falls back on another encoding.
    let dir = crate::deep::recursion(140_000, false);
    let file = convert(&dir, "run.fdr", "parquet");
    let query = format!(
        "select distinct compression, unnest(string_split(encodings, ', '))
         from parquet_metadata('{file}') order by 2"
    );
    let found = tool(&dir, "duckdb-sql", &[&query]).stdout;
    assert_eq!(found, "GZIP\tPLAIN\nGZIP\tRLE\nGZIP\tRLE_DICTIONARY\n");
}

#[test]
fn every_reader_agrees_with_the_report_of_a_real_run() {
    const SOURCE: &str = "
        #include <setjmp.h>
        static jmp_buf back;
        int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
        void jump(void) { longjmp(back, 1); }
        void risky(void) { fib(3); jump(); }
        int main(void) { if (!setjmp(back)) risky(); return fib(16) != 987; }";
    let dir = Dir::new();
    dir.compile("gcc -O0", "app.c", SOURCE);
    dir.fdr(&["record", "--mode", "stream", "-o", "run.fdr", "--", "./app"]).ok();
    let report = dir.report("run.fdr");
    assert_eq!(report.calls("fib"), 3193 + 5);
    let counts = expected(&report, &["calls", "self_ns"]);
    let times = expected(&report, &["self_ns", "total_ns"]);
    let file = |format| convert(&dir, "run.fdr", format);

    for format in ["perfetto", "chrome"] {
        let slices = tool(&dir, "perfetto-sql", &[&file(format), SLICES]);
        assert_eq!(by_name(&slices.stdout), counts, "{format}");
    }
    let bytes = dir.path("out.perfetto").metadata().unwrap().len();
    assert!(bytes < 25 * report.0["events"].as_u64().unwrap(), "{bytes}");
    let query =
        format!("select function, count(*), sum(self_ns) from '{}' group by 1", file("parquet"));
    assert_eq!(by_name(&tool(&dir, "duckdb-sql", &[&query]).stdout), counts);
    // These two do not list a function without time, as one that only jumps away may be.
    let timed: BTreeMap<_, _> = times.into_iter().filter(|(_, times)| times[1] > 0).collect();
    assert_eq!(pprof_top(&dir, &file("pprof"), "-unit=ns"), timed);
    let answers = tool(&dir, "firefox-query", &[&file("firefox"), "thread functions"]).json();
    assert_eq!(firefox_times(&answers[0]), timed);
}

#[test]
fn a_log_without_times_leaves_no_file_and_a_full_disk_is_an_error() {
    let dir = two_hosts();
    let mut header = write::header([0; 16], TickRate::per_second(1));
    header.mode = fdr_reader::Mode::Count as u8;
    dir.write("count.fdr", LogWriter::new(Vec::new(), header).unwrap().finish().unwrap());
    for format in ["perfetto", "chrome", "pprof", "firefox", "parquet", "xray"] {
        dir.fdr(&["convert", "count.fdr", "--to", format, "-o", "out"]).fails_with("no times");
        assert!(!dir.path("out").exists());
        dir.fdr(&["convert", "logs", "--to", format, "-o", "/dev/full"]).fails_with("No space");
    }
}
