//! The way from a record to its partition's batch, through what the metadata says of its topic.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use ottla_client::{
    Failure,
    metadata::{Cluster, NodeId},
};
use ottla_protocol::{TopicPartition, records::RecordFields};
use tokio::time::Instant;

use super::{
    Slot,
    batches::Batches,
    partition::Times,
    topic::{Topic, Unplaced},
};
use crate::{
    Error, Message,
    config::Settings,
    delivery::{Delivery, Promise, Receipt},
    message::Headers,
    partitioner::Route,
};

/// What a waiting record costs beside its bytes.
const UNPLACED_OVERHEAD: usize = 512;

/// Waiting records are copied twice, so they get only this fraction of a partition's share.
const UNPLACED_FRACTION: usize = 8;

/// How long a topic that cannot be had is still asked about, once no record waits for it.
const MISSING_KEPT: Duration = Duration::from_secs(1);

/// A record as `send` offers it.
pub(crate) struct Offer<'a, 'm, H> {
    pub(crate) message: &'a Message<'m>,
    pub(crate) fields: RecordFields<'a, H>,
    pub(crate) timestamp: i64,
    pub(crate) route: Route,
}

/// Why a record was not taken.
pub(crate) enum Declined {
    NoRoom,
    /// The application's partitioner is to be asked first, with this number of partitions.
    Undecided(i32),
    Failed(Box<Error>),
}

impl Declined {
    #[cold]
    pub(super) fn failed(error: Error) -> Self {
        Self::Failed(error.into())
    }
}

/// A waiting record for the application's partitioner.
pub(crate) struct Question {
    pub(crate) message: Arc<Message<'static>>,
    pub(crate) count: i32,
    serial: u64,
}

pub(super) struct Topics {
    settings: Arc<Settings>,
    topics: BTreeMap<Arc<str>, Topic>,
    rng: fastrand::Rng,
    serial: u64,
    /// A topic is wanted that the last request did not ask about.
    pub(super) has_new_topic: bool,
}

impl Topics {
    pub(super) fn new(settings: Arc<Settings>, rng: fastrand::Rng) -> Self {
        Self { settings, topics: BTreeMap::new(), rng, serial: 0, has_new_topic: false }
    }

    /// The open batch that takes a record of this size as it is. Nearly every record has one.
    #[inline]
    pub(super) fn open_batch(
        &self,
        name: &str,
        route: Route,
        size: usize,
        batches: &Batches,
    ) -> Option<Slot> {
        let topic = self.topics.get(name)?;
        Some(topic.slots[topic.resolve(route)?])
            .filter(|it| batches.partitions()[*it].has_room(size))
    }

    /// Keeps a topic in the metadata.
    pub(super) fn follow(&mut self, name: &str, now: Instant) -> Result<&mut Topic, Error> {
        if !self.topics.contains_key(name) {
            ottla_client::wire::check_topic(name)?;
            self.topics.insert(name.into(), Topic::new(self.rng.u32(..) as usize));
        }
        let topic = self.topics.get_mut(name).expect("it was just added");
        self.has_new_topic |= topic.used_at.replace(now).is_none();
        Ok(topic)
    }

    pub(super) fn followed(&self) -> impl Iterator<Item = &str> {
        self.topics.iter().filter(|(_, topic)| topic.used_at.is_some()).map(|(name, _)| &**name)
    }

    /// Takes a record that has no [open batch](Self::open_batch). `is_down` tells of a broker.
    pub(super) fn append<'a>(
        &mut self,
        offer: &Offer<'a, '_, impl Headers<'a>>,
        batches: &mut Batches,
        is_down: &impl Fn(NodeId) -> bool,
        now: Instant,
    ) -> Result<Delivery, Declined> {
        let size = offer.fields.max_size();
        self.serial += 1;
        let (serial, limit) = (self.serial, self.settings.buffer_memory.0);
        let topic = self.follow(&offer.message.topic, now).map_err(Declined::failed)?;
        if offer.route == Route::Undecided && topic.count() > 0 {
            return Err(Declined::Undecided(topic.count() as i32));
        }
        if let Some(slot) = choose(topic, offer.route, size, batches, is_down) {
            if !batches.partitions()[slot].has_room(size) && !batches.try_make_room(slot, size, now)
            {
                return Err(Declined::NoRoom);
            }
            return Ok(batches.partition_mut(slot).push(offer.timestamp, offer.fields.clone()));
        }

        let charge = (size + UNPLACED_OVERHEAD).min(limit);
        if !batches.memory.admits(topic.unplaced_bytes() * UNPLACED_FRACTION, charge) {
            // Waiting for room that only failures can free would hold up the caller's other topics.
            return Err(match &topic.failure {
                Some(Failure::Persistent(error)) => Declined::failed(error.clone()),
                _ => Declined::NoRoom,
            });
        }
        batches.memory.charge(charge);
        let promise = Promise::new(Arc::default(), 1);
        let delivery = Delivery::new(promise.receipt(), 0, offer.timestamp);
        let (message, timestamp) = (Arc::new(offer.message.to_static()), offer.timestamp);
        let route = offer.route;
        topic.hold(Unplaced { serial, message, timestamp, route, promise, charge, since: now });
        Ok(delivery)
    }

    /// Takes in what the cluster now says, and places the records that waited for it.
    pub(super) fn update(
        &mut self,
        cluster: &Cluster,
        batches: &mut Batches,
        is_down: &impl Fn(NodeId) -> bool,
        now: Instant,
    ) {
        for (name, topic) in self.topics.iter_mut().filter(|(_, topic)| topic.used_at.is_some()) {
            let Some(known) = cluster.topic(name) else { continue };
            topic.failure = known.failure(name).map(Failure::convert);
            topic.set_count(known.partitions().len());
            for number in topic.slots.len()..topic.count() {
                topic.slots.push(batches.add(TopicPartition::new(Arc::clone(name), number as i32)));
            }
            for slot in &topic.slots {
                let partition = batches.partition_mut(*slot);
                partition.topic_id = known.id();
                let leader = cluster.locate(&partition.name);
                let leader = leader.map(|(node, _)| node).map_err(|it| it.into_error().into());
                batches.set_leader(*slot, leader, now);
            }
            place(topic, &self.settings, batches, is_down, now);
        }
    }

    pub(super) fn questions(&self) -> Vec<Question> {
        let mut questions = Vec::new();
        for topic in self.topics.values().filter(|topic| topic.awaits_partitioner()) {
            let undecided = topic.unplaced().iter().filter(|it| it.route == Route::Undecided);
            questions.extend(undecided.map(|record| Question {
                message: Arc::clone(&record.message),
                count: topic.count() as i32,
                serial: record.serial,
            }));
        }
        questions
    }

    pub(super) fn decide(
        &mut self,
        answers: Vec<(Question, Result<Route, Error>)>,
        batches: &mut Batches,
        is_down: &impl Fn(NodeId) -> bool,
        now: Instant,
    ) {
        for (Question { message, serial, .. }, answer) in answers {
            let Some(topic) = self.topics.get_mut(&*message.topic) else { continue };
            match answer {
                Ok(route) => topic.decide(serial, route),
                Err(error) => {
                    fail(topic.take(|_, it| it.serial == serial), batches, |_| error.clone());
                }
            }
        }
        for topic in self.topics.values_mut() {
            place(topic, &self.settings, batches, is_down, now);
        }
    }

    /// Stops filling batches that should have been sent by `time`, with records that may go anywhere.
    /// Their broker is slow or down.
    pub(super) fn leave_overdue_batches(
        &mut self,
        batches: &Batches,
        is_down: &impl Fn(NodeId) -> bool,
        time: Instant,
    ) {
        for topic in self.topics.values_mut() {
            let sticky = topic.slots.get(topic.sticky);
            if sticky.is_some_and(|slot| batches.partitions()[*slot].was_due_by(time)) {
                move_on(topic, 0, batches, is_down);
            }
        }
    }

    /// Whether a record waits for something that only newer metadata can bring.
    pub(super) fn needs_metadata(&self, batches: &Batches) -> bool {
        self.topics.values().any(|topic| !topic.unplaced().is_empty())
            || batches.partitions().iter().any(|it| !it.is_idle() && it.leader().is_err())
    }

    /// Fails the records whose topic or partition is denied or missing, by metadata that is fresh.
    pub(super) fn fail_missing(&mut self, batches: &mut Batches, now: Instant) {
        for (name, topic) in &mut self.topics {
            let (patience, error) = match &topic.failure {
                Some(Failure::Persistent(error @ Error::UnknownTopic { .. })) => {
                    (self.settings.missing_topic_timeout, Some(error.clone()))
                }
                Some(Failure::Persistent(error)) => (Duration::ZERO, Some(error.clone())),
                None if topic.count() > 0 => (self.settings.missing_topic_timeout, None),
                _ => continue,
            };
            let count = topic.count();
            let missing = |number: i32| {
                let partition = TopicPartition::new(Arc::clone(name), number);
                error.clone().unwrap_or(Error::UnknownPartition { partition, count })
            };
            let late =
                topic.take(|topic, it| now >= it.since + patience && !topic.awaits_partitioner());
            fail(late, batches, |record| match record.route {
                Route::Partition(number) => missing(number),
                _ => missing(-1),
            });
            let time = now + self.settings.delivery_timeout.0.saturating_sub(patience);
            for (slot, number) in topic.slots.iter().zip(0..).skip(count) {
                batches.expire(*slot, time, &missing(number), now);
            }
        }
    }

    /// Fails the waiting records that are out of time. `cause` is what keeps the metadata away.
    pub(super) fn expire(
        &mut self,
        batches: &mut Batches,
        cause: Option<&Error>,
        is_down: &impl Fn(NodeId) -> bool,
        now: Instant,
    ) {
        let limit = self.settings.delivery_timeout.0;
        for (name, topic) in &mut self.topics {
            if topic.unplaced().front().is_some_and(|oldest| now >= oldest.since + limit) {
                let cause = cause.or(topic.failure.as_ref().map(Failure::error)).cloned();
                let error = Error::expired(name, limit, cause);
                fail(topic.take(|_, it| now >= it.since + limit), batches, |_| error.clone());
                // Those that only waited behind them must not be passed by a later record.
                place(topic, &self.settings, batches, is_down, now);
            }
        }
    }

    pub(super) fn fail_unplaced(&mut self, error: &Error, batches: &mut Batches) {
        for topic in self.topics.values_mut() {
            fail(topic.take(|_, _| true), batches, |_| error.clone());
        }
    }

    /// Stops asking about topics that are not being used.
    pub(super) fn drop_idle(&mut self, batches: &Batches, now: Instant) {
        self.topics.retain(|_, topic| {
            let kept =
                if topic.count() > 0 { self.settings.metadata_max_idle } else { MISSING_KEPT };
            if topic.used_at.is_some_and(|at| now >= at + kept)
                && topic.unplaced().is_empty()
                && topic.slots.iter().all(|slot| batches.partitions()[*slot].is_idle())
            {
                topic.set_count(0);
                (topic.used_at, topic.failure) = (None, None);
            }
            topic.used_at.is_some() || !topic.slots.is_empty()
        });
    }

    pub(super) fn receipts(&self) -> impl Iterator<Item = &Arc<Receipt>> {
        self.topics.values().flat_map(Topic::unplaced).map(|record| record.promise.receipt())
    }

    pub(super) fn oldest_unplaced(&self) -> Option<Instant> {
        self.topics.values().filter_map(|topic| Some(topic.unplaced().front()?.since)).min()
    }

    /// What keeps records from a topic's partitions.
    pub(super) fn faults(&self) -> impl Iterator<Item = &Failure<Error>> {
        let waited_for = self.topics.values().filter(|topic| !topic.unplaced().is_empty());
        waited_for.filter_map(|topic| topic.failure.as_ref())
    }
}

/// The partition for a record, if it can have one now. Records that may go anywhere fill one batch,
/// and then move on.
fn choose(
    topic: &mut Topic,
    route: Route,
    size: usize,
    batches: &Batches,
    is_down: &impl Fn(NodeId) -> bool,
) -> Option<Slot> {
    let slot = topic.slots[topic.resolve(route)?];
    let partition = &batches.partitions()[slot];
    if route != Route::Any
        || (partition.is_filling(size) && partition.may_grow(size, &batches.memory))
    {
        return Some(slot);
    }
    move_on(topic, size, batches, is_down);
    Some(topic.slots[topic.sticky])
}

/// Sends records that may go anywhere to the next partition that works and has nothing waiting, or
/// else the least. So slow brokers get less.
fn move_on(topic: &mut Topic, size: usize, batches: &Batches, is_down: &impl Fn(NodeId) -> bool) {
    let partition = |number: &usize| &batches.partitions()[topic.slots[*number]];
    let works = |number: &usize| {
        let partition = partition(number);
        partition.leader().is_ok_and(|node| !is_down(node))
            && partition.queue.last_error().is_none()
            && partition.may_grow(size, &batches.memory)
    };
    let in_turn = || (1..=topic.count()).map(|step| (topic.sticky + step) % topic.count());
    let backlog = |number: &usize| partition(number).backlog();
    topic.sticky = (in_turn().filter(works).find(|it| backlog(it) == 0))
        .or_else(|| in_turn().filter(works).min_by_key(backlog))
        .or_else(|| in_turn().next())
        .unwrap_or(topic.sticky);
}

/// Moves waiting records into batches. They have lingered already, and a flush may wait for them.
fn place(
    topic: &mut Topic,
    settings: &Settings,
    batches: &mut Batches,
    is_down: &impl Fn(NodeId) -> bool,
    now: Instant,
) {
    for record in topic.take(|topic, record| topic.resolve(record.route).is_some()) {
        batches.memory.release(record.charge, None);
        batches.wake.room = true;
        let fields = record.message.fields();
        let size = fields.max_size();
        let slot = choose(topic, record.route, size, batches, is_down);
        let slot = slot.expect("its route was resolved");
        if !batches.partitions()[slot].has_room(size) {
            let deadline = record.since + settings.delivery_timeout.0;
            batches.make_room(slot, size, Times { due: now, deadline }, now);
        }
        let delivery = batches.partition_mut(slot).push(record.timestamp, fields);
        batches.hurry(slot, now);
        record.promise.receipt().forward(delivery, &mut batches.wake.deliveries);
    }
}

fn fail(records: Vec<Unplaced>, batches: &mut Batches, error: impl Fn(&Unplaced) -> Error) {
    for record in records {
        batches.memory.release(record.charge, None);
        let error = error(&record);
        batches.keep(record.promise, Err(error), false);
    }
}
