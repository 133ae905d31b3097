//! Makes some of an object's code writable for a change, and then puts it back as it was. A page that the
//! program itself has made writable is left as it is.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fdr_writer::interface::system::loaded::Loaded;
use fdr_writer::interface::system::{PAGE, call, mapping, raw, tid};
use rustix::mm::{Advice, MprotectFlags, madvise};

use super::cores;

/// Each run of pages costs two calls, and may stay a mapping of its own, of which a process has 65,530.
const MOST_RUNS: usize = 32;

/// The pages of an object's code that have sites.
pub struct Text {
    start: usize,
    pages: Vec<Cell<Page>>,
}

#[derive(Clone, Copy, PartialEq)]
struct Page {
    /// What the loader gave it, or nothing if it is not code.
    protection: MprotectFlags,
    /// Whether we have made it writable.
    is_open: bool,
}

impl Text {
    /// For the part of `loaded` that `code` spans.
    pub fn new(loaded: &Loaded, code: &Range<usize>) -> Text {
        let start = code.start & !(PAGE - 1);
        let mut pages = Vec::new();
        for address in (start..code.end).step_by(PAGE) {
            let segment = loaded.segments.iter().find(|segment| {
                let Range { start, end } = segment.addresses;
                segment.is_code() && start < address + PAGE && address < end
            });
            let protection = segment.map_or(MprotectFlags::empty(), |segment| segment.protection);
            pages.push(Cell::new(Page { protection, is_open: false }));
        }
        Text { start, pages }
    }

    /// Calls `step` with each number below `steps` while all of `written` is writable, and synchronizes
    /// the cores after each call. After an error it has not been called.
    pub fn change(
        &self,
        written: impl Iterator<Item = Range<usize>>,
        steps: usize,
        mut step: impl FnMut(usize),
    ) -> io::Result<()> {
        let opened = self.open(written);
        if opened.is_ok() {
            for number in 0..steps {
                step(number);
                cores::synchronize();
            }
        }
        self.close();
        opened
    }

    fn open(&self, written: impl Iterator<Item = Range<usize>>) -> io::Result<()> {
        let (mut first, mut last) = (usize::MAX, 0);
        let mut latest = usize::MAX;
        for address in written.flat_map(|addresses| [addresses.start, addresses.end - 1]) {
            let index = address.wrapping_sub(self.start) / PAGE;
            if index != latest {
                self.want(index)?;
                first = first.min(index);
                last = last.max(index);
                latest = index;
            }
        }
        if self.open_runs().count() > MOST_RUNS {
            for index in first..last {
                self.want(index)?;
            }
        }
        for (run, protection) in self.open_runs() {
            // SAFETY: the pages keep what the loader allowed.
            unsafe { mapping::protect(run, protection | MprotectFlags::WRITE) }?;
        }
        Ok(())
    }

    /// Gives the process its own copy of each page that is open, so that a pause does not wait for those.
    pub fn fault_in(&self) {
        for (run, _) in self.open_runs() {
            // Before Linux 5.14 it fails, and the pause is longer.
            // SAFETY: this changes no byte.
            let _ =
                call(|| unsafe { madvise(run.start as _, run.len(), Advice::LinuxPopulateWrite) });
        }
    }

    fn want(&self, index: usize) -> io::Result<()> {
        let page = self.pages.get(index).ok_or(io::ErrorKind::InvalidInput)?;
        let Page { protection, is_open } = page.get();
        if !protection.is_empty()
            && !is_open
            && mapping::try_store(self.start + index * PAGE).is_err()
        {
            page.set(Page { protection, is_open: true });
        }
        Ok(())
    }

    fn close(&self) {
        for (run, protection) in self.open_runs() {
            // SAFETY: the pages were not writable before. If they stay so, they still run.
            let _ = unsafe { mapping::protect(run, protection) };
        }
        for page in &self.pages {
            page.set(Page { is_open: false, ..page.get() });
        }
    }

    fn open_runs(&self) -> impl Iterator<Item = (Range<usize>, MprotectFlags)> {
        let mut end = self.start;
        self.pages.chunk_by(PartialEq::eq).filter_map(move |run| {
            let page = run.first()?.get();
            let start = end;
            end += run.len() * PAGE;
            page.is_open.then_some((start..end, page.protection))
        })
    }
}

/// Stores a word of data, whose page the loader may have made read-only.
///
/// # Safety
///
/// The word must be loaded and aligned, and the loader must have done with its object.
pub unsafe fn store_word(address: usize, value: usize) -> io::Result<()> {
    let word = address..address + size_of::<usize>();
    let is_protected = mapping::try_store(address).is_err();
    // SAFETY: the caller's promise. The page ends up as it was.
    unsafe {
        if is_protected {
            mapping::protect(word.clone(), MprotectFlags::READ | MprotectFlags::WRITE)?;
        }
        // Either value leads to code that has been there all along, so this orders nothing.
        AtomicUsize::from_ptr(address as *mut usize).store(value, Relaxed);
        if is_protected {
            mapping::protect(word, MprotectFlags::READ)?;
        }
    }
    Ok(())
}

/// Copies memory of this process that may not be mapped.
pub fn read_own(address: usize, into: &mut [u8]) -> io::Result<()> {
    let to = [into.as_mut_ptr() as usize, into.len()];
    let from = [address, into.len()];
    let arguments = [tid() as usize, to.as_ptr() as usize, 1, from.as_ptr() as usize, 1];
    // SAFETY: the kernel writes only `into`.
    unsafe { raw(libc::SYS_process_vm_readv, arguments) }.map(drop)
}

/// False if the kernel says that `address` is unmapped, or holds something other than `bytes`.
pub fn may_hold(address: usize, bytes: &[u8; 16]) -> bool {
    let mut found = [0_u8; 16];
    match read_own(address, &mut found) {
        Ok(()) => found == *bytes,
        Err(error) => error.raw_os_error() != Some(libc::EFAULT),
    }
}

/// The address and the bytes of something that tells a library from others. One can go without our `dlclose`,
/// and the recording path cannot ask the loader.
pub type Fingerprint = (usize, [u8; 16]);

/// Whether an object is still there. The executable needs no fingerprint.
pub fn is_loaded(fingerprint: Option<Fingerprint>) -> bool {
    fingerprint.is_none_or(|(address, bytes)| may_hold(address, &bytes))
}
