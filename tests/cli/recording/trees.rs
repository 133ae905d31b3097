//! One log for a whole process tree.

use super::*;

/// Leaves a daemon, which closes its descriptors, executes itself again, and works when told to.
const DAEMON: &str = r#"
int main(int argc, char **argv) {
  if (argc > 1) { touch("ready"); await("go"); return repeat(other, 500) != 500; }
  repeat(work, 100);
  if (fork()) return 0;
  setsid();
  for (int fd = 0; fd < 2048; fd++) close(fd);
  execl(argv[0], argv[0], "again", (char *)0);
}"#;

fn assert_whole(dir: &Dir, log: &str) {
    let report = dir.report(log);
    assert_eq!((report.calls("work"), report.calls("other"), report.calls("main")), (100, 500, 2));
}

#[test]
fn wait_returns_just_when_a_daemon_is_done() {
    let dir = app(DAEMON);
    let preload = "LD_PRELOAD=$(fdr libs --shared) FDR_OPTIONS";
    for script in [
        "fdr record -- ./app".into(),
        format!("{preload}=output=run.fdr ./app"),
        format!("{preload}=output=run%c.fdr ./app"),
    ] {
        dir.sh(&format!("rm -f run.fdr ready go; {script}")).ok();
        until_exists(&dir, "ready");
        dir.fdr(&["wait", "run.fdr", "--timeout", "50ms"]).fails_with("still being written");
        assert!(dir.sh("fuser -v run.fdr*").ok().stderr.contains("app"), "{script}");
        dir.write("go", "");
        dir.fdr(&["wait", "run.fdr", "--timeout", "60"]).ok();
        assert_whole(&dir, "run.fdr");
        assert!(
            !buffers(&dir, "run.fdr").is_empty() && !dir.path("run.fdr.live").exists(),
            "{script}"
        );
    }
}

#[test]
fn wait_forks_waits_for_the_whole_tree() {
    let dir = app(DAEMON);
    let mut recording =
        Background::shell(&dir, "fdr record --wait-forks -- sh -c '(sleep 0.1; ./app) &'");
    until_exists(&dir, "ready");
    assert!(recording.0.try_wait().unwrap().is_none());
    dir.write("go", "");
    assert!(recording.ended().success());
    assert_whole(&dir, "run.fdr");
}

#[test]
fn children_that_die_without_a_word_give_their_slots_back() {
    let dir = app(r#"int main(void) {
        for (int i = 0; i < 300; i++) { if (!fork()) { repeat(work, 10); kill(getpid(), SIGKILL); } wait(0); }
    }"#);
    for mode in ["ring", "stream"] {
        dir.fdr(&["record", "--size", "16K", "--mode", mode, "--", "./app"]).ok();
        let report = dir.report("run.fdr");
        assert_eq!((report.calls("work"), report.total("lost_events")), (3000, 0), "{mode}");
    }
}

#[test]
fn with_the_pid_in_the_path_each_process_has_its_own_log() {
    let dir = linked_app(
        r#"int main(void) {
        repeat(work, 100);
        pid_t child = fork();
        if (!child) exit(repeat(other, 7) != 7);
        wait(0);
        printf("logs/%d.fdr logs/%d.fdr", getpid(), child);
    }"#,
    );
    let logs = dir.sh("FDR_OPTIONS=output=logs/%p.fdr ./app").ok().stdout;
    let counts = logs
        .split(' ')
        .map(|log| dir.report(log))
        .map(|report| (report.calls("work"), report.calls("other")));
    assert_eq!(counts.collect::<Vec<_>>(), [(100, 0), (0, 7)]);
    assert_eq!(files(&dir, "logs").len(), 2);
}
