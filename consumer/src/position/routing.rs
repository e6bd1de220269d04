//! What news of the cluster does to partitions. This is where a recreated topic is noticed.

use std::time::Duration;

use ottla_client::metadata::{Leader, Metadata, RefreshId, confirm_missing};
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::ResetPolicy;
use crate::{
    commit::PendingCommits,
    error::{Faults, Source},
    partitions::{PartitionTable, Reset, Start},
    state::log,
};

/// Metadata that is no older than this at an assignment is not asked for again.
const FRESH: Duration = Duration::from_secs(1);

/// The refresh that tells partitions which are assigned now what topic they are in.
pub(crate) fn refresh_to_verify_with(metadata: &mut Metadata, now: Instant) -> RefreshId {
    match metadata.refreshed_at().is_some_and(|at| now <= at + FRESH) {
        true => metadata.last_refresh(),
        false => metadata.request_refresh_now(),
    }
}

pub(crate) struct Router<'a> {
    pub(crate) table: &'a mut PartitionTable,
    pub(crate) faults: &'a mut Faults,
    pub(crate) metadata: &'a mut Metadata,
    pub(crate) commits: &'a mut PendingCommits,
    pub(crate) policy: &'a ResetPolicy,
}

impl Router<'_> {
    /// Brings partitions in line with what is known of the cluster.
    pub(crate) fn route<'n>(
        &mut self,
        names: impl IntoIterator<Item = &'n TopicPartition>,
        now: Instant,
    ) {
        for name in names {
            let Some(partition) = self.table.get(name) else { continue };
            if partition.awaited_refresh().is_some_and(|id| !self.metadata.has_refreshed(id)) {
                continue;
            }
            if self.metadata.topic(name.topic()).is_none() {
                self.metadata.request_refresh_now();
                continue;
            }
            self.check_topic(name);
            self.check_brokers(name, now);
        }
    }

    fn check_topic(&mut self, name: &TopicPartition) {
        let Some(topic) = self.metadata.topic(name.topic()) else { return };
        let Some(mut entry) = self.table.entry(name, self.faults) else { return };
        entry.suspect_topic(topic.error().is_some());
        let identity = topic.identity();
        match entry.topic() {
            // A topic that is only deleted keeps its partitions' positions, in case the broker lags.
            _ if topic.partitions().is_empty() => {}
            // Offsets and epochs of the old topic mean nothing in the new one, all of which is unread.
            Some(earlier) if identity.replaces(earlier) => {
                let start = match self.policy.or(Reset::Earliest) {
                    // Another member may have begun the new topic, and the end would be past its
                    // commit. Under `auto.offset.reset=none`, a missing commit leads to the right error.
                    Some(Reset::Latest) | None => Start::Committed,
                    Some(reset) => Start::Recreated(reset),
                };
                entry.start_in_new_topic(identity, start);
                self.commits.void([name], self.faults);
                let name = name.clone();
                log(move || {
                    tracing::warn!(partition = %name, "the topic was deleted and created again");
                });
            }
            Some(_) => entry.identify(identity),
            None if topic.error().is_none() && self.metadata.partition(name).is_some() => {
                entry.identify(identity);
            }
            None => {}
        }
    }

    fn check_brokers(&mut self, name: &TopicPartition, now: Instant) {
        let since = self.faults.since(&Source::Partition(name.clone())).unwrap_or(now);
        let Some(mut entry) = self.table.entry(name, self.faults) else { return };
        let info = self.metadata.partition(name);
        let is_usable = |node| {
            self.metadata.address(node).is_some()
                && info.is_some_and(|it| it.replicas.contains(&node) && !it.offline.contains(&node))
        };
        if entry.follower().is_some_and(|node| !is_usable(node)) {
            entry.leave_follower();
        }
        match self.metadata.locate(name) {
            Ok((_, leader)) => entry.follow(leader),
            Err(failure) => {
                entry.follow(Leader { node: None, ..entry.leader() });
                self.metadata.request_refresh();
                // A fault of the whole topic is reported once, and not for each partition.
                if !entry.topic_is_suspect() {
                    entry.raise(confirm_missing(failure, since, now).convert(), now);
                }
            }
        }
    }
}
