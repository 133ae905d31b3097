//! `fdr cargo`: builds a Rust program with a sled in every function, and records its runs.
//!
//! Cargo gets an explicit `--target`, which tells the program's crates from build scripts and proc
//! macros, and a target directory of its own, because it does not notice a change of rustc wrapper.
//! It calls back into this command for each compilation and each program: see [`Step`].

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{env, iter};

use anyhow::{Context, Result, bail, ensure};

use crate::libs::Libs;
use crate::toolchain::cargo::step::{Environment, Step};

/// Build, run or test a Rust program with a sled in every function
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fdr cargo run --release -- input.txt
  fdr cargo -o tests.fdr test
  fdr record --mode stream -- fdr cargo run --release")]
pub struct Args {
    /// The log that run, test and bench record to [default: as for `fdr record`]
    #[arg(short, long, value_name = "LOG")]
    output: Option<PathBuf>,
    /// Leave functions of fewer than N instructions without sleds
    #[arg(long, value_name = "N")]
    min_instructions: Option<u32>,
    /// Set when cargo runs this command as one of its own steps.
    #[arg(long, hide = true)]
    step: Option<Step>,
    /// build, run, test or bench, and cargo's arguments for it
    #[arg(required = true, trailing_var_arg = true, value_names = ["SUBCOMMAND", "ARGS"])]
    #[arg(num_args = 1..)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Build,
    RunOne,
    RunMany,
}

/// Cargo's command line.
#[derive(Clone)]
struct Line<'a> {
    toolchain: Option<&'a OsString>,
    subcommand: &'a OsString,
    options: Vec<OsString>,
    /// `--` and what follows it.
    program_args: &'a [OsString],
}

impl<'a> Line<'a> {
    fn read(words: &'a [OsString]) -> Result<Line<'a>> {
        let toolchain = words.first().filter(|word| word.as_encoded_bytes().starts_with(b"+"));
        let (subcommand, words) = words[usize::from(toolchain.is_some())..]
            .split_first()
            .context("name a subcommand after the toolchain, as in `fdr cargo +stable run`")?;
        let (options, program_args) =
            words.split_at(words.iter().position(|word| word == "--").unwrap_or(words.len()));
        Ok(Line { toolchain, subcommand, options: options.to_vec(), program_args })
    }

    fn goal(&self) -> Result<Goal> {
        let runs = !self.options.iter().any(|o| o == "--no-run" || o == "--help" || o == "-h");
        Ok(match self.subcommand.to_str() {
            Some("run" | "r") if runs => Goal::RunOne,
            Some("test" | "t" | "bench") if runs => Goal::RunMany,
            Some("build" | "b" | "run" | "r" | "test" | "t" | "bench") => Goal::Build,
            _ => bail!("`fdr cargo` takes build, run, test or bench, not {:?}", self.subcommand),
        })
    }

    /// Removes each `NAME VALUE` and `NAME=VALUE`, and returns the values.
    fn take(&mut self, name: &str) -> Vec<OsString> {
        let (mut values, mut words) = (Vec::new(), std::mem::take(&mut self.options).into_iter());
        while let Some(word) = words.next() {
            match word.to_str().and_then(|word| word.strip_prefix(name)) {
                Some("") if words.len() > 0 => values.extend(words.next()),
                Some(rest) if rest.starts_with('=') => values.push(rest[1..].into()),
                _ => self.options.push(word),
            }
        }
        values
    }

    fn cargo(&self) -> Command {
        let mut cargo = Command::new("cargo");
        cargo.args(self.toolchain);
        cargo
    }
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
    record.extend(args.output.iter().flat_map(|log| ["-o".into(), log.into()]));
    record.push("--".into());
    if goal == Goal::RunMany && !recording {
        // One recording has to span all the programs, so it goes around cargo.
        let mut again = Command::new(&fdr);
        again.args(&record[1..]).arg(&fdr).arg("cargo");
        again.args(args.min_instructions.map(|count| format!("--min-instructions={count}")));
        bail!("cannot run {}: {}", fdr.display(), again.args(&args.command).exec());
    }

    let config = cargo_config2::Config::load().context("cannot read cargo's configuration")?;
    let target = target(&config, line.take("--target"))?;
    let mut runner = if goal == Goal::RunOne && !recording { record } else { Vec::new() };
    if let Some(own) = config.runner(target.as_str())? {
        runner.extend(iter::once(own.path.into()).chain(own.args));
    }
    let wrapper = config.build.rustc_wrapper.as_deref();
    let mut cargo = line.cargo();
    cargo.arg(line.subcommand).args(["--target", &target]);
    let Some(dirs) = directories(&mut line, &environment, args.min_instructions)? else {
        return Ok(ExitCode::from(101));
    };
    let build_dir = serde_json::to_string(&dirs.build)?;
    cargo.arg("--target-dir").arg(&dirs.target);
    cargo.arg(format!("--config=build.build-dir={build_dir}")).args(&line.options);

    let libs = Libs::unpack()?;
    environment.wrap_rustc(&libs, &fdr, wrapper, args.min_instructions)?;
    environment.wrap_programs(&libs, &fdr, &target, &runner)?;
    environment.apply(cargo.args(line.program_args));
    if goal == Goal::Build && !line.options.iter().any(|word| word == "-q" || word == "--quiet") {
        eprintln!("fdr: building under {}", dirs.target.join(target).display());
    }
    bail!("cannot run cargo: {}", cargo.exec())
}

fn target(config: &cargo_config2::Config, named: Vec<OsString>) -> Result<String> {
    let mut targets = config.build_target_for_cli(named.iter().map(|t| t.to_string_lossy()))?;
    ensure!(targets.len() < 2, "`fdr cargo` builds for one target; choose it with --target");
    let target = match targets.pop().filter(|target| target != "host-tuple") {
        Some(target) => target,
        None => config.host_triple()?.to_owned(),
    };
    ensure!(
        target.starts_with("x86_64-") && target.ends_with("-linux-gnu"),
        "`fdr cargo` cannot record {target}; use --target x86_64-unknown-linux-gnu"
    );
    Ok(target)
}

struct Directories {
    target: PathBuf,
    build: PathBuf,
}

/// Our directories inside cargo's, or `None` if cargo has said why it cannot name them.
fn directories(
    line: &mut Line,
    environment: &Environment,
    min_instructions: Option<u32>,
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
    let name = min_instructions.map_or("fdr".into(), |count| format!("fdr-min{count}"));
    let dir = |key: &str| json[key].as_str().map(|dir| PathBuf::from(dir).join(&name));
    let target = dir("target_directory").context("cargo metadata names no target directory")?;
    Ok(Some(Directories { build: dir("build_directory").unwrap_or(target.clone()), target }))
}
