//! libfdr's allocator. It never calls the program's `malloc`, which may be instrumented or not ready,
//! and it never waits for a thread, which after a `fork` may not be there.
//!
//! There are several arenas, and a thread takes the first that is free. One that was in use at a fork
//! stays so in the child. A block whose arena is in use is left on a list for the next user.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::ops::RangeInclusive;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::Duration;

use dlmalloc::Dlmalloc;
use fdr_writer::interface::system::mapping::{self, Mapping};
use fdr_writer::interface::system::{PAGE, wait};
use rustix::mm::Advice;

/// Before each block. Its last byte is the number of the block's arena, and its first word a link.
const HEADER: usize = 16;

/// What is kept back for writing the log, at the exit of a program that can get no more memory.
const SPARE_LEN: usize = 4 << 20;
/// Runs of these sizes are tables of an object's functions, which are filled at once. One call is several times
/// faster than a fault for each page.
const POPULATED: RangeInclusive<usize> = 256 << 10..=16 << 20;

/// The address of those pages, zero before they are mapped, or [`SPENT`]. It orders nothing: they are zeros.
static SPARE: AtomicUsize = AtomicUsize::new(0);
const SPENT: usize = 1;
/// dlmalloc's flag for pages that it must keep. The spare ones may be needed again, and cannot be had again.
const NEVER_FREED: u32 = 1;

/// Gives dlmalloc its pages.
struct Pages;

impl Pages {
    fn spare(size: usize) -> Option<(usize, usize)> {
        let take = |start| (start > SPENT && size <= SPARE_LEN).then_some(SPENT);
        SPARE.fetch_update(Relaxed, Relaxed, take).ok().map(|start| (start, SPARE_LEN))
    }
}

/// Sets the spare pages aside, in a process that may be going to record. The caller holds the host's lock.
pub fn keep_spare() {
    if SPARE.load(Relaxed) <= SPENT
        && let Ok(pages) = Mapping::private(SPARE_LEN)
    {
        SPARE.store(pages.leak(), Relaxed);
    }
}

// SAFETY: each run of pages is new, zeroed, and the arena's until it frees it.
unsafe impl dlmalloc::Allocator for Pages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let Ok(pages) = Mapping::private(size) else {
            let (start, len) = Pages::spare(size).unwrap_or_default();
            return (start as *mut u8, len, NEVER_FREED);
        };
        if POPULATED.contains(&size) {
            pages.advise(0, size, Advice::LinuxPopulateWrite);
        }
        (pages.leak() as *mut u8, size, 0)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        null_mut()
    }

    fn free_part(&self, start: *mut u8, old_size: usize, new_size: usize) -> bool {
        // SAFETY: dlmalloc has done with these pages.
        unsafe { mapping::unmap(start as usize + new_size..start as usize + old_size) };
        true
    }

    fn free(&self, start: *mut u8, size: usize) -> bool {
        self.free_part(start, size, 0)
    }

    fn can_release_part(&self, _: u32) -> bool {
        true
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        PAGE
    }
}

struct Arena {
    is_in_use: AtomicBool,
    /// Blocks that were freed while it was in use.
    returned: AtomicPtr<u8>,
    blocks: UnsafeCell<Dlmalloc<Pages>>,
}

impl Arena {
    /// Runs `work`, unless the arena is in use.
    fn with<T>(&self, work: impl FnOnce(&mut Dlmalloc<Pages>) -> T) -> Option<T> {
        // Pairs with the store below.
        if self.is_in_use.swap(true, Acquire) {
            return None;
        }
        // SAFETY: the flag makes the arena ours.
        let blocks = unsafe { &mut *self.blocks.get() };
        // Pairs with the exchange in `Heap::dealloc`.
        let mut returned = self.returned.swap(null_mut(), Acquire);
        while !returned.is_null() {
            // SAFETY: each block on the list is this arena's, is free, and starts with the next.
            unsafe {
                let next = returned.cast::<*mut u8>().read();
                blocks.c_free(std::mem::replace(&mut returned, next));
            }
        }
        let result = work(blocks);
        self.is_in_use.store(false, Release);
        Some(result)
    }
}

pub struct Heap([Arena; 8]);

// SAFETY: one thread at a time has an arena's blocks.
unsafe impl Sync for Heap {}

impl Heap {
    pub const fn new() -> Heap {
        Heap(
            [const {
                Arena {
                    is_in_use: AtomicBool::new(false),
                    returned: AtomicPtr::new(null_mut()),
                    blocks: UnsafeCell::new(Dlmalloc::new_with_allocator(Pages)),
                }
            }; _],
        )
    }
}

// SAFETY: dlmalloc gives blocks of the size and alignment asked for, and the header keeps the alignment.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let header = layout.align().max(HEADER);
        loop {
            for (number, arena) in (0..).zip(&self.0) {
                let size = header + layout.size();
                // SAFETY: the alignment is a power of two.
                match arena.with(|blocks| unsafe { blocks.c_memalign(header, size) }) {
                    Some(start) if start.is_null() => return start,
                    // SAFETY: the block has room for the header.
                    Some(start) => unsafe {
                        start.add(header - 1).write(number);
                        return start.add(header);
                    },
                    None => {}
                }
            }
            wait::sleep(Duration::from_micros(50));
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` gave this block for this layout, and wrote its header.
        unsafe {
            let arena = &self.0[usize::from(block.sub(1).read())];
            let start = block.sub(layout.align().max(HEADER));
            if arena.with(|blocks| blocks.c_free(start)).is_none() {
                let link = |next| {
                    start.cast::<*mut u8>().write(next);
                    Some(start)
                };
                // Pairs with the swap in `Arena::with`.
                let _ = arena.returned.fetch_update(Release, Relaxed, link);
            }
        }
    }
}
