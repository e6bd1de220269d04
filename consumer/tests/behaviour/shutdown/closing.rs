//! Closing, dropping and cancelling.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use ottla_consumer::{Ack, CallbackKind, Consumer, Error};
use ottla_testkit::protocol::{ApiKey, ErrorCode, messages::*};
use tokio::{
    runtime::Handle,
    task::yield_now,
    time::{Instant, sleep, timeout},
};

use crate::support::{
    Protocol, Seen, TOPIC, each, member, partition, read,
    recorder::{Notice::*, *},
    under_each_protocol,
};

under_each_protocol! {
    calls_dropped_partway_lose_no_record,
    cancelled_commit_spares_the_coordinator_lookup,
    commit_cancelled_in_a_rebalance_spares_later_ones,
    drop_returns_at_once_and_leaves_nothing_behind,
    drop_abandons_a_suspended_callback_and_commits_nothing,
    close_before_the_first_poll_asks_nothing,
    close_keeps_its_deadline_at_every_request,
    close_without_a_coordinator_keeps_its_deadline,
    close_drops_a_callback_at_its_deadline_and_still_leaves,
    close_finishes_a_suspended_assign_and_revokes_it,
    close_after_a_loss_gives_the_lost_notice,
    close_commits_acks_that_arrive_while_it_runs,
    close_leaves_although_the_commit_fails,
    close_leaves_although_the_callback_fails,
    close_marks_nothing_done,
    close_without_commit_reports_a_loss_and_leaves,
    close_in_mid_rebalance_still_commits,
    waiting_calls_end_with_the_consumer,
    cancelled_close_commits_nothing_more,
}

const CLOSE: Duration = Duration::from_secs(10);

/// Polls `call` once more than `turns` says, letting the consumer's tasks run between, and drops it.
async fn briefly<T>(turns: usize, call: impl Future<Output = T>) -> Option<T> {
    let mut call = pin!(call);
    for _ in 0..=turns {
        if let Poll::Ready(value) = poll_fn(|cx| Poll::Ready(call.as_mut().poll(cx))).await {
            return Some(value);
        }
        yield_now().await;
    }
    None
}

async fn calls_dropped_partway_lose_no_record(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    let mut consumer = member(scene.config("a").max_poll_records(3)).await;
    let mut seen = Seen::new();
    for round in 0..400 {
        let turns = round % 7;
        let mut got = Vec::new();
        if round % 2 == 0 {
            let record = briefly(turns, consumer.recv()).await.transpose().unwrap();
            got.extend(record.map(|record| (record.partition(), record.offset())));
        } else if let Some(records) = briefly(turns, consumer.poll()).await {
            got.extend(records.unwrap().iter().map(|record| (record.partition(), record.offset())));
        }
        got.into_iter().for_each(|(of, offset)| seen.entry(of).or_default().push(offset));
        briefly(turns, consumer.commit()).await.transpose().unwrap();
        briefly(turns, consumer.end_offsets([partition(0)])).await.transpose().unwrap();
        briefly(turns, consumer.committed([partition(0)])).await.transpose().unwrap();
        if round % 10 == 0 && round < 300 {
            scene.append(1);
        }
        sleep(Duration::from_millis(11)).await;
    }
    assert_eq!(seen, each(2, 0..40));
    consumer.commit().await.unwrap();
    assert_eq!(scene.committed(&partition(1)), Some(40));
}

async fn cancelled_commit_spares_the_coordinator_lookup(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.reader(scene.config("a")).await;
    scene.group.move_coordinator((scene.group.coordinator().unwrap() + 1) % 3);
    let lookups = scene.cluster.on::<FindCoordinatorRequest>().always().hold();
    timeout(secs(5), a.consumer.commit()).await.unwrap_err();
    assert!(lookups.count() > 0);
    lookups.release();
    poll_for([&mut a], 60).await;
    scene.assert_each_once([&mut a]).await;
    a.consumer.commit().await.unwrap();
    assert_eq!(scene.group.commits().iter().map(|it| it.offset).collect::<Vec<_>>(), [10, 12]);
    assert!(a.log.notices().is_empty());
}

async fn commit_cancelled_in_a_rebalance_spares_later_ones(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.reader(scene.config("a")).await;
    let moved = match protocol {
        Protocol::NextGen => ErrorCode::STALE_MEMBER_EPOCH,
        _ => ErrorCode::REBALANCE_IN_PROGRESS,
    };
    let refusals = scene.cluster.on::<OffsetCommitRequest>().always().fail(moved);
    scene.group.rebalance();
    timeout(secs(2), a.consumer.commit()).await.unwrap_err();
    refusals.remove();
    scene.settle([&mut a]).await;
    scene.assert_each_once([&mut a]).await;
    a.consumer.commit().await.unwrap();
    assert_eq!(scene.committed(&partition(0)), Some(12));
}

async fn drop_returns_at_once_and_leaves_nothing_behind(protocol: Protocol) {
    for trouble in ["none", "silence", "refusal", "deletion", "panic"] {
        let scene = Scene::new(protocol, 3);
        sleep(secs(1)).await;
        let tasks = Handle::current().metrics().num_alive_tasks();
        let mut a = scene.reader(scene.config("a")).await;
        match trouble {
            "silence" => scene.cluster.link("a").silence(),
            "refusal" => scene.cluster.link("a").refuse(),
            "deletion" => scene.cluster.delete_topic(TOPIC),
            _ => {}
        }
        poll_for([&mut a], 2).await;
        let (handle, start) = (a.consumer.handle(), Instant::now());
        let owner = tokio::spawn(async move {
            let _consumer = a.consumer;
            assert!(trouble != "panic");
        });
        assert_eq!(owner.await.is_err(), trouble == "panic");
        assert!(start.elapsed().is_zero());
        assert!(matches!(handle.commit().await, Err(Error::Closed)));

        scene.cluster.link("a").restore();
        sleep(secs(2)).await;
        assert_eq!(scene.cluster.connections().len(), 0, "{trouble}: a handle keeps no socket");
        assert_eq!(Handle::current().metrics().num_alive_tasks(), tasks, "{trouble}");
        assert_eq!(scene.group.commits(), []);
    }
}

async fn drop_abandons_a_suspended_callback_and_commits_nothing(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let a = scene.reader(scene.config("a")).await;
    let gate = a.log.block(Revoked);
    timeout(secs(1), a.consumer.unsubscribe()).await.unwrap_err();
    drop(a.consumer);
    assert!(gate.is_closed());
    sleep(secs(60)).await;
    assert_eq!(scene.group.commits(), []);
}

async fn close_before_the_first_poll_asks_nothing(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let (a, start) = (scene.peer("a").await, Instant::now());
    a.consumer.close().await.unwrap();
    assert!(start.elapsed().is_zero() && a.log.notices().is_empty());
    assert_eq!(scene.cluster.request_count::<FindCoordinatorRequest>(), 0);
}

/// Closes as the nth request of a first join and a handover waits, for its answer or for ever.
async fn close_keeps_its_deadline_at_every_request(protocol: Protocol) {
    for (nth, answered) in (0..).flat_map(|nth| [(nth, true), (nth, false)]) {
        let scene = Scene::new(protocol, 2);
        let mut a = scene.peer_with(scene.config("a").close_timeout(CLOSE)).await;
        let mut b = scene.peer("b").await;
        let mut count = 0;
        let rule = scene.cluster.on_any().client_id("a").when(move |request| {
            let counts = !matches!(request.api_key, ApiKey::Fetch | ApiKey::ApiVersions);
            count += usize::from(counts);
            counts && count == nth + 1
        });
        let mut held = rule.hold_reply();
        let story = async {
            until([&mut a], |[a]| a.count() == 20).await;
            scene.settle([&mut a, &mut b]).await;
        };
        tokio::select! {
            biased;
            _ = held.received() => {}
            () = story => return assert!(nth > 8),
        }
        let _held = (!answered).then_some(held);
        let start = Instant::now();
        let outcome = polling([&mut b], a.consumer.close()).await;
        assert!(start.elapsed() <= CLOSE && a.log.owned().is_empty(), "request {nth}");
        assert!(outcome.is_ok() || !answered, "request {nth}: {outcome:?}");
        scene.assert_none_skipped([&mut b]).await;
    }
}

async fn close_without_a_coordinator_keeps_its_deadline(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let a = scene.reader(scene.config("a").close_timeout(CLOSE)).await;
    scene.cluster.link("a").refuse();
    let start = Instant::now();
    let error = a.consumer.close().await.unwrap_err();
    assert!(matches!(error, Error::Timeout { call: "close", cause: Some(_), .. }), "{error}");
    assert!(start.elapsed() <= CLOSE);
    assert_eq!(a.log.notices(), ["Revoked 0"]);
}

async fn close_drops_a_callback_at_its_deadline_and_still_leaves(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let a = scene.reader(scene.config("a").close_timeout(CLOSE)).await;
    let (gate, start) = (a.log.block(Revoked), Instant::now());
    assert!(matches!(a.consumer.close().await, Err(Error::Timeout { .. })));
    assert!(start.elapsed() <= CLOSE && gate.is_closed());
    assert_eq!((scene.group.members(), scene.group.commits()), (vec![], vec![]));
}

async fn close_finishes_a_suspended_assign_and_revokes_it(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.peer("a").await;
    let gate = a.log.block(Assigned);
    until([&mut a], |[a]| a.is_in(Assigned)).await;
    drop(gate);
    a.consumer.close().await.unwrap();
    assert_eq!(a.log.notices(), ["Assigned 0", "Revoked 0"]);
}

async fn close_after_a_loss_gives_the_lost_notice(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let a = scene.reader(scene.config("a")).await;
    scene.group.evict(&a.member_id());
    sleep(secs(5)).await;
    a.consumer.close().await.unwrap();
    assert_eq!(a.log.notices(), ["Lost 0"]);
    assert_eq!((scene.group.members(), scene.group.commits()), (vec![], vec![]));
}

async fn close_commits_acks_that_arrive_while_it_runs(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.peer("a").await;
    let acks: Vec<_> = a.consumer.poll_tracked().await.unwrap().map(|(_, ack)| ack).collect();
    let start = Instant::now();
    tokio::spawn(async {
        sleep(secs(3)).await;
        acks.into_iter().for_each(Ack::done);
    });
    a.consumer.close().await.unwrap();
    assert_eq!((scene.committed(&partition(0)), start.elapsed().as_secs()), (Some(10), 3));
    assert_eq!(scene.group.members(), []);
}

async fn close_leaves_although_the_commit_fails(protocol: Protocol) {
    for code in [ErrorCode::GROUP_AUTHORIZATION_FAILED, ErrorCode::COORDINATOR_LOAD_IN_PROGRESS] {
        let scene = Scene::new(protocol, 1);
        let a = scene.reader(scene.config("a").close_timeout(CLOSE)).await;
        scene.cluster.on::<OffsetCommitRequest>().always().fail(code);
        let error = a.consumer.close().await.unwrap_err();
        assert!(error.to_string().contains(&code.to_string()), "{error}");
        assert_eq!(scene.group.members(), []);
    }
}

async fn close_leaves_although_the_callback_fails(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let a = scene.reader(scene.config("a")).await;
    a.log.fail(Revoked);
    assert!(matches!(
        a.consumer.close().await,
        Err(Error::Callback { kind: CallbackKind::Revoke, .. })
    ));
    assert_eq!((scene.group.members(), scene.group.commits()), (vec![], vec![]));
}

async fn close_marks_nothing_done(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut consumer = member(scene.config("a").max_poll_records(4)).await;
    read(&mut consumer, 8).await;
    consumer.close().await.unwrap();
    assert_eq!(scene.committed(&partition(0)), Some(4));
}

async fn close_without_commit_reports_a_loss_and_leaves(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let a = scene.reader(scene.config("a")).await;
    a.consumer.close_without_commit().await.unwrap();
    assert_eq!(a.log.notices(), ["Lost 0"]);
    assert_eq!((scene.group.members(), scene.group.commits()), (vec![], vec![]));
}

async fn close_in_mid_rebalance_still_commits(protocol: Protocol) {
    let scene = Scene::new(protocol, 4);
    let (mut a, mut b) = (scene.reader(scene.config("a")).await, scene.peer("b").await);
    let apis = [ApiKey::SyncGroup, ApiKey::ConsumerGroupHeartbeat];
    let rule = scene.cluster.on_any().client_id("a").when(move |it| apis.contains(&it.api_key));
    let mut slow = rule.delay(secs(2));
    polling([&mut a, &mut b], slow.received()).await;
    polling([&mut b], a.consumer.close()).await.unwrap();
    let start = Instant::now();
    scene.assert_each_once([&mut b]).await;
    assert!(start.elapsed() < secs(5));
}

async fn waiting_calls_end_with_the_consumer(protocol: Protocol) {
    for closes in [true, false] {
        let scene = Scene::new(protocol, 1);
        let a = scene.reader(scene.config("a").close_timeout(CLOSE)).await;
        scene.cluster.link("a").silence();
        let (handle, zero) = (a.consumer.handle(), partition(0));
        let end = async |consumer: Consumer| {
            sleep(secs(1)).await;
            if closes {
                consumer.close().await.unwrap_err();
            }
        };
        let start = Instant::now();
        let (commit, committed, ends, (), position) = tokio::join!(
            handle.commit(),
            handle.committed([&zero]),
            handle.end_offsets([&zero]),
            end(a.consumer),
            async {
                handle.seek_to_end([&zero])?;
                handle.position(&zero).await
            },
        );
        assert!(commit.is_err() && committed.is_err() && ends.is_err() && position.is_err());
        assert!(start.elapsed() <= secs(1) + CLOSE);
    }
}

async fn cancelled_close_commits_nothing_more(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let a = scene.reader(scene.config("a")).await;
    let gate = a.log.block(Revoked);
    timeout(secs(1), a.consumer.close()).await.unwrap_err();
    assert!(gate.is_closed());
    sleep(secs(60)).await;
    assert_eq!(scene.group.commits(), []);
}
