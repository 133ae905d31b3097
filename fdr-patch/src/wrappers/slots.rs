//! Puts the wrappers in front of their functions in a program that was bound before libfdr came, and takes them
//! away again. Those of the `exec` family stay out: `fdr attach` follows a program from outside.

use std::ffi::CStr;
use std::io;
use std::ops::ControlFlow;
use std::sync::{Mutex, PoisonError};

use fdr_writer::interface::sources::with_known_sources;
use fdr_writer::interface::system::{loaded, symbol};

use super::exports;
use super::tables::Tables;
use crate::text;

const OF_LIBC: [&CStr; 5] =
    [c"dlclose", c"clone", c"mprotect", c"__cyg_profile_func_enter", c"__cyg_profile_func_exit"];
const OF_UNWINDER: &CStr = c"_Unwind_Find_FDE";

/// A slot that leads to a wrapper.
struct Taken {
    address: usize,
    wrapper: usize,
    before: usize,
}

/// Nothing unless the wrappers are in front. Used only under the host's lock, so it is never contended.
static TAKEN: Mutex<Option<Vec<Taken>>> = Mutex::new(None);

fn with_taken<T>(work: impl FnOnce(&mut Option<Vec<Taken>>) -> T) -> Option<T> {
    with_known_sources(|_| work(&mut TAKEN.lock().unwrap_or_else(PoisonError::into_inner)))
}

/// Gives `visit` the bias of each slot's object, the slot's address, what it holds and its function's name.
fn visit_slots(mut visit: impl FnMut(usize, usize, usize, &CStr)) {
    loaded::visit(|object| {
        if !object.holds(take as *const () as usize) {
            for (address, name) in Tables::of(object).iter().flat_map(Tables::slots) {
                // SAFETY: the slot is loaded. The loader may bind it meanwhile, by one store.
                visit(
                    object.bias,
                    address,
                    unsafe { (address as *const usize).read_volatile() },
                    name,
                );
            }
        }
        ControlFlow::<()>::Continue(())
    });
}

/// Binds the loaded objects to the wrappers. Takes the loader's main lock, so the caller must hold no other.
pub fn take() {
    with_taken(|taken| _ = taken.get_or_insert_default());
    take_new();
}

/// The same for the objects that have been loaded since, if the wrappers are in front.
pub fn take_new() {
    if with_taken(|taken| taken.is_some()) != Some(true) {
        return;
    }
    let Some(listed) = with_known_sources(|_| loaded::all()) else { return };
    // These look-ups also wait for the loader to finish with each object that has been listed.
    let is_libcs = |name: &&CStr| symbol(libc::RTLD_DEFAULT, name) == symbol(libc::RTLD_NEXT, name);
    let names: Vec<_> = OF_LIBC.into_iter().filter(is_libcs).chain([OF_UNWINDER]).collect();
    with_taken(|taken| {
        // They may have been given back meanwhile.
        let Some(taken) = taken else { return };
        visit_slots(|bias, address, before, name| {
            if names.contains(&name)
                && listed.iter().any(|object| object.bias == bias)
                && let Some(wrapper) = exports::own(name.to_bytes())
                && ![0, wrapper].contains(&before)
                // SAFETY: the loader has done with the object.
                && unsafe { text::store_word(address, wrapper) }.is_ok()
            {
                taken.retain(|earlier| earlier.address != address);
                taken.push(Taken { address, wrapper, before });
            }
        });
    });
}

/// Binds the objects as they were.
pub fn give_back() -> io::Result<()> {
    let mut result = Ok(());
    with_taken(|taken| {
        let Some(taken) = taken.take() else { return };
        visit_slots(|_, address, now, _| {
            if let Some(slot) = taken.iter().find(|slot| (slot.address, slot.wrapper) == (address, now))
                // SAFETY: the slot is as `take` has left it.
                && let Err(error) = unsafe { text::store_word(address, slot.before) }
            {
                result = Err(error);
            }
        });
    });
    result
}
