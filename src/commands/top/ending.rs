//! Turns the signals that would end `fdr top` into an error, so that it restores the terminal and leaves the program.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

const LOOK_EVERY: Duration = Duration::from_millis(50);

/// Whether such a signal has come. That orders nothing.
pub struct Ending(Arc<AtomicBool>);

impl Ending {
    pub fn catch() -> Result<Ending> {
        let has_come = Arc::new(AtomicBool::new(false));
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&has_come))?;
        }
        Ok(Ending(has_come))
    }

    /// Fails as soon as one has come.
    pub fn sleep(&self, time: Duration) -> Result<()> {
        let began = Instant::now();
        loop {
            ensure!(!self.0.load(Relaxed), "ended by a signal");
            let Some(left) = time.checked_sub(began.elapsed()) else { return Ok(()) };
            thread::sleep(left.min(LOOK_EVERY));
        }
    }
}
