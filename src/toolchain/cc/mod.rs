//! gcc and clang.

pub mod compiler;
pub mod gcc;
pub mod line;
