//! Each line is counted once, whatever becomes of the process and of the log.

use super::*;

const COUNTED: &str = "static volatile long sum;
KEEP void counted(long times) {
  for (long i = 0; i < times; i++)
    sum += 1; // marked
}
";

fn marked(dir: &Dir, logs: &str) -> u64 {
    count_of(dir, logs, "app.c", "// marked")
}

#[test]
fn after_any_ending_and_in_any_output() {
    let main = r#"int main(int argc, char **argv) {
  counted(5);
  if (*argv[1] == 'k') raise(SIGKILL);
  if (*argv[1] == 'a') abort();
  if (*argv[1] == 'q') _exit(0);
}"#;
    for compiler in COMPILERS {
        let dir = lined(compiler, &format!("{COUNTED}{main}"));
        for script in [
            "fdr record -- ./app kill".into(),
            "fdr record --mode stream -- ./app abort".into(),
            "fdr record --in-memory -- ./app quit".into(),
            format!("{} ./app return", preloaded("")),
            format!("{} ./app return", preloaded("in-memory")),
            format!("{} ./app kill || mv run.fdr.live run.fdr", preloaded("")),
        ] {
            dir.sh(&format!("rm -f run.fdr*; {script}"));
            assert_eq!(marked(&dir, "run.fdr"), 5, "{compiler}: {script}");
            let lines = &dir.sh("fdr coverage run.fdr --format json").json()["lines"];
            assert_eq!(lines["exact"], script.contains("return"), "{compiler}: {script}");
        }
        dir.sh("fdr record -o other.fdr -- ./app return && fdr merge run.fdr other.fdr --compress -o both.fdr").ok();
        assert_eq!(marked(&dir, "both.fdr other.fdr"), 10, "{compiler}");
    }
}

#[test]
fn processes_that_run_at_once_lose_nothing() {
    let main = r#"int main(int argc, char **argv) {
  counted(3);
  if (argc > 1) return 0;
  for (int i = 0; i < 4; i++) if (!fork()) counted(2000000), _exit(0);
  counted(2000000);
  while (wait(0) > 0) {}
  for (int i = 0; i < 200; i++) if (!fork()) counted(1), _exit(0); else wait(0);
  execl(argv[0], argv[0], "again", NULL);
}"#;
    for compiler in COMPILERS {
        let dir = lined(compiler, &format!("{COUNTED}{main}"));
        dir.sh("fdr record --mode count -- ./app").ok();
        assert_eq!(marked(&dir, "run.fdr"), 3 + 5 * 2_000_000 + 200 + 3, "{compiler}");
        dir.sh(&format!("{} ./app", preloaded("mode=count output=each-%p.fdr"))).ok();
        assert_eq!(marked(&dir, "each-*"), 3 + 5 * 2_000_000 + 200 + 3, "{compiler}");
    }
}

#[test]
fn a_library_counts_across_its_loads() {
    for compiler in COMPILERS {
        let dir = Dir::new();
        dir.write(
            "app.c",
            format!(
                "{PRELUDE}{COUNTED}__attribute__((destructor)) void last(void) {{ counted(1); }}"
            ),
        );
        dir.write(
            "host.c",
            r#"#include <dlfcn.h>
int main(void) {
  for (int i = 0; i < 3; i++) {
    void *library = dlopen("./app.so", RTLD_NOW);
    ((void (*)(long))dlsym(library, "counted"))(10);
    dlclose(library);
  }
}"#,
        );
        dir.sh(&format!(
            "fdr cc --lines {compiler} -shared -fPIC app.c -o app.so && gcc host.c -o host"
        ))
        .ok();
        dir.sh("fdr record -- ./host").ok();
        assert_eq!(marked(&dir, "run.fdr"), 33, "{compiler}");
        assert_eq!(dir.sh("fdr coverage run.fdr").ok().stderr, "", "{compiler}");
    }
}

const WAITING: &str = r#"int main(void) { counted(4); touch("ready"); await("go"); counted(3); }"#;

#[test]
fn a_live_log_its_snapshots_and_its_dumps_count_each_line_once() {
    for compiler in COMPILERS {
        let dir = lined(compiler, &format!("{COUNTED}{WAITING}"));
        let mut running = Background::shell(&dir, "fdr record -- ./app");
        until_exists(&dir, "ready");
        assert_eq!(marked(&dir, "run.fdr"), 4, "{compiler}");
        dir.sh("fdr snapshot run.fdr -o early.fdr && touch go").ok();
        running.ended();
        assert_eq!(
            [marked(&dir, "early.fdr"), marked(&dir, "early.fdr run.fdr")],
            [4, 7],
            "{compiler}"
        );

        for clearing in ["", "--clear"] {
            dir.sh("rm -rf ready go dumps; mkdir dumps").ok();
            let script = format!(
                "fdr record --every 100ms {clearing} --max-dumps 1000 --snapshots dumps -- ./app"
            );
            let mut running = Background::shell(&dir, &script);
            until_exists(&dir, "ready");
            let dumps = files(&dir, "dumps").len();
            until("a dump has the first calls", || {
                (files(&dir, "dumps").len() > dumps + 1).then_some(())
            });
            dir.write("go", "");
            running.ended();
            assert_eq!(marked(&dir, "dumps"), 7, "{compiler} {clearing}");
        }
    }
}

#[test]
fn a_program_that_clears_its_counters_starts_its_lines_over() {
    let main =
        "#include <fdr.h>\nint main(void) { counted(4); fdr_clear(); counted(3); raise(SIGKILL); }";
    let dir = lined("--libfdr gcc", &format!("{COUNTED}{main}"));
    dir.sh("FDR_OPTIONS=output=run.fdr ./app || fdr record -o closed.fdr -- ./app");
    assert_eq!([marked(&dir, "run.fdr.live"), marked(&dir, "closed.fdr")], [3, 3]);
}

#[test]
fn a_collector_gets_the_lines() {
    let dir = lined("gcc", &format!("{COUNTED}int main(void) {{ counted(6); }}"));
    let _collector = Background::shell(&dir, "fdr collect socket -o logs");
    until_exists(&dir, "socket");
    dir.sh(&format!("{} ./app", preloaded("output=unix:socket"))).ok();
    until("the log is there", || {
        dir.sh("fdr coverage logs").stdout.contains("lines ran").then_some(())
    });
    assert_eq!(marked(&dir, "logs"), 6);
}

#[test]
fn attaching_shows_what_has_run_since_the_start_and_lets_go_of_the_log() {
    let dir = lined("gcc", &format!("{COUNTED}{WAITING}"));
    let mut app = Background::shell(&dir, "sh -c 'echo $$ > pid; exec ./app'");
    until_exists(&dir, "ready");
    dir.sh("fdr attach $(cat pid) --for 1ms -o run.fdr && ! grep run.fdr /proc/$(cat pid)/maps")
        .ok();
    assert_eq!(marked(&dir, "run.fdr"), 4);
    dir.write("go", "");
    assert!(app.ended().success());
}

#[test]
fn a_kill_in_a_loop_keeps_its_counts_and_none_is_absurd() {
    let source = r#"
KEEP long spin(long limit) {
  long sum = 0;
  for (long i = 0; i < limit; i++) {
    if (i % 3) sum += i; // marked
    else if (i % 5) sum ^= i;
    else sum /= 2;
  }
  return sum;
}
int main(void) { ualarm(20000, 0); return spin(1L << 60); }"#;
    for compiler in COMPILERS {
        let dir = lined(&format!("{compiler} -O2"), source);
        for _ in 0..4 {
            dir.sh("fdr record -- ./app");
            let (all, rounds) = (counts(&dir, "run.fdr"), marked(&dir, "run.fdr"));
            assert!(all.values().all(|&(count, _)| count <= 2 * rounds + 2), "{compiler}: {all:?}");
            let coverage = dir.sh("fdr coverage run.fdr --function spin --format json").json();
            assert!(
                rounds == 0 || coverage["functions"][0]["exact"] == false,
                "{compiler}: {coverage}"
            );
            assert_eq!(rounds > 0, dir.report("run.fdr").calls("spin") == 1, "{compiler}");
        }
    }
}

#[test]
fn lines_that_only_a_child_runs_after_a_fork_have_run() {
    let source = "int main(int argc, char **argv) {
  if (fork() != 0)
    return wait(0) < 0;
  if (fork() != 0)
    return wait(0) < 0;
  if (argc > 5)
    puts(\"never\");
  puts(\"daemon\");
}";
    for compiler in COMPILERS {
        let dir = lined(compiler, source);
        dir.sh("fdr record --mode count -- ./app").ok();
        let counts = ["daemon", "never"].map(|text| count_of(&dir, "run.fdr", "app.c", text));
        assert_eq!(counts, [1, 0], "{compiler}");
    }
}

#[test]
fn a_sanitizer_keeps_the_counters() {
    let dir =
        lined("gcc -fsanitize=address", &format!("{COUNTED}int main(void) {{ counted(7); }}"));
    dir.sh("ASAN_OPTIONS=detect_leaks=0 fdr record --mode count -- ./app").ok();
    assert_eq!(marked(&dir, "run.fdr"), 7);
}
