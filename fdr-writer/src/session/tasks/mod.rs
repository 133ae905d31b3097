//! Async calls and spans on the recording path.
//!
//! Each poll is an entry and an exit on the thread that polls. The call's [account] adds up its times for one TaskEnd
//! record, and lives with the call: in its future, beside its span or, for a function with a sled or a detour, in the
//! table of [futures]. A thread's [open] polls say which call awaits which. [polls] does the recording, and
//! [fast_path] the usual cases of that. [listing] shows what is pending, and [joining] finds the account for code that was
//! not edited.
//!
//! Nothing here locks, allocates, panics or changes `errno`.

pub mod account;
pub mod fast_path;
pub mod futures;
pub mod joining;
mod listing;
pub mod open;
pub mod polls;
