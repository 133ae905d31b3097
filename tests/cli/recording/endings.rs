//! However a program ends, the log has what it did.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use fdr_core::record::{EndReason, MetaKind};

use super::*;

/// Two threads keep, in a file of their own, how many calls they have finished.
const BUSY: &str = r#"
static volatile long *done;
static void *second(void *unused) { for (;;) done[8] = other(done[8]); return unused; }
int main(void) {
  int file = open("done", O_RDWR | O_CREAT | O_TRUNC, 0600);
  CHECK(ftruncate(file, 4096) == 0);
  done = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  start(second, 0);
  touch("ready");
  for (;;) done[0] = work(done[0]);
}"#;

#[test]
fn a_kill_at_any_moment_loses_nothing() {
    let dir = app(BUSY);
    let mut seed = 1_u64;
    for round in 0..45 {
        let mode = ["ring", "stream", "count"][round % 3];
        let rseq = if round % 5 == 4 { "glibc.pthread.rseq=0" } else { "" };
        let script =
            format!("env GLIBC_TUNABLES={rseq} fdr record --mode {mode} --size 256K -- ./app");
        let mut recording = Background::shell(&dir, &script);
        until_exists(&dir, "ready");
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        std::thread::sleep(Duration::from_micros((seed >> 33) % 3000));
        // `fdr record` dies with the program.
        recording.signal_group(libc::SIGKILL);
        recording.ended();
        dir.fdr(&["wait", "run.fdr"]).ok();
        std::fs::remove_file(dir.path("ready")).unwrap();

        let (report, done) = (dir.report("run.fdr"), std::fs::read(dir.path("done")).unwrap());
        let context = format!("round {round}, {mode}: {}", report.0);
        for (name, at) in [("work", 0), ("other", 64)] {
            let finished = u64::from_le_bytes(*done[at..].first_chunk().unwrap());
            assert!(
                (finished..=finished + 1).contains(&report.calls(name)),
                "{finished} of {name}; {context}"
            );
            if mode == "stream" && finished > 0 {
                assert!(
                    report.number(name, "recorded_calls") >= finished,
                    "{finished} of {name}; {context}"
                );
            }
        }
        assert_eq!(report.total("lost_events"), 0, "{context}");
        assert!(!report.0["caveats"].to_string().contains("damage"), "{context}");
    }
}

#[test]
fn a_stream_goes_on_when_fdr_record_is_killed() {
    let dir = app(r#"int main(void) { touch("ready"); await("go"); repeat(work, 300000); }"#);
    let mut recording = Background::shell(&dir, "fdr record --mode stream --size 64K -- ./app");
    until_exists(&dir, "ready");
    recording.0.kill().unwrap();
    recording.ended();
    dir.write("go", "");
    dir.fdr(&["wait", "run.fdr"]).ok();
    assert_eq!(dir.report("run.fdr").number("work", "recorded_calls"), 300_000);
}

#[test]
fn a_wrapped_ring_accounts_for_every_event() {
    let dir = app(WORKER);
    dir.fdr(&["record", "--size", "64K", "--", "./app", "100000"]).ok();
    let report = dir.report("run.fdr");
    assert_eq!((report.calls("work"), report.of("work", "exact")), (100_000, true.into()));
    assert!(report.total("events") > 7000, "{}", report.0);
    assert_eq!(report.total("events") + report.total("overwritten_events"), 200_002);
}

#[test]
fn every_clock_times_a_sleep_across_a_change_of_the_high_half() {
    let dir = app(r#"KEEP void nap(void) { usleep(2200000); PIN; }
        int main(void) {
          uint64_t began = nanoseconds();
          nap();
          printf("%lu", nanoseconds() - began);
          repeat(work, 1000);
        }"#);
    dir.sh("for clock in auto monotonic; do fdr record --clock $clock -o $clock.fdr -- ./app >$clock & done; wait").ok();
    for clock in ["auto", "monotonic"] {
        let report = dir.report(&format!("{clock}.fdr"));
        let around: u64 = dir.read(clock).parse().unwrap();
        let nap = report.number("nap", "total_ns");
        assert!((2_199_000_000..around + 1_000_000).contains(&nap), "{nap} of {around}");
        assert_eq!(report.number("work", "recorded_calls"), 1000);
    }
}

#[test]
fn count_mode_reads_no_clock() {
    let dir = app(r#"#include <sys/prctl.h>
        static void *body(void *unused) { repeat(work, 1000); return unused; }
        int main(void) { CHECK(prctl(PR_SET_TSC, PR_TSC_SIGSEGV) == 0); pthread_join(start(body, 0), 0); body(0); }"#);
    dir.fdr(&["record", "--mode", "count", "--", "./app"]).ok();
    assert_eq!(dir.report("run.fdr").calls("work"), 2000);
}

#[test]
fn short_threads_share_slots_and_close_their_buffers() {
    let dir = app(r#"
        static void *body(void *unused) { pthread_setname_np(pthread_self(), "short"); work(0); return unused; }
        int main(void) { for (int i = 0; i < 2000; i++) pthread_join(start(body, 0), 0); }"#);
    dir.fdr(&["record", "--size", "1M", "--", "./app"]).ok();
    assert_eq!(dir.report("run.fdr").number("work", "recorded_calls"), 2000);
    let buffers = buffers(&dir, "run.fdr");
    let (main, short) = buffers.split_first().unwrap();
    assert_eq!((main.metadata(MetaKind::END_OF_BUFFER).count(), short.len()), (0, 2000));
    for buffer in short {
        assert_eq!(fdr_core::until_nul(&buffer.start.name), b"short");
        assert_eq!(
            buffer.metadata(MetaKind::END_OF_BUFFER).next().unwrap().0,
            u64::from(EndReason::THREAD_ENDED.0)
        );
    }
}

#[test]
fn threads_beyond_the_slots_are_counted_and_their_events_too() {
    let dir = app(r#"
        static pthread_barrier_t all;
        static void *body(void *unused) { pthread_barrier_wait(&all); repeat(work, 10); pthread_barrier_wait(&all); return unused; }
        int main(void) {
          pthread_t threads[40];
          pthread_barrier_init(&all, 0, 40);
          for (int i = 0; i < 40; i++) threads[i] = start(body, 0);
          for (int i = 0; i < 40; i++) pthread_join(threads[i], 0);
        }"#);
    let run = dir.fdr(&["record", "--size", "16K", "--", "./app"]).ok();
    assert!(run.stderr.contains("events could not be recorded"), "{run}");
    let report = dir.report("run.fdr");
    assert_eq!((report.calls("work"), report.of("work", "exact")), (400, true.into()));
    let all = ["events", "lost_events", "overwritten_events"].map(|field| report.total(field));
    assert!(all[1] > 0 && all.iter().sum::<u64>() == 2 * (400 + 40 + 1), "{all:?}");
}

#[test]
fn signals_reach_the_program_and_fdr_ends_as_it_did() {
    let dir = app(r#"int main(void) { touch("ready"); for (;;) pause(); }"#);
    let mut recording = Background::shell(&dir, "fdr record -- ./app");
    until_exists(&dir, "ready");
    dir.sh(&format!("kill -TERM {}", recording.0.id())).ok();
    assert_eq!(recording.ended().signal(), Some(libc::SIGTERM));
    assert_eq!(dir.report("run.fdr").number("main", "open_calls"), 1);
}

#[test]
fn fdr_dies_by_a_real_time_signal_too() {
    let run = Dir::new().fdr(&["record", "--size=1M", "--size=2M", "sh", "-c", "kill -35 $$"]);
    assert_eq!(run.status.signal(), Some(35), "{run}");
}

#[test]
fn the_program_inherits_signals_and_descriptors_as_without_fdr() {
    let dir = app(r#"int main(void) {
        printf("%d\n", open("/dev/null", O_RDONLY));
        char line[200];
        for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
          if (!strncmp(line, "Sig", 3) && line[3] != 'Q' || !strncmp(line, "Threads", 7)) fputs(line, stdout);
    }"#);
    for setting in ["", "trap '' PIPE INT;"] {
        let plain = dir.sh(&format!("{setting} ./app")).ok().stdout;
        assert_eq!(dir.sh(&format!("{setting} fdr record -- ./app")).ok().stdout, plain);
    }
}

#[test]
fn a_signal_reaches_the_program_once_however_it_is_sent() {
    let dir = app(r#"
        static volatile sig_atomic_t got;
        static void count(int signal) { got += signal > 0; }
        static void end(int signal) { _exit(got); }
        int main(void) {
          struct sigaction counts = {.sa_handler = count};
          sigfillset(&counts.sa_mask);
          sigaction(SIGRTMIN, &counts, 0), signal(SIGRTMIN + 1, end);
          touch("ready");
          for (;;) pause();
        }"#);
    // A real-time signal is queued, so a second one cannot merge with the first.
    for target in [1, -1] {
        dir.sh("rm -f ready").ok();
        let mut recording = Background::shell(&dir, "fdr record -- ./app");
        until_exists(&dir, "ready");
        // SAFETY: takes only numbers, and the process and its group are ours.
        unsafe {
            libc::kill(target * recording.0.id() as i32, libc::SIGRTMIN());
            // The lower number goes first, through `fdr record` and into the program.
            libc::kill(recording.0.id() as i32, libc::SIGRTMIN() + 1);
        }
        assert_eq!(recording.ended().code(), Some(1), "{target}");
    }
}
