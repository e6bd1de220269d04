use ottla_protocol::{
    ErrorCode, TopicId, TopicPartition,
    messages::{
        OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
        OffsetCommitResponse, OffsetCommitResponsePartition, OffsetCommitResponseTopic,
    },
};
use tokio::time::Instant;

use super::{Call, Handler, code};
use crate::{Commit, coordinator::GroupState, state::State, topics::Topics};

/// Kafka's `offset.metadata.max.bytes`, which it counts in UTF-16 units.
const MAX_METADATA: usize = 4096;

impl Handler for OffsetCommitRequest {
    async fn handle(&self, call: &Call<'_>) -> OffsetCommitResponse {
        let offsets = Offsets { request: self, call, by_id: call.version >= 10 };
        let topics = call.shared.update(|state| {
            let partitions = offsets.visible_partitions(state);
            let admitted = call.check().and_then(|()| {
                let group = state.groups.at(call.broker, &self.group_id, &state.nodes)?;
                group.admit_commit(self, &partitions, call.version, call.shared.settings.release)
            });
            offsets.store(state, admitted, GroupState::store)
        });
        OffsetCommitResponse { topics, ..Default::default() }
    }

    fn fill_names(&mut self, topics: &Topics) {
        self.topics.iter_mut().for_each(|topic| topics.fill_name(&mut topic.name, topic.topic_id));
    }
}

/// The offsets of a commit, in or outside a transaction.
pub(super) struct Offsets<'a> {
    pub(super) request: &'a OffsetCommitRequest,
    pub(super) call: &'a Call<'a>,
    pub(super) by_id: bool,
}

impl Offsets<'_> {
    pub(super) fn visible_partitions(&self, state: &State) -> Vec<(TopicId, i32)> {
        let mut partitions = Vec::new();
        for topic in &self.request.topics {
            let Ok(name) = self.name(topic, state) else { continue };
            let Some(id) = state.topics.get(&name).map(|topic| topic.id) else { continue };
            let indexes = topic.partitions.iter().map(|offset| offset.partition_index);
            let visible = indexes.filter(|&index| state.visible(&name, index).is_ok());
            partitions.extend(visible.map(|index| (id, index)));
        }
        partitions
    }

    /// Passes each offset that is accepted to `keep`. `admitted` is the verdict on their sender.
    pub(super) fn store(
        &self,
        state: &mut State,
        admitted: Result<(), ErrorCode>,
        keep: impl Fn(&mut GroupState, Commit),
    ) -> Vec<OffsetCommitResponseTopic> {
        let topics = self.request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|offset| {
                let stored = self.accept(state, admitted, topic, offset).map(|commit| {
                    keep(state.groups.entry(&self.request.group_id, &state.nodes), commit);
                });
                OffsetCommitResponsePartition {
                    partition_index: offset.partition_index,
                    error_code: code(&stored),
                    ..Default::default()
                }
            });
            OffsetCommitResponseTopic {
                name: topic.name.clone(),
                topic_id: topic.topic_id,
                partitions: partitions.collect(),
                ..Default::default()
            }
        });
        topics.collect()
    }

    /// Kafka checks permissions first, then the partition, and only then asks the coordinator.
    fn accept(
        &self,
        state: &State,
        admitted: Result<(), ErrorCode>,
        topic: &OffsetCommitRequestTopic,
        offset: &OffsetCommitRequestPartition,
    ) -> Result<Commit, ErrorCode> {
        self.call.check()?;
        if let Err(
            code @ (ErrorCode::GROUP_AUTHORIZATION_FAILED
            | ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED),
        ) = admitted
        {
            return Err(code);
        }
        let topic = self.name(topic, state)?;
        state.visible(&topic, offset.partition_index)?;
        admitted?;
        let metadata = offset.committed_metadata.clone().unwrap_or_default();
        if metadata.encode_utf16().count() > MAX_METADATA {
            return Err(ErrorCode::OFFSET_METADATA_TOO_LARGE);
        }
        Ok(Commit {
            partition: TopicPartition::new(topic, offset.partition_index),
            offset: offset.committed_offset,
            leader_epoch: offset.committed_leader_epoch,
            metadata,
            member_id: self.request.member_id.clone(),
            generation: self.request.generation_id_or_member_epoch,
            client_id: self.call.client_id.to_owned(),
            at: Instant::now(),
        })
    }

    fn name(&self, topic: &OffsetCommitRequestTopic, state: &State) -> Result<String, ErrorCode> {
        state.topics.resolve(&topic.name, topic.topic_id, self.by_id)
    }
}
