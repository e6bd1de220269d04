//! `--stop-at-end` and `--until`: where reading ends, and how far away that is.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ottla_consumer::{Consumer, GroupState, Partitions, RebalanceProtocol, TopicPartition};

use crate::terminal;

pub(super) struct Ends {
    offsets: BTreeMap<TopicPartition, i64>,
    bar: ProgressBar,
    /// How long a share must stay as it is to count as final. A cooperative member gets its
    /// partitions only after their owners have let go, some heartbeats after it has joined.
    settling: Duration,
    share: Partitions,
    share_since: Instant,
}

impl Ends {
    pub(super) fn new(
        consumer: &Consumer,
        offsets: BTreeMap<TopicPartition, i64>,
        heartbeat: Duration,
    ) -> Result<Self> {
        // On a terminal the records show the progress, and would run through the bar.
        let bar = if io::stdout().is_terminal() {
            ProgressBar::hidden()
        } else {
            ProgressBar::no_length()
        };
        let style = "{wide_bar} {human_pos}/{human_len} records, {eta} left";
        let bar = bar.with_style(ProgressStyle::with_template(style)?);
        let settling = match consumer.rebalance_protocol() {
            RebalanceProtocol::Eager => Duration::ZERO,
            RebalanceProtocol::Cooperative => heartbeat * 4,
        };
        Ok(Self {
            offsets,
            bar: bar.with_finish(ProgressFinish::Abandon),
            settling,
            share: Partitions::new(),
            share_since: Instant::now(),
        })
    }

    /// A partition that was added since the start had no records then.
    pub(super) fn of(&self, partition: &TopicPartition) -> i64 {
        self.offsets.get(partition).copied().unwrap_or(0)
    }

    /// Moves the bar on. `allowed` is how many more records may be written.
    ///
    /// Positions are what count, since a log may be empty, or end in markers and aborted records.
    pub(super) fn reached(&mut self, consumer: &Consumer, written: u64, allowed: u64) -> bool {
        let stats = consumer.stats();
        let distances = stats.partitions.iter().map(|(partition, stats)| {
            Some(u64::try_from(self.of(partition) - stats.position?).unwrap_or(0))
        });
        let distance = distances.sum::<Option<u64>>();
        self.bar.set_position(written);
        if let Some(distance) = distance {
            self.bar.set_length(written + distance.min(allowed));
        }

        let share = stats.partitions.keys().collect();
        let stable = matches!(stats.group_state, GroupState::Stable | GroupState::Unsubscribed);
        if !stable || share != self.share {
            (self.share, self.share_since) = (share, Instant::now());
        }
        let others: Partitions = self.offsets.keys().filter(|p| !self.share.contains(p)).collect();
        let settled = others.is_empty() || self.share_since.elapsed() >= self.settling;
        let reached = stable && settled && distance == Some(0);
        if reached && !others.is_empty() {
            self.bar.suspend(|| {
                terminal::note(format_args!("other members of the group have {others}"))
            });
        }
        reached
    }
}
