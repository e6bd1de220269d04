//! A broker's incremental fetch sessions (KIP-227).

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::{
    ErrorCode, TopicId,
    messages::{FetchPartition, FetchRequest, PartitionData},
};

use crate::topics::Topics;

/// A topic as the client names it: by name or by id, with the other left empty.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TopicKey {
    pub(crate) name: String,
    pub(crate) id: TopicId,
}

/// A partition to read.
#[derive(Clone)]
pub(crate) struct Wanted {
    pub(crate) topic: TopicKey,
    /// The topic's name, once its id has been resolved. Like Kafka, a session keeps the name after
    /// the topic is deleted.
    pub(crate) name: Option<String>,
    pub(crate) partition: FetchPartition,
}

impl Wanted {
    fn key(&self) -> (TopicKey, i32) {
        (self.topic.clone(), self.partition.partition)
    }
}

struct Entry {
    wanted: Wanted,
    /// Its place in the reading order.
    turn: u64,
    /// The high watermark and log start offset that the client was last told.
    reported: (i64, i64),
}

struct Session {
    next_epoch: i32,
    uses_ids: bool,
    entries: BTreeMap<(TopicKey, i32), Entry>,
    turns: u64,
}

impl Session {
    fn add(&mut self, wanted: Wanted) {
        self.turns += 1;
        let new = || Entry { wanted: wanted.clone(), turn: self.turns, reported: (-1, -1) };
        let entry = self.entries.entry(wanted.key()).or_insert_with(new);
        entry.wanted.partition = wanted.partition;
    }

    /// Whether an incremental response must list this partition. With `rotate`, one that returned
    /// records moves to the end of the reading order, so that the others get a turn.
    fn has_news(&mut self, wanted: &Wanted, data: &PartitionData, rotate: bool) -> bool {
        let Some(entry) = self.entries.get_mut(&wanted.key()) else { return false };
        let has_records = data.records.as_ref().is_some_and(|records| !records.is_empty());
        if has_records && rotate {
            self.turns += 1;
            entry.turn = self.turns;
        }
        let now = (data.high_watermark, data.log_start_offset);
        let moved = std::mem::replace(&mut entry.reported, now) != now;
        has_records || moved || !data.error_code.is_ok() || data.preferred_read_replica >= 0
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Sessionless,
    Opening { uses_ids: bool },
    Incremental { id: i32 },
}

#[derive(Default)]
pub(crate) struct Sessions {
    open: BTreeMap<i32, Session>,
    last_id: i32,
}

impl Sessions {
    pub(crate) fn len(&self) -> usize {
        self.open.len()
    }

    pub(crate) fn clear(&mut self) {
        self.open.clear();
    }

    /// Applies a request to its session, and lists what to read, in order.
    pub(crate) fn begin(
        &mut self,
        request: &FetchRequest,
        uses_ids: bool,
        topics: &Topics,
    ) -> Result<(Kind, Vec<Wanted>), ErrorCode> {
        let resolve = |topic: &TopicKey| match uses_ids {
            true => topics.name(topic.id).map(str::to_owned),
            false => Some(topic.name.clone()),
        };
        let listed = request.topics.iter().flat_map(|listed| {
            let topic = TopicKey { name: listed.topic.clone(), id: listed.topic_id };
            let name = resolve(&topic);
            let wanted =
                move |partition| Wanted { topic: topic.clone(), name: name.clone(), partition };
            listed.partitions.iter().cloned().map(wanted)
        });
        let id = request.session_id;
        if let epoch @ (0 | -1) = request.session_epoch {
            self.open.remove(&id);
            let kind = if epoch == 0 { Kind::Opening { uses_ids } } else { Kind::Sessionless };
            let mut seen = BTreeSet::new();
            return Ok((kind, listed.filter(|wanted| seen.insert(wanted.key())).collect()));
        }

        let session = self.open.get_mut(&id).ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
        if session.next_epoch != request.session_epoch {
            return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH);
        }
        if session.uses_ids != uses_ids {
            return Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR);
        }
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        listed.for_each(|wanted| session.add(wanted));
        for forgotten in &request.forgotten_topics_data {
            let topic = TopicKey { name: forgotten.topic.clone(), id: forgotten.topic_id };
            for &partition in &forgotten.partitions {
                session.entries.remove(&(topic.clone(), partition));
            }
        }
        if session.entries.is_empty() {
            self.open.remove(&id);
            return Ok((Kind::Sessionless, Vec::new()));
        }
        let mut entries: Vec<_> = session.entries.values_mut().collect();
        entries.sort_by_key(|entry| entry.turn);
        let wanted = entries.into_iter().map(|Entry { wanted, .. }| {
            wanted.name = wanted.name.take().or_else(|| resolve(&wanted.topic));
            wanted.clone()
        });
        Ok((Kind::Incremental { id }, wanted.collect()))
    }

    /// Notes what the client is about to be told, drops what it knows already, and gives the
    /// session id for the response.
    pub(crate) fn finish(
        &mut self,
        kind: Kind,
        results: &mut Vec<(Wanted, PartitionData)>,
        slots: usize,
    ) -> Result<i32, ErrorCode> {
        match kind {
            Kind::Opening { uses_ids } if self.open.len() < slots => {
                let mut session =
                    Session { next_epoch: 1, uses_ids, entries: BTreeMap::new(), turns: 0 };
                for (wanted, data) in results {
                    session.add(wanted.clone());
                    session.has_news(wanted, data, false);
                }
                self.last_id += 1;
                self.open.insert(self.last_id, session);
                Ok(self.last_id)
            }
            Kind::Opening { .. } | Kind::Sessionless => Ok(0),
            Kind::Incremental { id } => {
                let session =
                    self.open.get_mut(&id).ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
                results.retain(|(wanted, data)| session.has_news(wanted, data, true));
                Ok(id)
            }
        }
    }
}
