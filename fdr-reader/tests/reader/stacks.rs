//! Which frame each event belongs to.

use fdr_core::record::CallKind::{Entry, Exit};
use fdr_core::table;
use fdr_reader::{CallTree, Nanos, Options};

use crate::support::{Script, calls, folded, header, log_of, row};

#[test]
fn recursion_counts_once_in_total() {
    let log = log_of("+main@0 +f@32 +f@64 -f@64 -f@32 -main@0");
    assert_eq!(folded(&log), ["main 200", "main;f 200", "main;f;f 100"]);
    let f = row(&log, "f");
    assert_eq!((f.recorded_calls, f.total, f.self_time), (2, Nanos(300), Nanos(300)));
    assert_eq!(f.durations.map(|all| (all.min.0, all.max.0)), Some((100, 300)));
}

#[test]
fn the_target_of_a_tail_call_is_a_sibling() {
    let log = log_of("+main@0 +a@32 ^a@32 +b@32 -b@32 -main@0");
    assert_eq!(calls(&log), ["main;a 100 tail_call", "main;b 100 returned", "main 500 returned"]);
}

#[test]
fn calls_after_a_throw_get_their_true_caller() {
    let log = log_of("+main@0 +a@32 +b@64 +after@32 -after@32 +a@32 -main@0");
    let expected = [
        "main;a;b 0 unwound",
        "main;a 100 unwound",
        "main;after 100 returned",
        "main;a 0 unwound",
        "main 600 returned",
    ];
    assert_eq!(calls(&log), expected);
    assert_eq!(row(&log, "a").durations, None);
}

#[test]
fn caught_exceptions_grow_nothing() {
    for (kind, round) in [
        (table::Object::SLEDS, "+a@32 +b@64"),
        (table::Object::SLEDS, "+huge@32 +b@900000"),
        (table::Object::SLEDS, "+b@900000 +c@900032"),
        (table::Object::HOOKS, "+a@32 +b@64"),
    ] {
        let mut script = Script::new();
        script.kind = kind;
        script.run("+main@0").run(&format!("{round} ").repeat(3000)).run("-main@0");
        let log = script.open();
        let most = if kind == table::Object::SLEDS { 3 } else { 66 };
        assert!(log.call_tree().unwrap().nodes.iter().all(|node| node.depth < most), "{round}");
        assert_eq!(row(&log, "b").unwound_calls, 3000, "{round}");
    }
}

#[test]
fn a_handler_on_another_stack_unwinds_nothing() {
    for at in [-1_000_000, 1_000_000] {
        let log = log_of(&format!("+main@0 +work@32 +on@{at} -on@{at} -work@32 -main@0"));
        let expected = ["main;work;on 100 returned", "main;work 300 returned", "main 500 returned"];
        assert_eq!(calls(&log), expected);

        let log = log_of(&format!("+main@0 +work@32 +on@{at} +next@32 -next@32 -main@0"));
        assert_eq!(folded(&log), ["main 300", "main;next 100", "main;work 100", "main;work;on 0"]);
    }
}

#[test]
fn a_signal_stack_inside_a_frame_is_another_stack() {
    let log = log_of(
        "+main@0 +work@8288 +on@3400 -on@3400 +on@3400 +next@8320 -next@8320 -work@8288 -main@0",
    );
    let expected = [
        "main;work;on 100 returned",
        "main;work;next 100 returned",
        "main;work 600 returned",
        "main 800 returned",
        "on 0 unwound",
    ];
    assert_eq!(calls(&log), expected);
}

#[test]
fn a_coroutine_whose_stack_is_in_a_frame_is_not_its_schedulers_caller() {
    let log =
        log_of("+main@0 +run@65600 +body@64 +pick@65632 -pick@65632 -body@64 -run@65600 -main@0");
    let expected = [
        "main;run;pick 100 returned",
        "main;body 300 returned",
        "main;run 500 returned",
        "main 700 returned",
    ];
    assert_eq!(calls(&log), expected);
}

#[test]
fn coroutines_on_adjacent_stacks_keep_their_own_calls() {
    for kind in [table::Object::SLEDS, table::Object::HOOKS] {
        let mut script = Script::new();
        script.kind = kind;
        script.run("+main@0 +a@1016384 +yield@1016416 +b@1000000 +yield@1000032");
        script.run("-yield@1016416 -a@1016384 -yield@1000032 -b@1000000 -main@0");
        let log = script.open();
        let (yields, profile) = (row(&log, "yield"), log.profile().unwrap());
        assert_eq!((yields.recorded_calls, yields.unwound_calls), (2, 0));
        assert_eq!(yields.durations.map(|all| (all.min.0, all.max.0)), Some((300, 300)));
        assert_eq!(profile.total, Nanos(900));
        assert!(calls(&log).contains(&"main;b;yield 300 returned".into()));
    }
}

#[test]
fn exits_without_entries_are_inferred_ancestors() {
    let log = log_of("+leaf@96 -leaf@96 -inner@64 +leaf@64 -leaf@64 -outer@32 +open@32");
    let expected = [
        "outer;inner;leaf 100 returned",
        "?outer;inner 200 returned",
        "outer;leaf 100 returned",
        "?outer 500 returned",
        "open 0 open",
    ];
    assert_eq!(calls(&log), expected);
    let outer = row(&log, "outer");
    assert_eq!((outer.recorded_calls, outer.inferred_calls, outer.durations), (0, 1, None));
}

#[test]
fn no_call_spans_a_gap() {
    let mut script = Script::new();
    script.run("+main@0 +f@32").flush();
    script.thread.skip(1);
    script.run("-f@32 -main@0");
    let expected = ["main;f 0 open", "main 100 open", "?main;f 0 returned", "?main 100 returned"];
    assert_eq!(calls(&script.open()), expected);
}

#[test]
fn a_window_cuts_the_calls_that_cross_it() {
    let text = "+main@0 +early@32 -early@32 +f@32 -f@32 +late@32 -late@32 -main@0";
    let mut header = header(1);
    (header.window_start, header.window_end) = (352.into(), 652.into());
    let mut snapshot = Script::with(header);
    snapshot.run(text);
    let (mut whole, mut options) = (Script::new(), Options::default());
    whole.run(text);
    (options.from, options.until) = (Some(Nanos(352)), Some(Nanos(652)));
    for log in [snapshot.open(), fdr_reader::Log::from_bytes(whole.bytes(), &options).unwrap()] {
        assert_eq!(calls(&log), ["main;f 100 returned", "main;late 52 open", "?main 300 open"]);
        assert_eq!(log.events(), 3);
    }
}

#[test]
fn deep_recursion_is_folded_and_still_adds_up() {
    let mut script = Script::new();
    (0..100_000).for_each(|depth| script.record(Entry, "f", 16 * depth));
    (0..100_000).rev().for_each(|depth| script.record(Exit, "f", 16 * depth));
    let log = script.open();
    let (tree, f) = (log.call_tree().unwrap(), row(&log, "f"));
    assert_eq!((tree.nodes.len(), tree.is_folded), (CallTree::MAX_DEPTH, true));
    assert_eq!([tree.total(), f.total, f.self_time], [Nanos(19_999_900); 3]);
}
