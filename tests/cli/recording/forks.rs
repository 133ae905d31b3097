//! Forks at awkward moments neither hang nor disturb the parent's recording.

use super::*;

fn with_plugin(source: &str) -> Dir {
    let dir = app(&format!("#include <dlfcn.h>\n#include <link.h>\n{source}"));
    dir.write("plugin.c", "int in_plugin(void) { return 0; }");
    dir.sh("fdr cc gcc -shared -fPIC plugin.c -o plugin.so").ok();
    dir
}

#[test]
fn a_fork_inside_the_loaders_list_does_not_wait_for_a_switch() {
    let dir = linked_app(
        r#"#include <link.h>
        static sem_t inside;
        static volatile int switcher;
        static void *switches(void *unused) { sem_wait(&inside); switcher = gettid(); fdr_disable("other"); return 0; }
        static int is_asleep(void) {
          char path[64], state = 0;
          sprintf(path, "/proc/self/task/%d/stat", switcher);
          FILE *status = fopen(path, "r");
          CHECK(fscanf(status, "%*d %*s %c", &state) == 1 && !fclose(status));
          return state == 'S';
        }
        static int fork_here(struct dl_phdr_info *info, size_t size, void *unused) {
          int status;
          sem_post(&inside);
          while (!switcher || !is_asleep()) sched_yield();
          if (!fork()) _exit(work(-1));
          return wait(&status) > 0 && status == 0;
        }
        int main(void) {
          sem_init(&inside, 0, 0);
          pthread_t thread = start(switches, 0);
          CHECK(dl_iterate_phdr(fork_here, 0) == 1);
          pthread_join(thread, 0);
        }"#,
    );
    dir.fdr(&["record", "--", "./app"]).ok();
    assert_eq!(dir.report("run.fdr").exact_calls("work"), 1);
}

#[test]
fn an_earlier_fork_handler_may_wait_for_a_thread_that_opens_a_library() {
    let dir = with_plugin(
        r#"static sem_t forking, opened;
        UNRECORDED static void before_fork(void) { sem_post(&forking); sem_wait(&opened); }
        UNRECORDED static void register_first(void) { pthread_atfork(before_fork, 0, 0); }
        __attribute__((section(".preinit_array"), used)) static void *const early = register_first;
        static void *open_it(void *unused) { sem_wait(&forking); CHECK(dlopen("./plugin.so", RTLD_NOW | RTLD_GLOBAL)); sem_post(&opened); return 0; }
        int main(void) {
          int status;
          start(open_it, 0);
          if (!fork()) _exit(((int (*)(void))dlsym(RTLD_DEFAULT, "in_plugin"))());
          return wait(&status) < 0 || status;
        }"#,
    );
    dir.fdr(&["record", "--", "./app"]).ok();
    assert_eq!(dir.report("run.fdr").exact_calls("in_plugin"), 1);
}

#[test]
fn a_child_that_a_signal_handler_forks_in_mid_append_leaves_the_parents_buffer_alone() {
    // The child goes on only after the parent has recorded more, so a late commit would take that back.
    let dir = app(r#"#include <ucontext.h>
        static int steps_left, go[2], is_raw;
        static pid_t child;
        UNRECORDED static void on_step(int signal, siginfo_t *info, void *context) {
          char byte;
          if (steps_left--) return;
          ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
          if (!(child = is_raw ? _Fork() : fork())) CHECK(read(go[0], &byte, 1) == 1);
        }
        int main(int argc, char **argv) {
          is_raw = argc > 1;
          CHECK(!pipe(go));
          sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, 0);
          for (int step = 0; step < 220; step++) {
            int status;
            steps_left = step, child = -1;
            set_trap_flag(1);
            other(0);
            set_trap_flag(0);
            if (!child) _exit(other(-1));
            repeat(work, 10);
            CHECK(child < 0 || write(go[1], "", 1) == 1 && wait(&status) == child && status == 0);
          }
        }"#);
    for (tunables, argument) in [("", ""), ("", "raw"), ("glibc.pthread.rseq=0", "")] {
        let run = dir.sh(&format!("GLIBC_TUNABLES={tunables} fdr record -- ./app {argument}")).ok();
        let all = buffers(&dir, "run.fdr");
        let parent = all.iter().filter(|buffer| buffer.start.thread == all[0].start.thread);
        let calls =
            parent.flat_map(Buffer::records).filter(|record| matches!(record, Record::Call(_)));
        assert_eq!(calls.count(), 2 + 220 * 22, "{tunables} {argument}: {run}");
    }
}

#[test]
fn a_child_of_a_raw_fork_that_exits_leaves_its_parent_recording() {
    let dir = app(r#"#include <sys/syscall.h>
        static void *in_thread(void *unused) { return (void *)repeat(other, 1000); }
        int main(int argc, char **argv) {
          repeat(work, 1000);
          pid_t child = *argv[1] == 's' ? syscall(SYS_fork) : _Fork();
          if (!child && argc > 2) pthread_join(start(in_thread, 0), 0), repeat(other, 1000);
          if (!child) exit(0);
          CHECK(wait(0) == child);
          repeat(work, 100000);
        }"#);
    for (arguments, in_child) in [("syscall", 0), ("_Fork", 0), ("_Fork thread", 2000)] {
        dir.sh(&format!("{} ./app {arguments}", preloaded(""))).ok();
        let report = dir.report("run.fdr");
        assert_eq!(report.whole_calls("work"), 101_000, "{arguments}");
        assert_eq!(report.calls("other"), in_child);
        let threads = buffers(&dir, "run.fdr").last().unwrap().start.thread.get();
        assert_eq!(threads, if in_child == 0 { 1 } else { 3 }, "{arguments}");
    }
}

#[test]
fn a_child_that_is_forked_while_a_thread_walks_the_loaders_list_can_throw_and_exit() {
    let dir = Dir::new();
    let source = r#"#include <link.h>
        #include <pthread.h>
        #include <semaphore.h>
        #include <stdlib.h>
        #include <sys/wait.h>
        #include <unistd.h>
        static sem_t inside, forked;
        static int linger(dl_phdr_info *, size_t, void *) { sem_post(&inside); sem_wait(&forked); return 1; }
        static void *walk(void *) { dl_iterate_phdr(linger, 0); return 0; }
        int main() {
          pthread_t thread;
          int status;
          sem_init(&inside, 0, 0), sem_init(&forked, 0, 0);
          pthread_create(&thread, 0, walk, 0);
          sem_wait(&inside);
          if (!fork()) try { throw 7; } catch (int code) { exit(code); }
          wait(&status);
          sem_post(&forked);
          pthread_join(thread, 0);
          return WEXITSTATUS(status);
        }"#;
    dir.compile("g++ -O2 -pthread", "app.cpp", source);
    assert_eq!(same_when_recorded(&dir, "").status.code(), Some(7));
    dir.sh("g++ -O2 -pthread app.cpp -o app").ok();
    assert_eq!(same_when_recorded(&dir, "").status.code(), Some(7));
}

#[test]
fn a_dlclose_that_unloads_nothing_waits_for_no_lock_of_ours_or_the_loaders_list() {
    let dir = app(r#"#include <dlfcn.h>
        #include <link.h>
        static sem_t inside, done;
        static void probe(void) { dlclose(dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD)); }
        static int linger(struct dl_phdr_info *object, size_t size, void *unused) { sem_post(&inside), sem_wait(&done), probe(); return 1; }
        static void *walk(void *unused) { dl_iterate_phdr(linger, 0); return 0; }
        int main(void) {
          int status;
          sem_init(&inside, 0, 0), sem_init(&done, 0, 0);
          pthread_t thread = start(walk, 0);
          sem_wait(&inside);
          if (!fork()) probe(), _exit(7);
          wait(&status), probe(), sem_post(&done), pthread_join(thread, 0);
          return WEXITSTATUS(status);
        }"#);
    assert_eq!(same_when_recorded(&dir, "").status.code(), Some(7));
}
