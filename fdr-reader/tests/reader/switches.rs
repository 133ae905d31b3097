//! Calls of functions that were turned off or on while they ran.

use fdr_core::block::BlockKind;
use fdr_core::record::CallKind::{Entry, Exit};
use fdr_core::table::{self, Object};
use fdr_reader::{Log, Nanos, Options};
use zerocopy::IntoBytes;

use crate::support::{PID, Script, calls, folded, row};

/// `hot` has no exit. `rare` is a call of `main`, from further down the stack.
const LATE_ENTRY: &str = "+hot@32 +rare@320 -rare@320";

fn in_main() -> Script {
    let mut script = Script::new();
    script.run("+main@0");
    script
}

#[test]
fn a_function_that_is_switched_off_leaves_no_frame_and_no_duration() {
    let mut script = in_main();
    script.run("+hot@32 +slow@64").switch(PID, "hot", false);
    script.run("-slow@64 +slow@64 -slow@64 -hot@32 -main@0");
    let log = script.open();
    assert_eq!(folded(&log), ["main 500", "main;hot 0", "main;hot;slow 0", "main;slow 200"]);
    let hot = row(&log, "hot");
    assert_eq!((hot.durations, hot.switched_off_calls), (None, 1));
    assert_eq!(row(&log, "slow").durations.map(|all| all.min.0), Some(100));
}

#[test]
fn an_entry_after_the_switch_takes_no_time_and_no_callee() {
    for kind in [Object::SLEDS, Object::MACRO, Object::HOOKS] {
        for (last, main) in [("-main@0", "main 400 returned"), ("", "main 300 open")] {
            let mut script = in_main();
            script.kind = kind;
            script.switch(PID, "hot", false).run(LATE_ENTRY).run(last);
            let expected = ["main;hot 0 switched_off", "main;rare 100 returned", main];
            assert_eq!(calls(&script.open()), expected);
        }
    }
}

#[test]
fn every_pass_ends_a_late_entry_however_many_buffers_follow() {
    let mut script = in_main();
    script.switch(PID, "hot", false).run(&"+hot@32 -hot@32 ".repeat(1000)).run("+hot@32");
    script.run(&"+rare@320 -rare@320 ".repeat(5000)).run("-main@0");
    let log = script.open();
    assert_eq!(folded(&log), ["main 600200", "main;hot 100000", "main;rare 500000"]);
    let hot = row(&log, "hot");
    assert_eq!((hot.total, hot.recorded_calls, hot.switched_off_calls), (Nanos(100_000), 1001, 1));
    assert_eq!(log.slowest(2).unwrap()[1].duration, Nanos(100));
}

#[test]
fn a_late_entry_before_a_window_is_not_inferred_in_it() {
    let (mut script, mut options) = (in_main(), Options::default());
    script.switch(PID, "hot", false).run(LATE_ENTRY).run("-main@0");
    options.from = Some(Nanos(250));
    let log = Log::from_bytes(script.bytes(), &options).unwrap();
    assert_eq!(calls(&log), ["main;rare 100 returned", "?main 250 returned"]);
}

#[test]
fn a_late_entry_is_not_paired_with_an_exit_after_the_function_is_on_again() {
    let mut script = in_main();
    script.switch(PID, "hot", false).run(LATE_ENTRY).switch(PID, "hot", true);
    script.run("-hot@32 +hot@32 -hot@32 +hot@32 +crash@64");
    let expected = [
        "main;hot 0 switched_off",
        "main;rare 100 returned",
        "main;hot 100 returned",
        "main;hot;crash 0 open",
        "main;hot 100 open",
        "main 800 open",
    ];
    assert_eq!(calls(&script.open()), expected);
}

#[test]
fn a_frame_is_unwound_only_where_the_log_shows_that_its_function_was_on() {
    let first_call = |prepare: fn(&mut Script)| {
        let mut script = in_main();
        script.flags.insert("hot", table::Function::INEXACT);
        prepare(&mut script);
        script.run(LATE_ENTRY).run("-main@0");
        calls(&script.open()).into_iter().find(|call| call.starts_with("main;hot ")).unwrap()
    };
    let (off, unwound) = ("main;hot 0 switched_off", "main;hot 200 unwound");
    assert_eq!(first_call(|_| {}), off, "no block tells");
    assert_eq!(first_call(|script| _ = script.switch(PID - 1, "hot", false)), off, "inherited");
    assert_eq!(first_call(|script| _ = script.switch(PID, "hot", true)), off, "half patched");
    assert_eq!(first_call(|script| script.switch(PID, "hot", true).time += 1 << 30), unwound);
    assert_eq!(first_call(|script| _ = script.switch(PID - 1, "hot", true)), unwound);
}

#[test]
fn a_deep_stack_returns_through_hooks_whose_entries_were_off() {
    const DEPTH: i64 = 20_000;
    let mut script = Script::new();
    script.kind = Object::HOOKS;
    for depth in 0..DEPTH {
        script.record(Entry, "even", 64 * depth);
    }
    script.switch(PID, "odd", true);
    for depth in (0..DEPTH).rev() {
        script.record(Exit, "odd", 64 * depth + 32);
        script.record(Exit, "even", 64 * depth);
    }
    let even = row(&script.open(), "even");
    assert_eq!((even.recorded_calls, even.unwound_calls), (DEPTH as u64, 0));
    assert_eq!(even.durations.map(|all| all.min), Some(Nanos(200)));
}

#[test]
fn another_process_s_switch_leaves_the_stack_of_a_crash_alone() {
    let mut script = in_main();
    script.switch(PID + 1, "hot", false).run("+hot@32 +crash@64");
    assert_eq!(
        calls(&script.open()),
        ["main;hot;crash 0 open", "main;hot 100 open", "main 200 open"]
    );
}

#[test]
fn once_the_room_for_switches_is_used_up_no_open_frame_is_trusted() {
    let mut script = in_main();
    script.switch(PID, "hot", true).run(LATE_ENTRY);
    let filler = [table::Switch::default().as_bytes(), &vec![0; 8 << 20]].concat();
    script.log.table(BlockKind::SWITCH, &[&filler]).unwrap();
    let log = script.open();
    assert_eq!(calls(&log), ["main;hot 0 switched_off", "main;rare 100 returned", "main 300 open"]);
    assert!(log.caveats().iter().any(|caveat| caveat.message.contains("switched more often")));
}
