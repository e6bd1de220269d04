//! Lost replies, moving leaders, refusals and outages.

use ottla_producer::{Acks, Delivery, Error, ErrorCode, Message, Producer};
use ottla_testkit::{
    Cluster, Release,
    protocol::messages::{InitProducerIdRequest, MetadataRequest, ProduceRequest},
};
use tokio::time::{Instant, sleep};

use crate::support::*;

tests! {
    health_follows_an_outage_and_a_close,
    each_record_is_written_once_whatever_befalls_a_request_among_five,
    a_new_leader_is_followed_at_its_predecessors_word,
    a_large_batch_is_split_and_only_a_large_record_fails,
    a_refused_batch_leaves_those_behind_it_in_order,
    an_outage_expires_records_as_not_written_and_a_lost_answer_as_unknown,
    a_producer_that_brokers_forgot_carries_on,
    retries_can_be_limited,
    a_new_leader_is_found_without_acks,
    a_refused_producer_id_fails_connect_with_advice,
}

/// A producer whose every record is a batch, and whose first, 0, is written.
async fn pipelining(cluster: &Cluster) -> Producer {
    let producer = connect(config(cluster).batch_size(0).linger(ms(0))).await;
    offsets(send(&producer, 0, 0..1).await).await;
    cluster.all_links().set_round_trip(ms(10));
    producer
}

async fn each_record_is_written_once_whatever_befalls_a_request_among_five() {
    for (fault, nth) in (0..7).flat_map(|fault| [(fault, 1), (fault, 3)]) {
        let cluster = cluster(1);
        let producer = pipelining(&cluster).await;
        let mut seen = 0;
        let rule = cluster.on::<ProduceRequest>().matching(move |_| {
            seen += 1;
            seen == nth
        });
        let hook = match fault {
            0 => rule.lose_reply(),
            1 => rule.disconnect(),
            2 => rule.never_answer(),
            3 => rule.cut_reply(9),
            4 => rule.fail(ErrorCode::NOT_ENOUGH_REPLICAS),
            5 => rule.rewrite(|_, reply| reply.responses.clear()),
            _ => rule.rewrite(|_, reply| {
                reply.responses[0].partition_responses[0].error_code = ErrorCode::REQUEST_TIMED_OUT;
            }),
        };
        assert_eq!(offsets(send(&producer, 0, 1..20).await).await, up_to(20)[1..], "fault {fault}");
        assert_eq!((numbers(&cluster, 0), hook.count()), (up_to(20), 1));
    }
}

async fn a_new_leader_is_followed_at_its_predecessors_word() {
    for (release, hints) in [(Release::V2_8, false), (Release::V4_4, true)] {
        let cluster = Cluster::builder().brokers(3).release(release).start();
        cluster.create_topic(TOPIC, 1);
        let (producer, partition) = (pipelining(&cluster).await, cluster.partition(TOPIC, 0));
        let _metadata = hints.then(|| cluster.on::<MetadataRequest>().always().hold());
        let deliveries = send(&producer, 0, 1..100).await;
        for leader in partition.replicas().into_iter().rev() {
            sleep(ms(35)).await;
            partition.move_leader(leader);
        }
        let start = Instant::now();
        assert_eq!(offsets(deliveries).await, up_to(100)[1..]);
        assert!(start.elapsed() < ms(2000) && producer.stats().retries > 0);
        assert_eq!(numbers(&cluster, 0), up_to(100));
    }
}

async fn a_large_batch_is_split_and_only_a_large_record_fails() {
    let cluster = Cluster::builder().max_batch_bytes(2000).start();
    cluster.create_topic(TOPIC, 1);
    let producer = connect(config(&cluster)).await;
    let mut deliveries = send(&producer, 0, 0..500).await;
    let large = producer.send(Message::to(TOPIC).value(vec![0; 3000])).await.unwrap();
    deliveries.extend(send(&producer, 0, 500..1000).await);

    assert_eq!(offsets(deliveries).await, up_to(1000));
    assert!(matches!(
        large.await,
        Err(Error::Partition { code: ErrorCode::MESSAGE_TOO_LARGE, .. })
    ));
    let before = producer.stats();
    offsets(send(&producer, 0, 1000..2000).await).await;
    let batches = producer.stats().batches - before.batches;
    assert!(batches <= 12, "later batches are made to fit, but there were {batches}");
    assert_eq!((numbers(&cluster, 0), producer.stats().buffered_bytes), (up_to(2000), 0));
}

async fn a_refused_batch_leaves_those_behind_it_in_order() {
    let cluster = cluster(1);
    let producer = pipelining(&cluster).await;
    cluster.on::<ProduceRequest>().fail(ErrorCode::POLICY_VIOLATION);
    let mut deliveries = send(&producer, 0, 1..9).await;
    assert!(!deliveries.remove(0).await.unwrap_err().is_in_doubt());
    assert_eq!(offsets(deliveries).await, up_to(8)[1..]);
    assert_eq!(numbers(&cluster, 0), [0, 2, 3, 4, 5, 6, 7, 8]);
}

async fn an_outage_expires_records_as_not_written_and_a_lost_answer_as_unknown() {
    let cluster = cluster(1);
    let producer = connect(config(&cluster).delivery_timeout(ms(10_000))).await;
    let expiry = async |mut deliveries: Vec<Delivery>| {
        let (start, error) = (Instant::now(), deliveries.remove(0).await.unwrap_err());
        assert!((10_000..10_200).contains(&start.elapsed().as_millis()));
        error
    };
    cluster.all_links().refuse();
    let error = expiry(send(&producer, 0, 7..8).await).await;
    assert!(!error.is_in_doubt() && error.to_string().contains("cannot reach broker"), "{error}");

    cluster.all_links().restore();
    let hold = cluster.on::<ProduceRequest>().hold_reply();
    let error = expiry(send(&producer, 0, 0..1).await).await;
    assert!(error.is_in_doubt() && !error.is_fatal(), "{error}");
    hold.release();
    offsets(send(&producer, 0, 1..2).await).await;
    assert_eq!(numbers(&cluster, 0), up_to(2));
    assert!(producer.stats().active_faults.is_empty());
}

async fn a_producer_that_brokers_forgot_carries_on() {
    for release in [Release::V2_1, Release::V4_4] {
        let cluster = Cluster::builder().release(release).start();
        cluster.create_topic(TOPIC, 1);
        let producer = pipelining(&cluster).await;
        cluster.partition(TOPIC, 0).forget_producers();
        offsets(send(&producer, 0, 1..9).await).await;
        assert_eq!(numbers(&cluster, 0), up_to(9));
    }
}

async fn a_new_leader_is_found_without_acks() {
    let cluster = cluster(1);
    let (producer, partition) =
        (connect(config(&cluster).acks(Acks::None)).await, cluster.partition(TOPIC, 0));
    for number in 0..20 {
        write(&producer, numbered(0, number)).await.unwrap();
        sleep(ms(500)).await;
        partition.move_leader(partition.replicas()[usize::from(number > 5)]);
    }
    assert!(numbers(&cluster, 0).ends_with(&up_to(20)[10..]));
}

async fn retries_can_be_limited() {
    let cluster = cluster(1);
    let producer = connect(config(&cluster).retries(2)).await;
    let hook = cluster.on::<ProduceRequest>().always().fail(ErrorCode::NOT_ENOUGH_REPLICAS);
    let error = write(&producer, numbered(0, 0)).await.unwrap_err();
    assert!(matches!(error, Error::Partition { code: ErrorCode::NOT_ENOUGH_REPLICAS, .. }));
    assert_eq!(hook.count(), 3);
}

async fn a_refused_producer_id_fails_connect_with_advice() {
    let cluster = cluster(1);
    cluster.on::<InitProducerIdRequest>().times(3).fail(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
    Producer::connect(config(&cluster)).await.unwrap();
    cluster.on::<InitProducerIdRequest>().always().fail(ErrorCode::CLUSTER_AUTHORIZATION_FAILED);
    let error = Producer::connect(config(&cluster)).await.unwrap_err();
    assert!(error.to_string().contains("turn `enable.idempotence` off"), "{error}");
}

async fn health_follows_an_outage_and_a_close() {
    let cluster = cluster(1);
    let producer = connect(config(&cluster).fault_report_interval(ms(5000))).await;
    let state = || (producer.health().is_live(), producer.health().is_ready());
    cluster.all_links().refuse();
    let deliveries = send(&producer, 0, 0..1).await;
    assert_eq!(state(), (true, true));
    sleep(ms(6000)).await;
    assert_eq!(state(), (true, false));
    assert!(producer.health().to_string().contains("cannot reach broker"), "{}", producer.health());

    cluster.all_links().restore();
    offsets(deliveries).await;
    assert_eq!(producer.health().to_string(), "ok");
    producer.close().await.unwrap();
    assert_eq!(state(), (false, false));
}
