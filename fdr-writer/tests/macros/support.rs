//! Records a closure in this process, one test at a time.

use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use fdr_reader::{Ending, Frame, Function, Log, Step, Task};
use fdr_writer::{Options, Recorder};

/// The right to run marked functions and to record. A process has one recording.
pub struct Turn(#[expect(dead_code)] MutexGuard<'static, ()>);

pub fn turn() -> Turn {
    static TURN: Mutex<()> = Mutex::new(());
    Turn(TURN.lock().unwrap_or_else(PoisonError::into_inner))
}

impl Turn {
    pub fn record(&self, options: &str, work: impl FnOnce()) -> Recorded {
        let recorder = Recorder::init(options.parse::<Options>().unwrap().size(4 << 20)).unwrap();
        work();
        let mut bytes = Vec::new();
        recorder.finalize().flush_to_writer(&mut bytes).unwrap();
        Recorded(Log::from_bytes(bytes, &fdr_reader::Options::default()).unwrap())
    }
}

pub fn record(work: impl FnOnce()) -> Recorded {
    turn().record("", work)
}

pub struct Recorded(pub Log);

impl Recorded {
    /// The only function whose name ends in `::name` or is `name`.
    #[track_caller]
    pub fn function(&self, name: &str) -> &Function {
        let suffix = format!("::{name}");
        let is_it = |function: &&Function| format!("::{}", function.name()).ends_with(&suffix);
        let found: Vec<_> = self.0.functions().iter().filter(is_it).collect();
        assert_eq!(found.len(), 1, "functions called {name}");
        found[0]
    }

    fn show(&self, frame: &Frame) -> String {
        let name = self.0.function(frame.function()).name().rsplit("::").next().unwrap();
        match frame.arguments() {
            [] => name.to_owned(),
            arguments => format!("{name}{arguments:?}"),
        }
    }

    /// Each call, poll and event as it ends: its stack of short names, and any unusual ending.
    pub fn stacks(&self) -> Vec<String> {
        let mut stacks = Vec::new();
        self.visit(|step| {
            let (callers, last) = match step {
                Step::Call(call) if call.ending == Ending::Returned => {
                    (call.callers, self.show(call.frame))
                }
                Step::Call(call) => {
                    (call.callers, format!("{} {:?}", self.show(call.frame), call.ending))
                }
                Step::Event(event) => {
                    (event.callers, format!("{:?} {}", event.kind, event.bytes.escape_ascii()))
                }
                _ => return,
            };
            let names = callers.iter().map(|frame| self.show(frame));
            stacks.push(names.chain([last]).collect::<Vec<_>>().join(";"));
        });
        stacks
    }

    #[track_caller]
    pub fn tasks(&self, name: &str) -> Vec<Task> {
        let (function, mut tasks) = (self.function(name).index(), Vec::new());
        self.visit(|step| match step {
            Step::Task(task) if task.function == function => tasks.push(task),
            _ => {}
        });
        tasks
    }

    pub fn visit(&self, mut visit: impl FnMut(Step<'_>)) {
        let walked = self.0.walk(|_, step| {
            visit(step);
            Ok(())
        });
        walked.unwrap();
    }
}

pub fn poll<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

pub fn finish<F: Future>(future: F) -> F::Output {
    let mut future = std::pin::pin!(future);
    loop {
        if let Poll::Ready(value) = poll(future.as_mut()) {
            return value;
        }
    }
}

/// Is pending this many times.
pub async fn pend(mut times: u32) {
    let count_down = |_: &mut Context<'_>| match times.checked_sub(1) {
        None => Poll::Ready(()),
        Some(left) => {
            times = left;
            Poll::Pending
        }
    };
    std::future::poll_fn(count_down).await;
}

/// Panics without a message.
pub fn fail() {
    std::panic::resume_unwind(Box::new(()));
}
