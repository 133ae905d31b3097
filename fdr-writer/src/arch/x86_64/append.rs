//! Assembles `append.s`, and calls into it.

use std::arch::global_asm;
use std::ffi::c_void;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::record::{CallKind, MetaKind, STACK_BASE_SHIFT, STACK_WINDOW, Word};
use fdr_core::seats::WatchedCall;
use fdr_core::{FunctionId, xray};

use super::cpu::PAGE;
use super::globals::{GLOBALS, Globals, SAVE_MASK};
use super::tls;
use crate::abi::Call;
use crate::append::buffer::{FULL_BUFFER, LiveBuffer, Pending};
use crate::append::gate::{CLOSED_GATE, Gate, SWITCHES_SEEN};
use crate::append::site_word;
use crate::append::stamps::{ClockCells, Stamping};
use crate::append::state::{AppendState, TLS_LEN};

/// The `xsave` components of the bits of registers 0 to 15 above the first 128.
const UPPER_HALVES: u32 = 0x44;
/// In the trampolines' template, this plus a field's offset stands for that field's offset from the
/// thread pointer.
pub const PLACEHOLDER: u32 = 0x7e57_ab00;
/// The offset that stands for the kernel's `rseq_cs` there.
pub const RSEQ_FIELD: u32 = 0xf8;
/// The bytes below the stack pointer that a function may use without moving it.
pub const RED_ZONE: usize = 128;

/// XRay's action for each kind of call record, in two bits at twice that kind.
const ACTIONS: u32 = {
    const fn bits(kind: CallKind) -> u32 {
        (xray::Call::action(kind, false) as u32) << (2 * kind as u32)
    }
    bits(CallKind::Entry) | bits(CallKind::Exit) | bits(CallKind::Tail)
};

global_asm!(
    include_str!("append.s"),
    globals = sym GLOBALS,
    closed_gate = sym CLOSED_GATE,
    full_buffer = sym FULL_BUFFER,
    switches_seen = sym SWITCHES_SEEN,
    THREAD = const offset_of!(Globals, thread),
    RSEQ_CS = const offset_of!(Globals, rseq_cs),
    SLOW_PATH = const offset_of!(Globals, slow_path),
    VDSO_CLOCK = const offset_of!(Globals, vdso_clock),
    SAVE_SIZE = const offset_of!(Globals, save_size),
    SAVE_KIND = const offset_of!(Globals, save_kind),
    TRACKS_USE = const offset_of!(Globals, tracks_use),
    SAVES_WIDE = const offset_of!(Globals, saves_wide),
    HAS_AVX = const offset_of!(Globals, has_avx),
    HANDLER = const offset_of!(Globals, handler),
    LEAST_HANDLER = const PAGE,
    ACTIONS = const ACTIONS,
    HANDLED = const site_word::HANDLED,
    ARGUMENT = const site_word::ARGUMENT,
    IS_INSIDE = const offset_of!(AppendState, is_inside),
    TLS_LEN = const TLS_LEN,
    GATE = const offset_of!(AppendState, gate),
    COUNTERS = const offset_of!(AppendState, counters),
    BUFFER = const offset_of!(AppendState, buffer),
    SEAL = const offset_of!(AppendState, seal),
    BUSY = const offset_of!(AppendState, busy),
    FLAGS = const offset_of!(AppendState, flags),
    MIN_TICKS = const offset_of!(AppendState, min_ticks),
    PAYLOAD_END = const offset_of!(AppendState, payload_end),
    COUNTDOWN = const offset_of!(AppendState, countdown),
    VECTORS_UNSAVED = const offset_of!(AppendState, vectors_unsaved),
    SEALED = const AppendState::SEALED,
    SHARED_COUNTERS = const AppendState::SHARED_COUNTERS,
    COUNT_ONLY = const AppendState::COUNT_ONLY,
    SLOW_CLOCK = const AppendState::SLOW_CLOCK,
    NO_RSEQ = const AppendState::NO_RSEQ,
    COARSE_CLOCK = const AppendState::COARSE_CLOCK,
    TSC = const Stamping::Tsc as u8,
    COARSE = const Stamping::Coarse as u8,
    MONOTONIC = const Stamping::Monotonic as u8,
    CLOCK_MONOTONIC = const libc::CLOCK_MONOTONIC,
    CLOCK = const offset_of!(Gate, clock),
    PERIOD = const offset_of!(Gate, period),
    STAMP = const offset_of!(ClockCells, stamp),
    CUT = const offset_of!(ClockCells, cut),
    PARKED = const fdr_core::coarse::PARKED as i64,
    ENTRY_LIMITS = const offset_of!(Gate, entry_limits),
    EXIT_LIMITS = const offset_of!(Gate, exit_limits),
    COUNT_LIMIT = const offset_of!(Gate, count_limit),
    ID_LIMIT = const offset_of!(Gate, id_limit),
    SWITCHES = const offset_of!(Gate, switches),
    TIMER_TRIGGER = const offset_of!(Gate, timer.trigger),
    TIMER_PATIENCE = const offset_of!(Gate, timer.patience),
    TIMER_LIMIT = const offset_of!(Gate, timer.limit),
    TIMER_CALL = const offset_of!(Gate, timer.call),
    CALL_START = const offset_of!(WatchedCall, start),
    CALL_STACK = const offset_of!(WatchedCall, stack),
    CALL_FUNCTION = const offset_of!(WatchedCall, function),
    CALL_PATIENCE = const offset_of!(WatchedCall, patience),
    ID_MASK = const site_word::ID,
    LIMIT = const offset_of!(LiveBuffer, limit),
    TIME_HIGH = const offset_of!(LiveBuffer, time_high),
    STACK_BASE = const offset_of!(LiveBuffer, stack_base),
    ENTRY = const CallKind::Entry as u8,
    EXIT = const CallKind::Exit as u8,
    TAIL = const CallKind::Tail as u8,
    COUNTED = const Call::COUNTED,
    PAUSED = const site_word::PAUSED,
    ID_BITS = const FunctionId::BITS,
    STACK_WINDOW = const STACK_WINDOW,
    STACK_BASE_SHIFT = const STACK_BASE_SHIFT,
    VALUE_SHIFT = const Word::VALUE_SHIFT,
    STACK_WORD = const Word::meta(MetaKind::STACK, 0, 0).bits(),
    TIMESTAMP_WORD = const Word::meta(MetaKind::TIMESTAMP, 0, 0).bits(),
    RED_ZONE = const RED_ZONE,
    SAVE_MASK = const SAVE_MASK,
    UPPER_HALVES = const UPPER_HALVES,
    PLACEHOLDER = const PLACEHOLDER,
    RSEQ_FIELD = const RSEQ_FIELD,
);

// The machine code spells out the first four fields of a new thread's state.
const _: () = {
    assert!(offset_of!(AppendState, gate) == 0);
    assert!(offset_of!(AppendState, buffer) == 16);
    assert!(offset_of!(AppendState, seal) == 24);
    assert!(size_of::<AppendState>() <= RSEQ_FIELD as usize);
};

unsafe extern "C" {
    fn fdr_commit(pending: &Pending<'_>, thread: isize) -> bool;
    fn fdr_rebase_stack(stack_pointer: u64, thread: isize);
    fn fdr_rebase_time(high: u64, thread: isize);
    fn fdr_dynamic_entry_hook();
    fn fdr_dynamic_exit_hook();
    fn fdr_count_hook();
    fn fdr_coarse_entry_hook();
    fn fdr_coarse_exit_hook();
    fn fdr_monotonic_entry_hook();
    fn fdr_monotonic_exit_hook();
    /// The hook for entries. For assembly only: `append.s` has its convention.
    #[link_name = "fdr_entry_hook"]
    pub fn entry_hook();
    /// The hook for exits. For assembly only.
    #[link_name = "fdr_exit_hook"]
    pub fn exit_hook();
    /// The general path. For assembly only.
    pub fn fdr_general();

}

/// Appends and commits, unless a signal handler or the kernel came between.
///
/// # Safety
///
/// The buffer must have room.
#[inline]
pub unsafe fn commit(pending: &Pending<'_>) -> bool {
    // SAFETY: the caller's promise.
    unsafe { fdr_commit(pending, tls::offset()) }
}

/// Moves the stack base of the thread's buffer to suit this stack pointer, if there is room.
pub fn rebase_stack(stack_pointer: u64) {
    // SAFETY: the offset is the thread's, and the routine checks for room.
    unsafe { fdr_rebase_stack(stack_pointer, tls::offset()) }
}

/// Sets the high half of the time in the thread's buffer, if there is room.
pub fn rebase_time(high: u64) {
    // SAFETY: as in `rebase_stack`.
    unsafe { fdr_rebase_time(high, tls::offset()) }
}

/// The best hooks for entries and exits, once `prepare` has run. Any pair is correct in any recording.
pub fn hooks(stamping: Stamping) -> [*mut c_void; 2] {
    let hooks: [unsafe extern "C" fn(); 2] = match (GLOBALS.thread.load(Relaxed), stamping) {
        (0, _) => [fdr_dynamic_entry_hook, fdr_dynamic_exit_hook],
        (_, Stamping::Nothing) => [fdr_count_hook, exit_hook],
        (_, Stamping::Tsc) => [entry_hook, exit_hook],
        (_, Stamping::Coarse) => [fdr_coarse_entry_hook, fdr_coarse_exit_hook],
        (_, Stamping::Monotonic) => [fdr_monotonic_entry_hook, fdr_monotonic_exit_hook],
    };
    hooks.map(|hook| hook as *mut c_void)
}

/// Calls one of the hooks that the host has stored. Since it keeps nearly every register, a function that
/// is off needs no frame and no spills for it.
///
/// # Safety
///
/// `hook` must be what the host stored, and `word` a site word from it.
#[cfg(feature = "instrument")]
#[inline(always)]
pub unsafe fn call_hook(hook: *mut c_void, word: u32) {
    // SAFETY: a hook changes only the registers named here, and the flags.
    unsafe {
        std::arch::asm!(
            "call rax", inout("rax") hook => _, in("rsi") u64::from(word), out("rcx") _, out("rdx") _,
            // An unoptimized host calls `memcpy` where an optimized one does not, and that uses these.
            out("zmm16") _, out("zmm17") _, out("zmm18") _, out("zmm19") _, out("zmm20") _, out("zmm21") _,
            out("zmm22") _, out("zmm23") _, out("zmm24") _, out("zmm25") _, out("zmm26") _, out("zmm27") _,
            out("zmm28") _, out("zmm29") _, out("zmm30") _, out("zmm31") _, out("k0") _, out("k1") _,
            out("k2") _, out("k3") _, out("k4") _, out("k5") _, out("k6") _, out("k7") _,
        );
    }
}
