//! Mapped memory, seen as atomics because other threads and processes change it.

use std::io;
use std::ops::Range;
use std::os::fd::RawFd;
use std::sync::atomic::AtomicU64;

use super::sys;

/// The size of a page.
pub const PAGE: usize = 4096;
const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// A type that a mapping may hold.
///
/// # Safety
///
/// It must consist of atomics alone, so that any bytes are a value of it and anyone may change them,
/// and be aligned to at most a page.
pub unsafe trait Shared: Sync {}

// SAFETY: it is an atomic.
unsafe impl Shared for AtomicU64 {}

/// Pages that can be read and written, unmapped when dropped.
#[derive(Debug)]
pub struct Mapping {
    start: usize,
    len: usize,
}

impl Mapping {
    /// Maps a file. Only its allocated parts may be touched.
    pub fn file(descriptor: RawFd, len: usize) -> io::Result<Mapping> {
        map(0, len, READ_WRITE, libc::MAP_SHARED, descriptor).map(|start| Mapping { start, len })
    }

    /// Maps zeros that forked children share.
    pub fn anonymous(len: usize) -> io::Result<Mapping> {
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
        map(0, len, READ_WRITE, flags, -1).map(|start| Mapping { start, len })
    }

    /// Maps zeros for this process alone.
    pub fn private(len: usize) -> io::Result<Mapping> {
        map_private(0, len).map(|start| Mapping { start, len })
    }

    /// Maps zeros that are zeros again in a child, however it was forked.
    pub fn wiped_on_fork(len: usize) -> io::Result<Mapping> {
        let mapping = Self::private(len)?;
        // Before Linux 4.14 this fails, and the handler of `fork` does the wiping.
        mapping.advise(0, len, libc::MADV_WIPEONFORK);
        Ok(mapping)
    }

    /// Its addresses.
    pub fn addresses(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    /// Gives up the duty to unmap it, and gives its start.
    pub fn leak(self) -> usize {
        std::mem::ManuallyDrop::new(self).start
    }

    /// Gives the kernel advice about a range of pages. Advice that is refused costs only time.
    pub fn advise(&self, offset: usize, len: usize, advice: i32) {
        let len = len.min(self.len.saturating_sub(offset));
        // SAFETY: the range is ours, and at worst becomes zeros, which are a value of any `Shared`.
        let _ =
            unsafe { sys::call(libc::SYS_madvise, [self.start + offset, len, advice as usize]) };
    }

    /// Puts zeros in place of the contents, and so lets go of the file and its lock. The addresses
    /// stay, for threads that were stopped in the middle of an append.
    pub fn retire(&self) {
        // If this fails, the old contents stay, which is as safe.
        let _ = map_private(self.start, self.len);
    }

    /// Unmaps all but the pages that hold the addresses in `kept`.
    pub fn keep(self, mut kept: Vec<Range<usize>>) -> Vec<Mapping> {
        let end = self.addresses().end;
        let (mut done, mut pieces) = (self.leak(), Vec::new());
        kept.sort_unstable_by_key(|range| range.start);
        for range in kept {
            let start = (range.start & !(PAGE - 1)).clamp(done, end);
            let stop = range.end.next_multiple_of(PAGE).clamp(start, end);
            drop(Mapping { start: done, len: start - done });
            pieces.push(Mapping { start, len: stop - start });
            done = stop;
        }
        drop(Mapping { start: done, len: end - done });
        pieces
    }

    /// Moves some pages elsewhere and leaves private zeros in their place, until [`put_back`]. Gives
    /// the address that they have meanwhile. Signal-safe.
    ///
    /// # Safety
    ///
    /// The process must have one thread, with signals blocked.
    ///
    /// [`put_back`]: Self::put_back
    pub unsafe fn set_aside(&self, offset: usize, len: usize) -> io::Result<usize> {
        let aside = Mapping::private(len)?;
        // SAFETY: both ranges are ours, and nobody can look while the first is unmapped.
        unsafe { remap(self.start + offset, len, aside.start) }?;
        if let Err(error) = map_private(self.start + offset, len) {
            // SAFETY: as above.
            unsafe { self.put_back(offset, len, aside.leak()) };
            return Err(error);
        }
        Ok(aside.leak())
    }

    /// Undoes [`set_aside`](Self::set_aside). Signal-safe.
    ///
    /// # Safety
    ///
    /// The arguments must be those of that call and its result, given here once.
    pub unsafe fn put_back(&self, offset: usize, len: usize, aside: usize) {
        // SAFETY: the caller's promise. The kernel has just done the same move the other way.
        let _ = unsafe { remap(aside, len, self.start + offset) };
    }

    /// `count` values from byte `offset`, or none if they do not lie aligned inside the mapping.
    #[inline]
    pub fn slice<T: Shared>(&self, offset: usize, count: usize) -> &[T] {
        let end = count.checked_mul(size_of::<T>()).and_then(|bytes| bytes.checked_add(offset));
        if end.is_none_or(|end| end > self.len) || !offset.is_multiple_of(align_of::<T>()) {
            return &[];
        }
        // SAFETY: the range is inside a page-aligned mapping that `self` keeps, and `T` is `Shared`.
        unsafe {
            std::slice::from_raw_parts(
                std::ptr::with_exposed_provenance(self.start + offset),
                count,
            )
        }
    }

    /// The value at byte `offset`.
    #[inline]
    pub fn get<T: Shared>(&self, offset: usize) -> Option<&T> {
        self.slice(offset, 1).first()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: the pages are ours, and every reference into them has borrowed `self`. If they
            // stay, they only take up room.
            let _ = unsafe { sys::call(libc::SYS_munmap, [self.start, self.len]) };
        }
    }
}

/// Maps new pages or, at an address other than zero, replaces our own.
fn map(at: usize, len: usize, protection: i32, flags: i32, descriptor: RawFd) -> io::Result<usize> {
    let flags = flags | libc::MAP_NORESERVE | if at == 0 { 0 } else { libc::MAP_FIXED };
    let arguments = [at, len, protection as usize, flags as usize, descriptor as usize, 0];
    // SAFETY: this takes new addresses, or replaces our own with equally valid ones.
    unsafe { sys::call(libc::SYS_mmap, arguments) }
}

/// The pages are listed as write-only, though the CPU reads them all the same. That hides them from a
/// program that tests its memory by overwriting all of it, as Redis does when it crashes.
fn map_private(at: usize, len: usize) -> io::Result<usize> {
    let start = map(at, len, libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)?;
    // An emulator such as qemu-user takes the protection at its word, in system calls.
    let block_nothing = [libc::SIG_BLOCK as usize, start, 0, 8];
    // SAFETY: the kernel reads zeros, which are the empty set. The pages are ours to protect.
    unsafe {
        if at == 0 && sys::call(libc::SYS_rt_sigprocmask, block_nothing).is_err() {
            let _ = sys::call(libc::SYS_mprotect, [start, len, READ_WRITE as usize]);
        }
    }
    Ok(start)
}

/// # Safety
///
/// Both ranges must be the caller's, and nothing may use the first afterwards.
unsafe fn remap(from: usize, len: usize, to: usize) -> io::Result<usize> {
    let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as usize;
    // SAFETY: the caller's promise.
    unsafe { sys::call(libc::SYS_mremap, [from, len, len, flags, to]) }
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
