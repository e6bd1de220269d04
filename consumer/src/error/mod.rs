//! The one error type.

mod convert;
mod faults;

use std::{collections::BTreeMap, fmt, time::Duration};

use ottla_assignor::Partitions;
pub(crate) use ottla_client::{BoxError, Cause};
use ottla_protocol::{ErrorCode, TopicPartition, records::BatchErrorKind};

pub(crate) use self::faults::{Faults, Source};

/// What a rebalance callback was run for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CallbackKind {
    /// Partitions were assigned. If it fails, they are offered again.
    Assign,
    /// Partitions were revoked. If it fails, they go without a commit.
    Revoke,
    /// Partitions were lost.
    Lost,
    /// The rebalance itself met an error.
    Error,
}

impl fmt::Display for CallbackKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Assign => "assign",
            Self::Revoke => "revoke",
            Self::Lost => "lost",
            Self::Error => "error",
        })
    }
}

/// Why one partition of a commit did not take effect.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CommitFailure {
    /// The coordinator refused it.
    #[error("refused with {0}")]
    Refused(ErrorCode),
    /// The partition was lost or given up, or its topic was recreated.
    #[error("no longer owned")]
    NotOwned,
    /// The deadline passed, with the last fault if there was one. The commit may still arrive.
    #[error("timed out{}", suffix(.0))]
    TimedOut(Option<Cause>),
}

/// Why an ack in a share group did not take effect.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AckFailure {
    /// The broker refused it, or an earlier ack of the same locks. `INVALID_RECORD_STATE` means that
    /// the lock was gone.
    #[error("refused with {0}")]
    Refused(ErrorCode),
    /// The lock had run out, or the record was delivered again.
    #[error("the lock had run out")]
    LockExpired,
    /// The connection was lost or the consumer closed, which ends its locks. An ack that was in flight
    /// may have taken effect.
    #[error("the share session ended before the broker confirmed it")]
    SessionClosed,
}

/// Everything that can go wrong in a consumer.
///
/// Passing faults are retried inside. What does not pass comes out of `poll` while other
/// partitions keep flowing, and again every `fault.report.interval.ms` that it lasts. Unless
/// [`is_fatal`](Self::is_fatal), polling again is safe and skips nothing, but it does not cure
/// [`Usage`](Self::Usage).
///
/// `Display` tells the whole story, so there is no `source`; a [`Cause`] gives the error behind it.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is unknown, has a bad value, or contradicts another.
    #[error("setting `{}`: {problem}", key.escape_debug())]
    #[non_exhaustive]
    Config {
        /// The setting's Kafka name.
        key: String,
        /// What is wrong, and what is allowed.
        problem: String,
    },

    /// Properties cannot be read at all.
    #[error("{}: {problem}", name.escape_debug())]
    #[non_exhaustive]
    ConfigFile {
        /// The file's path, or `properties` for text.
        name: String,
        /// What is wrong, and on which line.
        problem: String,
    },

    /// A broker refused the connection, cut it, or did not answer in time.
    #[error("cannot reach broker {broker}: {cause}")]
    #[non_exhaustive]
    Connection {
        /// The broker's address.
        broker: String,
        /// The last failure.
        cause: Cause,
    },

    /// The peer does not speak Kafka's protocol, or its reply is malformed or past a limit.
    #[error("bad reply from {broker}: {cause}")]
    #[non_exhaustive]
    Protocol {
        /// The broker's address.
        broker: String,
        /// What was wrong with the reply.
        cause: Cause,
    },

    /// The TLS handshake was refused, by either side.
    #[error("TLS with broker {broker} failed: {cause}")]
    #[non_exhaustive]
    Tls {
        /// The broker's address.
        broker: String,
        /// Why it was refused.
        cause: Cause,
    },

    /// The SASL login failed.
    #[error("login to broker {broker} failed: {cause}")]
    #[non_exhaustive]
    Authentication {
        /// The broker's address.
        broker: String,
        /// Why it failed.
        cause: Cause,
    },

    /// The broker is too old for this consumer, or for one of its settings.
    #[error("broker {broker} is not supported: {problem}")]
    #[non_exhaustive]
    UnsupportedBroker {
        /// The broker's address.
        broker: String,
        /// What the broker lacks, and what to change.
        problem: String,
    },

    /// A call that cannot work as made.
    #[error("{problem}")]
    #[non_exhaustive]
    Usage {
        /// What is wrong, and what to call instead.
        problem: String,
    },

    /// A call named a partition that this consumer does not have. It changed nothing.
    ///
    /// A member gets its partitions only inside `poll`. To seek as they arrive, use
    /// [`on_partitions_assigned`](crate::RebalanceListener::on_partitions_assigned).
    #[error(
        "partition {partition} is not assigned to this consumer; a member gains and loses \
         partitions in `poll`, where a listener can act on them"
    )]
    #[non_exhaustive]
    NotAssigned {
        /// The first such partition.
        partition: TopicPartition,
    },

    /// The topic does not exist.
    #[error("topic {topic:?} does not exist")]
    #[non_exhaustive]
    UnknownTopic {
        /// The topic's name.
        topic: String,
    },

    /// The topic exists, but has no such partition.
    #[error("partition {partition} does not exist: the topic has {count}")]
    #[non_exhaustive]
    UnknownPartition {
        /// The partition that was asked for.
        partition: TopicPartition,
        /// How many partitions the topic has.
        count: usize,
    },

    /// The cluster refuses a topic, as it does to a principal that may not read it.
    #[error("topic {topic:?}: {code}")]
    #[non_exhaustive]
    Topic {
        /// The topic's name.
        topic: String,
        /// The broker's answer.
        code: ErrorCode,
    },

    /// A partition cannot be read.
    #[error("partition {partition}: {code}")]
    #[non_exhaustive]
    Partition {
        /// The partition.
        partition: TopicPartition,
        /// The broker's answer.
        code: ErrorCode,
    },

    /// A partition has no committed offset, and `auto.offset.reset` is `none`.
    #[error("partition {partition} has no committed offset: seek, or change `auto.offset.reset`")]
    #[non_exhaustive]
    NoOffset {
        /// The partition.
        partition: TopicPartition,
    },

    /// The position lies outside the log, and `auto.offset.reset` is `none`.
    #[error("partition {partition} has no offset {offset}: seek, or change `auto.offset.reset`")]
    #[non_exhaustive]
    OffsetOutOfRange {
        /// The partition.
        partition: TopicPartition,
        /// The position.
        offset: i64,
    },

    /// A new leader lacks records that were already read, and `auto.offset.reset` is `none`.
    #[error("partition {partition} was read up to {offset} and then truncated to {end_offset}")]
    #[non_exhaustive]
    LogTruncated {
        /// The partition.
        partition: TopicPartition,
        /// The position.
        offset: i64,
        /// Where the log diverges from what was read. Seek here to go on.
        end_offset: i64,
    },

    /// Not a failure: with `enable.partition.eof` on, a partition has been read to the end of its log,
    /// or to its [stop](crate::Consumer::stop_at). It comes after the partition's last record, once
    /// each time that it catches up.
    #[error("partition {partition} has been read to its end, at offset {offset}")]
    #[non_exhaustive]
    #[doc(alias = "PartitionEOF")]
    PartitionEnd {
        /// The partition.
        partition: TopicPartition,
        /// The offset that its next record will have at the least.
        offset: i64,
    },

    /// A batch cannot be decoded. Its partition stays there until the application seeks. A share
    /// consumer releases the batch, and at first leaves the partition alone for
    /// `fault.report.interval.ms`.
    #[error("bad batch in {partition}: {cause}{}", skip_hint(*.resume_offset))]
    #[non_exhaustive]
    BadBatch {
        /// The partition.
        partition: TopicPartition,
        /// Where the batch starts.
        offset: i64,
        /// The offset to seek to in order to skip the batch, if that can be told.
        resume_offset: Option<i64>,
        /// Whether it is damaged, or only more than this build or these settings can read.
        kind: BatchErrorKind,
        /// What is wrong with the batch.
        cause: Cause,
    },

    /// The coordinator refuses a request for now, as it does to a principal without access to the
    /// group. The consumer keeps trying.
    #[error("group {group:?}: {code}{}", suffix(.detail))]
    #[non_exhaustive]
    Group {
        /// The group's id.
        group: String,
        /// The coordinator's answer.
        code: ErrorCode,
        /// The coordinator's own words, if any.
        detail: Option<String>,
    },

    /// The group will not have this member as it is configured. Fatal.
    #[error("group {group:?} rejects this member with {code}{}", suffix(.detail))]
    #[non_exhaustive]
    Rejected {
        /// The group's id.
        group: String,
        /// The coordinator's answer.
        code: ErrorCode,
        /// What to change, or the coordinator's own words.
        detail: Option<String>,
    },

    /// Another consumer runs with the same `group.instance.id`. Fatal.
    #[error("fenced from group {group:?}: another member has `group.instance.id` {instance_id:?}")]
    #[non_exhaustive]
    Fenced {
        /// The group's id.
        group: String,
        /// The id that is in use twice.
        instance_id: String,
    },

    /// The application did not poll in time, so the consumer left its group and lost its
    /// partitions. It is already rejoining.
    #[error("left group {group:?}: no poll for `max.poll.interval.ms` ({limit:?})")]
    #[non_exhaustive]
    PollIntervalExceeded {
        /// The group's id.
        group: String,
        /// The value of `max.poll.interval.ms`.
        limit: Duration,
    },

    /// A rebalance has outlasted `max.poll.interval.ms` and `request.timeout.ms` together. The
    /// consumer keeps trying.
    #[error(
        "group {group:?} has been rebalancing for {age:.0?}; look for a member that is stuck or \
         keeps restarting"
    )]
    #[non_exhaustive]
    RebalanceStalled {
        /// The group's id.
        group: String,
        /// How long this member has waited for the rebalance to end.
        age: Duration,
    },

    /// Part or all of a commit failed. Partitions that are not listed were committed.
    #[error("commit to group {group:?} failed: {}", first_failures(.failures))]
    #[non_exhaustive]
    Commit {
        /// The group's id.
        group: String,
        /// The partitions that failed, and why.
        failures: BTreeMap<TopicPartition, CommitFailure>,
    },

    /// An assignor returned an error or an invalid plan, or panicked; or the leader that ran it
    /// sent an assignment that cannot be read.
    #[error("assignor {name:?} failed: {cause}")]
    #[non_exhaustive]
    Assignor {
        /// The assignor's name.
        name: String,
        /// What went wrong.
        cause: Cause,
    },

    /// A rebalance callback returned an error or panicked.
    #[error("the {kind} callback failed: {cause}")]
    #[non_exhaustive]
    Callback {
        /// Which callback it was.
        kind: CallbackKind,
        /// The callback's error.
        cause: Cause,
    },

    /// An [`Ack`](crate::Ack) was dropped unfinished. The partition's commit stays below it until
    /// a seek or a rebalance delivers the record again.
    #[error("the ack of {partition} offset {offset} was dropped, so the commit cannot pass it")]
    #[non_exhaustive]
    AckDropped {
        /// The record's partition.
        partition: TopicPartition,
        /// The record's offset.
        offset: i64,
    },

    /// One unfinished record has held its partition's commit back for `fault.report.interval.ms`.
    /// In a share group, its handler has run for that long after `lock.renewal.max.ms`.
    #[error("{partition} offset {offset} has been unfinished for {age:.1?}")]
    #[non_exhaustive]
    Stalled {
        /// The record's partition.
        partition: TopicPartition,
        /// The record's offset.
        offset: i64,
        /// How long it has been the lowest unfinished record.
        age: Duration,
    },

    /// A [`Processor`](crate::Processor)'s handler panicked, or failed with no retry left.
    #[error(
        "the handler failed on {partition} offset {offset}, at attempt {attempts}: {cause}{}",
        hook_note(.hook)
    )]
    #[non_exhaustive]
    Handler {
        /// The record's partition.
        partition: TopicPartition,
        /// The record's offset.
        offset: i64,
        /// How often the handler was given the record.
        attempts: u32,
        /// The handler's last error, or its panic.
        cause: Cause,
        /// Why the [`on_failure`](crate::Processor::on_failure) hook did not skip the record.
        hook: Option<Cause>,
    },

    /// A task of [`run_partitions`](crate::Consumer::run_partitions) returned an error, panicked, or
    /// ended before its partition was revoked.
    #[error("the task for {partition} failed: {cause}")]
    #[non_exhaustive]
    PartitionTask {
        /// The task's partition.
        partition: TopicPartition,
        /// The task's error, or its panic.
        cause: Cause,
    },

    /// Handlers or partition tasks outlasted a processor's shutdown, and were cancelled. What they had
    /// not finished is delivered again.
    #[error(
        "shutdown cancelled work that was still running on {partitions}; `ack.drain.timeout.ms` \
         sets how long it may take"
    )]
    #[non_exhaustive]
    Cancelled {
        /// The partitions that they were working on.
        partitions: Partitions,
    },

    /// A call did not finish by its deadline.
    #[error("{call} did not finish within {limit:?}{}", suffix(.cause))]
    #[non_exhaustive]
    Timeout {
        /// The method's name.
        call: &'static str,
        /// The time that it had.
        limit: Duration,
        /// The last fault that it met, if any.
        cause: Option<Cause>,
    },

    /// The consumer behind a handle was closed or dropped. Fatal.
    #[error("the consumer is closed")]
    Closed,

    /// One of the consumer's own tasks panicked. Fatal.
    #[error("the {task} task {cause}")]
    #[non_exhaustive]
    Internal {
        /// The task's name.
        task: &'static str,
        /// The panic.
        cause: Cause,
    },

    /// Acks in a share group have failed or came too late. Their records are delivered again, if they
    /// have deliveries left.
    #[error("the ack of {partition} {} failed: {failure}", first_offsets(.offsets))]
    #[non_exhaustive]
    AckFailed {
        /// The records' partition.
        partition: TopicPartition,
        /// The records' offsets, in rising order.
        offsets: Vec<i64>,
        /// Why they failed.
        failure: AckFailure,
    },

    /// The lock on a share group's record is left to run out, after which the record is delivered
    /// again. An ack still counts until then. It is reported once an interval for each broker.
    #[error("the lock on {partition} offset {offset} is not renewed: {problem}")]
    #[non_exhaustive]
    LockNotRenewed {
        /// The record's partition.
        partition: TopicPartition,
        /// The record's offset.
        offset: i64,
        /// What keeps it from being renewed.
        problem: String,
    },

    /// A share group's record has been unacked for `fault.report.interval.ms`, and its partition has
    /// more records but delivers none.
    #[error(
        "{partition} offset {offset} has been unacked for {age:.1?}, and the partition delivers \
         nothing; the group gets no record further than `share.partition.max.record.locks` past its \
         oldest unfinished one"
    )]
    #[non_exhaustive]
    LockWindowFull {
        /// The record's partition.
        partition: TopicPartition,
        /// The record's offset.
        offset: i64,
        /// How long ago it was acquired.
        age: Duration,
    },

    /// A share group has given this member no partition for `fault.report.interval.ms`. The consumer
    /// keeps trying.
    #[error(
        "share group {group:?} has assigned this member nothing for {age:.0?}; check that its topics \
         exist, and that there are enough brokers for \
         `share.coordinator.state.topic.replication.factor`"
    )]
    #[non_exhaustive]
    NoAssignment {
        /// The group's id.
        group: String,
        /// How long this member has waited.
        age: Duration,
    },
}

fn first_offsets(offsets: &[i64]) -> String {
    match offsets {
        [only] => format!("offset {only}"),
        [first, rest @ ..] => format!("offset {first} and {} more", rest.len()),
        [] => "no offset".into(),
    }
}

fn suffix(detail: &Option<impl fmt::Display>) -> String {
    detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default()
}

fn hook_note(hook: &Option<Cause>) -> String {
    hook.as_ref().map(|cause| format!("; then `on_failure` failed: {cause}")).unwrap_or_default()
}

fn skip_hint(resume_offset: Option<i64>) -> String {
    resume_offset.map(|offset| format!("; seek to {offset} to skip it")).unwrap_or_default()
}

fn first_failures(failures: &BTreeMap<TopicPartition, CommitFailure>) -> String {
    const SHOWN: usize = 3;
    let mut parts: Vec<_> =
        failures.iter().take(SHOWN).map(|(partition, why)| format!("{partition} {why}")).collect();
    if failures.len() > SHOWN {
        parts.push(format!("and {} more", failures.len() - SHOWN));
    }
    parts.join(", ")
}

impl Error {
    /// Whether the consumer cannot go on. Close it, remove the cause, and connect a new one.
    ///
    /// [`Usage`](Self::Usage) is not fatal, but the same call fails again at once, so a loop must
    /// stop for it too.
    pub fn is_fatal(&self) -> bool {
        matches!(
            self,
            Self::Config { .. }
                | Self::ConfigFile { .. }
                | Self::UnsupportedBroker { .. }
                | Self::Rejected { .. }
                | Self::Fenced { .. }
                | Self::Closed
                | Self::Internal { .. }
        )
    }

    pub(crate) fn usage(problem: impl Into<String>) -> Self {
        Self::Usage { problem: problem.into() }
    }

    pub(crate) fn not_assigned(partition: &TopicPartition) -> Self {
        Self::NotAssigned { partition: partition.clone() }
    }

    pub(crate) fn topic(topic: &str, code: ErrorCode) -> Self {
        ottla_client::Error::topic(topic, code).into()
    }

    pub(crate) fn partition(partition: &TopicPartition, code: ErrorCode) -> Self {
        ottla_client::Error::partition(partition, code).into()
    }

    pub(crate) fn config(key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::Config { key: key.into(), problem: problem.into() }
    }

    pub(crate) fn connection(broker: impl fmt::Display, cause: impl Into<BoxError>) -> Self {
        Self::Connection { broker: broker.to_string(), cause: Cause::new(cause) }
    }

    pub(crate) fn protocol(broker: impl fmt::Display, cause: impl Into<BoxError>) -> Self {
        Self::Protocol { broker: broker.to_string(), cause: Cause::new(cause) }
    }

    pub(crate) fn unsupported(broker: impl fmt::Display, problem: impl Into<String>) -> Self {
        Self::UnsupportedBroker { broker: broker.to_string(), problem: problem.into() }
    }
}

/// A failed attempt at something that will be tried again.
pub(crate) type Failure = ottla_client::Failure<Error>;
