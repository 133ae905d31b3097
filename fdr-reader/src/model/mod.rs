pub mod call;
pub mod caveat;
pub mod frame;
pub mod function;
pub mod options;
pub mod recording;
pub mod thread;
