//! A consumer's condition at one moment.

use std::{collections::BTreeMap, time::Duration};

#[cfg(feature = "serde")]
use ottla_client::serialize;
use ottla_protocol::TopicPartition;

use crate::error::Error;

/// Where a consumer stands with its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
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
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Stats {
    /// Where the consumer stands with its group.
    pub group_state: GroupState,
    /// Each assigned partition.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::text_keys"))]
    pub partitions: BTreeMap<TopicPartition, PartitionStats>,
    /// Rebalances that were completed.
    pub rebalances: u64,
    /// The time that they took together.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::seconds"))]
    pub rebalance_time: Duration,
    /// The time that the last one took.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::optional_seconds"))]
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
    /// The faults that stand now, most basic first, whether or not they have been reported yet.
    pub active_faults: Vec<Fault>,
    /// How long ago the application was last in `poll`. Zero while it waits there.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::optional_seconds"))]
    pub since_poll: Option<Duration>,
    /// How long ago any broker last answered a fetch.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::optional_seconds"))]
    pub since_fetch: Option<Duration>,
    /// How long ago the coordinator last showed that it knows this member.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::optional_seconds"))]
    pub since_heartbeat: Option<Duration>,
    /// The cluster's brokers, by node id.
    pub brokers: BTreeMap<i32, BrokerStats>,
}

impl Stats {
    /// The sum of the lags that are known.
    pub fn total_lag(&self) -> u64 {
        self.partitions.values().filter_map(PartitionStats::lag).fold(0, u64::saturating_add)
    }

    /// The sum of the lags, or `None` if that of some assigned partition is not known.
    pub fn lag(&self) -> Option<u64> {
        self.sum(PartitionStats::lag)
    }

    /// The sum of the [lags from the commit points](PartitionStats::commit_lag), or `None` if that of
    /// some assigned partition is not known.
    pub fn commit_lag(&self) -> Option<u64> {
        self.sum(PartitionStats::commit_lag)
    }

    fn sum(&self, figure: fn(&PartitionStats) -> Option<u64>) -> Option<u64> {
        self.partitions
            .values()
            .try_fold(0_u64, |sum, each| Some(sum.saturating_add(figure(each)?)))
    }
}

/// Something that keeps failing, within [`Stats`] or a [`Problem`](crate::Problem).
#[derive(Clone, Debug)]
#[non_exhaustive]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Fault {
    /// The last attempt's error.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::text"))]
    pub error: Error,
    /// How long it has been failing.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::seconds"))]
    pub age: Duration,
    /// Whether it usually heals by itself. If not, somebody must act.
    pub is_retriable: bool,
}

/// How fetching from a broker goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
pub enum BrokerState {
    /// None of the assigned partitions is read from it.
    Unused,
    /// It has not answered a fetch yet.
    Connecting,
    /// Its last fetch worked.
    Up,
    /// Its last fetch failed, or its quota lets none through.
    Down,
}

/// One broker within [`Stats`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct BrokerStats {
    /// Its host and port.
    pub address: String,
    /// How fetching from it goes.
    pub state: BrokerState,
    /// How long a recent fetch took, leaving out the time that the broker waited for data.
    #[doc(alias = "rtt")]
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::optional_seconds"))]
    pub round_trip: Option<Duration>,
    /// How long its last response told this consumer to hold back, for a quota.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::seconds"))]
    pub throttle_time: Duration,
}

/// One partition within [`Stats`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct PartitionStats {
    /// The offset of the next record to hand out, once it is known.
    pub position: Option<i64>,
    /// What a commit would store now: the lowest offset that is not done, or else the position.
    pub commit_point: Option<i64>,
    /// The offset that the coordinator is known to store.
    pub committed: Option<i64>,
    /// The end of the log as of the last few seconds: the last stable offset under `read_committed`, and
    /// otherwise the high watermark.
    pub end_offset: Option<i64>,
    /// Whether the application has paused it.
    pub paused: bool,
    /// Tracked records that are handed out and not acked.
    pub unacked_records: usize,
    /// How long the unacked record at the commit point has held it back.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::optional_seconds"))]
    pub blocked_for: Option<Duration>,
}

impl PartitionStats {
    /// How many offsets lie between the position and the end of the log.
    #[doc(alias = "currentLag")]
    pub fn lag(&self) -> Option<u64> {
        Some(self.end_offset?.saturating_sub(self.position?).try_into().unwrap_or(0))
    }

    /// How many offsets lie between the commit point and the end of the log. Unlike
    /// [`lag`](Self::lag), this counts records that are handed out and not finished.
    pub fn commit_lag(&self) -> Option<u64> {
        Some(self.end_offset?.saturating_sub(self.commit_point?).try_into().unwrap_or(0))
    }
}
