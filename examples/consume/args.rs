//! The command line, and the consumer's settings that follow from it.

use std::{collections::BTreeMap, path::PathBuf, str::FromStr};

use anyhow::{Result, ensure};
use clap::Parser;
use ottla_consumer::{Consumer, ConsumerConfig, OffsetReset, Partitions, TopicPartition};

use crate::format::Format;

/// Prints the records of Kafka topics, one a line.
///
/// In a group it commits what it has written and flushed, and nothing else. With
/// `-X enable.auto.commit=false` it commits nothing.
#[derive(Parser)]
#[command(name = "consume")]
pub(crate) struct Args {
    /// The topics to read
    #[arg(required = true, value_name = "TOPIC")]
    pub(crate) topics: Vec<String>,
    /// The brokers to find the cluster by
    #[arg(short, long, value_name = "HOST:PORT,...")]
    bootstrap_server: Option<String>,
    /// Share the topics with this group, and resume at its commits
    #[arg(short, long)]
    group: Option<String>,
    /// Where to start a partition that has no commit: beginning, end, an offset, or @ and a time
    /// in milliseconds since 1970 [default: by auto.offset.reset if that is set, else beginning]
    #[arg(long, value_name = "POSITION")]
    pub(crate) from: Option<Start>,
    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "COUNT")]
    pub(crate) max_messages: Option<u64>,
    /// Stop where the logs ended at the start. In a shared group, stop at the end of this
    /// member's share. A progress bar shows if the records go to a file or a pipe
    #[arg(short = 'e', long)]
    pub(crate) stop_at_end: bool,
    /// How to print a record
    #[arg(short, long, value_enum, default_value = "text")]
    pub(crate) format: Format,
    /// Warn about a batch that cannot be read and go on after it, losing its records
    #[arg(long)]
    pub(crate) skip_bad_batches: bool,
    /// A Java or librdkafka properties file
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One setting, which overrides the file. May be repeated
    #[arg(short = 'X', long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
}

impl Args {
    pub(crate) fn config(&self) -> Result<ConsumerConfig> {
        let mut config = ConsumerConfig::default().auto_offset_reset(OffsetReset::Earliest);
        if let Some(file) = &self.config {
            config.set_from_file(file)?;
        }
        // Checked here and not by clap, whose error would repeat what may be a password.
        let pairs: Vec<_> = self.settings.iter().filter_map(|pair| pair.split_once('=')).collect();
        ensure!(pairs.len() == self.settings.len(), "`--set` takes KEY=VALUE");
        config.set_all(pairs)?;
        if let Some(servers) = &self.bootstrap_server {
            config = config.bootstrap_servers(servers);
        }
        if let Some(group) = &self.group {
            config = config.group_id(group);
        }
        Ok(config)
    }
}

/// The value of `--from`.
#[derive(Clone, Copy)]
pub(crate) enum Start {
    Offset(i64),
    Time(i64),
}

impl FromStr for Start {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |digits: &str| digits.parse().ok().filter(|number| *number >= 0);
        let start = match (text, text.strip_prefix('@')) {
            ("beginning" | "earliest", _) => Some(Self::Offset(0)),
            ("end" | "latest", _) => Some(Self::Offset(i64::MAX)),
            (_, Some(time)) => number(time).map(Self::Time),
            (offset, None) => number(offset).map(Self::Offset),
        };
        start.ok_or("expected beginning, end, an offset, or @ and milliseconds since 1970")
    }
}

impl Start {
    /// The nearest offset that each log has.
    pub(crate) async fn offsets(
        self,
        consumer: &Consumer,
        partitions: &Partitions,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let mut offsets = consumer.end_offsets(partitions).await?;
        match self {
            Self::Offset(wanted) => {
                for (partition, first) in consumer.beginning_offsets(partitions).await? {
                    offsets.entry(partition).and_modify(|end| *end = wanted.min(*end).max(first));
                }
            }
            Self::Time(time) => {
                let found =
                    consumer.offsets_for_times(partitions.iter().map(|p| (p, time))).await?;
                offsets.extend(found.into_iter().map(|(partition, at)| (partition, at.offset())));
            }
        }
        Ok(offsets)
    }
}
