//! What a cargo command line asks for, as far as `fdr cargo` has to know.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result, bail};

/// How many programs the command runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Build,
    RunOne,
    RunMany,
}

/// Cargo's command line.
#[derive(Clone)]
pub struct Line<'a> {
    toolchain: Option<&'a OsString>,
    /// One word, or two for nextest.
    pub subcommand: &'a [OsString],
    pub options: Vec<OsString>,
    /// `--` and what follows it.
    pub program_args: &'a [OsString],
}

impl<'a> Line<'a> {
    pub fn read(words: &'a [OsString]) -> Result<Line<'a>> {
        let toolchain = words.first().filter(|word| word.as_encoded_bytes().starts_with(b"+"));
        let words = &words[usize::from(toolchain.is_some())..];
        let first = words
            .first()
            .context("name a subcommand after the toolchain, as in `fdr cargo +stable run`")?;
        let (subcommand, words) =
            words.split_at(if first == "nextest" { words.len().min(2) } else { 1 });
        let dashes = words.iter().position(|word| word == "--").unwrap_or(words.len());
        let (options, program_args) = words.split_at(dashes);
        Ok(Line { toolchain, subcommand, options: options.to_vec(), program_args })
    }

    pub fn goal(&self) -> Result<Goal> {
        let runs = !self.options.iter().any(|o| o == "--no-run" || o == "--help" || o == "-h");
        let subcommand = self.subcommand.join(" ".as_ref());
        Ok(match subcommand.to_str().unwrap_or_default() {
            "run" | "r" if runs => Goal::RunOne,
            "test" | "t" | "bench" | "nextest run" | "nextest r" if runs => Goal::RunMany,
            "build" | "b" | "run" | "r" | "test" | "t" | "bench" | "nextest run" | "nextest r" => {
                Goal::Build
            }
            _ => bail!(
                "`fdr cargo` takes build, run, test, bench or nextest run, not {subcommand:?}"
            ),
        })
    }

    /// Removes each `NAME VALUE` and `NAME=VALUE`, and returns the values.
    pub fn take(&mut self, name: &str) -> Vec<OsString> {
        let mut values = Vec::new();
        let mut words = std::mem::take(&mut self.options).into_iter();
        while let Some(word) = words.next() {
            match word.to_str().and_then(|word| word.strip_prefix(name)) {
                Some("") if words.len() > 0 => values.extend(words.next()),
                Some(rest) if rest.starts_with('=') => values.push(rest[1..].into()),
                _ => self.options.push(word),
            }
        }
        values
    }

    pub fn cargo(&self) -> Command {
        let mut cargo = Command::new("cargo");
        cargo.args(self.toolchain);
        cargo
    }
}
