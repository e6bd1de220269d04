//! Staying in a group, and falling out of it, under every protocol.

use std::time::Duration;

use ottla_consumer::{Error, GroupState, Partitions};
use ottla_testkit::protocol::{ApiKey, ErrorCode, messages::*};
use tokio::time::{Instant, sleep};

use crate::support::{
    GROUP, Protocol, TOPIC, limited, partition,
    recorder::{Notice::*, *},
    under_each_protocol,
};

under_each_protocol! {
    members_come_and_go_under_traffic,
    member_follows_its_coordinator,
    member_outlives_its_coordinator,
    broker_that_names_the_wrong_coordinator_is_not_the_only_one_asked,
    zombie_stops_delivering_and_commits_nothing,
    late_heartbeat_reply_does_not_prolong_a_zombie,
    commit_is_the_first_to_learn_of_an_eviction,
    commit_is_the_first_to_learn_that_the_group_is_gone,
    missed_poll_interval_leaves_and_rejoins_at_the_next_poll,
    waiting_on_an_empty_topic_counts_as_polling,
    time_without_a_subscription_is_no_missed_poll,
    prefetched_records_do_not_outlive_the_revoke,
    rebalance_does_not_disturb_the_offset_lookup,
    commits_in_a_tight_loop_cross_rebalances,
    member_without_partitions_is_quiet_and_ready,
    group_metadata_follows_the_membership,
    request_rebalance_moves_a_classic_group_on,
}

fn is_heartbeat(api: ApiKey) -> bool {
    matches!(api, ApiKey::Heartbeat | ApiKey::ConsumerGroupHeartbeat)
}

async fn members_come_and_go_under_traffic(protocol: Protocol) {
    let scene = Scene::new(protocol, 7);
    scene.cluster.on_any().always().delay(Duration::from_millis(15));
    let story = async {
        let (mut a, mut b, mut c) =
            (scene.peer("a").await, scene.peer("b").await, scene.peer("c").await);
        scene.settle([&mut a]).await;
        scene.settle([&mut a, &mut b, &mut c]).await;
        let leave = async {
            a.consumer.commit().await.unwrap();
            a.consumer.close().await.unwrap();
        };
        polling([&mut b, &mut c], leave).await;
        let mut d = scene.peer("d").await;
        scene.settle([&mut b, &mut c, &mut d]).await;
        scene.assert_each_once([&mut b, &mut c, &mut d]).await;
    };
    let traffic = async {
        for _ in 0..100 {
            scene.append(1);
            sleep(Duration::from_millis(170)).await;
        }
        std::future::pending().await
    };
    tokio::select! { biased; () = story => {}, () = traffic => {} }
}

async fn member_follows_its_coordinator(protocol: Protocol) {
    let scene = Scene::new(protocol, 3);
    let mut a = scene.reader(scene.config("a")).await;
    let before = a.consumer.group_metadata();
    scene.group.move_coordinator((scene.group.coordinator().unwrap() + 1) % 3);
    poll_for([&mut a], 60).await;
    a.consumer.commit().await.unwrap();
    assert_eq!(a.consumer.group_metadata(), before);
    assert!(a.log.notices().is_empty());
}

async fn broker_that_names_the_wrong_coordinator_is_not_the_only_one_asked(protocol: Protocol) {
    for stale in 0..3 {
        let scene = Scene::new(protocol, 1);
        scene.group.move_coordinator((stale + 1) % 3);
        let address = scene.cluster.broker(stale).address();
        let look_ups = scene.cluster.on::<FindCoordinatorRequest>().broker(stale).always();
        look_ups.rewrite(move |_, reply| {
            let (host, port) = address.split_once(':').unwrap();
            let found = &mut reply.coordinators[0];
            (found.node_id, found.host, found.port) = (stale, host.into(), port.parse().unwrap());
        });
        let mut a = scene.reader(scene.config("a")).await;
        a.consumer.commit().await.unwrap();
        assert_eq!(scene.committed(&partition(0)), Some(10));
    }
}

async fn member_outlives_its_coordinator(protocol: Protocol) {
    for falls_silent in [false, true] {
        let scene = Scene::new(protocol, 3);
        let mut a = scene.reader(scene.config("a")).await;
        let (before, old) = (a.consumer.group_metadata(), scene.group.coordinator().unwrap());
        if falls_silent {
            scene.cluster.on_any().broker(old).when(|it| is_heartbeat(it.api_key)).never_answer();
            scene.group.move_coordinator((old + 1) % 3);
        } else {
            scene.cluster.broker(old).stop();
        }
        poll_for([&mut a], 60).await;
        scene.assert_each_once([&mut a]).await;
        assert_eq!(a.consumer.group_metadata(), before);
        assert!(a.log.notices().is_empty());
    }
}

async fn zombie_stops_delivering_and_commits_nothing(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.group.move_coordinator(1);
    let mut a = scene.reader(scene.config("a").fault_report_interval(secs(600))).await;
    let link = scene.cluster.link("a").to_broker(1);
    link.silence();
    scene.append(1);
    until([&mut a], |[a]| a.count() == 11).await;

    until([&mut a], |_| scene.group.members().is_empty()).await;
    scene.append(1);
    poll_for([&mut a], 10).await;
    assert_eq!((a.log.count(), a.log.notices()), (11, vec!["Lost 0".to_owned()]));

    link.restore();
    scene.assert_none_skipped([&mut a]).await;
    assert_eq!(scene.group.commits(), []);
}

async fn late_heartbeat_reply_does_not_prolong_a_zombie(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.reader(scene.config("a").fault_report_interval(secs(600))).await;
    let heartbeats = || scene.cluster.on_any().when(|request| is_heartbeat(request.api_key));
    let mut late = heartbeats().delay_reply(secs(15));
    polling([&mut a], late.received()).await;
    heartbeats().always().never_answer();
    until([&mut a], |_| scene.group.members().is_empty()).await;
    poll_for([&mut a], 1).await;
    assert_eq!(a.log.notices(), ["Lost 0"]);
}

async fn commit_is_the_first_to_learn_of_an_eviction(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.reader(scene.config("a")).await;
    assert!(scene.group.evict(&a.member_id()));
    let start = Instant::now();
    assert!(matches!(a.consumer.commit().await, Err(Error::Commit { .. })));
    assert!(a.consumer.handle().assignment_lost() && start.elapsed().is_zero());
    until([&mut a], |[a]| a.count() == 20).await;
    assert_eq!(a.log.notices(), ["Lost 0", "Assigned 0"]);
    assert_eq!(scene.group.commits(), []);
}

async fn commit_is_the_first_to_learn_that_the_group_is_gone(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.reader(scene.config("a")).await;
    scene.cluster.on::<OffsetCommitRequest>().fail(ErrorCode::GROUP_ID_NOT_FOUND);
    a.consumer.commit().await.unwrap_err();
    scene.assert_none_skipped([&mut a]).await;
    assert_eq!(a.log.notices(), ["Lost 0", "Assigned 0"]);
}

async fn missed_poll_interval_leaves_and_rejoins_at_the_next_poll(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    let mut a = scene.reader(scene.config("a").max_poll_interval(secs(60))).await;
    let start = Instant::now();
    scene.cluster.wait_until(|| scene.group.members().is_empty()).await;
    assert_eq!(start.elapsed().as_secs(), 60);
    sleep(secs(200)).await;
    assert_eq!(scene.group.members(), []);
    assert_eq!(a.consumer.stats().group_state, GroupState::AwaitingPoll);

    let error = a.error().await;
    assert!(matches!(error, Error::PollIntervalExceeded { .. }) && !error.is_fatal());
    until([&mut a], |[a]| a.count() == 40).await;
    assert_eq!(a.log.notices(), ["Lost 0 1", "Assigned 0 1"]);
}

async fn waiting_on_an_empty_topic_counts_as_polling(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.reader(scene.config("a").max_poll_interval(secs(50))).await;
    poll_for([&mut a], 160).await;
    sleep(secs(49)).await;
    scene.assert_each_once([&mut a]).await;
    assert!(a.log.notices().is_empty());
}

async fn time_without_a_subscription_is_no_missed_poll(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.reader(scene.config("a").max_poll_interval(secs(60))).await;
    a.consumer.unsubscribe().await.unwrap();
    sleep(secs(100)).await;
    a.consumer.subscribe([TOPIC]).unwrap();
    sleep(secs(1)).await;
    scene.assert_each_once([&mut a]).await;
}

async fn prefetched_records_do_not_outlive_the_revoke(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    let mut a = scene.peer_with(scene.config("a").max_poll_records(1)).await;
    a.log.polled(a.consumer.poll().await);
    let mut b = scene.peer("b").await;
    poll_for([&mut b], 10).await;
    assert!(a.consumer.stats().prefetched_bytes > 0 || protocol == Protocol::Eager);
    scene.settle([&mut a, &mut b]).await;
    scene.assert_each_once([&mut a, &mut b]).await;
    assert!(b.log.count() >= 11, "the new owner reads what the old one had only fetched");
}

async fn rebalance_does_not_disturb_the_offset_lookup(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.group.set_committed(TOPIC, 0, 6);
    let mut lookup = scene.cluster.on::<OffsetFetchRequest>().hold();
    let mut a = scene.peer("a").await;
    polling([&mut a], lookup.arrived()).await;
    let generation = scene.group.generation();
    scene.group.rebalance();
    until([&mut a], |_| scene.group.generation() > generation && scene.group.is_stable()).await;
    lookup.release();
    poll_for([&mut a], 5).await;
    assert_eq!(a.log.offsets(&partition(0)), [6, 7, 8, 9]);
    assert_eq!(a.log.notices().len(), if protocol == Protocol::Eager { 3 } else { 1 });
}

async fn commits_in_a_tight_loop_cross_rebalances(protocol: Protocol) {
    let scene = Scene::new(protocol, 6);
    let mut a = scene.reader(scene.config("a")).await;
    scene.cluster.on::<SyncGroupRequest>().always().delay(secs(1));
    scene.cluster.on::<JoinGroupRequest>().always().delay_reply(secs(1));
    scene.cluster.on::<ConsumerGroupHeartbeatRequest>().always().delay_reply(secs(1));
    let handle = a.consumer.handle();
    let commits = async {
        loop {
            handle.commit().await.unwrap();
            sleep(Duration::from_millis(100)).await;
        }
    };
    let story = async {
        let (mut b, mut c) = (scene.peer("b").await, scene.peer("c").await);
        scene.settle([&mut a, &mut b]).await;
        scene.settle([&mut a, &mut b, &mut c]).await;
        scene.assert_each_once([&mut a, &mut b, &mut c]).await;
    };
    tokio::select! { biased; () = story => {}, () = commits => {} }
    assert!(a.log.notices().iter().all(|notice| !notice.starts_with("Lost")));
}

async fn member_without_partitions_is_quiet_and_ready(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.reader(scene.config("a")).await;
    let mut b = scene.peer("b").await;
    scene.settle([&mut a, &mut b]).await;
    let others = scene.cluster.on_any().client_id("b").when(|it| !is_heartbeat(it.api_key));
    let others = others.always().observe();
    poll_for([&mut a, &mut b], 60).await;
    assert_eq!((others.count(), b.log.owned()), (0, Partitions::new()));
    assert_eq!(b.consumer.stats().group_state, GroupState::Stable);
    a.consumer.close().await.unwrap();
    scene.assert_each_once([&mut b]).await;
}

async fn group_metadata_follows_the_membership(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    let mut a = scene.peer_with(scene.config("a").group_instance_id("one")).await;
    assert_eq!(a.consumer.group_metadata(), None);
    let mut b = scene.peer("b").await;
    scene.settle([&mut a]).await;
    let first = a.consumer.group_metadata().unwrap();
    scene.settle([&mut a, &mut b]).await;

    let second = a.consumer.group_metadata().unwrap();
    let known = scene.group.members().into_iter().find(|it| it.client_id == "a").unwrap();
    assert_eq!((second.group_id(), second.instance_id()), (GROUP, Some("one")));
    assert_eq!((second.member_id(), second.generation()), (&*known.id, known.generation));
    assert!(first.generation() < second.generation());

    scene.group.evict(&known.id);
    sleep(secs(5)).await;
    assert!(a.consumer.handle().assignment_lost());
    assert_eq!(a.consumer.group_metadata(), Some(second));
}

async fn request_rebalance_moves_a_classic_group_on(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    let (mut a, mut b) = (scene.reader(scene.config("a")).await, scene.peer("b").await);
    scene.settle([&mut a, &mut b]).await;
    for handle in [a.consumer.handle(), b.consumer.handle()] {
        let generation = scene.group.generation();
        handle.request_rebalance().unwrap();
        poll_for([&mut a, &mut b], 20).await;
        assert_eq!(scene.group.generation() - generation, i32::from(protocol != Protocol::NextGen));
    }
    scene.assert_each_once([&mut a, &mut b]).await;
    a.consumer.unsubscribe().await.unwrap();
    assert!(matches!(a.consumer.request_rebalance(), Err(Error::Usage { .. })));
}

#[tokio::test(start_paused = true)]
async fn kept_partitions_flow_and_keep_their_prefetch() {
    limited(rebalance_around_a_kept_partition(Protocol::Cooperative)).await;
    limited(rebalance_around_a_kept_partition(Protocol::NextGen)).await;
}

async fn rebalance_around_a_kept_partition(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    let mut a = scene.peer_with(scene.config("a").max_poll_records(1)).await;
    a.log.polled(a.consumer.poll().await);
    sleep(secs(1)).await;
    let fetches = scene.cluster.on::<FetchRequest>().always().hold();
    let gate = a.log.block(Revoked);
    let mut b = scene.peer("b").await;
    poll_for([&mut b], 5).await;
    if protocol == Protocol::Cooperative {
        assert_eq!(scene.group.generation(), 2, "joining needs no poll");
    }
    until([&mut a, &mut b], |[a, _]| a.is_in(Revoked)).await;

    // The rebalance cannot end while the newcomer is not heard.
    scene.cluster.link("b").silence();
    drop(gate);
    poll_for([&mut a], 5).await;
    let kept = a.log.owned();
    assert_eq!(kept.len(), 1);
    assert!(kept.iter().all(|partition| a.log.offsets(partition).len() == 10));

    fetches.release();
    scene.append(1);
    poll_for([&mut a], 5).await;
    assert!(kept.iter().all(|partition| a.log.offsets(partition).len() == 11));
    assert!(!scene.group.is_stable());
    scene.cluster.link("b").restore();
    scene.assert_each_once([&mut a, &mut b]).await;
}
