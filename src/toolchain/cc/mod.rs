//! gcc and clang: which one a command names, what it asks for, and the flags to add.

pub mod clang;
pub mod compiler;
pub mod gcc;
mod gcov;
pub mod line;
pub mod link;
