use std::time::Duration;

use bytes::Bytes;
use ottla_protocol::{
    ErrorCode,
    messages::{FetchRequest, FetchResponse, FetchableTopicResponse, PartitionData},
};
use tokio::time::timeout;

use super::{Call, Handler, READ_COMMITTED, leader_hint};
use crate::{
    fetch_session::{Kind, Wanted},
    log::Span,
    state::State,
    sync::wait_for,
    topics::Replicated,
};

/// The broker's own `fetch.max.bytes`.
const MAX_BYTES: usize = 55 << 20;

impl Handler for FetchRequest {
    async fn handle(&self, call: &Call<'_>) -> FetchResponse {
        let refused = |error_code| FetchResponse { error_code, ..Default::default() };
        fetch(self, call).await.unwrap_or_else(refused)
    }
}

async fn fetch(request: &FetchRequest, call: &Call<'_>) -> Result<FetchResponse, ErrorCode> {
    if let Some(
        code @ (ErrorCode::FETCH_SESSION_ID_NOT_FOUND
        | ErrorCode::INVALID_FETCH_SESSION_EPOCH
        | ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR),
    ) = call.failure
    {
        return Err(code);
    }
    let (kind, wanted) = call.shared.update(|State { nodes, topics, .. }| {
        nodes.known(call.broker).sessions.begin(request, call.version >= 13, topics)
    })?;
    if !call.throttle.is_zero() {
        let session_id = if let Kind::Incremental { id } = kind { id } else { 0 };
        return Ok(FetchResponse { session_id, ..Default::default() });
    }

    let fetch = Fetch { request, call };
    // A partition that is unknown or denied from the start does not end the wait for the others.
    let waiting: Vec<_> = {
        let state = call.shared.state();
        wanted.iter().filter(|wanted| fetch.find(&state, wanted).is_ok()).collect()
    };
    if let Ok(max_wait @ 1..) = u64::try_from(request.max_wait_ms) {
        let ready = || fetch.is_ready(&call.shared.state(), &waiting).then_some(());
        let _ = timeout(Duration::from_millis(max_wait), wait_for(&call.shared.controlled, ready))
            .await;
    }

    call.shared.update(|state| {
        let data: Vec<_> = (fetch.read(state, &wanted).zip(&wanted))
            .map(|(read, wanted)| fetch.describe(state, wanted, read))
            .collect();
        let mut results: Vec<_> = wanted.into_iter().zip(data).collect();
        let slots = call.shared.settings.fetch_session_slots;
        let session_id =
            state.nodes.known(call.broker).sessions.finish(kind, &mut results, slots)?;
        let node_endpoints =
            leader_hint::endpoints(state, results.iter().map(|(_, data)| &data.current_leader));
        let responses = by_topic(results);
        Ok(FetchResponse { session_id, responses, node_endpoints, ..Default::default() })
    })
}

struct Fetch<'a> {
    request: &'a FetchRequest,
    call: &'a Call<'a>,
}

enum Read<'s> {
    Records(&'s Replicated, Span<'s>),
    Redirect(&'s Replicated, i32),
    Failed(ErrorCode),
}

impl Fetch<'_> {
    fn find<'s>(&self, state: &'s State, wanted: &Wanted) -> Result<&'s Replicated, ErrorCode> {
        let name = wanted.name.as_deref().ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?;
        state.visible(name, wanted.partition.partition)
    }

    fn is_ready(&self, state: &State, waiting: &[&Wanted]) -> bool {
        let mut bytes = 0;
        for (read, wanted) in self.read(state, waiting.iter().copied()).zip(waiting) {
            let Read::Records(partition, span) = read else { return true };
            // If the first batch to read starts past the last stable offset, Kafka assumes that the
            // log was truncated, and answers at once.
            let (log, committed) = (&partition.log, self.request.isolation_level == READ_COMMITTED);
            if log.batch_start(wanted.partition.fetch_offset) > log.visible_end(committed) {
                return true;
            }
            bytes += span.len();
        }
        waiting.is_empty() || bytes >= size(self.request.min_bytes)
    }

    /// Shares the byte limit out in order. Only the first batch of all may pass it.
    fn read<'s>(
        &self,
        state: &'s State,
        wanted: impl IntoIterator<Item = &'s Wanted>,
    ) -> impl Iterator<Item = Read<'s>> {
        let limit = size(self.request.max_bytes).min(MAX_BYTES);
        let in_advance = self.call.shared.settings.charges_fetch_limits_in_advance;
        let (mut charged, mut is_first) = (0, true);
        wanted.into_iter().map(move |wanted| {
            let limit =
                size(wanted.partition.partition_max_bytes).min(limit.saturating_sub(charged));
            let may_exceed = is_first && (limit > 0 || !in_advance);
            let read = self.read_one(state, wanted, limit, may_exceed).unwrap_or_else(Read::Failed);
            if let Read::Records(partition, span) = &read {
                let is_behind = wanted.partition.fetch_offset < partition.log.end();
                charged += if in_advance && is_behind { limit } else { span.len() };
                is_first &= span.len() == 0;
            }
            read
        })
    }

    fn read_one<'s>(
        &self,
        state: &'s State,
        wanted: &Wanted,
        limit: usize,
        may_exceed: bool,
    ) -> Result<Read<'s>, ErrorCode> {
        let Call { broker, version, .. } = *self.call;
        self.call.check()?;
        let partition = self.find(state, wanted)?;
        if version >= 13 && state.topics.name(wanted.topic.id).is_none() {
            return Err(ErrorCode::INCONSISTENT_TOPIC_ID);
        }
        partition.check_leader(broker, wanted.partition.current_leader_epoch, version >= 11)?;
        let (log, offset) = (&partition.log, wanted.partition.fetch_offset);
        if !(log.start()..=log.end()).contains(&offset) {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        if let Some(replica) = self.nearer_replica(state, partition) {
            return Ok(Read::Redirect(partition, replica));
        }
        let end = log.visible_end(self.request.isolation_level == READ_COMMITTED);
        Ok(Read::Records(partition, log.read(offset..end, limit, may_exceed)))
    }

    fn nearer_replica(&self, state: &State, partition: &Replicated) -> Option<i32> {
        let is_near = |id: i32| {
            let node = state.nodes.get(id).filter(|node| node.is_running());
            node.is_some_and(|node| node.rack.as_ref() == Some(&self.request.rack_id))
        };
        if partition.leader != Some(self.call.broker) || is_near(self.call.broker) {
            return None;
        }
        partition.replicas.iter().copied().find(|&replica| is_near(replica))
    }

    fn describe(&self, state: &State, wanted: &Wanted, read: Read<'_>) -> PartitionData {
        let empty = PartitionData {
            partition_index: wanted.partition.partition,
            high_watermark: -1,
            aborted_transactions: None,
            records: Some(Bytes::new()),
            ..Default::default()
        };
        let offsets = |partition: &Replicated| PartitionData {
            high_watermark: partition.log.end(),
            last_stable_offset: partition.log.visible_end(true),
            log_start_offset: partition.log.start(),
            ..empty.clone()
        };
        match read {
            Read::Records(partition, span) => PartitionData {
                aborted_transactions: (self.request.isolation_level == READ_COMMITTED)
                    .then(|| partition.log.aborted_in(wanted.partition.fetch_offset, &span)),
                records: Some(span.to_bytes()),
                ..offsets(partition)
            },
            Read::Redirect(partition, replica) => {
                PartitionData { preferred_read_replica: replica, ..offsets(partition) }
            }
            Read::Failed(error_code) => {
                let partition = self.find(state, wanted).ok().filter(|_| self.call.version >= 16);
                let current_leader = leader_hint::of(partition, error_code);
                PartitionData { error_code, current_leader, ..empty }
            }
        }
    }
}

fn size(bytes: i32) -> usize {
    bytes.try_into().unwrap_or(0)
}

/// Keeps the reading order, so a topic appears once for each run of its partitions.
fn by_topic(results: Vec<(Wanted, PartitionData)>) -> Vec<FetchableTopicResponse> {
    let mut topics = Vec::<FetchableTopicResponse>::new();
    for (Wanted { topic, name, .. }, data) in results {
        // Versions that go by id do not send the name, but a test's hooks can still read it.
        let name = name.unwrap_or(topic.name);
        match topics.last_mut() {
            Some(last) if last.topic == name && last.topic_id == topic.id => {
                last.partitions.push(data);
            }
            _ => topics.push(FetchableTopicResponse {
                topic: name,
                topic_id: topic.id,
                partitions: vec![data],
                ..Default::default()
            }),
        }
    }
    topics
}
