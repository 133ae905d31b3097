//! The machine code of the recording path on x86-64, and Rust's view of it.
//!
//! An event takes the first of three paths that can serve it:
//!
//! 1. A *hook* (macro functions) or a *trampoline* (sleds) counts the call and appends its record.
//! 2. `fdr_general` also moves the time and stack bases, takes back short calls, and serves threads
//!    without rseq or with shared counters.
//! 3. [`process::call::slow`](crate::session::record::slow) does the rest, with every register saved.
//!
//! The `append` benchmarks measure the first path. x86 keeps stores in order, so the plain store of
//! a buffer's length is a release store.

use std::arch::{asm, global_asm};
use std::ffi::c_void;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicU8, AtomicU32, AtomicUsize};

use fdr_core::FunctionId;
use fdr_core::record::{CallKind, MetaKind, STACK_BASE_SHIFT, STACK_WINDOW, Word};

use crate::abi::Call;
use crate::log::ring::{FULL_BUFFER, LiveBuffer};
use crate::session::member::{CLOSED_GATE, Gate};
use crate::session::thread::Thread;

/// What the machine code reads besides the thread's state. Only `commands_seen` changes once a site
/// is on, and a stale value of it costs a visit to Rust at most.
#[repr(C)]
pub struct Globals {
    /// The offset of the thread's state from the thread pointer, or zero if it differs among threads.
    thread: AtomicIsize,
    /// The offset from the thread pointer of the word that names the current restartable sequence, or zero.
    rseq_cs: AtomicIsize,
    save_size: AtomicUsize,
    /// 0 for `fxsave`, 1 for `xsave`, 2 for `xsavec`.
    save_kind: AtomicU8,
    /// 1 if `xgetbv` says which registers are in use.
    tracks_use: AtomicU8,
    /// How many of the log's outside commands this process has carried out.
    pub commands_seen: AtomicU32,
}

pub static GLOBALS: Globals = Globals {
    thread: AtomicIsize::new(0),
    rseq_cs: AtomicIsize::new(0),
    save_size: AtomicUsize::new(576),
    save_kind: AtomicU8::new(0),
    tracks_use: AtomicU8::new(0),
    commands_seen: AtomicU32::new(0),
};

/// The `xsave` components of the vector and mask registers.
const SAVE_MASK: u32 = 0xe6;
/// Those of the bits of registers 0 to 15 above the first 128.
const UPPER_HALVES: u32 = 0x44;
const PLACEHOLDER: u32 = 0x7e57_ab00;
const RSEQ_PLACE: u32 = 0xf8;

global_asm!(
    include_str!("append.s"),
    globals = sym GLOBALS,
    closed_gate = sym CLOSED_GATE,
    full_buffer = sym FULL_BUFFER,
    slow = sym crate::session::record::slow,
    THREAD = const offset_of!(Globals, thread),
    SEAL = const offset_of!(Thread, seal),
    SEALED = const Thread::SEALED,
    RSEQ_CS = const offset_of!(Globals, rseq_cs),
    SAVE_SIZE = const offset_of!(Globals, save_size),
    SAVE_KIND = const offset_of!(Globals, save_kind),
    TRACKS_USE = const offset_of!(Globals, tracks_use),
    UPPER_HALVES = const UPPER_HALVES,
    VECTORS_UNSAVED = const offset_of!(Thread, vectors_unsaved),
    COMMANDS = const offset_of!(Gate, commands),
    COMMANDS_SEEN = const offset_of!(Globals, commands_seen),
    THREAD_SIZE = const size_of::<Thread>(),
    GATE = const offset_of!(Thread, gate),
    COUNTERS = const offset_of!(Thread, counters),
    BUFFER = const offset_of!(Thread, buffer),
    BUSY = const offset_of!(Thread, busy),
    FLAGS = const offset_of!(Thread, flags),
    MIN_TICKS = const offset_of!(Thread, min_ticks),
    PAYLOAD_END = const offset_of!(Thread, payload_end),
    COUNTDOWN = const offset_of!(Thread, countdown),
    SHARED_COUNTERS = const Thread::SHARED_COUNTERS,
    COUNT_ONLY = const Thread::COUNT_ONLY,
    SLOW_CLOCK = const Thread::SLOW_CLOCK,
    NO_RSEQ = const Thread::NO_RSEQ,
    ENTRY_LIMIT = const offset_of!(Gate, entry_limit),
    EXIT_LIMIT = const offset_of!(Gate, exit_limit),
    COUNT_LIMIT = const offset_of!(Gate, count_limit),
    ID_LIMIT = const offset_of!(Gate, id_limit),
    LIMIT = const offset_of!(LiveBuffer, limit),
    TIME_HIGH = const offset_of!(LiveBuffer, time_high),
    STACK_BASE = const offset_of!(LiveBuffer, stack_base),
    ENTRY = const CallKind::Entry as u8,
    EXIT = const CallKind::Exit as u8,
    TAIL = const CallKind::Tail as u8,
    COUNTED = const Call::COUNTED,
    PAUSED = const crate::session::word::PAUSED,
    ID_BITS = const FunctionId::BITS,
    STACK_WINDOW = const STACK_WINDOW,
    STACK_BASE_SHIFT = const STACK_BASE_SHIFT,
    VALUE_SHIFT = const Word::VALUE_SHIFT,
    STACK_WORD = const Word::meta(MetaKind::STACK, 0, 0).bits(),
    TIMESTAMP_WORD = const Word::meta(MetaKind::TIMESTAMP, 0, 0).bits(),
    RED_ZONE = const Trampolines::RED_ZONE,
    SAVE_MASK = const SAVE_MASK,
    PLACEHOLDER = const PLACEHOLDER,
    RSEQ_PLACE = const RSEQ_PLACE,
);

// The machine code spells out the first four fields of a new thread's state. Its placeholders end at `RSEQ_PLACE`.
const _: () = assert!(offset_of!(Thread, buffer) == 16 && offset_of!(Thread, seal) == 24);
const _: () = assert!(offset_of!(Thread, gate) == 0 && size_of::<Thread>() <= RSEQ_PLACE as usize);

/// Records that Rust has prepared for one buffer.
#[repr(C)]
pub struct Pending<'a> {
    /// The buffer that the thread must still hold.
    pub buffer: &'a LiveBuffer,
    /// The commit word that it must still have.
    pub before: u64,
    /// Its commit word with these records.
    pub after: u64,
    /// Whole words.
    pub head: crate::abi::Bytes<'a>,
    /// Bytes to follow them, padded with zeros to a whole word.
    pub tail: crate::abi::Bytes<'a>,
}

unsafe extern "C" {
    fn fdr_commit(pending: &Pending<'_>, thread: isize) -> bool;
    fn fdr_rebase_stack(stack_pointer: u64, thread: isize);
    fn fdr_rebase_time(high: u64, thread: isize);
    safe fn fdr_locate_thread() -> Location;
    fn fdr_dynamic_entry_hook();
    fn fdr_dynamic_exit_hook();
    /// The hook for entries. For assembly only: see `x86_64.s` for its convention.
    #[link_name = "fdr_entry_hook"]
    pub fn entry_hook();
    /// The hook for exits. For assembly only.
    #[link_name = "fdr_exit_hook"]
    pub fn exit_hook();
    /// Calls a C function and keeps the registers. For assembly only.
    #[link_name = "fdr_call_preserving"]
    pub fn call_preserving();
    fn fdr_count_hook();
    /// The general path. For assembly only.
    #[link_name = "fdr_general"]
    pub fn general();
    static fdr_template: Template;
}

/// Appends and commits, unless a signal handler or the kernel came between.
///
/// # Safety
///
/// The buffer must have room.
#[inline]
pub unsafe fn commit(pending: &Pending<'_>) -> bool {
    // SAFETY: the caller's promise.
    unsafe { fdr_commit(pending, thread_offset()) }
}

/// Moves the stack base of the thread's buffer to suit this stack pointer, if there is room.
pub fn rebase_stack(stack_pointer: u64) {
    // SAFETY: the offset is the thread's, and the routine checks for room.
    unsafe { fdr_rebase_stack(stack_pointer, thread_offset()) }
}

/// Sets the high half of the time in the thread's buffer, if there is room.
pub fn rebase_time(high: u64) {
    // SAFETY: as in `rebase_stack`.
    unsafe { fdr_rebase_time(high, thread_offset()) }
}

/// The best hooks for entries and exits, once [`prepare`] has run. Either pair is correct in any mode.
pub fn hooks(count_only: bool) -> [*mut c_void; 2] {
    let hooks: [unsafe extern "C" fn(); 2] = match (GLOBALS.thread.load(Relaxed), count_only) {
        (0, _) => [fdr_dynamic_entry_hook, fdr_dynamic_exit_hook],
        (_, true) => [fdr_count_hook, exit_hook],
        (_, false) => [entry_hook, exit_hook],
    };
    hooks.map(|hook| hook as *mut c_void)
}

/// Calls one of the hooks that the host has stored. Since it keeps nearly every register, a function that
/// is off needs no frame and no spills for it.
///
/// # Safety
///
/// `hook` must be what the host stored, and `word` a site word from it.
#[inline(always)]
pub unsafe fn call_hook(hook: *mut c_void, word: u32) {
    // SAFETY: a hook changes only the registers named here, and the flags.
    unsafe {
        asm!(
            "call rax", inout("rax") hook => _, in("rsi") u64::from(word), out("rcx") _, out("rdx") _,
            // An unoptimized host calls `memcpy` where an optimized one does not, and that uses these.
            out("zmm16") _, out("zmm17") _, out("zmm18") _, out("zmm19") _, out("zmm20") _, out("zmm21") _,
            out("zmm22") _, out("zmm23") _, out("zmm24") _, out("zmm25") _, out("zmm26") _, out("zmm27") _,
            out("zmm28") _, out("zmm29") _, out("zmm30") _, out("zmm31") _, out("k0") _, out("k1") _,
            out("k2") _, out("k3") _, out("k4") _, out("k5") _, out("k6") _, out("k7") _,
        );
    }
}

/// Runs `work`, which may call libraries, saving first whatever vector registers `fdr_call_slow` has not.
pub fn with_vectors_saved<T>(work: impl FnOnce() -> T) -> T {
    extern "C" fn run(work: &mut &mut dyn FnMut()) {
        work();
    }
    let (mut work, mut result) = (Some(work), None);
    let mut once: &mut dyn FnMut() = &mut || result = work.take().map(|work| work());
    let unsaved = thread().vectors_unsaved.get();
    if unsaved == 0 {
        once();
    } else {
        thread().vectors_unsaved.set(0);
        // SAFETY: the routine calls `run` with this argument, and changes only what a C function may.
        unsafe {
            asm!("call {}", sym call_preserving, in("rax") run, in("rdi") &mut once, clobber_abi("C"))
        };
        thread().vectors_unsaved.set(unsaved);
    }
    // SAFETY: either branch has called `once`.
    unsafe { result.unwrap_unchecked() }
}

/// Touches the stack that a change of the thread's state needs. If that overflows, it does so before
/// the change has begun, and a handler that jumps out of it leaves the thread recording.
#[inline(always)]
pub fn probe_stack() {
    // SAFETY: only reads, from where our callees are about to write.
    unsafe { asm!("cmp byte ptr [rsp - 2048], 0", options(nostack)) };
}

/// The stack pointer, as a hook called from here would record it.
#[inline(always)]
pub fn stack_pointer() -> u64 {
    let pointer;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, preserves_flags)) };
    pointer
}

/// The time stamp counter.
#[inline(always)]
pub fn counter() -> u64 {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// The word at an offset from the thread pointer.
///
/// # Safety
///
/// It must lie in the thread's control block or TLS.
#[inline(always)]
unsafe fn thread_word(offset: isize) -> usize {
    let word;
    // SAFETY: the caller's promise.
    unsafe {
        asm!("mov {}, fs:[{}]", lateout(reg) word, in(reg) offset, options(nostack, readonly, preserves_flags))
    };
    word
}

/// What `fdr_locate_thread` gives.
#[repr(C)]
struct Location {
    offset: isize,
    descriptor: *const [isize; 2],
}

impl Location {
    /// Whether every thread has the same offset. The loader's descriptor then simply holds it.
    fn is_static(&self) -> bool {
        // SAFETY: unless the linker has put the offset in its place, it points at two words.
        self.descriptor as isize == self.offset || unsafe { (*self.descriptor)[1] } == self.offset
    }
}

/// Says where an initial-exec reference has put the thread's state, which trampolines need.
///
/// # Safety
///
/// `offset` must be that of `fdr_thread` from the thread pointer.
pub unsafe fn use_static_tls(offset: isize) {
    GLOBALS.thread.store(offset, Relaxed);
}

#[inline(always)]
fn thread_offset() -> isize {
    match GLOBALS.thread.load(Relaxed) {
        0 => fdr_locate_thread().offset,
        offset => offset,
    }
}

/// The floating-point controls that Rust assumes: no traps, and rounding to nearest.
pub const DEFAULT_FLOATING_POINT: u32 = 0x1f80;

/// Sets the floating-point controls and flags, and gives the old ones.
pub fn swap_floating_point(new: u32) -> u32 {
    let mut old = 0_u32;
    // SAFETY: the value is Rust's own, or the program's on the way back to the program.
    unsafe {
        asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut old, in(reg) &new, options(nostack))
    };
    old
}

/// The seal of the calling thread's state, which can be read even if the program has overwritten that.
#[inline(always)]
pub fn thread_seal() -> u32 {
    // SAFETY: the field and the one after it are part of `fdr_thread`.
    unsafe { thread_word(thread_offset() + offset_of!(Thread, seal) as isize) as u32 }
}

/// The calling thread's state. It is not `Sync`, so the reference cannot outlive the thread.
#[inline(always)]
pub fn thread() -> &'static Thread {
    let offset = thread_offset();
    // SAFETY: `fdr_thread` has the size, alignment and a valid initial value of a `Thread`, and the ABI
    // keeps the thread pointer at its own offset 0. That word is read only once, since a memory test
    // may overwrite the page that it is in and spare ours.
    unsafe {
        let known = thread_word(offset + offset_of!(Thread, address) as isize);
        if known != 0 {
            return &*std::ptr::with_exposed_provenance(known);
        }
        let address = thread_word(0).wrapping_add_signed(offset);
        let thread: &Thread = &*std::ptr::with_exposed_provenance(address);
        thread.address.set(address);
        thread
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

/// Fills in [`GLOBALS`], before any site is on. Says whether the kernel restarts sequences.
pub fn prepare() -> bool {
    use std::arch::x86_64::__cpuid_count;

    // In a virtual machine each `cpuid` takes tens of microseconds, so ask once.
    static SAVE_AREA: std::sync::Once = std::sync::Once::new();
    SAVE_AREA.call_once(|| {
        const OSXSAVE: u32 = 1 << 27;
        if __cpuid_count(1, 0).ecx & OSXSAVE != 0 {
            let supported = __cpuid_count(0xd, 0).eax & SAVE_MASK;
            let last = Some(supported.ilog2())
                .filter(|&last| last > 1)
                .map(|last| __cpuid_count(0xd, last));
            GLOBALS
                .save_size
                .store(last.map_or(576, |last| (last.ebx + last.eax) as usize), Relaxed);
            let features = __cpuid_count(0xd, 1).eax;
            GLOBALS.save_kind.store(1 + u8::from(features & 2 != 0), Relaxed);
            GLOBALS.tracks_use.store(u8::from(features & 4 != 0), Relaxed);
        }
    });
    if GLOBALS.thread.load(Relaxed) == 0
        && let location = fdr_locate_thread()
        && location.is_static()
    {
        GLOBALS.thread.store(location.offset, Relaxed);
    }
    let rseq = registered_rseq();
    GLOBALS.rseq_cs.store(rseq.unwrap_or(0), Relaxed);
    rseq.is_some()
}

/// The front of the trampolines' template. Addresses in it count from its start.
#[derive(Clone, Copy)]
#[repr(C)]
struct Template {
    /// The kernel's `struct rseq_cs`: flags, start, length, abort.
    descriptors: [[usize; 4]; 5],
    general: usize,
    len: usize,
    trampolines: Trampolines,
}

/// Where a patched sled calls. Each keeps every register and finds the site word nine bytes before
/// its return address.
#[derive(Clone, Copy, Debug, zerocopy::FromBytes, zerocopy::IntoBytes)]
#[repr(C)]
pub struct Trampolines {
    /// For entries.
    pub entry: usize,
    /// For entries too: faster in `count` mode, and correct in any.
    pub count: usize,
    /// For returns.
    pub exit: usize,
    /// For tail calls.
    pub tail: usize,
    /// For entries, from a stub that has stepped over the red zone.
    pub entry_over_red_zone: usize,
    /// The same, keeping the flags.
    pub entry_keeping_flags: usize,
    /// For tail calls, from a stub that has pushed their target.
    pub tail_after_push: usize,
    /// For tail calls, from a stub that has stepped over the red zone. Keeps the flags.
    pub tail_keeping_flags: usize,
}

impl Trampolines {
    /// The bytes below the stack pointer that a function may use without moving it.
    pub const RED_ZONE: usize = 128;

    /// The address of the original that [`write`](Self::write) copies, which has unwind tables.
    pub fn original() -> usize {
        &raw const fdr_template as usize
    }

    /// Writes the trampolines at the start of `page`, to run there. Gives them and their length.
    /// They call `detour`, if there is one, in place of [`general`]. [`use_static_tls`] comes first.
    ///
    /// The kernel may read the page for as long as the process lives, so it must never be unmapped.
    ///
    /// # Panics
    ///
    /// If `page` is shorter than 3 KiB or not aligned to 64 bytes.
    pub fn write(page: &mut [u8], detour: Option<usize>) -> (Trampolines, usize) {
        let has_rseq = prepare();
        let base = page.as_ptr() as usize;
        assert!(base.is_multiple_of(64));
        // SAFETY: the template is constant, and `len` bytes long.
        let (mut front, code) = unsafe {
            let template = &raw const fdr_template;
            (*template, std::slice::from_raw_parts(template.cast::<u8>(), (*template).len))
        };
        page[..code.len()].copy_from_slice(code);
        for (at, window) in code.array_windows().enumerate() {
            let offset = match u32::from_le_bytes(*window).wrapping_sub(PLACEHOLDER) {
                RSEQ_PLACE if has_rseq => GLOBALS.rseq_cs.load(Relaxed),
                RSEQ_PLACE => thread_offset() + offset_of!(Thread, unused_rseq_cs) as isize,
                field @ 0..RSEQ_PLACE => thread_offset() + field as isize,
                _ => continue,
            };
            page[at..at + 4].copy_from_slice(&(offset as i32).to_le_bytes());
        }
        front.general = detour.unwrap_or(general as *const () as usize);
        for [_, start, _, abort] in &mut front.descriptors {
            *start += base;
            *abort += base;
        }
        let addresses: &mut [usize; 8] = zerocopy::transmute_mut!(&mut front.trampolines);
        for address in addresses {
            *address += base;
        }
        // SAFETY: the page is aligned, and holds the template, which starts with a `Template`.
        unsafe { page.as_mut_ptr().cast::<Template>().write(front) };
        (front.trampolines, code.len())
    }
}

/// Makes a system call without libc, which would set `errno`, might cancel the thread, and may have
/// been replaced by instrumented code. Gives the kernel's own result.
///
/// # Safety
///
/// As for the call itself.
#[inline]
pub unsafe fn syscall(number: libc::c_long, arguments: [usize; 6]) -> isize {
    let [a, b, c, d, e, f] = arguments;
    let result;
    // SAFETY: the kernel changes only the registers named here; the caller answers for the rest.
    unsafe {
        asm!(
            "syscall", inlateout("rax") number as isize => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
    }
    result
}
