//! The kernel's side of the events: a dummy perf event for each core, which a thread's descendants inherit, and
//! the ring that it writes to.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use fdr_writer::interface::system::PAGE;
use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use perf_event_open_sys::bindings::{self as perf, perf_event_attr, perf_event_mmap_page};

/// What any user may lock for each core. It holds 21,000 records of a switch.
const LARGEST_RING: usize = 512 << 10;
/// With less room than this, a record may not have fitted.
const MARGIN: u64 = 256;

/// Asks for the switches, births, names and ends of a thread and its descendants while they are on one core.
pub fn open(tid: u32, core: u16) -> io::Result<OwnedFd> {
    let mut attributes = perf_event_attr {
        type_: perf::PERF_TYPE_SOFTWARE,
        size: size_of::<perf_event_attr>() as u32,
        config: perf::PERF_COUNT_SW_DUMMY.into(),
        sample_type: (perf::PERF_SAMPLE_TID | perf::PERF_SAMPLE_TIME).into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attributes.set_inherit(1);
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_hv(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes.set_task(1);
    attributes.set_context_switch(1);
    attributes.set_sample_id_all(1);
    attributes.set_use_clockid(1);
    let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes are as long as they say, and the descriptor that the call gives is new.
    unsafe {
        let opened =
            perf_event_open_sys::perf_event_open(&mut attributes, tid as _, core.into(), -1, flags);
        Ok(OwnedFd::from_raw_fd(Errno::result(opened)?))
    }
}

/// The ring of one core.
pub struct Ring {
    pub core: u16,
    event: OwnedFd,
    mapping: MmapRaw,
}

fn map(event: &OwnedFd) -> io::Result<MmapRaw> {
    let mut len = LARGEST_RING;
    loop {
        match MmapOptions::new().len(PAGE + len).map_raw(event) {
            // The limit on locked memory is shared with the user's other recordings.
            Err(_) if len > PAGE => len /= 2,
            mapped => return mapped,
        }
    }
}

impl Ring {
    pub fn new(event: OwnedFd, core: u16) -> io::Result<Ring> {
        Ok(Ring { core, mapping: map(&event)?, event })
    }

    /// Maps it again in the child of a `fork`, which has not inherited the mapping.
    pub fn after_fork(self) -> io::Result<Ring> {
        std::mem::forget(self.mapping);
        Ring::new(self.event, self.core)
    }

    /// Has another event of the same core write here too.
    pub fn share_with(&self, other: &OwnedFd) -> io::Result<()> {
        // SAFETY: the call takes only descriptors.
        let result = unsafe {
            perf_event_open_sys::ioctls::SET_OUTPUT(other.as_raw_fd(), self.event.as_raw_fd())
        };
        Ok(Errno::result(result).map(drop)?)
    }

    /// Takes the records that are there. Says whether some may be missing after them.
    pub fn drain(&self, out: &mut Vec<u64>) -> bool {
        // SAFETY: the mapping is aligned and lives as long as we do, and the kernel writes it a word at a time.
        let all = unsafe {
            std::slice::from_raw_parts(
                self.mapping.as_ptr().cast::<AtomicU64>(),
                self.mapping.len() / 8,
            )
        };
        let (page, words) = all.split_at(PAGE / 8);
        let head = &page[std::mem::offset_of!(perf_event_mmap_page, data_head) / 8];
        let tail = &page[std::mem::offset_of!(perf_event_mmap_page, data_tail) / 8];
        // Pairs with the kernel's barrier before it stores the head.
        let (start, end) = (tail.load(Relaxed), head.load(Acquire));
        out.extend(
            (start / 8..end / 8).map(|index| words[index as usize % words.len()].load(Relaxed)),
        );
        // Pairs with the kernel's load of the tail, before it overwrites those.
        tail.store(end, Release);
        // Orders that store before this load: what the kernel has written by the old tail is seen here.
        std::sync::atomic::fence(SeqCst);
        head.load(Relaxed) - start + MARGIN > size_of_val(words) as u64
    }
}
