//! One broker's fetch session: what it remembers, and so what a request may leave out.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::{
    ErrorCode, TopicId, TopicPartition,
    messages::{FetchPartition, FetchRequest, FetchResponse, FetchTopic, ForgottenTopic},
};

use super::plan::Want;
use crate::wire::by_topic;

/// The last version that names topics, as is needed while one has no id.
const LAST_WITH_NAMES: i16 = 12;

#[derive(Debug)]
struct Entry {
    want: Want,
    /// When it last got data. A broker fills a response in order, so full requests put it last.
    served: u64,
}

#[derive(Debug, Default)]
pub(super) struct Session {
    /// Zero if the broker has none for us.
    id: i32,
    /// Zero if the next request must be full.
    epoch: i32,
    version: i16,
    partitions: BTreeMap<TopicPartition, Entry>,
    /// Any one partition of each topic, by the topic's name and by its id.
    topics: BTreeMap<String, (TopicId, TopicPartition)>,
    names: BTreeMap<TopicId, TopicPartition>,
    /// Since the last request. The broker goes on fetching a partition until told to forget it.
    changed: BTreeSet<TopicPartition>,
    forgotten: BTreeMap<TopicPartition, TopicId>,
    clock: u64,
}

impl Session {
    pub(super) fn len(&self) -> usize {
        self.partitions.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    /// Sets everything that is to be fetched.
    pub(super) fn replace(&mut self, wants: BTreeMap<TopicPartition, Want>) {
        let mut old = std::mem::take(&mut self.partitions);
        self.topics.clear();
        let entries = wants.into_iter().map(|(name, want)| {
            let known = old.remove(&name);
            let known_id = known.as_ref().map(|entry| entry.want.topic_id);
            let remembered = known_id.or_else(|| self.forgotten.remove(&name));
            let is_news = known.as_ref().is_none_or(|entry| entry.want != want);
            // A broker that remembers the partition would leave it out for as long as it is quiet.
            if remembered.is_some_and(|id| id != want.topic_id || (is_news && want.needs_log_end)) {
                self.epoch = 0;
            }
            if is_news {
                self.changed.insert(name.clone());
            }
            if !self.topics.contains_key(name.topic()) {
                self.topics.insert(name.topic().into(), (want.topic_id, name.clone()));
            }
            (name, Entry { want, served: known.map_or(0, |entry| entry.served) })
        });
        self.partitions = entries.collect();
        for (name, entry) in old {
            self.changed.remove(&name);
            self.forgotten.insert(name, entry.want.topic_id);
        }
        self.names = self.topics.values().cloned().collect();
    }

    /// Data came for a partition, which continues at `offset`.
    pub(super) fn advance(&mut self, name: TopicPartition, offset: i64) {
        if let Some(entry) = self.partitions.get_mut(&name) {
            self.clock += 1;
            (entry.want.offset, entry.served) = (offset, self.clock);
            self.changed.insert(name);
        }
    }

    /// The session's part of the next request, and the version to send it in.
    pub(super) fn request(
        &mut self,
        highest: i16,
        partition_max_bytes: i32,
    ) -> (FetchRequest, i16) {
        let lacks_id = self.names.contains_key(&TopicId::ZERO);
        let version = if lacks_id { highest.min(LAST_WITH_NAMES) } else { highest };
        if std::mem::replace(&mut self.version, version) != version {
            self.epoch = 0;
        }
        let (changed, mut forgotten) =
            (std::mem::take(&mut self.changed), std::mem::take(&mut self.forgotten));
        let mut listed: Vec<_>;
        if self.epoch == 0 {
            forgotten.clear();
            listed = self.partitions.iter().collect();
            listed.sort_by_key(|(_, entry)| entry.served);
        } else {
            listed =
                changed.iter().filter_map(|name| self.partitions.get_key_value(name)).collect();
        }

        let listed = listed.into_iter().map(|(name, Entry { want, .. })| {
            let partition = FetchPartition {
                partition: name.partition(),
                current_leader_epoch: want.leader_epoch.unwrap_or(-1),
                fetch_offset: want.offset,
                partition_max_bytes,
                ..Default::default()
            };
            (name, partition)
        });
        let forgotten = forgotten.iter().map(|(name, id)| (name, (*id, name.partition())));
        let request = FetchRequest {
            session_id: self.id,
            session_epoch: self.epoch,
            topics: by_topic(listed, |name, partitions| FetchTopic {
                topic: name.to_owned(),
                topic_id: self.topics.get(name).map(|(id, _)| *id).unwrap_or_default(),
                partitions,
                ..Default::default()
            }),
            forgotten_topics_data: by_topic(forgotten, |name, partitions| ForgottenTopic {
                topic: name.to_owned(),
                topic_id: partitions.first().map(|(id, _)| *id).unwrap_or_default(),
                partitions: partitions.into_iter().map(|(_, index)| index).collect(),
                ..Default::default()
            }),
            ..Default::default()
        };
        (request, version)
    }

    pub(super) fn answered(&mut self, reply: &FetchResponse) {
        match reply.error_code {
            ErrorCode::NONE if reply.session_id != 0 => {
                self.id = reply.session_id;
                self.epoch = self.epoch.checked_add(1).unwrap_or(1);
            }
            ErrorCode::NONE | ErrorCode::FETCH_SESSION_ID_NOT_FOUND => {
                (self.id, self.epoch) = (0, 0)
            }
            _ => self.restart(),
        }
    }

    /// What the broker remembers is unknown. The next request closes the session and opens another.
    pub(super) fn restart(&mut self) {
        self.epoch = 0;
    }

    /// A partition of a topic in a response, if that was asked for.
    pub(super) fn topic(&self, name: &str, id: TopicId) -> Option<&TopicPartition> {
        match self.uses_ids() {
            true => self.names.get(&id),
            false => self.topics.get(name).map(|(_, partition)| partition),
        }
    }

    /// The topics that the last request named by id.
    pub(super) fn topic_ids(&self) -> BTreeSet<TopicId> {
        self.names.keys().copied().filter(|_| self.uses_ids()).collect()
    }

    fn uses_ids(&self) -> bool {
        self.version > LAST_WITH_NAMES
    }

    pub(super) fn want(&self, name: &TopicPartition) -> Option<Want> {
        self.partitions.get(name).map(|entry| entry.want)
    }
}
