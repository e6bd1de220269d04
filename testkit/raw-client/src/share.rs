//! A member of a share group, with one share session.

use std::ops::RangeInclusive;

use ottla_protocol::{ErrorCode, TopicId, messages::*};
use tokio::time::Instant;

use crate::client::{Client, LIMIT};

pub type Beat = ShareGroupHeartbeatRequest;

/// A range of offsets and its acknowledgement type.
pub type Ack = (RangeInclusive<i64>, i8);

pub struct Member {
    pub client: Client,
    pub join: Beat,
    pub epoch: i32,
    /// What its next ShareFetch or ShareAcknowledge carries.
    pub session_epoch: i32,
    pub topic_id: TopicId,
}

impl Member {
    pub async fn new(mut client: Client, group: &str, id: &str, topic: &str) -> Self {
        let join = Beat {
            group_id: group.into(),
            member_id: id.into(),
            subscribed_topic_names: Some(vec![topic.into()]),
            ..Default::default()
        };
        let topic_id = client.topic(topic).await.topic_id;
        Self { client, join, epoch: 0, session_epoch: 0, topic_id }
    }

    /// A heartbeat that changes nothing.
    pub fn bare(&self, member_epoch: i32) -> Beat {
        Beat { member_epoch, subscribed_topic_names: None, ..self.join.clone() }
    }

    /// Sends a heartbeat that must succeed, and returns the assignment if it brings one.
    pub async fn beat(&mut self, request: Beat) -> Option<Vec<i32>> {
        let response = self.client.send(&request).await;
        self.adopt(response)
    }

    fn adopt(&mut self, response: ShareGroupHeartbeatResponse) -> Option<Vec<i32>> {
        assert_eq!(response.error_code, ErrorCode::NONE);
        self.epoch = response.member_epoch;
        let topics = response.assignment?.topic_partitions.into_iter();
        let mut partitions: Vec<_> = topics.flat_map(|it| it.partitions).collect();
        partitions.sort_unstable();
        Some(partitions)
    }

    pub async fn error(&mut self, request: Beat) -> ErrorCode {
        self.client.send(&request).await.error_code
    }

    /// Sends heartbeats until one brings an assignment.
    pub async fn news(&mut self) -> Vec<i32> {
        let is_news =
            |it: &ShareGroupHeartbeatResponse| it.assignment.is_some() || !it.error_code.is_ok();
        let response = self.client.until(&self.bare(self.epoch), is_news).await;
        self.adopt(response).unwrap()
    }

    /// Joins, and waits for a first assignment that is not empty.
    pub async fn join_and_own(&mut self) -> Vec<i32> {
        match self.beat(self.join.clone()).await.unwrap() {
            nothing if nothing.is_empty() => self.news().await,
            partitions => partitions,
        }
    }

    fn next_session_epoch(&mut self) -> i32 {
        self.session_epoch += 1;
        self.session_epoch - 1
    }

    /// The session's next request: a fetch of exactly `max_records` from partition 0, which waits
    /// for as long as a test may.
    pub fn fetch_request(&mut self, max_records: i32, acks: &[Ack]) -> ShareFetchRequest {
        let partition =
            ShareFetchPartition { acknowledgement_batches: batches(acks), ..Default::default() };
        ShareFetchRequest {
            group_id: Some(self.join.group_id.clone()),
            member_id: Some(self.join.member_id.clone()),
            share_session_epoch: self.next_session_epoch(),
            max_wait_ms: 30_000,
            min_bytes: 1,
            max_bytes: 1 << 20,
            max_records,
            batch_size: max_records,
            share_acquire_mode: 1,
            topics: vec![ShareFetchTopic {
                topic_id: self.topic_id,
                partitions: vec![partition],
                ..Default::default()
            }],
            ..Default::default()
        }
    }

    /// Waits for records, and returns each acquired offset with its delivery count.
    pub async fn fetch(&mut self, max_records: i32) -> Vec<(i64, i16)> {
        let request = self.fetch_request(max_records, &[]);
        acquired(&self.client.send(&request).await)
    }

    /// Fetches with a short wait, for when nothing is expected.
    pub async fn glance(&mut self) -> Vec<(i64, i16)> {
        let request = ShareFetchRequest { max_wait_ms: 200, ..self.fetch_request(1000, &[]) };
        acquired(&self.client.send(&request).await)
    }

    /// Waits for records that the broker is about to release, which would not end a long wait.
    pub async fn fetch_released(&mut self) -> Vec<(i64, i16)> {
        let deadline = Instant::now() + LIMIT;
        loop {
            let offsets = self.glance().await;
            if !offsets.is_empty() || Instant::now() > deadline {
                return offsets;
            }
        }
    }

    /// The session's next request: acknowledgements for partition 0.
    pub fn ack_request(&mut self, acks: &[Ack]) -> ShareAcknowledgeRequest {
        let partition = ShareAcknowledgePartition {
            acknowledgement_batches: batches(acks),
            ..Default::default()
        };
        ShareAcknowledgeRequest {
            group_id: Some(self.join.group_id.clone()),
            member_id: Some(self.join.member_id.clone()),
            share_session_epoch: self.next_session_epoch(),
            is_renew_ack: acks.iter().any(|(_, kind)| *kind == AcknowledgementBatch::RENEW),
            topics: vec![ShareAcknowledgeTopic {
                topic_id: self.topic_id,
                partitions: vec![partition],
                ..Default::default()
            }],
            ..Default::default()
        }
    }

    /// Returns the partition's outcome. The request as a whole must succeed.
    pub async fn send_acks(&mut self, request: &ShareAcknowledgeRequest) -> ErrorCode {
        let response = self.client.send(request).await;
        assert_eq!(response.error_code, ErrorCode::NONE);
        response.responses[0].partitions[0].error_code
    }

    pub async fn ack(&mut self, acks: &[Ack]) -> ErrorCode {
        let request = self.ack_request(acks);
        self.send_acks(&request).await
    }

    /// Closes the session with its last acknowledgements, which must succeed.
    pub async fn close(&mut self, acks: &[Ack]) {
        let request = ShareAcknowledgeRequest { share_session_epoch: -1, ..self.ack_request(acks) };
        self.session_epoch = 0;
        let response = self.client.send(&request).await;
        assert_eq!(response.error_code, ErrorCode::NONE);
        let outcomes = response.responses.iter().flat_map(|topic| &topic.partitions);
        let expected = if acks.is_empty() { &[][..] } else { &[ErrorCode::NONE] };
        assert_eq!(outcomes.map(|it| it.error_code).collect::<Vec<_>>(), expected);
    }
}

fn batches(acks: &[Ack]) -> Vec<AcknowledgementBatch> {
    let batch = |(offsets, kind): &Ack| AcknowledgementBatch {
        first_offset: *offsets.start(),
        last_offset: *offsets.end(),
        acknowledge_types: vec![*kind],
        ..Default::default()
    };
    acks.iter().map(batch).collect()
}

/// Each acquired offset with its delivery count. Nothing in the response may have failed.
#[track_caller]
pub fn acquired(response: &ShareFetchResponse) -> Vec<(i64, i16)> {
    assert_eq!(response.error_code, ErrorCode::NONE);
    let mut offsets = Vec::new();
    for partition in response.responses.iter().flat_map(|topic| &topic.partitions) {
        assert_eq!(partition.error_code, ErrorCode::NONE);
        assert_eq!(partition.acknowledge_error_code, ErrorCode::NONE);
        for range in &partition.acquired_records {
            offsets.extend(delivered(range.first_offset..=range.last_offset, range.delivery_count));
        }
    }
    offsets
}

/// What [`acquired`] gives for one range.
pub fn delivered(offsets: RangeInclusive<i64>, count: i16) -> Vec<(i64, i16)> {
    offsets.map(|offset| (offset, count)).collect()
}
