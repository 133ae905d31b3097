//! What is recorded, and how a recording ends.

use super::*;

/// Has a call of `outer` open. At each file `goN` it makes 1000 calls, and answers with `doneN`.
const ON_DEMAND: &str = r#"
    KEEP long slow(long x) { usleep(20000); PIN; return x + 1; }
    KEEP void serves(void) {
      touch("ready");
      for (char go[] = "go1", done[] = "done1";; go[2]++, done[4]++) await(go), repeat(work, 1000), slow(0), touch(done);
    }
    KEEP void outer(void) { serves(); PIN; }
    KEEP void *idles(void *nothing) { pthread_setname_np(pthread_self(), "idler"); touch("idle"); pause(); return 0; }
    int main(void) { start(idles, 0); await("idle"); outer(); return 1; }"#;

fn ask(dir: &Dir, number: u32) {
    dir.write(&format!("go{number}"), "");
    until_exists(dir, &format!("done{number}"));
}

#[test]
fn counts_are_those_of_the_time_attached() {
    let dir = stock_app("gcc", ON_DEMAND);
    let app = Running::start(&dir, "./app");
    for (number, mode) in [(1, "count"), (3, "ring"), (5, "stream"), (7, "ring --in-memory")] {
        ask(&dir, number);
        let attach = app.attached(&format!("--mode {mode}"));
        assert!(app.proc("status").contains("TracerPid:\t0"));
        until("the agent is gone", || (app.listing("task").len() == 2).then_some(()));
        ask(&dir, number + 1);
        app.interrupt(attach);
        let report = dir.report("run.fdr");
        assert_eq!((report.exact_calls("work"), report.exact_calls("slow")), (1000, 1), "{mode}");
        assert!(mode == "count" || report.whole_calls("work") == 1000);
        assert!(dir.read("attach.err").contains(" ms in all") && !app.has_log());
    }
}

#[test]
fn tail_shows_the_calls_that_were_open() {
    let dir = stock_app("gcc", ON_DEMAND);
    let app = Running::start(&dir, "./app");
    let attach = app.attached("");
    ask(&dir, 1);
    app.interrupt(attach);
    let tail = dir.fdr(&["tail", "run.fdr", "--format", "json"]).ok().json();
    let names = |thread: usize| {
        let stack = &tail["threads"][thread]["open_at_attach"];
        assert_eq!(stack["whole"], true);
        Vec::from_iter(
            stack["frames"].as_array().unwrap().iter().map(|frame| frame["name"].as_str().unwrap()),
        )
        .join(" ")
    };
    assert!(
        names(0).starts_with("_start ") && names(0).contains(" main outer serves"),
        "{}",
        names(0)
    );
    assert!(names(1).contains(" idles") && tail["threads"][1]["thread"] == "idler", "{tail}");

    let table = dir.fdr(&["tail", "run.fdr", "--thread", "idler"]).ok().stdout;
    assert!(table.contains("idles [open at attach]") && !table.contains("outer"), "{table}");
    dir.sh("fdr merge run.fdr -o merged.fdr && fdr tail merged.fdr --format csv | grep ,open_at_attach,outer,").ok();
}

#[test]
fn triggers_switches_and_snapshots_work_and_so_does_record_with_a_pid() {
    let dir = stock_app("gcc", ON_DEMAND);
    let app = Running::start(&dir, "./app");
    let attach = app.attached("--slow 'slow>10ms' --snapshots found --budget 50% --keep work");
    ask(&dir, 1);
    dir.sh(&format!("fdr snapshot {} -o now.fdr && fdr disable run.fdr work", app.pid)).ok();
    ask(&dir, 2);
    app.attach("").fails_with(&format!("`fdr snapshot {} -o FILE`", app.pid));
    app.interrupt(attach);
    assert_eq!(dir.report("now.fdr").calls("work"), 1000);
    assert_eq!((dir.report("run.fdr").calls("work"), files(&dir, "found").len()), (1000, 2));
    dir.sh(&format!("fdr record -p {} --for 1ms -o again.fdr && fdr info again.fdr", app.pid)).ok();
}

#[test]
fn it_ends_with_the_program_and_a_kill_loses_nothing() {
    let dir = stock_app("gcc", ON_DEMAND);
    let app = Running::start(&dir, "./app");
    let mut attach = app.attached("");
    ask(&dir, 1);
    app.signal(Signal::SIGKILL);
    assert!(attach.ended().success());
    assert_eq!(dir.report("run.fdr").exact_calls("work"), 1000);
}

#[test]
fn the_next_takes_over_from_one_whose_supervisor_was_killed() {
    let dir = stock_app("gcc", ON_DEMAND);
    let app = Running::start(&dir, "./app");
    let mut attach = app.attached("-o first.fdr");
    kill(Pid::from_raw(children_of(attach.0.id())[0] as i32), Signal::SIGKILL).unwrap();
    attach.ended();
    ask(&dir, 1);
    let attach = app.attached("");
    ask(&dir, 2);
    app.interrupt(attach);
    assert_eq!(["first.fdr", "run.fdr"].map(|log| dir.report(log).calls("work")), [1000; 2]);
    assert!(!app.has_log());
}

#[test]
fn children_are_recorded_and_released() {
    let main = r#"void *volatile code = work;
        int main(void) {
          char before[16];
          memcpy(before, code, sizeof before);
          touch("ready"), await("go");
          fork(), fork(), repeat(work, 1000), await("left");
          for (int status; wait(&status) > 0;) CHECK(status == 0);
          FILE *maps = fopen("/proc/self/maps", "r");
          for (char line[500]; fgets(line, sizeof line, maps);) CHECK(!strstr(line, "rw-s"));
          return memcmp(before, code, sizeof before) != 0;
        }"#;
    let dir = stock_app("gcc -w", main);
    let mut app = Running::start(&dir, "./app");
    let attach = app.attached("");
    dir.write("go", "");
    until("all four have called", || (dir.report("run.fdr").calls("work") == 4000).then_some(()));
    app.interrupt(attach);
    dir.write("left", "");
    assert!(app.process.ended().success(), "{}", dir.read("background.err"));
}

#[test]
fn it_follows_an_exec() {
    let dir = stock_app("gcc", ON_DEMAND);
    dir.write("launch", "touch ready; until [ -e launched ]; do sleep 0.01; done; exec ./app");
    let app = Running::start(&dir, "sh launch");
    let attach = app.attached("");
    dir.write("launched", "");
    until("it records again", || {
        dir.fdr(&["tail", "run.fdr"]).stdout.contains("(app)").then_some(())
    });
    ask(&dir, 1);
    app.interrupt(attach);
    assert_eq!(dir.report("run.fdr").calls("work"), 1000);
    assert!(dir.read("attach.err").contains("whose first calls are missing") && !app.has_log());
}

#[test]
fn libraries_are_patched_also_when_they_come_and_go() {
    let main = r#"#include <dlfcn.h>
        int main(void) {
          void *early = dlopen("./libearly.so", RTLD_NOW);
          touch("ready"), await("go");
          repeat(dlsym(early, "work"), 1000), dlclose(early);
          repeat(dlsym(dlopen("./liblate.so", RTLD_NOW), "other"), 500);
          touch("done"), pause();
        }"#;
    let dir = stock_app("gcc", main);
    dir.write("lib.c", PRELUDE);
    dir.sh("for name in early late; do gcc -O2 -shared -fPIC lib.c -Wl,-soname,$name -o lib$name.so; done").ok();
    let app = Running::start(&dir, "./app");
    let attach = app.attached("--patch='libearly*' --patch='liblate*'");
    dir.write("go", "");
    until_exists(&dir, "done");
    app.interrupt(attach);
    let report = dir.report("run.fdr");
    let calls =
        |name| report.functions(name).map(|one| one["calls"].as_u64().unwrap()).sum::<u64>();
    assert_eq!((calls("work"), calls("other")), (1000, 500));
    app.come_and_go(2);
}

/// The unwinder was bound before libfdr came, and must still find its way out of a stub.
#[test]
fn a_handler_can_unwind_from_any_instruction() {
    let main = r#"#include <execinfo.h>
        static int least;
        static void unwinds(int signal) { void *frames[64]; CHECK(backtrace(frames, 64) >= least); }
        KEEP void steps(void) { set_trap_flag(1); work(0); set_trap_flag(0); }
        int main(void) {
          void *frames[64];
          least = backtrace(frames, 64) + 2;
          signal(SIGTRAP, unwinds);
          touch("ready"), await("go");
          work(0), steps();
          return 0;
        }"#;
    let dir = stock_app("gcc -fno-omit-frame-pointer", main);
    let mut app = Running::start(&dir, "env GLIBC_TUNABLES=glibc.pthread.rseq=0 ./app");
    let mut attach = app.attached("--mode count --only work");
    dir.write("go", "");
    assert!(app.process.ended().success(), "{}", dir.read("background.err"));
    assert!(attach.ended().success());
    assert_eq!(dir.report("run.fdr").calls("work"), 2);
}

#[test]
fn event_sleds_record_and_get_their_bytes_back() {
    let main = r#"KEEP void reports(void) { __xray_customevent("hello", 5); }
        int main(void) {
          char before[64];
          memcpy(before, reports, sizeof before);
          touch("ready"), await("go"), reports(), touch("done"), await("left");
          return memcmp(before, reports, sizeof before) != 0;
        }"#;
    let dir = app_by("clang-19", main);
    let mut app = Running::start(&dir, "./app");
    let attach = app.attached("");
    dir.write("go", "");
    until_exists(&dir, "done");
    app.interrupt(attach);
    dir.write("left", "");
    assert!(app.process.ended().success());
    assert!(dir.fdr(&["tail", "run.fdr"]).ok().stdout.contains("\"hello\""));
}

#[test]
fn a_libfdr_that_the_program_has_is_used() {
    let dir = linked_app(&format!("void *volatile uses = fdr_now; {ON_DEMAND}"));
    let app = Running::start(&dir, "./app");
    let attach = app.attached("");
    ask(&dir, 1);
    app.interrupt(attach);
    assert_eq!(dir.report("run.fdr").calls("work"), 1000);
    assert!(!app.proc("maps").contains("memfd"));
}

#[test]
fn for_no_time_it_only_cleans_up() {
    let dir = subject();
    let app = Running::start(&dir, "./app spins");
    let attach = app.attached("");
    let [supervisor] = children_of(attach.0.id())[..] else { panic!("it has one child") };
    kill(Pid::from_raw(supervisor as i32), Signal::SIGKILL).unwrap();
    let id = || {
        dir.fdr(&["info", "run.fdr"])
            .ok()
            .stdout
            .lines()
            .find(|line| line.starts_with("recording"))
            .unwrap()
            .to_owned()
    };
    let before = id();
    app.attach("--for 0s").ok();
    assert!(!app.has_log());
    assert_eq!(id(), before);
    app.ends_well();
}

#[test]
fn waits_and_libc_are_recorded_in_threads_that_were_there_before() {
    let dir = subject();
    let app = Running::start(&dir, "./app reads sleeps");
    let attach = app.attached("--libc");
    until("it has slept", || (dir.report("run.fdr").calls("nanosleep") > 1).then_some(()));
    app.interrupt(attach);
    assert!(dir.report("run.fdr").number("nanosleep", "blocked_ns") > 299_000_000);
    assert!(dir.fdr(&["info", "run.fdr"]).ok().stdout.contains("was left running"));
    app.ends_well();
}

#[test]
fn each_time_may_have_another_clock() {
    let dir = subject();
    let app = Running::start(&dir, "./app holds_registers spins");
    for (clock, is_coarse) in
        [("coarse", true), ("monotonic", false), ("auto", false), ("coarse", true)]
    {
        let attach = app.attached(&format!("--clock {clock}"));
        until("its ring has wrapped", || {
            (dir.report("run.fdr").total("overwritten_events") > 0).then_some(())
        });
        app.interrupt(attach);
        let report = dir.report("run.fdr");
        assert_eq!(
            (report.0["resolution_ns"].is_u64(), report.total("lost_events")),
            (is_coarse, 0)
        );
    }
    app.ends_well();
}
