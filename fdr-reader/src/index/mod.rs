//! Where each thread's records lie, by time, and the passes over them.
//!
//! A thread's buffers form *sequences*, which have no gap. The [first pass](first_pass) cuts each into
//! *chunks* that start at a checkpoint of the stack, so that a later pass can take any of them alone.
//! The index holds no record, and knows no query and no function's name.

mod chunk;
mod exitless;
mod first_pass;
mod pipeline;
mod recordings;
mod replay;
mod threads;

pub(crate) use chunk::Chunk;
pub(crate) use exitless::Exitless;
pub(crate) use first_pass::FirstPass;
pub(crate) use pipeline::{batches, in_order};
pub(crate) use recordings::Recordings;
pub(crate) use replay::Index;
