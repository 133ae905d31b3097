//! Recording, as seen from outside: real programs, real kills, real faults.

mod api;
mod arguments;
mod attach;
mod budget;
mod children;
mod choosing;
mod coarse;
mod control;
mod counts;
mod detours;
mod differential;
mod endings;
mod faults;
mod forks;
mod lines;
mod outputs;
mod patching;
mod pauses;
mod presence;
mod races;
mod sandbox;
mod sleds;
mod snapshots;
mod tail_calls;
mod top;
mod trees;
mod triggers;
mod watching;

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use fdr_core::block::{BlockHeader, BlockKind};
use fdr_core::buffer::{BufferHeader, NewBuffer};
use fdr_core::record::{MetaKind, Record, Records};
use serde_json::Value;
use zerocopy::FromBytes;

use crate::support::{Dir, Output, Report};

/// What every test program starts with.
const PRELUDE: &str = include_str!("prelude.h");

/// A directory with `app` built from `source`.
fn app_by(compiler: &str, source: &str) -> Dir {
    let dir = Dir::new();
    dir.compile(&format!("{compiler} -O2 -pthread"), "app.c", &format!("{PRELUDE}{source}"));
    dir
}

fn app(source: &str) -> Dir {
    app_by("gcc", source)
}

/// The same with no instrumentation, by a compiler with its flags.
fn stock_app(compiler: &str, source: &str) -> Dir {
    let dir = Dir::new();
    dir.write("app.c", format!("{PRELUDE}{source}"));
    let (compiler, flags) = compiler.split_once(' ').unwrap_or((compiler, ""));
    dir.sh(&format!("{compiler} -O2 -pthread app.c -o app {flags}")).ok();
    dir
}

/// For a program that is not linked with libfdr, and may run without it. `set` says whether it failed.
const SWITCH: &str = r#"#include <dlfcn.h>
    INLINE int set(const char *glob, int on) {
      int (*change)(const char *) = dlsym(RTLD_DEFAULT, on ? "fdr_enable" : "fdr_disable");
      return change && change(glob) < 0;
    }
"#;

/// The same as `app`, with `fdr.h` included and libfdr linked.
fn linked_app(source: &str) -> Dir {
    app_by("--libfdr gcc", &format!("#include <fdr.h>\n{source}"))
}

/// Calls `work` as often as its argument says, and prints the count.
const WORKER: &str = "int main(int argc, char **argv) { printf(\"%ld\\n\", repeat(work, argc > 1 ? atol(argv[1]) : 1000)); }";

/// Runs `./app` with and without `fdr record` and its `flags`, and asserts that it does the same.
/// Gives the recorded run.
#[track_caller]
fn same_when_recorded(dir: &Dir, flags: &str) -> Output {
    let plain = dir.sh("exec ./app");
    let recorded = dir.sh(&format!("exec fdr record -q {flags} -- ./app"));
    assert_eq!((plain.status, &plain.stdout), (recorded.status, &recorded.stdout), "{recorded}");
    recorded
}

/// Put before a command, this has it record into `run.fdr` with these options and no `fdr record`.
fn preloaded(options: &str) -> String {
    format!("LD_PRELOAD=$(fdr libs --shared) FDR_OPTIONS='output=run.fdr {options}'")
}

impl Report {
    /// The calls of a function, which must be marked exact.
    #[track_caller]
    fn exact_calls(&self, name: &str) -> u64 {
        assert_eq!(self.of(name, "exact"), true, "{name} in {}", self.0);
        self.number(name, "calls")
    }

    /// The calls of a function that have records: 0 if the report has no row for it.
    fn recorded_calls(&self, name: &str) -> u64 {
        self.functions(name).map(|function| function["recorded_calls"].as_u64().unwrap()).sum()
    }

    /// The calls of a function whose entry and exit are both in the log.
    #[track_caller]
    fn whole_calls(&self, name: &str) -> u64 {
        let broken = ["open_calls", "unwound_calls"].map(|field| self.number(name, field));
        self.number(name, "recorded_calls") - broken.iter().sum::<u64>()
    }

    #[track_caller]
    fn of(&self, name: &str, field: &str) -> Value {
        self.functions(name).next().unwrap_or_else(|| panic!("no {name} in {}", self.0))[field]
            .clone()
    }

    #[track_caller]
    fn number(&self, name: &str, field: &str) -> u64 {
        self.of(name, field)
            .as_u64()
            .unwrap_or_else(|| panic!("no {field} of {name} in {}", self.0))
    }

    /// Why a function was left alone: nothing if it was not.
    fn reason(&self, name: &str) -> &str {
        let mut unpatched = self.0["unpatched"].as_array().unwrap().iter();
        unpatched
            .find(|function| function["name"] == name)
            .map_or("", |own| own["reason"].as_str().unwrap())
    }

    fn total(&self, field: &str) -> u64 {
        self.0[field].as_u64().unwrap()
    }
}

/// A process that is killed when the test ends, however it ends.
struct Background(Child);

impl Background {
    fn start(command: &mut Command) -> Background {
        use std::os::unix::process::CommandExt;
        Background(command.stdin(Stdio::null()).process_group(0).spawn().unwrap())
    }

    fn shell(dir: &Dir, script: &str) -> Background {
        Background::start(
            dir.command("sh")
                .args(["-c", &format!("exec {script} >background.out 2>background.err")]),
        )
    }

    fn signal_group(&self, signal: i32) {
        // SAFETY: takes only numbers, and the group is the one that `start` made.
        unsafe { libc::kill(-(self.0.id() as i32), signal) };
    }

    #[track_caller]
    fn ended(&mut self) -> std::process::ExitStatus {
        until("the process ends", || self.0.try_wait().unwrap())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.signal_group(libc::SIGKILL);
        self.0.wait().unwrap();
    }
}

#[track_caller]
fn until<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[track_caller]
fn until_exists(dir: &Dir, name: &str) {
    until(name, || dir.path(name).exists().then_some(()));
}

fn files(dir: &Dir, name: &str) -> Vec<String> {
    let entries = std::fs::read_dir(dir.path(name)).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// A buffer of a closed log.
struct Buffer {
    start: NewBuffer,
    bytes: Vec<u8>,
}

impl Buffer {
    fn records(&self) -> impl Iterator<Item = Record<'_>> {
        Records::new(&self.bytes[BufferHeader::RECORDS_OFFSET..]).map(Result::unwrap)
    }

    /// The value and payload of each metadata record of a kind.
    fn metadata(&self, kind: MetaKind) -> impl Iterator<Item = (u64, &[u8])> {
        self.records().filter_map(move |record| match record {
            Record::Meta(meta) if meta.kind == kind => Some((meta.value, meta.payload)),
            _ => None,
        })
    }
}

/// The buffers of a closed log, in each thread's order, read without `fdr-reader`.
fn buffers(dir: &Dir, log: &str) -> Vec<Buffer> {
    let file = std::fs::read(dir.path(log)).unwrap();
    let (header, mut rest) = fdr_core::header::Header::ref_from_prefix(&file).unwrap();
    assert_eq!(header.checksum.get(), header.checksum());
    let mut buffers = Vec::new();
    while let Ok((block, _)) = BlockHeader::ref_from_prefix(rest) {
        let bytes = rest.split_off(..block.len.get() as usize).unwrap();
        assert!(block.verifies(&bytes[size_of::<BlockHeader>()..]));
        if block.kind == BlockKind::BUFFER {
            buffers.push(Buffer {
                start: BufferHeader::ref_from_prefix(bytes).unwrap().0.start,
                bytes: bytes.to_vec(),
            });
        }
    }
    buffers.sort_by_key(|buffer| (buffer.start.thread.get(), buffer.start.sequence.get()));
    buffers
}
