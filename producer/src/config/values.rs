//! How the producer's own kinds of value are read, checked and shown.

use std::time::Duration;

use ottla_client::config::value::{MOST, Value, expected};
use ottla_protocol::records::Compression;

use crate::partitioner::{PartitionFn, Partitioner};

/// Who must have a record before it counts as written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Acks {
    /// Every in-sync replica. Only this allows idempotence and transactions.
    #[default]
    All,
    /// The leader. A record is lost if the leader fails before it is copied.
    Leader,
    /// Nobody: a record counts as written once it is sent. It has no offset, and a broker's refusal
    /// goes unnoticed.
    None,
}

impl Acks {
    pub(crate) fn wire(self) -> i16 {
        match self {
            Self::All => -1,
            Self::Leader => 1,
            Self::None => 0,
        }
    }
}

const ACKS: &[(&str, Acks)] =
    &[("all", Acks::All), ("-1", Acks::All), ("1", Acks::Leader), ("0", Acks::None)];

const CODECS: &[(&str, Compression)] = &[
    ("none", Compression::None),
    ("gzip", Compression::Gzip),
    ("snappy", Compression::Snappy),
    ("lz4", Compression::Lz4),
    ("zstd", Compression::Zstd),
];

const PARTITIONERS: &[(&str, Partitioner)] = &[
    ("murmur2_random", Partitioner::Murmur2Random),
    ("murmur2", Partitioner::Murmur2),
    ("consistent_random", Partitioner::ConsistentRandom),
    ("consistent", Partitioner::Consistent),
    ("fnv1a_random", Partitioner::Fnv1aRandom),
    ("fnv1a", Partitioner::Fnv1a),
    ("random", Partitioner::Random),
];

fn choose<T: Copy>(words: &[(&str, T)], text: &str) -> Result<T, String> {
    let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    let allowed = || words.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ");
    found.map(|(_, value)| *value).ok_or_else(|| expected(format!("one of {}", allowed()), text))
}

fn word<T: PartialEq>(words: &[(&str, T)], value: &T) -> Option<String> {
    words.iter().find(|(_, known)| known == value).map(|(word, _)| (*word).to_owned())
}

#[doc(hidden)]
impl Value for Acks {
    type Given = Self;

    fn accept(given: Self, _: usize) -> Result<Self, String> {
        Ok(given)
    }

    fn parse(text: &str, _: usize) -> Result<Self, String> {
        choose(ACKS, text)
    }

    fn show(&self) -> Option<String> {
        word(ACKS, self)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Codec(pub(crate) Compression);

impl Value for Codec {
    type Given = Compression;

    fn accept(given: Compression, _: usize) -> Result<Self, String> {
        Ok(Self(given))
    }

    fn parse(text: &str, _: usize) -> Result<Self, String> {
        choose(CODECS, text).map(Self)
    }

    fn show(&self) -> Option<String> {
        word(CODECS, &self.0)
    }
}

#[derive(Clone)]
pub(crate) enum Partitioning {
    BuiltIn(Partitioner),
    Custom(PartitionFn),
}

impl Default for Partitioning {
    fn default() -> Self {
        Self::BuiltIn(Partitioner::default())
    }
}

impl Value for Partitioning {
    type Given = Self;

    fn accept(given: Self, _: usize) -> Result<Self, String> {
        Ok(given)
    }

    fn parse(text: &str, _: usize) -> Result<Self, String> {
        choose(PARTITIONERS, text).map(Self::BuiltIn)
    }

    fn show(&self) -> Option<String> {
        match self {
            Self::BuiltIn(partitioner) => word(PARTITIONERS, partitioner),
            Self::Custom(_) => Some("[function]".into()),
        }
    }
}

/// A level of compression. Both Java and librdkafka write the default as -1.
#[derive(Clone, Copy)]
pub(crate) struct Level(pub(crate) Option<i32>);

impl Value for Level {
    type Given = i32;

    fn accept(given: i32, _: usize) -> Result<Self, String> {
        Ok(Self(Some(given).filter(|level| *level != -1)))
    }

    fn parse(text: &str, least: usize) -> Result<Self, String> {
        Self::accept(text.parse().map_err(|_| expected("a whole number", text))?, least)
    }

    fn show(&self) -> Option<String> {
        Some(self.0.unwrap_or(-1).to_string())
    }
}

/// Milliseconds that may have a fraction, as librdkafka's do.
#[derive(Clone, Copy)]
pub(crate) struct Linger(pub(crate) Duration);

impl Value for Linger {
    type Given = Duration;

    fn accept(given: Duration, least: usize) -> Result<Self, String> {
        Duration::accept(given, least).map(Self)
    }

    fn parse(text: &str, _: usize) -> Result<Self, String> {
        let millis = text.parse::<f64>().ok().filter(|it| (0.0..=MOST as f64).contains(it));
        let millis = millis.ok_or_else(|| expected(format!("0 to {MOST} milliseconds"), text))?;
        Ok(Self(Duration::from_micros((millis * 1e3).round() as u64)))
    }

    fn show(&self) -> Option<String> {
        Some((self.0.as_micros() as f64 / 1e3).to_string())
    }
}

/// A time limit. Files write "none" as a huge number or as zero, and both become 24 days.
#[derive(Clone, Copy)]
pub(crate) struct Patience<const ZERO_IS_NONE: bool>(pub(crate) Duration);

impl<const ZERO_IS_NONE: bool> Value for Patience<ZERO_IS_NONE> {
    type Given = Duration;

    fn accept(given: Duration, _: usize) -> Result<Self, String> {
        let longest = Duration::from_millis(MOST as u64);
        Ok(Self(if ZERO_IS_NONE && given.is_zero() { longest } else { given.min(longest) }))
    }

    fn parse(text: &str, least: usize) -> Result<Self, String> {
        let millis = text.parse().map_err(|_| expected("whole milliseconds", text))?;
        Self::accept(Duration::from_millis(millis), least)
    }

    fn show(&self) -> Option<String> {
        self.0.show()
    }
}

/// A number of bytes that is given in units of `UNIT`, and may pass 2 GiB.
#[derive(Clone, Copy)]
pub(crate) struct Bytes<const UNIT: usize>(pub(crate) usize);

impl<const UNIT: usize> Value for Bytes<UNIT> {
    type Given = usize;

    fn accept(given: usize, least: usize) -> Result<Self, String> {
        Self::parse(&given.to_string(), least)
    }

    fn parse(text: &str, least: usize) -> Result<Self, String> {
        let units = text.parse::<usize>().ok().filter(|units| *units >= least);
        let units = units.ok_or_else(|| expected(format!("a whole number from {least}"), text))?;
        Ok(Self(units.saturating_mul(UNIT)))
    }

    fn show(&self) -> Option<String> {
        Some((self.0 / UNIT).to_string())
    }
}
