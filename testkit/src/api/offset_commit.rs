use ottla_protocol::{
    ErrorCode, TopicPartition,
    messages::{
        OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
        OffsetCommitResponse, OffsetCommitResponsePartition, OffsetCommitResponseTopic,
    },
};
use tokio::time::Instant;

use super::{Call, Handler, code};
use crate::{Commit, state::State, topics::Topics};

/// Kafka's `offset.metadata.max.bytes`, which it counts in UTF-16 units.
const MAX_METADATA: usize = 4096;

impl Handler for OffsetCommitRequest {
    async fn handle(&self, call: &Call<'_>) -> OffsetCommitResponse {
        call.shared.update(|state| {
            let admitted = admit(self, call, state);
            let mut store = |topic: &OffsetCommitRequestTopic,
                             offset: &OffsetCommitRequestPartition| {
                call.check()?;
                if admitted == Err(ErrorCode::GROUP_AUTHORIZATION_FAILED) {
                    return admitted;
                }
                let topic = name(topic, call, state)?;
                state.visible(&topic, offset.partition_index)?;
                admitted?;
                let metadata = offset.committed_metadata.clone().unwrap_or_default();
                if metadata.encode_utf16().count() > MAX_METADATA {
                    return Err(ErrorCode::OFFSET_METADATA_TOO_LARGE);
                }
                state.groups.entry(&self.group_id, &state.nodes).store(Commit {
                    partition: TopicPartition::new(topic, offset.partition_index),
                    offset: offset.committed_offset,
                    leader_epoch: offset.committed_leader_epoch,
                    metadata,
                    member_id: self.member_id.clone(),
                    generation: self.generation_id_or_member_epoch,
                    client_id: call.client_id.to_owned(),
                    at: Instant::now(),
                });
                Ok(())
            };
            let topics = self.topics.iter().map(|topic| {
                let partitions =
                    topic.partitions.iter().map(|offset| OffsetCommitResponsePartition {
                        partition_index: offset.partition_index,
                        error_code: code(&store(topic, offset)),
                        ..Default::default()
                    });
                let partitions = partitions.collect();
                OffsetCommitResponseTopic {
                    name: topic.name.clone(),
                    topic_id: topic.topic_id,
                    partitions,
                    ..Default::default()
                }
            });
            OffsetCommitResponse { topics: topics.collect(), ..Default::default() }
        })
    }

    fn fill_names(&mut self, topics: &Topics) {
        self.topics.iter_mut().for_each(|topic| topics.fill_name(&mut topic.name, topic.topic_id));
    }
}

fn name(
    topic: &OffsetCommitRequestTopic,
    call: &Call<'_>,
    state: &State,
) -> Result<String, ErrorCode> {
    state.topics.resolve(&topic.name, topic.topic_id, call.version >= 10)
}

fn admit(
    request: &OffsetCommitRequest,
    call: &Call<'_>,
    state: &mut State,
) -> Result<(), ErrorCode> {
    call.check()?;
    let mut partitions = Vec::new();
    for topic in &request.topics {
        let Ok(name) = name(topic, call, state) else { continue };
        let Some(id) = state.topics.get(&name).map(|topic| topic.id) else { continue };
        let indexes = topic.partitions.iter().map(|offset| offset.partition_index);
        let visible = indexes.filter(|&index| state.visible(&name, index).is_ok());
        partitions.extend(visible.map(|index| (id, index)));
    }
    let group = state.groups.at(call.broker, &request.group_id, &state.nodes)?;
    group.admit_commit(request, &partitions, call.version, call.shared.settings.release)
}
