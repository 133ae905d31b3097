//! Makes a live log, or joins one.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::buffer::{MAX_SLOT_SIZE, MIN_SLOT_SIZE};
use fdr_core::header::{Header, MAGIC, Mode, VERSION};
use fdr_core::queue::MAX_BUFFERS;
use zerocopy::{FromZeros, IntoBytes};

use super::backing::Backing;
use super::seats::{MAX_SEATS, Seat};
use super::{CONTROL_VERSION, Control, Log};
use crate::config::{Config, SIZES};
use crate::sys::clock::Clock;
use crate::sys::mapping::{self, Mapping, PAGE};
use crate::sys::sys::Descriptor;
use crate::sys::{identity, sys};

const CONTROL_END: usize = 11 * PAGE;
/// The addresses kept for tables. The file takes only what is used.
const TABLES_LEN: usize = 256 << 20;

const _: () = assert!(size_of::<Header>() + size_of::<Control>() <= CONTROL_END);

/// Where the parts of a live log lie. Each process keeps its own checked copy.
#[derive(Clone, Copy, Debug)]
pub(super) struct Geometry {
    pub slot_size: usize,
    pub slot_count: usize,
    pub tables_len: usize,
}

impl Geometry {
    /// Aims for 1024 slots or more, since each recording thread holds one.
    fn for_size(size: usize, tables_len: usize) -> Geometry {
        let slot_size = (1 << (size / 1024).ilog2()).clamp(MIN_SLOT_SIZE, 64 << 10);
        Geometry { slot_size, slot_count: size / slot_size, tables_len }
    }

    fn of(header: &Header) -> Option<Geometry> {
        let geometry = Geometry {
            slot_size: header.slot_size.get() as usize,
            slot_count: header.slot_count.get() as usize,
            tables_len: header.tables_len.get() as usize,
        };
        let sound = geometry.slot_size.is_power_of_two()
            && (MIN_SLOT_SIZE..=MAX_SLOT_SIZE).contains(&geometry.slot_size)
            && (1..=MAX_BUFFERS).contains(&geometry.slot_count)
            && geometry.tables_len <= TABLES_LEN;
        (sound && geometry.tables() as u64 == header.tables_offset.get()).then_some(geometry)
    }

    pub fn cell_count(&self) -> usize {
        self.slot_count.next_power_of_two()
    }

    /// The cells of the first or the second queue.
    pub fn cells(&self, queue: usize) -> usize {
        CONTROL_END + queue * 8 * self.cell_count()
    }

    pub fn slot_times(&self) -> usize {
        self.cells(2)
    }

    pub fn seats(&self) -> usize {
        (self.slot_times() + 8 * self.slot_count).next_multiple_of(PAGE)
    }

    /// A small ring has fewer seats, so that its file is small too.
    pub fn seat_count(&self) -> usize {
        (8 * self.slot_count).clamp(1024, MAX_SEATS)
    }

    pub fn ring(&self) -> usize {
        (self.seats() + self.seat_count() * size_of::<Seat>()).next_multiple_of(self.slot_size)
    }

    pub fn tables(&self) -> usize {
        self.ring() + self.slot_size * self.slot_count
    }

    /// The end of the mapping, where saved buffers start.
    pub fn end(&self) -> usize {
        self.tables() + self.tables_len
    }
}

impl Log {
    /// Makes a log in an empty file, which it locks, or in anonymous memory.
    ///
    /// If the disk or the address space is too small for the ring, the ring is smaller and the log
    /// has a notice that says so.
    pub fn create(file: Option<RawFd>, config: &Config) -> io::Result<Log> {
        let wanted = if config.mode == Mode::Count { *SIZES.start() } else { config.size } as usize;
        let (mut size, mut first_error) = (wanted, None);
        let backing = file.map_or(Ok(Backing::none()), Backing::hold)?;
        let (geometry, mapping) = loop {
            match reserve(&backing, size) {
                Ok(reserved) => break reserved,
                Err(error) if size / 2 < *SIZES.start() as usize => return Err(error),
                Err(error) => first_error.get_or_insert(error),
            };
            size /= 2;
        };

        let header = new_header(&geometry, config);
        mapping::store_bytes(mapping.slice(0, size_of::<Header>() / 8), header.as_bytes());
        let log = Log::assemble(mapping, geometry, backing, &header)?;
        // Nobody else has the log yet, so these stores order nothing.
        log.control().version.store(CONTROL_VERSION, Relaxed);
        log.fill_ring();
        log.add_config(&config.text)?;
        if let Some(error) = first_error {
            log.notice(format_args!(
                "the ring has {} KiB, not {} KiB: {error}",
                size >> 10,
                wanted >> 10
            ));
        }
        Ok(log)
    }

    /// Maps the live log that is open at `file`. The caller decides whether to lock it.
    pub fn attach(file: RawFd) -> io::Result<Log> {
        let mut header = Header::new_zeroed();
        let mut version = 0_u32;
        let copy = Descriptor::copy_of(file)?.into_file();
        let read = copy.read_exact_at(header.as_mut_bytes(), 0);
        let refuse = |why| Err(io::Error::new(io::ErrorKind::InvalidData, why));
        if read.is_err() || header.magic != MAGIC {
            return refuse("it is not an fdr log");
        } else if header.layout != Header::LIVE {
            return refuse("its recording has ended");
        }
        copy.read_exact_at(
            version.as_mut_bytes(),
            (size_of::<Header>() + offset_of!(Control, version)) as u64,
        )?;
        if header.version.get() != VERSION || version != CONTROL_VERSION {
            return refuse("another release of fdr is recording it");
        }
        let len = copy.metadata()?.len();
        let Some(geometry) =
            Geometry::of(&header).filter(|geometry| (geometry.tables() + PAGE) as u64 <= len)
        else {
            return refuse("it is cut or damaged");
        };
        Log::assemble(Mapping::file(file, geometry.end())?, geometry, Backing::hold(file)?, &header)
    }

    fn assemble(
        mapping: Mapping,
        geometry: Geometry,
        backing: Backing,
        header: &Header,
    ) -> io::Result<Log> {
        let mode = header.mode().ok_or(io::ErrorKind::InvalidData)?;
        // The log is a file of its own, and would only double the size of a core.
        mapping.advise(0, geometry.end(), libc::MADV_DONTDUMP);
        Ok(Log { mapping, geometry, backing, mode, clock: Clock::of(header) })
    }

    /// The options that the log was made with.
    pub fn config(&self) -> Result<Config, crate::Error> {
        Config::parse(&self.config_text())
    }
}

/// Allocates and maps a log with a ring of `size` bytes.
fn reserve(backing: &Backing, size: usize) -> io::Result<(Geometry, Mapping)> {
    // Under a limit, the tables get a share of what is allowed, and the program the rest.
    let allowed =
        (sys::limit(libc::RLIMIT_AS as _) / 16).min(sys::limit(libc::RLIMIT_FSIZE as _) / 4);
    let geometry =
        Geometry::for_size(size, (allowed as usize).clamp(4 * PAGE, TABLES_LEN) / PAGE * PAGE);
    if geometry.end() as u64 > sys::limit(libc::RLIMIT_AS as _) / 4 {
        return Err(io::Error::from_raw_os_error(libc::ENOMEM));
    }
    if backing.id().is_none() {
        return Ok((geometry, Mapping::anonymous(geometry.end())?));
    }
    let file = backing.open()?;
    file.flock(libc::LOCK_SH | libc::LOCK_NB)?;
    // A ring that just fits would leave no room for names and counters, which matter more.
    let first_tables = geometry.tables_len.min(size / 8).max(PAGE);
    let mapping = Mapping::file(file.as_raw_fd(), geometry.end())?;
    let len = geometry.tables() + first_tables.min(1 << 20);
    if let Err(error) = file.allocate(0, len as u64, mapping.addresses().start) {
        // Nobody else has this file yet. If the blocks stay, the next attempt uses them.
        let _ = file.into_file().set_len(0);
        return Err(error);
    }
    Ok((geometry, mapping))
}

fn new_header(geometry: &Geometry, config: &Config) -> Header {
    let timed = config.mode != Mode::Count;
    let clock =
        if timed && !config.monotonic_clock { Clock::calibrate() } else { Clock::monotonic() };
    let (ticks, monotonic) = clock.pair();
    let mut header = Header::new_zeroed();
    header.start_realtime.set(sys::read_clock(libc::CLOCK_REALTIME));
    header.magic = MAGIC;
    header.version.set(VERSION);
    header.len.set(size_of::<Header>() as u32);
    header.mode = config.mode as u8;
    header.clock = if clock.is_tsc { Header::CLOCK_TSC } else { Header::CLOCK_MONOTONIC };
    header.ticks_per_second.set(clock.rate.ticks_per_second());
    header.start_ticks.set(ticks.0);
    header.start_monotonic.set(monotonic.0);
    header.window_end.set(u64::MAX);
    header.min_duration.set(clock.rate.to_ticks(config.min_duration).0);
    header.tables_offset.set(geometry.tables() as u64);
    header.tables_len.set(geometry.tables_len as u64);
    header.ring_offset.set(geometry.ring() as u64);
    header.slot_size.set(geometry.slot_size as u32);
    header.slot_count.set(geometry.slot_count as u32);
    header.stream_offset.set(if config.mode == Mode::Stream { geometry.end() as u64 } else { 0 });
    header.host = identity::host_name();
    // If the kernel gives no random bytes, the time and the process still tell recordings apart.
    header.recording_id =
        zerocopy::transmute!([header.start_realtime.get(), u64::from(sys::pid())]);
    let id = [header.recording_id.as_mut_ptr() as usize, 16, libc::GRND_NONBLOCK as usize];
    // SAFETY: the kernel writes the 16 bytes.
    let _ = unsafe { sys::call(libc::SYS_getrandom, id) };
    header
}
