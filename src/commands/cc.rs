//! `fdr cc`: runs a C or C++ compiler so that every function gets a sled.
//!
//! The user's arguments are read but never changed; ours go beside them. Then this process becomes
//! the compiler, so output, exit status and signals are the compiler's own. `configure` takes any
//! text on stderr for a failure, so nothing is printed on the way.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::libs::{self, Libs};
use crate::toolchain::cc::compiler::{Compiler, Family};
use crate::toolchain::cc::gcc;
use crate::toolchain::cc::line::{Goal, Line, joined};

/// Compile or link C and C++ with a sled in every function
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fdr cc clang -O2 -g app.c -o app
  make CC=\"fdr cc gcc\" CXX=\"fdr cc g++\"
  fdr cc --libfdr gcc uses-fdr-h.c -o app")]
pub struct Args {
    /// Leave functions of fewer than N instructions without sleds
    #[arg(long, value_name = "N")]
    min_instructions: Option<u32>,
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

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Linkage {
    /// libfdr.so, found by an rpath
    Shared,
    /// libfdr.a
    Static,
}

/// Runs `fdr cc`.
pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(step) = args.gcc_step {
        return step.run(&args.command, args.min_instructions.unwrap_or(0));
    }
    let (compiler, words) = Compiler::split(&args.command);
    let line = Line::read(words);
    let mut command = compiler.command();
    let family = if line.goal == Goal::Query { None } else { compiler.family(&line.target)? };
    let Some(family) = family else {
        return Err(compiler.cannot_run(command.args(words).exec()));
    };

    let libs = Libs::unpack()?;
    if args.xray && family == Family::Clang {
        ensure!(
            !line.patchable_entries,
            "clang cannot make both XRay's sleds and -fpatchable-function-entry; remove that or --xray"
        );
        // First, so that the user's -fno-xray-instrument overrides it.
        command.args(maybe_unused(vec!["-fxray-instrument".into()]));
    }
    // Whatever follows `--` is a file.
    let (options, files) =
        words.split_at(words.iter().position(|word| word == "--").unwrap_or(words.len()));
    command.args(options);
    if args.libfdr.is_some() {
        command.arg(joined("-I", &libs.include_dir()));
    }
    match family {
        Family::Clang => {
            command.args(maybe_unused(clang_flags(&args, &compiler, &line)));
        }
        Family::Gcc if line.hooks => {}
        Family::Gcc => {
            ensure!(!line.gprof, "gcc cannot make both sleds and gprof's calls; remove -pg");
            command.args(gcc::flags(&libs, &line, args.min_instructions.unwrap_or(0))?);
        }
    }
    command.args(link_flags(&args, &line, &libs));
    Err(compiler.cannot_run(command.args(files).exec()))
}

fn clang_flags(args: &Args, compiler: &Compiler, line: &Line) -> Vec<OsString> {
    let mut flags = Vec::new();
    if line.patchable_entries && !line.hooks {
        // Their NOPs take the place of the entry sled, and belong to another patcher.
        flags.push("-finstrument-functions-after-inlining".into());
    } else if !line.hooks {
        if !args.xray {
            flags.extend(["-fxray-instrument", "-fxray-instruction-threshold=1"].map(Into::into));
        }
        if let Some(count) = args.min_instructions {
            flags.push(format!("-fxray-instruction-threshold={}", count.max(1)).into());
            flags.push("-fxray-ignore-loops".into());
        }
    }
    // All that clang links into a library is the constructor that registers it, for -fxray-shared.
    let may_register = args.xray && line.goal == Goal::Library;
    if matches!(line.goal, Goal::Executable | Goal::Library | Goal::Partial) && !may_register {
        // Each clang knows one of the two spellings.
        let new = "-fno-xray-link-deps";
        flags.push(if compiler.accepts(new) { new } else { "-fnoxray-link-deps" }.into());
    }
    flags
}

/// Keeps clang from warning when it has no use for `flags`, as with assembly input.
fn maybe_unused(mut flags: Vec<OsString>) -> Vec<OsString> {
    flags.insert(0, "--start-no-unused-arguments".into());
    flags.push("--end-no-unused-arguments".into());
    flags
}

fn link_flags(args: &Args, line: &Line, libs: &Libs) -> Vec<OsString> {
    if !matches!(line.goal, Goal::Executable | Goal::Library) {
        return Vec::new();
    }
    let executable = line.goal == Goal::Executable;
    let asked = args.libfdr.or(args.xray.then_some(Linkage::Shared));
    // Nothing can be preloaded into a static executable, so it has to carry the recorder.
    let linkage = match executable && line.is_static && (asked.is_some() || !line.freestanding) {
        true => Some(Linkage::Static),
        false => asked,
    };
    // As a plain argument, a file would be compiled in the language of an earlier -x.
    let file = |path: PathBuf| joined("-Wl,", &path);

    let mut flags = Vec::new();
    if args.xray && executable {
        // By this symbol libfdr knows that it stands in for XRay.
        flags.push("-Wl,--defsym=fdr_xray_linked=1".into());
    }
    // A process has one recorder: a library uses the one in its executable.
    if linkage == Some(Linkage::Static) && executable {
        flags.extend([libs::START.into(), file(libs.archive())]);
        if !line.is_static {
            flags.push(libs::EXPORTS.into());
            if args.xray {
                // For libraries that the program opens.
                let exports = ["__xray_*", "_ZN6__xray*"];
                flags.extend(
                    exports.map(|name| format!("-Wl,--export-dynamic-symbol={name}").into()),
                );
            }
        }
        flags.extend(libs::SYSTEM_LIBS.map(Into::into));
    }
    flags.push(file(libs.event_stubs()));
    if linkage == Some(Linkage::Shared) {
        flags.extend([
            "-Wl,--push-state,--no-as-needed,-Bdynamic".into(),
            file(libs.shared()),
            "-Wl,--pop-state".into(),
            joined("-Wl,-rpath,", &libs.lib_dir()),
        ]);
    }
    flags
}
