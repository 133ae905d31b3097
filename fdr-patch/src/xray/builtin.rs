//! The modes `xray-fdr` and `xray-basic`.
//!
//! `xray-fdr` records into a ring in memory, which finalizing translates. `xray-basic` records a
//! stream into a file beside its log, so that a crash loses nothing, and translates it at exit.
//! They share the recorder: initializing one ends the other's trace.

use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use fdr_core::{Nanos, xray};
use fdr_writer::interface::system::{self, ProgramState, SignalsBlocked};

use super::logs::{BasicLog, FdrLog};
use super::modes::{self, Buffer, Flush, Implementation, Status};
use super::options::Options;
use super::report::report_if_verbose;
use super::trace::Trace;
use super::translate::{self, Filter};
use super::{file, handlers, objects, patching};

pub const FDR: Implementation = Implementation {
    init: Some(init_fdr),
    finalize: Some(finalize_fdr),
    handler: handlers::RECORD,
    flush: Some(flush_fdr),
};

pub const BASIC: Implementation = Implementation {
    init: Some(init_basic),
    finalize: Some(finalize_basic),
    handler: handlers::RECORD,
    flush: Some(flush_basic),
};

/// The smallest slot of the recorder's ring. Each thread needs one.
const SLOT: u64 = 4 << 10;

/// `xray-fdr`, from its initialization until its flush.
struct Fdr {
    trace: Option<Trace>,
    status: Status,
    buffer_max: usize,
    writes_file: bool,
    log: FdrLog,
    /// What the iterator hands out, and the index of the next.
    pieces: (Vec<Vec<u8>>, usize),
}

/// `xray-basic`, from its initialization on. As in XRay, a process has one log.
struct Basic {
    path: PathBuf,
    creator: u32,
    filter: Filter,
    /// With the process that began it, and so named its stream.
    trace: Option<(Trace, u32)>,
    is_finalized: bool,
    has_patched: bool,
}

struct State {
    fdr: Option<Fdr>,
    basic: Option<Basic>,
}

/// Spares other modes the lock at exit, which a `fork` may have left held. Orders nothing.
static USES_BASIC: AtomicBool = AtomicBool::new(false);

fn with_state<T>(change: impl FnOnce(&mut State) -> T) -> T {
    static STATE: Mutex<State> = Mutex::new(State { fdr: None, basic: None });
    // Programs flush and exit from signal handlers.
    let (_state, _blocked) = (ProgramState::save(), SignalsBlocked::all());
    change(&mut STATE.lock().unwrap_or_else(PoisonError::into_inner))
}

/// # Safety
///
/// `config` must be null, or text that ends at a zero or, unless that is 0, after `size` bytes.
unsafe fn config_text<'a>(config: *const c_void, size: usize) -> Option<&'a [u8]> {
    let limit = if size == 0 { isize::MAX as usize } else { size };
    // SAFETY: the caller's promise.
    (!config.is_null()).then(|| unsafe {
        std::slice::from_raw_parts(config.cast(), libc::strnlen(config.cast(), limit))
    })
}

fn threshold(options: &Options) -> Nanos {
    Nanos(1000 * u64::from(options.number("func_duration_threshold_us").unwrap_or(5)))
}

fn set_handlers(records_events: bool) {
    patching::set_recording(&handlers::ARG1, true);
    patching::set_recording(&handlers::PLAIN, true);
    patching::set_recording(&handlers::CUSTOM, records_events);
    patching::set_recording(&handlers::TYPED, records_events);
}

impl Fdr {
    fn begin(options: &Options) -> Option<Fdr> {
        let size = options.number("buffer_size").unwrap_or(16384);
        let count = options.number("buffer_max").unwrap_or(100);
        if size == 0 || count == 0 {
            system::warn("xray-fdr needs a buffer_size and a buffer_max above 0");
            return None;
        }
        // A little more than was asked for, to fill every buffer although the formats differ.
        let ring = u64::from(size).max(SLOT) * u64::from(count) / 8 * 9 + 16 * SLOT;
        // An event must fit a slot, of which a ring has 1024 or more.
        let for_events = u64::from(size).clamp(SLOT, 4 * SLOT).next_power_of_two() * 1024;
        let ring = if objects::have_events() { ring.max(for_events) } else { ring };
        let filter =
            Filter { threshold: threshold(options), keeps_arguments: true, max_depth: usize::MAX };
        set_handlers(true);
        Some(Fdr {
            trace: Some(Trace::begin(fdr_writer::Options::new().size(ring), filter)?),
            status: Status::INITIALIZED,
            buffer_max: count as usize,
            writes_file: options.flag("no_file_flush") != Some(true),
            log: FdrLog::new(size as usize),
            pieces: Default::default(),
        })
    }

    fn end_trace(&mut self) {
        if let Some(trace) = self.trace.take()
            && let Err(error) = trace.end().translate(&mut self.log)
        {
            system::warn(format_args!("the XRay log is not whole: {error}"));
        }
        self.log.trim(self.buffer_max);
    }
}

unsafe extern "C" fn init_fdr(_: usize, _: usize, config: *const c_void, size: usize) -> Status {
    // SAFETY: XRay's header asks this of the program.
    let Some(config) = (unsafe { config_text(config, size) }) else { return Status::UNINITIALIZED };
    with_state(|state| {
        if let Some(fdr) = &state.fdr {
            return fdr.status;
        }
        if let Some(basic) = &mut state.basic {
            basic.end_trace();
        }
        state.fdr = Fdr::begin(&Options::of_mode("XRAY_FDR_OPTIONS", "xray_fdr_log_", config));
        let Some(fdr) = &state.fdr else { return Status::UNINITIALIZED };
        modes::set_iterator(Some(next_buffer));
        report_if_verbose("XRay FDR init successful.");
        fdr.status
    })
}

extern "C" fn finalize_fdr() -> Status {
    with_state(|state| {
        let Some(fdr) = &mut state.fdr else { return Status::UNINITIALIZED };
        fdr.end_trace();
        fdr.status = Status::FINALIZED;
        fdr.status
    })
}

extern "C" fn next_buffer(last: Buffer) -> Buffer {
    with_state(|state| {
        let fdr = state.fdr.as_mut().filter(|fdr| fdr.status == Status::FINALIZED)?;
        let (pieces, next) = &mut fdr.pieces;
        if pieces.is_empty() {
            *pieces = fdr.log.pieces();
        }
        *next = if last.data.is_null() { 0 } else { *next + 1 };
        pieces.get(*next).map(|piece| Buffer { data: piece.as_ptr(), size: piece.len() })
    })
    .unwrap_or(Buffer::NONE)
}

extern "C" fn flush_fdr() -> Flush {
    with_state(|state| {
        let Some(Fdr { mut log, writes_file, .. }) =
            state.fdr.take_if(|fdr| fdr.status == Status::FINALIZED)
        else {
            report_if_verbose("Not flushing log, implementation is not finalized.");
            return Flush::NOT_FLUSHING;
        };
        modes::set_iterator(None);
        if !writes_file {
            report_if_verbose("XRay FDR: Not flushing to file, 'no_file_flush=true'.");
            return Flush::FLUSHED;
        }
        log.join_long_threads();
        let is_written = file::create(&log.header())
            .is_some_and(|path| file::append(&path, |file| log.write_buffers(file)));
        if is_written { Flush::FLUSHED } else { Flush::NOT_FLUSHING }
    })
}

impl Basic {
    fn create(options: &Options) -> Option<Basic> {
        let max_depth = options.number("max_stack_depth").unwrap_or(64) as usize;
        Some(Basic {
            path: file::create(&xray::basic_header(translate::rate()))?,
            creator: system::pid(),
            filter: Filter { threshold: threshold(options), keeps_arguments: false, max_depth },
            trace: None,
            is_finalized: false,
            has_patched: false,
        })
    }

    fn stream(&self, pid: u32) -> PathBuf {
        self.path.with_added_extension(format!("{pid}.fdr"))
    }

    fn begin_trace(&mut self) {
        let options = fdr_writer::Options::new()
            .mode(fdr_writer::Mode::Stream)
            .size(16 << 20)
            .output(file::continuous(&self.stream(system::pid())));
        self.trace = Trace::begin(options, self.filter).map(|trace| (trace, system::pid()));
    }

    /// Appends this process's calls to the log. If that fails, the stream stays.
    fn end_trace(&mut self) {
        let Some((trace, owner)) = self.trace.take() else { return };
        let mut functions = objects::all().flat_map(|object| &object.functions);
        self.has_patched |= functions.any(|function| function.was_patched.load(Relaxed));
        let ended = trace.end();
        let is_written = file::append(&self.path, |file| {
            let mut log = BasicLog::new(file);
            ended.translate(&mut log)?;
            log.flush()
        });
        if is_written && owner == system::pid() {
            // Before the recording closes, which would pack it. Children keep it open. It is not
            // there if the trace was part of another recording.
            let _ = std::fs::remove_file(self.stream(owner));
        }
    }
}

pub fn start_basic(config: &[u8]) -> Status {
    with_state(|state| {
        USES_BASIC.store(true, Relaxed);
        if let Some(fdr) = &mut state.fdr {
            fdr.end_trace();
        }
        if state.basic.is_none() {
            state.basic =
                Basic::create(&Options::of_mode("XRAY_BASIC_OPTIONS", "xray_naive_log_", config));
        }
        let Some(basic) = &mut state.basic else { return Status::UNINITIALIZED };
        set_handlers(false);
        basic.is_finalized = false;
        if basic.trace.is_none() {
            basic.begin_trace();
        }
        if basic.trace.is_some() { Status::INITIALIZED } else { Status::UNINITIALIZED }
    })
}

unsafe extern "C" fn init_basic(_: usize, _: usize, config: *const c_void, size: usize) -> Status {
    // SAFETY: XRay's header asks this of the program.
    start_basic(unsafe { config_text(config, size) }.unwrap_or_default())
}

/// As in XRay, calls are still logged afterwards.
extern "C" fn finalize_basic() -> Status {
    with_state(|state| {
        if let Some(basic) = &mut state.basic {
            basic.is_finalized = true;
        }
    });
    Status::FINALIZED
}

/// Only after finalizing, since other threads' calls are missed between two traces.
extern "C" fn flush_basic() -> Flush {
    with_state(|state| {
        if let Some(basic) = &mut state.basic
            && basic.is_finalized
            && basic.trace.is_some()
        {
            basic.end_trace();
            basic.begin_trace();
        }
    });
    Flush::FLUSHED
}

/// Writes the basic log. As in XRay, an FDR log is written only by a flush.
pub fn at_exit() {
    if !USES_BASIC.load(Relaxed) {
        return;
    }
    with_state(|state| {
        let Some(basic) = &mut state.basic else { return };
        basic.end_trace();
        let is_empty =
            || basic.path.metadata().is_ok_and(|file| file.len() == xray::HEADER_LEN as u64);
        if !basic.has_patched && basic.creator == system::pid() && is_empty() {
            // XRay makes the file at the first call. If it stays, it is an empty log.
            let _ = std::fs::remove_file(&basic.path);
        }
    });
}
