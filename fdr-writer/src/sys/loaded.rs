//! The executable and the libraries that are loaded in this process. Looking at them takes the
//! loader's lock on its list, so nothing here is signal-safe.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::ops::{ControlFlow, Range};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::mm::MprotectFlags;

use super::c_library::symbol;
use super::file::{Descriptor, FileId};
use super::identity;
use crate::arch::PAGE;

/// A loaded segment.
#[derive(Clone, Debug)]
pub struct Segment {
    /// Its addresses in this process.
    pub addresses: Range<usize>,
    /// What the loader allows there.
    pub protection: MprotectFlags,
}

impl Segment {
    /// Whether it can be executed.
    pub fn is_code(&self) -> bool {
        self.protection.contains(MprotectFlags::EXEC)
    }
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
    /// Whether it is the executable.
    pub fn is_executable(&self) -> bool {
        self.name.as_os_str().is_empty()
    }

    /// A path at which its file can be opened now.
    pub fn openable(&self) -> PathBuf {
        const ITSELF: &str = "/proc/self/exe";
        if !self.is_executable() {
            // The directory may have changed since a relative name was used.
            let path = if self.name.is_absolute() { None } else { self.mapped_path() };
            return path.unwrap_or_else(|| self.name.clone());
        }
        // SAFETY: takes only a number.
        let has_no_interpreter = unsafe { libc::getauxval(libc::AT_BASE) } == 0;
        // `ld.so PROGRAM` makes the loader the kernel's idea of the executable.
        let was_run_by_loader = has_no_interpreter && all().len() > 2;
        if !was_run_by_loader && FileId::at(ITSELF).is_ok() {
            return ITSELF.into();
        }
        self.mapped_path().unwrap_or_else(identity::executable)
    }

    /// Whether it is the kernel's own library, which has no file.
    pub fn is_vdso(&self) -> bool {
        // SAFETY: takes only a number.
        let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as usize;
        self.segment(start..start + 1).is_some()
    }

    /// The line of `/proc/self/maps` for its start.
    fn first_mapping(&self) -> Option<Vec<u8>> {
        let prefix = format!("{:08x}-", self.segments.first()?.addresses.start & !(PAGE - 1));
        let maps = Descriptor::open_to_read(c"/proc/self/maps").ok()?.read_all().ok()?;
        let mut lines = maps.split(|&byte| byte == b'\n');
        lines.find(|line| line.starts_with(prefix.as_bytes())).map(<[u8]>::to_vec)
    }

    /// A path to its file even if that has been replaced. Only a privileged process can open it.
    pub fn mapped_file(&self) -> Option<PathBuf> {
        let line = self.first_mapping()?;
        let (start, end) =
            str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?.split_once('-')?;
        let [start, end] = [start, end].map(|address| address.trim_start_matches('0'));
        Some(format!("/proc/self/map_files/{start}-{end}").into())
    }

    fn mapped_path(&self) -> Option<PathBuf> {
        let line = self.first_mapping()?;
        Some(OsStr::from_bytes(&line[line.iter().position(|&byte| byte == b'/')?..]).into())
    }

    /// The segment that holds all of `addresses`.
    pub fn segment(&self, addresses: Range<usize>) -> Option<&Segment> {
        self.segments.iter().find(|segment| {
            segment.addresses.start <= addresses.start && addresses.end <= segment.addresses.end
        })
    }
}

/// A loaded object as the loader describes it, while the loader keeps it from being unloaded.
pub struct Headers<'a> {
    /// What the loader added to the addresses in its file.
    pub bias: usize,
    name: &'a CStr,
    headers: &'a [libc::Elf64_Phdr],
    /// How many objects the process has ever loaded, and how many it has unloaded.
    changes: [u64; 2],
}

impl<'a> Headers<'a> {
    fn of_type(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, &'a libc::Elf64_Phdr)> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.bias.wrapping_add(header.p_vaddr as usize);
            (start..start + header.p_memsz as usize, header)
        })
    }

    /// Whether `address` is in one of its segments.
    pub fn holds(&self, address: usize) -> bool {
        self.of_type(libc::PT_LOAD).any(|(addresses, _)| addresses.contains(&address))
    }

    /// The bytes and the alignment of each of its loaded segments of a type that nothing writes to.
    pub fn contents(&self, kind: u32) -> impl Iterator<Item = (&'a [u8], usize)> {
        let loaded = self.of_type(kind).filter(|(addresses, _)| {
            !addresses.is_empty() && self.holds(addresses.start) && self.holds(addresses.end - 1)
        });
        loaded.map(|(addresses, header)| {
            // SAFETY: the bytes are loaded, and stay so for `'a`.
            let bytes =
                unsafe { std::slice::from_raw_parts(addresses.start as _, addresses.len()) };
            (bytes, header.p_align as usize)
        })
    }

    /// The contents of its first note with this owner and type.
    pub fn note(&self, owner: &CStr, kind: u32) -> Option<&'a [u8]> {
        self.contents(libc::PT_NOTE)
            .find_map(|(notes, alignment)| find_note(notes, alignment.max(4), owner, kind))
    }

    fn describe(&self) -> Loaded {
        const BUILD_ID: u32 = 3;
        let segment = |(addresses, header): (_, &libc::Elf64_Phdr)| {
            let mut protection = MprotectFlags::empty();
            protection.set(MprotectFlags::READ, header.p_flags & libc::PF_R != 0);
            protection.set(MprotectFlags::WRITE, header.p_flags & libc::PF_W != 0);
            protection.set(MprotectFlags::EXEC, header.p_flags & libc::PF_X != 0);
            Segment { addresses, protection }
        };
        Loaded {
            bias: self.bias,
            name: OsStr::from_bytes(self.name.to_bytes()).into(),
            build_id: self.note(c"GNU", BUILD_ID).unwrap_or_default().to_vec(),
            segments: self.of_type(libc::PT_LOAD).map(segment).collect(),
        }
    }
}

fn find_note<'a>(
    mut notes: &'a [u8],
    alignment: usize,
    owner: &CStr,
    kind: u32,
) -> Option<&'a [u8]> {
    loop {
        let field =
            |index: usize| Some(u32::from_le_bytes(*notes.get(4 * index..)?.first_chunk()?));
        let (name_len, len) = (field(0)? as usize, field(1)? as usize);
        let start = (12 + name_len).next_multiple_of(alignment);
        if field(2)? == kind && notes.get(12..12 + name_len)? == owner.to_bytes_with_nul() {
            return notes.get(start..start + len);
        }
        notes = notes.get((start + len).next_multiple_of(alignment)..)?;
    }
}

/// Shows `visitor` each loaded object, the executable first, until it breaks with a value.
///
/// Meanwhile the loader can neither list a new object nor unmap one. Its lock is recursive.
pub fn visit<T>(mut visitor: impl FnMut(&Headers<'_>) -> ControlFlow<T>) -> Option<T> {
    type Step<'a> = &'a mut dyn FnMut(&Headers<'_>) -> bool;
    unsafe extern "C" fn call(info: *mut libc::dl_phdr_info, _: usize, step: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, with a C string and that many headers, and
        // passes on our own pointer.
        unsafe {
            let info = &*info;
            let object = Headers {
                bias: info.dlpi_addr as usize,
                name: if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) },
                headers: std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
                changes: [info.dlpi_adds, info.dlpi_subs],
            };
            (*step.cast::<Step<'_>>())(&object).into()
        }
    }
    let mut found = None;
    let mut step: Step<'_> = &mut |object| {
        found = visitor(object).break_value();
        found.is_some()
    };
    // SAFETY: `call` takes the pointer as what it is.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut step).cast()) };
    found
}

/// Everything that is loaded, the executable first.
pub fn all() -> Vec<Loaded> {
    let mut objects = Vec::new();
    visit(|object| {
        objects.push(object.describe());
        ControlFlow::<()>::Continue(())
    });
    objects
}

/// How many objects the process has ever loaded, and how many it has unloaded.
pub fn changes() -> [u64; 2] {
    visit(|first| ControlFlow::Break(first.changes)).unwrap_or_default()
}

/// The bytes of TLS that the loaded objects have together.
pub fn tls_bytes() -> usize {
    let mut bytes = 0;
    visit(|object| {
        bytes += object.of_type(libc::PT_TLS).map(|(addresses, _)| addresses.len()).sum::<usize>();
        ControlFlow::<()>::Continue(())
    });
    bytes
}

/// Runs `work` while the loader can neither list a new object nor unmap one.
pub fn frozen<T>(work: impl FnOnce() -> T) -> T {
    let mut work = Some(work);
    let result = visit(|_| ControlFlow::Break(work.take().map(|work| work())));
    result.flatten().expect("the executable is always loaded")
}

/// The object that holds `address`.
pub fn containing(address: usize) -> Option<Loaded> {
    visit(|object| match object.holds(address) {
        true => ControlFlow::Break(object.describe()),
        false => ControlFlow::Continue(()),
    })
}

/// Keeps the object that holds this code from being unloaded: threads and the kernel point into it.
///
/// Takes the loader's lock, so the caller must hold no other.
pub fn pin_this_object() {
    type Open = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;
    let Some(object) = containing(pin_this_object as *const () as usize) else { return };
    if object.is_executable() {
        return;
    }
    let Ok(name) = CString::new(object.name.as_os_str().as_bytes()) else { return };
    // Looked up, since linking `dlopen` into a static executable draws a warning.
    let address = symbol(libc::RTLD_DEFAULT, c"dlopen");
    // SAFETY: the symbol has this type, and the call reads a C string.
    unsafe {
        if let Some(open) = std::mem::transmute::<*mut c_void, Option<Open>>(address) {
            open(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
    }
}
