use bytes::{Bytes, BytesMut};
use ottla_protocol::{
    ErrorCode,
    messages::{
        AcquiredRecords, ShareFetchPartitionResponse, ShareFetchRequest, ShareFetchResponse,
        ShareFetchTopicResponse,
    },
};
use tokio::time::timeout;

use super::{
    Call, Handler, code,
    share_session::{acknowledge, by_topic, current_leader, find, session_key},
};
use crate::{
    ShareDelivery,
    batch::Stored,
    coordinator::millis,
    share::{CLOSE, Demand, OPEN, PartitionKey, SessionKey},
    state::State,
    sync::wait_for,
    topics::Replicated,
};

/// The `share_acquire_mode` that keeps to `max_records`.
const RECORD_LIMIT: i8 = 1;

impl Handler for ShareFetchRequest {
    async fn handle(&self, call: &Call<'_>) -> ShareFetchResponse {
        let refused = |error_code| ShareFetchResponse { error_code, ..Default::default() };
        fetch(self, call).await.unwrap_or_else(refused)
    }
}

async fn fetch(
    request: &ShareFetchRequest,
    call: &Call<'_>,
) -> Result<ShareFetchResponse, ErrorCode> {
    let fetch = call.shared.update(|state| ShareFetch::begin(request, call, state))?;
    // A partition that fails from the start does not end the wait for the others.
    let waiting: Vec<_> = {
        let state = call.shared.state();
        fetch.wanted.iter().copied().filter(|&key| fetch.led(&state, key).is_ok()).collect()
    };
    if request.max_wait_ms > 0 {
        let ready = || fetch.is_ready(&call.shared.state(), &waiting).then_some(());
        let _ =
            timeout(millis(request.max_wait_ms), wait_for(&call.shared.controlled, ready)).await;
    }
    call.shared.update(|state| fetch.finish(state))
}

struct ShareFetch<'a> {
    request: &'a ShareFetchRequest,
    call: &'a Call<'a>,
    session: SessionKey,
    /// The partitions to acquire from, in order.
    wanted: Vec<PartitionKey>,
    /// The outcomes of the acknowledgements, which the client learns only when the fetch ends.
    acknowledged: Vec<(PartitionKey, ErrorCode)>,
}

impl<'a> ShareFetch<'a> {
    /// Updates the session and applies the acknowledgements.
    fn begin(
        request: &'a ShareFetchRequest,
        call: &'a Call<'a>,
        state: &mut State,
    ) -> Result<Self, ErrorCode> {
        let session =
            session_key(call, state, request.group_id.as_deref(), request.member_id.as_deref())?;
        let listed = request.topics.iter().flat_map(|topic| {
            let partitions = topic.partitions.iter();
            partitions.map(|it| ((topic.topic_id, it.partition_index), &it.acknowledgement_batches))
        });
        let mut acks = listed.clone().filter(|(_, batches)| !batches.is_empty()).peekable();
        let ShareFetchRequest { max_wait_ms, min_bytes, max_bytes, max_records, .. } = *request;
        let epoch = request.share_session_epoch;
        if request.is_renew_ack && [max_wait_ms, min_bytes, max_bytes, max_records] != [0; 4]
            || epoch == OPEN && acks.peek().is_some()
        {
            return Err(ErrorCode::INVALID_REQUEST);
        }

        let held = match epoch {
            OPEN => state.shares.sessions.open(&session, call.connection),
            _ => state.shares.sessions.advance(&session, epoch)?,
        };
        let mut wanted = Vec::new();
        if epoch != CLOSE {
            let forgotten = (request.forgotten_topics_data.iter())
                .flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic_id, index)));
            let listed: Vec<_> = listed.map(|(key, _)| key).collect();
            held.change(&listed, &forgotten.collect::<Vec<_>>());
            if !request.is_renew_ack {
                wanted = held.partitions().to_vec();
            }
        }
        // Each request starts at another partition, so that none is starved by `max_records`.
        let first = (epoch.max(0) as usize).checked_rem(wanted.len()).unwrap_or(0);
        wanted.rotate_left(first);

        let acknowledged = acks.map(|(key, batches)| {
            (key, code(&acknowledge(call, state, &session, key, batches, request.is_renew_ack)))
        });
        let acknowledged = acknowledged.collect();
        let fetch = Self { request, call, session, wanted, acknowledged };
        for &key in &fetch.wanted {
            if fetch.led(state, key).is_ok()
                && let Some(led) = state.topics.partition_by_id(key.0, key.1)
            {
                state.shares.load(&fetch.session.group, key, led);
            }
        }
        Ok(fetch)
    }

    fn led<'s>(&self, state: &'s State, key: PartitionKey) -> Result<&'s Replicated, ErrorCode> {
        // Only acknowledgements can fail for a record's state.
        if self.call.failure != Some(ErrorCode::INVALID_RECORD_STATE) {
            self.call.check()?;
        }
        let partition = find(state, key)?;
        partition.check_leader(self.call.broker, -1, false)?;
        Ok(partition)
    }

    fn is_ready(&self, state: &State, waiting: &[PartitionKey]) -> bool {
        let settings = state.shares.settings(&self.session.group);
        let (mut bytes, enough) = (0, size(self.request.min_bytes).max(1));
        for &key in waiting {
            let Ok(Replicated { log, .. }) = self.led(state, key) else { return true };
            let share = state.shares.partition(&self.session.group, key);
            if let Some(offset) = share.and_then(|share| share.fetch_offset(&settings)) {
                let end = log.visible_end(settings.read_committed);
                bytes += log.read(offset..end, enough, true).len();
            }
        }
        waiting.is_empty() || bytes >= enough
    }

    fn finish(&self, state: &mut State) -> Result<ShareFetchResponse, ErrorCode> {
        let mut results = self.acquire(state);
        let epoch = self.request.share_session_epoch;
        if epoch == CLOSE {
            state.shares.close(&self.session);
        } else if state.shares.sessions.has_moved_past(&self.session, epoch) {
            // As in Kafka, what was just acquired stays locked, though the member never sees it.
            return Err(ErrorCode::INVALID_SHARE_SESSION_EPOCH);
        }
        if epoch != OPEN {
            results.retain(|(_, it)| !it.error_code.is_ok() || !it.acquired_records.is_empty());
        }
        for &(key, acknowledge_error_code) in &self.acknowledged {
            match results.iter_mut().find(|(other, _)| *other == key) {
                Some((_, result)) => result.acknowledge_error_code = acknowledge_error_code,
                None => results.push((
                    key,
                    ShareFetchPartitionResponse { acknowledge_error_code, ..nothing(key) },
                )),
            }
        }
        let mut node_endpoints = Vec::new();
        for (key, result) in &mut results {
            result.current_leader =
                current_leader(state, *key, result.error_code, &mut node_endpoints);
        }
        let responses = by_topic(results).into_iter().map(|(topic_id, partitions)| {
            ShareFetchTopicResponse { topic_id, partitions, ..Default::default() }
        });
        let settings = state.shares.settings(&self.session.group);
        Ok(ShareFetchResponse {
            acquisition_lock_timeout_ms: settings.lock_duration_ms(),
            responses: responses.collect(),
            node_endpoints,
            ..Default::default()
        })
    }

    /// Shares the byte limit out evenly, and the record limit in order. Only the first batch of all
    /// may pass its partition's bytes.
    fn acquire(&self, state: &mut State) -> Vec<(PartitionKey, ShareFetchPartitionResponse)> {
        let settings = state.shares.settings(&self.session.group);
        let bytes = size(self.request.max_bytes).checked_div(self.wanted.len()).unwrap_or(0);
        let mut demand = Demand {
            member_id: &self.session.member,
            client_id: self.call.client_id,
            max_records: size(self.request.max_records),
            is_exact: self.request.share_acquire_mode == RECORD_LIMIT,
            batch_size: self.request.batch_size.into(),
        };
        let mut is_first = true;
        let mut acquire = |key: PartitionKey| {
            self.led(state, key)?;
            let partition = state.topics.partition_by_id(key.0, key.1);
            let led = &*partition.ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?;
            let share = state.shares.load(&self.session.group, key, led);
            let Some(offset) = share.fetch_offset(&settings) else { return Ok(nothing(key)) };
            let end = led.log.visible_end(settings.read_committed);
            let batches = led.log.read(offset..end, bytes, is_first).whole_batches();
            is_first &= batches.is_empty();
            let deliveries = share.acquire(&led.log, batches, &demand, &settings);
            demand.max_records = demand.max_records.saturating_sub(deliveries.len());
            Ok(ShareFetchPartitionResponse {
                records: Some(covering(batches, deliveries)),
                acquired_records: ranges(deliveries),
                ..nothing(key)
            })
        };
        let results = self.wanted.iter().map(|&key| {
            let failed = |error_code| ShareFetchPartitionResponse { error_code, ..nothing(key) };
            (key, acquire(key).unwrap_or_else(failed))
        });
        results.collect()
    }
}

fn size(number: i32) -> usize {
    number.try_into().unwrap_or(0)
}

fn nothing((_, partition_index): PartitionKey) -> ShareFetchPartitionResponse {
    ShareFetchPartitionResponse { partition_index, ..Default::default() }
}

/// The whole batches from the first delivery to the last, with whatever else they hold.
fn covering(batches: &[Stored], deliveries: &[ShareDelivery]) -> Bytes {
    let mut bytes = BytesMut::new();
    if let (Some(first), Some(last)) = (deliveries.first(), deliveries.last()) {
        for batch in batches.iter().filter(|it| it.end > first.offset && it.base <= last.offset) {
            bytes.extend_from_slice(&batch.bytes);
        }
    }
    bytes.freeze()
}

fn ranges(deliveries: &[ShareDelivery]) -> Vec<AcquiredRecords> {
    let runs = deliveries.chunk_by(|one, next| {
        one.offset + 1 == next.offset && one.delivery_count == next.delivery_count
    });
    runs.map(|run| AcquiredRecords {
        first_offset: run[0].offset,
        last_offset: run[run.len() - 1].offset,
        delivery_count: run[0].delivery_count,
        ..Default::default()
    })
    .collect()
}
