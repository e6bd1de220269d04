//! Members with a `group.instance.id`.

use ottla_consumer::{ConsumerConfig, Error};
use ottla_testkit::{
    Cluster, Release,
    protocol::{ErrorCode, group::Assignment, messages::*},
};
use tokio::time::{Instant, sleep};

use crate::support::{Protocol, TOPIC, limited, recorder::*, under_each_protocol};

under_each_protocol! {
    restart_causes_no_rebalance,
    partitions_move_on_when_the_session_ends,
    duplicate_instance_id_is_fatal_for_one_of_them,
    rejoins_after_a_missed_poll_interval,
    rejoins_after_giving_up_on_a_coordinator_that_kept_it,
    restart_with_other_topics_gets_them,
    rolling_restart_with_one_more_topic_shares_it,
}

under_classic_protocols! {
    restarted_leader_still_notices_new_partitions,
    restarted_leader_notices_what_happened_to_a_followers_topic,
    restart_with_a_topic_that_does_not_exist_yet_gets_it_later,
    restart_rebalances_once_if_the_group_cannot_be_described,
    restart_in_mid_rebalance_outlives_a_move_of_the_coordinator,
    leader_adds_nothing_to_its_own_assignment,
    broker_without_static_members_says_what_to_change,
}

fn instance(scene: &Scene, name: &str) -> ConsumerConfig {
    scene.config(name).group_instance_id(name)
}

async fn restart_causes_no_rebalance(protocol: Protocol) {
    let scene = Scene::new(protocol, 4);
    let mut a = scene.reader(instance(&scene, "a")).await;
    let mut b = scene.peer_with(instance(&scene, "b")).await;
    scene.settle([&mut a, &mut b]).await;
    let generation = scene.group.generation();
    for name in ["a", "b"] {
        let owned = a.log.owned();
        b.log.notices();
        a.consumer.close().await.unwrap();
        poll_for([&mut b], 20).await;
        a = scene
            .peer_with(instance(&scene, name).random_seed(name.as_bytes()[0] as u64 + 9))
            .await;
        scene.assert_each_once([&mut a, &mut b]).await;
        assert_eq!((a.log.owned(), scene.group.generation()), (owned, generation));
        assert!(b.log.notices().is_empty());
        std::mem::swap(&mut a, &mut b);
    }
}

async fn partitions_move_on_when_the_session_ends(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    let (mut a, mut b) = (scene.reader(instance(&scene, "a")).await, scene.peer("b").await);
    scene.settle([&mut a, &mut b]).await;
    a.consumer.close().await.unwrap();
    let start = Instant::now();
    scene.assert_each_once([&mut b]).await;
    assert!((secs(40)..secs(50)).contains(&start.elapsed()));
}

/// The classic protocol fences the older process, and KIP-848 the newer.
async fn duplicate_instance_id_is_fatal_for_one_of_them(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut old = scene.reader(instance(&scene, "a")).await;
    let mut new = scene.peer_with(scene.config("b").group_instance_id("a")).await;
    poll_for([&mut old, &mut new], 10).await;
    let (mut fenced, mut survivor) =
        if protocol == Protocol::NextGen { (new, old) } else { (old, new) };
    let error = fenced.error().await;
    assert!(matches!(&error, Error::Fenced { instance_id, .. } if instance_id == "a"), "{error}");
    assert!(fenced.log.owned().is_empty() && fenced.consumer.subscribe([TOPIC]).is_err());
    fenced.consumer.close().await.unwrap();

    survivor.log.notices();
    poll_for([&mut survivor], 60).await;
    scene.assert_none_skipped([&mut survivor]).await;
    assert!(survivor.log.notices().is_empty() && scene.group.commits().is_empty());
}

async fn rejoins_after_a_missed_poll_interval(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.reader(instance(&scene, "a").max_poll_interval(secs(60))).await;
    // Once within the session that follows the interval, and once after it.
    for pause in [70, 200] {
        sleep(secs(pause)).await;
        assert!(matches!(a.error().await, Error::PollIntervalExceeded { .. }));
        scene.assert_none_skipped([&mut a]).await;
        assert_eq!(a.log.notices(), ["Lost 0", "Assigned 0"]);
    }
}

async fn rejoins_after_giving_up_on_a_coordinator_that_kept_it(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.group.move_coordinator(1);
    let mut a = scene.reader(instance(&scene, "a").fault_report_interval(secs(600))).await;
    scene.cluster.link("a").refuse();
    poll_for([&mut a], 30).await;
    // A new coordinator starts the session afresh.
    scene.group.move_coordinator(2);
    until([&mut a], |[a]| a.owned().is_empty()).await;
    assert_eq!(scene.group.members().len(), 1);
    scene.cluster.link("a").restore();
    scene.assert_none_skipped([&mut a]).await;
}

async fn restart_with_other_topics_gets_them(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.cluster.create_topic("refunds", 1);
    scene.reader(instance(&scene, "a")).await.consumer.close().await.unwrap();
    let mut a = scene.peer_with(instance(&scene, "a").random_seed(2_u64)).await;
    a.consumer.subscribe(["refunds"]).unwrap();
    until([&mut a], |[a]| !a.owned().is_empty()).await;
    assert_eq!(a.log.notices(), ["Assigned refunds-0"]);
}

async fn rolling_restart_with_one_more_topic_shares_it(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    scene.cluster.create_topic("refunds", 2);
    let mut a = scene.reader(instance(&scene, "a")).await;
    let mut b = scene.peer_with(instance(&scene, "b")).await;
    scene.settle([&mut a, &mut b]).await;
    for (name, seed) in [("b", 2_u64), ("a", 3)] {
        b.consumer.close().await.unwrap();
        b = scene.peer_with(instance(&scene, name).random_seed(seed)).await;
        b.consumer.subscribe([TOPIC, "refunds"]).unwrap();
        until([&mut a, &mut b], |[a, b]| a.owned().len() + b.owned().len() == 4).await;
        std::mem::swap(&mut a, &mut b);
    }
    until([&mut a, &mut b], |logs| logs.iter().all(|log| log.owned().len() == 2)).await;
}

async fn restarted_leader_notices_what_happened_to_a_followers_topic(protocol: Protocol) {
    for release in [Release::V2_8, Release::V4_4] {
        let cluster = Cluster::builder().release(release).start();
        cluster.create_topic(TOPIC, 1);
        cluster.create_topic("refunds", 1);
        let scene = Scene::on(cluster, protocol, Style::Listener);
        let leader = || instance(&scene, "a").metadata_max_age(secs(10));
        let (mut a, mut b) = (scene.peer_with(leader()).await, scene.peer("b").await);
        scene.settle([&mut a]).await;
        b.consumer.subscribe(["refunds"]).unwrap();
        scene.settle([&mut a, &mut b]).await;

        // Once while it is down, and once after a restart that found nothing wrong.
        for (partitions, while_down) in [(2, true), (3, false)] {
            a.consumer.close().await.unwrap();
            a = scene.peer_with(leader()).await;
            if !while_down {
                let generation = scene.group.generation();
                poll_for([&mut a, &mut b], 10).await;
                assert_eq!(scene.group.generation(), generation);
            }
            scene.cluster.add_partitions("refunds", 1);
            until([&mut a, &mut b], |[_, b]| b.owned().len() == partitions).await;
        }
    }
}

async fn restart_with_a_topic_that_does_not_exist_yet_gets_it_later(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    let mut a = scene.reader(scene.config("a")).await;
    let mut b = scene.peer_with(instance(&scene, "b")).await;
    scene.settle([&mut a, &mut b]).await;
    b.consumer.close().await.unwrap();
    // As if a process in between had joined with the topic, and died at once.
    scene.cluster.on::<DescribeGroupsRequest>().rewrite(|_, reply| reply.groups[0].members.clear());
    let mut b = scene.peer_with(instance(&scene, "b").metadata_max_age(secs(10))).await;
    b.consumer.subscribe([TOPIC, "refunds"]).unwrap();
    assert!(matches!(polling([&mut a], b.error()).await, Error::UnknownTopic { .. }));
    scene.cluster.create_topic("refunds", 1);
    until([&mut a, &mut b], |[_, b]| b.owned().iter().any(|it| it.topic() == "refunds")).await;
}

async fn restart_rebalances_once_if_the_group_cannot_be_described(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let describes = || scene.cluster.on::<DescribeGroupsRequest>().always();
    scene.reader(instance(&scene, "a")).await.consumer.close().await.unwrap();
    for (generation, refuses) in [(2, true), (3, false)] {
        let fault = match refuses {
            true => describes().fail(ErrorCode::UNKNOWN_SERVER_ERROR),
            false => describes().rewrite(|_, reply| reply.groups.clear()),
        };
        let mut a = scene.peer_with(instance(&scene, "a")).await;
        poll_for([&mut a], 30).await;
        assert_eq!((scene.group.generation(), a.log.owned().len()), (generation, 1));
        a.consumer.close().await.unwrap();
        fault.remove();
    }
}

/// The next coordinator knows the member by the id of its last process.
async fn restart_in_mid_rebalance_outlives_a_move_of_the_coordinator(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.reader(instance(&scene, "a")).await.consumer.close().await.unwrap();
    scene.group.rebalance();
    let mut sync = scene.cluster.on::<SyncGroupRequest>().hold();
    let mut a = scene.peer_with(instance(&scene, "a")).await;
    polling([&mut a], sync.arrived()).await;
    scene.group.move_coordinator((scene.group.coordinator().unwrap() + 1) % 3);
    poll_for([&mut a], 10).await;
    sync.release();
    scene.assert_each_once([&mut a]).await;
}

async fn leader_adds_nothing_to_its_own_assignment(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.reader(instance(&scene, "a")).await;
    let sent = &scene.cluster.requests::<SyncGroupRequest>()[0].assignments[0].assignment;
    assert_eq!(Assignment::decode(sent).unwrap().encode().unwrap(), sent);
}

#[tokio::test(start_paused = true)]
async fn restart_between_the_rounds_of_a_handover_starts_the_second() {
    limited(async {
        let scene = Scene::new(Protocol::Cooperative, 2);
        let mut a = scene.reader(instance(&scene, "a")).await;
        let _gate = a.log.block(Notice::Revoked);
        let mut b = scene.peer("b").await;
        until([&mut a, &mut b], |[a, _]| a.is_in(Notice::Revoked)).await;
        drop(a);
        let mut a = scene.peer_with(instance(&scene, "a")).await;
        scene.settle([&mut a, &mut b]).await;
    })
    .await;
}

async fn restarted_leader_still_notices_new_partitions(protocol: Protocol) {
    for release in [Release::V2_8, Release::V4_4] {
        let cluster = Cluster::builder().release(release).start();
        cluster.create_topic(TOPIC, 2);
        let scene = Scene::on(cluster, protocol, Style::Listener);
        let leader = || instance(&scene, "a").metadata_max_age(secs(10));
        let (mut a, mut b) = (scene.peer_with(leader()).await, scene.peer("b").await);
        scene.settle([&mut a]).await;
        scene.settle([&mut a, &mut b]).await;
        let generation = scene.group.generation();
        a.consumer.close().await.unwrap();
        let mut a = scene.peer_with(leader()).await;
        scene.settle([&mut a, &mut b]).await;
        assert_eq!(scene.group.generation(), generation);

        scene.cluster.add_partitions(TOPIC, 2);
        let start = Instant::now();
        scene.assert_each_once([&mut a, &mut b]).await;
        assert!(start.elapsed() < secs(20));
    }
}

async fn broker_without_static_members_says_what_to_change(protocol: Protocol) {
    let cluster = Cluster::builder().release(Release::V2_1).start();
    cluster.create_topic(TOPIC, 1);
    let scene = Scene::on(cluster, protocol, Style::Listener);
    let error = scene.peer_with(instance(&scene, "a")).await.error().await;
    assert!(error.is_fatal() && error.to_string().contains("unset `group.instance.id`"), "{error}");
    assert_eq!(scene.cluster.request_count::<JoinGroupRequest>(), 0);
}
