//! Dates in UTC, for the names of files and for people. As in Unix time, there are no leap seconds.

const SECONDS_PER_DAY: u64 = 24 * 60 * 60;
/// Leap years repeat every 400 years.
const DAYS_PER_400_YEARS: u64 = 400 * 365 + 97;

/// A moment in the Gregorian calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DateTime {
    /// From 1970.
    pub year: u64,
    /// From 1 to 12.
    pub month: u8,
    /// From 1 to 31.
    pub day: u8,
    /// From 0 to 23.
    pub hour: u8,
    /// From 0 to 59.
    pub minute: u8,
    /// From 0 to 59.
    pub second: u8,
}

impl DateTime {
    /// The moment so many seconds after the start of 1970. Never allocates or panics.
    pub fn from_unix_seconds(seconds: u64) -> DateTime {
        let mut days = seconds / SECONDS_PER_DAY;
        let mut year = 1970 + days / DAYS_PER_400_YEARS * 400;
        days %= DAYS_PER_400_YEARS;
        let mut month = 1;
        while days >= days_in_month(year, month) {
            days -= days_in_month(year, month);
            if month == 12 {
                year += 1;
            }
            month = month % 12 + 1;
        }
        DateTime {
            year,
            month,
            day: days as u8 + 1,
            hour: (seconds / 3600 % 24) as u8,
            minute: (seconds / 60 % 60) as u8,
            second: (seconds % 60) as u8,
        }
    }
}

fn days_in_month(year: u64, month: u8) -> u64 {
    let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    match month {
        2 if is_leap => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_agree_with_gnu_date() {
        for (seconds, expected) in [
            (0, (1970, 1, 1, 0, 0, 0)),
            (951_868_799, (2000, 2, 29, 23, 59, 59)),
            (1_735_689_599, (2024, 12, 31, 23, 59, 59)),
            (4_107_542_400, (2100, 3, 1, 0, 0, 0)),
            (13_574_608_496, (2400, 2, 29, 12, 34, 56)),
        ] {
            let at = DateTime::from_unix_seconds(seconds);
            assert_eq!((at.year, at.month, at.day, at.hour, at.minute, at.second), expected);
        }
    }
}
