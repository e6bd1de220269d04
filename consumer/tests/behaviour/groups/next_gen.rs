//! What is particular to KIP-848 groups.

use ottla_consumer::{Error, OffsetReset};
use ottla_testkit::{
    Cluster, Release, Rule,
    protocol::{
        ErrorCode,
        messages::{ConsumerGroupHeartbeatRequest as Heartbeat, *},
    },
};
use tokio::time::{Instant, sleep};

use crate::support::{
    Protocol, TOPIC, append, config, partition,
    recorder::{Notice::*, *},
};

/// Makes a test with a time limit of every `async fn NAME()` that it lists.
macro_rules! limited_tests {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test(start_paused = true)]
            async fn next_gen() {
                crate::support::limited(super::$name()).await;
            }
        }
    )*};
}

limited_tests! {
    stale_epoch_on_offset_fetch_is_not_read_as_no_commit,
    stale_commit_is_sent_again_before_the_revoke_is_acknowledged,
    lost_acknowledgement_is_followed_by_the_full_state,
    repeated_assignment_is_acknowledged_without_a_callback,
    assignment_taken_by_an_abandoned_heartbeat_is_asked_for_again,
    steady_heartbeats_carry_only_what_changed,
    unnamed_topic_id_is_reported_and_starts_once_metadata_has_it,
    fenced_member_is_silent_until_its_callbacks_are_over,
    late_reply_to_an_earlier_membership_changes_nothing,
    member_leaves_with_the_epoch_of_its_kind,
    static_member_survives_a_lost_reply_to_its_join,
    static_member_that_restarts_with_names_drops_its_old_pattern,
    static_member_does_not_fence_itself_after_a_refusal,
    member_whose_group_is_gone_joins_anew,
    every_heartbeat_error_is_retried_recovered_or_reported,
    denied_topic_is_reported_until_it_is_allowed,
    remote_assignor_and_rack_reach_the_broker,
    unknown_remote_assignor_says_what_to_change,
    pattern_is_left_to_the_broker,
    old_broker_says_what_to_change,
    group_changes_protocol_while_it_is_empty,
}

fn scene(partitions: i32) -> Scene {
    Scene::new(Protocol::NextGen, partitions)
}

fn scene_on(release: Release, partitions: i32) -> Scene {
    let cluster = Cluster::builder().release(release).start();
    cluster.create_topic(TOPIC, partitions);
    append(&cluster, 10);
    Scene::on(cluster, Protocol::NextGen, Style::Listener)
}

fn heartbeats(scene: &Scene) -> Rule<Heartbeat> {
    scene.cluster.on::<Heartbeat>().client_id("a")
}

/// How many partitions a heartbeat says that the member owns, if it says.
fn owned(heartbeat: &Heartbeat) -> Option<usize> {
    Some(heartbeat.topic_partitions.as_ref()?.iter().map(|topic| topic.partitions.len()).sum())
}

fn is_full(heartbeat: &Heartbeat) -> bool {
    heartbeat.rebalance_timeout_ms > 0
        && heartbeat.subscribed_topic_names.is_some()
        && heartbeat.topic_partitions.is_some()
}

fn epochs(scene: &Scene) -> Vec<i32> {
    let mut epochs: Vec<_> =
        scene.cluster.requests::<Heartbeat>().iter().map(|it| it.member_epoch.min(1)).collect();
    epochs.dedup();
    epochs
}

async fn stale_epoch_on_offset_fetch_is_not_read_as_no_commit() {
    let scene = scene(1);
    scene.group.set_committed(TOPIC, 0, 6);
    scene.cluster.on::<OffsetFetchRequest>().times(10).fail(ErrorCode::STALE_MEMBER_EPOCH);
    let mut a = scene.peer_with(scene.config("a").auto_offset_reset(OffsetReset::Latest)).await;
    until([&mut a], |[a]| a.count() > 0).await;
    assert_eq!(a.log.offsets(&partition(0)), [6, 7, 8, 9]);
}

async fn stale_commit_is_sent_again_before_the_revoke_is_acknowledged() {
    let scene = scene_on(Release::V4_2, 2);
    let mut a = scene.reader(scene.config("a")).await;
    let mut commit = scene.cluster.on::<OffsetCommitRequest>().hold();
    a.consumer.commit_nowait().unwrap();
    let epoch = commit.arrived().await.generation_id_or_member_epoch;
    scene.group.rebalance();
    until([&mut a], |_| scene.group.is_stable()).await;
    commit.release();
    until([&mut a], |_| scene.committed(&partition(0)) == Some(10)).await;
    assert_eq!(scene.group.commits()[0].generation, epoch + 1);

    scene.assert_each_once([&mut a]).await;
    scene.cluster.on::<OffsetCommitRequest>().times(5).fail(ErrorCode::STALE_MEMBER_EPOCH);
    let mut acknowledgement = heartbeats(&scene).matching(|it| owned(it) == Some(1)).hold();
    let mut b = scene.peer("b").await;
    polling([&mut a, &mut b], acknowledgement.arrived()).await;
    assert_eq!(scene.group.commits().last().unwrap().offset, 12);
    acknowledgement.release();
    scene.assert_each_once([&mut a, &mut b]).await;
}

async fn lost_acknowledgement_is_followed_by_the_full_state() {
    for lose in [Rule::lose_reply, Rule::disconnect, Rule::never_answer] {
        let scene = scene(2);
        let mut a = scene.reader(scene.config("a")).await;
        let mut lost = lose(heartbeats(&scene).matching(|it| owned(it) == Some(1)));
        let mut b = scene.peer("b").await;
        polling([&mut a, &mut b], lost.fired()).await;
        let mut next = heartbeats(&scene).observe();
        let next = polling([&mut a, &mut b], next.fired()).await;
        assert!(is_full(&next) && owned(&next) == Some(1), "{next:?}");
        scene.assert_each_once([&mut a, &mut b]).await;
        assert_eq!(a.log.notices(), [said(Revoked, &b.log.owned())]);
    }
}

async fn repeated_assignment_is_acknowledged_without_a_callback() {
    let scene = scene(2);
    let mut a = scene.reader(scene.config("a")).await;
    let topic_id = scene.cluster.topic_id(TOPIC).unwrap();
    heartbeats(&scene).rewrite(move |_, reply| {
        let topic_partitions =
            vec![TopicPartitions { topic_id, partitions: vec![1, 0], ..Default::default() }];
        reply.assignment = Some(ConsumerGroupAssignment { topic_partitions, ..Default::default() });
    });
    let next = heartbeats(&scene).matching(|it| owned(it) == Some(2)).always().observe();
    poll_for([&mut a], 10).await;
    assert_eq!((next.count(), a.consumer.stats().rebalances), (1, 1));
    assert!(a.log.notices().is_empty());
}

async fn assignment_taken_by_an_abandoned_heartbeat_is_asked_for_again() {
    let scene = scene(1);
    let mut a = scene.reader(scene.config("a")).await;
    heartbeats(&scene).disconnect();
    poll_for([&mut a], 5).await;
    // As if that heartbeat arrived only now, and the news went with its reply.
    heartbeats(&scene).always().rewrite(|request, reply| {
        reply.assignment.take_if(|_| !is_full(request));
    });
    scene.cluster.add_partitions(TOPIC, 1);
    poll_for([&mut a], 5).await;
    assert_eq!(a.log.owned().len(), 2);

    poll_for([&mut a], 45).await;
    assert!(!is_full(scene.cluster.requests::<Heartbeat>().last().unwrap()));
}

async fn steady_heartbeats_carry_only_what_changed() {
    let scene = scene(1);
    let mut a = scene.reader(scene.config("a")).await;
    let before = scene.cluster.request_count::<Heartbeat>();
    poll_for([&mut a], 10).await;
    let all = scene.cluster.requests::<Heartbeat>();
    assert!(is_full(&all[0]) && owned(&all[0]) == Some(0));
    assert!((19..=21).contains(&(all.len() - before)), "the broker sets the interval");
    for heartbeat in &all[before..] {
        assert_eq!((owned(heartbeat), &heartbeat.subscribed_topic_names), (None, &None));
    }
}

async fn unnamed_topic_id_is_reported_and_starts_once_metadata_has_it() {
    let scene = scene(1);
    let id = scene.cluster.create_topic("orders-eu", 1);
    let lag = scene.cluster.on::<MetadataRequest>().always().rewrite(|_, reply| {
        reply.topics.retain(|topic| topic.name.as_deref() != Some("orders-eu"));
    });
    let mut a = scene.peer("a").await;
    a.consumer.subscribe_pattern("orders.*").unwrap();
    scene.assert_each_once([&mut a]).await;
    poll_for([&mut a], 20).await;
    assert!(lag.count() < 40, "{} metadata requests", lag.count());
    assert!(a.log.errors().is_empty());
    let error = a.error().await;
    assert!(!error.is_fatal() && error.to_string().contains(&id.to_string()), "{error}");
    lag.remove();
    poll_for([&mut a], 3).await;
    assert_eq!(a.log.notices(), ["Assigned 0", "Assigned orders-eu-0"]);
}

async fn fenced_member_is_silent_until_its_callbacks_are_over() {
    let scene = scene(2);
    let (mut a, mut b) = (scene.reader(scene.config("a")).await, scene.peer("b").await);
    let (revoke, lost) = (a.log.block(Revoked), a.log.block(Lost));
    until([&mut a, &mut b], |[a, _]| a.is_in(Revoked)).await;
    let id = a.member_id();
    let mut fence = heartbeats(&scene).fail(ErrorCode::FENCED_MEMBER_EPOCH);
    polling([&mut a, &mut b], fence.fired()).await;
    let mut next = heartbeats(&scene).observe();
    for gate in [revoke, lost] {
        poll_for([&mut a, &mut b], 10).await;
        assert_eq!(next.count(), 0);
        drop(gate);
    }
    let join = polling([&mut a, &mut b], next.fired()).await;
    assert!(is_full(&join) && owned(&join) == Some(0));
    assert_eq!((join.member_epoch, join.member_id), (0, id));
    scene.settle([&mut a, &mut b]).await;
    assert_eq!(scene.group.commits(), []);
}

async fn late_reply_to_an_earlier_membership_changes_nothing() {
    for overruns in [false, true] {
        let scene = scene(1);
        let mut a = scene.reader(scene.config("a").max_poll_interval(secs(20))).await;
        sleep(secs(18)).await;
        heartbeats(&scene).delay_reply(secs(4)).fired().await;
        if overruns {
            sleep(secs(2)).await;
            assert!(matches!(a.error().await, Error::PollIntervalExceeded { .. }));
        } else {
            a.consumer.subscribe([""; 0]).unwrap();
            a.consumer.subscribe([TOPIC]).unwrap();
        }
        scene.assert_none_skipped([&mut a]).await;
        assert_eq!(epochs(&scene), [0, 1, -1, 0, 1]);
        assert_eq!(a.log.notices(), [if overruns { "Lost 0" } else { "Revoked 0" }, "Assigned 0"]);
    }
}

async fn member_leaves_with_the_epoch_of_its_kind() {
    for (instance, epoch) in [(None, -1), (Some("one"), -2)] {
        let scene = scene(1);
        let config = instance.into_iter().fold(scene.config("a"), |c, id| c.group_instance_id(id));
        let a = scene.reader(config).await;
        a.consumer.close().await.unwrap();
        assert_eq!(epochs(&scene), [0, 1, epoch]);
        assert_eq!(scene.committed(&partition(0)), Some(10));
    }
}

async fn static_member_survives_a_lost_reply_to_its_join() {
    let scene = scene(1);
    heartbeats(&scene).lose_reply();
    let mut a = scene.peer_with(scene.config("a").group_instance_id("one")).await;
    scene.assert_each_once([&mut a]).await;
}

async fn static_member_that_restarts_with_names_drops_its_old_pattern() {
    let scene = scene(1);
    scene.cluster.create_topic("refunds", 2);
    let instance = || scene.config("a").group_instance_id("one");
    let (mut a, mut b) = (scene.peer_with(instance()).await, scene.peer("b").await);
    a.consumer.subscribe_pattern("ref.*").unwrap();
    b.consumer.subscribe_pattern("ref.*").unwrap();
    until([&mut a, &mut b], |logs| logs.iter().all(|log| log.owned().len() == 1)).await;
    a.consumer.close().await.unwrap();
    let mut a = scene.peer_with(instance().random_seed(2_u64)).await;
    until([&mut a, &mut b], |[a, b]| (a.count(), b.owned().len()) == (10, 2)).await;
}

async fn static_member_does_not_fence_itself_after_a_refusal() {
    let scene = scene(1);
    heartbeats(&scene).lose_reply();
    heartbeats(&scene)
        .matching(|it| it.member_epoch == -2)
        .fail(ErrorCode::GROUP_AUTHORIZATION_FAILED);
    let mut a = scene.peer_with(scene.config("a").group_instance_id("one")).await;
    assert!(!a.error().await.is_fatal());
    scene.assert_each_once([&mut a]).await;
}

async fn member_whose_group_is_gone_joins_anew() {
    let scene = scene(1);
    let mut a = scene.reader(scene.config("a")).await;
    let mut heartbeat = heartbeats(&scene).hold();
    heartbeat.arrived().await;
    scene.group.evict(&a.member_id());
    let classic = scene.reader(config(&scene.cluster, "b", Protocol::Eager)).await;
    classic.consumer.close().await.unwrap();
    heartbeat.release();
    scene.assert_none_skipped([&mut a]).await;
    assert_eq!(a.log.notices(), ["Lost 0", "Assigned 0"]);
}

async fn every_heartbeat_error_is_retried_recovered_or_reported() {
    use ErrorCode as E;
    for code in (-1..=135).chain([999]).map(E::new).filter(|code| !code.is_ok()) {
        let scene = scene_on(Release::V4_4, 1);
        let mut a = scene.reader(scene.config("a")).await;
        let refusals = heartbeats(&scene).times(2).fail(code);
        poll_for([&mut a], 3).await;
        let (notices, errors) = (a.log.notices(), a.log.errors());
        let fatal: Vec<_> = errors.iter().map(Error::is_fatal).collect();
        let (expected_notices, expected_fatal): (&[&str], &[bool]) = match code {
            E::COORDINATOR_LOAD_IN_PROGRESS
            | E::COORDINATOR_NOT_AVAILABLE
            | E::NOT_COORDINATOR
            | E::REQUEST_TIMED_OUT
            | E::NETWORK_EXCEPTION => (&[], &[]),
            E::FENCED_MEMBER_EPOCH | E::UNKNOWN_MEMBER_ID => (&["Lost 0", "Assigned 0"], &[]),
            E::TOPIC_AUTHORIZATION_FAILED
            | E::GROUP_AUTHORIZATION_FAILED
            | E::UNKNOWN_SERVER_ERROR => (&[], &[false]),
            _ => (&["Lost 0"], &[true]),
        };
        assert_eq!(notices, expected_notices, "{code}");
        assert_eq!(fatal, expected_fatal, "{code}");
        assert_eq!(refusals.count(), 2, "{code}: a retry, a rejoin or the leave follows");
        assert!(errors.iter().all(|error| error.to_string().contains(&code.to_string())));
        if fatal == [true] {
            let sent = scene.cluster.request_count::<Heartbeat>();
            sleep(secs(10)).await;
            assert_eq!(scene.cluster.request_count::<Heartbeat>(), sent, "{code}");
        }
    }
}

async fn denied_topic_is_reported_until_it_is_allowed() {
    let scene = scene(1);
    scene.cluster.deny_topic(TOPIC);
    let mut a = scene.peer("a").await;
    poll_for([&mut a], 70).await;
    let errors = a.log.errors();
    assert_eq!(errors.iter().filter(|error| matches!(error, Error::Group { .. })).count(), 2);
    assert!(errors.iter().all(|error| !error.is_fatal() && error.to_string().contains(TOPIC)));
    assert!(scene.cluster.request_count::<Heartbeat>() < 100);
    scene.cluster.allow_topic(TOPIC);
    scene.assert_each_once([&mut a]).await;
}

async fn remote_assignor_and_rack_reach_the_broker() {
    let scene = scene(1);
    scene.reader(scene.config("a").group_remote_assignor("range").client_rack("east")).await;
    assert_eq!(scene.group.assignor().unwrap(), "range");
    assert_eq!(scene.cluster.requests::<Heartbeat>()[0].rack_id.as_deref(), Some("east"));
}

async fn unknown_remote_assignor_says_what_to_change() {
    let scene = scene(1);
    let mut a = scene.peer_with(scene.config("a").group_remote_assignor("sticky")).await;
    let error = a.error().await;
    assert!(error.is_fatal() && error.to_string().contains("`group.remote.assignor`"), "{error}");
}

async fn pattern_is_left_to_the_broker() {
    let scene = scene(1);
    let mut a = scene.peer("a").await;
    a.consumer.subscribe_pattern("ord.*").unwrap();
    scene.assert_each_once([&mut a]).await;
    let join = &scene.cluster.requests::<Heartbeat>()[0];
    assert_eq!(join.subscribed_topic_regex.as_deref(), Some("ord.*"));
    assert_eq!(join.subscribed_topic_names, Some(Vec::new()));

    scene.cluster.create_topic("ordinals", 1);
    let start = Instant::now();
    until([&mut a], |[a]| a.owned().len() == 2).await;
    assert!(start.elapsed() < secs(3), "it does not wait for `metadata.max.age.ms`");
}

async fn old_broker_says_what_to_change() {
    for release in [Release::V2_8, Release::V3_9, Release::V4_4] {
        let scene = scene_on(release, 1);
        heartbeats(&scene).fail(ErrorCode::UNSUPPORTED_VERSION);
        let mut a = scene.peer("a").await;
        let error = a.error().await;
        assert!(error.is_fatal() && error.to_string().contains("`group.protocol=classic`"));
        a.consumer.close().await.unwrap();
    }
}

async fn group_changes_protocol_while_it_is_empty() {
    let scene = scene(2);
    let mut a = scene.reader(config(&scene.cluster, "a", Protocol::Cooperative)).await;
    let error = scene.peer("b").await.error().await;
    assert!(error.is_fatal() && error.to_string().contains("cannot be converted"), "{error}");
    for (name, protocol) in [("c", Protocol::NextGen), ("d", Protocol::Eager)] {
        a.consumer.close().await.unwrap();
        a = scene.peer_with(config(&scene.cluster, name, protocol)).await;
        scene.assert_each_once([&mut a]).await;
    }
}
