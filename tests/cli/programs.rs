//! Records each program in tests/programs, and checks the run and the log against its header:
//!
//! ```text
//! // expect: NAME=CALLS ...             over the whole process tree
//! // stdout: LINE
//! // status: N, or: signal N
//! // flags: ...                         optional, for the compiler
//! // callers: NAME=ITS_ONLY_CALLER ...  optional
//! // sleds: no                          optional, to build without `fdr cc`
//! // libfdr: shared                     optional, for what libfdr.a cannot do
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

use crate::support::{Dir, FDR, Output, run};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");

/// How a program is recorded.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    /// By `fdr record`.
    Supervised,
    /// The same, without restartable sequences.
    WithoutRseq,
    /// By `FDR_OPTIONS`, with libfdr.so preloaded.
    Preloaded,
    /// By `FDR_OPTIONS`, with libfdr.a linked in.
    Linked,
    /// By `fdr record --patch`, with nothing instrumented.
    Patched,
}

const EVERY_MODE: [(&str, Way); 3] =
    [("ring", Way::Supervised), ("stream", Way::Supervised), ("count", Way::Supervised)];

#[test]
fn built_by_clang() {
    check_all(["clang", "clang++"], &[&EVERY_MODE[..], &[("stream", Way::Preloaded)]].concat());
}

#[test]
fn built_by_gcc() {
    check_all(["gcc", "g++"], &[&EVERY_MODE[..], &[("ring", Way::WithoutRseq)]].concat());
}

#[test]
fn with_the_static_library() {
    check_all(["gcc", "g++"], &[("ring", Way::Linked)]);
}

#[test]
fn patched() {
    check_all(["gcc", "g++"], &[("stream", Way::Patched), ("count", Way::Patched)]);
    check_all(["clang", "clang++"], &[("ring", Way::Patched)]);
}

/// `runs` holds the mode and the way of each recording.
fn check_all(compilers: [&str; 2], runs: &[(&str, Way)]) {
    let built_for = runs[0].1;
    let wrapper = if built_for == Way::Patched { "" } else { "fdr cc" };
    let dir = Dir::new();
    for folder in ["lib", "plugins"] {
        fs::create_dir(dir.path(folder)).unwrap();
        for source in sources(folder) {
            let library = format!("{folder}/lib{}.so", stem(&source));
            let (compiler, source) = (compilers[0], source.display());
            dir.sh(&format!("{wrapper} {compiler} -O2 -fPIC -shared '{source}' -o {library}")).ok();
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
            let program = Program::build(&dir, &source, compilers, built_for);
            for &(mode, way) in runs {
                if panic::catch_unwind(AssertUnwindSafe(|| program.check(mode, way))).is_err() {
                    failed.lock().unwrap().push(format!("{} {mode} {way:?}", program.name));
                }
            }
        }
    };
    // Some of the programs mostly sleep, so this is more than the cores of a small machine.
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(work);
        }
    });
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
    fn build(dir: &'a Dir, source: &Path, [c, cpp]: [&str; 2], way: Way) -> Program<'a> {
        let text = fs::read_to_string(source).unwrap();
        let program = Program { dir, name: stem(source).into(), text };
        fs::create_dir(dir.path(&program.name)).unwrap();
        let compiler = if source.extension().unwrap() == "c" { c } else { cpp };
        let mut command = dir.command(FDR);
        if program.header("sleds") == "no" || way == Way::Patched {
            command = dir.command(compiler);
        } else if way == Way::Linked && program.can_link() {
            command.args(["cc", "--libfdr=static", compiler]);
        } else {
            command.args(["cc", compiler]);
        }
        command.args(["-O2", "-g", "-pthread", "-Llib"]).arg(source);
        command.args(program.header("flags").split_whitespace());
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

    fn can_link(&self) -> bool {
        self.header("sleds") != "no" && self.header("libfdr") != "shared"
    }

    fn record(&self, mode: &str, way: Way) -> Output {
        let patch = if way == Way::Patched {
            "--patch --patch=\"$LD_LIBRARY_PATH/*\" --patch='*/plugins/*'"
        } else {
            ""
        };
        let supervised =
            format!("exec fdr record --wait-forks -o run.fdr --mode {mode} {patch} ./program");
        let alone = format!(
            "FDR_OPTIONS=\"mode={mode} output=$PWD/run%c.fdr\" ./program; status=$?
             fdr wait run.fdr; exit $status"
        );
        let script = match way {
            Way::Supervised | Way::Patched => supervised,
            Way::WithoutRseq => format!("GLIBC_TUNABLES=glibc.pthread.rseq=0 {supervised}"),
            Way::Linked if self.can_link() => alone,
            Way::Linked | Way::Preloaded => format!("LD_PRELOAD=$(fdr libs --shared) {alone}"),
        };
        let mut command = self.dir.command("sh");
        command.current_dir(self.dir.path(&self.name)).env("LD_LIBRARY_PATH", self.dir.path("lib"));
        run(command.args(["-c", &script]))
    }

    fn check(&self, mode: &str, way: Way) {
        let what = format!("{} {mode} {way:?}", self.name);
        let output = self.record(mode, way);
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
            if way == Way::Patched && self.header("sleds") == "no" && calls == 0 {
                continue;
            }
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
