//! The recordings of a log, each with what it takes to find and decode its buffers.

use crate::model::Recording;
use crate::stack::RecordingContext;

/// Three lists in one order, which is that of [`Thread::recording`](crate::Thread::recording).
#[derive(Default)]
pub(crate) struct Recordings {
    pub all: Vec<Recording>,
    pub contexts: Vec<RecordingContext>,
    /// The indices of each one's raw logs.
    pub logs: Vec<Vec<usize>>,
}

impl Recordings {
    pub fn push(&mut self, recording: Recording, context: RecordingContext, logs: Vec<usize>) {
        self.all.push(recording);
        self.contexts.push(context);
        self.logs.push(logs);
    }
}
