//! Slow readers, quiet partitions, changing topics and bad shutdowns, on Kafka with and without
//! topic ids in commits.
//!
//! Most of these wait for timers, so they all run at once, on one cluster for each release.

mod endings;
mod readers;
mod sink;
mod topics;

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::future::{FutureExt, join_all};
use ottla_consumer::{Consumer, ConsumerConfig, Error, OffsetReset, TopicPartition};
use ottla_interop::*;
use tokio::{net::TcpStream, time::timeout};

use crate::team::speaking;

const RETENTION: Duration = Duration::from_secs(60);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_kafka_4_4() -> Result<()> {
    let protocols = [Protocol::Range, Protocol::CooperativeSticky, Protocol::ConsumerUniform];
    play_all(Version::V4_4, &protocols).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_kafka_3_9() -> Result<()> {
    play_all(Version::V3_9, &[Protocol::Range, Protocol::CooperativeSticky]).await
}

async fn play_all(version: Version, protocols: &[Protocol]) -> Result<()> {
    let kafka = &Kafka::builder()
        .version(version)
        .brokers(2)
        .property("broker.session.timeout.ms", 60_000)
        .property("offsets.retention.minutes", RETENTION.as_secs() / 60)
        .property("offsets.retention.check.interval.ms", 1000)
        .start()
        .await?;
    // The first look-up creates the offsets topic.
    kafka.admin().committed("nobody", "nothing").await?;
    sink::fill_its_topic(kafka).await?;

    let only = std::env::var("OTTLA_SCENARIOS").unwrap_or_default();
    let is_wanted = |name: &str| only.split(',').any(|part| name.contains(part));
    let mut plays = Vec::new();
    macro_rules! play {
        ($protocols:expr => $($scenario:path),* $(,)?) => {$(
            for protocol in $protocols.iter().copied().filter(|it| protocols.contains(it)) {
                let play = async move { $scenario(&Stage::new(kafka, protocol).await?).await };
                let name = format!("{} under {protocol:?}", stringify!($scenario));
                if is_wanted(&name) {
                    plays.push(play.map(|outcome| outcome.context(name)).boxed_local());
                }
            }
        )*};
    }
    play!([Protocol::ConsumerUniform] => endings::quiet_partitions_commit_outlives_its_member);
    play!(protocols =>
        endings::close_in_an_outage_names_what_is_not_committed,
        endings::processor_in_an_outage_names_what_is_not_committed,
        readers::silent_network_is_reported_after_a_minute,
        readers::processor_outlasts_a_transaction_that_holds_its_offsets,
        sink::records_of_a_failed_revoke_are_left_to_the_next_owner,
        topics::backlog_is_not_committed_to_a_recreated_topic,
        topics::successor_reads_a_recreated_topic_from_its_start,
        topics::what_appears_is_read_from_its_start,
        topics::what_appears_is_read_from_its_end_under_latest,
        topics::patterns_new_match_is_read_from_when_it_was_missing,
    );
    play!([Protocol::Range] =>
        readers::end_of_a_quiet_partition_is_known_after_a_rebalance,
        readers::listener_that_never_ran_leaves_assigned_partitions_alone,
        readers::advised_seek_keeps_unfinished_work_after_the_leader_has_moved,
    );
    let mut outcomes = join_all(plays).await;
    // Last, since it takes a broker away.
    let name = "readers::broker_that_left_costs_no_task";
    if is_wanted(name) {
        outcomes.push(readers::broker_that_left_costs_no_task(kafka).await.context(name));
    }
    ensure!(!outcomes.is_empty(), "no scenario has {only:?} in its name");

    let failures = outcomes.into_iter().filter_map(Result::err).map(|it| format!("{it:#}\n"));
    let failures = String::from_iter(failures);
    ensure!(failures.is_empty(), "{failures}");
    Ok(())
}

/// A topic of one partition, and a group of the same name.
struct Stage<'a> {
    kafka: &'a Kafka,
    admin: Admin,
    protocol: Protocol,
    topic: String,
}

impl<'a> Stage<'a> {
    async fn new(kafka: &'a Kafka, protocol: Protocol) -> Result<Self> {
        Ok(Self { kafka, admin: kafka.admin(), protocol, topic: kafka.topic("no-skips", 1).await? })
    }

    fn partition(&self, number: i32) -> TopicPartition {
        TopicPartition::new(&*self.topic, number)
    }

    /// No `auto.offset.reset` is set.
    fn config(&self) -> ConsumerConfig {
        let config = ConsumerConfig::new(self.kafka.address()).group_id(&self.topic);
        match speaking(config, self.protocol) {
            config if self.protocol == Protocol::ConsumerUniform => config,
            config => config.heartbeat_interval(secs(1)),
        }
    }

    fn earliest(&self) -> ConsumerConfig {
        self.config().auto_offset_reset(OffsetReset::Earliest)
    }

    async fn member(&self, config: ConsumerConfig) -> Result<Consumer> {
        crate::support::subscribed(config, &self.topic).await
    }

    /// Each call has a new producer, which knows nothing of an earlier topic.
    async fn write(&self, to: &TopicPartition, count: usize) -> Result<()> {
        let records = vec![Record::new("order").partition(to.partition()); count];
        let producer = self.kafka.producer(Library::Java).open().await?;
        producer.send(to.topic(), records).await.map(drop)
    }

    async fn recreate(&self) -> Result<()> {
        self.admin.delete_topic(&self.topic).await?;
        self.admin.create_topic(&self.topic, 1, &[]).await
    }

    async fn committed(&self) -> Result<Option<i64>> {
        Ok(self.admin.committed_offsets(&self.topic, &self.topic).await?.get(&0).copied())
    }
}

/// The way to every broker, for one consumer.
struct Network(Arc<Vec<(u16, Proxy)>>);

impl Network {
    async fn new(kafka: &Kafka) -> Result<Self> {
        let mut proxies = Vec::new();
        for broker in kafka.brokers() {
            let address: SocketAddr = broker.address().parse()?;
            proxies.push((address.port(), Proxy::start(address).await?));
        }
        Ok(Self(Arc::new(proxies)))
    }

    fn carry(&self, config: ConsumerConfig) -> ConsumerConfig {
        let proxies = Arc::clone(&self.0);
        config.connector(move |_, port| {
            let (_, proxy) = proxies.iter().find(|(of, _)| *of == port).expect("a broker's port");
            TcpStream::connect(proxy.address())
        })
    }

    fn set(&self, mode: ProxyMode) {
        self.0.iter().for_each(|(_, proxy)| proxy.set(mode));
    }
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

type Seen = BTreeSet<(TopicPartition, i64)>;

/// Polls until the consumer is at each of these positions, and returns what it read on the way.
/// A topic may be missing for a while.
async fn read_to(consumer: &mut Consumer, ends: &[(&TopicPartition, i64)]) -> Result<Seen> {
    let mut seen = Seen::new();
    let reading = async {
        loop {
            match timeout(Duration::from_millis(200), consumer.poll()).await {
                Ok(Err(Error::UnknownTopic { .. })) => {}
                Ok(records) => {
                    let records = records?;
                    seen.extend(
                        records.iter().map(|it| (it.topic_partition().clone(), it.offset())),
                    );
                }
                Err(_) => {
                    let stats = consumer.stats().partitions;
                    let position = |name| stats.get(name).and_then(|it| it.position);
                    if ends.iter().all(|&(name, end)| position(name) == Some(end)) {
                        return anyhow::Ok(());
                    }
                }
            }
        }
    };
    within("the consumer to reach the end", reading).await??;
    Ok(seen)
}

/// Every offset below each of these ends.
fn all_below(ends: &[(&TopicPartition, i64)]) -> Seen {
    ends.iter().flat_map(|&(name, end)| (0..end).map(|offset| (name.clone(), offset))).collect()
}

/// Polls for `time`, in which neither a record nor an error may come.
async fn idle(consumer: &mut Consumer, time: Duration) -> Result<()> {
    let outcome = timeout(time, consumer.poll_tracked()).await;
    ensure!(outcome.is_err(), "expected nothing, got {outcome:?}");
    Ok(())
}
