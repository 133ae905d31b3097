//! Chooses the *runs* of whole instructions that jumps to stubs replace, so that each point lies in one.
//!
//! No jump lands inside a run, and none holds a call. A run that ends a path may take the padding after it.
//! Where there is room only for a short jump, that leads to a *relay*: a long one in padding nearby. Without
//! padding, as in code that is not optimized, another run of the function is made long enough to *host* it.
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
    /// The same, where that follows the jump of another run.
    HostedRelay(u64),
    /// The run is the function's first call, made with a frame of this many bytes.
    Call(u32),
}

#[derive(Clone, Debug)]
pub struct Run {
    /// Its instructions.
    pub addresses: Range<u64>,
    pub lead: Lead,
    /// The number of relays that follow its jump.
    pub hosted: u64,
    /// Whether one of them is the entry's, which counting needs too.
    pub hosts_entry: bool,
    /// Whether another instruction starts in the bytes that the jump overwrites, where a thread may stand.
    pub has_inner_start: bool,
}

impl Run {
    pub fn overwritten(&self) -> Range<u64> {
        let len = match self.lead {
            Lead::Jump => JUMP_LEN * (1 + self.hosted),
            Lead::Relay(_) | Lead::HostedRelay(_) => SHORT_JUMP_LEN,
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
            .chain(self.runs.iter().take(2))
            .any(|run| run.addresses.contains(&address))
    }

    fn is_spare(&self, mut addresses: Range<u64>) -> bool {
        addresses.all(|address| self.marks.spare.has(address))
    }

    /// The instructions from `start` on that hold `point` and `len` bytes, with any padding after them.
    fn extend(&mut self, start: u64, point: u64, len: u64) -> Option<Run> {
        let mut run = Run {
            addresses: start..start,
            lead: Lead::Jump,
            hosted: 0,
            hosts_entry: false,
            has_inner_start: false,
        };
        while run.addresses.end <= point || run.addresses.end < start + len {
            let address = run.addresses.end;
            if address > start {
                if self.marks.targets.has(address) || self.points.has_unknown_targets {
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
        // Counting does without such a run's host, and so could not have a loop's jump in it.
        if matches!(self.runs[index].lead, Lead::HostedRelay(_)) {
            return None;
        }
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

    /// The run from `start` with room for one more relay: an earlier one with its index, or a new one.
    fn host_at(&mut self, start: u64) -> Option<(Option<usize>, Run)> {
        if !self.marks.starts.has(start)
            || !self.points.code.iter().any(|part| part.contains(&start))
        {
            return None;
        }
        let nearby = (0..self.runs.len()).rev().take(32).chain(0..self.runs.len().min(2));
        let index = nearby.clone().find(|&index| self.runs[index].addresses.start == start);
        let (hosted, hosts_entry, point) = match index.map(|index| &self.runs[index]) {
            Some(run) if run.lead != Lead::Jump => return None,
            Some(run) => (run.hosted + 1, run.hosts_entry, run.addresses.end - 1),
            None => (1, false, start),
        };
        let host =
            Run { hosted, hosts_entry, ..self.extend(start, point, JUMP_LEN * (1 + hosted))? };
        let mut others =
            nearby.filter(|&other| Some(other) != index).map(|other| &self.runs[other].addresses);
        let is_apart = others.all(|other| other.end <= start || host.addresses.end <= other.start);
        (is_apart && host.overwritten().end <= host.addresses.end).then_some((index, host))
    }

    /// Covers the entry or an exit by a short jump to a relay in another run.
    fn add_hosted(&mut self, point: u64) -> Option<()> {
        let is_entry = self.runs.is_empty();
        let mut guest = self.extend(point, point, SHORT_JUMP_LEN);
        if guest.is_none() {
            let start = self.marks.before(point).filter(|&start| self.is_free(start))?;
            guest = self.extend(start, point, SHORT_JUMP_LEN);
        }
        let guest = guest?;
        let Range { start, end } = guest.addresses;
        let (earliest, latest) =
            (start.saturating_add_signed(*SHORT_REACH.start()), start + *SHORT_REACH.end() as u64);
        let room = if is_entry { end..latest - JUMP_LEN } else { earliest..start };
        // From the top down, since the code just before a return runs only on the way out.
        let fits = |(_, host): &(_, Run)| is_entry || host.addresses.end <= start;
        let (index, mut host) = room.rev().find_map(|start| self.host_at(start).filter(fits))?;
        let guest = Run { lead: Lead::HostedRelay(host.overwritten().end - JUMP_LEN), ..guest };
        host.hosts_entry |= is_entry;
        // So that no other run grows into it.
        self.marks.targets.add(host.addresses.start);
        match index {
            Some(index) => self.runs[index] = host,
            None => self.runs.push(host),
        }
        self.add(guest);
        if is_entry {
            self.runs.reverse();
        }
        Some(())
    }

    fn first_call(&mut self) -> Option<Run> {
        let Points { entry, others, has_unknown_targets, .. } = self.points;
        let call = step::first_call(self.code, *entry)?;
        // Each entry must come to the call once, and nothing else to it.
        let has_other_way =
            (entry + 1..=call.addresses.start).any(|address| self.marks.targets.has(address));
        let has_loop = others.iter().any(|&(_, role)| role == Role::Repeat);
        let run = Run {
            addresses: call.addresses,
            lead: Lead::Call(call.frame_len),
            hosted: 0,
            hosts_entry: false,
            has_inner_start: false,
        };
        (!has_other_way && !has_loop && !has_unknown_targets).then_some(run)
    }

    /// `role` is none for the entry.
    fn cover(&mut self, point: u64, role: Option<Role>) -> Option<()> {
        if !self.is_free(point) || self.lengthen_if_near(point) {
            return Some(());
        }
        let mut run = self.best(point, JUMP_LEN);
        if run.is_none() && role.is_none() {
            run = self.first_call();
        }
        if run.is_none() && self.lengthen(point).is_some() {
            return Some(());
        }
        if run.is_none() && self.may_relay {
            run = self.best(point, SHORT_JUMP_LEN);
        }
        if run.is_none() && self.may_relay && role != Some(Role::Repeat) {
            return self.add_hosted(point);
        }
        self.add(run?);
        Some(())
    }

    /// In a tiny function, one stub for all saves two jumps.
    fn lengthen_if_near(&mut self, point: u64) -> bool {
        self.runs.last().is_some_and(|last| last.addresses.end == point)
            && self.lengthen(point).is_some()
    }

    fn cover_all(&mut self) -> Result<(), Reason> {
        self.cover(self.points.entry, None).ok_or(Reason::NO_ROOM_AT_ENTRY)?;
        for &(address, role) in &self.points.others {
            self.cover(address, Some(role)).ok_or(match role {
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
        if points.has_unknown_targets {
            for addresses in &points.code {
                marks.spare.set(addresses.clone(), false);
            }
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
