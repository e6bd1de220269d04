//! Logs that are damaged, on the broker or on the way, and the seeks that get past that.

use std::time::Duration;

use ottla_consumer::{BatchErrorKind, Consumer, Error};
use ottla_testkit::protocol::{
    messages::{FetchRequest, FetchResponse},
    records::{BatchBuilder, Batches, NewRecord},
};
use tokio::time::{sleep, timeout};

use crate::support::{acks::*, *};

/// Sets one byte of the batch that starts at `offset`, if the response has that batch.
fn damage(response: &mut FetchResponse, offset: i64, index: usize, byte: u8) {
    for data in response.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
        let mut bytes = Vec::new();
        for batch in Batches::new(data.records.as_deref().unwrap_or_default()).flatten() {
            let start = bytes.len();
            bytes.extend(batch.as_bytes());
            if batch.base_offset() == offset {
                bytes[start + index] = byte;
            }
        }
        data.records = Some(bytes.into());
    }
}

#[tokio::test(start_paused = true)]
async fn bad_batch_stops_only_its_partition_until_a_seek() {
    limited(async {
        let cluster = cluster(2, 5);
        (0..2).for_each(|_| append(&cluster, 5));
        cluster.partition(TOPIC, 0).corrupt(7);
        let mut consumer = reader(config_with(&cluster, &[]), 2).await;
        let (mut seen, mut errors) = (Seen::new(), Vec::new());
        while let Ok(outcome) = timeout(Duration::from_secs(50), consumer.recv()).await {
            match outcome {
                Ok(record) => seen.entry(record.partition()).or_default().push(record.offset()),
                Err(error) => errors.push(error),
            }
        }
        assert_eq!(seen, Seen::from([(0, (0..5).collect()), (1, (0..15).collect())]));
        let [error @ Error::BadBatch { offset: 5, resume_offset: Some(10), .. }] = &errors[..]
        else {
            panic!("{errors:?}")
        };
        assert!(error.to_string().contains("orders-0") && !error.is_fatal(), "{error}");
        assert_eq!(cluster.group(GROUP).committed(TOPIC, 0), Some(5));

        let again = timeout(Duration::from_secs(15), consumer.poll()).await.unwrap();
        assert!(
            matches!(again, Err(Error::BadBatch { offset: 5, kind: BatchErrorKind::Checksum, .. })),
            "{again:?}"
        );
        consumer.seek(&partition(0), 10).unwrap();
        assert_eq!(read(&mut consumer, 5).await, each(1, 10..15));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn seek_past_a_bad_batch_leaves_earlier_work_unfinished() {
    limited(async {
        let cluster = cluster(1, 5);
        (0..2).for_each(|_| append(&cluster, 5));
        cluster.partition(TOPIC, 0).corrupt(7);
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        let mut acks = track(&mut consumer, 5).await;
        let error = consumer.poll_tracked().await.unwrap_err();
        assert!(matches!(error, Error::BadBatch { resume_offset: Some(10), .. }), "{error}");
        consumer.seek(&partition(0), 10).unwrap();
        assert!(acks.values().all(|ack| !ack.is_revoked()));

        acks.extend(track(&mut consumer, 5).await);
        for (unfinished, commit) in [(&[2][..], 2), (&[], 15)] {
            finish_except(&mut acks, unfinished);
            consumer.commit().await.unwrap();
            assert_eq!(committed(&cluster), Some(commit));
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn seek_past_a_bad_batch_leaves_earlier_work_unfinished_after_the_leader_has_moved() {
    limited(async {
        let cluster = cluster(1, 5);
        (0..2).for_each(|_| append(&cluster, 5));
        cluster.partition(TOPIC, 0).corrupt(7);
        let config = config_with(&cluster, &[("metadata.max.age.ms", "5000")]);
        let mut consumer = reader(config, 1).await;
        let mut acks = track(&mut consumer, 5).await;
        let error = consumer.poll_tracked().await.unwrap_err();
        assert!(matches!(error, Error::BadBatch { resume_offset: Some(10), .. }), "{error}");
        consumer.pause([partition(0)]).unwrap();
        cluster.partition(TOPIC, 0).move_leader(1);
        idle_tracked(&mut consumer, 15 * SECOND).await;

        consumer.seek(&partition(0), 10).unwrap();
        consumer.resume([partition(0)]).unwrap();
        acks.extend(track(&mut consumer, 5).await);
        for (unfinished, commit) in [(&[2][..], 2), (&[], 15)] {
            finish_except(&mut acks, unfinished);
            consumer.commit().await.unwrap();
            assert_eq!(committed(&cluster), Some(commit));
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn seek_to_where_a_log_diverges_delivers_earlier_unfinished_work_again() {
    limited(async {
        let cluster = cluster(1, 5);
        append(&cluster, 5);
        let mut consumer = reader(config_with(&cluster, &[("auto.offset.reset", "none")]), 1).await;
        consumer.seek(&partition(0), 0).unwrap();
        let mut acks = track(&mut consumer, 10).await;
        finish_except(&mut acks, &[3]);
        cluster.partition(TOPIC, 0).truncate(5);
        append(&cluster, 7);
        let error = consumer.poll_tracked().await.unwrap_err();
        assert!(matches!(error, Error::LogTruncated { end_offset: 5, .. }), "{error}");
        consumer.seek(&partition(0), 5).unwrap();
        assert_eq!(offsets(&track(&mut consumer, 9).await), Vec::from_iter(3..12));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn batch_that_was_damaged_on_the_way_is_fetched_again() {
    limited(async {
        let cluster = cluster(1, 5);
        let log = cluster.partition(TOPIC, 0);
        log.corrupt(0);
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        assert!(matches!(consumer.poll().await, Err(Error::BadBatch { .. })));
        log.corrupt(0);
        assert_eq!(read(&mut consumer, 5).await, each(1, 0..5));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn seek_past_a_batch_that_claims_later_offsets_skips_only_that_batch() {
    const LAST_OFFSET_DELTA: usize = 26;
    limited(async {
        let cluster = cluster(1, 3);
        append(&cluster, 3);
        let mut bad = BatchBuilder::new(0).record(NewRecord::new()).build().unwrap().to_vec();
        bad[LAST_OFFSET_DELTA] = 19;
        // A broker believes the header, and so sends the batch to a fetch from offset 3.
        let mut served = cluster.on::<FetchRequest>().rewrite(move |_, reply| {
            let records = &mut reply.responses[0].partitions[0].records;
            *records = Some([&bad[..], records.as_ref().unwrap()].concat().into());
        });
        let mut consumer = Consumer::connect(config_with(&cluster, &[])).await.unwrap();
        consumer.assign([(partition(0), 3)]).unwrap();
        served.fired().await;
        (0..8).for_each(|_| append(&cluster, 3));
        assert_eq!(read(&mut consumer, 4).await[&0][..4], [3, 4, 5, 6]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn header_that_was_damaged_once_does_not_wedge_a_slow_reader_that_decodes_ahead() {
    const MAGIC: usize = 16;
    limited(async {
        let cluster = cluster(1, 5);
        cluster.on::<FetchRequest>().rewrite(|_, reply| damage(reply, 0, MAGIC, 9));
        let mut consumer = reader(config_with(&cluster, &[("decode.tasks", "1")]), 1).await;
        // Long enough for the batch to be fetched again.
        sleep(Duration::from_secs(70)).await;
        append(&cluster, 5);
        assert!(matches!(consumer.poll().await, Err(Error::BadBatch { offset: 0, .. })));
        assert_eq!(read(&mut consumer, 10).await, each(1, 0..10));
    })
    .await;
}
