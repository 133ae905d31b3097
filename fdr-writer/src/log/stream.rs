//! `stream` mode: each full slot is appended to the file before it is recycled.
//!
//! `fdr record` does the saving on another core. A thread that finds no saved slot saves its own, so
//! the program is slowed rather than a record dropped, even if `fdr record` is killed. A slot stays
//! in the ring until its copy is whole, so a kill in the middle of a save loses nothing.

use std::io::{self, IoSlice};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use fdr_core::block::BlockHeader;
use fdr_core::buffer::BufferHeader;
use fdr_core::slot;
use zerocopy::{FromZeros, IntoBytes};

use super::Log;
use super::ring::SAVED;
use super::seats::Seat;
use crate::sys::{mapping, sys};

/// The most slots in one write.
const BATCH: usize = 16;

#[repr(C)]
pub(super) struct Cursors {
    /// The bytes of the file that saves have claimed, from the start of the saved buffers.
    pub len: AtomicU64,
    /// The buffers that have been saved.
    pub buffers: AtomicU64,
    /// Saves that have claimed bytes and not filled them: under way, failed, or killed.
    pub unfinished: AtomicU64,
}

impl Log {
    /// Saves slots that the caller holds. Signal-safe.
    fn save<const N: usize>(&self, slots: &[u32]) -> io::Result<()> {
        let buffers = || slots.iter().filter_map(|&number| slot::buffers(self.slot(number)).next());
        let records = |words| {
            // SAFETY: the caller holds the slot, and its thread has done with it.
            unsafe { mapping::frozen(words) }.get(size_of::<BlockHeader>()..).unwrap_or_default()
        };
        let mut headers = <[BlockHeader; N]>::new_zeroed();
        for (sealed, (header, words)) in headers.iter_mut().zip(buffers()) {
            *sealed = header;
            sealed.seal(records(words));
        }
        let mut pieces = [[IoSlice::new(&[]); 2]; N];
        for (pair, (header, (_, words))) in pieces.iter_mut().zip(headers.iter().zip(buffers())) {
            *pair = [IoSlice::new(header.as_bytes()), IoSlice::new(records(words))];
        }

        let (file, cursors) = (self.backing.open()?, &self.control().stream);
        // These pair with the loads in `Log::close_in_place`, which follow the last writer's exit anyway.
        cursors.unfinished.fetch_add(1, SeqCst);
        let offset = cursors
            .len
            .fetch_add(headers.iter().map(|header| u64::from(header.len.get())).sum(), SeqCst);
        file.write_at(pieces.as_flattened_mut(), self.geometry.end() as u64 + offset)?;
        for time in slots.iter().filter_map(|&number| self.slot_times().get(number as usize)) {
            time.fetch_or(SAVED, Relaxed);
        }
        cursors.buffers.fetch_add(buffers().count() as u64, SeqCst);
        cursors.unfinished.fetch_sub(1, SeqCst);
        Ok(())
    }

    /// Saves slots. If that fails, their events are counted as lost when they are recycled.
    fn save_or_say<const N: usize>(&self, slots: &[u32]) {
        if let Err(error) = self.save::<N>(slots) {
            // Unlike the error itself, its kind displays without allocating.
            self.notice(format_args!(
                "cannot write the stream, so events are lost: {}",
                error.kind()
            ));
        }
    }

    /// Gives up the seat's slot and finds one whose records are saved. Signal-safe.
    pub(super) fn next_stream_slot(&self, seat: &Seat) -> Option<u32> {
        let (released, pending) = (self.released()?, self.pending()?);
        for _ in 0..20 {
            if let Ok(slot) = released.acquire() {
                self.release_slot(seat);
                return Some(slot);
            }
            if let Some(slot) = self.give_up_slot(seat).or_else(|| pending.acquire().ok()) {
                self.save_or_say::<1>(&[slot]);
                return Some(slot);
            }
            if self.seated_threads() as usize > self.geometry.slot_count {
                break;
            }
            // The slots that no thread holds are being saved, and will be back soon.
            sys::sleep(Duration::from_millis(5));
        }
        None
    }

    /// Saves some full slots and frees them for recycling. Says whether there were any.
    pub fn drain(&self) -> bool {
        let (Some(released), Some(pending)) = (self.released(), self.pending()) else {
            return false;
        };
        let most = (self.geometry.slot_count / 8).clamp(1, BATCH);
        let slots: Vec<u32> = std::iter::from_fn(|| pending.acquire().ok()).take(most).collect();
        if !slots.is_empty() {
            self.save_or_say::<BATCH>(&slots);
            slots.iter().for_each(|&slot| released.release(slot));
        }
        !slots.is_empty()
    }

    /// Saves every slot that is not saved. No process may be recording.
    pub(super) fn save_the_rest(&self) -> io::Result<()> {
        let unsaved = |(_, time): &(u32, &AtomicU64)| (1..SAVED).contains(&time.load(Relaxed));
        let slots: Vec<u32> =
            (0..).zip(self.slot_times()).filter(unsaved).map(|(slot, _)| slot).collect();
        slots.chunks(BATCH).try_for_each(|slots| self.save::<BATCH>(slots))
    }

    /// Gives each sound saved buffer to `visit`, with its header and its bytes.
    pub(super) fn read_saved(
        &self,
        mut visit: impl FnMut(&BufferHeader, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        use std::os::unix::fs::FileExt;
        use zerocopy::FromBytes;

        let mut offset = self.geometry.end() as u64;
        let end = offset + self.control().stream.len.load(SeqCst);
        if offset == end {
            return Ok(());
        }
        let file = self.backing.open()?.into_file();
        let end = end.min(file.metadata()?.len());
        let mut chunk = vec![0; 4 * self.geometry.slot_size.max(256 << 10)];
        while offset < end {
            let len = chunk.len().min((end - offset) as usize);
            file.read_exact_at(&mut chunk[..len], offset)?;
            // A buffer that starts in the last stretch may be cut; the next chunk has it whole.
            let stop = if offset + len as u64 == end { len } else { len - self.geometry.slot_size };
            let mut at = 0;
            while at < stop {
                let sound =
                    BufferHeader::ref_from_prefix(&chunk[at..len]).ok().and_then(|(header, _)| {
                        let bytes = chunk[at..len]
                            .get(..header.block.len.get() as usize)
                            .filter(|_| header.block.is_plausible())?;
                        header
                            .block
                            .verifies(&bytes[size_of::<BlockHeader>()..])
                            .then_some((header, bytes))
                    });
                // What is not sound is a save that has not finished, whose buffer is in the ring.
                at += sound
                    .map_or(Ok(8), |(header, bytes)| visit(header, bytes).map(|()| bytes.len()))?;
            }
            offset += at as u64;
        }
        Ok(())
    }
}
