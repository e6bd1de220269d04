//! An assignor of one's own: members declare a capacity, and get partitions in proportion.
//!
//! `cargo run --example custom_assignor` runs it offline. With `--bootstrap-server` it joins a group.

use std::num::NonZeroU16;

use anyhow::Result;
use clap::Parser;
use ottla_consumer::{
    BoxError, Consumer, ConsumerConfig, ConsumerHandle, Partitions, RebalanceListener,
    assignor::{
        AssignError, Assignor, ClusterView, GroupAssignment, Member, RebalanceProtocol,
        SubscriptionContext, TestGroup, hold_back,
    },
};
use tokio::signal::unix::{SignalKind, signal};

/// Shows who owns what before and after a member joins, or runs one member until Ctrl-C.
#[derive(Parser)]
#[command(name = "custom_assignor")]
struct Args {
    /// The topic to share
    #[arg(default_value = "orders")]
    topic: String,
    /// Join a group on this cluster
    #[arg(short, long, value_name = "HOST:PORT,...", requires = "group")]
    bootstrap_server: Option<String>,
    /// The group to join
    #[arg(short, long, requires = "bootstrap_server")]
    group: Option<String>,
    /// The capacity of the member that joins
    #[arg(long, default_value = "3")]
    capacity: NonZeroU16,
}

struct ByCapacity(u16);

/// Unreadable user data counts as 1. To fail the plan over it would stop the whole group.
fn capacity(member: &Member) -> f64 {
    let bytes = member.user_data().and_then(|data| data.try_into().ok());
    bytes.map_or(1, u16::from_be_bytes).max(1).into()
}

impl Assignor for ByCapacity {
    fn name(&self) -> &str {
        "by-capacity"
    }

    fn protocol(&self) -> RebalanceProtocol {
        RebalanceProtocol::Cooperative
    }

    fn user_data(&self, _: &SubscriptionContext) -> Option<Vec<u8>> {
        Some(self.0.to_be_bytes().into())
    }

    fn assign(
        &self,
        cluster: &ClusterView,
        members: &[Member],
    ) -> Result<GroupAssignment, AssignError> {
        let mut plan = GroupAssignment::new();
        for topic in cluster.topics() {
            let takers = members.iter().filter(|member| member.subscribes_to(topic.name()));
            let mut quotas: Vec<_> = takers.map(|member| (member, 0)).collect();
            // Every leader must break ties alike, or the second round would move more.
            quotas.sort_by_key(|(member, _)| member.id());

            // Each place goes to the member that is the least loaded for its capacity.
            let load = |(member, quota): &(&Member, usize)| {
                ((plan.partitions(member.id()).len() + quota) as f64 + 0.5) / capacity(member)
            };
            for _ in topic.partitions() {
                if let Some((_, quota)) =
                    quotas.iter_mut().min_by(|a, b| load(a).total_cmp(&load(b)))
                {
                    *quota += 1;
                }
            }

            // Members fill their places with what they own, and then with what is left.
            let mut free: Vec<_> = topic.partitions().collect();
            for (member, quota) in &mut quotas {
                for kept in free.extract_if(.., |p| member.owned().contains(p)).take(*quota) {
                    plan.assign(member.id(), kept);
                    *quota -= 1;
                }
            }
            for (member, quota) in quotas {
                plan.assign_all(member.id(), free.drain(..quota));
            }
        }
        hold_back(cluster, members, &mut plan);
        Ok(plan)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let (topic, capacity) = (args.topic, args.capacity.get());
    match args.bootstrap_server.zip(args.group) {
        Some((servers, group)) => {
            let config = ConsumerConfig::new(servers).group_id(group);
            join(config.assignor(ByCapacity(capacity)), &topic).await
        }
        None => offline(&topic, capacity),
    }
}

fn offline(topic: &str, capacity: u16) -> Result<()> {
    let mut group = TestGroup::new(ClusterView::new().with_topic(topic, 12));
    group.join(Member::new("alice", [topic]), ByCapacity(1));
    group.join(Member::new("bob", [topic]), ByCapacity(2));
    group.rebalance()?;
    println!("-- alice has capacity 1, and bob 2\n{}", group.assignment());

    group.join(Member::new("carol", [topic]), ByCapacity(capacity));
    let summary = group.rebalance()?;
    println!("-- carol joins with capacity {capacity}\n{}", group.assignment());
    println!("-- moved: {}; rounds: {}", summary.moved(), summary.rounds());
    Ok(())
}

async fn join(config: ConsumerConfig, topic: &str) -> Result<()> {
    // It handles no record, so it must commit none.
    let mut consumer = Consumer::connect(config.enable_auto_commit(false)).await?;
    consumer.subscribe_with_listener([topic], ShowShare)?;
    let mut ctrl_c = signal(SignalKind::interrupt())?;
    loop {
        tokio::select! {
            records = consumer.poll() => println!("read {} records", records?.len()),
            _ = ctrl_c.recv() => {
                consumer.finish_rebalance().await?;
                return Ok(consumer.close().await?);
            }
        }
    }
}

struct ShowShare;

impl RebalanceListener for ShowShare {
    async fn on_partitions_assigned(
        &mut self,
        consumer: &ConsumerHandle,
        _: &Partitions,
    ) -> Result<(), BoxError> {
        let share = consumer.assignment();
        println!("owns {}: {share}", share.len());
        Ok(())
    }
}
