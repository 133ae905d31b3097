//! XRay's records, as both of its formats decode into them.

use fdr_core::record::{CallKind, MAX_PAYLOAD};

/// The most bytes of an event that fit beside its time in a record of an fdr log.
pub(super) const MAX_EVENT: usize = MAX_PAYLOAD - 8;

/// What a thread did, at a time in XRay's ticks.
#[derive(Clone, Copy, Debug)]
pub(super) enum Record<'a> {
    Call {
        time: u64,
        id: u32,
        kind: CallKind,
    },
    /// It belongs to the entry before it.
    Argument(u64),
    Event {
        time: u64,
        kind: Option<u32>,
        bytes: &'a [u8],
        /// It had more than [`MAX_EVENT`] bytes.
        is_cut: bool,
    },
}

/// Whose records they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ThreadKey {
    /// Zero in the versions that have none.
    pub pid: u32,
    pub tid: u32,
}
