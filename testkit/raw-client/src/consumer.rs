//! A member of a KIP-848 group.

use ottla_protocol::{ErrorCode, messages::*};

use crate::client::{Client, LIMIT, commit};

pub type Beat = ConsumerGroupHeartbeatRequest;

pub struct Member {
    pub client: Client,
    pub join: Beat,
    pub epoch: i32,
    /// What it was last told to own.
    pub assigned: Vec<TopicPartitions>,
}

impl Member {
    pub fn new(client: Client, group: &str, id: &str, topic: &str) -> Self {
        let join = Beat {
            group_id: group.into(),
            member_id: id.into(),
            rebalance_timeout_ms: 50_000,
            subscribed_topic_names: Some(vec![topic.into()]),
            topic_partitions: Some(Vec::new()),
            ..Default::default()
        };
        Self { client, join, epoch: 0, assigned: Vec::new() }
    }

    /// A heartbeat that changes nothing.
    pub fn bare(&self, member_epoch: i32) -> Beat {
        let Beat { group_id, member_id, instance_id, .. } = self.join.clone();
        Beat { group_id, member_id, instance_id, member_epoch, ..Default::default() }
    }

    fn adopt(&mut self, response: ConsumerGroupHeartbeatResponse) -> Option<Vec<i32>> {
        assert_eq!(response.error_code, ErrorCode::NONE);
        self.epoch = response.member_epoch;
        self.assigned = response.assignment?.topic_partitions;
        let mut partitions: Vec<_> =
            self.assigned.iter().flat_map(|it| it.partitions.clone()).collect();
        partitions.sort_unstable();
        Some(partitions)
    }

    pub async fn send(&mut self, request: Beat) -> Option<Vec<i32>> {
        let response = self.client.send(&request).await;
        self.adopt(response)
    }

    pub async fn error(&mut self, request: Beat) -> ErrorCode {
        self.client.send(&request).await.error_code
    }

    /// Joins, and waits for a first assignment that is not empty.
    pub async fn join_and_own(&mut self) -> Vec<i32> {
        match self.send(self.join.clone()).await.unwrap() {
            nothing if nothing.is_empty() => self.news().await,
            partitions => partitions,
        }
    }

    /// Sends heartbeats until one brings an assignment. Kafka works it out in the background.
    pub async fn news(&mut self) -> Vec<i32> {
        tokio::time::timeout(LIMIT, async {
            loop {
                if let Some(partitions) = self.send(self.bare(self.epoch)).await {
                    return partitions;
                }
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
        })
        .await
        .unwrap()
    }

    pub async fn acknowledge(&mut self) -> Option<Vec<i32>> {
        self.send(Beat { topic_partitions: Some(self.assigned.clone()), ..self.bare(self.epoch) })
            .await
    }

    pub async fn commit(&mut self, topic: &str, partition: i32, epoch: i32) -> ErrorCode {
        let request = commit(&self.join.group_id, (&self.join.member_id, epoch), topic, partition);
        self.client.commit(&request).await
    }
}

/// Brings `b` into a group where `a` owns both partitions, up to where `a` is asked to give one up.
/// Returns the one that it keeps.
pub async fn begin_handover(a: &mut Member, b: &mut Member) -> i32 {
    assert_eq!(a.join_and_own().await, [0, 1]);
    let epoch = a.epoch;
    assert_eq!(b.send(b.join.clone()).await, Some(vec![]));
    let kept = a.news().await;
    assert_eq!((kept.len(), a.epoch), (1, epoch));
    kept[0]
}
