//! Finds the separate debug file of a stripped object, where gdb would.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fdr_writer::interface::sources::ObjectFile;
use fdr_writer::interface::system::Descriptor;
use fdr_writer::interface::system::mapping::FileBytes;
use object::Object;

use crate::analysis;
use crate::elf::Elf;
use crate::image::{self, Image};

const SYSTEM_DIRECTORY: &str = "/usr/lib/debug";

fn places(elf: &Elf<'_>, path: &Path) -> Vec<PathBuf> {
    let mut places = Vec::new();
    if let Ok(Some([first, rest @ ..])) = elf.build_id() {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        places.push(format!("{SYSTEM_DIRECTORY}/.build-id/{first:02x}/{rest}.debug").into());
    }
    if let (Ok(Some((name, _))), Some(beside)) = (elf.gnu_debuglink(), path.parent()) {
        let mirrored = Path::new(SYSTEM_DIRECTORY).join(beside.strip_prefix("/").unwrap_or(beside));
        let directories = [beside.to_owned(), beside.join(".debug"), mirrored];
        places.extend(directories.map(|directory| directory.join(OsStr::from_bytes(name))));
    }
    places
}

fn is_of(elf: &Elf<'_>, file: &[u8]) -> bool {
    let Ok(debug) = analysis::parse(file) else { return false };
    let is_same_build = match (elf.build_id(), elf.gnu_debuglink()) {
        (Ok(Some(id)), _) => debug.build_id() == Ok(Some(id)),
        (_, Ok(Some((_, checksum)))) => crc32fast::hash(file) == checksum,
        _ => false,
    };
    is_same_build && debug.symbol_table().is_some()
}

/// That of the file at `path`, which is `elf`.
pub fn find(elf: &Elf<'_>, path: &Path) -> Option<FileBytes> {
    let open = |place: PathBuf| image::map(&Descriptor::open_to_read(&place).ok()?).ok();
    places(elf, path).into_iter().filter_map(open).find(|file| is_of(elf, file))
}

/// Gives `read` an object's file, and the one that has its symbols: the same, or else its debug file.
pub fn with_symbols<T>(image: &Image, read: impl FnOnce(&Elf<'_>, &Elf<'_>) -> T) -> Option<T> {
    let elf = image.elf()?;
    let has_symbols = elf.symbol_table().is_some();
    let debug_file =
        if has_symbols { None } else { find(&elf, &ObjectFile::of(&image.loaded, 0).path) };
    let debug_elf = debug_file.as_ref().and_then(|file| analysis::parse(file).ok());
    Some(read(&elf, debug_elf.as_ref().unwrap_or(&elf)))
}
