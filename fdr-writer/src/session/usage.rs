//! Splits a watched call into running, blocked and preempted by the kernel's own counts, where no supervisor
//! learns of the thread's context switches. Everything here is signal-safe.

use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::watched::Usage;
use fdr_core::{Nanos, Ticks};

use crate::sys::{self, Descriptor, critical_section};

/// The time in the queue for a core is read anew once a thread has been off its core for this share of the
/// limit, since that takes three system calls. So it may be too old by as much.
const STALE_SHARE: u64 = 100;
const UNKNOWN: u64 = u64::MAX;

/// The kernel's counts for a thread at one moment. Only that thread uses them, so nothing is ordered.
#[repr(C)]
pub struct Counts {
    cpu: AtomicU64,
    /// The nanoseconds for which it has waited for a core, or [`UNKNOWN`].
    queued: AtomicU64,
    /// Its minor and major faults, its sleeps and its preemptions.
    events: [AtomicU64; 4],
}

/// The thread's last reading of its time in the queue, and for how long it had been off its core by then.
#[repr(C)]
pub struct LastQueued([AtomicU64; 2]);

fn cpu_time() -> Option<u64> {
    let mut time = [0_u64; 2];
    let arguments = [libc::CLOCK_THREAD_CPUTIME_ID as usize, time.as_mut_ptr() as usize];
    // SAFETY: the kernel writes only `time`.
    unsafe { sys::raw(libc::SYS_clock_gettime, arguments) }.ok()?;
    Some(time[0].wrapping_mul(1_000_000_000).wrapping_add(time[1]))
}

fn events() -> Option<[u64; 4]> {
    let mut usage = MaybeUninit::<libc::rusage>::uninit();
    // SAFETY: the kernel fills in `usage` unless it fails.
    let usage = unsafe {
        sys::raw(libc::SYS_getrusage, [libc::RUSAGE_THREAD as usize, usage.as_mut_ptr() as usize])
            .ok()?;
        usage.assume_init_ref()
    };
    Some(
        [usage.ru_minflt, usage.ru_majflt, usage.ru_nvcsw, usage.ru_nivcsw]
            .map(|count| count as u64),
    )
}

fn queued() -> u64 {
    let read = || {
        let mut line = [0; 64];
        let file = Descriptor::open_to_read(c"/proc/thread-self/schedstat").ok()?;
        let len = sys::call(|| rustix::io::read(&file, &mut line)).ok()?;
        str::from_utf8(line.get(..len)?).ok()?.split(' ').nth(1)?.parse().ok()
    };
    critical_section(read).unwrap_or(UNKNOWN)
}

impl LastQueued {
    pub fn clear(&self) {
        self.0[1].store(0, Relaxed);
    }
}

impl Counts {
    /// Takes them at the entry of a call that may take `limit`. `now` is by any steady clock.
    pub fn begin(&self, LastQueued([last, off_core_then]): &LastQueued, now: Nanos, limit: Nanos) {
        let (Some(cpu), Some(events)) = (cpu_time(), events()) else {
            return self.cpu.store(UNKNOWN, Relaxed);
        };
        let off_core = now.0.wrapping_sub(cpu);
        if off_core.abs_diff(off_core_then.load(Relaxed)) > limit.0 / STALE_SHARE {
            last.store(queued(), Relaxed);
            off_core_then.store(off_core, Relaxed);
        }
        self.cpu.store(cpu, Relaxed);
        self.queued.store(last.load(Relaxed), Relaxed);
        for (own, count) in self.events.iter().zip(events) {
            own.store(count, Relaxed);
        }
    }

    /// What has been counted since, for a call that began at `start` and has taken `length`.
    pub fn end(&self, start: Ticks, length: Nanos) -> Option<Usage> {
        let cpu = cpu_time()?.checked_sub(self.cpu.load(Relaxed))?;
        let mut events = events()?;
        for (count, before) in events.iter_mut().zip(&self.events) {
            *count = count.wrapping_sub(before.load(Relaxed));
        }
        let [minor, major, sleeps, preemptions] = events;
        let off_core = length.0.saturating_sub(cpu);
        let [blocked, preempted, unknown] = match (sleeps, preemptions) {
            (0, 0) => [0; 3],
            (0, _) => [0, off_core, 0],
            (_, 0) => [off_core, 0, 0],
            _ => match (self.queued.load(Relaxed), queued()) {
                (UNKNOWN, _) | (_, UNKNOWN) => [0, 0, off_core],
                (before, now) => {
                    let preempted = now.saturating_sub(before).min(off_core);
                    [off_core - preempted, preempted, 0]
                }
            },
        };
        Some(Usage {
            start: start.0.into(),
            blocked: blocked.into(),
            preempted: preempted.into(),
            unknown: unknown.into(),
            minor_faults: (minor as u32).into(),
            major_faults: (major as u32).into(),
        })
    }
}
