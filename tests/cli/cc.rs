//! `fdr cc`: what it builds runs unchanged and records exactly, whatever the flags and the build
//! system.

use std::collections::BTreeMap;

use crate::support::Dir;

const CORNERS: &str = include_str!("cc/corners.c");
const SHAPES: &str = include_str!("cc/shapes.cpp");
const LIBRARY: &str = "__attribute__((noinline)) int twice(int x) { return 2 * x; }\n";
const MAIN: &str = "int twice(int);\nint main(int n, char **v) { return twice(n) - 2; }\n";

/// A directory that holds the sources above.
fn sources() -> Dir {
    let dir = Dir::new();
    for file in
        [("corners.c", CORNERS), ("shapes.cpp", SHAPES), ("twice.c", LIBRARY), ("main.c", MAIN)]
    {
        dir.write(file.0, file.1);
    }
    dir
}

/// Runs `script`, which must build `app` in silence, records `app` and checks its calls.
#[track_caller]
fn check(dir: &Dir, script: &str, stdout: &str, calls: &[(&str, u64)]) {
    let build = dir.sh(&format!("rm -f app\n{script}")).ok();
    assert_eq!(build.stderr, "", "{script}");
    let output = dir.fdr(&["record", "-o", "log", "--size", "1M", "--", "./app"]).ok();
    assert_eq!(output.stdout, stdout, "{script}");
    let report = dir.report("log");
    let seen: Vec<_> = calls.iter().map(|&(name, _)| (name, report.calls(name))).collect();
    assert_eq!(seen, calls, "{script}");
}

/// The kinds of each function's sleds in table order, as LLVM's own tool reads them.
fn sleds(dir: &Dir, binary: &str) -> BTreeMap<String, Vec<String>> {
    let mut functions = BTreeMap::<_, Vec<_>>::new();
    let map = dir.sh(&format!("llvm-xray-19 extract --symbolize --no-demangle {binary}")).ok();
    for line in map.stdout.lines().filter(|line| line.starts_with("- ")) {
        let field = |key| line.split_once(key).unwrap().1.split(',').next().unwrap().to_owned();
        assert_eq!(u64::from_str_radix(&field(" address: 0x"), 16).unwrap() % 2, 0, "{line}");
        functions.entry(field("function-name: ")).or_default().push(field("kind: "));
    }
    functions
}

#[test]
fn gcc_gives_each_function_that_returns_normally_its_sleds() {
    let dir = sources();
    dir.sh("fdr cc gcc -O2 -ffunction-sections -Wl,--gc-sections corners.c -o app").ok();
    let sleds = sleds(&dir, "app");
    assert_eq!(sleds["leaf"], ["function-enter", "function-exit"]);
    assert_eq!(sleds["jumps"], ["function-enter", "tail-exit"]);
    assert_eq!(sleds["split"], ["function-enter", "function-exit", "tail-exit"]);
    for name in ["naked", "unwanted", "dead", "split.cold"] {
        assert!(!sleds.contains_key(name), "{name}");
    }
    let symbols = dir.sh("nm app; readelf -d app").ok().stdout;
    assert!(symbols.contains("split.cold") && !symbols.contains("libfdr"), "{symbols}");
}

#[test]
fn gcc_records_exactly_under_any_flags() {
    let dir = sources();
    let calls = [
        ("leaf", 30),
        ("split", 10),
        ("rarely", 10),
        ("nested.0", 20),
        ("placed", 10),
        ("größe", 10),
    ];
    for flags in [
        "-O0 -pipe -no-pie -fno-pie",
        "-Os -masm=intel -fverbose-asm -fomit-frame-pointer",
        "-O2 -g -fcf-protection -fPIC -fno-plt -fuse-ld=lld -Wl,--gc-sections",
        "-O2 -mcmodel=large -fPIC -save-temps",
        "-O2 -fcf-protection=none -mfunction-return=thunk -mindirect-branch=thunk",
        "-O2 -flto=2 -flto-partition=one -fpatchable-function-entry=3,1",
    ] {
        check(&dir, &format!("fdr cc gcc {flags} corners.c -o app"), "1110\n", &calls);
        dir.fdr(&["convert", "log", "--to", "folded", "-o", "folded"]).ok();
        let folded = dir.read("folded");
        assert!(
            folded.contains("main;encloses;nested.0 ") && !folded.contains("naked"),
            "{folded}"
        );
    }
}

#[test]
fn duplicate_and_dead_functions_leave_no_entries() {
    let dir = sources();
    for compiler in [
        "g++",
        "g++ -fuse-ld=lld",
        "g++ -flto",
        "clang++ -fcf-protection",
        "clang++-19 -flto=thin -fuse-ld=lld",
    ] {
        let script = format!(
            "cc='fdr cc {compiler} -O2 -Wno-unused-command-line-argument -ffunction-sections'
            $cc -c shapes.cpp -o 1.o; $cc -DMAIN -c shapes.cpp -o 2.o
            $cc -Wl,--gc-sections 1.o 2.o -o app"
        );
        check(&dir, &script, "30\n", &[("shared", 30), ("Both::right", 10), ("other", 10)]);
        assert_eq!(dir.report("log").functions("dead").count(), 0, "{compiler}");
    }
}

#[test]
fn static_executables_carry_the_recorder() {
    let dir = sources();
    dir.write("dead.c", "int dead(void) { return 1; }\n");
    dir.write("flags", "'-static-pie' -fPIE");
    for compiler in ["gcc -static", "gcc @flags -fuse-ld=lld", "clang -static", "clang-19 @flags"] {
        let script =
            format!("fdr cc {compiler} -Wl,--gc-sections -x c main.c twice.c dead.c -o app");
        check(&dir, &script, "", &[("main", 1), ("twice", 1)]);
        assert!(!dir.sh("nm app").ok().stdout.contains(" dead\n"), "{compiler}");
    }
}

#[test]
fn each_stage_can_run_alone() {
    let dir = sources();
    dir.write("empty.S", "#define NOTE .note.GNU-stack\n.section NOTE,\"\",@progbits\n");
    dir.write("all.h", "int twice(int);\n");
    for compiler in ["gcc", "clang", "clang-19"] {
        let script = format!(
            "cc='fdr cc {compiler} -Werror'
            $cc -x c-header all.h -o all.pch
            $cc -fsyntax-only main.c
            $cc -E main.c | $cc -x cpp-output -S - -o - | $cc -x assembler -c - -o main.o
            $cc -S twice.c; {compiler} -c twice.s
            $cc -c empty.S
            $cc -r main.o twice.o empty.o -o all.o
            $cc all.o -o app"
        );
        check(&dir, &script, "", &[("main", 1), ("twice", 1)]);
    }
}

#[test]
fn questions_and_errors_are_the_compilers_own() {
    let dir = sources();
    dir.write("wrong.c", "int main(void) { return missing; }\n");
    for compiler in ["gcc", "clang"] {
        for args in
            ["", "-v", "--version", "-dumpmachine", "-MM main.c", "-S wrong.c", "-c wrong.c"]
        {
            let [ours, plain] =
                ["fdr cc", ""].map(|fdr| dir.sh(&format!("{fdr} {compiler} {args}")));
            let expected = (plain.status, plain.stdout, plain.stderr);
            assert_eq!((ours.status, ours.stdout, ours.stderr), expected, "{compiler} {args}");
        }
    }
    dir.fdr(&["cc", "main.c", "-o", "app"]).fails_with("name an installed compiler");
    dir.fdr(&["cc", "false", "main.c"]).fails_with("is not gcc or clang");
    dir.fdr(&["cc", "gcc", "-pg", "-c", "main.c"]).fails_with("remove -pg");
}

#[test]
fn other_targets_are_built_as_they_are() {
    let dir = sources();
    for compiler in ["gcc -m32", "clang --target=aarch64-linux-gnu"] {
        dir.sh(&format!("fdr cc {compiler} -c twice.c; {compiler} -c twice.c -o plain.o")).ok();
        dir.sh("cmp twice.o plain.o").ok();
    }
}

#[test]
fn small_functions_can_be_left_out() {
    let dir = sources();
    dir.write(
        "main.c",
        format!(
            "volatile int v; int twice(int);\nint main(void) {{ {} return twice(0); }}",
            "v++;".repeat(20)
        ),
    );
    for compiler in ["gcc", "clang", "clang-19"] {
        dir.sh(&format!("fdr cc --min-instructions 10 {compiler} -O2 main.c twice.c -o app")).ok();
        assert_eq!(sleds(&dir, "app").into_keys().collect::<Vec<_>>(), ["main"], "{compiler}");
    }
}

#[test]
fn instrument_functions_is_recorded_once() {
    let dir = sources();
    for compiler in ["gcc", "clang", "gcc -static"] {
        let script = format!("fdr cc {compiler} -finstrument-functions main.c twice.c -o app");
        check(&dir, &script, "", &[("main", 1), ("twice", 1)]);
        assert!(!dir.sh("readelf -SW app").ok().stdout.contains("xray_instr_map"), "{compiler}");
    }
}

#[test]
fn event_builtins_link_without_a_runtime() {
    let dir = sources();
    dir.write(
        "main.c",
        "int main(void) { __xray_customevent(\"a\", 1); __xray_typedevent(1, \"b\", 1); }",
    );
    for flags in ["", "-flto -fuse-ld=lld", "-fxray-instrument"] {
        let script = format!(
            "fdr cc clang-19 {flags} -shared -fPIC -Wl,-z,defs main.c -o lib.so
            fdr cc clang-19 {flags} main.c -o app; ./app"
        );
        check(&dir, &script, "", &[("main", 1)]);
        assert!(!dir.sh("nm app").ok().stdout.contains("__xray_init"), "{flags}");
    }
}

#[test]
fn a_linked_recorder_needs_only_its_options() {
    let dir = sources();
    dir.write("main.c", format!("#include <fdr.h>\n{MAIN}"));
    for flag in ["--libfdr", "--libfdr=static"] {
        let script = format!(
            "fdr cc {flag} gcc -shared -fPIC twice.c -o libtwice.so
            fdr cc {flag} gcc main.c ./libtwice.so -o app
            FDR_OPTIONS='output=alone' ./app"
        );
        check(&dir, &format!("rm -f alone\n{script}"), "", &[("main", 1), ("twice", 1)]);
        assert_eq!(dir.report("alone").calls("twice"), 1, "{flag}");
        assert_eq!(dir.sh("ldd app").ok().stdout.contains("libfdr.so"), flag == "--libfdr");
    }
}

#[test]
fn ccache_keeps_plain_and_instrumented_objects_apart() {
    let dir = sources();
    for compiler in ["gcc", "clang"] {
        let script = format!(
            "export CCACHE_DIR=$PWD/cache-{compiler}
            ccache {compiler} -c twice.c
            for round in 1 2; do fdr cc ccache {compiler} -c twice.c; done
            ccache --print-stats | grep -qx 'direct_cache_hit.1\\|preprocessed_cache_hit.1'
            ccache fdr cc {compiler} -c main.c
            {compiler} main.o twice.o -o app"
        );
        check(&dir, &script, "", &[("main", 1), ("twice", 1)]);
    }
}

#[test]
fn cmake_and_make_take_it_as_their_compiler() {
    let dir = sources();
    dir.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.13)
        project(app C)
        add_library(twice SHARED twice.c)
        add_executable(app main.c)
        target_link_libraries(app twice)",
    );
    for script in [
        "CC='fdr cc gcc' cmake -B build; cmake --build build; cp build/app .",
        "echo 'main: twice.o' > Makefile; make CC='fdr cc clang'; cp main app",
    ] {
        check(&dir, script, "", &[("main", 1), ("twice", 1)]);
    }
}
