//! The recording behind one of XRay's modes, from its initialization until it is written.
//!
//! A process has one recorder. If `fdr record`, `FDR_OPTIONS` or `fdr_init` has it already, the round
//! is a stretch of that recording.

use std::io;
use std::time::Duration;

use fdr_writer::__internal::sys;
use fdr_writer::{Finalized, Options, Recorder, Snapshot, Timestamp};

use super::translate::{Filter, Sink, Translator};
use super::{handlers, objects};

/// The recorder's limit. The translation applies the rest of a longer threshold.
const LONGEST_MIN_DURATION: Duration = Duration::from_millis(100);

pub struct Round {
    filter: Filter,
    recording: Recording,
}

enum Recording {
    Own(Recorder),
    Since(Timestamp),
}

/// A round that has ended. Dropping it closes its recording.
pub struct Ended {
    filter: Filter,
    own: Option<Finalized>,
    part: Snapshot,
}

impl Round {
    /// Says why if it cannot.
    pub fn begin(options: Options, filter: Filter) -> Option<Round> {
        objects::begin_round();
        if fdr_writer::is_recording() {
            objects::reroute();
            return Some(Round { filter, recording: Recording::Since(Timestamp::now()) });
        }
        handlers::set_exclusive(true);
        let threshold = Duration::from_nanos(filter.threshold.0).min(LONGEST_MIN_DURATION);
        let recorder = Recorder::init(options.min_duration(threshold)).inspect_err(|error| {
            handlers::set_exclusive(false);
            sys::warn(format_args!("cannot start XRay's mode: {error}"));
        });
        Some(Round { filter, recording: Recording::Own(recorder.ok()?) })
    }

    pub fn end(self) -> Ended {
        let (own, part) = match self.recording {
            Recording::Own(recorder) => (Some(recorder.finalize()), Snapshot::all()),
            Recording::Since(start) => (None, Snapshot::since(start)),
        };
        Ended { filter: self.filter, own, part }
    }
}

impl Ended {
    /// Gives `sink` what this process has recorded.
    pub fn translate(&self, sink: &mut dyn Sink) -> io::Result<()> {
        let mut translator = Translator::new(self.filter, sink);
        let copied = match &self.own {
            Some(own) => own.flush_to_writer(&mut translator),
            None => self.part.write_to(&mut translator),
        };
        copied.map_err(io::Error::other).and_then(|()| translator.finish())
    }
}

impl Drop for Ended {
    fn drop(&mut self) {
        if let Some(own) = self.own.take() {
            drop(own);
            handlers::set_exclusive(false);
        }
    }
}
