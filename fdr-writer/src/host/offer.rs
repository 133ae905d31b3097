//! Without libfdr, the first copy to start the recording that the environment asks for hosts the libraries
//! that are loaded later. A Rust library exports no symbol of ours, so an ELF note leads them to it.

use std::ops::ControlFlow;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::requests::RUNTIME;
use super::start::RECORDS_FOR_ENVIRONMENT;
use crate::abi::Runtime;
use crate::sys::loaded;

/// Like all that copies share, this may not change.
#[repr(C)]
struct Offer {
    /// Once it is set, the copy stays loaded.
    stands: &'static AtomicBool,
    runtime: &'static Runtime,
}

static OFFER: Offer = Offer { stands: &RECORDS_FOR_ENVIRONMENT, runtime: &RUNTIME };

// The note's contents are the distance from there to the offer.
std::arch::global_asm!(
    ".pushsection .note.fdr, \"a\", %note",
    ".balign 4",
    ".long 4, 4, 1",
    ".asciz \"fdr\"",
    ".long {offer} - .",
    ".popsection",
    ".hidden {offer}",
    offer = sym OFFER,
);

fn standing_offer(note: &[u8]) -> Option<&'static Runtime> {
    let distance = i32::from_le_bytes(*note.first_chunk()?);
    let address = (note.as_ptr() as usize).wrapping_add_signed(distance as isize);
    // SAFETY: the note leads to that object's `OFFER`. Another thread may be loading an object that it has
    // not yet relocated, but the caller is a constructor, which holds the loader's lock.
    let offer = unsafe { &*(address as *const Offer) };
    offer.stands.load(Relaxed).then_some(offer.runtime)
}

/// The copy that records for the environment, if there is one. For a constructor.
pub fn find() -> Option<&'static Runtime> {
    loaded::visit(|object| match object.note(c"fdr", 1).and_then(standing_offer) {
        Some(runtime) => ControlFlow::Break(runtime),
        None => ControlFlow::Continue(()),
    })
}
