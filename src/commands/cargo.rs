//! `fdr cargo`: builds a Rust program with a sled in every function, and records its runs.
//!
//! Cargo gets an explicit `--target`, which tells the program's crates from build scripts and proc
//! macros, and a target directory of its own, because it does not notice a change of rustc wrapper.
//! It calls back into this command for each compilation and each program: see [`Step`].

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};

use crate::libs::Libs;
use crate::toolchain::cargo::additions::Additions;
use crate::toolchain::cargo::environment::Environment;
use crate::toolchain::cargo::line::{Goal, Line};
use crate::toolchain::cargo::step::Step;
use crate::toolchain::cargo::target;

/// Build, run or test a Rust program with a sled in every function
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fdr cargo run --release -- input.txt
  fdr cargo --lines -o tests.fdr test
  fdr record --mode stream -- fdr cargo run --release")]
pub struct Args {
    /// The log that run, test and bench record to [default: as for `fdr record`]
    #[arg(short, long, value_name = "LOG")]
    output: Option<PathBuf>,
    #[command(flatten)]
    additions: Additions,
    /// Set when cargo runs this command as one of its own steps.
    #[arg(long, hide = true)]
    step: Option<Step>,
    /// build, run, test, bench or nextest run, and cargo's arguments for it
    #[arg(required = true, trailing_var_arg = true, value_names = ["SUBCOMMAND", "ARGS"])]
    #[arg(num_args = 1..)]
    command: Vec<OsString>,
}

/// Runs `fdr cargo`.
pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(step) = args.step {
        return Err(step.exec(&args.command));
    }
    let mut line = Line::read(&args.command)?;
    let goal = line.goal()?;
    let mut environment = Environment::default();
    let recording = environment.hide_recorder();
    ensure!(
        args.output.is_none() || !recording,
        "this is being recorded already; give -o to `fdr record`, not to `fdr cargo`"
    );

    let fdr = env::current_exe().context("cannot find the fdr executable")?;
    let mut record = vec![fdr.clone().into_os_string(), "record".into()];
    if let Some(log) = &args.output {
        record.extend(["-o".into(), log.into()]);
    }
    record.push("--".into());
    if goal == Goal::RunMany && !recording {
        // One recording has to span all the programs, so it goes around cargo.
        let mut again = Command::new(&fdr);
        again.args(&record[1..]).arg(&fdr).arg("cargo");
        again.args(args.additions.flags());
        let error = again.args(&args.command).exec();
        bail!("cannot run {}: {error}", fdr.display());
    }

    let config = cargo_config2::Config::load().context("cannot read cargo's configuration")?;
    let target = target::triple(&config, line.take("--target"))?;
    let mut runner = if goal == Goal::RunOne && !recording { record } else { Vec::new() };
    if let Some(own) = config.runner(target.as_str())? {
        runner.push(own.path.into());
        runner.extend(own.args);
    }
    let wrapper = config.build.rustc_wrapper.as_deref();
    let mut cargo = line.cargo();
    cargo.args(line.subcommand).args(["--target", &target]);
    let Some(dirs) = target::directories(&mut line, &environment, args.additions)? else {
        return Ok(ExitCode::from(101));
    };
    let build_dir = serde_json::to_string(&dirs.build)?;
    cargo.arg("--target-dir").arg(&dirs.target);
    cargo.arg(format!("--config=build.build-dir={build_dir}")).args(&line.options);

    let libs = Libs::unpack()?;
    environment.wrap_rustc(&libs, &fdr, wrapper, args.additions)?;
    environment.wrap_programs(&libs, &fdr, &target, &runner)?;
    environment.apply(cargo.args(line.program_args));
    if goal == Goal::Build && !line.options.iter().any(|word| word == "-q" || word == "--quiet") {
        eprintln!("fdr: building under {}", dirs.target.join(target).display());
    }
    let error = cargo.exec();
    bail!("cannot run cargo: {error}")
}
