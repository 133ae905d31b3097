//! An interactive flame graph in one SVG file, drawn by inferno.

use std::collections::BTreeSet;
use std::io::{self, Write};

use fdr_core::Nanos;
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use crate::error::{Error, Result};
use crate::log::Log;
use crate::model::{Caveat, Time};
use crate::text;

/// Frames under this share of the whole are not drawn, which bounds the size of the file.
const LEAST_SHARE: u64 = 20_000;
/// About what fits across a window.
const SUBTITLE_CHARS: usize = 135;

/// Writes a flame graph. Its widths are nanoseconds, and the log's caveats stand in its subtitle.
pub fn flamegraph(log: &Log, out: &mut dyn Write) -> Result<Vec<Caveat>> {
    let tree = log.widest_call_tree()?;
    if tree.total().0 == 0 {
        let has_only_short_calls = log.resolution().is_some() && !tree.nodes.is_empty();
        return Err(if has_only_short_calls { Error::NoTicks } else { Error::NoCalls });
    }
    if tree.total().0 > u64::MAX / 2 {
        return Err(io::Error::other("the log's times add up to more than can be drawn").into());
    }
    let mut stacks = Vec::new();
    super::folded::write_stacks(log, &tree, tree.total().0 / LEAST_SHARE, &mut stacks)?;

    let caveats = Vec::from_iter(tree.caveat().into_iter().chain(tree.tail_caveat()));
    let mut options = Options::default();
    options.title = title(log, tree.total());
    options.subtitle = subtitle(log.caveats().iter().chain(&caveats));
    options.count_name = "ns".into();
    options.deterministic = true;
    options.min_width = 0.0;
    options.text_truncate_direction = TextTruncateDirection::Right;
    flamegraph::from_lines(&mut options, String::from_utf8_lossy(&stacks).lines(), out)?;
    Ok(caveats)
}

/// Names the program if there is only one.
fn title(log: &Log, total: Nanos) -> String {
    let kind = match log.time() {
        Time::Wall => "",
        Time::Cpu => " running",
        Time::Blocked => " blocked",
    };
    let title = format!("{}{kind} in traced calls", text::duration(total));
    let programs: BTreeSet<_> = log.threads().iter().map(|thread| thread.program_name()).collect();
    match programs.first() {
        Some(name) if programs.len() == 1 && !name.is_empty() => {
            format!("{}: {title}", text::printable(name))
        }
        _ => title,
    }
}

fn subtitle<'a>(caveats: impl Iterator<Item = &'a Caveat>) -> Option<String> {
    // The cure that follows a semicolon is for the terminal; the picture has room for the fact.
    let facts: Vec<_> = caveats.filter_map(|caveat| caveat.message.split(';').next()).collect();
    let mut facts = text::printable(&facts.join("; ")).into_owned();
    if let Some((end, _)) = facts.char_indices().nth(SUBTITLE_CHARS) {
        facts.replace_range(end.., "... (more in `fdr info`)");
    }
    (!facts.is_empty()).then_some(facts)
}
