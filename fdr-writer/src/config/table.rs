//! Every option. A test holds the builder's methods and `docs/options.md` against this table.

use fdr_core::header::Mode;
use fdr_core::names::Glob;
use fdr_core::{Nanos, parse_size};

use super::values::{ClockChoice, Config, SIZES};

/// The error says what is wrong with a value.
type Parsed<T> = Result<T, String>;

/// What follows an option's name, with the word for it in the help.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    /// The option is a flag. In text it may still be set to true or false.
    Nothing,
    /// A value, of which the last counts.
    One(&'static str),
    /// One of these words.
    OneOf(&'static [&'static str]),
    /// A value, which adds to the earlier ones.
    Many(&'static str),
    /// The same, or nothing. A value must be joined to the name by `=`.
    ManyOrNothing(&'static str),
}

/// An option.
pub struct Declaration {
    /// Its key in text, and its long flag.
    pub name: &'static str,
    /// Its short flag.
    pub short: Option<char>,
    /// Its value.
    pub takes: Takes,
    /// The value that it has unless it is given.
    pub default: Option<&'static str>,
    /// The heading that the help lists it under.
    pub heading: Option<&'static str>,
    /// The help, without what follows from the other fields.
    pub help: &'static str,
    pub(super) set: fn(&mut Config, &str) -> Parsed<()>,
}

const GENERAL: Declaration = Declaration {
    name: "",
    short: None,
    takes: Takes::Nothing,
    default: None,
    heading: None,
    help: "",
    set: |_, _| Ok(()),
};
const CHOOSING: Declaration = Declaration { heading: Some("Choosing functions"), ..GENERAL };
const SAVING: Declaration = Declaration { heading: Some("Snapshots and dumps"), ..GENERAL };

/// The options, in the order of the help.
pub const OPTIONS: &[Declaration] = &[
    Declaration {
        name: "output",
        takes: Takes::One("LOG"),
        help: "The log: a path, which may hold %p, %h, %e and %t; fd:N; or unix:SOCKET \
               [default: run.fdr]",
        set: |config, value| put(&mut config.output, Some(value.into())),
        short: Some('o'),
        ..GENERAL
    },
    Declaration {
        name: "mode",
        takes: Takes::OneOf(&["ring", "stream", "count"]),
        help: "What to keep: the latest calls, every call, or only counts",
        set: |config, value| put(&mut config.mode, mode(value)?),
        default: Some("ring"),
        ..GENERAL
    },
    Declaration {
        name: "size",
        takes: Takes::One("SIZE"),
        help: "The size of the ring; a call takes 16 bytes",
        set: |config, value| put(&mut config.size, ring_size(value)?),
        default: Some("64M"),
        ..GENERAL
    },
    Declaration {
        name: "in-memory",
        takes: Takes::Nothing,
        help: "Keep the ring in memory, and write the log only at the end",
        set: |config, value| put(&mut config.in_memory, flag(value)?),
        ..GENERAL
    },
    Declaration {
        name: "wait-forks",
        takes: Takes::Nothing,
        help: "Return only when every process that the program started has ended",
        set: |config, value| put(&mut config.wait_forks, flag(value)?),
        ..GENERAL
    },
    Declaration {
        name: "clock",
        takes: Takes::OneOf(&["auto", "monotonic", "coarse"]),
        help: "The clock: the TSC where it is sound, always CLOCK_MONOTONIC, or a far cheaper one that ticks",
        set: |config, value| put(&mut config.clock, clock(value)?),
        default: Some("auto"),
        ..GENERAL
    },
    Declaration {
        name: "tick",
        takes: Takes::One("DURATION"),
        help: "How often the coarse clock ticks, from 50us to 100ms [default: 1ms]",
        set: |config, value| put(&mut config.tick, Some(tick(value)?)),
        ..GENERAL
    },
    Declaration {
        name: "no-fold",
        takes: Takes::Nothing,
        help: "Keep only the ring, and not the sums and the open calls of the whole run",
        set: |config, value| put(&mut config.no_fold, flag(value)?),
        ..GENERAL
    },
    Declaration {
        name: "no-waits",
        takes: Takes::Nothing,
        help: "Do not record when threads are blocked or preempted",
        set: |config, value| put(&mut config.no_waits, flag(value)?),
        ..GENERAL
    },
    Declaration {
        name: "patch",
        takes: Takes::ManyOrNothing("GLOB"),
        help: "Record a program that was not rebuilt; with a glob, the libraries whose file name or \
               path matches",
        set: |config, value| match flag(value) {
            Ok(is_set) => put(&mut config.patch.executable, is_set),
            Err(_) => add(&mut config.patch.objects, Glob::new(value)),
        },
        ..CHOOSING
    },
    Declaration {
        name: "libc",
        takes: Takes::ManyOrNothing("GLOB"),
        help: "Also record the C library's functions that can block; with a glob, those that match too",
        set: |config, value| {
            config.patch.libc = flag(value).unwrap_or(true);
            match flag(value) {
                Ok(_) => Ok(()),
                Err(_) => add(&mut config.patch.libc_functions, Glob::new(value)),
            }
        },
        ..CHOOSING
    },
    Declaration {
        name: "only",
        takes: Takes::Many("GLOB"),
        help: "Record only functions that match, by demangled name, or by file:GLOB or object:GLOB",
        set: |config, value| add(&mut config.only, Glob::new(value)),
        ..CHOOSING
    },
    Declaration {
        name: "skip",
        takes: Takes::Many("GLOB"),
        help: "Leave functions that match off",
        set: |config, value| add(&mut config.skip, Glob::new(value)),
        ..CHOOSING
    },
    Declaration {
        name: "own-code",
        takes: Takes::Nothing,
        help: "Leave the functions of the standard library and of dependencies off",
        set: |config, value| put(&mut config.own_code, flag(value)?),
        ..CHOOSING
    },
    Declaration {
        name: "paused",
        takes: Takes::Nothing,
        help: "Start with every function off, until `fdr enable`",
        set: |config, value| put(&mut config.paused, flag(value)?),
        ..CHOOSING
    },
    Declaration {
        name: "budget",
        takes: Takes::One("PERCENT"),
        help: "Turn the hottest tiny functions off until recording costs this much CPU time, \
               such as 2%",
        set: |config, value| put(&mut config.budget, Some(fraction(value)?)),
        ..CHOOSING
    },
    Declaration {
        name: "keep",
        takes: Takes::Many("GLOB"),
        help: "Keep the budget from turning off functions that match",
        set: |config, value| add(&mut config.keep, Glob::new(value)),
        ..CHOOSING
    },
    Declaration {
        name: "min-duration",
        takes: Takes::One("DURATION"),
        help: "Take back shorter calls with nothing recorded inside, such as 5us; they are still \
               counted",
        set: |config, value| put(&mut config.min_duration, min_duration(value)?),
        ..CHOOSING
    },
    Declaration {
        name: "args",
        takes: Takes::Many("GLOB"),
        help: "Record the arguments and the result of functions that match; this puts the program's data in the log",
        set: |config, value| add(&mut config.args, Glob::new(value)),
        ..CHOOSING
    },
    Declaration {
        name: "slow",
        takes: Takes::Many("GLOB>DURATION"),
        help: "Save a snapshot of each call that takes longer or hangs, such as 'handle>25ms'",
        set: |config, value| add(&mut config.slow, glob_and_limit(value)?),
        ..SAVING
    },
    Declaration {
        name: "on-entry",
        takes: Takes::Many("GLOB"),
        help: "Save a snapshot when a function that matches is entered",
        set: |config, value| add(&mut config.on_entry, Glob::new(value)),
        ..SAVING
    },
    Declaration {
        name: "on-panic",
        takes: Takes::Nothing,
        help: "Save a snapshot when a Rust thread panics",
        set: |config, value| {
            config.patch.panics = flag(value)?;
            put(&mut config.on_panic, config.patch.panics)
        },
        ..SAVING
    },
    Declaration {
        name: "snapshots",
        takes: Takes::One("DIR"),
        help: "The directory for snapshots and periodic dumps",
        set: |config, value| put(&mut config.snapshots, Some(value.into())),
        ..SAVING
    },
    Declaration {
        name: "max-snapshots",
        takes: Takes::One("COUNT"),
        help: "The most snapshots to keep: the worst and the latest",
        set: |config, value| put(&mut config.max_snapshots, count(value)?),
        default: Some("100"),
        ..SAVING
    },
    Declaration {
        name: "max-snapshot-bytes",
        takes: Takes::One("SIZE"),
        help: "The most that those snapshots may take together",
        set: |config, value| put(&mut config.max_snapshot_bytes, size(value)?),
        default: Some("1G"),
        ..SAVING
    },
    Declaration {
        name: "every",
        takes: Takes::One("DURATION"),
        help: "Dump the log this often, such as 10s, and once more at the end",
        set: |config, value| put(&mut config.every, Some(period(value)?)),
        ..SAVING
    },
    Declaration {
        name: "clear",
        takes: Takes::Nothing,
        help: "Make each periodic dump hold only what happened since the one before",
        set: |config, value| put(&mut config.clear, flag(value)?),
        ..SAVING
    },
    Declaration {
        name: "max-dumps",
        takes: Takes::One("COUNT"),
        help: "How many periodic dumps to keep",
        set: |config, value| put(&mut config.max_dumps, count(value)?),
        default: Some("10"),
        ..SAVING
    },
];

fn put<T>(field: &mut T, value: T) -> Parsed<()> {
    *field = value;
    Ok(())
}

fn add<T>(field: &mut Vec<T>, value: T) -> Parsed<()> {
    field.push(value);
    Ok(())
}

fn flag(value: &str) -> Parsed<bool> {
    match value {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err(format!("{value:?} is neither true nor false")),
    }
}

fn count(value: &str) -> Parsed<u64> {
    match value.parse() {
        Ok(count @ 1..) => Ok(count),
        _ => Err(format!("{value:?} is not a whole number above 0")),
    }
}

fn size(value: &str) -> Parsed<u64> {
    parse_size(value).map_err(|error| error.to_string())
}

fn duration(value: &str) -> Parsed<Nanos> {
    value.parse::<Nanos>().map_err(|error| error.to_string())
}

fn mode(value: &str) -> Parsed<Mode> {
    let mode = Mode::ALL.iter().find(|mode| mode.name() == value);
    mode.copied().ok_or_else(|| format!("{value:?} is not ring, stream or count"))
}

fn ring_size(value: &str) -> Parsed<u64> {
    match size(value)? {
        size if SIZES.contains(&size) => Ok(size),
        _ => Err(format!("{value} is not from 16K to 64G")),
    }
}

fn clock(value: &str) -> Parsed<ClockChoice> {
    match value {
        "auto" => Ok(ClockChoice::Auto),
        "monotonic" => Ok(ClockChoice::Monotonic),
        "coarse" => Ok(ClockChoice::Coarse),
        _ => Err(format!("{value:?} is not auto, monotonic or coarse")),
    }
}

fn tick(value: &str) -> Parsed<Nanos> {
    match duration(value)? {
        tick @ Nanos(50_000..=100_000_000) => Ok(tick),
        _ => Err(format!("{value} is not from 50us to 100ms")),
    }
}

fn fraction(value: &str) -> Parsed<f64> {
    let percent = value.strip_suffix('%').and_then(|number| number.trim().parse().ok());
    match percent {
        Some(percent @ 0.01..=1000.0) => Ok(percent / 100.0),
        _ => Err(format!("{value:?} is not a percentage from 0.01% to 1000%, such as 2%")),
    }
}

fn min_duration(value: &str) -> Parsed<Nanos> {
    match duration(value)? {
        short @ Nanos(..=100_000_000) => Ok(short),
        _ => Err(format!("{value} is over the limit of 100ms")),
    }
}

fn period(value: &str) -> Parsed<Nanos> {
    match duration(value)? {
        long @ Nanos(10_000_000..) => Ok(long),
        _ => Err(format!("{value} is under the limit of 10ms")),
    }
}

fn glob_and_limit(value: &str) -> Parsed<(Glob, Nanos)> {
    match value.rsplit_once('>') {
        Some((glob, limit)) if !glob.trim().is_empty() => {
            Ok((Glob::new(glob.trim()), duration(limit)?))
        }
        _ => Err(format!(
            "{value:?} is not GLOB>DURATION, such as 'handle>25ms'; a shell needs the quotes"
        )),
    }
}
