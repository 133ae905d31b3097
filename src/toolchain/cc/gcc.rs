//! Sleds for gcc, which has no option for them, and its line counters.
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

use fdr_core::lines::GCC_UNITS;

use super::gcov;
use super::line::{Goal, Line, joined};
use crate::libs::Libs;
use crate::toolchain::arch::{GCC_HOOK_FLAGS, sleds};

const SPECS_NAME: &str = "fdr-sleds.specs";

/// The first gcc that can list its counters in a section, and be kept from holding them in registers.
pub const OLDEST_FOR_LINES: u32 = 12;

/// What gcc is to add to the code.
#[derive(Clone, Copy)]
pub struct Additions {
    /// Functions of fewer instructions get no sleds.
    pub min_instructions: u32,
    pub lines: bool,
}

/// The flags that make gcc emit sleds, unless the line asks for hooks, and line counters.
pub fn flags(libs: &Libs, line: &Line, additions: Additions) -> Result<Vec<OsString>> {
    // A script around the compiler may have been through `fdr cc` already.
    if line.specs.iter().any(|specs| specs.ends_with(SPECS_NAME)) || line.hooks && !additions.lines
    {
        return Ok(Vec::new());
    }
    let fdr = env::current_exe().context("cannot find the fdr executable")?;
    let mut options = format!("--min-instructions={}", additions.min_instructions);
    let mut compiler_flags = if line.hooks { String::new() } else { GCC_HOOK_FLAGS.into() };
    if additions.lines {
        options += " --lines";
        // The link-time optimizer makes counters global, and then only a section of its own tells each.
        compiler_flags += " %{fltrans|flto*:-fdata-sections}";
    }
    let step = |name| format!("cc {options} --gcc-step={name} --");
    let mut specs = b"%rename invoke_as fdr_invoke_as\n\n".to_vec();
    write!(specs, "*cc1:\n+ {compiler_flags}\n\n")?;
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

    if additions.lines {
        // On the command line, since the driver and ccache must know of them.
        flags.extend(["-fprofile-arcs", "-ftest-coverage"].map(Into::into));
        flags.push(format!("-fprofile-info-section={GCC_UNITS}").into());
        // A counter that stayed in a register during a loop would be lost at a kill.
        flags.push("-fno-move-loop-stores".into());
    }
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
    pub fn run(self, words: &[OsString], additions: Additions) -> Result<ExitCode> {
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
        let mut rewritten = sleds::rewrite(&assembly, additions.min_instructions);
        if additions.lines {
            rewritten = gcov::rewrite(&rewritten);
        }
        let written = if output == "-" {
            io::stdout().write_all(&rewritten)
        } else {
            fs::write(output, rewritten)
        };
        written.with_context(|| format!("cannot write {output:?}"))?;
        Ok(ExitCode::SUCCESS)
    }
}
