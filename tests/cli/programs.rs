//! Records each program in tests/programs, and checks the run and the log against its header:
//!
//! ```text
//! // expect: NAME=CALLS ...             over the whole process tree
//! // stdout: LINE
//! // status: N, or: signal N
//! // flags: ...                         optional, for the compiler
//! // callers: NAME=ITS_ONLY_CALLER ...  optional
//! // sleds: no                          optional, to build without `fdr cc`
//! ```
//!
//! Libraries from `lib/` are on the search path; those from `plugins/` are in `../plugins`.
//! `FDR_PROGRAMS=a,b` checks only the programs named.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs, thread};

use crate::support::{Dir, FDR, run};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");
const NO_RSEQ: &str = "glibc.pthread.rseq=0";

#[test]
fn built_by_clang() {
    check_all(["clang", "clang++"], &[("ring", ""), ("stream", ""), ("count", "")]);
}

#[test]
fn built_by_gcc() {
    check_all(["gcc", "g++"], &[("ring", ""), ("stream", ""), ("count", ""), ("ring", NO_RSEQ)]);
}

/// `runs` holds the mode and the glibc tunables of each recording.
fn check_all(compilers: [&str; 2], runs: &[(&str, &str)]) {
    let dir = Dir::new();
    for folder in ["lib", "plugins"] {
        fs::create_dir(dir.path(folder)).unwrap();
        for source in sources(folder) {
            let library = format!("{folder}/lib{}.so", stem(&source));
            let source = source.to_str().unwrap();
            dir.fdr(&["cc", compilers[0], "-O2", "-fPIC", "-shared", source, "-o", &library]).ok();
        }
    }
    let mut programs = sources("");
    if let Ok(names) = env::var("FDR_PROGRAMS") {
        programs.retain(|source| names.split(',').any(|name| name == stem(source)));
    }
    assert!(!programs.is_empty());

    let (queue, failed) = (Mutex::new(programs.into_iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().next();
    let work = || {
        while let Some(source) = next() {
            let program = Program::build(&dir, &source, compilers);
            for &(mode, tunables) in runs {
                if panic::catch_unwind(AssertUnwindSafe(|| program.check(mode, tunables))).is_err()
                {
                    failed.lock().unwrap().push(format!("{} {mode} {tunables}", program.name));
                }
            }
        }
    };
    // Some of the programs mostly sleep, so this is more than the cores of a small machine.
    thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(work))));
    let failed = failed.into_inner().unwrap();
    assert!(failed.is_empty(), "{failed:#?}");
}

fn sources(folder: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(Path::new(SOURCES).join(folder)).unwrap();
    let is_source = |path: &PathBuf| path.extension().is_some_and(|e| e == "c" || e == "cpp");
    files.map(|file| file.unwrap().path()).filter(is_source).collect()
}

fn stem(path: &Path) -> &str {
    path.file_stem().unwrap().to_str().unwrap()
}

struct Program<'a> {
    dir: &'a Dir,
    name: String,
    text: String,
}

impl<'a> Program<'a> {
    fn build(dir: &'a Dir, source: &Path, [c, cpp]: [&str; 2]) -> Program<'a> {
        let text = fs::read_to_string(source).unwrap();
        let program = Program { dir, name: stem(source).into(), text };
        fs::create_dir(dir.path(&program.name)).unwrap();
        let compiler = if source.extension().unwrap() == "c" { c } else { cpp };
        let words = [FDR, "cc", compiler, "-O2", "-g", "-pthread", "-Llib"];
        let words = if program.header("sleds") == "no" { &words[2..] } else { &words[..] };
        let mut command = dir.command(words[0]);
        command.args(&words[1..]).arg(source).args(program.header("flags").split_whitespace());
        run(command.args(["-o", &program.file("program")])).ok();
        program
    }

    fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }

    fn header(&self, key: &str) -> &str {
        let prefix = format!("// {key}: ");
        self.text.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap_or_default()
    }

    fn pairs(&self, key: &str) -> impl Iterator<Item = (&str, &str)> {
        self.header(key).split_whitespace().map(|pair| pair.split_once('=').unwrap())
    }

    fn check(&self, mode: &str, tunables: &str) {
        let what = format!("{} {mode} {tunables}", self.name);
        let mut record = self.dir.command(FDR);
        record.current_dir(self.dir.path(&self.name));
        record.env("LD_LIBRARY_PATH", self.dir.path("lib")).env("GLIBC_TUNABLES", tunables);
        let output = run(record.args([
            "record",
            "--wait-forks",
            "-o",
            "run.fdr",
            "--mode",
            mode,
            "--",
            "./program",
        ]));
        let status = match (output.status.code(), output.status.signal()) {
            (Some(code), _) if code < 128 => code.to_string(),
            (code, signal) => format!("signal {}", signal.or(code.map(|c| c - 128)).unwrap()),
        };
        let expected = (self.header("status"), self.header("stdout"));
        assert_eq!((status.as_str(), output.stdout.trim()), expected, "{what}: {output}");

        let log = self.file("run.fdr");
        let report = self.dir.report(&log);
        for (name, calls) in self.pairs("expect") {
            let calls: u64 = calls.parse().unwrap();
            assert_eq!(report.calls(name), calls, "{what}: calls of {name}");
            if mode == "stream" {
                let recorded =
                    report.functions(name).map(|f| f["recorded_calls"].as_u64().unwrap());
                assert_eq!(recorded.sum::<u64>(), calls, "{what}: records of {name}");
            }
        }
        if mode != "count" && self.pairs("callers").next().is_some() {
            self.check_callers(&log, &what);
        }
        fs::remove_file(self.dir.path(log)).unwrap();
    }

    fn check_callers(&self, log: &str, what: &str) {
        let folded = self.file("folded");
        self.dir.fdr(&["convert", log, "--to", "folded", "-o", &folded]).ok();
        let folded = self.dir.read(&folded);
        for (name, caller) in self.pairs("callers") {
            let callers = folded.lines().filter_map(|line| {
                let mut frames = line.rsplit_once(' ').unwrap().0.rsplit(';');
                (frames.next() == Some(name)).then(|| frames.next().unwrap_or_default())
            });
            assert_eq!(callers.collect::<BTreeSet<_>>(), [caller].into(), "{what}: above {name}");
        }
    }
}
