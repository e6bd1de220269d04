//! Brokers forget offsets that are not written, so those of quiet partitions are written again.

use ottla_consumer::{CommitOffset, Consumer, ConsumerConfig, Processor};
use ottla_testkit::{
    Cluster, ClusterBuilder,
    protocol::{ApiKey, messages::OffsetCommitRequest},
};
use tokio::time::sleep;

use crate::support::{acks::*, recorder::secs, *};

under_each_protocol! {
    quiet_partitions_commit_outlives_its_member,
    paused_partitions_commit_outlives_its_member_where_commits_name_topics,
    inherited_commit_outlives_a_member_that_read_nothing,
    unchanged_offset_is_written_on_close_and_on_unsubscribe,
    writing_again_is_rare_and_takes_one_request,
    writing_again_keeps_the_applications_metadata,
    writing_again_keeps_finished_offsets_and_passes_no_unfinished_one,
    writing_again_does_not_stop_a_processor_whose_pattern_loses_a_topic,
    nothing_is_written_again_with_auto_commit_off,
}

const RETENTION: u64 = 300;

/// Brokers with a short memory, and ten records in each partition.
fn forgetful(builder: ClusterBuilder, partitions: i32) -> Cluster {
    let cluster = builder.offsets_retention(secs(RETENTION)).start();
    cluster.create_topic(TOPIC, partitions);
    append(&cluster, 10);
    cluster
}

/// Few requests, so that minutes of idling are cheap to play.
fn calm(cluster: &Cluster, name: &str, protocol: Protocol) -> ConsumerConfig {
    config(cluster, name, protocol).fetch_max_wait(secs(5))
}

async fn caught_up(cluster: &Cluster, config: ConsumerConfig) -> Consumer {
    let mut consumer = member(config).await;
    read(&mut consumer, 10 * cluster.partitions(TOPIC).len()).await;
    consumer.commit().await.unwrap();
    consumer
}

/// Kills `consumer` after more than the retention, and checks where its successor starts.
async fn assert_outlived(cluster: &Cluster, mut consumer: Consumer, protocol: Protocol) {
    idle(&mut consumer, RETENTION + 20).await;
    drop(consumer);
    append(cluster, 5);
    sleep(secs(60)).await;
    assert_eq!((cluster.group(GROUP).members(), committed(cluster)), (vec![], Some(10)));
    let mut successor = member(config_without_policy(cluster, "b", protocol)).await;
    assert_eq!(read(&mut successor, 5).await, each(1, 10..15));
}

async fn quiet_partitions_commit_outlives_its_member(protocol: Protocol) {
    let cluster = forgetful(Cluster::builder(), 1);
    let consumer = caught_up(&cluster, calm(&cluster, "a", protocol)).await;
    assert_outlived(&cluster, consumer, protocol).await;
}

async fn paused_partitions_commit_outlives_its_member_where_commits_name_topics(
    protocol: Protocol,
) {
    let cluster = forgetful(Cluster::builder().max_version(ApiKey::OffsetCommit, 9), 1);
    let consumer = caught_up(&cluster, calm(&cluster, "a", protocol)).await;
    consumer.pause([partition(0)]).unwrap();
    assert_outlived(&cluster, consumer, protocol).await;
}

async fn inherited_commit_outlives_a_member_that_read_nothing(protocol: Protocol) {
    let cluster = forgetful(Cluster::builder(), 1);
    cluster.group(GROUP).set_committed(TOPIC, 0, 10);
    assert_outlived(&cluster, member(calm(&cluster, "a", protocol)).await, protocol).await;
}

/// Its group has no members, so the offset expires even while the consumer lives.
#[tokio::test(start_paused = true)]
async fn commit_of_a_quiet_partition_that_is_assigned_by_hand_does_not_expire() {
    limited(async {
        let cluster = forgetful(Cluster::builder(), 1);
        let mut consumer = reader(calm(&cluster, "a", Protocol::Eager), 1).await;
        read(&mut consumer, 10).await;
        assert_outlived(&cluster, consumer, Protocol::Eager).await;
    })
    .await;
}

async fn unchanged_offset_is_written_on_close_and_on_unsubscribe(protocol: Protocol) {
    let cluster = cluster(1, 10);
    let stored = || Vec::from_iter(cluster.group(GROUP).commits().iter().map(|it| it.offset));
    let mut consumer = caught_up(&cluster, calm(&cluster, "a", protocol)).await;
    idle(&mut consumer, 10).await;
    consumer.unsubscribe().await.unwrap();
    assert_eq!(stored(), [10, 10]);

    consumer.subscribe([TOPIC]).unwrap();
    idle(&mut consumer, 10).await;
    let before = stored().len();
    consumer.close().await.unwrap();
    assert_eq!(stored()[before..], [10]);
}

async fn writing_again_is_rare_and_takes_one_request(protocol: Protocol) {
    let cluster = cluster(6, 10);
    let mut consumer = caught_up(&cluster, calm(&cluster, "a", protocol)).await;
    idle(&mut consumer, 300).await;
    let again = cluster.request_count::<OffsetCommitRequest>() - 1;
    assert!((1..=10).contains(&again), "{again} commits in five minutes");
    assert_eq!(cluster.group(GROUP).commits().len(), 6 * (1 + again));
}

async fn writing_again_keeps_the_applications_metadata(protocol: Protocol) {
    let cluster = cluster(1, 10);
    let mut a = caught_up(&cluster, calm(&cluster, "a", protocol)).await;
    let offset = CommitOffset::new(10).with_metadata("snapshot 7");
    a.commit_offsets([(partition(0), offset)]).await.unwrap();
    idle(&mut a, 100).await;
    a.close().await.unwrap();

    let mut b = member(calm(&cluster, "b", protocol)).await;
    idle(&mut b, 100).await;
    b.close().await.unwrap();
    let last = last_commit(&cluster);
    assert_eq!((last.offset, &*last.metadata, &*last.client_id), (10, "snapshot 7", "b"));
}

async fn writing_again_keeps_finished_offsets_and_passes_no_unfinished_one(protocol: Protocol) {
    let cluster = cluster(1, 10);
    let mut consumer = member(calm(&cluster, "a", protocol).fault_report_interval(secs(900))).await;
    let mut acks = track(&mut consumer, 10).await;
    finish_except(&mut acks, &[3, 6]);
    idle_tracked(&mut consumer, secs(100)).await;
    consumer.close_without_commit().await.unwrap();
    let commits = cluster.group(GROUP).commits();
    assert!(commits.len() > 1 && commits.iter().all(|it| it.offset == 3), "{commits:?}");
    assert_eq!(replayed(&cluster).await, [3, 6]);
}

async fn writing_again_does_not_stop_a_processor_whose_pattern_loses_a_topic(protocol: Protocol) {
    let cluster = cluster(1, 10);
    cluster.create_topic("orders-eu", 1);
    let consumer = Consumer::connect(calm(&cluster, "a", protocol)).await.unwrap();
    consumer.subscribe_pattern("orders.*").unwrap();
    let handle = consumer.handle();
    let shutdown = async {
        sleep(secs(10)).await;
        // No fetch tells of the deletion, so a commit is the first to meet it.
        handle.pause(handle.assignment()).unwrap();
        sleep(secs(10)).await;
        cluster.delete_topic("orders-eu");
        sleep(secs(150)).await;
    };
    Processor::new(|_, _| async { Ok(()) }).run(consumer, shutdown).await.unwrap();
}

async fn nothing_is_written_again_with_auto_commit_off(protocol: Protocol) {
    let cluster = cluster(1, 10);
    let config = calm(&cluster, "a", protocol).enable_auto_commit(false);
    let mut consumer = caught_up(&cluster, config).await;
    idle(&mut consumer, 300).await;
    consumer.close().await.unwrap();
    assert_eq!(cluster.group(GROUP).commits().len(), 1);
}
