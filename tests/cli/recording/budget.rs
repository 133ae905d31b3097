//! The overhead budget.

use super::*;

#[test]
fn hot_tiny_functions_go_and_the_rest_stay() {
    let dir = app(r#"
        STEP(kept)
        KEEP void request(long (*step)(long)) { repeat(step, 100000); kept(0); PIN; }
        int main(void) {
          for (int i = 0; i < 30; i++) request(work);
          for (int i = 0; i < 30; i++) request(other);
          repeat(kept, 100000);
        }"#);
    dir.fdr(&["record", "--budget", "2%", "--keep", "kept", "--", "./app"]).ok();
    let report = dir.report("run.fdr");
    for hot in ["work", "other"] {
        assert!(
            report.of(hot, "exact") == false && (1..300_000).contains(&report.calls(hot)),
            "{}",
            report.0
        );
        assert_eq!(
            (report.number(hot, "open_calls"), report.number(hot, "unwound_calls")),
            (0, 0),
            "{}",
            report.0
        );
    }
    for (name, calls) in [("request", 60), ("kept", 100_060)] {
        assert_eq!(
            (report.number(name, "recorded_calls"), report.of(name, "exact")),
            (calls, true.into())
        );
    }
    let coverage = dir.fdr(&["coverage", "run.fdr", "--format", "json"]).ok().json();
    assert_eq!(coverage["covered"], coverage["total"]);
    assert!(dir.fdr(&["info", "run.fdr"]).ok().stdout.contains("budget"));
}

#[test]
fn the_example_server_shows_the_cause_of_every_slow_request() {
    let dir = Dir::new();
    dir.compile("gcc -O2 -g -pthread", "server.c", include_str!("../../../examples/server.c"));
    let run = dir
        .sh("fdr record --budget 2% --slow 'handle>25ms' --snapshots slow -- ./server 30000")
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
