//! `fdr collect`: saves the logs of programs that can write to no file.

use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use fdr_supervise::CollectedLog;
use fdr_writer::interface::system::warn;
use nix::sys::signal::{SigSet, Signal};

const POLL: Duration = Duration::from_millis(10);

/// Save the logs that programs publish over a Unix socket
///
/// A program with the output unix:SOCKET keeps its log in memory and hands it over at its start. The
/// log is saved when its last process ends, however that ends, and its path is printed. On SIGINT or
/// SIGTERM, the logs of programs that still run are saved as they stand.
#[derive(clap::Args)]
#[command(after_help = "Example:
  fdr collect /run/fdr.sock -o 'logs/%e.%p.fdr' &
  FDR_OPTIONS=output=unix:/run/fdr.sock ./sandboxed-app")]
pub struct Args {
    /// The socket to listen on; whoever may write to it may send a log
    socket: PathBuf,
    /// Where each log goes; %p and %e stand for the sender's id and program, %t for the time
    #[arg(short, long, value_name = "LOG", default_value = "%e.%p.fdr")]
    output: PathBuf,
    /// End after saving one log
    #[arg(long)]
    once: bool,
}

/// Orders nothing: each thread just looks at it now and then.
static STOPPING: AtomicBool = AtomicBool::new(false);

pub fn run(args: Args) -> Result<ExitCode> {
    CollectedLog::check(&args.output)?;
    let signals: SigSet = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP].into_iter().collect();
    signals.thread_block()?;
    std::thread::spawn(move || STOPPING.store(signals.wait().is_ok(), Relaxed));
    let listener = listen(&args.socket)
        .with_context(|| format!("cannot listen on {}", args.socket.display()))?;

    let failed = AtomicBool::new(false);
    let serve = |stream: UnixStream| match collect(&stream, &args.output) {
        Ok(true) if args.once => STOPPING.store(true, Relaxed),
        Ok(_) => {}
        Err(error) => {
            failed.store(true, Relaxed);
            warn(error);
        }
    };
    std::thread::scope(|scope| {
        loop {
            match listener.accept() {
                Ok((stream, _)) => drop(scope.spawn(|| serve(stream))),
                Err(_) if STOPPING.load(Relaxed) => break,
                // Nobody is there, or we are out of descriptors until a log is saved.
                Err(_) => std::thread::sleep(POLL),
            }
        }
    });
    std::fs::remove_file(&args.socket)
        .with_context(|| format!("cannot remove {}", args.socket.display()))?;
    Ok(if failed.into_inner() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Listens, in the place of a socket that an earlier collector has left behind if need be.
fn listen(socket: &Path) -> std::io::Result<UnixListener> {
    let is_socket = socket.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    if is_socket
        && UnixStream::connect(socket)
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    {
        std::fs::remove_file(socket)?;
    }
    let listener = UnixListener::bind(socket)?;
    listener.set_nonblocking(true).map(|()| listener)
}

/// Says whether the peer sent a log, and did not just look whether we listen.
fn collect(stream: &UnixStream, output: &Path) -> Result<bool> {
    let Some(log) = CollectedLog::receive(stream, output)? else { return Ok(false) };
    while !log.is_complete() && !STOPPING.load(Relaxed) {
        std::thread::sleep(POLL);
    }
    let saved = log.save()?.display().to_string().replace(char::is_control, "?");
    // The log is saved whether or not anyone reads this.
    let _ = std::io::Write::write_all(&mut std::io::stdout(), format!("{saved}\n").as_bytes());
    Ok(true)
}
