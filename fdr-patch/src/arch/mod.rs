//! All that the patcher knows of the CPU: how to decode a file's code, and the bytes that go into a process.
//! Each port is a folder with the same exports. Nothing here keeps a lock, or knows when code may change.

mod x86_64;

pub use self::x86_64::*;
