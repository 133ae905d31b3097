//! The supervisor's thread, which saves streams, snapshots and dumps while the program runs.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use fdr_core::header::Mode;
use fdr_writer::interface::live_log::{Log, Service};

/// Threads do not wake us for each buffer of a stream: a default ring lasts several of the longest naps.
const SHORTEST_NAP: Duration = Duration::from_micros(250);
const LONGEST_NAP: Duration = Duration::from_millis(10);

pub struct Serving {
    log: &'static Log,
    /// The mailbox's wake-up, which follows its store, orders it.
    is_stopped: Arc<AtomicBool>,
    thread: JoinHandle<Service>,
}

fn serve(log: &Log, service: &mut Service, is_stopped: &AtomicBool) {
    let mut nap = LONGEST_NAP;
    loop {
        let wakeups = log.mailbox().wakeups();
        if is_stopped.load(Relaxed) {
            return;
        }
        let mut idle = service.work(log);
        log.notices().print();
        if log.mode == Mode::Stream {
            if log.stream().drain() {
                nap = SHORTEST_NAP;
                continue;
            }
            nap = (2 * nap).min(LONGEST_NAP);
            idle = idle.min(nap);
        }
        log.mailbox().wait(wakeups, idle);
    }
}

impl Serving {
    /// The thread blocks the signals that the caller does.
    pub fn start(log: &'static Log, mut service: Service) -> io::Result<Serving> {
        let is_stopped = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&is_stopped);
        let thread = std::thread::Builder::new().name("fdr".into()).spawn(move || {
            serve(log, &mut service, &flag);
            service
        })?;
        Ok(Serving { log, is_stopped, thread })
    }

    /// Ends the thread, and gives the service back unless it has panicked.
    pub fn stop(self) -> Option<Service> {
        self.is_stopped.store(true, Relaxed);
        self.log.mailbox().wake();
        self.thread.join().ok()
    }
}
