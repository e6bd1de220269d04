//! Sizes that the user gave, and records that are larger than those.

use ottla_consumer::{BatchErrorKind, Error};
use ottla_testkit::{Cluster, protocol::messages::FetchRequest};
use tokio::time::{Instant, timeout};

use super::flow_backlog::*;
use crate::support::{acks::*, trace::Trace, *};

with_each_batch_size! {
    oversized_record_stops_only_its_partition_until_a_seek,
    large_partition_limit_is_asked_for,
    large_response_limit_is_asked_for,
    large_limits_for_both_are_asked_for,
    small_limits_are_kept_however_far_the_broker_is,
    large_minimum_is_waited_for_and_no_longer,
    prefetch_bound_wins_over_a_larger_fetch_and_a_warning_names_both,
}

async fn oversized_record_stops_only_its_partition_until_a_seek(batch_bytes: usize) {
    let (cluster, filler) = (one_broker(4), Filler::new(10_000, batch_bytes));
    let ahead = filler.fill(&cluster, 1..2, MB) as i64;
    // One is alone in its batch, and the other shares one and is the first of its partition.
    cluster.partition(TOPIC, 1).append([vec![0_u8; 3 * MB]]);
    cluster.partition(TOPIC, 2).append([vec![], vec![0_u8; 3 * MB], vec![]]);
    let behind = filler.fill(&cluster, 0..4, 3 * MB) as i64 / 4;
    let settings = [("receive.message.max.bytes", "2000000")];
    let mut consumer = reader(bulk_config(&cluster, &settings), 4).await;

    let (mut seen, mut skips) = (Seen::new(), Vec::new());
    while let Ok(outcome) = timeout(20 * SECOND, consumer.recv()).await {
        match &outcome {
            Ok(record) => seen.entry(record.partition()).or_default().push(record.offset()),
            Err(error @ Error::BadBatch { partition, offset, resume_offset, kind, .. }) => {
                assert_eq!(*kind, BatchErrorKind::TooLarge);
                assert!(error.to_string().contains("receive.message.max.bytes"), "{error}");
                skips.push((partition.partition(), *offset, *resume_offset));
            }
            Err(error) => panic!("{error}"),
        }
    }
    skips.sort_unstable();
    assert_eq!(skips, [(1, ahead, Some(ahead + 1)), (2, 0, Some(3))]);
    let ranges = [(0, 0..behind), (1, 0..ahead), (3, 0..behind)];
    assert_eq!(seen, ranges.map(|(number, offsets)| (number, offsets.collect())).into());

    for (number, _, resume_offset) in skips {
        let start = resume_offset.unwrap();
        consumer.seek(&partition(number), start).unwrap();
        let rest = read(&mut consumer, behind as usize).await;
        assert_eq!(rest, Seen::from([(number, (start..start + behind).collect())]));
    }
}

/// The limits of all fetches so far: those of responses, and those of partitions.
fn limits(cluster: &Cluster) -> (Vec<i32>, Vec<i32>) {
    let requests = cluster.requests::<FetchRequest>();
    let partitions = requests.iter().flat_map(|it| &it.topics).flat_map(|it| &it.partitions);
    let of_partitions = partitions.map(|partition| partition.partition_max_bytes).collect();
    (requests.iter().map(|request| request.max_bytes).collect(), of_partitions)
}

/// Reads 40 MB from two partitions, and returns the [`limits`].
async fn limits_under(settings: &[(&str, &str)], batch_bytes: usize) -> (Vec<i32>, Vec<i32>) {
    let cluster = one_broker(2);
    let total = Filler::new(10_000, batch_bytes).fill(&cluster, 0..2, 20 * MB);
    cluster.all_links().set_round_trip(50 * MILLISECOND);
    let mut consumer = reader(bulk_config(&cluster, settings), 2).await;
    Progress::default().reach(total, &mut consumer).await;
    limits(&cluster)
}

async fn large_partition_limit_is_asked_for(batch_bytes: usize) {
    let settings = [("max.partition.fetch.bytes", "16000000")];
    let (responses, partitions) = limits_under(&settings, batch_bytes).await;
    assert!(partitions.iter().all(|limit| *limit == 16_000_000), "{partitions:?}");
    assert!(responses.iter().all(|limit| *limit >= 16_000_000), "{responses:?}");
}

async fn large_response_limit_is_asked_for(batch_bytes: usize) {
    let (responses, _) = limits_under(&[("fetch.max.bytes", "80000000")], batch_bytes).await;
    assert!(responses.iter().all(|limit| *limit == 80_000_000), "{responses:?}");
}

async fn large_limits_for_both_are_asked_for(batch_bytes: usize) {
    let settings = [("fetch.max.bytes", "104857600"), ("max.partition.fetch.bytes", "52428800")];
    let (responses, partitions) = limits_under(&settings, batch_bytes).await;
    assert!(responses.iter().all(|limit| *limit == 100 << 20), "{responses:?}");
    assert!(partitions.iter().all(|limit| *limit == 50 << 20), "{partitions:?}");
}

async fn small_limits_are_kept_however_far_the_broker_is(batch_bytes: usize) {
    let settings = [("fetch.max.bytes", "500000"), ("max.partition.fetch.bytes", "300000")];
    let (responses, partitions) = limits_under(&settings, batch_bytes).await;
    assert_eq!(responses.iter().max(), Some(&500_000));
    assert_eq!(partitions.iter().max(), Some(&300_000));
}

async fn large_minimum_is_waited_for_and_no_longer(batch_bytes: usize) {
    let (cluster, filler) = (one_broker(1), Filler::new(10_000, batch_bytes));
    let settings = [("fetch.min.bytes", "8000000"), ("fetch.max.wait.ms", "10000")];
    let few = filler.fill(&cluster, 0..1, 6 * MB);
    let mut consumer = reader(bulk_config(&cluster, &settings), 1).await;
    idle(&mut consumer, 9).await;
    let mut progress = Progress::default();
    progress.reach(few, &mut consumer).await;

    let (start, many) = (Instant::now(), filler.fill(&cluster, 0..1, 48 * MB));
    progress.reach(few + many / 2, &mut consumer).await;
    assert!(start.elapsed() < 5 * SECOND, "{:?}", start.elapsed());
}

async fn prefetch_bound_wins_over_a_larger_fetch_and_a_warning_names_both(batch_bytes: usize) {
    let cluster = one_broker(2);
    let total = Filler::new(10_000, batch_bytes).fill(&cluster, 0..2, 10 * MB);
    for key in ["fetch.max.bytes", "max.partition.fetch.bytes", "fetch.min.bytes"] {
        let trace = Trace::start();
        let settings = [("prefetch.max.bytes", "4000000"), (key, "16000000")];
        let mut consumer = reader(bulk_config(&cluster, &settings), 2).await;
        let mut progress = Progress::default();
        progress.reach(total, &mut consumer).await;
        assert!(progress.most_prefetched <= 4 * MB + batch_bytes, "{key}: {progress:?}");

        let warnings = trace.warnings();
        let [warning] = &warnings[..] else { panic!("{key}: {warnings:?}") };
        assert!(warning.contains("prefetch.max.bytes") && warning.contains(key), "{warning}");
    }
}

#[tokio::test(start_paused = true)]
async fn large_fetch_under_the_default_bound_is_no_contradiction() {
    let trace = Trace::start();
    limited(limits_under(&[("fetch.max.bytes", "80000000")], 16_000)).await;
    assert_eq!(trace.warnings(), [""; 0]);
}
