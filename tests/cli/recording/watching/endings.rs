//! How and when processes ended, and what their threads were called.

use super::*;

fn ends(dir: &Dir) -> Vec<String> {
    let info = json_of(dir, "info run.fdr");
    let all = info["recordings"][0]["process_ends"].as_array().unwrap().iter();
    all.map(|end| format!("{} {} {}", end["how"], end["status"], end["signal"]).replace('"', ""))
        .collect()
}

#[test]
fn a_call_that_hung_until_a_kill_has_its_whole_length() {
    let dir = watched_app(
        r#"KEEP void hangs(void) { touch("hanging"), pause(); PIN; }
        int main(void) {
          if (!fork()) await("hanging"), usleep(200000), kill(getppid(), SIGKILL), _exit(0);
          hangs();
        }"#,
    );
    dir.sh("fdr record -q --wait-forks -- ./app");
    let call = &json_of(&dir, "slowest run.fdr hangs")["calls"][0];
    assert!(number(&call["duration_ns"]) > 199 * MS && number(&call["blocked_ns"]) > 0, "{call}");
    let said = dir.fdr(&["tail", "run.fdr"]).ok().stdout;
    assert!(said.contains("its process was killed by SIGKILL at"), "{said}");
}

#[test]
fn each_way_of_ending_is_told() {
    for (ending, expected) in [
        ("_exit(7)", "exited 7 null"),
        ("*(volatile int *)0 = 0", "killed null SIGSEGV"),
        (r#"execl("/bin/true", "true", (char *)0)"#, "exec null null"),
    ] {
        let dir = watched_app(&format!("int main(void) {{ {ending}; }}"));
        dir.sh("fdr record -q -- ./app");
        assert_eq!(ends(&dir), [expected]);
    }
}

#[test]
fn so_is_that_of_a_child() {
    let dir = watched_app(
        r#"INLINE void lets_it_look(void) { work(0), fdr_snapshot_since(0, FDR_ALL_THREADS, "now.fdr"); }
        int main(void) {
          if (!fork()) lets_it_look(), abort();
          waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOWAIT), lets_it_look(), wait(0);
        }"#,
    );
    dir.sh("fdr record -q -- ./app").ok();
    let mut ends = ends(&dir);
    ends.sort();
    assert_eq!(ends, ["exited 0 null", "killed null SIGABRT"]);
}

#[test]
fn a_thread_that_names_itself_and_idles_has_its_name() {
    let dir = watched_app(
        r#"static void *idles(void *nothing) { pthread_setname_np(pthread_self(), "janitor"), touch("named"), pause(); return 0; }
        int main(void) { start(idles, 0), await("named"), raise(SIGKILL); }"#,
    );
    dir.sh("fdr record -q -- ./app");
    let tail = json_of(&dir, "tail run.fdr --thread janitor");
    assert_eq!(open_calls(&tail["threads"][0]), ["idles"]);
    assert!(dir.report("run.fdr").of("idles", "blocked_ns").is_u64());
}
