//! Functions built with `-finstrument-functions`, which call a hook with their own address.
//!
//! The hook looks the address up in the tables of the loaded objects to get the site word. Tables are
//! never freed, since a thread may be in the middle of one; an object that is loaded again reuses its own.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use fdr_core::table::Object;
use fdr_writer::interface::sources::Stamping;
use object::{Object as _, ObjectSymbol};

use super::instrumented::Sites;
use crate::arch::hooked;
use crate::arch::shims::look_up_and_record;
use crate::elf::Elf;
use crate::image::Image;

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
            if let Some(index) = cell_of(&cells, entry.0) {
                cells[index] = entry;
            }
        }
        if let Some(table) = tables().find(|table| table.cells == cells) {
            return table;
        }
        let words = (0..count).map(|_| AtomicU32::new(0)).collect();
        let table = Box::leak(Box::new(Table { cells, words, next: tables().next() }));
        // Pairs with the load in `tables`.
        TABLES.store(table, Release);
        table
    }

    fn index(&self, address: usize) -> Option<usize> {
        let &(known, index) = self.cells.get(cell_of(&self.cells, address)?)?;
        (known != 0).then_some(index)
    }
}

/// The site word of the function at `address`, or zero.
extern "C" fn site_word(address: usize) -> u32 {
    // Pairs with the store in `Hooks::patch`.
    let word = |table: &Table| {
        Some(table.words.get(table.index(address)?)?.load(Acquire)).filter(|&word| word != 0)
    };
    tables().find_map(word).unwrap_or(0)
}

/// Called on entry, with the function's address.
#[unsafe(no_mangle)]
#[unsafe(naked)]
#[unsafe(link_section = "fdr_enter_hook")]
pub extern "C" fn __cyg_profile_func_enter(function: usize, caller: usize) {
    look_up_and_record!(site_word, entry_hook)
}

/// Called on exit, with the function's address.
#[unsafe(no_mangle)]
#[unsafe(naked)]
pub extern "C" fn __cyg_profile_func_exit(function: usize, caller: usize) {
    look_up_and_record!(site_word, exit_hook)
}

/// Where a position-dependent executable takes the address of a library's function, the address of
/// the executable's stub stands for the function everywhere, in the hook's argument too.
static ALIASES: OnceLock<Vec<(Vec<u8>, usize)>> = OnceLock::new();

pub fn learn_aliases(executable: &Elf<'_>) {
    let mut aliases = Vec::new();
    for symbol in executable.dynamic_symbols() {
        if symbol.is_undefined()
            && symbol.address() != 0
            && let Ok(name) = symbol.name_bytes()
        {
            aliases.push((name.to_vec(), symbol.address() as usize));
        }
    }
    ALIASES.get_or_init(|| aliases);
}

/// The hooked functions of one loaded object.
pub struct Hooks {
    addresses: Vec<u64>,
    table: &'static Table,
}

impl Hooks {
    /// Nothing if the object has none.
    pub fn new(image: &Image, elf: &Elf<'_>) -> Option<Hooks> {
        let addresses = hooked::functions(elf);
        if addresses.is_empty() {
            return None;
        }
        let mut entries: Vec<_> =
            addresses.iter().map(|&own| image.address(own)).zip(0..).collect();
        let mut add_alias = |alias: usize, in_file: u64| {
            if let Ok(index) = addresses.binary_search(&in_file) {
                entries.push((alias, index));
            }
        };
        for (name, stub) in ALIASES.get().into_iter().flatten() {
            let mut symbols = elf.dynamic_symbols().filter(|symbol| symbol.is_definition());
            if let Some(own) = symbols.find(|symbol| symbol.name_bytes() == Ok(name)) {
                add_alias(*stub, own.address());
            }
        }
        // A function with `target_clones` passes the address of the stub that leads to its chosen clone.
        for (stub, got_entry) in hooked::resolved_stubs(elf) {
            let got_entry = image.addresses(got_entry, size_of::<usize>());
            if image.holds(got_entry.clone()) {
                // SAFETY: the entry is loaded, and the loader has filled it in.
                let chosen = unsafe { (got_entry.start as *const usize).read_unaligned() };
                add_alias(image.address(stub), image.in_file(chosen));
            }
        }
        Some(Hooks { table: Table::of(&entries, addresses.len()), addresses })
    }
}

impl Sites for Hooks {
    const KIND: u32 = Object::HOOKS;

    fn functions(&self) -> &[u64] {
        &self.addresses
    }

    fn index_at(&self, _: &Image, address: usize) -> Option<usize> {
        self.table.index(address)
    }

    fn patch(&mut self, first: usize, words: &[u32], _: Stamping) -> io::Result<()> {
        for (to, &word) in self.table.words.iter().skip(first).zip(words) {
            // Pairs with the load in `site_word`.
            to.store(word, Release);
        }
        Ok(())
    }
}

impl Drop for Hooks {
    fn drop(&mut self) {
        // The object is gone, so no thread is in it. Another may be loaded at its address.
        for word in &self.table.words {
            word.store(0, Relaxed);
        }
    }
}
