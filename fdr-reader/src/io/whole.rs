//! Reads a file that a log names, such as a source file.

use std::path::Path;
use std::{fs, io};

const MOST_BYTES: u64 = 1 << 30;

/// Refuses a pipe or a device, on which it could wait for ever.
pub(crate) fn read_whole(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > MOST_BYTES {
        return Err(io::Error::other("it is no regular file of at most 1 GiB"));
    }
    fs::read(path)
}
