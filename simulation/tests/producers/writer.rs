//! One application around one producer. Once the run is calm, it writes to every partition and ends.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use fastrand::Rng;
use ottla_producer::{
    Delivery, Error, Message, Producer, ProducerConfig, Stats, Transaction, TransactionalProducer,
};
use ottla_simulation::producers::{self, Event, Id};
use ottla_testkit::Release;
use tokio::{task::JoinSet, time::sleep};

use super::{
    Journal,
    plan::{LARGEST_VALUE, OUTPUT, Plan},
};
use crate::{
    dice::{Dice, ms},
    patience::Patience,
};

/// What the run and one life of a producer tell each other.
#[derive(Default)]
pub(super) struct Signals {
    pub(super) must_close: AtomicBool,
    /// Another life has been started with its transactional id, or it with another's.
    pub(super) may_be_fenced: AtomicBool,
    /// It has written all that was asked of it after the faults.
    pub(super) has_recovered: AtomicBool,
}

pub(super) struct Writer {
    pub(super) producer: producers::Producer,
    pub(super) plan: Plan,
    pub(super) journal: Journal,
    pub(super) signals: Arc<Signals>,
    pub(super) rng: Rng,
}

/// A writer that has connected.
struct Session {
    writer: Writer,
    /// Each awaits one delivery, and gives whether it succeeded.
    deliveries: JoinSet<bool>,
    most_buffered: usize,
}

impl Writer {
    pub(super) fn fail(&self, error: &dyn std::fmt::Display, foreseen: bool) {
        let (producer, error) = (self.producer, error.to_string());
        self.journal.write(Event::Failed { producer, error, foreseen });
    }

    fn report<T>(&self, outcome: Result<T, Error>) -> Option<T> {
        let foreseen = |error| foresees(error, self.plan, &self.signals);
        outcome.as_ref().err().inspect(|error| self.fail(error, foreseen(error)));
        outcome.ok()
    }

    pub(super) fn goes_on(&self) -> bool {
        !self.signals.must_close.load(Relaxed) && !self.signals.has_recovered.load(Relaxed)
    }

    pub(super) async fn write_records(self, config: ProducerConfig) {
        let Some(producer) = self.report(Producer::connect(config).await) else { return };
        let mut session = Session { writer: self, deliveries: JoinSet::new(), most_buffered: 0 };
        while session.writer.goes_on() {
            let was_calm = session.writer.journal.is_calm();
            let mut all_written = session.burst(&Target::Log(&producer)).await;
            if was_calm || session.writer.rng.one_in(5) {
                all_written &= session.flush(producer.flush()).await;
            }
            session.end_turn(was_calm && all_written, &producer.stats()).await;
        }
        // Closing goes on if it is cancelled, and the next call waits for it.
        session.flush(producer.close()).await;
        session.writer.report(producer.close().await);
        session.end(&producer.stats()).await;
    }

    pub(super) async fn write_transactions(self, config: ProducerConfig, host: u32) {
        let asked = self.journal.now();
        let Some(producer) = self.report(TransactionalProducer::connect(config).await) else {
            return;
        };
        self.journal.write(Event::TookOver {
            producer: self.producer,
            transactional_id: host,
            asked,
        });
        let mut session = Session { writer: self, deliveries: JoinSet::new(), most_buffered: 0 };
        while session.writer.goes_on() {
            let was_calm = session.writer.journal.is_calm();
            let outcome = session.transact(&producer).await;
            let is_fatal = outcome.as_ref().is_err_and(Error::is_fatal);
            let committed = session.writer.report(outcome) == Some(true);
            if is_fatal {
                break;
            }
            session.end_turn(was_calm && committed, &producer.stats()).await;
        }
        session.writer.report(producer.close().await);
        session.end(&producer.stats()).await;
    }
}

pub(super) fn foresees(error: &Error, plan: Plan, signals: &Signals) -> bool {
    let may_be_fenced = signals.may_be_fenced.load(Relaxed);
    match error {
        Error::BufferFull | Error::Aborted { cause: None, .. } => true,
        Error::Aborted { cause: Some(cause), .. } | Error::Undelivered { cause, .. } => {
            foresees(cause, plan, signals)
        }
        Error::InDoubt { cause, .. } => foresees(cause, plan, signals),
        // Such a broker cannot raise the epoch after a batch was given up.
        Error::Stopped { cause, .. } if plan.release == Release::V2_1 => {
            matches!(**cause, Error::Aborted { .. }) && foresees(cause, plan, signals)
        }
        // A transaction that has timed out may be told as a fencing.
        Error::Fenced { .. } | Error::Coordinator { .. } | Error::Partition { .. } => {
            plan.rough || may_be_fenced
        }
        Error::Connection { .. }
        | Error::Expired { .. }
        | Error::Protocol { .. }
        | Error::Timeout { .. }
        | Error::Topic { .. } => plan.rough,
        // A rebalance can come between a poll and its commit.
        Error::Group { .. } => true,
        Error::Closed => plan.rough && signals.must_close.load(Relaxed),
        _ => false,
    }
}

enum Target<'a> {
    Log(&'a Producer),
    Transaction(&'a Transaction, producers::Transaction),
}

impl Target<'_> {
    async fn send(&self, message: &Message<'_>, waits: bool) -> Result<Delivery, Error> {
        match (self, waits) {
            (Self::Log(producer), true) => producer.send(message).await,
            (Self::Log(producer), false) => producer.try_send(message),
            (Self::Transaction(transaction, _), true) => transaction.send(message).await,
            (Self::Transaction(transaction, _), false) => transaction.try_send(message),
        }
    }
}

impl Session {
    fn misbehaves(&mut self, one_in: u32) -> bool {
        !self.writer.journal.is_calm() && self.writer.rng.one_in(one_in)
    }

    fn patience(&mut self) -> Patience {
        match self.misbehaves(6) {
            true => Patience::short(&mut self.writer.rng),
            false => Patience::time(ms(100_000)),
        }
    }

    /// Sends a few records, or one to each partition once the run is calm. Gives whether all were
    /// taken.
    async fn burst(&mut self, target: &Target<'_>) -> bool {
        let Writer { plan, journal, rng, .. } = &mut self.writer;
        let (count, mut all_taken) = (rng.pick(&[1, 3, 12]), true);
        let mut any = || rng.bool().then(|| rng.i32(0..plan.partitions));
        let partitions: Vec<_> = match journal.is_calm() {
            true => (0..plan.partitions).map(Some).collect(),
            false => (0..count).map(|_| any()).collect(),
        };
        for partition in partitions {
            all_taken &= self.send(target, partition).await.is_some();
            if self.misbehaves(4) {
                sleep(self.writer.rng.time(20)).await;
            }
        }
        all_taken
    }

    async fn send(&mut self, target: &Target<'_>, partition: Option<i32>) -> Option<()> {
        let (patience, waits) = (self.patience(), !self.misbehaves(4));
        let Writer { producer, journal, rng, .. } = &mut self.writer;
        let (producer, id) = (*producer, journal.number());
        let mut value = id.to_be_bytes().to_vec();
        value.resize_with(rng.pick(&[8, 8, LARGEST_VALUE]), || rng.u8(..));
        let mut message = Message::to(OUTPUT).partition(partition).value(value).timestamp(1);
        if rng.bool() {
            message = message.key(vec![rng.u8(..12)]);
        }
        let delivery = self.writer.report(patience.with(target.send(&message, waits)).await?)?;
        let transaction = match target {
            Target::Log(_) => None,
            Target::Transaction(_, number) => Some(*number),
        };
        self.writer.journal.write(Event::Sent { producer, id, transaction, partition });
        match self.misbehaves(4) {
            true => self.writer.journal.write(Event::Unawaited { id }),
            false => self.watch(id, delivery),
        }
        Some(())
    }

    fn watch(&mut self, id: Id, delivery: Delivery) {
        let Writer { producer, plan, journal, signals, .. } = &self.writer;
        let (producer, plan, journal, signals) =
            (*producer, *plan, journal.clone(), Arc::clone(signals));
        self.deliveries.spawn(async move {
            let outcome = delivery.await;
            match &outcome {
                Ok(at) => journal.write(Event::Written {
                    id,
                    partition: at.partition(),
                    offset: at.offset().unwrap_or(-1),
                }),
                Err(error) => {
                    let foreseen = foresees(error, plan, &signals);
                    journal.write(Event::Failed { producer, error: error.to_string(), foreseen });
                    if !error.is_in_doubt() {
                        journal.write(Event::NotWritten { id });
                    }
                }
            }
            outcome.is_ok()
        });
    }

    /// Gives whether every record since the last flush is written.
    async fn flush(&mut self, call: impl Future<Output = Result<(), Error>>) -> bool {
        let Some(outcome) = self.patience().with(call).await else { return false };
        let mut ok = self.writer.report(outcome).is_some();
        self.writer.journal.write(Event::Flushed { producer: self.writer.producer, ok });
        while let Some(written) = self.deliveries.join_next().await {
            ok &= written.unwrap();
        }
        ok
    }

    /// Gives whether the transaction took every record and is known to be committed.
    async fn transact(&mut self, producer: &TransactionalProducer) -> Result<bool, Error> {
        let Some(open) = self.patience().with(producer.begin()).await.transpose()? else {
            return Ok(false);
        };
        let transaction = self.writer.journal.number();
        let all_taken = self.burst(&Target::Transaction(&open, transaction)).await;
        if self.misbehaves(3) {
            let longest = if self.writer.plan.rough && self.misbehaves(8) { 4000 } else { 100 };
            sleep(self.writer.rng.time(longest)).await;
        }
        if self.misbehaves(10) {
            return Ok(false);
        }
        if self.misbehaves(6) {
            return self.patience().with(open.abort()).await.transpose().map(|_| false);
        }
        self.writer
            .journal
            .write(Event::Committing { producer: self.writer.producer, transaction });
        let Some(outcome) = self.patience().with(open.commit()).await else { return Ok(false) };
        if !outcome.as_ref().is_err_and(Error::is_in_doubt) {
            self.writer.journal.write(Event::Ended { transaction, committed: outcome.is_ok() });
        }
        outcome.map(|()| all_taken)
    }

    async fn end_turn(&mut self, has_recovered: bool, stats: &Stats) {
        self.most_buffered = self.most_buffered.max(stats.buffered_bytes);
        self.writer.signals.has_recovered.store(has_recovered, Relaxed);
        sleep(self.writer.rng.time(400) + ms(20)).await;
    }

    /// The producer is closed, so every delivery must have its outcome.
    async fn end(self, stats: &Stats) {
        let Writer { producer, plan, journal, .. } = self.writer;
        journal.write(Event::Buffered {
            producer,
            bytes: self.most_buffered,
            bound: plan.buffer_memory,
        });
        self.deliveries.join_all().await;
        let what = format!("pending records of producer {producer}");
        journal.write(Event::Leftover { what, count: stats.pending_records as usize });
    }
}
