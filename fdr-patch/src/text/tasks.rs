//! What `/proc` says of a process's threads, read without allocating. Signal-safe.

use std::ffi::CStr;
use std::io::{self, Write};
use std::mem::MaybeUninit;

use fdr_writer::interface::system::{Descriptor, call, raw};
use rustix::fs::RawDir;

use crate::arch::shims::weak_symbol;
use crate::arch::thread;

/// Whether the calling thread is the only one.
pub fn is_alone() -> bool {
    let never_had_threads = weak_symbol!("__libc_single_threaded") as *const u8;
    match count() {
        Ok(threads) => threads == 1,
        // SAFETY: the C library has this flag, or the address is null.
        Err(_) => unsafe { never_had_threads.as_ref() }.is_some_and(|&flag| flag != 0),
    }
}

/// How many threads the process has.
pub fn count() -> io::Result<usize> {
    // A directory has two links of its own.
    Ok((call(|| rustix::fs::stat(c"/proc/self/task"))?.st_nlink as usize).saturating_sub(2))
}

/// The threads of the process that opened it.
pub struct Tasks(Descriptor);

impl Tasks {
    pub fn open() -> io::Result<Tasks> {
        Descriptor::open_to_read(c"/proc/self/task").map(Tasks)
    }

    /// Gives `visit` the id of each.
    pub fn visit(&self, mut visit: impl FnMut(u32) -> io::Result<()>) -> io::Result<()> {
        call(|| rustix::fs::seek(&self.0, rustix::fs::SeekFrom::Start(0)))?;
        let mut room = [MaybeUninit::uninit(); 4096];
        let mut entries = RawDir::new(&self.0, &mut room);
        while let Some(entry) = entries.next() {
            if let Some(id) = entry?.file_name().to_str().ok().and_then(|name| name.parse().ok()) {
                visit(id)?;
            }
        }
        Ok(())
    }

    /// The start of one of a thread's files.
    fn read<'a>(&self, id: u32, file: &str, room: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let mut path = [0; 32];
        write!(&mut path[..], "{id}/{file}")?;
        let path = CStr::from_bytes_until_nul(&path).map_err(|_| io::ErrorKind::InvalidInput)?;
        let file = self.0.open_inside(path)?;
        let len = call(|| rustix::io::read(&file, &mut *room))?;
        Ok(&room[..len])
    }

    /// The letter for a thread's state, unless it is gone.
    fn state(&self, id: u32) -> Option<u8> {
        let mut room = [0; 128];
        let after_name = self.read(id, "stat", &mut room).ok()?.rsplit(|&byte| byte == b')').next();
        Some(after_name.and_then(|rest| rest.get(1)).copied().unwrap_or(b'?'))
    }

    /// Whether a thread will never run the program's code again.
    pub fn has_ended(&self, id: u32) -> bool {
        matches!(self.state(id), None | Some(b'Z' | b'X'))
    }

    /// The number and the arguments of the system call that a thread is blocked in.
    fn call(&self, id: u32) -> Option<(libc::c_long, [u64; 6])> {
        let mut room = [0; 256];
        let mut words = str::from_utf8(self.read(id, "syscall", &mut room).ok()?).ok()?.split(' ');
        let number = words.next()?.parse().ok()?;
        let mut next = |_| u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        Some((number, std::array::from_fn(|index| next(index).unwrap_or(0))))
    }

    /// Whether a thread is blocked in a call that a stop could end with its work half done.
    pub fn would_be_cut_short(&self, id: u32) -> bool {
        self.call(id)
            .is_some_and(|(number, arguments)| thread::would_be_cut_short(number, &arguments))
    }

    /// Whether that is so, or a stop would lengthen its wait, or the others would have to wait for it to stop.
    pub fn would_notice_a_stop(&self, id: u32) -> bool {
        let notices = |(number, arguments): (_, [u64; 6])| {
            thread::would_be_cut_short(number, &arguments)
                || thread::would_wait_anew(number, &arguments, has_receive_timeout)
        };
        self.state(id) == Some(b'D') || self.call(id).is_some_and(notices)
    }
}

fn has_receive_timeout(descriptor: u64) -> bool {
    let (mut timeout, mut len) = ([0_u64; 2], 16_u32);
    let (level, option) = (libc::SOL_SOCKET as usize, libc::SO_RCVTIMEO as usize);
    let arguments =
        [descriptor as usize, level, option, timeout.as_mut_ptr() as usize, &raw mut len as usize];
    // SAFETY: the kernel writes only `timeout` and `len`.
    unsafe { raw(libc::SYS_getsockopt, arguments) }.is_ok() && timeout != [0; 2]
}

/// How many seccomp filters the calling thread is under, if that can be told.
pub fn seccomp_filters() -> Option<u32> {
    let mut room = [0; 2048];
    let file = Descriptor::open_to_read(c"/proc/thread-self/status").ok()?;
    let len = call(|| rustix::io::read(&file, &mut room)).ok()?;
    let field = |name: &[u8]| {
        let value = room
            .get(..len)?
            .split(|&byte| byte == b'\n')
            .find_map(|line| line.strip_prefix(name))?;
        str::from_utf8(value).ok()?.trim().parse().ok()
    };
    // Before Linux 5.9 there is only the mode.
    field(b"Seccomp_filters:")
        .or_else(|| field(b"Seccomp:").map(|mode| if mode == 0 { 0 } else { u32::MAX }))
}
