//! The recording behind one of XRay's modes, from its initialization until it is written.
//!
//! A process has one recorder. If `fdr record`, `FDR_OPTIONS` or `fdr_init` has it already, the trace
//! is a stretch of that recording.

use std::io;
use std::time::Duration;

use fdr_writer::interface::system;
use fdr_writer::{Finalized, Options, Recorder, Snapshot, Timestamp};

use super::patching;
use super::translate::{Filter, Translator, XrayLog};

/// The recorder's limit. The translation applies the rest of a longer threshold.
const LONGEST_MIN_DURATION: Duration = Duration::from_millis(100);

pub struct Trace {
    filter: Filter,
    extent: Extent,
}

/// How much of the recording is the trace.
enum Extent {
    Whole(Recorder),
    Since(Timestamp),
}

/// A trace that has ended. Dropping it closes its recording.
pub struct Ended {
    filter: Filter,
    own: Option<Finalized>,
    snapshot: Snapshot,
}

impl Trace {
    /// Says why if it cannot.
    pub fn begin(options: Options, filter: Filter) -> Option<Trace> {
        patching::begin_trace();
        if fdr_writer::is_recording() {
            patching::reroute();
            return Some(Trace { filter, extent: Extent::Since(Timestamp::now()) });
        }
        patching::set_exclusive(true);
        let threshold = Duration::from_nanos(filter.threshold.0).min(LONGEST_MIN_DURATION);
        match Recorder::init(options.min_duration(threshold)) {
            Ok(recorder) => Some(Trace { filter, extent: Extent::Whole(recorder) }),
            Err(error) => {
                patching::set_exclusive(false);
                system::warn(format_args!("cannot start XRay's mode: {error}"));
                None
            }
        }
    }

    pub fn end(self) -> Ended {
        let (own, snapshot) = match self.extent {
            Extent::Whole(recorder) => (Some(recorder.finalize()), Snapshot::all()),
            Extent::Since(start) => (None, Snapshot::since(start)),
        };
        Ended { filter: self.filter, own, snapshot }
    }
}

impl Ended {
    /// Gives `log` what this process has recorded.
    pub fn translate(&self, log: &mut dyn XrayLog) -> io::Result<()> {
        let mut translator = Translator::new(self.filter, log);
        let copied = match &self.own {
            Some(own) => own.flush_to_writer(&mut translator),
            None => self.snapshot.write_to(&mut translator),
        };
        copied.map_err(io::Error::other)?;
        translator.finish()
    }
}

impl Drop for Ended {
    fn drop(&mut self) {
        if let Some(own) = self.own.take() {
            drop(own);
            patching::set_exclusive(false);
        }
    }
}
