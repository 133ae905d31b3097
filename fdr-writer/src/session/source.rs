//! What the recorder needs of a kind of instrumentation.

use std::any::Any;
use std::io;

use fdr_core::Nanos;
use fdr_core::header::Mode;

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
    fn apply(&mut self, words: &[u32], mode: Mode) -> io::Result<()>;
}
