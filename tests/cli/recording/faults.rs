//! When recording fails, the user is told once and the program runs on.

use super::*;

#[test]
fn bad_input_is_refused_before_anything_runs() {
    let dir = app(WORKER);
    dir.write("run.fdr", "an earlier log");
    dir.fdr(&["record", "--size", "huge", "--", "./app"]).fails_with("as in 64M");
    dir.fdr(&["record", "-o", "%x", "--", "./app"]).fails_with("a path takes %p");
    dir.sh("FDR_OPTIONS=sise=1M fdr record -- ./app")
        .fails_with("FDR_OPTIONS: unknown option \"sise\"");
    assert_eq!(
        dir.fdr(&["record", "--", "app"]).fails_with("write ./app").status.code(),
        Some(127)
    );
    assert_eq!(dir.read("run.fdr"), "an earlier log");
}

#[test]
fn a_program_without_instrumentation_is_told_the_cure() {
    let run = Dir::new()
        .fdr(&["record", "--", "sh", "-c", "exit 7"])
        .fails_with("build C and C++ with `fdr cc`");
    assert_eq!(run.status.code(), Some(7));
}

#[test]
fn an_unwritable_path_or_a_bad_option_leaves_the_program_alone() {
    let dir = linked_app(WORKER);
    for (script, cause) in [
        ("fdr record -o app/run.fdr -- ./app", "cannot record to"),
        ("FDR_OPTIONS=output=app/run.fdr ./app", "cannot record to"),
        ("FDR_OPTIONS=mode=rnig ./app", "is not ring, stream or count"),
    ] {
        let run = dir.sh(script).ok();
        assert!(
            run.stdout == "1000\n" && run.stderr.contains(cause) && run.stderr.lines().count() == 1,
            "{run}"
        );
    }
}

#[test]
fn limits_shrink_the_ring_and_cut_the_stream_with_exact_counts() {
    let dir = linked_app(WORKER);
    // The first use unpacks libfdr, which is larger than these limits allow.
    dir.fdr(&["libs"]).ok();
    for (limit, mode, message) in [
        ("-f 2000", "ring", "the ring has"),
        ("-f 2000", "stream", "cannot write the stream"),
        ("-v 200000", "ring", "the ring has"),
    ] {
        for script in [
            format!("fdr record -q --mode {mode} -- ./app"),
            format!("FDR_OPTIONS='output=run.fdr mode={mode}' ./app"),
        ] {
            let run = dir.sh(&format!("rm -f run.fdr*; ulimit {limit}; {script} 400000")).ok();
            assert!(run.stdout == "400000\n" && run.stderr.matches(message).count() == 1, "{run}");
            let report = dir.report("run.fdr");
            assert_eq!(report.calls("work"), 400_000, "{run}");
            let all =
                ["events", "lost_events", "overwritten_events"].map(|field| report.total(field));
            assert_eq!(
                (all.iter().sum::<u64>(), all[1] > 0),
                (800_002, mode == "stream"),
                "{all:?} {run}"
            );
        }
    }
}

#[test]
fn a_full_disk_is_no_sigbus() {
    let dir = app(WORKER);
    for (mode, filler) in [("ring", 0), ("stream", 0), ("ring", 2048)] {
        let script = format!(
            "mkdir -p disk; mount -t tmpfs -o size=2M none disk; head -c {filler}K /dev/zero >disk/filler
            fdr record --mode {mode} -o disk/run.fdr -- ./app 400000; cp disk/run.fdr . || true"
        );
        let run = crate::support::run(dir.command("unshare").args([
            "--map-root-user",
            "--mount",
            "sh",
            "-ec",
            &script,
        ]))
        .ok();
        assert!(run.stdout == "400000\n" && run.stderr.contains("No space left"), "{run}");
        assert!(filler > 0 || dir.report("run.fdr").calls("work") == 400_000, "{run}");
    }
}

#[test]
fn a_privileged_program_ignores_the_environment() {
    // The kernel marks an `exec` as privileged when the real and the effective ids differ, which a
    // test cannot bring about without being root. So the program plants that mark itself.
    let dir = app_by(
        "--libfdr=static gcc",
        r#"#include <elf.h>
        static void plant(int argc, char **argv, char **environment) {
          while (*environment++) {}
          for (Elf64_auxv_t *entry = (void *)environment; entry->a_type; entry++)
            if (entry->a_type == AT_SECURE) entry->a_un.a_val = argc > 1;
        }
        __attribute__((section(".preinit_array"), used)) static void *const early = plant;
        int main(void) { return 0; }"#,
    );
    dir.sh(
        "FDR_OPTIONS=output=plain.fdr ./app; FDR_OPTIONS=output=privileged.fdr ./app privileged",
    )
    .ok();
    assert_eq!(files(&dir, "."), ["app", "app.c", "plain.fdr"]);
}

#[test]
fn code_that_cannot_be_made_writable_runs_unpatched() {
    let dir = app(WORKER);
    dir.write("deny.c", r#"#include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <stddef.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int main(int argc, char **argv) {
          struct sock_filter rules[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_mprotect, 0, 3),
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])), BPF_JUMP(BPF_JMP | BPF_JEQ, 7, 0, 1),
            BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | 13), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW) };
          prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
          prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){6, rules});
          return execv(argv[1], argv + 1);
        }"#);
    let run = dir.sh("gcc deny.c -o deny; fdr record -- ./deny ./app").ok();
    assert!(run.stdout == "1000\n" && run.stderr.contains("made writable"), "{run}");
    let report = dir.report("run.fdr");
    assert!(report.functions("work").all(|work| work["exact"] == false), "{}", report.0);
}

#[test]
fn nothing_of_the_programs_is_written_over() {
    let dir = linked_app(
        r#"int main(void) { close(2); return write(creat("data", 0600), "data", 4) != 4; }"#,
    );
    dir.sh("FDR_OPTIONS='output=run.fdr skip=nothing' ./app").ok();
    assert_eq!(dir.read("data"), "data");
    assert!(
        dir.fdr(&["record", "-o", "app", "--", "./app"])
            .ok()
            .stderr
            .contains("that is the program")
    );
}

#[test]
fn a_log_that_is_truncated_costs_no_exit_status() {
    let dir = app(WORKER);
    for flags in ["", "--mode stream", "--every 10ms"] {
        for size in ["0", "100K"] {
            let script = format!("./app; truncate -s {size} run.fdr; exit 7");
            let run = dir.sh(&format!("exec fdr record {flags} -- sh -c '{script}'"));
            assert_eq!(run.fails_with("the log was truncated").status.code(), Some(7), "{flags}");
        }
    }
}

#[test]
fn a_snapshot_of_a_log_that_is_truncated_under_it_is_an_error() {
    let dir = app(r#"int main(void) { repeat(work, 100000); touch("ready"); pause(); }"#);
    let _program = Background::shell(&dir, &format!("env {} ./app", preloaded("output=run%c.fdr")));
    until_exists(&dir, "ready");
    // The command makes the snapshot's directory once it has mapped the log.
    dir.write("cut.c", r#"#include <unistd.h>
        #include <sys/syscall.h>
        int mkdir(const char *path, int mode) { return truncate("run.fdr", 0) ?: syscall(SYS_mkdir, path, mode); }"#);
    let script = "gcc -shared -fPIC cut.c -o cut.so; LD_PRELOAD=./cut.so exec fdr snapshot run.fdr -o saved/s.fdr";
    assert_eq!(dir.sh(script).fails_with("the log was truncated").status.code(), Some(2));
    assert_eq!(files(&dir, "saved"), [""; 0]);
}
