//! Sleds: what they become, and changing them under running threads.

use fdr_core::record::MetaKind;

use super::*;

#[test]
fn patching_under_running_threads_changes_no_result() {
    let source = r#"#include <fdr.h>
        static volatile int stop, laps;
        KEEP long tail(long x) { return other(x); }
        static void *spin(void *unused) {
          for (long n = 0; !stop; n++, laps = n) CHECK(tail(work(n)) == n + 2);
          return unused;
        }
        int main(void) {
          pthread_t threads[3];
          for (int i = 0; i < 3; i++) threads[i] = start(spin, 0);
          for (int round = 0; round < 8; round++) {
            CHECK(fdr_init(round % 2 ? "size=64K" : "mode=count") == FDR_OK);
            for (int i = 0; i < 100; i++) {
              CHECK(fdr_disable("*") >= 5 && fdr_enable("w?rk") == 1 && fdr_enable("*") >= 5);
              CHECK(fdr_disable_function((fdr_function)tail) == FDR_OK && fdr_enable_function((fdr_function)tail) == FDR_OK);
            }
            /* The others may not have been scheduled in this round yet. */
            for (int seen = 0; seen < 10; seen++) for (int before = laps; laps == before;) sched_yield();
            CHECK(fdr_enable("nothing") == FDR_ERROR_NO_MATCH && fdr_finalize() == FDR_OK && fdr_flush_to("run.fdr") == FDR_OK);
          }
          stop = 1;
          for (int i = 0; i < 3; i++) pthread_join(threads[i], 0);
        }"#;
    for compiler in ["--libfdr gcc", "--libfdr clang-19"] {
        let dir = app_by(compiler, source);
        dir.sh("./app").ok();
        assert_eq!(dir.report("run.fdr").of("work", "exact"), false);
    }
}

#[test]
fn a_function_that_is_off_has_one_nop() {
    let dir = app_by(
        "clang-19",
        r#"int main(void) {
        for (int i = 0; i < 7; i++) printf("%02x", ((volatile unsigned char *)work)[i]);
        return repeat(work, 3) + repeat(other, 4) != 7;
    }"#,
    );
    for filter in [["--skip", "wo*"], ["--only", "other"]] {
        let run = dir.fdr(&["record", filter[0], filter[1], "--skip", "wrok", "--", "./app"]).ok();
        assert!(
            run.stdout == "66662e0f1f84e8"
                && run.stderr.contains("--skip 'wrok' matches no function"),
            "{run}"
        );
        let report = dir.report("run.fdr");
        assert_eq!(
            (report.calls("work"), report.calls("other"), report.of("other", "exact")),
            (0, 4, true.into())
        );
    }
}

#[test]
fn a_binary_with_xrays_runtime_is_recorded() {
    let dir = Dir::new();
    dir.write("app.c", format!("{PRELUDE}{WORKER}"));
    for compiler in ["clang-14", "clang-19"] {
        dir.sh(&format!("{compiler} -O2 -fxray-instrument -fxray-instruction-threshold=1 app.c -o app; fdr record -- ./app")).ok();
        assert_eq!(dir.report("run.fdr").number("work", "recorded_calls"), 1000);
    }
}

#[test]
fn argument_and_event_sleds_survive_their_miscompilations() {
    // `swapped` needs its operands exchanged, and `leaf` keeps live data below the stack pointer.
    let source = r#"
        KEEP __attribute__((xray_always_instrument, xray_log_args(1))) long first(long x) { PIN; return x; }
        #if __clang_major__ > 14 /* which crashes if an operand is in rdi or rsi */
        KEEP __attribute__((xray_always_instrument)) void swapped(size_t size, const char *text) { __xray_customevent(text, size); PIN; }
        #else
        #define swapped(size, text) leaf(0, 0, text, size)
        #endif
        KEEP __attribute__((xray_always_instrument)) long leaf(int a, int b, const char *text, size_t size) {
          volatile long local[4] = {1, 2, 3, 4};
          __xray_customevent(text, size);
          __asm__ volatile("" : : "d"(text), "c"(size));
          return local[0] + local[1] + local[2] + local[3];
        }
        KEEP __attribute__((xray_always_instrument)) void typed(int a, int b, int c, const char *text, size_t size, size_t kind) { 
          __xray_typedevent(kind, text, size);
          __asm__ volatile("" : : "c"(text), "b"(size), "a"(kind));
        }
        int main(void) { first(42); swapped(2, "ab"); CHECK(leaf(0, 0, "cde", 3) == 10); typed(0, 0, 0, "f", 1, 9); }"#;
    for compiler in ["clang-14", "clang-19"] {
        let dir = app_by(compiler, source);
        dir.fdr(&["record", "--", "./app"]).ok();
        let [buffer] = &buffers(&dir, "run.fdr")[..] else { panic!("not one buffer") };
        assert_eq!(
            buffer.metadata(MetaKind::ARGUMENTS).collect::<Vec<_>>(),
            [(0, &42_u64.to_le_bytes()[..])]
        );
        let events: Vec<_> =
            buffer.metadata(MetaKind::EVENT).map(|(kind, payload)| (kind, &payload[8..])).collect();
        assert_eq!(events, [(0, &b"ab"[..]), (0, b"cde"), (10, b"f")], "{compiler}");
    }
}

#[test]
fn hooked_functions_are_recorded_and_only_they_are_covered() {
    let source = "KEEP __attribute__((no_instrument_function)) void plain(void) { PIN; } int main(void) { plain(); return work(work(0)) != 2; }";
    for compiler in ["gcc", "clang-19 -fno-plt", "gcc -fcf-protection -no-pie", "gcc -static"] {
        let dir = app_by(&format!("{compiler} -finstrument-functions"), source);
        dir.sh("fdr record -- ./app; strip app; fdr record -o stripped.fdr -- ./app").ok();
        let coverage = dir.fdr(&["coverage", "run.fdr", "--format", "json"]).ok().json();
        assert_eq!(
            (&coverage["covered"], &coverage["total"]),
            (&2.into(), &3.into()),
            "{compiler}: {coverage}"
        );
        let folded =
            dir.sh("fdr convert run.fdr --to folded -o stacks; cut -d' ' -f1 stacks").ok().stdout;
        assert_eq!(folded, "main\nmain;work\n", "{compiler}");
        assert!(
            compiler.contains("static") || dir.report("stripped.fdr").total("events") == 6,
            "{compiler}"
        );
    }
}

#[test]
fn short_calls_are_taken_back_and_still_counted() {
    let dir = app(r#"
        KEEP void outer(void) { work(0); PIN; }
        KEEP void slow(void) { outer(); usleep(30000); PIN; }
        int main(void) { for (int i = 0; i < 50000; i++) outer(); slow(); PIN; }"#);
    for setting in ["", "GLIBC_TUNABLES=glibc.pthread.rseq=0", "FDR_OPTIONS=clock=monotonic"] {
        dir.sh(&format!("{setting} fdr record --size 64K --min-duration 20ms -- ./app")).ok();
        let report = dir.report("run.fdr");
        assert_eq!((report.calls("work"), report.number("slow", "recorded_calls")), (50_001, 1));
        // A preempted call is long, and so is kept.
        assert!(report.total("events") < 400, "{}", report.0);
        assert_eq!(
            report.total("events") + report.total("filtered_events"),
            2 * 100_004,
            "{setting}"
        );
    }
}
