//! Mapped memory.

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use rustix::mm::{self, Advice, MapFlags, MprotectFlags, MremapFlags, ProtFlags};

use super::call::{call, raw};
use crate::append::shared::Shared;
use crate::arch::PAGE;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const SHARED: MapFlags = MapFlags::SHARED.union(MapFlags::NORESERVE);
const PRIVATE: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

fn pointer(address: usize) -> *mut c_void {
    std::ptr::with_exposed_provenance_mut(address)
}

/// Pages that can be read and written, unmapped when dropped.
#[derive(Debug)]
pub struct Mapping {
    start: usize,
    len: usize,
}

impl Mapping {
    /// Maps a file. Only its allocated parts may be touched.
    pub fn file(file: impl AsFd, len: usize) -> io::Result<Mapping> {
        // SAFETY: this takes new addresses.
        let start = call(|| unsafe { mm::mmap(pointer(0), len, READ_WRITE, SHARED, &file, 0) })?;
        Ok(Mapping { start: start.expose_provenance(), len })
    }

    /// Maps zeros that forked children share.
    pub fn anonymous(len: usize) -> io::Result<Mapping> {
        // SAFETY: this takes new addresses.
        let start = call(|| unsafe { mm::mmap_anonymous(pointer(0), len, READ_WRITE, SHARED) })?;
        Ok(Mapping { start: start.expose_provenance(), len })
    }

    /// Maps zeros for this process alone.
    pub fn private(len: usize) -> io::Result<Mapping> {
        map_private(0, len).map(|start| Mapping { start, len })
    }

    /// Maps zeros that are zeros again in a child, however it was forked.
    pub fn wiped_on_fork(len: usize) -> io::Result<Mapping> {
        let mapping = Self::private(len)?;
        // Before Linux 4.14 this fails, and the handler of `fork` does the wiping.
        mapping.advise(0, len, Advice::LinuxWipeOnFork);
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
    pub fn advise(&self, offset: usize, len: usize, advice: Advice) {
        let len = len.min(self.len.saturating_sub(offset));
        // SAFETY: the range is ours, and at worst becomes zeros, which are a value of any `Shared`.
        let _ = call(|| unsafe { mm::madvise(pointer(self.start + offset), len, advice) });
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
        let mut done = self.leak();
        let mut pieces = Vec::new();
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
        // SAFETY: the pages are ours, and every reference into them has borrowed `self`.
        unsafe { unmap(self.addresses()) };
    }
}

/// The bytes of a file that does not change, such as a program's.
pub struct FileBytes(Mapping);

impl FileBytes {
    /// Maps the first `len` bytes, to be read.
    ///
    /// # Safety
    ///
    /// The file must have them, and stay as it is.
    pub unsafe fn map(file: impl AsFd, len: usize) -> io::Result<FileBytes> {
        // SAFETY: this takes new addresses.
        let start =
            call(|| unsafe { mm::mmap(pointer(0), len, ProtFlags::READ, PRIVATE, &file, 0) })?;
        Ok(FileBytes(Mapping { start: start.expose_provenance(), len }))
    }
}

impl std::ops::Deref for FileBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the pages are readable, and `map` was promised that they stay as they are.
        unsafe { std::slice::from_raw_parts(pointer(self.0.start).cast(), self.0.len) }
    }
}

/// Maps zeros at new addresses or, at an address other than zero, in place of our own pages.
///
/// They are listed as write-only, though the CPU reads them all the same. That hides them from a
/// program that tests its memory by overwriting all of it, as Redis does when it crashes.
fn map_private(at: usize, len: usize) -> io::Result<usize> {
    let flags = if at == 0 { PRIVATE } else { PRIVATE | MapFlags::FIXED };
    // SAFETY: this takes new addresses, or replaces our own with equally valid ones.
    let start = call(|| unsafe { mm::mmap_anonymous(pointer(at), len, ProtFlags::WRITE, flags) })?;
    let start = start.expose_provenance();
    // An emulator such as qemu-user takes the protection at its word, in system calls.
    let block_nothing = [libc::SIG_BLOCK as usize, start, 0, 8];
    // SAFETY: the kernel reads zeros, which are the empty set. The pages are ours to protect.
    unsafe {
        if at == 0 && raw(libc::SYS_rt_sigprocmask, block_nothing).is_err() {
            let _ = protect(start..start + len, MprotectFlags::READ | MprotectFlags::WRITE);
        }
    }
    Ok(start)
}

/// # Safety
///
/// Both ranges must be the caller's, and nothing may use the first afterwards.
unsafe fn remap(from: usize, len: usize, to: usize) -> io::Result<()> {
    // SAFETY: the caller's promise.
    call(|| unsafe {
        mm::mremap_fixed(pointer(from), len, len, MremapFlags::MAYMOVE, pointer(to))
    })?;
    Ok(())
}

/// Makes `pages` a second view of the shared mapping at `from`. Signal-safe.
///
/// # Safety
///
/// Whoever uses `pages` must be content with that memory in place of its own.
pub unsafe fn mirror(from: usize, pages: Range<usize>) -> io::Result<()> {
    // SAFETY: the caller's promise. With an old length of zero, the kernel leaves `from` as it is.
    call(|| unsafe {
        mm::mremap_fixed(pointer(from), 0, pages.len(), MremapFlags::MAYMOVE, pointer(pages.start))
    })?;
    Ok(())
}

/// Puts a private copy of `words` in place of `pages`, in one step.
///
/// # Safety
///
/// Whoever uses them must be content with that.
pub unsafe fn replace_with_copy(pages: Range<usize>, words: &[AtomicU64]) -> io::Result<()> {
    let copy = Mapping::private(pages.len())?;
    for (to, from) in copy.slice::<AtomicU64>(0, words.len()).iter().zip(words) {
        // The system call below publishes them.
        to.store(from.load(Relaxed), Relaxed);
    }
    // SAFETY: the caller's promise, and the copy is ours.
    unsafe { remap(copy.start, pages.len(), pages.start) }?;
    copy.leak();
    Ok(())
}

/// Frees pages. If the kernel refuses, they only take up room.
///
/// # Safety
///
/// Nothing may use them again.
pub unsafe fn unmap(pages: Range<usize>) {
    if !pages.is_empty() {
        // SAFETY: the caller's promise.
        let _ = call(|| unsafe { mm::munmap(pointer(pages.start), pages.len()) });
    }
}

/// Sets the protection of the pages that hold `addresses`.
///
/// # Safety
///
/// It must allow all that the program does with those pages.
pub unsafe fn protect(addresses: Range<usize>, protection: MprotectFlags) -> io::Result<()> {
    let start = addresses.start & !(PAGE - 1);
    // SAFETY: the caller's promise.
    call(|| unsafe { mm::mprotect(pointer(start), addresses.end - start, protection) })
}

/// Has the kernel store into the word at `address` what it holds, in one atomic step. That fails with
/// `EFAULT` where a store of our own would end in `SIGSEGV` or `SIGBUS`.
pub fn try_store(address: usize) -> io::Result<()> {
    const OPERATION: usize = (libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG) as usize;
    const OR_WITH_ZERO: usize = (libc::FUTEX_OP_OR as usize) << 28;
    const IF_UNLIKELY: usize = (libc::FUTEX_OP_CMP_EQ as usize) << 24 | 0x7a5;
    // The kernel wakes a waiter here, and one at `address` if that holds an unlikely value.
    let unused = AtomicU32::new(0);
    let arguments =
        [unused.as_ptr() as usize, OPERATION, 0, 0, address & !3, OR_WITH_ZERO | IF_UNLIKELY];
    // SAFETY: the kernel checks the address, which a reference could not be made to, and changes no bit.
    unsafe { raw(libc::SYS_futex, arguments) }.map(drop)
}

/// Stored before a page is replaced, so whoever has read its zeros loads this as set.
static HAS_LOST_PAGES: AtomicBool = AtomicBool::new(false);

/// Puts zeros in place of the page at `address`, which its file no longer backs. For a handler of `SIGBUS`.
///
/// # Safety
///
/// The page must be part of a [`Mapping`].
pub unsafe fn replace_lost_page(address: usize) -> io::Result<()> {
    HAS_LOST_PAGES.store(true, SeqCst);
    map_private(address & !(PAGE - 1), PAGE).map(drop)
}

/// Whether some page has been [replaced](replace_lost_page).
pub fn has_lost_pages() -> bool {
    HAS_LOST_PAGES.load(SeqCst)
}
