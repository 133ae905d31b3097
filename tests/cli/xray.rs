//! `fdr cc --xray`: the same programs, linked against clang's runtime and against libfdr.

use std::fs;

use crate::support::{Dir, Output};

const CLANGS: [&str; 2] = ["clang++-14", "clang++-19"];
const FDR_MODE: &str = "patch_premain=true xray_mode=xray-fdr";
const BASIC_MODE: &str = "patch_premain=true xray_mode=xray-basic";
const ALL_CALLS: &str = "func_duration_threshold_us=0";

/// Builds `real/app` with XRay's runtime and `ours/app` with libfdr, from one object file.
fn build(clang: &str, source: &str) -> Dir {
    let dir = Dir::new();
    dir.write("common.h", include_str!("xray/common.h"));
    dir.write("app.cpp", source);
    dir.sh(&format!(
        "mkdir real ours
         {clang} -O1 -w -fxray-instrument -fxray-ignore-loops -fxray-instruction-threshold=9999 -c app.cpp
         {clang} -fxray-instrument app.o -o real/app
         fdr cc --xray {clang} app.o -o ours/app"
    ))
    .ok();
    dir
}

fn logging(clang: &str) -> Dir {
    build(clang, include_str!("xray/logs.cpp"))
}

/// Runs a command in `real` or `ours`, with no log there beforehand.
fn run(dir: &Dir, side: &str, options: &str, mode_options: &str, command: &str) -> Output {
    dir.sh(&format!(
        "cd {side}; rm -f xray-log.*
         export XRAY_OPTIONS='{options}' XRAY_FDR_OPTIONS='{mode_options}' XRAY_BASIC_OPTIONS='{mode_options}'
         {command}"
    ))
}

fn logs(dir: &Dir, side: &str) -> Vec<String> {
    let names = fs::read_dir(dir.path(side)).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
    names.retain(|name| name.starts_with("xray-log."));
    names.sort();
    names
}

/// What `llvm-xray` reads in the only log: the header's version and type, then each thread's records.
fn trace(dir: &Dir, side: &str) -> Vec<Vec<String>> {
    let [log] = &logs(dir, side)[..] else { panic!("{side} has {:?}", logs(dir, side)) };
    assert_eq!(log.strip_prefix("xray-log.app.").map(str::len), Some(6), "{log}");
    let yaml =
        dir.sh(&format!("llvm-xray-19 convert -f yaml -y -m {side}/app {side}/{log}")).ok().stdout;
    let mut threads =
        vec![("", yaml.lines().skip(2).take(2).map(str::to_owned).collect::<Vec<_>>())];
    for line in yaml.lines().filter(|line| line.starts_with("  - {")) {
        let field = |name: &str| {
            line.split_once(&format!(" {name}: "))
                .map_or("", |(_, rest)| rest.split([',', '}']).next().unwrap())
        };
        let what = if field("kind") == "custom-event" { field("data") } else { field("function") };
        // Without its handler of arguments, XRay's basic mode marks an entry as having one anyway.
        let has_none = field("args").is_empty();
        let kind = if has_none { field("kind").trim_end_matches("-arg") } else { field("kind") };
        let record = format!("{kind} {what} {}", field("args"));
        match threads.iter_mut().find(|(thread, _)| *thread == field("thread")) {
            Some((_, records)) => records.push(record),
            None => threads.push((field("thread"), vec![record])),
        }
    }
    threads.into_iter().map(|(_, records)| records).collect()
}

/// Asserts that both runtimes give the same output and the same log, and gives its records.
#[track_caller]
fn same_trace(dir: &Dir, options: &str, mode_options: &str, scene: &str) -> Vec<String> {
    let [real, ours] = ["real", "ours"].map(|side| {
        let output = run(dir, side, options, mode_options, &format!("./app {scene}")).ok();
        (output.stdout, trace(dir, side))
    });
    assert_eq!(real, ours, "{options} {mode_options} {scene}");
    ours.1[1..].concat()
}

fn entries(records: &[String], function: &str) -> usize {
    records.iter().filter(|record| **record == format!("function-enter {function} ")).count()
}

#[test]
fn handlers_get_the_same_calls() {
    for clang in CLANGS {
        let dir = build(clang, include_str!("xray/handlers.cpp"));
        let real = dir.sh("real/app").ok();
        for kind in ["plain", "first", "custom hello", "typed 7 world", "once"] {
            assert!(real.stdout.contains(&format!("  {kind}")), "{real}");
        }
        let ours = dir.sh("ours/app").ok();
        assert_eq!(real.stdout, ours.stdout, "{clang}");
        assert_eq!(ours.stderr.matches("Invalid function id provided").count(), 2, "{ours}");

        // XRay's own runtime takes the sleds over when it patches.
        assert_eq!(
            real.stdout,
            dir.fdr(&["record", "-o", "run.fdr", "--", "real/app"]).ok().stdout
        );

        // A recording sees every call, and the handlers still only those that are patched.
        for mode in ["ring", "count"] {
            let recorded =
                dir.fdr(&["record", "--mode", mode, "-o", "run.fdr", "--", "ours/app"]).ok();
            assert_eq!(real.stdout, recorded.stdout, "{clang} {mode}");
            let report = dir.report("run.fdr");
            assert_eq!([report.calls("branch"), report.calls("emits")], [8, 4], "{clang} {mode}");
        }
    }
}

#[test]
fn modes_give_the_same_codes() {
    let dir = build("clang++-19", include_str!("xray/modes.cpp"));
    let real = dir.sh("cd real; ./app").ok().stdout;
    assert_eq!(real.matches("xray-fdr starts with").count(), 2 * 6, "{real}");
    assert_eq!(real, dir.sh("cd ours; ./app").ok().stdout);
    assert_eq!([logs(&dir, "real"), logs(&dir, "ours")], [[""; 0]; 2]);
}

#[test]
fn fdr_mode_logs_the_same_records() {
    for clang in CLANGS {
        let dir = logging(clang);
        let all = same_trace(&dir, FDR_MODE, ALL_CALLS, "mixed");
        assert_eq!(entries(&all, "leaf"), 5, "{all:?}");
        assert!(all.iter().any(|record| record.starts_with("custom-event hello")), "{all:?}");
        same_trace(&dir, FDR_MODE, ALL_CALLS, "changes");
        let deprecated =
            "patch_premain=1:xray_fdr_log=true:xray_fdr_log_func_duration_threshold_us=0";
        assert_eq!(same_trace(&dir, deprecated, "", "mixed"), all);

        // XRay keeps a short call if the thread changed CPU in it, so this is not compared.
        run(&dir, "ours", FDR_MODE, "func_duration_threshold_us=110000", "./app mixed").ok();
        let long = trace(&dir, "ours")[1..].concat();
        assert_eq!(
            ["leaf", "branch", "sleeps", "emits"].map(|name| entries(&long, name)),
            [0, 0, 1, 1]
        );
        assert_eq!(long.iter().filter(|record| record.contains("takes [ 42 ]")).count(), 2);
    }
}

#[test]
fn basic_mode_logs_the_same_records() {
    let dir = logging("clang++-19");
    assert_eq!(entries(&same_trace(&dir, BASIC_MODE, ALL_CALLS, "mixed"), "leaf"), 5);
    let shallow = same_trace(&dir, BASIC_MODE, &format!("{ALL_CALLS} max_stack_depth=1"), "mixed");
    assert_eq!(entries(&shallow, "leaf"), 2, "only the tail calls: {shallow:?}");
    same_trace(&dir, BASIC_MODE, ALL_CALLS, "changes");
    assert_eq!(entries(&same_trace(&dir, BASIC_MODE, ALL_CALLS, "forks"), "leaf"), 3);

    run(&dir, "ours", BASIC_MODE, "func_duration_threshold_us=100000", "./app mixed").ok();
    assert_eq!(trace(&dir, "ours")[1..], [["function-enter sleeps ", "function-exit sleeps "]]);
}

#[test]
fn llvm_xray_accounts_for_a_long_run() {
    let dir = logging("clang++-19");
    for mode in [FDR_MODE, BASIC_MODE] {
        let account = "./app long >&2; llvm-xray-19 account -f csv -m app xray-log.*";
        let csv = run(&dir, "ours", mode, ALL_CALLS, account).ok().stdout;
        let counts: Vec<_> =
            csv.lines().skip(1).map(|row| row.split(',').nth(1).unwrap()).collect();
        assert_eq!(counts, ["30000"; 2], "{mode}: {csv}");
    }
}

#[test]
fn the_log_is_named_as_in_xray() {
    let dir = logging("clang++-19");
    for mode in [FDR_MODE, BASIC_MODE] {
        let options = format!("{mode} verbosity=1 xray_logfile_base=\"xray-log. 5%p-\"");
        let output =
            run(&dir, "ours", &options, "", "ln -sf app alias; ./alias forks; ./alias none").ok();
        let logs = logs(&dir, "ours");
        assert!(logs.len() >= 2, "{logs:?}");
        for log in logs {
            assert_eq!(log.strip_prefix("xray-log. 5%p-alias.").map(str::len), Some(6), "{log}");
            assert!(output.stderr.contains(&format!("==XRay: Log file in '{log}'\n")), "{output}");
        }
    }
}

#[test]
fn basic_mode_leaves_its_calls_after_a_crash() {
    let dir = logging("clang++-19");
    let crash = "ulimit -c 0; ./app killed || mv xray-log.app.*.fdr ../crash.fdr";
    run(&dir, "ours", BASIC_MODE, ALL_CALLS, crash).ok();
    assert_eq!(dir.report("crash.fdr").calls("leaf"), 5);
}

#[test]
fn what_cannot_be_done_is_said() {
    let dir = logging("clang++-19");
    for (options, mode_options, message) in [
        ("xray_mode=xray-profiling", "", "run the program under `fdr record`"),
        ("patch_premain=maybe", "", "patch_premain=maybe is ignored; it takes true or false"),
        ("verbosity", "", "write verbosity=VALUE"),
        (FDR_MODE, "buffer_max=0", "a buffer_max above 0"),
        ("xray_mode=xray-fdr xray_logfile_base=missing/", "", "check xray_logfile_base"),
        ("xray_mode=xray-basic xray_logfile_base=missing/", "", "check xray_logfile_base"),
    ] {
        let output = run(&dir, "ours", options, mode_options, "./app forks").ok();
        assert!(output.stderr.contains(message), "{output}");
        assert_eq!(logs(&dir, "ours"), [""; 0]);
    }
}

#[test]
fn both_runtimes_log_under_fdr_record() {
    let dir = logging("clang++-19");
    for mode in [FDR_MODE, BASIC_MODE] {
        run(&dir, "real", mode, ALL_CALLS, "./app mixed").ok();
        let expected = trace(&dir, "real");
        for side in ["real", "ours"] {
            let output =
                run(&dir, side, mode, ALL_CALLS, "fdr record -o run.fdr -- ./app mixed").ok();
            assert_eq!(
                output.stderr.contains("XRay's own runtime is tracing"),
                side == "real",
                "{output}"
            );
            assert_eq!(trace(&dir, side), expected, "{side} {mode}");
        }
        assert_eq!(dir.report("ours/run.fdr").calls("branch"), 2);
    }
}

#[test]
fn every_way_of_linking_stands_in() {
    let dir = logging("clang++-19");
    run(&dir, "real", BASIC_MODE, ALL_CALLS, "./app forks").ok();
    let expected = trace(&dir, "real");
    for link in [
        "clang++-19 -fuse-ld=lld -Wl,--gc-sections -s",
        "clang++-19 -no-pie",
        "clang++-19 -static",
        "--libfdr=static clang++-19",
        "g++",
    ] {
        dir.sh(&format!("fdr cc --xray {link} app.o -o ours/app")).ok();
        for command in ["./app forks", "fdr record -o run.fdr -- ./app forks"] {
            run(&dir, "ours", BASIC_MODE, ALL_CALLS, command).ok();
            let lengths = |trace: &[Vec<String>]| trace.iter().map(Vec::len).collect::<Vec<_>>();
            assert_eq!(lengths(&trace(&dir, "ours")), lengths(&expected), "{link}: {command}");
        }
    }
}

#[test]
fn other_programs_ignore_xray_options() {
    let dir = Dir::new();
    dir.compile("--libfdr clang -O1", "app.c", "int main(void) { return 0; }");
    for command in ["./app", "fdr record -o run.fdr -- ./app"] {
        let output = run(&dir, ".", &format!("{BASIC_MODE} verbosity=1 bad"), "", command).ok();
        assert!(!output.stderr.contains("XRay"), "{output}");
        assert_eq!(logs(&dir, "."), [""; 0]);
    }
    assert_eq!(dir.report("run.fdr").calls("main"), 1);
}

#[test]
fn a_handler_may_use_any_register() {
    let dir = Dir::new();
    dir.write("common.h", include_str!("xray/common.h"));
    dir.compile("--xray clang++-19 -O1 -w", "app.cpp", include_str!("xray/registers.cpp"));
    for command in ["./app", "fdr record -o run.fdr -- ./app"] {
        assert_eq!(dir.sh(command).ok().stdout, "narrow 57, wide 10, calls 4\n", "{command}");
    }
}

#[test]
fn modes_and_handlers_change_under_running_threads() {
    let dir = Dir::new();
    dir.write("common.h", include_str!("xray/common.h"));
    dir.compile(
        "--xray clang++-19 -O1 -w -fxray-ignore-loops",
        "app.cpp",
        include_str!("xray/threads.cpp"),
    );
    assert_eq!(dir.sh("./app").ok().stdout, "rounds 6, wrong ids 0\n");
}
