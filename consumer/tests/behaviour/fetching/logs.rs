//! The shapes that a log can have.

use std::time::Duration;

use ottla_consumer::{Error, Partitions};
use ottla_testkit::{Batch, Compression, Record, protocol::messages::FetchRequest};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn records_come_as_they_were_written_in_every_codec() {
    limited(async {
        let cluster = cluster(1, 0);
        let log = cluster.partition(TOPIC, 0);
        let month = 30 * 24 * 3_600_000;
        for codec in [
            Compression::None,
            Compression::Gzip,
            Compression::Snappy,
            Compression::Lz4,
            Compression::Zstd,
        ] {
            let records = [
                Record::new().with_timestamp(1),
                Record::from(("", ""))
                    .with_null_header("h")
                    .with_header("h", "")
                    .with_timestamp(month),
                Record::from(("key", "value")).with_header("trace", "abc"),
            ];
            log.append(Batch::new(records).with_compression(codec));
        }
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        for (offset, written) in log.records() {
            let received = consumer.recv().await.unwrap();
            for record in [received.clone(), received.copy(), received.as_record().detach()] {
                assert_eq!(
                    (record.topic(), record.partition(), record.offset()),
                    (TOPIC, 0, offset)
                );
                assert_eq!((record.key(), record.value()), (written.key(), written.value()));
                assert_eq!(record.timestamp(), written.timestamp());
                let headers = record.headers().map(|header| (header.key_bytes(), header.value()));
                assert!(headers.eq(written.headers().map(|(key, value)| (key.as_bytes(), value))));
            }
            assert_eq!(consumer.position(&partition(0)).await.unwrap(), offset + 1);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn each_partition_has_one_run_in_a_poll() {
    limited(async {
        let cluster = cluster(3, 0);
        let mut consumer = reader(config_with(&cluster, &[]), 3).await;
        idle(&mut consumer, 1).await;
        for _ in 0..4 {
            append(&cluster, 2);
            sleep(Duration::from_secs(1)).await;
        }
        let mut seen = Seen::new();
        while seen != each(3, 0..8) {
            let records = consumer.poll().await.unwrap();
            let names: Partitions = records.partitions().map(|run| run.topic_partition()).collect();
            assert_eq!(names.len(), records.partitions().count());
            let in_runs: usize = records.partitions().map(|run| run.len()).sum();
            assert_eq!(records.iter().len(), in_runs);
            for run in records.partitions() {
                let offsets = seen.entry(run.topic_partition().partition()).or_default();
                offsets.extend(run.iter().map(|record| record.detach().offset()));
                assert_eq!(run.next_offset(), offsets.last().unwrap() + 1);
            }
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn hollow_and_empty_batches_are_passed_without_refetching() {
    limited(async {
        let cluster = cluster(1, 10);
        let log = cluster.partition(TOPIC, 0);
        append(&cluster, 10);
        log.remove_records([0, 4].into_iter().chain(7..20));
        let mut consumer = reader(config_with(&cluster, &[]), 1).await;
        assert_eq!(read(&mut consumer, 5).await[&0], [1, 2, 3, 5, 6]);
        idle(&mut consumer, 2).await;
        assert_eq!(consumer.position(&partition(0)).await.unwrap(), 20);
        assert!(cluster.request_count::<FetchRequest>() < 10);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn byte_limits_that_cut_batches_short_lose_nothing() {
    limited(async {
        let cluster = cluster(3, 0);
        (0..20).for_each(|_| append(&cluster, 5));
        for log in cluster.partitions(TOPIC) {
            log.move_leader(0);
            log.append([vec![7_u8; 100_000]]);
        }
        for limit in ["1", "150", "333"] {
            let limits = [("fetch.max.bytes", limit), ("max.partition.fetch.bytes", limit)];
            let mut consumer = reader(config_with(&cluster, &limits), 3).await;
            assert_eq!(read(&mut consumer, 303).await, each(3, 0..101));
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn only_read_committed_hides_aborted_records_and_neither_shows_markers() {
    limited(async {
        let cluster = cluster(1, 0);
        let (log, producer) = (cluster.partition(TOPIC, 0), cluster.transactional_producer());
        for commits in [true, false, true, false] {
            producer.append(&log, Batch::new(["a", "b"]).with_compression(Compression::Lz4));
            if commits { producer.commit() } else { producer.abort() }
        }
        producer.append(&log, ["open"]);
        cluster.on::<FetchRequest>().always().rewrite(|_, reply| {
            let partitions = reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
            partitions
                .filter_map(|p| p.aborted_transactions.as_mut())
                .for_each(|list| list.reverse());
        });
        for (level, expected, end) in [
            ("read_committed", vec![0, 1, 6, 7], 12),
            ("read_uncommitted", vec![0, 1, 3, 4, 6, 7, 9, 10, 12], 13),
        ] {
            let mut consumer =
                reader(config_with(&cluster, &[("isolation.level", level)]), 1).await;
            assert_eq!(read(&mut consumer, expected.len()).await[&0], expected);
            idle(&mut consumer, 1).await;
            assert_eq!(consumer.end_offsets([partition(0)]).await.unwrap()[&partition(0)], end);
            assert_eq!(consumer.stats().total_lag(), 0);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn commit_passes_trailing_markers_and_aborted_data() {
    limited(async {
        let cluster = cluster(1, 0);
        let (log, producer) = (cluster.partition(TOPIC, 0), cluster.transactional_producer());
        producer.append(&log, ["kept"]);
        producer.commit();
        producer.append(&log, ["aborted"]);
        producer.abort();
        let mut consumer = member(config_with(&cluster, &[])).await;
        consumer.recv().await.unwrap();
        consumer.commit().await.unwrap();
        assert_eq!(cluster.group(GROUP).committed(TOPIC, 0), Some(log.end_offset()));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn batch_past_the_decompression_limit_names_the_setting() {
    limited(async {
        let cluster = cluster(1, 0);
        let bomb = Batch::new([vec![0_u8; 4 << 20]]).with_compression(Compression::Zstd);
        cluster.partition(TOPIC, 0).append(bomb);
        let config = config_with(&cluster, &[("batch.decompressed.max.bytes", "1048576")]);
        let error = reader(config, 1).await.poll().await.unwrap_err().to_string();
        assert!(
            error.contains("batch.decompressed.max.bytes") && error.contains("seek to 1"),
            "{error}"
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn response_past_the_limit_names_the_setting() {
    limited(async {
        let cluster = cluster(1, 0);
        cluster.partition(TOPIC, 0).append([vec![0_u8; 3 << 20]]);
        let config = config_with(&cluster, &[("receive.message.max.bytes", "2097152")]);
        let error = reader(config, 1).await.poll().await.unwrap_err().to_string();
        assert!(error.contains("receive.message.max.bytes"), "{error}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn endless_fragments_are_reported_and_not_spun_on() {
    limited(async {
        let cluster = cluster(1, 5);
        cluster.on::<FetchRequest>().always().rewrite(|_, reply| {
            let partitions = reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
            partitions.filter_map(|p| p.records.as_mut()).for_each(|records| records.truncate(30));
        });
        let error = reader(config_with(&cluster, &[]), 1).await.poll().await.unwrap_err();
        assert!(matches!(error, Error::Partition { .. }), "{error}");
        assert!(cluster.request_count::<FetchRequest>() < 100);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn decoding_tasks_deliver_the_same_records_in_order() {
    limited(async {
        let cluster = cluster(4, 0);
        for log in cluster.partitions(TOPIC) {
            for _ in 0..30 {
                log.append(
                    Batch::new(vec![[1_u8; 200].to_vec(); 400]).with_compression(Compression::Lz4),
                );
            }
        }
        let config =
            config_with(&cluster, &[("decode.tasks", "3"), ("max.partition.fetch.bytes", "8000")]);
        assert_eq!(read(&mut reader(config, 4).await, 48_000).await, each(4, 0..12_000));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn decoding_tasks_decompress_before_any_poll() {
    limited(async {
        let cluster = cluster(1, 0);
        let batch = Batch::new(vec![vec![1_u8; 1000]; 500]).with_compression(Compression::Lz4);
        cluster.partition(TOPIC, 0).append(batch);
        for (tasks, held) in [("0", 1..100_000), ("1", 500_000..2_000_000)] {
            let consumer = reader(config_with(&cluster, &[("decode.tasks", tasks)]), 1).await;
            sleep(Duration::from_secs(1)).await;
            assert!(held.contains(&consumer.stats().prefetched_bytes), "{:?}", consumer.stats());
        }
    })
    .await;
}
