//! Sleds at which something is live, and functions that are left alone.

use super::*;

const BY_HAND: &str = include_str!("by_hand.h");

fn unpatched(report: &Report) -> Vec<(&str, &str)> {
    let all = report.0["unpatched"].as_array().unwrap().iter();
    let mut all: Vec<_> =
        all.map(|one| (one["name"].as_str().unwrap(), one["reason"].as_str().unwrap())).collect();
    all.sort_unstable();
    all
}

#[test]
fn live_flags_and_red_zones_survive_and_what_is_unclear_is_listed() {
    let dir = app(&format!(
        "{BY_HAND} int main(void) {{ for (long x = 0; x < 20000; x++) check_by_hand(x); }}"
    ));
    for flags in
        ["--size 16K", "--mode count", "--clock monotonic", "--clock coarse", "--mode stream"]
    {
        same_when_recorded(&dir, flags).ok();
        let report = dir.report("run.fdr");
        for name in ["carry", "loops", "if_odd", "through_frame"] {
            assert_eq!(report.exact_calls(name), 20_000, "{name} {flags}");
        }
        assert_eq!(report.exact_calls("work"), 30_000);
        let expected = [
            ("by_table", "a loop may jump to its entry sled"),
            ("reads_later", "unknown instructions at a sled"),
        ];
        assert_eq!(unpatched(&report), expected);
    }
    let report = dir.report("run.fdr");
    for name in ["carry", "loops", "if_odd", "through_frame"] {
        assert_eq!(report.whole_calls(name), 20_000, "{name}");
    }
    let info = dir.fdr(&["info", "app"]).ok();
    assert!(
        info.stdout.contains("left alone: unknown instructions at a sled\n    reads_later"),
        "{info}"
    );
}

#[test]
fn stubs_and_loops_are_patched_under_running_threads() {
    let dir = linked_app(&format!(
        r#"{BY_HAND}
        static volatile int stop;
        static void *spin(void *unused) {{
          for (long x = 0; !stop; x++) {{ check_by_hand(x); CHECK(loops(1000) == 1); }}
          return unused;
        }}
        int main(void) {{
          pthread_t threads[] = {{start(spin, 0), start(spin, 0), start(spin, 0)}};
          for (int round = 0; round < 4; round++) {{
            CHECK(fdr_init("size=64K") == FDR_OK);
            for (int i = 0; i < 100; i++) CHECK(fdr_disable("*") > 0 && fdr_enable("*") > 0);
            fdr_close();
          }}
          stop = 1;
          for (int i = 0; i < 3; i++) pthread_join(threads[i], 0);
        }}"#
    ));
    dir.sh("./app").ok();
}

#[test]
fn a_backtrace_from_any_instruction_of_a_stub_reaches_the_caller() {
    let dir = app(&format!(
        r#"#include <execinfo.h>
        {BY_HAND}
        static void *in_main;
        static long steps;
        UNRECORDED static void on_step(int signal) {{
          void *frames[32];
          int found = 0;
          for (int n = backtrace(frames, 32); n--;) found |= frames[n] == in_main;
          CHECK(found);
          steps++;
        }}
        KEEP void stepped(void) {{
          in_main = __builtin_return_address(0);
          check_by_hand(1);
          __asm__ volatile("pushfq; .cfi_adjust_cfa_offset 8; orq $0x100, (%rsp); popfq; .cfi_adjust_cfa_offset -8");
          check_by_hand(1), check_by_hand(2);
          __asm__ volatile("pushfq; .cfi_adjust_cfa_offset 8; andq $~0x100, (%rsp); popfq; .cfi_adjust_cfa_offset -8");
        }}
        int main(void) {{
          backtrace(&in_main, 1);
          signal(SIGTRAP, on_step);
          stepped();
          printf("%ld\n", steps);
        }}"#
    ));
    // The kernel would restart a stepped append for ever.
    let steps = |prefix: &str| {
        let run = dir.sh(&format!("GLIBC_TUNABLES=glibc.pthread.rseq=0 {prefix} ./app")).ok();
        run.stdout.trim().parse::<u64>().unwrap()
    };
    assert!(steps("fdr record --") > 3 * steps(""));
}

#[test]
fn split_stacks_are_left_alone() {
    for compiler in ["gcc -fsplit-stack", "clang-19 -fsplit-stack"] {
        let dir = Dir::new();
        let source = r#"#include <stdio.h>
            __attribute__((noinline)) long deep(long n) { volatile long own[4] = {n, n, n, n}; return n ? deep(n - 1) + own[n & 3] : 0; }
            int main(void) { return deep(300000) != 45000150000; }"#;
        dir.compile(&format!("{compiler} -O2"), "app.c", source);
        let run = same_when_recorded(&dir, "").ok();
        assert!(run.stderr.contains("built with -fsplit-stack"), "{run}");
        assert_eq!(unpatched(&dir.report("run.fdr")).len(), 2);
    }
}

#[test]
fn patchable_entries_are_recorded_or_listed() {
    let source = "__attribute__((patchable_function_entry(5))) STEP(marked)
        int main(void) { return repeat(marked, 3) + repeat(work, 4) != 7; }";
    for compiler in
        ["gcc", "gcc -fpatchable-function-entry=5,2", "clang-19 -fpatchable-function-entry=5"]
    {
        let dir = app_by(compiler, source);
        same_when_recorded(&dir, "").ok();
        let report = dir.report("run.fdr");
        assert_eq!(
            (report.exact_calls("marked"), report.exact_calls("work")),
            (3, 4),
            "{compiler}"
        );
    }
    let dir = app_by("clang-19", source);
    same_when_recorded(&dir, "").ok();
    let expected = [("marked", "no entry sled, as with patchable_function_entry")];
    assert_eq!(unpatched(&dir.report("run.fdr")), expected);
}

#[test]
fn names_that_hold_a_hooks_name_are_ordinary() {
    let dir = app(r#"STEP(op__return__) STEP(__fentry__x)
        UNRECORDED KEEP long plain(long x) { return __fentry__x(x) + 1; }
        int main(void) { return op__return__(plain(1)) != 4; }"#);
    dir.sh("./app; fdr record -- ./app").ok();
    let report = dir.report("run.fdr");
    assert_eq!(["op__return__", "__fentry__x", "plain"].map(|name| report.calls(name)), [1, 1, 0]);
}

#[test]
fn xrays_own_runtime_takes_over_safely_and_counts_say_so() {
    let source = r#"int __xray_patch(void), __xray_unpatch(void), __xray_set_handler(void (*)(int, int));
        static volatile long stop, laps, handled;
        __attribute__((xray_never_instrument)) static void handler(int id, int kind) { handled = 1; }
        static void *spin(void *unused) { for (long n = 0; !stop; laps = ++n) CHECK(other(n) == n + 1); return 0; }
        int main(int argc, char **argv) {
          pthread_t threads[] = {start(spin, 0), start(spin, 0), start(spin, 0)};
          repeat(work, 1000);
          while (laps < 100000) sched_yield();
          if (argc > 1) CHECK(__xray_set_handler(handler) && __xray_patch() == 1);
          repeat(work, 1000);
          CHECK(argc == 1 || handled && __xray_unpatch() == 1);
          stop = 1;
          for (int i = 0; i < 3; i++) pthread_join(threads[i], 0);
        }"#;
    let dir = Dir::new();
    dir.write("app.c", format!("{PRELUDE}{source}"));
    for clang in ["clang-14", "clang-19"] {
        let flags = "-w -O2 -pthread -fxray-instrument -fxray-instruction-threshold=1";
        dir.sh(&format!("{clang} {flags} -rdynamic app.c -o app; strip app; fdr record -- ./app"))
            .ok();
        assert_eq!(dir.report("run.fdr").exact_calls("work"), 2000);
        let run = dir.fdr(&["record", "--", "./app", "patch"]).ok();
        assert!(run.stderr.contains("XRay's own runtime has taken its sleds"), "{run}");
        let report = dir.report("run.fdr");
        assert_eq!((report.calls("work"), report.of("work", "exact")), (1000, false.into()));
    }
}
