//! cargo and rustc: the command line, the target, and the wrappers through which cargo calls back.

pub mod additions;
pub mod environment;
pub mod line;
pub mod step;
pub mod target;
