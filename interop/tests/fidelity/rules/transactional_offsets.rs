//! A group's offsets as part of a transaction.

use ottla_protocol::{ErrorCode as E, TopicId, messages::*};
use ottla_raw_client::{classic, client::*, consumer, producer::Protocol};

use crate::stage::Stage;

const OUTSIDER: (&str, i32) = ("", -1);

/// The committed offset, once no transaction is about to replace it.
async fn stable_offset(stage: &Stage) -> i64 {
    let found = |it: &OffsetFetchResponse| it.groups[0].topics[0].partitions[0].clone();
    let request = offset_fetch(&stage.group, &stage.topic);
    let response = stage.client().await.until(&request, |it| found(it).error_code.is_ok()).await;
    found(&response).committed_offset
}

#[tokio::test]
async fn offsets_are_unstable_until_their_transaction_ends() {
    let stage = Stage::new(1).await;
    let (mut client, group, topic) = (stage.client().await, &stage.group, &stage.topic);
    let mut producer = stage.transactional_producer(Protocol::V2).await;
    assert_eq!(producer.send_offset(group, OUTSIDER, 7).await, E::NONE);
    assert_eq!(client.committed(group, topic).await.error_code, E::UNSTABLE_OFFSET_COMMIT);
    assert_eq!(producer.commit().await, E::NONE);
    assert_eq!(stable_offset(&stage).await, 7);

    assert_eq!(producer.send_offset(group, OUTSIDER, 9).await, E::NONE);
    let unstable = OffsetFetchRequest { require_stable: false, ..offset_fetch(group, topic) };
    assert_eq!(client.send(&unstable).await.groups[0].topics[0].partitions[0].committed_offset, 7);
    stage.transactional_producer(Protocol::V2).await;
    assert_eq!(stable_offset(&stage).await, 7);
    assert_eq!(producer.send_offset(group, OUTSIDER, 9).await, E::INVALID_PRODUCER_EPOCH);
    producer.topic.1 = TopicId::from([7; 16]);
    assert_eq!(producer.send_offset(group, OUTSIDER, 9).await, E::UNKNOWN_TOPIC_ID);
}

#[tokio::test]
async fn version_1_must_add_the_group_first() {
    let stage = Stage::new(1).await;
    let (mut producer, group) = (stage.transactional_producer(Protocol::V1).await, &stage.group);
    assert_eq!(producer.send_offset(group, OUTSIDER, 7).await, E::TRANSACTION_ABORTABLE);
    assert_eq!(producer.send_offset_in(3, group, OUTSIDER, 7).await, E::INVALID_TXN_STATE);
    assert_eq!(producer.add_offsets(group).await, E::NONE);
    assert_eq!(producer.send_offset(group, OUTSIDER, 7).await, E::NONE);
    assert_eq!(producer.commit().await, E::NONE);
    assert_eq!(stable_offset(&stage).await, 7);
}

#[tokio::test]
async fn a_commit_outside_the_transaction_wins_if_it_came_later() {
    let stage = Stage::new(1).await;
    let (mut producer, group) = (stage.transactional_producer(Protocol::V2).await, &stage.group);
    assert_eq!(producer.send_offset(group, OUTSIDER, 7).await, E::NONE);
    assert_eq!(producer.client.commit(&commit(group, OUTSIDER, &stage.topic, 0)).await, E::NONE);
    assert_eq!(producer.commit().await, E::NONE);
    assert_eq!(stable_offset(&stage).await, 5);
}

#[tokio::test]
async fn a_classic_group_checks_the_member_and_its_generation() {
    let stage = Stage::new(1).await;
    let (mut producer, group) = (stage.transactional_producer(Protocol::V2).await, &stage.group);
    assert_eq!(producer.send_offset_in(5, group, ("m", 1), 7).await, E::ILLEGAL_GENERATION);
    assert_eq!(producer.send_offset_in(6, group, ("m", 1), 7).await, E::GROUP_ID_NOT_FOUND);
    let mut member = classic::Member::new(stage.client().await, group);
    let (id, generation) = (member.join().await.member_id, member.generation);
    assert_eq!(producer.send_offset(group, (&id, generation), 7).await, E::NONE, "before its sync");
    assert_eq!(producer.send_offset(group, (&id, generation + 1), 7).await, E::ILLEGAL_GENERATION);
    assert_eq!(producer.send_offset(group, ("m", generation), 7).await, E::UNKNOWN_MEMBER_ID);
    assert_eq!(producer.send_offset(group, OUTSIDER, 8).await, E::NONE);
    assert_eq!(producer.commit().await, E::NONE);
    assert_eq!(stable_offset(&stage).await, 8);
}

#[tokio::test]
async fn a_kip_848_group_checks_the_member_and_its_epoch() {
    let stage = Stage::new(1).await;
    let (mut producer, group) = (stage.transactional_producer(Protocol::V2).await, &stage.group);
    let mut member = consumer::Member::new(stage.client().await, group, "m", &stage.topic);
    member.join_and_own().await;
    let epoch = member.epoch;
    assert_eq!(producer.send_offset(group, ("m", epoch), 7).await, E::NONE);
    for wrong in [epoch - 1, epoch + 1] {
        assert_eq!(producer.send_offset_in(5, group, ("m", wrong), 7).await, E::ILLEGAL_GENERATION);
        assert_eq!(producer.send_offset_in(6, group, ("m", wrong), 7).await, E::STALE_MEMBER_EPOCH);
    }
    assert_eq!(producer.send_offset(group, ("other", epoch), 7).await, E::UNKNOWN_MEMBER_ID);
    assert_eq!(producer.send_offset(group, OUTSIDER, 8).await, E::NONE);
}
