//! The coarse clock: counts and order are exact, and each time is right to within a tick or marked.

use super::*;

const TICK: u64 = 1_000_000;

/// Lets a program see the Clock block of `run.fdr`, and time a call from inside and from outside.
const CLOCK: &str = r#"
enum { STAMP = 2, LATE_TICKS = 3 };
INLINE uint64_t clock_field(int field) {
  uint64_t tables, value;
  int log = open("run.fdr", O_RDONLY);
  CHECK(pread(log, &tables, 8, 120) == 8 && pread(log, &value, 8, tables + 16 + 8 * field) == 8);
  close(log);
  return value;
}
INLINE int is_ticking(void) { return clock_field(STAMP) != UINT64_MAX; }
INLINE void work_until_it_ticks(void) { do repeat(work, 20000); while (!is_ticking()); }
#define TIMED(name, body) \
  KEEP uint64_t name(long micros) { uint64_t began = nanoseconds(); body; return nanoseconds() - began; }
TIMED(sleeps, other(0); usleep(micros))
TIMED(spins, while (nanoseconds() - began < 1000 * micros) repeat(work, 100))
#define BRACKET(name, micros) do { \
  uint64_t began = nanoseconds(), inside = name(micros), outside = nanoseconds() - began; \
  printf(#name " %lu %lu\n", inside, outside); fflush(stdout); } while (0)
"#;

fn clocked_app(main: &str) -> Dir {
    app(&format!("{CLOCK}{main}"))
}

/// The calls of a function in order, each with the least and the most that the program says it took.
fn bracketed(dir: &Dir, log: &str, printed: &str, name: &str) -> Vec<(Value, u64, u64)> {
    let slowest =
        dir.sh(&format!("fdr slowest {log} {name} --top 1000 --calls 3 --format json")).ok().json();
    let mut calls = slowest["calls"].as_array().unwrap().clone();
    calls.sort_by_key(|call| call["start_ns"].as_u64());
    let lines: Vec<_> = printed
        .lines()
        .filter_map(|line| line.strip_prefix(name)?.trim().split_once(' '))
        .collect();
    assert!(!calls.is_empty() && calls.len() == lines.len(), "{printed}{slowest}");
    let numbers = |(call, (inside, outside)): (Value, (&str, &str))| {
        (call, inside.parse().unwrap(), outside.parse().unwrap())
    };
    calls.into_iter().zip(lines).map(numbers).collect()
}

/// A ticker may wake half a tick late, and the two clocks' rates differ a little.
#[track_caller]
fn assert_right_or_marked((call, inside, outside): &(Value, u64, u64)) {
    let (duration, error) = (call["duration_ns"].as_u64().unwrap(), TICK * 3 / 2 + outside / 1000);
    let is_right = duration + error >= *inside && duration <= outside + error;
    assert!(
        call["timing"] == "late" || call["timing"] == "coarse" && is_right,
        "{inside} to {outside}: {call}"
    );
}

fn events(dir: &Dir, log: &str) -> Vec<(fdr_core::record::CallKind, u32)> {
    let mut events = Vec::new();
    for buffer in buffers(dir, log) {
        for record in buffer.records() {
            if let Record::Call(call) = record {
                events.push((call.kind, call.function.0));
            }
        }
    }
    events
}

#[test]
fn every_entry_and_exit_is_there_in_order() {
    const NESTS: &str = "KEEP long nests(long n) { return n < 2 ? work(n) + 1 : nests(n - 1) * 3 + nests(n - 2) + other(n); }
        int main(void) { printf(\"%ld\\n\", nests(24)); }";
    let built = [
        (app(NESTS), ""),
        (stock_app("gcc", NESTS), "patch"),
        (stock_app("gcc -finstrument-functions", NESTS), ""),
    ];
    for (dir, options) in &built {
        dir.sh(&format!("FDR_OPTIONS='{options}' fdr record -o precise.fdr -- ./app")).ok();
        let precise = events(dir, "precise.fdr");
        assert!(precise.len() > 200_000);
        for command in [
            format!("FDR_OPTIONS='{options}' fdr record --clock coarse --"),
            format!(
                "FDR_OPTIONS='{options}' fdr record --clock coarse --tick 100us --mode stream --size 256K --"
            ),
            format!(
                "GLIBC_TUNABLES=glibc.pthread.rseq=0 {}",
                preloaded(&format!("clock=coarse {options}"))
            ),
            preloaded(&format!("clock=coarse {options}")),
        ] {
            dir.sh(&format!("{command} ./app")).ok();
            assert!(events(dir, "run.fdr") == precise, "{command}");
            assert_eq!(dir.report("run.fdr").exact_calls("work"), 75_025);
        }
    }
}

#[test]
fn a_long_call_is_right_to_within_a_tick_and_an_idle_clock_is_parked() {
    let dir = clocked_app(
        "int main(void) {
  BRACKET(sleeps, 20000);
  work_until_it_ticks();
  BRACKET(spins, 20000);
  BRACKET(sleeps, 7000);
  while (is_ticking()) usleep(1000);
  BRACKET(sleeps, 7000);
}",
    );
    for command in [
        "fdr record --clock coarse --mode stream --".into(),
        preloaded("clock=coarse mode=stream output=run%c.fdr"),
    ] {
        let run = dir.sh(&format!("{command} ./app")).ok();
        for name in ["sleeps", "spins"] {
            for call in bracketed(&dir, "run.fdr", &run.stdout, name) {
                assert_right_or_marked(&call);
            }
        }
    }
}

#[test]
fn a_ticker_that_stands_still_is_marked_and_replaced() {
    // The sleep comes before a buffer is full, so nobody has noticed yet.
    let dir = clocked_app(
        "int main(void) {
  for (int has_stood_still = 0; !has_stood_still; kill(getppid(), SIGCONT)) {
    work_until_it_ticks();
    kill(getppid(), SIGSTOP);
    usleep(5000);
    uint64_t stamp = clock_field(STAMP);
    BRACKET(sleeps, 30000);
    has_stood_still = stamp != UINT64_MAX && stamp == clock_field(STAMP);
    repeat(work, 20000);
    CHECK(!has_stood_still || !is_ticking());
    BRACKET(spins, 10000);
  }
}",
    );
    let run = dir.sh("fdr record --clock coarse --size 256M -- ./app").ok();
    let (stopped, ..) = bracketed(&dir, "run.fdr", &run.stdout, "sleeps").pop().unwrap();
    assert_eq!(stopped["timing"], "late", "{stopped}");
    let afterwards = bracketed(&dir, "run.fdr", &run.stdout, "spins").pop().unwrap();
    assert_right_or_marked(&afterwards);

    let slowest = dir.sh("fdr slowest sleeps --top 1000").ok();
    assert!(
        slowest.stdout.contains("[late tick]") && slowest.stderr.contains("came late"),
        "{slowest}"
    );
    let info = dir.sh("fdr info --format json").ok().json();
    assert!(
        info["recordings"][0]["coarse_clock"]["longest_stop_ns"].as_u64() >= Some(30_000_000),
        "{info}"
    );
}

#[test]
fn a_child_that_outlives_the_ticker_parks_the_clock() {
    let dir = clocked_app(
        "int main(void) {
  work_until_it_ticks();
  if (fork()) _exit(0);
  while (is_ticking()) usleep(1000);
  BRACKET(sleeps, 20000);
}",
    );
    let run = dir.sh(&format!("{} ./app | cat", preloaded("clock=coarse output=run%c.fdr"))).ok();
    assert_right_or_marked(&bracketed(&dir, "run.fdr", &run.stdout, "sleeps")[0]);
}

#[test]
fn the_ticker_opens_no_descriptor() {
    let dir = app("int main(void) { repeat(work, 100000); usleep(20000); }");
    let options = preloaded("clock=coarse");
    dir.sh(&format!("strace -f -Y -e trace=%file -o calls env {options} ./app")).ok();
    let calls = dir.sh("grep '<fdr-ticker>' calls || true").ok().stdout;
    assert!(!calls.contains("open"), "{calls}");
}

#[test]
fn a_log_whose_ticker_was_killed_says_when_it_last_ticked() {
    let dir = clocked_app("int main(void) { work_until_it_ticks(); other(0); raise(SIGKILL); }");
    // The ticker may park the clock just before the kill.
    until("it is killed while the clock ticks", || {
        dir.sh(&format!("{} ./app", preloaded("clock=coarse tick=10ms output=run%c.fdr")));
        let tail = dir.sh("fdr tail").ok();
        assert!(tail.stdout.contains("other"), "{tail}");
        tail.stderr.contains("the clock's last tick was at").then_some(())
    });
}

#[test]
fn a_function_with_a_trigger_keeps_the_precise_clock() {
    let dir = clocked_app(
        "int main(void) { repeat(work, 100000); for (int n = 1; n <= 5; n++) BRACKET(sleeps, 300 * n); }",
    );
    let run = dir
        .sh("fdr record --clock coarse --tick 100ms --slow 'sleeps>200us' --snapshots s -- ./app")
        .ok();
    let calls = bracketed(&dir, "run.fdr", &run.stdout, "sleeps");
    for (call, inside, outside) in &calls {
        let duration = call["duration_ns"].as_u64().unwrap();
        assert!(
            (inside - inside / 1000..=outside + outside / 1000).contains(&duration),
            "{inside} to {outside}: {call}"
        );
        // All five have one stamp, and each has only its own callee.
        let lines = call["subtree"].as_array().unwrap().iter();
        assert_eq!(
            Vec::from_iter(lines.map(|line| line["name"].as_str().unwrap())),
            ["sleeps", "other"]
        );
        assert_eq!(
            (&call["timing"], &call["subtree"][0]["duration_ns"]),
            (&"precise".into(), &call["duration_ns"])
        );
    }

    let report = dir.report("run.fdr");
    let durations = || calls.iter().map(|(call, ..)| call["duration_ns"].as_u64().unwrap());
    assert_eq!(report.number("sleeps", "total_ns"), durations().sum::<u64>());
    assert_eq!(Some(report.number("sleeps", "max_ns")), durations().max());
    assert_eq!(
        (report.of("sleeps", "coarse"), report.of("work", "coarse")),
        (false.into(), true.into())
    );
    assert!(
        ["min_ns", "p50_ns", "p99_ns", "run_p99_ns"]
            .iter()
            .all(|field| report.of("work", field).is_null())
    );

    let first = &files(&dir, "s")[0];
    let saved = dir.sh(&format!("fdr slowest s/{first} sleeps --format json")).ok().json();
    assert_eq!(
        (&saved["calls"][0]["timing"], &saved["calls"][0]["inferred"]),
        (&"precise".into(), &false.into())
    );
}

#[test]
fn the_whole_run_has_all_its_time_and_its_calls_once_folding_thins_them() {
    let dir = clocked_app(
        "int main(void) {
  BRACKET(sleeps, 30000);
  for (int burst = 0; burst < 20; burst++) repeat(work, 100000), usleep(2000);
}",
    );
    // A supervisor that has fallen behind marks its sums, and is tried again.
    let report = until("no event is missed", || {
        dir.sh("fdr record --clock coarse --size 28M -- ./app").ok();
        let report = dir.report("run.fdr");
        let caveats = report.0["caveats"].to_string();
        (!caveats.contains("folding missed") && caveats.contains("took no tick")).then_some(report)
    });
    assert_eq!(
        (report.exact_calls("work"), report.number("work", "run_timed_calls")),
        (2_000_000, 2_000_000)
    );

    let tree = dir.sh("fdr report --tree").ok().stdout;
    let line = tree.lines().find(|line| line.ends_with(" sleeps")).unwrap();
    assert!(line.trim_start().starts_with(">=1 ") && line.contains('~'), "{tree}");
    let tree = dir.sh("fdr report --tree --format json").ok().json();
    let nodes = || tree["nodes"].as_array().unwrap().iter();
    assert_eq!(
        nodes().map(|node| node["self_ns"].as_u64().unwrap()).sum::<u64>(),
        report.number("main", "run_total_ns")
    );
    let sleeps = nodes().find(|node| node["name"] == "sleeps").unwrap();
    assert!(sleeps["blocked_ns"].as_u64() >= Some(28_000_000), "{sleeps}");
}

#[test]
fn dumps_that_clear_share_no_call() {
    let dir = clocked_app(
        "int main(void) { for (int burst = 0; burst < 40; burst++) repeat(work, 5000), usleep(2000); }",
    );
    dir.sh("fdr record --clock coarse --tick 50ms --every 10ms --clear --max-dumps 1000 --snapshots s -- ./app").ok();
    let recorded: u64 = files(&dir, "s")
        .iter()
        .map(|name| dir.report(&format!("s/{name}")).recorded_calls("work"))
        .sum();
    // A call that is between its stamp and its record at a dump is in neither, with either clock.
    assert!((200_000 - files(&dir, "s").len() as u64..=200_000).contains(&recorded), "{recorded}");
}

#[test]
fn every_view_and_export_says_the_resolution() {
    let dir = app("int main(void) { repeat(work, 1000); usleep(5000); }");
    dir.sh("fdr record --clock coarse --tick 2ms -- ./app").ok();
    let formats = [
        "perfetto",
        "chrome",
        "firefox",
        "pprof",
        "folded",
        "flamegraph",
        "parquet",
        "xray",
        "html",
    ];
    let exports = formats.map(|format| format!("convert --to {format} -o out.{format}"));
    let views = [
        "report",
        "report --tree",
        "report --callers work",
        "slowest work",
        "tail",
        "info",
        "diff run.fdr run.fdr",
    ];
    for command in views.into_iter().chain(exports.iter().map(String::as_str)) {
        let run = dir.sh(&format!("fdr {command}")).ok();
        assert!(run.stderr.contains("a resolution of 2.00 ms"), "{run}");
    }
    for format in ["perfetto", "chrome", "firefox", "pprof", "flamegraph", "parquet"] {
        dir.sh(&format!("gzip -dcf out.{format} | grep -aq 'a resolution of 2.00 ms'")).ok();
    }
    assert_eq!(dir.report("run.fdr").total("resolution_ns"), 2 * TICK);
    let table = dir.sh("fdr report").ok().stdout;
    let row = table.lines().find(|line| line.contains(" work")).unwrap();
    assert!(row.contains("1,000") && row.contains('~'), "{table}");
}

#[test]
fn brief_runs_between_waits_get_a_warning() {
    let dir = app("int main(void) { for (int n = 0; n < 5000; n++) work(n), usleep(50); }");
    until("the machine lets it run", || {
        dir.sh("fdr record --clock coarse -- ./app").ok();
        dir.sh("fdr report").ok().stderr.contains("only briefly between waits").then_some(())
    });
}

#[test]
fn a_program_whose_main_thread_has_left_ends_with_its_last() {
    let dir = app(
        r#"KEEP void *last(void *nothing) { repeat(work, 100000); return 0; } int main(void) { start(last, 0); pthread_exit(0); }"#,
    );
    dir.sh(&format!("{} ./app", preloaded("clock=coarse every=1s"))).ok();
    assert_eq!(dir.report("run.fdr").exact_calls("work"), 100_000);
}
