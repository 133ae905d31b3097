//! Sleds for gcc, which has no option for them.
//!
//! A spec file makes the compiler proper call a hook at each entry and exit, and puts a step of
//! ours between it and the assembler, where [`sleds`] replaces the hooks. Unlike `-pg` on the
//! command line, a spec file leaves the link and `-fomit-frame-pointer` alone. It reaches the
//! compilers that link-time optimisation starts, and ccache hashes it.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::line::{Goal, Line, joined};
use crate::libs::Libs;
use crate::toolchain::arch::{GCC_HOOK_FLAGS, sleds};

const SPECS_NAME: &str = "fdr-sleds.specs";

/// The flags that make gcc emit sleds.
pub fn flags(libs: &Libs, line: &Line, min_instructions: u32) -> Result<Vec<OsString>> {
    // A script around the compiler may have been through `fdr cc` already.
    if line.specs.iter().any(|specs| specs.ends_with(SPECS_NAME)) {
        return Ok(Vec::new());
    }
    let fdr = env::current_exe().context("cannot find the fdr executable")?;
    let step = |name| format!("cc --min-instructions={min_instructions} --gcc-step={name} --");

    let mut specs = b"%rename invoke_as fdr_invoke_as\n\n".to_vec();
    write!(specs, "*cc1:\n+ {GCC_HOOK_FLAGS}\n\n")?;
    // The original `invoke_as` begins by adding `-o FILE` to the command before it.
    specs.extend(b"*invoke_as:\n%{!fwpa*:%{!S:-o %g.hooks.s\n ");
    for &byte in fdr.as_os_str().as_bytes() {
        if !byte.is_ascii_alphanumeric() && byte != b'/' {
            specs.push(b'\\');
        }
        specs.push(byte);
    }
    writeln!(specs, " {} %g.hooks.s}}}} %(fdr_invoke_as)\n", step("filter"))?;
    let mut flags = vec![joined("-specs=", &libs.keep(SPECS_NAME, &specs)?)];

    if line.goal == Goal::Assembly {
        let has_comma = fdr.as_os_str().as_bytes().contains(&b',');
        ensure!(!has_comma, "gcc -S cannot run fdr from a path with a comma; move {fdr:?}");
        let mut wrapper = fdr.into_os_string();
        wrapper.push(format!(",{}", step("wrap").replace(' ', ",")));
        flags.extend(["-wrapper".into(), wrapper]);
    }
    Ok(flags)
}

/// How gcc runs us.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Step {
    /// Before the assembler, with the words `INPUT -o OUTPUT`.
    Filter,
    /// Under `-S`, where no assembler follows, with the command of the compiler proper.
    Wrap,
}

impl Step {
    pub fn run(self, words: &[OsString], min_instructions: u32) -> Result<ExitCode> {
        let at = words.iter().rposition(|word| word == "-o").map(|at| at + 1);
        let at = at.filter(|&at| at < words.len()).context("gcc named no output file")?;
        let first = &words[0];
        let output = &words[at];
        let assembly = match self {
            Step::Filter => fs::read(first).with_context(|| format!("cannot read {first:?}"))?,
            Step::Wrap => {
                let mut command = Command::new(first);
                command.args(&words[1..at]).arg("-").args(&words[at + 1..]);
                let done = command.stdin(Stdio::inherit()).stderr(Stdio::inherit()).output();
                let done = done.with_context(|| format!("cannot run {first:?}"))?;
                ensure!(done.status.signal().is_none(), "{first:?} ended with {}", done.status);
                if !done.status.success() {
                    return Ok(ExitCode::FAILURE);
                }
                done.stdout
            }
        };
        let rewritten = sleds::rewrite(&assembly, min_instructions);
        let written = if output == "-" {
            io::stdout().write_all(&rewritten)
        } else {
            fs::write(output, rewritten)
        };
        written.with_context(|| format!("cannot write {output:?}"))?;
        Ok(ExitCode::SUCCESS)
    }
}
