//! Linux's part in changing code that other threads are running. All of it is signal-safe.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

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
    struct Page(AtomicU8);
    static SCRATCH: Page = Page(AtomicU8::new(0));
    let page = &raw const SCRATCH as usize;
    // Only dirties the page. The host's lock keeps other threads away from it.
    SCRATCH.0.store(1, Relaxed);
    for protection in [libc::PROT_READ, libc::PROT_READ | libc::PROT_WRITE] {
        // SAFETY: the page holds nothing else. A process that may patch code may do this too.
        let _ = unsafe { protect(page..page + PAGE, protection) };
    }
}
