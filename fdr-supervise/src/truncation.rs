//! Lets the `fdr` command outlive the truncation of a log that it has mapped.
//!
//! A recorded program gets no such handler, since its signals are its own.

use std::ffi::{c_int, c_void};
use std::sync::Once;

use fdr_writer::interface::system::mapping;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a description, which for this code has the address. Besides logs the
    // command maps only its own code, and is wrecked in any case if that is truncated.
    unsafe {
        let is_lost_page = (*info).si_code == libc::BUS_ADRERR;
        if !is_lost_page || mapping::replace_lost_page((*info).si_addr() as usize).is_err() {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

/// From now on, a page that its file no longer backs reads as zeros.
pub fn survive() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let action =
            SigAction::new(SigHandler::SigAction(on_fault), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler makes only system calls. Without it, a truncation ends the command.
        let _ = unsafe { sigaction(Signal::SIGBUS, &action) };
    });
}
