//! Makes a live log, or maps one that exists.

use std::io;
use std::mem::offset_of;
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::header::{Header, MAGIC, Mode, VERSION};
use rustix::fs::FlockOperation;
use rustix::io::Errno;
use rustix::mm::Advice;
use rustix::rand::GetRandomFlags;
use zerocopy::{FromZeros, IntoBytes};

use super::backing::Backing;
use super::coarse;
use super::layout::{CONTROL_VERSION, Control, Geometry, TABLES_LEN};
use super::mapped::Mapped;
use super::notices::Notices;
use super::slots::Slots;
use super::tables::{self, Tables};
use crate::append::shared;
use crate::arch::PAGE;
use crate::config::{ClockChoice, Config, SIZES};
use crate::sys::clock::{self, Clock};
use crate::sys::mapping::Mapping;
use crate::sys::{self, Descriptor, identity};

pub fn new(file: Option<RawFd>, config: &Config) -> io::Result<Mapped> {
    let smallest = *SIZES.start() as usize;
    let wanted = if config.mode == Mode::Count { smallest } else { config.size as usize };
    let backing = file.map_or(Ok(Backing::none()), Backing::hold)?;
    let mut size = wanted;
    let mut first_error = None;
    let (geometry, mapping) = loop {
        match reserve(&backing, size) {
            Ok(reserved) => break reserved,
            Err(error) if size / 2 < smallest => return Err(error),
            Err(error) => first_error.get_or_insert(error),
        };
        size /= 2;
    };

    let header = new_header(&geometry, config);
    shared::store_bytes(mapping.slice(0, size_of::<Header>() / 8), header.as_bytes());
    let mut log = assemble(mapping, geometry, backing, &header)?;
    // Nobody else has the log yet, so this orders nothing.
    log.control().version.store(CONTROL_VERSION, Relaxed);
    Slots(&log).release_all();
    if let Some(resolution) = config.resolution() {
        log.period = coarse::add(&log, resolution)?;
    }
    Tables(&log).add_text(tables::CONFIG, config.text.as_bytes())?;
    if let Some(error) = first_error {
        let (size, wanted) = (size >> 10, wanted >> 10);
        Notices(&log).add(format_args!("the ring has {size} KiB, not {wanted} KiB: {error}"));
    }
    Ok(log)
}

pub fn attach(descriptor: RawFd) -> io::Result<Mapped> {
    let refuse = |why| Err(io::Error::new(io::ErrorKind::InvalidData, why));
    let file = Descriptor::copy_of(descriptor)?.into_file();
    let mut header = Header::new_zeroed();
    if file.read_exact_at(header.as_mut_bytes(), 0).is_err() || header.magic != MAGIC {
        return refuse("it is not an fdr log");
    }
    if header.layout != Header::LIVE {
        return refuse("its recording has ended");
    }
    let mut version = 0_u32;
    let version_offset = size_of::<Header>() + offset_of!(Control, version);
    file.read_exact_at(version.as_mut_bytes(), version_offset as u64)?;
    if header.version.get() != VERSION || version != CONTROL_VERSION {
        return refuse("another release of fdr is recording it");
    }
    let len = sys::call(|| rustix::fs::fstat(&file))?.st_size as usize;
    match Geometry::of(&header) {
        Some(geometry) if geometry.tables() + PAGE <= len => {
            let mapping = Mapping::file(&file, geometry.end())?;
            let log = assemble(mapping, geometry, Backing::hold(descriptor)?, &header)?;
            Ok(Mapped { period: coarse::find_period(&log), ..log })
        }
        _ => refuse("it is cut or damaged"),
    }
}

fn assemble(
    mapping: Mapping,
    geometry: Geometry,
    backing: Backing,
    header: &Header,
) -> io::Result<Mapped> {
    let mode = header.mode().ok_or(io::ErrorKind::InvalidData)?;
    // The log is a file of its own, and would only double the size of a core.
    mapping.advise(0, geometry.end(), Advice::LinuxDontDump);
    Ok(Mapped { mapping, geometry, backing, mode, clock: Clock::of(header), period: 0 })
}

/// Allocates and maps a log with a ring of `size` bytes.
fn reserve(backing: &Backing, size: usize) -> io::Result<(Geometry, Mapping)> {
    // Under a limit, the tables get a share of what is allowed, and the program the rest.
    let address_space = sys::limit(libc::RLIMIT_AS as _);
    let for_tables = (address_space / 16).min(sys::limit(libc::RLIMIT_FSIZE as _) / 4) as usize;
    let geometry = Geometry::for_size(size, for_tables.clamp(4 * PAGE, TABLES_LEN) / PAGE * PAGE);
    if geometry.end() as u64 > address_space / 4 {
        return Err(Errno::NOMEM.into());
    }
    if backing.id().is_none() {
        return Ok((geometry, Mapping::anonymous(geometry.end())?));
    }
    let file = backing.open()?;
    file.flock(FlockOperation::NonBlockingLockShared)?;
    let mapping = Mapping::file(&file, geometry.end())?;
    // A ring that just fits would leave no room for names and counters, which matter more.
    let first_tables = geometry.tables_len.min(size / 8).clamp(PAGE, 1 << 20);
    let len = geometry.tables() + first_tables;
    if let Err(error) = file.allocate(0, len as u64, mapping.addresses().start) {
        // Nobody else has this file yet. If the blocks stay, the next attempt uses them.
        let _ = sys::call(|| rustix::fs::ftruncate(&file, 0));
        return Err(error);
    }
    Ok((geometry, mapping))
}

fn new_header(geometry: &Geometry, config: &Config) -> Header {
    let wants_tsc = config.mode != Mode::Count && config.clock != ClockChoice::Monotonic;
    let clock = if wants_tsc { Clock::calibrate() } else { Clock::monotonic() };
    let (ticks, monotonic) = clock.pair();
    let mut header = Header::new_zeroed();
    header.start_realtime.set(clock::read(libc::CLOCK_REALTIME).0);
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
    let _ =
        sys::call(|| rustix::rand::getrandom(&mut header.recording_id, GetRandomFlags::NONBLOCK));
    header
}
