//! What `/proc` says of another process. Any of it may be out of date when it is read.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use fdr_writer::interface::live_log::Log;
use fdr_writer::interface::system::{PAGE, as_it_was_named};
use libc::c_long;
use zerocopy::native_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

fn numbered(directory: &str) -> Vec<u32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// A process, told from a later one of the same id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process {
    /// In ticks since the boot.
    pub started: u64,
    pub pid: u32,
}

impl Process {
    /// The one with this id, or with a thread of it.
    pub fn of(id: u32) -> Option<Process> {
        let pid = Task(id).status("Tgid")?.parse().ok()?;
        Some(Process { started: Task(pid).stat(22)?.parse().ok()?, pid })
    }

    /// All that are in sight, the oldest first.
    pub fn all() -> Vec<Process> {
        let of = |pid| Some(Process { started: Task(pid).stat(22)?.parse().ok()?, pid });
        let mut all: Vec<_> = numbered("/proc").into_iter().filter_map(of).collect();
        all.sort_unstable();
        all
    }

    /// Its threads, those that have ended included.
    pub fn threads(self) -> Vec<Task> {
        numbered(&format!("/proc/{}/task", self.pid)).into_iter().map(Task).collect()
    }

    /// A thread by which to reach its memory and its files. Nothing once it has ended.
    pub fn living_thread(self) -> Option<Task> {
        let main = Task(self.pid);
        if main.stat(22)?.parse() != Ok(self.started) {
            return None;
        }
        if main.has_ended() {
            self.threads().into_iter().find(|task| !task.has_ended())
        } else {
            Some(main)
        }
    }

    /// The path of the program that it runs, as it has that itself.
    pub fn program(self) -> PathBuf {
        let link = self.living_thread().and_then(|task| task.path("exe").read_link().ok());
        as_it_was_named(link.unwrap_or_default().as_os_str().as_bytes())
    }

    /// What `exec` changes, and nothing else does.
    pub fn image(self) -> Option<Vec<u8>> {
        let task = self.living_thread()?;
        let mut image = fs::read(task.path("auxv")).ok()?;
        // The rest is the same for the same program, unless its addresses are random.
        let entries = <[[U64; 2]]>::ref_from_bytes(&image).ok()?;
        let [_, random] = entries.iter().find(|[key, _]| key.get() == libc::AT_RANDOM)?;
        let random: [u8; 16] = Memory::open(task).ok()?.read(random.get()).ok()?;
        image.extend(random);
        Some(image)
    }
}

/// A thread, by its id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Task(pub u32);

/// A system call that a thread is asleep in.
pub struct Call {
    pub number: c_long,
    pub arguments: [u64; 6],
    pub stack_pointer: u64,
    pub next_instruction: u64,
}

/// A line of a process's `maps`.
#[derive(Clone, PartialEq)]
pub struct Mapping {
    pub addresses: Range<u64>,
    pub is_code: bool,
    pub is_shared: bool,
    pub offset: u64,
    /// The device and the inode.
    pub file: (String, u64),
    pub path: PathBuf,
}

impl Mapping {
    /// That of a log in this process.
    pub fn of(log: &Log) -> Option<Mapping> {
        let address = std::ptr::from_ref(log.control()).addr() as u64;
        Task::own().maps().ok()?.into_iter().find(|one| one.addresses.contains(&address))
    }

    fn parse(line: &[u8]) -> Option<Mapping> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let number = |text| u64::from_str_radix(text, 16).ok();
        let ((start, end), access) = (text()?.split_once('-')?, text()?);
        let (offset, file) = (number(text()?)?, (text()?.to_owned(), text()?.parse().ok()?));
        let path = fields.next().unwrap_or_default().trim_ascii_start();
        Some(Mapping {
            addresses: number(start)?..number(end)?,
            is_code: access.contains('x'),
            is_shared: access.contains('s'),
            offset,
            file,
            path: as_it_was_named(path),
        })
    }
}

impl Task {
    /// The calling thread.
    pub fn own() -> Task {
        Task(fdr_writer::interface::system::tid())
    }

    /// One of the files of its process.
    pub fn path(self, file: &str) -> PathBuf {
        format!("/proc/{}/{file}", self.0).into()
    }

    /// One of its own.
    fn text(self, file: &str) -> Option<String> {
        let bytes = fs::read(format!("/proc/{0}/task/{0}/{file}", self.0)).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// A value in a file with a name and a colon on each line.
    fn field(self, file: &str, name: &str) -> Option<String> {
        let text = self.text(file)?;
        let mut fields = text.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(own, _)| own.trim_end() == name).map(|(_, value)| value.trim().to_owned())
    }

    pub fn status(self, name: &str) -> Option<String> {
        self.field("status", name)
    }

    /// A soft limit, by its name in `limits`. Nothing if it is unlimited.
    pub fn limit(self, name: &str) -> Option<u64> {
        let text = self.text("limits")?;
        text.lines()
            .find_map(|line| line.strip_prefix(name))?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    }

    pub fn scheduling(self, name: &str) -> Option<f64> {
        self.field("sched", name)?.parse().ok()
    }

    /// Runs `work`, and says for how long the thread has waited for a core meanwhile, if the kernel tells.
    pub fn time_queued_during<T>(self, work: impl FnOnce() -> T) -> (T, Option<Duration>) {
        let queued =
            || self.text("schedstat")?.split(' ').nth(1)?.parse().ok().map(Duration::from_nanos);
        let (before, result, after) = (queued(), work(), queued());
        (result, after.zip(before).map(|(after, before)| after.saturating_sub(before)))
    }

    /// A field of `stat` from the third on, numbered as proc(5) does.
    pub fn stat(self, number: usize) -> Option<String> {
        let text = self.text("stat")?;
        text.rsplit_once(')')?.1.split_whitespace().nth(number - 3).map(str::to_owned)
    }

    pub fn name(self) -> String {
        self.text("comm").unwrap_or_default().trim_end_matches('\n').to_owned()
    }

    /// Its id in its own pid namespace.
    pub fn own_id(self) -> u32 {
        let innermost = |ids: String| ids.split_whitespace().next_back()?.parse().ok();
        self.status("NSpid").and_then(innermost).unwrap_or(self.0)
    }

    /// The ids of its process and of itself in that namespace.
    pub fn own_ids(self) -> Option<(u32, u32)> {
        let innermost = |name| self.status(name)?.split_whitespace().next_back()?.parse().ok();
        innermost("NStgid").zip(innermost("NSpid"))
    }

    /// The letter that `ps` shows.
    pub fn state(self) -> char {
        self.stat(3).and_then(|state| state.chars().next()).unwrap_or('X')
    }

    pub fn has_ended(self) -> bool {
        matches!(self.state(), 'Z' | 'X')
    }

    pub fn tracer(self) -> Option<Task> {
        let id = self.status("TracerPid")?.parse().ok()?;
        (id != 0 && !self.has_ended()).then_some(Task(id))
    }

    pub fn call(self) -> Option<Call> {
        let line = self.text("syscall")?;
        let mut words = line.split_whitespace();
        let number = words.next()?.parse().ok()?;
        let rest = words.map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let [arguments @ .., stack_pointer, next_instruction]: [u64; 8] =
            rest.collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(Call { number, arguments, stack_pointer, next_instruction })
    }

    pub fn file(self, descriptor: u64) -> Option<Metadata> {
        fs::metadata(self.path(&format!("fd/{descriptor}"))).ok()
    }

    /// Whether a descriptor is a socket for a stream of bytes.
    pub fn has_stream_at(self, descriptor: u64) -> bool {
        let mut name = [0; 32];
        let found = rustix::fs::getxattr(
            self.path(&format!("fd/{descriptor}")),
            "system.sockprotoname",
            &mut name,
        );
        found.is_ok()
            && [&b"TCP"[..], b"TCPv6", b"UNIX-STREAM"].contains(&fdr_core::until_nul(&name))
    }

    /// Whether its process has a log mapped that ours has.
    pub fn has_mapped(self, log: &Log) -> bool {
        let has = |own: Mapping| {
            self.maps().is_ok_and(|maps| maps.iter().any(|one| one.file == own.file))
        };
        Mapping::of(log).is_some_and(has)
    }

    pub fn maps(self) -> io::Result<Vec<Mapping>> {
        let text = fs::read(self.path("maps"))?;
        Ok(text.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect())
    }
}

/// A process's memory, as of the program that it ran when this was opened.
pub struct Memory(File);

impl Memory {
    pub fn open(task: Task) -> io::Result<Memory> {
        File::options().read(true).write(true).open(task.path("mem")).map(Memory)
    }

    pub fn read_into(&self, address: u64, into: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(into, address)
    }

    pub fn read<T: FromBytes + IntoBytes>(&self, address: u64) -> io::Result<T> {
        let mut value = T::new_zeroed();
        self.read_into(address, value.as_mut_bytes())?;
        Ok(value)
    }

    pub fn write<T: IntoBytes + Immutable + ?Sized>(
        &self,
        address: u64,
        value: &T,
    ) -> io::Result<()> {
        self.0.write_all_at(value.as_bytes(), address)
    }

    /// For many small reads of memory that stands still.
    pub fn cached(&self) -> Cached<'_> {
        Cached { memory: self, pages: HashMap::new() }
    }
}

pub struct Cached<'a> {
    memory: &'a Memory,
    pages: HashMap<u64, Option<Box<[u8; PAGE]>>>,
}

impl Cached<'_> {
    /// Nothing for bytes that are not mapped, or not in one page.
    pub fn bytes(&mut self, address: u64, len: usize) -> Option<&[u8]> {
        let offset = address as usize % PAGE;
        let start = address - offset as u64;
        let page =
            self.pages.entry(start).or_insert_with(|| self.memory.read(start).ok().map(Box::new));
        page.as_ref()?.get(offset..offset + len)
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        u64::read_from_bytes(self.bytes(address, size_of::<u64>())?).ok()
    }
}
