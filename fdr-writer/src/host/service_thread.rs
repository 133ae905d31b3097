//! The service on a thread of the program, where there is no supervisor.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use crate::log::Log;
use crate::output::service::Service;
use crate::session::thread::Thread;
use crate::sys;
use crate::sys::identity::Status;
use crate::sys::worker::Worker;

struct Job {
    log: &'static Log,
    service: Service,
    /// The mailbox's wake-up, which follows its store, orders it.
    is_stopped: Arc<AtomicBool>,
}

/// A process whose main thread has called `pthread_exit` ends with its last thread.
fn is_last_thread() -> bool {
    Status::of(sys::pid()).is_some_and(|status| status.is_zombie && status.threads <= 2)
}

fn run(Job { log, service, is_stopped }: &mut Job) {
    Thread::dedicate();
    let mut checked = Instant::now();
    loop {
        let wakeups = log.mailbox().wakeups();
        if is_stopped.load(Relaxed) {
            return;
        }
        let idle = service.work(log);
        if checked.elapsed() >= Service::IDLE {
            checked = Instant::now();
            if is_last_thread() {
                return service.finish(log);
            }
        }
        log.mailbox().wait(wakeups, idle);
    }
}

pub struct ServiceThread {
    log: &'static Log,
    is_stopped: Arc<AtomicBool>,
    worker: Worker<Job>,
}

impl ServiceThread {
    /// The log must stay until the thread is stopped.
    pub fn start(log: &'static Log, service: Service) -> io::Result<ServiceThread> {
        let is_stopped = Arc::new(AtomicBool::new(false));
        let job = Job { log, service, is_stopped: Arc::clone(&is_stopped) };
        Ok(ServiceThread { log, is_stopped, worker: Worker::start(c"fdr", job, run)? })
    }

    /// In a forked child, which does not have the thread.
    pub fn abandon(self) {
        self.worker.abandon();
    }

    /// Waits for the thread to end, and does the work that is left, unless this is a forked child.
    pub fn finish(self) {
        let stop = || {
            self.is_stopped.store(true, Relaxed);
            self.log.mailbox().wake();
        };
        if let Some(mut job) = self.worker.join(stop) {
            job.service.finish(self.log);
            self.log.mailbox().close();
        }
    }
}
