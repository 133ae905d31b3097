//! Stands in for the runtime of LLVM's XRay, in programs linked with `fdr cc --xray`.
//!
//! ```text
//! api -> objects    which functions XRay's ids name, and which the program has patched
//!     -> handlers   what a patched sled calls
//!     -> modes      -> builtin -> round (one fdr recording) -> translate -> XRay's format
//! ```
//!
//! `xray-fdr` and `xray-basic` are fdr recordings, so a patched sled takes the recorder's fast path.
//! Only while the program has a handler of its own are sleds diverted to [`handlers`].
//!
//! In any other program the layer does nothing: all of it hangs on [`is_linked`].

mod api;
mod builtin;
mod file;
mod gate;
mod handlers;
mod modes;
mod objects;
mod options;
mod round;
mod sinks;
mod thunk;
mod translate;

use std::ffi::{CStr, c_char};
use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;

use fdr_writer::__internal::{self as writer, sys};

pub use self::gate::Gated;
pub use self::handlers::event;
use self::options::Options;
pub use self::thunk::general_path;

/// The address of a symbol that the program may define, or zero.
macro_rules! weak_symbol {
    ($name:literal) => {{
        let address: usize;
        // SAFETY: reads a constant that the linker or the loader has filled in.
        unsafe {
            std::arch::asm!(
                concat!(".weak ", $name),
                concat!("mov {}, [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(nostack, nomem, pure, preserves_flags),
            );
        }
        address
    }};
}

/// Whether `fdr cc --xray` linked the executable.
pub fn is_linked() -> bool {
    weak_symbol!("fdr_xray_linked") != 0
}

/// `XRAY_OPTIONS`, over what the program's `__xray_default_options` gives.
fn options() -> &'static Options {
    static OPTIONS: OnceLock<Options> = OnceLock::new();
    if let Some(options) = OPTIONS.get() {
        return options;
    }
    let address = weak_symbol!("__xray_default_options");
    // SAFETY: a function of this name has this type, and gives null or a C string.
    let defaults = unsafe {
        let defaults: Option<unsafe extern "C" fn() -> *const c_char> =
            std::mem::transmute(address);
        defaults.and_then(|defaults| text(defaults()))
    };
    let defaults = Options::parse(defaults.map_or(&[], CStr::to_bytes));
    OPTIONS.get_or_init(|| defaults.and(Options::from_environment("XRAY_OPTIONS")))
}

/// # Safety
///
/// `text` must be null or a C string that lives for `'a`.
unsafe fn text<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

/// Says something on stderr in XRay's form, which scripts look for.
fn report(message: impl Display) {
    let line = format!("=={}=={message}\n", sys::pid());
    // If stderr is gone there is nowhere else to say it.
    let _ = sys::without_io_signals(|| std::io::stderr().write_all(line.as_bytes()));
}

fn report_if_verbose(message: impl Display) {
    if options().number("verbosity").is_some_and(|level| level > 0) {
        report(message);
    }
}

/// Finds the executable's sleds and follows `XRAY_OPTIONS`. Only the first call does anything.
extern "C" fn start() {
    static STARTED: OnceLock<()> = OnceLock::new();
    if !is_linked() || !writer::is_host() || STARTED.set(()).is_err() {
        return;
    }
    let _state = sys::ProgramState::save();
    super::loader::start();
    writer::divert(handlers::call);
    if !objects::add_executable() {
        report_if_verbose("XRay instrumentation map missing. Not initializing XRay.");
    }
    modes::start();
    if options().flag("patch_premain") == Some(true) {
        objects::patch_all(true);
    }
}

extern "C" fn stop() {
    if is_linked() {
        let _state = sys::ProgramState::save();
        builtin::at_exit();
    }
}

// Before the program's constructors, and after its destructors but before the recorder's.
#[used]
#[unsafe(link_section = ".init_array.00100")]
static START: extern "C" fn() = start;

#[used]
#[unsafe(link_section = ".fini_array.00101")]
static STOP: extern "C" fn() = stop;
