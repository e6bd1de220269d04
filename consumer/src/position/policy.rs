//! Where a partition starts when the group has no usable commit for it.

use std::{collections::BTreeMap, sync::Arc};

use ottla_client::metadata::{Cluster, Topic, TopicIdentity};
use ottla_protocol::{ErrorCode, TopicPartition};
use tokio::time::Instant;

use crate::{config::OffsetReset, partitions::Reset};

/// What a topic looked like when the consumer began to follow it.
#[derive(Clone, Copy, Debug)]
struct FirstSight {
    /// Zero if the broker said that the topic did not exist.
    partitions: usize,
    /// Where those partitions start. Any later one starts at its beginning.
    start: Reset,
}

/// Applies `auto.offset.reset`. If that was never set, a new group or subscription starts at the end,
/// and nothing that is written from then on is skipped, even in a partition or topic that is newer.
#[derive(Debug)]
pub(crate) struct ResetPolicy {
    configured: Option<OffsetReset>,
    topics: BTreeMap<Arc<str>, FirstSight>,
    /// When the last listing of all topics was asked for, under the present subscription.
    last_listing: Option<Instant>,
    /// Starts that were chosen here and may not be committed yet. If the partition goes and comes
    /// back without a commit, choosing again would pass over what was written meanwhile.
    chosen: BTreeMap<TopicPartition, (TopicIdentity, i64)>,
}

impl ResetPolicy {
    pub(crate) fn new(configured: Option<OffsetReset>) -> Self {
        Self { configured, topics: BTreeMap::new(), last_listing: None, chosen: BTreeMap::new() }
    }

    /// What `auto.offset.reset` asks for: `unset` if it was never set, and `None` if it is `none`.
    pub(crate) fn or(&self, unset: Reset) -> Option<Reset> {
        match self.configured {
            None => Some(unset),
            Some(OffsetReset::Earliest) => Some(Reset::Earliest),
            Some(OffsetReset::Latest) => Some(Reset::Latest),
            Some(OffsetReset::ByDuration(age)) => Some(Reset::Age(age)),
            Some(OffsetReset::Error) => None,
        }
    }

    /// Whether any owner, at any later time, would choose the same start for lack of a commit.
    pub(super) fn is_repeatable(&self) -> bool {
        self.configured == Some(OffsetReset::Earliest)
    }

    /// Where a partition starts that has no commit.
    pub(super) fn without_commit(&self, name: &TopicPartition, cluster: &Cluster) -> Option<Reset> {
        if let Some(((earlier, offset), topic)) =
            self.chosen.get(name).zip(cluster.topic(name.topic()))
            && !topic.identity().replaces(*earlier)
        {
            return Some(Reset::Nearest(*offset));
        }
        let index = usize::try_from(name.partition()).unwrap_or_default();
        self.or(match self.topics.get(name.topic()) {
            _ if cluster.topic(name.topic()).is_some_and(Topic::was_recreated) => Reset::Earliest,
            Some(first) if index >= first.partitions => Reset::Earliest,
            Some(first) => first.start,
            None => Reset::Latest,
        })
    }

    pub(super) fn remember_start(&mut self, name: &TopicPartition, of: TopicIdentity, offset: i64) {
        self.chosen.insert(name.clone(), (of, offset));
    }

    /// A partition goes without a commit, and everything below `offset` is done.
    pub(crate) fn advance_start(&mut self, name: &TopicPartition, of: TopicIdentity, offset: i64) {
        self.chosen.get_mut(name).into_iter().for_each(|chosen| *chosen = (of, offset));
    }

    /// The group is known to have a commit for the partition.
    pub(crate) fn forget_start(&mut self, name: &TopicPartition) {
        self.chosen.remove(name);
    }

    /// The subscription has changed. Topics that it no longer covers will be seen afresh.
    pub(crate) fn resubscribed(&mut self, keep: impl Fn(&str) -> bool) {
        self.retain(keep);
        self.last_listing = None;
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.topics.retain(|name, _| keep(name));
        self.chosen.retain(|name, _| keep(name.topic()));
    }

    /// Takes note of the topics that are followed. If `cluster` comes from a listing of all topics,
    /// `listing` is when that was asked for.
    pub(crate) fn observe(
        &mut self,
        cluster: &Cluster,
        follows: impl Fn(&str) -> bool,
        listing: Option<Instant>,
    ) {
        // A pattern's new match may be an old topic that is newly permitted, so it is not read from
        // its beginning, but from the last time that it was known not to be visible.
        let start = self.last_listing.map_or(Reset::Latest, Reset::Since);
        for (name, topic) in cluster.topics() {
            let is_missing = matches!(
                topic.error(),
                Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::LEADER_NOT_AVAILABLE)
            );
            let partitions = topic.partitions().len();
            if (partitions > 0 || is_missing) && !self.topics.contains_key(name) && follows(name) {
                self.topics.insert(Arc::clone(name), FirstSight { partitions, start });
            }
        }
        if listing.is_some() {
            self.topics.retain(|name, _| cluster.topic(name).is_some());
            self.last_listing = listing;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::partitions::testing::{metadata, name};

    fn starts(configured: Option<OffsetReset>, first: Option<i32>) -> [Option<Reset>; 2] {
        let mut policy = ResetPolicy::new(configured);
        policy.observe(&metadata(first), |_| true, None);
        let grown = metadata(Some(2));
        policy.observe(&grown, |_| true, None);
        [0, 1].map(|number| policy.without_commit(&name(number), &grown))
    }

    #[test]
    fn only_what_is_newer_than_the_subscription_starts_at_its_beginning() {
        assert_eq!(starts(None, Some(2)), [Some(Reset::Latest); 2]);
        assert_eq!(starts(None, Some(1)), [Some(Reset::Latest), Some(Reset::Earliest)]);
        assert_eq!(starts(None, None), [Some(Reset::Earliest); 2]);
    }

    #[test]
    fn a_policy_that_was_set_is_obeyed() {
        assert_eq!(starts(Some(OffsetReset::Latest), None), [Some(Reset::Latest); 2]);
        assert_eq!(starts(Some(OffsetReset::Error), Some(1)), [None; 2]);
    }

    #[test]
    fn a_patterns_new_match_starts_at_the_last_listing_without_it() {
        let (mut policy, listed, cluster) =
            (ResetPolicy::new(None), Instant::now(), metadata(Some(1)));
        policy.observe(&Cluster::default(), |_| true, Some(listed));
        policy.observe(&cluster, |_| true, Some(listed + std::time::Duration::from_secs(300)));
        assert_eq!(policy.without_commit(&name(0), &cluster), Some(Reset::Since(listed)));

        policy.resubscribed(|_| false);
        policy.observe(&cluster, |_| true, Some(listed));
        assert_eq!(policy.without_commit(&name(0), &cluster), Some(Reset::Latest));
    }
}
