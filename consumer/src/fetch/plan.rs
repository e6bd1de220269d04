//! Which partitions to fetch from one broker.

use std::{collections::BTreeMap, time::Duration};

use ottla_client::metadata::NodeId;
use ottla_protocol::{TopicId, TopicPartition};
use tokio::time::Instant;

use crate::{
    error::{Faults, Source},
    partitions::{PartitionTable, Version},
};

/// One partition of a fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Want {
    pub(super) version: Version,
    pub(super) offset: i64,
    pub(super) leader_epoch: Option<i32>,
    pub(super) topic_id: TopicId,
    /// The response must give the end of the log, which a session does only when that changes.
    pub(super) needs_log_end: bool,
}

/// Everything to fetch from one broker.
#[derive(Debug, Default)]
pub(super) struct FetchPlan {
    pub(super) wants: BTreeMap<TopicPartition, Want>,
    /// Whether any partition is routed to the broker, fetched or not.
    pub(super) has_partitions: bool,
    /// Some of the broker's partitions are left out, and may come back at any moment.
    pub(super) partial: bool,
    /// When the plan changes without anything else happening.
    pub(super) expires: Option<Instant>,
}

impl FetchPlan {
    /// `follower_term` is how long a partition reads from a follower before it asks the leader again.
    pub(super) fn new(
        node: NodeId,
        follower_term: Duration,
        table: &mut PartitionTable,
        faults: &mut Faults,
        now: Instant,
    ) -> Self {
        let (mut plan, mut wants) = (Self::default(), Vec::new());
        table.update_all(faults, |name, entry| {
            if entry.source() != Some(node) || !entry.ownership().is_held() {
                return;
            }
            if entry.follower_until().is_some_and(|until| now >= until) {
                // A broker serves a new partition last. Behind a slow reader that turn can take longer
                // than the term, and a partition that kept going back would never have one.
                if !entry.awaits_turn_at_follower() {
                    entry.leave_follower();
                    return;
                }
                entry.read_from_follower(node, now + follower_term);
            }
            plan.has_partitions = true;
            let changes = [plan.expires, entry.retry_at(now), entry.follower_until()];
            plan.expires = changes.into_iter().flatten().min();
            if entry.is_fetchable(now) {
                let want = Want {
                    version: entry.version(),
                    offset: entry.fetch_offset(),
                    leader_epoch: entry.leader().epoch,
                    topic_id: entry.topic_id(),
                    needs_log_end: entry.needs_log_end(),
                };
                wants.push((name.clone(), want));
            } else {
                plan.partial |= entry.retry_at(now).is_none();
            }
        });
        // Partitions that are only paused keep the broker's fault standing. Otherwise an application
        // that pauses now and then would never hear of it.
        if !plan.has_partitions {
            faults.clear(&Source::Broker(node));
        }
        Self { wants: wants.into_iter().collect(), ..plan }
    }
}
