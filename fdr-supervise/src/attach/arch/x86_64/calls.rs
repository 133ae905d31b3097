//! System calls, by what they mean to attaching.

use libc::c_long;

/// What a seccomp filter finds as a call's architecture.
pub const ARCHITECTURE: u32 = 0xc000_003e;

const IO_PGETEVENTS: c_long = 333;

macro_rules! named {
    ($($call:ident)*) => { &[$((libc::$call, stringify!($call))),*] };
}

/// All that an errand and a recording may make the program do.
pub const NEEDED: &[(c_long, &str)] = named!(
    SYS_brk SYS_clock_gettime SYS_clone SYS_clone3 SYS_close SYS_close_range
    SYS_exit SYS_fallocate SYS_fcntl SYS_flock SYS_fstat SYS_futex SYS_getpid
    SYS_getrandom SYS_getrlimit SYS_getrusage SYS_gettid SYS_lseek SYS_madvise SYS_membarrier
    SYS_memfd_create SYS_mmap SYS_mprotect SYS_mremap SYS_munmap SYS_nanosleep
    SYS_newfstatat SYS_open SYS_openat SYS_prctl SYS_pread64 SYS_process_vm_readv
    SYS_pwritev SYS_pwritev2 SYS_read SYS_readlinkat SYS_recvmsg SYS_restart_syscall
    SYS_rseq SYS_rt_sigaction SYS_rt_sigprocmask SYS_rt_sigreturn SYS_rt_sigtimedwait SYS_sched_getaffinity
    SYS_set_robust_list SYS_sigaltstack SYS_socketpair SYS_statx SYS_tgkill
);
/// What it takes besides to pause its own threads.
pub const FOR_PAUSES: &[(c_long, &str)] =
    named!(SYS_getdents64 SYS_getsockopt SYS_ptrace SYS_wait4);

/// Those that the C library makes while it holds a lock that a new thread needs.
pub const UNDER_LOCKS: &[c_long] = &[
    libc::SYS_brk,
    libc::SYS_clone,
    libc::SYS_clone3,
    libc::SYS_fork,
    libc::SYS_futex,
    libc::SYS_madvise,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_rt_sigprocmask,
    libc::SYS_vfork,
];

/// The argument that says how long a call waits, by its index.
#[derive(Clone, Copy)]
pub enum Timeout {
    Milliseconds(usize),
    /// A pointer to a `timespec`.
    Pointer(usize),
}

/// That of a call which starts its wait over when it is made again.
pub fn timeout(call: c_long) -> Option<Timeout> {
    match call {
        libc::SYS_epoll_wait | libc::SYS_epoll_pwait => Some(Timeout::Milliseconds(3)),
        libc::SYS_rt_sigtimedwait => Some(Timeout::Pointer(2)),
        libc::SYS_epoll_pwait2 | libc::SYS_semtimedop => Some(Timeout::Pointer(3)),
        libc::SYS_io_getevents | IO_PGETEVENTS => Some(Timeout::Pointer(4)),
        _ => None,
    }
}
