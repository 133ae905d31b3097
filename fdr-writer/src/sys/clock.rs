//! The recording's clock: the CPU's counter where it is sound, and `CLOCK_MONOTONIC` elsewhere.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::time::Duration;

use fdr_core::header::Header;
use fdr_core::{Nanos, TickRate, Ticks};

use super::c_library::symbol;
use super::call::raw;
use super::file::Descriptor;
use super::wait;
use crate::arch;

/// Call records drop the low two bits of the time, so the fallback counts in quarter nanoseconds.
const TICKS_PER_NANO: u64 = 4;
const CALIBRATION: Duration = Duration::from_millis(1);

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

    /// Picks the best clock and calibrates it, which takes about a millisecond. Not signal-safe.
    pub fn calibrate() -> Clock {
        let tsc = Clock { is_tsc: true, ..Self::monotonic() };
        let (start_ticks, start_nanos) = tsc.pair();
        // Some hypervisors hide the flag.
        if !arch::has_invariant_counter() && !kernel_trusts_tsc() {
            return Self::monotonic();
        }
        wait::sleep(CALIBRATION.saturating_sub(Nanos(monotonic().0 - start_nanos.0).into()));
        let (end_ticks, end_nanos) = tsc.pair();
        let rate = per_second(end_ticks.since(start_ticks).0, end_nanos.0 - start_nanos.0);
        Clock { is_tsc: true, rate: TickRate::per_second(rate) }
    }

    /// The clock that a log was made with.
    pub fn of(header: &Header) -> Clock {
        Clock { is_tsc: header.clock == Header::CLOCK_TSC, rate: header.rate() }
    }

    /// Reads the clock, as exactly as a call record holds it.
    #[inline]
    pub fn now(&self) -> Ticks {
        Self::read(self.is_tsc)
    }

    /// The same for a clock of this kind.
    #[inline]
    pub fn read(is_tsc: bool) -> Ticks {
        Ticks(if is_tsc { arch::counter() & !3 } else { monotonic().0 * TICKS_PER_NANO })
    }

    /// This clock and `CLOCK_MONOTONIC`, read one after the other.
    pub fn quick_pair(&self) -> (Ticks, Nanos) {
        let nanos = monotonic();
        let ticks = if self.is_tsc { self.now() } else { Ticks(nanos.0 * TICKS_PER_NANO) };
        (ticks, nanos)
    }

    /// The closest of several such pairs, since the thread may be preempted between two readings.
    pub fn pair(&self) -> (Ticks, Nanos) {
        let (mut best, mut least) = (Default::default(), Ticks(u64::MAX));
        for _ in 0..8 {
            let before = self.now();
            let pair = self.quick_pair();
            if pair.0.since(before) < least {
                least = pair.0.since(before);
                best = pair;
            }
        }
        best
    }

    /// What one reading costs.
    pub fn cost(&self) -> Ticks {
        const READINGS: u64 = 32;
        let mut least = Ticks(u64::MAX);
        for _ in 0..8 {
            let start = self.now();
            let end = (0..READINGS).map(|_| self.now()).max().unwrap_or(start);
            least = least.min(end.since(start));
        }
        Ticks(least.0 / READINGS)
    }
}

fn per_second(ticks: u64, nanos: u64) -> u64 {
    (u128::from(ticks) * 1_000_000_000 / u128::from(nanos.max(1))) as u64
}

fn kernel_trusts_tsc() -> bool {
    const PATH: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    let name = Descriptor::open_to_read(PATH).and_then(|file| file.read_all());
    name.is_ok_and(|name| name == b"tsc\n")
}

fn nanos(time: libc::timespec) -> Nanos {
    Nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// Reads any clock by a system call. Zero if there is no such clock.
pub fn read(clock: libc::clockid_t) -> Nanos {
    let mut time = libc::timespec::default();
    // SAFETY: the kernel only writes `time`.
    let _ = unsafe { raw(libc::SYS_clock_gettime, [clock as usize, &raw mut time as usize]) };
    nanos(time)
}

type ReadClock = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> i32;

static LIBC_CLOCK: OnceLock<ReadClock> = OnceLock::new();

/// Finds glibc's own `clock_gettime`, since a program's replacement may lie, or be instrumented. For a
/// constructor.
pub fn bind() {
    let address = symbol(libc::RTLD_DEFAULT, c"__clock_gettime");
    // SAFETY: where glibc has this symbol, it is another name of `clock_gettime`.
    if let Some(found) = unsafe { std::mem::transmute::<*mut c_void, Option<ReadClock>>(address) } {
        LIBC_CLOCK.get_or_init(|| found);
    }
}

/// Through libc, for the speed of the vDSO.
fn monotonic() -> Nanos {
    let mut time = libc::timespec::default();
    let read = LIBC_CLOCK.get().copied().unwrap_or(libc::clock_gettime);
    // SAFETY: only writes `time`. It cannot fail for this clock, so `errno` stays.
    unsafe { read(libc::CLOCK_MONOTONIC, &mut time) };
    nanos(time)
}
