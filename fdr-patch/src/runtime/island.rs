//! Pages of trampolines within a 32-bit call of an object's code.
//!
//! Objects that lie near each other share an island. None is ever unmapped: a thread may be in it,
//! and the kernel may look at its restartable sequences.

use std::io;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use fdr_writer::__internal::Trampolines;

use super::code::{self, PAGE, protect};

/// What a sled can call.
#[derive(Clone, Copy)]
pub struct Island {
    page: usize,
    pub trampolines: Trampolines,
    /// For event sleds.
    pub event: usize,
}

impl Island {
    pub fn page(&self) -> Range<usize> {
        self.page..self.page + PAGE
    }
}

/// Used only under the host's lock, so it is never contended.
static ISLANDS: Mutex<Vec<Island>> = Mutex::new(Vec::new());

/// An island in reach of all of `code`.
pub fn near(code: &Range<usize>) -> io::Result<Island> {
    let mut islands = ISLANDS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(island) = islands.iter().find(|island| code::reaches(&island.page(), code)) {
        return Ok(*island);
    }
    let page = code::map_near(code, PAGE)?;
    // SAFETY: the page has just been mapped, writable, for us alone.
    let bytes = unsafe { std::slice::from_raw_parts_mut(page as *mut u8, PAGE) };
    let (trampolines, len) = Trampolines::write(bytes, super::xray::general_path());
    let jump = super::event::far_jump();
    bytes[len..len + jump.len()].copy_from_slice(&jump);
    // SAFETY: nothing else uses the page.
    unsafe { protect(page..page + PAGE, libc::PROT_READ | libc::PROT_EXEC) }?;
    let island = Island { page, trampolines, event: page + len };
    let original = |start, address| Trampolines::original() + (address - start);
    std::mem::forget(super::unwind::Region::add(page..page + len, original));
    islands.push(island);
    Ok(island)
}
