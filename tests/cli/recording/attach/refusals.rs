//! A refusal names its cause, and leaves the program as it was.

use super::*;

const IDLES: &str = r#"int main(void) { touch("ready"); pause(); }"#;

#[test]
fn no_such_process() {
    Dir::new().fdr(&["attach", "4194304"]).fails_with("there is no process 4194304");
}

#[test]
fn programs_that_cannot_load_libfdr() {
    for (compiler, cause) in [
        ("gcc -static", "it is static"),
        ("musl-gcc", "musl"),
        ("gcc -fsanitize=address", "sanitizer"),
    ] {
        let dir = stock_app(compiler, IDLES);
        Running::start(&dir, "./app").attach("").fails_with(cause);
        assert!(!dir.path("run.fdr").exists());
    }
}

#[test]
fn thirty_two_bits() {
    let dir = Dir::new();
    // creat, and then pause.
    dir.write("app.s", "mov $8, %eax; mov $name, %ebx; mov $0600, %ecx; int $0x80; mov $29, %eax; int $0x80; name: .asciz \"ready\"\n");
    dir.sh("as --32 app.s -o app.o && ld -m elf_i386 app.o -o app").ok();
    Running::start(&dir, "./app").attach("").fails_with("32-bit");
}

#[test]
fn another_tracer() {
    let dir = stock_app("gcc", IDLES);
    let mut app = Running::start(&dir, "strace -o /dev/null ./app");
    app.pid = children_of(app.pid)[0];
    app.attach("").fails_with("(\"strace\") is tracing it");
}

#[test]
fn a_missing_capability() {
    let dir = stock_app("gcc", IDLES);
    let app = Running::start(&dir, "./app");
    dir.sh(&format!("unshare --user fdr attach {}", app.pid)).fails_with("CAP_SYS_PTRACE");
}

#[test]
fn one_that_is_already_recording() {
    let dir = app(IDLES);
    for options in ["", "in-memory"] {
        let app = Running::start(&dir, &format!("env {} ./app", preloaded(options)));
        app.attach("-o other.fdr").fails_with(&format!("`fdr snapshot {} -o FILE`", app.pid));
    }
}

/// The subject, with a filter that gives `action` for one call.
fn filtered(call: &str, action: &str) -> Dir {
    let filter = format!(
        r#"#include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        __attribute__((constructor)) void confines(void) {{
          struct sock_filter filter[] = {{
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_{call}, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_{action}), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
          CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, 2, &(struct sock_fprog){{4, filter}}));
        }}
        "#
    );
    stock_app("gcc -w", &format!("{filter}{SUBJECT}"))
}

#[test]
fn a_filter_that_would_kill_it() {
    for (call, action) in [("memfd_create", "KILL_PROCESS"), ("membarrier", "TRAP")] {
        let dir = filtered(call, action);
        let app = Running::start(&dir, "./app spins");
        app.attach("").fails_with("seccomp filter");
        app.ends_well();
    }
}

/// Only root can read a filter, and so know that it is harmless.
#[test]
fn a_filter_that_would_not() {
    for (call, action) in [("ptrace", "KILL_PROCESS"), ("socketpair", "ERRNO | EPERM")] {
        let dir = filtered(call, action);
        let app = Running::start(&dir, "./app spins reads");
        let run = app.attach("--for 1ms");
        assert!(
            run.status.success() || run.stderr.contains("to read that, fdr needs CAP_SYS_ADMIN"),
            "{run}"
        );
        app.ends_well();
    }
}

#[test]
fn no_safe_moment() {
    let stuck =
        r#"__attribute__((constructor)) static void stays(void) { touch("ready"), await("go"); }"#;
    let dir = stock_app(
        "gcc",
        "#include <dlfcn.h>\nint main(void) { return !dlopen(\"./stuck.so\", RTLD_NOW); }",
    );
    dir.write("stuck.c", format!("{PRELUDE}{stuck}"));
    dir.sh("gcc -shared -fPIC stuck.c -o stuck.so").ok();
    let mut app = Running::start(&dir, "./app");
    app.attach("").fails_with("no safe moment in 5 s, since thread");
    dir.write("go", "");
    assert!(app.process.ended().success());
}

#[test]
fn a_call_that_would_be_cut_short() {
    let dir = subject();
    let app = Running::start(&dir, "./app reads receives_many");
    let is_receiving = |id: &String| {
        app.proc(&format!("task/{id}/syscall")).starts_with(&format!("{} ", libc::SYS_recvmmsg))
    };
    until("it is blocked", || app.listing("task").iter().any(is_receiving).then_some(()));
    app.attach("").fails_with("a stop would cut short");
    assert!(!app.has_log());
    app.ends_well();
}

#[test]
fn too_little_memory() {
    let dir = subject();
    for limit in ["as", "data"] {
        let app = Running::start(&dir, &format!("prlimit --{limit}=12000000 ./app reads"));
        app.attach("").fails_with(&format!("`prlimit --pid {} --{limit}=", app.pid));
        app.ends_well();
    }
}

/// Each stack is an array with other data just below it, or has reached its limit.
#[test]
fn a_stack_that_only_its_mapping_would_pass() {
    let dir = stock_app(
        "gcc",
        r#"#include <ucontext.h>
        struct block { char data[1 << 16], stack[1 << 15]; };
        KEEP void stays(void) { touch("ready"), await("go"); }
        static void *runs(void *nothing) { stays(); return 0; }
        int main(int argc, char **argv) {
          struct block local;
          static struct block global __attribute__((aligned(4096)));
          ucontext_t outer, inner;
          pthread_attr_t attributes;
          pthread_t thread;
          char *lowest;
          switch (argv[1][0]) {
          case 'c':
            getcontext(&inner);
            inner.uc_stack = (stack_t){local.stack, 0, sizeof local.stack}, inner.uc_link = &outer;
            makecontext(&inner, stays, 0);
            return swapcontext(&outer, &inner);
          case 's':
            sigaltstack(&(stack_t){local.stack, 0, sizeof local.stack}, 0);
            sigaction(SIGUSR1, &(struct sigaction){.sa_handler = (void *)stays, .sa_flags = SA_ONSTACK}, 0);
            return raise(SIGUSR1);
          case 't':
            pthread_attr_init(&attributes);
            pthread_attr_setstack(&attributes, global.stack, sizeof global.stack);
            pthread_create(&thread, &attributes, runs, 0);
            pthread_exit(0);
          default:
            pthread_getattr_np(pthread_self(), &attributes);
            pthread_attr_getstack(&attributes, (void **)&lowest, &(size_t){0});
            *(volatile char *)__builtin_alloca((char *)&local - lowest - 20000) = 0;
            stays();
          }
        }"#,
    );
    let apps = ["coroutine", "signal", "thread", "limit"]
        .map(|kind| Running::start(&dir, &format!("./app {kind}")));
    std::thread::scope(|scope| {
        for pid in apps.iter().map(|app| app.pid.to_string()) {
            let dir = &dir;
            scope.spawn(move || {
                dir.fdr(&["attach", &pid, "-o", &pid]).fails_with("small, or not its own")
            });
        }
    });
    dir.write("go", "");
    for mut app in apps {
        assert!(app.process.ended().success());
    }
}
