//! What the machine code knows of the process and the CPU. It is filled in before any site is on, and
//! whatever turns a site on publishes it, so nothing here is ordered.

use std::arch::asm;
use std::arch::x86_64::{__cpuid_count, CpuidResult};
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicPtr, AtomicU8, AtomicUsize};

use super::registers::Registers;

/// The `xsave` components of the vector and mask registers.
pub const SAVE_MASK: u32 = 0xe6;
/// The size of the area of `fxsave`, with the header of `xsave`.
const LEGACY_AREA: usize = 576;

#[repr(C)]
pub struct Globals {
    /// The offset of the thread's state from the thread pointer, or zero if it differs among threads.
    pub thread: AtomicIsize,
    /// The offset from the thread pointer of the word that names the current restartable sequence, or zero.
    pub rseq_cs: AtomicIsize,
    pub slow_path: AtomicUsize,
    /// Where the address of the program's own handler is.
    pub handler: AtomicPtr<AtomicUsize>,
    /// The vDSO's `clock_gettime`, or zero.
    pub vdso_clock: AtomicUsize,
    pub save_size: AtomicUsize,
    /// 0 for `fxsave`, 1 for `xsave`, 2 for `xsavec`.
    pub save_kind: AtomicU8,
    /// Whether `xgetbv` says which registers are in use.
    pub tracks_use: AtomicBool,
    /// Whether the vector registers have 256 bits, and are best saved whole without asking.
    pub saves_wide: AtomicBool,
    pub has_avx: AtomicBool,
}

pub static GLOBALS: Globals = Globals {
    thread: AtomicIsize::new(0),
    rseq_cs: AtomicIsize::new(0),
    slow_path: AtomicUsize::new(0),
    handler: AtomicPtr::new(std::ptr::null_mut()),
    vdso_clock: AtomicUsize::new(0),
    save_size: AtomicUsize::new(LEGACY_AREA),
    save_kind: AtomicU8::new(0),
    tracks_use: AtomicBool::new(false),
    saves_wide: AtomicBool::new(false),
    has_avx: AtomicBool::new(false),
};

/// Names the function that serves what the machine code cannot. It gets the kind of the event, the
/// site word, the stack pointer and the first argument. This must come before any site is on.
pub fn set_slow_path(slow: extern "C" fn(u32, u32, u64, Registers)) {
    GLOBALS.slow_path.store(slow as usize, Relaxed);
}

/// Says where the handler of [`HANDLED`](crate::append::site_word::HANDLED) words is, before any site has one.
///
/// # Safety
///
/// It must always hold a number below a page, for none, or a C function that takes XRay's id and action.
pub unsafe fn set_handler(handler: &'static AtomicUsize) {
    GLOBALS.handler.store(std::ptr::from_ref(handler).cast_mut(), Relaxed);
}

/// Says where an initial-exec reference has put the thread's state, which trampolines need.
///
/// # Safety
///
/// `offset` must be that of `fdr_thread` from the thread pointer.
pub unsafe fn use_static_tls(offset: isize) {
    GLOBALS.thread.store(offset, Relaxed);
}

/// Where the calling thread's state is.
#[repr(C)]
pub struct Location {
    pub offset: isize,
    descriptor: *const [isize; 2],
}

unsafe extern "C" {
    pub safe fn fdr_locate_thread() -> Location;
}

impl Location {
    /// Whether every thread has the same offset. The loader's descriptor then simply holds it.
    fn is_static(&self) -> bool {
        // SAFETY: unless the linker has put the offset in its place, it points at two words.
        self.descriptor as isize == self.offset || unsafe { (*self.descriptor)[1] } == self.offset
    }
}

/// The offset of the `rseq_cs` field of the area that glibc has registered, if it has.
fn registered_rseq() -> Option<isize> {
    let (offset, size): (*const isize, *const u32);
    // SAFETY: takes the addresses of two weak symbols, which are null before glibc 2.35.
    unsafe {
        asm!(
            ".weak __rseq_offset", ".weak __rseq_size",
            "mov {}, [rip + __rseq_offset@GOTPCREL]", "mov {}, [rip + __rseq_size@GOTPCREL]",
            out(reg) offset, out(reg) size, options(nostack, nomem, preserves_flags),
        );
    }
    // SAFETY: where they exist, these are constants of glibc's ABI with these types.
    let (offset, size) = unsafe { (*offset.as_ref()?, *size.as_ref()?) };
    (size > 0).then_some(offset + 8)
}

fn learn_how_to_save_vectors() {
    const OSXSAVE: u32 = 1 << 27;
    const AVX: u32 = 1 << 2;
    const XSAVEC: u32 = 1 << 1;
    const XGETBV_IN_USE: u32 = 1 << 2;
    if cpuid(1, 0).ecx & OSXSAVE == 0 {
        return;
    }
    let components = cpuid(0xd, 0).eax & SAVE_MASK;
    if components & AVX != 0 {
        let last = cpuid(0xd, components.ilog2());
        GLOBALS.save_size.store((last.ebx + last.eax) as usize, Relaxed);
        GLOBALS.has_avx.store(is_x86_feature_detected!("avx"), Relaxed);
    }
    let features = cpuid(0xd, 1).eax;
    GLOBALS.save_kind.store(1 + u8::from(features & XSAVEC != 0), Relaxed);
    GLOBALS.tracks_use.store(features & XGETBV_IN_USE != 0, Relaxed);
    // On a Zen 3, `xgetbv` takes as long as a record and a half. On Intel's cores, loading the upper halves would slow the
    // program's SSE code down.
    let is_amd = cpuid(0, 0).ebx == u32::from_le_bytes(*b"Auth");
    GLOBALS
        .saves_wide
        .store(is_amd && GLOBALS.has_avx.load(Relaxed) && components < 2 * AVX, Relaxed);
}

/// Fills in the rest of [`GLOBALS`]. Says whether the kernel restarts sequences.
pub fn prepare() -> bool {
    // In a virtual machine each `cpuid` takes tens of microseconds, so ask once.
    static HAS_ASKED: Once = Once::new();
    HAS_ASKED.call_once(learn_how_to_save_vectors);
    if GLOBALS.thread.load(Relaxed) == 0 {
        let location = fdr_locate_thread();
        if location.is_static() {
            GLOBALS.thread.store(location.offset, Relaxed);
        }
    }
    let rseq = registered_rseq();
    GLOBALS.rseq_cs.store(rseq.unwrap_or(0), Relaxed);
    rseq.is_some()
}

/// Whether the CPU says that its counter runs at one rate in every power state.
pub fn has_invariant_counter() -> bool {
    const POWER_LEAF: u32 = 0x8000_0007;
    const INVARIANT: u32 = 1 << 8;
    cpuid(0x8000_0000, 0).eax >= POWER_LEAF && cpuid(POWER_LEAF, 0).edx & INVARIANT != 0
}

#[allow(unused_unsafe, reason = "later versions of Rust need no block")]
fn cpuid(leaf: u32, subleaf: u32) -> CpuidResult {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { __cpuid_count(leaf, subleaf) }
}
