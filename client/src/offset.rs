//! The offsets that applications commit and look up.

/// A partition's entry in its group: the offset of the **next** record to read.
///
/// A bare `i64` converts into one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "OffsetAndMetadata")]
pub struct CommitOffset {
    offset: i64,
    leader_epoch: Option<i32>,
    metadata: String,
}

impl CommitOffset {
    /// An offset without metadata. To commit a record, pass its offset plus one.
    pub fn new(offset: i64) -> Self {
        Self { offset, leader_epoch: None, metadata: String::new() }
    }

    /// Stores text with the offset. Brokers take 4,096 characters by default.
    #[must_use]
    pub fn with_metadata(mut self, metadata: impl Into<String>) -> Self {
        self.metadata = metadata.into();
        self
    }

    /// Sets the leader epoch of the last record read, which lets the next owner detect a truncated
    /// log. A consumer fills it in for records that it delivered itself.
    #[must_use]
    pub fn with_leader_epoch(mut self, leader_epoch: impl Into<Option<i32>>) -> Self {
        self.leader_epoch = leader_epoch.into().filter(|epoch| *epoch >= 0);
        self
    }

    /// The offset of the next record to read.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The leader epoch of the record before it, if known.
    pub fn leader_epoch(&self) -> Option<i32> {
        self.leader_epoch
    }

    /// The text stored with the offset, which is empty if there is none.
    pub fn metadata(&self) -> &str {
        &self.metadata
    }
}

impl From<i64> for CommitOffset {
    fn from(offset: i64) -> Self {
        Self::new(offset)
    }
}

impl From<&i64> for CommitOffset {
    fn from(offset: &i64) -> Self {
        Self::new(*offset)
    }
}

impl From<&Self> for CommitOffset {
    fn from(offset: &Self) -> Self {
        offset.clone()
    }
}

/// The first record at or after a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "OffsetAndTimestamp")]
pub struct TimedOffset {
    pub(crate) offset: i64,
    pub(crate) timestamp: i64,
}

impl TimedOffset {
    /// The record's offset.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The record's timestamp, in milliseconds since the Unix epoch.
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }
}
