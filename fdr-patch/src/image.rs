//! A loaded object together with its file.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fdr_writer::interface::sources::{ObjectFile, Patching};
use fdr_writer::interface::system::Descriptor;
use fdr_writer::interface::system::loaded::Loaded;
use fdr_writer::interface::system::mapping::FileBytes;
use object::{Object, ObjectSymbol};

use crate::analysis;
use crate::elf::Elf;

/// The bytes of a program's or a library's file.
pub fn map(file: &Descriptor) -> io::Result<FileBytes> {
    // SAFETY: a file that is being run cannot change without wrecking its program as well.
    unsafe { FileBytes::map(file, file.status()?.st_size as usize) }
}

/// Whether an object is the C library that libfdr runs on.
pub fn is_libc(loaded: &Loaded) -> bool {
    // SAFETY: takes nothing. Unlike a function's address, that of its text is never the executable's.
    let version = unsafe { libc::gnu_get_libc_version() } as usize;
    !loaded.is_executable() && loaded.segment(version..version + 1).is_some()
}

/// Whether the option `patch` or `libc` asks for an object.
pub fn is_selected(loaded: &Loaded, patching: &Patching) -> bool {
    patching.executable && loaded.is_executable()
        || patching.libc && is_libc(loaded)
        || !patching.objects.is_empty() && patching.names(&ObjectFile::of(loaded, 0).path)
}

/// By this section a parent knows a static program that has libfdr.
#[used]
#[unsafe(link_section = "fdr_library")]
static PRESENCE: u8 = 1;

/// Whether `fdr attach` has loaded libfdr into a program that was running.
pub fn is_loaded_late() -> bool {
    // SAFETY: it reads a static. The read is volatile since the file may have another value than the source.
    unsafe { (&raw const PRESENCE).read_volatile() == fdr_core::attach::LOADED_LATE }
}

/// Counts the beginnings and the ends of announcements. The loader's lock, or the host's, orders it.
static ANNOUNCEMENTS: AtomicU64 = AtomicU64::new(0);

/// A moment, told by the loader's announcements: its calls to us just before an object's constructors.
#[derive(Clone, Copy)]
pub struct Announcement(u64);

impl Announcement {
    /// Runs `work` as one.
    pub fn make(work: impl FnOnce()) {
        ANNOUNCEMENTS.fetch_add(1, Relaxed);
        work();
        ANNOUNCEMENTS.fetch_add(1, Relaxed);
    }

    pub fn now() -> Announcement {
        Announcement(ANNOUNCEMENTS.load(Relaxed))
    }

    /// Whether this moment is in an announcement that has not ended.
    pub fn is_under_way(self) -> bool {
        self.0 % 2 == 1 && self.0 == Announcement::now().0
    }

    /// Whether no whole announcement lies between `earlier` and this.
    pub fn comes_next_after(self, earlier: Announcement) -> bool {
        self.0 - earlier.0 <= 2
    }
}

pub struct Image {
    pub loaded: Loaded,
    /// Its constructors, and anything else, may have run before it was found.
    pub is_late: bool,
    file: FileBytes,
}

impl Image {
    /// `is_first_scan` says that no constructor has run yet.
    pub fn open(loaded: &Loaded, is_first_scan: bool) -> io::Result<Image> {
        let open = |path: PathBuf| Image::open_at(&path, loaded, is_first_scan);
        open(loaded.openable())
            .or_else(|error| loaded.mapped_file().and_then(|path| open(path).ok()).ok_or(error))
    }

    fn open_at(path: &Path, loaded: &Loaded, is_first_scan: bool) -> io::Result<Image> {
        let file = map(&Descriptor::open_to_read(path)?)?;
        let elf = analysis::parse(&file).map_err(io::Error::other)?;
        if elf.build_id().ok().flatten().unwrap_or_default() != loaded.build_id {
            return Err(io::Error::other("another version has taken its place"));
        }
        let announces_itself =
            || elf.dynamic_symbols().any(|symbol| symbol.name_bytes() == Ok(b"__gmon_start__"));
        let is_late = !is_first_scan && !announces_itself();
        Ok(Image { loaded: loaded.clone(), is_late, file })
    }

    pub fn elf(&self) -> Option<Elf<'_>> {
        analysis::parse(&self.file).ok()
    }

    /// Where an address of the file is in this process.
    pub fn address(&self, in_file: u64) -> usize {
        self.loaded.bias.wrapping_add(in_file as usize)
    }

    /// The same for `len` bytes.
    pub fn addresses(&self, in_file: u64, len: usize) -> Range<usize> {
        let start = self.address(in_file);
        start..start.saturating_add(len)
    }

    /// The other way.
    pub fn in_file(&self, address: usize) -> u64 {
        address.wrapping_sub(self.loaded.bias) as u64
    }

    /// Whether all of `addresses` is in one of its segments.
    pub fn holds(&self, addresses: Range<usize>) -> bool {
        self.loaded.segment(addresses).is_some()
    }
}
