//! Sends commits, one request at a time.
//!
//! An offset must never be stored for a later topic of the same name, whose records it would skip.
//! So a request names its topics by id. Where the coordinator is too old for that, each id is
//! confirmed just before the request, unless a fetch in flight is watching it.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use ottla_assignor::Partitions;
use ottla_protocol::{
    ApiKey, TopicId, TopicPartition,
    messages::{OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic},
};
use tokio::time::Instant;

use super::{builder::Commit, sender::Codes};
use crate::{
    error::Failure,
    group::Identity,
    position::TopicIdCheck,
    state::{Brokers, Coordinator, Shared},
    wire::by_topic,
};

/// The first version of OffsetCommit that names topics by id, and no longer by name.
const FIRST_WITH_IDS: i16 = 10;

pub(crate) async fn run(brokers: Arc<Brokers>) -> Infallible {
    let shared = &brokers.shared;
    loop {
        shared.wait(&shared.signals.control, |state, now| state.commit_sender().due(now)).await;
        let mut coordinator = brokers.coordinator.lock().await;
        let began = Instant::now();
        // Connecting may take long, so what to send, and as whom, is decided after it.
        let versions = ApiKey::OffsetCommit.all_versions();
        match coordinator.inspect(|it| it.version_within::<OffsetCommitRequest>(versions)).await {
            Ok(highest) => send(shared, &mut coordinator, highest, began).await,
            Err(failure) => {
                shared.lock().commit_sender().attempt_failed(failure, began, Instant::now());
            }
        }
    }
}

async fn send(shared: &Shared, coordinator: &mut Coordinator, highest: i16, began: Instant) {
    let (identity, mut commits, version, check) = {
        let (mut state, now) = (shared.lock(), Instant::now());
        state.check_deadlines(now);
        let identity = state.member.identity().filter(|_| state.member.is_in_group()).cloned();
        let commits = state.commit_sender().launch();
        let has_all_ids = commits.iter().all(|(_, commit)| !commit.topic_id.is_zero());
        let version = if has_all_ids { highest } else { highest.min(FIRST_WITH_IDS - 1) };
        let ids = commits.iter().map(|(name, commit)| (name, commit.topic_id));
        let unwatched =
            ids.filter(|(_, id)| version < FIRST_WITH_IDS && !state.fetchers.watches(*id, now));
        let check = TopicIdCheck::new(unwatched);
        (identity, commits, version, check)
    };
    if commits.is_empty() {
        return;
    }
    let names: Partitions = commits.iter().map(|(name, _)| name).collect();
    let reply = async {
        let mut codes = Codes::new();
        if let Some(request) = check.request() {
            // The coordinator itself is asked, since its view decides which topic a name stands for.
            let refused = check.refusals(coordinator.call(&request, Duration::ZERO).await?);
            let state = shared.lock();
            commits.retain(|(name, _)| match refused.get(name.topic()) {
                Some(code) => codes.insert(name.clone(), *code).is_some(),
                None => state.commits.is_in_flight(name),
            });
        }
        if !commits.is_empty() {
            let request = request(shared, identity.as_ref(), &commits);
            codes.extend(call(coordinator, &request, version).await?);
        }
        Ok(codes)
    };
    let reply = reply.await;
    let (mut state, now) = (shared.lock(), Instant::now());
    let refusal = state.commit_sender().finish(&names, identity.is_some(), reply, began, now);
    if let Some((refusal, identity)) = refusal.zip(identity) {
        state.commit_was_refused(refusal, &identity, now);
    }
}

async fn call(
    coordinator: &mut Coordinator,
    request: &OffsetCommitRequest,
    version: i16,
) -> Result<Codes, Failure> {
    let reply = coordinator.call_in(request, version, Duration::ZERO).await?;
    let names: BTreeMap<TopicId, &str> =
        request.topics.iter().map(|topic| (topic.topic_id, topic.name.as_str())).collect();
    let mut codes = Codes::new();
    for topic in &reply.topics {
        let name = match version >= FIRST_WITH_IDS {
            true => names.get(&topic.topic_id).copied().unwrap_or_default(),
            false => &topic.name,
        };
        let name = Arc::<str>::from(name);
        for partition in &topic.partitions {
            coordinator.react(ApiKey::OffsetCommit, partition.error_code);
            let name = TopicPartition::new(Arc::clone(&name), partition.partition_index);
            codes.insert(name, partition.error_code);
        }
    }
    Ok(codes)
}

fn request(
    shared: &Shared,
    identity: Option<&Identity>,
    commits: &[(TopicPartition, Commit)],
) -> OffsetCommitRequest {
    let partitions = commits.iter().map(|(name, Commit { offset, topic_id, .. })| {
        let partition = OffsetCommitRequestPartition {
            partition_index: name.partition(),
            committed_offset: offset.offset(),
            committed_leader_epoch: offset.leader_epoch().unwrap_or(-1),
            committed_metadata: Some(offset.metadata().to_owned()),
            ..Default::default()
        };
        (name, (*topic_id, partition))
    });
    // Commits for two topics of one name can meet here, and each must keep its own id.
    let topics = by_topic(partitions, |name, partitions| {
        let runs = partitions.chunk_by(|a, b| a.0 == b.0).map(|run| OffsetCommitRequestTopic {
            name: name.to_owned(),
            topic_id: run.first().map(|(id, _)| *id).unwrap_or_default(),
            partitions: run.iter().map(|(_, partition)| partition.clone()).collect(),
            ..Default::default()
        });
        Vec::from_iter(runs)
    });
    OffsetCommitRequest {
        group_id: shared.settings.group(),
        generation_id_or_member_epoch: identity.map_or(-1, |identity| identity.generation),
        member_id: identity.map(|identity| identity.member_id.clone()).unwrap_or_default(),
        group_instance_id: identity.and(shared.settings.group_instance_id.clone()),
        topics: topics.concat(),
        ..Default::default()
    }
}
