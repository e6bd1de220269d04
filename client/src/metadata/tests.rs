use std::time::Duration;

use ottla_protocol::{ErrorCode, TopicId, TopicPartition, messages::*};
use tokio::time::Instant;

use super::*;

/// Metadata of the one topic `orders`, fed by hand.
struct Orders {
    metadata: Metadata,
    start: Instant,
}

impl Orders {
    /// It has one partition, led by broker 1 in epoch 5.
    fn known(id: u8) -> Self {
        let mut orders = Self { metadata: Metadata::default(), start: Instant::now() };
        orders.hear(0, described(id, 1, 5));
        orders
    }

    fn hear(&mut self, second: u64, topic: MetadataResponseTopic) -> &Topic {
        let broker = |node_id| MetadataResponseBroker { node_id, port: 1, ..Default::default() };
        let (brokers, topics) = (vec![broker(1), broker(2)], vec![topic]);
        let reply = MetadataResponse { brokers, topics, ..Default::default() };
        let wanted = Wanted { all: false, names: ["orders".into()].into() };
        let (id, wanted) = self.metadata.begin_refresh(wanted);
        let at = self.start + Duration::from_secs(second);
        self.metadata.finish_refresh(Refreshed { id, wanted, reply, version: 12, at });
        self.metadata.topic("orders").unwrap()
    }

    fn leader(&self) -> i32 {
        self.metadata.locate(&TopicPartition::new("orders", 0)).unwrap().0.0
    }
}

fn topic_id(byte: u8) -> TopicId {
    TopicId::from_bytes([byte; 16])
}

fn described(id: u8, leader_id: i32, leader_epoch: i32) -> MetadataResponseTopic {
    let partition = MetadataResponsePartition { leader_id, leader_epoch, ..Default::default() };
    let (name, topic_id) = (Some("orders".into()), topic_id(id));
    MetadataResponseTopic { name, topic_id, partitions: vec![partition], ..Default::default() }
}

fn refused(error_code: ErrorCode) -> MetadataResponseTopic {
    MetadataResponseTopic { name: Some("orders".into()), error_code, ..Default::default() }
}

#[test]
fn an_older_leader_is_not_believed_and_another_broker_is_asked() {
    let mut orders = Orders::known(1);
    orders.hear(1, described(1, 2, 4));
    assert_eq!(orders.leader(), 1);
    assert!(orders.metadata.refresh_is_wanted() && orders.metadata.needs_second_opinion());

    orders.hear(2, described(1, 2, 6));
    assert_eq!(orders.leader(), 2);
    assert!(!orders.metadata.refresh_is_wanted());
}

#[test]
fn a_topic_is_gone_only_once_brokers_have_said_so_for_two_seconds() {
    let mut orders = Orders::known(1);
    let topic = orders.hear(1, refused(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
    assert!(matches!(topic.failure("orders"), Some(Failure::Retriable(_))));
    assert_eq!(topic.partitions().len(), 1);

    let topic = orders.hear(3, refused(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
    assert!(matches!(topic.failure("orders"), Some(Failure::Persistent(_))));
    assert!(topic.partitions().is_empty());
}

#[test]
fn a_denial_is_believed_at_once() {
    let mut orders = Orders::known(1);
    let topic = orders.hear(0, refused(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    assert!(matches!(topic.failure("orders"), Some(Failure::Persistent(_))));
    assert!(!topic.was_recreated());
}

#[test]
fn a_new_id_takes_two_replies_and_the_old_one_takes_longer() {
    let mut orders = Orders::known(1);
    assert_eq!(orders.hear(1, described(2, 2, 0)).id(), topic_id(1));
    assert_eq!(orders.hear(1, described(2, 2, 0)).id(), topic_id(2));
    assert_eq!(orders.leader(), 2);
    for _ in 0..3 {
        assert_eq!(orders.hear(2, described(1, 1, 5)).id(), topic_id(2));
    }
    assert_eq!(orders.hear(4, described(1, 1, 5)).id(), topic_id(1));
}

#[test]
fn without_ids_an_epoch_that_stays_lower_means_another_topic() {
    let mut orders = Orders::known(0);
    let first = orders.hear(1, described(0, 2, 0)).identity();
    assert!(orders.hear(3, described(0, 2, 0)).identity().replaces(first));
    assert_eq!(orders.leader(), 2);
}

#[test]
fn a_refresh_that_is_under_way_does_not_answer_a_later_request() {
    let mut metadata = Metadata::default();
    let (under_way, _) = metadata.begin_refresh(Wanted::default());
    assert!(metadata.request_refresh() > under_way && metadata.take_wake());
    metadata.request_refresh();
    assert!(!metadata.take_wake(), "the refresher already knows");
}

#[test]
fn a_topic_is_asked_about_until_its_last_interest_ends() {
    let mut metadata = Metadata::default();
    metadata.add_interest("orders");
    metadata.add_interest("orders");
    for asked in [1, 0] {
        metadata.remove_interest("orders");
        assert_eq!(metadata.begin_refresh(Wanted::default()).1.names.len(), asked);
    }
}
