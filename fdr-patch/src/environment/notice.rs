//! Says that a program or a library is not recorded, also from a process that has no session itself.

use std::fmt::Display;
use std::path::Path;

use fdr_writer::interface::sources::{LOG_VARIABLE, ObjectFile, notice_in_tree};
use fdr_writer::interface::system::loaded::Loaded;
use fdr_writer::interface::system::warn;

use super::inherited;
use crate::image;

/// Says whether there is a log to say it in.
fn in_log(path: &Path, what: impl Display) -> bool {
    let log = match inherited::get().and_then(|own| own.variable.as_ref()) {
        Some((LOG_VARIABLE, value)) => Some(value.as_os_str()),
        _ => None,
    };
    notice_in_tree(log, format_args!("{} {what}", path.display()))
}

/// For an object of this process. Without a log it goes to stderr, unless libfdr came uninvited.
pub fn about_object(loaded: &Loaded, what: impl Display) {
    let path = ObjectFile::of(loaded, 0).path;
    if !in_log(&path, &what) && !image::is_loaded_late() {
        warn(format_args!("{} {what}", path.display()));
    }
}

/// For a program that is being started. It never goes to stderr, which the parent may be about to read.
pub fn about_child(path: &Path, what: impl Display) {
    in_log(path, what);
}
