//! Running, blocked or preempted.

use super::*;

const BOTH: &str =
    "KEEP void request(void) { computes(); sleeps(); PIN; } int main(void) { request(); }";

#[test]
fn sleeping_is_blocked_and_computing_is_not() {
    let dir = watched_app(BOTH);
    dir.sh("fdr record -q -- ./app").ok();
    let report = dir.report("run.fdr");
    assert!(report.number("sleeps", "blocked_ns") > 39 * MS);
    let waited =
        report.number("computes", "blocked_ns") + report.number("computes", "preempted_ns");
    assert!(report.number("computes", "total_ns") - waited > 39 * MS);

    let weighed = |time| Report(json_of(&dir, &format!("report run.fdr --time {time}")));
    assert_eq!(
        weighed("cpu").number("computes", "total_ns"),
        report.number("computes", "total_ns") - waited
    );
    assert_eq!(
        weighed("blocked").number("sleeps", "self_ns"),
        report.number("sleeps", "blocked_ns")
    );
    let folded = dir.sh("fdr convert run.fdr --to folded --time blocked").ok().stdout;
    let expected = format!("main;request;sleeps {}", report.number("sleeps", "blocked_ns"));
    assert!(folded.lines().any(|line| line == expected), "{folded}");

    let change =
        &json_of(&dir, "diff run.fdr run.fdr --by blocked --function sleeps")["functions"][0];
    assert_eq!(change["blocked_ns_after"], report.of("sleeps", "blocked_ns"));
    for format in ["chrome", "firefox", "perfetto"] {
        dir.sh(&format!("fdr convert run.fdr --to {format} -o out && grep -q blocked out")).ok();
    }
}

#[test]
fn two_threads_on_one_core_are_preempted() {
    let dir = watched_app(
        r#"static volatile int turn;
        KEEP void spins_until(int own) { while (turn != own); }
        static void *takes_turns(void *own) {
          for (int i = 0; i < 5; i++) spins_until((long)own), turn = !own;
          return 0;
        }
        int main(void) {
          cpu_set_t one = {0};
          CPU_SET(sched_getcpu(), &one);
          CHECK(!sched_setaffinity(0, sizeof one, &one));
          pthread_t other = start(takes_turns, 1);
          takes_turns(0), pthread_join(other, 0);
        }"#,
    );
    dir.sh("fdr record -q -- ./app").ok();
    let report = dir.report("run.fdr");
    assert!(report.number("spins_until", "preempted_ns") > 0);
    assert_eq!(report.number("spins_until", "blocked_ns"), 0);
}

#[test]
fn slowest_names_the_wait_and_the_holder_of_the_lock() {
    let dir = watched_app(
        r#"static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
        static sem_t is_held;
        KEEP void holds(void) { while (lock.__data.__lock != 2) usleep(100); usleep(300000); PIN; }
        static void *holder(void *nothing) {
          pthread_mutex_lock(&lock), sem_post(&is_held), holds(), pthread_mutex_unlock(&lock);
          return 0;
        }
        KEEP void updates(void) { pthread_mutex_lock(&lock); PIN; }
        KEEP void request(void) { updates(); PIN; }
        int main(void) { start(holder, 0), sem_wait(&is_held), request(); }"#,
    );
    dir.sh("fdr record -q --libc --slow 'request>100ms' --snapshots slow -- ./app").ok();
    for log in ["run.fdr", "slow"] {
        let call = &json_of(&dir, &format!("slowest {log} request"))["calls"][0];
        let blocked = call["causes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|cause| cause["kind"] == "blocked")
            .unwrap();
        assert_eq!(
            blocked["stack"],
            serde_json::json!(["request", "updates", "pthread_mutex_lock (contended)"]),
            "{call}"
        );
        assert_eq!(call["meanwhile"][0]["stack"][1], "holds", "{call}");
        let said = dir.fdr(&["slowest", log, "request"]).ok().stdout;
        assert!(said.contains("in pthread_mutex_lock (contended) under updates"), "{said}");
    }
}

#[test]
fn lost_events_make_a_figure_unknown() {
    let dir = watched_app(
        r#"static int ends[2][2];
        static void *echoes(void *byte) { while (read(ends[0][0], &byte, 1) == 1) write(ends[1][1], &byte, 1); return 0; }
        KEEP void plays(void) {
          char byte;
          for (int i = 0; i < 30000; i++) write(ends[0][1], "", 1), read(ends[1][0], &byte, 1);
        }
        int main(void) {
          cpu_set_t one = {0};
          CPU_SET(sched_getcpu(), &one);
          sched_setaffinity(0, sizeof one, &one), pipe(ends[0]), pipe(ends[1]), start(echoes, 0);
          sleeps();
          kill(getppid(), SIGSTOP), plays(), kill(getppid(), SIGCONT);
        }"#,
    );
    dir.sh("fdr record -q -- ./app").ok();
    let report = dir.report("run.fdr");
    assert!(report.number("sleeps", "blocked_ns") > 39 * MS);
    assert_eq!(report.of("plays", "blocked_ns"), Value::Null);
    assert_eq!(report.of("main", "preempted_ns"), Value::Null);
    assert!(dir.sh("fdr report run.fdr --time cpu | grep main").ok().stdout.contains(">="));
}

#[test]
fn without_them_a_figure_is_unknown() {
    let dir = watched_app(BOTH);
    dir.sh("fdr record -q --no-waits -- ./app").ok();
    assert_eq!(dir.report("run.fdr").of("sleeps", "blocked_ns"), Value::Null);
    dir.fdr(&["report", "run.fdr", "--time", "cpu"])
        .fails_with("does not say when its threads waited");
}

#[test]
fn where_the_kernel_refuses_a_watched_call_is_still_split() {
    let dir = watched_app(
        "KEEP void touches(void) { memset(mmap(0, 1 << 20, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 1 << 20); PIN; }
        KEEP void request(void) { touches(); computes(); sleeps(); PIN; }
        int main(void) { request(); raise(SIGKILL); }",
    );
    let main = "int main(int argc, char **argv) { refuse(SYS_perf_event_open, EPERM); execvp(argv[1], argv + 1); }";
    dir.write("refuses.c", [PRELUDE, include_str!("../refuse.h"), main].concat());
    dir.sh("gcc refuses.c -o refuses").ok();
    let run = dir.sh("./refuses fdr record --slow 'request>10ms' --snapshots slow -- ./app");
    assert_eq!(run.stderr.matches("--cap-add PERFMON").count(), 1, "{run}");

    let call = &json_of(&dir, "slowest slow request")["calls"][0];
    let [whole, blocked, preempted] =
        ["duration_ns", "blocked_ns", "preempted_ns"].map(|field| number(&call[field]));
    assert!(blocked > 35 * MS && whole - blocked - preempted > 39 * MS, "{call}");
    assert!(number(&call["minor_faults"]) > 0, "{call}");
    assert_eq!(dir.report("run.fdr").of("sleeps", "blocked_ns"), Value::Null);
    assert_eq!(json_of(&dir, "tail run.fdr")["threads"][0]["process_end"]["signal"], "SIGKILL");
}

#[test]
fn a_user_without_privilege_has_them_and_so_has_a_namespace_of_pids_or_time() {
    let dir = watched_app(&BOTH.replace(
        "request(); }",
        r#"request(); fdr_snapshot_since(0, FDR_ALL_THREADS, "now.fdr"); }"#,
    ));
    for command in [
        "setpriv --bounding-set=-all --inh-caps=-all fdr record -q --",
        "fdr record -q -- unshare -Urpf",
        "unshare -UrTf --monotonic 1000 fdr record -q --",
    ] {
        dir.sh(&format!("{command} ./app")).ok();
        assert!(dir.report("run.fdr").number("sleeps", "blocked_ns") > 39 * MS, "{command}");
    }
}
