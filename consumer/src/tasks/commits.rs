//! Sends commits, one request at a time.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use ottla_protocol::{
    ApiKey, TopicPartition,
    messages::{OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic},
};
use tokio::time::Instant;

use crate::{brokers::Brokers, shared::Shared, state::CommitBatch, wire::by_topic};

pub(super) async fn run(brokers: Arc<Brokers>) -> Infallible {
    let shared = &brokers.shared;
    loop {
        shared.wait(&shared.signals.control, |state, now| state.commits_due(now)).await;
        let mut coordinator = brokers.coordinator.lock().await;
        // Connecting may take long, so what to send, and as whom, is decided after it.
        if let Err(failure) = coordinator.version::<OffsetCommitRequest>().await {
            shared.lock().commits_set_back(failure, Instant::now());
            continue;
        }
        let Some(batch) = shared.lock().launch_commits(Instant::now()) else { continue };
        let reply = coordinator.call(&request(shared, &batch), Duration::ZERO).await.map(|reply| {
            let mut codes = BTreeMap::new();
            for topic in reply.topics {
                let name = Arc::<str>::from(topic.name);
                for partition in topic.partitions {
                    coordinator.react(ApiKey::OffsetCommit, partition.error_code);
                    let name = TopicPartition::new(Arc::clone(&name), partition.partition_index);
                    codes.insert(name, partition.error_code);
                }
            }
            codes
        });
        shared.lock().finish_commit(&batch, reply, Instant::now());
    }
}

fn request(shared: &Shared, batch: &CommitBatch) -> OffsetCommitRequest {
    let partitions = batch.offsets.iter().map(|(name, offset)| {
        let partition = OffsetCommitRequestPartition {
            partition_index: name.partition(),
            committed_offset: offset.offset(),
            committed_leader_epoch: offset.leader_epoch().unwrap_or(-1),
            committed_metadata: Some(offset.metadata().to_owned()),
            ..Default::default()
        };
        (name, partition)
    });
    let identity = batch.identity.as_ref();
    OffsetCommitRequest {
        group_id: shared.settings.group(),
        generation_id_or_member_epoch: identity.map_or(-1, |identity| identity.generation),
        member_id: identity.map(|identity| identity.member_id.clone()).unwrap_or_default(),
        group_instance_id: identity.and(shared.settings.group_instance_id.clone()),
        topics: by_topic(partitions, |name, partitions| OffsetCommitRequestTopic {
            name: name.to_owned(),
            partitions,
            ..Default::default()
        }),
        ..Default::default()
    }
}
