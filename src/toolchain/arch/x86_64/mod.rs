//! x86-64. The build script assembles `event_stubs.s`, which every link is offered, and `line_pages.s`.

pub mod sleds;

/// The start of Rust's target triples.
pub const RUST_ARCH: &str = "x86_64";
/// What a C compiler defines if it builds for this CPU with 64-bit pointers.
pub const PREDEFINED_MACROS: [&str; 2] = ["__x86_64__", "__LP64__"];
/// The flags by which a C compiler for this CPU builds for another mode of it.
pub const MODE_FLAGS: [&str; 4] = ["-m16", "-m32", "-mx32", "-m64"];
/// The flags that make gcc emit the calls that [`sleds`] replaces.
pub const GCC_HOOK_FLAGS: &str = "-p -mfentry -minstrument-return=call";
