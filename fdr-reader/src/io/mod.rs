pub mod elf;
pub mod input;
