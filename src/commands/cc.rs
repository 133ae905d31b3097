//! `fdr cc`: runs a C or C++ compiler so that every function gets a sled.
//!
//! The user's arguments are read but never changed; ours go beside them. Then this process becomes
//! the compiler, so output, exit status and signals are the compiler's own. `configure` takes any
//! text on stderr for a failure, so nothing is printed on the way.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::libs::Libs;
use crate::toolchain::cc::compiler::{Compiler, Family};
use crate::toolchain::cc::line::{Goal, Line, joined};
use crate::toolchain::cc::link::{self, Linkage};
use crate::toolchain::cc::{clang, gcc};

/// Compile or link C and C++ with a sled in every function
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fdr cc clang -O2 -g app.c -o app
  fdr cc --lines gcc app.c -o app
  make CC=\"fdr cc gcc\" CXX=\"fdr cc g++\"
  fdr cc --libfdr gcc uses-fdr-h.c -o app")]
pub struct Args {
    /// Leave functions of fewer than N instructions without sleds
    #[arg(long, value_name = "N")]
    min_instructions: Option<u32>,
    /// Count lines and branches too, for `fdr coverage`; give it to compilations and to links
    #[arg(long)]
    lines: bool,
    /// Find fdr.h and link libfdr
    #[arg(long, value_name = "KIND", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "shared")]
    libfdr: Option<Linkage>,
    /// Link libfdr in place of XRay's runtime, and let the -fxray-* flags choose the functions
    #[arg(long)]
    xray: bool,
    /// Set when gcc runs this command as one of its own steps.
    #[arg(long, hide = true)]
    gcc_step: Option<gcc::Step>,
    /// gcc, g++, clang or clang++, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_names = ["COMPILER", "ARGS"])]
    #[arg(num_args = 1..)]
    command: Vec<OsString>,
}

/// Runs `fdr cc`.
pub fn run(args: Args) -> Result<ExitCode> {
    let min_instructions = args.min_instructions.unwrap_or(0);
    if let Some(step) = args.gcc_step {
        return step.run(&args.command, gcc::Additions { min_instructions, lines: args.lines });
    }
    let (compiler, words) = Compiler::split(&args.command);
    let line = Line::read(words);
    let mut command = compiler.command();
    let family = if line.goal == Goal::Query { None } else { compiler.family(&line.target)? };
    let Some((family, version)) = family else {
        return Err(compiler.cannot_run(command.args(words).exec()));
    };

    let libs = Libs::unpack()?;
    // Counters that the user has asked for are theirs, and their runtime writes them.
    let has_own_counters = line.own_profile || line.own_gcov && family == Family::Gcc;
    let lines = args.lines && !has_own_counters;
    if lines && matches!(line.goal, Goal::Executable | Goal::Library) {
        command.arg(joined("-Wl,", &libs.line_pages()?));
    }
    if args.xray && family == Family::Clang {
        ensure!(
            !line.patchable_entries,
            "clang cannot make both XRay's sleds and -fpatchable-function-entry; \
             remove that or --xray"
        );
        // First, so that the user's -fno-xray-instrument overrides it.
        command.args(clang::maybe_unused(vec!["-fxray-instrument".into()]));
    }
    // Whatever follows `--` is a file.
    let dashes = words.iter().position(|word| word == "--").unwrap_or(words.len());
    let (options, files) = words.split_at(dashes);
    command.args(options);
    if args.libfdr.is_some() {
        command.arg(joined("-I", &libs.include_dir()));
    }
    match family {
        Family::Clang => {
            let flags = clang::flags(&compiler, &line, args.xray, args.min_instructions);
            command.args(clang::maybe_unused(flags));
            if lines {
                command.args(clang::maybe_unused(clang::line_flags(&line)));
            }
        }
        Family::Gcc => {
            ensure!(
                line.hooks || !line.gprof,
                "gcc cannot make both sleds and gprof's calls; remove -pg"
            );
            let oldest = gcc::OLDEST_FOR_LINES;
            ensure!(
                !lines || version >= oldest,
                "{compiler} is version {version}; --lines needs {oldest} or later"
            );
            command.args(gcc::flags(&libs, &line, gcc::Additions { min_instructions, lines })?);
        }
    }
    command.args(link::flags(&libs, &line, args.libfdr, args.xray));
    Err(compiler.cannot_run(command.args(files).exec()))
}
