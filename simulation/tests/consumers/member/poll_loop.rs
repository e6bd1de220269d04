//! An application that polls by itself: its loop, its workers, and how it ends.

use std::{future::poll_fn, pin::Pin, sync::atomic::Ordering::Relaxed};

use fastrand::Rng;
use futures_core::Stream;
use ottla_consumer::{Ack, CommitFailure, Consumer, Error, Record, TopicPartition};
use ottla_simulation::consumers::Event;
use tokio::{task::JoinSet, time::sleep};

use super::{Command, Commands, Commits, Exit, Persona, Subscription, habits::Intake};
use crate::{
    consumers::journal::number,
    dice::{Dice, ms},
    patience::Patience,
};

struct Application {
    persona: Persona,
    consumer: Consumer,
    rng: Rng,
    /// The present one, or the last while a partition is assigned by hand.
    subscription: Subscription,
    by_hand: Option<TopicPartition>,
    /// The tickets of untracked records that the next poll or commit declares done.
    in_hand: Vec<u64>,
    workers: JoinSet<()>,
}

pub(super) async fn run(
    persona: Persona,
    consumer: Consumer,
    subscription: Subscription,
    rng: Rng,
    mut commands: Commands,
) {
    let (by_hand, in_hand, workers) = Default::default();
    let mut app = Application { persona, consumer, rng, subscription, by_hand, in_hand, workers };
    let exit = loop {
        let outcome = tokio::select! {
            biased;
            Some(command) = commands.recv() => match command {
                Command::Exit(exit) => break exit,
                command => app.obey(command).await,
            },
            outcome = app.turn() => outcome,
        };
        if let Err(error) = outcome {
            app.persona.report::<()>(Err(error.clone()));
            match error {
                Error::AckDropped { partition, .. } | Error::Stalled { partition, .. } => {
                    app.take_back(&partition);
                }
                Error::BadBatch { partition, resume_offset: Some(offset), .. } => {
                    app.skip_bad_batch(&partition, offset).await;
                }
                Error::Usage { .. } => break Exit::Close,
                error if error.is_fatal() => break Exit::Close,
                _ => {}
            }
        }
    };
    app.exit(exit).await;
}

impl Application {
    fn patience(&mut self) -> Patience {
        match self.persona.habits.cancels && !self.persona.journal.is_calm() {
            true => Patience::short(&mut self.rng),
            // Only one that commits by hand needs to look up from its poll.
            false if self.persona.habits.commits == Commits::Auto => Patience::time(ms(60_000)),
            false => Patience::time(ms(400)),
        }
    }

    async fn obey(&mut self, command: Command) -> Result<(), Error> {
        match command {
            Command::Freeze(time) => sleep(time).await,
            Command::Subscribe(subscription) => self.subscribe(subscription).await?,
            Command::ReplaceListener => self.replace_listener().await?,
            Command::Rejoin => {
                let patience = self.patience();
                let left = patience.with(self.unsubscribe()).await;
                self.persona.report(left.transpose());
                self.subscribe(self.subscription).await?;
            }
            Command::Assign(name, offset) => self.assign(name, offset).await?,
            Command::Exit(_) => unreachable!("the loop ends first"),
        }
        Ok(())
    }

    async fn subscribe(&mut self, subscription: Subscription) -> Result<(), Error> {
        if self.by_hand.is_some() {
            let left = self.unsubscribe().await;
            self.persona.report(left);
        }
        if std::mem::replace(&mut self.subscription, subscription) != subscription {
            self.persona.journal.write(Event::Subscribed { member: self.persona.member });
        }
        subscription.apply(&self.consumer)
    }

    async fn replace_listener(&mut self) -> Result<(), Error> {
        self.subscribe(self.subscription).await?;
        self.subscription.listen(&self.consumer, &self.persona, &mut self.rng)
    }

    async fn unsubscribe(&mut self) -> Result<(), Error> {
        let (member, journal) = (self.persona.member, self.persona.journal.clone());
        self.give_up_by_hand();
        journal.write(Event::Subscribed { member });
        let left = self.consumer.unsubscribe().await;
        // What it heard while it was leaving does not count either.
        journal.write(Event::Subscribed { member });
        left
    }

    fn give_up_by_hand(&mut self) {
        if let Some(name) = self.by_hand.take() {
            let (member, partition) = (self.persona.member, number(&name));
            self.persona.journal.write(Event::Unassigned { member, partition, lost: false });
        }
    }

    async fn assign(&mut self, name: TopicPartition, offset: Option<i64>) -> Result<(), Error> {
        // A listener that has yet to take over must leave the partition alone.
        if self.rng.bool() {
            self.replace_listener().await?;
        }
        let left = self.unsubscribe().await;
        if left.is_err() || self.persona.journal.is_calm() {
            return left.and(self.subscribe(self.subscription).await);
        }
        self.consumer.assign([(&name, offset)])?;
        let Persona { member, journal, memory, .. } = self.persona.clone();
        memory.has_assigned_by_hand.store(true, Relaxed);
        let partition = number(&name);
        journal.write(Event::AssignedByHand { member, partition });
        if let Some(offset) = offset {
            journal.write(Event::Sought { member, partition, offset });
        }
        self.by_hand = Some(name);
        Ok(())
    }

    /// Pauses the partition while it makes up its mind, and then seeks as the error advises.
    async fn skip_bad_batch(&mut self, name: &TopicPartition, offset: i64) {
        let (persona, handle) = (&self.persona, self.consumer.handle());
        let Persona { member, habits, journal, .. } = persona;
        if !habits.skips_bad_batches || journal.is_calm() || !journal.owns(*member, name) {
            return;
        }
        let place =
            || (journal.seeks(), handle.stats().partitions.get(name).and_then(|p| p.position));
        let before = place();
        persona.set_paused(&handle, name, true);
        sleep(self.rng.time(1500)).await;
        if let (_, Some(position)) = before
            && position < offset
            && place() == before
            && !journal.is_rewritten(name)
        {
            persona.report(handle.seek(name, offset));
            let (member, partition) = (*member, number(name));
            journal.write(Event::SkippedBatch { member, partition, offsets: position..offset });
        }
        persona.set_paused(&handle, name, false);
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
        self.in_hand.drain(..).for_each(|ticket| self.persona.finish(ticket));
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

    fn hold(&mut self, record: Record<'_>) {
        self.in_hand.push(self.persona.receive(record, None));
    }

    fn delegate(&mut self, record: Record<'_>, ack: Ack) {
        let (ticket, persona) = (self.persona.receive(record, None), self.persona.clone());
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
                persona.finish(ticket);
                ack.done();
            }
        });
    }

    async fn exit(mut self, exit: Exit) {
        let (member, journal) = (self.persona.member, self.persona.journal.clone());
        let mut commits = self.persona.habits.commits == Commits::Auto;
        if matches!(exit, Exit::CommitAndClose) {
            self.finish_in_hand();
        }
        journal.write(Event::Closing { member });
        if matches!(exit, Exit::CommitAndClose) {
            let committed = self.consumer.commit().await;
            commits = match &committed {
                // It has just been told that its partitions are lost, and `close` does not repeat that.
                Err(Error::Commit { failures, .. }) => {
                    commits && !failures.values().all(|why| matches!(why, CommitFailure::NotOwned))
                }
                _ => commits || committed.is_ok(),
            };
            self.persona.report(committed);
        }
        self.give_up_by_hand();
        let outcome = match exit {
            Exit::CommitAndClose | Exit::Close => self.consumer.close().await,
            Exit::CloseWithoutCommit => {
                commits = false;
                journal.write(Event::Abandoned { member });
                self.consumer.close_without_commit().await
            }
        };
        if !matches!(outcome, Err(Error::Timeout { .. })) {
            journal.write(Event::Closed { member });
        }
        if commits && outcome.is_ok() {
            journal.write(Event::ClosedOk { member });
        }
        self.persona.report(outcome);
    }
}
