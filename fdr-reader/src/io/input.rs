//! The bytes of one file, read by position so that they never stay resident.

use std::fs::{File, Metadata, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use zerocopy::{FromBytes, IntoBytes};

use crate::error::{Error, Result};

enum Bytes {
    File(File),
    /// One of very many files, opened for each read to spare descriptors.
    Reopened,
    Memory(Vec<u8>),
}

/// A file, or bytes that stand for one.
pub(crate) struct Input {
    /// The path that the user knows it by.
    pub path: PathBuf,
    /// Its length when it was last measured.
    pub len: u64,
    bytes: Bytes,
}

impl Input {
    pub fn file(path: PathBuf, file: File) -> Result<Self> {
        let mut input = Input { path, len: 0, bytes: Bytes::File(file) };
        input.measure()?;
        Ok(input)
    }

    pub fn memory(path: PathBuf, bytes: Vec<u8>) -> Self {
        Input { path, len: bytes.len() as u64, bytes: Bytes::Memory(bytes) }
    }

    /// An input of what `fill` writes, kept in a temporary file without a name.
    pub fn spooled(path: PathBuf, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Self> {
        let mut file = tempfile::tempfile().map_err(Error::temporary)?;
        match fill(&mut file) {
            Ok(()) => Self::file(path, file),
            Err(Error::Write(cause)) => Err(Error::temporary(cause)),
            Err(other) => Err(other),
        }
    }

    /// Takes the length anew. A file may grow, but one that has shrunk is an error.
    pub fn measure(&mut self) -> Result<()> {
        if let Bytes::File(file) = &self.bytes {
            let len = file.metadata().map_err(Error::reading(&self.path))?.len();
            if len < self.len {
                return Err(Error::Changed { path: self.path.clone() });
            }
            self.len = len;
        }
        Ok(())
    }

    /// Whether another process holds a lock on the file, or locks do not work there.
    pub fn may_be_locked(&self) -> bool {
        let Bytes::File(file) = &self.bytes else { return false };
        file.try_lock().and_then(|()| file.unlock().map_err(TryLockError::Error)).is_err()
    }

    /// Gives up the descriptor, if the path leads to the same file.
    pub fn close_between_reads(&mut self) {
        let Bytes::File(file) = &self.bytes else { return };
        let identity = |found: Metadata| (found.dev(), found.ino());
        if file.metadata().map(identity).ok() == self.path.metadata().map(identity).ok() {
            self.bytes = Bytes::Reopened;
        }
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        self.read_exact(offset, into).map_err(Error::reading(&self.path))
    }

    fn read_exact(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        match &self.bytes {
            Bytes::File(file) => file.read_exact_at(into, offset),
            Bytes::Reopened => File::open(&self.path)?.read_exact_at(into, offset),
            Bytes::Memory(bytes) => {
                let mut rest = bytes.get(offset as usize..).unwrap_or_default();
                io::Read::read_exact(&mut rest, into)
            }
        }
    }

    /// The `T` at `offset`, with zeros for what lies past the end.
    pub fn padded<T: FromBytes + IntoBytes>(&self, offset: u64) -> Result<T> {
        let mut value = T::new_zeroed();
        let len = self.len.saturating_sub(offset).min(size_of::<T>() as u64) as usize;
        if len > 0 {
            self.read(offset, &mut value.as_mut_bytes()[..len])?;
        }
        Ok(value)
    }
}
