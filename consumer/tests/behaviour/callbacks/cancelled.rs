//! Cancelling `poll` suspends a callback, and never abandons or restarts it.

use std::{
    collections::BTreeSet,
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex},
    task::Poll,
    time::Duration,
};

use ottla_consumer::{BoxError, ConsumerHandle, Error, Partitions};
use ottla_testkit::protocol::messages::*;
use tokio::{
    task::yield_now,
    time::{Instant, sleep, timeout},
};

use crate::support::{
    Protocol, TOPIC, partition,
    recorder::{Notice::*, *},
    under_each_protocol,
};

in_both_styles! {
    dropping_poll_at_every_await_point_loses_nothing,
    every_async_method_finishes_a_suspended_callback_first,
    finish_rebalance_frees_what_a_callback_holds,
}

under_each_protocol! {
    suspended_callback_does_not_hold_up_commits,
    suspended_callback_does_not_count_as_polling,
    cancelled_unsubscribe_goes_on_in_the_next_call,
}

const STEPS: usize = 5;

#[derive(Default)]
struct Progress {
    /// Every await point that a callback has come to, in order.
    reached: Vec<(Notice, usize)>,
    /// Those at which `poll` was dropped.
    interrupted: BTreeSet<(Notice, usize)>,
}

async fn await_everything(
    notice: Notice,
    progress: Arc<Mutex<Progress>>,
    consumer: ConsumerHandle,
    them: Partitions,
) -> Result<(), BoxError> {
    for step in 0..STEPS {
        progress.lock().unwrap().reached.push((notice, step));
        match (step, notice) {
            (0, Assigned) => drop(consumer.position(&them.as_slice()[0]).await?),
            (0, Revoked) => consumer.commit_partitions(&them).await?,
            (0 | 1, _) => yield_now().await,
            (2, _) => drop(consumer.committed(&them).await?),
            (3, _) => drop(consumer.end_offsets(&them).await?),
            _ => sleep(secs(1)).await,
        }
    }
    Ok(())
}

/// Drops every `poll` that is not ready at once.
async fn poll_impatiently(peer: &mut Peer, progress: &Mutex<Progress>) {
    loop {
        match poll_fn(|cx| Poll::Ready(pin!(peer.consumer.poll()).poll(cx))).await {
            Poll::Ready(outcome) => assert!(peer.log.polled(outcome)),
            Poll::Pending => {
                let mut progress = progress.lock().unwrap();
                let at = progress.reached.last().copied();
                progress.interrupted.extend(at.filter(|(notice, _)| peer.log.is_in(*notice)));
            }
        }
        sleep(Duration::from_millis(20)).await;
    }
}

async fn dropping_poll_at_every_await_point_loses_nothing(protocol: Protocol, style: Style) {
    let scene = Scene::styled(protocol, style, 4);
    let mut a = scene.peer_with(scene.config("a").max_poll_records(3)).await;
    let (log, handle) = (a.log.clone(), a.consumer.handle());
    let progress = Arc::<Mutex<Progress>>::default();
    for notice in [Assigned, Revoked, Lost] {
        let progress = Arc::clone(&progress);
        log.on(notice, move |consumer, them| await_everything(notice, progress, consumer, them));
    }

    let story = async {
        wait_for(&[], &mut || log.count() > 0).await;
        scene.append(200);
        let mut b = scene.peer("b").await;
        until([&mut b], |[b]| scene.is_settled(&[log.clone(), b.clone()])).await;
        scene.assert_each_once([&mut b]).await;

        // A loss replays what was not committed.
        poll_for([&mut b], 1).await;
        handle.commit().await.unwrap();
        assert!(scene.group.evict(handle.group_metadata().unwrap().member_id()));
        until([&mut b], |[b]| scene.is_settled(&[log.clone(), b.clone()])).await;
        scene.assert_each_once([&mut b]).await;
    };
    tokio::select! {
        biased;
        () = story => {}
        () = poll_impatiently(&mut a, &progress) => {}
    }

    let every_step = [Assigned, Revoked, Lost].map(|notice| (0..STEPS).map(move |n| (notice, n)));
    let every_step: Vec<_> = every_step.into_iter().flatten().collect();
    let progress = progress.lock().unwrap();
    assert_eq!(progress.reached, every_step);
    assert_eq!(Vec::from_iter(progress.interrupted.iter().copied()), every_step);
}

async fn every_async_method_finishes_a_suspended_callback_first(protocol: Protocol, style: Style) {
    let scene = Scene::styled(protocol, style, 1);
    let mut a = scene.peer("a").await;
    let (zero, handle) = (partition(0), a.consumer.handle());
    for method in 0..=16 {
        a.log.on(Assigned, |_, _| async {
            sleep(secs(2)).await;
            Err("the database is down".into())
        });
        until([&mut a], |[a]| a.is_in(Assigned)).await;
        handle.committed([&zero]).await.unwrap();
        sleep(secs(3)).await;
        assert!(a.log.is_in(Assigned), "a handle runs no callback");

        let consumer = &mut a.consumer;
        let error = match method {
            0 => consumer.poll().await.err(),
            1 => consumer.recv().await.err(),
            2 => consumer.poll_tracked().await.err(),
            3 => consumer.commit().await.err(),
            4 => consumer.commit_partitions([&zero]).await.err(),
            5 => consumer.commit_offsets([(&zero, 1)]).await.err(),
            6 => consumer.committed([&zero]).await.err(),
            7 => consumer.position(&zero).await.err(),
            8 => consumer.beginning_offsets([&zero]).await.err(),
            9 => consumer.end_offsets([&zero]).await.err(),
            10 => consumer.offsets_for_times([(&zero, 0)]).await.err(),
            11 => consumer.partitions_for(TOPIC).await.err(),
            12 => consumer.drain([&zero]).await.err(),
            13 => consumer.listener::<Log>().await.err(),
            14 => consumer.finish_rebalance().await.err(),
            15 => consumer.unsubscribe().await.err(),
            _ => return assert!(matches!(a.consumer.close().await, Err(Error::Callback { .. }))),
        };
        assert!(matches!(error, Some(Error::Callback { .. })), "method {method}: {error:?}");
    }
}

async fn finish_rebalance_frees_what_a_callback_holds(protocol: Protocol, style: Style) {
    let scene = Scene::styled(protocol, style, 1);
    let mut a = scene.peer("a").await;
    let database = Arc::new(tokio::sync::Mutex::new(0));
    let shared = Arc::clone(&database);
    a.log.on(Assigned, |_, _| async move {
        let mut connection = shared.lock().await;
        sleep(secs(1)).await;
        *connection += 1;
        Ok(())
    });
    until([&mut a], |[a]| a.is_in(Assigned)).await;
    sleep(secs(2)).await;
    assert!(database.try_lock().is_err());

    a.consumer.finish_rebalance().await.unwrap();
    assert_eq!(*database.try_lock().unwrap(), 1);
    let again = poll_fn(|cx| Poll::Ready(pin!(a.consumer.finish_rebalance()).poll(cx))).await;
    assert!(matches!(again, Poll::Ready(Ok(()))));
    scene.assert_each_once([&mut a]).await;
}

async fn suspended_callback_does_not_hold_up_commits(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    let mut a = scene.reader(scene.config("a")).await;
    a.log
        .on(Revoked, |consumer, them| async move { Ok(consumer.committed(them).await.map(drop)?) });
    let mut lookup = scene.cluster.on::<OffsetFetchRequest>().client_id("a").hold_reply();
    let mut b = scene.peer("b").await;
    polling([&mut a, &mut b], lookup.arrived()).await;
    lookup.release();

    let start = Instant::now();
    a.consumer.handle().commit().await.unwrap();
    assert!(start.elapsed() < secs(1) && a.log.is_in(Revoked));
    scene.assert_each_once([&mut a, &mut b]).await;
}

async fn suspended_callback_does_not_count_as_polling(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut a = scene.peer_with(scene.config("a").max_poll_interval(secs(60))).await;
    let gate = a.log.block(Assigned);
    for _ in 0..70 {
        poll_for([&mut a], 1).await;
    }
    assert_eq!(scene.group.members(), []);
    drop(gate);
    assert!(matches!(a.error().await, Error::PollIntervalExceeded { .. }));
    scene.assert_each_once([&mut a]).await;
    assert_eq!(a.log.notices(), ["Assigned 0", "Lost 0", "Assigned 0"]);
}

async fn cancelled_unsubscribe_goes_on_in_the_next_call(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let a = scene.reader(scene.config("a")).await;
    let gate = a.log.block(Revoked);
    timeout(secs(1), a.consumer.unsubscribe()).await.unwrap_err();
    drop(gate);
    a.consumer.unsubscribe().await.unwrap();
    assert_eq!(a.log.notices(), ["Revoked 0"]);
    assert_eq!(scene.committed(&partition(0)), Some(10));
    assert_eq!(scene.group.members(), []);
}
