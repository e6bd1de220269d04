//! A bare protocol client, and the requests that most tests need.

use std::{io, pin::Pin, time::Duration};

use bytes::{Bytes, BytesMut};
use ottla_protocol::{
    ErrorCode, Request, TopicId, frame,
    messages::*,
    records::{Decoder, LogReader},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::{Instant, sleep, timeout},
};

pub const LIMIT: Duration = Duration::from_secs(60);

pub trait Stream: AsyncRead + AsyncWrite + Send {}
impl<S: AsyncRead + AsyncWrite + Send> Stream for S {}

pub struct Client {
    pub stream: Pin<Box<dyn Stream>>,
    version: i16,
}

impl Client {
    pub fn new(stream: impl Stream + 'static) -> Self {
        Self { stream: Box::pin(stream), version: 0 }
    }

    pub async fn start_in<R: Request>(&mut self, version: i16, request: &R) {
        self.version = version;
        let mut bytes = BytesMut::new();
        frame::encode_request(request, version, 1, Some("test"), &mut bytes).unwrap();
        self.stream.write_all(&bytes).await.unwrap();
    }

    pub async fn start<R: Request>(&mut self, request: &R) {
        self.start_in(*R::VERSIONS.end(), request).await;
    }

    pub async fn try_finish<R: Request>(&mut self) -> io::Result<R::Response> {
        let mut frame = vec![0; timeout(LIMIT, self.stream.read_u32()).await?? as usize];
        self.stream.read_exact(&mut frame).await?;
        Ok(frame::decode_response::<R>(&frame.into(), self.version).unwrap())
    }

    pub async fn finish<R: Request>(&mut self) -> R::Response {
        self.try_finish::<R>().await.unwrap()
    }

    pub async fn send_in<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.start_in(version, request).await;
        self.finish::<R>().await
    }

    pub async fn send<R: Request>(&mut self, request: &R) -> R::Response {
        self.send_in(*R::VERSIONS.end(), request).await
    }

    /// Repeats a request until something that happens elsewhere shows in the response.
    pub async fn until<R: Request>(
        &mut self,
        request: &R,
        done: impl Fn(&R::Response) -> bool,
    ) -> R::Response {
        self.until_in(*R::VERSIONS.end(), request, done).await
    }

    pub async fn until_in<R: Request>(
        &mut self,
        version: i16,
        request: &R,
        done: impl Fn(&R::Response) -> bool,
    ) -> R::Response {
        let deadline = Instant::now() + LIMIT;
        loop {
            let response = self.send_in(version, request).await;
            if done(&response) {
                return response;
            }
            assert!(Instant::now() < deadline, "still {response:?}");
            sleep(Duration::from_millis(20)).await;
        }
    }

    pub async fn topic(&mut self, name: &str) -> MetadataResponseTopic {
        let topic = MetadataRequestTopic {
            name: Some(name.into()),
            topic_id: TopicId::ZERO,
            ..Default::default()
        };
        let request = MetadataRequest { topics: Some(vec![topic]), ..Default::default() };
        self.send(&request).await.topics.remove(0)
    }

    /// Fetches by name, and returns the first partition.
    pub async fn fetch(&mut self, request: &FetchRequest) -> PartitionData {
        partitions(self.send_in(12, request).await).remove(0)
    }

    pub async fn commit(&mut self, request: &OffsetCommitRequest) -> ErrorCode {
        self.send(request).await.topics[0].partitions[0].error_code
    }

    pub async fn committed(&mut self, group: &str, topic: &str) -> OffsetFetchResponsePartition {
        self.send(&offset_fetch(group, topic))
            .await
            .groups
            .remove(0)
            .topics
            .remove(0)
            .partitions
            .remove(0)
    }

    pub async fn list_offset(
        &mut self,
        topic: &str,
        timestamp: i64,
        isolation_level: i8,
    ) -> ListOffsetsPartitionResponse {
        let partitions = vec![ListOffsetsPartition { timestamp, ..Default::default() }];
        let topics =
            vec![ListOffsetsTopic { name: topic.into(), partitions, ..Default::default() }];
        let request =
            ListOffsetsRequest { replica_id: -1, isolation_level, topics, ..Default::default() };
        self.send(&request).await.topics.remove(0).partitions.remove(0)
    }

    pub async fn end_of_epoch(&mut self, topic: &str, leader_epoch: i32) -> (i32, i64) {
        let partitions = vec![OffsetForLeaderPartition { leader_epoch, ..Default::default() }];
        let topics =
            vec![OffsetForLeaderTopic { topic: topic.into(), partitions, ..Default::default() }];
        let response = self
            .send(&OffsetForLeaderEpochRequest { replica_id: -1, topics, ..Default::default() })
            .await;
        let end = &response.topics[0].partitions[0];
        assert_eq!(end.error_code, ErrorCode::NONE);
        (end.leader_epoch, end.end_offset)
    }
}

/// A fetch that does not wait, from each partition at its offset.
pub fn fetch(topic: &str, offsets: &[(i32, i64)]) -> FetchRequest {
    let partitions = offsets.iter().map(|&(partition, fetch_offset)| FetchPartition {
        partition,
        fetch_offset,
        partition_max_bytes: 1 << 20,
        ..Default::default()
    });
    let topic =
        FetchTopic { topic: topic.into(), partitions: partitions.collect(), ..Default::default() };
    FetchRequest { min_bytes: 1, topics: vec![topic], ..Default::default() }
}

pub fn partitions(response: FetchResponse) -> Vec<PartitionData> {
    response.responses.into_iter().flat_map(|topic| topic.partitions).collect()
}

pub fn bytes(data: &PartitionData) -> Bytes {
    data.records.clone().unwrap_or_default()
}

/// The offsets of the records that a consumer would deliver.
pub fn offsets(data: &PartitionData) -> Vec<i64> {
    let aborted = data.aborted_transactions.iter().flatten();
    let mut reader = LogReader::new(bytes(data), 0)
        .hide_aborted(aborted.map(|it| (it.producer_id, it.first_offset)));
    let (mut decoder, mut offsets) = (Decoder::new(), Vec::new());
    while let Some(block) = reader.next_block(&mut decoder) {
        offsets.extend((&block.unwrap()).into_iter().map(|record| record.offset()));
    }
    offsets
}

pub fn commit(
    group: &str,
    member: (&str, i32),
    topic: &str,
    partition_index: i32,
) -> OffsetCommitRequest {
    let offset =
        OffsetCommitRequestPartition { partition_index, committed_offset: 5, ..Default::default() };
    OffsetCommitRequest {
        group_id: group.into(),
        member_id: member.0.into(),
        generation_id_or_member_epoch: member.1,
        topics: vec![OffsetCommitRequestTopic {
            name: topic.into(),
            partitions: vec![offset],
            ..Default::default()
        }],
        ..Default::default()
    }
}

pub fn offset_fetch(group: &str, topic: &str) -> OffsetFetchRequest {
    let topics = Some(vec![OffsetFetchRequestTopic {
        name: topic.into(),
        partition_indexes: vec![0],
        ..Default::default()
    }]);
    let group = OffsetFetchRequestGroup { group_id: group.into(), topics, ..Default::default() };
    OffsetFetchRequest { groups: vec![group], require_stable: true, ..Default::default() }
}
