//! Chooses the *runs* of whole instructions that jumps to stubs replace, so that each point lies in one.
//!
//! No jump lands inside a run, and none holds a call. A run that ends a path may take the padding after it.
//! Where there is room only for a short jump, that leads to a *relay*: a long one in padding nearby.
//!
//! A function that begins with a call has no run at its entry. That call stays where it is, and is pointed at a stub.

use std::ops::Range;

use fdr_core::Reason;

use super::functions::{Function, Points, Role};
use super::marks::Marks;
use crate::arch::code::Code;
use crate::arch::step;
use crate::arch::{FETCH_BLOCK, JUMP_LEN, SHORT_JUMP_LEN, SHORT_REACH};

/// The most instructions by which a run may start before its point.
const MOST_BEFORE: usize = 8;

/// How a thread gets from a run to its stub.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lead {
    Jump,
    /// By a short jump to a relay at this address.
    Relay(u64),
    /// The run is the function's first call, made with a frame of this many bytes.
    Call(u32),
}

#[derive(Clone, Debug)]
pub struct Run {
    /// Its instructions.
    pub addresses: Range<u64>,
    pub lead: Lead,
    /// Whether another instruction starts in the bytes that the jump overwrites, where a thread may stand.
    pub has_inner_start: bool,
}

impl Run {
    pub fn overwritten(&self) -> Range<u64> {
        let len = match self.lead {
            Lead::Jump => JUMP_LEN,
            Lead::Relay(_) => SHORT_JUMP_LEN,
            Lead::Call(_) => return self.addresses.clone(),
        };
        self.addresses.start..self.addresses.start + len
    }

    /// Whether other cores may see half of its jump while that is written.
    pub fn can_tear(&self) -> bool {
        let Range { start, end } = self.overwritten();
        start / FETCH_BLOCK != (end - 1) / FETCH_BLOCK
    }
}

/// One function, while its runs are chosen.
struct Chooser<'a, 'data> {
    code: &'a mut Code<'data>,
    marks: &'a mut Marks,
    points: &'a Points,
    may_relay: bool,
    runs: Vec<Run>,
    /// The padding that they have taken.
    taken: Vec<Range<u64>>,
}

impl Chooser<'_, '_> {
    fn is_free(&self, address: u64) -> bool {
        !self
            .runs
            .iter()
            .rev()
            .take(2)
            .chain(self.runs.first())
            .any(|run| run.addresses.contains(&address))
    }

    fn is_spare(&self, mut addresses: Range<u64>) -> bool {
        addresses.all(|address| self.marks.spare.has(address))
    }

    /// The instructions from `start` on that hold `point` and `len` bytes, with any padding after them.
    fn extend(&mut self, start: u64, point: u64, len: u64) -> Option<Run> {
        let mut run = Run { addresses: start..start, lead: Lead::Jump, has_inner_start: false };
        while run.addresses.end <= point || run.addresses.end < start + len {
            let address = run.addresses.end;
            if address > start {
                if self.marks.targets.has(address) || !self.points.uncharted.is_empty() {
                    return None;
                }
                run.has_inner_start |= address < start + len;
            }
            if self.marks.guarded.has(address) || !self.marks.starts.has(address) {
                return None;
            }
            let step = step::movable(self.code, address)?;
            run.addresses.end = step.end;
            if !step.falls_through() {
                return (step.end > point && self.is_spare(step.end..start + len)).then_some(run);
            }
        }
        Some(run)
    }

    /// Room for a relay within reach of a short jump at `start`, whose own bytes it leaves alone.
    fn find_relay(&self, start: u64) -> Option<u64> {
        let places = SHORT_REACH.rev().map(|distance| start.wrapping_add_signed(distance));
        let mut places = places.filter(|&place| place >= start + SHORT_JUMP_LEN || place < start);
        // From the top down, which leaves the bytes just after a return to its own run.
        places.find(|&place| self.is_spare(place..place + JUMP_LEN))
    }

    /// The run for `point` that is easiest to change under running threads.
    fn best(&mut self, point: u64, len: u64) -> Option<Run> {
        let difficulty = |run: &Run| (run.can_tear(), run.has_inner_start);
        let mut best: Option<Run> = None;
        let mut next = Some(point);
        for _ in 0..=MOST_BEFORE {
            let Some(start) = next.filter(|&start| self.is_free(start)) else { break };
            next = self.marks.before(start);
            let Some(mut run) = self.extend(start, point, len) else { continue };
            if len == SHORT_JUMP_LEN {
                let Some(relay) = self.find_relay(start) else { continue };
                run.lead = Lead::Relay(relay);
            }
            if best.as_ref().is_none_or(|best| difficulty(&run) < difficulty(best)) {
                best = Some(run);
            }
            // A longer run moves more, and can only have fewer inner starts by luck.
            if best.as_ref().is_some_and(|best| !best.can_tear()) {
                break;
            }
        }
        best
    }

    /// Makes the run that leads straight to `point` take that in too.
    fn lengthen(&mut self, point: u64) -> Option<()> {
        let index = self
            .runs
            .iter()
            .rposition(|run| (1..32).contains(&point.wrapping_sub(run.addresses.start)))?;
        let start = self.runs[index].addresses.start;
        let longer = self.extend(start, point, 0)?;
        self.runs[index].addresses = longer.addresses;
        Some(())
    }

    fn take(&mut self, padding: Range<u64>) {
        if !padding.is_empty() {
            self.marks.spare.set(padding.clone(), false);
            self.taken.push(padding);
        }
    }

    fn add(&mut self, run: Run) {
        self.take(run.addresses.end..run.overwritten().end);
        if let Lead::Relay(relay) = run.lead {
            self.take(relay..relay + JUMP_LEN);
        }
        self.runs.push(run);
    }

    fn first_call(&mut self) -> Option<Run> {
        let Points { entry, others, uncharted, .. } = self.points;
        let call = step::first_call(self.code, *entry)?;
        // Each entry must come to the call once, and nothing else to it.
        let has_other_way =
            (entry + 1..=call.addresses.start).any(|address| self.marks.targets.has(address));
        let has_loop = others.iter().any(|&(_, role)| role == Role::Repeat);
        let run = Run {
            addresses: call.addresses,
            lead: Lead::Call(call.frame_len),
            has_inner_start: false,
        };
        (!has_other_way && !has_loop && uncharted.is_empty()).then_some(run)
    }

    fn cover(&mut self, point: u64) -> Option<()> {
        if !self.is_free(point) || self.lengthen_if_near(point) {
            return Some(());
        }
        if let Some(run) = self.best(point, JUMP_LEN) {
            self.add(run);
        } else if point == self.points.entry
            && let Some(run) = self.first_call()
        {
            self.add(run);
        } else if self.lengthen(point).is_none() {
            let run = if self.may_relay { self.best(point, SHORT_JUMP_LEN)? } else { return None };
            self.add(run);
        }
        Some(())
    }

    /// In a tiny function, one stub for all saves two jumps.
    fn lengthen_if_near(&mut self, point: u64) -> bool {
        self.runs.last().is_some_and(|last| last.addresses.end == point)
            && self.lengthen(point).is_some()
    }

    fn cover_all(&mut self) -> Result<(), Reason> {
        self.cover(self.points.entry).ok_or(Reason::NO_ROOM_AT_ENTRY)?;
        for &(address, role) in &self.points.others {
            self.cover(address).ok_or(match role {
                Role::Exit => Reason::NO_ROOM_AT_EXIT,
                Role::Repeat => Reason::NO_ROOM_AT_LOOP,
            })?;
        }
        Ok(())
    }
}

fn choose_for(
    code: &mut Code<'_>,
    points: &Points,
    marks: &mut Marks,
    may_relay: bool,
) -> Result<Vec<Run>, Reason> {
    let mut chooser =
        Chooser { code, marks, points, may_relay, runs: Vec::new(), taken: Vec::new() };
    let covered = chooser.cover_all();
    if covered.is_err() {
        for padding in chooser.taken {
            chooser.marks.spare.set(padding, true);
        }
    }
    covered.map(|()| chooser.runs)
}

/// A function that may jump anywhere in itself may also jump into its padding, which no neighbour may have.
fn withhold_padding(functions: &[Function], marks: &mut Marks) {
    for points in functions.iter().filter_map(|function| function.points.as_ref().ok()) {
        for addresses in &points.uncharted {
            marks.spare.set(addresses.clone(), false);
        }
    }
}

/// The runs of each function, with that of its entry first.
pub fn choose(
    code: &mut Code<'_>,
    functions: &[Function],
    marks: &mut Marks,
) -> Vec<Result<Vec<Run>, Reason>> {
    withhold_padding(functions, marks);
    let mut chosen = Vec::with_capacity(functions.len());
    for function in functions {
        chosen.push(match &function.points {
            Ok(points) => choose_for(code, points, marks, false),
            Err(reason) => Err(*reason),
        });
    }
    // Relays get the padding that is left.
    for (function, runs) in functions.iter().zip(&mut chosen) {
        if let (Ok(points), Err(_)) = (&function.points, &runs) {
            *runs = choose_for(code, points, marks, true);
        }
    }
    chosen
}
