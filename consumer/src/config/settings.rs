//! The consumer's own settings. A row gives a field, its default, its builder method and its names.

use std::time::Duration;

use ottla_client::config::row::ms;

use super::{
    Assignors, GroupProtocol, IsolationLevel, OffsetReset, SaslMechanism, SecurityProtocol,
    TlsVersion,
};
use crate::Error;

const MIB: usize = 1 << 20;

ottla_client::config! {
    /// The settings of a consumer.
    ///
    /// Each has a typed method, and can also be given under its Java or librdkafka name: with
    /// [`set`](Self::set), [from pairs](Self::from_pairs) or [from a file](Self::from_file). A bad
    /// value given to a typed method, and settings that contradict each other, are reported when the
    /// consumer connects. `Debug` shows no secret.
    ///
    /// ```
    /// use ottla_consumer::{ConsumerConfig, OffsetReset};
    ///
    /// let mut config = ConsumerConfig::new("kafka-1:9092,kafka-2:9092")
    ///     .group_id("billing")
    ///     .auto_offset_reset(OffsetReset::Earliest);
    /// config.set("max.poll.records", "100")?;
    ///
    /// let typo = config.set("max.pol.records", "100").unwrap_err();
    /// assert!(typo.to_string().contains("max.poll.records"));
    /// # Ok::<(), ottla_consumer::Error>(())
    /// ```
    #[doc(alias = "Properties")]
    pub struct ConsumerConfig(Settings), errors Error;
    choices (SecurityProtocol, SaslMechanism, impl Into<Vec<TlsVersion>>, Into::<Vec<_>>::into);
    by_hand {
        "partition.assignment.strategy" => assignors, method assignor: Assignors;
    }

    /// where this consumer runs, so that it can fetch from the nearest replica.
    "client.rack" => client_rack(impl Into<String>): Option<String> = None;

    /// the group to join and to commit for.
    "group.id" => group_id(impl Into<String>): Option<String> = None;
    /// makes this a static member, which keeps its partitions over a restart.
    "group.instance.id" => group_instance_id(impl Into<String>): Option<String> = None;
    /// the classic protocol (default), or that of Kafka 4.
    "group.protocol" => group_protocol(GroupProtocol): GroupProtocol = GroupProtocol::Classic;
    /// the broker's assignor under [`GroupProtocol::Consumer`], such as `uniform` or `range`.
    "group.remote.assignor" => group_remote_assignor(impl Into<String>): Option<String> = None;
    /// how long a classic group waits for a heartbeat before it drops the member. Default 45 s.
    "session.timeout.ms" => session_timeout(Duration): Duration = ms(45_000), at_least 3;
    /// the time between heartbeats in a classic group. Default 3 s, or a third of a short session.
    "heartbeat.interval.ms" => heartbeat_interval(Duration): Duration = ms(3_000), at_least 1;
    /// how long the application may go without polling before it leaves the group. Default 5 min.
    "max.poll.interval.ms" => max_poll_interval(Duration): Duration = ms(300_000), at_least 1;

    /// whether finished work is committed on a timer, on revoke and on close. Default on.
    "enable.auto.commit" | "auto.commit.enable" => enable_auto_commit(bool): bool = true;
    /// the time between automatic commits. Default 5 s.
    "auto.commit.interval.ms" => auto_commit_interval(Duration): Duration = ms(5_000), at_least 1;
    /// where to read when there is no committed offset, or it is out of range. If never set, a new
    /// group starts at the end, and a position below the start of the log resumes at that start.
    "auto.offset.reset" => auto_offset_reset(OffsetReset): Option<OffsetReset> = None;
    /// how long a revoke or a close waits for unfinished acks. Default 30 s.
    "ack.drain.timeout.ms" => drain_timeout(Duration): Duration = ms(30_000);
    /// whether a commit's metadata lists the offsets finished beyond it, so that the next owner
    /// does not repeat them. Default on.
    "commit.finished.offsets" => commit_finished_offsets(bool): bool = true;
    /// how many tracked records may be unfinished. Default 10,000.
    "max.unacked.records" => max_unacked_records(usize): usize = 10_000, at_least 1;
    /// how much memory unfinished tracked records may hold. Default 64 MiB.
    "max.unacked.bytes" => max_unacked_bytes(usize): usize = 64 * MIB, at_least 1;

    /// the most records that one poll returns. Default 500.
    "max.poll.records" => max_poll_records(usize): usize = 500, at_least 1;
    /// whether polls return [`Error::PartitionEnd`](crate::Error::PartitionEnd) whenever a partition
    /// has been read to its end. Default off.
    "enable.partition.eof" => enable_partition_eof(bool): bool = false;
    /// whether records of open and aborted transactions are hidden. By default they are.
    "isolation.level" =>
        isolation_level(IsolationLevel): IsolationLevel = IsolationLevel::ReadCommitted;
    /// whether each batch's checksum is verified. Default on.
    "check.crcs" => check_crcs(bool): bool = true;
    /// how much data a broker waits for before it answers a fetch. Default 1.
    "fetch.min.bytes" => fetch_min_bytes(usize): usize = 1;
    /// how long a broker waits for that much data. Default 500 ms.
    "fetch.max.wait.ms" | "fetch.wait.max.ms" => fetch_max_wait(Duration): Duration = ms(500);
    /// the most to ask for in one fetch. A larger batch still arrives. If never set, the size adapts,
    /// from 2 MiB up.
    "fetch.max.bytes" => fetch_max_bytes(usize): usize = 50 * MIB, at_least 1;
    /// the most to ask for from one partition. A larger batch still arrives. If never set, the size
    /// adapts around 1 MiB.
    "max.partition.fetch.bytes" | "fetch.message.max.bytes" =>
        max_partition_fetch_bytes(usize): usize = MIB, at_least 1;
    /// the largest size that a batch may decompress to. Default 256 MiB.
    "batch.decompressed.max.bytes" =>
        max_decompressed_bytes(usize): usize = 256 * MIB, at_least 1;
    /// if set, bounds what is fetched ahead of `poll` to this much for each assigned partition.
    "prefetch.partition.bytes" => prefetch_partition_bytes(usize): usize = MIB, at_least 1;
    /// the least that `prefetch.partition.bytes` adds up to over all partitions. Default 4 MiB.
    "prefetch.min.bytes" => prefetch_min_bytes(usize): usize = 4 * MIB;
    /// the bound on all that is fetched ahead of `poll`. Default 64 MiB, or what given fetch sizes need.
    "prefetch.max.bytes" => prefetch_max_bytes(usize): usize = 64 * MIB, at_least 1;
    /// how many tokio tasks decompress ahead of `poll`. Default 0: `poll` does it.
    "decode.tasks" => decode_tasks(usize): usize = 0;
    /// whether patterns pass over Kafka's internal topics. Default on.
    "exclude.internal.topics" => exclude_internal_topics(bool): bool = true;
    /// the deadline of `close`. Default 45 s, or 15 s more than a long drain.
    "close.timeout.ms" => close_timeout(Duration): Duration = ms(45_000);
}

impl Settings {
    /// `group.id` as requests and errors carry it: empty if there is none.
    pub(crate) fn group(&self) -> String {
        self.group_id.clone().unwrap_or_default()
    }
}
