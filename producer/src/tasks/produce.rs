//! The Produce request, and what its response means for each batch.

use std::{collections::BTreeMap, ops::RangeInclusive};

use bytes::Bytes;
use ottla_client::{
    metadata::{Broker, Leader, NodeId},
    wire::millis,
};
use ottla_protocol::{
    ErrorCode as E, TopicId, TopicPartition,
    messages::{
        PartitionProduceData, PartitionProduceResponse, ProduceRequest, ProduceResponse,
        TopicProduceData,
    },
};

use crate::{
    Error,
    config::Settings,
    delivery::Stored,
    state::{Answer, Hints, Outgoing, Protocol},
};

/// From this version on, topics go by id.
const BY_ID: i16 = 13;

/// The versions that can carry these batches. A broker tells the transaction protocol by the version.
pub(super) fn versions(batches: &[Outgoing], protocol: Option<Protocol>) -> RangeInclusive<i16> {
    let newest =
        if batches.iter().any(|batch| batch.topic_id.is_zero()) { BY_ID - 1 } else { BY_ID };
    match protocol {
        None => 3..=newest,
        Some(Protocol::V1) => 3..=11,
        Some(Protocol::V2) => 12..=newest,
    }
}

/// `batches` are in the order of their names, and `encoded` has the bytes of each.
pub(super) fn request(
    settings: &Settings,
    batches: &[Outgoing],
    encoded: Vec<Bytes>,
) -> ProduceRequest {
    let mut topic_data: Vec<TopicProduceData> = Vec::new();
    for (batch, records) in batches.iter().zip(encoded) {
        let partition = PartitionProduceData {
            index: batch.name.partition(),
            records: Some(records),
            ..Default::default()
        };
        match topic_data.last_mut().filter(|topic| topic.name == batch.name.topic()) {
            Some(topic) => topic.partition_data.push(partition),
            None => topic_data.push(TopicProduceData {
                name: batch.name.topic().to_owned(),
                topic_id: batch.topic_id,
                partition_data: vec![partition],
                ..Default::default()
            }),
        }
    }
    ProduceRequest {
        transactional_id: settings.transactional_id.clone(),
        acks: settings.acks.wire(),
        timeout_ms: millis(settings.request_timeout),
        topic_data,
        ..Default::default()
    }
}

/// Pairs each batch with its answer. `omitted` is the error for one that the response leaves out.
pub(super) fn read(
    response: ProduceResponse,
    version: i16,
    batches: Vec<Outgoing>,
    omitted: impl Fn() -> Error,
) -> (Vec<(Outgoing, Answer)>, Hints) {
    let mut found = BTreeMap::new();
    for topic in &response.responses {
        let key = |index| (topic.name.as_str(), topic.topic_id, index);
        found.extend(topic.partition_responses.iter().map(|it| (key(it.index), it)));
    }
    let mut hints = Hints::default();
    let mut answers = Vec::with_capacity(batches.len());
    for batch in batches {
        let (name, id) = match version >= BY_ID {
            true => ("", batch.topic_id),
            false => (batch.name.topic(), TopicId::default()),
        };
        let answer = match found.get(&(name, id, batch.name.partition())) {
            Some(reply) => {
                hints.metadata_is_stale |= is_about_metadata(reply.error_code);
                let hinted = &reply.current_leader;
                let leader = Leader::from_wire(hinted.leader_id, hinted.leader_epoch);
                hints.leaders.extend(leader.node.map(|_| (batch.name.clone(), leader)));
                answer(&batch.name, reply)
            }
            None => Answer::Unknown(omitted()),
        };
        answers.push((batch, answer));
    }
    hints.brokers = (response.node_endpoints.into_iter())
        .filter_map(|it| {
            Some((NodeId::from_wire(it.node_id)?, Broker::from_wire(it.host, it.port, it.rack)?))
        })
        .collect();
    (answers, hints)
}

/// A leader that is cut off from the cluster shows only by its lack of followers.
fn is_about_metadata(code: E) -> bool {
    matches!(
        code,
        E::UNKNOWN_TOPIC_OR_PARTITION
            | E::UNKNOWN_TOPIC_ID
            | E::INCONSISTENT_TOPIC_ID
            | E::LEADER_NOT_AVAILABLE
            | E::NOT_LEADER_OR_FOLLOWER
            | E::FENCED_LEADER_EPOCH
            | E::REPLICA_NOT_AVAILABLE
            | E::KAFKA_STORAGE_ERROR
            | E::REQUEST_TIMED_OUT
            | E::NOT_ENOUGH_REPLICAS
            | E::NOT_ENOUGH_REPLICAS_AFTER_APPEND
    )
}

/// The table of Produce's error codes.
fn answer(name: &TopicPartition, reply: &PartitionProduceResponse) -> Answer {
    let error_with = |detail: &Option<String>| {
        Error::partition(name, reply.error_code, detail.clone().filter(|it| !it.is_empty()))
    };
    let error = || error_with(&reply.error_message);
    match reply.error_code {
        E::NONE | E::DUPLICATE_SEQUENCE_NUMBER => Answer::Written(Stored {
            partition: name.partition(),
            base_offset: Some(reply.base_offset).filter(|it| *it >= 0),
            append_time: Some(reply.log_append_time_ms).filter(|it| *it >= 0),
        }),

        E::UNKNOWN_TOPIC_OR_PARTITION
        | E::UNKNOWN_TOPIC_ID
        | E::INCONSISTENT_TOPIC_ID
        | E::LEADER_NOT_AVAILABLE
        | E::NOT_ENOUGH_REPLICAS
        | E::CONCURRENT_TRANSACTIONS
        | E::COORDINATOR_LOAD_IN_PROGRESS
        | E::COORDINATOR_NOT_AVAILABLE
        | E::NOT_COORDINATOR
        | E::THROTTLING_QUOTA_EXCEEDED => Answer::Retry(error()),

        E::OUT_OF_ORDER_SEQUENCE_NUMBER | E::UNKNOWN_PRODUCER_ID | E::INVALID_PRODUCER_EPOCH => {
            Answer::OutOfSequence(error())
        }

        // Before Kafka 2.4, an invalid record is called corrupt.
        E::MESSAGE_TOO_LARGE
        | E::RECORD_LIST_TOO_LARGE
        | E::INVALID_RECORD
        | E::INVALID_TIMESTAMP
        | E::CORRUPT_MESSAGE => {
            let named: BTreeMap<u32, _> = (reply.record_errors.iter())
                .filter_map(|it| {
                    Some((it.batch_index.try_into().ok()?, &it.batch_index_error_message))
                })
                .collect();
            let named = named.into_iter().map(|(index, detail)| (index, error_with(detail)));
            Answer::BadRecords(error(), named.collect())
        }

        E::INVALID_TOPIC_EXCEPTION
        | E::INVALID_REQUIRED_ACKS
        | E::TOPIC_AUTHORIZATION_FAILED
        | E::CLUSTER_AUTHORIZATION_FAILED
        | E::TRANSACTIONAL_ID_AUTHORIZATION_FAILED
        | E::UNSUPPORTED_VERSION
        | E::UNSUPPORTED_FOR_MESSAGE_FORMAT
        | E::UNSUPPORTED_COMPRESSION_TYPE
        | E::INVALID_REQUEST
        | E::POLICY_VIOLATION
        | E::INVALID_TXN_STATE
        | E::INVALID_PRODUCER_ID_MAPPING
        | E::PRODUCER_FENCED
        | E::TRANSACTION_ABORTABLE => Answer::Refused(error()),

        // NOT_LEADER_OR_FOLLOWER, REQUEST_TIMED_OUT and others can follow an append.
        _ => Answer::Unknown(error()),
    }
}
