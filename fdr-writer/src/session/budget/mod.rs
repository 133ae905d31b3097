//! The overhead budget: *sheds* functions, which turns them off, until recording costs what it may, and gives them
//! back when they may have cooled.
//!
//! Each buffer that fills is [scanned](scan) into the [ledger] and charged to the [account]. When that is
//! overdrawn, the [choice] sheds what tells least for its cost. A *review*, a few times a second and after a slow
//! call, gives functions back. One that is still hot goes again, and then waits for longer.
//!
//! All of this runs on a recording thread with signals blocked, and is signal-safe. It is in integers, since the
//! program may have floating-point traps on.

mod account;
mod choice;
mod ledger;
mod scan;
#[cfg(test)]
mod tests;
mod turn;
mod workload;

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use fdr_core::record::Records;
use fdr_core::{FunctionId, Nanos, Ticks};
use zerocopy::FromBytes;

use self::account::Account;
pub use self::choice::Leave;
use self::ledger::{Ledger, Standing};
use self::scan::{OpenCalls, Scanner};
use self::turn::Turns;
use self::workload::Workload;
use crate::sys::clock::Clock;

/// The least time between two reviews, and between two looks at a slow call.
const REVIEW_PERIOD: Nanos = Nanos(200_000_000);
const BLAME_PERIOD: Nanos = Nanos(20_000_000);

/// Threads whose numbers differ by a multiple of this share their open calls' place.
const THREADS: usize = 256;

#[derive(FromBytes)]
#[repr(C)]
struct Books {
    ledger: Ledger,
    open: [OpenCalls; THREADS],
    workload: Workload,
}

/// One of a thread's buffers.
pub struct Buffer<'a> {
    pub records: Records<'a>,
    pub pid: u32,
    /// The thread's number, and the buffer's sequence number.
    pub place: [u32; 2],
}

/// What a full buffer has taken.
#[derive(Clone, Copy)]
pub struct Usage {
    pub words: u64,
    /// Its events that went by Rust.
    pub slow_events: u64,
    /// The thread's CPU time meanwhile.
    pub spent: Nanos,
}

/// The functions of the process, as the budget sees and changes them.
pub trait Switchboard {
    fn leave(&self, function: FunctionId) -> Leave;
    /// Sets a function to off. Zeros among its `callers` mean nothing.
    fn shed(&mut self, function: FunctionId, callers: [u32; 4]);
    /// Sets a function that is still shed to on. Gives false if that has to wait.
    fn give_back(&mut self, function: FunctionId) -> bool;
    /// Carries out the settings, and tells `stays_off` of each function that could not be given back.
    fn apply(&mut self, stays_off: &mut dyn FnMut(FunctionId));
}

/// The atomics are estimates, and order nothing.
pub struct Budget {
    account: Account,
    scanner: Scanner,
    books: Turns<Books>,
    has_shed: AtomicBool,
    /// From then on, shedding is paid for from the fund.
    has_given_back: AtomicBool,
    next_review: AtomicU64,
    next_blame: AtomicU64,
}

/// Says whether `next` has come, to one caller, and sets it a period later.
fn has_come(next: &AtomicU64, now: Nanos, period: Nanos) -> bool {
    let later = |next| (now.0 >= next).then_some(now.0.saturating_add(period.0));
    next.fetch_update(Relaxed, Relaxed, later).is_ok()
}

impl Budget {
    /// `period` is that of a coarse clock, or zero.
    pub fn new(fraction: f64, clock: Clock, period: Ticks, is_folded: bool) -> io::Result<Budget> {
        Ok(Budget {
            account: Account::new(fraction, clock, is_folded),
            scanner: Scanner::new(clock.rate, period),
            books: Turns::new()?,
            has_shed: AtomicBool::new(false),
            has_given_back: AtomicBool::new(false),
            next_review: AtomicU64::new(0),
            next_blame: AtomicU64::new(0),
        })
    }

    /// Says that a function has a trigger.
    pub fn watch(&self, function: FunctionId) {
        self.scanner.watch(function);
    }

    /// Says that a function is a span.
    pub fn note_span(&self, function: FunctionId) {
        self.scanner.note_span(function);
    }

    /// Charges a full buffer. Says whether to [shed](Self::shed).
    pub fn charge(&self, buffer: Buffer<'_>, usage: Usage) -> bool {
        let charge = |watched_events| {
            let surcharge = self.account.surcharge(watched_events, usage.slow_events);
            (self.account.charge(usage.words, surcharge, usage.spent), surcharge)
        };
        let with_scan = self.books.try_with(buffer.pid, |books| {
            let open = &mut books.open[buffer.place[0] as usize % THREADS];
            open.turn_to(buffer.place);
            let scanned = self.scanner.scan(buffer.records, open, &mut books.ledger, true);
            books.workload.add(&scanned.mix);
            let (charge, surcharge) = charge(scanned.watched_events);
            books.ledger.settle(charge.earned, charge.cost, surcharge);
            charge
        });
        with_scan.unwrap_or_else(|| charge(0).0).is_overdrawn
    }

    /// Turns off enough of what has overdrawn the account.
    pub fn shed(&self, pid: u32, now: Nanos, switchboard: &mut impl Switchboard) {
        self.books.try_with(pid, |Books { ledger, workload, .. }| {
            let [allowed, surcharged] = [ledger.earned, ledger.surcharge]
                .map(|nanos| self.account.events_for(Nanos(nanos)));
            let kept = choice::drop_unsheddable(ledger, |function| switchboard.leave(function));
            // What must stay on is paid for first, but cannot make every other function go.
            let allowed = allowed.saturating_sub(kept + surcharged).max(allowed / 4);
            let mut count = 0;
            choice::choose(ledger, allowed, now, |standing| {
                switchboard.shed(FunctionId(standing.function), standing.callers);
                count += 1;
            });
            let debt = self.account.start_afresh();
            if count > 0 {
                switchboard.apply(&mut |_| {});
                workload.note_switch();
                self.has_shed.store(true, Relaxed);
                self.pay_for_switching(debt);
            }
        });
    }

    /// Charges the fund with CPU time that was spent on a switch, or on the events that have led to one.
    pub fn pay_for_switching(&self, cost: Nanos) {
        if self.has_given_back.load(Relaxed) {
            self.account.pay_from_fund(cost);
        }
    }

    /// Whether the caller is to [review](Self::review) now.
    #[inline]
    pub fn is_review_due(&self, now: Nanos) -> bool {
        self.has_shed.load(Relaxed) && has_come(&self.next_review, now, REVIEW_PERIOD)
    }

    /// Whether the caller is to [look at](Self::blame) a slow call that has just ended.
    pub fn is_blame_due(&self, now: Nanos) -> bool {
        self.has_shed.load(Relaxed) && has_come(&self.next_blame, now, BLAME_PERIOD)
    }

    /// Makes suspects of what is shed under the self time of a slow call, which has just ended in `buffer`.
    pub fn blame(&self, buffer: Buffer<'_>, length: Ticks) {
        /// A function with less of the call's time is not to blame.
        const PART: u64 = 10;
        self.books.try_with(buffer.pid, |books| {
            // The buffer is scanned again when it is full.
            let mut open = books.open[buffer.place[0] as usize % THREADS].clone();
            open.turn_to(buffer.place);
            self.scanner.scan(buffer.records, &mut open, &mut books.ledger, false);
            let culprits = open
                .culprits
                .map(|one| if one.ticks >= length.0 / PART { one.function as u32 } else { 0 });
            choice::suspect_callees(&mut books.ledger, &culprits);
        });
    }

    /// Takes in the process's `cpu_time`, and says whether there is anything to [give back](Self::give_back).
    pub fn review(&self, pid: u32, now: Nanos, cpu_time: Nanos) -> bool {
        self.account.fill_fund(cpu_time);
        let has_due = self.books.try_with(pid, |Books { ledger, workload, .. }| {
            workload.look(now, cpu_time);
            choice::has_due(ledger, now, workload.changed_at, self.account.has_fund())
        });
        has_due == Some(true)
    }

    /// Turns on what has waited for long enough, as far as the fund allows.
    pub fn give_back(&self, pid: u32, now: Nanos, switchboard: &mut impl Switchboard) {
        self.books.try_with(pid, |Books { ledger, workload, .. }| {
            let has_fund = self.account.has_fund();
            let mut count = 0;
            choice::give_back(ledger, now, workload.changed_at, |standing| {
                let is_suspect = standing.has(Standing::SUSPECT);
                let is_taken = (has_fund || is_suspect)
                    && switchboard.give_back(FunctionId(standing.function));
                count += usize::from(is_taken);

                is_taken
            });
            if count > 0 {
                self.has_given_back.store(true, Relaxed);
                switchboard.apply(&mut |function| choice::keep_shed(ledger, function));
                workload.note_switch();
            }
        });
    }
}
