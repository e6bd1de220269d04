//! A producer that sends exactly the requests that a test tells it to.

use bytes::Bytes;
use ottla_protocol::{
    ApiKey, ErrorCode, Request, TopicId,
    messages::*,
    records::{BatchEncoder, BatchWriter, Compression, RecordFields, Sequence},
};

use crate::client::{Client, fetch, offsets, partitions};

/// The version of the transaction protocol that a producer follows.
#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    V1,
    V2,
}

pub struct Producer {
    pub client: Client,
    pub id: i64,
    pub epoch: i16,
    pub topic: (String, TopicId),
    pub transactional_id: Option<String>,
    pub timeout_ms: i32,
    protocol: Protocol,
    offered: ApiVersionsResponse,
}

/// Whether a coordinator has answered with more than "try again".
fn is_final(code: ErrorCode) -> bool {
    !matches!(
        code,
        ErrorCode::CONCURRENT_TRANSACTIONS
            | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS
            | ErrorCode::COORDINATOR_NOT_AVAILABLE
    )
}

pub fn batch(values: &[&[u8]], codec: Compression, sequence: Option<Sequence>) -> Bytes {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let mut writer = BatchWriter::default();
    for value in values {
        writer.push(now, RecordFields::new(None, Some(value), std::iter::empty()));
    }
    BatchEncoder::new(codec).encode(&mut writer.finish(), sequence).unwrap()
}

impl Producer {
    /// It has no producer id until [`init`](Self::init).
    pub async fn new(mut client: Client, topic: &str, protocol: Protocol) -> Self {
        let offered = client.send_in(0, &ApiVersionsRequest::default()).await;
        let has_ids = offered.versions(ApiKey::Metadata).unwrap().contains(&13);
        let topic_id = if has_ids { client.topic(topic).await.topic_id } else { TopicId::ZERO };
        let (topic, transactional_id) = ((topic.to_owned(), topic_id), None);
        Self {
            client,
            id: -1,
            epoch: -1,
            topic,
            transactional_id,
            timeout_ms: 600_000,
            protocol,
            offered,
        }
    }

    /// Takes a transactional id over, and so fences any producer that had it.
    pub async fn take_over(&mut self, transactional_id: &str) {
        self.transactional_id = Some(transactional_id.to_owned());
        // The first look-up creates Kafka's topic of transactions.
        let key = transactional_id.to_owned();
        let find = FindCoordinatorRequest { key, key_type: 1, ..Default::default() };
        self.client.until_in(2, &find, |found| found.error_code.is_ok()).await;
        let request = self.init_request();
        let given = self.client.until_in(0, &request, |it| it.error_code.is_ok()).await;
        (self.id, self.epoch) = (given.producer_id, given.producer_epoch);
    }

    fn version<R: Request>(&self) -> i16 {
        let wanted =
            if self.protocol == Protocol::V1 { R::VERSIONS } else { R::KEY.all_versions() };
        self.offered.negotiate_within(R::KEY, wanted).unwrap()
    }

    /// Sends a request until the coordinator is ready for it.
    async fn ask<R: Request>(
        &mut self,
        request: &R,
        code: fn(&R::Response) -> ErrorCode,
    ) -> R::Response {
        self.client.until_in(self.version::<R>(), request, |it| is_final(code(it))).await
    }

    pub fn init_request(&self) -> InitProducerIdRequest {
        InitProducerIdRequest {
            transactional_id: self.transactional_id.clone(),
            transaction_timeout_ms: self.timeout_ms,
            producer_id: self.id,
            producer_epoch: self.epoch,
            ..Default::default()
        }
    }

    /// Asks for an id or, if it has one, for a new epoch.
    pub async fn init(&mut self) -> ErrorCode {
        let given = self.ask(&self.init_request(), |it| it.error_code).await;
        if given.error_code.is_ok() {
            (self.id, self.epoch) = (given.producer_id, given.producer_epoch);
        }
        given.error_code
    }

    pub fn request(&self, index: i32, batch: Bytes) -> ProduceRequest {
        let data = PartitionProduceData { index, records: Some(batch), ..Default::default() };
        let (name, topic_id) = self.topic.clone();
        ProduceRequest {
            transactional_id: self.transactional_id.clone(),
            acks: -1,
            timeout_ms: 30_000,
            topic_data: vec![TopicProduceData {
                name,
                topic_id,
                partition_data: vec![data],
                ..Default::default()
            }],
            ..Default::default()
        }
    }

    /// A batch of `count` records from this producer.
    pub fn batch(&self, base_sequence: i32, count: usize) -> Bytes {
        let sequence = Sequence {
            producer_id: self.id,
            producer_epoch: self.epoch,
            base_sequence,
            transactional: self.transactional_id.is_some(),
        };
        batch(&vec![&b"value"[..]; count], Compression::None, Some(sequence))
    }

    pub async fn send_in(
        &mut self,
        version: i16,
        request: &ProduceRequest,
    ) -> Result<i64, ErrorCode> {
        let code = |it: &ProduceResponse| it.responses[0].partition_responses[0].error_code;
        // A leader that cannot verify a transaction yet says so with NOT_ENOUGH_REPLICAS.
        let is_done = |it: &_| is_final(code(it)) && code(it) != ErrorCode::NOT_ENOUGH_REPLICAS;
        let response = self.client.until_in(version, request, is_done).await;
        match code(&response) {
            ErrorCode::NONE => Ok(response.responses[0].partition_responses[0].base_offset),
            code => Err(code),
        }
    }

    pub async fn send(&mut self, request: &ProduceRequest) -> Result<i64, ErrorCode> {
        self.send_in(self.version::<ProduceRequest>(), request).await
    }

    /// Writes `count` records to a partition, and returns the first one's offset.
    pub async fn write(
        &mut self,
        partition: i32,
        sequence: i32,
        count: usize,
    ) -> Result<i64, ErrorCode> {
        self.send(&self.request(partition, self.batch(sequence, count))).await
    }

    /// The outcome for each partition, in order of their numbers.
    pub async fn add_partitions(&mut self, partitions: &[i32]) -> Vec<ErrorCode> {
        let (name, partitions) = (self.topic.0.clone(), partitions.to_vec());
        let request = AddPartitionsToTxnRequest {
            transactional_id: self.transactional_id.clone().unwrap(),
            producer_id: self.id,
            producer_epoch: self.epoch,
            topics: vec![AddPartitionsToTxnTopic { name, partitions, ..Default::default() }],
            ..Default::default()
        };
        let mut response = self
            .ask(&request, |it| it.results_by_topic[0].results_by_partition[0].partition_error_code)
            .await;
        let results = &mut response.results_by_topic[0].results_by_partition;
        results.sort_by_key(|it| it.partition_index);
        results.iter().map(|it| it.partition_error_code).collect()
    }

    pub async fn add_offsets(&mut self, group: &str) -> ErrorCode {
        let request = AddOffsetsToTxnRequest {
            transactional_id: self.transactional_id.clone().unwrap(),
            producer_id: self.id,
            producer_epoch: self.epoch,
            group_id: group.into(),
            ..Default::default()
        };
        self.ask(&request, |it| it.error_code).await.error_code
    }

    /// Sends an offset for partition 0 on behalf of a member, given with its generation.
    pub async fn send_offset_in(
        &mut self,
        version: i16,
        group: &str,
        member: (&str, i32),
        committed_offset: i64,
    ) -> ErrorCode {
        let (name, topic_id) = self.topic.clone();
        let partitions =
            vec![TxnOffsetCommitRequestPartition { committed_offset, ..Default::default() }];
        let request = TxnOffsetCommitRequest {
            transactional_id: self.transactional_id.clone().unwrap(),
            group_id: group.into(),
            producer_id: self.id,
            producer_epoch: self.epoch,
            member_id: member.0.into(),
            generation_id_or_member_epoch: member.1,
            topics: vec![TxnOffsetCommitRequestTopic {
                name,
                topic_id,
                partitions,
                ..Default::default()
            }],
            ..Default::default()
        };
        let code = |it: &TxnOffsetCommitResponse| it.topics[0].partitions[0].error_code;
        code(&self.client.until_in(version, &request, |it| is_final(code(it))).await)
    }

    pub async fn send_offset(
        &mut self,
        group: &str,
        member: (&str, i32),
        offset: i64,
    ) -> ErrorCode {
        self.send_offset_in(self.version::<TxnOffsetCommitRequest>(), group, member, offset).await
    }

    pub fn end_request(&self, committed: bool) -> EndTxnRequest {
        EndTxnRequest {
            transactional_id: self.transactional_id.clone().unwrap(),
            producer_id: self.id,
            producer_epoch: self.epoch,
            committed,
            ..Default::default()
        }
    }

    /// Sends EndTxn, and takes the id and epoch that come back, if any do.
    pub async fn end(&mut self, request: &EndTxnRequest) -> ErrorCode {
        let response = self.ask(request, |it| it.error_code).await;
        if response.error_code.is_ok() && self.protocol == Protocol::V2 {
            (self.id, self.epoch) = (response.producer_id, response.producer_epoch);
        }
        response.error_code
    }

    pub async fn commit(&mut self) -> ErrorCode {
        self.end(&self.end_request(true)).await
    }

    pub async fn abort(&mut self) -> ErrorCode {
        self.end(&self.end_request(false)).await
    }

    /// Waits until a partition is decided up to exactly `end`, and returns the committed offsets.
    pub async fn committed_up_to(&mut self, partition: i32, end: i64) -> Vec<i64> {
        let request =
            FetchRequest { isolation_level: 1, ..fetch(&self.topic.0, &[(partition, 0)]) };
        let is_there = |it: &FetchResponse| it.responses[0].partitions[0].last_stable_offset == end;
        offsets(&partitions(self.client.until_in(10, &request, is_there).await)[0])
    }
}
