//! The recorder against the loader, `fork`, cancellation and exit, all at awkward moments.

use super::*;

const LIBRARY: &str = "int in_library(int x) { return x + 1; }";

/// A program with `library.so` beside it, and `churn`, a thread that loads and unloads that.
fn app_with_library(source: &str) -> Dir {
    let churn = r#"#include <dlfcn.h>
        static void *churn(void *close) {
          for (;;) ((int (*)(void *))close)(dlopen("./library.so", RTLD_NOW));
        }"#;
    let dir = linked_app(&format!("{churn}{source}"));
    dir.write("library.c", LIBRARY);
    dir.sh("fdr cc gcc -shared -fPIC library.c -o library.so").ok();
    dir
}

#[test]
fn recordings_start_and_end_while_libraries_come_and_go() {
    let dir = app_with_library(
        r#"int main(void) {
        start(churn, (long)dlclose);
        for (int i = 0; i < 200; i++) CHECK(fdr_init("size=16K mode=count") == 0 && fdr_disable("*") > 0 && fdr_finalize() == 0);
        _exit(0);
    }"#,
    );
    assert_eq!(dir.sh("./app").ok().stderr, "");
}

#[test]
fn a_library_that_was_closed_behind_our_back_is_not_patched() {
    let dir = app_with_library(
        r#"int main(void) {
        int (*own_close)(void *) = dlsym(dlopen("libc.so.6", RTLD_NOW), "dlclose");
        own_close(dlopen("./library.so", RTLD_NOW));
        CHECK(system("fdr disable run.fdr") == 0);
        return work(0) != 1 || fdr_enable("*") < 0;
    }"#,
    );
    dir.fdr(&["record", "--", "./app"]).ok();
}

#[test]
fn a_child_never_inherits_a_held_lock() {
    let dir = linked_app(
        r#"#include <link.h>
        static int linger(struct dl_phdr_info *info, size_t size, void *unused) { return usleep(100), 1; }
        static void *list(void *unused) { for (;; usleep(10)) dl_iterate_phdr(linger, 0); }
        static void *ask(void *unused) { for (;; sched_yield()) fdr_is_recording(); }
        int main(void) {
          start(list, 0);
          start(ask, 0);
          for (int i = 0, status; i < 40; i++) {
            if (!fork()) { alarm(20); _exit(fdr_is_recording() > 1); }
            CHECK(wait(&status) > 0 && status == 0);
          }
          _exit(0);
        }"#,
    );
    dir.sh("./app; FDR_OPTIONS='output=logs/%p size=16K' ./app").ok();
}

#[test]
fn a_pending_cancellation_does_not_act_inside_the_recorder() {
    let dir = app_with_library(
        r#"
        static void *cancelled(void *unused) { pthread_cancel(pthread_self()); return dlopen("./library.so", RTLD_NOW); }
        int main(void) { void *result; pthread_join(start(cancelled, 0), &result); return !result || result == PTHREAD_CANCELED; }"#,
    );
    dir.fdr(&["record", "--", "./app"]).ok();
}

#[test]
fn a_stream_is_finished_though_threads_are_saving_at_exit() {
    let dir = linked_app(
        r#"
        static void *spin(void *unused) { for (;;) work(0); }
        int main(void) { start(spin, 0); start(spin, 0); usleep(10000); }"#,
    );
    for _ in 0..5 {
        dir.sh("rm -f run.fdr; FDR_OPTIONS='output=run.fdr mode=stream size=64K' ./app; test ! -e run.fdr.live").ok();
        assert_eq!(dir.report("run.fdr").total("lost_events"), 0);
    }
}

#[test]
fn a_payload_that_looks_like_an_entry_is_not_taken_back() {
    let dir = linked_app(
        r#"
        KEEP void forge(uint64_t id) { uint64_t entry = id << 32 | (uint32_t)fdr_now(); fdr_event(&entry, 8); PIN; }
        int main(void) { for (int id = 1; id < 8; id++) forge(id); }"#,
    );
    for clock in ["auto", "monotonic"] {
        dir.fdr(&["record", "--min-duration", "100ms", "--clock", clock, "--", "./app"]).ok();
        let report = dir.report("run.fdr");
        assert_eq!(
            (report.number("forge", "recorded_calls"), report.total("filtered_events")),
            (7, 0)
        );
    }
}
