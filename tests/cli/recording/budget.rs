//! The overhead budget.

use super::*;

#[test]
fn hot_tiny_functions_go_and_the_rest_stay() {
    // `request` has too few events to count as hot in any sample, however fast the machine is.
    let dir = app(r#"
        KEEP void request(long (*step)(long)) { repeat(step, 1000000); PIN; }
        int main(void) {
          for (int i = 0; i < 3; i++) request(work);
          for (int i = 0; i < 3; i++) request(other);
        }"#);
    dir.fdr(&["record", "--budget", "2%", "--", "./app"]).ok();
    let report = dir.report("run.fdr");
    for hot in ["work", "other"] {
        assert_eq!(report.of(hot, "exact"), false);
        assert!((1..3_000_000).contains(&report.calls(hot)), "{}", report.0);
        assert_eq!(report.whole_calls(hot), report.number(hot, "recorded_calls"));
    }
    assert_eq!((report.exact_calls("request"), report.whole_calls("request")), (6, 6));
    let coverage = dir.fdr(&["coverage", "run.fdr", "--format", "json"]).ok().json();
    assert_eq!(coverage["covered"], coverage["total"]);
    assert!(dir.fdr(&["info", "run.fdr"]).ok().stdout.contains("budget"));
}

#[test]
fn a_kept_function_stays_however_hot_it_is() {
    let dir = app("int main(void) { repeat(work, 1000000); repeat(other, 1000000); }");
    dir.fdr(&["record", "--budget", "2%", "--keep", "work", "--", "./app"]).ok();
    let report = dir.report("run.fdr");
    assert_eq!((report.exact_calls("work"), report.whole_calls("work")), (1_000_000, 1_000_000));
    assert_eq!(report.of("other", "exact"), false);
}

#[test]
fn the_example_server_shows_the_cause_of_every_slow_request() {
    let dir = Dir::new();
    dir.compile("gcc -O2 -g -pthread", "server.c", include_str!("../../../examples/server.c"));
    let run = dir
        .sh("fdr record --budget 2% --slow 'handle>25ms' --snapshots slow --max-snapshots 30000 -- ./server 30000")
        .ok();
    assert_eq!(run.stdout, "30000 requests, 3 slow\n");
    // On a busy machine, a request that was preempted is slow too.
    let shown = files(&dir, "slow")
        .into_iter()
        .map(|log| dir.sh(&format!("fdr slowest slow/{log} handle --top 1")).ok().stdout);
    assert!(
        shown
            .filter(|tree| tree.contains("rotate_journal") && tree.contains("sync_to_disk"))
            .count()
            >= 3
    );
}

/// `work` is hot until the budget has turned it off, and is then called seldom until it is counted again.
const COOLS: &str = r#"
KEEP void request(long calls) { repeat(work, calls); PIN; }

static void *idle(void *unused) { for (;;) pause(); return unused; }
int main(void) {
  start(idle, 0);
  request(3000000);
  touch("cool");
  while (access("go", F_OK)) request(1), usleep(1000);
  request(1);
}"#;

#[test]
fn a_function_that_has_cooled_comes_back() {
    for (dir, flags) in [(app(COOLS), ""), (stock_app("gcc -O0", COOLS), "--patch")] {
        let mut running =
            Background::shell(&dir, &format!("fdr record --budget 2% {flags} -- ./app"));
        until_exists(&dir, "cool");
        until("it is on again", || {
            let info = dir.fdr(&["info", "run.fdr", "--format", "json"]).ok().json();
            let switches = info["recordings"][0]["switches"].as_array().unwrap();
            let is_back = |switch: &Value| switch["on"] == true && switch["functions"][0] == "work";
            switches.iter().any(is_back).then_some(())
        });
        dir.write("go", "");
        running.ended();
        assert_eq!(dir.fdr(&["info", "run.fdr", "--off"]).ok().stdout, "No function is off.\n");
        let tail = dir.fdr(&["tail", "run.fdr", "--calls", "3"]).ok().stdout;
        assert!(tail.contains("work"), "{tail}");
    }
}

#[test]
fn the_place_of_missing_frames_is_marked_and_what_is_off_is_listed() {
    let dir = app(
        "KEEP void request(void) { repeat(work, 3000000); PIN; } KEEP void quiet(void) { other(0); PIN; } \
         int main(void) { quiet(); request(); }",
    );
    // With no service and no other events, nothing gives it back.
    dir.sh(&format!("{} ./app", preloaded("budget=2% skip=other"))).ok();
    for command in
        ["report run.fdr --tree", "slowest run.fdr main --calls 3", "tail run.fdr --calls 2"]
    {
        let shown = dir.sh(&format!("fdr {command}")).ok().stdout;
        assert!(
            shown.contains("request [may hide work]") && !shown.contains("quiet [may"),
            "{shown}"
        );
    }
    let off = dir.sh("fdr info run.fdr --off --format json").ok().json();
    let mut rows: Vec<_> = off["off"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| format!("{} {}", row["name"], row["cause"]))
        .collect();
    rows.sort();
    assert_eq!(rows, [r#""other" null"#, r#""work" "budget""#]);
}

#[test]
fn after_a_slow_call_the_next_one_shows_what_was_off_under_it() {
    let dir = app(r#"
KEEP void lock(int is_slow) { if (is_slow) usleep(30000); PIN; }
KEEP void store(long times, int is_slow) { while (times--) lock(is_slow); PIN; }
KEEP void handle(long times, int is_slow) { store(times, is_slow); PIN; }
int main(void) { store(1000000, 0); handle(1, 1); handle(1, 1); }"#);
    dir.sh("fdr record --budget 2% --slow 'handle>20ms' --snapshots s -- ./app").ok();
    let last = files(&dir, "s").pop().unwrap();
    assert!(dir.report(&format!("s/{last}")).number("lock", "total_ns") >= 30_000_000);
}

#[test]
fn no_pause_is_made_under_a_filter_that_came_after_the_attach() {
    let dir = stock_app(
        "gcc",
        r#"#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
static volatile int sum;
KEEP int hot(int x) { int before = sum; work(x); return x + before + sum; }
KEEP void step(void) { for (int i = 0; i < 3000; i++) hot(i); for (int i = 0; i < 300000; i++) sum++; }
static void *idles(void *unused) { pause(); return unused; }
int main(void) {
  start(idles, 0);
  touch("ready");
  await("attached");
  struct sock_filter filter[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_clone, 0, 1),
    BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
  CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, 2, &(struct sock_fprog){4, filter}));
  for (uint64_t end = nanoseconds() + 1200000000; nanoseconds() < end;) step();
}"#,
    );
    let mut app = Background::shell(&dir, "sh -c 'echo $$ > pid; exec ./app'");
    until_exists(&dir, "ready");
    let mut attach = Background::shell(&dir, "fdr attach $(cat pid) --budget 2%");
    until("it records", || {
        dir.sh("cat background.err").stdout.contains("attached to").then_some(())
    });
    dir.write("attached", "");
    assert!(app.ended().success());
    attach.ended();
}
