//! One application around one consumer: its poll loop, its workers, and how it ends.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{Arc, OnceLock},
    task::Poll,
    time::Duration,
};

use fastrand::Rng;
use futures_core::Stream;
use ottla_consumer::{
    Ack, CommitFailure, Consumer, ConsumerConfig, ConsumerHandle, Error, ErrorCode, Record,
    TopicPartition,
};
use ottla_simulation::{Event, Member};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    callback::{Callback, Listener, PLANNED_FAILURE},
    journal::{Journal, number},
    logs::id_of,
    plan::{Commits, Dice, Habits, Intake, TOPICS, ms},
};

/// What the run tells an application to do. It cancels whatever poll is waiting.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Order {
    /// Does not poll for this long.
    Freeze(Duration),
    Subscribe(&'static [&'static str]),
    SubscribePattern,
    ReplaceListener,
    /// Unsubscribes, and subscribes again.
    Rejoin,
    /// Resumes what is paused.
    Resume,
    Exit(Exit),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Exit {
    CommitAndClose,
    /// As after a handler has failed, so the last records are not finished.
    Close,
    CloseWithoutCommit,
}

/// Who a member is, for all that write in its name.
#[derive(Clone)]
pub(crate) struct Persona {
    pub(crate) member: Member,
    pub(crate) habits: Habits,
    pub(crate) rough: bool,
    /// An earlier life, or a late request of its own, may hold its instance id.
    pub(crate) may_be_fenced: bool,
    pub(crate) journal: Journal,
}

impl Persona {
    pub(crate) fn report<T>(&self, outcome: Result<T, Error>) {
        let Err(error) = outcome else { return };
        let foreseen = match &error {
            Error::Callback { cause, .. } => cause.to_string() == PLANNED_FAILURE,
            Error::AckDropped { .. } => self.habits.drops_acks,
            // In a rough run, the process may have stood still with the record in hand.
            Error::Stalled { .. } => {
                self.rough || self.habits.drops_acks || self.habits.work > 1000
            }
            Error::Fenced { .. } => self.may_be_fenced,
            Error::Commit { failures, .. } => {
                self.rough || failures.values().all(|why| matches!(why, CommitFailure::NotOwned))
            }
            // Commits wait for a sync, which one rebalance after another can put off.
            Error::Group {
                code: ErrorCode::ILLEGAL_GENERATION | ErrorCode::REBALANCE_IN_PROGRESS,
                ..
            } => true,
            Error::BadBatch { .. }
            | Error::Connection { .. }
            | Error::Group { .. }
            | Error::Partition { .. }
            | Error::PollIntervalExceeded { .. }
            | Error::Protocol { .. }
            | Error::RebalanceStalled { .. }
            | Error::Timeout { .. }
            | Error::Topic { .. } => self.rough,
            _ => false,
        };
        let error = error.to_string();
        self.journal.write(Event::Failed { member: self.member, error, foreseen });
    }

    /// Leaves a partition alone once its revoke callback has begun, as does `set_paused`.
    pub(crate) fn seek(&self, consumer: &ConsumerHandle, name: &TopicPartition, offset: i64) {
        if !self.journal.owns(self.member, name) {
            return;
        }
        self.report(match offset {
            0 => consumer.seek_to_beginning([name]),
            _ => consumer.seek(name, offset),
        });
        self.journal.write(Event::Sought { member: self.member, partition: number(name), offset });
    }

    pub(crate) fn set_paused(
        &self,
        consumer: &ConsumerHandle,
        name: &TopicPartition,
        paused: bool,
    ) {
        if !self.journal.owns(self.member, name) {
            return;
        }
        self.report(if paused { consumer.pause([name]) } else { consumer.resume([name]) });
        self.journal.write(Event::Paused { member: self.member, partition: number(name), paused });
    }

    fn finish(&self, Delivery { ticket, id }: Delivery) {
        self.journal.write(Event::Finished { member: self.member, ticket });
        self.journal.mark_finished(id);
    }
}

#[derive(Clone, Copy)]
struct Delivery {
    ticket: u64,
    id: u64,
}

struct Application {
    persona: Persona,
    consumer: Consumer,
    rng: Rng,
    topics: &'static [&'static str],
    tickets: u64,
    /// Untracked records that the next poll or commit declares done.
    in_hand: Vec<Delivery>,
    workers: JoinSet<()>,
}

/// Runs until it is told to exit or meets a fatal error. `handle` is set once it has connected.
pub(crate) async fn live(
    persona: Persona,
    config: ConsumerConfig,
    topics: &'static [&'static str],
    rng: Rng,
    handle: Arc<OnceLock<ConsumerHandle>>,
    mut orders: mpsc::UnboundedReceiver<Order>,
) {
    let consumer = match Consumer::connect(config).await {
        Ok(consumer) => consumer,
        failed => return persona.report(failed),
    };
    handle.get_or_init(|| consumer.handle());
    let (in_hand, workers) = Default::default();
    let mut app = Application { persona, consumer, rng, topics, tickets: 0, in_hand, workers };
    app.listen();
    let exit = loop {
        let outcome = tokio::select! {
            biased;
            Some(order) = orders.recv() => match order {
                Order::Exit(exit) => break exit,
                order => app.obey(order).await,
            },
            outcome = app.turn() => outcome,
        };
        if let Err(error) = outcome {
            app.persona.report::<()>(Err(error.clone()));
            match error {
                Error::AckDropped { partition, .. } | Error::Stalled { partition, .. } => {
                    app.take_back(&partition);
                }
                Error::Usage { .. } => break Exit::Close,
                error if error.is_fatal() => break Exit::Close,
                _ => {}
            }
        }
    };
    app.exit(exit).await;
}

/// When a call is dropped.
#[derive(Clone, Copy)]
struct Patience {
    time: Duration,
    /// How often it may be found waiting, which reaches await points that take no time.
    waits: u32,
}

impl Patience {
    async fn with<T>(mut self, call: impl Future<Output = T>) -> Option<T> {
        let (mut call, time) = (pin!(call), self.time);
        let counted = poll_fn(|cx| match call.as_mut().poll(cx) {
            Poll::Pending if self.waits > 0 => {
                self.waits -= 1;
                Poll::Pending
            }
            Poll::Pending => Poll::Ready(None),
            Poll::Ready(value) => Poll::Ready(Some(value)),
        });
        timeout(time, counted).await.ok().flatten()
    }
}

impl Application {
    fn patience(&mut self) -> Patience {
        match self.persona.habits.cancels && !self.persona.journal.is_calm() {
            true if self.rng.bool() => Patience { time: ms(400), waits: self.rng.u32(..4) },
            true => Patience { time: self.rng.time(400), waits: u32::MAX },
            // Only one that commits by hand needs to look up from its poll.
            false if self.persona.habits.commits == Commits::Auto => {
                Patience { time: ms(60_000), waits: u32::MAX }
            }
            false => Patience { time: ms(400), waits: u32::MAX },
        }
    }

    fn listen(&mut self) {
        let listener = Listener { persona: self.persona.clone(), rng: self.rng.fork() };
        self.persona.report(match self.rng.bool() {
            true => self.consumer.subscribe_with_listener(self.topics, listener),
            false => self.consumer.subscribe_with_listener(self.topics, Callback(listener)),
        });
    }

    async fn obey(&mut self, order: Order) -> Result<(), Error> {
        match order {
            Order::Freeze(time) => sleep(time).await,
            Order::Subscribe(topics) => {
                self.topics = topics;
                self.consumer.subscribe(topics)?;
            }
            Order::SubscribePattern => self.consumer.subscribe_pattern(TOPICS.join("|"))?,
            Order::ReplaceListener => self.listen(),
            Order::Rejoin => {
                let left = self.patience().with(self.consumer.unsubscribe()).await;
                self.persona.report(left.transpose());
                self.consumer.subscribe(self.topics)?;
            }
            Order::Resume => {
                for name in &self.consumer.paused() {
                    self.persona.set_paused(&self.consumer.handle(), name, false);
                }
            }
            Order::Exit(_) => unreachable!("the loop ends first"),
        }
        Ok(())
    }

    /// Has a partition's unfinished records delivered again.
    fn take_back(&self, name: &TopicPartition) {
        let stats = self.consumer.stats();
        if let Some(offset) = stats.partitions.get(name).and_then(|stats| stats.commit_point) {
            self.persona.seek(&self.consumer.handle(), name, offset);
        }
    }

    async fn turn(&mut self) -> Result<(), Error> {
        let (habits, calm) = (self.persona.habits, self.persona.journal.is_calm());
        let taken = self.patience().with(self.take()).await.transpose()?;
        if !calm && (taken.is_none() || !self.in_hand.is_empty()) {
            sleep(self.rng.time(habits.work.min(120)) + ms(taken.map_or(10, |()| 0))).await;
        }
        if !calm && self.rng.one_in(10) {
            self.patience().with(self.consumer.finish_rebalance()).await.transpose()?;
        }
        let manual = habits.commits != Commits::Auto;
        if (manual && taken.is_none()) || self.rng.one_in(if manual { 4 } else { 30 }) {
            self.patience().with(self.commit()).await.transpose()?;
        }
        Ok(())
    }

    fn finish_in_hand(&mut self) {
        self.in_hand.drain(..).for_each(|delivery| self.persona.finish(delivery));
    }

    async fn commit(&mut self) -> Result<(), Error> {
        self.finish_in_hand();
        if self.rng.bool() { self.consumer.commit_nowait() } else { self.consumer.commit().await }
    }

    async fn take(&mut self) -> Result<(), Error> {
        self.finish_in_hand();
        match self.rng.pick(self.persona.habits.intakes) {
            Intake::Poll => {
                let records = self.consumer.poll().await?;
                records.iter().for_each(|record| self.hold(record));
                if self.persona.habits.commits == Commits::Offsets {
                    self.finish_in_hand();
                    let ends = records.partitions().map(|p| (p.topic_partition(), p.next_offset()));
                    self.consumer.commit_offsets_nowait(ends)?;
                    self.consumer.commit_nowait()?;
                }
            }
            Intake::Recv => {
                let record = self.consumer.recv().await?;
                self.hold(record.as_record());
            }
            Intake::Tracked => {
                for (record, ack) in self.consumer.poll_tracked().await? {
                    self.delegate(record.as_record(), ack);
                }
            }
            Intake::Stream => {
                let mut stream = self.consumer.stream();
                let item = poll_fn(|cx| Pin::new(&mut stream).poll_next(cx)).await;
                drop(stream);
                let (record, ack) = item.expect("a stream ends only after an error")?;
                self.delegate(record.as_record(), ack);
            }
        }
        Ok(())
    }

    fn receive(&mut self, record: Record<'_>) -> Delivery {
        self.tickets += 1;
        let (ticket, id) = (self.tickets, id_of(record.value()));
        self.persona.journal.write(Event::Delivered {
            member: self.persona.member,
            partition: number(record.topic_partition()),
            offset: record.offset(),
            id,
            ticket,
        });
        Delivery { ticket, id }
    }

    fn hold(&mut self, record: Record<'_>) {
        let delivery = self.receive(record);
        self.in_hand.push(delivery);
    }

    fn delegate(&mut self, record: Record<'_>, ack: Ack) {
        let (delivery, persona) = (self.receive(record), self.persona.clone());
        let calm = persona.journal.is_calm();
        let time = self.rng.time(if calm { 5 } else { persona.habits.work });
        let drops = !calm && persona.habits.drops_acks && self.rng.one_in(8);
        let heeds_revoke = self.rng.one_in(3);
        while self.workers.try_join_next().is_some() {}
        self.workers.spawn(async move {
            if !time.is_zero() {
                sleep(time).await;
            }
            if !(drops || (heeds_revoke && ack.is_revoked())) {
                persona.finish(delivery);
                ack.done();
            }
        });
    }

    async fn exit(mut self, exit: Exit) {
        let member = self.persona.member;
        let outcome = match exit {
            Exit::CommitAndClose => {
                self.finish_in_hand();
                self.persona.report(self.consumer.commit().await);
                self.consumer.close().await
            }
            Exit::Close => self.consumer.close().await,
            Exit::CloseWithoutCommit => {
                self.persona.journal.write(Event::Abandoned { member });
                self.consumer.close_without_commit().await
            }
        };
        if !matches!(outcome, Err(Error::Timeout { .. })) {
            self.persona.journal.write(Event::Closed { member });
        }
        self.persona.report(outcome);
    }
}
