//! Which partition a record goes to, and topics that are missing, denied or changing.

use ottla_producer::{Error, ErrorCode, Message, Partitioner, Producer};
use ottla_testkit::protocol::messages::MetadataRequest;
use tokio::time::{Instant, sleep};

use crate::support::*;

tests! {
    keys_follow_the_partitioner_before_and_after_the_metadata_is_known,
    a_partitioner_of_the_applications_keeps_the_order_and_its_mistakes_to_itself,
    records_without_a_key_take_turns_and_avoid_a_dead_broker,
    a_missing_or_denied_topic_fails_with_its_cause_and_leaves_the_others_alone,
    a_topic_or_partition_that_appears_in_time_is_written_to,
    new_partitions_are_found_without_being_named,
    a_deleted_topic_fails_and_its_successor_is_written_to,
    an_idle_topic_leaves_the_metadata_and_keeps_its_sequence,
}

async fn keys_follow_the_partitioner_before_and_after_the_metadata_is_known() {
    let cluster = cluster(7);
    for (partitioner, expected) in [(Partitioner::default(), 3), (Partitioner::ConsistentRandom, 6)]
    {
        let producer = Producer::connect(config(&cluster).partitioner(partitioner)).await.unwrap();
        for _ in 0..2 {
            let written = write(&producer, Message::to(TOPIC).key("kafka")).await.unwrap();
            assert_eq!(written.partition(), expected);
        }
    }
}

async fn a_partitioner_of_the_applications_keeps_the_order_and_its_mistakes_to_itself() {
    let cluster = cluster(3);
    let config = config(&cluster).partition_with(|_, key, count| match key {
        Some(b"beyond") => Some(count),
        Some(b"panic") => panic!("no tenant"),
        _ => Some(count - 1),
    });
    let producer = Producer::connect(config).await.unwrap();
    for round in 0..2 {
        let mistakes =
            ["beyond", "panic"].map(|key| producer.try_send(Message::to(TOPIC).key(key)));
        for number in round * 10..(round + 1) * 10 {
            let partition = (number % 2 == 1).then_some(2);
            producer.try_send(numbered(0, number).partition(partition)).unwrap();
        }
        for (mistake, words) in mistakes.into_iter().zip(["chose partition 3", "no tenant"]) {
            let error = async { mistake?.await }.await.unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
        producer.flush().await.unwrap();
    }
    assert_eq!(numbers(&cluster, 2), up_to(20));
}

async fn records_without_a_key_take_turns_and_avoid_a_dead_broker() {
    let cluster = cluster(3);
    let producer = connect(config(&cluster).delivery_timeout(ms(600_000))).await;
    let counts = || [0, 1, 2].map(|number| cluster.partition(TOPIC, number).end_offset());
    let trickle = async || {
        for _ in 0..30 {
            producer.send(Message::to(TOPIC)).await.unwrap();
            sleep(ms(50)).await;
        }
    };
    trickle().await;
    assert_eq!(counts(), [10; 3]);

    cluster.all_links().to_broker(cluster.partition(TOPIC, 0).leader().unwrap()).refuse();
    trickle().await;
    assert!(counts()[0] == 10 && (1..=5).contains(&producer.stats().pending_records));
}

async fn a_missing_or_denied_topic_fails_with_its_cause_and_leaves_the_others_alone() {
    let cluster = cluster(1);
    cluster.create_topic("secret", 1);
    cluster.deny_topic("secret");
    let producer =
        Producer::connect(config(&cluster).allow_auto_create_topics(false)).await.unwrap();
    let start = Instant::now();
    let [missing, denied, beyond, good] =
        [Message::to("ordres"), Message::to("secret"), numbered(1, 0), numbered(0, 0)]
            .map(|message| producer.try_send(message).unwrap());
    good.await.unwrap();
    let denied = denied.await.unwrap_err();
    assert!(matches!(denied, Error::Topic { code: ErrorCode::TOPIC_AUTHORIZATION_FAILED, .. }));
    assert!(start.elapsed() < ms(100));

    assert!(matches!(missing.await, Err(Error::UnknownTopic { topic, .. }) if topic == "ordres"));
    assert!(matches!(beyond.await, Err(Error::UnknownPartition { count: 1, .. })));
    assert!((5..7).contains(&start.elapsed().as_secs()));
    assert!(matches!(producer.partition_count("ordres").await, Err(Error::UnknownTopic { .. })));
    assert!(matches!(producer.partition_count("secret").await, Err(Error::Topic { .. })));

    sleep(ms(10_000)).await;
    let asked = cluster.request_count::<MetadataRequest>();
    sleep(ms(60_000)).await;
    assert_eq!(cluster.request_count::<MetadataRequest>(), asked);
    cluster.allow_topic("secret");
    write(&producer, Message::to("secret")).await.unwrap();
    producer.close().await.unwrap();
}

async fn a_topic_or_partition_that_appears_in_time_is_written_to() {
    let cluster = cluster(1);
    let producer = connect(config(&cluster).allow_auto_create_topics(false)).await;
    let (early, beyond) =
        (producer.try_send(Message::to("new")).unwrap(), send(&producer, 1, 0..3).await);
    sleep(ms(3000)).await;
    cluster.create_topic("new", 1);
    cluster.add_partitions(TOPIC, 2);
    assert_eq!((early.await.unwrap().offset(), offsets(beyond).await), (Some(0), up_to(3)));
}

async fn new_partitions_are_found_without_being_named() {
    let cluster = cluster(1);
    let producer = connect(config(&cluster).metadata_max_age(ms(10_000))).await;
    cluster.add_partitions(TOPIC, 7);
    let count = cluster.partitions(TOPIC).len() as i32;
    sleep(ms(11_000)).await;
    let written = write(&producer, Message::to(TOPIC).key("kafka")).await.unwrap();
    assert_eq!(Some(written.partition()), Partitioner::default().partition(Some(b"kafka"), count));
    assert_ne!(written.partition(), 0);
}

async fn a_deleted_topic_fails_and_its_successor_is_written_to() {
    let cluster = cluster(1);
    let producer = connect(config(&cluster).allow_auto_create_topics(false)).await;
    offsets(send(&producer, 0, 0..5).await).await;
    cluster.delete_topic(TOPIC);
    let error = write(&producer, numbered(0, 5)).await.unwrap_err();
    assert!(matches!(error, Error::UnknownTopic { .. }), "{error}");
    for recreate in [ottla_testkit::Cluster::create_topic, ottla_testkit::Cluster::recreate_topic] {
        recreate(&cluster, TOPIC, 1);
        assert_eq!(offsets(send(&producer, 0, 0..3).await).await, up_to(3));
        assert_eq!(numbers(&cluster, 0), up_to(3));
    }
}

async fn an_idle_topic_leaves_the_metadata_and_keeps_its_sequence() {
    let cluster = cluster(1);
    let producer = connect(config(&cluster)).await;
    offsets(send(&producer, 0, 0..1).await).await;
    sleep(ms(700_000)).await;
    assert_eq!(cluster.requests::<MetadataRequest>().pop().unwrap().topics, Some(Vec::new()));
    offsets(send(&producer, 0, 1..2).await).await;
    assert_eq!(numbers(&cluster, 0), up_to(2));
}
