//! The end of a partition, and reading up to given offsets.

use ottla_consumer::{Consumer, Error};
use ottla_testkit::Cluster;

use crate::support::{acks::*, *};

under_each_protocol!(
    member_reads_its_whole_assignment_to_the_end,
    newcomer_waits_for_partitions_that_a_dead_member_still_holds,
);

/// Partition 0 ends in a marker at 2, partition 1 in an aborted transaction up to 4, and 2 is empty.
fn awkward_ends() -> Cluster {
    let cluster = cluster(3, 0);
    let producer = cluster.transactional_producer();
    producer.append(&cluster.partition(TOPIC, 0), ["a", "b"]);
    producer.commit();
    cluster.partition(TOPIC, 1).append(["c"]);
    producer.append(&cluster.partition(TOPIC, 1), ["d", "e"]);
    producer.abort();
    cluster
}

async fn read_to_the_end(consumer: &mut Consumer) -> Seen {
    let mut seen = Seen::new();
    while let Some(records) = limited(consumer.poll_until_end()).await.unwrap() {
        records.iter().for_each(|it| seen.entry(it.partition()).or_default().push(it.offset()));
    }
    seen
}

/// Each record's offset, and each end as its negated offset less one, by partition.
async fn events(consumer: &mut Consumer, count: usize) -> Seen {
    let mut seen = Seen::new();
    for _ in 0..count {
        let (number, event) = match limited(consumer.recv()).await {
            Ok(record) => (record.partition(), record.offset()),
            Err(Error::PartitionEnd { partition, offset, .. }) => {
                (partition.partition(), -offset - 1)
            }
            Err(error) => panic!("{error}"),
        };
        seen.entry(number).or_default().push(event);
    }
    idle(consumer, 2).await;
    seen
}

#[tokio::test(start_paused = true)]
async fn each_end_is_told_once_after_its_records_and_again_after_more_or_a_seek() {
    let cluster = awkward_ends();
    let mut consumer = reader(config_with(&cluster, &[("enable.partition.eof", "true")]), 3).await;
    let expected = [(0, vec![0, 1, -4]), (1, vec![0, -5]), (2, vec![-1])];
    assert_eq!(events(&mut consumer, 6).await, expected.into());

    cluster.partition(TOPIC, 2).append(["f"]);
    assert_eq!(events(&mut consumer, 2).await, [(2, vec![0, -2])].into());
    consumer.seek(&partition(0), 3).unwrap();
    assert_eq!(events(&mut consumer, 1).await, [(0, vec![-4])].into());
}

#[tokio::test(start_paused = true)]
async fn reading_to_the_end_passes_markers_aborted_tails_and_empty_partitions() {
    let cluster = awkward_ends();
    let mut consumer = reader(config_with(&cluster, &[]), 3).await;
    assert_eq!(read_to_the_end(&mut consumer).await, [(0, vec![0, 1]), (1, vec![0])].into());
    assert_eq!(consumer.stats().lag(), Some(0));

    cluster.partition(TOPIC, 2).append(["f"]);
    assert_eq!(limited(read(&mut consumer, 1)).await, [(2, vec![0])].into());
    idle(&mut consumer, 2).await;
    assert_eq!(read_to_the_end(&mut consumer).await, Seen::new());
}

async fn newcomer_waits_for_partitions_that_a_dead_member_still_holds(protocol: Protocol) {
    let cluster = cluster(1, 20);
    let mut dead = member(config(&cluster, "a", protocol).enable_auto_commit(false)).await;
    read(&mut dead, 20).await;
    cluster.link("a").refuse();
    let mut newcomer = member(config(&cluster, "b", protocol)).await;
    assert_eq!(read_to_the_end(&mut newcomer).await, each(1, 0..20));
}

async fn member_reads_its_whole_assignment_to_the_end(protocol: Protocol) {
    let cluster = cluster(3, 20);
    let mut consumer = member(config(&cluster, "a", protocol).max_poll_records(7)).await;
    assert_eq!(read_to_the_end(&mut consumer).await, each(3, 0..20));
    consumer.close().await.unwrap();
    assert_eq!(committed(&cluster), Some(20));
}

#[tokio::test(start_paused = true)]
async fn nothing_at_or_past_a_stop_is_delivered_or_committed_until_that_is_moved() {
    let cluster = cluster(3, 10);
    let mut consumer = reader(config_with(&cluster, &[]), 3).await;
    consumer.stop_at([(partition(0), 4), (partition(1), 0), (partition(2), 10)]).unwrap();
    append(&cluster, 10);
    assert_eq!(
        read_to_the_end(&mut consumer).await,
        [(0, (0..4).collect()), (2, (0..10).collect())].into()
    );
    idle(&mut consumer, 6).await;
    assert_eq!(committed(&cluster), Some(4));

    consumer.stop_at([(partition(0), 6)]).unwrap();
    assert_eq!(read_to_the_end(&mut consumer).await, [(0, vec![4, 5])].into());
    assert!(matches!(consumer.stop_at([(partition(7), 1)]), Err(Error::NotAssigned { .. })));
}

#[tokio::test(start_paused = true)]
async fn stop_among_hidden_records_is_reached() {
    let cluster = awkward_ends();
    let mut consumer = reader(config_with(&cluster, &[]), 3).await;
    consumer.stop_at([(partition(0), 3), (partition(1), 2), (partition(2), 0)]).unwrap();
    assert_eq!(read_to_the_end(&mut consumer).await, [(0, vec![0, 1]), (1, vec![0])].into());
    assert_eq!(consumer.position(&partition(1)).await.unwrap(), 2);
}
