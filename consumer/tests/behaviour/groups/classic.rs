//! Joining and syncing in the classic protocol.

use std::time::Duration;

use ottla_consumer::{Error, RebalanceProtocol};
use ottla_testkit::{
    Cluster, Release,
    protocol::{
        ApiKey, ErrorCode,
        group::{Assignment, Subscription},
        messages::*,
    },
};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use crate::support::{Protocol, TOPIC, append, limited, partition, recorder::*};

under_classic_protocols! {
    second_step_of_a_join_follows_at_once,
    coordinator_faults_on_any_request_keep_the_member_id,
    coordinator_moves_in_mid_rebalance,
    only_an_unknown_member_id_is_given_up,
    subscription_that_changes_in_mid_join_is_sent_next,
    leader_reads_newer_and_unreadable_subscriptions,
    leader_reports_a_topic_that_only_it_may_not_see,
    member_reads_newer_and_empty_assignments,
    unreadable_assignment_is_reported_and_retried,
    rejected_join_is_fatal_and_says_what_to_change,
    every_release_shares_a_group,
    member_that_waits_for_a_slow_peer_keeps_its_session,
}

fn subscription(join: &JoinGroupRequest) -> Subscription {
    Subscription::decode(&join.protocols[0].metadata).unwrap()
}

async fn second_step_of_a_join_follows_at_once(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let latency = Duration::from_millis(200);
    let mut joins = scene.cluster.on::<JoinGroupRequest>().always().delay_reply(latency);
    let a = scene.reader(scene.config("a")).await;
    let (first, second) = (joins.received().await, joins.received().await);
    assert_eq!(second.body::<JoinGroupRequest>().unwrap().member_id, a.member_id());
    assert_eq!((second.at - first.at, joins.count()), (latency, 2));
}

async fn coordinator_faults_on_any_request_keep_the_member_id(protocol: Protocol) {
    use {ApiKey as A, ErrorCode as E};
    let scene = Scene::new(protocol, 1);
    let mut a = scene.reader(scene.config("a")).await;
    let id = a.member_id();
    let codes = [E::NOT_COORDINATOR, E::COORDINATOR_NOT_AVAILABLE, E::COORDINATOR_LOAD_IN_PROGRESS];
    for api in [A::Heartbeat, A::JoinGroup, A::SyncGroup] {
        for code in codes.map(Some).into_iter().chain([None]) {
            let rule = scene.cluster.on_any().when(move |it| it.api_key == api).times(3);
            let fault = match code {
                Some(code) => rule.fail(code),
                None => rule.lose_reply(),
            };
            scene.group.rebalance();
            until([&mut a], |logs| fault.count() == 3 && scene.is_settled(logs)).await;
            assert_eq!(a.member_id(), id, "{api} {code:?}");
        }
    }
    scene.assert_each_once([&mut a]).await;
    assert!(a.log.notices().iter().all(|notice| !notice.starts_with("Lost")));

    let rule = scene.cluster.on::<LeaveGroupRequest>();
    rule.times(2).fail(E::NOT_COORDINATOR);
    a.consumer.close().await.unwrap();
    assert_eq!(scene.group.members(), []);
}

async fn coordinator_moves_in_mid_rebalance(protocol: Protocol) {
    for api in [ApiKey::JoinGroup, ApiKey::SyncGroup] {
        let scene = Scene::new(protocol, 2);
        let mut a = scene.reader(scene.config("a")).await;
        let mut held =
            scene.cluster.on_any().client_id("a").when(move |it| it.api_key == api).hold();
        let mut b = scene.peer("b").await;
        polling([&mut a, &mut b], held.received()).await;
        scene.group.move_coordinator((scene.group.coordinator().unwrap() + 1) % 3);
        held.release();
        scene.settle([&mut a, &mut b]).await;
        scene.assert_each_once([&mut a, &mut b]).await;
    }
}

async fn only_an_unknown_member_id_is_given_up(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.reader(scene.config("a")).await;
    let id = a.member_id();
    scene.cluster.on::<HeartbeatRequest>().fail(ErrorCode::ILLEGAL_GENERATION);
    until([&mut a], |[a]| a.count() == 20).await;
    assert_eq!(a.member_id(), id);

    let mut join = scene.cluster.on::<JoinGroupRequest>().observe();
    scene.group.evict(&id);
    let join = polling([&mut a], join.fired()).await;
    assert_eq!(join.member_id, "");
    assert_eq!(
        (subscription(&join).owned_partitions, subscription(&join).generation_id),
        (vec![], -1)
    );
}

async fn subscription_that_changes_in_mid_join_is_sent_next(protocol: Protocol) {
    for api in [ApiKey::JoinGroup, ApiKey::SyncGroup] {
        let scene = Scene::new(protocol, 1);
        scene.cluster.create_topic("refunds", 1);
        let mut a = scene.peer("a").await;
        let mut held = scene.cluster.on_any().when(move |it| it.api_key == api).hold_reply();
        polling([&mut a], held.received()).await;
        let joins = scene.cluster.request_count::<JoinGroupRequest>();
        a.consumer.subscribe(["returns"]).unwrap();
        a.consumer.subscribe(["refunds"]).unwrap();
        poll_for([&mut a], 5).await;
        assert_eq!(scene.cluster.request_count::<JoinGroupRequest>(), joins);
        held.release();
        until([&mut a], |[a]| !a.owned().is_empty()).await;
        assert_eq!(a.log.notices(), ["Assigned refunds-0"]);
    }
}

/// A payload as a client from the future might write it.
fn newer(payload: &[u8]) -> bytes::Bytes {
    [&99_i16.to_be_bytes(), &payload[2..], b"more fields"].concat().into()
}

async fn leader_reads_newer_and_unreadable_subscriptions(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    scene.cluster.on::<JoinGroupRequest>().always().rewrite(|_, reply| {
        for member in &mut reply.members {
            let broken = member.member_id.starts_with('c');
            member.metadata = if broken { vec![0, 3, 1].into() } else { newer(&member.metadata) };
        }
    });
    let mut a = scene.reader(scene.config("a")).await;
    let (mut b, mut c) = (scene.peer("b").await, scene.peer("c").await);
    scene.settle([&mut a, &mut b, &mut c]).await;
    assert_eq!([&a, &b, &c].map(|peer| peer.log.owned().len()), [1, 1, 0]);
    let sync = scene.cluster.requests::<SyncGroupRequest>();
    let plan = &sync.iter().rfind(|sync| !sync.assignments.is_empty()).unwrap().assignments;
    assert!(plan.len() == 3 && plan.iter().all(|share| !share.assignment.is_empty()));
}

async fn leader_reports_a_topic_that_only_it_may_not_see(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.cluster.create_topic("refunds", 1);
    let denial =
        scene.cluster.on::<MetadataRequest>().client_id("a").always().rewrite(|_, reply| {
            for topic in reply.topics.iter_mut().filter(|it| it.name.as_deref() == Some("refunds"))
            {
                (topic.error_code, topic.partitions) =
                    (ErrorCode::TOPIC_AUTHORIZATION_FAILED, vec![]);
            }
        });
    let config = scene.config("a").metadata_max_age(secs(10));
    let (mut a, mut b) = (scene.reader(config).await, scene.peer("b").await);
    b.consumer.subscribe(["refunds"]).unwrap();
    poll_for([&mut a, &mut b], 90).await;
    let errors = a.log.errors();
    let names_it =
        |error: &Error| matches!(error, Error::Topic { topic, .. } if topic == "refunds");
    assert!(errors.len() == 2 && errors.iter().all(names_it), "{errors:?}");
    denial.remove();
    until([&mut a, &mut b], |[_, b]| b.owned().len() == 1).await;
}

async fn member_reads_newer_and_empty_assignments(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let syncs = || scene.cluster.on::<SyncGroupRequest>();
    syncs().rewrite(|_, reply| reply.assignment = newer(&reply.assignment));
    let mut a = scene.reader(scene.config("a")).await;
    syncs().always().rewrite(|_, reply| reply.assignment.clear());
    scene.group.rebalance();
    poll_for([&mut a], 10).await;
    assert_eq!(a.log.notices(), ["Revoked 0"]);
}

async fn unreadable_assignment_is_reported_and_retried(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    scene.cluster.on::<SyncGroupRequest>().rewrite(|_, reply| reply.assignment.truncate(7));
    let mut a = scene.peer("a").await;
    assert!(a.error().await.to_string().contains("an assignment that cannot be read"));
    scene.assert_each_once([&mut a]).await;
}

async fn rejected_join_is_fatal_and_says_what_to_change(protocol: Protocol) {
    let cluster = Cluster::builder().session_timeouts(secs(6)..=secs(60)).start();
    cluster.create_topic(TOPIC, 1);
    let scene = Scene::on(cluster, protocol, Style::Listener);
    let mut a = scene.peer("a").await;
    scene.settle([&mut a]).await;
    for (key, value) in
        [("session.timeout.ms", "5000"), ("partition.assignment.strategy", "roundrobin")]
    {
        let mut config = scene.config("b");
        config.set(key, value).unwrap();
        let mut b = scene.peer_with(config).await;
        let error = b.error().await;
        assert!(matches!(error, Error::Rejected { .. }) && error.to_string().contains(key));
        let joins = scene.cluster.request_count::<JoinGroupRequest>();
        assert!(b.consumer.poll().await.unwrap_err().is_fatal());
        poll_for([&mut a], 10).await;
        assert_eq!(scene.cluster.request_count::<JoinGroupRequest>(), joins);
    }
}

async fn every_release_shares_a_group(protocol: Protocol) {
    for release in [Release::V2_1, Release::V2_8, Release::V3_9] {
        let cluster = Cluster::builder().release(release).start();
        cluster.create_topic(TOPIC, 2);
        append(&cluster, 10);
        // Long enough for heartbeats between join and sync, which old brokers refuse.
        cluster.on::<SyncGroupRequest>().always().delay(secs(4));
        let scene = Scene::on(cluster, protocol, Style::Listener);
        let (mut a, mut b) = (scene.reader(scene.config("a")).await, scene.peer("b").await);
        scene.settle([&mut a, &mut b]).await;
        assert_eq!(scene.group.generation(), if protocol == Protocol::Eager { 2 } else { 3 });
        scene.assert_each_once([&mut a, &mut b]).await;
        b.consumer.close().await.unwrap();
        assert_eq!(scene.group.members().len(), 1);
    }
}

async fn member_that_waits_for_a_slow_peer_keeps_its_session(protocol: Protocol) {
    let scene = Scene::new(protocol, 4);
    let (mut a, mut b) = (scene.reader(scene.config("a")).await, scene.peer("b").await);
    scene.settle([&mut a, &mut b]).await;
    let gate = b.log.block(Notice::Revoked);
    let (mut c, mut d) = (scene.peer("c").await, scene.peer("d").await);
    poll_for([&mut a, &mut b, &mut c, &mut d], 120).await;
    drop(gate);
    scene.settle([&mut a, &mut b, &mut c, &mut d]).await;
    assert!(a.log.notices().iter().all(|notice| !notice.starts_with("Lost")));
    scene.assert_each_once([&mut a, &mut b, &mut c, &mut d]).await;
}

#[tokio::test(start_paused = true)]
async fn member_that_is_cut_off_in_mid_join_stops_within_a_session() {
    let scene = Scene::new(Protocol::Cooperative, 1);
    scene.group.move_coordinator(1);
    let mut a = scene.reader(scene.config("a")).await;
    let mut join = scene.cluster.on::<JoinGroupRequest>().hold();
    scene.group.rebalance();
    limited(polling([&mut a], join.arrived())).await;
    scene.cluster.link("a").to_broker(1).silence();
    let start = Instant::now();
    until([&mut a], |[a]| a.owned().is_empty()).await;
    assert!(start.elapsed() <= secs(46));
    assert_eq!(a.log.notices(), ["Lost 0"]);
}

#[tokio::test(start_paused = true)]
async fn commit_that_crosses_a_round_is_sent_again_under_the_new_generation() {
    let scene = Scene::new(Protocol::Cooperative, 1);
    let mut a = scene.reader(scene.config("a")).await;
    let mut sync = scene.cluster.on::<SyncGroupRequest>().hold();
    scene.group.rebalance();
    limited(polling([&mut a], sync.arrived())).await;
    let mut refused = scene.cluster.on::<OffsetCommitRequest>().observe();
    a.consumer.commit_nowait().unwrap();
    assert_eq!(limited(refused.fired()).await.generation_id_or_member_epoch, 1);
    sync.release();
    until([&mut a], |_| scene.committed(&partition(0)) == Some(10)).await;
    assert_eq!((scene.group.commits()[0].generation, scene.group.generation()), (2, 2));
    assert!(a.log.notices().is_empty());
}

#[tokio::test(start_paused = true)]
async fn stale_claim_loses_to_the_newer_one() {
    let scene = Scene::new(Protocol::Cooperative, 2);
    let (mut a, mut b) = (scene.reader(scene.config("a")).await, scene.peer("b").await);
    scene.settle([&mut a, &mut b]).await;
    // The leader is shown a third member that claims both partitions from the first generation.
    scene.cluster.on::<JoinGroupRequest>().client_id("a").always().rewrite(|_, reply| {
        for member in reply.members.iter_mut().filter(|member| member.member_id.starts_with('c')) {
            let mut stale = Subscription::decode(&member.metadata).unwrap();
            (stale.owned_partitions, stale.generation_id) = (vec![partition(0), partition(1)], 1);
            member.metadata = stale.encode().unwrap();
        }
    });
    let before = [a.log.owned(), b.log.owned()];
    let mut c = scene.peer("c").await;
    scene.settle([&mut a, &mut b, &mut c]).await;
    assert_eq!([a.log.owned(), b.log.owned()], before);
}

#[tokio::test(start_paused = true)]
async fn moving_partition_goes_to_nobody_in_the_round_that_revokes_it() {
    let scene = Scene::new(Protocol::Cooperative, 4);
    let (mut a, mut b) = (scene.reader(scene.config("a")).await, scene.peer("b").await);
    scene.settle([&mut a, &mut b]).await;
    let size = |share: &SyncGroupRequestAssignment| {
        Assignment::decode(&share.assignment).unwrap().partitions.len()
    };
    let plans: Vec<Vec<_>> = (scene.cluster.requests::<SyncGroupRequest>().iter())
        .filter(|sync| !sync.assignments.is_empty())
        .map(|sync| sync.assignments.iter().map(size).collect())
        .collect();
    assert_eq!(plans, [vec![4], vec![2, 0], vec![2, 2]]);
}

#[tokio::test(start_paused = true)]
async fn handover_waits_for_the_revoke_and_not_for_a_heartbeat_interval() {
    for revoke in [0, 30, 250, 900].map(Duration::from_millis) {
        // The third member neither gives nor takes, but the second round needs it too.
        let scene = Scene::new(Protocol::Cooperative, 3);
        let (mut a, mut b) = (scene.reader(scene.config("a")).await, scene.peer("b").await);
        scene.settle([&mut a, &mut b]).await;
        poll_for([&mut a, &mut b], 20).await;
        let mut c = scene.peer("c").await;
        let (revoked, revoked_at) = oneshot::channel();
        let (assigned, assigned_at) = oneshot::channel();
        let giver = if a.log.owned().len() == 2 { &a } else { &b };
        giver.log.on(Notice::Revoked, move |_, _| async move {
            revoked.send(Instant::now()).unwrap();
            sleep(revoke).await;
            Ok(())
        });
        c.log.on(Notice::Assigned, |_, _| async {
            assigned.send(Instant::now()).unwrap();
            Ok(())
        });
        scene.settle([&mut a, &mut b, &mut c]).await;
        let pause = assigned_at.await.unwrap() - revoked_at.await.unwrap();
        assert!(pause <= revoke * 2 + Duration::from_millis(25), "{pause:?} for {revoke:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn heartbeats_return_to_their_interval_after_a_handover() {
    let scene = Scene::new(Protocol::Cooperative, 2);
    let (mut a, mut b) = (scene.reader(scene.config("a")).await, scene.peer("b").await);
    scene.settle([&mut a, &mut b]).await;
    for (seconds, expected) in [(6, 2..=8), (60, 20..=20)] {
        let beats = scene.cluster.on::<HeartbeatRequest>().client_id("b").always().observe();
        poll_for([&mut a, &mut b], seconds).await;
        assert!(expected.contains(&beats.count()), "{} in {seconds} s", beats.count());
    }
}

#[tokio::test(start_paused = true)]
async fn only_orphans_move_when_a_member_leaves() {
    let scene = Scene::new(Protocol::Cooperative, 9);
    let (mut a, mut b, mut c) =
        (scene.reader(scene.config("a")).await, scene.peer("b").await, scene.peer("c").await);
    scene.settle([&mut a, &mut b, &mut c]).await;
    drop([b.log.notices(), c.log.notices()]);
    let before = [b.log.owned(), c.log.owned()];
    a.consumer.close().await.unwrap();
    scene.settle([&mut b, &mut c]).await;
    for (peer, before) in [b, c].iter().zip(before) {
        let gained = peer.log.owned().difference(&before);
        assert_eq!(peer.log.notices(), [said(Notice::Assigned, &gained)]);
    }
}

#[tokio::test(start_paused = true)]
async fn group_rolls_from_eager_to_cooperative() {
    let scene = Scene::new(Protocol::Eager, 6);
    let (mut a, mut b) = (scene.reader(scene.config("a")).await, scene.peer("b").await);
    scene.settle([&mut a, &mut b]).await;
    let (both, sticky) = ("range,cooperative-sticky", "cooperative-sticky");
    for (name, strategy, elected) in
        [("c", both, "range"), ("d", both, "range"), ("e", sticky, sticky), ("f", sticky, sticky)]
    {
        polling([&mut b], a.consumer.close()).await.unwrap();
        scene.append(3);
        let mut config = scene.config(name);
        config.set("partition.assignment.strategy", strategy).unwrap();
        (a, b) = (b, scene.peer_with(config).await);
        let cooperative = b.consumer.rebalance_protocol() == RebalanceProtocol::Cooperative;
        assert_eq!(cooperative, strategy == sticky);
        scene.settle([&mut a, &mut b]).await;
        assert_eq!(scene.group.assignor().unwrap(), elected);
        scene.assert_each_once([&mut a, &mut b]).await;
    }
    let joins = scene.cluster.requests::<JoinGroupRequest>();
    let eager = joins.iter().filter(|join| join.protocols[0].name == "range");
    assert_eq!(eager.flat_map(|join| subscription(join).owned_partitions).count(), 0);
}
