//! The flags of `ottla consume`, and the consumer's settings that follow from them.

use anyhow::Result;
use ottla_consumer::{ConsumerConfig, OffsetReset};
use regex::Regex;

use super::format::Format;
use crate::{cluster::ClusterArgs, position::Position, terminal};

/// Without commits nothing is gained by small polls, and each poll costs a write.
const POLL_RECORDS_WITHOUT_GROUP: usize = 4096;

/// Print the records of topics, one a line
///
/// With -g it joins that group, and commits what it has written and flushed, and nothing else. With
/// `-X enable.auto.commit=false` it commits nothing.
///
/// A POSITION is beginning, end, an offset, -N for so many offsets before the end, a time like
/// 2025-06-01T12:00:00Z (UTC unless it says), a duration ago like 15m, or @ and milliseconds since
/// 1970. It applies to each partition.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The topics to read
    #[arg(required_unless_present = "pattern", value_name = "TOPIC")]
    pub(super) topics: Vec<String>,
    /// Read the topics whose whole name matches this regular expression
    #[arg(long, value_name = "REGEX", conflicts_with = "topics", value_parser = Pattern::new)]
    pub(super) pattern: Option<Pattern>,
    /// Only these partitions. May be repeated
    #[arg(short, long = "partition", value_name = "PARTITION", value_delimiter = ',')]
    #[arg(conflicts_with = "group")]
    pub(super) partitions: Vec<i32>,
    /// Share the topics with this group, and resume at its commits
    #[arg(short, long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(super) group: Option<String>,
    /// Join -g as a share group, and accept each record once it is written. The group's own
    /// settings say where it starts, which by default is the end
    #[arg(long, requires = "group")]
    #[arg(conflicts_with_all = ["pattern", "partitions", "from", "until", "stop_at_end", "skip_bad_batches"])]
    pub(super) share: bool,
    /// Where to start a partition that has no commit, such as -10 for the last ten
    /// [default: by auto.offset.reset if that is set, else beginning]
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true)]
    pub(super) from: Option<Position>,
    /// Stop before this position, or where the logs ended at the start if that is sooner
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true)]
    until: Option<Position>,
    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "COUNT")]
    pub(super) max_messages: Option<u64>,
    /// Stop where the logs ended at the start. In a shared group, stop at the end of this
    /// member's share. A progress bar shows if the records go to a file or a pipe
    #[arg(short = 'e', long)]
    stop_at_end: bool,
    /// How to print a record: text, json, or a format string like '%k=%s\n'
    ///
    /// text: topic, partition, offset, key and value, with tabs between them. Null is \N.
    /// Backslashes, control characters and bytes that are not UTF-8 are escaped.
    ///
    /// json: an object that also has the timestamp and headers, and that `ottla produce` reads back.
    /// What is not UTF-8 is {"base64": "..."}.
    ///
    /// A format string has %t topic, %p partition, %o offset, %T timestamp, %k key, %s value, %K and
    /// %S their sizes (-1 for null), %h headers, %%, \n, \r, \t, \0 and \\. Keys, values and headers
    /// are written as they are, unless the output is a terminal.
    #[arg(short, long, default_value = "text")]
    pub(super) format: Format,
    /// Warn about a batch that cannot be read and go on after it, losing its records
    #[arg(long)]
    pub(super) skip_bad_batches: bool,
    /// Whether a `group.id` among the settings is enough to join.
    #[arg(skip)]
    pub(crate) joins_configured_group: bool,
}

#[derive(Clone)]
pub(super) struct Pattern {
    pub(super) text: String,
    pub(super) whole_name: Regex,
}

impl Pattern {
    fn new(text: &str) -> Result<Self, regex::Error> {
        // By itself first, so that an error shows what the user wrote.
        Regex::new(text)?;
        Ok(Self { text: text.to_owned(), whole_name: Regex::new(&format!("^(?:{text})$"))? })
    }
}

impl Args {
    pub(super) fn until(&self) -> Option<Position> {
        self.until.or(self.stop_at_end.then_some(Position::End))
    }

    pub(super) fn config(&self, cluster: &ClusterArgs) -> Result<ConsumerConfig> {
        let mut defaults = ConsumerConfig::default().auto_offset_reset(OffsetReset::Earliest);
        if self.group.is_none() && !self.joins_configured_group {
            defaults = defaults.max_poll_records(POLL_RECORDS_WITHOUT_GROUP);
        }
        let mut config = cluster.consumer(defaults)?.enable_partition_eof(false);
        if !self.joins_configured_group {
            if let (Some(group), None) = (config.get("group.id"), &self.group) {
                terminal::note(format_args!("not joining group {group:?}, since -g is not given"));
            }
            if self.group.is_none() {
                config.set_all([("group.id", ""), ("enable.auto.commit", "false")])?;
            }
            // Joining under the id in a service's file would fence that service's instance.
            if config.get("group.instance.id").is_some() && !cluster.sets("group.instance.id") {
                config.set("group.instance.id", "")?;
            }
        }
        if let Some(group) = &self.group {
            config = config.group_id(group);
        }
        Ok(config)
    }
}
