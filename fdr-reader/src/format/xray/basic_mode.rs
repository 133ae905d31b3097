//! XRay's basic logs, versions 1 to 3: records of 32 bytes, with threads mixed and each in order.
//!
//! | `u16` @0 | Fields |
//! |---|---|
//! | 0 | action @3, `i32` id @4, `u64` time @8, `u32` thread @16, `u32` process @20 |
//! | 1 | an argument: `i32` id @4, `u32` thread @8, `u32` process @12, `u64` value @16 |

use super::layout::FileHeader;
use super::rewrite::Rewriter;
use super::{Cursor, Record, ThreadKey, call_kind, field};
use crate::format::native::Input;
use crate::{Options, Result};

const RECORD_LEN: usize = 32;
const READ_AHEAD: usize = 256 << 10;

/// Decodes the log into the rewriter that `begin` makes for the earliest time in it.
pub(super) fn read<'a>(
    input: &Input,
    header: &FileHeader,
    options: &Options,
    begin: impl FnOnce(u64) -> Result<Rewriter<'a>>,
) -> Result<Rewriter<'a>> {
    let (mut cursor, mut origin) = (Cursor::new(input, READ_AHEAD), None::<u64>);
    while let Some(bytes) = cursor.take()? {
        if let Some((_, Record::Call { time, .. })) = parse(&bytes, header) {
            origin = Some(origin.map_or(time, |earliest| earliest.min(time)));
        }
    }
    let mut out = begin(origin.unwrap_or(0))?;
    out.faults.is_cut = cursor.left() > 0;
    let mut cursor = Cursor::new(input, READ_AHEAD);
    while let Some(bytes) = cursor.take()? {
        if let Some((thread, record)) = parse(&bytes, header) {
            out.select(thread)?;
            out.record(record)?;
        } else {
            out.faults.skipped_bytes += RECORD_LEN as u64;
            out.gap()?;
        }
        if cursor.offset.is_multiple_of(READ_AHEAD as u64) {
            options.progress.iter().for_each(|progress| progress(cursor.offset, input.len));
        }
    }
    options.progress.iter().for_each(|progress| progress(input.len, input.len));
    Ok(out)
}

#[inline]
fn parse(bytes: &[u8; RECORD_LEN], header: &FileHeader) -> Option<(ThreadKey, Record<'static>)> {
    let thread = |at| {
        let pid = if header.version.get() >= 3 { field(bytes, at + 4, 4) } else { 0 };
        (pid as u32, field(bytes, at, 4) as u32)
    };
    let id = Some(field(bytes, 4, 4) as u32).filter(|&id| id != 0)?;
    match field(bytes, 0, 2) {
        0 => {
            let (time, kind) = (field(bytes, 8, 8), call_kind(bytes[3])?);
            Some((thread(16), Record::Call { time, id, kind }))
        }
        1 => Some((thread(8), Record::Argument(field(bytes, 16, 8)))),
        _ => None,
    }
}
