//! `--patch`: programs that were built without any instrumentation.

use super::*;

/// Defines a function in assembly, with an unwind table that says only what `body` does.
fn assembled(name: &str, body: &str) -> String {
    format!(
        r#"long {name}(long);
        __asm__(".text; .p2align 4; .globl {name}; .type {name}, @function; {name}: .cfi_startproc; {body};"
                ".cfi_endproc; .size {name}, . - {name}; .p2align 4");
        "#
    )
}

#[test]
fn any_usual_build_is_recorded_in_every_way_of_asking() {
    for compiler in [
        "gcc -O0",
        "gcc -flto -no-pie -fcf-protection",
        "clang -flto -fuse-ld=lld",
        "clang -Oz -fno-plt",
    ] {
        let dir = stock_app(compiler, WORKER);
        for command in [
            "fdr record --patch --".into(),
            "FDR_OPTIONS=patch fdr record --".into(),
            preloaded("patch"),
        ] {
            assert_eq!(dir.sh(&format!("{command} ./app")).ok().stdout, "1000\n");
            let report = dir.report("run.fdr");
            assert_eq!(
                (report.exact_calls("work"), report.whole_calls("work")),
                (1000, 1000),
                "{compiler}"
            );
        }
    }
}

#[test]
fn a_program_asks_for_it_for_one_recording() {
    let source = r#"#include <fdr.h>
        int main(void) {
          const char *options[] = {"patch output=first.fdr", "output=second.fdr", "patch output=third.fdr"};
          for (int i = 0; i < 3; i++) { CHECK(fdr_init(options[i]) == FDR_OK); repeat(work, 10 + i); fdr_close(); }
        }"#;
    let prefix = "-I$(dirname $(fdr libs --shared))/../include";
    for library in [
        "$(fdr libs --shared) -Wl,-rpath,$(dirname $(fdr libs --shared))",
        "$(dirname $(fdr libs --shared))/libfdr.a -lm",
    ] {
        let dir = stock_app(&format!("gcc {prefix} {library}"), source);
        dir.sh("./app").ok();
        assert_eq!(
            ["first.fdr", "second.fdr", "third.fdr"].map(|log| dir.report(log).calls("work")),
            [10, 0, 12]
        );
        let coverage = dir.fdr(&["coverage", "first.fdr", "--format", "json"]).ok().json();
        assert!(
            !coverage.to_string().contains("\"name\":\"fdr_")
                && coverage["total"].as_u64() < Some(10),
            "{coverage}"
        );
    }
}

#[test]
fn without_the_flag_the_message_names_it_while_the_program_runs() {
    let dir = stock_app("gcc", r#"int main(void) { await("go"); }"#);
    let mut recording = Background::shell(&dir, "fdr record -- ./app");
    until_exists(&dir, "background.err");
    until("it is said", || dir.read("background.err").contains("add --patch").then_some(()));
    dir.write("go", "");
    assert!(recording.ended().success());
}

#[test]
fn an_object_with_sleds_uses_them() {
    let dir = app(WORKER);
    dir.sh("fdr record --patch -- ./app").ok();
    assert_eq!(dir.report("run.fdr").exact_calls("work"), 1000);
    let info = dir.fdr(&["info", "run.fdr", "--format", "json"]).ok().json();
    let objects = info["recordings"][0]["objects"].as_array().unwrap();
    assert_eq!(objects.iter().map(|object| &object["kind"]).collect::<Vec<_>>(), ["sleds"]);
}

#[test]
fn globs_choose_libraries_also_ones_that_come_and_go_under_threads() {
    let dir = stock_app(
        "gcc",
        r#"#include <dlfcn.h>
        int main(void) {
          start((void *)pause, 0);
          for (int i = 0; i < 6; i++) {
            void *library = dlopen(i % 2 ? "./libone.so" : "./sub/libtwo.so", RTLD_NOW);
            repeat(dlsym(library, i % 2 ? "one" : "two"), 10), dlclose(library), work(0);
          }
        }"#,
    );
    dir.write(
        "library.c",
        format!("{PRELUDE}KEEP long NAME(long x) {{ x = other(other(x)); PIN; return x - 1; }}"),
    );
    dir.sh("mkdir sub; gcc -O2 -shared -fPIC library.c -DNAME=one -o libone.so; gcc -O2 -shared -fPIC library.c -DNAME=two -o sub/libtwo.so").ok();
    for (flags, expected) in [
        ("--patch", [6, 0, 0]),
        ("--patch='libone*'", [0, 30, 0]),
        ("--patch='*/sub/*' --patch", [6, 0, 30]),
        ("--patch='*'", [6, 30, 30]),
    ] {
        let run = same_when_recorded(&dir, flags).ok();
        assert_eq!(
            ["work", "one", "two"].map(|name| dir.report("run.fdr").calls(name)),
            expected,
            "{run}"
        );
        assert_eq!(
            run.stderr.contains("libc.so.6 is not patched: the recorder itself"),
            flags.ends_with("'*'"),
            "{run}"
        );
    }
    let run = dir.sh("fdr record --patch --patch=libone -- ./app").ok();
    assert!(run.stderr.contains("--patch='libone' matches no library"), "{run}");
}

#[test]
fn a_child_with_an_environment_of_its_own_is_patched_too() {
    let dir = stock_app("gcc", WORKER);
    assert_eq!(dir.sh("fdr record --patch -- env -i A=1 /usr/bin/env").ok().stdout, "A=1\n");
    dir.sh("fdr record --patch -- env -i ./app").ok();
    assert_eq!(dir.report("run.fdr").exact_calls("work"), 1000);
}

#[test]
fn a_function_that_is_off_has_its_own_bytes() {
    let main = r#"KEEP int is_as_built(long (*function)(long)) {
          extern char __executable_start[];
          char built[16];
          CHECK(pread(open("app", O_RDONLY), built, 16, (char *)function - __executable_start) == 16);
          return !memcmp(built, function, 16);
        }
        int main(void) {
          printf("%d%d", is_as_built(other), is_as_built(work));
          set("work", 0), printf("%d", is_as_built(work));
          set("work", 1), printf("%d", is_as_built(work));
          repeat(work, 3000000), printf("%d", is_as_built(work));
        }"#;
    let dir = stock_app("gcc", &format!("{SWITCH}{main}"));
    assert_eq!(dir.sh("fdr record --patch --skip other --budget 1% -- ./app").ok().stdout, "10101");
}

#[test]
fn what_no_compiler_makes_is_left_alone_with_its_reason() {
    let cases = [
        ("with_data", "mov 1f(%rip), %eax; add %rdi, %rax; ret; 1: .long 0x90909090", "data among"),
        ("takes_carry", "mov %rdi, %rax; adc $0, %rax; ret", "hand-written"),
        ("gives_carry", "mov %rdi, %rax; cmp $5, %rax; ret", "hand-written"),
        ("pushes", "push %rdi; mov (%rsp), %rax; pop %rdi; ret", "hand-written"),
        (
            "skips_prefix",
            "mov %rdi, -8(%rsp); jmp 1f + 1; 1: lock incq -8(%rsp); mov -8(%rsp), %rax; ret",
            "hand-written",
        ),
        ("two_ways_in", "add $100, %rdi; .Lmiddle: lea 1(%rdi), %rax; nop; ret", "shares code"),
        ("borrows", "add $7, %rdi; nop; jmp .Lmiddle", "shares code"),
        ("runs_on", "add $3, %rdi; stc; nop", "shares code"),
        ("run_into", "lea 1(%rdi), %rax; nop; ret", "shares code"),
        (
            "carries",
            "stc; call takes_carry; mov %rax, %rdi; call gives_carry; jc 1f; add $50, %rax; 1: add $1000, %rax; ret",
            "no room",
        ),
        ("ends_in_carry", "mov %rdi, %rax; stc; jmp takes_carry", "hand-written"),
        ("loops", "1: sub $1, %rdi; mov %rdi, -8(%rsp); jg 1b; mov -8(%rsp), %rax; ret", ""),
    ];
    let mut source: String = cases.iter().map(|(name, body, _)| assembled(name, body)).collect();
    source += r#"long no_table(long);
        __asm__(".text; .globl no_table; .type no_table, @function; no_table: lea 1(%rdi), %rax; ret; .size no_table, . - no_table");
        int main(void) {
          long (*all[])(long) = {with_data, pushes, skips_prefix, two_ways_in, borrows, runs_on, carries, loops, no_table};
          for (int i = 0; i < 90; i++) printf("%ld ", all[i % 9](i / 9));
        }"#;
    let dir = stock_app("gcc", &source);
    same_when_recorded(&dir, "--patch --size 16K").ok();
    let report = dir.report("run.fdr");
    for (name, _, reason) in cases.into_iter().chain([("no_table", "", "no unwind table")]) {
        let found = report.reason(name);
        assert!(
            found.starts_with(reason) && found.is_empty() == reason.is_empty(),
            "{name}: {found}"
        );
    }
    assert_eq!((report.exact_calls("loops"), report.whole_calls("loops")), (10, 10));
    for file in ["app", "run.fdr"] {
        let info = dir.fdr(&["info", file]).ok().stdout;
        assert!(
            info.contains(" 4 of 16 functions (25.0%)")
                && info.contains("data among its instructions"),
            "{info}"
        );
    }
}

#[test]
fn a_debuggers_breakpoint_is_left_alone() {
    let main = r#"INLINE void put(long (*function)(long), char byte) { CHECK(pwrite(open("/proc/self/mem", O_RDWR), &byte, 1, (long)function) == 1); }
        INLINE char get(long (*function)(long)) { __asm__("" : "+r"(function)); return *(char *)function; }
        static char first;
        static void early(void) { first = get(other), put(other, 0xcc); }
        __attribute__((used, section(".preinit_array"))) static void (*before_libfdr)(void) = early;
        int main(void) {
          put(other, first), repeat(other, 5);
          first = get(work), put(work, 0xcc), set("work", 0), put(work, first);
          printf("%ld", repeat(work, 5));
        }"#;
    let dir = stock_app("gcc", &format!("{SWITCH}{main}"));
    same_when_recorded(&dir, "--patch").ok();
    let report = dir.report("run.fdr");
    assert!(report.reason("other").contains("breakpoint"), "{}", report.0);
    assert_eq!(report.calls("work"), 0);
}

#[test]
fn what_cannot_be_patched_at_all_runs_on_with_the_cause() {
    let go = format!(
        r#"__attribute__((used, section(".go.buildinfo"))) static char mark[] = "Go";{WORKER}"#
    );
    for (compiler, source, cause) in
        [("gcc -static", WORKER, "it is static"), ("gcc", &go, "it is a Go program")]
    {
        let dir = stock_app(compiler, source);
        let run = same_when_recorded(&dir, "--patch").ok();
        assert!(run.stderr.contains(cause), "{run}");
        assert!(dir.fdr(&["info", "app"]).ok().stdout.contains(cause));
    }
    let policy = r#"#include <sys/prctl.h>
        int main(int argc, char **argv) {
          if (argc == 1) return printf("%ld", repeat(work, 10)) < 0;
          struct sock_filter code[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 32), BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
          CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){6, code}));
          execvp(argv[1], argv + 1);
        }"#;
    let dir = stock_app("gcc", &format!("{}{policy}", include_str!("refuse.h")));
    let run = dir.sh("./app fdr record --patch -- ./app").ok();
    assert!(run.stdout == "10" && run.stderr.contains("cannot patch the code of"), "{run}");
}

#[test]
fn names_come_from_a_debug_file_or_at_reading_time() {
    let dir = stock_app("gcc", WORKER);
    let address = dir.sh("nm app | sed -n 's/^0*\\(.*\\) T work$/\\1/p'").ok().stdout;
    let nameless = format!("app+0x{}", address.trim());
    dir.sh("mkdir .debug far; objcopy --only-keep-debug app .debug/symbols; strip app").ok();
    dir.sh("objcopy --add-gnu-debuglink=.debug/symbols app; fdr record --patch --only work -- ./app; mv .debug/symbols far").ok();
    assert_eq!(dir.report("run.fdr").exact_calls("work"), 1000);

    dir.sh(&format!("fdr record --patch --only {nameless} -- ./app")).ok();
    assert_eq!(dir.report("run.fdr").exact_calls(&nameless), 1000);
    let named = dir.fdr(&["report", "run.fdr", "--debug-dir", "far", "--format", "json"]).ok();
    assert_eq!(Report(named.json()).exact_calls("work"), 1000);
}

/// Each kind of stub, and a relay, lies on the way. With rseq, single steps would restart the append for ever.
#[test]
fn a_backtrace_from_every_instruction_reaches_main() {
    let shapes = [
        assembled(
            "begins_with_call",
            "push %rax; .cfi_def_cfa_offset 16; call work; mov %rax, %rdi; call work; pop %rcx; .cfi_def_cfa_offset 8; ret",
        ),
        assembled(
            "tail_if",
            "test %rdi, %rdi; jne work; mov %rdi, -8(%rsp); mov -8(%rsp), %rax; ret",
        ),
        assembled("tail_from_memory", "lea other(%rip), %rax; mov %rax, -16(%rsp); jmp *-16(%rsp)"),
        assembled(
            "relayed",
            "mov %rdi, %rdx; 1: dec %rdx; jg 1b; lea 1(%rdi), %rax; ret; .nops 16",
        ),
    ];
    let main = r#"#include <execinfo.h>
        static void *volatile in_main;
        static volatile int steps, lost;
        static void stepped(int signal) {
          void *frames[32];
          int found = 0;
          for (int n = backtrace(frames, 32); n--;) found |= frames[n] == in_main;
          steps++, lost += !found;
        }
        KEEP long all(long x, int is_stepped) {
          in_main = __builtin_return_address(0);
          set_trap_flag(is_stepped);
          x = relayed(tail_from_memory(tail_if(0) + tail_if(begins_with_call(x))));
          set_trap_flag(0);
          return x;
        }
        int main(void) {
          backtrace((void *[1]){}, 1), signal(SIGTRAP, stepped), all(1, 0);
          long result = all(1, 1);
          printf("%ld %d", result, lost), fprintf(stderr, "%d\n", steps);
        }"#;
    let dir = stock_app("gcc -fno-omit-frame-pointer", &format!("{}{main}", shapes.concat()));
    let flags = "--patch --skip stepped";
    let run =
        dir.sh(&format!("GLIBC_TUNABLES=glibc.pthread.rseq=0 fdr record -q {flags} -- ./app")).ok();
    assert_eq!(run.stdout, "6 0", "{run}");
    assert!(run.stderr.trim().parse::<u32>().unwrap() > 500, "{run}");
    let report = dir.report("run.fdr");
    let calls = ["begins_with_call", "tail_if", "tail_from_memory", "relayed"]
        .map(|name| report.whole_calls(name));
    assert_eq!(calls, [2, 4, 2, 2]);
}

#[test]
fn a_release_build_by_stable_rustc_panics_and_catches_as_before() {
    let dir = Dir::new();
    let source = r#"struct Loud;
        impl Drop for Loud { fn drop(&mut self) { print!("dropped ") } }
        #[inline(never)] fn risky(n: u32) -> u32 { let _loud = Loud; assert!(n % 3 != 0); n }
        fn main() {
            std::panic::set_hook(Box::new(|_| {}));
            for n in 0..std::hint::black_box(9) { print!("{:?} ", std::panic::catch_unwind(|| risky(n)).ok()) }
        }"#;
    dir.write("app.rs", source);
    for flags in ["-O", "-Copt-level=0", "-Copt-level=3 -Clto"] {
        dir.sh(&format!("rustc {flags} app.rs")).ok();
        same_when_recorded(&dir, "--patch").ok();
        let report = dir.report("run.fdr");
        assert_eq!(
            (report.exact_calls("app::risky"), report.whole_calls("app::risky")),
            (9, 6),
            "{flags}"
        );
    }
}

#[test]
fn a_cached_plan_serves_only_its_own_build_and_only_whole() {
    let dir = stock_app("gcc", &format!("const char filler[1 << 19] = {{1}}; {WORKER}"));
    let check = || {
        dir.sh("XDG_CACHE_HOME=$PWD/cache fdr record --patch -- ./app").ok();
        assert_eq!(dir.report("run.fdr").whole_calls("work"), 1000);
        dir.sh("ls -i cache/fdr/*/lib/detours").ok().stdout
    };
    let first = check();
    assert_eq!((first.lines().count(), check()), (1, first.clone()));
    dir.sh("printf damage | dd of=$(echo cache/fdr/*/lib/detours/*) bs=1 seek=150 conv=notrunc")
        .ok();
    assert_ne!(check(), first);
    dir.sh("gcc -O0 app.c -o app").ok();
    assert_eq!(check().lines().count(), 1);
}

#[test]
fn a_switch_table_is_read_past_an_address_that_another_function_names_inside_it() {
    // gcc names `numbers - 8`, which is among the last cases of the table before it.
    let dir = stock_app(
        "gcc -O1",
        r#"static const long numbers[] = {31, 28, 31, 30, 31, 30};
        KEEP unsigned mix(const char *p, unsigned n, unsigned h) {
          switch (n) {
            case 0: h ^= p[7]; case 1: h = h * 31 + p[6]; case 2: h = h * 33 + p[5]; case 3: h = h * 37 + p[4];
            case 4: h = h * 39 + p[3]; case 5: h = h * 41 + p[2]; case 6: h = h * 43 + p[1]; case 7: h ^= n;
          }
          return h;
        }
        KEEP void show(long n) { for (long i = 1; i <= n; i++) printf("%ld:%ld ", i, numbers[i - 1]); }
        int main(int argc, char **argv) { show(argc + 1); for (int n = 0; n < 8; n++) printf("%u ", mix("abcdefgh", n, 7)); }"#,
    );
    same_when_recorded(&dir, "--patch").ok();
    assert_eq!(dir.report("run.fdr").whole_calls("mix"), 8);
}

#[test]
fn blocks_in_sections_of_their_own_are_one_function_with_or_without_symbols() {
    let dir = stock_app(
        "clang -fbasic-block-sections=all",
        r#"KEEP long sums(long n) {
          volatile long kept[4] = {1, 2, 3, 4};
          long sum = 0;
          for (long i = 0; i < n; i++) if (i & 1) sum += kept[i & 3]; else kept[(i + 1) & 3] += sum;
          return sum + kept[3] + kept[2];
        }
        int main(int argc, char **argv) { printf("%ld", sums(argc + 8)); }"#,
    );
    same_when_recorded(&dir, "--patch").ok();
    assert!(!dir.report("run.fdr").0.to_string().contains("__part"));
    dir.sh("strip app").ok();
    same_when_recorded(&dir, "--patch").ok();
}

#[test]
fn a_table_that_leads_to_the_first_instruction_makes_no_call() {
    let source = r#"int sum;
        KEEP int scan(const char *p) {
          for (;;) switch (*p++) {
            case 0: return sum; case 1: continue; case 2: sum++; break; case 3: sum *= 3; break;
            case 4: sum ^= 5; break; case 5: sum -= 7; break; default: __builtin_unreachable();
          }
        }
        KEEP int interpret(const char *p) {
          static const void *const labels[] = {&&nothing, &&add, &&twice, &&end};
          nothing: goto *labels[*p++];
          add: sum++; goto *labels[*p++];
          twice: sum *= 2; goto *labels[*p++];
          end: return sum;
        }
        int main(void) { printf("%d", scan("\1\1\2\1\3\4\1\5") + interpret("\1\0\2\0\0\1\3")); }"#;
    for compiler in ["gcc", "gcc -fno-pie -no-pie", "clang -Os -fno-pie -no-pie"] {
        let dir = stock_app(compiler, source);
        same_when_recorded(&dir, "--patch").ok();
        let report = dir.report("run.fdr");
        for name in ["scan", "interpret"] {
            assert_eq!(
                report.calls(name),
                u64::from(report.reason(name).is_empty()),
                "{compiler}: {name}"
            );
        }
    }
}

#[test]
fn an_object_with_text_relocations_is_left_alone() {
    let source = r#"int global = 41;
        KEEP long address(long x, long y) { return x + y + (long)&global; }
        int main(void) { printf("%d", *(int *)address(0, 0)); }"#;
    let dir = stock_app("clang -fno-pic -mcmodel=large -pie -Wl,-z,notext", source);
    let run = same_when_recorded(&dir, "--patch").ok();
    assert!(run.stderr.contains("the loader changes its code"), "{run}");
}
