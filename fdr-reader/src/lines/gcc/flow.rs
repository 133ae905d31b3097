//! Makes a function's counts add up.
//!
//! gcc counts only some arcs, and gcov derives the others from the rule that what enters a block leaves it. A call
//! that was cut off breaks the rule, and so do threads that lose a count. A derived count can then be negative. It is
//! raised along a cycle of the graph, which keeps the rule, and if possible along one that makes no arc seem taken.

use std::collections::VecDeque;

use super::notes::Arc;

/// The block that stands for both the entry and the exit, so that each call is a cycle.
const OUTSIDE: usize = 0;
/// After this many cycles for one arc, the next lowers no count, and so can take all that is left.
const MOST_CYCLES: usize = 8;

struct Flow {
    arcs: Vec<Arc>,
    counts: Vec<i128>,
    /// For each block, the indices of the arcs that enter or leave it.
    touching: Vec<Vec<usize>>,
}

/// What a function's counters say.
#[derive(Debug, PartialEq)]
pub struct Calls {
    pub count: u64,
    /// Whether the counters added up as they were.
    pub was_balanced: bool,
}

/// Changes `counters` where they do not add up.
pub fn balance(arcs: &[Arc], counters: &mut [u64]) -> Calls {
    if counters.iter().all(|&count| count == 0) {
        return Calls { count: 0, was_balanced: true };
    }
    let mut flow = Flow::new(arcs, counters);
    flow.derive();
    let mut was_balanced = flow.is_all_reached();
    for (index, arc) in arcs.iter().enumerate() {
        if !arc.is_fake && flow.counts[index] < 0 {
            was_balanced = false;
            flow.raise(index);
        }
    }
    let counted = arcs.iter().zip(&flow.counts).filter(|(arc, _)| arc.has_counter);
    for (counter, (_, &count)) in counters.iter_mut().zip(counted) {
        *counter = count.clamp(0, i64::MAX.into()) as u64;
    }
    let from_entry = arcs.iter().zip(&flow.counts).filter(|(arc, _)| arc.from == 0 && !arc.is_fake);
    let count: i128 = from_entry.map(|(_, count)| count).sum();
    Calls { count: count.clamp(1, i64::MAX.into()) as u64, was_balanced }
}

impl Flow {
    fn new(arcs: &[Arc], counters: &[u64]) -> Flow {
        let block = |number: usize| number.saturating_sub(1);
        let arcs: Vec<_> = arcs
            .iter()
            .map(|arc| Arc { from: block(arc.from), to: block(arc.to), ..*arc })
            .collect();
        let blocks = arcs.iter().map(|arc| arc.from.max(arc.to) + 1).max().unwrap_or(1);
        let mut touching = vec![Vec::new(); blocks];
        let mut counts = Vec::new();
        let mut counters = counters.iter().copied();
        for (index, arc) in arcs.iter().enumerate() {
            counts.push(if arc.has_counter { counters.next().unwrap_or(0).into() } else { 0 });
            if arc.from != arc.to {
                touching[arc.from].push(index);
                touching[arc.to].push(index);
            }
        }
        Flow { arcs, counts, touching }
    }

    /// The block at the other end of an arc.
    fn across(&self, arc: usize, block: usize) -> usize {
        if self.arcs[arc].from == block { self.arcs[arc].to } else { self.arcs[arc].from }
    }

    /// Works out the arcs that have no counter. They form a tree, which is done from its leaves.
    fn derive(&mut self) {
        let mut is_seen = vec![false; self.touching.len()];
        is_seen[OUTSIDE] = true;
        let mut order = Vec::new();
        let mut pending = vec![OUTSIDE];
        while let Some(block) = pending.pop() {
            for &arc in &self.touching[block] {
                let child = self.across(arc, block);
                if !self.arcs[arc].has_counter && !std::mem::replace(&mut is_seen[child], true) {
                    order.push((child, arc));
                    pending.push(child);
                }
            }
        }
        for (block, unknown) in order.into_iter().rev() {
            let sign = |arc: usize| if self.arcs[arc].to == block { 1 } else { -1 };
            let excess: i128 =
                self.touching[block].iter().map(|&arc| sign(arc) * self.counts[arc]).sum();
            self.counts[unknown] = -excess * sign(unknown);
        }
    }

    /// Whether the entry leads to each arc that was taken. A loop that was never left can seem to be never entered.
    fn is_all_reached(&self) -> bool {
        let mut is_reached = vec![false; self.touching.len()];
        let mut pending = vec![OUTSIDE];
        while let Some(block) = pending.pop() {
            if !std::mem::replace(&mut is_reached[block], true) {
                let is_taken =
                    |&&arc: &&usize| self.arcs[arc].from == block && self.counts[arc] > 0;
                pending.extend(
                    self.touching[block].iter().filter(is_taken).map(|&arc| self.arcs[arc].to),
                );
            }
        }
        self.arcs.iter().zip(&self.counts).all(|(arc, &count)| count <= 0 || is_reached[arc.from])
    }

    /// Raises an arc to zero.
    fn raise(&mut self, negative: usize) {
        for round in 0..=MOST_CYCLES {
            let Arc { from, to, .. } = self.arcs[negative];
            let Some(path) = self.path(to, from, round < MOST_CYCLES) else { return };
            let lowered =
                path.iter().filter(|(_, sign)| *sign < 0).map(|&(arc, _)| self.counts[arc]);
            let amount = lowered.fold(-self.counts[negative], i128::min);
            for (arc, sign) in path.into_iter().chain([(negative, 1)]) {
                self.counts[arc] = self.counts[arc].saturating_add(sign * amount);
            }
            if self.counts[negative] == 0 {
                return;
            }
        }
    }

    /// The way between two blocks that has the fewest arcs that were never taken. Each arc comes with 1 if the way
    /// goes along it, and with -1 if against it.
    fn path(&self, start: usize, goal: usize, may_lower: bool) -> Option<Vec<(usize, i128)>> {
        let mut came_by = vec![None; self.touching.len()];
        let mut pending = VecDeque::from([(start, (0, 0))]);
        while came_by[goal].is_none() {
            let (block, step) = pending.pop_front()?;
            if came_by[block].is_some() {
                continue;
            }
            came_by[block] = Some(step);
            for &arc in &self.touching[block] {
                let next = self.across(arc, block);
                let is_along = self.arcs[arc].from == block;
                if is_along && self.counts[arc] == 0 && !self.arcs[arc].is_fake {
                    pending.push_back((next, (arc, 1)));
                } else if is_along {
                    pending.push_front((next, (arc, 1)));
                } else if may_lower && self.counts[arc] > 0 {
                    pending.push_front((next, (arc, -1)));
                }
            }
        }
        let mut path = Vec::new();
        let mut block = goal;
        while block != start {
            let (arc, sign) = came_by[block]?;
            path.push((arc, sign));
            block = self.across(arc, block);
        }
        Some(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `if (a) b(); else c();`, with counters at the entry and on the way to `b`.
    fn decision() -> Vec<Arc> {
        let arcs = [
            (0, 2, true),
            (2, 3, true),
            (2, 4, false),
            (3, 5, false),
            (4, 5, false),
            (5, 1, false),
        ];
        arcs.map(|(from, to, has_counter)| Arc { from, to, has_counter, is_fake: false }).into()
    }

    #[test]
    fn counts_that_add_up_stay() {
        let mut counters = [7, 3];
        assert_eq!(balance(&decision(), &mut counters), Calls { count: 7, was_balanced: true });
        assert_eq!(counters, [7, 3]);
    }

    #[test]
    fn a_branch_is_taken_no_more_often_than_it_is_reached() {
        let mut counters = [7, 9];
        assert!(!balance(&decision(), &mut counters).was_balanced);
        assert!([[7, 7], [9, 9]].contains(&counters), "{counters:?}");
    }

    #[test]
    fn a_loop_that_seems_never_entered_is_noticed() {
        let arcs = [(0, 2, false), (2, 3, true), (3, 2, false), (2, 1, true)];
        let arcs =
            arcs.map(|(from, to, has_counter)| Arc { from, to, has_counter, is_fake: false });
        assert_eq!(balance(&arcs, &mut [500, 0]), Calls { count: 1, was_balanced: false });
    }
}
