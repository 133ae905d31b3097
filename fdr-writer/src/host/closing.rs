//! Closes a handle: writes what is left to write, and lets go of the log. It runs without the host's lock.

use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::handles::OpenHandle;
use crate::error::Error;
use crate::log::functions::Demangle;
use crate::log::{Log, unmatched};
use crate::output::{Output, ending};
use crate::session::Session;
use crate::sys::{self, wait};

/// The caller keeps the session from being freed meanwhile.
pub fn close(open: OpenHandle, demangle: Demangle) -> Result<(), Error> {
    let session = open.session;
    let is_due = open.is_continuous() || !open.is_flushed;
    let output = if is_due { open.output.as_deref() } else { None };
    let Some(ownership) = open.ownership else {
        return output.map_or(Ok(()), |output| output.dump(&session.log));
    };
    if let Some(ticker) = ownership.ticker {
        ticker.finish();
    }
    if let Some(service) = ownership.service {
        service.finish();
    }
    session.wait_for_changes();
    // The session's own mapping holds a lock that children share, so only another can tell who is last.
    let apart = session.log.backing.open_apart().and_then(|file| Log::attach(file.as_raw_fd()));
    drop(ownership.reserve);
    let is_creator = ownership.creator == Some(sys::pid());
    let closing = Closing { session, output, is_creator, demangle };
    match apart {
        Ok(log) => closing.through(&log),
        Err(_) => closing.through_own_mapping(),
    }
}

struct Closing<'a> {
    session: &'a Session,
    /// If it still has to be written.
    output: Option<&'a dyn Output>,
    is_creator: bool,
    demangle: Demangle,
}

impl Closing<'_> {
    /// Closes the log if no other process records into it. A log in memory is also written by its
    /// creator while children go on, since the last of them may never say goodbye.
    fn through(self, log: &Log) -> Result<(), Error> {
        if let Some(path) = self.session.log.backing.path() {
            log.backing.set_path(path);
        }
        self.session.retire();
        let mut is_last = ending::is_last(log);
        while !is_last && self.is_creator && self.session.config.wait_forks {
            wait::sleep(Duration::from_millis(5));
            is_last = ending::is_last(log);
        }
        if is_last {
            self.add_last_notices(log);
            return ending::finish(log, self.output);
        }
        log.notices().print();
        match self.output {
            Some(output) if self.is_creator && log.backing.live_file().is_none() => {
                output.dump(log)
            }
            _ => Ok(()),
        }
    }

    /// Where the log has no file, or the process no room for a second mapping.
    fn through_own_mapping(self) -> Result<(), Error> {
        let log = &self.session.log;
        self.add_last_notices(log);
        let written = match self.output {
            _ if self.session.is_alone() => ending::finish(log, self.output),
            Some(output) if self.is_creator || output.path().is_some() => output.dump(log),
            _ => Ok(()),
        };
        self.session.retire();
        written
    }

    fn add_last_notices(&self, log: &Log) {
        log.mailbox().count_skipped(log.mailbox().take().len());
        if let skipped @ 1.. = log.totals().skipped_triggers.load(Relaxed) {
            log.notices().add(format_args!("{skipped} triggers got no snapshot"));
        }
        unmatched::notice(log, &self.session.config, self.demangle);
        log.notices().print();
    }
}
