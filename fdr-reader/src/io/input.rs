//! The bytes of a log, read by position so that they never stay resident.
//!
//! No file is mapped: if another program truncated it, the next access would raise SIGBUS.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use zerocopy::{FromBytes, IntoBytes};

use crate::{Error, Result};

pub(crate) enum Bytes {
    File(File),
    /// One of very many files, opened for each read to spare descriptors.
    Reopened,
    Memory(Vec<u8>),
}

pub(crate) struct Input {
    /// The path that the user knows it by.
    pub path: PathBuf,
    pub bytes: Bytes,
    pub len: u64,
}

impl Input {
    pub fn file(path: PathBuf, file: File) -> Result<Self> {
        let mut input = Input { path, bytes: Bytes::File(file), len: 0 };
        input.measure().map(|()| input)
    }

    /// Takes the length anew, since a live log grows. Its writers never shorten it.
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

    pub fn memory(path: PathBuf, bytes: Vec<u8>) -> Self {
        Input { path, len: bytes.len() as u64, bytes: Bytes::Memory(bytes) }
    }

    /// A input of what `fill` writes, kept in a temporary file without a name.
    pub fn spooled(path: PathBuf, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Self> {
        let mut file = tempfile::tempfile().map_err(Error::temporary)?;
        fill(&mut file).map_err(|error| match error {
            Error::Write(cause) => Error::temporary(cause),
            other => other,
        })?;
        Self::file(path, file)
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        match &self.bytes {
            Bytes::File(file) => file.read_exact_at(into, offset),
            Bytes::Reopened => File::open(&self.path).and_then(|f| f.read_exact_at(into, offset)),
            Bytes::Memory(bytes) => {
                let mut rest = bytes.get(offset as usize..).unwrap_or_default();
                io::Read::read_exact(&mut rest, into)
            }
        }
        .map_err(Error::reading(&self.path))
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
