//! The argument by which `fdr snapshot`, `fdr enable` and `fdr disable` name a running recording.

use std::path::PathBuf;

use anyhow::Result;
use fdr_supervise::LiveLog;

#[derive(clap::Args)]
pub struct Target {
    /// The log, or the id of a process that records into it; write ./123 for a file of that name
    #[arg(value_name = "LOG|PID")]
    log_or_pid: PathBuf,
}

impl Target {
    pub fn open(&self) -> Result<LiveLog> {
        Ok(match self.log_or_pid.to_str().and_then(|text| text.parse().ok()) {
            Some(pid) => LiveLog::of_process(pid)?,
            None => LiveLog::open(&self.log_or_pid)?,
        })
    }
}
