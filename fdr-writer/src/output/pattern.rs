//! Paths with `%p`, `%h`, `%e`, `%t` and `%c`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::error::Context;
use crate::sys::{identity, sys};
use crate::{Error, ErrorKind};

/// The process that a path is named after.
#[derive(Clone, Debug)]
pub struct Naming {
    pub pid: u32,
    pub program: OsString,
    pub executable: PathBuf,
}

impl Naming {
    pub fn new(pid: u32, program: &Path) -> Naming {
        Naming {
            pid,
            program: program.file_name().unwrap_or_default().to_owned(),
            executable: program.to_owned(),
        }
    }

    pub fn this_process() -> Naming {
        Naming::new(sys::pid(), &identity::executable())
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Byte(u8),
    Pid,
    Host,
    Program,
    Time,
    Continuous,
}

/// A path to be expanded. It keeps the directory that it was given in, so a later `chdir` is no matter.
#[derive(Clone, Debug)]
pub struct Pattern {
    directory: PathBuf,
    pieces: Vec<Piece>,
}

impl Pattern {
    pub fn parse(text: &OsStr) -> Result<Pattern, Error> {
        let mut bytes = text.as_bytes().iter();
        let mut pieces = Vec::new();
        while let Some(&byte) = bytes.next() {
            pieces.push(match (byte == b'%').then(|| bytes.next()) {
                None | Some(Some(b'%')) => Piece::Byte(byte),
                Some(Some(b'p')) => Piece::Pid,
                Some(Some(b'h')) => Piece::Host,
                Some(Some(b'e')) => Piece::Program,
                Some(Some(b't')) => Piece::Time,
                Some(Some(b'c')) => Piece::Continuous,
                Some(_) => {
                    let why = format!("{text:?} has an unknown pattern; a path takes %p, %h, %e, %t, %c, and %% for a percent sign");
                    return Err(Error::new(ErrorKind::Options, why));
                }
            });
        }
        let is_relative = Path::new(text).is_relative();
        let directory = is_relative
            .then(std::env::current_dir)
            .transpose()
            .cannot("find the current directory")?;
        Ok(Pattern { directory: directory.unwrap_or_default(), pieces })
    }

    pub fn is_continuous(&self) -> bool {
        self.pieces.contains(&Piece::Continuous)
    }

    pub fn has_pid(&self) -> bool {
        self.pieces.contains(&Piece::Pid)
    }

    /// The absolute path.
    pub fn expand(&self, naming: &Naming) -> PathBuf {
        let mut path = Vec::new();
        for piece in &self.pieces {
            match piece {
                Piece::Byte(byte) => path.push(*byte),
                Piece::Pid => path.extend(naming.pid.to_string().bytes()),
                Piece::Host => path.extend(
                    fdr_core::until_nul(&identity::host_name())
                        .iter()
                        .filter(|&&byte| byte != b'/'),
                ),
                Piece::Program => path.extend(naming.program.as_bytes()),
                Piece::Time => path.extend(utc(distinct_micros()).bytes()),
                Piece::Continuous => {}
            }
        }
        let path = PathBuf::from(OsString::from_vec(path));
        self.directory.join(path.strip_prefix(".").unwrap_or(&path))
    }
}

/// Microseconds since 1970, never the same twice, so that threads do not replace each other's files.
fn distinct_micros() -> u64 {
    // Only has to be unique.
    static LAST: AtomicU64 = AtomicU64::new(0);
    let now = sys::read_clock(libc::CLOCK_REALTIME) / 1000;
    LAST.fetch_max(now, Relaxed);
    LAST.fetch_add(1, Relaxed)
}

/// Microseconds since 1970 as text that sorts, such as `20240229T235959.250000Z`.
fn utc(micros: u64) -> String {
    let (mut day, second) = (micros / 86_400_000_000, micros / 1_000_000 % 86_400);
    let (mut year, mut month) = (1970_u64, 0);
    loop {
        let leap =
            year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
        let days = [31, 28 + u64::from(leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month];
        if day < days {
            break;
        }
        day -= days;
        (year, month) = if month == 11 { (year + 1, 0) } else { (year, month + 1) };
    }
    let (hour, minute) = (second / 3600, second / 60 % 60);
    format!(
        "{year}{:02}{:02}T{hour:02}{minute:02}{:02}.{:06}Z",
        month + 1,
        day + 1,
        second % 60,
        micros % 1_000_000
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_calendar_dates() {
        assert_eq!(utc(0), "19700101T000000.000000Z");
        assert_eq!(utc(1_709_251_199_250_000), "20240229T235959.250000Z");
        assert_eq!(utc(4_107_542_400_000_000), "21000301T000000.000000Z");
    }

    #[test]
    fn patterns_expand_once() {
        let naming = Naming::new(7, "/bin/a%p".as_ref());
        let pattern = Pattern::parse("/logs/%e.%p%c.100%%".as_ref()).unwrap();
        assert_eq!(pattern.expand(&naming), Path::new("/logs/a%p.7.100%"));
        assert!(Pattern::parse("a%z".as_ref()).is_err() && Pattern::parse("a%".as_ref()).is_err());
    }
}
