//! A count is exact, or says that it is not.

use super::*;

#[test]
fn the_environment_starts_no_second_recording() {
    let dir = linked_app(
        r#"#include <dlfcn.h>
        int main(void) {
          CHECK(fdr_init("output=run.fdr") == FDR_OK);
          setenv("FDR_OPTIONS", "output=second.fdr", 1);
          CHECK(dlopen("libm.so.6", RTLD_NOW) && dlopen("libanl.so.1", RTLD_NOW) && dlopen("libgcc_s.so.1", RTLD_NOW));
          repeat(work, 100000);
          CHECK(fdr_finalize() == FDR_OK && !fdr_is_recording());
        }"#,
    );
    dir.sh("./app").ok();
    assert_eq!(dir.report("run.fdr").exact_calls("work"), 100_000);
    assert_eq!(files(&dir, "."), ["app", "app.c", "run.fdr"]);
}

#[test]
fn processes_that_clear_at_once_clear_once() {
    let dir = linked_app(
        r#"#include <dlfcn.h>
        #include <stdatomic.h>
        static atomic_int *arrived;
        INLINE void meet(int *expected) { *expected += 2; ++*arrived; for (int spins = 0; *arrived < *expected;) if (++spins > 100000) sched_yield(); }
        int main(void) {
          CHECK(fdr_init("mode=count") == FDR_OK);
          arrived = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
          int is_parent = fork(), expected = 0;
          long (*step)(long) = work;
          for (int round = 0; round < 40; round++) {
            char path[32];
            /* More functions than the first baseline has room for. */
            if (round == 20 && is_parent) step = dlsym(dlopen("./plugin.so", RTLD_NOW), "f199");
            if (is_parent) repeat(step, 500);
            meet(&expected);
            CHECK(fdr_clear() == FDR_OK);
            meet(&expected);
            sprintf(path, "rounds/%d.fdr", round);
            if (is_parent) CHECK(repeat(step, 1000) && fdr_snapshot_since(0, FDR_ALL_THREADS, path) == FDR_OK);
          }
          return is_parent && wait(0) < 0;
        }"#,
    );
    let functions = (0..200).map(|index| format!("long f{index}(long x) {{ return x + 1; }}\n"));
    dir.write("plugin.c", functions.collect::<String>());
    dir.sh("fdr cc gcc -shared -fPIC plugin.c -o plugin.so; ./app").ok();
    for round in 0..40 {
        let report = dir.report(&format!("rounds/{round}.fdr"));
        let expected = if round < 20 { [1000, 0] } else { [0, 1000] };
        assert_eq!([report.calls("work"), report.calls("f199")], expected, "round {round}");
    }
}

#[test]
fn what_may_have_run_before_the_recorder_is_unknown() {
    let source = r#"#include <dlfcn.h>
        STEP(chosen) STEP(helps_resolver) STEP(helps_preinit)
        static void *resolver(void) { helps_resolver(0); return chosen; }
        long indirect(long) __attribute__((ifunc("resolver")));
        static void preinit(void) { helps_preinit(0); PIN; }
        __attribute__((section(".preinit_array"), used)) static void *const early = preinit;
        int main(void) { indirect(0); return !dlopen("./bare.so", RTLD_NOW); }"#;
    for compiler in ["gcc", "clang-19 -fno-pie -no-pie -fuse-ld=lld"] {
        let dir = app_by(compiler, source);
        dir.write("bare.c", "__attribute__((constructor)) void unannounced(void) {}");
        dir.sh("fdr cc gcc -shared -fPIC -nostartfiles bare.c -o bare.so; fdr record -- ./app")
            .ok();
        let coverage = Report(dir.fdr(&["coverage", "run.fdr", "--format", "json"]).ok().json());
        for name in ["resolver", "helps_resolver", "preinit", "helps_preinit", "unannounced"] {
            assert_eq!(coverage.of(name, "exact"), false, "{compiler}: {name}");
        }
        assert_eq!(["chosen", "work"].map(|name| coverage.exact_calls(name)), [1, 0]);
    }
}

#[test]
fn hooks_find_a_function_with_clones() {
    let source = r#"__attribute__((target_clones("avx2", "default"))) long cloned(long x) { return x + 1; }
        int main(void) { for (long x = 0; x < 100;) x = cloned(x); }"#;
    for flags in ["", "-fno-pie -no-pie", "-fcf-protection", "-fuse-ld=lld", "-static"] {
        let dir = Dir::new();
        dir.compile(&format!("gcc -finstrument-functions {flags}"), "app.c", source);
        dir.fdr(&["record", "--", "./app"]).ok();
        let report = dir.report("run.fdr");
        assert_eq!(report.calls("cloned.avx2") + report.calls("cloned.default"), 100, "{flags}");
    }
}

#[test]
fn threads_without_a_seat_count_without_system_calls() {
    let dir = app(r#"#include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <stddef.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        enum { THREADS = 1300 };
        static pthread_barrier_t all;
        static void *run(void *unused) { work(0); pthread_barrier_wait(&all); pthread_barrier_wait(&all); repeat(work, 999); pthread_barrier_wait(&all); pause(); return 0; }
        int main(void) {
          /* The recorder blocks signals before anything slow. */
          struct sock_filter rules[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_rt_sigprocmask, 0, 1),
            BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW) };
          pthread_attr_t small;
          pthread_t thread;
          pthread_attr_init(&small), pthread_attr_setstacksize(&small, 1 << 16), pthread_barrier_init(&all, 0, THREADS + 1);
          for (int i = 0; i < THREADS; i++) CHECK(!pthread_create(&thread, &small, run, 0));
          pthread_barrier_wait(&all);
          CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
          CHECK(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &(struct sock_fprog){4, rules}));
          pthread_barrier_wait(&all), pthread_barrier_wait(&all);
          _exit(0);
        }"#);
    dir.fdr(&["record", "--mode", "count", "--", "./app"]).ok();
    assert_eq!(dir.report("run.fdr").exact_calls("work"), 1_300_000);
}

/// The recorder cannot block the signals of faults, so their handlers may run while it is busy.
#[test]
fn a_handler_for_a_fault_that_a_timer_sends_is_counted_exactly_or_marked() {
    let dir = app(r#"static volatile int runs;
        KEEP void handler(int signal) { runs++; }
        int main(void) {
          timer_t timer;
          signal(SIGSEGV, handler);
          timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGSEGV}, &timer);
          timer_settime(timer, 0, &(struct itimerspec){{0, 100000}, {0, 100000}}, 0);
          while (runs < 2000) work(0);
          signal(SIGSEGV, SIG_IGN);
          printf("%d", runs);
        }"#);
    let runs: u64 = dir.sh("fdr record --size 16K -- ./app").ok().stdout.parse().unwrap();
    let report = dir.report("run.fdr");
    let calls = report.calls("handler");
    assert!(
        calls == runs || calls < runs && report.of("handler", "exact") == false,
        "{calls} of {runs}"
    );
}
