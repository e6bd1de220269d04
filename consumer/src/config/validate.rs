//! Settings that depend on each other.
//!
//! A default gives way to a setting that was given. Two given settings that disagree are an error.

use std::{collections::BTreeSet, time::Duration};

use ottla_assignor::RebalanceProtocol::{self, Cooperative, Eager};
use ottla_client::{
    Error,
    config::{
        Condition, Given, Guarded, Role,
        foreign::{Adjusted, PRODUCER_KEYS},
        guard,
        value::MOST,
    },
    net::Backoff,
};

use super::{
    GroupProtocol, Settings,
    assignors::{ASSIGNORS, without_eager_sticky},
};

/// What closing keeps for the last commit and for leaving, after the drain.
const AFTER_DRAIN: Duration = Duration::from_secs(15);

impl Role for Settings {
    const IGNORED: &[&[&str]] = &[PRODUCER_KEYS];
    const GUARDED: &[Guarded] = &[
        guard(
            "enable.auto.offset.store",
            &["true"],
            "there is no offset store, and ignoring this would commit unfinished work; remove it and \
             use `poll_tracked` with acks, or first set `enable.auto.commit=false`",
        ).ignored_if(Condition::Setting("enable.auto.commit", "false")),
        guard("offset.store.method", &["broker"], "offsets are only stored in the broker"),
        guard("group.protocol.type", &["consumer"], "only groups of type `consumer` can be joined"),
        guard("topic.blacklist", &[], "not supported; leave those topics out of the subscription"),
    ];
    const VITAL: &[&str] = &[
        "group.id",
        "auto.offset.reset",
        "enable.auto.commit",
        "isolation.level",
        "exclude.internal.topics",
    ];

    fn adjust(key: &str, value: &str) -> Option<Adjusted> {
        match (key, value) {
            ("auto.commit.enable", _) => Adjusted::to(
                value,
                "taking this as `enable.auto.commit`, though librdkafka's group consumer ignores it",
            ),
            ("auto.commit.interval.ms", "0") => Adjusted::to(100, "committing every 100 ms"),
            ("fetch.max.bytes" | "max.partition.fetch.bytes", "0") => {
                Adjusted::to(1, "fetching one batch at a time")
            }
            (ASSIGNORS, _) => without_eager_sticky(value),
            _ => None,
        }
    }

    fn settle(&mut self, given: &Given) -> Result<(), Error> {
        group(self, given)?;
        assignors(self)?;
        self.assignors.any_eager = self.assignors.iter().any(|each| each.protocol() == Eager);
        limits(self, given)
    }
}

fn group(s: &mut Settings, given: &Given) -> Result<(), Error> {
    if s.group_id.is_none() {
        given.ignore(s, &["group.instance.id"], "there is no `group.id`");
        s.group_instance_id = None;
        if s.enable_auto_commit {
            given.refuse(&["enable.auto.commit"], "needs `group.id`, the group to commit for")?;
        }
        s.enable_auto_commit = false;
    }
    match s.group_protocol {
        GroupProtocol::Classic => given.ignore(
            s,
            &["group.remote.assignor"],
            "a classic group uses `partition.assignment.strategy`; see `group.protocol`",
        ),
        GroupProtocol::Consumer => {
            given.refuse(
                &[ASSIGNORS],
                "with `group.protocol=consumer` the broker assigns partitions; choose its assignor \
                 with `group.remote.assignor`, or use `group.protocol=classic`",
            )?;
            for key in ["session.timeout.ms", "heartbeat.interval.ms"] {
                let problem = format!(
                    "with `group.protocol=consumer` the broker decides this; remove it and set \
                     `group.consumer.{key}` on the broker, or use `group.protocol=classic`"
                );
                given.refuse(&[key], problem)?;
            }
        }
    }
    if !given.has("heartbeat.interval.ms") {
        s.heartbeat_interval = s.heartbeat_interval.min(s.session_timeout / 3);
    } else if s.heartbeat_interval >= s.session_timeout {
        let session = s.session_timeout.as_millis();
        let problem = format!("must be below `session.timeout.ms`, which is {session}");
        return Err(Error::config("heartbeat.interval.ms", problem));
    }
    Ok(())
}

fn assignors(s: &Settings) -> Result<(), Error> {
    let refuse = |problem: String| Err(Error::config(ASSIGNORS, problem));
    let mut names = BTreeSet::new();
    for name in s.assignors.iter().map(|assignor| assignor.name()) {
        if name.is_empty() || name.len() > i16::MAX as usize {
            return refuse(format!("an assignor's name must have 1 to {} bytes", i16::MAX));
        }
        if !names.insert(name) {
            return refuse(format!("lists {name:?} twice"));
        }
    }
    if names.is_empty() { refuse("needs at least one assignor".into()) } else { Ok(()) }
}

fn limits(s: &mut Settings, given: &Given) -> Result<(), Error> {
    /// What a fetch response holds beside records, for some ten thousand partitions.
    const ENVELOPE: usize = 1 << 20;

    given.order(
        ("prefetch.min.bytes", &mut s.prefetch_min_bytes),
        ("prefetch.max.bytes", &mut s.prefetch_max_bytes),
    )?;

    if !given.has("receive.message.max.bytes") {
        let largest = s.fetch_max_bytes.max(s.max_partition_fetch_bytes);
        s.max_response_bytes = s.max_response_bytes.max(largest + ENVELOPE).min(MOST);
    } else if !given.has("fetch.max.bytes") {
        let room = s.max_response_bytes - ENVELOPE.min(s.max_response_bytes / 2);
        s.fetch_max_bytes = s.fetch_max_bytes.min(room);
    } else if s.fetch_max_bytes >= s.max_response_bytes {
        return Err(Error::config("fetch.max.bytes", "must be below `receive.message.max.bytes`"));
    }

    if !given.has("close.timeout.ms") {
        s.close_timeout = s.close_timeout.max(s.drain_timeout.saturating_add(AFTER_DRAIN));
    }

    if s.decode_tasks > 256 {
        return Err(Error::config("decode.tasks", "expected a whole number from 0 to 256"));
    }
    Ok(())
}

impl Settings {
    /// How long closing waits for unfinished work.
    pub(crate) fn close_drain(&self) -> Duration {
        self.drain_timeout.min(self.close_timeout - AFTER_DRAIN.min(self.close_timeout / 3))
    }

    /// The pause before a request is repeated, after so many failures in a row.
    pub(crate) fn retry_pause(&self, failures: u32) -> Duration {
        Backoff::nominal(self.retry_backoff, self.retry_backoff_max, failures)
    }

    /// As in Java, the member's own list decides, and not the assignor that the group elects.
    pub(crate) fn rebalance_protocol(&self) -> RebalanceProtocol {
        let eager = self.assignors.any_eager;
        if eager && self.group_protocol == GroupProtocol::Classic { Eager } else { Cooperative }
    }
}
