//! `fdr cargo`: whole Rust programs, with no edits.

use crate::support::{Dir, Report};

/// Fails unless a build script finds what it finds under plain cargo.
const BUILD_SCRIPT: &str = r##"
use std::{env::var, process::Command};
fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    assert!(var("RUSTC_BOOTSTRAP").is_err() && var("FDR_OPTIONS").is_err());
    assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("libfdr"));
    let probe = var("OUT_DIR").unwrap() + "/probe.rs";
    std::fs::write(&probe, "#![feature(never_type)]").unwrap();
    let mut rustc = Command::new(var("RUSTC_WRAPPER").unwrap());
    rustc.args([&var("RUSTC").unwrap(), &probe, "--crate-type=lib", "--emit=metadata=-"]);
    let accepted = rustc.args(["--target", &var("TARGET").unwrap()]).output().unwrap().status;
    let nightly = Command::new(var("RUSTC").unwrap()).args(["-Zthreads=1", "-V"]).status().unwrap();
    assert_eq!(accepted.success(), nightly.success());
}"##;

const LIBRARY: &str = r#"
/// ```
/// app::in_doctest();
/// ```
#[inline(never)] pub fn in_doctest() {}
#[inline(never)] pub fn in_both(x: u32) -> u32 { helper::add_one(x) }
pub fn in_none() {}
#[test] fn unit() { in_both(1); }
"#;

const MAIN: &str = r#"
fn main() {
    let sum = (0..100).fold(0, |x, _| app::in_both(std::hint::black_box(x)));
    let args: Vec<_> = std::env::args().skip(1).collect();
    println!("{sum} {args:?} {} {:?}", cfg!(users_flag), std::env::var("RUNNER").ok());
    std::process::exit(args.len() as i32);
}"#;

fn project() -> Dir {
    let dir = Dir::new();
    let package = |name| format!("[package]\nname = '{name}'\nedition = '2024'\n");
    let rest = "[dependencies]\nhelper.path = 'helper'\n[profile.release]\nstrip = true\n";
    dir.write("Cargo.toml", package("app") + rest);
    dir.write("build.rs", BUILD_SCRIPT);
    dir.write("src/lib.rs", LIBRARY);
    dir.write("src/main.rs", MAIN);
    dir.write("tests/outer.rs", "#[test] fn outer() { app::in_both(2); }");
    dir.write("helper/Cargo.toml", package("helper"));
    dir.write("helper/src/lib.rs", "#[inline(never)] pub fn add_one(x: u32) -> u32 { x + 1 }");
    dir
}

/// Keeps the settings of the cargo that runs these tests from the one under test.
const CLEAN: &str = "unset CARGO_TARGET_DIR RUSTFLAGS RUSTC_WRAPPER RUSTC_BOOTSTRAP\n";

#[test]
fn run_records_the_program_and_respects_the_configuration() {
    let dir = project();
    dir.write("tools/wrap", "#!/bin/sh\necho \"$*\" >> \"$0.log\"\nexec \"$@\"\n");
    dir.write(
        ".cargo/config.toml",
        "[build]\nrustflags = ['--cfg=users_flag']\nrustc-wrapper = 'tools/wrap'\n\
         [target.'cfg(unix)']\nrunner = 'env RUNNER=used'\n",
    );
    let output =
        dir.sh(&format!("{CLEAN}chmod +x tools/wrap; fdr cargo -o log run --release -- --target"));
    assert_eq!(output.stdout, "100 [\"--target\"] true Some(\"used\")\n", "{output}");
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(dir.report("log").calls("helper::add_one"), 100);

    let compilations = dir.read("tools/wrap.log");
    for (name, has_sleds) in [("helper", true), ("build_script_build", false)] {
        let line = compilations.lines().find(|line| line.contains(&format!("--crate-name {name}")));
        assert_eq!(line.unwrap().contains("instrument-xray"), has_sleds, "{name}");
    }
    assert!(dir.path("target/fdr/x86_64-unknown-linux-gnu/release/app").exists());

    let script = format!("{CLEAN}fdr record -o outer --mode count -- fdr cargo run --release");
    assert!(!dir.sh(&script).ok().stderr.contains("Compiling"));
    assert_eq!(dir.report("outer").calls("app::in_both"), 100);
}

#[test]
fn test_gives_the_coverage_of_the_whole_suite() {
    let dir = project();
    dir.sh(&format!("{CLEAN}fdr cargo -o log test")).ok();
    let coverage = Report(dir.fdr(&["coverage", "log", "--format", "json"]).ok().json());
    for (name, calls) in [("app::in_both", 2), ("app::in_none", 0), ("app::in_doctest", 1)] {
        assert_eq!((coverage.functions(name).count(), coverage.calls(name)), (1, calls), "{name}");
    }
}

#[test]
fn refusals_name_the_cure() {
    let dir = Dir::new();
    dir.fdr(&["cargo", "doc"]).fails_with("takes build, run, test, bench or nextest run");
    dir.fdr(&["cargo", "build", "--target=wasm32-wasip1"]).fails_with("use --target x86_64");
    dir.fdr(&["cargo", "build"]).fails_with("could not find `Cargo.toml`");
}

#[test]
fn safe_rust_keeps_its_popped_frames_and_a_loop_is_one_call() {
    let dir = Dir::new();
    let profiles = "[profile.lines]\ninherits = 'release'\ndebug = 'line-tables-only'\n";
    dir.write("Cargo.toml", format!("[package]\nname = 'app'\nedition = '2024'\n{profiles}"));
    dir.write(
        "src/main.rs",
        r#"use std::hint::black_box;
        struct Link(Option<Box<Link>>);
        #[inline(never)] fn end(mut link: &Link) -> &Link { while let Some(next) = &link.0 { link = next } link }
        #[inline(never)] fn choose(x: usize, a: fn(usize) -> usize, b: fn(usize) -> usize, c: fn(usize) -> usize) -> usize {
            [a, b, c, a][x % 4](x)
        }
        fn main() {
            let chain = (0..500).fold(Link(None), |rest, _| Link(Some(Box::new(rest))));
            let [a, b, c]: [fn(usize) -> usize; 3] = black_box([|x| x, |x| 2 * x, |x| 3 * x]);
            let sum: usize = (0..black_box(4000)).map(|x| choose(x, a, b, c)).sum();
            println!("{sum} {}", black_box(end(black_box(&chain))).0.is_none());
        }"#,
    );
    for profile in ["release", "lines"] {
        let run = dir
            .sh(&format!("{CLEAN}FDR_OPTIONS=size=16K fdr cargo run -q --profile {profile}"))
            .ok();
        assert_eq!(run.stdout, "13997000 true\n");
        let report = dir.report("run.fdr");
        assert_eq!([report.calls("app::end"), report.calls("app::choose")], [1, 4000], "{profile}");
    }
}
