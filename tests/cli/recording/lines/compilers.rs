//! Each compiler's counts equal those of its own runtime and tool, and its tool takes the files that fdr writes.

use super::*;

const SHAPES: &str = include_str!("shapes.cc");
const CAPTURE: &str = "lcov -q --rc lcov_branch_coverage=1 --capture -o - -d";

fn shapes(compiler: &str) -> Dir {
    let dir = Dir::new();
    dir.write("app.cc", SHAPES);
    dir.sh(&format!(
        "fdr cc --lines {compiler} app.cc -o app && fdr record --mode count -- ./app 0"
    ))
    .ok();
    dir.sh("fdr record -o killed.fdr -- ./app 9");
    dir
}

fn llvm_cov(dir: &Dir, version: u32, program: &str, profiles: &str) -> Counts {
    let merge = format!("llvm-profdata-{version} merge {profiles} -o merged");
    let export = format!("llvm-cov-{version} export -format=lcov -instr-profile merged {program}");
    parse_lcov(&dir.sh(&format!("{merge} && {export}")).ok().stdout)
}

#[test]
fn gcc_equals_gcov() {
    for flags in ["-O0", "-O2 -flto -ffunction-sections -Wl,--gc-sections -fuse-ld=gold"] {
        let dir = shapes(&format!("g++ {flags}"));
        assert_eq!(dir.sh("find . -name '*.gcda'").ok().stdout, "");
        dir.sh(&format!(
            "mkdir own && cd own && g++ --coverage {flags} ../app.cc -o app && ./app 0"
        ))
        .ok();
        let mut expected = parse_lcov(&dir.sh(&format!("{CAPTURE} own")).ok().stdout);
        assert_eq!(counts(&dir, "run.fdr --all"), expected, "{flags}");

        dir.sh("fdr convert killed.fdr --to gcda -o out").ok();
        let killed = counts(&dir, "killed.fdr --all");
        assert_eq!(parse_lcov(&dir.sh(&format!("{CAPTURE} out")).ok().stdout), killed, "{flags}");
        // The last line has the destructors of `main`.
        let is_before_the_kill =
            |(file, line): &(String, u32), _: &mut _| file == "app.cc" && *line < 55;
        let mut killed = killed;
        killed.retain(is_before_the_kill);
        expected.retain(is_before_the_kill);
        assert_eq!(killed, expected, "{flags}");
    }
}

#[test]
fn clang_equals_llvm_cov() {
    for (version, flags) in
        [(14, "-O0"), (19, "-O0"), (19, "-O2 -flto -fuse-ld=lld -Wl,--gc-sections")]
    {
        let compiler = format!("clang++-{version} {flags}");
        let dir = shapes(&compiler);
        assert_eq!(dir.sh("./app 0 && find . -name '*.profraw'").ok().stdout, "");
        dir.sh(&format!(
            "{compiler} -fprofile-instr-generate -fcoverage-mapping app.cc -o own && ./own 0"
        ))
        .ok();
        let expected = llvm_cov(&dir, version, "own", "default.profraw");
        assert_eq!(counts(&dir, "run.fdr"), expected, "{compiler}");
        assert_eq!(counts(&dir, "killed.fdr"), expected, "{compiler}");
        dir.sh("fdr convert killed.fdr --to profraw -o out").ok();
        assert_eq!(llvm_cov(&dir, version, "app", "out/*"), expected, "{compiler}");
    }
}

#[test]
fn rust_equals_llvm_cov_and_leaves_its_tests_folder_out() {
    let dir = Dir::new();
    dir.write(
        "Cargo.toml",
        "[package]\nname = \"sums\"\nversion = \"0.1.0\"\nedition = \"2021\"\n",
    );
    dir.write(
        "src/lib.rs",
        "#[derive(Clone, PartialEq)]
pub struct Id(pub u8);

pub fn larger<T: PartialOrd>(a: T, b: T) -> T {
    if a > b {
        a
    } else {
        b
    }
}

pub fn never() -> u8 {
    7
}

#[test]
fn numbers() {
    assert_eq!(larger(1, 2), 2);
}
",
    );
    dir.write(
        "tests/outside.rs",
        "#[test]\nfn texts() {\n    assert_eq!(sums::larger(\"a\", \"b\"), \"b\");\n}\n",
    );
    let programs = "$(find target -path '*/deps/*' -type f -executable -printf '-object %p ')";
    dir.sh("RUSTFLAGS=-Cinstrument-coverage LLVM_PROFILE_FILE=own/%p.profraw cargo test --target-dir target --tests").ok();
    let expected = llvm_cov(&dir, 19, programs, "own/*");
    dir.sh("rm -r target own").ok();

    for runner in ["test --tests", "nextest run"] {
        dir.sh(&format!("fdr cargo --lines -o run.fdr {runner} --target-dir target")).ok();
        assert_eq!(counts(&dir, "run.fdr --all"), expected, "{runner}");
    }
    assert_eq!(dir.sh("find . -name '*.profraw'").ok().stdout, "");
    dir.sh("fdr convert run.fdr --to profraw -o out").ok();
    assert_eq!(llvm_cov(&dir, 19, programs, "out/*"), expected);
    let run = dir.sh("fdr coverage run.fdr").ok();
    assert!(
        run.stdout.contains("src/lib.rs  6, 12-14\n") && !run.stdout.contains("outside"),
        "{run}"
    );
    assert!(
        run.stdout.ends_with("2 of 3 functions ran (66.6%)\n") && run.stderr.is_empty(),
        "{run}"
    );
}

#[test]
fn a_users_own_coverage_build_still_writes_its_files() {
    for (compiler, file) in [
        ("gcc --coverage", "app.gcda"),
        ("--lines gcc --coverage", "app.gcda"),
        ("--lines clang-19 --coverage", "*.gcda"),
        ("--lines clang-19 -fprofile-instr-generate -fcoverage-mapping", "default.profraw"),
    ] {
        let dir = Dir::new();
        dir.compile(compiler, "app.c", "int main(void) { return 0; }");
        dir.sh(&format!("fdr record -- ./app && test -s {file} && rm {file}")).ok();
        assert_eq!(dir.sh("find . -name '*.profraw'").ok().stdout, "", "{compiler}");
        assert_eq!(dir.report("run.fdr").exact_calls("main"), 1);
    }
}

#[test]
fn a_link_without_the_flag_is_named() {
    let dir = Dir::new();
    dir.write("app.c", "int main(void) { return 0; }");
    let run = dir
        .sh("fdr cc --lines gcc -c app.c && fdr cc gcc app.o -o app && fdr record -- ./app")
        .ok();
    assert!(run.stderr.contains("link it with `fdr cc --lines`"), "{run}");
}

#[test]
fn in_count_mode_the_line_counters_give_the_calls() {
    for compiler in COMPILERS {
        let dir = Dir::new();
        let own = "__attribute__((noinline)) static int same(int x) { return x + rand(); }";
        dir.write(
            "other.c",
            format!("#include <stdlib.h>\n{own}\nint other(void) {{ return same(1) + same(2); }}"),
        );
        dir.write("app.c", format!("#include <stdlib.h>\nint other(void);\n{own}\nint main(void) {{ other(); return !same(3); }}"));
        dir.sh(&format!("fdr cc --lines {compiler} -O2 app.c other.c -o app")).ok();
        for flags in ["", "--only '*'"] {
            dir.sh(&format!("fdr record --mode count {flags} -- ./app")).ok();
            let report = dir.report("run.fdr");
            let same: Vec<_> = report
                .functions("same")
                .map(|one| (one["calls"].clone(), one["exact"].clone()))
                .collect();
            assert_eq!(
                same,
                [(2.into(), true.into()), (1.into(), true.into())],
                "{compiler} {flags}"
            );
            assert_eq!(report.exact_calls("other"), 1, "{compiler} {flags}");
        }
        let run = dir
            .sh("fdr record --mode count -- ./app && rm -f app *.gcno && fdr report run.fdr")
            .ok();
        assert!(run.stderr.contains("no counts, and no lines"), "{run}");
    }
}
