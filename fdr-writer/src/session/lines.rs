//! An object's line counters, which lie on pages of the log for as long as a session is bound.
//!
//! The compiled code knows nothing of this: the log is mapped over the pages that the linker has given the counters.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use fdr_core::block::BlockKind;
use fdr_core::lines::{END_MARK, Function, Lines};

use crate::arch::PAGE;
use crate::log::Log;
use crate::log::lines::{CountsBlock, Taken};
use crate::sys::identity::Owner;
use crate::sys::mapping;

/// Whether the process is a forked child. The host's lock orders it.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// What takes the place of [`END_MARK`] once the counters are known, which tells this load of a file from the next.
const KNOWN_MARK: u64 = !END_MARK;

/// What a forked child has behind it. LLVM derives some counts from a function's entries, of which the child has none
/// for the calls that it goes on with, so a reader needs these to tell which of their lines ran.
struct History {
    /// With the counts of the process's block, this makes those of the process and its ancestors. It wraps.
    offset: Vec<u64>,
    /// Those, when it last began to fork.
    at_fork: Vec<u64>,
}

impl History {
    /// The process goes on in `block`, after `at_fork`.
    fn continue_in(&mut self, block: CountsBlock<'_>) {
        for ((offset, earlier), count) in
            self.offset.iter_mut().zip(&self.at_fork).zip(block.counts)
        {
            *offset = earlier.wrapping_sub(count.load(Relaxed));
        }
    }
}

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
    /// The part of the counts that earlier recordings have got.
    recorded: Vec<u64>,
    /// For LLVM's, while they are bound.
    history: Option<History>,
}

impl LineCounters {
    /// Those of the object at `path`, which `front` and `rest` describe as a Lines block does.
    ///
    /// # Safety
    ///
    /// The counters must begin a page at `start`, and have their last page to themselves. The next page must
    /// begin with [`END_MARK`], and be writable.
    pub unsafe fn new(path: PathBuf, start: usize, front: Lines, rest: Vec<u8>) -> LineCounters {
        let len = (8 * front.counters.get() as usize).next_multiple_of(PAGE);
        // SAFETY: the caller's promise. The program never looks at it.
        unsafe {
            std::ptr::with_exposed_provenance_mut::<u64>(start + len).write_volatile(KNOWN_MARK)
        };
        LineCounters {
            path,
            pages: start..start + len,
            front,
            rest,
            held: None,
            was_offered: false,
            has_earlier_counts: false,
            recorded: Vec::new(),
            history: None,
        }
    }

    /// Whether the object is still there, and has not been loaded anew. The host may learn late of either.
    pub(super) fn is_loaded(&self) -> bool {
        let mark = std::ptr::with_exposed_provenance::<u64>(self.pages.end);
        // SAFETY: the kernel has just found the page, and the loader is kept from unmapping one.
        mapping::try_store(self.pages.end).is_ok() && unsafe { mark.read_volatile() } == KNOWN_MARK
    }

    /// Moves the counters into a log that is new to them, with what they have counted so far.
    pub(super) fn bind(&mut self, log: &'static Log) {
        if std::mem::replace(&mut self.was_offered, true) || !self.is_loaded() {
            return;
        }
        // What a child has from its parent may reach the same report by the parent's recording.
        let carries_over = !IS_FORKED.load(Relaxed);
        let zeros = || vec![0; self.front.counters.get() as usize];
        self.history = (self.front.compiler == Lines::LLVM)
            .then(|| History { offset: zeros(), at_fork: zeros() });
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
        if let Some(history) = &mut self.history {
            history.continue_in(block);
        }
        // A thread that is in the middle of an increment stores a whole count on the new pages. So these get whole
        // counts too, and the baseline takes away what has been recorded.
        if carries_over && !self.recorded.is_empty() {
            log.lines().add(BlockKind::LINE_BASELINE, &self.front, &self.recorded)?;
        }
        self.has_earlier_counts = carries_over && self.add_to(block);
        // SAFETY: the pages hold nothing but counters, as `new` was promised, and the block has as many.
        unsafe { mapping::mirror(block.counts.as_ptr().addr(), self.pages.clone()) }?;
        self.held = Some(Held { log, block, by: me, is_finished: false });
        Ok(())
    }

    /// The counters as the compiled code has them. The object must be loaded.
    fn counts(&self) -> &[AtomicU64] {
        let start = std::ptr::with_exposed_provenance::<AtomicU64>(self.pages.start);
        // SAFETY: the caller's promise, and `new` was promised as many.
        unsafe { std::slice::from_raw_parts(start, self.front.counters.get() as usize) }
    }

    /// Says whether there was anything that no recording has got.
    fn add_to(&self, block: CountsBlock<'_>) -> bool {
        let mut has_added = false;
        // Counts order nothing. Most are zero, and leave their page of the log untouched.
        for (index, (sum, count)) in block.counts.iter().zip(self.counts()).enumerate() {
            if let count @ 1.. = count.load(Relaxed) {
                sum.fetch_add(count, Relaxed);
                has_added |= self.recorded.get(index).is_none_or(|&recorded| count > recorded);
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

    /// Notes what a child would have behind it.
    pub(super) fn before_fork(&mut self) {
        let (Some(held), Some(History { offset, at_fork })) = (&self.held, &mut self.history)
        else {
            return;
        };
        for ((sum, offset), count) in at_fork.iter_mut().zip(offset).zip(held.block.counts) {
            *sum = offset.wrapping_add(count.load(Relaxed));
        }
    }

    /// Gives a forked child a block of its own.
    pub(super) fn leave_the_parents_block(&mut self) {
        let Some(Held { log, block: parents, .. }) = self.held else { return };
        let history = self.history.as_ref().map(|history| &history.at_fork);
        if history.is_some_and(|counts| {
            log.lines().add(BlockKind::LINE_FORKS, &self.front, counts).is_err()
        }) {
            parents.unsettle();
        }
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
        if let Some(Held { block, .. }) = self.held
            && self.is_loaded()
        {
            // SAFETY: the pages hold nothing but counters. If this fails, the log's pages stay, which is as safe.
            let _ = unsafe { mapping::replace_with_copy(self.pages.clone(), block.counts) };
            self.note_recorded(block);
        }
        self.history = None;
        self.finish();
        self.held = None;
        self.was_offered = false;
    }

    /// Takes all of `block` as recorded, with what threads have added since it was copied.
    fn note_recorded(&mut self, block: CountsBlock<'_>) {
        self.recorded.clear();
        // Only a program at its exit is likely to lack the memory, and that has no later recording.
        if self.recorded.try_reserve_exact(block.counts.len()).is_ok() {
            self.recorded.extend(block.counts.iter().map(|count| count.load(Relaxed)));
        }
        for (count, &recorded) in self.counts().iter().zip(&self.recorded) {
            count.fetch_max(recorded, Relaxed);
        }
    }
}
