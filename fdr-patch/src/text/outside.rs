//! The pause of an agent, which its tracer makes from outside the process. That one has the right to, where the
//! process may lack it, and measures the pause.
//!
//! The kernel lets the threads go if the tracer is killed. So each stands in a pen while the code changes.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use fdr_core::attach::{ASKING, Place, Question};
use fdr_writer::interface::system::mapping::{self, Mapping};
use fdr_writer::interface::system::{PAGE, pid, raw, thread_is_gone, tid, wait};
use rustix::mm::MprotectFlags;

use super::landing::Landing;
use super::tasks;
use crate::arch::pen;

/// The room for each thread's places, and that for signal frames and new threads besides.
const PLACES_PER_THREAD: usize = 8;
const SPARE_PLACES: usize = 1024;
const NAP: Duration = Duration::from_millis(5);
const MOST_NAPS: u32 = 2000;

/// The id of the agent while it carries out an order, or zero. A forked child may find its parent's.
static AGENT: AtomicU32 = AtomicU32::new(0);
/// The host's lock, under which the recording begins, publishes it.
static MAY_TRACE: AtomicBool = AtomicBool::new(true);

/// Runs `work` with the calling thread's pauses made by its tracer. It waits for an agent whose tracer has
/// died, and gives nothing if that takes too long.
pub fn as_agent<T>(work: impl FnOnce() -> T) -> Option<T> {
    let take = |other| (other == 0 || thread_is_gone(pid(), other)).then(tid);
    let mut naps = 0..MOST_NAPS;
    // Pairs with the store below.
    while AGENT.fetch_update(Acquire, Relaxed, take).is_err() {
        naps.next()?;
        wait::sleep(NAP);
    }
    let result = work();
    // Pairs with the exchange above.
    AGENT.store(0, Release);
    Some(result)
}

/// Signal-safe.
pub fn is_agent() -> bool {
    // Only the agent finds its own id, so this orders nothing.
    let agent = AGENT.load(Relaxed);
    agent != 0 && agent == tid()
}

/// Says whether the process survives the system calls of a pause of its own.
pub fn set_may_trace(may_trace: bool) {
    MAY_TRACE.store(may_trace, Relaxed);
}

pub fn may_trace() -> bool {
    MAY_TRACE.load(Relaxed)
}

/// Puts a question to the tracer. Says whether that has granted it.
fn ask(question: &mut Question) -> bool {
    question.is_granted = 0;
    // SAFETY: the call takes no arguments, and the tracer writes only the question and its places.
    let _ = unsafe { raw(libc::SYS_getpid, [ASKING as usize, &raw mut *question as usize]) };
    question.is_granted != 0
}

/// Places, each with a pen.
struct Pens {
    memory: Mapping,
    places: *mut Place,
    room: usize,
}

impl Pens {
    fn new() -> io::Result<Pens> {
        let room = PLACES_PER_THREAD * tasks::count()? + SPARE_PLACES;
        let code_len = (room * pen::LEN).next_multiple_of(PAGE);
        let memory = Mapping::private(code_len + room * size_of::<Place>())?;
        let code = memory.addresses().start;
        let places = (code + code_len) as *mut Place;
        for index in 0..room {
            let address = code + index * pen::LEN;
            let pen = (address + pen::START) as u64;
            // SAFETY: the mapping is ours, and has room for this many of both.
            unsafe {
                let place = places.add(index);
                place.write(Place { pen, way_out: pen, ..Place::default() });
                let bytes = pen::encode(address, &raw const (*place).way_out as usize);
                (address as *mut [u8; pen::LEN]).write(bytes);
            }
        }
        // SAFETY: nothing writes to the pens any more.
        unsafe {
            mapping::protect(code..code + code_len, MprotectFlags::READ | MprotectFlags::EXEC)
        }?;
        Ok(Pens { memory, places, room })
    }
}

/// Runs `change` on the places of all other threads while those stand still, each moved as `landing` says.
/// After an error it has not run. It should make no system call, since the tracer stops at each.
pub fn while_still(landing: Landing<'_>, change: &mut dyn FnMut(&[Place])) -> io::Result<()> {
    let Pens { memory, places, room } = Pens::new()?;
    let mut question = Question {
        kind: Question::STOP,
        places: places as u64,
        room: room as u64,
        ..Question::default()
    };
    let is_still = ask(&mut question);
    // SAFETY: there are this many. Threads only read them, and the tracer writes only during a question.
    let places =
        unsafe { std::slice::from_raw_parts_mut(places, room.min(question.count as usize)) };
    if is_still {
        for place in places.iter_mut() {
            let Some(instead) = landing(place.next_instruction as usize) else { continue };
            place.next_instruction = instead as u64;
            if place.field != 0 {
                // SAFETY: the tracer has just read the word, on a stack whose thread stands still.
                unsafe { (place.field as *mut usize).write_volatile(instead) };
            }
        }
        change(places);
    }
    for place in places.iter_mut() {
        // SAFETY: the field is aligned. A thread that spins in its pen sees the one store whole.
        unsafe { (&raw mut place.way_out).write_volatile(place.next_instruction) };
    }
    question.kind = Question::GO_ON;
    if !places.is_empty() && !ask(&mut question) {
        // A thread may be in its pen for as long as its system call takes.
        memory.leak();
    }
    if is_still { Ok(()) } else { Err(io::ErrorKind::TimedOut.into()) }
}
