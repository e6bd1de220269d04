//! The share consumer's own settings.

use std::time::Duration;

use ottla_client::config::{
    Condition, Given, Guarded, Role,
    foreign::{CONSUMER_KEYS, PRODUCER_KEYS},
    guard,
    row::ms,
};

use crate::Error;

const MIB: usize = 1 << 20;

/// What closing keeps for the last acks and for leaving, after the drain.
const AFTER_DRAIN: Duration = Duration::from_secs(15);

ottla_client::config! {
    /// The settings of a [`ShareConsumer`](crate::ShareConsumer), given in the same ways as a
    /// [`ConsumerConfig`](crate::ConsumerConfig)'s.
    ///
    /// Where the group starts, its isolation level, its lock duration and its delivery limit are
    /// settings of the group, which the brokers keep.
    ///
    /// ```
    /// use ottla_consumer::ShareConsumerConfig;
    ///
    /// let mut config = ShareConsumerConfig::new("localhost:9092").group_id("workers");
    /// let refusal = config.set("auto.offset.reset", "earliest").unwrap_err();
    /// assert!(refusal.to_string().contains("share.auto.offset.reset"));
    /// ```
    pub struct ShareConsumerConfig(Settings), errors Error;

    /// the share group to join. It must be given.
    "group.id" => group_id(impl Into<String>): Option<String> = None;
    /// where this consumer runs, for the broker's assignor.
    "client.rack" => client_rack(impl Into<String>): Option<String> = None;
    /// how long the application may go without polling before it leaves the group. Default 5 min.
    "max.poll.interval.ms" => max_poll_interval(Duration): Duration = ms(300_000), at_least 1;
    /// the most records that one fetch acquires and one poll returns. Default 500.
    "max.poll.records" => max_poll_records(usize): usize = 500, at_least 1;
    /// how many records may be acquired and not yet acked. Default 10,000.
    "max.unacked.records" => max_unacked_records(usize): usize = 10_000, at_least 1;
    /// for how long after it was acquired a record's lock is renewed. Default 5 min.
    "lock.renewal.max.ms" => lock_renewal_max(Duration): Duration = ms(300_000);
    /// how long closing waits for unfinished acks. Default 30 s.
    "ack.drain.timeout.ms" => drain_timeout(Duration): Duration = ms(30_000);
    /// the deadline of `close`. Default 45 s, or 15 s more than a long drain.
    "close.timeout.ms" => close_timeout(Duration): Duration = ms(45_000);
    /// how long a broker waits for records, while no ack can be held up by that. Default 500 ms.
    "fetch.max.wait.ms" | "fetch.wait.max.ms" =>
        fetch_max_wait(Duration): Duration = ms(500), at_least 1;
    /// the most to ask for in one fetch. A larger batch still arrives. Default 50 MiB.
    "fetch.max.bytes" => fetch_max_bytes(usize): usize = 50 * MIB, at_least 1;
    /// whether each batch's checksum is verified. Default on.
    "check.crcs" => check_crcs(bool): bool = true;
    /// the largest size that a batch may decompress to. Default 256 MiB.
    "batch.decompressed.max.bytes" =>
        max_decompressed_bytes(usize): usize = 256 * MIB, at_least 1;
}

const OF_THE_GROUP: &str = "this is a setting of the share group, which the brokers keep; change \
                            it with `kafka-configs.sh --entity-type groups`";

impl Role for Settings {
    const IGNORED: &[&[&str]] = &[PRODUCER_KEYS, CONSUMER_KEYS];
    const GUARDED: &[Guarded] = &[
        guard(
            "auto.offset.reset",
            &[],
            "a share group starts where its `share.auto.offset.reset` says; change that with \
             `kafka-configs.sh --entity-type groups`",
        ),
        guard(
            "isolation.level",
            &[],
            "a share group reads as its `share.isolation.level` says; change that with \
             `kafka-configs.sh --entity-type groups`",
        ),
        guard("share.auto.offset.reset", &[], OF_THE_GROUP),
        guard("share.isolation.level", &[], OF_THE_GROUP),
        guard("share.record.lock.duration.ms", &[], OF_THE_GROUP),
        guard("share.delivery.count.limit", &[], OF_THE_GROUP),
        guard("share.acknowledgement.mode", &["explicit"], "only `ShareAck::accept` accepts"),
        guard("enable.auto.commit", &["false"], "a share group has acks in place of commits")
            .ignored_if(Condition::InFile),
        guard("group.instance.id", &[], "a share group has no static members")
            .ignored_if(Condition::InFile),
        guard(
            "partition.assignment.strategy",
            &[],
            "the broker assigns a share group's partitions",
        )
        .ignored_if(Condition::InFile),
    ];
    const VITAL: &[&str] = &["group.id"];

    fn settle(&mut self, given: &Given) -> Result<(), ottla_client::Error> {
        if self.group_id.is_none() {
            return Err(ottla_client::Error::config("group.id", "a share consumer needs a group"));
        }
        if !given.has("close.timeout.ms") {
            let needed = self.drain_timeout.saturating_add(AFTER_DRAIN);
            self.close_timeout = self.close_timeout.max(needed);
        }
        // A response that is too large to read would spend a delivery of all its records.
        let room = self.max_response_bytes - MIB.min(self.max_response_bytes / 2);
        if self.fetch_max_bytes > room {
            given.refuse(&["fetch.max.bytes"], "must be well below `receive.message.max.bytes`")?;
            self.fetch_max_bytes = room;
        }
        Ok(())
    }
}

impl Settings {
    pub(crate) fn group(&self) -> String {
        self.group_id.clone().unwrap_or_default()
    }

    /// How long closing waits for unfinished work.
    pub(crate) fn close_drain(&self) -> Duration {
        self.drain_timeout.min(self.close_timeout - AFTER_DRAIN.min(self.close_timeout / 3))
    }
}
