//! Which blocks a copy of a log keeps: a dump, a snapshot, a merge or a compressed log.
//!
//! A copy keeps every public kind, known or not, so that it loses nothing that a later release adds.

use crate::block::BlockKind;

/// What a copy does with the blocks of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    /// A buffer. The copy takes those that it wants, and counts them in its End block.
    Select,
    /// Counts, of calls or of lines, or their baseline. The copy keeps all of them, or their sum.
    Sum,
    /// Any other public block. The copy keeps its body as it is.
    Keep,
    /// The End block, of which a copy writes its own, or a block that is private to the writer.
    Omit,
}

/// What a copy does with a block of this kind.
pub fn treatment(kind: BlockKind) -> Treatment {
    match kind {
        BlockKind::BUFFER => Treatment::Select,
        BlockKind::COUNTERS | BlockKind::BASELINE => Treatment::Sum,
        BlockKind::LINE_COUNTS | BlockKind::LINE_BASELINE => Treatment::Sum,
        BlockKind::END => Treatment::Omit,
        _ if kind.0 >= BlockKind::FIRST_PRIVATE.0 => Treatment::Omit,
        _ => Treatment::Keep,
    }
}
