//! Logs that earlier releases wrote open whole.

use crate::support::{Dir, Report};

const V1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1");

fn field(report: &Report, name: &str, field: &str) -> serde_json::Value {
    report.functions(name).next().unwrap_or_else(|| panic!("no {name} in {}", report.0))[field]
        .clone()
}

#[test]
fn version_1_in_each_mode_closed_and_killed() {
    let dir = Dir::new();
    for name in
        ["ring", "stream", "count", "ring-killed", "stream-killed", "count-killed", "compressed"]
    {
        let log = format!("{V1}/{name}.fdr");
        let report = dir.report(&log);
        let calls = ["main", "worker", "batch", "leaf", "finish"].map(|name| report.calls(name));
        assert_eq!(
            (calls, field(&report, "leaf", "exact")),
            ([1, 1, 3, 1610, 1], true.into()),
            "{name}"
        );
        let coverage = dir.fdr(&["coverage", &log, "--format", "json"]).ok().json();
        assert_eq!((&coverage["covered"], &coverage["total"]), (&5.into(), &6.into()), "{name}");
        if name.starts_with("count") {
            continue;
        }

        // An entry and an exit for each call, and one custom event. A kill leaves two calls open.
        let events = 2 * 1616 + 1 - 2 * u64::from(name.ends_with("killed"));
        let [kept, overwritten, lost] = ["events", "overwritten_events", "lost_events"]
            .map(|total| report.0[total].as_u64().unwrap());
        assert_eq!(
            (kept + overwritten, overwritten > 0, lost),
            (events, name.starts_with("ring"), 0),
            "{name}"
        );
        let tail = dir.fdr(&["tail", &log]).ok().stdout;
        assert!(tail.contains("worker") && tail.contains("finishing"), "{name}: {tail}");
    }
}

#[test]
fn version_1_with_tasks_arguments_and_a_panic() {
    let (dir, log) = (Dir::new(), format!("{V1}/rust.fdr"));
    let report = dir.report(&log);
    assert_eq!(
        (report.calls("program::task"), field(&report, "program::task", "polls")),
        (1, 2.into())
    );
    assert_eq!(field(&report, "program::fails", "unwound_calls"), 1);
    assert!(dir.fdr(&["tail", &log]).ok().stdout.contains("-7"));
}

#[test]
fn version_1_with_waits_values_a_budget_and_line_counters() {
    let (dir, log) = (Dir::new(), format!("{V1}/watched.fdr"));
    let report = dir.report(&log);
    assert!(field(&report, "handle", "blocked_ns").as_u64().unwrap() > 1_000_000);
    assert_eq!(field(&report, "leaf", "exact"), false);
    let slowest = dir.fdr(&["slowest", &log, "handle"]).ok().stdout;
    assert!(slowest.contains(r#"handle (id=7, key="key") = 100"#), "{slowest}");
    let convert = format!("fdr convert {log} --to profraw -o counts");
    let leaf = dir.sh(&format!("{convert}; llvm-profdata-19 show --function=leaf counts/*")).ok();
    assert!(leaf.stdout.contains("Function count: 100000"), "{leaf}");
}

#[test]
fn a_coarse_log_has_its_precise_and_its_coarse_times() {
    let report = Dir::new().report(&format!("{V1}/coarse.fdr"));
    assert_eq!((report.calls("leaf"), &report.0["resolution_ns"]), (2000, &1_000_000.into()));
    let [precise, coarse] =
        ["handle", "sleeps"].map(|name| field(&report, name, "max_ns").as_u64().unwrap());
    assert!((300_000..900_000).contains(&precise) && (19_000_000..22_000_000).contains(&coarse));
    assert!(field(&report, "leaf", "p50_ns").is_null());
}
