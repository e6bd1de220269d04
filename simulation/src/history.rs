//! What a run leaves behind for the checker: what each member saw and did, and what the logs held.
//!
//! It names no client and no cluster, so a run on real brokers can be written down the same way.

use std::{collections::BTreeMap, time::Duration};

/// One life of one consumer. A restart takes a new number.
pub type Member = u32;

/// Numbers the partitions of all topics together.
pub type Partition = u32;

/// Something that happened. Times in a history count from any one moment, and never fall.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    /// An assign callback began.
    Assigned {
        member: Member,
        partition: Partition,
    },
    /// That callback failed, so no notice is owed.
    AssignFailed {
        member: Member,
        partition: Partition,
    },
    /// A revoked or lost callback began.
    Unassigned {
        member: Member,
        partition: Partition,
        lost: bool,
    },
    /// The partition is being given up in order, and nothing will keep its commit from arriving.
    /// So what is finished by now, or within `grace`, is never delivered again. Without `gaps`,
    /// that holds only up to the first unfinished record.
    HandedOver {
        member: Member,
        partition: Partition,
        grace: Duration,
        gaps: bool,
    },
    /// `ticket` names this delivery among the member's, and `id` is read from the record's value.
    Delivered {
        member: Member,
        partition: Partition,
        offset: i64,
        id: u64,
        ticket: u64,
    },
    /// Written down just before the consumer is told, by an ack or by the next poll.
    Finished {
        member: Member,
        ticket: u64,
    },
    /// The application moved the position, and so does without the records below it.
    Sought {
        member: Member,
        partition: Partition,
        offset: i64,
    },
    Paused {
        member: Member,
        partition: Partition,
        paused: bool,
    },
    /// The coordinator stored an offset. One that is only seen later has no `member`.
    Committed {
        member: Option<Member>,
        partition: Partition,
        offset: i64,
        epoch: Option<i32>,
    },
    /// An unclean election cut the log back to `offset`.
    Truncated {
        partition: Partition,
        offset: i64,
    },
    /// A call failed. It is `foreseen` if the faults of the run explain it.
    Failed {
        member: Member,
        error: String,
        foreseen: bool,
    },
    /// The member crashed, or began to close without a commit.
    Abandoned {
        member: Member,
    },
    /// Closing ran every callback.
    Closed {
        member: Member,
    },
    /// Faults have stopped for good, and applications behave from here on.
    Calm,
    /// How many there are of something that should have gone back to zero.
    Leftover {
        what: String,
        count: usize,
    },
    /// For the reader of a trace only.
    Note(String),
}

/// A record that was written, whatever became of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Written {
    pub offset: i64,
    /// Tells it from others that had its offset before a truncation.
    pub id: u64,
    /// The epoch of the leader that wrote it. Zero will do for a log that is never truncated.
    pub epoch: i32,
    /// From when it may be delivered. `None` if it was aborted.
    pub readable: Option<Duration>,
    /// When compaction, retention or truncation removed it.
    pub removed: Option<Duration>,
}

/// The truth about one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Log {
    /// In any order.
    pub records: Vec<Written>,
    /// The offset that the group must have committed in the end.
    pub end: i64,
}

/// What the settings and the faults of a run allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limits {
    /// How long two members may both be given one partition's records, because one of them has yet
    /// to learn of its loss.
    pub overlap: Duration,
    /// How long after [`Event::Calm`] the group may take to finish and commit everything.
    pub recovery: Duration,
}

/// A whole run of one group that starts at the beginning of its logs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct History {
    pub events: Vec<(Duration, Event)>,
    pub logs: BTreeMap<Partition, Log>,
    pub limits: Limits,
}
