use ottla_protocol::{
    ErrorCode,
    messages::{
        AddPartitionsToTxnPartitionResult, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
        AddPartitionsToTxnTopicResult,
    },
};

use super::{Call, Handler, code};
use crate::{producer_state::Producer, transaction_coordinator::Scope};

impl Handler for AddPartitionsToTxnRequest {
    async fn handle(&self, call: &Call<'_>) -> AddPartitionsToTxnResponse {
        let producer = Producer { id: self.producer_id, epoch: self.producer_epoch };
        let mut refusals = Vec::new();
        let added = call.in_transaction(&self.transactional_id, 2, |state| {
            let mut partitions = Vec::new();
            for topic in &self.topics {
                for &index in &topic.partitions {
                    match state.visible(&topic.name, index) {
                        Ok(_) => partitions
                            .extend(state.topics.get(&topic.name).map(|it| (it.id, index))),
                        Err(code) => refusals.push(((&topic.name, index), code)),
                    }
                }
            }
            if !refusals.is_empty() {
                return Err(ErrorCode::OPERATION_NOT_ATTEMPTED);
            }
            state.transactions.add(&self.transactional_id, producer, Scope::partitions(partitions))
        });
        let results = self.topics.iter().map(|topic| {
            let result = |&index| {
                let refusal = refusals.iter().find(|(it, _)| *it == (&topic.name, index));
                AddPartitionsToTxnPartitionResult {
                    partition_index: index,
                    partition_error_code: refusal.map_or(code(&added), |(_, code)| *code),
                    ..Default::default()
                }
            };
            AddPartitionsToTxnTopicResult {
                name: topic.name.clone(),
                results_by_partition: topic.partitions.iter().map(result).collect(),
                ..Default::default()
            }
        });
        AddPartitionsToTxnResponse { results_by_topic: results.collect(), ..Default::default() }
    }
}
