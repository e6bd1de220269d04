//! Unclean elections after which the leader's log has epochs of other lengths than were read.

use ottla_consumer::{CommitOffset, Consumer, Error};
use ottla_testkit::{Cluster, protocol::messages::OffsetForLeaderEpochRequest};

use crate::support::*;

/// Has read offsets 0 to 4 in epoch 0, and 5 to 9 in epoch 2.
async fn reader_of_two_epochs(policy: &str) -> (Cluster, Consumer) {
    let cluster = cluster(1, 5);
    (1..=2).for_each(|broker| cluster.partition(TOPIC, 0).move_leader(broker));
    append(&cluster, 5);
    let mut consumer = reader(config_with(&cluster, &[("auto.offset.reset", policy)]), 1).await;
    consumer.seek(&partition(0), 0).unwrap();
    read(&mut consumer, 10).await;
    (cluster, consumer)
}

/// Elects a leader of 15 records whose epochs end as listed.
fn elect(cluster: &Cluster, ends: &'static [(i32, i64)]) {
    cluster.on::<OffsetForLeaderEpochRequest>().always().rewrite(|request, reply| {
        let asked = request.topics[0].partitions[0].leader_epoch;
        let found = &mut reply.topics[0].partitions[0];
        (found.leader_epoch, found.end_offset) = *ends.iter().rfind(|it| it.0 <= asked).unwrap();
    });
    cluster.partition(TOPIC, 0).move_leader(0);
    append(cluster, 5);
}

#[tokio::test(start_paused = true)]
async fn reading_resumes_where_the_last_common_epoch_ends_first() {
    limited(async {
        let cases: [(&[_], _); 5] = [
            (&[(0, 12)], 5),
            (&[(0, 7)], 5),
            (&[(0, 3)], 3),
            (&[(0, 2), (1, 12)], 2),
            (&[(0, 5), (2, 12)], 10),
        ];
        for (ends, resumes) in cases {
            let (cluster, mut consumer) = reader_of_two_epochs("latest").await;
            elect(&cluster, ends);
            let seen = read(&mut consumer, 1).await;
            assert_eq!(seen[&0][0], resumes, "{ends:?}");
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn longer_log_that_lacks_the_epoch_read_is_a_truncation_without_a_policy() {
    limited(async {
        let (cluster, mut consumer) = reader_of_two_epochs("none").await;
        elect(&cluster, &[(0, 12)]);
        let error = consumer.poll().await.unwrap_err();
        assert!(matches!(error, Error::LogTruncated { offset: 10, end_offset: 5, .. }), "{error}");
    })
    .await;
}

/// Other clients can commit the leader's epoch, in which nothing need ever be written.
#[tokio::test(start_paused = true)]
async fn commit_that_names_an_empty_epoch_is_no_truncation() {
    limited(async {
        let cluster = cluster(1, 5);
        (1..=2).for_each(|broker| cluster.partition(TOPIC, 0).move_leader(broker));
        append(&cluster, 1);
        let mut consumer = reader(config_with(&cluster, &[("auto.offset.reset", "none")]), 0).await;
        let commit = CommitOffset::new(5).with_leader_epoch(1);
        consumer.commit_offsets([(partition(0), commit)]).await.unwrap();
        consumer.assign([partition(0)]).unwrap();
        assert_eq!(read(&mut consumer, 1).await, each(1, 5..6));
    })
    .await;
}
