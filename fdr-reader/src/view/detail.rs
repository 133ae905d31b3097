//! All that is known of the call behind one bar.

use super::sketch::{marks, values_text};
use crate::error::Result;

use crate::format::Scratch;
use crate::log::Log;
use crate::model::{Call, Ending, Frame, FunctionIndex, Poll, Slice, Split};
use crate::query::part::Part;
use crate::query::slowest::{self, SlowCall};
use crate::stack::Visitor;

/// The calls of one function that may end at one time, as those of a recursion do that is open or unwound.
const MOST_AT_ONCE: usize = 1000;

/// Names a call: the outermost of its function that lies in these times and ends with them.
#[derive(Clone, Copy, Debug)]
pub struct Spot {
    /// Its place in [`Log::threads`].
    pub thread: usize,
    /// What was called.
    pub function: FunctionIndex,
    /// In nanoseconds.
    pub start: u64,
    /// In nanoseconds.
    pub end: u64,
}

/// One stay of a frame on the stack.
#[derive(Clone, Debug)]
pub struct Detail {
    /// Its callers and itself, outermost first, each with its arguments.
    pub stack: Vec<(FunctionIndex, Option<String>)>,
    /// Its times.
    pub slice: Slice,
    /// The waits within them.
    pub split: Split,
    /// Those of its [bar](super::Bar).
    pub marks: u8,
    /// Which async call it polls.
    pub poll: Option<Poll>,
}

struct Finder<'a> {
    log: &'a Log,
    spot: Spot,
    ending: Option<Ending>,
    found: Option<Detail>,
}

impl Visitor for Finder<'_> {
    fn call(&mut self, call: &Call<'_>) {
        if !call.is_suspended {
            self.ending = Some(call.ending);
        }
    }

    fn pop(&mut self, stack: &[Frame], slice: Slice) {
        let (Spot { thread, function, start, end }, ending) = (self.spot, self.ending.take());
        if let Some(frame) = stack.last()
            && (frame.function(), slice.end.0) == (function, end)
            && slice.start.0 >= start
        {
            self.found = Some(Detail {
                stack: stack
                    .iter()
                    .map(|one| (one.function(), values_text(self.log, one)))
                    .collect(),
                slice,
                split: self.log.contents.schedules[thread].stamped().split(slice.start.0..end),
                marks: marks(frame, ending),
                poll: frame.poll(),
            });
        }
    }
}

fn ending_at(spot: Spot) -> Part {
    Part {
        times: Some(spot.end..=spot.end),
        threads: Some(vec![spot.thread]),
        function: Some(spot.function),
    }
}

/// The frame at a spot, if there is one.
pub fn detail(log: &Log, spot: Spot) -> Result<Option<Detail>> {
    let mut finder = Finder { log, spot, ending: None, found: None };
    for chunk in ending_at(spot).chunks(&log.contents) {
        log.contents.index.replay(
            std::slice::from_ref(chunk),
            &mut Scratch::default(),
            &mut finder,
        )?;
    }
    Ok(finder.found)
}

/// The call at a spot, or the async call with the number `task` that was polled or has ended there.
pub fn slow_call(log: &Log, spot: Spot, task: Option<u64>) -> Result<Option<SlowCall>> {
    if task.is_some() {
        let process = log.threads()[spot.thread].process();
        let threads = log.threads().iter().filter(|thread| thread.process() == process);
        let threads = Some(threads.map(|thread| thread.index).collect());
        let part = Part { times: Some(spot.start..=u64::MAX), threads, ..ending_at(spot) };
        return Ok(slowest::slowest(&log.contents, &part, task, 1)?.pop());
    }
    let Some(detail) = detail(log, spot)? else { return Ok(None) };
    let calls = slowest::slowest(&log.contents, &ending_at(spot), None, MOST_AT_ONCE)?;
    Ok(calls.into_iter().find(|call| call.depth + 1 == detail.stack.len()))
}
