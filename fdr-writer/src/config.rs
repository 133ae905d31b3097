//! The options of a recording, parsed and checked.
//!
//! `fdr record`, `FDR_OPTIONS`, the C API and [`Options`](crate::Options) all arrive here as text,
//! so each option has one name, one syntax and one set of limits.

use fdr_core::header::Mode;
use fdr_core::names::Glob;
use fdr_core::{Nanos, parse_size};

use crate::{Error, ErrorKind};

/// The smallest and the largest ring.
pub(crate) const SIZES: std::ops::RangeInclusive<u64> = 16 << 10..=64 << 30;
/// The longest text of options.
const MAX_TEXT: usize = 256 << 10;

const FLAGS: [&str; 5] = ["paused", "in-memory", "on-panic", "clear", "wait-forks"];
const VALUED: [&str; 16] = [
    "output",
    "mode",
    "size",
    "only",
    "skip",
    "min-duration",
    "budget",
    "keep",
    "slow",
    "on-entry",
    "snapshots",
    "max-snapshots",
    "max-snapshot-bytes",
    "every",
    "max-dumps",
    "clock",
];

/// See `docs/options.md` for what each field means.
#[derive(Clone, Debug, Default)]
#[cfg_attr(not(recorder), allow(dead_code))]
pub(crate) struct Config {
    /// The text that this was parsed from, which other processes of the recording parse again.
    pub text: String,
    pub output: Option<String>,
    pub in_memory: bool,
    pub mode: Mode,
    pub size: u64,
    pub only: Vec<Glob>,
    pub skip: Vec<Glob>,
    pub paused: bool,
    pub min_duration: Nanos,
    /// A fraction, not a percentage.
    pub budget: Option<f64>,
    pub keep: Vec<Glob>,
    pub slow: Vec<(Glob, Nanos)>,
    pub on_entry: Vec<Glob>,
    pub on_panic: bool,
    pub snapshots: Option<String>,
    pub max_snapshots: u64,
    pub max_snapshot_bytes: u64,
    pub every: Option<Nanos>,
    pub clear: bool,
    pub max_dumps: u64,
    pub wait_forks: bool,
    pub monotonic_clock: bool,
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::Options, message)
}

impl Config {
    /// Parses words such as `mode=stream --size 16M paused`, quoted as in a shell.
    pub fn parse(text: &str) -> Result<Config, Error> {
        if text.len() > MAX_TEXT {
            return Err(invalid(format!(
                "the options take {} bytes; the limit is {MAX_TEXT}",
                text.len()
            )));
        }
        let mut config = Config {
            text: text.to_owned(),
            size: 64 << 20,
            max_snapshots: 100,
            max_snapshot_bytes: 1 << 30,
            max_dumps: 10,
            ..Config::default()
        };
        let plain = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let words = shlex::split(plain.trim_end_matches('\r'));
        let mut words =
            words.ok_or_else(|| invalid(format!("a quote is not closed in {text:?}")))?.into_iter();
        while let Some(word) = words.next() {
            let (key, value) =
                word.split_once('=').map_or((&*word, None), |(key, value)| (key, Some(value)));
            let name = if key == "-o" {
                "output".into()
            } else {
                key.trim_start_matches("--").replace('_', "-")
            };
            let value = match value {
                _ if !FLAGS.contains(&&*name) && !VALUED.contains(&&*name) => {
                    let known = [&VALUED[..], &FLAGS[..]].concat().join(", ");
                    return Err(invalid(format!(
                        "unknown option {key:?}; the options are {known}"
                    )));
                }
                Some(value) => value.to_owned(),
                None if FLAGS.contains(&&*name) => "true".to_owned(),
                None => words.next().filter(|_| key.starts_with('-')).unwrap_or_default(),
            };
            config.set(&name, &value).map_err(|why| invalid(format!("option {name}: {why}")))?;
        }
        Ok(config)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let duration = |text: &str| text.parse::<Nanos>().map_err(|error| error.to_string());
        let size = || parse_size(value).map_err(|error| error.to_string());
        let count = || {
            value
                .parse()
                .ok()
                .filter(|&n| n > 0)
                .ok_or(format!("{value:?} is not a whole number above 0"))
        };
        let flag = || match value {
            "true" | "1" | "yes" | "on" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => Err(format!("{value:?} is neither true nor false")),
        };
        match name {
            _ if value.is_empty() => return Err(format!("a value is missing; write {name}=VALUE")),
            "output" => self.output = Some(value.to_owned()),
            "in-memory" => self.in_memory = flag()?,
            "mode" => {
                let mode = Mode::ALL.iter().find(|mode| mode.name() == value);
                self.mode = *mode.ok_or(format!("{value:?} is not ring, stream or count"))?;
            }
            "size" => {
                self.size = Some(size()?)
                    .filter(|size| SIZES.contains(size))
                    .ok_or(format!("{value} is not from 16K to 64G"))?;
            }
            "only" => self.only.push(Glob::new(value)),
            "skip" => self.skip.push(Glob::new(value)),
            "paused" => self.paused = flag()?,
            "min-duration" => {
                let short = Some(duration(value)?).filter(|nanos| nanos.0 <= 100_000_000);
                self.min_duration = short.ok_or(format!("{value} is over the limit of 100ms"))?;
            }
            "budget" => {
                let percent =
                    value.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
                let percent = percent.filter(|percent| (0.01..=1000.0).contains(percent));
                self.budget = Some(
                    percent.ok_or(format!(
                        "{value:?} is not a percentage from 0.01% to 1000%, such as 2%"
                    ))? / 100.0,
                );
            }
            "keep" => self.keep.push(Glob::new(value)),
            "slow" => {
                let (glob, limit) = value.rsplit_once('>').filter(|(glob, _)| !glob.trim().is_empty()).ok_or(format!(
                    "{value:?} is not GLOB>DURATION, such as 'handle>25ms'; a shell needs the quotes"
                ))?;
                self.slow.push((Glob::new(glob.trim()), duration(limit)?));
            }
            "on-entry" => self.on_entry.push(Glob::new(value)),
            "on-panic" => self.on_panic = flag()?,
            "snapshots" => self.snapshots = Some(value.to_owned()),
            "max-snapshots" => self.max_snapshots = count()?,
            "max-snapshot-bytes" => self.max_snapshot_bytes = size()?,
            "every" => {
                let period = Some(duration(value)?).filter(|nanos| nanos.0 >= 10_000_000);
                self.every = Some(period.ok_or(format!("{value} is under the limit of 10ms"))?);
            }
            "clear" => self.clear = flag()?,
            "max-dumps" => self.max_dumps = count()?,
            "wait-forks" => self.wait_forks = flag()?,
            _ => match value {
                "auto" | "monotonic" => self.monotonic_clock = value == "monotonic",
                _ => return Err(format!("{value:?} is neither auto nor monotonic")),
            },
        }
        Ok(())
    }

    /// Whether an option asks for snapshots.
    pub fn has_triggers(&self) -> bool {
        !self.slow.is_empty() || !self.on_entry.is_empty() || self.on_panic
    }

    /// Refuses options that make no sense together.
    pub fn checked(self) -> Result<Config, Error> {
        let timed = self.has_triggers() || self.budget.is_some() || self.min_duration > Nanos(0);
        let why = if self.mode == Mode::Count && timed {
            "count mode reads no clock, so it cannot have a trigger, a budget or a min-duration; use ring mode"
        } else if self.has_triggers() && self.snapshots.is_none() {
            "a trigger needs a directory for its snapshots; add the option snapshots"
        } else if self.clear && self.every.is_none() {
            "the option clear applies to periodic dumps; add the option every"
        } else if self.every.is_some() && self.snapshots.is_none() && self.output.is_none() {
            "periodic dumps need a place; add the option snapshots or output"
        } else {
            return Ok(self);
        };
        Err(invalid(why.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_give_the_same_options() {
        for text in [
            "mode=stream size=1M slow='a b>2ms' min_duration=5us paused output=x",
            "\u{feff}--mode stream --size=1m\r\n--slow 'a b > 2 ms' --min-duration 5us --paused -o x\r",
        ] {
            let config = Config::parse(text).unwrap();
            assert_eq!((config.mode, config.size, config.paused), (Mode::Stream, 1 << 20, true));
            assert_eq!(
                (config.slow[0].0.to_string(), config.slow[0].1),
                ("a b".into(), Nanos(2_000_000))
            );
            assert_eq!((config.min_duration, config.output), (Nanos(5000), Some("x".into())));
        }
    }

    #[test]
    fn errors_name_the_option_and_the_cure() {
        for (text, expected) in [
            ("mdoe=ring", "unknown option \"mdoe\"; the options are output, mode"),
            ("mode", "write mode=VALUE"),
            ("size=1", "option size: 1 is not from 16K to 64G"),
            ("budget=0.02", "such as 2%"),
            ("slow=handle", "GLOB>DURATION"),
            ("slow=f>1ms", "add the option snapshots"),
            ("mode=count budget=2%", "reads no clock"),
            ("only='a", "quote is not closed"),
        ] {
            let error = Config::parse(text).and_then(Config::checked).unwrap_err();
            assert!(error.to_string().contains(expected), "{text}: {error}");
        }
    }
}
