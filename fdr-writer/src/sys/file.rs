//! Files and descriptors.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};

use rustix::fs::{FallocateFlags, FlockOperation, Mode, OFlags, SeekFrom, Stat};
use rustix::io::{Errno, ReadWriteFlags};
use rustix::path::Arg;

use super::call::call;
use super::mapping::try_store;
use super::process::limit;
use super::signals::without_io_signals;
use crate::arch::PAGE;

/// Makes a call on a descriptor that the program may have closed.
fn call_on<T>(
    number: RawFd,
    work: impl Fn(BorrowedFd<'_>) -> rustix::io::Result<T>,
) -> io::Result<T> {
    if number < 0 {
        return Err(Errno::BADF.into());
    }
    // SAFETY: the borrow lasts for one call that changes no file, and the kernel checks the number.
    call(|| work(unsafe { BorrowedFd::borrow_raw(number) }))
}

/// Which file a descriptor or a path leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId {
    /// The device.
    pub device: u64,
    /// The inode.
    pub inode: u64,
}

impl FileId {
    /// The file behind a descriptor.
    pub fn of(descriptor: RawFd) -> io::Result<FileId> {
        call_on(descriptor, |file| rustix::fs::fstat(file)).map(FileId::from)
    }

    /// The file at a path. Signal-safe for a C string.
    pub fn at(path: impl Arg + Copy) -> io::Result<FileId> {
        call(|| rustix::fs::stat(path)).map(FileId::from)
    }
}

impl From<Stat> for FileId {
    fn from(status: Stat) -> FileId {
        FileId { device: status.st_dev, inode: status.st_ino }
    }
}

/// An open descriptor. Unlike an `OwnedFd`, it is closed without the C library.
#[derive(Debug)]
pub struct Descriptor(RawFd);

impl Descriptor {
    /// Opens a file for reading and writing. Signal-safe for a C string.
    pub fn open(path: impl Arg + Copy) -> io::Result<Descriptor> {
        Self::open_for(path, OFlags::RDWR)
    }

    /// Opens a file for reading.
    pub fn open_to_read(path: impl Arg + Copy) -> io::Result<Descriptor> {
        Self::open_for(path, OFlags::RDONLY)
    }

    /// Opens a file of this directory for reading. Signal-safe.
    pub fn open_inside(&self, name: &std::ffi::CStr) -> io::Result<Descriptor> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        let file = call(|| rustix::fs::openat(self, name, flags, rustix::fs::Mode::empty()))?;
        Ok(Descriptor(std::os::fd::IntoRawFd::into_raw_fd(file)))
    }

    /// Makes a file of mode 0600 that is not there yet, for writing.
    pub fn create(path: impl Arg + Copy) -> io::Result<Descriptor> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = call(|| rustix::fs::open(path, flags, rustix::fs::Mode::from_raw_mode(0o600)))?;
        Ok(Descriptor(std::os::fd::IntoRawFd::into_raw_fd(file)))
    }

    fn open_for(path: impl Arg + Copy, access: OFlags) -> io::Result<Descriptor> {
        let flags = access | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
        call(|| rustix::fs::open(path, flags, Mode::empty())).map(Descriptor::from)
    }

    /// A copy of a descriptor with a high number, so that the program's own get the numbers that they
    /// would get without fdr. It stays under 1024, the size of `select`'s sets, if it can.
    pub fn copy_of(descriptor: RawFd) -> io::Result<Descriptor> {
        let high = limit(libc::RLIMIT_NOFILE as _).min(1024).saturating_sub(24).max(3);
        let copy = |least| call_on(descriptor, |file| rustix::io::fcntl_dupfd_cloexec(file, least));
        copy(high as RawFd).or_else(|_| copy(3)).map(Descriptor::from)
    }

    /// Gives up the duty to close it.
    pub fn leak(self) -> RawFd {
        std::mem::ManuallyDrop::new(self).0
    }

    /// Which file it is, its size and its times.
    pub fn status(&self) -> io::Result<Stat> {
        call(|| rustix::fs::fstat(self))
    }

    /// Takes, changes or drops this open file's `flock`.
    pub fn flock(&self, operation: FlockOperation) -> io::Result<()> {
        call(|| rustix::fs::flock(self, operation))
    }

    /// Gives this range of the file its blocks, so that a store into a mapping of it cannot fault.
    /// The file is mapped at `mapped`.
    pub fn allocate(&self, offset: u64, len: u64, mapped: usize) -> io::Result<()> {
        const FULL: [Errno; 4] = [Errno::NOSPC, Errno::DQUOT, Errno::FBIG, Errno::NOMEM];
        let is_full = |error: &io::Error| FULL.map(Some).contains(&Errno::from_io_error(error));
        without_io_signals(|| match self.fallocate(FallocateFlags::empty(), offset, len) {
            Err(error) if !is_full(&error) => self.allocate_by_writing(offset, len, mapped),
            result => result,
        })
    }

    fn allocate_by_writing(&self, offset: u64, len: u64, mapped: usize) -> io::Result<()> {
        let old_end = self.append_zeros(offset + len)?;
        // What lies before the old end may be a hole, as the tables of a stream do.
        for page in (offset..old_end.min(offset + len)).step_by(PAGE) {
            if let Err(error) = try_store(mapped + page as usize) {
                let is_full = Errno::from_io_error(&error) == Some(Errno::FAULT);
                return Err(if is_full { Errno::NOSPC.into() } else { error });
            }
        }
        Ok(())
    }

    /// Makes the file at least `end` bytes long, and gives the length that it had. It appends, since a
    /// write at an offset could undo what another process has stored there.
    fn append_zeros(&self, end: u64) -> io::Result<u64> {
        static ZEROS: [u8; 1 << 14] = [0; 1 << 14];
        let len = || call(|| rustix::fs::seek(self, SeekFrom::End(0)));
        let old_end = len()?;
        while len()? < end {
            call(|| {
                rustix::io::pwritev2(self, &[IoSlice::new(&ZEROS)], 0, ReadWriteFlags::APPEND)
            })?;
        }
        Ok(old_end)
    }

    /// Calls `fallocate`.
    pub fn fallocate(&self, mode: FallocateFlags, offset: u64, len: u64) -> io::Result<()> {
        call(|| rustix::fs::fallocate(self, mode, offset, len))
    }

    /// Writes all of `pieces` at `offset`.
    pub fn write_at(&self, pieces: &mut [IoSlice<'_>], mut offset: u64) -> io::Result<()> {
        self.write_from(pieces, &mut offset)
    }

    /// The same, moving `offset` past what has been written, also after an error.
    pub fn write_from(&self, mut pieces: &mut [IoSlice<'_>], offset: &mut u64) -> io::Result<()> {
        without_io_signals(|| {
            while pieces.iter().any(|piece| !piece.is_empty()) {
                let written = call(|| rustix::io::pwritev(self, pieces, *offset))?;
                if written == 0 {
                    return Err(Errno::NOSPC.into());
                }
                IoSlice::advance_slices(&mut pieces, written);
                *offset += written as u64;
            }
            Ok(())
        })
    }

    /// Reads to the end. Not signal-safe.
    pub fn read_all(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        loop {
            bytes.reserve(PAGE);
            if call(|| rustix::io::read(self, rustix::buffer::spare_capacity(&mut bytes)))? == 0 {
                return Ok(bytes);
            }
        }
    }

    /// The same open file, for use off the recording path.
    pub fn into_file(self) -> std::fs::File {
        // SAFETY: the descriptor is open, and `leak` hands over the duty to close it.
        unsafe { std::fs::File::from_raw_fd(self.leak()) }
    }
}

impl From<OwnedFd> for Descriptor {
    fn from(file: OwnedFd) -> Descriptor {
        Descriptor(file.into_raw_fd())
    }
}

impl FromRawFd for Descriptor {
    unsafe fn from_raw_fd(number: RawFd) -> Descriptor {
        Descriptor(number)
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open until this is dropped.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

impl AsRawFd for Descriptor {
    fn as_raw_fd(&self) -> RawFd {
        self.0
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        let _ = call(|| {
            // SAFETY: we own the descriptor. Linux frees it whatever `close` says, so there is no retry.
            unsafe { rustix::io::close(self.0) };
            Ok(())
        });
    }
}
