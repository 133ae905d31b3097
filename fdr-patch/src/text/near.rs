//! Pages for code of our own, where a direct jump leads to them from an object's code and back.

use std::io;
use std::ops::Range;

use fdr_writer::interface::system::{PAGE, call, mapping};
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use crate::arch::REACH;

/// From the start of one to the end of the other.
pub fn span(one: Range<usize>, other: Range<usize>) -> Range<usize> {
    one.start.min(other.start)..one.end.max(other.end)
}

/// Whether a direct jump leads from any of `pages` to any of `code`, and back.
pub fn reaches(pages: &Range<usize>, code: &Range<usize>) -> bool {
    span(pages.clone(), code.clone()).len() < REACH
}

/// Where to ask for `len` bytes. First wherever the kernel likes, which suits libraries. Then below the
/// code, since above an executable its heap grows. Then above.
fn hints(code: &Range<usize>, len: usize) -> impl Iterator<Item = usize> {
    let steps = (0..REACH.ilog2() + 1).flat_map(|power| [2, 3].map(|factor| factor << power >> 1));
    let steps = steps.filter(|&step| step >= PAGE);
    let below = steps.clone().filter_map(move |step| code.start.checked_sub(step + len - PAGE));
    let above = steps.rev().map(|step| code.end + step);
    std::iter::once(0).chain(below).chain(above).map(|hint| hint & !(PAGE - 1))
}

/// Pages that are unmapped when this is dropped. No thread may be in them then.
pub struct CodePages(Range<usize>);

impl CodePages {
    /// Maps whole pages for `len` bytes that [reach](reaches) `code`, has `fill` write them, and lets them
    /// be run.
    pub fn new<T>(
        code: &Range<usize>,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> T,
    ) -> io::Result<(CodePages, T)> {
        let len = len.next_multiple_of(PAGE);
        for hint in hints(code, len) {
            let protection = ProtFlags::READ | ProtFlags::WRITE;
            // SAFETY: without MAP_FIXED the kernel replaces nothing.
            let start = call(|| unsafe {
                mm::mmap_anonymous(hint as _, len, protection, MapFlags::PRIVATE)
            })?;
            let pages = CodePages(start as usize..start as usize + len);
            if reaches(&pages.0, code) {
                // SAFETY: the pages have just been mapped, writable, for us alone.
                let value = fill(unsafe { std::slice::from_raw_parts_mut(start.cast(), len) });
                pages.set_writable(false)?;
                return Ok((pages, value));
            }
        }
        Err(io::ErrorKind::AddrNotAvailable.into())
    }

    pub fn addresses(&self) -> Range<usize> {
        self.0.clone()
    }

    /// They can be read and run either way. Signal-safe.
    pub fn set_writable(&self, is_writable: bool) -> io::Result<()> {
        let mut protection = MprotectFlags::READ | MprotectFlags::EXEC;
        protection.set(MprotectFlags::WRITE, is_writable);
        // SAFETY: threads only run these pages.
        unsafe { mapping::protect(self.addresses(), protection) }
    }
}

impl Drop for CodePages {
    fn drop(&mut self) {
        // SAFETY: the only code that leads here is gone.
        unsafe { mapping::unmap(self.addresses()) };
    }
}
