//! What a run of producers leaves behind: what each sent and was told, and what the logs hold.

use std::time::Duration;

/// One life of one producer. A restart takes a new number.
pub type Producer = u32;

/// Numbers the records of a run, and is what their values start with.
pub type Id = u64;

/// Numbers the transactions of a run.
pub type Transaction = u64;

/// Something that happened.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    /// The producer has taken over a transactional id. `asked` is when it began to connect.
    TookOver { producer: Producer, transactional_id: u32, asked: Duration },
    /// `send` has taken a record, for the `partition` that the application named if any. One that it
    /// refused, or whose call was cancelled, has no event.
    Sent { producer: Producer, id: Id, transaction: Option<Transaction>, partition: Option<i32> },
    /// The record's delivery gave its place.
    Written { id: Id, partition: i32, offset: i64 },
    /// The record's delivery failed, and was not in doubt.
    NotWritten { id: Id },
    /// The application dropped the record's delivery, so only a flush can tell of a failure.
    Unawaited { id: Id },
    /// A flush or a close has returned.
    Flushed { producer: Producer, ok: bool },
    /// The application began to commit. A transaction without this event must never take effect.
    Committing { producer: Producer, transaction: Transaction },
    /// The commit returned `Ok`, or an error that was not in doubt.
    Ended { transaction: Transaction, committed: bool },
    /// A call failed. It is `foreseen` if the faults of the run explain it.
    Failed { producer: Producer, error: String, foreseen: bool },
    /// The most memory that a producer was seen to hold for records, and its `buffer.memory`.
    Buffered { producer: Producer, bytes: usize, bound: usize },
    /// How many there are of something that should have gone back to zero.
    Leftover { what: String, count: usize },
    /// Something that the run waited for did not come about in time.
    Overdue(String),
    /// For the reader of a trace only.
    Note(String),
}

/// A record in a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stored {
    pub offset: i64,
    pub id: Id,
    /// Whether a `read_committed` consumer gets it.
    pub visible: bool,
}

/// A whole run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct History {
    pub events: Vec<(Duration, Event)>,
    /// The partitions that were written to, as they are in the end.
    pub logs: Vec<Vec<Stored>>,
    /// In a run of pipelines, the visible records of each partition that they were to copy.
    pub inputs: Option<Vec<Vec<Id>>>,
    /// The brokers are older than Kafka 3.6, and requests can be held up. A batch that arrives after
    /// its transaction's abort then becomes part of the next transaction.
    pub takes_late_batches: bool,
}
