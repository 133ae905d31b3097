//! Children that are started with an environment of their own.

use super::*;

/// Without arguments, starts itself in each way. With some, prints them and its environment.
const STARTER: &str = r#"#include <spawn.h>
    extern char **environ;
    int main(int argc, char **argv) {
      char *own[] = {"A=1", "LD_PRELOAD=libm.so.6", "PATH=.", 0}, *words[] = {"app", "child", 0};
      if (argc > 1) {
        for (char **word = argv; *word; word++) printf("%s ", *word);
        for (char **entry = environ; *entry; entry++) printf("%s ", *entry);
        return puts("") < 0 || work(-1);
      }
      setenv("PATH", ".", 1);
      for (int way = 0; way < 12; way++) {
        pid_t child;
        int status;
        if (way == 0) CHECK(!posix_spawn(&child, "app", 0, 0, words, own));
        else if (way == 1) CHECK(!posix_spawnp(&child, "app", 0, 0, words, own));
        else if (way == 2) { if (!(child = vfork())) _exit(execve("app", words, own)); }
        else if (!(child = fork())) {
          if (way == 3) execve("app", words, 0);
          if (way == 4) execvpe("app", words, own);
          if (way == 5) fexecve(open("app", O_RDONLY), words, own);
          if (way == 6) execveat(open(".", O_RDONLY), "app", words, own, 0);
          if (way == 7) execle("app", "app", "1", "2", "3", "4", "5", "6", "7", (char *)0, own);
          environ = own;
          if (way == 8) execv("app", words);
          if (way == 9) execvp("app", words);
          if (way == 10) execl("app", "app", "1", (char *)0);
          CHECK(execlp("missing", "missing", (char *)0) < 0 && errno == ENOENT);
          execlp("app", "app", "1", (char *)0);
          _exit(1);
        }
        CHECK(wait(&status) == child && status == 0);
      }
    }"#;

#[test]
fn an_instrumented_child_is_recorded_and_sees_only_its_own_variables() {
    let dir = app(STARTER);
    let plain = dir.sh("./app").ok().stdout;
    for command in ["fdr record -q --".into(), preloaded("")] {
        let run = dir.sh(&format!("{command} ./app")).ok();
        assert_eq!((&run.stdout, &*run.stderr), (&plain, ""), "{run}");
        assert_eq!(dir.report("run.fdr").exact_calls("work"), 12, "{run}");
    }
}

#[test]
fn any_other_child_is_left_alone_and_reported() {
    let dir = app(r#"int main(void) { clearenv(); return system("exit 0"); }"#);
    let run = dir.sh("fdr record -- env -i A=1 /usr/bin/env").ok();
    assert_eq!(run.stdout, "A=1\n");
    assert!(
        run.stderr.contains("/usr/bin/env was started with an environment of its own"),
        "{run}"
    );
    let run = dir.sh("fdr record -- ./app").ok();
    assert!(run.stderr.contains("/bin/sh was started with an environment of its own"), "{run}");
}

#[test]
fn an_empty_variable_keeps_a_child_out() {
    let run = app(WORKER).sh("fdr record -- env -i FDR_LOG= ./app").ok();
    assert!(run.stderr.starts_with("fdr: nothing was recorded"), "{run}");
}
