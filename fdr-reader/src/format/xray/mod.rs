//! Reads XRay's logs, by turning them into closed fdr logs.
//!
//! `fdr_mode` and `basic_mode` decode the two formats into records, `map` and `ids` know the
//! functions, and `rewrite` writes the result to a temporary file, which is then read as any log is. It
//! has no stack pointers, so exits match by function alone, and no counters, so calls are counted from
//! the records. Memory grows with threads, functions and buffers, not with events.

mod basic_mode;
mod cursor;
mod faults;
mod fdr_mode;
mod ids;
mod layout;
mod map;
mod map_file;
mod record;
mod rewrite;
mod yaml;

use std::io::{BufWriter, Write};

use self::ids::Ids;
use self::layout::FileHeader;
pub(crate) use self::layout::START_EVENT;
pub(super) use self::layout::recognizes;
use self::rewrite::Rewriter;
use crate::error::{Error, Result};
use crate::io::Input;
use crate::model::{Caveat, Options};

/// Gives the log as an fdr log, and what the user must know of it.
pub(super) fn convert(input: &Input, options: &Options) -> Result<(Input, Vec<Caveat>)> {
    if input.len < size_of::<FileHeader>() as u64 {
        let found = "it starts as an XRay log and ends inside its header";
        return Err(Error::NotALog { path: input.path.clone(), found });
    }
    let header: FileHeader = input.padded(0)?;
    let ids = Ids::load(options.instr_map.as_deref())?;
    let progress = |done| {
        if let Some(progress) = &options.progress {
            progress(done, input.len);
        }
    };
    let mut caveats = Vec::new();
    let converted = Input::spooled(input.path.clone(), |out| {
        let mut out = BufWriter::new(out);
        let begin = |origin| Rewriter::new(input, &header, ids, origin, &mut out);
        let rewriter = match header.kind.get() {
            FileHeader::FDR => fdr_mode::read(input, &header, progress, begin)?,
            _ => basic_mode::read(input, &header, progress, begin)?,
        };
        progress(input.len);
        caveats = rewriter.finish()?;
        Ok(out.flush()?)
    })?;
    Ok((converted, caveats))
}
