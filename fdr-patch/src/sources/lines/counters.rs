//! Checks that an object's counters have their pages to themselves, and makes their Lines block.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::ffi::OsStrExt;

use fdr_core::lines::{END_SUFFIX, GCC_COUNTERS, LLVM_COUNTERS, Lines};
use fdr_core::table::Span;
use fdr_writer::interface::sources::{LineCounters, ObjectFile};
use fdr_writer::interface::system::PAGE;
use object::{Object, ObjectSection, SectionKind};
use zerocopy::IntoBytes;

use super::section::{Found, Section};
use super::{gcc, llvm};
use crate::elf::Elf;
use crate::image::Image;

/// The counters of each compiler that has put some into the object, or why they cannot be had.
pub fn find(image: &Image, elf: &Elf<'_>) -> Vec<Result<LineCounters, &'static str>> {
    let of = |compiler, name| of_compiler(image, elf, compiler, name).transpose();
    [of(Lines::GCC, GCC_COUNTERS), of(Lines::LLVM, LLVM_COUNTERS)].into_iter().flatten().collect()
}

fn of_compiler(
    image: &Image,
    elf: &Elf<'_>,
    compiler: u32,
    name: &str,
) -> Result<Option<LineCounters>, &'static str> {
    let Some(counters) = elf.section_by_name(name).filter(|section| section.size() > 0) else {
        return Ok(None);
    };
    let Some(end) = elf.section_by_name(&format!("{name}{END_SUFFIX}")) else {
        // LLVM's may belong to the program's own coverage build.
        return if compiler == Lines::GCC {
            Err("link it with `fdr cc --lines`")
        } else {
            Ok(None)
        };
    };
    let addresses = image.addresses(counters.address(), counters.size() as usize);
    let pages = addresses.start..image.address(end.address());
    let among = counters.address() + 1..end.address();
    let has_own_pages = pages.start.is_multiple_of(PAGE)
        && pages.end == addresses.end.next_multiple_of(PAGE)
        && image.holds(pages.start..pages.end + 8)
        && end.kind() == SectionKind::Data
        && elf.sections().all(|other| other.size() == 0 || !among.contains(&other.address()));
    if !has_own_pages {
        return Err(
            "the linker has put other data among its counters; link it with no script of its own",
        );
    }

    let section = Section { image, addresses };
    let units =
        if compiler == Lines::GCC { gcc::units(elf, &section) } else { llvm::units(elf, &section) };
    let units = units.ok_or("this fdr does not know the tables of its compiler")?;
    let file = ObjectFile::of(&image.loaded, 0);
    let (front, rest) = describe(&file, compiler, section.addresses.len() / 8, units);
    // SAFETY: the pages have just been checked, and the section after them is the one that has the mark.
    Ok(Some(unsafe { LineCounters::new(file.path, pages.start, front, rest) }))
}

/// The fixed part of a Lines block, and what follows it.
fn describe(
    file: &ObjectFile,
    compiler: u32,
    counters: usize,
    found: Vec<Found>,
) -> (Lines, Vec<u8>) {
    let mut body = vec![0; size_of::<Lines>()];
    let mut units = Vec::new();
    let mut all_functions = Vec::new();
    for Found { mut unit, text, functions } in found {
        unit.text = Span::append(&mut body, &text);
        unit.functions.set(functions.len() as u32);
        units.push(unit);
        all_functions.extend(functions);
    }
    let mut front = Lines {
        key: 0.into(),
        compiler: compiler.into(),
        counters: (counters as u32).into(),
        path: Span::append(&mut body, file.path.as_os_str().as_bytes()),
        build_id: Span::append(&mut body, &file.build_id),
        file_size: file.size.into(),
        modified: file.modified.into(),
        units: Span::append(&mut body, units.as_bytes()),
        functions: Span::append(&mut body, all_functions.as_bytes()),
    };
    let rest = body.split_off(size_of::<Lines>());
    front.key.set(BuildHasherDefault::<DefaultHasher>::new().hash_one((front.as_bytes(), &rest)));
    (front, rest)
}
