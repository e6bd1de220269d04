use ottla_protocol::{
    ErrorCode, TopicId,
    messages::{
        PartitionProduceData, PartitionProduceResponse, ProduceRequest, ProduceResponse,
        TopicProduceData, TopicProduceResponse,
    },
};

use super::{Call, Handler, Reply, code, leader_hint};
use crate::{
    Release,
    batch::Stored,
    log::Log,
    produced::Produced,
    producer_state::Producer,
    state::State,
    topics::Topics,
    transaction_coordinator::{Scope, Transactions},
};

impl Handler for ProduceRequest {
    async fn handle(&self, call: &Call<'_>) -> ProduceResponse {
        let produce = Produce { request: self, call };
        call.shared.control(|state| {
            let responses: Vec<_> =
                self.topic_data.iter().map(|topic| produce.topic(state, topic)).collect();
            let outcomes = responses.iter().flat_map(|topic| &topic.partition_responses);
            let node_endpoints =
                leader_hint::endpoints(state, outcomes.map(|it| &it.current_leader));
            ProduceResponse { responses, node_endpoints, ..Default::default() }
        })
    }

    fn fill_names(&mut self, topics: &Topics) {
        self.topic_data.iter_mut().for_each(|it| topics.fill_name(&mut it.name, it.topic_id));
    }

    /// With `acks=0`, closing the connection is the only way to tell of an error.
    fn reply(&self, response: &ProduceResponse) -> Reply {
        let mut outcomes = response.responses.iter().flat_map(|topic| &topic.partition_responses);
        match self.acks {
            0 if outcomes.all(|outcome| outcome.error_code.is_ok()) => Reply::Omit,
            0 => Reply::Close,
            _ => Reply::Send,
        }
    }
}

struct Produce<'a> {
    request: &'a ProduceRequest,
    call: &'a Call<'a>,
}

impl Produce<'_> {
    fn topic(&self, state: &mut State, topic: &TopicProduceData) -> TopicProduceResponse {
        let name = state.topics.resolve(&topic.name, topic.topic_id, self.call.version >= 13);
        let name = name.as_deref().map_err(|code| *code);
        let outcomes = topic.partition_data.iter().map(|data| {
            let offset = self.call.check().and_then(|()| self.append(state, name?, data));
            let partition = name.and_then(|name| state.visible(name, data.index)).ok();
            PartitionProduceResponse {
                index: data.index,
                error_code: code(&offset),
                base_offset: offset.unwrap_or(-1),
                log_start_offset: partition.map_or(-1, |partition| partition.log.start()),
                current_leader: leader_hint::of(partition, code(&offset)),
                ..Default::default()
            }
        });
        TopicProduceResponse {
            name: topic.name.clone(),
            topic_id: topic.topic_id,
            partition_responses: outcomes.collect(),
            ..Default::default()
        }
    }

    /// Returns the batch's base offset, which for a retry is where it was written before.
    fn append(
        &self,
        state: &mut State,
        topic: &str,
        data: &PartitionProduceData,
    ) -> Result<i64, ErrorCode> {
        let Call { shared, broker, version, .. } = *self.call;
        state.visible(topic, data.index)?.check_leader(broker, -1, false)?;
        if !(-1..=1).contains(&self.request.acks) {
            return Err(ErrorCode::INVALID_REQUIRED_ACKS);
        }
        let bytes = data.records.clone().unwrap_or_default();
        let batch = Produced::parse(&bytes, version, shared.settings.max_batch_bytes)?;

        let unknown = ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
        let topic_id = state.topics.get(topic).ok_or(unknown)?.id;
        let partition = state.topics.partition_mut(topic, data.index).ok_or(unknown)?;
        let log = &mut partition.log;
        if let Some((producer, sequences)) = batch.producer {
            if batch.is_transactional {
                self.admit(&mut state.transactions, log, producer, (topic_id, data.index))?;
            }
            log.producers().check_epoch(producer)?;
            if let Some(offset) = log.producers().duplicate(producer, sequences) {
                return Ok(offset);
            }
            log.producers().check_sequence(producer, sequences, self.if_unknown(&batch))?;
            if !batch.is_transactional && log.has_open_transaction(producer.id) {
                return Err(ErrorCode::INVALID_TXN_STATE);
            }
        }
        let base = log.end();
        log.push(Stored::produced(base, partition.epoch, batch));
        Ok(base)
    }

    /// The error for a producer that the partition does not know and that starts above sequence 0.
    fn if_unknown(&self, batch: &Produced) -> Option<ErrorCode> {
        if self.call.shared.settings.release == Release::V2_1 {
            return Some(ErrorCode::UNKNOWN_PRODUCER_ID);
        }
        (batch.is_transactional && self.call.version >= 12)
            .then_some(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
    }

    /// Checks a transactional write. The coordinator is asked only about the first to a partition.
    fn admit(
        &self,
        transactions: &mut Transactions,
        log: &Log,
        producer: Producer,
        partition: (TopicId, i32),
    ) -> Result<(), ErrorCode> {
        let (id, version) = (self.request.transactional_id.as_ref(), self.call.version);
        let id = id.ok_or(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED)?;
        transactions.check_allowed(id)?;
        log.producers().check_epoch(producer)?;
        let is_under_way =
            log.has_open_transaction(producer.id) && log.producers().is_current(producer);
        if is_under_way || !self.call.verifies_transactions() {
            return Ok(());
        }
        let admitted =
            transactions.admit_write(id, producer, Scope::partitions([partition]), version >= 12);
        // Older clients get codes that they know.
        admitted.map_err(|code| match code {
            ErrorCode::TRANSACTION_ABORTABLE if version < 11 => ErrorCode::INVALID_TXN_STATE,
            ErrorCode::CONCURRENT_TRANSACTIONS if version < 12 => ErrorCode::NOT_ENOUGH_REPLICAS,
            _ => code,
        })
    }
}
