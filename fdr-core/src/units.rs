//! Times, sizes and ids, and how people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// A reading of the recording's clock, or the difference of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Ticks(pub u64);

impl Ticks {
    /// The time from `earlier` to this reading, or zero if the clock stepped back.
    #[inline]
    pub fn since(self, earlier: Ticks) -> Ticks {
        Ticks(self.0.saturating_sub(earlier.0))
    }
}

/// A length of time in nanoseconds. Parses from text such as `25ms` or `1.5s`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Nanos(pub u64);

impl From<Duration> for Nanos {
    fn from(duration: Duration) -> Self {
        Nanos(saturate(duration.as_nanos()))
    }
}

impl From<Nanos> for Duration {
    fn from(nanos: Nanos) -> Self {
        Duration::from_nanos(nanos.0)
    }
}

impl FromStr for Nanos {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let unit = |unit: &str| match unit {
            "ns" => Some(1.0),
            "us" | "µs" | "μs" => Some(1e3),
            "ms" => Some(1e6),
            "s" => Some(1e9),
            "m" | "min" => Some(60e9),
            "h" => Some(3600e9),
            _ => None,
        };
        if text.trim() == "0" {
            return Ok(Nanos(0));
        }
        scaled(text, unit, "a duration: write a number and ns, us, ms, s, m or h, as in 25ms")
            .map(Nanos)
    }
}

/// Parses a number of bytes such as `4096`, `512K` or `64M`. The units are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64, ParseError> {
    let unit = |unit: &str| match unit.to_ascii_lowercase().as_str() {
        "" | "b" => Some(1.0),
        "k" | "kb" | "kib" => Some(1024.0),
        "m" | "mb" | "mib" => Some(1024.0 * 1024.0),
        "g" | "gb" | "gib" => Some(1024.0 * 1024.0 * 1024.0),
        _ => None,
    };
    scaled(text, unit, "a size: write a number and K, M or G, as in 64M")
}

fn scaled(
    text: &str,
    unit: impl Fn(&str) -> Option<f64>,
    expected: &'static str,
) -> Result<u64, ParseError> {
    let trimmed = text.trim();
    let digits = trimmed.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(trimmed.len());
    let (number, suffix) = trimmed.split_at(digits);
    match (number.parse::<f64>(), unit(suffix.trim_start())) {
        (Ok(number), Some(unit)) if number * unit < u64::MAX as f64 => {
            Ok((number * unit).round() as u64)
        }
        _ => Err(ParseError { text: text.to_owned(), expected }),
    }
}

/// Text that is not a duration or a size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError {
    text: String,
    expected: &'static str,
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is not {}", self.text, self.expected)
    }
}

impl std::error::Error for ParseError {}

/// How fast a recording's clock runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TickRate(u64);

impl TickRate {
    /// A clock with this many ticks in a second. Zero is taken as one.
    pub fn per_second(ticks: u64) -> Self {
        TickRate(ticks.max(1))
    }

    /// The ticks in one second.
    pub fn ticks_per_second(self) -> u64 {
        self.0
    }

    /// Converts a length of time, rounding down.
    pub fn to_nanos(self, ticks: Ticks) -> Nanos {
        Nanos(saturate(u128::from(ticks.0) * 1_000_000_000 / u128::from(self.0)))
    }

    /// Converts a length of time, rounding down.
    pub fn to_ticks(self, nanos: Nanos) -> Ticks {
        Ticks(saturate(u128::from(nanos.0) * u128::from(self.0) / 1_000_000_000))
    }
}

fn saturate(wide: u128) -> u64 {
    u64::try_from(wide).unwrap_or(u64::MAX)
}

/// A function's number in one recording. Numbers start at 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct FunctionId(pub u32);

impl FunctionId {
    /// The bits of a call record that hold the id.
    pub const BITS: u32 = 22;
    /// The highest id, and so the most functions in one recording.
    pub const MAX: FunctionId = FunctionId((1 << Self::BITS) - 1);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_and_sizes_parse_as_people_type_them() {
        assert_eq!("25ms".parse(), Ok(Nanos(25_000_000)));
        assert_eq!(" 1.5 s".parse(), Ok(Nanos(1_500_000_000)));
        assert_eq!("5µs".parse(), Ok(Nanos(5_000)));
        assert_eq!(parse_size("64M"), Ok(64 << 20));
        assert_eq!(parse_size("1.5 KiB"), Ok(1536));
        for bad in ["", "25", "-1s", "1,5s", "ms", "1e3s", "99999999999h"] {
            assert!(bad.parse::<Nanos>().is_err(), "{bad}");
        }
    }

    #[test]
    fn hours_convert_without_overflow() {
        let rate = TickRate::per_second(3_000_000_000);
        let year = Nanos(365 * 24 * 3600 * 1_000_000_000);
        assert_eq!(rate.to_nanos(rate.to_ticks(year)), year);
    }
}
