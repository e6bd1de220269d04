//! The assignment that a next-generation coordinator wants, which names topics by id.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ottla_assignor::Partitions;
use ottla_client::metadata::RefreshId;
use ottla_protocol::{ErrorCode, TopicId, TopicPartition, messages::TopicPartitions};
use tokio::time::Instant;

use crate::{
    error::{Error, Failure},
    state::{State, log},
    wire::by_topic,
};

#[derive(Debug, Default)]
pub(super) struct Target {
    wanted: Option<BTreeMap<TopicId, BTreeSet<i32>>>,
    /// The ids that topics were assigned under, which outlive a deleted topic's metadata.
    ids: BTreeMap<Arc<str>, TopicId>,
    /// The metadata and the subscription that `wanted` was last applied under.
    applied: Option<(RefreshId, u64)>,
    announced: bool,
    /// The coordinator is to be told what the member owns, once everything else is given up.
    unacknowledged: bool,
}

impl Target {
    /// `acknowledged` says that the request behind this reply listed what the member owns.
    pub(super) fn receive(&mut self, topics: Vec<TopicPartitions>, acknowledged: bool) {
        let wanted = topics
            .into_iter()
            .map(|topic| (topic.topic_id, topic.partitions.into_iter().collect()));
        let wanted = Some(wanted.collect());
        if self.wanted != wanted {
            (self.wanted, self.applied, self.unacknowledged) = (wanted, None, true);
        }
        self.unacknowledged |= !acknowledged;
    }

    /// Grants the part that can be named. The coordinator does not send the rest again, so this is
    /// repeated as metadata arrives.
    pub(super) fn reconcile(&mut self, state: &mut State, now: Instant) {
        let basis = Some((state.metadata.last_refresh(), state.subscription.version()));
        let Some(wanted) = self.wanted.as_ref().filter(|_| self.applied != basis) else { return };
        let earlier = std::mem::replace(&mut self.applied, basis);
        self.unacknowledged |=
            earlier.is_some_and(|(_, version)| version != state.subscription.version());

        let known = state.metadata.topics().iter().map(|(name, topic)| (topic.id(), name));
        let remembered = self.ids.iter().map(|(name, id)| (*id, name));
        let names: BTreeMap<_, _> =
            (remembered.chain(known).filter(|(id, _)| wanted.contains_key(id)))
                .map(|(id, name)| (id, Arc::clone(name)))
                .collect();
        let unnamed = wanted.keys().filter(|id| !names.contains_key(id)).map(|id| {
            let id = id.to_string();
            let error = Error::topic(&id, ErrorCode::UNKNOWN_TOPIC_ID);
            (id.into(), Failure::Retriable(error))
        });
        let unnamed: BTreeMap<_, _> = unnamed.collect();
        if !unnamed.is_empty() {
            if earlier.is_none() {
                state.metadata.request_refresh_now();
            }
            state.metadata.request_refresh();
        }
        let mut partitions = BTreeSet::new();
        for (id, name) in names {
            if state.subscription.covers(&name, &state.metadata) {
                let numbers = wanted.get(&id).into_iter().flatten();
                partitions.extend(numbers.map(|n| TopicPartition::new(Arc::clone(&name), *n)));
            }
            self.ids.insert(name, id);
        }
        if !std::mem::replace(&mut self.announced, true)
            || !state.offer.matches(&partitions, &state.table)
        {
            let listed: Partitions = partitions.iter().collect();
            log(
                move || tracing::info!(partitions = %listed, "the coordinator changed the assignment"),
            );
            state.member.begin_rebalance(&mut state.faults, now);
            state.grant(partitions);
            self.unacknowledged = true;
        }
        state.member.set_hidden_topics(unnamed, &mut state.faults, now);
    }

    /// Leaving a partition out of the owned list releases it, so that waits for its last commit.
    pub(super) fn acknowledgement_is_due(&self, state: &State) -> bool {
        self.unacknowledged && state.is_reconciled()
    }

    /// What the member owns, including what it is still giving up.
    pub(super) fn owned(&mut self, state: &mut State, now: Instant) -> Vec<TopicPartitions> {
        let owned = state.offer.owned(&state.table);
        let topics =
            by_topic(owned.iter().map(|name| (name, name.partition())), |name, partitions| {
                TopicPartitions {
                    topic_id: self.ids.get(name).copied().unwrap_or_default(),
                    partitions,
                    ..Default::default()
                }
            });
        if self.acknowledgement_is_due(state) {
            self.unacknowledged = false;
            self.ids
                .retain(|_, id| self.wanted.as_ref().is_some_and(|wanted| wanted.contains_key(id)));
            state.member.end_rebalance(&mut state.faults, now);
        }
        topics
    }
}
