//! What the budget knows of each function. Zeros are an empty ledger, so only the pages in use cost memory.

use fdr_core::{FunctionId, Nanos};
use zerocopy::FromBytes;

/// Functions whose ids differ by a multiple of this share a place.
pub const PLACES: usize = 1 << 17;

/// The most functions in one window, and the most that can come back. Others stay as they are.
const LISTED: usize = 1 << 14;

/// One function.
#[derive(Clone, Copy, Default, FromBytes)]
#[repr(C)]
pub struct Standing {
    pub function: u32,
    /// Its events in the window.
    pub events: u32,
    /// The ticks of its calls there, each up to a limit.
    pub ticks: u64,
    /// When it was last shed or given back.
    pub switched_at: u64,
    /// Its latest distinct callers, or zeros.
    pub callers: [u32; 4],
    /// Its calls in all windows.
    pub calls: u32,
    /// Its events in the window for which it was last shed, in thousandths of those that were allowed.
    pub heat: u32,
    /// How often in a row it has been shed soon after it came back.
    pub strikes: u32,
    pub flags: u32,
}

impl Standing {
    /// It has called a watched function, or has been called by one.
    pub const NEAR_WATCHED: u32 = 1;
    pub const WAS_SLOW: u32 = 2;
    pub const HAS_CALLEES: u32 = 4;
    /// It may lie under the unexplained time of a slow call.
    pub const SUSPECT: u32 = 8;
    /// The budget has turned it off.
    pub const SHED: u32 = 16;

    pub fn has(&self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    pub fn note_caller(&mut self, caller: u32) {
        if !self.callers.contains(&caller) {
            let [first, second, third, _] = self.callers;
            self.callers = [caller, first, second, third];
        }
    }
}

/// Function ids.
#[derive(FromBytes)]
#[repr(C)]
pub struct List {
    len: usize,
    ids: [u32; LISTED],
}

impl List {
    /// Says whether there was room.
    pub fn push(&mut self, id: u32) -> bool {
        let Some(place) = self.ids.get_mut(self.len) else { return false };
        *place = id;
        self.len += 1;
        true
    }

    pub fn ids(&mut self) -> &mut [u32] {
        self.ids.get_mut(..self.len).unwrap_or_default()
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(u32) -> bool) {
        for index in (0..self.ids().len()).rev() {
            if !keeps(self.ids[index]) {
                self.len = self.ids().len() - 1;
                self.ids.swap(index, self.len);
            }
        }
    }
}

/// The standings, by function id.
#[derive(FromBytes)]
#[repr(C)]
pub struct Standings([Standing; PLACES]);

impl Standings {
    /// What is in a function's place, which may be another's.
    #[inline]
    pub fn at(&mut self, id: u32) -> &mut Standing {
        &mut self.0[id as usize % PLACES]
    }

    /// A function's own, unless one that is in use has the place.
    #[inline]
    pub fn of(&mut self, FunctionId(id): FunctionId) -> Option<&mut Standing> {
        let standing = self.at(id);
        if standing.function != id {
            if standing.events > 0 || standing.has(Standing::SHED) {
                return None;
            }
            *standing = Standing { function: id, ..Standing::default() };
        }
        Some(standing)
    }
}

#[derive(FromBytes)]
#[repr(C)]
pub struct Ledger {
    pub standings: Standings,
    /// The functions with events in the *window*: the buffers since recording last paid for itself.
    pub active: List,
    /// What the window has earned and cost, in nanoseconds.
    pub earned: u64,
    cost: u64,
    /// The part of the cost that is for more than plain records.
    pub surcharge: u64,
    /// The functions that are shed.
    pub shed: List,
}

impl Ledger {
    /// Adds to the window, which starts over if it has paid for itself.
    pub fn settle(&mut self, earned: Nanos, cost: Nanos, surcharge: Nanos) {
        self.surcharge = self.surcharge.saturating_add(surcharge.0);
        self.earned = self.earned.saturating_add(earned.0);
        self.cost = self.cost.saturating_add(cost.0);
        if self.earned >= self.cost {
            self.clear_window();
        }
    }

    pub fn clear_window(&mut self) {
        for &id in &*self.active.ids() {
            let standing = self.standings.at(id);
            (standing.events, standing.ticks) = (0, 0);
        }
        (self.active.len, self.earned, self.cost, self.surcharge) = (0, 0, 0, 0);
    }
}
