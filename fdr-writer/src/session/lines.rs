//! An object's line counters, which lie on pages of the log for as long as a session is bound.
//!
//! The compiled code knows nothing of this: the log is mapped over the pages that the linker has given the counters.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use fdr_core::lines::{END_MARK, Function, Lines};

use crate::arch::PAGE;
use crate::log::Log;
use crate::log::lines::{CountsBlock, Taken};
use crate::sys::identity::Owner;
use crate::sys::mapping;

/// Whether the process is a forked child. The host's lock orders it.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// The block that a process counts in.
struct Held {
    log: &'static Log,
    block: CountsBlock<'static>,
    /// In a forked child, this may still be the parent.
    by: Owner,
    is_finished: bool,
}

/// The counters that one compiler has put into a loaded object.
pub struct LineCounters {
    path: PathBuf,
    pages: Range<usize>,
    /// Its Lines block.
    front: Lines,
    rest: Vec<u8>,
    held: Option<Held>,
    was_offered: bool,
    /// Whether the log has got counts from before its recording.
    has_earlier_counts: bool,
}

impl LineCounters {
    /// Those of the object at `path`, which `front` and `rest` describe as a Lines block does.
    ///
    /// # Safety
    ///
    /// The counters must begin a page at `start`, and have their last page to themselves. The next page must
    /// begin with [`END_MARK`].
    pub unsafe fn new(path: PathBuf, start: usize, front: Lines, rest: Vec<u8>) -> LineCounters {
        let len = (8 * front.counters.get() as usize).next_multiple_of(PAGE);
        LineCounters {
            path,
            pages: start..start + len,
            front,
            rest,
            held: None,
            was_offered: false,
            has_earlier_counts: false,
        }
    }

    /// Whether the object is still there. The host may learn late that it has been unloaded.
    fn is_loaded(&self) -> bool {
        let mark = std::ptr::with_exposed_provenance::<u64>(self.pages.end);
        // SAFETY: the kernel has just found the page, and the loader is kept from unmapping one.
        mapping::try_store(self.pages.end).is_ok() && unsafe { mark.read_volatile() } == END_MARK
    }

    /// Moves the counters into a log that is new to them, with what they have counted so far.
    pub(super) fn bind(&mut self, log: &'static Log) {
        if std::mem::replace(&mut self.was_offered, true) || !self.is_loaded() {
            return;
        }
        // What a child has from its parent may reach the same report by the parent's recording.
        let carries_over = !IS_FORKED.load(Relaxed);
        let described = log.lines().describe(&self.front, &self.rest);
        if let Err(error) = described.and_then(|()| self.move_to_new_block(log, carries_over)) {
            log.notices()
                .add(format_args!("the lines of {} are not counted: {error}", self.path.display()));
        }
    }

    fn move_to_new_block(&mut self, log: &'static Log, carries_over: bool) -> io::Result<()> {
        let me = Owner::this_process();
        let block = match log.lines().take(&self.front, me)? {
            Taken::Own(block) => block,
            Taken::Shared(block) => {
                log.notices().add(
                    "processes share line counters for lack of room, so counts may be too low",
                );
                block.unsettle();
                block
            }
        };
        self.has_earlier_counts = carries_over && self.add_to(block);
        // SAFETY: the pages hold nothing but counters, as `new` was promised, and the block has as many.
        unsafe { mapping::mirror(block.counts.as_ptr().addr(), self.pages.clone()) }?;
        self.held = Some(Held { log, block, by: me, is_finished: false });
        Ok(())
    }

    /// Says whether there was anything to add.
    fn add_to(&self, block: CountsBlock<'_>) -> bool {
        let mut has_added = false;
        let start = std::ptr::with_exposed_provenance::<AtomicU64>(self.pages.start);
        // SAFETY: the object is loaded, and has as many counters as its block.
        let counts = unsafe { std::slice::from_raw_parts(start, block.counts.len()) };
        // Counts order nothing. Most are zero, and leave their page of the log untouched.
        for (sum, count) in block.counts.iter().zip(counts) {
            if let count @ 1.. = count.load(Relaxed) {
                sum.fetch_add(count, Relaxed);
                has_added = true;
            }
        }
        has_added
    }

    /// For how many functions the log gets the calls of the recording's time.
    pub(super) fn counted_functions(&self) -> usize {
        let functions = self.front.functions.len.get() as usize / size_of::<Function>();
        if self.held.is_some() && !self.has_earlier_counts { functions } else { 0 }
    }

    /// Says that the process is a forked child.
    pub fn note_fork() {
        IS_FORKED.store(true, Relaxed);
    }

    /// Gives a forked child a block of its own.
    pub(super) fn leave_the_parents_block(&mut self) {
        let Some(Held { log, block: parents, .. }) = self.held else { return };
        if !self.is_loaded() || self.move_to_new_block(log, false).is_err() {
            // Both count there, and may lose counts as threads do.
            parents.unsettle();
        }
    }

    /// Says that the process has no more use for its block, though a last destructor may still count there.
    pub(super) fn finish(&mut self) {
        if let Some(held) = &mut self.held
            && held.by.pid() == crate::sys::pid()
            && !std::mem::replace(&mut held.is_finished, true)
        {
            held.block.finish();
            held.block.release(held.by);
        }
    }

    /// Gives the object private counters again, and so lets go of the log's file.
    pub(super) fn unbind(&mut self) {
        if self.held.is_some() && self.is_loaded() {
            // SAFETY: the pages hold nothing but counters. If this fails, the log's pages stay, which is as safe.
            let _ = unsafe { mapping::zero(self.pages.clone()) };
        }
        self.finish();
        self.held = None;
        self.was_offered = false;
    }
}
