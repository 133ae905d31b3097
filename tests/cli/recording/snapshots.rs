//! Snapshots, by call, by command and by trigger.

use fdr_core::record::{CallKind, Record};

use super::*;

#[test]
fn a_snapshot_holds_its_window_and_its_threads() {
    let dir = linked_app(
        r#"
        STEP(latest)
        static void *body(void *unused) { repeat(other, 3); return unused; }
        int main(void) {
          repeat(work, 100000);
          uint64_t since = fdr_now();
          repeat(work, 7);
          pthread_join(start(body, 0), 0);
          CHECK(fdr_snapshot_since(since, FDR_ALL_THREADS, "all.fdr") == 0 && fdr_snapshot_since(since, FDR_THIS_THREAD, "own.fdr") == 0);
          /* An attempt that is held up for so long that its own calls are old is made again. */
          uint64_t began;
          do {
            usleep(60000);
            began = nanoseconds();
            repeat(latest, 2);
            CHECK(fdr_snapshot_last(50000000, FDR_ALL_THREADS, "last.fdr") == 0);
          } while (nanoseconds() - began > 40000000);
          CHECK(fdr_snapshot_since(0, 0, "whole.fdr") == 0);
        }"#,
    );
    for mode in ["ring", "stream"] {
        dir.fdr(&["record", "--mode", mode, "--size", "128K", "--", "./app"]).ok();
        for (log, expected) in
            [("all.fdr", [7, 3, 0]), ("own.fdr", [7, 0, 0]), ("last.fdr", [0, 0, 2])]
        {
            let report = dir.report(log);
            assert_eq!(
                ["work", "other", "latest"].map(|name| report.recorded_calls(name)),
                expected,
                "{log} in {mode} mode"
            );
            assert_eq!(report.total("overwritten_events"), 0);
        }
    }
    assert_eq!(dir.report("whole.fdr").number("work", "recorded_calls"), 100_007);
}

/// Each thread calls only its own function, so a word from another use of a slot would show.
#[test]
fn a_buffer_recycled_during_the_copy_is_never_shown_torn() {
    let dir = linked_app(
        r#"
        static volatile long calls;
        static void *spin(void *step) { for (;;) calls = ((long (*)(long))step)(calls); }
        static int append(void *file, const void *bytes, size_t size) { return fwrite(bytes, 1, size, file) != size; }
        int main(void) {
          fdr_disable("*");
          fdr_enable("work");
          fdr_enable("other");
          start(spin, (long)work);
          start(spin, (long)other);
          while (calls < 1000) sched_yield();
          for (int i = 0; i < 150; i++) {
            char name[20];
            sprintf(name, "%d.fdr", i);
            FILE *file = fopen(name, "w");
            CHECK(fdr_snapshot_since_to_writer(0, FDR_ALL_THREADS, append, file) == 0 && fclose(file) == 0);
            usleep(500);
          }
        }"#,
    );
    for options in ["", "--min-duration 20ns"] {
        dir.sh(&format!("fdr record --size 32K {options} -- ./app")).ok();
        let mut checked = 0;
        for buffer in (0..150)
            .flat_map(|index| buffers(&dir, &format!("{index}.fdr")))
            .filter(|buffer| buffer.start.tid != buffer.start.pid)
        {
            let calls: Vec<_> = buffer
                .records()
                .filter_map(
                    |record| if let Record::Call(call) = record { Some(call) } else { None },
                )
                .collect();
            for [one, next] in calls.array_windows() {
                let alternates = (one.kind == CallKind::Entry) != (next.kind == CallKind::Entry);
                let in_order = buffer.start.ticks.get() <= one.ticks.0 && one.ticks <= next.ticks;
                assert!(
                    one.function == next.function && alternates && in_order,
                    "{options}: {one:?} {next:?}"
                );
                checked += 1;
            }
        }
        // How many calls outlast a minimum depends on the machine.
        assert!(checked > 1000 || !options.is_empty(), "{checked}");
    }
}

#[test]
fn fdr_snapshot_copies_by_log_or_pid() {
    let dir = app(
        r#"int main(void) { repeat(work, 9); fprintf(fopen("pid", "w"), "%d", getpid()); fflush(0); touch("ready"); await("go"); }"#,
    );
    let mut recording = Background::shell(&dir, "fdr record -- ./app");
    until_exists(&dir, "ready");
    dir.sh("fdr snapshot run.fdr -o a.fdr; fdr snapshot $(cat pid) --last 1h -o b.fdr").ok();
    assert_eq!(
        ["a.fdr", "b.fdr", "run.fdr"].map(|log| dir.report(log).number("work", "recorded_calls")),
        [9; 3]
    );
    dir.fdr(&["snapshot", "run.fdr", "-o", "run.fdr"]).fails_with("the log itself");
    dir.sh("fdr snapshot $$ -o c.fdr").fails_with("is not recording");
    dir.write("go", "");
    recording.ended();
    dir.fdr(&["snapshot", "run.fdr", "-o", "c.fdr"]).fails_with("has ended");
}

/// While each of two requests stalls, a busy thread wraps the ring twice.
const STALLS: &str = r#"
#include <glob.h>
static sem_t go, done;
static void *spin(void *unused) { for (;; sem_post(&done)) { sem_wait(&go); repeat(other, 600000); } return unused; }
KEEP void stall(void) { usleep(20000); sem_post(&go); sem_wait(&done); PIN; }
KEEP void handle(void) { repeat(work, 1000); stall(); PIN; }
KEEP void quick(void) { repeat(work, 1000); PIN; }
int main(void) {
  start(spin, 0);
  for (int request = 1; request <= 2; request++) {
    quick(), handle();
    for (glob_t saved; glob("slow/*", 0, 0, &saved) || saved.gl_pathc < request;) usleep(1000);
  }
}"#;

#[test]
fn each_slow_call_gets_a_snapshot_with_its_whole_tree() {
    let dir = app(STALLS);
    let options = "--size 4M --slow handle\\>10ms --slow quick\\>1h --snapshots slow -o run.fdr";
    for script in [
        format!("fdr record {options} -- ./app"),
        format!("LD_PRELOAD=$(fdr libs --shared) FDR_OPTIONS='{options}' ./app"),
    ] {
        dir.sh(&format!("rm -rf slow; {script}")).ok();
        let snapshots = files(&dir, "slow");
        assert_eq!(snapshots.len(), 2, "{script}");
        for snapshot in snapshots {
            let report = dir.report(&format!("slow/{snapshot}"));
            assert!(
                report.number("handle", "max_ns") > 10_000_000
                    && report.number("stall", "max_ns") > 10_000_000,
                "{}",
                report.0
            );
            assert!(
                report.number("work", "recorded_calls") >= 1000
                    && report.number("other", "recorded_calls") > 0,
                "{}",
                report.0
            );
        }
    }
}

#[test]
fn triggers_past_the_caps_are_counted() {
    let dir = app("int main(void) { repeat(other, 10); repeat(work, 5); }");
    for (cap, saved) in [("--max-snapshots=2", 2), ("--max-snapshot-bytes=100", 0), ("-q", 5)] {
        let run = dir
            .sh(&format!("rm -rf seen; fdr record --on-entry work --snapshots seen {cap} -- ./app"))
            .ok();
        assert_eq!(files(&dir, "seen").len(), saved, "{run}");
        assert_eq!(
            run.stderr.contains(&format!("{} triggers got no snapshot", 5 - saved)),
            saved < 5,
            "{run}"
        );
    }
    assert_eq!(
        dir.report(&format!("seen/{}", files(&dir, "seen")[0])).number("other", "recorded_calls"),
        10
    );
}

#[test]
fn a_tail_call_is_pointed_out_and_a_child_that_outlives_its_parent_is_served() {
    let dir = linked_app(
        r#"
        KEEP long handle(long x) { return work(x); }
        int main(void) {
          handle(0);
          for (int i = 0; i < 20; i++) CHECK(fdr_snapshot_last(1, FDR_THIS_THREAD, "timed/%t.fdr") == FDR_OK);
          pid_t parent = getpid();
          if (fork()) return 0;
          while (getppid() == parent) usleep(1000);
          return other(0) != 1;
        }"#,
    );
    dir.sh("FDR_OPTIONS='output=run.fdr slow=handle>1h on-entry=other snapshots=seen' ./app; fdr wait run.fdr").ok();
    let caveats = dir.report("run.fdr").0["caveats"].to_string();
    assert!(caveats.contains("tail call"), "{caveats}");
    assert_eq!(files(&dir, "seen").len(), 1);
    assert_eq!(files(&dir, "timed").len(), 20);
}
