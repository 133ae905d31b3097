//! Turning functions on and off, as the log has it: what `fdr enable` and `fdr disable` ask of the
//! processes, and what each process has done.
//!
//! A switch from outside is left as a *stamp* in the flags of each function that it selects. Every process
//! compares the stamps with those that it has followed, at its next event.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use fdr_core::block::BlockKind;
use fdr_core::header::Mode;
use fdr_core::names::Glob;
use fdr_core::table::{Span, Switch};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::counters::Counters;
use super::functions::{Demangle, FunctionTable, Functions};
use super::mapped::Mapped;
use super::notices::Notices;
use super::tables::{Block, OUTSIDE_SWITCH, Tables, span_after};
use crate::append::shared;
use crate::sys;

/// What a switch from outside asks of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Off, until the next switch.
    Pause = 1,
    /// On, whatever turned it off.
    Enable = 2,
    /// On, if it is paused.
    Resume = 3,
}

/// The last switch from outside for a function, with enough of its number to tell it from the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp(u16);

impl Stamp {
    /// That of the function at an index. Signal-safe.
    pub fn of(functions: &Functions<'_>, index: usize) -> Stamp {
        Stamp(functions.private_flags(index))
    }

    pub fn action(self) -> Option<Action> {
        match self.0 & 3 {
            1 => Some(Action::Pause),
            2 => Some(Action::Enable),
            3 => Some(Action::Resume),
            _ => None,
        }
    }
}

/// The front of an [`OUTSIDE_SWITCH`] block.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct OutsideSwitch {
    stamp: u64,
    glob: Span,
}

/// Stamps the functions that a switch selects, and gives their number.
fn stamp(switch: Block<'_>, functions: Functions<'_>, demangle: Demangle) -> usize {
    let OutsideSwitch { stamp, glob } = switch.front();
    let glob = Glob::new(&String::from_utf8_lossy(&switch.span(glob)));
    let mut count = 0;
    for index in functions.matching(&glob, demangle) {
        functions.set_private_flags(index, stamp as u16);
        count += 1;
    }
    count
}

/// A log's switches.
#[derive(Clone, Copy)]
pub struct Switches<'a>(pub(super) &'a Mapped);

impl Switches<'_> {
    /// Tells every process to switch the functions that match, at its next call. Gives their number.
    pub fn ask(self, action: Action, glob: &str, demangle: Demangle) -> io::Result<usize> {
        let switches = &self.0.control().switches;
        let number = switches.load(Relaxed).wrapping_add(1);
        let front = OutsideSwitch {
            stamp: u64::from(number) << 2 | action as u64,
            glob: span_after::<OutsideSwitch>(glob.len()),
        };
        let switch = Tables(self.0).add(OUTSIDE_SWITCH, &front, glob.as_bytes())?;
        let mut matched = 0;
        for functions in FunctionTable(self.0).objects() {
            matched += stamp(switch, functions, demangle);
        }
        // Pairs with the load in `switching::follow_outside`, and comes before the call for attention.
        switches.fetch_add(1, SeqCst);
        Counters(self.0).call_for_attention();
        Ok(matched)
    }

    /// Stamps the functions of a new object with the switches so far.
    pub fn catch_up(self, functions: Functions<'_>, demangle: Demangle) {
        for switch in Tables(self.0).of_kind(OUTSIDE_SWITCH) {
            stamp(switch, functions, demangle);
        }
    }

    /// Says that this process has turned functions on or off, for a cause of a [`Switch`]. Signal-safe.
    ///
    /// A server that forks for ever must not fill the tables with these, so past a share of them only
    /// the functions' flags tell.
    pub fn note(self, on: bool, cause: u8, mut ids: impl Iterator<Item = u32> + Clone) {
        let ids_len = 4 * ids.clone().count();
        if ids_len == 0 {
            return;
        }
        let len = size_of::<Switch>() + ids_len;
        // Only a limit.
        let used = self.0.control().tables.switch_bytes.fetch_add(len as u64 + 16, Relaxed);
        if used > self.0.geometry.tables_len as u64 / 32 {
            return Notices(self.0).add(
                "the log has no more room to say when functions are turned on or off, so a later \
                 call of such a function may be shown as open or unwound",
            );
        }
        let Ok(block) = Tables(self.0).claim(BlockKind::SWITCH, len) else { return };
        let ticks = if self.0.mode == Mode::Count { 0 } else { self.0.clock.now().0 };
        let switch = Switch {
            ticks: ticks.into(),
            pid: sys::pid().into(),
            on: on.into(),
            cause,
            reserved: [0; 2],
            functions: span_after::<Switch>(ids_len),
        };
        shared::store_bytes(block.body, switch.as_bytes());
        for word in block.body.iter().skip(size_of::<Switch>() / 8) {
            let low = u64::from(ids.next().unwrap_or(0));
            let high = u64::from(ids.next().unwrap_or(0));
            word.store(high << 32 | low, Relaxed);
        }
        block.publish();
    }
}
