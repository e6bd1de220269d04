//! Every decision of the producer. Nothing here does I/O, awaits, traces or runs application code.
//!
//! [`State`] holds the components and sequences them:
//!
//! | Component | Decides |
//! |---|---|
//! | [`Topics`] | a record's partition, and what becomes of it while that is unknown |
//! | [`Batches`] | memory, lingering and requests; each partition's `Queue` numbers and retries |
//! | [`Identity`] | the producer's id, and with [`Transactions`] what to ask of the coordinator |
//! | [`Unreported`] | which failures `flush` and `close` return |

mod batches;
mod faults;
mod identity;
mod memory;
mod partition;
mod queue;
mod report;
mod senders;
mod topic;
mod topics;
mod transacting;
mod transactions;
mod unreported;
mod wake;

use std::{sync::Arc, time::Duration};

use ottla_client::{
    Failure,
    metadata::{Broker, Leader, Metadata, NodeId, RefreshId, Refreshed, Wanted},
    net::Dialer,
};
use ottla_protocol::TopicPartition;
use tokio::{sync::Notify, time::Instant};

pub(crate) use self::{
    batches::Outgoing,
    faults::Source,
    queue::{Answer, ProducerId},
    report::Warning,
    topics::{Declined, Offer, Question},
    transacting::Errand,
    transactions::{Decision, Features, Offsets, Protocol, Refusal, Step, Ticket},
    wake::Wake,
};
use self::{
    batches::{Batches, Failed},
    faults::Faults,
    identity::Identity,
    report::Warnings,
    topics::Topics,
    transactions::Transactions,
    unreported::Unreported,
};
use crate::{
    Error,
    config::Settings,
    delivery::{Delivery, Receipt},
    message::Headers,
    partitioner::Route,
};

/// A partition's place in [`Batches`].
type Slot = usize;

/// How long past its linger a batch may wait before its broker counts as slow.
const OVERDUE: Duration = Duration::from_millis(100);

enum Life {
    Running,
    /// It takes no more records, and gives up on those that it has at this time.
    Closing(Instant),
    /// Every record has its outcome. The error is what calls now return.
    Stopped(Error),
}

/// What a Produce response says, beside the answer for each batch.
#[derive(Default)]
pub(crate) struct Hints {
    pub(crate) leaders: Vec<(TopicPartition, Leader)>,
    pub(crate) brokers: Vec<(NodeId, Broker)>,
    pub(crate) metadata_is_stale: bool,
}

pub(crate) struct State {
    settings: Arc<Settings>,
    pub(crate) metadata: Metadata,
    topics: Topics,
    batches: Batches,
    identity: Identity,
    unreported: Unreported,
    faults: Faults,
    warnings: Warnings,
    life: Life,
    /// Records that were taken.
    sent: u64,
    requests: u64,
    /// The timer has stopped for lack of work, and the next record must wake it.
    timer_sleeps: bool,
}

impl State {
    pub(crate) fn new(settings: Arc<Settings>, dialer: &Dialer) -> Self {
        Self {
            metadata: Metadata::default(),
            topics: Topics::new(Arc::clone(&settings), dialer.rng()),
            batches: Batches::new(Arc::clone(&settings), dialer.backoff()),
            identity: Identity::new(&settings),
            unreported: Unreported::default(),
            faults: Faults::default(),
            warnings: Warnings::default(),
            life: Life::Running,
            sent: 0,
            requests: 0,
            timer_sleeps: true,
            settings,
        }
    }

    /// Whom the changes so far concern, if anyone.
    #[inline]
    pub(crate) fn take_wake(&mut self) -> Option<Wake> {
        self.batches.wake.control |= self.metadata.take_wake();
        (!self.batches.wake.is_empty()).then(|| std::mem::take(&mut self.batches.wake))
    }

    #[inline]
    pub(crate) fn check_running(&self) -> Result<(), Error> {
        match &self.life {
            Life::Running => Ok(()),
            Life::Closing(_) => Err(Error::Closed),
            Life::Stopped(error) => Err(error.clone()),
        }
    }

    /// Takes a record. The clock is read only if the record does not simply join an open batch.
    #[inline]
    pub(crate) fn append<'a>(
        &mut self,
        offer: &Offer<'a, '_, impl Headers<'a>>,
        now: impl FnOnce() -> Instant,
    ) -> Result<Delivery, Declined> {
        self.check_writable().map_err(Declined::failed)?;
        let size = offer.fields.max_size();
        let delivery =
            match self.topics.open_batch(&offer.message.topic, offer.route, size, &self.batches) {
                Some(slot) => {
                    self.batches.partition_mut(slot).push(offer.timestamp, offer.fields.clone())
                }
                None => self.append_slowly(offer, now())?,
            };
        self.sent += 1;
        Ok(delivery)
    }

    #[inline(never)]
    fn append_slowly<'a>(
        &mut self,
        offer: &Offer<'a, '_, impl Headers<'a>>,
        now: Instant,
    ) -> Result<Delivery, Declined> {
        let outcome = self.topics.append(offer, &mut self.batches, &self.faults.is_down(), now);
        self.batches.wake.control |= std::mem::take(&mut self.timer_sleeps);
        self.ask_about_new_topics();
        outcome
    }

    #[inline]
    pub(crate) fn check_writable(&mut self) -> Result<(), Error> {
        self.check_running()?;
        self.identity.transactions().and_then(|it| it.abort_error()).map_or(Ok(()), Err)
    }

    fn ask_about_new_topics(&mut self) {
        if std::mem::take(&mut self.topics.has_new_topic) {
            self.metadata.request_refresh_now();
        }
    }

    /// Keeps `topic` in the metadata, and gives its number of partitions or the reason for none.
    pub(crate) fn partition_count(
        &mut self,
        topic: &str,
        now: Instant,
    ) -> Result<Result<usize, Option<Failure<Error>>>, Error> {
        self.check_running()?;
        let topic = self.topics.follow(topic, now)?;
        let count = Some(topic.count()).filter(|count| *count > 0).ok_or(topic.failure.clone());
        if count.is_err() {
            self.metadata.request_refresh();
        }
        self.ask_about_new_topics();
        Ok(count)
    }

    /// Ends all lingering, and gives the receipts of the records that have no outcome yet.
    pub(crate) fn flush(&mut self, now: Instant) -> Vec<Arc<Receipt>> {
        self.batches.hurry_all(now);
        let batched = self.batches.partitions().iter().flat_map(|it| it.receipts());
        batched.chain(self.topics.receipts()).cloned().collect()
    }

    pub(crate) fn take_unreported(&mut self) -> Result<(), Error> {
        match self.identity.transactions() {
            Some(transactions) => transactions.take_unreported(),
            None => self.unreported.take(),
        }
    }

    pub(crate) fn begin_refresh(&mut self, now: Instant) -> (RefreshId, Wanted) {
        self.topics.drop_idle(&self.batches, now);
        let names = self.topics.followed().map(str::to_owned).collect();
        self.metadata.begin_refresh(Wanted { all: false, names })
    }

    pub(crate) fn finish_refresh(&mut self, refreshed: Refreshed) {
        let now = refreshed.at;
        self.metadata.finish_refresh(refreshed);
        self.faults.clear(Source::Metadata);
        self.topics.update(&self.metadata, &mut self.batches, &self.faults.is_down(), now);
        self.topics.fail_missing(&mut self.batches, now);
        // A call that waits for room may now know that its topic is missing.
        self.batches.wake.room = true;
        self.settle();
    }

    /// The waiting records that the application's partitioner can now be asked about.
    pub(crate) fn questions(&self) -> Vec<Question> {
        self.topics.questions()
    }

    pub(crate) fn decide_routes(
        &mut self,
        answers: Vec<(Question, Result<Route, Error>)>,
        now: Instant,
    ) {
        self.topics.decide(answers, &mut self.batches, &self.faults.is_down(), now);
        self.settle();
    }

    /// Whether an idempotent producer has no id yet, or one whose epochs a partition has used up.
    pub(crate) fn needs_producer_id(&self) -> bool {
        matches!(self.identity, Identity::Idempotent(known)
            if known.is_none_or(|known| self.batches.exhausted_id == Some(known.id)))
    }

    pub(crate) fn set_producer_id(&mut self, id: ProducerId) {
        self.identity = Identity::Idempotent(Some(id));
        self.faults.clear(Source::Coordinator);
        self.batches.wake_senders();
        self.batches.wake.control = true;
    }

    /// Whether the producer has the id that it needs, or else has stopped.
    pub(crate) fn connected(&self) -> Option<Result<(), Error>> {
        let refusal = self.faults.persistent().cloned();
        match (self.check_running(), refusal) {
            (Err(Error::Stopped { cause }), _) => Some(Err(*cause)),
            (Err(error), _) | (_, Some(error)) => Some(Err(error)),
            (Ok(()), None) => self.identity.is_established().then_some(Ok(())),
        }
    }

    pub(crate) fn raise(&mut self, source: Source, failure: Failure<Error>) {
        self.faults.raise(source, failure);
        self.batches.wake.control |= !self.identity.is_established();
        if matches!(source, Source::Broker(_)) {
            self.metadata.request_refresh();
        }
    }

    pub(crate) fn start_sender(&mut self) -> Option<(NodeId, Arc<Notify>)> {
        self.batches.start_sender()
    }

    /// Whether `node` has a batch to send now, and if not, when it will.
    pub(crate) fn due(&mut self, node: NodeId, now: Instant) -> Result<(), Option<Instant>> {
        let due = self.batches.due(node, now, |name| self.identity.numbering(name, now));
        let adding = self.identity.transactions().is_some_and(|it| it.has_partitions_to_add());
        self.batches.wake.control |= adding;
        due
    }

    /// The batches of the next request to `node`, and the protocol of their transaction.
    pub(crate) fn take_request(
        &mut self,
        node: NodeId,
        now: Instant,
    ) -> Result<(Vec<Outgoing>, Option<Protocol>), Option<Instant>> {
        self.due(node, now)?;
        self.requests += 1;
        let batches = self.batches.take(node, now, |name| self.identity.numbering(name, now));
        Ok((batches, self.identity.transactions().map(|it| it.protocol())))
    }

    /// `fault` is why the request as a whole failed, if it did.
    pub(crate) fn answered(
        &mut self,
        node: NodeId,
        answers: Vec<(Outgoing, Answer)>,
        hints: Hints,
        fault: Option<Failure<Error>>,
        now: Instant,
    ) {
        match fault {
            Some(failure) => self.raise(Source::Broker(node), failure),
            None => self.faults.clear(Source::Broker(node)),
        }
        answers.into_iter().for_each(|(batch, answer)| self.batches.answer(batch, answer, now));
        self.take_hints(hints, now);
        self.settle();
    }

    fn take_hints(&mut self, hints: Hints, now: Instant) {
        if hints.metadata_is_stale {
            self.metadata.request_refresh();
        }
        if hints.leaders.is_empty() {
            return;
        }
        hints
            .brokers
            .into_iter()
            .for_each(|(node, broker)| self.metadata.note_broker(node, broker));
        for (name, leader) in hints.leaders {
            if self.metadata.partition(&name).is_some_and(|it| it.leader.is_older_than(leader)) {
                self.metadata.note_leader(&name, leader);
            }
        }
        self.topics.update(&self.metadata, &mut self.batches, &self.faults.is_down(), now);
    }

    /// Expires what is out of time. Returns whether records are left that need more ticks.
    pub(crate) fn tick(&mut self, now: Instant) -> bool {
        let limit = self.settings.delivery_timeout.0;
        for slot in 0..self.batches.partitions().len() {
            let partition = &self.batches.partitions()[slot];
            if partition.oldest_deadline().is_some_and(|deadline| deadline <= now) {
                let cause = self
                    .fault_of(partition)
                    .or_else(|| self.faults.all().map(Failure::error).next());
                let error = Error::expired(partition.name.topic(), limit, cause.cloned());
                self.batches.expire(slot, now, &error, now);
            }
        }
        self.topics.expire(
            &mut self.batches,
            self.faults.get(Source::Metadata),
            &self.faults.is_down(),
            now,
        );
        let overdue = now.checked_sub(OVERDUE).unwrap_or(now);
        self.topics.leave_overdue_batches(&self.batches, &self.faults.is_down(), overdue);
        if self.topics.needs_metadata(&self.batches) {
            self.metadata.request_refresh();
        }
        let busy = || self.batches.partitions().iter().filter(|it| !it.is_idle());
        self.faults.retain_brokers(|node| busy().any(|it| it.leader().ok() == Some(node)));
        self.settle();
        !self.is_drained()
    }

    /// Frees the spare memory. The next record wakes the timer.
    pub(crate) fn rest(&mut self) {
        self.timer_sleeps = self.is_drained();
        self.batches.memory.trim();
    }

    pub(crate) fn timer_sleeps(&self) -> bool {
        self.timer_sleeps
    }

    fn is_drained(&self) -> bool {
        let counts = self.batches.counts();
        self.sent == counts.written + counts.failed && counts.in_flight == 0
    }

    /// Passes failures on to whoever answers for them.
    fn settle(&mut self) {
        loop {
            for Failed { error, receipt, sequence_broken } in
                std::mem::take(&mut self.batches.failed)
            {
                match self.identity.transactions() {
                    Some(transactions) => transactions.record_failed(&error, sequence_broken),
                    None => {
                        self.warnings.record_failed(error);
                        receipt.into_iter().for_each(|receipt| self.unreported.add(receipt));
                    }
                }
            }
            if let Some(error) = self.identity.transactions().and_then(|it| it.abort_error()) {
                self.topics.fail_unplaced(&error, &mut self.batches);
                self.batches.fail(&error, false);
            }
            if self.batches.failed.is_empty() {
                break;
            }
        }
        let awaited = self.identity.transactions().is_some() || !matches!(self.life, Life::Running);
        self.batches.wake.control |= awaited && self.is_drained();
    }

    /// Takes no more records, and aborts a transaction that is left open.
    pub(crate) fn close(&mut self, now: Instant) {
        if matches!(self.life, Life::Running) {
            self.life = Life::Closing(now + self.settings.close_timeout);
            self.batches.hurry_all(now);
            self.decide(None, Decision::Abort, now);
            (self.batches.wake.control, self.batches.wake.room) = (true, true);
        }
    }

    /// Whether the producer has stopped, and if not, when it will at the latest.
    pub(crate) fn stopped(&mut self, now: Instant) -> Result<(), Option<Instant>> {
        let in_transaction = self.identity.transactions().is_some_and(|it| it.is_open());
        match self.life {
            Life::Running => return Err(None),
            Life::Closing(_) if self.is_drained() && !in_transaction => self.stop(Error::Closed),
            Life::Closing(deadline) if now < deadline => return Err(Some(deadline)),
            Life::Closing(_) => {
                let late = Error::timeout("close", self.settings.close_timeout, self.root_cause());
                self.stop_with(&late, Error::Closed);
            }
            Life::Stopped(_) => {}
        }
        Ok(())
    }

    /// Fails every record with `error`, and every later call.
    pub(crate) fn stop(&mut self, error: Error) {
        let error = error.fatal();
        self.stop_with(&error, error.clone());
    }

    fn stop_with(&mut self, for_records: &Error, for_calls: Error) {
        if matches!(self.life, Life::Stopped(_)) {
            return;
        }
        self.life = Life::Stopped(for_calls);
        self.topics.fail_unplaced(for_records, &mut self.batches);
        self.batches.fail(for_records, true);
        self.batches.memory.trim();
        if let Some(transactions) = self.identity.transactions() {
            transactions.stop(for_records);
        }
        self.settle();
        (self.batches.wake.control, self.batches.wake.room) = (true, true);
    }
}
