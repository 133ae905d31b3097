//! The environment that cargo runs in.
//!
//! Cargo runs in a changed environment, with our wrappers and without the recorder. Each change is
//! saved, and undone for the programs: they alone are recorded, and a test that runs cargo itself
//! gets an ordinary one.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::additions::Additions;
use crate::libs::Libs;

/// Followed by a variable's name, holds `=` and its value, or nothing if it had none.
const SAVED: &str = "_FDR_SAVED_";

/// Changes to cargo's environment. `None` removes a variable.
#[derive(Default)]
pub struct Environment(Vec<(OsString, Option<OsString>)>);

impl Environment {
    /// Keeps a surrounding `fdr record` from cargo and rustc, and returns whether there is one.
    pub fn hide_recorder(&mut self) -> bool {
        let preload = env::var_os("LD_PRELOAD").unwrap_or_default();
        let files = preload.as_bytes().split(|byte| b": ".contains(byte)).map(OsStr::from_bytes);
        let (ours, others): (Vec<_>, Vec<_>) =
            files.partition(|file| Path::new(file).ends_with("libfdr.so"));
        if !ours.is_empty() {
            let others = (!others.is_empty()).then(|| others.join(":".as_ref()));
            self.0.push(("LD_PRELOAD".into(), others));
        }
        let is_recorded =
            !ours.is_empty() || env::var_os("FDR_LOG").is_some_and(|log| !log.is_empty());
        // A build script that uses the macro would record itself. An empty FDR_LOG keeps libfdr from
        // putting the variables back.
        self.0.push(("FDR_OPTIONS".into(), None));
        self.0.push(("FDR_LOG".into(), is_recorded.then(OsString::new)));
        is_recorded
    }

    /// Puts the step `rustc` before the user's `wrapper`.
    pub fn wrap_rustc(
        &mut self,
        libs: &Libs,
        fdr: &Path,
        wrapper: Option<&Path>,
        additions: Additions,
    ) -> Result<()> {
        let line_pages = if additions.lines { libs.line_pages()?.into() } else { OsString::new() };
        let mut words = vec![additions.sleds().into(), line_pages];
        words.extend(wrapper.map(OsString::from));
        self.0.push(("RUSTC_WRAPPER".into(), Some(script(libs, fdr, "rustc", &words)?)));
        Ok(())
    }

    /// Puts the step `program` and then `runner` before each program of `target`.
    pub fn wrap_programs(
        &mut self,
        libs: &Libs,
        fdr: &Path,
        target: &str,
        runner: &[OsString],
    ) -> Result<()> {
        let name = format!("CARGO_TARGET_{}_RUNNER", target.to_uppercase().replace('-', "_"));
        self.0.push((name.into(), Some(script(libs, fdr, "program", runner)?)));
        Ok(())
    }

    pub fn apply(&self, command: &mut Command) {
        for (name, value) in &self.0 {
            let mut key = OsString::from(SAVED);
            key.push(name);
            let mut saved = OsString::new();
            if let Some(old) = env::var_os(name) {
                saved.push("=");
                saved.push(old);
            }
            command.env(key, saved);
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }
}

/// A script that runs a step with `words` and its own arguments. Cargo takes a wrapper only as a
/// bare path.
fn script(libs: &Libs, fdr: &Path, step: &str, words: &[OsString]) -> Result<OsString> {
    let head = [fdr.as_os_str(), "cargo".as_ref(), "--step".as_ref(), step.as_ref(), "--".as_ref()];
    let mut text = b"#!/bin/sh\nexec".to_vec();
    for word in head.into_iter().chain(words.iter().map(OsString::as_os_str)) {
        text.extend(b" '");
        for &byte in word.as_bytes() {
            if byte == b'\'' {
                text.extend(b"'\\''");
            } else {
                text.push(byte);
            }
        }
        text.push(b'\'');
    }
    text.extend(b" \"$@\"\n");
    Ok(libs.keep(&format!("fdr-{step}"), &text)?.into())
}

/// The command for a program that cargo runs, with the changes undone.
pub fn restored(program: &OsStr, args: &[OsString]) -> Command {
    let mut command = Command::new(program);
    command.args(args);
    for (saved, value) in env::vars_os() {
        let Some(name) = saved.to_str().and_then(|saved| saved.strip_prefix(SAVED)) else {
            continue;
        };
        match value.as_bytes().strip_prefix(b"=") {
            Some(value) => command.env(name, OsStr::from_bytes(value)),
            None => command.env_remove(name),
        };
        command.env_remove(&saved);
    }
    command
}
