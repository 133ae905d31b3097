//! Finds out whether the seccomp filters that a program inherits from us would let it pause its own threads.

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

/// How many filters this process has, if a child survives the system calls of a pause under them. Otherwise zero.
pub fn harmless() -> u32 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("Seccomp_filters:"));
    match line.and_then(|count| count.trim().parse().ok()) {
        Some(count @ 1..) if child_survives() => count,
        _ => 0,
    }
}

fn child_survives() -> bool {
    // SAFETY: the child only makes system calls, with arguments for which they fail or concern only itself.
    unsafe {
        match fork() {
            Ok(ForkResult::Child) => {
                libc::prctl(libc::PR_SET_DUMPABLE, 0);
                libc::prctl(libc::PR_SET_PTRACER, 0);
                libc::syscall(libc::SYS_ptrace, libc::PTRACE_SEIZE, 0, 0, 0);
                libc::syscall(libc::SYS_process_vm_readv, 0, 0, 0, 0, 0, 0);
                libc::syscall(libc::SYS_getsockopt, -1, 0, 0, 0, 0);
                libc::_exit(0)
            }
            Ok(ForkResult::Parent { child }) => {
                waitpid(child, None) == Ok(WaitStatus::Exited(child, 0))
            }
            Err(_) => false,
        }
    }
}
