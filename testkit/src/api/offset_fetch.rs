use ottla_protocol::{
    ErrorCode, TopicPartition,
    messages::{
        OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchResponse,
        OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponseTopic,
    },
};

use super::{Call, Handler, code};
use crate::{coordinator::GroupState, state::State, topics::Topics};

impl Handler for OffsetFetchRequest {
    async fn handle(&self, call: &Call<'_>) -> OffsetFetchResponse {
        let mut state = call.shared.state();
        let mut answer = |asked: &OffsetFetchRequestGroup| {
            let topics = offsets(&mut state, call, asked, self.require_stable);
            let (group_id, error_code) = (asked.group_id.clone(), code(&topics));
            OffsetFetchResponseGroup {
                group_id,
                error_code,
                topics: topics.unwrap_or_default(),
                ..Default::default()
            }
        };
        if call.version >= 8 {
            let groups = self.groups.iter().map(answer).collect();
            return OffsetFetchResponse { groups, ..Default::default() };
        }
        let OffsetFetchResponseGroup { topics, error_code, .. } =
            answer(&OffsetFetchRequestGroup {
                group_id: self.group_id.clone(),
                topics: self.topics.clone(),
                ..Default::default()
            });
        OffsetFetchResponse { topics, error_code, ..Default::default() }
    }

    fn fill_names(&mut self, topics: &Topics) {
        for topic in self.groups.iter_mut().flat_map(|group| group.topics.iter_mut().flatten()) {
            topics.fill_name(&mut topic.name, topic.topic_id);
        }
    }
}

fn offsets(
    State { groups, nodes, topics: known, denied_topics, .. }: &mut State,
    call: &Call<'_>,
    asked: &OffsetFetchRequestGroup,
    require_stable: bool,
) -> Result<Vec<OffsetFetchResponseTopic>, ErrorCode> {
    if !call.failure.is_some_and(belongs_on_partitions) {
        call.check()?;
    }
    let group = groups.at(call.broker, &asked.group_id, nodes)?;
    group.admit_offset_fetch(asked.member_id.as_deref(), asked.member_epoch)?;
    let topics = asked.topics.clone().unwrap_or_else(|| {
        let mut topics = committed_topics(group, known);
        topics.retain(|topic| !denied_topics.contains(&topic.name));
        topics.retain(|topic| call.version < 10 || !topic.topic_id.is_zero());
        topics
    });
    let answer = |topic: &OffsetFetchRequestTopic, partition_index| {
        let found = call.check().and_then(|()| {
            let topic = known.resolve(&topic.name, topic.topic_id, call.version >= 10)?;
            let partition = TopicPartition::new(topic.as_str(), partition_index);
            if denied_topics.contains(&topic) {
                Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED)
            } else if require_stable && group.is_pending(&partition) {
                Err(ErrorCode::UNSTABLE_OFFSET_COMMIT)
            } else {
                Ok(group.offsets.get(&partition))
            }
        });
        let commit = found.ok().flatten();
        OffsetFetchResponsePartition {
            partition_index,
            committed_offset: commit.map_or(-1, |commit| commit.offset),
            committed_leader_epoch: commit.map_or(-1, |commit| commit.leader_epoch),
            metadata: Some(commit.map(|commit| commit.metadata.clone()).unwrap_or_default()),
            error_code: code(&found),
            ..Default::default()
        }
    };
    let topics = topics.iter().map(|topic| OffsetFetchResponseTopic {
        name: topic.name.clone(),
        topic_id: topic.topic_id,
        partitions: topic.partition_indexes.iter().map(|&index| answer(topic, index)).collect(),
        ..Default::default()
    });
    Ok(topics.collect())
}

fn belongs_on_partitions(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::UNSTABLE_OFFSET_COMMIT
            | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
            | ErrorCode::UNKNOWN_TOPIC_ID
            | ErrorCode::TOPIC_AUTHORIZATION_FAILED
    )
}

fn committed_topics(group: &GroupState, known: &Topics) -> Vec<OffsetFetchRequestTopic> {
    let partitions: Vec<_> = group.offsets.keys().collect();
    let topic = |run: &[&TopicPartition]| OffsetFetchRequestTopic {
        name: run[0].topic().to_owned(),
        topic_id: known.get(run[0].topic()).map(|topic| topic.id).unwrap_or_default(),
        partition_indexes: run.iter().map(|partition| partition.partition()).collect(),
        ..Default::default()
    };
    partitions.chunk_by(|a, b| a.topic() == b.topic()).map(topic).collect()
}
