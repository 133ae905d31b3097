//! Makes other cores see code that has changed.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use fdr_writer::interface::system::{PAGE, mapping, wait};
use rustix::mm::MprotectFlags;
use rustix::thread::MembarrierCommand::{
    PrivateExpeditedSyncCore, RegisterPrivateExpeditedSyncCore,
};

#[repr(align(4096))]
struct Scratch(AtomicU8);

const _: () = assert!(align_of::<Scratch>() == PAGE);

/// Makes every thread of the process execute a serializing instruction before it runs on. The manuals of
/// the CPUs require that between a change of code and its execution on another core.
pub fn synchronize() {
    if wait::barrier(PrivateExpeditedSyncCore, RegisterPrivateExpeditedSyncCore) {
        return;
    }
    // Before Linux 4.16, and in some sandboxes: taking away access to a page that has been written
    // interrupts every core that runs the process, and the return from an interrupt serializes.
    static SCRATCH: Scratch = Scratch(AtomicU8::new(0));
    let page = &raw const SCRATCH as usize;
    // Only dirties the page. The host's lock keeps other threads away from it.
    SCRATCH.0.store(1, Relaxed);
    for protection in [MprotectFlags::READ, MprotectFlags::READ | MprotectFlags::WRITE] {
        // SAFETY: the page holds nothing else. A process that may patch code may do this too.
        let _ = unsafe { mapping::protect(page..page + PAGE, protection) };
    }
}
