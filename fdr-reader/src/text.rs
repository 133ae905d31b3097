//! Numbers as people read them, and names from a traced program as plain text in each format.

use std::borrow::Cow;
use std::time::SystemTime;

use fdr_core::Nanos;
use fdr_core::calendar::DateTime;

/// A length of time to three figures or so, with its unit: `12.3 ms`.
pub fn duration(Nanos(nanos): Nanos) -> String {
    let (scale, unit) = match nanos {
        0..1000 => return format!("{nanos} ns"),
        1000..999_500 => (1e3, "us"),
        999_500..999_500_000 => (1e6, "ms"),
        _ => (1e9, "s"),
    };
    let value = nanos as f64 / scale;
    let decimals = match value {
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {unit}")
}

/// A moment in a log, in the form that `--from` and `--until` take: `1.250000s`.
pub fn time(Nanos(nanos): Nanos) -> String {
    format!("{}.{:06}s", nanos / 1_000_000_000, nanos % 1_000_000_000 / 1000)
}

/// A date and time in UTC: `2031-04-05T06:07:08Z`.
pub fn date(moment: SystemTime) -> String {
    let seconds = moment.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    let DateTime { year, month, day, hour, minute, second } = DateTime::from_unix_seconds(seconds);
    format!("{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z")
}

/// A number with its thousands set off: `1,234,567`.
pub fn number(value: u64) -> String {
    match value {
        0..1000 => value.to_string(),
        _ => format!("{},{:03}", number(value / 1000), value % 1000),
    }
}

/// A number of things: `1 call`, `2,000 calls`.
pub fn count(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(value), if value == 1 { "" } else { "s" })
}

/// A part of a whole in percent, rounded down so that only the whole is `100.0%`.
pub fn share(part: u64, whole: u64) -> String {
    let thousandths = u128::from(part) * 1000 / u128::from(whole.max(1));
    format!("{}.{}%", thousandths / 10, thousandths % 10)
}

/// Bytes as pairs of hexadecimal digits.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether a terminal would act on `c`, reorder text by it, or XML would refuse it.
fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// The text on one line, with control characters written as escapes such as `\n` and `\u{1b}`.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// The text for an HTML element or a quoted attribute.
pub fn html(text: &str) -> String {
    let text = printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace('"', "&quot;").replace('\'', "&#39;")
}

/// The text as a CSV field. What a spreadsheet would take for a formula gets a leading `'`.
pub fn csv(text: &str) -> String {
    let formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    let text = format!("{}{}", if formula { "'" } else { "" }, printable(text));
    if text.contains([',', '"', ';']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_keep_three_figures_at_each_change_of_unit() {
        let shown = [999, 1000, 9996, 99_960, 999_600, 61_500_000_000].map(|n| duration(Nanos(n)));
        assert_eq!(shown, ["999 ns", "1.00 us", "10.0 us", "100 us", "1.00 ms", "61.5 s"]);
    }

    #[test]
    fn dates_know_leap_years() {
        let at = |seconds| date(SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(seconds));
        assert_eq!(at(951_868_799), "2000-02-29T23:59:59Z");
        assert_eq!(at(4_107_542_400), "2100-03-01T00:00:00Z");
    }
}
