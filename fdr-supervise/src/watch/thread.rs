//! The watcher's thread.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use fdr_writer::interface::live_log::Log;

use super::watcher::{Watcher, Writing};

/// The kernel's rings hold 100 ms of a core that makes 100,000 switches a second.
const BUSY_NAP: Duration = Duration::from_millis(20);
/// Each look costs about 0.2 ms with cold caches. The threads wake the watcher before the ring wraps.
const IDLE_NAP: Duration = Duration::from_millis(90);
/// From this many of the kernel's events in one pass on, the program is busy.
const MANY_EVENTS: usize = 500;

pub struct Watching {
    log: &'static Log,
    /// The wake-up that follows its store orders it.
    is_stopped: Arc<AtomicBool>,
    thread: JoinHandle<Watcher>,
}

fn watch(watcher: &mut Watcher, is_stopped: &AtomicBool) {
    let watch = watcher.log().watch();
    watcher.settle();
    loop {
        let wakeups = watch.wakeups();
        if is_stopped.load(Relaxed) {
            return;
        }
        watch.set_present(true);
        let request = watch.request();
        let events = watcher.pass(match request {
            Some(request) if request.wants_run => Writing::All,
            Some(_) => Writing::AllButSums,
            None => Writing::WhatIsDue,
        });
        if let Some(request) = request {
            watch.serve(request);
        }
        watch.wait(wakeups, if events >= MANY_EVENTS { BUSY_NAP } else { IDLE_NAP });
    }
}

impl Watching {
    /// The thread blocks the signals that the caller does.
    pub fn start(mut watcher: Watcher) -> io::Result<Watching> {
        let (log, is_stopped) = (watcher.log(), Arc::new(AtomicBool::new(false)));
        let flag = Arc::clone(&is_stopped);
        let thread = std::thread::Builder::new().name("fdr watcher".into()).spawn(move || {
            watch(&mut watcher, &flag);
            watcher
        });
        let thread = thread.inspect_err(|_| log.watch().set_present(false))?;
        Ok(Watching { log, is_stopped, thread })
    }

    /// Ends the thread, and gives the watcher back unless it has panicked.
    pub fn stop(self) -> Option<Watcher> {
        self.is_stopped.store(true, Relaxed);
        self.log.watch().wake();
        self.thread.join().inspect_err(|_| self.log.watch().set_present(false)).ok()
    }
}
