//! Messages on stderr in XRay's form, which scripts look for.

use std::fmt::Display;
use std::io::Write;

use fdr_writer::interface::system;

use super::options;

pub fn report(message: impl Display) {
    let line = format!("=={}=={message}\n", system::pid());
    // If stderr is gone there is nowhere else to say it.
    let _ = system::without_io_signals(|| std::io::stderr().write_all(line.as_bytes()));
}

pub fn report_if_verbose(message: impl Display) {
    if options::global().number("verbosity").is_some_and(|level| level > 0) {
        report(message);
    }
}
