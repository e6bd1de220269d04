use ottla_protocol::{
    ErrorCode,
    messages::*,
    records::{BatchBuilder, Batches, Decoder, LogReader, NewRecord},
};
use ottla_raw_client::client::*;
use ottla_testkit::{Batch, Cluster, Compression, Partition, Record, START_TIMESTAMP};

use crate::support::{cluster, connect};

fn kept(partition: &Partition) -> Vec<i64> {
    partition.records().into_iter().map(|(offset, _)| offset).collect()
}

/// Each batch's first and last offset, and how many records it has.
fn shapes(data: &PartitionData) -> Vec<(i64, i64, i32)> {
    let bytes = bytes(data);
    let batches = Batches::new(&bytes).map(Result::unwrap);
    batches.map(|it| (it.base_offset(), it.last_offset(), it.record_count().unwrap())).collect()
}

#[tokio::test(start_paused = true)]
async fn records_arrive_as_they_were_appended() {
    let cluster = cluster(1);
    let full =
        Record::from(("k", "")).with_header("h", "1").with_null_header("h").with_timestamp(9);
    let partition = cluster.partition("t", 0);
    partition.append(Batch::new([full, Record::new()]).with_compression(Compression::Lz4));
    partition.append(Batch::new(["stamped"]).with_log_append_time(77));
    let data = connect(&cluster, 0).await.fetch(&fetch("t", &[(0, 0)])).await;
    assert_eq!(
        Batches::new(&bytes(&data)).next().unwrap().unwrap().compression(),
        Some(Compression::Lz4)
    );

    let (mut reader, mut decoder) = (LogReader::new(bytes(&data), 0), Decoder::new());
    let mut expected = partition.records().into_iter();
    let mut timestamps = Vec::new();
    while let Some(block) = reader.next_block(&mut decoder) {
        for read in &block.unwrap() {
            let (offset, record) = expected.next().unwrap();
            assert_eq!(
                (read.offset(), read.key(), read.value()),
                (offset, record.key(), record.value())
            );
            assert!(
                read.headers().map(|it| it.value()).eq(record.headers().map(|(_, value)| value))
            );
            timestamps.extend(read.timestamp());
        }
    }
    assert_eq!(timestamps, [9, START_TIMESTAMP, 77]);
}

#[tokio::test(start_paused = true)]
async fn read_committed_stops_at_an_open_transaction_and_lists_aborted_ones() {
    let cluster = cluster(1);
    let (partition, producer) = (cluster.partition("t", 0), cluster.transactional_producer());
    producer.append(&partition, ["0"]);
    producer.commit();
    producer.append(&partition, ["2"]);
    partition.append(["3"]);
    producer.abort();
    producer.append(&partition, ["5"]);
    partition.append(["6"]);

    let mut client = connect(&cluster, 0).await;
    assert_eq!(offsets(&client.fetch(&fetch("t", &[(0, 0)])).await), [0, 2, 3, 5, 6]);
    let committed = |from| FetchRequest {
        isolation_level: 1,
        max_wait_ms: 500_000,
        ..fetch("t", &[(0, from)])
    };
    let data = client.fetch(&committed(0)).await;
    assert_eq!((offsets(&data), data.last_stable_offset, data.high_watermark), (vec![0, 3], 5, 7));
    assert_eq!((kept(&partition), partition.all_records().len()), (vec![0, 3], 5));
    assert_eq!(client.list_offset("t", -1, 1).await.offset, 5);

    client.start_in(12, &committed(5)).await;
    cluster.wait_until(|| cluster.request_count::<FetchRequest>() == 3).await;
    producer.commit();
    let data = partitions(client.finish::<FetchRequest>().await).remove(0);
    assert_eq!((offsets(&data), data.aborted_transactions), (vec![5, 6], Some(vec![])));
}

#[tokio::test(start_paused = true)]
async fn compaction_leaves_hollow_and_empty_batches() {
    let cluster = cluster(1);
    let (partition, mut client) = (cluster.partition("t", 0), connect(&cluster, 0).await);
    partition.append([("a", "0"), ("b", "1"), ("a", "2")]);
    partition.append([("a", "3")]);
    partition.append([("a", "4")]);
    partition.compact();
    assert_eq!(shapes(&client.fetch(&fetch("t", &[(0, 0)])).await), [(0, 2, 1), (4, 4, 1)]);
    assert_eq!(kept(&partition), [1, 4]);
    partition.remove_records([1]);
    assert_eq!(shapes(&client.fetch(&fetch("t", &[(0, 2)])).await), [(0, 2, 0), (4, 4, 1)]);
    assert_eq!(shapes(&client.fetch(&fetch("t", &[(0, 3)])).await), [(4, 4, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_trimmed_offset_is_out_of_range() {
    let cluster = cluster(1);
    let (partition, mut client) = (cluster.partition("t", 0), connect(&cluster, 0).await);
    partition.append(["0"]);
    partition.append(["1", "2"]);
    partition.trim_to(2);
    assert_eq!(
        client.fetch(&fetch("t", &[(0, 1)])).await.error_code,
        ErrorCode::OFFSET_OUT_OF_RANGE
    );
    assert_eq!(offsets(&client.fetch(&fetch("t", &[(0, 2)])).await), [1, 2]);
    assert_eq!((client.list_offset("t", -2, 0).await.offset, kept(&partition)), (2, vec![2]));
    assert_eq!(client.list_offset("t", 0, 0).await.offset, 2);
}

#[tokio::test(start_paused = true)]
async fn truncation_shows_in_the_epochs() {
    let cluster = cluster(2);
    let partition = cluster.partition("t", 0);
    partition.append(["0", "1"]);
    partition.append(["2", "3"]);
    partition.move_leader(0);
    partition.append(["4"]);
    assert_eq!(connect(&cluster, 0).await.end_of_epoch("t", 0).await, (0, 4));

    assert_eq!(partition.truncate(3), 2);
    assert_eq!(partition.append(["2", "3", "4", "5"]), 2..6);
    assert_eq!((partition.leader(), partition.leader_epoch()), (Some(1), 2));
    let mut client = connect(&cluster, 1).await;
    assert_eq!(client.end_of_epoch("t", 0).await, (0, 2));
    assert_eq!(client.end_of_epoch("t", 1).await, (0, 2));
    assert_eq!(client.end_of_epoch("t", 2).await, (2, 6));
}

#[tokio::test(start_paused = true)]
async fn a_transaction_that_loses_its_marker_still_ends() {
    let cluster = cluster(1);
    let (partition, producer) = (cluster.partition("t", 0), cluster.transactional_producer());
    producer.append(&partition, ["0"]);
    producer.append(&partition, ["1"]);
    producer.abort();
    assert_eq!(partition.truncate(1), 1);
    assert_eq!((partition.last_stable_offset(), kept(&partition)), (2, vec![]));
}

#[tokio::test(start_paused = true)]
async fn raw_batches_are_placed_at_the_end_and_can_be_damaged() {
    let cluster = cluster(1);
    let (partition, mut client) = (cluster.partition("t", 0), connect(&cluster, 0).await);
    let batch =
        BatchBuilder::new(90).record(NewRecord::new().value("v")).last_offset(92).build().unwrap();
    assert_eq!(partition.append_raw([batch.clone(), batch].concat()), 0..6);
    partition.corrupt(4);
    let damaged = client.fetch(&fetch("t", &[(0, 3)])).await;
    assert!(LogReader::new(bytes(&damaged), 3).next_block(&mut Decoder::new()).unwrap().is_err());
    partition.corrupt(4);
    assert_eq!(offsets(&client.fetch(&fetch("t", &[(0, 0)])).await), [0, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_recreated_topic_is_a_stranger_to_sessions_and_groups() {
    let cluster = cluster(1);
    cluster.group("g").set_committed("t", 0, 1);
    let mut client = connect(&cluster, 0).await;
    let mut request = FetchRequest { session_epoch: 0, ..fetch("t", &[(0, 0)]) };
    request.topics[0].topic_id = cluster.topic_id("t").unwrap();
    let session_id = client.send(&request).await.session_id;

    assert_ne!(cluster.recreate_topic("t", 1), request.topics[0].topic_id);
    let next = FetchRequest { session_id, session_epoch: 1, ..Default::default() };
    assert_eq!(
        partitions(client.send(&next).await)[0].error_code,
        ErrorCode::INCONSISTENT_TOPIC_ID
    );
    assert_eq!(partitions(client.send(&request).await)[0].error_code, ErrorCode::UNKNOWN_TOPIC_ID);
    assert_eq!(cluster.group("g").committed("t", 0), None);
}

#[tokio::test]
#[should_panic = "there is no partition t-1"]
async fn a_mistake_in_the_test_is_named() {
    cluster(1).partition("t", 1);
}

#[tokio::test(start_paused = true)]
async fn an_open_transaction_shuts_others_out_only_where_limits_are_charged_in_advance() {
    for (builder, expected) in
        [(Cluster::builder(), 1), (Cluster::builder().charge_fetch_limits_in_advance(), 0)]
    {
        let cluster = builder.start();
        cluster.create_topic("t", 2);
        cluster.transactional_producer().append(&cluster.partition("t", 0), ["undecided"]);
        cluster.partition("t", 1).append(["ready"]);
        let mut client = connect(&cluster, 0).await;
        let mut records_of_second = async |max_bytes| {
            let request =
                FetchRequest { isolation_level: 1, max_bytes, ..fetch("t", &[(0, 0), (1, 0)]) };
            offsets(&partitions(client.send_in(12, &request).await)[1]).len()
        };
        assert_eq!(records_of_second(1 << 20).await, expected);
        assert_eq!(records_of_second(2 << 20).await, 1);
    }
}
