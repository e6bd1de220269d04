//! Pipelines and dead letters, against the test cluster on a paused clock.

use std::{cell::Cell, future::pending, time::Duration};

use ottla_consumer::{
    BoxError, Consumer, ConsumerConfig, CooperativeStickyAssignor, GroupProtocol, OffsetReset,
    Pipeline, PipelineError, Processor, RangeAssignor, Record, dead_letter_topic,
    producer::{Message, Producer, ProducerConfig, Transaction},
};
use ottla_testkit::{
    Cluster, Release,
    protocol::{
        ErrorCode,
        messages::{EndTxnRequest, ProduceRequest, TxnOffsetCommitRequest},
    },
};
use tokio::time::{Instant, sleep, timeout};

const RECORDS: i64 = 300;

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Two partitions of `in`, whose values are their offsets, and two empty ones of `out`.
fn cluster(release: Release) -> Cluster {
    let builder = Cluster::builder().brokers(3).release(release);
    let cluster = builder.transaction_marker_delay(Duration::from_millis(5)).start();
    cluster.create_topic("in", 2);
    cluster.create_topic("out", 2);
    for partition in cluster.partitions("in") {
        partition.append((0..RECORDS).map(|number| number.to_string()));
    }
    cluster
}

fn input(cluster: &Cluster, name: &str) -> ConsumerConfig {
    let config = ConsumerConfig::new(cluster.bootstrap_servers()).group_id("copy");
    // Under KIP-848 the seed gives the member its id, so no two may share one.
    let config = config
        .random_seed(name.bytes().fold(0_u64, |seed, it| seed.rotate_left(8) ^ u64::from(it)));
    config.connector(cluster.link(name).connector()).client_id(name)
}

fn output(cluster: &Cluster) -> ProducerConfig {
    ProducerConfig::new(cluster.bootstrap_servers()).connector(cluster.connector()).random_seed(1)
}

type Configure = fn(ConsumerConfig) -> ConsumerConfig;

/// A cluster and a way to set its members up, for each protocol of groups and of transactions.
fn setups() -> [(Cluster, Configure); 3] {
    [
        (cluster(Release::V3_9), |config| config.assignor(RangeAssignor)),
        (cluster(Release::V4_4), |config| config.assignor(CooperativeStickyAssignor)),
        (cluster(Release::V4_4), |config| config.group_protocol(GroupProtocol::Consumer)),
    ]
}

async fn connect(cluster: &Cluster, input: ConsumerConfig) -> Pipeline {
    let output = output(cluster).transactional_id(input.get("client.id").unwrap());
    let pipeline = Pipeline::connect(input, output.transaction_timeout(secs(900))).await.unwrap();
    pipeline.consumer().subscribe(["in"]).unwrap();
    pipeline
}

async fn copy(record: Record<'_>, transaction: &Transaction) -> Result<(), BoxError> {
    transaction
        .send(Message::to("out").partition(record.partition()).value(record.value()))
        .await?;
    Ok(())
}

async fn copy_slowly(record: Record<'_>, transaction: &Transaction) -> Result<(), BoxError> {
    sleep(Duration::from_millis(50)).await;
    copy(record, transaction).await
}

async fn finished(cluster: &Cluster) {
    let group = cluster.group("copy");
    let done = cluster.wait_until(|| (0..2).all(|it| group.committed("in", it) == Some(RECORDS)));
    timeout(secs(3600), done).await.expect("the pipeline never finished");
}

#[track_caller]
fn assert_copied_once(cluster: &Cluster) {
    let values = |topic, partition| -> Vec<_> {
        let records = cluster.partition(topic, partition).records();
        records
            .iter()
            .map(|(_, it)| String::from_utf8_lossy(it.value().unwrap()).into_owned())
            .collect()
    };
    for partition in 0..2 {
        assert_eq!(values("out", partition), values("in", partition));
    }
}

#[tokio::test(start_paused = true)]
async fn members_that_come_and_go_copy_each_record_once() {
    for (cluster, protocol) in setups() {
        let first = connect(&cluster, protocol(input(&cluster, "first"))).await;
        let first = tokio::spawn(first.run(sleep(secs(15)), copy_slowly));
        sleep(secs(4)).await;
        let second = connect(&cluster, protocol(input(&cluster, "second"))).await;
        let producer = second.producer().clone();
        second.run(finished(&cluster), copy_slowly).await.unwrap();
        first.await.unwrap().unwrap();
        assert_copied_once(&cluster);
        assert!((1..2 * RECORDS as u64).contains(&producer.stats().records_written));
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_dropped_in_mid_transaction_commits_nothing() {
    for (cluster, protocol) in setups() {
        let config = |name| protocol(input(&cluster, name)).max_poll_interval(secs(20));
        let (zombie, stalled) = (connect(&cluster, config("zombie")).await, Cell::new(false));
        let stalling = async |record: Record<'_>, transaction: &Transaction| {
            if record.offset() == 100 && !stalled.replace(true) {
                sleep(secs(100)).await;
            }
            copy(record, transaction).await
        };
        let successor = async {
            sleep(secs(30)).await;
            connect(&cluster, config("successor")).await.run(finished(&cluster), copy).await
        };
        tokio::try_join!(zombie.run(sleep(secs(200)), stalling), successor).unwrap();
        assert!(stalled.get());
        assert_copied_once(&cluster);
    }
}

#[tokio::test(start_paused = true)]
async fn an_aborted_or_doubtful_commit_neither_skips_nor_repeats() {
    for fault in 0..4 {
        for (cluster, protocol) in setups() {
            let pipeline = connect(&cluster, protocol(input(&cluster, "only"))).await;
            // Three requests that go unanswered outlast the caller of `commit`.
            let fired: Box<dyn Fn() -> usize> = match fault {
                0 => counter(
                    cluster.on::<TxnOffsetCommitRequest>().fail(ErrorCode::ILLEGAL_GENERATION),
                ),
                1 => counter(cluster.on::<ProduceRequest>().fail(ErrorCode::TRANSACTION_ABORTABLE)),
                2 => counter(cluster.on::<EndTxnRequest>().times(3).never_answer()),
                _ => counter(cluster.on::<TxnOffsetCommitRequest>().times(3).never_answer()),
            };
            pipeline.run(finished(&cluster), copy).await.unwrap();
            assert!(fired() > 0);
            assert_copied_once(&cluster);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_abort_during_a_replay_does_not_jump_to_the_groups_commit() {
    let cluster = cluster(Release::V4_4);
    let mut pipeline = connect(&cluster, input(&cluster, "only")).await;
    let mut read = 0;
    while read < 2 * RECORDS as usize {
        read += pipeline.step(pending::<()>(), async |_, _| Ok(())).await.unwrap().unwrap();
    }
    pipeline.consumer().seek_to_beginning(pipeline.consumer().assignment()).unwrap();
    let hook = cluster.on::<TxnOffsetCommitRequest>().fail(ErrorCode::ILLEGAL_GENERATION);
    pipeline.run(sleep(secs(60)), copy).await.unwrap();
    assert_eq!(hook.count(), 1);
    assert_copied_once(&cluster);
}

#[tokio::test(start_paused = true)]
async fn a_seek_past_a_record_that_failed_is_obeyed() {
    let cluster = cluster(Release::V4_4);
    let mut pipeline = connect(&cluster, input(&cluster, "only")).await;
    let failed = pipeline.step(pending::<()>(), async |_, _| Err("poison".into())).await;
    let Err(PipelineError::Transform { partition, .. }) = failed else { panic!("{failed:?}") };
    pipeline.consumer().seek(&partition, 1).unwrap();
    pipeline.run(finished(&cluster), copy).await.unwrap();
    let copied = |number| cluster.partition("out", number).records().len() as i64;
    let sought = partition.partition();
    assert_eq!([copied(sought), copied(1 - sought)], [RECORDS - 1, RECORDS]);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_is_recreated_in_mid_transaction_is_read_from_its_start() {
    for aborts in [false, true] {
        let cluster = cluster(Release::V4_4);
        let mut pipeline = connect(&cluster, input(&cluster, "only")).await;
        pipeline.step(pending::<()>(), async |_, _| Ok(())).await.unwrap();
        let is_first = Cell::new(true);
        let step = pipeline.step(pending::<()>(), async |_, _| {
            if is_first.replace(false) {
                cluster.delete_topic("in");
                cluster.create_topic("in", 2);
                for partition in cluster.partitions("in") {
                    partition.append((0..RECORDS).map(|number| format!("new {number}")));
                }
                sleep(secs(20)).await;
            }
            if aborts { Err("no price".into()) } else { Ok(()) }
        });
        assert_eq!(step.await.is_err(), aborts);
        let committed = |number| cluster.group("copy").committed("in", number);
        assert_eq!([committed(0), committed(1)], [None; 2]);
        pipeline.run(finished(&cluster), copy).await.unwrap();
        assert_copied_once(&cluster);
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_that_is_truncated_in_mid_transaction_is_read_on_from_where_it_diverges() {
    let cluster = cluster(Release::V4_4);
    let config = input(&cluster, "only").metadata_max_age(secs(1));
    let mut pipeline = connect(&cluster, config).await;
    let truncated = Cell::new(None);
    let step = pipeline.step(pending::<()>(), async |record, _| {
        if truncated.get().is_none() {
            let log = cluster.partition("in", record.partition());
            log.truncate(0);
            log.append((0..RECORDS).map(|number| format!("new {number}")));
            truncated.set(Some(record.partition()));
            sleep(secs(20)).await;
        }
        Ok(())
    });
    step.await.unwrap();
    pipeline.run(finished(&cluster), copy).await.unwrap();
    let copies = cluster.partition("out", truncated.get().unwrap()).records();
    assert_eq!((copies.len() as i64, copies[0].1.value()), (RECORDS, Some(&b"new 0"[..])));
}

fn counter<R: 'static>(hook: ottla_testkit::Hook<R>) -> Box<dyn Fn() -> usize> {
    Box::new(move || hook.count())
}

#[tokio::test(start_paused = true)]
async fn a_step_may_be_cancelled_at_any_point() {
    for (cluster, protocol) in setups() {
        let mut pipeline =
            connect(&cluster, protocol(input(&cluster, "only")).max_poll_records(7)).await;
        cluster.all_links().set_round_trip(Duration::from_millis(3));
        let steps = async {
            for millis in (1..80).cycle() {
                let step = pipeline.step(pending::<()>(), copy);
                timeout(Duration::from_millis(millis), step).await.unwrap_or(Ok(None)).unwrap();
            }
        };
        tokio::select! {
            () = steps => {}
            () = finished(&cluster) => {}
        }
        pipeline.close().await.unwrap();
        assert_copied_once(&cluster);
    }
}

#[tokio::test(start_paused = true)]
async fn records_that_turn_slow_are_committed_as_they_go() {
    let cluster = cluster(Release::V4_4);
    let mut pipeline = connect(&cluster, input(&cluster, "only")).await;
    let transform = async |record: Record<'_>, transaction: &Transaction| {
        sleep(secs((record.offset() > 200).into())).await;
        copy(record, transaction).await
    };
    let mut total = 0;
    while total < 2 * RECORDS as usize {
        let start = Instant::now();
        total += pipeline.step(pending::<()>(), transform).await.unwrap().unwrap();
        assert!(start.elapsed() < secs(5));
    }
    finished(&cluster).await;
    assert_copied_once(&cluster);
}

#[tokio::test(start_paused = true)]
async fn what_will_not_pass_stops_the_run_with_its_cause() {
    let cluster = cluster(Release::V4_4);
    let run = async |name| connect(&cluster, input(&cluster, name)).await;
    let error =
        run("failing").await.run(pending::<()>(), async |_, _| Err("no price".into())).await;
    assert!(matches!(error, Err(PipelineError::Transform { offset: 0, .. })), "{error:?}");

    cluster.deny_topic("out");
    let error = run("denied").await.run(pending::<()>(), copy).await.unwrap_err();
    assert!(error.to_string().contains("TOPIC_AUTHORIZATION_FAILED"), "{error}");
    cluster.allow_topic("out");

    cluster.deny_topic("in");
    let error = run("blind").await.run(pending::<()>(), copy).await.unwrap_err();
    assert!(error.to_string().contains("TOPIC_AUTHORIZATION_FAILED"), "{error}");
    cluster.allow_topic("in");

    let fenced = run("twice").await;
    let successor = run("twice").await;
    let error = fenced.run(pending::<()>(), copy).await.unwrap_err();
    assert!(error.is_fatal() && error.to_string().contains("fenced"), "{error}");
    successor.run(finished(&cluster), copy).await.unwrap();
    assert_copied_once(&cluster);
}

#[tokio::test(start_paused = true)]
async fn old_brokers_and_auto_commit_are_refused() {
    let cluster = cluster(Release::V2_1);
    let input = input(&cluster, "only");
    for (input, words) in [
        (input.clone(), "needs Kafka 2.5"),
        (input.clone().enable_auto_commit(true), "`enable.auto.commit`: must be off"),
        (input.group_id(""), "`group.id`: is required"),
    ] {
        let error =
            Pipeline::connect(input, output(&cluster).transactional_id("a")).await.unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_keeps_its_record_and_is_written_before_the_commit_passes() {
    let cluster = Cluster::new();
    cluster.create_topic("in", 1);
    cluster.create_topic("dead", 1);
    let poison = ottla_testkit::Record::new().with_key("k").with_value([255]).with_null_header("h");
    cluster.partition("in", 0).append(["good".into(), poison.clone().with_timestamp(7)]);
    let consumer =
        Consumer::connect(input(&cluster, "only").auto_offset_reset(OffsetReset::Earliest))
            .await
            .unwrap();
    consumer.subscribe(["in"]).unwrap();
    let (producer, group) =
        (Producer::connect(output(&cluster)).await.unwrap(), cluster.group("copy"));

    let mut hold = cluster.on::<ProduceRequest>().hold();
    let shutdown = async {
        hold.arrived().await;
        sleep(secs(20)).await;
        assert_eq!(group.committed("in", 0), Some(1));
        hold.release();
        cluster.wait_until(|| group.committed("in", 0) == Some(2)).await;
    };
    Processor::new(async |record, _| match record.key() {
        None => Ok(()),
        Some(_) => Err("é".repeat(5000).into()),
    })
    .on_failure(dead_letter_topic(&producer, "dead"))
    .run(consumer, shutdown)
    .await
    .unwrap();

    let [(_, letter)] = &cluster.partition("dead", 0).records()[..] else {
        panic!("not one letter")
    };
    assert_eq!((letter.key(), letter.value()), (poison.key(), poison.value()));
    let mut headers: Vec<_> = letter
        .headers()
        .map(|(name, value)| (name, value.map(|it| str::from_utf8(it).unwrap())))
        .collect();
    let ("ottla.error", Some(cause)) = headers.pop().unwrap() else { panic!("{headers:?}") };
    assert!(cause.contains("in-0 offset 1") && cause.ends_with('é') && cause.len() <= 1024);
    let origin = [
        ("h", None),
        ("ottla.origin.topic", Some("in")),
        ("ottla.origin.partition", Some("0")),
        ("ottla.origin.offset", Some("1")),
        ("ottla.origin.timestamp", Some("7")),
    ];
    assert_eq!(headers, origin);
}
