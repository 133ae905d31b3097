//! Finds the live log that `fdr top` reads, and attaches if there is none.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Result, bail};
use fdr_reader::Log;
use fdr_supervise::LiveLog;
use fdr_writer::ErrorKind;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

const BUDGET: &str = "2%";
const LOG: &str = "top.fdr";

pub struct Target {
    pub path: PathBuf,
    _attached: Option<Attached>,
}

/// `fdr attach`, which leaves when this is dropped or this process ends.
struct Attached {
    child: Child,
    directory: TempDir,
}

impl Attached {
    fn to(pid: u32) -> Result<Attached> {
        let directory = tempfile::Builder::new().prefix("fdr-top-").tempdir()?;
        let mut command = Command::new(env::current_exe()?);
        command
            .args(["attach", "--quiet", "--budget", BUDGET, &pid.to_string(), "-o"])
            .arg(directory.path().join(LOG));
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(fs::File::create(directory.path().join("messages"))?);
        // SAFETY: it makes one system call, and takes no lock.
        unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGTERM)?)) };
        Ok(Attached { child: command.spawn()?, directory })
    }

    /// Waits until it records, and gives the log.
    fn wait_for_log(&mut self) -> Result<PathBuf> {
        let path = self.directory.path().join(LOG);
        while !Log::open(&path).is_ok_and(|log| !log.functions().is_empty()) {
            if self.child.try_wait()?.is_some() {
                let said = fs::read_to_string(self.directory.path().join("messages"))?;
                bail!("{}", said.trim().trim_start_matches("fdr: ").trim_start_matches("error: "));
            }
            thread::sleep(Duration::from_millis(50));
        }
        Ok(path)
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            _ = kill(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGTERM);
            _ = self.child.wait();
        }
    }
}

impl Target {
    pub fn find(log_or_pid: &Path) -> Result<Target> {
        let Some(pid) = log_or_pid.to_str().and_then(|text| text.parse().ok()) else {
            let live = log_or_pid.with_added_extension("live");
            return Ok(Target {
                path: if live.exists() { live } else { log_or_pid.into() },
                _attached: None,
            });
        };
        match LiveLog::path_of_process(pid) {
            Ok(path) => Ok(Target { path, _attached: None }),
            Err(error) if error.kind() == ErrorKind::NotRecording => {
                let mut attached = Attached::to(pid)?;
                Ok(Target { path: attached.wait_for_log()?, _attached: Some(attached) })
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Saves one in the current directory, and says where.
    pub fn snapshot(&self) -> Result<PathBuf> {
        Ok(LiveLog::open(&self.path)?.snapshot(None, Path::new("top-%t.fdr"))?)
    }
}
