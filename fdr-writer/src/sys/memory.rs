//! Reads memory that may not be there.

use super::call::raw;
use crate::arch::PAGE;

/// Copies up to `len` bytes, at most a page, from an address of the calling thread, whose id is `tid`. Gives how
/// many could be read.
///
/// # Safety
///
/// `to` must have room for them.
pub unsafe fn read(tid: u32, address: u64, to: *mut u8, len: usize) -> usize {
    let address = address as usize;
    // The kernel promises to copy each piece whole or not at all, so the next page gets its own.
    let first = len.min(PAGE - address % PAGE);
    let (local, remote) =
        ([to as usize, len], [address, first, address.wrapping_add(first), len - first]);
    let arguments = [tid as usize, local.as_ptr() as usize, 1, remote.as_ptr() as usize, 2];
    // SAFETY: the caller's promise. The kernel checks the other addresses.
    unsafe { raw(libc::SYS_process_vm_readv, arguments) }.unwrap_or(0)
}
