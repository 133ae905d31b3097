//! The nesting rule: what the stack pointers of two call records on one stack say of their frames.
//!
//! A throw or a `longjmp` writes no exit, so only stack pointers show which frames are gone. Stacks
//! grow down. Telling one stack from another is the caller's job.

/// Stack pointers less than this far apart may be those of one frame. A callee less than twice this
/// far below its caller is on the same stack, whatever else is near.
pub const NEAR: u64 = 2 << 10;

/// What a call takes of the stack at least.
const RETURN_ADDRESS: u64 = 8;

/// How the records of one function nest, which depends on where their stack pointer was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// At the return address, the same at entry and exit. That is so for sleds and detours.
    Exact,
    /// Somewhere in the frame, which inlined functions share. That is so for macro functions and
    /// hooks.
    InFrame,
}

impl Rule {
    /// The least distance from the function's stack pointer up to its caller's.
    #[inline]
    fn gap(self) -> u64 {
        match self {
            Rule::Exact => RETURN_ADDRESS,
            Rule::InFrame => 0,
        }
    }

    /// The lowest stack pointer that the caller of a call at `sp` can have.
    #[inline]
    pub fn lowest_caller(self, sp: u64) -> u64 {
        sp.saturating_add(self.gap())
    }

    /// Whether an entry at `sp` shows that the frame at `frame` is gone.
    #[inline]
    pub fn ends(self, frame: u64, sp: u64) -> bool {
        frame < self.lowest_caller(sp)
    }

    /// Whether an entry at `sp` can be a callee of the frame at `caller`, less than `reach` below the
    /// highest such.
    #[inline]
    pub fn nests(self, caller: u64, sp: u64, reach: u64) -> bool {
        caller.wrapping_sub(sp).wrapping_sub(self.gap()) < reach
    }

    /// Whether an exit at `sp` is beyond doubt that of the same function's entry at `entered`.
    #[inline]
    pub fn pairs(self, entered: u64, sp: u64) -> bool {
        entered == sp || self == Rule::InFrame && entered.abs_diff(sp) < NEAR
    }
}

/// Whether an entry at `sp` nests under the frame at `caller` by either rule, and lies less than
/// `reach` below it. This is for loops that cannot afford to look the rule up.
#[inline]
pub fn nests_by_any_rule(caller: u64, sp: u64, reach: u64) -> bool {
    Rule::Exact.nests(caller, sp, reach - RETURN_ADDRESS)
}

/// Follows the depth of one stack whose records all go by [`Rule::Exact`].
#[derive(Debug, Default)]
pub struct Depth {
    /// The stack pointers of the open frames, outermost first.
    frames: Vec<u64>,
}

impl Depth {
    /// Takes an entry at `sp`, and gives the number of its callers.
    pub fn enter(&mut self, sp: u64) -> usize {
        self.unwind(sp);
        self.frames.push(sp);
        self.frames.len() - 1
    }

    /// Takes an exit at `sp`, and gives the number of its callers unless its entry was not seen.
    pub fn exit(&mut self, sp: u64) -> Option<usize> {
        let outermost = self.unwind(sp)?;
        Rule::Exact.pairs(outermost, sp).then_some(self.frames.len())
    }

    /// Drops the frames that cannot be callers of a call at `sp`, and gives the outermost of them.
    fn unwind(&mut self, sp: u64) -> Option<u64> {
        let mut outermost = None;
        while let Some(frame) = self.frames.pop_if(|frame| Rule::Exact.ends(*frame, sp)) {
            outermost = Some(frame);
        }
        outermost
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_inlined_function_shares_its_callers_stack_pointer() {
        assert!(Rule::Exact.ends(800, 800) && !Rule::Exact.nests(800, 800, NEAR));
        assert!(!Rule::InFrame.ends(800, 800) && Rule::InFrame.nests(800, 800, NEAR));
        assert!(!nests_by_any_rule(800, 800, NEAR) && nests_by_any_rule(800, 792, NEAR));
        assert!(!nests_by_any_rule(NEAR, 0, NEAR) && !nests_by_any_rule(800, 808, NEAR));
    }

    #[test]
    fn depth_recovers_from_a_throw() {
        let mut depth = Depth::default();
        assert_eq!([800, 720, 640].map(|sp| depth.enter(sp)), [0, 1, 2]);
        assert_eq!(depth.enter(720), 1);
        assert_eq!([760, 800, 880].map(|sp| depth.exit(sp)), [None, Some(0), None]);
    }
}
