//! The recording's clock: the TSC where it is sound, and `CLOCK_MONOTONIC` elsewhere.

use std::time::Duration;

use fdr_core::header::Header;
use fdr_core::{Nanos, TickRate, Ticks};

use super::sys;
use crate::arch;

/// Call records drop the low two bits of the time, so the fallback counts in quarter nanoseconds.
const TICKS_PER_NANO: u64 = 4;

/// A calibrated clock.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub is_tsc: bool,
    pub rate: TickRate,
}

impl Clock {
    /// `CLOCK_MONOTONIC`, which needs no calibration.
    pub fn monotonic() -> Clock {
        Clock { is_tsc: false, rate: TickRate::per_second(TICKS_PER_NANO * 1_000_000_000) }
    }

    /// Picks the best clock and calibrates it, which takes about a millisecond.
    pub fn calibrate() -> Clock {
        let tsc = Clock { is_tsc: true, ..Self::monotonic() };
        let start = tsc.pair();
        let quanta = quanta::Clock::new();
        let reads_tsc = (start.0.0..start.0.0 + (1 << 36)).contains(&quanta.raw());
        // Some hypervisors hide the invariant-TSC flag that quanta goes by.
        if !reads_tsc && !kernel_trusts_tsc() {
            return Self::monotonic();
        }
        sys::sleep(
            Duration::from_micros(500).saturating_sub(Nanos(monotonic().0 - start.1.0).into()),
        );
        let end = tsc.pair();
        let rate = |ticks: u64, nanos: u64| {
            (u128::from(ticks) * 1_000_000_000 / u128::from(nanos.max(1))) as u64
        };
        let coarse = rate(end.0.since(start.0).0, end.1.0 - start.1.0);
        // quanta is finer, unless the thread was interrupted between its first two readings.
        let fine = Some(rate(1 << 40, quanta.delta_as_nanos(0, 1 << 40)))
            .filter(|fine| fine.abs_diff(coarse) < coarse / 5000);
        Clock { is_tsc: true, rate: TickRate::per_second(fine.unwrap_or(coarse)) }
    }

    /// The clock that a log was made with.
    pub fn of(header: &Header) -> Clock {
        Clock { is_tsc: header.clock == Header::CLOCK_TSC, rate: header.rate() }
    }

    /// Reads the clock, as exactly as a call record holds it. Signal-safe.
    #[inline]
    pub fn now(&self) -> Ticks {
        Self::read(self.is_tsc)
    }

    /// The same for a clock of this kind.
    #[inline]
    pub fn read(is_tsc: bool) -> Ticks {
        Ticks(if is_tsc { arch::counter() & !3 } else { monotonic().0 * TICKS_PER_NANO })
    }

    /// This clock and `CLOCK_MONOTONIC`, read one after the other. Signal-safe.
    pub fn quick_pair(&self) -> (Ticks, Nanos) {
        let nanos = monotonic();
        (if self.is_tsc { self.now() } else { Ticks(nanos.0 * TICKS_PER_NANO) }, nanos)
    }

    /// The closest of several such pairs, since the thread may be preempted between two readings.
    pub fn pair(&self) -> (Ticks, Nanos) {
        let attempt = |_| {
            let before = self.now();
            let pair = self.quick_pair();
            (pair.0.since(before), pair)
        };
        (0..4).map(attempt).min().map_or_else(|| self.quick_pair(), |(_, pair)| pair)
    }

    /// What one reading costs.
    pub fn cost(&self) -> Ticks {
        const READINGS: u64 = 32;
        let round = |_| {
            let start = self.now();
            (0..READINGS).map(|_| self.now()).max().unwrap_or(start).since(start)
        };
        Ticks((0..8).map(round).min().unwrap_or_default().0 / READINGS)
    }
}

fn kernel_trusts_tsc() -> bool {
    let source = std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    source.is_ok_and(|source| source == b"tsc\n")
}

type ReadClock = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> i32;

static LIBC_CLOCK: std::sync::OnceLock<ReadClock> = std::sync::OnceLock::new();

/// Finds glibc's own `clock_gettime`, since a program's replacement may lie, or be instrumented.
pub fn bind() {
    // SAFETY: where glibc has this symbol, it is another name of `clock_gettime`.
    if let Some(found) = unsafe {
        std::mem::transmute::<*mut std::ffi::c_void, Option<ReadClock>>(sys::symbol(
            libc::RTLD_DEFAULT,
            c"__clock_gettime",
        ))
    } {
        LIBC_CLOCK.get_or_init(|| found);
    }
}

/// Through libc, for the speed of the vDSO.
fn monotonic() -> Nanos {
    let mut time = sys::timespec(Duration::ZERO);
    let read = LIBC_CLOCK.get().copied().unwrap_or(libc::clock_gettime);
    // SAFETY: only writes `time`. It cannot fail for this clock, so `errno` stays.
    unsafe { read(libc::CLOCK_MONOTONIC, &mut time) };
    Nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
