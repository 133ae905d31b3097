//! Makes some of an object's code writable for a change, and then puts it back as it was. A page that the
//! program itself has made writable is left as it is.

use std::cell::Cell;
use std::io;
use std::ops::Range;

use fdr_writer::interface::system::loaded::Loaded;
use fdr_writer::interface::system::{PAGE, mapping, raw, tid};
use rustix::mm::MprotectFlags;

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
