//! What the forked child does to become the program: it gets the log and libfdr, and loses what Rust's
//! start-up code and `fdr` have changed.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fdr_patch::program::{ADDED, ASAN_OPTION, Program, WAS};
use fdr_writer::interface::live_log::inherit::{self, LOG_VARIABLE, OPTIONS_VARIABLE};
use fdr_writer::interface::system::warn;
use nix::sys::signal::{SigHandler, SigSet, Signal};

use super::signals;

/// Whether `fdr` was started with SIGPIPE ignored. Written before any thread exists.
static IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);
/// Whether it was started with stdin, stdout and stderr closed. Written at the same time.
static CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; _];

/// Rust's start-up code ignores SIGPIPE and opens /dev/null for those, so only a constructor sees how
/// they were.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_START: extern "C" fn() = note_start;

extern "C" fn note_start() {
    let before = signals::set(Signal::SIGPIPE, SigHandler::SigIgn);
    IGNORED_SIGPIPE.store(matches!(before, SigHandler::SigIgn), Relaxed);
    for (descriptor, is_closed) in (0..).zip(&CLOSED) {
        // SAFETY: takes only numbers.
        is_closed.store(unsafe { libc::fcntl(descriptor, libc::F_GETFD) } < 0, Relaxed);
    }
}

fn restore_start(mask: &SigSet) -> io::Result<()> {
    let on_pipe =
        if IGNORED_SIGPIPE.load(Relaxed) { SigHandler::SigIgn } else { SigHandler::SigDfl };
    signals::set(Signal::SIGPIPE, on_pipe);
    for (descriptor, is_closed) in (0..).zip(&CLOSED) {
        if is_closed.load(Relaxed) {
            // SAFETY: takes only numbers.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(mask.thread_set_mask()?)
}

/// libfdr does the same for the programs that a recorded one starts, and undoes it in this one.
fn allow_preload_before_asan(command: &mut Command, program: &Path) {
    const NAME: &str = "ASAN_OPTIONS";
    // SAFETY: a program that changes while it is started is wrecked in any case.
    let file = std::fs::File::open(program).and_then(|file| unsafe { memmap2::Mmap::map(&file) });
    if !file.is_ok_and(|file| Program::of(&file).has_shared_asan) {
        return;
    }
    command.env(NAME, ASAN_OPTION).env(format!("{ADDED}{NAME}"), "");
    if let Some(own) = std::env::var_os(NAME) {
        command.env(NAME, [ASAN_OPTION.as_ref(), &*own].join(OsStr::new(":")));
        command.env(format!("{WAS}{NAME}"), own);
    }
}

fn preload(command: &mut Command, library: &Path) {
    let mut preload = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    // The user may have installed a copy that other users can load too.
    if !preload.to_string_lossy().contains("libfdr.so") {
        if !preload.is_empty() {
            preload.push(":");
        }
        preload.push(library);
    }
    command.env("LD_PRELOAD", preload);
}

/// A program, with what it needs in order to be recorded.
pub struct Exec<'a> {
    pub command: &'a [OsString],
    pub program: &'a Path,
    pub library: &'a Path,
    /// The signals that `fdr` was started with blocked.
    pub mask: SigSet,
}

impl Exec<'_> {
    /// Returns only if the program could not be started.
    pub fn run(self, log: Option<&Path>) -> io::Error {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).env_remove(LOG_VARIABLE).env_remove(OPTIONS_VARIABLE);
        match log.map(inherit::pass_on) {
            Some(Ok(value)) => {
                command.env(LOG_VARIABLE, value);
                preload(&mut command, self.library);
                allow_preload_before_asan(&mut command, self.program);
            }
            Some(Err(error)) => {
                warn(format_args!("cannot open the log: {error}; the program runs unrecorded"));
            }
            None => {}
        }
        let mask = self.mask;
        // SAFETY: `exec` does not fork, so the closure runs in this process as any other code does.
        unsafe { command.pre_exec(move || restore_start(&mask)) }.exec()
    }
}
