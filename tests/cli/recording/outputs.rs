//! Paths, descriptors, the collector, and periodic dumps.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn patterns_expand_and_directories_are_made() {
    let dir = app("int main(void) { CHECK(chdir(\"/\") == 0); printf(\"%d\", getpid()); }");
    let pid = dir.fdr(&["record", "-o", "a/%h/%e.%p.%t.100%%.fdr", "--", "./app"]).ok().stdout;
    let folder = format!("a/{}", dir.sh("uname -n").stdout.trim());
    let [name] = &files(&dir, &folder)[..] else { panic!("not one file") };
    assert!(name.starts_with(&format!("app.{pid}.2")) && name.ends_with("Z.100%.fdr"), "{name}");
    let log = format!("{folder}/{name}");
    assert_eq!(dir.path(&log).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(dir.report(&log).calls("main"), 1);
}

#[test]
fn what_is_at_the_path_is_replaced_and_never_written_through() {
    let dir = app(WORKER);
    dir.sh("echo precious >victim; ln -s victim run.fdr; ln victim hard.fdr; mkfifo pipe").ok();
    for log in ["run.fdr", "hard.fdr"] {
        dir.fdr(&["record", "-o", log, "--", "./app"]).ok();
        assert_eq!(
            (dir.report(log).calls("work"), dir.read("victim")),
            (1000, "precious\n".into())
        );
    }
    let run = dir.fdr(&["record", "-o", "pipe", "--", "./app"]).ok();
    assert!(run.stderr.contains("not a regular file") && run.stdout == "1000\n", "{run}");
    dir.sh("test -p pipe").ok();
}

#[test]
fn two_recorders_given_one_path_each_keep_their_log() {
    let dir = app(
        r#"int main(int argc, char **argv) { repeat(work, argc); if (argc > 1) { touch("ready"); await("go"); } }"#,
    );
    let mut first = Background::shell(&dir, "fdr record -o logs/run.fdr -- ./app waits");
    until_exists(&dir, "ready");
    let second = dir.fdr(&["record", "-o", "logs/run.fdr", "--", "./app"]).ok();
    assert!(second.stderr.contains("in use by another recording"), "{second}");
    dir.write("go", "");
    first.ended();
    let calls =
        files(&dir, "logs").into_iter().map(|log| dir.report(&format!("logs/{log}")).calls("work"));
    assert_eq!(calls.collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn a_descriptor_gets_the_log() {
    let dir = linked_app(
        "int main(int argc, char **argv) { repeat(work, 10); if (argc > 1) raise(SIGKILL); }",
    );
    dir.sh("FDR_OPTIONS=output=fd:3 ./app 3>&1 | cat >piped.fdr
        fdr record -o fd:3 -- ./app killed 3>&1 | cat >supervised.fdr
        FDR_OPTIONS=output=fd:3 ./app killed 3>killed.fdr || true
        FDR_OPTIONS=output=named.fdr ./app killed || true
        FDR_OPTIONS='output=late.fdr in-memory mode=stream' ./app")
        .ok();
    for log in ["piped.fdr", "supervised.fdr", "killed.fdr", "named.fdr", "late.fdr"] {
        assert_eq!(dir.report(log).number("work", "recorded_calls"), 10, "{log}");
    }
}

#[test]
fn a_reader_that_has_gone_costs_the_program_nothing() {
    let dir = linked_app(r#"int main(void) { await("gone"); }"#);
    let run =
        dir.sh("(FDR_OPTIONS=output=fd:1 ./app; echo $? >status) | (exec <&-; touch gone)").ok();
    assert!(run.stderr.contains("Broken pipe") && dir.read("status") == "0\n", "{run}");
}

#[test]
fn the_collector_saves_a_killed_program_that_can_write_nowhere() {
    let dir = linked_app(
        r#"int main(void) { repeat(work, 5000); printf("%d", getpid()); fflush(stdout); raise(SIGKILL); }"#,
    );
    // Refuses every way of making a file or opening one for writing, and runs the program.
    dir.write("jail.c", include_str!("jail.c"));
    dir.sh("gcc jail.c -o jail && ! ./jail /usr/bin/touch proof").ok();
    for mode in ["ring", "stream", "count"] {
        let mut collector =
            Background::shell(&dir, "fdr collect socket -o 'logs/%e.%p.fdr' --once");
        until("it listens", || std::os::unix::net::UnixStream::connect(dir.path("socket")).ok());
        let run = dir.sh(&format!(
            "FDR_OPTIONS='output=unix:socket mode={mode} size=32K' exec ./jail ./app"
        ));
        assert_eq!(run.stderr, format!("{{{{{{dumpfile:fdr:fdr.{}}}}}}}\n", run.stdout));
        assert!(collector.ended().success());
        let log = format!("logs/app.{}.fdr", run.stdout);
        assert!(dir.read("background.out").trim().ends_with(&log));
        assert_eq!(dir.report(&log).calls("work"), 5000, "{mode}");
        assert_eq!(dir.fdr(&["coverage", &log, "--format", "json"]).ok().json()["covered"], 2);
    }
    let run = dir.sh("FDR_OPTIONS=output=unix:socket ./app || true").ok();
    assert!(run.stderr.contains("`fdr collect` starts one") && !run.stdout.is_empty(), "{run}");
}

/// Works in bursts until there have been several dumps, whose number is in their names.
const BURSTS: &str = r#"#include <glob.h>
int main(void) {
  long calls = 0;
  for (glob_t found; glob("dumps/*4.fdr", 0, 0, &found); usleep(2000)) calls += repeat(work, 50);
  printf("%ld", calls);
  fflush(stdout);
  pthread_exit(0);
}"#;

#[test]
fn periodic_dumps_are_bounded_and_the_last_is_complete() {
    let dir = app(BURSTS);
    let calls =
        dir.sh("fdr record --every 50ms --max-dumps 3 --snapshots dumps -- ./app").ok().stdout;
    let dumps = files(&dir, "dumps");
    assert_eq!(dumps.len(), 3, "{dumps:?}");
    assert_eq!(dir.report(&format!("dumps/{}", dumps[2])).calls("work").to_string(), calls);
}

#[test]
fn cleared_dumps_add_up_to_the_run() {
    let dir = app(BURSTS);
    let options = "--every 30ms --clear --max-dumps 1000 --snapshots dumps -o run.fdr";
    for script in [
        format!("fdr record {options} -- ./app"),
        format!("LD_PRELOAD=$(fdr libs --shared) FDR_OPTIONS='{options}' ./app"),
    ] {
        let calls: u64 = dir.sh(&format!("rm -rf dumps; {script}")).ok().stdout.parse().unwrap();
        let rounds: Vec<Report> =
            files(&dir, "dumps").iter().map(|dump| dir.report(&format!("dumps/{dump}"))).collect();
        assert_eq!(rounds.iter().map(|round| round.calls("work")).sum::<u64>(), calls, "{script}");
        assert_eq!(
            (dir.report("dumps").calls("work"), dir.report("run.fdr").calls("work")),
            (calls, calls),
            "{script}"
        );
    }
}
