//! Learns of the objects in the process, before their constructors run, and of their unloading.
//!
//! glibc's start files make every object call `__gmon_start__`, if anyone defines it, just before its
//! constructors. So `dlopen` needs no wrapper, which would change whose `$ORIGIN` and RUNPATH it uses,
//! and a library needs nothing of ours linked in.

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Once, PoisonError};

use fdr_writer::__internal::loaded::{self, Loaded};
use fdr_writer::__internal::{self as writer, Sources, sys};
use memmap2::Mmap;
use object::Object;

use super::hooks::{self, Hooked};
use super::next::Next;
use super::sleds::Sleds;
use super::{environment, xray};
use crate::elf::{self, Elf};

/// A loaded object with its file.
pub struct Image {
    pub loaded: Loaded,
    /// Its constructors, and anything else, may have run before it was found.
    pub is_late: bool,
    file: Mmap,
}

impl Image {
    fn open(loaded: &Loaded, is_first_scan: bool) -> io::Result<Image> {
        let file = std::fs::File::open(loaded.openable())?;
        // SAFETY: a file that is loaded cannot change without wrecking the program as well.
        let file = unsafe { Mmap::map(&file) }?;
        let elf = elf::parse(&file).map_err(io::Error::other)?;
        if elf.build_id().ok().flatten().unwrap_or_default() != loaded.build_id {
            return Err(io::Error::other("another version has taken its place"));
        }
        let announces = |symbol| object::ObjectSymbol::name_bytes(&symbol) == Ok(b"__gmon_start__");
        let is_late = !is_first_scan && !elf.dynamic_symbols().any(announces);
        Ok(Image { loaded: loaded.clone(), is_late, file })
    }

    pub fn elf(&self) -> Option<Elf<'_>> {
        elf::parse(&self.file).ok()
    }
}

struct Known {
    loaded: Loaded,
    key: u64,
    /// A place that patching changes, and that therefore tells a reloaded copy from this one.
    first_sled: Option<usize>,
}

struct Loader {
    known: Vec<Known>,
    changes: [u64; 2],
    /// Small even numbers; an object's hooks have the odd one after. Macro sites use addresses.
    next_key: u64,
}

/// Used only under the host's lock, so it is never contended.
static LOADER: Mutex<Loader> =
    Mutex::new(Loader { known: Vec::new(), changes: [0; 2], next_key: 0 });

fn is_same(one: &Loaded, other: &Loaded) -> bool {
    (one.bias, &one.name, &one.build_id) == (other.bias, &other.name, &other.build_id)
}

fn scan(sources: &mut Sources) {
    let loader = &mut *LOADER.lock().unwrap_or_else(PoisonError::into_inner);
    let changes = loaded::changes();
    let before = std::mem::replace(&mut loader.changes, changes);
    if changes == before && !loader.known.is_empty() {
        return;
    }
    super::heap::keep_spare();
    let all = loaded::all();
    let may_be_reloaded = changes[0] != before[0] && changes[1] != before[1];
    loader.known.retain(|known| {
        // SAFETY: the address is inside an object that is loaded just as it was then.
        let is_fresh = |sled| may_be_reloaded && unsafe { super::sled::is_as_compiled(sled) };
        let stays = all.iter().any(|loaded| is_same(loaded, &known.loaded))
            && !known.first_sled.is_some_and(is_fresh);
        if !stays {
            sources.remove(known.key);
            sources.remove(known.key + 1);
        }
        stays
    });
    let is_first_scan = loader.known.is_empty();
    for loaded in all {
        if !loader.known.iter().any(|known| is_same(&known.loaded, &loaded)) {
            loader.next_key += 2;
            let first_sled = match Image::open(&loaded, is_first_scan) {
                Ok(image) => add(Arc::new(image), loader.next_key, sources),
                Err(_) if loaded.is_vdso() => None,
                Err(error) => {
                    let why = format!(
                        "cannot be read, so it is not recorded, if it is instrumented: {error}"
                    );
                    environment::report(&loaded.openable(), &why);
                    None
                }
            };
            loader.known.push(Known { loaded, key: loader.next_key, first_sled });
        }
    }
}

/// Adds an object's sources, and gives the address of its first entry sled.
fn add(image: Arc<Image>, key: u64, sources: &mut Sources) -> Option<usize> {
    let elf = image.elf()?;
    if image.loaded.name.as_os_str().is_empty() {
        hooks::learn_aliases(&elf);
    }
    if let Some(hooked) = Hooked::new(&image, &elf) {
        sources.add(key + 1, Box::new(hooked));
    }
    let sleds = Sleds::new(&image, &elf).inspect_err(|why| {
        environment::report(&image.loaded.file(0).path, &format!("is not recorded: {why}"));
    });
    let sleds = sleds.ok()??;
    let first = sleds.first_entry();
    if let Some(code) = sleds.shared_with_xray() {
        super::handover::watch(code, key);
    }
    sources.add(
        key,
        if xray::is_linked() { Box::new(xray::Gated::new(sleds)) } else { Box::new(sleds) },
    );
    first
}

/// A static program names this to pull libfdr out of the archive.
#[unsafe(no_mangle)]
pub extern "C" fn fdr_start() {
    start();
}

/// libfdr's constructor. It is not exported, so no other copy of libfdr can stand in for it.
#[inline(never)]
pub extern "C" fn start() {
    static STARTED: Once = Once::new();
    if sys::is_foreign_libc() {
        return;
    }
    // Outside the `Once`, since these take the loader's lock, under which we may also be called.
    let is_host = writer::is_host();
    if !STARTED.is_completed() {
        super::handover::MPROTECT.find();
        super::clone::CLONE.find();
        super::exec::prepare();
    }
    STARTED.call_once(|| {
        let offset;
        // SAFETY: reads a constant that the loader has filled in, which is what the call asks for.
        unsafe {
            std::arch::asm!("mov {}, [rip + fdr_thread@GOTTPOFF]", out(reg) offset, options(nostack, nomem));
            writer::use_static_tls(offset);
        }
        if is_host {
            writer::set_loader(scan, fdr_core::names::demangle);
        }
    });
    // Only keeps later calls out.
    static HAS_ENVIRONMENT: AtomicBool = AtomicBool::new(false);
    if !HAS_ENVIRONMENT.swap(true, Relaxed) {
        // SAFETY: additions mean that we were preloaded, and then this is before any constructor.
        unsafe { environment::take_over(is_host) };
    }
    writer::rescan();
}

#[used]
#[unsafe(link_section = ".init_array.00099")]
static CONSTRUCTOR: extern "C" fn() = start;

/// A library that was linked with `-nostartfiles` calls nothing of ours, and may not be known yet.
#[used]
#[unsafe(link_section = ".fini_array.00101")]
static DESTRUCTOR: extern "C" fn() = start;

/// Called by each object that is loaded, before its constructors.
#[unsafe(no_mangle)]
pub extern "C" fn __gmon_start__() {
    start();
}

/// gcc's AddressSanitizer refuses to start after a preloaded library unless it is told that this is fine.
#[unsafe(no_mangle)]
pub extern "C" fn __asan_default_options() -> *const std::ffi::c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// Wraps `dlclose`, which does not care who calls it.
///
/// # Safety
///
/// As for `dlclose`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    static NEXT: Next<unsafe extern "C" fn(*mut c_void) -> c_int> = Next::new(c"dlclose");
    // A static program has no next one, and a library may always stay loaded.
    let Some(next) = NEXT.find() else { return 0 };
    super::unwind::forget_finder();
    // SAFETY: the caller's promise.
    let result = writer::unloading(|| unsafe { next(handle) });
    super::unwind::forget_finder();
    result
}
