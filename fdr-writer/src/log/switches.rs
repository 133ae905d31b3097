//! Turning functions on and off, as the log has it: what `fdr enable` and `fdr disable` ask of the
//! processes, and what each process has done.
//!
//! A switch from outside is left as a *directive* in the flags of each function that it selects. Every process
//! compares the directives with those that it has followed, at its next event.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use fdr_core::Ticks;
use fdr_core::block::BlockKind;
use fdr_core::header::Mode;
use fdr_core::names::Glob;
use fdr_core::table::{Span, Switch};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::budget::BudgetNotes;
use super::coarse;
use super::counters::Counters;
use super::functions::{Demangle, FunctionTable, Functions};
use super::mapped::Mapped;
use super::notices::Notices;
use super::tables::{Block, OUTSIDE_SWITCH, SPARE, Tables, span_after};
use crate::append::shared;
use crate::sys;

/// The bytes of Switch blocks from which on the budget's are used again. From half of that on they are of one size.
const REUSED_FROM: u64 = 128 << 10;
const REUSED_IDS: usize = 32;
/// The time in a block that is being written again.
const IN_REUSE: u64 = u64::MAX;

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
pub struct Directive(u16);

impl Directive {
    /// That of the function at an index. Signal-safe.
    pub fn of(functions: &Functions<'_>, index: usize) -> Directive {
        Directive(functions.private_flags(index))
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
    directive: u64,
    glob: Span,
}

/// Stamps the functions that a switch selects, and gives their number.
fn leave_directives(switch: Block<'_>, functions: Functions<'_>, demangle: Demangle) -> usize {
    let OutsideSwitch { directive, glob } = switch.front();
    let glob = Glob::new(&String::from_utf8_lossy(&switch.span(glob)));
    let mut count = 0;
    for index in functions.matching(&glob, demangle) {
        functions.set_private_flags(index, directive as u16);
        count += 1;
    }
    count
}

/// A log's switches.
#[derive(Clone, Copy)]
pub struct Switches<'a>(pub(super) &'a Mapped);

impl<'a> Switches<'a> {
    /// Tells every process to switch the functions that match, at its next call. Gives their number.
    pub fn ask(self, action: Action, glob: &str, demangle: Demangle) -> io::Result<usize> {
        let switches = &self.0.control().switches;
        let number = switches.load(Relaxed).wrapping_add(1);
        let front = OutsideSwitch {
            directive: u64::from(number) << 2 | action as u64,
            glob: span_after::<OutsideSwitch>(glob.len()),
        };
        let switch = Tables(self.0).add(OUTSIDE_SWITCH, &front, glob.as_bytes())?;
        let mut matched = 0;
        for functions in FunctionTable(self.0).objects() {
            matched += leave_directives(switch, functions, demangle);
        }
        // Pairs with the load in `switching::follow_outside`, and comes before the call for attention.
        switches.fetch_add(1, SeqCst);
        Counters(self.0).call_for_attention();
        Ok(matched)
    }

    /// Stamps the functions of a new object with the switches so far.
    pub fn catch_up(self, functions: Functions<'_>, demangle: Demangle) {
        for switch in Tables(self.0).of_kind(OUTSIDE_SWITCH) {
            leave_directives(switch, functions, demangle);
        }
    }

    /// Whether a good many more switches can be noted. Signal-safe.
    pub fn has_room(self) -> bool {
        self.used_bytes().load(Relaxed) < self.most_bytes() / 2
    }

    /// Only a limit.
    fn used_bytes(self) -> &'a AtomicU64 {
        &self.0.control().tables.switch_bytes
    }

    fn most_bytes(self) -> u64 {
        self.0.geometry.tables_len as u64 / 32
    }

    /// Says that this process has turned functions on or off, for a cause of a [`Switch`]. Signal-safe.
    ///
    /// A server that forks for ever must not fill the tables with these, so past a share of them only
    /// the functions' flags tell.
    pub fn note(self, on: bool, cause: u8, mut ids: impl Iterator<Item = u32> + Clone) {
        let mut left = ids.clone().count();
        let ticks = if self.0.mode == Mode::Count || left == 0 { 0 } else { coarse::cut(self.0).0 };
        while left > 0 {
            let is_reusable =
                cause == Switch::BUDGET && self.used_bytes().load(Relaxed) > REUSED_FROM / 2;
            let room = if is_reusable { REUSED_IDS } else { left };
            let reused = if is_reusable { self.take_oldest() } else { None };
            let Some(block) = reused.or_else(|| self.claim(room)) else { return };
            let count = left.min(room);
            let switch = Switch {
                ticks: ticks.into(),
                pid: sys::pid().into(),
                on: on.into(),
                cause,
                reserved: [0; 2],
                functions: span_after::<Switch>(4 * count),
            };
            fill(block, &switch, ids.by_ref().take(count));
            left -= count;
        }
    }

    fn claim(self, ids: usize) -> Option<Block<'a>> {
        let len = size_of::<Switch>() + 4 * ids;
        if self.used_bytes().fetch_add(len as u64 + 16, Relaxed) > self.most_bytes() {
            Notices(self.0).add(
                "the log has no more room to say when functions are turned on or off, so a later \
                 call of such a function may be shown as open or unwound",
            );
            return None;
        }
        Tables(self.0).claim(BlockKind::SWITCH, len).ok()
    }

    /// A block of the budget's whose time the ring has left behind. A budget switches for as long as it runs.
    fn take_oldest(self) -> Option<Block<'a>> {
        if self.0.mode != Mode::Ring || self.used_bytes().load(Relaxed) < REUSED_FROM {
            return None;
        }
        let has_room =
            |block: &Block<'_>| size_of_val(block.body) == size_of::<Switch>() + 4 * REUSED_IDS;
        let all = Tables(self.0).of_kind(BlockKind::SWITCH).filter(has_room);
        let (block, oldest) = all
            .map(|block| (block, block.front::<Switch>()))
            .filter(|(_, switch)| switch.cause == Switch::BUDGET)
            .min_by_key(|(_, switch)| switch.ticks.get())?;
        let ticks = oldest.ticks.get();
        if ticks >= self.0.control().recycled_until.load(Relaxed)
            || !BudgetNotes(self.0).forget_switch(Ticks(ticks))
        {
            return None;
        }
        // It only decides among processes.
        block.body.first()?.compare_exchange(ticks, IN_REUSE, Relaxed, Relaxed).ok()?;
        block.publish_as(SPARE);
        // Pairs with the fence in `is_whole`.
        fence(Release);
        Some(block)
    }
}

/// Fills in a Switch block and publishes it. Its time comes last.
fn fill(block: Block<'_>, switch: &Switch, mut ids: impl Iterator<Item = u32>) {
    let Some((ticks, rest)) = block.body.split_first() else { return };
    shared::store_bytes(rest, &switch.as_bytes()[size_of_val(ticks)..]);
    for word in block.body.iter().skip(size_of::<Switch>() / 8) {
        let low = u64::from(ids.next().unwrap_or(0));
        let high = u64::from(ids.next().unwrap_or(0));
        word.store(high << 32 | low, Relaxed);
    }
    ticks.store(switch.ticks.get(), Relaxed);
    block.publish();
}

/// Whether a copy of a Switch block's body, whose first word was read first, is of one use of that block.
pub fn is_whole(block: Block<'_>, copied: &[u64]) -> bool {
    // Pairs with the fence in `take_oldest`.
    fence(Acquire);
    let ticks = block.body.first().map(|ticks| ticks.load(Relaxed));
    ticks != Some(IN_REUSE) && ticks == copied.first().copied()
}
