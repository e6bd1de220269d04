use ottla_admin::{Error, ErrorCode as E, NewTopic, TopicPartition};
use ottla_testkit::Record;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn each_new_topic_has_its_own_result() {
    let cluster = cluster();
    let admin = connect(&cluster).await;
    let topics = [
        NewTopic::new("a").partitions(4).replication_factor(2),
        NewTopic::new("b").replication_factor(4),
        NewTopic::new("c").partitions(0),
        NewTopic::new("no spaces"),
        NewTopic::new("orders"),
    ];
    let mut created = admin.create_topics(topics).await;
    assert!(matches!(created.remove("no spaces"), Some(Err(Error::Usage { .. }))));
    let expected =
        [E::NONE, E::INVALID_REPLICATION_FACTOR, E::INVALID_PARTITIONS, E::TOPIC_ALREADY_EXISTS];
    assert_eq!(codes(created), expected);

    let listed = admin.list_topics().await.unwrap();
    assert_eq!(Vec::from_iter(listed.keys()), ["a", "orders"]);
    let partitions = &listed["a"].as_ref().unwrap().partitions;
    assert_eq!(partitions.len(), 4);
    for (found, real) in partitions.iter().zip(cluster.partitions("a")) {
        assert_eq!((found.leader, &found.replicas), (real.leader(), &real.replicas()));
        assert_eq!(found.isr.len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_grows_to_a_total_and_never_shrinks() {
    let cluster = cluster();
    let admin = connect(&cluster).await;
    let grown = admin.create_partitions([("missing", 5), ("orders", 5)]).await;
    assert_eq!(codes(grown), [E::UNKNOWN_TOPIC_OR_PARTITION, E::NONE]);
    assert_eq!(codes(admin.create_partitions([("orders", 3)]).await), [E::INVALID_PARTITIONS]);
    assert_eq!(cluster.partitions("orders").len(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_denied_or_missing_topic_does_not_save_the_others_from_deletion() {
    let cluster = cluster();
    cluster.create_topic("denied", 1);
    cluster.deny_topic("denied");
    let (admin, names) = (connect(&cluster).await, ["denied", "missing", "orders"]);
    let expected = [E::TOPIC_AUTHORIZATION_FAILED, E::UNKNOWN_TOPIC_OR_PARTITION, E::NONE];
    assert_eq!(codes(admin.describe_topics(names).await), expected);
    assert_eq!(codes(admin.delete_topics(names).await), expected);
    assert!(cluster.topic_id("orders").is_none() && cluster.topic_id("denied").is_some());
}

#[tokio::test(start_paused = true)]
async fn logs_are_asked_for_their_ends_and_for_times() {
    let cluster = cluster();
    cluster.partition("orders", 0).trim_to(3);
    cluster.transactional_producer().append(&cluster.partition("orders", 1), ["open"]);
    cluster.create_topic("timed", 1);
    cluster.partition("timed", 0).append([10, 20].map(|time| Record::new().with_timestamp(time)));
    let (admin, both) = (connect(&cluster).await, [orders(0), orders(1)]);
    assert_eq!(values(admin.beginning_offsets(&both).await), [3, 0]);
    assert_eq!(values(admin.end_offsets(&both).await), [10, 11]);
    for (time, expected) in [(-1, Some(0)), (11, Some(1)), (21, None)] {
        let found = admin.offsets_for_times([(TopicPartition::new("timed", 0), time)]).await;
        assert_eq!(values(found)[0].map(|found| found.offset()), expected, "{time}");
    }
    let error = admin.end_offsets([orders(2)]).await.remove(&orders(2)).unwrap().unwrap_err();
    assert_eq!(error.to_string(), "partition orders-2 does not exist: the topic has 2");
}
