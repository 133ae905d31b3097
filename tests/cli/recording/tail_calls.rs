//! Calls that end by jumping into code that is not recorded, and timelines without the short calls.

use super::*;

const SOURCE: &str = r#"
KEEP void read_disk(void) { usleep(20000); }
KEEP void handle(void) { repeat(work, 3000); read_disk(); PIN; }
int main(void) { for (int i = 0; i < 5; i++) handle(); }"#;

#[test]
fn the_time_after_the_jump_is_the_functions_and_is_marked() {
    for (dir, flags) in [(app(SOURCE), ""), (stock_app("gcc", SOURCE), "--patch --size 16K")] {
        dir.sh(&format!("fdr record {flags} -- ./app")).ok();
        let report = dir.report("run.fdr");
        let [calls, total] =
            ["calls_with_tail", "total_ns"].map(|field| report.number("read_disk", field));
        assert!(calls > 0 && total >= calls * 20_000_000, "{}", report.0);
        assert_eq!(report.number("handle", "callees_with_tail"), calls);
        for (command, mark) in [
            ("report run.fdr", "with a tail call]"),
            ("report run.fdr --tree", "[with a tail call]"),
            ("slowest run.fdr handle", "[with its tail call]"),
        ] {
            let shown = dir.sh(&format!("fdr {command}")).ok().stdout;
            let line = shown.lines().rfind(|line| line.contains("read_disk")).unwrap();
            assert!(line.contains(mark) && (line.contains("<=") || line.contains('~')), "{shown}");
        }
        assert!(dir.sh("fdr slowest run.fdr read_disk").ok().stdout.contains("took at most"));
    }
}

#[test]
fn a_timeline_can_leave_out_short_calls() {
    let dir = app(SOURCE);
    dir.sh("fdr record --no-waits -- ./app").ok();
    let trace = dir.sh("fdr convert run.fdr --to chrome --min-duration 20ms").ok().json();
    let (mut open, mut slices) = (Vec::new(), Vec::new());
    for event in trace["traceEvents"].as_array().unwrap() {
        if event["ph"] == "B" {
            open.push(event);
        } else if event["ph"] == "E" {
            let begin = open.pop().unwrap();
            assert!(event["ts"].as_f64().unwrap() - begin["ts"].as_f64().unwrap() >= 19_999.0);
            slices.push((begin["name"].as_str().unwrap(), open.len()));
        }
    }
    // On a busy machine, a short call that was preempted is long too.
    slices.retain(|(name, _)| *name != "work");
    let mut expected = [("read_disk", 2), ("handle", 1)].repeat(5);
    expected.push(("main", 0));
    assert_eq!(slices, expected);
    dir.sh("fdr convert run.fdr --to folded --min-duration 1ms").fails_with("have sums");
}
