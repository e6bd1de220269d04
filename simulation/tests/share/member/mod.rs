//! One application around one share consumer. Once the run is calm, it finishes every job.

mod poll_loop;
mod processor;

use std::sync::Arc;

use fastrand::Rng;
use ottla_consumer::{Error, OwnedRecord, ShareConsumer, ShareConsumerConfig};
use ottla_simulation::share::{Ack, Event, Job, Member, Place};
use tokio::{sync::Notify, time::sleep};

use super::{
    Journal,
    logs::SLOW,
    plan::{LOCK_DURATION, Plan, Renewal, TOPIC},
};
use crate::{dice::Dice, records::id_of};

#[derive(Clone)]
pub(super) struct Application {
    pub(super) member: Member,
    pub(super) plan: Plan,
    pub(super) journal: Journal,
}

impl Application {
    /// Runs until `shutdown` is notified, or an error stops it.
    pub(super) async fn run(
        self,
        config: ShareConsumerConfig,
        shutdown: Arc<Notify>,
        mut rng: Rng,
    ) {
        let Some(consumer) = self.report(ShareConsumer::connect(config).await) else { return };
        consumer.subscribe([TOPIC]).unwrap();
        let outcome = match rng.one_in(3) {
            true => processor::run(&self, consumer, shutdown.notified(), rng).await,
            false => poll_loop::run(&self, consumer, shutdown.notified(), rng).await,
        };
        if self.report(outcome).is_some() {
            self.journal.write(Event::Flushing { member: self.member });
            self.journal.write(Event::Flushed { member: self.member });
        }
    }

    fn receive(&self, record: &OwnedRecord, delivery_count: u16) -> Job {
        let (member, job, id) = (self.member, self.journal.number(), id_of(record.value()));
        let place = Place { partition: record.partition() as usize, offset: record.offset() };
        self.journal.write(Event::Delivered { member, job, place, id, delivery_count });
        job
    }

    /// Takes as long as the record's job does.
    async fn work(&self, record: &OwnedRecord, rng: &mut Rng) {
        // Without renewal, a job that stayed slow could never be accepted.
        let may_be_slow = self.plan.renewal == Renewal::Allowed || !self.journal.is_calm();
        match record.value().is_some_and(|value| value.ends_with(SLOW)) && may_be_slow {
            true => sleep(3 * LOCK_DURATION).await,
            false => sleep(rng.time(if self.journal.is_calm() { 20 } else { 300 })).await,
        }
    }

    fn misbehaves(&self, one_in: u32, rng: &mut Rng) -> bool {
        !self.journal.is_calm() && rng.one_in(one_in)
    }

    fn ack(&self, job: Job, ack: Ack) {
        self.journal.write(Event::Acked { job, ack });
    }

    fn report<T>(&self, outcome: Result<T, Error>) -> Option<T> {
        let Err(error) = outcome else { return outcome.ok() };
        let (member, foreseen) = (self.member, self.foresees(&error));
        self.journal.write(Event::Failed { member, error: error.to_string(), foreseen });
        if let Error::AckFailed { partition, offsets, .. } = error {
            for offset in offsets {
                let place = Place { partition: partition.partition() as usize, offset };
                self.journal.write(Event::AckFailed { member, place });
            }
        }
        None
    }

    fn foresees(&self, error: &Error) -> bool {
        match error {
            // An application whose workers are all busy does not poll.
            Error::PollIntervalExceeded { .. } => true,
            Error::LockWindowFull { .. } => self.plan.has_small_window,
            Error::AckFailed { .. }
            | Error::Cancelled { .. }
            | Error::Connection { .. }
            | Error::Group { .. }
            | Error::Handler { .. }
            | Error::LockNotRenewed { .. }
            | Error::NoAssignment { .. }
            | Error::Partition { .. }
            | Error::Timeout { .. }
            | Error::Topic { .. } => self.plan.rough,
            _ => false,
        }
    }
}
