use std::time::Duration;

use ottla_protocol::{ErrorCode, TopicId, group::Subscription, messages::*};
use ottla_raw_client::{classic, client::*, consumer};
use tokio::time::{Instant, sleep};

use crate::stage::{Setup, Stage};

#[tokio::test]
async fn offsets_go_by_topic_id_from_version_10() {
    let stage = Stage::new(1).await;
    let (mut client, group, topic) = (stage.client().await, &stage.group, &stage.topic);
    let id = client.topic(topic).await.topic_id;
    for (topic_id, code, offset) in
        [(TopicId::from([7; 16]), ErrorCode::UNKNOWN_TOPIC_ID, -1), (id, ErrorCode::NONE, 5)]
    {
        let mut request = commit(group, ("", -1), topic, 0);
        request.topics[0].topic_id = topic_id;
        let stored = client.send_in(10, &request).await.topics.remove(0);
        assert_eq!((stored.topic_id, stored.partitions[0].error_code), (topic_id, code));

        let mut request = offset_fetch(group, topic);
        request.groups[0].topics.as_mut().unwrap()[0].topic_id = topic_id;
        let found = client.send_in(10, &request).await.groups.remove(0);
        assert_eq!((found.error_code, found.topics[0].topic_id), (ErrorCode::NONE, topic_id));
        let found = &found.topics[0].partitions[0];
        assert_eq!((found.error_code, found.committed_offset), (code, offset));
    }
    assert_eq!(client.committed(group, topic).await.committed_offset, 5);
    let mut all = offset_fetch(group, topic);
    all.groups[0].topics = None;
    assert_eq!(client.send_in(10, &all).await.groups[0].topics[0].topic_id, id);
}

/// A stable classic group of one member, which has committed for the stage's topic.
async fn classic_member(stage: &Stage, group: &str, subscribed: &str) -> classic::Member {
    let mut member = classic::Member::new(stage.client().await, group);
    // A join takes two requests. Kafka's sweep for expired offsets deletes a group that has neither
    // members nor offsets, and between those requests it would take the new member's id with it.
    let from_outside = commit(group, ("", -1), &stage.topic, 0);
    assert_eq!(member.client.commit(&from_outside).await, ErrorCode::NONE);
    let subscription = Subscription { topics: vec![subscribed.into()], ..Default::default() };
    member.join.protocols[0].metadata = subscription.encode().unwrap();
    let id = member.join().await.member_id;
    member.sync(&[]).await;
    let request = commit(group, (&id, member.generation), &stage.topic, 0);
    assert_eq!(member.client.commit(&request).await, ErrorCode::NONE);
    member
}

#[tokio::test]
async fn offsets_expire_from_the_last_commit_unless_a_classic_group_has_just_emptied() {
    let stage = Stage::on(Setup::ShortRetention, 1).await;
    let (mut client, topic) = (stage.client().await, &stage.topic);
    let [outside, elsewhere, eager, modern] =
        ["outside", "elsewhere", "classic", "kip-848"].map(|it| format!("{}-{it}", stage.group));
    let mut eager_member = classic_member(&stage, &eager, topic).await;
    let mut modern_member = consumer::Member::new(stage.client().await, &modern, "m", topic);
    modern_member.join_and_own().await;
    assert_eq!(modern_member.commit(topic, 0, modern_member.epoch).await, ErrorCode::NONE);
    let began = Instant::now();
    let mut elsewhere_member = classic_member(&stage, &elsewhere, "another-topic").await;
    assert_eq!(client.commit(&commit(&outside, ("", -1), topic, 0)).await, ErrorCode::NONE);

    let mut kept = async |group: &str| client.committed(group, topic).await.committed_offset == 5;
    loop {
        // Kafka looks at each group by itself, so the two need not expire together, or in order.
        match [kept(&outside).await, kept(&elsewhere).await] {
            [true, true] => {}
            _ if began.elapsed() < Duration::from_secs(59) => panic!("an offset expired early"),
            [false, false] => break,
            _ => {}
        }
        assert!(began.elapsed() < Duration::from_secs(180));
        assert_eq!(eager_member.heartbeat().await, ErrorCode::NONE);
        assert_eq!(elsewhere_member.heartbeat().await, ErrorCode::NONE);
        modern_member.acknowledge().await;
        sleep(Duration::from_secs(1)).await;
    }
    assert_eq!([kept(&eager).await, kept(&modern).await], [true, true]);

    let JoinGroupRequest { group_id, member_id, .. } = eager_member.join.clone();
    let leave = LeaveGroupRequest { group_id, member_id, ..Default::default() };
    assert_eq!(client.send_in(2, &leave).await.error_code, ErrorCode::NONE);
    assert_eq!(client.send(&modern_member.bare(-1)).await.error_code, ErrorCode::NONE);
    let is_gone =
        |it: &OffsetFetchResponse| it.groups[0].topics[0].partitions[0].committed_offset < 0;
    client.until(&offset_fetch(&modern, topic), is_gone).await;
    sleep(Duration::from_secs(2)).await;
    assert_eq!(client.committed(&eager, topic).await.committed_offset, 5);
}
