//! What an append reads and writes. The machine code in `arch` and the Rust in `session` share it.
//!
//! A thread owns its [`state`] and its open [`buffer`], and only it and its signal handlers write to
//! them. Its [`gate`] belongs to the session, which may close it from any thread at any time. Nothing
//! here makes a system call or knows which CPU it runs on.

pub mod buffer;
pub mod gate;
pub mod shared;
pub mod site_word;
pub mod stamps;
pub mod state;
