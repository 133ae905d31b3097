//! An inherited descriptor as the output: `fd:N`.
//!
//! An empty regular file becomes the live log, and so survives a kill.
//! Anything else, such as a pipe or a socket, gets a closed log at each dump.

use std::ffi::OsStr;
use std::os::fd::AsRawFd;

use super::pattern::Naming;
use super::{Opener, Sink, memory};
use crate::config::Config;
use crate::error::Context;
use crate::log::Log;
use crate::log::backing::Backing;
use crate::log::copy::Part;
use crate::sys::sys;
use crate::{Error, ErrorKind};

pub struct Descriptor {
    number: i32,
    /// Checked at each use, so that no log goes to a file that the program has opened in its place.
    backing: Backing,
    is_continuous: bool,
}

impl Descriptor {
    pub fn hold(number: &OsStr) -> Result<Descriptor, Error> {
        let parsed = number.to_str().and_then(|number| number.parse().ok());
        let number = parsed.ok_or_else(|| {
            Error::new(
                ErrorKind::Options,
                format!("fd:{} is not fd: and a number", number.display()),
            )
        })?;
        let backing = Backing::hold(number).cannot(format_args!("use descriptor {number}"))?;
        Ok(Descriptor { number, backing, is_continuous: false })
    }

    pub fn open(
        mut self,
        config: &Config,
        naming: &Naming,
        opener: Opener,
    ) -> Result<(Log, Descriptor), Error> {
        // Opened apart, so that the log's lock ends with its writers and not with whoever passed it.
        let is_empty_file = self
            .backing
            .open()
            .and_then(|file| file.into_file().metadata())
            .is_ok_and(|file| file.is_file() && file.len() == 0);
        let log = match (is_empty_file && !config.in_memory).then(|| self.backing.open_apart()) {
            Some(Ok(file)) => {
                self.is_continuous = true;
                let log = Log::create(Some(file.as_raw_fd()), config)
                    .cannot(format_args!("record to descriptor {}", self.number))?;
                log.backing.use_proc_path();
                log
            }
            _ => memory::create(config, naming, opener)?,
        };
        Ok((log, self))
    }
}

impl Sink for Descriptor {
    fn is_continuous(&self) -> bool {
        self.is_continuous
    }

    fn dump(&self, log: &Log) -> Result<(), Error> {
        let write = || log.write(&Part::default(), &mut self.backing.open()?.into_file());
        let written = if self.is_continuous { Ok(()) } else { sys::without_io_signals(write) };
        written.cannot(format_args!("write the log to descriptor {}", self.number))
    }
}
