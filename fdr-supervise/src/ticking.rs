//! The supervisor's thread that is the ticker of a coarse clock.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;

use fdr_writer::interface::live_log::CoarseClock;

pub struct Ticking {
    clock: CoarseClock<'static>,
    /// The wake-up that follows its store orders it.
    is_stopped: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Ticking {
    /// The thread blocks the signals that the caller does.
    pub fn start(clock: CoarseClock<'static>) -> io::Result<Ticking> {
        let is_stopped = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&is_stopped);
        let thread = std::thread::Builder::new()
            .name("fdr-ticker".into())
            .spawn(move || clock.tick_until_stopped(|_| flag.load(Relaxed)))?;
        Ok(Ticking { clock, is_stopped, thread })
    }

    /// Ends the thread, which leaves the clock parked.
    pub fn stop(self) {
        self.is_stopped.store(true, Relaxed);
        self.clock.wake();
        // If it has panicked, the program's threads park the clock.
        let _ = self.thread.join();
    }
}
