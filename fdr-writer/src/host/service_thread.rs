//! The service on a thread of the program, where there is no supervisor.
//!
//! Each process that shares the log has such a thread. One of them *serves*, and the others stand by to take over
//! when that one is gone, as when a program makes itself a daemon.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Instant;

use crate::log::functions::Demangle;
use crate::output::service::{Destination, Service};
use crate::session::Session;
use crate::session::thread::Thread;
use crate::sys::identity::Owner;
use crate::sys::worker::{self, Worker};
use crate::sys::{self, wait};

struct Job {
    session: &'static Session,
    destination: Destination,
    demangle: Demangle,
    /// Nothing while it stands by.
    service: Option<Service>,
    /// The wake-ups that follow its store order it.
    is_stopped: Arc<AtomicU32>,
}

impl Job {
    /// Makes the calling thread the one that serves, if none does.
    fn try_to_serve(&mut self) {
        let Session { log, config, .. } = self.session;
        let me = self.session.process().with_tid(sys::tid());
        let take = |server| (server == 0 || Owner(server).is_gone(me)).then_some(me.0);
        // Pairs with the store in `finish`, and with this exchange in the process that has served before.
        if log.control().server.fetch_update(AcqRel, Acquire, take).is_ok() {
            self.service =
                Some(Service::new(log, config, &self.destination, sys::pid(), self.demangle));
        }
    }

    /// Does the work that is left, and makes way for another process.
    fn finish(&mut self) {
        let log = &self.session.log;
        if self.service.is_none() {
            self.try_to_serve();
        }
        if let Some(mut service) = self.service.take() {
            service.finish(log);
            // Pairs with the exchange in `try_to_serve`.
            log.control().server.store(0, Release);
        }
    }
}

fn run(job: &mut Job) {
    Thread::dedicate();
    let log = &job.session.log;
    let mut checked = Instant::now();
    loop {
        let wakeups = log.mailbox().wakeups();
        if job.service.is_none() {
            job.try_to_serve();
        }
        let is_due = checked.elapsed() >= Service::IDLE;
        if job.is_stopped.load(Relaxed) != 0 || is_due && worker::are_last_threads() {
            return job.finish();
        }
        if is_due {
            checked = Instant::now();
        }
        match &mut job.service {
            Some(service) => log.mailbox().wait(wakeups, service.work(log)),
            None => wait::for_change(&job.is_stopped, 0, Service::IDLE),
        }
    }
}

pub struct ServiceThread {
    session: &'static Session,
    destination: Destination,
    is_stopped: Arc<AtomicU32>,
    worker: Worker<Job>,
}

impl ServiceThread {
    /// The session must stay until the thread is stopped.
    pub fn start(
        session: &'static Session,
        destination: Destination,
        demangle: Demangle,
    ) -> io::Result<ServiceThread> {
        let is_stopped = Arc::new(AtomicU32::new(0));
        let job = Job {
            session,
            destination: destination.clone(),
            demangle,
            service: None,
            is_stopped: Arc::clone(&is_stopped),
        };
        Ok(ServiceThread {
            session,
            destination,
            is_stopped,
            worker: Worker::start(c"fdr", job, run)?,
        })
    }

    /// In a forked child, which does not have the thread.
    pub fn abandon(self) -> Destination {
        self.worker.abandon();
        self.destination
    }

    /// Has the thread do the work that is left, and waits for it to end.
    pub fn finish(self) {
        self.worker.join(|| {
            self.is_stopped.store(1, Relaxed);
            wait::wake(&self.is_stopped);
            self.session.log.mailbox().wake();
        });
    }
}
