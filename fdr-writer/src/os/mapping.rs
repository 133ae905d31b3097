//! Mapped memory, seen as atomics because other threads and processes change it.

use std::io;
use std::os::fd::RawFd;
use std::sync::atomic::AtomicU64;

use super::sys;

/// A type that a mapping may hold.
///
/// # Safety
///
/// It must consist of atomics alone, so that any bytes are a value of it and anyone may change them,
/// and be aligned to at most a page.
pub unsafe trait Shared: Sync {}

// SAFETY: it is an atomic.
unsafe impl Shared for AtomicU64 {}

/// Addresses that stay readable and writable for as long as the process lives.
///
/// A thread may be stopped at any instruction of an append, so nobody can know when the last pointer
/// into a recording has gone. [`Mapping::retire`] frees the memory and keeps the addresses.
#[derive(Debug)]
pub struct Mapping {
    start: usize,
    len: usize,
}

impl Mapping {
    /// Maps a file. Only its allocated parts may be touched.
    pub fn file(descriptor: RawFd, len: usize) -> io::Result<Mapping> {
        Self::new(0, len, libc::MAP_SHARED, descriptor)
    }

    /// Maps zeros that forked children share.
    pub fn anonymous(len: usize) -> io::Result<Mapping> {
        Self::new(0, len, libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1)
    }

    /// Maps zeros that are zeros again in a child, however it was forked.
    pub fn wiped_on_fork(len: usize) -> io::Result<Mapping> {
        let mapping = Self::new(0, len, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)?;
        // Before Linux 4.14 this fails, and the handler of `fork` does the wiping.
        mapping.advise(0, len, libc::MADV_WIPEONFORK);
        Ok(mapping)
    }

    fn new(at: usize, len: usize, flags: i32, descriptor: RawFd) -> io::Result<Mapping> {
        let protection = (libc::PROT_READ | libc::PROT_WRITE) as usize;
        let flags = (flags | libc::MAP_NORESERVE) as usize;
        // SAFETY: this takes new addresses, or for `retire` replaces our own with equally valid ones.
        let start = unsafe {
            sys::call(libc::SYS_mmap, [at, len, protection, flags, descriptor as usize, 0])
        }?;
        Ok(Mapping { start, len })
    }

    /// Gives the kernel advice about a range of pages. Advice that is refused costs only time.
    pub fn advise(&self, offset: usize, len: usize, advice: i32) {
        let len = len.min(self.len.saturating_sub(offset));
        // SAFETY: the range is ours, and at worst becomes zeros, which are a value of any `Shared`.
        let _ =
            unsafe { sys::call(libc::SYS_madvise, [self.start + offset, len, advice as usize]) };
    }

    /// Puts zeros in place of the contents, and so lets go of the file and its lock.
    pub fn retire(&self) {
        // If this fails, the old contents stay, which is as safe.
        let _ = Self::new(
            self.start,
            self.len,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED,
            -1,
        );
    }

    /// `count` values from byte `offset`, or none if they do not lie aligned inside the mapping.
    #[inline]
    pub fn slice<T: Shared>(&self, offset: usize, count: usize) -> &'static [T] {
        let end = count.checked_mul(size_of::<T>()).and_then(|bytes| bytes.checked_add(offset));
        if end.is_none_or(|end| end > self.len) || !offset.is_multiple_of(align_of::<T>()) {
            return &[];
        }
        // SAFETY: the range is inside a page-aligned mapping that is never unmapped, and `T` is `Shared`.
        unsafe {
            std::slice::from_raw_parts(
                std::ptr::with_exposed_provenance(self.start + offset),
                count,
            )
        }
    }

    /// The value at byte `offset`.
    #[inline]
    pub fn get<T: Shared>(&self, offset: usize) -> Option<&'static T> {
        self.slice(offset, 1).first()
    }
}

/// Stores `bytes` into `words`, the last padded with zeros. The caller publishes them.
pub fn store_bytes(words: &[AtomicU64], bytes: &[u8]) {
    for (word, chunk) in words.iter().zip(bytes.chunks(8)) {
        word.store(
            u64::from_le_bytes(fdr_core::nul_padded(chunk)),
            std::sync::atomic::Ordering::Relaxed,
        );
    }
}

/// Loads a value from the front of `words`, which the caller knows to be published.
pub fn load<T: zerocopy::FromBytes + zerocopy::IntoBytes>(words: &[AtomicU64]) -> T {
    let mut value = T::new_zeroed();
    load_bytes(words, value.as_mut_bytes());
    value
}

/// Fills `bytes` from the front of `words`.
pub fn load_bytes(words: &[AtomicU64], bytes: &mut [u8]) {
    for (word, chunk) in words.iter().zip(bytes.chunks_mut(8)) {
        let loaded = word.load(std::sync::atomic::Ordering::Relaxed).to_le_bytes();
        chunk.iter_mut().zip(loaded).for_each(|(to, from)| *to = from);
    }
}

/// `words` as plain bytes.
///
/// # Safety
///
/// Nobody may change them while the result lives.
pub unsafe fn frozen(words: &[AtomicU64]) -> &[u8] {
    // SAFETY: the same memory, which the caller says is constant for now.
    unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) }
}
