//! Finds where detours can go in a file that has no sleds, and makes their stubs.
//!
//! ```text
//! survey      decodes all code once: instructions, padding, jumps and references
//! references  adds the places that tables, pointers and symbols lead to
//! functions   joins cold parts to their functions, and finds each one's exits
//! runs        chooses the instructions that each jump replaces
//! plan        encodes the stubs, and lays it all out as plain data
//! ```
//!
//! No jump may land inside a run, so the places that jumps can reach are over-estimated, across the whole
//! file. Time and memory are linear in the size of the code.

mod functions;
mod marks;
pub mod plan;
mod references;
mod runs;
mod survey;

use object::{Object, ObjectSymbol};

use self::plan::Plan;
use self::survey::Survey;
use crate::arch::code::Code;
use crate::elf::{Elf, has_text_relocations, is_go, is_static};

/// What only the C library and the loader define.
const NEEDED: [&str; 2] = ["gnu_get_libc_version", "_rtld_global"];

/// Why no function of a file can get a detour, if that is so.
pub fn obstacle(elf: &Elf<'_>) -> Option<&'static str> {
    if is_go(elf) {
        Some("it is a Go program, whose runtime moves stacks and knows every address of its code")
    } else if elf.dynamic_symbols().any(|symbol| {
        symbol.is_definition() && symbol.name().is_ok_and(|name| NEEDED.contains(&name))
    }) {
        Some(
            "the recorder itself runs on it; --libc records the C library's functions that can block",
        )
    } else if is_static(elf) && elf.imports().is_ok_and(|imports| imports.count() == 0) {
        Some(
            "it is static, so libfdr cannot be loaded beside it; link it dynamically, or build it with `fdr cc`",
        )
    } else if has_text_relocations(elf) {
        Some("the loader changes its code; build it with -fPIC or -fPIE")
    } else if elf.sections().next().is_none() {
        Some("its section headers are gone, so its code cannot be told from its data")
    } else if survey::code_sections(elf).iter().any(|section| section.end > plan::LAST_ADDRESS) {
        Some("its code lies above the limit of 2 GiB")
    } else {
        None
    }
}

/// The plan for a file that has no [`obstacle`].
pub fn analyse(elf: &Elf<'_>) -> Plan {
    let mut code = Code::new(elf);
    let mut survey = Survey::of(elf, &mut code);
    references::follow(elf, &code, &mut survey);
    let functions = functions::find(elf, &mut code, &survey);
    let runs = runs::choose(&mut code, &functions, &mut survey.marks);
    plan::lay_out(&mut code, &functions, runs)
}
