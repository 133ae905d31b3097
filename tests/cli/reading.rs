//! The subcommands that read logs, on logs whose every number is known.

use fdr_core::header::{Header, Mode};
use fdr_core::record::CallKind;
use fdr_core::{FunctionId, TickRate, Ticks};
use fdr_reader::write::{self, FunctionEntry, LogWriter, ObjectEntry, ThreadWriter};

use crate::support::Dir;

const HOSTILE: [&str; 7] = [
    "</script><script>alert(1)</script>",
    "=1+1",
    "a\"b'c,d",
    "x;y",
    "\u{1b}[2J\u{9b}\n",
    "f 12",
    "k_[k]",
];

/// Every view that prints text.
const VIEWS: [&str; 7] = [
    "report run.fdr",
    "report run.fdr --tree",
    "report run.fdr --callers '*'",
    "tail run.fdr",
    "slowest run.fdr '*'",
    "coverage run.fdr",
    "info run.fdr",
];

/// A log in which each function is called once for `length` nanoseconds, and `idle` never.
fn log(names: &[&str], length: u64, change: impl FnOnce(&mut Header)) -> Vec<u8> {
    let mut header = write::header([length as u8; 16], TickRate::per_second(1_000_000_000));
    change(&mut header);
    let timed = header.mode() != Some(Mode::Count);
    let mut log = LogWriter::new(Vec::new(), header).unwrap();
    let entry = |(line, &name)| FunctionEntry { file: "app.c", line, ..FunctionEntry::named(name) };
    let entries: Vec<_> = (1..).zip(names.iter().chain(&["idle"])).map(entry).collect();
    log.object(&ObjectEntry::default(), &entries).unwrap();
    log.counters(&vec![1; names.len()]).unwrap();
    let start = fdr_core::buffer::NewBuffer {
        name: fdr_core::nul_padded(names[0].as_bytes()),
        ..Default::default()
    };
    let mut thread = ThreadWriter::new(start);
    for id in (1..=names.len() as u32).filter(|_| timed) {
        for (kind, time) in [(CallKind::Entry, id), (CallKind::Exit, id + 1)] {
            thread
                .call(&mut log, kind, FunctionId(id), Ticks(u64::from(time) * length), 0)
                .unwrap();
        }
    }
    thread.flush(&mut log).unwrap();
    log.finish().unwrap()
}

fn with_log(names: &[&str], change: impl FnOnce(&mut Header)) -> Dir {
    let dir = Dir::new();
    dir.write("run.fdr", log(names, 4_000_000, change));
    dir
}

#[test]
fn hostile_names_stay_text_in_every_format() {
    let dir = with_log(&HOSTILE, |header| header.host = fdr_core::nul_padded(b"\x1b]0;x\x07"));
    for view in VIEWS {
        for format in ["table", "csv", "json"] {
            let output = dir.sh(&format!("fdr {view} --format {format}")).ok();
            assert!(!output.stdout.contains(|c: char| c.is_control() && c != '\n'), "{output}");
            assert!(format != "json" || output.json().is_object() && !output.stdout.contains("</"));
        }
    }
    let report = dir.report("run.fdr");
    assert!(HOSTILE.iter().all(|name| report.calls(name) == 1));

    dir.write(
        "check.py",
        r#"
import csv, html.parser, xml.etree.ElementTree as xml
names = [row["name"] for row in csv.DictReader(open("report.csv"))]
assert len(names) == 7 and "'=1+1" in names and "a\"b'c,d" in names, names
titles = [title.text for title in xml.parse("run.svg").findall(".//{*}title")]
assert len(titles) == 8 and sum("(4,000,000 ns" in title for title in titles) == 7, titles
assert any(title.startswith("</script><script>") for title in titles), titles
class Page(html.parser.HTMLParser):
    text = []
    def handle_starttag(self, tag, attributes): assert tag != "script"
    def handle_data(self, data): self.text.append(data)
Page().feed(open("coverage.html").read())
assert "</script><script>alert(1)</script>" in Page.text
"#,
    );
    dir.sh("fdr report run.fdr --format csv -o report.csv
            fdr convert run.fdr --to flamegraph -o run.svg
            fdr coverage run.fdr --format html -o coverage.html
            python3 check.py")
        .ok();
    let folded = dir.sh("fdr convert run.fdr --to folded").ok().stdout;
    assert!(folded.lines().count() == HOSTILE.len() && !folded.contains(';'), "{folded}");
}

#[test]
fn genhtml_reads_the_lcov_file() {
    let dir = with_log(&["main", "pair<int, int>"], |_| {});
    dir.write("app.c", "main\npair\nidle\n");
    let output =
        dir.sh("fdr coverage run.fdr --format lcov -o run.info; genhtml run.info -o site").ok();
    assert!(output.stdout.contains("(2 of 3 functions)"), "{output}");
}

#[test]
fn every_view_says_what_is_missing() {
    let dir = with_log(&["main"], |header| {
        (header.totals.lost_events, header.totals.overwritten_events) = (7.into(), 1234.into());
    });
    let others =
        ["convert run.fdr --to folded", "diff run.fdr run.fdr", "merge run.fdr -o all.fdr"];
    // Records that are missing do not bear on coverage.
    for view in VIEWS.iter().chain(&others).filter(|view| !view.starts_with("coverage")) {
        let output = dir.sh(&format!("fdr {view}")).ok();
        for fact in ["overwrote 1,234", "to 0.008000s", "--mode stream", "7 events could not"] {
            assert!(output.stderr.contains(fact), "{fact}: {output}");
        }
    }
    let report = dir.report("all.fdr").0;
    assert_eq!(
        ["events", "lost_events", "overwritten_events"].map(|key| report[key].clone()),
        [2, 7, 1234]
    );
}

#[test]
fn a_log_of_counts_says_that_it_has_no_times() {
    let dir = with_log(&["main"], |header| header.mode = Mode::Count as u8);
    assert_eq!(dir.report("run.fdr").calls("main"), 1);
    for view in [
        "tail run.fdr",
        "slowest run.fdr main",
        "convert run.fdr --to folded",
        "report run.fdr --tree",
    ] {
        assert_eq!(
            dir.sh(&format!("fdr {view}")).fails_with("has no times").status.code(),
            Some(2)
        );
    }
}

#[test]
fn thresholds_give_status_1_and_errors_2() {
    let dir = with_log(&["main"], |_| {});
    dir.write("slow.fdr", log(&["main"], 6_000_004, |_| {}));
    dir.write("ring.fdr", log(&["main"], 8, |header| header.totals.overwritten_events = 1.into()));
    for (command, status) in [
        ("coverage run.fdr --fail-under 50", 0),
        ("coverage run.fdr --fail-under 50.1%", 1),
        ("coverage run.fdr --fail-under 101", 2),
        ("diff run.fdr slow.fdr --threshold 51%", 0),
        ("diff run.fdr slow.fdr --threshold 49%", 1),
        ("diff run.fdr slow.fdr --threshold 49% --noise 3ms", 0),
        ("diff run.fdr slow.fdr --threshold 0 --by calls", 0),
        ("diff slow.fdr run.fdr --threshold 0", 0),
        ("diff run.fdr ring.fdr --threshold 10", 2),
        ("diff run.fdr slow.fdr --threshold 10 --function typo", 2),
        ("slowest run.fdr typo", 2),
        ("report run.fdr --from 2s --until 1s", 2),
        ("report missing.fdr", 2),
        ("report /dev/zero", 2),
    ] {
        let output = dir.sh(&format!("fdr {command}"));
        assert_eq!(output.status.code(), Some(status), "{output}");
    }
}

#[test]
fn output_is_whole_or_absent_and_a_closed_pipe_is_quiet() {
    let names: Vec<_> = (0..3000).map(|number| format!("function_{number:0200}")).collect();
    let dir = with_log(&names.iter().map(String::as_str).collect::<Vec<_>>(), |_| {});
    let piped = dir.sh("(fdr report run.fdr; echo $? >&2) | head -1").ok();
    assert_eq!(piped.stderr, "0\n");

    dir.write("old.txt", "old");
    let convert = "ulimit -f 8; fdr convert run.fdr --to folded -o";
    dir.sh(&format!("trap '' XFSZ; {convert} old.txt")).fails_with("cannot write old.txt");
    assert!(!dir.sh(&format!("ulimit -c 0; {convert} killed.txt")).status.success());
    dir.sh("fdr convert run.fdr --to folded -o run.fdr").fails_with("is the log being read");
    dir.sh("fdr report run.fdr -o /dev/full").fails_with("No space left");
    assert_eq!(dir.sh("ls -A; cat old.txt").ok().stdout, "old.txt\nrun.fdr\nold");
}

#[test]
fn directories_pipes_and_merged_logs_read_alike() {
    let dir = Dir::new();
    for run in 1..=250 {
        let id = |header: &mut Header| header.recording_id[1] = run;
        dir.write(&format!("runs/{run}.fdr"), log(&["main"], 400, id));
    }
    dir.write("runs/notes.txt", "not a log");
    let direct = dir.report("runs");
    assert_eq!(direct.calls("main"), 250);
    let mode = dir.sh("fdr merge runs --compress -o all.fdr; stat -c %a all.fdr").ok();
    assert_eq!(mode.stdout, "600\n");
    assert_eq!(dir.sh("cat all.fdr | fdr report /dev/stdin --format json").ok().json(), direct.0);
}
