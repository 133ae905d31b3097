//! An inherited descriptor as the output: `fd:N`.
//!
//! An empty regular file becomes the live log, and so survives a kill.
//! Anything else, such as a pipe or a socket, gets a closed log at each dump.

use std::ffi::OsStr;
use std::os::fd::AsRawFd;

use super::kind::{Opener, Output};
use super::memory;
use super::pattern::Naming;
use crate::config::Config;
use crate::error::{Context, Error, ErrorKind};
use crate::log::Log;
use crate::log::backing::Backing;
use crate::log::copy::{self, Excerpt};
use crate::sys;

pub struct Inherited {
    number: i32,
    /// Checked at each use, so that no log goes to a file that the program has opened in its place.
    backing: Backing,
    is_continuous: bool,
}

impl Inherited {
    pub fn hold(number: &OsStr) -> Result<Inherited, Error> {
        let Some(Ok(number)) = number.to_str().map(str::parse) else {
            let why = format!("fd:{} is not fd: and a number", number.display());
            return Err(Error::new(ErrorKind::Options, why));
        };
        let backing = Backing::hold(number).cannot(format_args!("use descriptor {number}"))?;
        Ok(Inherited { number, backing, is_continuous: false })
    }

    fn is_empty_file(&self) -> bool {
        let metadata = self.backing.open().and_then(|file| file.into_file().metadata());
        metadata.is_ok_and(|file| file.is_file() && file.len() == 0)
    }

    pub fn create_log(
        &mut self,
        config: &Config,
        naming: &Naming,
        opener: Opener,
    ) -> Result<Log, Error> {
        // Opened apart, so that the log's lock ends with its writers and not with whoever passed it.
        if self.is_empty_file()
            && !config.in_memory
            && let Ok(file) = self.backing.open_apart()
        {
            self.is_continuous = true;
            let log = Log::create(Some(file.as_raw_fd()), config)
                .cannot(format_args!("record to descriptor {}", self.number))?;
            log.backing.use_proc_path();
            return Ok(log);
        }
        memory::create(config, naming, opener)
    }
}

impl Output for Inherited {
    fn is_continuous(&self) -> bool {
        self.is_continuous
    }

    fn dump(&self, log: &Log) -> Result<(), Error> {
        if self.is_continuous {
            return Ok(());
        }
        let write = || copy::write(log, &Excerpt::default(), &mut self.backing.open()?.into_file());
        sys::without_io_signals(write)
            .cannot(format_args!("write the log to descriptor {}", self.number))
    }
}
