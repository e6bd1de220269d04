use alloc::boxed::Box;
use core::fmt;

/// A wait or an ack that the queue refused. The queue is as it was before the call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub(crate) topic: Box<str>,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) kind: ErrorKind,
}

/// Why the queue refused a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A wait for a negative offset, or for `i64::MAX`, which has no next offset to commit.
    InvalidOffset,
    /// A wait for an offset no higher than one already received.
    NotRising,
    /// An ack for an offset that was never received or is already acked.
    NotWaiting,
    /// A wait for a range too long to fit in memory.
    RangeTooLong,
}

impl Error {
    /// Why the call was refused.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The offset that was refused, or the start of the range.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The queue's topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The queue's partition.
    pub fn partition(&self) -> i32 {
        self.partition
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "offset {}", self.offset)?;
        if !self.topic.is_empty() {
            write!(f, " of {}-{}", self.topic.escape_debug(), self.partition)?;
        }
        f.write_str(match self.kind {
            ErrorKind::InvalidOffset => " is not one that a record can have",
            ErrorKind::NotRising => {
                " is not above the last one received; start a new queue after a seek or a rebalance"
            }
            ErrorKind::NotWaiting => " was never received or is already acked",
            ErrorKind::RangeTooLong => " starts a range too long to fit in memory",
        })
    }
}

impl core::error::Error for Error {}
