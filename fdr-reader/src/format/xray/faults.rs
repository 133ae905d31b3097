//! What was wrong with an XRay log, and how to tell the user.

use super::record::MAX_EVENT;
use crate::model::CaveatKind;
use crate::text::count;

#[derive(Default)]
pub(super) struct Faults {
    pub lacks_map: bool,
    /// The log has calls in shared libraries that the map does not have.
    pub has_foreign_ids: bool,
    pub lacks_rate: bool,
    pub is_cut: bool,
    pub skipped_bytes: u64,
    /// Where whole buffers may have been skipped, in order.
    holes: Vec<u64>,
    /// Buffers whose end XRay's runtime dropped.
    pub short_buffers: u64,
    pub cut_events: u64,
    pub has_exits_without_entries: bool,
}

impl Faults {
    /// Notes bytes between buffers that were skipped.
    pub fn skip(&mut self, offset: u64, len: u64) {
        if len > 0 {
            self.holes.push(offset);
            self.skipped_bytes += len;
        }
    }

    /// Whether a buffer may have been skipped from `start` on and before `end`.
    pub fn has_hole(&self, start: u64, end: u64) -> bool {
        let next = self.holes.partition_point(|&hole| hole < start);
        self.holes.get(next).is_some_and(|&hole| hole < end)
    }

    /// A phrase for each fault, to follow the log's path.
    pub fn describe(&self) -> Vec<(CaveatKind, String)> {
        let mut phrases = Vec::new();
        let mut say = |kind, phrase: &str| phrases.push((kind, phrase.to_owned()));
        if self.lacks_map {
            let cure = "--instr-map names the binary or its YAML map";
            say(CaveatKind::Symbols, &format!("is an XRay log, without names; {cure}"));
        }
        if self.has_foreign_ids {
            let effect = "which its map does not cover; they show as #ID";
            say(CaveatKind::Symbols, &format!("has calls in shared libraries, {effect}"));
        }
        if self.lacks_rate {
            say(CaveatKind::Notice, "does not say how fast its clock ran; a tick shows as 1 ns");
        }
        if self.is_cut {
            say(CaveatKind::Cut, "is cut short; its whole records were read");
        }
        if self.skipped_bytes > 0 {
            let skipped = count(self.skipped_bytes, "byte");
            say(CaveatKind::Damaged, &format!("is damaged; {skipped} were skipped"));
        }
        if self.short_buffers > 0 {
            let short = count(self.short_buffers, "buffer");
            let cause = "since XRay drops 16 bytes for each";
            say(CaveatKind::Lost, &format!("lacks the end of {short} with typed events, {cause}"));
        }
        if self.cut_events > 0 {
            let events = count(self.cut_events, "event");
            say(CaveatKind::Lost, &format!("has {events} cut to {MAX_EVENT} bytes"));
        }
        if self.has_exits_without_entries {
            let cause =
                "its ring wrapped, records are missing, or tracing began inside those calls";
            say(CaveatKind::Overwritten, &format!("has exits without entries: {cause}"));
        }
        phrases
    }
}
