//! An interactive flame graph in one SVG file, drawn by inferno.

use std::collections::BTreeSet;
use std::io::{self, Write};

use inferno::flamegraph::{self, Options, TextTruncateDirection};

use crate::error::{Error, Result};
use crate::log::Log;
use crate::model::Caveat;
use crate::text;

/// Frames under this share of the whole are not drawn, which bounds the size of the file.
const LEAST_SHARE: u64 = 20_000;
/// About what fits across a window.
const SUBTITLE_CHARS: usize = 135;

/// Writes a flame graph. Its widths are nanoseconds, and the log's caveats stand in its subtitle.
pub fn flamegraph(log: &Log, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    let tree = log.call_tree()?;
    if tree.total().0 == 0 {
        return Err(Error::NoCalls);
    }
    if tree.total().0 > u64::MAX / 2 {
        return Err(io::Error::other("the log's times add up to more than can be drawn").into());
    }
    let mut stacks = Vec::new();
    super::folded::write_stacks(log, &tree, tree.total().0 / LEAST_SHARE, &mut stacks)?;

    let programs: BTreeSet<_> = log.threads().iter().map(|thread| thread.program_name()).collect();
    let program = programs.first().filter(|name| programs.len() == 1 && !name.is_empty());
    let program = program.map_or(String::new(), |name| format!("{}: ", text::printable(name)));
    let caveats: Vec<_> = tree.caveat().into_iter().collect();
    // The cure that follows a semicolon is for the terminal; the picture has room for the fact.
    let facts =
        log.caveats().iter().chain(&caveats).filter_map(|one| one.message.split(';').next());
    let mut facts = text::printable(&facts.collect::<Vec<_>>().join("; ")).into_owned();
    if let Some((end, _)) = facts.char_indices().nth(SUBTITLE_CHARS) {
        facts.replace_range(end.., "... (more in `fdr info`)");
    }
    let mut options = Options::default();
    let total = text::duration(tree.total());
    options.title = format!("{program}{total} in traced calls");
    options.subtitle = Some(facts).filter(|facts| !facts.is_empty());
    options.count_name = "ns".into();
    options.deterministic = true;
    options.min_width = 0.0;
    options.text_truncate_direction = TextTruncateDirection::Right;
    flamegraph::from_lines(&mut options, String::from_utf8_lossy(&stacks).lines(), out)?;
    Ok(caveats)
}
