//! One broker's fetch session: what it remembers, and so what a request may leave out.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::{
    ErrorCode, TopicId, TopicPartition,
    messages::{FetchPartition, FetchRequest, FetchResponse, FetchTopic, ForgottenTopic},
};

use crate::{
    partitions::{self, Partition, Version},
    wire::{self, by_topic},
};

/// The last version that names topics, as is needed while one has no id.
const LAST_WITH_NAMES: i16 = 12;
/// The epoch of a request that neither uses nor opens a session.
const NO_SESSION: i32 = -1;

/// What is asked of one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Want {
    version: Version,
    pub(super) offset: i64,
    leader_epoch: Option<i32>,
    pub(super) topic_id: TopicId,
    max_bytes: usize,
    /// The response must give the end of the log, which a session does only when that changes.
    needs_log_end: bool,
}

impl Want {
    pub(super) fn new(entry: &partitions::Entry<'_>, max_bytes: usize) -> Self {
        Self {
            version: entry.version(),
            offset: entry.fetch_offset(),
            leader_epoch: entry.leader().epoch,
            topic_id: entry.topic_id(),
            max_bytes,
            needs_log_end: entry.needs_log_end(),
        }
    }

    /// Whether an answer to this still continues what the partition has.
    pub(super) fn is_current(&self, partition: &Partition) -> bool {
        partition.version() == self.version && partition.fetch_offset() == self.offset
    }
}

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

    /// Sets everything that is to be fetched. `wants` are in order.
    pub(super) fn replace(&mut self, wants: Vec<(TopicPartition, Want)>) {
        let is_wanted = |name: &&_| wants.binary_search_by_key(name, |(name, _)| name).is_ok();
        let unwanted: Vec<_> =
            self.partitions.keys().filter(|it| !is_wanted(it)).cloned().collect();
        unwanted.into_iter().for_each(|name| self.set(name, None));
        self.topics.clear();
        self.names.clear();
        wants.into_iter().for_each(|(name, want)| self.set(name, Some(want)));
    }

    /// Sets what is asked of one partition, or takes it out of the session.
    pub(super) fn set(&mut self, name: TopicPartition, want: Option<Want>) {
        let Some(want) = want else {
            if let Some(entry) = self.partitions.remove(&name) {
                self.changed.remove(&name);
                self.forgotten.insert(name, entry.want.topic_id);
            }
            return;
        };
        if !self.topics.contains_key(name.topic()) {
            self.topics.insert(name.topic().into(), (want.topic_id, name.clone()));
            self.names.insert(want.topic_id, name.clone());
        }
        self.clock += 1;
        let remembered = match self.partitions.get_mut(&name) {
            Some(entry) if entry.want == want => return,
            Some(entry) => {
                if want.offset > entry.want.offset {
                    entry.served = self.clock;
                }
                Some(std::mem::replace(&mut entry.want, want).topic_id)
            }
            None => {
                self.partitions.insert(name.clone(), Entry { want, served: self.clock });
                self.forgotten.remove(&name)
            }
        };
        // A broker that remembers the partition would leave it out for as long as it is quiet.
        if remembered.is_some_and(|id| id != want.topic_id || want.needs_log_end) {
            self.epoch = 0;
        }
        self.changed.insert(name);
    }

    /// The partitions, about in the order that the broker serves them.
    pub(super) fn names_in_turn(&self) -> Vec<TopicPartition> {
        let mut entries = Vec::from_iter(&self.partitions);
        entries.sort_by_key(|(_, entry)| entry.served);
        entries.into_iter().map(|(name, _)| name.clone()).collect()
    }

    /// A request for some of the partitions that leaves the session alone, and its version.
    pub(super) fn request_outside(&self, names: &[TopicPartition]) -> (FetchRequest, i16) {
        let topics = self.list(names);
        (FetchRequest { session_epoch: NO_SESSION, topics, ..Default::default() }, self.version)
    }

    fn list<'a>(&self, names: impl IntoIterator<Item = &'a TopicPartition>) -> Vec<FetchTopic> {
        let partitions = names.into_iter().filter_map(|name| {
            let want = self.want(name)?;
            let partition = FetchPartition {
                partition: name.partition(),
                current_leader_epoch: want.leader_epoch.unwrap_or(-1),
                fetch_offset: want.offset,
                partition_max_bytes: wire::size(want.max_bytes),
                ..Default::default()
            };
            Some((name, partition))
        });
        by_topic(partitions, |name, partitions| FetchTopic {
            topic: name.to_owned(),
            topic_id: self.topics.get(name).map(|(id, _)| *id).unwrap_or_default(),
            partitions,
            ..Default::default()
        })
    }

    /// The session's part of the next request, and the version to send it in.
    pub(super) fn request(&mut self, highest: i16) -> (FetchRequest, i16) {
        let lacks_id = self.names.contains_key(&TopicId::ZERO);
        let version = if lacks_id { highest.min(LAST_WITH_NAMES) } else { highest };
        if std::mem::replace(&mut self.version, version) != version {
            self.epoch = 0;
        }
        let (changed, mut forgotten) =
            (std::mem::take(&mut self.changed), std::mem::take(&mut self.forgotten));
        let topics = if self.epoch == 0 {
            forgotten.clear();
            self.list(&self.names_in_turn())
        } else {
            self.list(&changed)
        };
        let forgotten = forgotten.iter().map(|(name, id)| (name, (*id, name.partition())));
        let request = FetchRequest {
            session_id: self.id,
            session_epoch: self.epoch,
            topics,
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
        let has_partition = |of: &TopicPartition| {
            let first = self.partitions.range(of.with_partition(i32::MIN)..).next();
            first.is_some_and(|(name, _)| name.topic() == of.topic())
        };
        let named = self.names.iter().filter(|(_, of)| self.uses_ids() && has_partition(of));
        named.map(|(id, _)| *id).collect()
    }

    fn uses_ids(&self) -> bool {
        self.version > LAST_WITH_NAMES
    }

    pub(super) fn want(&self, name: &TopicPartition) -> Option<Want> {
        self.partitions.get(name).map(|entry| entry.want)
    }
}
