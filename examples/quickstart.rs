//! Two members of a group share a topic through a rebalance.
//!
//! `cargo run --example quickstart` needs no Kafka: it starts a cluster inside the process.

use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use ottla_consumer::{
    BoxError, Consumer, ConsumerConfig, ConsumerHandle, GroupState, OffsetReset, Partitions,
    RebalanceListener,
};
use ottla_testkit::Cluster;

/// Runs two members of a group through a rebalance, and exits.
#[derive(Parser)]
#[command(name = "quickstart")]
struct Args {
    /// Read an existing topic of a real cluster, to its end
    #[arg(long, value_name = "HOST:PORT")]
    bootstrap_server: Option<String>,
    /// The topic to read
    #[arg(long, default_value = "orders")]
    topic: String,
    /// The group to join and to commit for
    #[arg(long, default_value = "ottla-quickstart")]
    group: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Args { bootstrap_server, topic, group } = Args::parse();
    let (servers, cluster) = match bootstrap_server {
        Some(servers) => (servers, None),
        None => {
            let cluster = Cluster::builder().brokers(3).listen()?;
            cluster.create_topic(&topic, 4);
            (cluster.bootstrap_servers(), Some(cluster))
        }
    };
    let produce = |values: [&str; 2]| {
        for partition in cluster.iter().flat_map(|cluster| cluster.partitions(&topic)) {
            partition.append(values);
        }
    };
    let config = ConsumerConfig::new(servers)
        .group_id(group)
        .auto_offset_reset(OffsetReset::Earliest)
        .heartbeat_interval(Duration::from_millis(250));

    let mut alice = Consumer::connect(config.clone()).await?;
    let mut bob = Consumer::connect(config).await?;
    let (watch_alice, watch_bob) = (alice.handle(), bob.handle());
    let partitions = alice.partitions_for(&topic).await?;

    println!("-- alice joins, and reads {partitions} alone");
    produce(["placed", "paid"]);
    alice.subscribe_with_listener([&topic], Announce("alice"))?;
    // `poll` is cancel-safe: losing a `select!` loses no record and abandons no callback.
    tokio::select! {
        failure = read("alice", &mut alice) => failure?,
        outcome = caught_up(&watch_alice) => alice.finish_rebalance().await.and(outcome)?,
    }

    println!("-- bob joins, and goes on from what alice has committed");
    bob.subscribe_with_listener([&topic], Announce("bob"))?;
    let both_caught_up = async {
        caught_up(&watch_bob).await?;
        produce(["packed", "shipped"]);
        caught_up(&watch_alice).await?;
        caught_up(&watch_bob).await
    };
    tokio::select! {
        failure = read("alice", &mut alice) => failure?,
        failure = read("bob", &mut bob) => failure?,
        outcome = both_caught_up => {
            alice.finish_rebalance().await?;
            bob.finish_rebalance().await?;
            outcome?;
        }
    }

    println!("-- both commit and leave");
    alice.commit().await?;
    bob.commit().await?;
    for (partition, commit) in alice.committed(&partitions).await? {
        println!("{partition} is committed at {}", commit.offset());
    }
    tokio::try_join!(alice.close(), bob.close())?;
    Ok(())
}

/// The loop of every consumer. Calling `poll` again declares the last records done.
async fn read(name: &str, consumer: &mut Consumer) -> Result<()> {
    loop {
        for record in &consumer.poll().await? {
            let value = record.value().map(String::from_utf8_lossy).unwrap_or_default();
            let (partition, offset) = (record.topic_partition(), record.offset());
            println!("{name} reads {partition} offset {offset}: {value:?}");
        }
    }
}

struct Announce(&'static str);

impl RebalanceListener for Announce {
    async fn on_partitions_assigned(
        &mut self,
        _: &ConsumerHandle,
        partitions: &Partitions,
    ) -> Result<(), BoxError> {
        println!("{} is assigned {partitions}", self.0);
        Ok(())
    }

    async fn on_partitions_revoked(
        &mut self,
        _: &ConsumerHandle,
        partitions: &Partitions,
    ) -> Result<(), BoxError> {
        println!("{} gives up {partitions}", self.0);
        Ok(())
    }
}

/// Waits until a member has its share, and has read what that held. A handle works while `poll` runs.
async fn caught_up(member: &ConsumerHandle) -> Result<(), ottla_consumer::Error> {
    let mut ticks = tokio::time::interval(Duration::from_millis(20));
    while member.stats().group_state != GroupState::Stable {
        ticks.tick().await;
    }
    for (partition, end) in member.end_offsets(member.assignment()).await? {
        while member.stats().partitions.get(&partition).is_some_and(|p| p.position < Some(end)) {
            ticks.tick().await;
        }
    }
    Ok(())
}
