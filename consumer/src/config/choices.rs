//! Settings that are one of a few words.

use std::{fmt, str::FromStr, time::Duration};

use ottla_client::{
    config::{
        choices::fold,
        value::{Value, expected},
    },
    words,
};

use crate::Error;

/// How a group agrees on who reads what.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GroupProtocol {
    /// One of the members runs the assignor. Every broker supports this.
    #[default]
    Classic,
    /// The broker assigns partitions (KIP-848). Needs Kafka 4.0.
    Consumer,
}

/// Which records of transactions are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum IsolationLevel {
    /// Only those of committed transactions, and those outside any.
    #[default]
    ReadCommitted,
    /// All of them, even if their transaction is open or was aborted.
    ReadUncommitted,
}

/// Where to read a partition that has no committed offset, or whose position is out of range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "OffsetResetStrategy")]
pub enum OffsetReset {
    /// At the oldest record that is kept.
    Earliest,
    /// At the end of the log.
    Latest,
    /// At the first record that is no older than this.
    ByDuration(Duration),
    /// Nowhere: `poll` returns an error until the application seeks.
    #[doc(alias = "none")]
    Error,
}

words!(
    GroupProtocol,
    Error,
    "group.protocol",
    [("classic", Self::Classic), ("consumer", Self::Consumer)]
);
words!(
    IsolationLevel,
    Error,
    "isolation.level",
    [("read_committed", Self::ReadCommitted), ("read_uncommitted", Self::ReadUncommitted)]
);

#[doc(hidden)]
impl Value for OffsetReset {
    type Given = Self;

    fn accept(given: Self, _: usize) -> Result<Self, String> {
        const CENTURY: Duration = Duration::from_secs(36_500 * 86_400);
        match given {
            Self::ByDuration(age) if age > CENTURY => Err("expected at most 100 years".into()),
            _ => Ok(given),
        }
    }

    fn parse(text: &str, least: usize) -> Result<Self, String> {
        let reset = match fold(text).as_str() {
            "earliest" | "smallest" | "beginning" => Some(Self::Earliest),
            "latest" | "largest" | "end" => Some(Self::Latest),
            "none" | "error" => Some(Self::Error),
            other => other.strip_prefix("by_duration:").and_then(age).map(Self::ByDuration),
        };
        let allowed = "earliest, latest, none, or by_duration: and days to seconds, like P1DT12H";
        Self::accept(reset.ok_or_else(|| expected(allowed, text))?, least)
    }

    fn show(&self) -> Option<String> {
        Some(self.to_string())
    }
}

/// An ISO 8601 duration. Months and years have no fixed length: `P5M` is a slip for `PT5M`.
fn age(text: &str) -> Option<Duration> {
    let text = text.trim().to_ascii_uppercase();
    match iso8601::parsers::parse_duration(text.as_bytes()) {
        Ok(([], age @ iso8601::Duration::YMDHMS { year: 0, month: 0, .. })) => Some(age.into()),
        _ => None,
    }
}

impl fmt::Display for OffsetReset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Earliest => f.pad("earliest"),
            Self::Latest => f.pad("latest"),
            Self::ByDuration(age) => write!(f, "by_duration:PT{}S", age.as_secs_f64()),
            Self::Error => f.pad("none"),
        }
    }
}

impl FromStr for OffsetReset {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text, 0).map_err(|problem| Error::config("auto.offset.reset", problem))
    }
}
