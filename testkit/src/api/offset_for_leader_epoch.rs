use ottla_protocol::messages::{
    EpochEndOffset, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
    OffsetForLeaderPartition, OffsetForLeaderTopicResult,
};

use super::{Call, Handler, code};

impl Handler for OffsetForLeaderEpochRequest {
    async fn handle(&self, call: &Call<'_>) -> OffsetForLeaderEpochResponse {
        let state = call.shared.state();
        let answer = |topic: &str, asked: &OffsetForLeaderPartition| {
            let led = call.led(&state, topic, asked.partition, asked.current_leader_epoch);
            let end = led.ok().and_then(|led| led.log.end_of_epoch(asked.leader_epoch));
            let (leader_epoch, end_offset) = end.unwrap_or((-1, -1));
            let error_code = code(&led);
            EpochEndOffset {
                error_code,
                partition: asked.partition,
                leader_epoch,
                end_offset,
                ..Default::default()
            }
        };
        let topics = self.topics.iter().map(|topic| OffsetForLeaderTopicResult {
            topic: topic.topic.clone(),
            partitions: topic.partitions.iter().map(|asked| answer(&topic.topic, asked)).collect(),
            ..Default::default()
        });
        OffsetForLeaderEpochResponse { topics: topics.collect(), ..Default::default() }
    }
}
