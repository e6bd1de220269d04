use std::borrow::Cow;
use std::fmt;
use std::iter::FusedIterator;

use super::RecordBlock;
use super::cursor::Cursor;
use super::index::Slot;

pub(super) const NO_TIMESTAMP: i64 = -1;

/// Who set a record's timestamp.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TimestampType {
    /// The producer.
    CreateTime,
    /// The broker, as it appended the record.
    LogAppendTime,
    /// Nobody: the record is in the v0 format, which has no timestamps.
    #[doc(alias("NoTimestampType", "NotAvailable"))]
    NoTimestamp,
}

/// One record of a [`RecordBlock`].
///
/// `Debug` shows the sizes of the key and value, and not their contents.
#[derive(Clone, Copy)]
pub struct RecordView<'a> {
    pub(super) block: &'a RecordBlock,
    pub(super) slot: &'a Slot,
}

impl<'a> RecordView<'a> {
    /// The record's offset in its partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.block.index.offset_of(self.slot)
    }

    /// Milliseconds since the Unix epoch, if the record has a timestamp.
    #[inline]
    pub fn timestamp(&self) -> Option<i64> {
        Some(self.slot.timestamp).filter(|timestamp| *timestamp != NO_TIMESTAMP)
    }

    /// Who set the timestamp.
    #[inline]
    pub fn timestamp_type(&self) -> TimestampType {
        self.block.format.timestamp_type
    }

    /// The epoch of the leader that appended the record.
    #[inline]
    pub fn leader_epoch(&self) -> Option<i32> {
        self.block.leader_epoch
    }

    /// The key. Null is `None`, which differs from empty.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.slot.key.of(&self.block.data)
    }

    /// The value. Null, a tombstone, is `None`, which differs from empty.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.slot.value.of(&self.block.data)
    }

    /// The headers, in the order written. Keys may repeat.
    #[inline]
    pub fn headers(&self) -> Headers<'a> {
        let mut cursor = Cursor { data: &self.block.data, position: self.slot.value.end() };
        let count = if self.block.format.has_headers { cursor.unsigned() } else { None };
        Headers { cursor, remaining: count.unwrap_or(0) as usize }
    }

    /// The bytes that the record takes uncompressed, with its headers and framing.
    #[inline]
    pub fn size(&self) -> usize {
        self.slot.size as usize
    }
}

impl fmt::Debug for RecordView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordView")
            .field("offset", &self.offset())
            .field("timestamp", &self.timestamp())
            .field("key_len", &self.key().map(<[u8]>::len))
            .field("value_len", &self.value().map(<[u8]>::len))
            .field("headers", &self.headers())
            .finish()
    }
}

/// The headers of a record, parsed as they are asked for.
#[derive(Clone, Default)]
pub struct Headers<'a> {
    pub(super) cursor: Cursor<'a>,
    remaining: usize,
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        self.remaining = self.remaining.checked_sub(1)?;
        let (key, value) = self.cursor.header()?;
        Some(Header { key: key.of(self.cursor.data)?, value: value.of(self.cursor.data) })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Headers<'_> {}
impl FusedIterator for Headers<'_> {}

impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}

/// One header of a record.
///
/// `Debug` shows the size of the value, and not its contents.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Header<'a> {
    key: &'a [u8],
    value: Option<&'a [u8]>,
}

impl<'a> Header<'a> {
    /// The key. Brokers do not enforce UTF-8, so invalid bytes become U+FFFD, as in Java.
    #[inline]
    pub fn key(&self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.key)
    }

    /// The key exactly as it was written.
    #[inline]
    pub fn key_bytes(&self) -> &'a [u8] {
        self.key
    }

    /// The value. Null is `None`, which differs from empty.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }
}

impl fmt::Debug for Header<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Header")
            .field("key", &self.key())
            .field("value_len", &self.value.map(<[u8]>::len))
            .finish()
    }
}
