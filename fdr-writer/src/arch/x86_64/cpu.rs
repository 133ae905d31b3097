//! Single instructions.

use std::arch::asm;
use std::sync::atomic::AtomicU64;

/// The size of a page.
pub const PAGE: usize = 4096;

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

/// The floating-point controls and flags.
#[derive(Clone, Copy)]
pub struct FloatingPoint(u32);

impl FloatingPoint {
    /// What Rust assumes: no traps, and rounding to nearest.
    pub const DEFAULT: FloatingPoint = FloatingPoint(0x1f80);

    /// Sets these, and gives the old ones.
    pub fn swap_in(self) -> FloatingPoint {
        let mut old = 0_u32;
        // SAFETY: the value is Rust's own, or the program's on the way back to the program.
        unsafe {
            asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut old, in(reg) &self.0, options(nostack))
        };
        FloatingPoint(old)
    }
}

/// Makes a system call, and gives the kernel's own result.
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

/// Adds one to a count that no other thread changes, in one step as far as a signal handler can tell.
#[inline(always)]
pub fn increment(count: &AtomicU64) {
    // SAFETY: it is one aligned load and store of an atomic.
    unsafe { asm!("inc qword ptr [{}]", in(reg) count.as_ptr(), options(nostack)) };
}
