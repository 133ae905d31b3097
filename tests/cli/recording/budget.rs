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
