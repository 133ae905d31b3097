//! How the stand-in joins libfdr, starts and ends.

use std::ffi::CStr;
use std::sync::OnceLock;

use fdr_writer::interface::events;
use fdr_writer::interface::system::ProgramState;

use super::report::report_if_verbose;
use super::routing::RoutedSleds;
use super::{builtin, dispatch, handlers, modes, options, patching, program};
use crate::setup::{self, Extension};

/// What the stand-in changes in libfdr, if the program has asked for it.
pub fn extension() -> Option<&'static Extension> {
    static EXTENSION: Extension = Extension {
        wrap_sleds: |sleds| Box::new(RoutedSleds::new(sleds)),
        on_event: dispatch::event,
    };
    program::is_linked().then_some(&EXTENSION)
}

/// Registers XRay's own modes and follows `xray_mode`, which starts basic mode but only selects FDR.
fn start_modes() {
    let (fdr, basic) = (c"xray-fdr", c"xray-basic");
    // SAFETY: their functions have the header's types.
    unsafe {
        modes::register(fdr, builtin::FDR);
        modes::register(basic, builtin::BASIC);
    }
    let options = options::global();
    let asks_for = |mode: &CStr| options.text("xray_mode") == Some(mode.to_bytes());
    if asks_for(c"xray-profiling") {
        modes::select(c"xray-profiling");
    }
    if asks_for(fdr) || options.flag("xray_fdr_log") == Some(true) {
        modes::select(fdr);
    }
    if asks_for(basic) || options.flag("xray_naive_log") == Some(true) {
        modes::select(basic);
        builtin::start_basic(&[]);
    }
}

/// Finds the executable's sleds and follows `XRAY_OPTIONS`. Only the first call does anything.
///
/// A library's constructor may need the stand-in before ours has run.
pub extern "C" fn ensure() {
    static STARTED: OnceLock<()> = OnceLock::new();
    if !program::is_linked() || !events::is_host() || STARTED.set(()).is_err() {
        return;
    }
    let _state = ProgramState::save();
    setup::run(extension());
    events::divert(dispatch::call);
    handlers::prepare();
    if !patching::add_executable() {
        report_if_verbose("XRay instrumentation map missing. Not initializing XRay.");
    }
    start_modes();
    if options::global().flag("patch_premain") == Some(true) {
        patching::patch_all(true);
    }
}

extern "C" fn stop() {
    if program::is_linked() {
        let _state = ProgramState::save();
        builtin::at_exit();
    }
}

// Before the program's constructors, and after its destructors but before the recorder's.
#[used]
#[unsafe(link_section = ".init_array.00100")]
static START: extern "C" fn() = ensure;

#[used]
#[unsafe(link_section = ".fini_array.00101")]
static STOP: extern "C" fn() = stop;
