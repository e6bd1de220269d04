use bytes::Bytes;
use ottla_protocol::records::{Compression, NewRecord, RecordView};

/// A record to append, or one that was. Text and bytes convert into a record with that value, and
/// a pair into one with a key and a value.
///
/// ```
/// use ottla_testkit::Record;
///
/// let paid = Record::from(("order-7", "paid")).with_header("trace", "abc");
/// let tombstone = Record::new().with_key("order-7");
/// assert_eq!((paid.value(), tombstone.value()), (Some(&b"paid"[..]), None));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Record {
    key: Option<Bytes>,
    value: Option<Bytes>,
    headers: Vec<(String, Option<Bytes>)>,
    pub(crate) timestamp: Option<i64>,
}

impl Record {
    /// A record with a null key and a null value.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the key.
    pub fn with_key(self, key: impl AsRef<[u8]>) -> Self {
        Self { key: Some(Bytes::copy_from_slice(key.as_ref())), ..self }
    }

    /// Sets the value.
    pub fn with_value(self, value: impl AsRef<[u8]>) -> Self {
        Self { value: Some(Bytes::copy_from_slice(value.as_ref())), ..self }
    }

    /// Adds a header. Keys may repeat.
    pub fn with_header(mut self, key: impl Into<String>, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((key.into(), Some(Bytes::copy_from_slice(value.as_ref()))));
        self
    }

    /// Adds a header whose value is null.
    pub fn with_null_header(mut self, key: impl Into<String>) -> Self {
        self.headers.push((key.into(), None));
        self
    }

    /// Sets the timestamp, in milliseconds since 1970. Without one, the record gets the
    /// [cluster's time](crate::START_TIMESTAMP) when it is appended.
    pub fn with_timestamp(self, timestamp: i64) -> Self {
        Self { timestamp: Some(timestamp), ..self }
    }

    /// The key, unless it is null.
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    /// The value, unless it is null.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }

    /// The headers, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        self.headers.iter().map(|(key, value)| (key.as_str(), value.as_deref()))
    }

    /// The timestamp. A record in a log always has one.
    pub fn timestamp(&self) -> Option<i64> {
        self.timestamp
    }

    pub(crate) fn decoded(view: RecordView<'_>) -> Self {
        let copy = |bytes: Option<&[u8]>| bytes.map(Bytes::copy_from_slice);
        Self {
            key: copy(view.key()),
            value: copy(view.value()),
            headers: view.headers().map(|it| (it.key().into_owned(), copy(it.value()))).collect(),
            timestamp: Some(view.timestamp().unwrap_or(-1)),
        }
    }

    pub(crate) fn at(&self, offset: i64) -> NewRecord<'_> {
        let mut new = NewRecord::new().offset(offset).timestamp(self.timestamp.unwrap_or(-1));
        if let Some(key) = &self.key {
            new = new.key(key);
        }
        if let Some(value) = &self.value {
            new = new.value(value);
        }
        self.headers().fold(new, |new, (key, value)| new.header(key, value))
    }
}

macro_rules! from_value {
    ($($type:ty),*) => {$(
        impl From<$type> for Record {
            fn from(value: $type) -> Self {
                Self::new().with_value(value)
            }
        }
    )*};
}

from_value!(&str, String, &String, &[u8], Vec<u8>, Bytes);

impl<const N: usize> From<&[u8; N]> for Record {
    fn from(value: &[u8; N]) -> Self {
        Self::new().with_value(value)
    }
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>> From<(K, V)> for Record {
    fn from((key, value): (K, V)) -> Self {
        Self::new().with_key(key).with_value(value)
    }
}

/// Records that are stored together. Any collection of records converts into an uncompressed one.
///
/// ```
/// use ottla_testkit::{Batch, Compression};
///
/// let batch = Batch::new(["a", "b"]).with_compression(Compression::Zstd);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Batch {
    pub(crate) records: Vec<Record>,
    pub(crate) compression: Compression,
    pub(crate) append_time: Option<i64>,
}

impl Batch {
    /// An uncompressed batch.
    pub fn new(records: impl IntoIterator<Item: Into<Record>>) -> Self {
        let records = records.into_iter().map(Into::into).collect();
        Self { records, compression: Compression::None, append_time: None }
    }

    /// Sets the codec.
    pub fn with_compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// Stamps the batch as a topic with `LogAppendTime` would: readers see this timestamp on every
    /// record.
    pub fn with_log_append_time(self, timestamp: i64) -> Self {
        Self { append_time: Some(timestamp), ..self }
    }
}

impl<I: IntoIterator<Item: Into<Record>>> From<I> for Batch {
    fn from(records: I) -> Self {
        Self::new(records)
    }
}
