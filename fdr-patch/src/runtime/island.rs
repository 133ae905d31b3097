//! Pages of trampolines within a 32-bit call of an object's code.
//!
//! Objects that lie near each other share an island. None is ever unmapped: a thread may be in it,
//! and the kernel may look at its restartable sequences.

use std::io;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use fdr_writer::__internal::{Trampolines, sys};

use super::code::{PAGE, protect};

/// What a sled can call.
#[derive(Clone, Copy)]
pub struct Island {
    page: usize,
    pub trampolines: Trampolines,
    /// For event sleds.
    pub event: usize,
}

/// Used only under the host's lock, so it is never contended.
static ISLANDS: Mutex<Vec<Island>> = Mutex::new(Vec::new());

fn reaches(page: usize, code: &Range<usize>) -> bool {
    [code.start, code.end].iter().all(|end| end.abs_diff(page) < i32::MAX as usize - PAGE)
}

/// An island in reach of all of `code`.
pub fn near(code: &Range<usize>) -> io::Result<Island> {
    let mut islands = ISLANDS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(island) = islands.iter().find(|island| reaches(island.page, code)) {
        return Ok(*island);
    }
    // Wherever the kernel likes, which suits libraries. Then below the code, since above an
    // executable its heap grows. Then above.
    let steps = || {
        (0..31)
            .flat_map(|power| [2, 3].map(|factor| factor << power >> 1))
            .filter(|&step| step >= PAGE)
    };
    let below = steps().filter_map(|step| code.start.checked_sub(step));
    let hints = std::iter::once(0).chain(below).chain(steps().rev().map(|step| code.end + step));
    let page = hints
        .into_iter()
        .find_map(|hint| map_near(hint & !(PAGE - 1), code))
        .ok_or(io::ErrorKind::AddrNotAvailable)?;

    // SAFETY: the page has just been mapped, writable, for us alone.
    let bytes = unsafe { std::slice::from_raw_parts_mut(page as *mut u8, PAGE) };
    let (trampolines, len) = Trampolines::write(bytes, super::xray::general_path());
    let jump = super::event::far_jump();
    bytes[len..len + jump.len()].copy_from_slice(&jump);
    // SAFETY: nothing else uses the page.
    unsafe { protect(page..page + PAGE, libc::PROT_READ | libc::PROT_EXEC) }?;
    let island = Island { page, trampolines, event: page + len };
    super::unwind::add(page..page + len);
    islands.push(island);
    Ok(island)
}

fn map_near(hint: usize, code: &Range<usize>) -> Option<usize> {
    let (protection, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: without MAP_FIXED the kernel replaces nothing.
    let page = unsafe {
        sys::call(libc::SYS_mmap, [hint, PAGE, protection as usize, flags as usize, usize::MAX, 0])
    }
    .ok()?;
    if !reaches(page, code) {
        // SAFETY: the page is ours and unused. If it stays, it costs one page.
        let _ = unsafe { sys::call(libc::SYS_munmap, [page, PAGE]) };
        return None;
    }
    Some(page)
}
