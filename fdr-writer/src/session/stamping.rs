//! Which of the machine code's paths a recording's clock and mode allow.

use std::sync::Once;

use fdr_core::header::Mode;

use crate::append::stamps::Stamping;
use crate::append::state::AppendState;
use crate::arch;
use crate::log::Log;
use crate::sys::vdso;

/// Prepares the machine code for a log, and gives what the flags of its threads start from.
pub(super) fn prepare(log: &Log) -> u32 {
    let mut flags = 0;
    if !arch::prepare() {
        flags |= AppendState::NO_RSEQ;
    }
    if log.mode == Mode::Count {
        return flags | AppendState::COUNT_ONLY;
    }
    if !log.clock.is_tsc {
        flags |= AppendState::SLOW_CLOCK;
        find_vdso_clock();
    }
    if log.coarse_clock().is_some() {
        flags |= AppendState::COARSE_CLOCK;
    }
    flags
}

fn find_vdso_clock() {
    static HAS_LOOKED: Once = Once::new();
    HAS_LOOKED.call_once(|| {
        if let Some(function) = vdso::function(arch::VDSO_CLOCK) {
            // SAFETY: it is that function.
            unsafe { arch::use_vdso_clock(function) };
        }
    });
}

/// The hooks and the trampolines for a log that has been prepared for. Signal-safe.
pub(super) fn of(log: &Log) -> Stamping {
    if log.mode == Mode::Count {
        Stamping::Nothing
    } else if log.coarse_clock().is_some() {
        Stamping::Coarse
    } else if !log.clock.is_tsc && arch::reads_monotonic() {
        Stamping::Monotonic
    } else {
        Stamping::Tsc
    }
}

/// The same, if they may append for a thread with these flags. Signal-safe.
pub(super) fn fast_path(log: &Log, flags: u32) -> Option<Stamping> {
    let excluded = AppendState::NO_RSEQ | AppendState::COUNT_ONLY;
    match of(log) {
        _ if flags & excluded != 0 => None,
        Stamping::Tsc if !log.clock.is_tsc => None,
        stamping => Some(stamping),
    }
}
