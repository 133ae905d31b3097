//! The coarse clock's ticker on a thread of the program, where there is no supervisor.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::log::coarse::CoarseClock;
use crate::session::Session;
use crate::session::thread::Thread;
use crate::sys::worker::{self, Worker};

struct Job {
    clock: CoarseClock<'static>,
    /// The wake-up that follows its store orders it.
    is_stopped: Arc<AtomicBool>,
}

fn run(job: &mut Job) {
    Thread::dedicate();
    job.clock.tick_until_stopped(|is_idle| {
        job.is_stopped.load(Relaxed) || is_idle && worker::are_last_threads()
    });
}

pub struct TickerThread {
    clock: CoarseClock<'static>,
    is_stopped: Arc<AtomicBool>,
    worker: Worker<Job>,
}

impl TickerThread {
    /// Starts one if the session needs it. The session must stay until the thread is stopped.
    pub fn for_session(session: &'static Session) -> Option<TickerThread> {
        // It was set before this process had the log.
        if session.log.control().supervised.load(Relaxed) != 0 {
            return None;
        }
        let started = Self::start(session.log.coarse_clock()?);
        if let Err(error) = &started {
            session.log.notices().add(format_args!(
                "cannot start a thread ({error}), so the coarse clock saves no time"
            ));
        }
        started.ok()
    }

    fn start(clock: CoarseClock<'static>) -> io::Result<TickerThread> {
        let is_stopped = Arc::new(AtomicBool::new(false));
        let job = Job { clock, is_stopped: Arc::clone(&is_stopped) };
        Ok(TickerThread { clock, is_stopped, worker: Worker::start(c"fdr-ticker", job, run)? })
    }

    /// In a forked child, which does not have the thread.
    pub fn abandon(self) {
        self.worker.abandon();
    }

    /// Waits for the thread to end.
    pub fn finish(self) {
        self.worker.join(|| {
            self.is_stopped.store(true, Relaxed);
            self.clock.wake();
        });
    }
}
