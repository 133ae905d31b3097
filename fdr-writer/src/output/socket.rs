//! A collector as the output: `unix:SOCKET`.
//!
//! The recorded process connects, sends its memfd with its id, a space and its program, and hangs up. From
//! then on the collector has the log itself, so it gets every record however the process ends.

use std::io::{self, IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use super::memory;
use super::pattern::Naming;
use crate::config::Config;
use crate::error::{Context, Error};
use crate::log::Log;
use crate::sys;
use crate::sys::identity::Owner;

fn send(stream: &UnixStream, log: &Log, naming: &Naming) -> io::Result<()> {
    let text = [format!("{} ", naming.pid).as_bytes(), naming.program.as_bytes()].concat();
    let file = log.backing.open()?;
    let files = [file.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    let pieces = [IoSlice::new(&text)];
    sys::call(|| rustix::net::sendmsg(stream, &pieces, &mut control, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// Who has sent a log with this text.
pub fn sender(text: &[u8]) -> Naming {
    let text = String::from_utf8_lossy(text);
    let (pid, program) = text.split_once(' ').unwrap_or_default();
    Naming::new(pid.parse().unwrap_or(0), program.as_ref())
}

/// Makes a log in a memfd, hands it to the collector at `socket`, and announces it on stderr.
pub(super) fn publish(socket: &Path, config: &Config, naming: &Naming) -> Result<Log, Error> {
    let doing = format!("reach the collector at {} (`fdr collect` starts one)", socket.display());
    let stream = UnixStream::connect(socket).cannot(&doing)?;
    let log = memory::in_memfd(config, naming).cannot("make a ring in memory")?;
    log.seats().register_process(Owner::this_process());
    send(&stream, &log, naming).cannot(&doing)?;
    let line = ["{{{dumpfile:fdr:", &memory::name(naming), "}}}\n"].concat();
    // The collector has the log whether or not anyone reads stderr.
    let _ = sys::without_io_signals(|| io::stderr().write_all(line.as_bytes()));
    Ok(log)
}
