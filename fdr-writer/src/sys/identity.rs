//! Who a process is, and whether another still runs. Only what says so is signal-safe.

use std::ffi::{CStr, OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::call::{call, raw};
use super::file::{Descriptor, FileId};
use super::{clock, process};

/// A thread as any process in its pid namespace can check on it, packed so that one atomic holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(pub u64);

/// Linux allows at most 2^22 process ids.
const ID_BITS: u32 = 22;
const ID_MASK: u64 = (1 << ID_BITS) - 1;

impl Owner {
    /// The calling process's main thread. Signal-safe.
    pub fn this_process() -> Owner {
        // The inode numbers of namespaces count up, so their low bits differ. Without /proc, a value
        // that no other process shares keeps anyone from judging by ids that may mean something else.
        let unique = || clock::read(libc::CLOCK_MONOTONIC).0 >> 4;
        let namespace =
            FileId::at(c"/proc/self/ns/pid").map_or_else(|_| unique(), |file| file.inode);
        let pid = process::pid();
        Owner((namespace << ID_BITS | u64::from(pid)) << ID_BITS).with_tid(pid)
    }

    /// Another thread of the same process.
    pub fn with_tid(self, tid: u32) -> Owner {
        Owner(self.0 & !ID_MASK | u64::from(tid) & ID_MASK)
    }

    pub fn pid(self) -> u32 {
        (self.0 >> ID_BITS & ID_MASK) as u32
    }

    pub fn tid(self) -> u32 {
        (self.0 & ID_MASK) as u32
    }

    /// Whether process ids mean the same to both.
    pub fn is_comparable(self, other: Owner) -> bool {
        (self.0 ^ other.0) >> (2 * ID_BITS) == 0
    }

    /// Whether `observer` can tell for certain that this thread has ended. Signal-safe.
    pub fn is_gone(self, observer: Owner) -> bool {
        self.is_comparable(observer) && process::thread_is_gone(self.pid(), self.tid())
    }
}

/// A number that `exec` changes and `fork` keeps.
pub fn image() -> u32 {
    // SAFETY: the kernel puts 16 random bytes at `AT_RANDOM`, for the life of the process.
    let random = unsafe { (libc::getauxval(libc::AT_RANDOM) as *const [u32; 4]).read_unaligned() };
    // libc makes its stack canary of these bytes, so the log gets only a digest.
    random.into_iter().fold(0, |digest, word| digest ^ word)
}

/// An environment variable, unless it is empty, or the program is setuid or otherwise privileged.
pub fn setting(name: &str) -> Option<OsString> {
    // SAFETY: takes only a number.
    if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
        return None;
    }
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// A path that `/proc` gives, without its mark for a file that has been removed or replaced.
pub fn as_it_was_named(path: &[u8]) -> PathBuf {
    OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into()
}

/// The path of the running executable.
pub fn executable() -> PathBuf {
    if let Ok(path) = call(|| rustix::fs::readlink(c"/proc/self/exe", Vec::new())) {
        return as_it_was_named(path.as_bytes());
    }
    // SAFETY: the kernel puts a C string at `AT_EXECFN`, for the life of the process.
    let name = unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const _) };
    OsStr::from_bytes(name.to_bytes()).into()
}

/// The host's name, padded with zeros.
pub fn host_name() -> [u8; 64] {
    // The kernel's `struct utsname`.
    let mut names = [[0_u8; 65]; 6];
    // SAFETY: the kernel only writes `names`. If it refuses, the name stays empty.
    let _ = unsafe { raw(libc::SYS_uname, [names.as_mut_ptr() as usize]) };
    fdr_core::nul_padded(&names[1])
}

/// How many threads the process has, if its main thread has ended.
///
/// It opens nothing, since the program may be closing or counting on descriptors meanwhile.
pub fn threads_after_main() -> Option<u64> {
    // A link for each thread, for the main one even after its end, and the two of any directory.
    let links = call(|| rustix::fs::stat(c"/proc/self/task")).ok()?.st_nlink;
    // The main thread gives up the executable when it ends.
    let error = call(|| rustix::fs::readlink(c"/proc/self/exe", Vec::new())).err()?;
    if error.kind() == io::ErrorKind::NotFound { links.checked_sub(3) } else { None }
}

/// What `/proc` says about a process.
pub struct Status {
    /// Whether its main thread has ended.
    pub is_zombie: bool,
    pub parent: u32,
    pub threads: u64,
    /// When it started, in nanoseconds of `CLOCK_BOOTTIME`, rounded down.
    pub started: u64,
}

impl Status {
    pub fn of(pid: u32) -> Option<Status> {
        let text = Descriptor::open_to_read(&format!("/proc/{pid}/stat")).ok()?.read_all().ok()?;
        // The name comes second, and may hold spaces and parentheses.
        let after_name = std::str::from_utf8(text.rsplit(|&byte| byte == b')').next()?).ok()?;
        let fields: Vec<&str> = after_name.split_whitespace().collect();
        let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
        Some(Status {
            is_zombie: fields.first() == Some(&"Z"),
            parent: number(4)? as u32,
            threads: number(20)?,
            started: number(22)? * 10_000_000,
        })
    }
}

/// The calling process, its parent, and so on up.
pub fn ancestry() -> impl Iterator<Item = u32> {
    let parent = |&pid: &u32| Some(Status::of(pid)?.parent).filter(|&parent| parent > 0);
    std::iter::successors(Some(process::pid()), parent).take(256)
}
