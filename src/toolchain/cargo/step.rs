//! The two places where cargo calls back: around rustc, and around each program that it runs.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::anyhow;

use super::environment::restored;

/// The recorder's own crates. A sled in them would record the recording.
const UNTRACED: [&str; 4] = ["fdr_core", "fdr_writer", "fdr_tracing", "linkme"];

/// How cargo runs us.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Step {
    /// With the value for `-Zinstrument-xray`, the object that line counters need or an empty word, and rustc's command.
    Rustc,
    /// With a program's command.
    Program,
}

impl Step {
    /// Becomes the command in `words`, and returns only if that fails.
    pub fn exec(self, words: &[OsString]) -> anyhow::Error {
        let mut command = match (self, words) {
            (Step::Rustc, [sleds, line_pages, program, args @ ..]) => {
                rustc(sleds, line_pages, program, args)
            }
            (Step::Program, [program, args @ ..]) => restored(program, args),
            _ => return anyhow!("cargo named no program to run"),
        };
        let error = command.exec();
        anyhow!("cannot run {}: {error}", command.get_program().display())
    }
}

fn rustc(sleds: &OsStr, line_pages: &OsStr, program: &OsStr, args: &[OsString]) -> Command {
    let mut command = Command::new(program);
    command.args(args);
    let has = |word: &str| args.iter().any(|arg| arg == word);
    let mentions = |text: &str| args.iter().any(|arg| arg.to_string_lossy().contains(text));
    // Build scripts probe the compiler through this wrapper too, and must find a stable one.
    let in_build_script = env::var_os("CARGO_CFG_TARGET_ARCH").is_some();
    let Ok(name) = env::var("CARGO_CRATE_NAME") else { return command };
    if in_build_script || !has("--target") || UNTRACED.contains(&name.as_str()) {
        return command;
    }
    if !mentions("instrument-xray") {
        command.arg([OsStr::new("-Zinstrument-xray"), sleds].join("=".as_ref()));
    }
    // Counters that the user has asked for are theirs, and their runtime writes them.
    if !line_pages.is_empty() && !mentions("instrument-coverage") && !mentions("profile-generate") {
        command.arg([OsStr::new("-Zpre-link-arg"), line_pages].join("=".as_ref()));
        // Cargo caps the lints of crates from a registry or git.
        if !has("--cap-lints") {
            command.args(["-Cinstrument-coverage", "-Zno-profiler-runtime"]);
        }
    }
    if env::var_os("RUSTC_BOOTSTRAP").is_none_or(|own| own != "1") {
        command.env("RUSTC_BOOTSTRAP", name);
    }
    // The symbols are the functions' names.
    if has("strip=symbols") {
        command.arg("-Cstrip=debuginfo");
    }
    // Coverage has to list the functions that no test calls.
    if has("--test") && !mentions("link-dead-code") {
        command.arg("-Clink-dead-code");
    }
    command
}
