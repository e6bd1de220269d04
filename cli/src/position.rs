//! Places in a log, as `--from`, `--until` and `--to` name them.

use std::{ops::RangeInclusive, str::FromStr, time::Duration};

use jiff::{Span, SpanRelativeTo, Timestamp, civil::DateTime, tz::TimeZone};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Position {
    Beginning,
    End,
    Offset(i64),
    /// So many offsets on or back. Each command says from where.
    Shift(i64),
    /// The first record at or after this many milliseconds since 1970.
    Time(i64),
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text, Timestamp::now()).ok_or(
            "expected beginning, end, an offset, +N or -N, a time like 2025-06-01T12:00:00Z, a \
             duration ago like 15m, or @ and milliseconds since 1970",
        )
    }
}

impl Position {
    fn parse(text: &str, now: Timestamp) -> Option<Self> {
        if let Ok(number) = text.parse() {
            let is_signed = text.starts_with(['+', '-']);
            return Some(if is_signed { Self::Shift(number) } else { Self::Offset(number) });
        }
        let time = match (text, text.strip_prefix('@')) {
            ("beginning" | "earliest", _) => return Some(Self::Beginning),
            ("end" | "latest", _) => return Some(Self::End),
            (_, Some(millis)) => millis.parse().ok().filter(|millis| *millis >= 0)?,
            // `+1h` reads as an hour ahead, which is not what it would do.
            _ if text.starts_with('+') => return None,
            _ => match timestamp(text) {
                Some(time) => time.as_millisecond(),
                None => now.as_millisecond() - i64::try_from(span(text)?.as_millis()).ok()?,
            },
        };
        Some(Self::Time(time.max(0)))
    }

    pub(crate) fn time(self) -> Option<i64> {
        if let Self::Time(time) = self { Some(time) } else { None }
    }

    /// The offset that is asked for, which the log need not have. `origin` is where a shift starts,
    /// and `at_time` is what the leader has found for [`time`](Self::time).
    pub(crate) fn offset(
        self,
        log: &RangeInclusive<i64>,
        origin: i64,
        at_time: Option<i64>,
    ) -> i64 {
        match self {
            Self::Beginning => *log.start(),
            Self::End => *log.end(),
            Self::Offset(offset) => offset,
            Self::Shift(by) => origin.saturating_add(by),
            Self::Time(_) => at_time.unwrap_or(*log.end()),
        }
    }
}

/// Unlike `clamp`, this allows for a start that retention has moved past an end read earlier.
pub(crate) fn within(log: &RangeInclusive<i64>, offset: i64) -> i64 {
    offset.min(*log.end()).max(*log.start())
}

/// A time without an offset is in UTC, as it is for Kafka's own tools.
fn timestamp(text: &str) -> Option<Timestamp> {
    // A zone's name alone would be passed over, and the time read as UTC.
    let civil = || text.parse::<DateTime>().ok().filter(|_| !text.contains('['));
    text.parse().ok().or_else(|| TimeZone::UTC.to_timestamp(civil()?).ok())
}

fn span(text: &str) -> Option<Duration> {
    let span = text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours());
    Some(span.ok()?.unsigned_abs())
}

pub(crate) fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let duration = span(text).filter(|duration| !duration.is_zero() && !text.starts_with('-'));
    duration.ok_or("expected a duration like 500ms, 30s or 1h30m")
}

#[cfg(test)]
mod tests {
    use super::{Position::*, *};

    #[test]
    fn each_way_to_name_a_position_is_read() {
        let (noon, hour) = (1_748_779_200_000, 3_600_000);
        let cases = [
            ("beginning", Some(Beginning)),
            ("latest", Some(End)),
            ("20250601", Some(Offset(20_250_601))),
            ("-10", Some(Shift(-10))),
            ("+1", Some(Shift(1))),
            ("@25", Some(Time(25))),
            ("2025-06-01T12:00:00Z", Some(Time(noon))),
            ("2025-06-01T14:00:00.5+02:00", Some(Time(noon + 500))),
            ("2025-06-01 12:00", Some(Time(noon))),
            ("2025-06-01", Some(Time(noon - 12 * hour))),
            ("1960-01-01", Some(Time(0))),
            ("1h30m", Some(Time(noon - hour * 3 / 2))),
            ("-2d", Some(Time(noon - 48 * hour))),
            ("PT1H", Some(Time(noon - hour))),
            ("+1h", None),
            ("@-1", None),
            ("2025-13-01", None),
            ("2025-06-01T12:00[Europe/Oslo]", None),
            ("99999999999999999999", None),
            ("", None),
        ];
        let now = Timestamp::from_millisecond(noon).unwrap();
        for (text, expected) in cases {
            assert_eq!(Position::parse(text, now), expected, "{text}");
        }
    }
}
