//! A collector as the output: `unix:SOCKET`.
//!
//! The recorded process connects, sends its memfd, and hangs up. From then on the collector has the
//! log itself, so it gets every record however the process ends.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::pattern::{Naming, Pattern};
use super::{file, is_last, memory};
use crate::Error;
use crate::config::Config;
use crate::error::Context;
use crate::log::Log;
use crate::log::backing::Backing;
use crate::log::copy::Part;
use crate::sys::sys;

/// A control message that holds one descriptor.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    descriptor: RawFd,
}

const RIGHTS_LEN: usize = size_of::<libc::cmsghdr>() + size_of::<RawFd>();

/// Sends or receives `text` with a descriptor. The text is the process id, a space, and the program.
fn transfer(
    call: libc::c_long,
    socket: RawFd,
    text: &mut [u8],
    descriptor: RawFd,
    flags: i32,
) -> io::Result<(usize, Option<RawFd>)> {
    // SAFETY: zeros are valid in both of these C structures.
    let (mut message, mut rights): (libc::msghdr, Rights) = unsafe { std::mem::zeroed() };
    (rights.header.cmsg_level, rights.header.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
    (rights.header.cmsg_len, rights.descriptor) = (RIGHTS_LEN as _, descriptor);
    let mut piece = libc::iovec { iov_base: text.as_mut_ptr().cast(), iov_len: text.len() };
    (message.msg_iov, message.msg_iovlen) = (&raw mut piece, 1);
    (message.msg_control, message.msg_controllen) = ((&raw mut rights).cast(), RIGHTS_LEN as _);
    // SAFETY: the message points at `text` and `rights`, with their lengths.
    let len =
        unsafe { sys::call(call, [socket as usize, &raw mut message as usize, flags as usize]) }?;
    let has_rights =
        message.msg_controllen >= RIGHTS_LEN as _ && rights.header.cmsg_type == libc::SCM_RIGHTS;
    Ok((len, Some(rights.descriptor).filter(|&descriptor| has_rights && descriptor >= 0)))
}

/// Makes a log in a memfd, hands it to the collector at `socket`, and announces it on stderr.
pub(super) fn publish(socket: &Path, config: &Config, naming: &Naming) -> Result<Log, Error> {
    let doing = format!("reach the collector at {} (`fdr collect` starts one)", socket.display());
    let stream = UnixStream::connect(socket).cannot(&doing)?;
    let log = memory::in_memfd(config, naming).cannot("make a ring in memory")?;
    log.register_process(crate::sys::identity::Owner::this_process());
    let mut text = [format!("{} ", naming.pid).as_bytes(), naming.program.as_bytes()].concat();
    let send = |file: sys::Descriptor| {
        transfer(
            libc::SYS_sendmsg,
            stream.as_raw_fd(),
            &mut text,
            file.as_raw_fd(),
            libc::MSG_NOSIGNAL,
        )
    };
    log.backing.open().and_then(send).cannot(&doing)?;
    let line = format!("{{{{{{dumpfile:fdr:{}}}}}}}\n", memory::name(naming));
    // The collector has the log whether or not anyone reads stderr.
    let _ = sys::without_io_signals(|| io::Write::write_all(&mut io::stderr(), line.as_bytes()));
    Ok(log)
}

/// A log that a process has published, on the collector's side.
pub struct Collector {
    log: Log,
    path: PathBuf,
}

impl Collector {
    /// Checks the pattern that logs are to be saved at.
    pub fn check(pattern: &Path) -> Result<(), Error> {
        Pattern::parse(pattern.as_os_str()).map(drop)
    }

    /// Takes the log that is being sent on `stream`, unless the peer hangs up without a word.
    pub fn receive(stream: &UnixStream, pattern: &Path) -> Result<Option<Collector>, Error> {
        let pattern = Pattern::parse(pattern.as_os_str())?;
        let receive = || {
            stream.set_read_timeout(Some(Duration::from_secs(10)))?;
            let mut text = [0; 512];
            let (len, descriptor) = transfer(
                libc::SYS_recvmsg,
                stream.as_raw_fd(),
                &mut text,
                -1,
                libc::MSG_CMSG_CLOEXEC,
            )?;
            if len == 0 {
                return Ok(None);
            }
            // SAFETY: the kernel has just given us this descriptor.
            let sent = descriptor.map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) });
            let sent = sent.ok_or_else(|| io::Error::other("the sender passed no descriptor"))?;
            // SAFETY: takes only numbers.
            let seals = unsafe {
                sys::call(libc::SYS_fcntl, [sent.as_raw_fd() as usize, libc::F_GET_SEALS as usize])
            };
            if !seals.is_ok_and(|seals| seals & libc::F_SEAL_SHRINK as usize != 0) {
                return Err(io::Error::other(
                    "the descriptor is not a memfd sealed against shrinking",
                ));
            }
            // What was sent shares the sender's lock, which must end with the sender.
            let log = Log::attach(Backing::hold(sent.as_raw_fd())?.open_apart()?.as_raw_fd())?;
            let text = String::from_utf8_lossy(&text[..len]);
            let (pid, program) = text.split_once(' ').unwrap_or_default();
            Ok(Some(Collector {
                log,
                path: pattern.expand(&Naming::new(pid.parse().unwrap_or(0), program.as_ref())),
            }))
        };
        receive().cannot("receive a log")
    }

    /// Whether every process that could write to the log has ended.
    pub fn is_complete(&self) -> bool {
        is_last(&self.log)
    }

    /// Saves the log as it stands, and says where.
    pub fn save(&self) -> Result<&Path, Error> {
        file::save(&self.path, |out| self.log.write(&Part::default(), out)).map(|()| &*self.path)
    }
}
