//! Functions built with `-finstrument-functions`, which call a hook with their own address.
//!
//! The hook looks the address up in the tables of the loaded objects to get the site word. Tables are
//! never freed, since a thread may be in the middle of one; an object that is loaded again reuses its own.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Arc, OnceLock};

use fdr_core::header::Mode;
use fdr_core::table::Object;
use fdr_writer::__internal::{FunctionInfo, ObjectFile, Source, entry_hook, exit_hook};
use object::{Object as _, ObjectSymbol};

use super::loader::Image;
use crate::elf::{Elf, hooked};

/// An open-addressed table from a function's address to its site word.
struct Table {
    /// An address, or zero, and the index of its word. At most half are in use.
    cells: Box<[(usize, usize)]>,
    words: Box<[AtomicU32]>,
    next: Option<&'static Table>,
}

static TABLES: AtomicPtr<Table> = AtomicPtr::new(std::ptr::null_mut());

fn tables() -> impl Iterator<Item = &'static Table> {
    // SAFETY: tables are never freed. The load pairs with the store in `Table::of`.
    std::iter::successors(unsafe { TABLES.load(Acquire).as_ref() }, |table| table.next)
}

/// The cell that has `address`, or else the free one where it belongs.
fn cell_of(cells: &[(usize, usize)], address: usize) -> Option<usize> {
    let home = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    let mut probes = (home..home + cells.len()).map(|index| index & (cells.len() - 1));
    probes.find(|&index| cells.get(index).is_some_and(|&(known, _)| known == address || known == 0))
}

impl Table {
    /// Called only under the host's lock.
    fn of(entries: &[(usize, usize)], count: usize) -> &'static Table {
        let mut cells: Box<[_]> = vec![(0, 0); (2 * entries.len()).next_power_of_two()].into();
        for &entry in entries {
            cell_of(&cells, entry.0).into_iter().for_each(|index| cells[index] = entry);
        }
        tables().find(|table| table.cells == cells).unwrap_or_else(|| {
            let table = Box::leak(Box::new(Table {
                cells,
                words: (0..count).map(|_| AtomicU32::new(0)).collect(),
                next: tables().next(),
            }));
            // Pairs with the load in `tables`.
            TABLES.store(table, Release);
            table
        })
    }

    fn index(&self, address: usize) -> Option<usize> {
        self.cells
            .get(cell_of(&self.cells, address)?)
            .filter(|(known, _)| *known != 0)
            .map(|(_, index)| *index)
    }
}

/// The site word of the function at `address`, or zero.
extern "C" fn site_word(address: usize) -> u32 {
    // Pairs with the store in `Hooked::apply`.
    let word = |table: &Table| {
        Some(table.words.get(table.index(address)?)?.load(Acquire)).filter(|&word| word != 0)
    };
    tables().find_map(word).unwrap_or(0)
}

/// Jumps on, so that the record has the instrumented function's own stack pointer.
macro_rules! hook {
    ($hook:ident) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "push rax",
            ".cfi_adjust_cfa_offset 8",
            "call {site_word}",
            "pop rcx",
            ".cfi_adjust_cfa_offset -8",
            "mov esi, eax",
            "test eax, eax",
            "jnz {hook}",
            "ret",
            ".cfi_endproc",
            site_word = sym site_word,
            hook = sym $hook,
        )
    };
}

/// Called on entry, with the function's address.
#[unsafe(no_mangle)]
#[unsafe(naked)]
#[unsafe(link_section = "fdr_enter_hook")]
pub extern "C" fn __cyg_profile_func_enter(function: usize, caller: usize) {
    hook!(entry_hook);
}

/// Called on exit, with the function's address.
#[unsafe(no_mangle)]
#[unsafe(naked)]
pub extern "C" fn __cyg_profile_func_exit(function: usize, caller: usize) {
    hook!(exit_hook);
}

/// Where a position-dependent executable takes the address of a library's function, the address of
/// the executable's stub stands for the function everywhere, in the hook's argument too.
static ALIASES: OnceLock<Vec<(Vec<u8>, usize)>> = OnceLock::new();

pub fn learn_aliases(executable: &Elf<'_>) {
    let stubs = executable
        .dynamic_symbols()
        .filter(|symbol| symbol.is_undefined() && symbol.address() != 0);
    ALIASES.get_or_init(|| {
        stubs
            .filter_map(|symbol| {
                Some((symbol.name_bytes().ok()?.to_vec(), symbol.address() as usize))
            })
            .collect()
    });
}

/// The hooked functions of one loaded object.
pub struct Hooked {
    image: Arc<Image>,
    file: ObjectFile,
    addresses: Vec<u64>,
    table: &'static Table,
}

impl Hooked {
    pub fn new(image: &Arc<Image>, elf: &Elf<'_>) -> Option<Hooked> {
        let addresses = Some(hooked::functions(elf)).filter(|addresses| !addresses.is_empty())?;
        let mut entries: Vec<_> = addresses
            .iter()
            .map(|&address| image.loaded.bias.wrapping_add(address as usize))
            .zip(0..)
            .collect();
        for (name, stub) in ALIASES.get().into_iter().flatten() {
            let own = elf
                .dynamic_symbols()
                .find(|symbol| symbol.is_definition() && symbol.name_bytes() == Ok(name));
            entries.extend(
                own.and_then(|symbol| addresses.binary_search(&symbol.address()).ok())
                    .map(|index| (*stub, index)),
            );
        }
        // A function with `target_clones` passes the address of the stub that leads to its chosen clone.
        for (stub, slot) in hooked::resolved_stubs(elf) {
            let [stub, slot] = [stub, slot].map(|at| image.loaded.bias.wrapping_add(at as usize));
            if image.loaded.segment(slot..slot + size_of::<usize>()).is_some() {
                // SAFETY: the slot is loaded, and the loader has filled it in.
                let chosen = unsafe { (slot as *const usize).read_unaligned() };
                let chosen = chosen.wrapping_sub(image.loaded.bias) as u64;
                entries.extend(addresses.binary_search(&chosen).map(|index| (stub, index)));
            }
        }
        Some(Hooked {
            image: Arc::clone(image),
            file: image.loaded.file(Object::HOOKS),
            table: Table::of(&entries, addresses.len()),
            addresses,
        })
    }
}

impl Source for Hooked {
    fn file(&self) -> &ObjectFile {
        &self.file
    }

    fn count(&self) -> usize {
        self.addresses.len()
    }

    fn describe(&self, add: &mut dyn FnMut(&[FunctionInfo<'_>])) {
        if let Some(elf) = self.image.elf() {
            add(&super::describe::functions(&elf, &self.addresses, self.image.is_late));
        }
    }

    fn index_at(&self, address: usize) -> Option<usize> {
        self.table.index(address)
    }

    fn apply(&mut self, words: &[u32], _: Mode) -> io::Result<()> {
        // Pairs with the load in `site_word`.
        self.table.words.iter().zip(words).for_each(|(to, &from)| to.store(from, Release));
        Ok(())
    }
}

impl Drop for Hooked {
    fn drop(&mut self) {
        // The object is gone, so no thread is in it. Another may be loaded at its address.
        self.table.words.iter().for_each(|word| word.store(0, Relaxed));
    }
}
