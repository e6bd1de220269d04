use ottla_protocol::{
    ErrorCode,
    messages::{
        ListOffsetsPartition, ListOffsetsPartitionResponse, ListOffsetsRequest,
        ListOffsetsResponse, ListOffsetsTopicResponse,
    },
};

use super::{Call, Handler, READ_COMMITTED, code};
use crate::topics::Replicated;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;

impl Handler for ListOffsetsRequest {
    async fn handle(&self, call: &Call<'_>) -> ListOffsetsResponse {
        let state = call.shared.state();
        let answer = |topic: &str, asked: &ListOffsetsPartition| {
            let led = check(self, topic, asked, call.version).and_then(|()| {
                call.led(&state, topic, asked.partition_index, asked.current_leader_epoch)
            });
            let committed = self.isolation_level == READ_COMMITTED;
            let found = led.ok().and_then(|led| look_up(led, asked.timestamp, committed));
            let (offset, timestamp, leader_epoch) = found.unwrap_or((-1, -1, -1));
            ListOffsetsPartitionResponse {
                partition_index: asked.partition_index,
                error_code: code(&led),
                timestamp,
                offset,
                leader_epoch,
                ..Default::default()
            }
        };
        let topics = self.topics.iter().map(|topic| ListOffsetsTopicResponse {
            name: topic.name.clone(),
            partitions: topic.partitions.iter().map(|asked| answer(&topic.name, asked)).collect(),
            ..Default::default()
        });
        ListOffsetsResponse { topics: topics.collect(), ..Default::default() }
    }
}

fn check(
    request: &ListOffsetsRequest,
    topic: &str,
    asked: &ListOffsetsPartition,
    version: i16,
) -> Result<(), ErrorCode> {
    let of_topic = request.topics.iter().filter(|it| it.name == topic);
    let partitions = of_topic.flat_map(|it| &it.partitions);
    if partitions.filter(|it| it.partition_index == asked.partition_index).count() > 1 {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    let lowest = if version >= 7 { MAX_TIMESTAMP } else { EARLIEST };
    if asked.timestamp < lowest { Err(ErrorCode::UNSUPPORTED_VERSION) } else { Ok(()) }
}

/// The offset, its timestamp and its leader epoch.
fn look_up(partition: &Replicated, target: i64, committed: bool) -> Option<(i64, i64, i32)> {
    let log = &partition.log;
    let end = log.visible_end(committed);
    let (offset, timestamp) = match target {
        LATEST => return Some((end, -1, partition.epoch)),
        EARLIEST => return Some((log.start(), -1, log.epoch_at(log.start()))),
        MAX_TIMESTAMP => log.timestamps().min_by_key(|&(_, time)| std::cmp::Reverse(time))?,
        _ => log.timestamps().find(|&(_, time)| time >= target)?,
    };
    (offset < end).then(|| (offset, timestamp, log.epoch_at(offset)))
}
