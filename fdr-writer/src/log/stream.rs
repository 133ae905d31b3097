//! `stream` mode: each full slot is appended to the file before it is recycled.
//!
//! The supervisor does the saving on another core. A thread that finds no saved slot saves its own, so
//! the program is slowed rather than a record dropped, even if the supervisor is killed. A slot stays
//! in the ring until its copy is whole, so a kill in the middle of a save loses nothing.

use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use fdr_core::block::BlockHeader;
use fdr_core::buffer::BufferHeader;
use fdr_core::seats::Seat;
use fdr_core::slot;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::mapped::Mapped;
use super::notices::Notices;
use super::seats::Seats;
use super::slots::{SAVED, Slots};
use crate::append::shared;
use crate::sys::wait;

/// The most slots in one write.
const BATCH: usize = 16;

/// A log's saved buffers.
#[derive(Clone, Copy)]
pub struct Stream<'a>(pub(super) &'a Mapped);

/// What follows the block header in a buffer.
///
/// # Safety
///
/// The caller must hold its slot, and its thread must have done with it.
unsafe fn body(buffer: &[AtomicU64]) -> &[u8] {
    // SAFETY: the caller's promise.
    unsafe { shared::frozen(buffer) }.get(size_of::<BlockHeader>()..).unwrap_or_default()
}

/// The saved buffer that `bytes` start with, if it is whole.
fn sound_buffer(bytes: &[u8]) -> Option<(&BufferHeader, &[u8])> {
    let (header, _) = BufferHeader::ref_from_prefix(bytes).ok()?;
    let bytes = bytes.get(..header.block.len.get() as usize)?;
    let is_sound =
        header.block.is_plausible() && header.block.verifies(&bytes[size_of::<BlockHeader>()..]);
    is_sound.then_some((header, bytes))
}

impl Stream<'_> {
    /// Saves up to `N` slots that the caller holds. Signal-safe.
    fn save<const N: usize>(self, held: &[u32]) -> io::Result<()> {
        let slots = Slots(self.0);
        let buffers = || held.iter().filter_map(|&slot| slot::buffers(slots.words(slot)).next());
        let mut headers = <[BlockHeader; N]>::new_zeroed();
        let mut pieces = [[IoSlice::new(&[]); 2]; N];
        let (mut count, mut len) = (0, 0);
        for ((sealed, pair), (header, words)) in headers.iter_mut().zip(&mut pieces).zip(buffers())
        {
            // SAFETY: the caller holds the slot, which its thread has given up.
            let body = unsafe { body(words) };
            *sealed = header;
            sealed.seal(body);
            *pair = [IoSlice::new(sealed.as_bytes()), IoSlice::new(body)];
            count += 1;
            len += u64::from(header.len.get());
        }

        let file = self.0.backing.open()?;
        let cursors = &self.0.control().stream;
        // These pair with the loads in `copy::close_in_place`, which follow the last writer's exit anyway.
        cursors.unfinished.fetch_add(1, SeqCst);
        let offset =
            (self.0.geometry.end() as u64).saturating_add(cursors.len.fetch_add(len, SeqCst));
        let (mut written_until, mut end) = (offset, offset);
        let written = file.write_from(pieces.as_flattened_mut(), &mut written_until);
        // A write that fails may have saved the first of them, which must not count as lost too.
        for &slot in held {
            let header = slot::buffers(slots.words(slot)).next().map(|(header, _)| header);
            end = end.saturating_add(header.map_or(0, |header| header.len.get().into()));
            if end <= written_until
                && let Some(time) = slots.times().get(slot as usize)
            {
                time.fetch_or(SAVED, Relaxed);
            }
        }
        written?;
        cursors.buffers.fetch_add(count, SeqCst);
        cursors.unfinished.fetch_sub(1, SeqCst);
        Ok(())
    }

    /// Saves slots. If that fails, their events are counted as lost when they are recycled.
    fn save_or_say<const N: usize>(self, held: &[u32]) {
        if let Err(error) = self.save::<N>(held) {
            // Unlike the error itself, its kind displays without allocating.
            let why = error.kind();
            Notices(self.0).add(format_args!("cannot write the stream, so events are lost: {why}"));
        }
    }

    /// Gives up the seat's slot and finds one whose records are saved. Signal-safe.
    pub(super) fn next_slot(self, seat: &Seat) -> Option<u32> {
        let slots = Slots(self.0);
        let (released, pending) = (slots.released()?, slots.pending()?);
        for _ in 0..20 {
            if let Ok(slot) = released.acquire() {
                slots.release_from(seat);
                return Some(slot);
            }
            if let Some(slot) = slots.take_from(seat).or_else(|| pending.acquire().ok()) {
                self.save_or_say::<1>(&[slot]);
                return Some(slot);
            }
            if Seats(self.0).table().taken() > slots.count() {
                break;
            }
            // The slots that no thread holds are being saved, and will be back soon.
            wait::sleep(Duration::from_millis(5));
        }
        None
    }

    /// Saves some full slots and frees them for recycling. Says whether there were any.
    pub fn drain(self) -> bool {
        let slots = Slots(self.0);
        let (Some(released), Some(pending)) = (slots.released(), slots.pending()) else {
            return false;
        };
        let most = (slots.count() as usize / 8).clamp(1, BATCH);
        let held: Vec<u32> = std::iter::from_fn(|| pending.acquire().ok()).take(most).collect();
        if held.is_empty() {
            return false;
        }
        self.save_or_say::<BATCH>(&held);
        for slot in held {
            released.release(slot);
        }
        true
    }

    /// Saves every slot that is not saved. No process may be recording.
    pub(super) fn save_the_rest(self) -> io::Result<()> {
        let mut unsaved = Vec::new();
        for (slot, time) in (0..).zip(Slots(self.0).times()) {
            if (1..SAVED).contains(&time.load(Relaxed)) {
                unsaved.push(slot);
            }
        }
        for batch in unsaved.chunks(BATCH) {
            self.save::<BATCH>(batch)?;
        }
        Ok(())
    }

    /// Gives each sound saved buffer to `visit`, with its header and its bytes.
    pub(super) fn read_saved(
        self,
        mut visit: impl FnMut(&BufferHeader, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let slot_size = self.0.geometry.slot_size;
        // Pairs with the addition in `save`.
        let saved = self.0.control().stream.len.load(SeqCst);
        if saved == 0 {
            return Ok(());
        }
        let file = self.0.backing.open()?.into_file();
        let mut offset = self.0.geometry.end() as u64;
        let end = offset.saturating_add(saved).min(file.metadata()?.len());
        let mut chunk = vec![0; 4 * slot_size.max(256 << 10)];
        while offset < end {
            let len = chunk.len().min((end - offset) as usize);
            file.read_exact_at(&mut chunk[..len], offset)?;
            // A buffer that starts in the last stretch may be cut; the next chunk has it whole.
            let stop = if offset + len as u64 == end { len } else { len - slot_size };
            let mut at = 0;
            while at < stop {
                match sound_buffer(&chunk[at..len]) {
                    Some((header, bytes)) => {
                        visit(header, bytes)?;
                        at += bytes.len();
                    }
                    // A save that has not finished, whose buffer is in the ring.
                    None => at += 8,
                }
            }
            offset += at as u64;
        }
        Ok(())
    }
}
