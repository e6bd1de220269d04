use std::time::Duration;

use ottla_protocol::{ErrorCode, TopicPartition, group::Assignment, messages::*};
use ottla_raw_client::{classic, client::*, consumer};
use ottla_testkit::{Cluster, Release};
use tokio::time::{Instant, sleep};

use crate::support::{cluster, connect};

async fn classic(cluster: &Cluster) -> classic::Member {
    classic::Member::new(connect(cluster, cluster.group("g").coordinator().unwrap()).await, "g")
}

async fn consumer(cluster: &Cluster, id: &str) -> consumer::Member {
    consumer::Member::new(connect(cluster, 0).await, "g", id, "t")
}

#[tokio::test(start_paused = true)]
async fn the_test_sees_members_and_commits() {
    let cluster = cluster(1);
    let (group, mut a) = (cluster.group("g"), classic(&cluster).await);
    let id = a.join().await.member_id;
    assert!(!group.is_stable());
    let partitions = vec![TopicPartition::new("t", 0)];
    let share =
        Assignment { partitions: partitions.clone(), user_data: None, ..Default::default() };
    a.sync(&[(&id, share.encode().unwrap())]).await;
    a.client.commit(&commit("g", (&id, 1), "t", 0)).await;
    group.set_committed("t", 0, 2);

    assert!(group.is_stable());
    assert_eq!(
        (group.generation(), group.leader(), group.assignor()),
        (1, Some(id.clone()), Some("range".into()))
    );
    let member = group.members().remove(0);
    assert_eq!(
        (member.client_id, member.topics, member.assignment),
        ("test".into(), vec!["t".into()], partitions)
    );
    let history: Vec<_> =
        group.commits().into_iter().map(|it| (it.offset, it.generation)).collect();
    assert_eq!((history, group.committed("t", 0)), (vec![(5, 1), (2, -1)], Some(2)));

    group.rebalance();
    assert_eq!(a.heartbeat().await, ErrorCode::REBALANCE_IN_PROGRESS);
    assert!(group.evict(&id));
    assert_eq!(a.heartbeat().await, ErrorCode::UNKNOWN_MEMBER_ID);
}

#[tokio::test(start_paused = true)]
async fn a_new_coordinator_knows_the_last_complete_generation() {
    let cluster = cluster(2);
    let group = cluster.group("g");
    group.move_coordinator(0);
    let (mut a, mut b) = (classic(&cluster).await, classic(&cluster).await);
    a.join().await;
    a.sync(&[]).await;
    b.start_join().await;
    a.notice_rebalance().await;

    group.move_coordinator(1);
    assert_eq!(b.client.finish::<JoinGroupRequest>().await.error_code, ErrorCode::NOT_COORDINATOR);
    assert_eq!(a.heartbeat().await, ErrorCode::NOT_COORDINATOR);
    let find = FindCoordinatorRequest {
        key: "g".into(),
        coordinator_keys: vec!["g".into()],
        key_type: 0,
        ..Default::default()
    };
    assert_eq!(a.client.send(&find).await.coordinators[0].node_id, 1);
    assert_eq!(a.client.send_in(3, &find).await.node_id, 1);
    a.client = connect(&cluster, 1).await;
    assert_eq!((a.heartbeat().await, group.members().len()), (ErrorCode::NONE, 1));
}

#[tokio::test(start_paused = true)]
async fn sessions_do_not_run_while_no_broker_does() {
    let cluster = cluster(1);
    let (group, mut a) = (cluster.group("g"), consumer(&cluster, "a").await);
    a.join_and_own().await;
    cluster.broker(0).stop();
    sleep(Duration::from_secs(3600)).await;
    cluster.broker(0).start();
    let start = Instant::now();
    tokio::time::timeout(LIMIT, cluster.wait_until(|| group.members().is_empty())).await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 45);
}

#[tokio::test(start_paused = true)]
async fn the_first_rebalance_waits_for_each_newcomer() {
    let cluster = Cluster::builder().initial_rebalance_delay(Duration::from_secs(3)).start();
    let (mut a, mut b) = (classic(&cluster).await, classic(&cluster).await);
    let start = Instant::now();
    a.start_join().await;
    sleep(Duration::from_secs(2)).await;
    b.start_join().await;
    let joined = a.finish_join().await;
    assert_eq!((joined.generation_id, joined.members.len(), start.elapsed().as_secs()), (1, 2, 5));
}

#[tokio::test(start_paused = true)]
async fn release_4_2_wants_the_exact_epoch_on_a_commit() {
    let cluster = Cluster::builder().release(Release::V4_2).start();
    cluster.create_topic("t", 2);
    let (mut a, mut b) = (consumer(&cluster, "a").await, consumer(&cluster, "b").await);
    let kept = consumer::begin_handover(&mut a, &mut b).await;
    a.acknowledge().await;
    assert_eq!(a.commit("t", kept, a.epoch - 1).await, ErrorCode::STALE_MEMBER_EPOCH);
    assert_eq!(a.commit("t", kept, a.epoch).await, ErrorCode::NONE);
}

#[tokio::test(start_paused = true)]
async fn a_kip_848_group_follows_its_topics() {
    let cluster = cluster(1);
    cluster.create_topic("tt-only-a-prefix-matches", 5);
    let (group, mut a) = (cluster.group("g"), consumer(&cluster, "a").await);
    a.join.subscribed_topic_regex = Some("t+".into());
    assert_eq!(a.join_and_own().await, [0]);
    cluster.add_partitions("t", 1);
    assert_eq!(a.news().await, [0, 1]);
    cluster.create_topic("tt", 1);
    assert_eq!(a.news().await, [0, 0, 1]);
    assert!(group.is_stable());

    cluster.recreate_topic("t", 1);
    assert_eq!(a.news().await, [0]);
    assert_eq!((group.is_stable(), group.members()[0].assignment.len()), (false, 3));
    assert_eq!(a.acknowledge().await, Some(vec![0, 0]));
}

#[tokio::test(start_paused = true)]
async fn offsets_in_an_open_transaction_are_unstable() {
    let cluster = cluster(1);
    let (producer, mut client) = (cluster.transactional_producer(), connect(&cluster, 0).await);
    producer.send_offset(&cluster.group("g"), &cluster.partition("t", 0), 7);
    assert_eq!(client.committed("g", "t").await.error_code, ErrorCode::UNSTABLE_OFFSET_COMMIT);
    producer.commit();
    producer.send_offset(&cluster.group("g"), &cluster.partition("t", 0), 9);
    producer.abort();
    assert_eq!(client.committed("g", "t").await.committed_offset, 7);
}

#[tokio::test(start_paused = true)]
async fn what_is_denied_is_refused_until_it_is_allowed() {
    let cluster = cluster(1);
    let (group, mut a) = (cluster.group("g"), consumer(&cluster, "a").await);
    let outside = commit("g", ("", -1), "t", 0);
    group.deny();
    assert_eq!(a.client.commit(&outside).await, ErrorCode::GROUP_AUTHORIZATION_FAILED);
    assert_eq!(a.client.send(&a.join).await.error_code, ErrorCode::GROUP_AUTHORIZATION_FAILED);
    group.allow();

    cluster.deny_topic("t");
    let codes = [
        a.client.topic("t").await.error_code,
        a.client.fetch(&fetch("t", &[(0, 0)])).await.error_code,
        a.client.list_offset("t", -1, 0).await.error_code,
        a.client.commit(&outside).await,
        a.client.committed("g", "t").await.error_code,
        a.client.send(&a.join).await.error_code,
    ];
    assert_eq!(codes, [ErrorCode::TOPIC_AUTHORIZATION_FAILED; 6]);
    cluster.allow_topic("t");
    assert_eq!(a.join_and_own().await, [0]);
}

#[tokio::test(start_paused = true)]
async fn a_join_that_does_not_reach_its_group_is_refused_without_the_member_id() {
    let cluster = cluster(1);
    let mut a = classic::Member::new(connect(&cluster, 0).await, "g");
    a.join().await;
    cluster.group("g").deny();
    let refusal = a.client.send(&a.join).await;
    assert_eq!(
        (refusal.error_code, &*refusal.member_id),
        (ErrorCode::GROUP_AUTHORIZATION_FAILED, "")
    );
}

#[tokio::test(start_paused = true)]
async fn an_empty_classic_group_keeps_its_offsets_for_the_retention_from_then() {
    let cluster = Cluster::builder().offsets_retention(Duration::from_secs(60)).start();
    cluster.create_topic("t", 1);
    let (group, mut a) = (cluster.group("g"), classic(&cluster).await);
    a.join().await;
    a.sync(&[]).await;
    group.set_committed("t", 0, 5);
    let start = Instant::now();
    cluster.wait_until(|| group.committed("t", 0).is_none()).await;
    assert_eq!(start.elapsed().as_secs(), 50 + 60, "its session, and then the retention");
}

#[tokio::test(start_paused = true)]
async fn a_held_commit_by_id_misses_a_recreated_topic_and_hooks_see_its_name() {
    let cluster = cluster(1);
    let mut client = connect(&cluster, 0).await;
    let mut request = commit("g", ("", -1), "", 0);
    request.topics[0].topic_id = cluster.topic_id("t").unwrap();
    let mut hold = cluster.on::<OffsetCommitRequest>().hold();
    client.start_in(10, &request).await;
    assert_eq!(hold.arrived().await.topics[0].name, "t");
    cluster.recreate_topic("t", 1);
    hold.release();
    let response = client.finish::<OffsetCommitRequest>().await;
    assert_eq!(response.topics[0].partitions[0].error_code, ErrorCode::UNKNOWN_TOPIC_ID);
    assert_eq!(cluster.group("g").committed("t", 0), None);
}
