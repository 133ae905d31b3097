//! Gives the host the callsites of spans and events.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Acquire;

use fdr_core::table::Function;

use crate::abi::{Bytes, Callsite, Request};
use crate::client::constructor::{HOOKS, LISTENER};
use crate::client::{has_status, panics, task_runtime};
use crate::sys;

/// What the log says of a callsite.
#[derive(Clone, Copy, Debug, Default)]
pub struct Description {
    /// Its name.
    pub name: &'static str,
    /// Its source file.
    pub file: &'static str,
    /// Its line there.
    pub line: u32,
    /// The names of a span's fields, separated by commas.
    pub fields: &'static str,
    /// Whether it makes spans, and not events.
    pub is_span: bool,
}

/// A callsite that the host knows.
#[derive(Clone, Copy, Debug)]
pub struct Site(&'static Callsite);

impl Site {
    /// Adds one, for good. This allocates, and takes the host's lock.
    pub fn add(description: Description) -> Site {
        let flags = if description.is_span { Function::ASYNC } else { Function::EVENTS };
        Site::with_flags(description, flags)
    }

    fn with_flags(Description { name, file, line, fields, .. }: Description, flags: u32) -> Site {
        let [name, file, arguments] = [name, file, fields].map(|text| Bytes::new(text.as_bytes()));
        let [word, timed_word] = [0; 2].map(AtomicU32::new);
        let callsite =
            Box::leak(Box::new(Callsite { word, timed_word, flags, line, name, file, arguments }));
        if let Some(host) = task_runtime() {
            (host.add_callsite)(&HOOKS, callsite);
        }
        Site(callsite)
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        str::from_utf8(self.0.name.get()).unwrap_or_default()
    }

    /// Its site word, which is zero while it is off.
    #[inline(always)]
    pub(super) fn word(self) -> u32 {
        // Pairs with the host's store in `CallsiteSource::apply`.
        self.0.word.load(Acquire)
    }

    /// Whether its fields or its events may be recorded, and so are worth formatting.
    #[inline(always)]
    pub fn wants_values(self) -> bool {
        // Pairs with the same store.
        self.0.timed_word.load(Acquire) != 0
    }

    /// Records a custom event, unless the callsite is off.
    pub fn event(self, text: &[u8]) {
        if let Some(host) = task_runtime() {
            (host.event)(self.word(), Bytes::new(text));
        }
    }
}

/// Starts the recording that the environment asks for, and has `listener` called whenever the program starts or ends
/// one. Only the first call does anything.
pub fn listen(listener: fn()) {
    if LISTENER.set(listener).is_err() {
        return;
    }
    Site::with_flags(
        Description { name: "fdr_tracing", ..Description::default() },
        Function::HIDDEN,
    );
    panics::hook();
    if task_runtime().is_none() && has_status(Request::RECORDING) {
        sys::warn("this libfdr is too old to record the spans of `tracing`");
    }
}

/// Whether spans may be recorded now.
pub fn is_recording() -> bool {
    task_runtime().is_some() && has_status(Request::RECORDING)
}
