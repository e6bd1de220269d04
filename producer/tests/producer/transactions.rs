//! Transactions, under both versions of the protocol.

use ottla_producer::{
    Error, ErrorCode, GroupMetadata, Producer, ProducerConfig, TopicPartition, Transaction,
    TransactionalProducer,
};
use ottla_testkit::{
    Cluster, Release,
    protocol::messages::{
        AddPartitionsToTxnRequest, EndTxnRequest, ProduceRequest, TxnOffsetCommitRequest,
    },
};
use tokio::time::{sleep, timeout};

use crate::support::*;

tests! {
    only_committed_records_and_offsets_take_effect,
    a_failed_record_aborts_the_commit_and_the_next_transaction_works,
    refused_offsets_abort_the_commit,
    offsets_are_sent_again_to_a_group_that_an_old_broker_was_removing,
    a_successor_fences_its_predecessor,
    a_zombie_leaves_its_successors_transaction_alone,
    a_commit_hears_of_its_failure_although_close_does_too,
    a_silent_leader_costs_a_transaction_and_not_the_producer,
    a_commit_whose_answer_is_lost_is_repeated,
    a_delayed_commit_does_not_end_the_next_transaction,
    a_cancelled_commit_runs_to_its_end_and_close_reports_its_failure,
    a_commit_returns_even_if_nobody_answers,
    a_transaction_that_outlasts_its_timeout_does_not_commit,
    close_aborts_what_is_open_and_begin_says_what_it_waits_for,
    each_kind_of_producer_refuses_the_others_settings,
}

/// The first has version 1 of the protocol, and the second version 2.
fn clusters() -> [Cluster; 2] {
    [Release::V3_9, Release::V4_4].map(cluster_of)
}

fn cluster_of(release: Release) -> Cluster {
    let cluster =
        Cluster::builder().brokers(3).release(release).transaction_marker_delay(ms(5)).start();
    cluster.create_topic(TOPIC, 2);
    cluster
}

fn transactional(cluster: &Cluster) -> ProducerConfig {
    config(cluster).transactional_id("ledger")
}

async fn connect(cluster: &Cluster) -> TransactionalProducer {
    TransactionalProducer::connect(transactional(cluster)).await.unwrap()
}

/// A transaction that has written `number` to both partitions, and sends it as the group's offset.
async fn writing(producer: &TransactionalProducer, number: i64) -> Transaction {
    let transaction = producer.begin().await.unwrap();
    for partition in 0..2 {
        transaction.send(numbered(partition, number)).await.unwrap().await.unwrap();
    }
    let group = GroupMetadata::new("billing", "", -1, None);
    transaction.send_offsets([(TopicPartition::new(TOPIC, 0), number)], &group).unwrap();
    transaction
}

async fn assert_committed(cluster: &Cluster, expected: &[i64]) {
    sleep(ms(100)).await;
    assert_eq!([numbers(cluster, 0), numbers(cluster, 1)], [expected, expected]);
    assert_eq!(cluster.group("billing").committed(TOPIC, 0).as_ref(), expected.last());
    for partition in cluster.partitions(TOPIC) {
        assert_eq!(partition.last_stable_offset(), partition.end_offset(), "a transaction hangs");
    }
}

async fn only_committed_records_and_offsets_take_effect() {
    for release in [Release::V2_1, Release::V3_9, Release::V4_4] {
        let cluster = cluster_of(release);
        let producer = connect(&cluster).await;
        writing(&producer, 1).await.commit().await.unwrap();
        writing(&producer, 2).await.abort().await.unwrap();
        producer.begin().await.unwrap().commit().await.unwrap();
        writing(&producer, 3).await.commit().await.unwrap();
        drop(writing(&producer, 4).await);
        producer.close().await.unwrap();
        assert_committed(&cluster, &[1, 3]).await;
        assert_eq!(
            cluster.request_count::<AddPartitionsToTxnRequest>() == 0,
            release == Release::V4_4
        );
    }
}

async fn a_failed_record_aborts_the_commit_and_the_next_transaction_works() {
    for cluster in clusters() {
        let producer = connect(&cluster).await;
        let transaction = writing(&producer, 1).await;
        cluster.on::<ProduceRequest>().fail(ErrorCode::INVALID_RECORD);
        transaction.send(numbered(0, 2)).await.unwrap();
        sleep(ms(100)).await;
        assert!(matches!(transaction.try_send(numbered(1, 3)), Err(Error::Aborted { .. })));
        let error = transaction.commit().await.unwrap_err();
        assert!(error.to_string().contains("INVALID_RECORD") && !error.is_fatal(), "{error}");
        writing(&producer, 4).await.commit().await.unwrap();
        assert_committed(&cluster, &[4]).await;
    }
}

async fn refused_offsets_abort_the_commit() {
    for cluster in clusters() {
        let producer = connect(&cluster).await;
        writing(&producer, 1).await.commit().await.unwrap();
        cluster.on::<TxnOffsetCommitRequest>().fail(ErrorCode::ILLEGAL_GENERATION);
        let error = writing(&producer, 2).await.commit().await.unwrap_err();
        let Error::Aborted { cause: Some(cause), .. } = error else { panic!("{error}") };
        assert!(matches!(*cause, Error::Group { code: ErrorCode::ILLEGAL_GENERATION, .. }));
        assert_committed(&cluster, &[1]).await;
    }
}

async fn offsets_are_sent_again_to_a_group_that_an_old_broker_was_removing() {
    let cluster = cluster_of(Release::V2_1);
    let producer = connect(&cluster).await;
    cluster.on::<TxnOffsetCommitRequest>().fail(ErrorCode::UNKNOWN_MEMBER_ID);
    writing(&producer, 1).await.commit().await.unwrap();
    assert_committed(&cluster, &[1]).await;
}

async fn a_successor_fences_its_predecessor() {
    for release in [Release::V2_1, Release::V3_9, Release::V4_4] {
        let cluster = cluster_of(release);
        let zombie = connect(&cluster).await;
        let transaction = writing(&zombie, 1).await;
        let successor = connect(&cluster).await;
        let _ = transaction.send(numbered(0, 2)).await;
        let error = transaction.commit().await.unwrap_err();
        assert!(matches!(error, Error::Fenced { .. }) && error.is_fatal(), "{release:?}: {error}");
        assert!(matches!(zombie.begin().await, Err(Error::Fenced { .. })));
        writing(&successor, 3).await.commit().await.unwrap();
        assert_committed(&cluster, &[3]).await;
    }
}

async fn a_zombie_leaves_its_successors_transaction_alone() {
    for cluster in clusters() {
        let zombie = connect(&cluster).await;
        let stale = writing(&zombie, 1).await;
        let successor = connect(&cluster).await;
        let current = writing(&successor, 2).await;
        assert!(matches!(stale.abort().await, Err(Error::Fenced { .. })));
        current.commit().await.unwrap();
        assert_committed(&cluster, &[2]).await;
    }
}

async fn a_commit_hears_of_its_failure_although_close_does_too() {
    for cluster in clusters() {
        let producer = connect(&cluster).await;
        let transaction = writing(&producer, 1).await;
        cluster.on::<ProduceRequest>().fail(ErrorCode::INVALID_RECORD);
        transaction.send(numbered(0, 2)).await.unwrap();
        let mut commit = std::pin::pin!(transaction.commit());
        assert!(timeout(ms(0), &mut commit).await.is_err());
        assert!(producer.close().await.is_err());
        assert!(commit.await.is_err());
        assert_committed(&cluster, &[]).await;
    }
}

async fn a_silent_leader_costs_a_transaction_and_not_the_producer() {
    for cluster in clusters() {
        let config = transactional(&cluster).transaction_timeout(ms(10_000));
        let producer = TransactionalProducer::connect(config).await.unwrap();
        let transaction = producer.begin().await.unwrap();
        let silence = cluster.on::<ProduceRequest>().always().never_answer();
        transaction.send(numbered(0, 1)).await.unwrap();
        let error = transaction.commit().await.unwrap_err();
        assert!(matches!(error, Error::Aborted { .. }), "{error}");
        silence.remove();
        writing(&producer, 2).await.commit().await.unwrap();
        assert_committed(&cluster, &[2]).await;
    }
}

async fn a_commit_whose_answer_is_lost_is_repeated() {
    for cluster in clusters() {
        let producer = connect(&cluster).await;
        cluster.on::<EndTxnRequest>().lose_reply();
        for number in 1..3 {
            writing(&producer, number).await.commit().await.unwrap();
        }
        assert_committed(&cluster, &[1, 2]).await;
    }
}

async fn a_delayed_commit_does_not_end_the_next_transaction() {
    for cluster in clusters() {
        let producer = connect(&cluster).await;
        let straggler = cluster.on::<EndTxnRequest>().hold();
        writing(&producer, 1).await.commit().await.unwrap();
        let next = writing(&producer, 2).await;
        straggler.release();
        sleep(ms(100)).await;
        next.abort().await.unwrap();
        assert_committed(&cluster, &[1]).await;
    }
}

async fn a_cancelled_commit_runs_to_its_end_and_close_reports_its_failure() {
    for cluster in clusters() {
        let producer = connect(&cluster).await;
        cluster.all_links().set_round_trip(ms(10));
        timeout(ms(1), writing(&producer, 1).await.commit()).await.unwrap_err();
        let transaction = writing(&producer, 2).await;
        cluster.on::<TxnOffsetCommitRequest>().fail(ErrorCode::ILLEGAL_GENERATION);
        timeout(ms(1), transaction.commit()).await.unwrap_err();
        assert!(matches!(producer.close().await, Err(Error::Aborted { .. })));
        assert_committed(&cluster, &[1]).await;
    }
}

async fn a_commit_returns_even_if_nobody_answers() {
    for cluster in clusters() {
        let config =
            transactional(&cluster).transaction_timeout(ms(600_000)).delivery_timeout(ms(5000));
        let producer = TransactionalProducer::connect(config).await.unwrap();
        let transaction = writing(&producer, 1).await;
        cluster.on::<ProduceRequest>().never_answer();
        transaction.send(numbered(0, 2)).await.unwrap();
        assert!(matches!(transaction.commit().await, Err(Error::Aborted { .. })));

        let transaction = writing(&producer, 3).await;
        let silence = cluster.on::<EndTxnRequest>().always().never_answer();
        assert!(transaction.commit().await.unwrap_err().is_in_doubt());
        silence.remove();
        drop(producer.begin().await.unwrap());
        assert_committed(&cluster, &[3]).await;
    }
}

async fn a_transaction_that_outlasts_its_timeout_does_not_commit() {
    for (cluster, recovers) in clusters().into_iter().zip([false, true]) {
        let producer = connect(&cluster).await;
        let transaction = writing(&producer, 1).await;
        sleep(ms(80_000)).await;
        let error = transaction.commit().await.unwrap_err();
        assert_eq!((error.is_fatal(), error.is_in_doubt()), (!recovers, false), "{error}");
        let producer = if recovers { producer } else { connect(&cluster).await };
        writing(&producer, 2).await.commit().await.unwrap();
        assert_committed(&cluster, &[2]).await;
    }
}

async fn close_aborts_what_is_open_and_begin_says_what_it_waits_for() {
    for cluster in clusters() {
        let producer = TransactionalProducer::connect(transactional(&cluster).max_block(ms(100)))
            .await
            .unwrap();
        let transaction = writing(&producer, 1).await;
        let error = producer.begin().await.unwrap_err();
        assert!(error.to_string().contains("a transaction is still open"), "{error}");
        producer.close().await.unwrap();
        assert!(matches!(transaction.commit().await, Err(Error::Closed)));
        assert_committed(&cluster, &[]).await;
    }
}

async fn each_kind_of_producer_refuses_the_others_settings() {
    let cluster = cluster(1);
    let too_long = transactional(&cluster).transaction_timeout(ms(3_600_000));
    for (error, words) in [
        (Producer::connect(transactional(&cluster)).await.unwrap_err(), "TransactionalProducer"),
        (TransactionalProducer::connect(config(&cluster)).await.unwrap_err(), "is required"),
        (TransactionalProducer::connect(too_long).await.unwrap_err(), "transaction.max.timeout.ms"),
    ] {
        assert!(error.to_string().contains(words), "{error}");
    }
}
