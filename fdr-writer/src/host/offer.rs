//! Without libfdr, the first copy to start the recording that the environment asks for hosts the libraries
//! that are loaded later. A Rust library exports no symbol of ours, so an ELF note leads them to it.

use std::ops::ControlFlow;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::requests::{RUNTIME, TASK_RUNTIME};
use super::start::RECORDS_FOR_ENVIRONMENT;
use crate::abi::{Runtime, TaskRuntime};
use crate::sys::loaded;

/// Like all that copies share, this may not change.
#[repr(C)]
struct Offer<T: 'static> {
    /// Once it is set, the copy stays loaded.
    stands: &'static AtomicBool,
    table: &'static T,
}

static OFFER: Offer<Runtime> = Offer { stands: &RECORDS_FOR_ENVIRONMENT, table: &RUNTIME };
static TASK_OFFER: Offer<TaskRuntime> =
    Offer { stands: &RECORDS_FOR_ENVIRONMENT, table: &TASK_RUNTIME };

// A note's contents are the distance from there to its offer.
std::arch::global_asm!(
    ".pushsection .note.fdr, \"a\", %note",
    ".balign 4",
    ".long 4, 4, 1",
    ".asciz \"fdr\"",
    ".long {offer} - .",
    ".long 4, 4, 2",
    ".asciz \"fdr\"",
    ".long {task_offer} - .",
    ".popsection",
    ".hidden {offer}",
    ".hidden {task_offer}",
    offer = sym OFFER,
    task_offer = sym TASK_OFFER,
);

/// # Safety
///
/// The note must be of the type that offers a `T`.
unsafe fn standing_offer<T>(note: &[u8]) -> Option<&'static T> {
    let distance = i32::from_le_bytes(*note.first_chunk()?);
    let address = (note.as_ptr() as usize).wrapping_add_signed(distance as isize);
    // SAFETY: the note leads to that object's offer. Another thread may be loading an object that it has
    // not yet relocated, but the caller is a constructor, which holds the loader's lock.
    let offer = unsafe { &*(address as *const Offer<T>) };
    offer.stands.load(Relaxed).then_some(offer.table)
}

/// The functions of the copy that records for the environment, if there is one. For a constructor.
pub fn find() -> Option<(&'static Runtime, Option<&'static TaskRuntime>)> {
    loaded::visit(|object| {
        // SAFETY: these are the types of the two notes above.
        let (runtime, tasks) = unsafe {
            let runtime = object.note(c"fdr", 1).and_then(|note| standing_offer(note));
            (runtime, object.note(c"fdr", 2).and_then(|note| standing_offer(note)))
        };
        runtime.map_or(ControlFlow::Continue(()), |runtime| ControlFlow::Break((runtime, tasks)))
    })
}
