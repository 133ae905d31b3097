//! Keeps the plans of large objects, since decoding all their code is most of what a start takes.
//!
//! They lie in the directory `detours` that the `fdr` command makes beside its own copy of libfdr, so they are
//! of this build, and whoever can change them can change libfdr too. There is one file for each path, which
//! the plan of a newer build replaces. Whatever fails here only costs time.

use std::io::{self, IoSlice};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use fdr_writer::interface::sources::{ObjectFile, with_known_sources};
use fdr_writer::interface::system::{Descriptor, call, loaded, tid};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::analysis::detours::{self, plan::Plan};
use crate::arch::detour::Stubs;
use crate::elf::Elf;
use crate::image::{self, Image};

/// A file that is smaller is decoded about as fast as its plan is read.
const SMALLEST_FILE: usize = 256 << 10;

fn place(file: &ObjectFile) -> Option<PathBuf> {
    let library = loaded::containing(place as *const () as usize)?.name;
    let name = format!("{:08x}", crc32fast::hash(file.path.as_os_str().as_bytes()));
    library.is_absolute().then(|| library.with_file_name("detours").join(name))
}

/// What tells a build of a file from any other.
fn key(file: &ObjectFile) -> Vec<u8> {
    [&file.build_id, [file.size, file.modified].as_bytes(), file.path.as_os_str().as_bytes()]
        .concat()
}

/// Each array is its length in bytes and then those, and a checksum ends the file.
fn write(path: &Path, key: &[u8], plan: &Plan) -> io::Result<()> {
    let Plan { functions, sites, stubs, inner_starts, relays } = plan;
    let arrays = [
        key,
        functions.as_bytes(),
        sites.as_bytes(),
        &stubs.code,
        stubs.displacements.as_bytes(),
        stubs.pieces.as_bytes(),
        stubs.probes.as_bytes(),
        inner_starts.as_bytes(),
        relays.as_bytes(),
    ];
    let lengths = arrays.map(|array| array.len().to_le_bytes());
    let mut pieces = Vec::new();
    let mut checksum = crc32fast::Hasher::new();
    for bytes in lengths.iter().zip(arrays).flat_map(|(len, array)| [len, array]) {
        checksum.update(bytes);
        pieces.push(IoSlice::new(bytes));
    }
    let checksum = checksum.finalize().to_le_bytes();
    pieces.push(IoSlice::new(&checksum));

    let draft = path.with_added_extension(tid().to_string());
    let file = Descriptor::create(&draft)?;
    let placed =
        file.write_at(&mut pieces, 0).and_then(|()| call(|| rustix::fs::rename(&draft, path)));
    if placed.is_err() {
        call(|| rustix::fs::unlink(&draft))?;
    }
    placed
}

fn take<T: FromBytes + IntoBytes + Immutable>(bytes: &mut &[u8]) -> Option<Vec<T>> {
    let len = usize::from_le_bytes(*bytes.split_off(..size_of::<usize>())?.first_chunk()?);
    let from = bytes.split_off(..len)?;
    let mut array = T::new_vec_zeroed(len / size_of::<T>()).ok()?;
    from.write_to(array.as_mut_bytes()).ok()?;
    Some(array)
}

fn read(path: &Path, key: &[u8]) -> Option<Plan> {
    let file = image::map(&Descriptor::open_to_read(path).ok()?).ok()?;
    let (mut bytes, checksum) = file.split_last_chunk()?;
    if crc32fast::hash(bytes).to_le_bytes() != *checksum || take::<u8>(&mut bytes)? != key {
        return None;
    }
    let bytes = &mut bytes;
    Some(Plan {
        functions: take(bytes)?,
        sites: take(bytes)?,
        stubs: Stubs {
            code: take(bytes)?,
            displacements: take(bytes)?,
            pieces: take(bytes)?,
            probes: take(bytes)?,
        },
        inner_starts: take(bytes)?,
        relays: take(bytes)?,
    })
}

/// Plans that were made without the host's lock, each with its key. Used only under that lock.
static MADE_AHEAD: Mutex<Vec<(Vec<u8>, Plan)>> = Mutex::new(Vec::new());

fn made_ahead() -> MutexGuard<'static, Vec<(Vec<u8>, Plan)>> {
    MADE_AHEAD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes the plans of `images` for the next scan, in place of any earlier ones. A program that is in full
/// flight would wait for the analysis in `fork` and in `dlopen`, if the scan did it.
pub fn plan_ahead(images: &[Image]) {
    let plan = |image: &Image| {
        let elf = image.elf()?;
        Some((key(&ObjectFile::of(&image.loaded, 0)), detours::analyse(&elf)))
    };
    let plans = images.iter().filter_map(plan).collect();
    with_known_sources(|_| *made_ahead() = plans);
}

/// The plan of an object, from the cache or for it.
pub fn plan(image: &Image, elf: &Elf<'_>) -> Plan {
    let file = ObjectFile::of(&image.loaded, 0);
    let key = key(&file);
    if let Some((_, plan)) = made_ahead().extract_if(.., |(own, _)| *own == key).next() {
        return plan;
    }
    let place = if elf.data().len() >= SMALLEST_FILE { place(&file) } else { None };
    let Some(path) = place else { return detours::analyse(elf) };
    if let Some(plan) = read(&path, &key) {
        return plan;
    }
    let plan = detours::analyse(elf);
    let _ = write(&path, &key, &plan);
    plan
}
