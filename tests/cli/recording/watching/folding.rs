//! The whole run and the whole stack, from a ring that has wrapped.

use super::*;

const EARLY_AND_KILLED: &str = "KEEP void serves(void) { wraps(); raise(SIGKILL); PIN; }
    int main(void) { sleeps(); serves(); PIN; }";

fn record(dir: &Dir, flags: &str) {
    dir.sh(&format!("fdr record -q --size 256K {flags} -- ./app"));
    assert!(dir.report("run.fdr").total("overwritten_events") > 0);
}

#[test]
fn sums_hold_what_was_overwritten_and_survive_a_kill() {
    let dir = watched_app(EARLY_AND_KILLED);
    record(&dir, "");
    let report = dir.report("run.fdr");
    assert_eq!((report.recorded_calls("sleeps"), report.number("sleeps", "total_ns")), (0, 0));
    assert!(report.number("sleeps", "run_max_ns") > 39 * MS);
    assert_eq!(report.number("work", "run_timed_calls"), report.exact_calls("work"));
    let functions = report.0["functions"].as_array().unwrap();
    let self_times: u64 = functions.iter().map(|function| number(&function["run_self_ns"])).sum();
    assert_eq!(self_times, report.number("main", "run_total_ns"));

    let run = dir.sh("fdr convert run.fdr --to folded").ok();
    let expected = format!("main;sleeps {}", report.number("sleeps", "run_total_ns"));
    assert!(
        run.stdout.lines().any(|line| line == expected) && !run.stderr.contains("missed"),
        "{run}"
    );
    assert!(dir.sh("fdr report run.fdr --tree --time blocked").ok().stdout.contains("sleeps"));
    assert!(!dir.sh("fdr report run.fdr --tree --from 1ms").ok().stdout.contains("sleeps"));

    dir.sh("fdr merge run.fdr --compress -o small.fdr").ok();
    assert_eq!(
        dir.report("small.fdr").of("sleeps", "run_max_ns"),
        report.of("sleeps", "run_max_ns")
    );
}

#[test]
fn tail_has_every_open_call_with_its_start() {
    let dir = watched_app(EARLY_AND_KILLED);
    record(&dir, "");
    let thread = &json_of(&dir, "tail run.fdr --calls 0")["threads"][0];
    assert_eq!(open_calls(thread), ["main", "serves"]);
    let [main, serves] = [0, 1].map(|depth| &thread["calls"][depth]);
    assert!(number(&serves["start_ns"]) > number(&main["start_ns"]) + 39 * MS, "{thread}");
    assert!(
        main["inferred"] == false
            && main["remembered"] == true
            && thread["may_lack_callers"] == false,
        "{thread}"
    );
}

#[test]
fn it_can_be_turned_off() {
    let dir = watched_app(EARLY_AND_KILLED);
    record(&dir, "--no-fold");
    assert_eq!(dir.report("run.fdr").of("sleeps", "run_total_ns"), Value::Null);
    assert_eq!(json_of(&dir, "tail run.fdr")["threads"][0]["may_lack_callers"], true);
}

#[test]
fn a_snapshot_has_the_callers_of_its_call() {
    let dir = watched_app(
        "KEEP void serves(void) { wraps(); sleeps(); PIN; } int main(void) { serves(); PIN; }",
    );
    record(&dir, "--slow 'sleeps>10ms' --snapshots slow");
    assert_eq!(
        json_of(&dir, "slowest slow sleeps")["calls"][0]["callers"],
        serde_json::json!(["main", "serves"])
    );
}

#[test]
fn a_forked_child_is_inside_the_calls_of_its_parent() {
    let dir = watched_app(
        "KEEP void dies(void) { wraps(); abort(); }
        KEEP void forks(void) { if (!fork()) dies(); wait(0); PIN; }
        KEEP void serves(void) { wraps(); forks(); PIN; }
        int main(void) { serves(); PIN; }",
    );
    for flags in ["", "--mode stream"] {
        dir.sh(&format!("fdr record -q --size 256K {flags} -- ./app")).ok();
        let tail = json_of(&dir, "tail run.fdr --calls 0");
        let stacks: Vec<_> = tail["threads"].as_array().unwrap().iter().map(open_calls).collect();
        assert!(stacks.contains(&vec!["main", "serves", "forks", "dies"]), "{flags}: {stacks:?}");
    }
}

#[test]
fn what_folding_has_missed_is_counted() {
    let dir = watched_app(
        "int main(void) { kill(getppid(), SIGSTOP), repeat(work, 1000000), kill(getppid(), SIGCONT), wraps(); }",
    );
    record(&dir, "");
    let report = dir.report("run.fdr");
    assert!(report.number("work", "run_timed_calls") < report.exact_calls("work"));
    assert!(report.0["caveats"].to_string().contains("folding missed"), "{}", report.0);
    for view in ["", "--tree"] {
        let row = dir.sh(&format!("fdr report run.fdr {view} | grep ' work'")).ok();
        assert!(row.stdout.contains('~'), "{row}");
    }
}

#[test]
fn threads_add_up_and_recursion_counts_once() {
    let dir = watched_app(
        "KEEP long recurses(long depth) { long sum = depth ? recurses(depth - 1) + other(0) : usleep(100); PIN; return sum; }
        KEEP void *runs(void *nothing) { for (int i = 0; i < 50; i++) recurses(i); return 0; }
        int main(void) { pthread_t thread = start(runs, 0); runs(0), pthread_join(thread, 0), wraps(); }",
    );
    record(&dir, "");
    let report = dir.report("run.fdr");
    for (function, calls) in [("recurses", 2550), ("other", 2450), ("runs", 2)] {
        assert_eq!(report.number(function, "run_timed_calls"), calls);
    }
    let inside = report.number("recurses", "run_self_ns") + report.number("other", "run_total_ns");
    assert_eq!(report.number("recurses", "run_total_ns"), inside);
}

#[test]
fn a_long_call_counts_once_in_many_snapshots_and_with_a_child() {
    let dir = watched_app(
        "KEEP void serves(void) {
          for (int i = 0; i < 3; i++) sleeps(), wraps();
          if (!fork()) sleeps(), _exit(0);
          wait(0);
        }
        int main(void) { serves(); PIN; }",
    );
    record(&dir, "--slow 'sleeps>10ms' --snapshots slow");
    for log in ["slow", "run.fdr"] {
        let slowest = json_of(&dir, &format!("slowest {log} serves"));
        assert_eq!(slowest["calls"].as_array().unwrap().len(), 1, "{slowest}");
    }
}

#[test]
fn self_times_add_up_although_buffers_were_skimmed() {
    // The supervisor finds most of a large ring waiting for it.
    let dir = watched_app(
        r#"int main(void) {
        for (int i = 0; i < 4; i++) {
            kill(getppid(), SIGSTOP), repeat(work, 300000), kill(getppid(), SIGCONT);
            for (int i = 0; i < 3; i++) wraps();
        }
    }"#,
    );
    dir.sh("fdr record -q --size 8M -- ./app").ok();
    let report = dir.report("run.fdr");
    assert!(report.number("work", "run_timed_calls") < report.exact_calls("work"));
    let functions = report.0["functions"].as_array().unwrap();
    let self_times: u64 = functions.iter().map(|function| number(&function["run_self_ns"])).sum();
    assert_eq!(self_times, report.number("main", "run_total_ns"));
}
