//! `ottla topics`.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::{Subcommand, value_parser};
use ottla_admin::{Admin, ConfigResource, NewTopic, TopicDescription, TopicPartition};
use serde::Serialize;

use crate::{
    cluster::ClusterArgs,
    outcome::{self, Outcome},
    program::Status,
    terminal::{self, Cell, Output, Row},
};

/// List, describe, create and delete topics
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Action {
    /// List the topics. This is the default
    List {
        /// Also list Kafka's own topics
        #[arg(long)]
        internal: bool,
    },
    /// Show each partition's leader, replicas and offsets, and the topic's own settings
    Describe {
        /// The topics
        #[arg(required = true, value_name = "TOPIC")]
        topics: Vec<String>,
    },
    /// Create topics
    Create {
        /// The topics
        #[arg(required = true, value_name = "TOPIC")]
        topics: Vec<String>,
        /// How many partitions [default: the broker's]
        #[arg(short, long, value_name = "COUNT", value_parser = value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// How many replicas of each [default: the broker's]
        #[arg(short, long, value_name = "COUNT", value_parser = value_parser!(i16).range(1..))]
        replication_factor: Option<i16>,
        /// A setting of the topic, such as cleanup.policy=compact. May be repeated
        #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
        topic_config: Vec<(String, String)>,
    },
    /// Delete topics and their records. Nothing changes without --execute
    Delete {
        /// The topics
        #[arg(required = true, value_name = "TOPIC")]
        topics: Vec<String>,
        /// Really delete them
        #[arg(long)]
        execute: bool,
    },
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub(crate) async fn run(args: Args, cluster: &ClusterArgs) -> Result<Status> {
    let (admin, output) = (cluster.connect().await?, args.output);
    match args.action.unwrap_or(Action::List { internal: false }) {
        Action::List { internal } => list(&admin, internal, output).await,
        Action::Describe { topics } => describe(&admin, &topics, output).await,
        Action::Create { topics, partitions, replication_factor, topic_config } => {
            let new = |name| {
                let mut topic = NewTopic::new(name);
                if let Some(partitions) = partitions {
                    topic = topic.partitions(partitions);
                }
                if let Some(replicas) = replication_factor {
                    topic = topic.replication_factor(replicas);
                }
                topic_config.iter().fold(topic, |topic, (key, value)| topic.config(key, value))
            };
            let created = admin.create_topics(topics.into_iter().map(new)).await;
            outcome::show("topic", Outcome::Created, created, output)
        }
        Action::Delete { topics, execute: true } => {
            outcome::show("topic", Outcome::Deleted, admin.delete_topics(topics).await, output)
        }
        Action::Delete { topics, execute: false } => outcome::show(
            "topic",
            Outcome::WouldDelete,
            admin.describe_topics(topics).await,
            output,
        ),
    }
}

#[derive(Serialize)]
struct Listed {
    topic: String,
    partitions: usize,
    replication_factor: usize,
    under_replicated: usize,
    offline: usize,
    internal: bool,
}

impl Listed {
    fn new(
        topic: String,
        TopicDescription { partitions, is_internal, .. }: TopicDescription,
    ) -> Self {
        Self {
            topic,
            partitions: partitions.len(),
            replication_factor: partitions.first().map_or(0, |first| first.replicas.len()),
            under_replicated: partitions
                .iter()
                .filter(|it| it.isr.len() < it.replicas.len())
                .count(),
            offline: partitions.iter().filter(|it| it.leader.is_none()).count(),
            internal: is_internal,
        }
    }
}

impl Row for Listed {
    fn cells(&self) -> Vec<Cell> {
        vec![
            Cell::text("TOPIC", &self.topic),
            Cell::number("PARTITIONS", Some(self.partitions)),
            Cell::number("REPLICAS", Some(self.replication_factor)),
            Cell::number("UNDER-REPLICATED", Some(self.under_replicated)),
            Cell::number("OFFLINE", Some(self.offline)),
        ]
    }
}

async fn list(admin: &Admin, with_internal: bool, output: Output) -> Result<Status> {
    let (topics, failures) = outcome::split(admin.list_topics().await?);
    let topics = topics.into_iter().filter(|(_, topic)| with_internal || !topic.is_internal);
    let rows: Vec<_> = topics.map(|(name, topic)| Listed::new(name, topic)).collect();
    if rows.is_empty() && output.is_text() {
        terminal::note("there are no topics that this client may see");
    }
    output.rows(&rows)?;
    Ok(Status::after(failures))
}

#[derive(Serialize)]
struct Described<'a> {
    topic: &'a str,
    /// Those that are set on the topic. `None` if they cannot be read.
    configs: Option<BTreeMap<String, Option<String>>>,
    partitions: Vec<Partition>,
}

#[derive(Serialize)]
struct Partition {
    partition: i32,
    leader: Option<i32>,
    replicas: Vec<i32>,
    isr: Vec<i32>,
    start: Option<i64>,
    end: Option<i64>,
}

impl Row for Partition {
    fn cells(&self) -> Vec<Cell> {
        vec![
            Cell::number("PARTITION", Some(self.partition)),
            Cell::number("LEADER", self.leader),
            Cell::list("REPLICAS", &self.replicas),
            Cell::list("ISR", &self.isr),
            Cell::number("START", self.start),
            Cell::number("END", self.end),
        ]
    }
}

async fn describe(admin: &Admin, names: &[String], output: Output) -> Result<Status> {
    let (topics, mut failures) = outcome::split(admin.describe_topics(names).await);
    for (name, topic) in topics {
        let id = |partition| TopicPartition::new(name.as_str(), partition);
        // Asking about an offline partition would wait for its leader.
        let led = topic.partitions.iter().filter(|it| it.leader.is_some());
        let led: Vec<_> = led.map(|it| id(it.partition)).collect();
        let (starts, no_starts) = outcome::split(admin.beginning_offsets(&led).await);
        let (ends, no_ends) = outcome::split(admin.end_offsets(starts.keys()).await);
        failures.extend(no_starts.into_iter().chain(no_ends));
        let partitions = topic.partitions.into_iter().map(|it| Partition {
            start: starts.get(&id(it.partition)).copied(),
            end: ends.get(&id(it.partition)).copied(),
            partition: it.partition,
            leader: it.leader,
            replicas: it.replicas,
            isr: it.isr,
        });
        let (partitions, configs) = (partitions.collect(), own_configs(admin, &name).await);
        let described = Described { topic: &name, configs, partitions };
        if output.is_text() {
            let partitions = terminal::count(described.partitions.len(), "partition");
            output.line(format_args!("topic {name}: {partitions}"))?;
            for (key, value) in described.configs.iter().flatten() {
                output.line(format_args!("  {key}={}", value.as_deref().unwrap_or_default()))?;
            }
            output.rows(&described.partitions)?;
        } else {
            Output::json(&[described])?;
        }
    }
    Ok(Status::after(failures))
}

/// Reading settings is a permission of its own, and the rest is of use without them.
async fn own_configs(admin: &Admin, topic: &str) -> Option<BTreeMap<String, Option<String>>> {
    let mut found = admin.describe_configs([ConfigResource::Topic(topic.to_owned())]).await;
    let warn = |error: &_| terminal::warning(format_args!("cannot read the settings: {error}"));
    let own = found.pop_first()?.1.inspect_err(warn).ok()?.into_iter();
    Some(own.filter(|(_, entry)| !entry.is_inherited).map(|(key, it)| (key, it.value)).collect())
}
