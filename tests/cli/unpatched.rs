//! How the views show functions that the recorder left alone.

use fdr_core::{Reason, TickRate, table};
use fdr_reader::write::{self, FunctionEntry, LogWriter, ObjectEntry};
use serde_json::json;

use crate::support::Dir;

const HOSTILE: &str = "</script>\u{1b}[2J";

/// A directory with `run.fdr`, whose functions have these names and flags. The first ran `calls` times.
fn with_log(functions: &[(&str, u32)], calls: u64) -> Dir {
    let header = write::header([1; 16], TickRate::per_second(1_000_000_000));
    let mut log = LogWriter::new(Vec::new(), header).unwrap();
    let entry = |&(name, flags)| FunctionEntry { flags, ..FunctionEntry::named(name) };
    let object = ObjectEntry { path: b"/bin/app", ..ObjectEntry::default() };
    log.object(&object, &functions.iter().map(entry).collect::<Vec<_>>()).unwrap();
    log.counters(&[calls]).unwrap();
    let dir = Dir::new();
    dir.write("run.fdr", log.finish().unwrap());
    dir
}

/// Eight functions are left alone, one was off, and one is fdr's own.
fn mixed() -> Dir {
    let mut functions = vec![
        ("main", 0),
        ("off", table::Function::INEXACT),
        ("own", table::Function::HIDDEN | Reason::UNKNOWN_CODE.flags()),
        (HOSTILE, Reason(200).flags()),
    ];
    functions.extend(
        ["g", "f", "e", "d", "c", "b", "a"].map(|name| (name, Reason::LOOP_AT_ENTRY.flags())),
    );
    with_log(&functions, 1)
}

#[test]
fn report_names_a_few_for_each_reason_and_info_names_all() {
    const FIRST: &str = "\n7 functions not traced: a loop may jump to its entry sled\n  \
        a  (app)\n  b  (app)\n  c  (app)\n  d  (app)\n  e  (app)\n";
    const LAST: &str =
        "\n1 function not traced: reason 200 of a later release\n  </script>\\u{1b}[2J  (app)\n";
    let dir = mixed();
    for (view, rest) in [
        ("report", "  ... and 2 more; `fdr info` lists them all\n"),
        ("report --tree", "  ... and 2 more; `fdr info` lists them all\n"),
        ("info --top 1", "  f  (app)\n  g  (app)\n"),
    ] {
        let output = dir.sh(&format!("fdr {view} run.fdr")).ok();
        assert!(output.stdout.ends_with(&[FIRST, rest, LAST].concat()), "{output}");
    }
}

#[test]
fn json_has_all_that_the_filter_keeps_also_after_a_merge() {
    let dir = mixed();
    dir.fdr(&["merge", "run.fdr", "-o", "merged.fdr"]).ok();
    let first =
        json!({ "name": "a", "object": "/bin/app", "reason": "a loop may jump to its entry sled" });
    let list = |view| dir.sh(&format!("fdr {view} --format json")).ok().json()["unpatched"].take();
    for view in ["report run.fdr", "report merged.fdr", "info run.fdr"] {
        let all = list(view);
        assert_eq!((all.as_array().unwrap().len(), &all[0]), (8, &first), "{view}");
        assert_eq!(all[7]["name"], HOSTILE);
    }
    assert_eq!(list("report run.fdr --callers a"), json!([first]));
    assert_eq!(list("report run.fdr --function main"), json!([]));
}

#[test]
fn they_are_not_traced_in_coverage_and_have_their_own_caveat() {
    let output = mixed().fdr(&["coverage", "run.fdr"]).ok();
    assert!(output.stdout.ends_with("1 of 10 functions ran (10.0%), 9 not traced\n"), "{output}");
    assert!(output.stderr.contains("the counts of 9 functions are lower bounds"), "{output}");
    let output = mixed().fdr(&["report", "run.fdr"]).ok();
    for caveat in ["left 8 functions alone", "off at some time for 1 function,"] {
        assert!(output.stderr.contains(caveat), "{output}");
    }
}

#[test]
fn an_empty_report_says_that_every_function_was_left_alone() {
    let dir = with_log(&[("main", Reason::SPLIT_STACK.flags())], 0);
    let output = dir.fdr(&["report", "run.fdr"]).ok();
    assert!(
        output.stdout.starts_with("No calls: the recorder left every function alone"),
        "{output}"
    );
    assert!(output.stdout.ends_with("-fsplit-stack\n  main  (app)\n"), "{output}");
    assert!(!output.stderr.contains("was off"), "{output}");
}
