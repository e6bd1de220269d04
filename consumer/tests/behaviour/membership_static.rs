//! Members with a `group.instance.id`.

use ottla_consumer::{ConsumerConfig, Error};
use ottla_testkit::{Cluster, Release, protocol::messages::*};
use tokio::time::{Instant, sleep};

use crate::{
    recorder::*,
    support::{Protocol, TOPIC, under_each_protocol},
};

under_each_protocol! {
    restart_causes_no_rebalance,
    partitions_move_on_when_the_session_ends,
    duplicate_instance_id_is_fatal_for_one_of_them,
    rejoins_after_a_missed_poll_interval,
    rejoins_after_giving_up_on_a_coordinator_that_kept_it,
    restart_with_other_topics_gets_them,
}

under_classic_protocols! {
    restarted_leader_still_notices_new_partitions,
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
