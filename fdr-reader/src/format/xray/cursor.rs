//! Reads a range of an input from front to back, with a bounded amount in memory.

use super::layout::FileHeader;
use crate::error::Result;
use crate::io::Input;

pub(super) struct Cursor<'a> {
    input: &'a Input,
    /// The next byte. It may be set freely, as may `end`.
    pub offset: u64,
    pub end: u64,
    cache: Vec<u8>,
    cache_start: u64,
    read_ahead: usize,
}

impl<'a> Cursor<'a> {
    /// A cursor over all that follows the file's header.
    pub fn new(input: &'a Input, read_ahead: usize) -> Self {
        let offset = size_of::<FileHeader>() as u64;
        Cursor { input, offset, end: input.len, cache: Vec::new(), cache_start: 0, read_ahead }
    }

    pub fn left(&self) -> u64 {
        self.end.saturating_sub(self.offset)
    }

    /// The next `len` bytes, or `None` if the range ends before them.
    #[inline]
    pub fn peek(&mut self, len: usize) -> Result<Option<&[u8]>> {
        self.read_and_skip(len, 0)
    }

    #[inline]
    pub fn take<const N: usize>(&mut self) -> Result<Option<[u8; N]>> {
        let bytes = self.read_and_skip(N, N as u64)?;
        Ok(bytes.and_then(|bytes| bytes.first_chunk().copied()))
    }

    /// As [`Cursor::peek`], and moves `skipped` bytes on if it gives any.
    #[inline]
    pub fn read_and_skip(&mut self, len: usize, skipped: u64) -> Result<Option<&[u8]>> {
        if self.left() < len as u64 {
            return Ok(None);
        }
        let cache_end = self.cache_start + self.cache.len() as u64;
        if self.offset < self.cache_start || self.offset + len as u64 > cache_end {
            let wanted = self.left().min(len.max(self.read_ahead) as u64);
            self.cache.resize(wanted as usize, 0);
            self.input.read(self.offset, &mut self.cache)?;
            self.cache_start = self.offset;
        }
        let start = (self.offset - self.cache_start) as usize;
        self.offset += skipped;
        Ok(Some(&self.cache[start..][..len]))
    }
}
