//! A process as it is laid out at one moment: its memory, its objects, and what we use of its C library.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use fdr_core::attach::{ENTRY, FINISHER};

use super::arch::frame;
use super::object::Object;
use super::refusals;
use crate::process::{Mapping, Memory, Process};

/// The symbols by which objects are told apart.
const OF_LIBC: &str = "gnu_get_libc_version";
const OF_LOADER: &str = "__tls_get_addr";
const OF_ALLOCATOR: &str = "malloc";
const OF_LIBFDR: &str = "fdr_runtime_v1";
const OF_SANITIZERS: [&str; 3] = ["__asan_init", "__msan_init", "__tsan_init"];

/// The functions of glibc, by name.
pub struct Libc {
    pub addresses: Range<u64>,
    functions: HashMap<Vec<u8>, u64>,
    /// The code to which signal handlers return.
    pub restorer: u64,
    /// Where the distance from a thread pointer to its `errno` is.
    pub errno_offset_at: u64,
}

impl Libc {
    fn new(object: &Object) -> Option<Libc> {
        let functions: HashMap<_, _> =
            object.exports().map(|(name, address)| (name.to_vec(), address)).collect();
        let errno_location = *functions.get(&b"__errno_location"[..])?;
        Some(Libc {
            addresses: object.addresses.clone(),
            restorer: object.find_code(&frame::RESTORER)?,
            errno_offset_at: frame::errno_offset_at(object.from(errno_location)?, errno_location)?,
            functions,
        })
    }

    pub fn function(&self, name: &str) -> Result<u64> {
        let found = self.functions.get(name.as_bytes()).copied();
        found.with_context(|| {
            format!("its C library lacks {name}; attaching needs glibc 2.34 or later")
        })
    }

    /// Whether the function at `address` is one of these.
    pub fn is_one_of(&self, names: &[&str], address: u64) -> bool {
        names.iter().any(|name| self.functions.get(name.as_bytes()) == Some(&address))
    }
}

/// Whose `malloc` a process may be using.
#[derive(Clone, Copy, PartialEq)]
pub enum Allocator {
    Libc,
    Library,
    Executable,
}

pub struct Target {
    pub process: Process,
    pub memory: Memory,
    pub maps: Vec<Mapping>,
    pub objects: Vec<Object>,
    pub libc: Libc,
    pub allocator: Allocator,
    /// The loader, and the libraries that have a `malloc`.
    pub locking: Vec<Range<u64>>,
    /// The address of libfdr's [`ENTRY`], if it has libfdr.
    pub entry: Option<u64>,
    /// That of its [`FINISHER`].
    pub finisher: Option<u64>,
    image: Option<Vec<u8>>,
}

fn objects_in(process: Process, maps: &[Mapping], memory: &Memory) -> Vec<Object> {
    let Some(task) = process.living_thread() else { return Vec::new() };
    // A file may also be mapped as plain data.
    let is_run = |(index, first): &(usize, &Mapping)| {
        let mut own =
            maps[*index..].iter().take_while(|other| other.file == first.file || other.file.1 == 0);
        first.offset == 0
            && !first.is_shared
            && !first.path.as_os_str().is_empty()
            && own.any(|other| other.is_code && other.path == first.path)
    };
    maps.iter()
        .enumerate()
        .filter(is_run)
        .filter_map(|(_, first)| Object::at(first, task, memory))
        .collect()
}

impl Target {
    /// Nothing if the process has ended, or has yet to load its C library.
    pub fn of(process: Process) -> Result<Option<Target>> {
        let image = process.image();
        let Some(task) = process.living_thread() else { return Ok(None) };
        let memory = Memory::open(task).map_err(|error| refusals::explain(task, error))?;
        let maps = task.maps()?;
        let objects = objects_in(process, &maps, &memory);
        let executable = process.program();

        let (mut libc, mut entry, mut finisher, mut has_libfdr) = (None, None, None, false);
        let (mut allocator, mut locking) = (Allocator::Libc, Vec::new());
        for object in &objects {
            let wanted = [OF_LIBC, OF_LOADER, OF_ALLOCATOR, OF_LIBFDR, ENTRY, FINISHER]
                .into_iter()
                .chain(OF_SANITIZERS);
            let found: HashMap<_, _> = object
                .exports()
                .filter_map(|(own, address)| {
                    Some((wanted.clone().find(|name| name.as_bytes() == own)?, address))
                })
                .collect();
            ensure!(
                !OF_SANITIZERS.iter().any(|name| found.contains_key(name)),
                "it runs under a sanitizer, which must see every thread start; start it under `fdr record`"
            );
            has_libfdr |= found.contains_key(OF_LIBFDR);
            entry = entry.or(found.get(ENTRY).copied());
            finisher = finisher.or(found.get(FINISHER).copied());
            if found.contains_key(OF_LIBC) {
                // Of several, the first to be loaded lies highest.
                libc = Libc::new(object);
            } else if found.contains_key(OF_LOADER) {
                locking.push(object.addresses.clone());
            } else if found.contains_key(OF_ALLOCATOR) && object.path == executable {
                allocator = Allocator::Executable;
            } else if found.contains_key(OF_ALLOCATOR) {
                allocator =
                    if allocator == Allocator::Libc { Allocator::Library } else { allocator };
                locking.push(object.addresses.clone());
            }
        }
        refusals::check_program(task, libc.is_some())?;
        ensure!(
            !has_libfdr || entry.is_some(),
            "it is linked with the libfdr of an earlier release; link it anew, or start it under `fdr record`"
        );
        Ok(libc.map(|libc| Target {
            process,
            memory,
            maps,
            objects,
            libc,
            allocator,
            locking,
            entry,
            finisher,
            image,
        }))
    }

    /// Whether the process still runs the program that it ran then.
    pub fn is_same_program(&self) -> bool {
        self.image.is_some() && self.process.image() == self.image
    }

    /// Reads the mappings anew. Says whether the code is the same, and so all else still holds.
    pub fn refresh(&mut self) -> bool {
        let code =
            |maps: &[Mapping]| maps.iter().filter(|one| one.is_code).cloned().collect::<Vec<_>>();
        let now =
            self.process.living_thread().and_then(|task| task.maps().ok()).unwrap_or_default();
        let before = std::mem::replace(&mut self.maps, now);
        self.is_same_program() && code(&before) == code(&self.maps)
    }

    /// Whether the option `libc` has put detours into the C library's allocator.
    pub fn has_patched_allocator(&self) -> bool {
        let is_patched = |address: u64| {
            let file =
                self.object_at(address).and_then(|libc| libc.from(address)?.first_chunk().copied());
            self.memory.read::<[u8; 16]>(address).ok() != file
        };
        ["calloc", "free", "malloc", "mmap", "realloc"]
            .iter()
            .flat_map(|name| self.libc.function(name))
            .any(is_patched)
    }

    pub fn object_at(&self, address: u64) -> Option<&Object> {
        self.objects.iter().find(|object| object.addresses.contains(&address))
    }
}
