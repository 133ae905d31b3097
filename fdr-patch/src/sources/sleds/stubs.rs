//! The stubs of one loaded object. They go when it does, and no thread can be in them then.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::arch::plan::Form;
use crate::arch::stub::{self, LEN};
use crate::arch::trampolines::Targets;
use crate::text::near::CodePages;
use crate::text::unwind::Region;

pub struct Stubs {
    _unwinding: Region,
    pub pages: CodePages,
}

impl Stubs {
    /// Makes a stub for each of `sleds`, given by its form and address, within reach of `near`.
    pub fn new(
        sleds: &[(Form, usize)],
        near: &Range<usize>,
        bias: usize,
        targets: &Targets,
    ) -> io::Result<Stubs> {
        let (pages, ()) = CodePages::new(near, sleds.len() * LEN, |bytes| {
            for (room, &(form, sled)) in bytes.as_chunks_mut::<LEN>().0.iter_mut().zip(sleds) {
                *room = stub::encode(form, room.as_ptr() as usize, sled, bias, targets);
            }
        })?;
        Ok(Stubs {
            _unwinding: Region::add(pages.addresses(), pages.addresses().start, stub::original),
            pages,
        })
    }

    fn address(&self, index: u32) -> usize {
        self.pages.addresses().start + index as usize * LEN
    }

    /// Where the sled of the stub with this index, which has this form, jumps to.
    pub fn start(&self, index: u32, form: Form) -> usize {
        self.address(index) + stub::start(form)
    }

    /// Changes a stub's site word. Signal-safe.
    ///
    /// # Safety
    ///
    /// The stubs must be writable, and one must have this index.
    pub unsafe fn set_word(&self, index: u32, word: u32) {
        // SAFETY: the caller's promise. The word is aligned.
        let field = unsafe { AtomicU32::from_ptr((self.address(index) + stub::WORD) as _) };
        // The caller synchronizes the cores.
        field.store(word, Relaxed);
    }
}
