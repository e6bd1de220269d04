//! A record to send.

use std::{borrow::Cow, fmt};

use bytes::Bytes;
use ottla_protocol::records::RecordFields;
use smallvec::SmallVec;

/// A key, a value or part of a header: bytes that are borrowed or owned, or null.
///
/// It converts from a reference to anything that is `AsRef<[u8]>`, from `String`, `Vec<u8>` and
/// `Bytes`, and from an `Option` of those, where `None` is null. `Debug` shows only its size.
#[derive(Clone, Default)]
pub struct Payload<'a>(Storage<'a>);

#[derive(Clone, Default)]
enum Storage<'a> {
    #[default]
    Null,
    Borrowed(&'a [u8]),
    Owned(Vec<u8>),
    Shared(Bytes),
}

impl Payload<'_> {
    /// Null, which differs from empty.
    pub const NULL: Self = Self(Storage::Null);

    #[inline]
    pub(crate) fn get(&self) -> Option<&[u8]> {
        match &self.0 {
            Storage::Null => None,
            Storage::Borrowed(bytes) => Some(bytes),
            Storage::Owned(bytes) => Some(bytes),
            Storage::Shared(bytes) => Some(bytes),
        }
    }

    fn copy(&self) -> Payload<'static> {
        self.get().map(<[u8]>::to_vec).into()
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Payload<'a> {
    #[inline]
    fn from(bytes: &'a T) -> Self {
        Self(Storage::Borrowed(bytes.as_ref()))
    }
}

impl From<Vec<u8>> for Payload<'_> {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Self(Storage::Owned(bytes))
    }
}

impl From<String> for Payload<'_> {
    #[inline]
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<Bytes> for Payload<'_> {
    #[inline]
    fn from(bytes: Bytes) -> Self {
        Self(Storage::Shared(bytes))
    }
}

impl<T: Into<Self>> From<Option<T>> for Payload<'_> {
    #[inline]
    fn from(payload: Option<T>) -> Self {
        payload.map_or(Self::NULL, Into::into)
    }
}

impl fmt::Debug for Payload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.get() {
            Some(bytes) => write!(f, "{} bytes", bytes.len()),
            None => f.write_str("null"),
        }
    }
}

/// A record to send. Its key and value are null until they are set, so a message with only a key
/// is a tombstone.
///
/// ```
/// use ottla_producer::Message;
///
/// let id = 7;
/// let message = Message::to("orders")
///     .key(format!("order-{id}"))
///     .value(r#"{"paid":true}"#)
///     .header("source", "checkout");
/// ```
#[derive(Clone, Debug)]
#[must_use]
#[doc(alias = "ProducerRecord", alias = "FutureRecord", alias = "BaseRecord")]
pub struct Message<'a> {
    pub(crate) topic: Cow<'a, str>,
    pub(crate) partition: Option<i32>,
    pub(crate) timestamp: Option<i64>,
    pub(crate) key: Payload<'a>,
    value: Payload<'a>,
    headers: SmallVec<[(Payload<'a>, Payload<'a>); 2]>,
}

impl<'a> Message<'a> {
    /// An empty record for `topic`.
    #[inline]
    pub fn to(topic: &'a (impl AsRef<str> + ?Sized)) -> Self {
        Self {
            topic: topic.as_ref().into(),
            partition: None,
            timestamp: None,
            key: Payload::NULL,
            value: Payload::NULL,
            headers: SmallVec::new(),
        }
    }

    /// Sets the key, which chooses the partition.
    #[inline]
    pub fn key(mut self, key: impl Into<Payload<'a>>) -> Self {
        self.key = key.into();
        self
    }

    /// Sets the value.
    #[inline]
    #[doc(alias = "payload")]
    pub fn value(mut self, value: impl Into<Payload<'a>>) -> Self {
        self.value = value.into();
        self
    }

    /// Adds a header. A name may be repeated. Kafka has no null name, so that is written as empty.
    #[inline]
    pub fn header(mut self, name: impl Into<Payload<'a>>, value: impl Into<Payload<'a>>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Names the partition, in place of the partitioner.
    #[inline]
    pub fn partition(mut self, partition: impl Into<Option<i32>>) -> Self {
        self.partition = partition.into();
        self
    }

    /// Sets the timestamp, in milliseconds since the Unix epoch. The default is the time of sending.
    #[inline]
    pub fn timestamp(mut self, timestamp: impl Into<Option<i64>>) -> Self {
        self.timestamp = timestamp.into();
        self
    }

    /// A copy that borrows nothing, to keep or to pass to another task.
    pub fn to_static(&self) -> Message<'static> {
        Message {
            topic: self.topic.to_string().into(),
            partition: self.partition,
            timestamp: self.timestamp,
            key: self.key.copy(),
            value: self.value.copy(),
            headers: self.headers.iter().map(|(name, value)| (name.copy(), value.copy())).collect(),
        }
    }

    #[inline]
    pub(crate) fn fields(&self) -> RecordFields<'_, impl Headers<'_>> {
        let headers =
            self.headers.iter().map(|(name, value)| (name.get().unwrap_or_default(), value.get()));
        RecordFields::new(self.key.get(), self.value.get(), headers)
    }
}

/// The headers of a record, as a batch takes them.
pub(crate) trait Headers<'a>:
    ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone
{
}

impl<'a, T: ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone> Headers<'a> for T {}
