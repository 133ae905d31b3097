//! What cargo builds for, and where it puts the result.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::additions::Additions;
use super::environment::Environment;
use super::line::Line;
use crate::toolchain::arch::RUST_ARCH;

/// The target of the build. `named` has the values of `--target`.
pub fn triple(config: &cargo_config2::Config, named: Vec<OsString>) -> Result<String> {
    let mut targets = config.build_target_for_cli(named.iter().map(|t| t.to_string_lossy()))?;
    ensure!(targets.len() < 2, "`fdr cargo` builds for one target; choose it with --target");
    let target = match targets.pop().filter(|target| target != "host-tuple") {
        Some(target) => target,
        None => config.host_triple()?.to_owned(),
    };
    ensure!(
        target.starts_with(&format!("{RUST_ARCH}-")) && target.ends_with("-linux-gnu"),
        "`fdr cargo` cannot record {target}; use --target {RUST_ARCH}-unknown-linux-gnu"
    );
    Ok(target)
}

pub struct Directories {
    pub target: PathBuf,
    pub build: PathBuf,
}

/// Our directories inside cargo's, or `None` if cargo has said why it cannot name them.
pub fn directories(
    line: &mut Line,
    environment: &Environment,
    additions: Additions,
) -> Result<Option<Directories>> {
    let mut metadata = line.cargo();
    environment.apply(metadata.args(["metadata", "--no-deps", "--format-version=1"]));
    if let Some(dir) = line.take("--target-dir").pop() {
        metadata.env("CARGO_TARGET_DIR", dir);
    }
    for name in ["--manifest-path", "--config"] {
        for value in line.clone().take(name) {
            metadata.arg(name).arg(value);
        }
    }
    let output = metadata.output().context("cannot run cargo")?;
    if !output.status.success() {
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
        return Ok(None);
    }
    let json: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let name = additions.directory();
    let dir = |key: &str| json[key].as_str().map(|dir| PathBuf::from(dir).join(&name));
    let target = dir("target_directory").context("cargo metadata names no target directory")?;
    let build = dir("build_directory").unwrap_or(target.clone());
    Ok(Some(Directories { target, build }))
}
