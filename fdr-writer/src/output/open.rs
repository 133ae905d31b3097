//! Chooses the kind of output that the option `output` names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::descriptor::Inherited;
use super::file::{self, File};
use super::kind::{Opened, Opener, Output};
use super::pattern::{Naming, Pattern};
use super::{memory, socket};
use crate::config::Config;
use crate::error::{Error, ErrorKind};
use crate::log::Log;

enum Named<'a> {
    Descriptor(&'a OsStr),
    Socket(&'a Path),
    File(Pattern),
}

fn parse(output: &OsStr) -> Result<Named<'_>, Error> {
    let after = |prefix: &[u8]| output.as_bytes().strip_prefix(prefix).map(OsStr::from_bytes);
    if let Some(number) = after(b"fd:") {
        Ok(Named::Descriptor(number))
    } else if let Some(socket) = after(b"unix:") {
        Ok(Named::Socket(socket.as_ref()))
    } else {
        Pattern::parse(output).map(Named::File)
    }
}

/// Makes the live log that `config` asks for.
pub fn open(config: &Config, naming: &Naming, opener: Opener) -> Result<Opened, Error> {
    let alone = |log, output| Ok(Opened { log, output, joined: false, is_per_process: false });
    let Some(output) = &config.output else {
        return alone(memory::create(config, naming, opener)?, None);
    };
    match parse(output.as_ref())? {
        Named::Descriptor(number) => {
            let mut output = Inherited::hold(number)?;
            let log = output.create_log(config, naming, opener)?;
            alone(log, Some(Box::new(output)))
        }
        Named::Socket(path) => {
            alone(socket::publish(path, config, naming)?, Some(Box::new(Elsewhere(None))))
        }
        Named::File(pattern) => file::open(pattern, config, naming, opener),
    }
}

/// The output as a process under a supervisor has it: that does all the writing.
pub fn supervised(log: &Log) -> Box<dyn Output> {
    let path = log.backing.path().filter(|path| !path.starts_with("/proc"));
    Box::new(Elsewhere(path.map(Path::to_owned)))
}

/// An output that another process takes care of, at this path if it has one.
struct Elsewhere(Option<PathBuf>);

impl Output for Elsewhere {
    fn is_continuous(&self) -> bool {
        true
    }

    fn path(&self) -> Option<PathBuf> {
        self.0.clone()
    }

    fn dump(&self, _: &Log) -> Result<(), Error> {
        Ok(())
    }
}

/// An output for the dumps of a recording that is already running.
pub fn for_dumps(output: &OsStr, naming: &Naming) -> Result<Box<dyn Output>, Error> {
    match parse(output)? {
        Named::Descriptor(number) => Ok(Box::new(Inherited::hold(number)?)),
        Named::File(pattern) if !pattern.is_continuous() => {
            Ok(Box::new(File::for_dumps(pattern, naming)))
        }
        _ => Err(Error::new(
            ErrorKind::Options,
            format!("{output:?} is continuous, which a recording can be only from its start"),
        )),
    }
}
