//! Which partitions to read, and the offsets that `--from` and `--until` mean in them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use ottla_admin::{Admin, ClientConfig};
use ottla_consumer::{
    BoxError, Consumer, ConsumerConfig, ConsumerHandle, Partitions, RebalanceListener,
    TopicPartition,
};

use super::Args;
use crate::{
    logs,
    position::{Position, within},
};

pub(super) async fn partitions(
    args: &Args,
    config: &ConsumerConfig,
    consumer: &Consumer,
) -> Result<Partitions> {
    let mut partitions = Partitions::new();
    for topic in &args.topics {
        let count = consumer.partitions_for(topic).await?.len();
        partitions.extend(logs::pick(topic, count, &args.partitions)?);
    }
    if let Some(pattern) = &args.pattern {
        let with_internal = config.get("exclude.internal.topics").is_some_and(|it| it == "false");
        let mut topics = Admin::connect(ClientConfig::from(config)).await?.list_topics().await?;
        topics.retain(|name, _| pattern.whole_name.is_match(name));
        for (name, topic) in topics.all()? {
            if with_internal || !topic.is_internal {
                partitions.extend(logs::pick(&name, topic.partitions.len(), &args.partitions)?);
            }
        }
        ensure!(!partitions.is_empty(), "no topic's whole name matches {:?}", pattern.text);
    }
    Ok(partitions)
}

/// The nearest offset that each log has. It is empty if there is no position.
pub(super) async fn offsets(
    position: Option<Position>,
    consumer: &Consumer,
    partitions: &Partitions,
) -> Result<BTreeMap<TopicPartition, i64>> {
    let Some(position) = position else { return Ok(BTreeMap::new()) };
    let mut offsets = consumer.end_offsets(partitions).await?;
    if position == Position::End {
        return Ok(offsets);
    }
    let times = partitions.iter().filter_map(|name| Some((name, position.time()?)));
    let at_time = consumer.offsets_for_times(times).await?;
    for (name, start) in consumer.beginning_offsets(partitions).await? {
        let at_time = at_time.get(&name).map(|found| found.offset());
        offsets.entry(name).and_modify(|end| {
            let origin = if matches!(position, Position::Shift(..0)) { *end } else { start };
            let log = start..=*end;
            *end = within(&log, position.offset(&log, origin, at_time));
        });
    }
    Ok(offsets)
}

/// Applies `--from` to the partitions for which the group has no commit.
pub(super) struct StartAt(pub(super) BTreeMap<TopicPartition, i64>);

impl RebalanceListener for StartAt {
    async fn on_partitions_assigned(
        &mut self,
        consumer: &ConsumerHandle,
        partitions: &Partitions,
    ) -> Result<(), BoxError> {
        let starts = || self.0.iter().filter(|(partition, _)| partitions.contains(partition));
        let committed = consumer.committed(starts().map(|(partition, _)| partition)).await?;
        for (partition, offset) in starts().filter(|(p, _)| !committed.contains_key(p)) {
            consumer.seek(partition, *offset)?;
        }
        Ok(())
    }
}
