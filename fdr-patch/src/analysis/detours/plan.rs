//! The detours of a file as plain data, which needs no decoder to carry out.

use std::ops::Range;

use fdr_core::Reason;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::functions::{self, Points, Role};
use super::runs::{Lead, Run};
use crate::arch::code::Code;
use crate::arch::detour::Stubs;
use crate::arch::step;
use crate::arch::{JUMP_LEN, LONGEST_SITE};

/// Addresses here have 32 bits, and a jump reaches half as far.
pub const LAST_ADDRESS: u64 = i32::MAX as u64;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Function {
    pub address: u32,
    /// Why it is left alone, or zero.
    reason: u32,
    /// The indices of its first site and its first probe, and of those after its last.
    sites: [u32; 2],
    probes: [u32; 2],
}

impl Function {
    pub fn reason(&self) -> Option<Reason> {
        (self.reason != 0).then_some(Reason(self.reason as u8))
    }

    /// Its entry's is the first.
    pub fn sites(&self) -> Range<usize> {
        self.sites[0] as usize..self.sites[1] as usize
    }

    pub fn probes(&self) -> Range<usize> {
        self.probes[0] as usize..self.probes[1] as usize
    }
}

/// The place of one jump to a stub.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Site {
    pub address: u32,
    /// The offset of its stub.
    pub stub: u32,
    /// The address of its relay, or zero.
    pub relay: u32,
    original: [u8; LONGEST_SITE],
    len: u8,
    flags: u8,
}

impl Site {
    /// A thread may stand at an instruction inside the bytes that the jump overwrites.
    pub const HAS_INNER_START: u8 = 1;
    /// It goes in and out only while no other thread runs: other cores might see half of it, or it is a
    /// hosted relay, at which a thread may stand, or its host.
    pub const NEEDS_STILLNESS: u8 = 2;
    /// Its stub records only exits, so counting does without it.
    pub const IS_ONLY_FOR_EXITS: u8 = 4;
    /// Its relay is another site.
    pub const HAS_HOSTED_RELAY: u8 = 16;
    /// It is a call, which gets the stub as its target.
    pub const IS_CALL: u8 = 8;

    fn new(code: &Code<'_>, addresses: Range<u64>, stub: u32) -> Site {
        Site {
            address: addresses.start as u32,
            stub,
            relay: 0,
            original: fdr_core::nul_padded(code.contents.from(addresses.start)),
            len: (addresses.end - addresses.start) as u8,
            flags: 0,
        }
    }

    pub fn has_any(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    /// The bytes that the jump overwrites.
    pub fn original(&self) -> &[u8] {
        self.original.get(..self.len.into()).unwrap_or_default()
    }
}

/// One address that stands for another.
pub type Pair = [u32; 2];

#[derive(Default)]
pub struct Plan {
    /// In order of address.
    pub functions: Vec<Function>,
    pub sites: Vec<Site>,
    pub stubs: Stubs,
    /// Each inner start, in order, with the offset among the stubs at which a thread can go on instead.
    pub inner_starts: Vec<Pair>,
    /// Each relay, in order, with the address of its site.
    pub relays: Vec<Pair>,
}

impl Plan {
    /// Encodes the stub of a run that is moved. `resume` is where in its stub the function goes on after its
    /// entry's probe. Says whether it records only exits.
    fn add_stub(
        &mut self,
        code: &mut Code<'_>,
        points: &Points,
        run: &Run,
        resume: &mut u32,
    ) -> Option<bool> {
        let mut address = run.addresses.start;
        let mut is_only_for_exits = address != points.entry;
        if address == points.entry {
            self.stubs.enter(points.entry, points.keeps_red_zone);
            *resume = self.stubs.offset();
        }
        let mut falls_through = true;
        while address < run.addresses.end {
            if address > run.addresses.start && address < run.overwritten().end {
                self.inner_starts.push([address as u32, self.stubs.offset()]);
            }
            let found = points.others.binary_search_by_key(&address, |&(point, _)| point);
            match found.map(|index| points.others[index].1) {
                Ok(Role::Exit) => self.stubs.leave(code, address)?,
                Ok(Role::Repeat) => {
                    is_only_for_exits = false;
                    self.stubs.repeat(code, address, *resume)?;
                }
                Err(_) => self.stubs.run(code, address)?,
            }
            let step = step::movable(code, address)?;
            falls_through = step.falls_through();
            address = step.end;
        }
        if falls_through {
            self.stubs.go_back(address);
        }
        Some(is_only_for_exits)
    }

    fn add_site(
        &mut self,
        code: &mut Code<'_>,
        points: &Points,
        run: &Run,
        resume: &mut u32,
    ) -> Option<()> {
        let overwritten = run.overwritten();
        let own_end = overwritten.end - JUMP_LEN * run.hosted;
        let mut site = Site::new(code, overwritten.start..own_end, self.stubs.offset());
        if let Lead::Call(frame_len) = run.lead {
            self.stubs.enter_at_call(code, overwritten.start, frame_len)?;
            site.flags |= Site::IS_CALL;
        } else if self.add_stub(code, points, run, resume)? && !run.hosts_entry {
            site.flags |= Site::IS_ONLY_FOR_EXITS;
        }
        if run.has_inner_start {
            site.flags |= Site::HAS_INNER_START;
        }
        if run.can_tear() || run.hosted > 0 {
            site.flags |= Site::NEEDS_STILLNESS;
        }
        if let Lead::Relay(relay) | Lead::HostedRelay(relay) = run.lead {
            site.relay = relay as u32;
            self.relays.push([site.relay, site.address]);
        }
        if let Lead::HostedRelay(relay) = run.lead {
            let flags = Site::NEEDS_STILLNESS | site.flags & Site::IS_ONLY_FOR_EXITS;
            self.sites.push(Site { flags, ..Site::new(code, relay..relay + JUMP_LEN, site.stub) });
            site.flags |= Site::HAS_HOSTED_RELAY;
        }
        self.sites.push(site);
        Some(())
    }

    fn add_sites(
        &mut self,
        code: &mut Code<'_>,
        points: &Points,
        runs: &[Run],
    ) -> Result<(), Reason> {
        let mut resume = 0;
        for run in runs {
            self.add_site(code, points, run, &mut resume).ok_or(Reason::DATA_IN_CODE)?;
        }
        Ok(())
    }
}

pub(super) fn lay_out(
    code: &mut Code<'_>,
    functions: &[functions::Function],
    runs: Vec<Result<Vec<Run>, Reason>>,
) -> Plan {
    let mut plan = Plan::default();
    for (function, runs) in functions.iter().zip(runs) {
        let (first_site, first_probe) = (plan.sites.len() as u32, plan.stubs.probes.len() as u32);
        let added = match (&function.points, runs) {
            (Ok(points), Ok(runs)) => plan.add_sites(code, points, &runs),
            (&Err(reason), _) | (_, Err(reason)) => Err(reason),
        };
        plan.functions.push(Function {
            address: function.address as u32,
            reason: added.err().map_or(0, |reason| reason.0.into()),
            sites: [first_site, plan.sites.len() as u32],
            probes: [first_probe, plan.stubs.probes.len() as u32],
        });
    }
    plan.inner_starts.sort_unstable();
    plan.relays.sort_unstable();
    plan
}
