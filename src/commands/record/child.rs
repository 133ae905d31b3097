//! The recorded program as a child process that cannot tell `fdr record` from its usual parent.
//!
//! It is forked before the log is made, since the log's name may hold its id, and waits on a pipe for
//! the log's path. It gets the signal mask and dispositions that `fdr` was given. Signals sent to `fdr`
//! are passed on, and `fdr` ends as the program did.

use std::ffi::{OsStr, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use fdr_patch::program::{ADDED, ASAN_OPTION, Program, WAS};
use fdr_writer::__internal::sys::warn;
use fdr_writer::__internal::{VARIABLE, pass_on};
use nix::errno::Errno;
use nix::sys::signal::{SigHandler, SigSet, Signal, raise, signal};
use nix::unistd::{AccessFlags, ForkResult, Pid, access, fork, getpgid};

use super::witness::{self, Witness};

/// The signals that `fdr` takes and passes on. Those of job control act on it as on the program.
fn passed_on() -> impl Iterator<Item = i32> {
    use libc::*;
    let classic = [
        SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGABRT, SIGURG,
        SIGIO, SIGPWR, SIGPROF, SIGVTALRM,
    ];
    classic.into_iter().chain(SIGRTMIN()..=SIGRTMAX())
}

/// Whether `fdr` was started with SIGPIPE ignored. Written before any thread exists.
static IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);
/// Whether it was started with stdin, stdout and stderr closed. Written at the same time.
static CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; _];

/// Rust's start-up code ignores SIGPIPE and opens /dev/null for those, so only a constructor sees how
/// they were.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_START: extern "C" fn() = {
    extern "C" fn note() {
        IGNORED_SIGPIPE
            .store(matches!(set(Signal::SIGPIPE, SigHandler::SigIgn), SigHandler::SigIgn), Relaxed);
        for (descriptor, is_closed) in (0..).zip(&CLOSED) {
            // SAFETY: takes only numbers.
            is_closed.store(unsafe { libc::fcntl(descriptor, libc::F_GETFD) } < 0, Relaxed);
        }
    }
    note
};

/// Ignores a signal or gives it its default, and says what it had.
fn set(which: Signal, to: SigHandler) -> SigHandler {
    // SAFETY: no caller installs a function. This fails only for signals that cannot be caught.
    unsafe { signal(which, to) }.unwrap_or(SigHandler::SigDfl)
}

/// A program that cannot be started, with a shell's exit status for that.
pub struct Unrunnable(OsString, io::Error);

impl Unrunnable {
    pub fn report(self) -> ExitCode {
        ExitCode::from(self.code())
    }

    fn code(self) -> u8 {
        let Unrunnable(program, error) = self;
        let is_here = error.kind() == io::ErrorKind::NotFound
            && Path::new(&program).is_file()
            && !program.as_bytes().contains(&b'/');
        let cure = if is_here {
            format!("; for the file here, write ./{}", program.display())
        } else {
            String::new()
        };
        warn(format_args!("cannot run {}: {error}{cure}", program.display()));
        if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

pub struct Child {
    pid: Pid,
    program: PathBuf,
    /// Gets the log's path.
    go: Option<PipeWriter>,
    /// Ends without a byte if `exec` succeeds.
    failure: PipeReader,
    signals: SigSet,
    witness: Option<Witness>,
}

/// Finds the program first, so that a misspelt name does not replace an old log with an empty one.
fn find(program: &OsStr) -> io::Result<PathBuf> {
    let runnable = |path: PathBuf| {
        access(&path, AccessFlags::X_OK).and(if path.is_dir() {
            Err(Errno::EISDIR)
        } else {
            Ok(path)
        })
    };
    if program.as_bytes().contains(&b'/') {
        return Ok(runnable(program.into())?);
    }
    let directories = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    std::env::split_paths(&directories)
        .find_map(|directory| runnable(directory.join(program)).ok())
        .ok_or_else(|| Errno::ENOENT.into())
}

impl Child {
    /// Forks the child, which waits for [`start`](Self::start). The caller must have one thread.
    pub fn prepare(
        command: &[OsString],
        library: &Path,
        adopts_orphans: bool,
    ) -> Result<Child, Unrunnable> {
        let prepare = || {
            let program = find(&command[0])?;
            let ((wait, go), (failure, failed)) = (io::pipe()?, io::pipe()?);
            // SAFETY: the set is initialized.
            let signals = unsafe {
                SigSet::from_sigset_t_unchecked(witness::set_of(passed_on().chain([libc::SIGCHLD])))
            };
            let mask = witness::block(signals.as_ref())?;
            let on_child = set(Signal::SIGCHLD, SigHandler::SigDfl);
            if adopts_orphans {
                nix::sys::prctl::set_child_subreaper(true)?;
            }
            // SAFETY: the process has one thread, so the child may do anything.
            match unsafe { fork() }? {
                ForkResult::Parent { child } => {
                    drop((wait, failed));
                    let mut go = Some(go);
                    // Without one, a signal that a process sends to the group arrives twice.
                    let witness = Witness::start(&mut go).ok();
                    Ok(Child { pid: child, program, go, failure, signals, witness })
                }
                ForkResult::Child => {
                    drop((go, failure));
                    set(Signal::SIGCHLD, on_child);
                    let error = exec(command, &program, library, wait, mask);
                    // If the parent is gone there is nobody to tell.
                    let _ = (&failed).write(b"!");
                    std::process::exit(Unrunnable(command[0].clone(), error).code().into());
                }
            }
        };
        prepare().map_err(|error| Unrunnable(command[0].clone(), error))
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Lets the program start, recording into `log` if there is one. Says whether it did start.
    pub fn start(&mut self, log: Option<&Path>) -> bool {
        let path = log.map_or(&[][..], |log| log.as_os_str().as_bytes());
        let sent =
            self.go.take().is_some_and(|mut go| go.write_all(&[path, b"\0"].concat()).is_ok());
        sent && self.failure.read(&mut [0]).is_ok_and(|bytes| bytes == 0)
    }

    fn pass_on(&self, signal: i32, sender: Option<i32>) {
        let for_group =
            self.witness.as_ref().map_or(sender.is_none(), |witness| witness.got(signal));
        let has_got_it = for_group && getpgid(Some(self.pid)) == getpgid(None);
        if !has_got_it && sender != Some(self.pid.as_raw()) {
            // SAFETY: takes only numbers. If the program has just ended, no matter.
            unsafe { libc::kill(self.pid.as_raw(), signal) };
        }
    }

    /// Collects a child that has ended: the program or an orphan. Nothing if all still run.
    fn reap() -> io::Result<Option<(Pid, ExitStatus)>> {
        let mut status = 0;
        // SAFETY: only writes `status`.
        let pid = Errno::result(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) })?;
        Ok((pid != 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status))))
    }

    /// Waits for the program, passing signals on.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        loop {
            while let Some((pid, status)) = Self::reap().context("cannot wait for the program")? {
                if pid == self.pid {
                    self.witness = None;
                    return Ok(status);
                }
            }
            match witness::take(self.signals.as_ref(), Duration::from_secs(3600)) {
                None | Some((libc::SIGCHLD, _)) => {}
                Some((signal, sender)) => self.pass_on(signal, sender),
            }
        }
    }

    /// Whether every orphan that came to us has ended.
    pub fn has_no_orphans(&self) -> bool {
        std::iter::repeat_with(Self::reap)
            .find(|reaped| !matches!(reaped, Ok(Some(_))))
            .is_some_and(|reaped| reaped.is_err())
    }

    /// Sleeps, once the program has ended. Says false if a signal asks us to stop waiting.
    pub fn pause(&self, time: Duration) -> bool {
        !matches!(
            witness::take(self.signals.as_ref(), time),
            Some((libc::SIGHUP | libc::SIGINT | libc::SIGQUIT | libc::SIGTERM, _))
        )
    }

    /// Why no function was recorded, and the cure.
    pub fn why_unrecorded(&self) -> String {
        let program = self.program.display();
        if self.program.metadata().is_ok_and(|file| file.mode() & 0o6000 != 0) {
            return format!(
                "{program} is setuid or setgid, so it ignores the environment; have it call fdr_init itself"
            );
        }
        match std::fs::read(&self.program).ok().and_then(|file| fdr_patch::inspect(&file).ok()) {
            Some(found) if found.sled_functions + found.hooked_functions > 0 => {
                format!(
                    "{program} is instrumented, but did not load libfdr; if it is static, link it with `fdr cc`"
                )
            }
            _ => format!(
                "neither {program} nor anything that it ran is instrumented; build C and C++ with `fdr cc`, \
                 and Rust with `fdr cargo` or #[fdr_writer::instrument] (`fdr info FILE` checks one)"
            ),
        }
    }
}

/// libfdr does the same for the programs that a recorded one starts, and undoes it in this one.
fn allow_preload_before_asan(command: &mut Command, program: &Path) {
    const NAME: &str = "ASAN_OPTIONS";
    // SAFETY: a program that changes while it is started is wrecked in any case.
    let file = std::fs::File::open(program).and_then(|file| unsafe { memmap2::Mmap::map(&file) });
    if !file.is_ok_and(|file| Program::of(&file).has_shared_asan) {
        return;
    }
    match std::env::var_os(NAME) {
        Some(own) => command
            .env(NAME, [ASAN_OPTION.as_ref(), &*own].join(OsStr::new(":")))
            .env(format!("{WAS}{NAME}"), own),
        None => command.env(NAME, ASAN_OPTION).env(format!("{ADDED}{NAME}"), ""),
    };
}

/// Runs in the child. Returns only if the program could not be started.
fn exec(
    command: &[OsString],
    path: &Path,
    library: &Path,
    mut wait: PipeReader,
    mask: SigSet,
) -> io::Error {
    let mut message = Vec::new();
    let Some(log) = wait.read_to_end(&mut message).ok().and_then(|_| message.strip_suffix(b"\0"))
    else {
        return io::Error::other("fdr record ended before it could start it");
    };
    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).env_remove(VARIABLE).env_remove("FDR_OPTIONS");
    match (!log.is_empty()).then(|| pass_on(OsStr::from_bytes(log).as_ref())) {
        Some(Ok(ticket)) => {
            let mut preload = std::env::var_os("LD_PRELOAD").unwrap_or_default();
            // The user may have installed a copy that other users can load too.
            if !preload.to_string_lossy().contains("libfdr.so") {
                preload.extend([
                    if preload.is_empty() { "" } else { ":" }.as_ref(),
                    library.as_os_str(),
                ]);
            }
            program.env(VARIABLE, ticket).env("LD_PRELOAD", preload);
            allow_preload_before_asan(&mut program, path);
        }
        Some(Err(error)) => {
            warn(format_args!("cannot open the log: {error}; the program runs unrecorded"))
        }
        None => {}
    }
    let restore = move || {
        set(
            Signal::SIGPIPE,
            if IGNORED_SIGPIPE.load(Relaxed) { SigHandler::SigIgn } else { SigHandler::SigDfl },
        );
        for (descriptor, is_closed) in (0..).zip(&CLOSED) {
            if is_closed.load(Relaxed) {
                // SAFETY: takes only numbers.
                unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
            }
        }
        Ok(mask.thread_set_mask()?)
    };
    // SAFETY: `exec` does not fork, so the closure runs in this process as any other code does.
    unsafe { program.pre_exec(restore) }.exec()
}

/// Runs `work` in a background process that holds none of our descriptors but the log's.
/// The caller must have one thread.
pub fn detach(work: impl FnOnce()) {
    // SAFETY: the process has one thread, so the child may do anything. If there can be no child,
    // the log stays live, which is as readable.
    if let Ok(ForkResult::Child) = unsafe { fork() } {
        // Each of these only makes us less of a burden: to a terminal, a mount, or a pipe's reader.
        let _ = (
            nix::unistd::setsid(),
            std::env::set_current_dir("/"),
            SigSet::empty().thread_set_mask(),
        );
        let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let numbers: Vec<i32> =
            open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).chain(0..3).collect();
        if let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") {
            // SAFETY: what we inherited has no FD_CLOEXEC and no owner in this program; what we opened has both.
            numbers
                .into_iter()
                .filter(|&number| unsafe { libc::fcntl(number, libc::F_GETFD) } == 0)
                .for_each(|number| {
                    // SAFETY: as above.
                    unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&null), number) };
                });
        }
        work();
        std::process::exit(0);
    }
}

/// Ends as the program did: by the same signal, or with the same status.
pub fn end_like(status: ExitStatus) -> ExitCode {
    if let Some(fatal) = status.signal().and_then(|number| Signal::try_from(number).ok()) {
        set(fatal, SigHandler::SigDfl);
        // Our core must not replace the program's. If we outlive this, a shell's status serves.
        let _ = nix::sys::prctl::set_dumpable(false)
            .and_then(|()| SigSet::from(fatal).thread_unblock())
            .and_then(|()| raise(fatal));
    }
    ExitCode::from(status.code().or(status.signal().map(|number| 128 + number)).unwrap_or(1) as u8)
}
