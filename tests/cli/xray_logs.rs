//! Reading and writing XRay's logs, against `llvm-xray` and clang's own runtime.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use fdr_reader::{Ending, Log, Options, Step};

use crate::support::{Dir, Report};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/xray");

fn fixture(name: &str) -> String {
    format!("{FIXTURES}/clang19-{name}")
}

/// A directory to work in, once the programs that judge are known to be there.
fn with_llvm() -> Dir {
    let dir = Dir::new();
    for program in ["llvm-xray-14", "llvm-xray-19", "clang++-14", "clang++-19"] {
        let found = dir.sh(&format!("command -v {program}")).status.success();
        assert!(found, "{program} is missing; run scripts/install-tools");
    }
    dir
}

/// By thread id, each event in words and its time in nanoseconds.
type Events = BTreeMap<u32, Vec<(String, u64)>>;

fn events_of(log: &Log) -> Events {
    let mut events = Events::new();
    let walked = log.walk(|thread, step| {
        let (text, time) = match step {
            Step::Push { frame, time, .. } if !frame.is_inferred() => {
                let arguments: String =
                    frame.arguments().iter().map(|one| format!(" {one}")).collect();
                (format!("enter {}{arguments}", log.label(frame.function())), time)
            }
            Step::Call(call) if call.ending.is_exact() => {
                let how = if call.ending == Ending::TailCall { "tail" } else { "exit" };
                (format!("{how} {}", log.label(call.frame.function())), call.end)
            }
            Step::Event(event) => {
                (format!("event {:?} {}", event.kind, event.bytes.escape_ascii()), event.time)
            }
            _ => return Ok(()),
        };
        events.entry(thread.tid).or_default().push((text, time.0));
        Ok(())
    });
    walked.unwrap();
    events
}

/// The events in what `llvm-xray convert -f yaml` wrote.
fn events_in(yaml: &str) -> Events {
    fn value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
        let value = text.split_once(&format!(" {key}: "))?.1.split([',', '}', '\n']).next()?;
        Some(value.trim_matches([' ', '\'', '[', ']']))
    }
    let number = |text: &str, key| value(text, key).unwrap().parse::<u64>().unwrap();
    let records = || yaml.lines().filter(|line| line.contains(" tsc: "));
    let origin = records().map(|record| number(record, "tsc")).min().unwrap();
    let (mut events, rate) = (Events::new(), u128::from(number(yaml, "cycle-frequency")));
    for record in records() {
        let (id, data) = (value(record, "func-id").unwrap_or(""), value(record, "data").unwrap());
        let text = match value(record, "kind").unwrap() {
            "function-enter" => format!("enter #{id}"),
            "function-enter-arg" => format!("enter #{id} {}", value(record, "args").unwrap()),
            "function-exit" => format!("exit #{id}"),
            "function-tail-exit" => format!("tail #{id}"),
            "custom-event" => format!("event None {data}"),
            _ => format!("event Some({}) {data}", number(record, "type")),
        };
        let nanos = u128::from(number(record, "tsc") - origin) * 1_000_000_000 / rate;
        events.entry(number(record, "thread") as u32).or_default().push((text, nanos as u64));
    }
    events
}

#[track_caller]
fn assert_events(log: &Path, yaml: &str) {
    let (found, expected) = (events_of(&Log::open(log).unwrap()), events_in(yaml));
    assert!(found.keys().eq(expected.keys()), "{log:?}");
    for (found, expected) in found.values().zip(expected.values()) {
        assert_eq!(found.len(), expected.len(), "{log:?}");
        for (found, expected) in found.iter().zip(expected) {
            // The reader's clock is exact to a few parts in a billion.
            let rounding = 1 + expected.1 / 100_000_000;
            let same = found.0 == expected.0 && found.1.abs_diff(expected.1) <= rounding;
            assert!(same, "{log:?}: {found:?} is not {expected:?}");
        }
    }
}

/// Checks each `NAME.xray` in `folder` against `NAME.trace.yaml` in `expected`. Gives their number.
fn check_folder(folder: &Path, expected: &Path) -> usize {
    let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let logs: Vec<_> = files.filter(|path| path.extension() == Some("xray".as_ref())).collect();
    for log in &logs {
        let yaml = expected.join(log.file_name().unwrap()).with_extension("trace.yaml");
        assert_events(log, &fs::read_to_string(yaml).unwrap());
    }
    logs.len()
}

#[test]
fn saved_logs_give_the_events_in_their_yaml() {
    assert_eq!(check_folder(FIXTURES.as_ref(), FIXTURES.as_ref()), 6);
}

#[test]
#[ignore = "needs LLVM's test inputs; .ci/check-xray-logs runs it"]
fn llvms_logs_give_the_events_in_their_yaml() {
    let folder =
        PathBuf::from(std::env::var_os("FDR_LLVM_LOGS").expect("FDR_LLVM_LOGS is not set"));
    assert!(check_folder(&folder, &folder.join("expected")) > 0);
}

fn report(dir: &Dir, log: &str, map: &str) -> Report {
    Report(dir.fdr(&["report", log, "--instr-map", map, "--format", "json"]).ok().json())
}

/// Asserts that a report has the counts and times of `llvm-xray account -f csv`.
#[track_caller]
fn assert_account(report: &Report, csv: &str) {
    let functions = report.0["functions"].as_array().unwrap();
    let timed = functions.iter().filter(|function| !function["max_ns"].is_null());
    assert_eq!(csv.lines().count() - 1, timed.count(), "{csv}");
    for line in csv.lines().skip(1) {
        let cells: Vec<_> = line.splitn(10, ',').collect();
        let name = cells[9].trim_matches('"');
        let ours = report.functions(name).next().unwrap_or_else(|| panic!("{name}: {}", report.0));
        assert_eq!(ours["calls"].to_string(), cells[1], "{name}");
        let fields = ["min_ns", "p50_ns", "p90_ns", "p99_ns", "max_ns", "total_ns"];
        // llvm-xray counts the time in a recursive call again for each caller.
        let compared = if name.starts_with("fib") { 5 } else { 6 };
        for (field, cell) in fields.iter().zip(&cells[2..]).take(compared) {
            let (ours, theirs) =
                (ours[field].as_f64().unwrap(), cell.parse::<f64>().unwrap() * 1e9);
            let share = if field.starts_with('p') { 0.01 } else { 1e-6 };
            let rounding = if *field == "total_ns" { cells[1].parse().unwrap() } else { 1.0 };
            assert!(
                (ours - theirs).abs() <= theirs * share + rounding,
                "{name} {field}: {ours} {theirs}"
            );
        }
    }
}

#[test]
fn saved_logs_agree_with_account() {
    for name in ["fdr", "fdr-custom", "fdr-threads", "basic"] {
        let file = |end| fixture(&format!("{name}.{end}"));
        let report = report(&Dir::new(), &file("xray"), &file("instrmap.yaml"));
        assert_account(&report, &fs::read_to_string(file("account.csv")).unwrap());
    }
}

#[test]
fn every_reading_command_takes_an_xray_log() {
    let (dir, log, map) = (Dir::new(), fixture("fdr.xray"), fixture("fdr.instrmap.yaml"));
    for command in [
        "report LOG --tree",
        "coverage LOG --format json",
        "tail LOG",
        "slowest LOG work",
        "convert LOG --to folded",
        "diff LOG LOG --format json",
    ] {
        let script = format!("fdr {} --instr-map {map}", command.replace("LOG", &log));
        assert!(dir.sh(&script).ok().stdout.contains("sleeper()"), "{command}");
    }
    dir.sh(&format!("fdr info {log}; cat {log} | fdr merge /dev/stdin --instr-map {map} -o a.fdr"))
        .ok();
    assert_eq!(dir.report("a.fdr").calls("fib"), 15);
}

#[test]
fn a_map_reads_the_same_however_it_was_saved() {
    let (dir, log) = (Dir::new(), fixture("fdr.xray"));
    let map = fs::read_to_string(fixture("fdr.instrmap.yaml")).unwrap();
    let read = |bytes: &[u8]| {
        dir.write("map", bytes);
        report(&dir, &log, "map").0
    };
    let windows = format!("\u{feff}{}", map.replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let blocks = map.replace("- { ", "- ").replace(", ", "\n  ").replace(" }", "");
    let plain = read(map.as_bytes());
    assert_eq!(
        [read(windows.as_bytes()), read(&utf16), read(blocks.as_bytes())],
        [(); 3].map(|()| plain.clone())
    );
}

#[test]
fn a_map_that_cannot_belong_is_refused() {
    let (dir, log) = (Dir::new(), fixture("fdr.xray"));
    let map = fs::read_to_string(fixture("fdr.instrmap.yaml")).unwrap();
    for (text, message) in [
        (map.replace("id: 5,", "id: 9,"), "calls function 5, which the map lacks"),
        (map.replace("tail-exit", "function-exit"), "function 2 makes a tail call only in the log"),
        (map.replace("log-args-enter", "function-enter"), "function 4 logs an argument"),
        (map.replace("id: 3,", "id: x,"), "line 6: \"x\" is no valid `id`"),
        (fs::read_to_string(fixture("fdr.trace.yaml")).unwrap(), "neither an ELF binary nor"),
        (String::new(), "it lists no sled"),
    ] {
        dir.write("map", text);
        dir.fdr(&["report", &log, "--instr-map", "map"]).fails_with(message);
    }
    dir.fdr(&["report", &log, "--instr-map", "/bin/sh"]).fails_with("without -fxray-instrument");
}

#[test]
fn a_cut_or_damaged_log_gives_only_calls_that_happened() {
    let exact_calls = |log: &Log| {
        let mut calls = Vec::new();
        let walked = log.walk(|thread, step| {
            if let Step::Call(call) = step
                && call.is_exact()
            {
                calls.push((
                    thread.tid,
                    log.label(call.frame.function()).to_owned(),
                    call.duration(),
                ));
            }
            Ok(())
        });
        walked.map(|()| calls).unwrap()
    };
    let open = |bytes: &[u8]| Log::from_bytes(bytes.to_vec(), &Options::default());
    for name in ["fdr-wrap", "fdr-threads", "fdr-typed", "basic"] {
        let whole = fs::read(fixture(&format!("{name}.xray"))).unwrap();
        let all = exact_calls(&open(&whole).unwrap());
        for len in (33..whole.len()).step_by((whole.len() / 40) | 1) {
            let calls = exact_calls(&open(&whole[..len]).unwrap());
            assert!(calls.iter().all(|call| all.contains(call)), "{name} cut at {len}");
            let mut damaged = whole.clone();
            damaged[len] ^= 0xa5;
            assert!(
                open(&damaged).is_ok_and(|log| log.profile().is_ok()),
                "{name} damaged at {len}"
            );
        }
        let cut = open(&whole[..whole.len() - 3]).unwrap();
        assert!(cut.caveats().iter().any(|caveat| caveat.message.contains("cut short")), "{name}");
    }
}

/// Three threads each make 2,000 rounds. With an argument, some rounds throw.
const PROGRAM: &str = r#"
#include <pthread.h>
#include <xray/xray_interface.h>
#include <xray/xray_log_interface.h>
#define TRACED [[clang::xray_always_instrument]] __attribute__((noinline))
static volatile int sink, throwing;
static pthread_barrier_t barrier;
TRACED void leaf(int n) { if (throwing && n % 100 == 0) throw n; sink = n; }
TRACED void middle(int n) { leaf(n); sink = 0; }
TRACED void round(int n) { try { middle(n); } catch (int) {} sink = 0; }
TRACED void work() { for (int n = 0; n < 2000; n++) round(n); sink = 0; }
static void *start(void *) { pthread_barrier_wait(&barrier); work(); return nullptr; }
int main(int argc, char **argv) {
  throwing = argc > 3;
  if (__xray_log_select_mode(argv[1]) || __xray_log_init_mode(argv[1], argv[2]) != 2) return 1;
  __xray_patch();
  pthread_t threads[3];
  pthread_barrier_init(&barrier, nullptr, 3);
  for (auto &thread : threads) pthread_create(&thread, nullptr, start, nullptr);
  for (auto &thread : threads) pthread_join(thread, nullptr);
  __xray_log_finalize();
  __xray_log_flushLog();
}"#;

#[test]
fn runs_under_xrays_own_runtime_read_right() {
    let dir = with_llvm();
    dir.write("app.cpp", PROGRAM);
    for version in [14, 19] {
        let flags = "-O1 -g -fxray-instrument -fxray-ignore-loops -pthread";
        dir.sh(&format!("clang++-{version} {flags} app.cpp -o app")).ok();
        let record = |mode: &str, options: &str, more: &str| {
            let options = format!("func_duration_threshold_us=0:grace_period_ms=1:{options}");
            dir.sh(&format!("./app xray-{mode} {options} {more}; mv xray-log.app.* log")).ok();
            report(&dir, "log", "app")
        };
        let account = |log| dir.sh(&format!("llvm-xray-{version} account {log} -m app -f csv"));
        let calls =
            |report: &Report| ["work", "round", "middle", "leaf"].map(|name| report.calls(name));

        for (mode, options) in [("fdr", "buffer_max=100"), ("basic", "")] {
            let report = record(mode, options, "");
            assert_eq!(calls(&report), [3, 6000, 6000, 6000], "{version} {mode}");
            // llvm-xray may refuse several threads as XRay wrote them, but not as we do.
            dir.fdr(&["convert", "log", "--instr-map", "app", "--to", "xray", "-o", "ours"]).ok();
            assert_account(&report, &account("ours").ok().stdout);
        }

        let report = record("fdr", "buffer_max=100", "throw");
        account("log").fails_with("");
        assert_eq!(calls(&report), [3, 6000, 6000, 6000]);
        let unwound = |name| report.functions(name).next().unwrap()["unwound_calls"].clone();
        assert_eq!(["round", "middle", "leaf"].map(unwound), [0, 60, 60]);

        let report = record("fdr", "buffer_size=4096:buffer_max=8", "");
        let [_, rounds, _, leaves] = calls(&report);
        assert!((1..700).contains(&rounds) && leaves.abs_diff(rounds) <= 8, "{}", report.0);
        assert!(report.0["caveats"].to_string().contains("exits without entries"));
    }
}

#[test]
fn no_call_is_paired_across_what_the_runtime_drops_for_typed_events() {
    // XRay's own handler survives only operands that need no moves, in a function that is no leaf.
    let typed = "
        TRACED void typed(size_t kind, const char *bytes, size_t len) {
          __xray_typedevent(kind, bytes, len);
          sink = pthread_self();
        }
        static const char *volatile text = \"typed!\";
        static volatile size_t kind = 7, len = 6;
        TRACED void work() {
          for (int n = 0; n < 2000; n++) { round(n); if (n % 500 == 0) typed(kind, text, len); }
          sink = 0;
        }";
    let work = PROGRAM.lines().find(|line| line.contains("void work()")).unwrap();
    let dir = with_llvm();
    dir.write("app.cpp", PROGRAM.replace(work, typed));
    dir.sh("clang++-19 -O2 -fxray-instrument -fxray-ignore-loops -pthread app.cpp -o app
        ./app xray-fdr func_duration_threshold_us=0:grace_period_ms=1; mv xray-log.app.* log")
        .ok();
    dir.sh("llvm-xray-19 account log -m app").fails_with("");
    let report = report(&dir, "log", "app");
    assert!(report.0["caveats"].to_string().contains("12 buffers with typed events"));
    // Each of the 12 buffers has lost two records.
    assert_eq!(report.0["events"], 3 * (2 + 6 * 2000 + 3 * 4) - 2 * 12);
    assert_eq!((report.calls("work"), report.calls("typed")), (3, 12));
    assert!(report.functions("work").all(|work| work["max_ns"].is_null()));
}

#[test]
fn llvm_xray_reads_our_recording_with_the_binarys_own_map() {
    const SOURCE: &str = "
        #include <pthread.h>
        int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
        void unused(void) {}
        void *work(void *n) { return (void *)(long)fib((long)n); }
        int main(void) {
            pthread_t threads[4];
            for (long n = 0; n < 4; n++) pthread_create(&threads[n], 0, work, (void *)(n ? 9 : 22));
            for (int n = 0; n < 4; n++) pthread_join(threads[n], 0);
        }";
    let dir = with_llvm();
    dir.compile("clang-19 -O0 -g -pthread", "app.c", SOURCE);
    dir.sh("fdr record --mode stream -o run.fdr -- ./app; fdr convert run.fdr --to xray -o log")
        .ok();
    assert!(!dir.path("log.yaml").exists());
    let ours = dir.report("run.fdr");
    for version in [14, 19] {
        assert_account(
            &ours,
            &dir.sh(&format!("llvm-xray-{version} account log -m app -f csv")).ok().stdout,
        );
        assert!(
            dir.sh(&format!("llvm-xray-{version} stack log -m app")).ok().stdout.contains("fib")
        );
    }
    let back = report(&dir, "log", "app");
    let total = |report: &Report| (report.0["events"].clone(), report.0["total_ns"].clone());
    assert_eq!(total(&back), total(&ours));
}

#[test]
fn macro_functions_get_a_map_beside_the_log() {
    let dir = crate::exports::two_hosts();
    dir.fdr(&["convert", "logs", "--to", "xray", "-o", "log"]).ok();
    with_llvm();
    for version in [14, 19] {
        let csv =
            dir.sh(&format!("llvm-xray-{version} account log -m log.yaml -f csv")).ok().stdout;
        let counts: Vec<_> = csv.lines().skip(1).map(|line| &line[..3]).collect();
        assert_eq!(counts, ["2,4", "3,4", "4,4", "5,4", "6,8"]);
        let yaml = dir.sh(&format!("llvm-xray-{version} convert log -f yaml")).ok().stdout;
        assert_eq!(yaml.matches("typed-event").count(), 4);
        assert!(
            yaml.contains("args: [ 18446744073709551611, 34, 18446744073709551615 ]"),
            "{yaml}"
        );
    }
    let back = report(&dir, "log", "log.yaml");
    assert_eq!(["main", "</script>", "say \"hi\"; it's \\"].map(|name| back.calls(name)), [4; 3]);
    assert_eq!(back.0["events"], dir.report("logs").0["events"]);
}

#[test]
fn a_rewritten_log_keeps_its_events() {
    let dir = with_llvm();
    for name in ["fdr-custom", "fdr-typed"] {
        dir.fdr(&["convert", &fixture(&format!("{name}.xray")), "--to", "xray", "-o", "log"]).ok();
        let theirs = dir.sh("llvm-xray-19 convert log -f yaml").ok().stdout;
        let original = fs::read_to_string(fixture(&format!("{name}.trace.yaml"))).unwrap();
        assert_eq!(events_in(&theirs), events_in(&original), "{name}");
    }
}
