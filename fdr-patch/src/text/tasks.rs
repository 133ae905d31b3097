//! What `/proc` says of a process's threads, read without allocating. Signal-safe.

use std::ffi::CStr;
use std::io::{self, Write};
use std::mem::MaybeUninit;

use fdr_writer::interface::system::{Descriptor, call};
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

    /// Whether a thread will never run the program's code again.
    pub fn has_ended(&self, id: u32) -> bool {
        let mut room = [0; 128];
        let Ok(status) = self.read(id, "stat", &mut room) else { return true };
        let after_name = status.rsplit(|&byte| byte == b')').next();
        matches!(after_name, Some([b' ', b'Z' | b'X', ..]))
    }

    /// Whether a thread is blocked in a call that a stop could end with its work half done.
    pub fn would_be_cut_short(&self, id: u32) -> bool {
        let mut room = [0; 256];
        let line =
            self.read(id, "syscall", &mut room).ok().and_then(|line| str::from_utf8(line).ok());
        let mut words = line.unwrap_or_default().split(' ');
        let Some(Ok(number)) = words.next().map(str::parse) else { return false };
        let mut next = |_| u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        thread::would_be_cut_short(number, &std::array::from_fn(|index| next(index).unwrap_or(0)))
    }
}
