//! The progress bar on stderr.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fdr_reader::Progress;
use indicatif::{ProgressBar, ProgressStyle};

/// Work that is over sooner than this shows no progress bar.
const QUIET: Duration = Duration::from_millis(400);

/// A bar for each pass over the log, which is gone again when the pass ends.
pub fn bar() -> Progress {
    let began = Instant::now();
    let bar = Mutex::new(None::<ProgressBar>);
    Arc::new(move |done, total| {
        let Ok(mut bar) = bar.lock() else { return };
        if done >= total {
            if let Some(bar) = bar.take() {
                bar.finish_and_clear();
            }
        } else if began.elapsed() > QUIET {
            let style = ProgressStyle::with_template("reading {wide_bar} {bytes}/{total_bytes}");
            let new = || ProgressBar::new(total).with_style(style.expect("the template is valid"));
            bar.get_or_insert_with(new).set_position(done);
        }
    })
}
