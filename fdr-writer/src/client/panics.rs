//! Tells the host of each panic, by a hook in front of the program's.

use std::panic::{set_hook, take_hook};
use std::sync::Once;

use super::runtime::{has_status, runtime};
use crate::abi::Request;

/// Part of the hook. It is dropped when the program sets another, and then puts ours in front of that.
struct Renewal;

impl Drop for Renewal {
    fn drop(&mut self) {
        // The standard library drops the old hook after it has let go of its lock. A thread that panics may set none.
        if !std::thread::panicking() {
            put_in_front();
        }
    }
}

fn put_in_front() {
    let (next, renewal) = (take_hook(), Renewal);
    set_hook(Box::new(move |info| {
        let _kept = &renewal;
        if let Some(runtime) = runtime() {
            (runtime.panicked)();
        }
        next(info);
    }));
}

/// Sets the hook, if the recording has the `on-panic` trigger.
pub fn hook() {
    static HOOKED: Once = Once::new();
    if !std::thread::panicking() && has_status(Request::ON_PANIC) {
        HOOKED.call_once(put_in_front);
    }
}
