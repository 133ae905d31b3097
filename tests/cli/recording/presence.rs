//! A recorded program cannot tell that the recorder is in its process.

use super::*;

#[test]
fn a_memory_test_overwrites_nothing_that_the_recorder_needs() {
    // As Redis does when it crashes: every anonymous mapping, TLS included, from recorded functions.
    let source = r#"
        typedef volatile unsigned long *words;
        KEEP void fill(words at, size_t count, unsigned long value) { while (count--) at[count] = value; }
        KEEP int differs(words at, size_t count, unsigned long value) { while (count--) if (at[count] != value) return 1; return 0; }
        INLINE void copy(words to, words from, size_t count) { while (count--) to[count] = from[count]; }
        KEEP int test(words at, size_t count) {
          unsigned long saved[1 << 17];
          int errors = 0;
          copy(saved, at, count);
          for (int pass = 0; pass < 3; pass++) {
            unsigned long value = pass == 0 ? 0 : pass == 1 ? -1 : (unsigned long)at;
            fill(at, count, value);
            repeat(work, 1000);
            errors += differs(at, count, value);
          }
          copy(at, saved, count);
          return errors;
        }
        int main(void) {
          char *starts[99], *ends[99], line[512];
          int regions = 0, errors = 0, pieces = 0;
          FILE *maps = fopen("/proc/self/maps", "r");
          while (fgets(line, sizeof line, maps))
            if (strstr(line, " rw") && strstr(line, "00:00") && !strstr(line, "stack"))
              regions += sscanf(line, "%p-%p", &starts[regions], &ends[regions]) == 2;
          for (int i = 0; i < regions; i++)
            for (char *at = starts[i]; at < ends[i]; at += 1 << 20, pieces++)
              errors += test((words)at, (ends[i] - at < 1 << 20 ? ends[i] - at : 1 << 20) / 8);
          fprintf(stderr, "%d\n", 3000 * pieces);
          return errors;
        }"#;
    for (compiler, command) in [
        ("gcc", "fdr record -q --size 16K --"),
        ("gcc", "fdr record -q --mode count --"),
        ("--libfdr=static gcc", "FDR_OPTIONS='output=run.fdr size=16K budget=1000% keep=*'"),
    ] {
        let dir = app_by(&format!("{compiler} -fno-stack-protector"), source);
        // The kernel kills a thread that is preempted while its own rseq area is overwritten.
        let run = dir.sh(&format!("GLIBC_TUNABLES=glibc.pthread.rseq=0 {command} ./app")).ok();
        let calls: u64 = run.stderr.lines().next().unwrap().parse().unwrap();
        assert_eq!(dir.report("run.fdr").exact_calls("work"), calls, "{run}");
    }
}

#[test]
fn a_child_with_another_c_library_runs() {
    let dir = Dir::new();
    dir.write(
        "child.c",
        r#"#include <stdlib.h>
        int main(void) { return system("echo from musl"); }"#,
    );
    let run = dir.sh("musl-gcc child.c -o child; fdr record -- sh -c ./child").ok();
    assert_eq!(run.stdout, "from musl\n");
    let run = dir
        .sh("fdr cc gcc -c child.c; musl-gcc child.o -o child; fdr record -- sh -c ./child")
        .ok();
    assert!(run.stdout == "from musl\n" && run.stderr.contains("does not use glibc"), "{run}");
}

#[test]
fn a_program_with_its_own_sanitizer_defaults_starts_and_sees_its_own_options() {
    let dir = app_by(
        "gcc -fsanitize=address",
        r#"__attribute__((no_sanitize_address)) const char *__asan_default_options(void) { return "detect_leaks=0"; }
        int main(void) { printf("%s\n", getenv("ASAN_OPTIONS") ?: "unset"); return work(-1); }"#,
    );
    for (command, options) in [
        ("fdr record -- ./app", "unset\n"),
        ("ASAN_OPTIONS=color=never fdr record -- ./app", "color=never\n"),
        ("fdr record -- env ASAN_OPTIONS=color=never ./app", "color=never\n"),
        ("fdr record -- env -i ./app", "unset\n"),
    ] {
        assert_eq!(dir.sh(command).ok().stdout, options, "{command}");
        let report = dir.report("run.fdr");
        assert_eq!(report.exact_calls("work"), 1);
        let coverage = Report(dir.fdr(&["coverage", "run.fdr", "--format", "json"]).ok().json());
        assert_eq!(coverage.of("__asan_default_options", "exact"), false);
    }
}

#[test]
fn a_leak_checker_finds_nothing_of_ours_in_a_forked_child() {
    let dir = app_by(
        "gcc -fsanitize=address",
        r#"int main(void) {
          int status;
          while (system("ls dumps/* >/dev/null 2>&1")) usleep(1000);
          if (!fork()) exit(0);
          return wait(&status) < 0 || status;
        }"#,
    );
    dir.sh(&format!("{} ./app", preloaded("every=10ms snapshots=dumps"))).ok();
}

#[test]
fn a_plugin_gets_the_libgcc_that_it_brings() {
    let dir = app(r#"#include <dlfcn.h>
        int main(void) { void *plugin = dlopen("./plugin.so", RTLD_NOW); return !plugin && puts(dlerror()); }"#);
    dir.write("newer.c", "int newer(void) { return 1; }");
    dir.write("newer.map", "GCC_99.0.0 { global: newer; };");
    dir.write("plugin.c", "int newer(void); int use(void) { return newer(); }");
    dir.sh("mkdir lib; gcc -shared newer.c -Wl,-soname,libgcc_s.so.1,--version-script=newer.map -o lib/libgcc_s.so.1
        fdr cc gcc -shared -fPIC plugin.c lib/libgcc_s.so.1 -Wl,-rpath,'$ORIGIN/lib' -o plugin.so").ok();
    same_when_recorded(&dir, "").ok();
}

#[test]
fn code_keeps_the_access_that_the_program_gave_it() {
    let dir = linked_app(
        r#"static int is_writable(void *code) {
          int ends[2];
          char byte = *(char *)code;
          CHECK(!pipe(ends) && write(ends[1], &byte, 1) == 1);
          return read(ends[0], code, 1) == 1;
        }
        __attribute__((aligned(4096))) STEP(opened)
        __attribute__((aligned(4096))) STEP(closed)
        int main(void) {
          CHECK(!mprotect(opened, 4096, PROT_READ | PROT_WRITE | PROT_EXEC));
          CHECK(fdr_init(0) == FDR_OK && fdr_disable("*") > 0 && fdr_enable("*") > 0);
          CHECK(is_writable(opened) && !is_writable(closed));
          fdr_close();
          CHECK(is_writable(opened) && !is_writable(closed));
        }"#,
    );
    dir.sh("./app").ok();
}

#[test]
fn floating_point_traps_flags_and_rounding_are_the_programs_alone() {
    let dir = linked_app(
        r#"#include <xmmintrin.h>
        int main(void) {
          unsigned all_traps_rounding_up = _MM_ROUND_UP;
          _mm_setcsr(all_traps_rounding_up);
          CHECK(fdr_init("output=run.fdr budget=2.5% size=1.5M") == FDR_OK);
          repeat(work, 1000000);
          CHECK(fdr_enable("work") == 1 && fdr_dump() == FDR_OK && fdr_snapshot_last(1000, 0, "last.fdr") == FDR_OK);
          CHECK(_mm_getcsr() == all_traps_rounding_up);
        }"#,
    );
    dir.sh("./app").ok();
    assert_eq!(dir.report("run.fdr").of("work", "exact"), false);
}

#[test]
fn a_clone_that_shares_its_parents_tls_is_counted() {
    let dir = app(r#"#include <sched.h>
        static int child(void *unused) { return repeat(work, 300000) != 300000; }
        int main(void) {
          char stack[1 << 16];
          int status;
          work(0);
          CHECK(clone(child, stack + sizeof stack, CLONE_VM | SIGCHLD, 0) > 0);
          repeat(work, 300000);
          CHECK(wait(&status) > 0 && status == 0);
          repeat(other, 5000);
        }"#);
    for flags in ["--mode count", "--size 16K", "--mode stream"] {
        same_when_recorded(&dir, flags).ok();
        assert_eq!(dir.report("run.fdr").exact_calls("work"), 600_001, "{flags}");
    }
    let report = dir.report("run.fdr");
    assert_eq!((report.whole_calls("work"), report.total("lost_events")), (300_001, 600_002));
    assert_eq!(report.whole_calls("other"), 5000);
}

#[test]
fn recordings_give_their_address_space_back() {
    let dir = linked_app(
        r#"static volatile int stop;
        static sem_t never;
        static long megabytes(void) {
          long pages;
          FILE *status = fopen("/proc/self/statm", "r");
          CHECK(fscanf(status, "%ld", &pages) == 1 && !fclose(status));
          return pages >> 8;
        }
        static void *busy(void *unused) { while (!stop) { repeat(work, 100); fdr_event("x", 1); sched_yield(); } return 0; }
        static void *sleeps(void *has_called) { work(0); sem_post(has_called); sem_wait(&never); return 0; }
        int main(int argc, char **argv) {
          pthread_t threads[2];
          int has_threads = argc > 1;
          sem_t has_called;
          sem_init(&has_called, 0, 0), sem_init(&never, 0, 0);
          for (int i = 0; i < 2 * has_threads; i++) threads[i] = start(busy, 0);
          /* The first recording sets some memory aside for good. */
          CHECK(fdr_init("") == FDR_OK);
          fdr_close();
          long before = megabytes();
          for (int round = 0; round < 60; round++) {
            CHECK(fdr_init(round % 2 ? "output=run.fdr" : "") == FDR_OK);
            repeat(work, 1000);
            if (has_threads && round % 20 == 0) start(sleeps, (long)&has_called), sem_wait(&has_called);
            fdr_close();
          }
          stop = 1;
          for (int i = 0; i < 2 * has_threads; i++) pthread_join(threads[i], 0);
          CHECK(fdr_init("") == FDR_OK);
          fdr_close();
          printf("%ld", megabytes() - before);
        }"#,
    );
    for (script, most) in [("./app", 2), ("./app threads", 64)] {
        let grown: i64 = dir.sh(script).ok().stdout.parse().unwrap();
        assert!(grown <= most, "{script} has grown by {grown} MB");
    }
}

#[test]
fn a_program_that_has_used_up_its_memory_still_gets_its_log() {
    let dir = app(r#"int main(void) {
          work(0);
          for (size_t size = 1 << 30; size >= 4096; size /= 2)
            while (mmap(0, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED) {}
        }"#);
    for options in ["in-memory", ""] {
        dir.sh(&format!(
            "rm -f run.fdr; fdr libs; ulimit -v 1000000; {} ./app",
            preloaded(options)
        ))
        .ok();
        assert_eq!(dir.report("run.fdr").exact_calls("work"), 1);
        assert_eq!(files(&dir, "."), ["app", "app.c", "run.fdr"]);
    }
}

#[test]
fn closed_standard_descriptors_stay_closed() {
    let dir = app(
        "int main(void) { int open = 0; for (int i = 0; i < 3; i++) open |= (fcntl(i, F_GETFD) >= 0) << i; return open; }",
    );
    for (closed, open) in [("<&-", 6), (">&-", 5), ("<&- >&- 2>&-", 0)] {
        assert_eq!(dir.sh(&format!("exec fdr record -- ./app {closed}")).status.code(), Some(open));
        assert_eq!(dir.report("run.fdr").exact_calls("main"), 1);
    }
}

#[test]
fn a_recording_starts_its_thread_while_another_calls_setuid() {
    let dir = linked_app(
        r#"static void *changes(void *unused) { for (;; usleep(200)) CHECK(!setuid(getuid())); }
        int main(void) {
          start(changes, 0);
          for (int i = 0; i < 100; i++) { CHECK(fdr_init("size=64K every=10s snapshots=saved") == FDR_OK); fdr_close(); }
        }"#,
    );
    dir.sh("./app").ok();
}
