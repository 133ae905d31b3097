//! Crates outside the checkout that use `#[instrument]`. Their sources are in `tests/rust/`.
//!
//! All are members of one workspace, and its target directory outlives the tests, so that
//! fdr-writer's dependencies are built once.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::support::{Dir, FDR, run};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const TARGET: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/rust");
const HOST: &str = "x86_64-unknown-linux-gnu";
const EDITIONS: [&str; 3] = ["2018", "2021", "2024"];

fn source(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

/// Writes the workspace. Its `record` feature is fdr-writer's `instrument`.
fn workspace() -> Dir {
    let dir = Dir::new();
    let package = |name: &str, edition: &str, more: &str| {
        let manifest = format!(
            "package = {{ name = {name:?}, edition = {edition:?} }}
             features = {{ default = ['record'], record = ['fdr-writer/instrument'] }}
             [dependencies]
             fdr-writer = {{ path = '{ROOT}/fdr-writer', default-features = false }}
             {more}"
        );
        dir.write(&format!("crates/{name}/Cargo.toml"), manifest);
    };
    let file = |path: &str, from: &str| dir.write(&format!("crates/{path}"), source(from));
    let forms =
        source("tests/rust/forms.rs").replace("// BODY", &source("tests/rust/forms_body.rs"));
    for edition in EDITIONS {
        package(&format!("e{edition}"), edition, "");
        dir.write(&format!("crates/e{edition}/src/bin/forms{edition}.rs"), &forms);
        file(&format!("e{edition}/src/bin/strict{edition}.rs"), "tests/rust/strict.rs");
    }
    package("apps", "2024", "tokio = { version = '1', features = ['rt-multi-thread', 'time'] }");
    file("apps/src/bin/demo.rs", "examples/demo.rs");
    file("apps/src/bin/service.rs", "examples/service.rs");
    file("apps/src/bin/sleeps.rs", "tests/rust/sleeps.rs");
    for name in ["host", "hangs", "chain"] {
        file(&format!("apps/src/bin/{name}.rs"), &format!("tests/rust/{name}.rs"));
    }
    package("linted", "2024", "");
    file("linted/src/lib.rs", "tests/rust/linted.rs");
    package("plugin", "2024", "[lib]\ncrate-type = ['cdylib']");
    file("plugin/src/lib.rs", "tests/rust/plugin.rs");
    package("large", "2024", "[lib]\ncrate-type = ['cdylib']");
    file("large/src/lib.rs", "tests/rust/large.rs");
    package("mixed", "2024", "");
    file("mixed/src/main.rs", "tests/rust/mixed.rs");
    let root = "workspace = { members = ['crates/*'], resolver = '3' }
                profile.dev = { debug = false, incremental = false }";
    dir.write("Cargo.toml", root);
    dir.write("Cargo.lock", source("Cargo.lock"));
    dir
}

fn cargo(dir: &Dir, program: &str, arguments: &str) -> Command {
    let mut command = dir.command(program);
    command.args(arguments.split(' ')).env("CARGO_TARGET_DIR", TARGET);
    command.env("CARGO_NET_OFFLINE", "true").env_remove("RUSTFLAGS");
    command
}

/// The path of a program or library. The first call builds them all.
pub fn built(name: &str) -> String {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    let directory = BUILT.get_or_init(|| {
        run(&mut cargo(&workspace(), env!("CARGO"), "build --workspace --exclude mixed")).ok();
        Path::new(TARGET).join("debug")
    });
    directory.join(name).display().to_string()
}

fn record(dir: &Dir, options: &[&str], program: &[&str]) -> String {
    dir.fdr(&[&["record", "-o", "run.fdr"], options, &["--"], program].concat()).ok().stdout
}

/// The distinct stacks of `run.fdr`, sorted.
fn stacks(dir: &Dir) -> Vec<String> {
    dir.fdr(&["convert", "run.fdr", "--to", "folded", "-o", "folded"]).ok();
    let stack = |line: &str| line.rsplit_once(' ').unwrap().0.to_owned();
    let mut stacks: Vec<_> = dir.read("folded").lines().map(stack).collect();
    stacks.sort();
    stacks
}

#[test]
fn every_form_does_the_same_with_the_macro_in_every_edition() {
    for edition in EDITIONS {
        let (dir, program) = (Dir::new(), built(&format!("forms{edition}")));
        assert_eq!(run(&mut dir.command(&program)).ok().stdout, "80 drops\n");
        assert_eq!(record(&dir, &[], &[&program]), "80 drops\n");
        let report = dir.report("run.fdr");
        let calls = |name| report.calls(&format!("forms{edition}::{name}"));
        for name in ["generic", "never", "foreign", "caller_later", "never_later", "cloneable"] {
            assert_eq!(calls(format!("marked::{name}")), 1, "{name}");
        }
        for name in ["one", "two", "double"] {
            assert_eq!(calls(format!("fragments::{name}")), 1, "{name}");
        }
        assert_eq!(calls("marked::Pair::drops_later".to_owned()), 2);
        let alloc =
            format!("<forms{edition}::Allocator as core::alloc::global::GlobalAlloc>::alloc");
        assert!(report.calls(&alloc) > 0);
    }
}

#[test]
fn the_expansion_passes_pedantic_clippy() {
    built("demo");
    run(&mut cargo(&workspace(), env!("CARGO"), "clippy -p e2018 -p e2024")).ok();
}

#[test]
fn a_program_needs_no_set_up_code() {
    let (dir, program) = (Dir::new(), built("strict2021"));
    assert_eq!(run(&mut dir.command(&program)).ok().stdout, "recording: false\n");
    assert_eq!(record(&dir, &[], &[&program]), "recording: true\n");
    let [outer, inner] = ["strict2021::work::outer", "strict2021::work::inner"];
    let part = format!("{outer};part");
    let expected = [outer, &part, &format!("{part};{inner}"), &format!("{outer};{inner}")];
    assert_eq!(stacks(&dir), expected);

    run(dir.command(&program).env("FDR_OPTIONS", "output=alone.fdr")).ok();
    assert_eq!(dir.report("alone.fdr").calls(inner), 2);
    let coverage = dir.fdr(&["coverage", "alone.fdr", "--format", "json"]).ok().json();
    assert_eq!([&coverage["covered"], &coverage["total"]], [3, 4]);
    let coverage = crate::support::Report(coverage);
    let row = coverage.functions(inner).next().unwrap();
    let line = source("tests/rust/strict.rs").lines().position(|line| line.contains("fn inner"));
    assert_eq!(row["line"], line.unwrap() + 1);
    assert!(row["file"].as_str().unwrap().ends_with("src/bin/strict2021.rs"));
}

#[test]
fn macro_functions_and_detours_make_one_tree_and_count_once() {
    let dir = Dir::new();
    record(&dir, &["--patch", "--mode", "stream", "--only", "demo::*"], &[&built("demo")]);
    let report = dir.report("run.fdr");
    assert_eq!(["demo::main", "demo::Index::merge"].map(|name| report.calls(name)), [1, 4]);
    assert!(stacks(&dir).contains(&"demo::main;demo::Index::merge".into()));
}

#[test]
fn only_and_skip_choose_macro_functions() {
    let (dir, program) = (Dir::new(), built("strict2024"));
    record(&dir, &["--only", "*::work::*", "--skip", "*::outer"], &[&program]);
    assert_eq!(stacks(&dir), ["strict2024::work::inner"]);
}

#[test]
fn the_c_library_shows_under_macro_functions() {
    let dir = Dir::new();
    record(&dir, &["--libc"], &[&built("demo")]);
    let stacks = dir.sh("fdr convert run.fdr --to folded").ok().stdout;
    let is_under_macro = |line: &str| line.starts_with("demo::") && line.contains(";mmap ");
    assert!(stacks.lines().any(is_under_macro), "{stacks}");
}

#[test]
fn three_sleeps_on_tokio_are_three_calls_of_mostly_waiting() {
    let dir = Dir::new();
    record(&dir, &[], &[&built("sleeps")]);
    let report = dir.report("run.fdr");
    let nap = report.functions("sleeps::nap").next().unwrap();
    let field = |name: &str| nap[name].as_u64().unwrap();
    assert_eq!([field("calls"), field("ended_calls")], [3, 3]);
    // A loaded machine can stretch any of these, even by stopping a thread inside a poll.
    assert!(field("wall_ns") > 59_000_000 && field("min_ns") > 19_000_000, "{nap}");
    assert!(field("polls") > 3 && field("busy_ns") < field("wall_ns"), "{nap}");
    assert!(field("busy_ns").abs_diff(field("total_ns")) < 100, "{nap}");
}

#[test]
fn the_polls_of_a_function_with_a_trigger_are_precise_under_a_coarse_clock() {
    let dir = Dir::new();
    record(
        &dir,
        &["--clock", "coarse", "--tick", "100ms", "--slow", "sleeps::nap>10s", "--snapshots", "s"],
        &[&built("sleeps")],
    );
    let slowest = dir.sh("fdr slowest sleeps::nap --format json").ok().json();
    let call = &slowest["calls"][0];
    let gaps = call["awaits"]["gaps"].as_array().unwrap().iter();
    let waited: u64 = gaps.map(|gap| gap["duration_ns"].as_u64().unwrap()).sum();
    assert!(waited > 0 && waited < call["duration_ns"].as_u64().unwrap(), "{call}");
}

#[test]
fn a_library_that_is_loaded_and_unloaded_joins_the_tree() {
    let dir = Dir::new();
    record(&dir, &[], &[&built("host"), &built("libplugin.so")]);
    assert_eq!(stacks(&dir).last().unwrap(), "host::main;plugin::plugin_run;host::callback");
    assert_eq!(dir.report("run.fdr").calls("plugin::plugin_run"), 2);
}

/// A directory with `opens`, `large.so`, and the copies `1.so` to `20.so` of the small library.
fn libraries() -> Dir {
    let dir = Dir::new();
    dir.write("opens.c", source("tests/rust/opens.c"));
    let (small, large) = (built("libplugin.so"), built("liblarge.so"));
    dir.sh(&format!(
        "gcc opens.c -o opens; cp {large} large.so; for n in $(seq 20); do cp {small} $n.so; done"
    ))
    .ok();
    dir
}

#[test]
fn with_nothing_recording_any_number_of_libraries_load_and_unload() {
    let dir = libraries();
    assert_eq!(dir.sh("./opens ./[0-9]*.so").ok().stdout, "0\n");
    dir.sh("./opens ./large.so").ok();
}

#[test]
fn libraries_share_the_recording_that_the_environment_asks_for() {
    let dir = libraries();
    // Only the one that hosts the recording stays.
    assert_eq!(dir.sh("FDR_OPTIONS=output=run.fdr ./opens ./[0-9]*.so").ok().stdout, "1\n");
    assert_eq!(stacks(&dir).last().unwrap(), &["plugin::plugin_run"; 20].join(";"));

    for options in ["size=16K", "mode=count", "mode=stream"] {
        dir.sh(&format!("FDR_OPTIONS='output=run.fdr {options}' ./opens ./large.so ./1.so")).ok();
        assert_eq!(dir.report("run.fdr").calls("large::scale"), 4096, "{options}");
    }
    assert_eq!(
        stacks(&dir),
        ["large::plugin_run", "large::plugin_run;plugin::plugin_run", "large::scale"]
    );
}

#[test]
fn the_demo_leaves_two_functions_uncovered() {
    let dir = Dir::new();
    record(&dir, &[], &[&built("demo")]);
    let coverage = dir.fdr(&["coverage", "run.fdr", "--format", "json"]).ok().json();
    assert_eq!([&coverage["covered"], &coverage["total"]], [10, 12]);
}

#[test]
fn the_snapshots_of_the_service_show_why_requests_were_slow() {
    let dir = Dir::new();
    let options = ["--budget", "2%", "--slow", "service::Shop::handle>55ms", "--snapshots", "slow"];
    assert_eq!(record(&dir, &options, &[&built("service")]), "32000 of 32000 requests served\n");
    let slowest = dir.fdr(&["slowest", "slow", "service::Shop::handle", "--top", "100"]).ok();
    assert_eq!(slowest.stdout.matches("the rate has expired").count(), 3, "{slowest}");
    assert!(slowest.stdout.contains("service::Bank::quote"), "{slowest}");
}

#[test]
fn without_the_feature_or_the_recorder_a_program_runs_and_has_no_sites() {
    let dir = workspace();
    for (name, features, rustflags) in
        [("off", " --no-default-features", ""), ("elsewhere", "", "--cfg fdr_no_recorder")]
    {
        // With `--target`, build scripts and proc macros are those of the shared build.
        let build = format!("build -p e2021 --target {HOST}{features}");
        run(cargo(&dir, env!("CARGO"), &build).env("RUSTFLAGS", rustflags)).ok();
        for (program, output) in [("forms2021", "80 drops\n"), ("strict2021", "recording: false\n")]
        {
            let program = Path::new(TARGET).join(HOST).join("debug").join(program);
            assert_eq!(run(&mut dir.command(&program)).ok().stdout, output, "{name}");
            let symbols = run(dir.command("nm").arg(&program)).ok().stdout;
            assert!(symbols.contains("main") && !symbols.contains("__fdr_site"), "{name}");
        }
    }
}

#[test]
fn macro_functions_sleds_and_c_make_one_tree_and_count_once() {
    let dir = workspace();
    dir.write("middle.c", "void in_c(void (*callback)(void)) { callback(); }");
    dir.write("crates/mixed/build.rs", r#"fn main() { println!("cargo::rustc-link-search=."); }"#);
    dir.sh("fdr cc gcc -fPIC -c middle.c && ar crs libmiddle.a middle.o").ok();
    run(&mut cargo(&dir, FDR, "cargo -o run.fdr run -p mixed")).ok();
    let chain = "mixed::main;mixed::marked;mixed::unmarked;in_c;called back";
    let stacks = stacks(&dir);
    assert!(stacks.iter().any(|stack| stack.ends_with(chain)), "{stacks:#?}");
    let report = dir.report("run.fdr");
    let names = ["mixed::marked", "in_c", "called back", "mixed::renamed", "mixed::task"];
    assert_eq!(names.map(|name| report.calls(name)), [2, 2, 2, 0, 1]);
}

#[test]
fn clippy_says_the_same_with_the_attribute_and_without() {
    built("demo");
    let dir = workspace();
    let [with, without] = ["", " --no-default-features"].map(|features| {
        let arguments =
            format!("clippy -q -p linted --message-format short{features} -- -W clippy::pedantic");
        run(&mut cargo(&dir, env!("CARGO"), &arguments)).ok().stderr
    });
    assert!(with.contains("unused `async`") && with.contains("unneeded `return`"), "{with}");
    assert_eq!(with, without);
}

#[test]
fn a_long_chain_of_async_functions_builds_and_fits_its_stack() {
    let dir = Dir::new();
    record(&dir, &[], &[&built("chain")]);
    assert_eq!(dir.report("run.fdr").calls("chain::x"), 1);
}

#[test]
fn a_request_that_hangs_is_listed_after_a_kill_and_a_wrap() {
    let (dir, program) = (Dir::new(), built("hangs"));
    let options = "--size 64K --on-panic --snapshots s";
    let output = dir.sh(&format!("ulimit -c 0; fdr record {options} -- {program} || ls s")).ok();
    assert!(
        output.stdout.starts_with("its own hook\n")
            && output.stdout.matches("-panic-").count() == 1,
        "{output}"
    );
    dir.sh(&format!("ulimit -c 0; FDR_OPTIONS='size=64K output=alone%c.fdr' {program} || true"))
        .ok();
    for log in ["run.fdr", "alone.fdr*"] {
        let pending = &dir.sh(&format!("fdr tail {log} --format json")).ok().json()["pending"];
        assert_eq!(
            pending[1]["chain"],
            serde_json::json!(["hangs::handle", "hangs::wait_for_peer"])
        );
        let text = dir.sh(&format!("fdr tail {log}; fdr slowest {log} handle")).ok().stdout;
        for line in ["2 pending async calls in 1 task", "[pending]", " in hangs::wait_for_peer"] {
            assert!(text.contains(line), "{text}");
        }
    }
}

#[test]
fn polls_of_unedited_async_functions_are_joined_and_their_panics_seen() {
    let dir = Dir::new();
    dir.write("Cargo.toml", "package = { name = 'app', edition = '2024' }");
    dir.write("src/main.rs", source("tests/rust/unedited.rs"));
    let record = "rm -rf s; fdr record --on-panic --snapshots s";
    for command in [
        format!("{record} -- fdr cargo run -q"),
        format!("{record} -- fdr cargo run -q --release"),
        format!(
            "rustc --edition 2024 --crate-name app -C opt-level=1 src/main.rs; {record} --patch -- ./app"
        ),
        format!(
            "rustc --edition 2024 --crate-name app -O -C symbol-mangling-version=v0 src/main.rs; {record} --patch -- ./app"
        ),
    ] {
        assert_eq!(
            dir.sh(&format!("{command}; ls s")).ok().stdout.matches("-panic-").count(),
            1,
            "{command}"
        );
        let report = dir.report("run.fdr");
        let figures = |name| {
            let [row] = Vec::from_iter(report.functions(name))[..] else {
                panic!("{command}: {}", report.0)
            };
            ["calls", "ended_calls", "polls"].map(|field| row[field].as_u64().unwrap())
        };
        assert_eq!(
            [figures("app::handle"), figures("app::fetch")],
            [[5, 3, 11], [5, 4, 16]],
            "{command}"
        );
        let slowest = dir.sh("fdr slowest run.fdr app::handle --top 1 --format json").ok().json();
        let stack = &slowest["calls"][0]["awaits"]["places"][0]["stack"];
        assert_eq!([&stack[0], &stack[1]], ["app::handle", "app::fetch"], "{command}");
    }
    let stripped = dir.sh(&format!("strip app; {record} --patch -- ./app")).ok();
    assert!(stripped.stderr.contains("--on-panic cannot see the panics"), "{stripped}");
}
