//! Which partitions a command is about, and the offsets that their logs span.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use ottla_admin::{Admin, Results, TopicPartition};

/// From the first offset that a log has to the one after its last record.
pub(crate) type Log = RangeInclusive<i64>;

/// The partitions of a topic that `-p` picks, or all of them if it is not given.
pub(crate) fn pick(topic: &str, count: usize, picked: &[i32]) -> Result<Vec<TopicPartition>> {
    let (first, all) = (TopicPartition::new(topic, 0), 0..i32::try_from(count)?);
    for &number in picked {
        let partition = first.with_partition(number);
        ensure!(
            all.contains(&number),
            "partition {partition} does not exist: the topic has {count}"
        );
    }
    let numbers = all.filter(|number| picked.is_empty() || picked.contains(number));
    Ok(numbers.map(|number| first.with_partition(number)).collect())
}

pub(crate) async fn spans(
    admin: &Admin,
    partitions: &[TopicPartition],
) -> Results<TopicPartition, Log> {
    let (starts, ends) =
        tokio::join!(admin.beginning_offsets(partitions), admin.end_offsets(partitions));
    let spans = starts.into_iter().zip(ends);
    spans.map(|((name, start), (_, end))| (name, start.and_then(|it| Ok(it..=end?)))).collect()
}
