//! System calls that are safe on the recording path.
//!
//! None of these allocates, touches `errno` or is a cancellation point.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use crate::arch;

/// Makes a system call with up to six arguments, again if a signal interrupts it.
///
/// # Safety
///
/// As for the call itself.
#[inline]
pub unsafe fn call<const N: usize>(
    number: libc::c_long,
    arguments: [usize; N],
) -> io::Result<usize> {
    let arguments = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    loop {
        // SAFETY: the caller's promise.
        match unsafe { arch::syscall(number, arguments) } {
            result if result == -libc::EINTR as isize => {}
            result @ -4095..0 => return Err(io::Error::from_raw_os_error(-result as i32)),
            result => return Ok(result as usize),
        }
    }
}

/// The process id.
pub fn pid() -> u32 {
    // SAFETY: takes nothing.
    unsafe { call(libc::SYS_getpid, []) }.unwrap_or(0) as u32
}

/// The thread id.
pub fn tid() -> u32 {
    // SAFETY: takes nothing.
    unsafe { call(libc::SYS_gettid, []) }.unwrap_or(0) as u32
}

/// The system's name for the calling thread, padded with zeros.
pub fn thread_name() -> [u8; 32] {
    let mut name = [0; 32];
    // SAFETY: the kernel writes 16 bytes. If it refuses, the name stays empty.
    let _ =
        unsafe { call(libc::SYS_prctl, [libc::PR_GET_NAME as usize, name.as_mut_ptr() as usize]) };
    name
}

/// Whether the kernel says for certain that this thread is gone.
pub fn thread_is_gone(pid: u32, tid: u32) -> bool {
    // SAFETY: signal 0 is never sent.
    let result = unsafe { call(libc::SYS_tgkill, [pid as usize, tid as usize, 0]) };
    result.is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
}

/// Whether the calling thread is on its alternate signal stack.
pub fn on_alternate_stack() -> bool {
    let mut stack = libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: the kernel only writes `stack`.
    let asked = unsafe { call(libc::SYS_sigaltstack, [0, &raw mut stack as usize]) };
    asked.is_err() || stack.ss_flags & libc::SS_ONSTACK != 0
}

/// Reads a clock by a system call, in nanoseconds. Zero if there is no such clock.
pub fn read_clock(clock: libc::clockid_t) -> u64 {
    let mut time = timespec(Duration::ZERO);
    // SAFETY: the kernel only writes `time`.
    let _ = unsafe { call(libc::SYS_clock_gettime, [clock as usize, &raw mut time as usize]) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub(crate) fn timespec(duration: Duration) -> libc::timespec {
    libc::timespec {
        tv_sec: duration.as_secs().min(1 << 40) as _,
        tv_nsec: duration.subsec_nanos().into(),
    }
}

/// Sleeps.
pub fn sleep(duration: Duration) {
    let mut left = timespec(duration);
    // SAFETY: the kernel reads and writes `left`. A failed sleep is a short one.
    let _ = unsafe { call(libc::SYS_nanosleep, [&raw mut left as usize; 2]) };
}

/// Sleeps until `word`, which other processes may share, is woken or is not `seen`.
pub fn futex_wait(word: &std::sync::atomic::AtomicU32, seen: u32, timeout: Duration) {
    let timeout = timespec(timeout);
    let arguments = [
        word.as_ptr() as usize,
        libc::FUTEX_WAIT as usize,
        seen as usize,
        &raw const timeout as usize,
    ];
    // SAFETY: the kernel only reads. Every way of returning means "look again".
    let _ = unsafe { call(libc::SYS_futex, arguments) };
}

/// Wakes whoever waits on `word`.
pub fn futex_wake(word: &std::sync::atomic::AtomicU32) {
    // SAFETY: the kernel only uses the address. If it refuses, the waiter's timeout serves.
    let _ = unsafe {
        call(
            libc::SYS_futex,
            [word.as_ptr() as usize, libc::FUTEX_WAKE as usize, i32::MAX as usize],
        )
    };
}

/// Has the kernel store into the word at `address` what it holds, in one atomic step. That fails with
/// `EFAULT` where a store of our own would end in `SIGSEGV` or `SIGBUS`.
pub fn try_store(address: usize) -> io::Result<()> {
    const OR_WITH_ZERO: usize = (libc::FUTEX_OP_OR as usize) << 28;
    // The kernel wakes a waiter here, and one at `address` if that holds an unlikely value.
    let unused = 0_u32;
    let operation = (libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG) as usize;
    let if_unlikely = (libc::FUTEX_OP_CMP_EQ as usize) << 24 | 0x7a5;
    let arguments =
        [&raw const unused as usize, operation, 0, 0, address & !3, OR_WITH_ZERO | if_unlikely];
    // SAFETY: the kernel checks the address, and changes no bit there.
    unsafe { call(libc::SYS_futex, arguments) }.map(drop)
}

/// A resource limit's soft value.
pub fn limit(resource: u32) -> u64 {
    let mut limits = [u64::MAX; 2];
    // SAFETY: the kernel writes two words. If it refuses, there is no limit that we can know.
    let _ = unsafe { call(libc::SYS_getrlimit, [resource as usize, limits.as_mut_ptr() as usize]) };
    limits[0]
}

const fn signal_bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// Keeps signals from the calling thread until dropped.
pub struct SignalsBlocked(Option<u64>);

impl SignalsBlocked {
    /// Blocks all but the signals of faults, which would kill the process if they were blocked.
    pub fn all() -> Self {
        let faults =
            [libc::SIGSEGV, libc::SIGBUS, libc::SIGSYS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP];
        Self::these(faults.into_iter().fold(!0, |set, signal| set & !signal_bit(signal)))
    }

    fn these(set: u64) -> Self {
        let mut before = 0_u64;
        let arguments =
            [libc::SIG_BLOCK as usize, &raw const set as usize, &raw mut before as usize, 8];
        // SAFETY: the kernel reads one set and writes the other.
        SignalsBlocked(unsafe { call(libc::SYS_rt_sigprocmask, arguments) }.ok().map(|_| before))
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        if let Some(before) = &self.0 {
            // SAFETY: the kernel reads the set, as it did when this was made.
            let _ = unsafe {
                call(
                    libc::SYS_rt_sigprocmask,
                    [libc::SIG_SETMASK as usize, &raw const *before as usize, 0, 8],
                )
            };
        }
    }
}

/// Runs I/O so that a closed pipe or the limit on file size is an error, and no signal.
pub fn without_io_signals<T>(io: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let _blocked = SignalsBlocked::these(signal_bit(libc::SIGPIPE) | signal_bit(libc::SIGXFSZ));
    io().inspect_err(|error| {
        let set = match error.raw_os_error() {
            Some(libc::EPIPE) => signal_bit(libc::SIGPIPE),
            Some(libc::EFBIG) => signal_bit(libc::SIGXFSZ),
            _ => return,
        };
        let now = timespec(Duration::ZERO);
        // SAFETY: the kernel only reads. This takes the signal that came with the error, if one did.
        let _ = unsafe {
            call(
                libc::SYS_rt_sigtimedwait,
                [&raw const set as usize, 0, &raw const now as usize, 8],
            )
        };
    })
}

/// Whether descriptor 2 leads where it did at the first call, which a constructor makes. A program
/// that has closed it may have opened a file of its own there.
pub fn stderr_is_unchanged() -> bool {
    static FIRST: std::sync::OnceLock<Option<FileId>> = std::sync::OnceLock::new();
    let now = FileId::of(libc::STDERR_FILENO).ok();
    *FIRST.get_or_init(|| now) == now
}

/// Says something on stderr, as one write, unless the program has replaced stderr.
pub fn warn(message: impl std::fmt::Display) {
    if !stderr_is_unchanged() {
        return;
    }
    let line = format!("fdr: {message}\n");
    // If stderr is gone there is nowhere else to say it.
    let _ = without_io_signals(|| io::Write::write_all(&mut io::stderr(), line.as_bytes()));
}

/// Looks a symbol up from `RTLD_DEFAULT` or `RTLD_NEXT`, leaving no trace in `errno` or `dlerror`.
/// Not signal-safe.
#[expect(clippy::not_unsafe_ptr_arg_deref, reason = "the handle is one of two constants")]
pub fn symbol(from: *mut std::ffi::c_void, name: &CStr) -> *mut std::ffi::c_void {
    let _state = ProgramState::save();
    // SAFETY: `dlsym` reads a C string, and `dlerror` takes nothing.
    unsafe {
        let found = libc::dlsym(from, name.as_ptr());
        if found.is_null() {
            libc::dlerror();
        }
        found
    }
}

/// Keeps a pending `pthread_cancel` from acting in our own `open` or `write`, until dropped.
pub struct CancellationDisabled(i32);

unsafe extern "C" {
    fn pthread_setcancelstate(state: i32, before: *mut i32) -> i32;
}

impl CancellationDisabled {
    /// Disables it.
    #[expect(clippy::new_without_default, reason = "making one is an action")]
    pub fn new() -> Self {
        const DISABLE: i32 = 1;
        let mut before = DISABLE;
        // SAFETY: only writes `before`, and cannot fail for this state.
        unsafe { pthread_setcancelstate(DISABLE, &mut before) };
        CancellationDisabled(before)
    }
}

impl Drop for CancellationDisabled {
    fn drop(&mut self) {
        // SAFETY: as in `new`.
        unsafe { pthread_setcancelstate(self.0, &mut 0) };
    }
}

/// What a program can see of libc's and the CPU's state: `errno`, and the floating-point traps,
/// rounding and flags. They are put back when this is dropped, and meanwhile arithmetic is Rust's.
pub struct ProgramState {
    errno: i32,
    floating_point: u32,
}

impl ProgramState {
    /// Saves them.
    pub fn save() -> Self {
        ProgramState {
            // SAFETY: the pointer is to the calling thread's own `errno`.
            errno: unsafe { *libc::__errno_location() },
            floating_point: arch::swap_floating_point(arch::DEFAULT_FLOATING_POINT),
        }
    }
}

impl Drop for ProgramState {
    fn drop(&mut self) {
        arch::swap_floating_point(self.floating_point);
        // SAFETY: as in `save`.
        unsafe { *libc::__errno_location() = self.errno };
    }
}

/// Whether this is libfdr.so in a process of another C library, such as musl, which has inherited
/// `LD_PRELOAD`. Much of what we import is then missing, and we do nothing.
pub fn is_foreign_libc() -> bool {
    #[cfg(target_env = "gnu")]
    return std::hint::black_box(libc::gnu_get_libc_version as *const ()).is_null();
    #[cfg(not(target_env = "gnu"))]
    false
}

/// Makes the stores of every thread of the process visible to the caller, if the kernel can.
pub fn memory_barrier() {
    const PRIVATE_EXPEDITED: usize = 1 << 3;
    const REGISTER: usize = 1 << 4;
    // SAFETY: takes only numbers.
    let barrier = |command| unsafe { call(libc::SYS_membarrier, [command, 0, 0]) }.is_ok();
    let is_done = barrier(PRIVATE_EXPEDITED) || barrier(REGISTER) && barrier(PRIVATE_EXPEDITED);
    if !is_done {
        // No core holds a store back for this long.
        sleep(Duration::from_millis(1));
    }
}

/// Which file a descriptor or a path leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId {
    /// The device.
    pub device: u64,
    /// The inode.
    pub inode: u64,
}

impl FileId {
    /// The file behind a descriptor.
    pub fn of(descriptor: RawFd) -> io::Result<FileId> {
        Self::ask(libc::SYS_fstat, descriptor as usize)
    }

    /// The file at a path.
    pub fn at(path: &CStr) -> io::Result<FileId> {
        Self::ask(libc::SYS_stat, path.as_ptr() as usize)
    }

    fn ask(number: libc::c_long, subject: usize) -> io::Result<FileId> {
        // The kernel's `struct stat` is 18 words, and starts with these two.
        let mut status = [0_u64; 18];
        // SAFETY: the kernel writes only `status`.
        unsafe { call(number, [subject, status.as_mut_ptr() as usize]) }?;
        Ok(FileId { device: status[0], inode: status[1] })
    }
}

/// An open descriptor, closed when dropped.
#[derive(Debug)]
pub struct Descriptor(RawFd);

impl Descriptor {
    /// Opens a file for reading and writing.
    pub fn open(path: &CStr) -> io::Result<Descriptor> {
        let flags = libc::O_RDWR | libc::O_CLOEXEC | libc::O_NOCTTY | libc::O_NONBLOCK;
        // SAFETY: the kernel reads the path.
        unsafe { call(libc::SYS_open, [path.as_ptr() as usize, flags as usize]) }
            .map(|fd| Descriptor(fd as RawFd))
    }

    /// A copy of a descriptor with a high number, so that the program's own get the numbers that they
    /// would get without fdr. It stays under 1024, the size of `select`'s sets, if it can.
    pub fn copy_of(descriptor: RawFd) -> io::Result<Descriptor> {
        let floor = limit(libc::RLIMIT_NOFILE as _).min(1024).saturating_sub(24).max(3) as usize;
        // SAFETY: takes only numbers.
        let copy = |floor| unsafe {
            call(libc::SYS_fcntl, [descriptor as usize, libc::F_DUPFD_CLOEXEC as usize, floor])
        };
        copy(floor).or_else(|_| copy(3)).map(|fd| Descriptor(fd as RawFd))
    }

    /// Gives up the duty to close it.
    pub fn leak(self) -> RawFd {
        std::mem::ManuallyDrop::new(self).0
    }

    /// Takes, changes or tests this open file's `flock`.
    pub fn flock(&self, operation: i32) -> io::Result<()> {
        // SAFETY: takes only numbers.
        unsafe { call(libc::SYS_flock, [self.0 as usize, operation as usize]) }.map(drop)
    }

    /// Gives this range of the file its blocks, so that a store into a mapping of it cannot fault.
    /// The file is mapped at `mapped`.
    pub fn allocate(&self, offset: u64, len: u64, mapped: usize) -> io::Result<()> {
        const FULL: [i32; 4] = [libc::ENOSPC, libc::EDQUOT, libc::EFBIG, libc::ENOMEM];
        without_io_signals(|| match self.fallocate(0, offset, len) {
            Err(error) if !FULL.contains(&error.raw_os_error().unwrap_or(0)) => {
                // What lies before the old end may be a hole, as the tables of a stream do.
                let old_end = self.append_zeros(offset + len)?;
                for page in (offset..old_end.min(offset + len)).step_by(4096) {
                    try_store(mapped + page as usize).map_err(|error| {
                        match error.raw_os_error() {
                            Some(libc::EFAULT) => io::Error::from_raw_os_error(libc::ENOSPC),
                            _ => error,
                        }
                    })?;
                }
                Ok(())
            }
            result => result,
        })
    }

    /// Makes the file at least `end` bytes long, and gives the length that it had. It appends, since a
    /// write at an offset could undo what another process has stored there.
    fn append_zeros(&self, end: u64) -> io::Result<u64> {
        static ZEROS: [u8; 1 << 14] = [0; 1 << 14];
        // SAFETY: takes only numbers.
        let len =
            || unsafe { call(libc::SYS_lseek, [self.0 as usize, 0, libc::SEEK_END as usize]) };
        let old_end = len()? as u64;
        while (len()? as u64) < end {
            let piece = [ZEROS.as_ptr() as usize, ZEROS.len()];
            let arguments =
                [self.0 as usize, piece.as_ptr() as usize, 1, 0, 0, libc::RWF_APPEND as usize];
            // SAFETY: the kernel reads the zeros.
            unsafe { call(libc::SYS_pwritev2, arguments) }?;
        }
        Ok(old_end)
    }

    /// Calls `fallocate`.
    pub fn fallocate(&self, mode: i32, offset: u64, len: u64) -> io::Result<()> {
        // SAFETY: takes only numbers.
        unsafe {
            call(
                libc::SYS_fallocate,
                [self.0 as usize, mode as usize, offset as usize, len as usize],
            )
        }
        .map(drop)
    }

    /// Writes all of `pieces` at `offset`.
    pub fn write_at(&self, mut pieces: &mut [io::IoSlice<'_>], mut offset: u64) -> io::Result<()> {
        without_io_signals(|| {
            while pieces.iter().any(|piece| !piece.is_empty()) {
                let arguments =
                    [self.0 as usize, pieces.as_ptr() as usize, pieces.len(), offset as usize];
                // SAFETY: an `IoSlice` is an `iovec`, which the kernel only reads.
                let written = unsafe { call(libc::SYS_pwritev, arguments) }?;
                if written == 0 {
                    return Err(io::Error::from_raw_os_error(libc::ENOSPC));
                }
                io::IoSlice::advance_slices(&mut pieces, written);
                offset += written as u64;
            }
            Ok(())
        })
    }

    /// The same open file, for use off the recording path.
    pub fn into_file(self) -> std::fs::File {
        // SAFETY: the descriptor is open, and `leak` hands over the duty to close it.
        unsafe { std::os::fd::FromRawFd::from_raw_fd(self.leak()) }
    }
}

impl AsRawFd for Descriptor {
    fn as_raw_fd(&self) -> RawFd {
        self.0
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: we own the descriptor. Linux frees it whatever `close` says, so there is no retry.
        unsafe { arch::syscall(libc::SYS_close, [self.0 as usize, 0, 0, 0, 0, 0]) };
    }
}
