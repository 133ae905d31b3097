//! The manual's list of system calls, and what happens when one of them is refused.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

const MANUAL: &str = include_str!("../../../docs/sandboxes.md");
const REFUSE: &str = include_str!("refuse.h");

/// The calls in the manual's rows that start with one of `rows`.
fn listed(rows: &[&str]) -> BTreeSet<&'static str> {
    let mut calls = BTreeSet::new();
    for row in rows {
        let line = MANUAL.lines().find(|line| line.starts_with(&format!("| {row}"))).unwrap();
        calls.extend(line.split('|').nth(2).unwrap().split('`').skip(1).step_by(2));
    }
    calls
}

const ALWAYS: &str = "Always";
const STREAM: &str = "`stream`";
const SWITCHING: &str = "Functions are turned";
const LOADING: &str = "A library is";
const STARTING: &str = "The recording starts";
const WRITING: &str = "The process keeps";
const THREAD: &str = "It also saves";
const SOCKET: &str = "Its output is";
const DETOURS: &str = "Detours are";
const RARE: &str = "Now and then";

/// Goes through four phases, which `getppid` parts: its start, its work, a library, and the rest of its life.
const PHASES: &str = r#"#include <dlfcn.h>
    static void *in_thread(void *unused) { return (void *)repeat(other, 20000); }
    int main(int argc, char **argv) {
      if (argc > 1) return work(-1);
      long (*in_library)(long) = dlsym(dlopen("./first.so", RTLD_NOW), "in_library");
      getppid();
      pthread_t thread = start(in_thread, 0);
      repeat(work, 100000), repeat(in_library, 100000);
      pthread_join(thread, 0);
      if (!fork()) _exit(repeat(work, 1000) != 1000);
      wait(0);
      getppid();
      CHECK(!dlclose(dlopen("./second.so", RTLD_NOW)));
      getppid();
      if (!fork()) execle("app", "app", "child", (char *)0, (char *[]){0});
      wait(0);
    }"#;

fn with_libraries(source: &str) -> Dir {
    let dir = app(source);
    dir.write("library.c", "long in_library(long x) { return x + 1; }");
    dir.sh("fdr cc gcc -shared -fPIC library.c -o first.so; cp first.so second.so").ok();
    dir
}

/// How often `./app` makes each call in each phase. `strace` goes between `outside` and `inside`.
fn traced(dir: &Dir, outside: &str, inside: &str) -> [BTreeMap<String, usize>; 4] {
    dir.sh(&format!("{outside} strace -f -o trace {inside} ./app")).ok();
    let (mut phases, mut phase) = (<[BTreeMap<String, usize>; 4]>::default(), 0);
    for line in dir.read("trace").lines() {
        let call = line.split_whitespace().nth(1).and_then(|rest| rest.split_once('('));
        match call {
            Some(("getppid", _)) => phase += 1,
            Some((call, _)) => *phases[phase].entry(call.into()).or_default() += 1,
            None => {}
        }
    }
    phases
}

#[test]
fn the_manual_lists_the_calls_that_are_made_in_every_mode() {
    let dir = with_libraries(PHASES);
    let _collector = Background::shell(&dir, "fdr collect socket");
    until_exists(&dir, "socket");
    let plain = traced(&dir, "", "");
    let mut seen = BTreeSet::new();
    let library = dir.fdr(&["libs", "--shared"]).ok().stdout;
    for (options, rows) in [
        ("", &[][..]),
        ("--size 16K --min-duration 1us --clock monotonic", &[]),
        ("--mode count", &[]),
        ("--in-memory", &[]),
        ("--output unix:socket", &[]),
        ("--slow other\\>1ns --on-entry main --snapshots saved --max-snapshots 2 --every 1s", &[]),
        ("--mode stream --size 16K", &[STREAM]),
        ("--budget 1%", &[SWITCHING]),
        ("--paused", &[SWITCHING]),
    ] {
        let working = [&[ALWAYS, RARE], rows].concat();
        let loading = [&working[..], &[SWITCHING, LOADING]].concat();
        let starting = [&loading[..], &[STARTING]].concat();
        let keeping = [&starting[..], &[WRITING]].concat();
        let alone = if options.contains("snapshots") {
            [(); 4].map(|()| [&keeping[..], &[THREAD]].concat())
        } else if options.contains("unix:") {
            let sending = [&keeping[..], &[SOCKET]].concat();
            [sending.clone(), working.clone(), loading.clone(), sending]
        } else {
            [keeping.clone(), working.clone(), loading.clone(), keeping]
        };
        let environment = format!(
            "-E LD_PRELOAD={} -E \"FDR_OPTIONS={}\"",
            library.trim(),
            options.replace('\\', "")
        );
        let supervised = traced(&dir, &format!("fdr record {options} --"), "");
        for (recorded, allowed) in [
            (supervised, [starting.clone(), working, loading, starting]),
            (traced(&dir, "", &environment), alone),
        ] {
            for ((recorded, plain), allowed) in recorded.iter().zip(&plain).zip(allowed) {
                let ours = recorded.iter().filter(|&(call, times)| Some(times) > plain.get(call));
                let ours: BTreeSet<&str> = ours.map(|(call, _)| call.as_str()).collect();
                let unlisted: Vec<_> = ours.difference(&listed(&allowed)).copied().collect();
                assert!(unlisted.is_empty(), "{options}: {unlisted:?} are not in {allowed:?}");
                seen.extend(ours.into_iter().map(String::from));
            }
        }
    }
    let common = listed(&[ALWAYS, STREAM, SWITCHING, LOADING, STARTING, WRITING, THREAD, SOCKET]);
    let unused: Vec<_> = common.into_iter().filter(|&call| !seen.contains(call)).collect();
    assert!(unused.is_empty(), "{unused:?} are never called");
}

/// Under strace the pause is refused, which takes the same calls.
#[test]
fn the_manual_lists_the_calls_of_detours() {
    // The thread has made its own calls by the time that it spins.
    let main = r#"static volatile int has_started;
        static void *spins(void *unused) { for (;;) has_started = 1; }
        int main(void) { start(spins, 0); while (!has_started) {} getppid(); set("main", 1); getppid(); }"#;
    let dir = stock_app("gcc -O0", &format!("{SWITCH}{main}"));
    let plain = traced(&dir, "", "");
    let recorded = traced(&dir, "fdr record --patch --skip main --", "");
    assert!(recorded[1].contains_key("clone"), "{recorded:?}");
    let allowed = listed(&[ALWAYS, RARE, SWITCHING, LOADING, STARTING, DETOURS]);
    for (recorded, plain) in recorded.iter().zip(&plain) {
        let ours = recorded.keys().filter(|&call| plain.get(call).is_none());
        let unlisted: Vec<_> = ours.filter(|call| !allowed.contains(call.as_str())).collect();
        assert!(unlisted.is_empty(), "{unlisted:?}");
    }
}

/// `app CALL ERROR` refuses itself a call halfway through, and `app CALL ERROR COMMAND...` a command.
fn refusing() -> (Dir, BTreeMap<&'static str, String>) {
    let dir = with_libraries(&format!(
        r#"{REFUSE}
        #include <dlfcn.h>
        static volatile int go, is_done;
        static void *in_thread(void *unused) {{ while (!go) {{}} repeat(work, 20000); is_done = 1; return 0; }}
        int main(int argc, char **argv) {{
          if (argc > 3) refuse(atoi(argv[1]), atoi(argv[2])), execvp(argv[3], argv + 3);
          start(in_thread, 0);
          if (argc > 1) refuse(atoi(argv[1]), atoi(argv[2]));
          go = 1;
          long calls = repeat(work, 60000);
          while (!is_done) {{}}
          dlopen("./first.so", RTLD_NOW);
          errno = 77;
          calls += repeat(work, 20000);
          return errno == 77 && calls == 80000 ? 7 : 1;
        }}"#
    ));
    let calls = listed(&[ALWAYS, STREAM, SWITCHING, LOADING, STARTING, WRITING, RARE]);
    let names: Vec<_> = calls.iter().map(|call| format!("SYS_{call}")).collect();
    dir.write("numbers.c", format!("#include <sys/syscall.h>\n{}", names.join(" ")));
    let numbers = dir.sh("gcc -E -P numbers.c").ok().stdout;
    let numbers = calls.into_iter().zip(numbers.split_whitespace().map(String::from)).collect();
    (dir, numbers)
}

/// Runs a script that ends with `./app`. The program must do as always, and the log be right or the user told.
#[track_caller]
fn check_refusal(dir: &Dir, what: &str, script: &str) {
    let run = dir.sh(&format!("rm -f run.fdr*; {script}"));
    if matches!(run.status.code(), Some(2 | 126)) && run.stderr.starts_with("fdr: ") {
        // The command has stopped before it started the program.
        return;
    }
    assert_eq!(run.status.code(), Some(7), "{what}: {run}");
    let report = dir.fdr(&["report", "run.fdr", "--format", "json"]);
    if !report.status.success() {
        return assert!(run.stderr.starts_with("fdr: "), "{what}: no log and no word: {run}");
    }
    let report = Report(report.json());
    match report.functions("work").next() {
        Some(work) => assert!(work["calls"] == 100_000 || work["exact"] == false, "{what}: {work}"),
        None => assert!(run.stderr.starts_with("fdr: "), "{what}: no calls and no word: {run}"),
    }
}

#[test]
fn a_call_that_is_refused_while_the_program_runs_does_no_harm() {
    let (dir, numbers) = refusing();
    for (call, number) in numbers {
        let environment = preloaded("mode=stream size=16K");
        check_refusal(&dir, call, &format!("{environment} exec ./app {number} {}", libc::EPERM));
        let flags = "--size 64K --budget 1% --on-entry main --snapshots saved";
        check_refusal(
            &dir,
            call,
            &format!("exec fdr record -q {flags} -- ./app {number} {}", libc::ENOSYS),
        );
    }
}

#[test]
fn a_call_that_is_refused_from_the_start_does_no_harm() {
    let (dir, numbers) = refusing();
    let mut vital = Vec::new();
    for (call, number) in numbers {
        let refused = format!("./app {number} {}", libc::EPERM);
        // Without `write`, nothing can be said.
        if call == "write" || dir.sh(&format!("exec {refused} env ./app")).status.code() != Some(7)
        {
            vital.push(call);
            continue;
        }
        check_refusal(&dir, call, &format!("exec {refused} env {} ./app", preloaded("")));
        check_refusal(&dir, call, &format!("exec fdr record -q --mode stream -- {refused} ./app"));
        check_refusal(&dir, call, &format!("exec {refused} fdr record -q --in-memory -- ./app"));
    }
    assert!(vital.len() < 10, "not even the plain program runs without {vital:?}");
}

#[test]
fn without_fallocate_a_full_disk_is_still_no_sigbus() {
    let dir = app(&format!(
        r#"{REFUSE}
        #include <dlfcn.h>
        int main(int argc, char **argv) {{
          if (argc > 2) refuse(SYS_fallocate, atoi(argv[1])), execvp(argv[2], argv + 2);
          repeat(work, atol(argv[1]));
          return ((long (*)(long))dlsym(dlopen("./large.so", RTLD_NOW), "first"))(-1);
        }}"#
    ));
    let long_names =
        (0..2000).map(|index| format!("void f{index}{}(void) {{}}\n", "_".repeat(400)));
    dir.write("large.c", long_names.collect::<String>() + "long first(long x) { return x + 1; }");
    dir.sh("fdr cc gcc -shared -fPIC large.c -o large.so").ok();
    for error in [libc::EOPNOTSUPP, libc::ENOSYS] {
        for (calls, is_full) in [(20_000, false), (1_000_000, true)] {
            let script = format!(
                "mkdir -p disk; mount -t tmpfs -o size=4M none disk
                ./app {error} fdr record --mode stream --size 64K -o disk/run.fdr -- ./app {calls}; cp disk/run.fdr ."
            );
            let unshare = ["--map-root-user", "--mount", "sh", "-ec", &script];
            let run = crate::support::run(dir.command("unshare").args(unshare)).ok();
            assert_eq!(run.stderr.contains("large.so are not recorded"), is_full, "{run}");
            let report = dir.report("run.fdr");
            assert_eq!(
                (report.exact_calls("work"), report.calls("first")),
                (calls, (!is_full).into())
            );
        }
    }
}

#[test]
fn a_ring_in_memory_gives_a_log_under_a_limit_or_without_memfd() {
    let (dir, _) = refusing();
    let without_memfd = format!("./app {} {}", libc::SYS_memfd_create, libc::EPERM);
    for prefix in ["ulimit -f 10000000;", "ulimit -f 8000;", &without_memfd] {
        let run = dir.sh(&format!("rm -f run.fdr; {prefix} fdr record --in-memory -- ./app"));
        assert!(run.status.code() == Some(7) && run.stderr.contains("calls recorded"), "{run}");
        assert_eq!(dir.report("run.fdr").exact_calls("work"), 100_000);
    }
}
