//! What the budgets of all processes leave in the log. Everything here is signal-safe, and orders nothing.
//!
//! A Budget block is a hash table of calls, to which any process adds by one exchange.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::block::BlockKind;
use fdr_core::{FunctionId, Ticks};

use super::mapped::Mapped;
use super::tables::{Block, Tables};

/// The calls that one block has room for.
const CELLS: usize = 1021;
const PROBES: usize = 16;
const MOST_BLOCKS: usize = 32;

#[derive(Clone, Copy)]
pub struct BudgetNotes<'a>(pub(super) &'a Mapped);

impl<'a> BudgetNotes<'a> {
    /// The blocks, of which a new one is made whenever the caller goes past the last.
    fn blocks(self) -> impl Iterator<Item = Block<'a>> {
        let tables = Tables(self.0);
        let add = move || {
            let block = tables.claim(BlockKind::BUDGET, 8 * (1 + CELLS)).ok()?;
            block.publish();
            Some(block)
        };
        tables.of_kind(BlockKind::BUDGET).chain(std::iter::from_fn(add)).take(MOST_BLOCKS)
    }

    /// Says that `caller` calls `callee`, which is being turned off.
    pub fn note_call(self, caller: FunctionId, callee: FunctionId) {
        let call = u64::from(caller.0) << 32 | u64::from(callee.0);
        let home = (call.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
        let takes_it = |cell: &AtomicU64| {
            cell.compare_exchange(0, call, Relaxed, Relaxed).err().is_none_or(|known| known == call)
        };
        for block in self.blocks() {
            if (home..home + PROBES).filter_map(|at| block.body.get(1 + at % CELLS)).any(takes_it) {
                return;
            }
        }
    }

    /// Says that the Switch block of this time is about to be used again. Gives false if it cannot.
    pub(super) fn forget_switch(self, ticks: Ticks) -> bool {
        let until = self.blocks().next().and_then(|block| block.body.first());
        until.map(|until| until.fetch_max(ticks.0, Relaxed)).is_some()
    }

    /// The number of seccomp filters under which a process is known to survive a pause.
    pub fn harmless_filters(self) -> u32 {
        self.0.control().harmless_filters.load(Relaxed)
    }
}
