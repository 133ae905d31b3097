//! Copies the trampolines to where patched code can reach them.

use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

use super::append::{PLACEHOLDER, RED_ZONE, RSEQ_FIELD, fdr_general};
use super::globals::{GLOBALS, prepare};
use super::tls;
use crate::append::stamps::Stamping;
use crate::append::state::AppendState;

/// The front of the trampolines' template. Addresses in it count from its start.
#[derive(Clone, Copy)]
#[repr(C)]
struct Template {
    /// The kernel's `struct rseq_cs`: flags, start, length, abort.
    descriptors: [[usize; 4]; 5 * Stamping::CLOCKS],
    general: usize,
    /// Where the address of the vDSO's clock is.
    vdso_clock: usize,
    len: usize,
    /// The trampoline for entries that are only counted.
    count: usize,
    trampolines: [Trampolines; Stamping::CLOCKS],
}

unsafe extern "C" {
    static fdr_template: Template;
}

/// Where a patched sled calls. Each keeps every register and finds the site word nine bytes before
/// its return address.
#[derive(Clone, Copy, Debug, zerocopy::FromBytes, zerocopy::IntoBytes)]
#[repr(C)]
pub struct Trampolines {
    /// For entries.
    pub entry: usize,

    /// For returns.
    pub exit: usize,
    /// For tail calls.
    pub tail: usize,
    /// For entries, from a stub that has stepped over the red zone.
    pub entry_over_red_zone: usize,
    /// The same, keeping the flags.
    pub entry_keeping_flags: usize,
    /// For tail calls, from a stub that has pushed their target.
    pub tail_after_push: usize,
    /// For tail calls, from a stub that has stepped over the red zone. Keeps the flags.
    pub tail_keeping_flags: usize,
}

impl Trampolines {
    /// The bytes below the stack pointer that a function may use without moving it.
    pub const RED_ZONE: usize = RED_ZONE;
    /// The most bytes that [`write`](Self::write) takes.
    pub const MOST_BYTES: usize = 6 << 10;

    /// The address of the original that [`write`](Self::write) copies, which has unwind tables.
    pub fn original() -> usize {
        &raw const fdr_template as usize
    }

    /// Writes the trampolines at the start of `page`, to run there. Gives them for each [`Stamping`], and their length.
    /// `use_static_tls` comes first.
    ///
    /// The kernel may read the page for as long as the process lives, so it must never be unmapped.
    ///
    /// # Panics
    ///
    /// If `page` is shorter than [`MOST_BYTES`](Self::MOST_BYTES) or not aligned to 64 bytes.
    pub fn write(page: &mut [u8]) -> ([Trampolines; Stamping::CLOCKS + 1], usize) {
        let has_rseq = prepare();
        let base = page.as_ptr() as usize;
        assert!(base.is_multiple_of(64));
        // SAFETY: the template is constant.
        let mut front = unsafe { fdr_template };
        // SAFETY: it is that long.
        let code = unsafe { std::slice::from_raw_parts(Self::original() as *const u8, front.len) };
        page[..code.len()].copy_from_slice(code);
        for (at, window) in code.windows(4).filter_map(<[u8]>::first_chunk).enumerate() {
            let offset = match u32::from_le_bytes(*window).wrapping_sub(PLACEHOLDER) {
                RSEQ_FIELD if has_rseq => GLOBALS.rseq_cs.load(Relaxed),
                RSEQ_FIELD => tls::offset() + offset_of!(AppendState, unused_rseq_cs) as isize,
                field @ 0..RSEQ_FIELD => tls::offset() + field as isize,
                _ => continue,
            };
            page[at..at + 4].copy_from_slice(&(offset as i32).to_le_bytes());
        }
        front.general = fdr_general as *const () as usize;
        front.vdso_clock = GLOBALS.vdso_clock.as_ptr() as usize;
        for [_, start, _, abort] in &mut front.descriptors {
            *start += base;
            *abort += base;
        }
        let addresses: &mut [usize; 7 * Stamping::CLOCKS] =
            zerocopy::transmute_mut!(&mut front.trampolines);
        for address in addresses {
            *address += base;
        }
        // SAFETY: the page is aligned, and holds the template, which starts with a `Template`.
        unsafe { page.as_mut_ptr().cast::<Template>().write(front) };
        let [tsc, coarse, monotonic] = front.trampolines;
        ([tsc, coarse, monotonic, Trampolines { entry: base + front.count, ..tsc }], code.len())
    }
}
