//! For the patcher: how it gives the host functions to record.

use crate::abi::Request;
pub use crate::append::site_word;
pub use crate::append::stamps::Stamping;
use crate::client::ask;
pub use crate::config::Patching;
pub use crate::host::attached;
pub use crate::host::loader::{
    give_up, look_for_unannounced, notice_in_tree, set_scan, start_from_environment, unloading,
    with_known_sources, with_sources,
};
pub use crate::log::functions::{FunctionInfo, ObjectFile};
pub use crate::output::inherit::{LOG_VARIABLE, OPTIONS_VARIABLE};
pub use crate::session::lines::LineCounters;
pub use crate::session::signature::{Place, Signature, StatePlace, Value};
pub use crate::session::source::Source;
pub use crate::session::sources::Sources;
use crate::sys::ProgramState;

/// Tells the host, whichever copy that is, that the loader has loaded an object.
pub fn announce_object() {
    let _state = ProgramState::save();
    // The host reports its own failures, and the program runs on.
    let _ = ask(Request::Rescan);
}
