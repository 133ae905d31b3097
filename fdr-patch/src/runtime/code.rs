//! Linux's part in changing code that other threads are running. What does not allocate is signal-safe.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use fdr_writer::__internal::loaded::{Loaded, Segment};
use fdr_writer::__internal::sys;

pub const PAGE: usize = 4096;

/// Sets the protection of the pages that hold `addresses`.
///
/// # Safety
///
/// It must allow all that the program does with those pages.
pub unsafe fn protect(addresses: Range<usize>, protection: i32) -> io::Result<()> {
    let start = addresses.start & !(PAGE - 1);
    // SAFETY: the caller's promise.
    unsafe { sys::call(libc::SYS_mprotect, [start, addresses.end - start, protection as usize]) }
        .map(drop)
}

/// The pages of an object's code, for making some of them writable and then putting them back as they
/// were. A page that the program itself has made writable is left as it is.
pub struct Pages {
    start: usize,
    /// What the loader gave each page, or zero if it is not code, and whether it is open now.
    pages: Vec<Cell<Page>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Page {
    protection: u8,
    is_open: bool,
}

impl Pages {
    /// For the part of `loaded` that `code` spans.
    pub fn new(loaded: &Loaded, code: &Range<usize>) -> Pages {
        let start = code.start & !(PAGE - 1);
        let page = |address: usize| {
            let overlaps = |segment: &&Segment| {
                segment.addresses.start < address + PAGE && address < segment.addresses.end
            };
            let is_code = |segment: &&Segment| segment.protection & libc::PROT_EXEC != 0;
            let segment = loaded.segments.iter().filter(is_code).find(overlaps);
            let protection = segment.map_or(0, |segment| segment.protection as u8);
            Cell::new(Page { protection, is_open: false })
        };
        Pages { start, pages: (start..code.end).step_by(PAGE).map(page).collect() }
    }

    /// Makes the pages of `places` writable until [`close`](Self::close), which must follow in any case.
    pub fn open(&self, places: impl Iterator<Item = Range<usize>>) -> io::Result<()> {
        /// Each run costs two calls, and may stay a mapping of its own, of which a process has 65,530.
        const MOST_RUNS: usize = 32;
        let (mut first, mut last, mut latest) = (usize::MAX, 0, usize::MAX);
        for address in places.flat_map(|place| [place.start, place.end - 1]) {
            let index = address.wrapping_sub(self.start) / PAGE;
            if index != latest {
                self.want(index)?;
                (first, last, latest) = (first.min(index), last.max(index), index);
            }
        }
        if self.open_runs().count() > MOST_RUNS {
            for index in first..last {
                self.want(index)?;
            }
        }
        for (run, protection) in self.open_runs() {
            // SAFETY: the pages keep what the loader allowed.
            unsafe { protect(run, protection | libc::PROT_WRITE) }?;
        }
        Ok(())
    }

    fn want(&self, index: usize) -> io::Result<()> {
        let page = self.pages.get(index).ok_or(io::ErrorKind::InvalidInput)?;
        let Page { protection, is_open } = page.get();
        if protection != 0 && !is_open && sys::try_store(self.start + index * PAGE).is_err() {
            page.set(Page { protection, is_open: true });
        }
        Ok(())
    }

    pub fn close(&self) {
        for (run, protection) in self.open_runs() {
            // SAFETY: the pages were not writable before. If they stay so, they still run.
            let _ = unsafe { protect(run, protection) };
        }
        for page in &self.pages {
            page.set(Page { is_open: false, ..page.get() });
        }
    }

    fn open_runs(&self) -> impl Iterator<Item = (Range<usize>, i32)> {
        let mut end = self.start;
        self.pages.chunk_by(PartialEq::eq).filter_map(move |run| {
            let (start, page) = (end, run.first()?.get());
            end += run.len() * PAGE;
            page.is_open.then_some((start..end, page.protection.into()))
        })
    }
}

/// Whether a 32-bit jump leads from any of `pages` to any of `code`, and back.
pub fn reaches(pages: &Range<usize>, code: &Range<usize>) -> bool {
    pages.end.max(code.end) - pages.start.min(code.start) < i32::MAX as usize
}

/// Maps `len` writable bytes that [reach](reaches) `code`.
pub fn map_near(code: &Range<usize>, len: usize) -> io::Result<usize> {
    // Wherever the kernel likes, which suits libraries. Then below the code, since above an
    // executable its heap grows. Then above.
    let steps = (0..31).flat_map(|power| [2, 3].map(|factor| factor << power >> 1));
    let steps = steps.filter(|&step| step >= PAGE);
    let below = steps.clone().filter_map(|step| code.start.checked_sub(step + len - PAGE));
    let above = steps.rev().map(|step| code.end + step);
    let protection = (libc::PROT_READ | libc::PROT_WRITE) as usize;
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as usize;
    for hint in std::iter::once(0).chain(below).chain(above) {
        let arguments = [hint & !(PAGE - 1), len, protection, flags, usize::MAX, 0];
        // SAFETY: without MAP_FIXED the kernel replaces nothing.
        let start = unsafe { sys::call(libc::SYS_mmap, arguments) }?;
        if reaches(&(start..start + len), code) {
            return Ok(start);
        }
        // SAFETY: the pages are ours and unused.
        unsafe { unmap(start..start + len) };
    }
    Err(io::ErrorKind::AddrNotAvailable.into())
}

/// Frees pages. If the kernel refuses, they only take up room.
///
/// # Safety
///
/// Nothing may use them again.
pub unsafe fn unmap(pages: Range<usize>) {
    // SAFETY: the caller's promise.
    let _ = unsafe { sys::call(libc::SYS_munmap, [pages.start, pages.len()]) };
}

/// False if the kernel says that `address` is unmapped, or holds something other than `bytes`.
pub fn may_hold(address: usize, bytes: &[u8; 16]) -> bool {
    let mut found = [0_u8; 16];
    let (to, from) = ([found.as_mut_ptr() as usize, found.len()], [address, found.len()]);
    let arguments = [sys::tid() as usize, to.as_ptr() as usize, 1, from.as_ptr() as usize, 1];
    // SAFETY: the kernel writes only `found`.
    match unsafe { sys::call(libc::SYS_process_vm_readv, arguments) } {
        Ok(_) => found == *bytes,
        Err(error) => error.raw_os_error() != Some(libc::EFAULT),
    }
}

/// Makes every thread of the process execute a serializing instruction before it runs on. Intel's and
/// AMD's manuals require that between a change of code and its execution on another core.
pub fn synchronize_cores() {
    const SYNC_CORE: usize = 1 << 5;
    const REGISTER_SYNC_CORE: usize = 1 << 6;
    // SAFETY: takes only numbers.
    let barrier = |command| unsafe { sys::call(libc::SYS_membarrier, [command, 0, 0]) }.is_ok();
    if barrier(SYNC_CORE) || barrier(REGISTER_SYNC_CORE) && barrier(SYNC_CORE) {
        return;
    }
    // Before Linux 4.16, and in some sandboxes: taking away access to a page that has been written
    // interrupts every core that runs the process, and the return from an interrupt serializes.
    #[repr(align(4096))]
    struct Scratch(AtomicU8);
    static SCRATCH: Scratch = Scratch(AtomicU8::new(0));
    let page = &raw const SCRATCH as usize;
    // Only dirties the page. The host's lock keeps other threads away from it.
    SCRATCH.0.store(1, Relaxed);
    for protection in [libc::PROT_READ, libc::PROT_READ | libc::PROT_WRITE] {
        // SAFETY: the page holds nothing else. A process that may patch code may do this too.
        let _ = unsafe { protect(page..page + PAGE, protection) };
    }
}
