use ottla_protocol::{
    ErrorCode,
    messages::{
        OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
        OffsetCommitResponseTopic, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
        TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
    },
};

use super::{Call, Handler, offset_commit::Offsets};
use crate::{
    producer_state::Producer, state::State, topics::Topics, transaction_coordinator::Scope,
};

impl Handler for TxnOffsetCommitRequest {
    async fn handle(&self, call: &Call<'_>) -> TxnOffsetCommitResponse {
        let offsets = Offsets { request: &as_plain_commit(self), call, by_id: call.version >= 6 };
        let topics = call.shared.update(|state| {
            let admitted = admit(self, &offsets, state);
            offsets.store(state, admitted, |group, it| group.store_pending(self.producer_id, it))
        });
        let topics = topics.into_iter().map(as_transactional_outcome).collect();
        TxnOffsetCommitResponse { topics, ..Default::default() }
    }

    fn fill_names(&mut self, topics: &Topics) {
        self.topics.iter_mut().for_each(|topic| topics.fill_name(&mut topic.name, topic.topic_id));
    }
}

fn admit(
    request: &TxnOffsetCommitRequest,
    offsets: &Offsets<'_>,
    state: &mut State,
) -> Result<(), ErrorCode> {
    let (call, id) = (offsets.call, &request.transactional_id);
    let producer = Producer { id: request.producer_id, epoch: request.producer_epoch };
    let partitions = offsets.visible_partitions(state);
    call.check()?;
    state.transactions.check_allowed(id)?;
    let group = state.groups.at(call.broker, &request.group_id, &state.nodes)?;
    if partitions.is_empty() {
        return Ok(());
    }
    if call.verifies_transactions() {
        let scope = Scope::group(&request.group_id);
        match state.transactions.admit_write(id, producer, scope, call.version >= 5) {
            Err(ErrorCode::TRANSACTION_ABORTABLE) if call.version < 4 => {
                return Err(ErrorCode::INVALID_TXN_STATE);
            }
            verdict => verdict?,
        }
    } else if state.transactions.get(id).is_ok_and(|it| it.check(producer).is_err()) {
        return Err(ErrorCode::INVALID_PRODUCER_EPOCH);
    }
    let release = call.shared.settings.release;
    group.admit_transactional_commit(offsets.request, &partitions, call.version, release)
}

fn as_plain_commit(request: &TxnOffsetCommitRequest) -> OffsetCommitRequest {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|offset| OffsetCommitRequestPartition {
            partition_index: offset.partition_index,
            committed_offset: offset.committed_offset,
            committed_leader_epoch: offset.committed_leader_epoch,
            committed_metadata: offset.committed_metadata.clone(),
            ..Default::default()
        });
        OffsetCommitRequestTopic {
            name: topic.name.clone(),
            topic_id: topic.topic_id,
            partitions: partitions.collect(),
            ..Default::default()
        }
    });
    OffsetCommitRequest {
        group_id: request.group_id.clone(),
        generation_id_or_member_epoch: request.generation_id_or_member_epoch,
        member_id: request.member_id.clone(),
        group_instance_id: request.group_instance_id.clone(),
        topics: topics.collect(),
        ..Default::default()
    }
}

fn as_transactional_outcome(topic: OffsetCommitResponseTopic) -> TxnOffsetCommitResponseTopic {
    let partitions = topic.partitions.iter().map(|outcome| TxnOffsetCommitResponsePartition {
        partition_index: outcome.partition_index,
        error_code: outcome.error_code,
        ..Default::default()
    });
    TxnOffsetCommitResponseTopic {
        name: topic.name,
        topic_id: topic.topic_id,
        partitions: partitions.collect(),
        ..Default::default()
    }
}
