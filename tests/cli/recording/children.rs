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

#[test]
fn nothing_is_said_into_a_pipe_that_the_parent_reads() {
    let dir = app(r#"int main(void) {
          FILE *child = popen("env -i /bin/echo hello 2>&1", "r");
          for (int byte; (byte = fgetc(child)) != EOF;) putchar(byte);
        }"#);
    assert_eq!(dir.sh(&format!("{} ./app", preloaded(""))).ok().stdout, "hello\n");
}

#[test]
fn a_lock_on_a_script_outlives_its_exec() {
    let dir = app(r#"int main(int argc, char **argv) {
          struct flock lock = {.l_type = argc > 1 ? F_WRLCK : F_RDLCK};
          if (argc == 1) fcntl(open("job", O_RDONLY), F_SETLK, &lock), execl("./job", "job", (char *)0);
          if (fork()) return wait(0) < 0;
          fcntl(open("job", O_RDONLY), F_GETLK, &lock);
          puts(lock.l_type == F_UNLCK ? "lost" : "held");
        }"#);
    dir.sh("echo '#!./app check' >job; chmod +x job").ok();
    assert_eq!(same_when_recorded(&dir, "").stdout, "held\n");
}

#[test]
fn a_program_can_be_started_from_a_small_stack() {
    let dir = app_by(
        "gcc -Wl,-z,now",
        r#"#include <sched.h>
        UNRECORDED static int child(void *environment) { execve("app", (char *[]){"app", "child", 0}, environment); _exit(9); }
        int main(int argc, char **argv, char **inherited) {
          if (argc > 1) return work(-1);
          char *guard = mmap(0, 8192, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *none[] = {0};
          mprotect(guard + 4096, 4096, PROT_READ | PROT_WRITE);
          for (int is_own = 0, status; is_own < 2; is_own++) {
            waitpid(clone(child, guard + 4096 + 3072, CLONE_VM | CLONE_VFORK | SIGCHLD, is_own ? none : inherited), &status, 0);
            CHECK(status == 0);
          }
        }"#,
    );
    same_when_recorded(&dir, "").ok();
    assert_eq!(dir.report("run.fdr").exact_calls("work"), 2);
}

#[test]
fn starting_a_program_neither_takes_the_loaders_lock_nor_clears_its_error() {
    let dir = app(r#"#include <dlfcn.h>
        int main(void) {
          dlopen("./missing.so", RTLD_NOW);
          CHECK(system("true") == 0 && dlerror());
          CHECK(dlopen("./waits.so", RTLD_NOW));
        }"#);
    let library = r#"static void *run(void *unused) { pclose(popen("true", "r")); return 0; }
        __attribute__((constructor)) static void waits(void) { pthread_join(start(run, 0), 0); }"#;
    dir.write("waits.c", format!("{PRELUDE}{library}"));
    dir.sh("gcc -shared -fPIC waits.c -o waits.so").ok();
    same_when_recorded(&dir, "").ok();
}

#[test]
fn the_programs_own_open_and_execv_are_not_called_for_it() {
    let dir = app_by(
        "gcc -rdynamic",
        r#"int open64(const char *path, int flags, ...) { _exit(1); }
        int execv(const char *path, char *const words[]) { _exit(2); }
        int main(void) { execl("/bin/echo", "echo", "ran", (char *)0); }"#,
    );
    assert_eq!(same_when_recorded(&dir, "").stdout, "ran\n");
}

#[test]
fn a_child_that_cannot_be_examined_is_reported() {
    let dir = app(r#"#include <spawn.h>
        int main(int argc, char **argv) {
          if (argc > 1) return 0;
          posix_spawn_file_actions_t actions;
          posix_spawn_file_actions_init(&actions), posix_spawn_file_actions_addchdir_np(&actions, "below");
          CHECK(!posix_spawn(&(pid_t){0}, "./tool", &actions, 0, (char *[]){"tool", "child", 0}, (char *[]){0}));
          wait(0);
        }"#);
    let run = dir.sh("mkdir below; cp app below/tool; fdr record -- ./app").ok();
    assert!(run.stderr.contains("./tool is not recorded"), "{run}");
}

#[test]
fn a_child_finds_its_auxiliary_vector_after_its_own_variables() {
    let dir = app(r#"#include <sys/auxv.h>
        int main(int argc, char **argv, char **entry) {
          if (argc > 1) execve(argv[1], (char *[]){"app", 0}, (char *[]){"A=1", "LD_PRELOAD=", 0});
          while (*entry) puts(*entry++);
          unsigned long *pair = (unsigned long *)(entry + 1);
          while (*pair != AT_PAGESZ) pair += 2;
          return pair[1] != getauxval(AT_PAGESZ);
        }"#);
    dir.sh("fdr cc gcc -c app.c; gcc -static app.o -o without-libfdr").ok();
    for child in ["app", "without-libfdr"] {
        assert_eq!(dir.fdr(&["record", "./app", child]).ok().stdout, "A=1\nLD_PRELOAD=\n");
    }
}
