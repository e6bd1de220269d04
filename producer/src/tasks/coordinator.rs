//! Makes a transactional producer's requests to its coordinator, and to those of groups.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use ottla_client::{
    Failure,
    coordinator::{Coordinator, CoordinatorKey},
    reaction::Reaction,
    wire::{by_topic, millis},
};
use ottla_protocol::{
    ApiKey, ErrorCode as E, Request, TopicPartition,
    messages::{
        AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, AddPartitionsToTxnTopic, EndTxnRequest,
        InitProducerIdRequest, TxnOffsetCommitRequest, TxnOffsetCommitRequestPartition,
        TxnOffsetCommitRequestTopic,
    },
};
use tokio::time::{Instant, sleep};

use crate::{
    Error,
    shared::Shared,
    state::{Decision, Errand, Features, Offsets, ProducerId, Protocol, Refusal, Step},
};

/// The first pause while the last transaction's markers are being written, which is soon done.
const MARKER_PAUSE: Duration = Duration::from_millis(2);

const NO_PRODUCER: ProducerId = ProducerId { id: -1, epoch: -1 };

struct Requests {
    shared: Arc<Shared>,
    id: String,
    coordinator: Coordinator<Shared>,
    /// That of the group whose offsets were sent last.
    group: Option<Coordinator<Shared>>,
}

pub(super) async fn run(shared: Arc<Shared>, id: String) -> Infallible {
    let coordinator =
        Coordinator::new(&shared, CoordinatorKey::Transaction(id.clone()), "transactions");
    let mut requests = Requests { shared: Arc::clone(&shared), id, coordinator, group: None };
    let (mut backoff, mut failures) = (shared.dialer.backoff(), 0);
    loop {
        let errand = shared.until(|state| state.next_errand(Instant::now())).await;
        let outcome = requests.make(&errand).await;
        let pause = match &outcome {
            Err(Refusal::Retry(Error::Coordinator {
                code: E::CONCURRENT_TRANSACTIONS, ..
            })) => {
                Some(backoff.after(failures / 4).min(MARKER_PAUSE * 2_u32.pow(failures.min(10))))
            }
            Err(Refusal::Retry(_) | Refusal::Unanswered(_)) => Some(backoff.after(failures)),
            _ => None,
        };
        tracing::debug!(step = ?errand.step, ?outcome, "asked a coordinator");
        shared.with(|state| state.errand_done(errand.step, outcome, Instant::now()));
        failures = pause.map_or(0, |_| failures.saturating_add(1));
        if let Some(pause) = pause {
            sleep(pause).await;
        }
    }
}

impl Requests {
    /// Makes one attempt, and gives the producer's new id and epoch if the answer has them.
    async fn make(&mut self, errand: &Errand) -> Result<Option<ProducerId>, Refusal> {
        let (producer, protocol) = (errand.producer.unwrap_or(NO_PRODUCER), errand.protocol);
        match &errand.step {
            Step::Init => return self.init(producer).await.map(Some),
            Step::End(decision) => return self.end(producer, protocol, *decision).await,
            Step::AddPartitions(partitions) => self.add_partitions(producer, partitions).await?,
            Step::AddOffsets(group) => self.add_offsets(producer, group).await?,
            Step::CommitOffsets(offsets) => {
                self.commit_offsets(producer, protocol, offsets).await?
            }
        }
        Ok(None)
    }

    async fn ask<R: Request>(
        &mut self,
        request: &R,
        versions: Versions,
    ) -> Result<R::Response, Refusal> {
        let features = self.coordinator.inspect(|connection| {
            let offered = connection.api_versions();
            let level = offered.finalized_level("transaction.version");
            Ok(Features {
                epoch: offered.finalized_features_epoch,
                protocol: if level >= Some(2) { Protocol::V2 } else { Protocol::V1 },
                raises_epochs: connection.version::<InitProducerIdRequest>()? >= 3,
            })
        });
        let features = features.await.map_err(unsent)?;
        self.shared.with(|state| state.note_features(features));
        call(&mut self.coordinator, request, versions).await
    }

    async fn init(&mut self, current: ProducerId) -> Result<ProducerId, Refusal> {
        let request = InitProducerIdRequest {
            transactional_id: Some(self.id.clone()),
            transaction_timeout_ms: millis(self.shared.settings.transaction_timeout),
            producer_id: current.id,
            producer_epoch: current.epoch,
            ..Default::default()
        };
        let reply = self.ask(&request, if current == NO_PRODUCER { 0..=5 } else { 3..=5 }).await?;
        self.check(ApiKey::InitProducerId, reply.error_code)?;
        Ok(ProducerId { id: reply.producer_id, epoch: reply.producer_epoch })
    }

    async fn add_partitions(
        &mut self,
        producer: ProducerId,
        partitions: &[TopicPartition],
    ) -> Result<(), Refusal> {
        let topics =
            by_topic(partitions.iter().map(|it| (it, it.partition())), |name, partitions| {
                AddPartitionsToTxnTopic { name: name.to_owned(), partitions, ..Default::default() }
            });
        let request = AddPartitionsToTxnRequest {
            transactional_id: self.id.clone(),
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            topics,
            ..Default::default()
        };
        let reply = self.ask(&request, 0..=3).await?;
        let codes = reply.results_by_topic.iter().flat_map(|topic| {
            let results = topic.results_by_partition.iter();
            results.map(|it| {
                (TopicPartition::new(&*topic.name, it.partition_index), it.partition_error_code)
            })
        });
        check_each(
            &mut self.coordinator,
            &self.id,
            ApiKey::AddPartitionsToTxn,
            partitions,
            codes.collect(),
        )
    }

    async fn add_offsets(&mut self, producer: ProducerId, group: &str) -> Result<(), Refusal> {
        let request = AddOffsetsToTxnRequest {
            transactional_id: self.id.clone(),
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            group_id: group.to_owned(),
            ..Default::default()
        };
        match self.ask(&request, 0..=4).await?.error_code {
            code @ E::GROUP_AUTHORIZATION_FAILED => Err(Refusal::Abortable(Error::Group {
                group: group.to_owned(),
                code,
                detail: None,
            })),
            code => self.check(ApiKey::AddOffsetsToTxn, code),
        }
    }

    async fn commit_offsets(
        &mut self,
        producer: ProducerId,
        protocol: Protocol,
        Offsets { group, offsets }: &Offsets,
    ) -> Result<(), Refusal> {
        let partitions = offsets.iter().map(|(name, offset)| {
            let partition = TxnOffsetCommitRequestPartition {
                partition_index: name.partition(),
                committed_offset: offset.offset(),
                committed_leader_epoch: offset.leader_epoch().unwrap_or(-1),
                committed_metadata: Some(offset.metadata().to_owned()),
                ..Default::default()
            };
            (name, partition)
        });
        let request = TxnOffsetCommitRequest {
            transactional_id: self.id.clone(),
            group_id: group.group_id().to_owned(),
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            generation_id_or_member_epoch: group.generation(),
            member_id: group.member_id().to_owned(),
            group_instance_id: group.instance_id().map(str::to_owned),
            topics: by_topic(partitions, |name, partitions| TxnOffsetCommitRequestTopic {
                name: name.to_owned(),
                partitions,
                ..Default::default()
            }),
            ..Default::default()
        };
        // Older versions name no member, and would take a zombie's offsets.
        let versions = match (protocol, group.member_id()) {
            (Protocol::V1, "") => 0..=4,
            (Protocol::V1, _) => 3..=4,
            (Protocol::V2, _) => 5..=5,
        };
        let key = CoordinatorKey::Group(group.group_id().to_owned());
        self.group.take_if(|known| *known.key() != key);
        let coordinator =
            self.group.get_or_insert_with(|| Coordinator::new(&self.shared, key, "offsets"));
        let reply = call(coordinator, &request, versions).await?;
        // Kafka 2.1 says "unknown member" of an empty group that it is just removing, where later
        // releases say "not available". A request that names no member can have no other cause.
        let meant = |code| match (code, group.member_id()) {
            (E::UNKNOWN_MEMBER_ID, "") if group.generation() < 0 => E::COORDINATOR_NOT_AVAILABLE,
            _ => code,
        };
        let codes = reply.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| {
                (TopicPartition::new(&*topic.name, it.partition_index), meant(it.error_code))
            })
        });
        check_each(coordinator, &self.id, ApiKey::TxnOffsetCommit, offsets.keys(), codes.collect())
    }

    async fn end(
        &mut self,
        producer: ProducerId,
        protocol: Protocol,
        decision: Decision,
    ) -> Result<Option<ProducerId>, Refusal> {
        let request = EndTxnRequest {
            transactional_id: self.id.clone(),
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            committed: decision == Decision::Commit,
            ..Default::default()
        };
        let reply =
            self.ask(&request, if protocol == Protocol::V2 { 5..=5 } else { 0..=4 }).await?;
        self.check(ApiKey::EndTxn, reply.error_code)?;
        let next = ProducerId { id: reply.producer_id, epoch: reply.producer_epoch };
        Ok(Some(next).filter(|next| next.id >= 0))
    }

    fn check(&mut self, api: ApiKey, code: E) -> Result<(), Refusal> {
        if code.is_ok() {
            Ok(())
        } else {
            Err(refusal(&mut self.coordinator, &self.id, api, code, None))
        }
    }
}

type Versions = std::ops::RangeInclusive<i16>;

async fn call<R: Request>(
    coordinator: &mut Coordinator<Shared>,
    request: &R,
    versions: Versions,
) -> Result<R::Response, Refusal> {
    let version =
        coordinator.inspect(|it| it.version_within::<R>(versions)).await.map_err(unsent)?;
    let reply = coordinator.call_in(request, version, Duration::ZERO).await;
    reply.map_err(|failure| Refusal::Unanswered(failure.into_error()))
}

/// The coordinator could not be found or reached, so the request was not sent.
fn unsent(failure: Failure<Error>) -> Refusal {
    match failure {
        Failure::Persistent(
            error @ (Error::Coordinator { .. }
            | Error::Group { .. }
            | Error::UnsupportedBroker { .. }),
        ) => Refusal::Abortable(error),
        failure => Refusal::Retry(failure.into_error()),
    }
}

/// Fails unless every partition that was asked about has succeeded.
fn check_each<'a>(
    coordinator: &mut Coordinator<Shared>,
    id: &str,
    api: ApiKey,
    asked: impl IntoIterator<Item = &'a TopicPartition>,
    codes: BTreeMap<TopicPartition, E>,
) -> Result<(), Refusal> {
    let code = |name| codes.get(name).copied().unwrap_or(E::UNKNOWN_SERVER_ERROR);
    let failed = asked.into_iter().map(|name| (name, code(name))).filter(|(_, code)| !code.is_ok());
    // That code only says that another partition has the real error.
    match failed.min_by_key(|(_, code)| *code == E::OPERATION_NOT_ATTEMPTED) {
        Some((name, code)) => Err(refusal(coordinator, id, api, code, Some(name))),
        None => Ok(()),
    }
}

fn refusal(
    coordinator: &mut Coordinator<Shared>,
    id: &str,
    api: ApiKey,
    code: E,
    partition: Option<&TopicPartition>,
) -> Refusal {
    let reaction = coordinator.react(api, code);
    let error = match (code, partition, coordinator.key()) {
        (E::PRODUCER_FENCED | E::INVALID_PRODUCER_EPOCH, ..) if reaction == Reaction::Fatal => {
            Error::Fenced { transactional_id: id.to_owned() }
        }
        (E::UNKNOWN_TOPIC_OR_PARTITION, Some(name), CoordinatorKey::Group(group)) => {
            Error::Group { group: group.clone(), code, detail: Some(format!("it has no {name}")) }
        }
        (E::TOPIC_AUTHORIZATION_FAILED | E::UNKNOWN_TOPIC_OR_PARTITION, Some(name), _) => {
            Error::partition(name, code, None)
        }
        (_, _, CoordinatorKey::Group(group)) => {
            Error::Group { group: group.clone(), code, detail: None }
        }
        _ => {
            let advice =
                "`transaction.timeout.ms` is above the broker's `transaction.max.timeout.ms`";
            let detail = (code == E::INVALID_TRANSACTION_TIMEOUT).then(|| advice.to_owned());
            Error::Coordinator { transactional_id: Some(id.to_owned()), code, detail }
        }
    };
    match (reaction, code) {
        (Reaction::Fatal, _) => Refusal::Fatal(error),
        (_, E::INVALID_TXN_STATE) => Refusal::InvalidState(error),
        // A coordinator that loses its place or its patience may have logged the request first.
        (Reaction::FindCoordinator, _) | (_, E::UNKNOWN_SERVER_ERROR) => Refusal::Unanswered(error),
        (Reaction::Retry | Reaction::Refresh, _) => Refusal::Retry(error),
        (Reaction::Report | Reaction::Lost | Reaction::Rejoin, _) => Refusal::Abortable(error),
    }
}
