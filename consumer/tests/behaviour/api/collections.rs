//! The shape of the API: what goes in, what comes out, and what misuse is told.

use std::{collections::HashSet, fmt::Debug, time::Duration};

use ottla_consumer::{
    Ack, CommitOffset, Consumer, ConsumerConfig, ConsumerHandle, Error, OffsetReset, OwnedRecord,
    Partitions, Records, Stats, TrackedRecords,
};
use ottla_testkit::protocol::messages::FindCoordinatorRequest;
use tokio::time::{sleep, timeout};

use crate::support::*;

fn usage(outcome: Result<impl Debug, Error>) -> String {
    match outcome {
        Err(error @ Error::Usage { .. }) => error.to_string(),
        other => panic!("{other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn whatever_comes_out_goes_back_in() {
    limited(async {
        let cluster = cluster(3, 2);
        let mut consumer = member(config_with(&cluster, &[])).await;
        read(&mut consumer, 6).await;
        consumer.subscribe(consumer.subscription()).unwrap();
        let topics = vec![TOPIC.to_owned()];
        consumer.subscribe(&topics).unwrap();
        consumer.subscribe(topics).unwrap();

        let all = consumer.partitions_for(TOPIC).await.unwrap();
        let ends = consumer.end_offsets(&all).await.unwrap();
        let set: HashSet<_> = all.iter().cloned().collect();
        consumer.pause(&set).unwrap();
        assert_eq!(consumer.paused(), consumer.assignment());
        // The iterator calls the consumer.
        consumer
            .resume(
                ends.keys().filter(|name| consumer.paused().contains(name) && name.partition() > 0),
            )
            .unwrap();
        assert_eq!(consumer.paused(), Partitions::from([partition(0)]));

        consumer.commit_offsets(&ends).await.unwrap();
        let committed = consumer.committed(consumer.assignment()).await.unwrap();
        consumer.commit_offsets(&committed).await.unwrap();
        assert_eq!(committed.values().map(CommitOffset::offset).collect::<Vec<_>>(), [2, 2, 2]);
        assert_eq!(consumer.stats().rebalances, 1);

        consumer.unsubscribe().await.unwrap();
        let starts = consumer.beginning_offsets(all).await.unwrap();
        consumer.assign(&starts).unwrap();
        consumer.assign(starts).unwrap();
        assert_eq!(read(&mut consumer, 6).await, each(3, 0..2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn call_with_an_unassigned_partition_fails_whole() {
    limited(async {
    let cluster = cluster(1, 2);
    let mut consumer = member(config_with(&cluster, &[("enable.auto.commit", "false")])).await;
    consumer.recv().await.unwrap();
    let both = [partition(0), partition(7)];
    for outcome in [
        consumer.pause(&both),
        consumer.resume(&both),
        consumer.seek(&both[1], 0),
        consumer.seek_to_beginning(&both),
        consumer.seek_to_end(&both),
        consumer.position(&both[1]).await.map(drop),
        consumer.commit_partitions(&both).await,
        consumer.commit_offsets(both.iter().map(|name| (name, 1))).await,
    ] {
        assert!(matches!(&outcome, Err(Error::NotAssigned { partition, .. }) if *partition == both[1]));
    }
    assert_eq!(consumer.recv().await.unwrap().offset(), 1);
    assert!(cluster.group(GROUP).commits().is_empty());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn empty_collection_means_nothing() {
    limited(async {
        let cluster = cluster(1, 2);
        let mut consumer = member(config_with(&cluster, &[("enable.auto.commit", "false")])).await;
        consumer.recv().await.unwrap();
        let none = Partitions::default();
        consumer.pause(&none).unwrap();
        consumer.seek_to_end(&none).unwrap();
        consumer.commit_partitions(&none).await.unwrap();
        assert!(consumer.committed(&none).await.unwrap().is_empty());
        assert!(consumer.end_offsets(&none).await.unwrap().is_empty());
        assert_eq!(consumer.recv().await.unwrap().offset(), 1);

        consumer.subscribe(Vec::<String>::new()).unwrap();
        idle(&mut consumer, 1).await;
        assert!(consumer.assignment().is_empty() && cluster.group(GROUP).members().is_empty());
        assert!(cluster.group(GROUP).commits().is_empty());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn misuse_says_what_to_call_instead() {
    limited(async {
        let cluster = cluster(1, 1);
        let mut consumer = Consumer::connect(config_with(&cluster, &[])).await.unwrap();
        assert!(usage(consumer.poll().await).contains("`subscribe` or `assign`"));
        assert!(usage(consumer.subscribe(["^orders.*"])).contains("`subscribe_pattern`"));
        assert!(usage(consumer.subscribe(["orders, refunds"])).contains("not a topic name"));
        assert!(usage(consumer.subscribe_pattern("a)|(b")).contains("pattern"));
        assert!(usage(consumer.request_rebalance()).contains("`subscribe`"));
        consumer.assign([partition(0)]).unwrap();
        assert!(usage(consumer.subscribe([TOPIC])).contains("`unsubscribe`"));
        consumer.unsubscribe().await.unwrap();
        consumer.subscribe([TOPIC]).unwrap();
        assert!(usage(consumer.assign([partition(0)])).contains("`unsubscribe`"));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn consumer_without_a_group_reads_and_cannot_commit() {
    limited(async {
        let cluster = cluster(1, 2);
        let config =
            ConsumerConfig::new(cluster.bootstrap_servers()).connector(cluster.connector());
        let mut consumer =
            Consumer::connect(config.auto_offset_reset(OffsetReset::Earliest)).await.unwrap();
        assert!(usage(consumer.subscribe([TOPIC])).contains("`group.id`"));
        consumer.assign([partition(0)]).unwrap();
        assert_eq!(read(&mut consumer, 2).await, each(1, 0..2));
        assert!(usage(consumer.commit().await).contains("`group.id`"));
        assert!(usage(consumer.committed([partition(0)]).await).contains("`group.id`"));
        consumer.close().await.unwrap();
        assert_eq!(cluster.request_count::<FindCoordinatorRequest>(), 0);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn handle_outlives_its_consumer_with_errors() {
    limited(async {
        let cluster = cluster(1, 0);
        let consumer = reader(config_with(&cluster, &[]), 1).await;
        let handle = consumer.handle();
        cluster.all_links().silence();
        let waiting = tokio::spawn({
            let handle = handle.clone();
            async move {
                let name = partition(0);
                let (end, position, commit) = tokio::join!(
                    handle.end_offsets([&name]),
                    handle.position(&name),
                    handle.commit_offsets([(&name, 0)])
                );
                [end.map(drop), position.map(drop), commit]
            }
        });
        sleep(Duration::from_secs(1)).await;
        drop(consumer);
        let outcomes = timeout(Duration::from_secs(1), waiting).await.unwrap().unwrap();
        assert!(
            outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Closed))),
            "{outcomes:?}"
        );
        assert!(matches!(handle.pause([partition(0)]), Err(Error::Closed)));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn dropped_consumer_closes_its_sockets_though_a_handle_lives() {
    limited(async {
        let cluster = cluster(3, 1);
        let mut consumer = member(config_with(&cluster, &[])).await;
        read(&mut consumer, 3).await;
        let _handle = consumer.handle();
        drop(consumer);
        timeout(Duration::from_secs(1), cluster.wait_until(|| cluster.connections().is_empty()))
            .await
            .unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn consumer_and_its_futures_cross_threads() {
    limited(async {
    fn shared<T: Send + Sync + 'static>() {}
    shared::<(Consumer, ConsumerHandle, Records, OwnedRecord, Ack, TrackedRecords, Error, Stats)>();

    let cluster = cluster(1, 2);
    let config = config_with(&cluster, &[]);
    let task = tokio::spawn(async move {
        let mut consumer = Consumer::connect(config).await?;
        consumer.subscribe([TOPIC])?;
        let records = consumer.poll().await?;
        for run in records.partitions() {
            consumer.commit_offsets([(run.topic_partition(), run.next_offset())]).await?;
        }
        let all = consumer.assignment();
        let committed = consumer.committed(&all).await?;
        consumer.commit_offsets(&committed).await?;
        consumer.end_offsets(committed.keys()).await?;
        consumer.commit_partitions(all.iter()).await?;
        consumer.close().await.map(|()| committed)
    });
    assert_eq!(task.await.unwrap().unwrap()[&partition(0)].offset(), 2);
    })
    .await;
}
