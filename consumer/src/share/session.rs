//! One broker's share session: its epoch and its partitions, and the requests that advance it.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::{
    TopicId, TopicPartition,
    messages::{
        ShareAcknowledgePartition, ShareAcknowledgeRequest, ShareAcknowledgeTopic,
        ShareFetchPartition, ShareFetchRequest, ShareFetchTopic, TopicPartitions,
    },
};
use tokio::time::Instant;

use super::{PartitionId, locks::Acks};

const OPEN: i32 = 0;
const CLOSE: i32 = -1;

#[derive(Debug, Default)]
pub(super) struct Session {
    epoch: i32,
    /// The assigned partitions that this broker leads.
    led: BTreeMap<PartitionId, TopicPartition>,
    /// Partitions that have failed, and when to try each again.
    backing_off: BTreeMap<PartitionId, Instant>,
    /// What the broker has in the session. A response names only these.
    listed: BTreeMap<PartitionId, TopicPartition>,
    /// Whether the last request only acked.
    has_acked_alone: bool,
}

impl Session {
    pub(super) fn set_led(&mut self, led: BTreeMap<PartitionId, TopicPartition>) {
        self.backing_off.retain(|id, _| led.contains_key(id));
        self.led = led;
    }

    pub(super) fn leads_any(&self) -> bool {
        !self.led.is_empty()
    }

    pub(super) fn back_off(&mut self, id: PartitionId, until: Instant) {
        if self.led.contains_key(&id) {
            self.backing_off.insert(id, until);
        }
    }

    /// Ends the pauses that are over, and says when the next will be.
    pub(super) fn end_backoffs(&mut self, now: Instant) -> Option<Instant> {
        self.backing_off.retain(|_, until| now < *until);
        self.backing_off.values().copied().min()
    }

    pub(super) fn fetches(&self, id: &PartitionId) -> bool {
        self.led.contains_key(id) && !self.backing_off.contains_key(id)
    }

    pub(super) fn fetches_any(&self) -> bool {
        self.led.len() > self.backing_off.len()
    }

    pub(super) fn name(&self, id: &PartitionId) -> Option<&TopicPartition> {
        self.listed.get(id)
    }

    pub(super) fn listed(&self) -> impl Iterator<Item = &TopicPartition> {
        self.listed.values()
    }

    /// Only a fetch without acks can open it.
    pub(super) fn is_open(&self) -> bool {
        self.epoch != OPEN
    }

    pub(super) fn reset(&mut self) {
        self.epoch = OPEN;
        self.listed.clear();
    }

    /// Whether to spend an epoch before the next fetch, on a request that may have no acks.
    ///
    /// A broker fills a fetch from the partition that its epoch picks, counting round. Were every
    /// other request an ack, half of the partitions would never come first, and could starve.
    pub(super) fn should_skip_epoch(&self) -> bool {
        let is_drawn = fastrand::Rng::with_seed(self.epoch as u64).u8(..4) == 0;
        self.has_acked_alone && self.listed.len() > 1 && is_drawn
    }

    fn next_epoch(&mut self) -> i32 {
        let next = self.epoch.checked_add(1).unwrap_or(1);
        std::mem::replace(&mut self.epoch, next)
    }

    /// The session's part of a fetch. Listing a partition adds it, so `acks` must be only for
    /// partitions that it [`fetches`](Self::fetches).
    pub(super) fn fetch(&mut self, mut acks: Acks) -> ShareFetchRequest {
        self.has_acked_alone = false;
        let forgotten: BTreeSet<_> =
            self.listed.keys().filter(|id| !self.fetches(id)).copied().collect();
        self.listed.retain(|id, _| !forgotten.contains(id));
        for (id, name) in &self.led {
            if !self.backing_off.contains_key(id) && !self.listed.contains_key(id) {
                self.listed.insert(*id, name.clone());
                acks.entry(*id).or_default();
            }
        }
        let partitions = acks.into_iter().map(|((topic, partition_index), batches)| {
            let partition = ShareFetchPartition { partition_index, ..Default::default() };
            (topic, ShareFetchPartition { acknowledgement_batches: batches, ..partition })
        });
        ShareFetchRequest {
            share_session_epoch: self.next_epoch(),
            topics: by_topic(partitions, |topic_id, partitions| ShareFetchTopic {
                topic_id,
                partitions,
                ..Default::default()
            }),
            forgotten_topics_data: by_topic(forgotten, |topic_id, partitions| TopicPartitions {
                topic_id,
                partitions,
                ..Default::default()
            }),
            ..Default::default()
        }
    }

    /// The session's part of a request that only acks.
    pub(super) fn acknowledge(&mut self, acks: Acks) -> ShareAcknowledgeRequest {
        self.has_acked_alone = true;
        let partitions = acks.into_iter().map(|((topic, partition_index), batches)| {
            let partition = ShareAcknowledgePartition { partition_index, ..Default::default() };
            (topic, ShareAcknowledgePartition { acknowledgement_batches: batches, ..partition })
        });
        ShareAcknowledgeRequest {
            share_session_epoch: self.next_epoch(),
            topics: by_topic(partitions, |topic_id, partitions| ShareAcknowledgeTopic {
                topic_id,
                partitions,
                ..Default::default()
            }),
            ..Default::default()
        }
    }

    /// The request that closes it, which releases whatever is still locked.
    pub(super) fn close(&mut self) -> ShareAcknowledgeRequest {
        self.reset();
        ShareAcknowledgeRequest { share_session_epoch: CLOSE, ..Default::default() }
    }
}

fn by_topic<P, T>(
    partitions: impl IntoIterator<Item = (TopicId, P)>,
    topic: impl Fn(TopicId, Vec<P>) -> T,
) -> Vec<T> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions
        .into_iter()
        .for_each(|(id, partition)| topics.entry(id).or_default().push(partition));
    topics.into_iter().map(|(id, partitions)| topic(id, partitions)).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn leading(partitions: &[i32]) -> BTreeMap<PartitionId, TopicPartition> {
        let entry = |&index| ((TopicId::default(), index), TopicPartition::new("jobs", index));
        partitions.iter().map(entry).collect()
    }

    /// The epoch, the listed partitions and the forgotten ones.
    fn fetch(session: &mut Session) -> (i32, Vec<i32>, Vec<i32>) {
        let request = session.fetch(Acks::new());
        let listed = request.topics.iter().flat_map(|topic| &topic.partitions);
        let forgotten = request.forgotten_topics_data.iter().flat_map(|topic| &topic.partitions);
        let listed = listed.map(|it| it.partition_index).collect();
        (request.share_session_epoch, listed, forgotten.copied().collect())
    }

    #[test]
    fn fetches_name_only_changes_and_share_one_epoch_with_acks() {
        let mut session = Session::default();
        session.set_led(leading(&[0, 1]));
        assert_eq!(fetch(&mut session), (0, vec![0, 1], vec![]));
        assert_eq!(session.acknowledge(Acks::new()).share_session_epoch, 1);
        session.set_led(leading(&[1, 2]));
        assert_eq!(fetch(&mut session), (2, vec![2], vec![0]));
        session.reset();
        assert_eq!(fetch(&mut session), (0, vec![1, 2], vec![]));
    }

    #[test]
    fn a_partition_that_has_failed_is_forgotten_for_its_pause() {
        let (mut session, until) = (Session::default(), Instant::now() + Duration::from_secs(1));
        session.set_led(leading(&[0, 1]));
        fetch(&mut session);
        session.back_off((TopicId::default(), 1), until);
        assert_eq!(fetch(&mut session), (1, vec![], vec![1]));
        assert_eq!(session.end_backoffs(until), None);
        assert_eq!(fetch(&mut session), (2, vec![1], vec![]));
    }
}
