//! Files of counters, for the compilers' own tools.

use std::path::PathBuf;

use crate::model::Caveat;

/// What a compiler's runtime would have written.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CounterFiles {
    /// Each file's path and contents. A path is relative, and has no `..`.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// What their reader must know.
    pub caveats: Vec<Caveat>,
}
