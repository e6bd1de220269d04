//! The processor and tracked records.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use ottla_consumer::{
    BoxError, CommitOffset, Consumer, ConsumerConfig, ConsumerHandle, OwnedRecord, Partitions,
    Processor, RebalanceListener, TopicPartition,
};
use ottla_interop::*;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::support::*;

const PARTITIONS: usize = 6;

/// A partition and a key.
type Key = (i32, Vec<u8>);

/// What all members' handlers have finished.
#[derive(Default)]
struct Finished {
    offsets: BTreeMap<i32, BTreeSet<i64>>,
    highest: BTreeMap<Key, i64>,
    replays: usize,
}

impl Finished {
    fn add(&mut self, record: &OwnedRecord) {
        if self.offsets.entry(record.partition()).or_default().insert(record.offset()) {
            let before = self.highest.insert(key(record), record.offset());
            assert!(before < Some(record.offset()), "{record:?} was overtaken by {before:?}");
        } else {
            self.replays += 1;
        }
    }

    /// The topic has no gaps.
    fn covers(&self, partition: i32, end: i64) -> bool {
        let below = self.offsets.get(&partition).map_or(0, |offsets| offsets.range(..end).count());
        i64::try_from(below) == Ok(end)
    }
}

fn key(record: &OwnedRecord) -> Key {
    (record.partition(), record.key().expect("traffic has keys").to_vec())
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Last {
    Running(i64),
    Failed(i64),
    Finished(i64),
}

/// One member's view: what each key last did in the present ownership of its partition.
#[derive(Clone, Default)]
struct Turns {
    last: Arc<Mutex<BTreeMap<Key, Last>>>,
    finished: Arc<Mutex<usize>>,
}

impl RebalanceListener for Turns {
    async fn on_partitions_assigned(
        &mut self,
        _: &ConsumerHandle,
        assigned: &Partitions,
    ) -> Result<(), BoxError> {
        let is_new = |number| assigned.iter().any(|partition| partition.partition() == number);
        self.last.lock().unwrap().retain(|(number, _), _| !is_new(*number));
        Ok(())
    }
}

impl Turns {
    /// A broken order panics, which stops the processor with that message.
    async fn handle(self, record: OwnedRecord, all: Arc<Mutex<Finished>>) -> Result<(), BoxError> {
        let offset = record.offset();
        let note = |last| self.last.lock().unwrap().insert(key(&record), last);
        match note(Last::Running(offset)) {
            None => {}
            Some(Last::Failed(same)) if same == offset => {}
            Some(Last::Finished(earlier)) if earlier < offset => {}
            Some(last) => panic!("{record:?} started after {last:?}"),
        }
        // The rare slow ones stay unfinished for several commits.
        let millis = if fastrand::u32(..300) == 0 { 1000 } else { fastrand::u64(..60) };
        sleep(Duration::from_millis(millis)).await;
        if fastrand::u32(..20) == 0 {
            note(Last::Failed(offset));
            return Err("bad luck".into());
        }
        note(Last::Finished(offset));
        all.lock().unwrap().add(&record);
        *self.finished.lock().unwrap() += 1;
        Ok(())
    }
}

struct Worker {
    handle: ConsumerHandle,
    turns: Turns,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<(), ottla_consumer::Error>>,
}

impl Worker {
    async fn join(config: ConsumerConfig, topic: &str, all: &Arc<Mutex<Finished>>) -> Result<Self> {
        let (consumer, turns) = (Consumer::connect(config).await?, Turns::default());
        consumer.subscribe_with_listener([topic], turns.clone())?;
        let (own, all) = (turns.clone(), Arc::clone(all));
        let processor = Processor::new(move |record, _| own.clone().handle(record, all.clone()))
            .concurrency(64)
            .retries(u32::MAX)
            .retry_backoff(Duration::from_millis(10), Duration::from_millis(200));
        let (handle, (stop, stopped)) = (consumer.handle(), oneshot::channel());
        let task = tokio::spawn(async {
            // A test that waits for progress would otherwise time out without showing why.
            processor.run(consumer, stopped).await.inspect_err(|error| eprintln!("{error}"))
        });
        Ok(Self { handle, turns, stop, task })
    }

    async fn leave(self) -> Result<()> {
        drop(self.stop);
        Ok(within("the processor to stop", self.task).await???)
    }

    /// As after a crash, nothing more is handled or committed, and the group is not told.
    async fn kill(self) -> Result<()> {
        self.task.abort();
        ensure!(self.task.await.is_err_and(|error| error.is_cancelled()), "it had stopped");
        Ok(())
    }
}

/// Waits until the members have equal shares, and each has then finished more records.
async fn all_work(members: &[&Worker]) -> Result<()> {
    eventually("equal shares", || async {
        Ok(members
            .iter()
            .all(|member| member.handle.assignment().len() == PARTITIONS / members.len()))
    })
    .await?;
    let counts = || members.iter().map(|member| *member.turns.finished.lock().unwrap());
    let before: Vec<_> = counts().collect();
    eventually("progress", || async { Ok(counts().zip(&before).all(|(now, was)| now > was + 300)) })
        .await
}

async fn members_join_leave_and_die(settings: &[(&str, &str)]) -> Result<()> {
    let kafka = Kafka::shared().await?;
    let (topic, group) = (kafka.topic("work", PARTITIONS as i32).await?, unique("work"));
    let mut config = config(kafka, &group).auto_commit_interval(Duration::from_millis(200));
    settings.iter().try_for_each(|(key, value)| config.set(key, value).map(drop))?;
    let all = Arc::new(Mutex::new(Finished::default()));
    let join = || Worker::join(config.clone(), &topic, &all);
    let traffic = kafka.traffic(&topic, 600).await?;

    let mut commits_seen = BTreeSet::new();
    let audit = async {
        loop {
            for (partition, offset) in kafka.admin().committed_offsets(&group, &topic).await? {
                let covered = all.lock().unwrap().covers(partition, offset);
                ensure!(covered, "{offset} of partition {partition} passes an unfinished record");
                commits_seen.insert((partition, offset));
            }
            sleep(Duration::from_millis(100)).await;
        }
    };
    let scenario = async {
        let a = join().await?;
        all_work(&[&a]).await?;
        let (b, c) = (join().await?, join().await?);
        all_work(&[&a, &b, &c]).await?;
        a.leave().await?;
        all_work(&[&b, &c]).await?;
        assert_eq!(all.lock().unwrap().replays, 0, "clean rebalances replay nothing");

        b.kill().await?;
        let d = join().await?;
        all_work(&[&c, &d]).await?;
        let acknowledged = traffic.stop().await?;
        let ends = kafka.admin().end_offsets(&topic).await?;
        assert_eq!(ends.values().sum::<i64>(), acknowledged.values().flatten().count() as i64);
        eventually("the last commits", || async {
            Ok(kafka.admin().committed_offsets(&group, &topic).await? == ends)
        })
        .await?;
        c.leave().await?;
        d.leave().await?;
        assert!(ends.iter().all(|(partition, end)| all.lock().unwrap().covers(*partition, *end)));
        anyhow::Ok(())
    };
    tokio::select! {
        failure = audit => failure,
        outcome = scenario => outcome,
    }?;
    assert!(commits_seen.len() > 3 * PARTITIONS);
    Ok(())
}

fn classic(assignor: &str) -> [(&str, &str); 3] {
    [
        ("partition.assignment.strategy", assignor),
        ("session.timeout.ms", "10000"),
        ("heartbeat.interval.ms", "500"),
    ]
}

#[tokio::test(flavor = "multi_thread")]
async fn processors_keep_their_promises_in_an_eager_group() -> Result<()> {
    members_join_leave_and_die(&classic("range")).await
}

#[tokio::test(flavor = "multi_thread")]
async fn processors_keep_their_promises_in_a_cooperative_group() -> Result<()> {
    members_join_leave_and_die(&classic("cooperative-sticky")).await
}

#[tokio::test(flavor = "multi_thread")]
async fn processors_keep_their_promises_in_a_next_gen_group() -> Result<()> {
    members_join_leave_and_die(&[("group.protocol", "consumer")]).await
}

/// Reads up to offset `last`, finishes the records that `finishes` picks, and closes.
async fn given(
    config: ConsumerConfig,
    topic: &str,
    last: i64,
    finishes: impl Fn(i64) -> bool,
) -> Result<Vec<i64>> {
    let config = config.max_unacked_records(100_000).drain_timeout(Duration::from_millis(10));
    let (mut consumer, mut offsets, mut held) = (subscribed(config, topic).await?, vec![], vec![]);
    while offsets.last() != Some(&last) {
        for (record, ack) in within("records", consumer.poll_tracked()).await?? {
            offsets.push(record.offset());
            if finishes(record.offset()) { ack.done() } else { held.push(ack) }
        }
    }
    consumer.close().await?;
    Ok(offsets)
}

#[tokio::test]
async fn finished_offsets_survive_a_restart_and_java_sees_an_ordinary_commit() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let (topic, group) = (filled(kafka, "finished", 1, 1000).await?, unique("finished"));
    given(config(kafka, &group), &topic, 999, |offset| ![10, 500, 999].contains(&offset)).await?;
    assert_eq!(given(config(kafka, &group), &topic, 999, |n| n == 10).await?, [10, 500, 999]);
    assert_eq!(given(config(kafka, &group), &topic, 999, |_| false).await?, [500, 999]);

    let commit = &kafka.admin().committed(&group, &topic).await?[&0];
    assert_eq!((commit.offset, commit.leader_epoch), (500, Some(0)));
    assert!(commit.metadata.starts_with("ottla:1:"));
    let member = MemberConfig::new(kafka.address(), &group, &topic, Protocol::Range);
    let java = Client::Java.join(&member).await?;
    eventually("Java's commit", || async {
        Ok(kafka.admin().committed_offsets(&group, &topic).await?[&0] == 1000)
    })
    .await?;
    java.stop().await?;
    assert_eq!(java.log().consumed(), 500);
    Ok(())
}

#[tokio::test]
async fn the_broker_takes_metadata_of_the_greatest_size() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let (topic, group) = (filled(kafka, "sparse", 1, 30_000).await?, unique("sparse"));
    given(config(kafka, &group), &topic, 29_999, |offset| offset % 2 == 1).await?;
    assert_eq!(kafka.admin().committed(&group, &topic).await?[&0].metadata.len(), 4096);

    let again = given(config(kafka, &group), &topic, 29_999, |_| true).await?;
    let cut = again.iter().copied().find(|offset| offset % 2 == 1).unwrap_or(0);
    assert!(cut > 24_000 && again.into_iter().eq((0..cut).step_by(2).chain(cut..30_000)));
    Ok(())
}

#[tokio::test]
async fn a_broker_that_allows_less_metadata_still_gets_the_commit() -> Result<()> {
    let kafka = &Kafka::builder().property("offset.metadata.max.bytes", 100).start().await?;
    let (topic, group) = (filled(kafka, "strict", 1, 3000).await?, unique("strict"));
    given(config(kafka, &group), &topic, 2999, |offset| offset < 10 || offset % 2 == 1).await?;
    let commit = &kafka.admin().committed(&group, &topic).await?[&0];
    assert_eq!((commit.offset, &*commit.metadata), (10, ""));
    assert!(given(config(kafka, &group), &topic, 2999, |_| true).await?.into_iter().eq(10..3000));

    // The application's own metadata is never dropped in silence.
    let consumer = Consumer::connect(config(kafka, &group)).await?;
    let offset = CommitOffset::new(7).with_metadata("x".repeat(101));
    let refused = consumer.commit_offsets([(TopicPartition::new(&*topic, 0), offset)]).await;
    let error = refused.unwrap_err().to_string();
    assert!(error.contains("OFFSET_METADATA_TOO_LARGE"), "{error}");
    assert_eq!(kafka.admin().committed_offsets(&group, &topic).await?, [(0, 3000)].into());
    Ok(())
}
