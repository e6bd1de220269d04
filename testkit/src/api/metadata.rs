use ottla_protocol::{
    ErrorCode,
    messages::{
        MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponseBroker,
        MetadataResponsePartition, MetadataResponseTopic,
    },
};

use super::{Call, Handler};
use crate::{
    state::State,
    topics::{Replicated, is_valid_name},
};

impl Handler for MetadataRequest {
    async fn handle(&self, call: &Call<'_>) -> MetadataResponse {
        if let Some(error_code @ ErrorCode::REBOOTSTRAP_REQUIRED) = call.failure {
            return MetadataResponse { error_code, ..Default::default() };
        }
        let state = call.shared.state();
        let topics = match self.topics.as_ref().filter(|it| call.version > 0 || !it.is_empty()) {
            Some(topics) => topics.iter().map(|topic| requested(&state, call, topic)).collect(),
            None => (state.topics.iter())
                .filter(|(name, _)| !state.denied_topics.contains(*name))
                .map(|(name, _)| named(&state, call, name))
                .collect(),
        };
        let brokers = state.nodes.running().map(|node| MetadataResponseBroker {
            node_id: node.id,
            host: node.host.clone(),
            port: node.port.into(),
            rack: node.rack.clone(),
            ..Default::default()
        });
        MetadataResponse {
            brokers: brokers.collect(),
            cluster_id: Some(call.shared.settings.cluster_id.clone()),
            controller_id: call.broker,
            topics,
            ..Default::default()
        }
    }
}

fn requested(
    state: &State,
    call: &Call<'_>,
    topic: &MetadataRequestTopic,
) -> MetadataResponseTopic {
    let topic_id = topic.topic_id;
    let by_id = |error_code| MetadataResponseTopic {
        error_code,
        name: (call.version < 12).then(String::new),
        topic_id,
        ..Default::default()
    };
    match (&topic.name, state.topics.name(topic_id)) {
        (Some(name), _) if topic_id.is_zero() => named(state, call, name),
        _ if call.version < 12 => by_id(ErrorCode::INVALID_REQUEST),
        (_, None) => by_id(ErrorCode::UNKNOWN_TOPIC_ID),
        (_, Some(name)) if state.denied_topics.contains(name) => {
            by_id(ErrorCode::TOPIC_AUTHORIZATION_FAILED)
        }
        (_, Some(name)) => named(state, call, name),
    }
}

fn named(state: &State, call: &Call<'_>, name: &str) -> MetadataResponseTopic {
    let entry = MetadataResponseTopic { name: Some(name.to_owned()), ..Default::default() };
    let error_code = match (call.failure, state.topics.get(name)) {
        (Some(code), _) => code,
        _ if state.denied_topics.contains(name) => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
        _ if !is_valid_name(name) => ErrorCode::INVALID_TOPIC_EXCEPTION,
        (_, None) => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        (_, Some(topic)) => {
            let partitions = (0..).zip(&topic.partitions).map(|each| describe(state, each));
            let partitions = partitions.collect();
            return MetadataResponseTopic { topic_id: topic.id, partitions, ..entry };
        }
    };
    MetadataResponseTopic { error_code, ..entry }
}

fn describe(state: &State, (index, partition): (i32, &Replicated)) -> MetadataResponsePartition {
    let (isr_nodes, offline_replicas) =
        partition.replicas.iter().partition(|&&replica| state.nodes.is_running(replica));
    MetadataResponsePartition {
        error_code: partition.leader.map_or(ErrorCode::LEADER_NOT_AVAILABLE, |_| ErrorCode::NONE),
        partition_index: index,
        leader_id: partition.leader.unwrap_or(-1),
        leader_epoch: partition.epoch,
        replica_nodes: partition.replicas.clone(),
        isr_nodes,
        offline_replicas,
        ..Default::default()
    }
}
