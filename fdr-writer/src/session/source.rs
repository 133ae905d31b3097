//! What the recorder needs of a kind of instrumentation.

use std::any::Any;
use std::io;
use std::sync::Arc;

use fdr_core::Nanos;

use super::signature::{Signature, StatePlace};
use crate::append::stamps::Stamping;
use crate::config::Patching;
use crate::log::functions::{FunctionInfo, ObjectFile};

/// The functions of one loaded object that are instrumented in one way. The host calls it under its lock.
pub trait Source: Any + Send {
    /// The object's file.
    fn file(&self) -> &ObjectFile;

    /// The number of functions.
    fn count(&self) -> usize;

    /// Gives `add` the functions, in order. Called only if the log lacks them.
    fn describe(&self, add: &mut dyn FnMut(&[FunctionInfo<'_>]));

    /// Each function's source file and line, if [`describe`](Self::describe) leaves those out. It may be slow.
    fn lines(&self) -> Vec<Option<(Arc<str>, u32)>> {
        Vec::new()
    }

    /// Where the functions at these indices have their values. Nothing unless its sites hand in all the
    /// registers of a call.
    fn signatures(&self, _indices: &[usize]) -> Option<Vec<Signature>> {
        None
    }

    /// The indices of the functions that resume coroutines, in order, if its sites hand in all the registers of a call.
    fn coroutines(&self) -> Vec<(usize, StatePlace)> {
        Vec::new()
    }

    /// The index of the function through which Rust's panics go, or why an object that has panics lacks one.
    fn panic_function(&self) -> Result<Option<usize>, &'static str> {
        Ok(None)
    }

    /// Whether turning this function on needs the other threads stopped. Signal-safe.
    fn needs_pause(&self, _index: usize) -> bool {
        false
    }

    /// Whether the program would not notice such a pause now. It is known to survive one under this many seccomp
    /// filters. Signal-safe.
    fn may_pause_unasked(&self, _harmless_filters: u32) -> bool {
        false
    }

    /// The time after which a call of this function is slow, if its source code says.
    fn slow(&self, _index: usize) -> Option<Nanos> {
        None
    }

    /// Whether a recording with this option records it at all.
    fn is_asked_for(&self, _patching: &Patching) -> bool {
        true
    }

    /// Whether this function cannot be patched safely, and so must never be turned on.
    fn leaves_alone(&self, _index: usize) -> bool {
        false
    }

    /// What the user should know about the object when it is bound.
    fn notice(&self) -> Option<String> {
        None
    }

    /// The index of the function at an address of this process.
    fn index_at(&self, _address: usize) -> Option<usize> {
        None
    }

    /// Makes each function hand in its word from now on, or nothing if that is zero, while other
    /// threads run it. Must be signal-safe. After an error, some may be as they were. It is
    /// `ResourceBusy` if those need the other threads stopped, and they could not be.
    fn apply(&mut self, words: &[u32], stamping: Stamping) -> io::Result<()>;
}
