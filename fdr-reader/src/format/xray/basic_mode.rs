//! XRay's basic logs, versions 1 to 3: records of 32 bytes, with threads mixed and each in order.
//!
//! | `u16` @0 | Fields |
//! |---|---|
//! | 0 | action @3, `i32` id @4, `u64` time @8, `u32` thread @16, `u32` process @20 |
//! | 1 | an argument: `i32` id @4, `u32` thread @8, `u32` process @12, `u64` value @16 |

use super::cursor::Cursor;
use super::layout::{FileHeader, call_kind, field};
use super::record::{Record, ThreadKey};
use super::rewrite::Rewriter;
use crate::error::Result;
use crate::io::Input;

const RECORD_LEN: usize = 32;
const READ_AHEAD: usize = 256 << 10;

/// Decodes the log into the rewriter that `begin` makes for the earliest time in it.
pub(super) fn read<'a>(
    input: &Input,
    header: &FileHeader,
    progress: impl Fn(u64),
    begin: impl FnOnce(u64) -> Result<Rewriter<'a>>,
) -> Result<Rewriter<'a>> {
    let mut cursor = Cursor::new(input, READ_AHEAD);
    let mut origin = None::<u64>;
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
            progress(cursor.offset);
        }
    }
    Ok(out)
}

#[inline]
fn parse(bytes: &[u8; RECORD_LEN], header: &FileHeader) -> Option<(ThreadKey, Record<'static>)> {
    let thread = |at| {
        let pid = if header.version.get() >= 3 { field(bytes, at + 4, 4) } else { 0 };
        ThreadKey { pid: pid as u32, tid: field(bytes, at, 4) as u32 }
    };
    let id = field(bytes, 4, 4) as u32;
    if id == 0 {
        return None;
    }
    match field(bytes, 0, 2) {
        0 => {
            let kind = call_kind(bytes[3])?;
            Some((thread(16), Record::Call { time: field(bytes, 8, 8), id, kind }))
        }
        1 => Some((thread(8), Record::Argument(field(bytes, 16, 8)))),
        _ => None,
    }
}
