//! When rebalance callbacks run, what they may do, and what their failures mean.

use std::sync::{Arc, Mutex};

use ottla_consumer::{Ack, CallbackKind, CommitFailure, Error, Partitions};
use ottla_testkit::protocol::{ErrorCode, messages::*};
use tokio::time::{Instant, sleep};

use crate::support::{
    Protocol, TOPIC, partition,
    recorder::{Notice::*, *},
    under_each_protocol,
};

in_both_styles! {
    callbacks_wait_for_the_application_to_poll,
    heartbeats_and_commits_go_on_during_a_callback,
    revoke_precedes_the_handover_and_may_commit,
    assign_precedes_fetching_and_its_seek_wins,
    pause_in_assign_holds_the_partition_back,
    eviction_is_a_loss_and_commits_nothing,
    loss_during_revoke_gives_no_second_notice,
    loss_during_assign_is_told_after_it,
    revoke_stops_delivery_then_calls_back_drains_and_commits,
    revoke_without_auto_commit_commits_only_what_the_callback_does,
    commit_timer_skips_partitions_that_are_being_revoked,
    failed_assign_fetches_nothing_and_is_offered_again,
    failed_assign_earns_no_notice,
    failed_revoke_lets_go_without_a_commit,
    failed_lost_callback_does_not_stop_the_rejoin,
    panic_in_a_callback_is_an_error,
    position_works_in_an_assign_that_a_rebalance_overtakes,
}

under_each_protocol! {
    revoke_commits_only_the_revoked_partitions,
    drain_that_never_ends_does_not_hold_the_group,
    failing_commit_does_not_hold_the_group,
}

async fn callbacks_wait_for_the_application_to_poll(protocol: Protocol, style: Style) {
    let scene = Scene::styled(protocol, style, 2);
    let mut a = scene.reader(scene.config("a")).await;
    let mut b = scene.peer("b").await;
    poll_for([&mut b], 60).await;
    assert!(a.log.notices().is_empty());
    assert_eq!(a.consumer.assignment().len(), 2);
    assert!(b.log.owned().is_empty());

    scene.settle([&mut a, &mut b]).await;
    assert_eq!(a.consumer.assignment(), a.log.owned());
    assert_eq!(b.log.owned().len(), 1);
    scene.assert_each_once([&mut a, &mut b]).await;
}

async fn heartbeats_and_commits_go_on_during_a_callback(protocol: Protocol, style: Style) {
    let scene = Scene::styled(protocol, style, 2);
    let mut a = scene.reader(scene.config("a")).await;
    let (id, gate) = (a.member_id(), a.log.block(Revoked));
    let mut b = scene.peer("b").await;
    until([&mut a, &mut b], |[a, _]| a.is_in(Revoked)).await;

    poll_for([&mut a, &mut b], 100).await;
    let handle = a.consumer.handle();
    polling([&mut a, &mut b], handle.commit()).await.unwrap();
    assert_eq!([0, 1].map(|n| scene.committed(&partition(n))), [Some(10); 2]);

    drop(gate);
    scene.settle([&mut a, &mut b]).await;
    assert_eq!(a.member_id(), id);
}

async fn revoke_precedes_the_handover_and_may_commit(protocol: Protocol, style: Style) {
    let scene = Scene::styled(protocol, style, 2);
    let mut a = scene.reader(scene.config("a").enable_auto_commit(false)).await;
    a.log.on(Revoked, |consumer, them| async move {
        sleep(secs(20)).await;
        assert!(!consumer.assignment_lost());
        assert_eq!(consumer.position(&them.as_slice()[0]).await?, 10);
        Ok(consumer.commit_offsets(them.iter().map(|it| (it, 7))).await?)
    });
    let mut b = scene.peer("b").await;
    until([&mut a, &mut b], |[_, b]| b.count() > 0).await;
    assert_eq!(b.log.offsets(&b.log.owned().as_slice()[0]), [7, 8, 9]);
}

async fn assign_precedes_fetching_and_its_seek_wins(protocol: Protocol, style: Style) {
    let scene = Scene::styled(protocol, style, 3);
    scene.group.set_committed(TOPIC, 0, 4);
    scene.group.set_committed(TOPIC, 1, 4);
    let mut a = scene.peer("a").await;
    let cluster = scene.cluster.clone();
    a.log.on(Assigned, |consumer, them| async move {
        assert_eq!(consumer.assignment(), them);
        assert_eq!(consumer.position(&partition(0)).await?, 4);
        assert_eq!(consumer.position(&partition(2)).await?, 0);
        sleep(secs(10)).await;
        assert_eq!(cluster.request_count::<FetchRequest>(), 0);
        Ok(consumer.seek(&partition(0), 8)?)
    });
    until([&mut a], |[a]| a.count() >= 18).await;
    assert_eq!([0, 1, 2].map(|n| a.log.offsets(&partition(n))[0]), [8, 4, 0]);
}

async fn pause_in_assign_holds_the_partition_back(protocol: Protocol, style: Style) {
    let scene = Scene::styled(protocol, style, 2);
    let mut a = scene.peer("a").await;
    a.log.on(Assigned, |consumer, _| async move { Ok(consumer.pause([partition(0)])?) });
    poll_for([&mut a], 10).await;
    assert_eq!([0, 1].map(|n| a.log.offsets(&partition(n)).len()), [0, 10]);
    a.consumer.resume(a.consumer.paused()).unwrap();
    scene.assert_each_once([&mut a]).await;
}

async fn eviction_is_a_loss_and_commits_nothing(protocol: Protocol, style: Style) {
    let scene = Scene::styled(protocol, style, 2);
    let mut a = scene.reader(scene.config("a")).await;
    a.log.on(Lost, |consumer, _| async move {
        assert!(consumer.assignment_lost());
        let Err(Error::Commit { failures, .. }) = consumer.commit().await else {
            panic!("the commit did not fail");
        };
        assert!(matches!(failures[&partition(0)], CommitFailure::NotOwned));
        Ok(())
    });
    assert!(scene.group.evict(&a.member_id()));
    until([&mut a], |[a]| a.count() == 40).await;
    assert_eq!(a.log.notices(), ["Lost 0 1", "Assigned 0 1"]);
    assert!(!a.consumer.handle().assignment_lost());
    assert_eq!(scene.cluster.request_count::<OffsetCommitRequest>(), 0);
}

async fn loss_during_revoke_gives_no_second_notice(protocol: Protocol, style: Style) {
    let scene = Scene::styled(protocol, style, 2);
    let mut a = scene.reader(scene.config("a")).await;
    let gate = a.log.block(Revoked);
    let mut b = scene.peer("b").await;
    until([&mut a, &mut b], |[a, _]| a.is_in(Revoked)).await;
    let (kept, handle) = (a.log.owned(), a.consumer.handle());
    a.log.notices();

    assert!(scene.group.evict(&a.member_id()));
    until([&mut a, &mut b], |_| handle.assignment_lost()).await;
    drop(gate);
    scene.settle([&mut a, &mut b]).await;
    let mut notices = a.log.notices();
    assert_eq!(notices.pop(), Some(said(Assigned, &a.log.owned())));
    assert_eq!(notices, Vec::from_iter((!kept.is_empty()).then(|| said(Lost, &kept))));
    assert!(scene.group.commits().iter().all(|commit| commit.client_id != "a"));
}

async fn loss_during_assign_is_told_after_it(protocol: Protocol, style: Style) {
    let scene = Scene::styled(protocol, style, 1);
    let mut a = scene.peer("a").await;
    let (gate, handle) = (a.log.block(Assigned), a.consumer.handle());
    until([&mut a], |[a]| a.is_in(Assigned)).await;
    assert!(scene.group.evict(&a.member_id()));
    until([&mut a], |_| handle.assignment_lost()).await;
    drop(gate);
    scene.assert_each_once([&mut a]).await;
    assert_eq!(a.log.notices(), ["Assigned 0", "Lost 0", "Assigned 0"]);
}

async fn acks_of_ten(peer: &mut Peer) -> Vec<Ack> {
    let acks: Vec<_> = peer.consumer.poll_tracked().await.unwrap().map(|(_, ack)| ack).collect();
    assert_eq!(acks.len(), 10);
    acks
}

/// Takes the usual topic away under any protocol, while the member stays in the group.
fn switch_topic(scene: &Scene, peer: &Peer) {
    scene.cluster.create_topic("refunds", 1);
    peer.consumer.subscribe(["refunds"]).unwrap();
}

async fn revoke_stops_delivery_then_calls_back_drains_and_commits(
    protocol: Protocol,
    style: Style,
) {
    let scene = Scene::styled(protocol, style, 1);
    let mut a = scene.peer_with(scene.config("a").drain_timeout(secs(20))).await;
    let mut acks = acks_of_ten(&mut a).await;
    assert!(!acks[0].is_revoked());
    let gate = a.log.block(Revoked);
    switch_topic(&scene, &a);
    scene.append(5);
    assert!(acks[0].is_revoked());

    until([&mut a], |[a]| a.is_in(Revoked)).await;
    let mut later = acks.split_off(3);
    acks.into_iter().for_each(Ack::done);
    poll_for([&mut a], 30).await;
    drop(gate);
    poll_for([&mut a], 10).await;
    assert_eq!(scene.group.commits(), [], "the drain starts after the callback");

    let expired = later.split_off(3);
    later.into_iter().for_each(Ack::done);
    until([&mut a], |[a]| !a.owned().is_empty()).await;
    poll_for([&mut a], 15).await;
    assert_eq!(scene.committed(&partition(0)), Some(6));
    expired.into_iter().for_each(Ack::done);
    a.consumer.commit().await.unwrap();
    assert_eq!(scene.committed(&partition(0)), Some(6));
    assert_eq!(a.log.count(), 0);
}

async fn revoke_without_auto_commit_commits_only_what_the_callback_does(
    protocol: Protocol,
    style: Style,
) {
    let scene = Scene::styled(protocol, style, 1);
    let config = scene.config("a").enable_auto_commit(false).drain_timeout(secs(20));
    let mut a = scene.peer_with(config).await;
    let mut acks = acks_of_ten(&mut a).await;
    let late = acks.split_off(6);
    a.log.on(Revoked, |consumer, them| async move {
        tokio::spawn(async move {
            sleep(secs(5)).await;
            acks.into_iter().for_each(Ack::done);
        });
        assert_eq!(consumer.drain(&them).await?, 4);
        consumer.commit_partitions(&them).await?;
        late.into_iter().for_each(Ack::done);
        Ok(())
    });
    a.consumer.unsubscribe().await.unwrap();
    assert_eq!(scene.group.commits().iter().map(|it| it.offset).collect::<Vec<_>>(), [6]);
}

async fn commit_timer_skips_partitions_that_are_being_revoked(protocol: Protocol, style: Style) {
    let scene = Scene::styled(protocol, style, 1);
    let mut a = scene.reader(scene.config("a").auto_commit_interval(secs(20))).await;
    let gate = a.log.block(Revoked);
    switch_topic(&scene, &a);
    poll_for([&mut a], 60).await;
    assert_eq!(scene.group.commits(), []);
    drop(gate);
    until([&mut a], |_| scene.committed(&partition(0)) == Some(10)).await;
}

async fn revoke_commits_only_the_revoked_partitions(protocol: Protocol) {
    let scene = Scene::new(protocol, 4);
    let mut a = scene.reader(scene.config("a")).await;
    let revoked = Arc::new(Mutex::new(Partitions::new()));
    let noted = Arc::clone(&revoked);
    a.log.on(Revoked, |_, them| async move {
        *noted.lock().unwrap() = them;
        Ok(())
    });
    let mut b = scene.peer("b").await;
    scene.settle([&mut a, &mut b]).await;
    let committed: Partitions = scene.group.commits().into_iter().map(|it| it.partition).collect();
    assert_eq!(committed, *revoked.lock().unwrap());
    assert_eq!(committed.len(), if protocol == Protocol::Eager { 4 } else { 2 });
}

async fn drain_that_never_ends_does_not_hold_the_group(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.peer_with(scene.config("a").drain_timeout(secs(20))).await;
    let _stuck = acks_of_ten(&mut a).await;
    let mut b = scene.peer("b").await;
    switch_topic(&scene, &a);
    let start = Instant::now();
    until([&mut a, &mut b], |[_, b]| b.count() == 10).await;
    assert!((secs(20)..secs(30)).contains(&start.elapsed()), "{:?}", start.elapsed());
}

async fn failing_commit_does_not_hold_the_group(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    let mut a = scene.reader(scene.config("a").api_timeout(secs(20))).await;
    let commits = scene.cluster.on::<OffsetCommitRequest>().client_id("a");
    commits.always().fail(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
    let mut b = scene.peer("b").await;
    scene.settle([&mut a, &mut b]).await;
    let Error::Commit { failures, .. } = a.error().await else { panic!("another error") };
    assert!(matches!(failures[&b.log.owned().as_slice()[0]], CommitFailure::TimedOut(Some(_))));
    assert!(a.log.notices().iter().all(|notice| !notice.starts_with("Lost")));
}

async fn failed_assign_fetches_nothing_and_is_offered_again(protocol: Protocol, style: Style) {
    let scene = Scene::styled(protocol, style, 2);
    let mut a = scene.peer("a").await;
    a.log.on(Assigned, |consumer, _| async move {
        consumer.seek(&partition(0), 9)?;
        Err("half done".into())
    });
    (0..4).for_each(|_| a.log.fail(Assigned));
    let mut times = Vec::new();
    for _ in 0..5 {
        let error = a.consumer.poll().await.unwrap_err();
        assert!(matches!(error, Error::Callback { kind: CallbackKind::Assign, .. }), "{error}");
        assert!(!error.is_fatal() && a.consumer.assignment().is_empty());
        times.push(Instant::now());
    }
    assert!(times[0] < times[1] && times[1] - times[0] < times[4] - times[3]);
    assert_eq!(scene.cluster.request_count::<FetchRequest>(), 0);
    scene.assert_each_once([&mut a]).await;
    assert_eq!(a.log.notices(), ["Assigned 0 1"; 6]);
}

async fn failed_assign_earns_no_notice(protocol: Protocol, style: Style) {
    let scene = Scene::styled(protocol, style, 1);
    let mut a = scene.peer("a").await;
    a.log.fail(Assigned);
    a.consumer.poll().await.unwrap_err();
    a.consumer.close().await.unwrap();
    assert_eq!(a.log.notices(), ["Assigned 0"]);
    assert_eq!(scene.group.commits(), []);
}

async fn failed_revoke_lets_go_without_a_commit(protocol: Protocol, style: Style) {
    let scene = Scene::styled(protocol, style, 2);
    let mut a = scene.reader(scene.config("a")).await;
    a.log.fail(Revoked);
    let mut b = scene.peer("b").await;
    until([&mut a, &mut b], |[_, b]| b.count() == 10).await;
    assert_eq!(a.error().await.to_string(), "the revoke callback failed: the database is down");
    assert_eq!(scene.group.commits(), []);
}

async fn failed_lost_callback_does_not_stop_the_rejoin(protocol: Protocol, style: Style) {
    let scene = Scene::styled(protocol, style, 1);
    let mut a = scene.reader(scene.config("a")).await;
    a.log.fail(Lost);
    assert!(scene.group.evict(&a.member_id()));
    assert!(matches!(a.error().await, Error::Callback { kind: CallbackKind::Lost, .. }));
    scene.settle([&mut a]).await;
    assert_eq!(a.log.notices(), ["Lost 0", "Assigned 0"]);
}

async fn panic_in_a_callback_is_an_error(protocol: Protocol, style: Style) {
    let scene = Scene::styled(protocol, style, 1);
    let mut a = scene.peer("a").await;
    a.log.on(Assigned, |_, _| async { panic!("out of range") });
    assert_eq!(a.error().await.to_string(), "the assign callback failed: panicked: out of range");
    scene.assert_each_once([&mut a]).await;
}

async fn position_works_in_an_assign_that_a_rebalance_overtakes(protocol: Protocol, style: Style) {
    let scene = Scene::styled(protocol, style, 2);
    let mut lookup = scene.cluster.on::<OffsetFetchRequest>().hold_reply();
    let mut a = scene.peer("a").await;
    a.log.on(Assigned, |consumer, them| async move {
        for partition in &them {
            assert_eq!(consumer.position(partition).await?, 0);
        }
        Ok(())
    });
    polling([&mut a], lookup.arrived()).await;
    let mut b = scene.peer("b").await;
    poll_for([&mut a, &mut b], 10).await;
    lookup.release();
    let start = Instant::now();
    scene.settle([&mut a, &mut b]).await;
    assert!(start.elapsed() < secs(10));
    scene.assert_each_once([&mut a, &mut b]).await;
}
