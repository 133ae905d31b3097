//! The collector's side of `unix:SOCKET`: takes the memfd that a process sends, and saves it as a log.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fdr_writer::Error;
use fdr_writer::interface::live_log::copy::{self, Excerpt};
use fdr_writer::interface::live_log::{
    Backing, Context, Log, Naming, Pattern, ending, save, socket,
};
use rustix::fs::SealFlags;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

/// A log that a process has published.
pub struct CollectedLog {
    log: Log,
    path: PathBuf,
}

/// Nothing if the peer hangs up without a word.
fn receive(stream: &UnixStream) -> io::Result<Option<(Log, Naming)>> {
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    let mut text = [0; 512];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut pieces = [IoSliceMut::new(&mut text)];
    let len =
        rustix::net::recvmsg(stream, &mut pieces, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;
    if len == 0 {
        return Ok(None);
    }
    let sent = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut files)) => files.next(),
        _ => None,
    };
    let sent = sent.ok_or_else(|| io::Error::other("the sender passed no descriptor"))?;
    Ok(Some((attach(&sent)?, socket::sender(&text[..len]))))
}

fn attach(sent: &OwnedFd) -> io::Result<Log> {
    if !rustix::fs::fcntl_get_seals(sent).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)) {
        return Err(io::Error::other("the descriptor is not a memfd sealed against shrinking"));
    }
    // What was sent shares the sender's lock, which must end with the sender.
    let apart = Backing::hold(sent.as_raw_fd())?.open_apart()?;
    Log::attach(apart.as_raw_fd())
}

impl CollectedLog {
    /// Checks the pattern that logs are to be saved at.
    pub fn check(pattern: &Path) -> Result<(), Error> {
        Pattern::parse(pattern.as_os_str()).map(drop)
    }

    /// Takes the log that is being sent on `stream`, unless the peer hangs up without a word.
    pub fn receive(stream: &UnixStream, pattern: &Path) -> Result<Option<CollectedLog>, Error> {
        let pattern = Pattern::parse(pattern.as_os_str())?;
        let received = receive(stream).cannot("receive a log")?;
        Ok(received.map(|(log, sender)| CollectedLog { log, path: pattern.expand(&sender) }))
    }

    /// Whether every process that could write to the log has ended.
    pub fn is_complete(&self) -> bool {
        ending::is_last(&self.log)
    }

    /// Saves the log as it stands, and says where.
    pub fn save(&self) -> Result<&Path, Error> {
        save::to(&self.path, |out| copy::write(&self.log, &Excerpt::default(), out))?;
        Ok(&self.path)
    }
}
