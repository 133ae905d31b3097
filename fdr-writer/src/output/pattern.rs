//! Paths with `%p`, `%h`, `%e`, `%t` and `%c`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fdr_core::calendar::DateTime;

use crate::error::{Context, Error, ErrorKind};
use crate::sys::{self, clock, identity};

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
            if byte != b'%' {
                pieces.push(Piece::Byte(byte));
                continue;
            }
            pieces.push(match bytes.next() {
                Some(b'%') => Piece::Byte(byte),
                Some(b'p') => Piece::Pid,
                Some(b'h') => Piece::Host,
                Some(b'e') => Piece::Program,
                Some(b't') => Piece::Time,
                Some(b'c') => Piece::Continuous,
                _ => {
                    let why = format!(
                        "{text:?} has an unknown pattern; a path takes %p, %h, %e, %t, %c, and %% \
                         for a percent sign"
                    );
                    return Err(Error::new(ErrorKind::Options, why));
                }
            });
        }
        let mut directory = PathBuf::new();
        if Path::new(text).is_relative() {
            directory = std::env::current_dir().cannot("find the current directory")?;
        }
        Ok(Pattern { directory, pieces })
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
                Piece::Host => {
                    let name = identity::host_name();
                    path.extend(fdr_core::until_nul(&name).iter().filter(|&&byte| byte != b'/'));
                }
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
    let now = clock::read(libc::CLOCK_REALTIME).0 / 1000;
    LAST.fetch_max(now, Relaxed);
    LAST.fetch_add(1, Relaxed)
}

/// Microseconds since 1970 as text that sorts, such as `20240229T235959.250000Z`.
fn utc(micros: u64) -> String {
    let DateTime { year, month, day, hour, minute, second } =
        DateTime::from_unix_seconds(micros / 1_000_000);
    format!("{year}{month:02}{day:02}T{hour:02}{minute:02}{second:02}.{:06}Z", micros % 1_000_000)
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
