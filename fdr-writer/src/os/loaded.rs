//! The executable and the libraries that are loaded in this process.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::{identity, sys};
use crate::log::functions::ObjectFile;

/// A loaded segment.
#[derive(Clone, Debug)]
pub struct Segment {
    /// Its addresses in this process.
    pub addresses: Range<usize>,
    /// Its `PROT_` flags.
    pub protection: i32,
}

/// An executable or a library.
#[derive(Clone, Debug)]
pub struct Loaded {
    /// What the loader added to the addresses in its file.
    pub bias: usize,
    /// The name that it was loaded by. Empty for the executable.
    pub name: PathBuf,
    /// Its GNU build id, or nothing.
    pub build_id: Vec<u8>,
    /// Its loaded segments.
    pub segments: Vec<Segment>,
}

impl Loaded {
    /// A path at which its file can be opened now.
    pub fn openable(&self) -> PathBuf {
        let is_executable = self.name.as_os_str().is_empty();
        let itself = PathBuf::from("/proc/self/exe");
        // SAFETY: takes only a number.
        let by_loader = || unsafe { libc::getauxval(libc::AT_BASE) } == 0 && all().len() > 2;
        match () {
            () if !is_executable && self.name.is_absolute() => self.name.clone(),
            () if is_executable && itself.exists() && !by_loader() => itself,
            // The directory may have changed since, and `ld.so PROGRAM` makes the loader the executable.
            () => self.mapped_path().unwrap_or_else(|| {
                if is_executable { identity::executable() } else { self.name.clone() }
            }),
        }
    }

    fn mapped_path(&self) -> Option<PathBuf> {
        let prefix = format!("{:08x}-", self.segments.first()?.addresses.start & !0xfff);
        let maps = std::fs::read("/proc/self/maps").ok()?;
        let line =
            maps.split(|&byte| byte == b'\n').find(|line| line.starts_with(prefix.as_bytes()))?;
        Some(OsStr::from_bytes(&line[line.iter().position(|&byte| byte == b'/')?..]).into())
    }

    /// Its description for the log, with an [`Object`](fdr_core::table::Object) kind.
    pub fn file(&self, kind: u32) -> ObjectFile {
        let path = self.openable();
        let metadata = path.metadata().ok();
        // Not `canonicalize`, which would call the program's `malloc`.
        let real = path.starts_with("/proc").then(|| path.read_link().ok()).flatten();
        ObjectFile::new(kind, real.unwrap_or(path), self.build_id.clone(), metadata)
    }

    /// The segment that holds all of `addresses`.
    pub fn segment(&self, addresses: Range<usize>) -> Option<&Segment> {
        self.segments.iter().find(|segment| {
            segment.addresses.start <= addresses.start && addresses.end <= segment.addresses.end
        })
    }
}

fn build_id(mut notes: &[u8], alignment: usize) -> Option<Vec<u8>> {
    loop {
        let field = |index: usize| {
            Some(u32::from_le_bytes(*notes.get(4 * index..)?.first_chunk()?) as usize)
        };
        let (name_len, len, kind) = (field(0)?, field(1)?, field(2)?);
        let start = (12 + name_len).next_multiple_of(alignment);
        if kind == 3 && notes.get(12..12 + name_len)? == b"GNU\0" {
            return Some(notes.get(start..start + len)?.to_vec());
        }
        notes = notes.get((start + len).next_multiple_of(alignment)..)?;
    }
}

/// Everything that is loaded, the executable first.
pub fn all() -> Vec<Loaded> {
    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        objects: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, with a C string and that many headers, and
        // passes on our own pointer.
        let (info, objects, name, headers) = unsafe {
            let (info, objects) = (&*info, &mut *objects.cast::<Vec<Loaded>>());
            let name = if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) };
            (
                info,
                objects,
                name,
                std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
            )
        };
        let bias = info.dlpi_addr as usize;
        let addresses = |header: &libc::Elf64_Phdr| {
            let start = bias.wrapping_add(header.p_vaddr as usize);
            start..start + header.p_memsz as usize
        };
        let segment = |header: &libc::Elf64_Phdr| {
            let flags = [
                (libc::PF_R, libc::PROT_READ),
                (libc::PF_W, libc::PROT_WRITE),
                (libc::PF_X, libc::PROT_EXEC),
            ];
            let protection = flags
                .iter()
                .filter(|(flag, _)| header.p_flags & flag != 0)
                .map(|(_, protection)| protection)
                .sum();
            Segment { addresses: addresses(header), protection }
        };
        let segments =
            headers.iter().filter(|header| header.p_type == libc::PT_LOAD).map(segment).collect();
        let mut object = Loaded {
            bias,
            name: OsStr::from_bytes(name.to_bytes()).into(),
            build_id: Vec::new(),
            segments,
        };
        let notes = headers.iter().filter(|header| {
            header.p_type == libc::PT_NOTE && object.segment(addresses(header)).is_some()
        });
        let id = notes.into_iter().find_map(|header| {
            // SAFETY: the notes lie in a loaded segment, and the loader keeps the object while we look.
            build_id(
                unsafe {
                    std::slice::from_raw_parts(
                        addresses(header).start as *const u8,
                        header.p_memsz as usize,
                    )
                },
                header.p_align.max(4) as usize,
            )
        });
        object.build_id = id.unwrap_or_default();
        objects.push(object);
        0
    }
    let mut objects = Vec::new();
    // SAFETY: `visit` takes the pointer as what it is.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut objects).cast()) };
    objects
}

/// How many objects the process has ever loaded, and how many it has unloaded.
pub fn changes() -> [u64; 2] {
    unsafe extern "C" fn first(
        info: *mut libc::dl_phdr_info,
        _: usize,
        changes: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description and our own pointer.
        unsafe { *changes.cast() = [(*info).dlpi_adds, (*info).dlpi_subs] };
        1
    }
    let mut changes = [0_u64; 2];
    // SAFETY: `first` takes the pointer as what it is.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut changes).cast()) };
    changes
}

/// Runs `work` while the loader can neither list a new object nor unmap one.
pub fn frozen<T>(work: impl FnOnce() -> T) -> T {
    unsafe extern "C" fn first(_: *mut libc::dl_phdr_info, _: usize, once: *mut c_void) -> c_int {
        // SAFETY: the loader passes on our own pointer.
        (unsafe { &mut *once.cast::<&mut dyn FnMut()>() })();
        1
    }
    let (mut work, mut result) = (Some(work), None);
    let mut once: &mut dyn FnMut() = &mut || result = work.take().map(|work| work());
    // SAFETY: `first` takes the pointer as what it is. The loader's lock is recursive.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut once).cast()) };
    result.expect("the executable is always loaded")
}

/// The object that holds `address`.
pub fn containing(address: usize) -> Option<Loaded> {
    all().into_iter().find(|object| object.segment(address..address + 1).is_some())
}

/// Keeps the object that holds this code from being unloaded: threads and the kernel point into it.
///
/// Takes the loader's lock, so the caller must hold no other.
pub fn pin_this_object() {
    let Some(library) = containing(pin_this_object as *const () as usize)
        .filter(|object| !object.name.as_os_str().is_empty())
    else {
        return;
    };
    // Looked up, since linking `dlopen` into a static executable draws a warning.
    // SAFETY: the symbol has this type, and the call reads a C string.
    unsafe {
        let open: Option<unsafe extern "C" fn(*const std::ffi::c_char, c_int) -> *mut c_void> =
            std::mem::transmute(sys::symbol(c"dlopen"));
        if let (Some(open), Ok(name)) =
            (open, std::ffi::CString::new(library.name.as_os_str().as_bytes()))
        {
            open(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
    }
}
