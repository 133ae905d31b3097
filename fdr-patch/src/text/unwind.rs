//! Knows which code, with its unwind tables, each piece of copied or generated code stands for.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

/// Gives the address in an original for an address, the second argument. The first is its region's context.
type Original = fn(usize, usize) -> Option<usize>;

/// One link of a list that only grows, under the host's lock. A link is free while its length is zero.
struct Link {
    start: AtomicUsize,
    len: AtomicUsize,
    context: AtomicUsize,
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
    pub fn add(addresses: Range<usize>, context: usize, original: Original) -> Region {
        let is_free = |link: &&Link| {
            link.len.load(Relaxed) == 0 && std::ptr::fn_addr_eq(link.original, original)
        };
        let link = links().find(is_free).unwrap_or_else(|| {
            let link = Link {
                start: 0.into(),
                len: 0.into(),
                context: 0.into(),
                original,
                next: links().next(),
            };
            let link = Box::leak(Box::new(link));
            // Pairs with the load in `links`.
            REGIONS.store(link, Release);
            link
        });
        // These pair with the loads in `original_of`.
        link.start.store(addresses.start, Release);
        link.context.store(context, Release);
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

/// Nothing unless the address is in copied code. Signal-safe.
pub fn original_of(address: usize) -> Option<usize> {
    links().find_map(|link| {
        // These pair with the stores in `Region::add`. The second load of the start tells a link that
        // has gone to another region meanwhile.
        let (start, len) = (link.start.load(Acquire), link.len.load(Acquire));
        let context = link.context.load(Acquire);
        let is_inside = address.wrapping_sub(start) < len && link.start.load(Acquire) == start;
        if is_inside { (link.original)(context, address) } else { None }
    })
}
