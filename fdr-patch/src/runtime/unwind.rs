//! Lets the C++ unwinder step out of a trampoline or a stub, as `backtrace` in a signal handler and
//! asynchronous cancellation must.
//!
//! Those belong to no object, so the unwinder finds no table for them. Registering one would make
//! every `throw` in the program take a lock. So we stand in front of its look-up, and answer with the
//! table of the original that the code was copied from. `libfdr.a` does without.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use super::exports;

/// libgcc's `struct dwarf_eh_bases`.
#[repr(C)]
pub struct Bases {
    text: usize,
    data: usize,
    function: usize,
}

type Finder = unsafe extern "C" fn(usize, *mut Bases) -> *const c_void;

/// Gives the address in an original for an address, the second argument, in a region that starts at the first.
type Original = fn(usize, usize) -> usize;

/// One link of a list that only grows, under the host's lock. A link is free while its length is zero.
struct Link {
    start: AtomicUsize,
    len: AtomicUsize,
    original: Original,
    next: Option<&'static Link>,
}

static REGIONS: AtomicPtr<Link> = AtomicPtr::new(std::ptr::null_mut());

fn links() -> impl Iterator<Item = &'static Link> {
    // SAFETY: links are never freed. The load pairs with the store in `Region::add`.
    std::iter::successors(unsafe { REGIONS.load(Acquire).as_ref() }, |link| link.next)
}

/// Copied code that the unwinder knows of until this is dropped.
pub struct Region(&'static Link);

impl Region {
    /// The caller holds the host's lock.
    pub fn add(addresses: Range<usize>, original: Original) -> Region {
        let is_free = |link: &&Link| {
            link.len.load(Relaxed) == 0 && std::ptr::fn_addr_eq(link.original, original)
        };
        let link = links().find(is_free).unwrap_or_else(|| {
            let link = Link { start: 0.into(), len: 0.into(), original, next: links().next() };
            let link = Box::leak(Box::new(link));
            // Pairs with the load in `links`.
            REGIONS.store(link, Release);
            link
        });
        // These pair with the loads in `original_of`.
        link.start.store(addresses.start, Release);
        link.len.store(addresses.len(), Release);
        Region(link)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // The store in `add` that comes next publishes this.
        self.0.len.store(0, Relaxed);
    }
}

fn original_of(address: usize) -> Option<usize> {
    links().find_map(|link| {
        // These pair with the stores in `Region::add`. The second load of the start tells a link that
        // has gone to another region meanwhile.
        let (start, len) = (link.start.load(Acquire), link.len.load(Acquire));
        let is_inside = address.wrapping_sub(start) < len && link.start.load(Acquire) == start;
        is_inside.then(|| (link.original)(start, address))
    })
}

/// The unwinder's own look-up, or zero. Orders nothing: every thread would store the same address.
static NEXT: AtomicUsize = AtomicUsize::new(0);

/// Says that the unwinder's library may be unloaded.
pub fn forget_finder() {
    NEXT.store(0, Relaxed);
}

/// `dlsym` would miss an unwinder that `dlopen` has loaded, and is not safe in a signal handler.
fn next_finder() -> Option<Finder> {
    if NEXT.load(Relaxed) == 0 {
        NEXT.store(exports::elsewhere(b"_Unwind_Find_FDE").unwrap_or(0), Relaxed);
    }
    // SAFETY: the symbol has this type.
    unsafe { std::mem::transmute::<usize, Option<Finder>>(NEXT.load(Relaxed)) }
}

/// Finds the unwind table entry for an address.
///
/// # Safety
///
/// `bases` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn _Unwind_Find_FDE(address: usize, bases: *mut Bases) -> *const c_void {
    let original = original_of(address).unwrap_or(address);
    // SAFETY: the caller's promise. The look-up fills in `bases` if it finds an entry.
    unsafe {
        let entry = next_finder().map_or(std::ptr::null(), |next| next(original, bases));
        if !entry.is_null() {
            (*bases).function = (*bases).function.wrapping_add(address.wrapping_sub(original));
        }
        entry
    }
}
