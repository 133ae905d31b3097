//! Another thread's registers, as a tracer and a signal frame have them.

use libc::c_long;

/// The calls that fail with `EINTR` after a stop, though no handler has run, and can be made again.
const RESTARTABLE: &[c_long] = &[
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_io_getevents,
    libc::SYS_io_uring_enter,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_preadv2,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_recvmmsg,
    libc::SYS_writev,
    libc::SYS_pwritev2,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_write,
];

/// Whether a stop could make a call that is blocked, with these arguments, return with its work half done.
pub fn would_be_cut_short(number: c_long, arguments: &[u64; 6]) -> bool {
    let waits_for_all = |flags: u64| flags & libc::MSG_WAITALL as u64 != 0;
    match number {
        libc::SYS_recvfrom => waits_for_all(arguments[3]),
        libc::SYS_recvmsg => waits_for_all(arguments[2]),
        libc::SYS_write | libc::SYS_writev | libc::SYS_sendto | libc::SYS_sendmsg => true,
        libc::SYS_pwritev2 | libc::SYS_vmsplice | libc::SYS_recvmmsg => true,
        libc::SYS_sendmmsg | libc::SYS_sendfile | libc::SYS_splice | libc::SYS_connect => true,
        _ => false,
    }
}

/// Whether such a call would start its timeout over when it is made again. `has_timeout` tells of a descriptor.
pub fn would_wait_anew(number: c_long, arguments: &[u64; 6], has_timeout: fn(u64) -> bool) -> bool {
    match number {
        libc::SYS_epoll_wait | libc::SYS_epoll_pwait => arguments[3] as i32 > 0,
        libc::SYS_epoll_pwait2 | libc::SYS_semtimedop => arguments[3] != 0,
        libc::SYS_rt_sigtimedwait => arguments[2] != 0,
        libc::SYS_io_getevents | libc::SYS_io_uring_enter => true,
        libc::SYS_semop => false,
        _ => RESTARTABLE.contains(&number) && has_timeout(arguments[0]),
    }
}

/// What `PTRACE_GETREGS` gives.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Registers(pub libc::user_regs_struct);

impl Registers {
    /// All zeros, for the kernel to fill in.
    pub fn zeros() -> Registers {
        // SAFETY: it holds only numbers.
        unsafe { std::mem::zeroed() }
    }

    /// Where the thread goes on.
    pub fn next_instruction(&self) -> usize {
        self.0.rip as usize
    }

    /// Changes that.
    pub fn go_on_at(&mut self, address: usize) {
        self.0.rip = address as u64;
    }

    /// Its stack pointer.
    pub fn stack_pointer(&self) -> usize {
        self.0.rsp as usize
    }

    /// The address of its control block, below which its TLS lies.
    pub fn thread_pointer(&self) -> usize {
        self.0.fs_base as usize
    }

    /// Has the kernel make again a call that the stop has broken off, unless a signal's handler runs first.
    pub fn resume_call(&mut self) {
        const ERESTARTNOHAND: i64 = 514;
        let is_broken_off = self.0.rax as i64 == -i64::from(libc::EINTR);
        if is_broken_off && RESTARTABLE.contains(&(self.0.orig_rax as c_long)) {
            self.0.rax = -ERESTARTNOHAND as u64;
        }
    }
}

/// The words of a signal frame from the interrupted stack pointer on.
pub type FrameWords = [usize; 9];

/// What a signal has interrupted.
pub struct Interrupted {
    /// The stack pointer there.
    pub stack_pointer: usize,
    /// Where the handler returns to.
    pub next_instruction: usize,
    /// Where the frame has that.
    pub field: usize,
}

/// Recognizes the words at `address` as part of a signal frame, by its code segment and its pointer to the
/// vector registers, which the kernel puts just above. A copy elsewhere does not pass.
#[inline]
pub fn interrupted(address: usize, words: &FrameWords) -> Option<Interrupted> {
    const USER_CODE: u16 = 0x33;
    let &[stack_pointer, next_instruction, _, segments, .., vectors] = words;
    let is_frame =
        segments as u16 == USER_CODE && (64..1024).contains(&vectors.wrapping_sub(address));
    is_frame.then_some(Interrupted { stack_pointer, next_instruction, field: address + 8 })
}
