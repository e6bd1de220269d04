//! A consumer's condition at one moment.

use std::{collections::BTreeMap, time::Duration};

use ottla_protocol::TopicPartition;

/// Where a consumer stands with its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GroupState {
    /// It has no subscription. It may have partitions through `assign`.
    Unsubscribed,
    /// It is subscribed, and joins at the next poll.
    AwaitingPoll,
    /// It is joining, or its assignment is changing, which ends only inside `poll`.
    Rebalancing,
    /// It is a member, and has all that the group has given it so far. A cooperative member may be
    /// stable between getting its first partitions and those that others have yet to give up.
    Stable,
    /// It is giving its partitions up in order to leave.
    Leaving,
    /// It was closed, or met a fatal error.
    Stopped,
}

/// A snapshot from [`ConsumerHandle::stats`](crate::ConsumerHandle::stats). Counts run from when
/// the consumer connected.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[doc(alias = "metrics", alias = "Statistics")]
pub struct Stats {
    /// Where the consumer stands with its group.
    pub group_state: GroupState,
    /// Each assigned partition.
    pub partitions: BTreeMap<TopicPartition, PartitionStats>,
    /// Rebalances that were completed.
    pub rebalances: u64,
    /// The time that they took together.
    pub rebalance_time: Duration,
    /// The time that the last one took.
    pub last_rebalance_time: Option<Duration>,
    /// Records handed to the application.
    pub records: u64,
    /// Commit requests that were answered for good.
    pub commits: u64,
    /// Bytes read from brokers.
    pub bytes_received: u64,
    /// Bytes written to brokers.
    pub bytes_sent: u64,
    /// Failed attempts of any kind, most of which are retried unseen.
    pub faults: u64,
    /// Errors that were reported to the application.
    pub errors: u64,
    /// Times that a position was moved because the log did not have it.
    pub offset_resets: u64,
    /// Memory held by records that are fetched and not handed out.
    pub prefetched_bytes: usize,
    /// Tracked records that are handed out and not acked.
    pub unacked_records: usize,
    /// Memory held by those records and their bookkeeping.
    pub unacked_bytes: usize,
}

impl Stats {
    /// The sum of the lags that are known.
    pub fn total_lag(&self) -> u64 {
        self.partitions.values().filter_map(PartitionStats::lag).fold(0, u64::saturating_add)
    }
}

/// One partition within [`Stats`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionStats {
    /// The offset of the next record to hand out, once it is known.
    pub position: Option<i64>,
    /// What a commit would store now: the lowest offset that is not done, or else the position.
    pub commit_point: Option<i64>,
    /// The offset that the coordinator is known to store.
    pub committed: Option<i64>,
    /// The end of the log as of the last fetch: the last stable offset under `read_committed`, and
    /// otherwise the high watermark.
    pub end_offset: Option<i64>,
    /// Whether the application has paused it.
    pub paused: bool,
    /// Tracked records that are handed out and not acked.
    pub unacked_records: usize,
    /// How long the unacked record at the commit point has held it back.
    pub blocked_for: Option<Duration>,
}

impl PartitionStats {
    /// How many offsets lie between the position and the end of the log.
    #[doc(alias = "currentLag")]
    pub fn lag(&self) -> Option<u64> {
        Some(self.end_offset?.saturating_sub(self.position?).try_into().unwrap_or(0))
    }
}
