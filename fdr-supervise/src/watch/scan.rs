//! Finds the buffers of the ring that are new or have grown.

use std::collections::BTreeMap;

use fdr_core::Ticks;
use fdr_core::buffer::NewBuffer;
use fdr_writer::interface::live_log::Log;

/// A buffer, by its thread's number and its sequence number.
pub type Key = (u32, u32);

pub fn key_of(start: &NewBuffer) -> Key {
    (start.thread.get(), start.sequence.get())
}

/// A buffer that has something new.
pub struct Due {
    pub slot: u32,
    pub start: NewBuffer,
    /// Whether no thread held the slot.
    pub is_released: bool,
}

#[derive(Clone, Default)]
struct Seen {
    /// The slot's release, if it has not changed while it had that. A slot that was never used has zero.
    release: Option<u64>,
    /// With their lengths.
    buffers: Vec<(Key, u32)>,
    events: u64,
}

pub struct Scan {
    slots: Vec<Seen>,
    /// The slot of each buffer that has been seen and is not known to be gone.
    places: BTreeMap<Key, u32>,
}

impl Scan {
    pub fn new(log: &Log) -> Scan {
        let unused = Seen { release: Some(0), ..Seen::default() };
        Scan { slots: vec![unused; log.watch().releases().len()], places: BTreeMap::new() }
    }

    /// Those that were begun before `began`, which has passed, the oldest first. Every buffer that comes before
    /// one of them in its thread was whole by then. With `is_last`, those that are held are all due.
    pub fn look(&mut self, log: &Log, began: Ticks, is_last: bool) -> Vec<Due> {
        let mut due = Vec::new();
        for ((slot, seen), release) in (0..).zip(&mut self.slots).zip(log.watch().releases()) {
            if release.is_some() && release == seen.release {
                continue;
            }
            let Some(mut found) = log.watch().peek(slot) else { continue };
            let has_later =
                found.extract_if(.., |(start, _)| start.ticks.get() >= began.0).count() > 0;
            let buffers =
                found.iter().map(|(start, block)| (key_of(start), block.len.get())).collect();
            let events = found.iter().map(|(_, block)| block.events()).sum();
            let before = std::mem::replace(
                seen,
                Seen { release: if has_later { None } else { release }, buffers, events },
            );
            for (key, _) in &before.buffers {
                self.places.remove(key);
            }
            for (index, (start, block)) in found.into_iter().enumerate() {
                self.places.insert(key_of(&start), slot);
                if before.buffers.get(index) != Some(&(key_of(&start), block.len.get()))
                    || is_last && release.is_none()
                {
                    due.push(Due { slot, start, is_released: release.is_some() });
                }
            }
        }
        due.sort_by_key(|due| (due.start.ticks.get(), key_of(&due.start)));
        due
    }

    /// The events that the ring held at the last look.
    pub fn events(&self) -> u64 {
        self.slots.iter().map(|seen| seen.events).sum()
    }

    pub fn slot_of(&self, key: Key) -> Option<u32> {
        self.places.get(&key).copied()
    }

    /// The sequence number of the oldest buffer that the ring has of a thread.
    pub fn oldest(&self, thread: u32) -> Option<u32> {
        self.places
            .range((thread, 0)..=(thread, u32::MAX))
            .next()
            .map(|(&(_, sequence), _)| sequence)
    }
}
