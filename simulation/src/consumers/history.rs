//! What a run leaves behind for the checker: what each member saw and did, and what the logs held.
//!
//! It names no client and no cluster, so a run on real brokers can be written down the same way.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::Duration,
};

/// One life of one consumer. A restart takes a new number.
pub type Member = u32;

/// Numbers the names of topics.
pub type Topic = u32;

/// Numbers the partitions of all topics together. A recreated partition keeps its number.
pub type Partition = u32;

/// Something that happened. Times in a history count from any one moment, and never fall.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    /// The application changed what it reads, so the consumer may forget what it knew of topics.
    Subscribed {
        member: Member,
    },
    /// A broker has told the member which partitions the topic has, or that it does not exist.
    Informed {
        member: Member,
        topic: Topic,
    },
    /// The application assigned itself the partition, beside whoever has it in the group.
    AssignedByHand {
        member: Member,
        partition: Partition,
    },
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
    /// A revoked or lost callback began, or the application began to give up what it had assigned.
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
    /// Like a delivery, but a processor's handler got the record. It may overtake those that
    /// `order` allows it to, and comes again if the handler fails.
    Started {
        member: Member,
        partition: Partition,
        offset: i64,
        id: u64,
        ticket: u64,
        order: Order,
    },
    /// A partition's task was told that it had read to the end.
    CaughtUp {
        member: Member,
        partition: Partition,
    },
    /// A handler or a partition's task was dropped before it had returned.
    Cancelled {
        member: Member,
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
    /// The application made the seek that an error advised, and does without these offsets only.
    SkippedBatch {
        member: Member,
        partition: Partition,
        offsets: Range<i64>,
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
    /// The coordinator has refused a member's commit, as it does during a rebalance.
    CommitRefused {
        partition: Partition,
    },
    /// The coordinator was found to have dropped the stored offset for its age.
    Expired {
        partition: Partition,
    },
    /// The partition's next log began. A log without this event is older than the group.
    Created {
        partition: Partition,
    },
    /// The partition's log went with its topic, and so did the stored offset.
    Deleted {
        partition: Partition,
    },
    /// An unclean election cut the log back to `offset`.
    Truncated {
        partition: Partition,
        offset: i64,
    },
    /// A broker sent a whole batch, in answer to a request that it had had for `waited`.
    Fetched {
        member: Member,
        partition: Partition,
        base_offset: i64,
        bytes: usize,
        waited: Duration,
    },
    LeaderMoved {
        partition: Partition,
    },
    /// The most that the member was seen to hold of something, and what its settings allow.
    Held {
        member: Member,
        what: Holding,
        most: usize,
        bound: usize,
    },
    /// The longest that the member was seen to get no record at all, while a partition of its own
    /// had records to fetch and room for unfinished work.
    Starved {
        member: Member,
        partition: Partition,
        time: Duration,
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
    /// The member began a shutdown that is to commit all that it has finished by now.
    Closing {
        member: Member,
    },
    /// That shutdown returned `Ok`.
    ClosedOk {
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
    /// Something that the run waited for did not come about in time.
    Overdue(String),
    /// For the reader of a trace only.
    Note(String),
}

/// What a consumer holds within a bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holding {
    PrefetchedBytes,
    UnackedRecords,
}

/// Which of a partition's records a processor handles one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    ByKey,
    ByPartition,
    Unordered,
    /// In batches, of which the last may be written while the partition drains. The record
    /// `follows` another of its partition in the batch, or is the first.
    Batched {
        follows: bool,
    },
}

/// A record that was written, whatever became of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Written {
    pub offset: i64,
    /// Tells it from others that had its offset before a truncation.
    pub id: u64,
    pub key: u8,
    /// The epoch of the leader that wrote it. Zero will do for a log that is never truncated.
    pub epoch: i32,
    /// From when it may be delivered. `None` if it was aborted.
    pub readable: Option<Duration>,
    /// When compaction, retention, truncation or the deletion of its topic removed it.
    pub removed: Option<Duration>,
}

/// The truth about one partition, from its creation to its deletion.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Log {
    pub topic: Topic,
    /// The last stable offset before the run, below which a new group that starts at the end
    /// reads nothing.
    pub first_end: i64,
    /// Whether an unclean election cuts it back at some point.
    pub is_truncated: bool,
    /// In any order.
    pub records: Vec<Written>,
    /// The offset that the group must have committed in the end.
    pub end: i64,
}

/// The members' `auto.offset.reset`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Reset {
    #[default]
    Earliest,
    Latest,
    /// A member reads a log from its start if it knew the topic before that log began.
    Unset,
}

/// What the settings and the faults of a run allow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Limits {
    /// How long two members may both be given one partition's records, because one of them has yet
    /// to learn of its loss.
    pub overlap: Duration,
    /// The group assigns partitions by their topic's id, as under KIP-848.
    pub by_topic_id: bool,
    /// How long after [`Event::Calm`] the group may take to finish and commit everything.
    pub recovery: Duration,
    pub reset: Reset,
    /// How long after a deletion a commit for the old topic may still be stored for the new one.
    /// `None` where commits name their topic by its id.
    pub stale_commit: Option<Duration>,
    /// How soon after its first record a member must have stored a start that it chose, if nothing
    /// keeps its commits from arriving.
    pub start_stored: Option<Duration>,
    /// How long a member may own a partition without writing its offset again, likewise.
    pub commit_renewed: Option<Duration>,
    /// How far prefetch may pass its bound, since a batch cannot be fetched in part.
    pub prefetch_excess: usize,
    /// How long a member may be starved.
    pub starvation: Duration,
    /// How long before a broker takes it up a fetch may have been sent.
    pub fetch_in_flight: Duration,
}

/// A whole run of one group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct History {
    pub events: Vec<(Duration, Event)>,
    /// Every log that each partition has had, oldest first.
    pub logs: BTreeMap<Partition, Vec<Log>>,
    /// The members that have auto-commit on.
    pub auto_committers: BTreeSet<Member>,
    pub limits: Limits,
}
