//! Acks, their confirmations, the renewal of locks, and closing.

use ottla_consumer::{AckFailure, ErrorCode};
use ottla_testkit::{
    ShareDeliveryState::*,
    protocol::{
        ApiKey,
        messages::{ShareAcknowledgeRequest, ShareGroupHeartbeatRequest},
    },
};
use tokio::time::{Instant, sleep};

use super::*;

tests! {
    only_an_accept_accepts_and_a_released_or_dropped_record_comes_again,
    acks_need_no_runtime_and_go_out_without_a_further_poll,
    an_ack_is_not_held_long_behind_a_fetch_that_waits,
    markers_and_compacted_offsets_are_acked_as_gaps,
    a_lock_is_renewed_until_the_limit_and_a_later_ack_is_reported,
    a_group_that_forbids_renewal_is_reported_and_a_timely_ack_still_counts,
    a_broker_that_cannot_renew_is_reported,
    a_refused_ack_is_reported_with_its_record_and_spares_the_others,
    an_ack_that_timed_out_at_the_broker_is_sent_again,
    closing_waits_for_acks_and_then_closes_its_sessions_and_leaves,
    closing_releases_what_is_not_acked_in_time,
    closing_reports_an_accept_that_comes_while_it_leaves_the_group,
    dropping_the_consumer_fails_the_acks_that_it_had_not_sent,
}

async fn only_an_accept_accepts_and_a_released_or_dropped_record_comes_again() {
    let cluster = queue(1, 4);
    let mut consumer = member(config(&cluster, "a")).await;
    let [accepted, rejected, released, dropped] = take(&mut consumer).await;
    drop(dropped);
    released.release();
    rejected.reject();
    accepted.accept().await.unwrap();
    assert_eq!(fates(&cluster), [(0, Accepted), (1, Rejected), (2, Released), (3, Released)]);

    let again = take::<2>(&mut consumer).await.map(|ack| (ack.offset(), ack.delivery_count()));
    assert_eq!(again, [(2, 2), (3, 2)]);
}

async fn acks_need_no_runtime_and_go_out_without_a_further_poll() {
    let cluster = queue(1, 1);
    let mut consumer = member(config(&cluster, "a")).await;
    let [ack] = take(&mut consumer).await;
    std::thread::spawn(move || ack.accept()).join().unwrap();
    sleep(SECOND / 50).await;
    assert_eq!(fates(&cluster), [(0, Accepted)]);
}

async fn an_ack_is_not_held_long_behind_a_fetch_that_waits() {
    let cluster = queue(1, 1);
    let mut consumer = member(config(&cluster, "a").fetch_max_wait(20 * SECOND)).await;
    let [ack] = take(&mut consumer).await;
    idle(&mut consumer, SECOND).await;
    let start = Instant::now();
    ack.accept().await.unwrap();
    assert!(start.elapsed() < SECOND / 5, "{:?}", start.elapsed());
}

async fn markers_and_compacted_offsets_are_acked_as_gaps() {
    let cluster = queue(1, 4);
    let partition = cluster.partition(TOPIC, 0);
    partition.remove_records([1, 2]);
    let producer = cluster.transactional_producer();
    producer.append(&partition, ["in a transaction"]);
    producer.commit();

    let mut consumer = member(config(&cluster, "a")).await;
    let offsets = take::<3>(&mut consumer).await.map(|ack| (ack.offset(), ack.accept()).0);
    assert_eq!(offsets, [0, 3, 4]);
    idle(&mut consumer, SECOND).await;
    assert_eq!(cluster.share_group(GROUP).start_offset(TOPIC, 0), Some(6));
    assert_eq!(count(&cluster, Gap), 3);
}

async fn a_lock_is_renewed_until_the_limit_and_a_later_ack_is_reported() {
    let cluster = queue(1, 2);
    let mut consumer = member(config(&cluster, "a").max_poll_interval(3600 * SECOND)).await;
    let [timely, late] = take(&mut consumer).await;
    sleep(299 * SECOND).await;
    timely.accept().await.unwrap();
    assert!(!late.is_lost());

    sleep(2 * LOCK).await;
    assert!(late.is_lost());
    let error = next_error(&mut consumer).await;
    assert!(matches!(error, Error::LockNotRenewed { offset: 1, .. }), "{error}");
    assert!(error.to_string().contains("lock.renewal.max.ms"), "{error}");
    let confirmation = late.accept().await.unwrap_err();
    for error in [confirmation, consumer.flush().await.unwrap_err()] {
        assert_eq!(error.to_string(), "the ack of orders-0 offset 1 failed: the lock had run out");
    }
    assert_eq!(fates(&cluster), [(0, Accepted), (1, Expired)]);
}

async fn a_group_that_forbids_renewal_is_reported_and_a_timely_ack_still_counts() {
    let cluster = queue(1, 1);
    cluster.share_group(GROUP).set_config("share.renew.acknowledge.enable", false);
    let mut consumer = member(config(&cluster, "a")).await;
    let [ack] = take(&mut consumer).await;
    let error = next_error(&mut consumer).await;
    assert!(error.to_string().contains("share.renew.acknowledge.enable"), "{error}");
    ack.accept().await.unwrap();
    assert_eq!(fates(&cluster), [(0, Accepted)]);
}

async fn a_broker_that_cannot_renew_is_reported() {
    let builder = Cluster::builder().max_version(ApiKey::ShareFetch, 1);
    let cluster = from_the_start(builder.max_version(ApiKey::ShareAcknowledge, 1).start());
    cluster.create_topic(TOPIC, 1);
    append(&cluster, 1);
    let mut consumer = member(config(&cluster, "a")).await;
    let [ack] = take(&mut consumer).await;
    let error = next_error(&mut consumer).await;
    assert!(error.to_string().contains("Kafka 4.2"), "{error}");
    ack.accept().await.unwrap();
}

async fn a_refused_ack_is_reported_with_its_record_and_spares_the_others() {
    let cluster = queue(1, 2);
    let (mut a, mut b) = (member(config(&cluster, "a")).await, member(config(&cluster, "b")).await);
    let [stale] = take(&mut a).await;
    cluster.share_group(GROUP).expire_locks();
    let [_taken_over] = take(&mut b).await;
    let [fresh] = take(&mut a).await;
    stale.accept();
    fresh.accept().await.unwrap();
    let Error::AckFailed { offsets, failure, .. } = next_error(&mut a).await else { panic!() };
    assert_eq!(offsets, [0]);
    assert!(matches!(failure, AckFailure::Refused(ErrorCode::INVALID_RECORD_STATE)));
    assert_eq!(fates(&cluster), [(0, Expired), (0, Acquired), (1, Accepted)]);
}

async fn an_ack_that_timed_out_at_the_broker_is_sent_again() {
    let cluster = queue(1, 1);
    let mut consumer = member(config(&cluster, "a")).await;
    let hook = cluster.on::<ShareAcknowledgeRequest>().times(2).fail(ErrorCode::REQUEST_TIMED_OUT);
    let [ack] = take(&mut consumer).await;
    ack.accept();
    consumer.flush().await.unwrap();
    assert_eq!((hook.count(), fates(&cluster)), (2, vec![(0, Accepted)]));
}

async fn closing_waits_for_acks_and_then_closes_its_sessions_and_leaves() {
    let cluster = queue(3, 1);
    let mut consumer = member(config(&cluster, "a")).await;
    let (acks, start) = (take::<3>(&mut consumer).await, Instant::now());
    tokio::spawn(async {
        sleep(20 * SECOND).await;
        acks.map(ShareAck::accept)
    });
    consumer.close().await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 20);
    assert_eq!(fates(&cluster), [(0, Accepted); 3]);
    let requests = cluster.requests::<ShareAcknowledgeRequest>();
    assert_eq!(requests.iter().filter(|it| it.share_session_epoch == -1).count(), 3);
    assert_eq!(cluster.group(GROUP).members().len(), 0);
}

async fn closing_releases_what_is_not_acked_in_time() {
    let cluster = queue(1, 1);
    let mut consumer = member(config(&cluster, "a").drain_timeout(SECOND)).await;
    let [ack] = take(&mut consumer).await;
    consumer.close().await.unwrap();
    assert_eq!(fates(&cluster), [(0, SessionClosed)]);
    assert!(ack.is_lost() && ack.accept().await.is_err());
}

async fn closing_reports_an_accept_that_comes_while_it_leaves_the_group() {
    let cluster = queue(1, 1);
    let mut consumer = member(config(&cluster, "a").drain_timeout(SECOND)).await;
    let [ack] = take(&mut consumer).await;
    let leaves = cluster.on::<ShareGroupHeartbeatRequest>().matching(|it| it.member_epoch == -1);
    let (mut leave, closing) = (leaves.hold_reply(), tokio::spawn(consumer.close()));
    leave.arrived().await;
    ack.accept();
    leave.release();
    let error = closing.await.unwrap().unwrap_err();
    assert!(matches!(error, Error::AckFailed { failure: AckFailure::SessionClosed, .. }));
}

async fn dropping_the_consumer_fails_the_acks_that_it_had_not_sent() {
    let cluster = queue(1, 1);
    let mut consumer = member(config(&cluster, "a")).await;
    let [ack] = take(&mut consumer).await;
    let confirmation = ack.accept();
    drop(consumer);
    let error = confirmation.await.unwrap_err();
    assert!(matches!(error, Error::AckFailed { failure: AckFailure::SessionClosed, .. }));
    cluster.wait_until(|| fates(&cluster) == [(0, SessionClosed)]).await;
}
