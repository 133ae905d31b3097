//! Messages for the user, which stay in the log and are printed once.

use std::fmt::{self, Display, Write};
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::block::BlockKind;

use super::mapped::Mapped;
use super::tables::{Block, Tables};
use crate::sys;

const MAX_NOTICES: u64 = 100;
/// The bytes of one.
const LONGEST: usize = 504;

/// A log's notices. Its counts only bound them and keep one from being printed twice, and order nothing.
#[derive(Clone, Copy)]
pub struct Notices<'a>(pub(super) &'a Mapped);

impl Notices<'_> {
    /// Keeps a message, unless the log has it already or has 100 of them. A long one is cut.
    ///
    /// Signal-safe if formatting `message` is.
    pub fn add(self, message: impl Display) {
        let mut text = ShortText { bytes: [0; LONGEST], len: 0 };
        // This writer never fails.
        let _ = write!(text, "{message}");
        let text = text.bytes.get(..text.len).unwrap_or_default();
        let tables = Tables(self.0);
        if tables.of_kind(BlockKind::NOTICE).any(|block| holds(block, text)) {
            return;
        }
        if self.0.control().tables.notices.fetch_add(1, Relaxed) < MAX_NOTICES {
            // With no room for a notice, the totals still say what was lost.
            let _ = tables.add_text(BlockKind::NOTICE, text);
        }
    }

    /// Keeps those that there are from being printed.
    pub(super) fn take_as_printed(self) {
        let count = Tables(self.0).of_kind(BlockKind::NOTICE).count();
        self.0.control().notices_printed.fetch_max(count as u32, Relaxed);
    }

    /// Prints those that no process has printed yet.
    pub fn print(self) {
        let control = self.0.control();
        let printed = &control.notices_printed;
        if control.tables.notices.load(Relaxed) <= u64::from(printed.load(Relaxed)) {
            return;
        }
        for (number, block) in (1..).zip(Tables(self.0).of_kind(BlockKind::NOTICE)) {
            if printed.fetch_max(number, Relaxed) < number {
                sys::warn(block.text().replace(char::is_control, "?"));
            }
        }
    }
}

fn holds(notice: Block<'_>, text: &[u8]) -> bool {
    let words = text.chunks(8).map(|chunk| u64::from_le_bytes(fdr_core::nul_padded(chunk)));
    notice.body.iter().skip(1).map(|word| word.load(Relaxed)).eq(words)
}

/// A message built without allocating.
struct ShortText {
    bytes: [u8; LONGEST],
    len: usize,
}

impl Write for ShortText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = self.bytes.get_mut(self.len..).unwrap_or_default();
        let fits = fdr_core::cut(text, room.len()).len();
        for (to, from) in room.iter_mut().zip(text.bytes().take(fits)) {
            *to = from;
        }
        self.len += fits;
        Ok(())
    }
}
