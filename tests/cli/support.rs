//! What the command's tests share: a scratch directory, and child processes with deadlines.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use serde_json::Value;

/// The command under test.
pub const FDR: &str = env!("CARGO_BIN_EXE_fdr");

/// Far longer than any child needs, so that only a hang reaches it.
const DEADLINE: Duration = Duration::from_secs(180);

/// A scratch directory in which commands run. It is removed when dropped.
pub struct Dir(tempfile::TempDir);

impl Dir {
    pub fn new() -> Dir {
        Dir(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file, and the directories above it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// A command that starts in this directory, with `fdr` first in its `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let bin = Path::new(FDR).parent().unwrap().display();
        let mut command = Command::new(program);
        command
            .current_dir(self.0.path())
            .env("PATH", format!("{bin}:{}", std::env::var("PATH").unwrap()))
            .env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"))
            .env_remove("FDR_OPTIONS");
        command
    }

    /// Runs `fdr` with these arguments.
    pub fn fdr(&self, args: &[&str]) -> Output {
        run(self.command(FDR).args(args))
    }

    /// Runs a shell script, which stops at its first failing command.
    pub fn sh(&self, script: &str) -> Output {
        run(self.command("sh").args(["-ec", script]))
    }

    /// Writes `source` to `file` (`app.c`, `app.cpp`) and builds `app` from it with `fdr cc`.
    /// `compiler` is the compiler and its flags, such as `gcc -O2`.
    #[track_caller]
    pub fn compile(&self, compiler: &str, file: &str, source: &str) -> PathBuf {
        let program = self.write(file, source).with_extension("");
        let mut command = self.command(FDR);
        run(command.arg("cc").args(compiler.split_whitespace()).args([file, "-o"]).arg(&program))
            .ok();
        program
    }

    /// The JSON report of a log.
    #[track_caller]
    pub fn report(&self, log: &str) -> Report {
        Report(self.fdr(&["report", log, "--format", "json"]).ok().json())
    }
}

/// Runs a command to its end, with no input. Past the deadline, kills its process group and panics.
#[track_caller]
pub fn run(command: &mut Command) -> Output {
    // Files rather than pipes: a daemon that the child leaves behind may hold them open.
    let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command.stdin(Stdio::null()).process_group(0);
    command.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let group = child.id() as i32;
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(child.wait().unwrap()));
    let Ok(status) = receiver.recv_timeout(DEADLINE) else {
        // SAFETY: kill touches no memory, and the group is the one made above.
        unsafe { libc::kill(-group, libc::SIGKILL) };
        panic!("{command:?} hung\n{}", text(stderr));
    };
    Output { command: format!("{command:?}"), status, stdout: text(stdout), stderr: text(stderr) }
}

fn text(mut file: File) -> String {
    let mut bytes = Vec::new();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// How a command ended and what it printed.
pub struct Output {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts that the command succeeded.
    #[track_caller]
    pub fn ok(self) -> Output {
        assert!(self.status.success(), "{self}");
        self
    }

    /// Asserts that the command failed, with `message` on stderr.
    #[track_caller]
    pub fn fails_with(self, message: &str) -> Output {
        assert!(!self.status.success() && self.stderr.contains(message), "no {message:?}: {self}");
        self
    }

    /// Parses stdout.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}

impl std::fmt::Display for Output {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Output { command, status, stdout, stderr } = self;
        write!(f, "{command}\n{status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

/// The output of `fdr report --format json`, or of `fdr coverage --format json`.
pub struct Report(pub Value);

impl Report {
    /// The rows of the functions called `name`. A C++ name may leave out its parameters.
    pub fn functions<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Value> {
        self.0["functions"].as_array().unwrap().iter().filter(move |function| {
            let rest = function["name"].as_str().unwrap().strip_prefix(name);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
        })
    }

    /// How often the functions called `name` were entered: 0 if there are none.
    pub fn calls(&self, name: &str) -> u64 {
        self.functions(name).map(|function| function["calls"].as_u64().unwrap()).sum()
    }
}
