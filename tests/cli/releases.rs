//! Copies of fdr-writer from different releases in one process, and in one live log.
//!
//! The released source comes from the repository's history, which must not be shallow.

use std::path::{Path, PathBuf};

use crate::support::{Dir, run};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const FIRST_RELEASE: &str = "781b08d";

/// Builds the program and a libfdr.so from the crates in `source`, and gives their directory.
fn build(name: &str, source: &Path, packages: &[&str]) -> PathBuf {
    let (dir, source) = (Dir::new(), source.display());
    let package = |name: &str, more: String| {
        let manifest = format!("package = {{ name = '{name}', edition = '2024' }}\n{more}");
        dir.write(&format!("{name}/Cargo.toml"), manifest);
    };
    package("app", format!("dependencies.fdr-writer.path = '{source}/fdr-writer'"));
    dir.write("app/src/main.rs", include_str!("../rust/released.rs"));
    let patch = format!("{{ path = '{source}/fdr-patch', features = ['runtime'] }}");
    package("fdr", format!("lib.crate-type = ['cdylib']\ndependencies.fdr-patch = {patch}"));
    dir.write("fdr/src/lib.rs", "extern crate fdr_patch;");
    let root = "workspace = { members = ['app', 'fdr'], resolver = '3' }
                profile.dev = { debug = false, incremental = false, panic = 'abort' }";
    dir.write("Cargo.toml", root);
    std::fs::copy(format!("{source}/Cargo.lock"), dir.path("Cargo.lock")).unwrap();

    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("releases");
    let mut cargo = dir.command(env!("CARGO"));
    cargo.arg("build").env("CARGO_TARGET_DIR", &target).env_remove("RUSTFLAGS");
    for package in packages {
        cargo.args(["--package", package]);
    }
    run(&mut cargo).ok();
    let kept = target.join(name);
    dir.sh(&format!(
        "cd {}; mkdir -p {name}; cp debug/app debug/libfdr.so {name}",
        target.display()
    ))
    .ok();
    kept
}

#[track_caller]
fn check(script: &str) {
    let dir = Dir::new();
    dir.sh(script).ok();
    for (log, branches) in [("run.fdr", 3), ("snapshot.fdr", 2)] {
        let report = dir.report(log);
        let calls = ["app::branch", "app::leaf", "app::task"].map(|name| report.calls(name));
        assert_eq!(calls, [branches, 2000, 1], "{log} of {script}");
        assert_eq!(
            report.functions("app::leaf").next().unwrap()["recorded_calls"],
            2000,
            "{script}"
        );
    }
}

#[test]
fn each_release_records_for_the_other() {
    let source = Dir::new();
    source
        .sh(&format!(
            "git -C '{ROOT}' archive -o $PWD/release.tar {FIRST_RELEASE}; tar xf release.tar"
        ))
        .ok();
    let released = build("first", &source.path(""), &["app", "fdr"]);
    let present = build("present", ROOT.as_ref(), &["app"]);
    let (released, present) = (released.display(), present.display());

    let preloads =
        [format!("LD_PRELOAD={released}/libfdr.so"), "LD_PRELOAD=$(fdr libs --shared)".into()];
    for (preload, app) in preloads.iter().zip([&present, &released]) {
        check(&format!("{preload} FDR_OPTIONS=output=run.fdr {app}/app"));
        check(&format!("fdr record -- env {preload} {app}/app"));
    }
    // Here the released copy records by itself, into the log of the present supervisor.
    check(&format!("fdr record -- sh -c 'LD_PRELOAD= exec {released}/app'"));
}
