//! An application that polls by itself, and runs each job on a task.

use std::pin::pin;

use fastrand::Rng;
use ottla_consumer::{Error, OwnedRecord, ShareAck, ShareConsumer, ShareRecords};
use ottla_simulation::share::{Ack, Event, Job};
use tokio::task::JoinSet;

use super::Application;
use crate::{
    dice::{Dice, ms},
    patience::Patience,
};

/// From this delivery on a record is not released, so that the application alone never exhausts one.
const LAST_TRY: u16 = 3;

/// Gives the outcome of closing.
pub(super) async fn run(
    application: &Application,
    mut consumer: ShareConsumer,
    shutdown: impl Future<Output = ()>,
    mut rng: Rng,
) -> Result<(), Error> {
    let (workers, counts_idle_workers) = (rng.pick(&[1, 3, 16]), rng.bool());
    let (mut jobs, mut shutdown) = (JoinSet::new(), pin!(shutdown));
    loop {
        let idle = workers - jobs.len().min(workers);
        let limit = counts_idle_workers.then_some(idle);
        let patience = match application.misbehaves(6, &mut rng) {
            true => Patience::short(&mut rng),
            false => Patience::time(ms(100_000)),
        };
        let polled = tokio::select! {
            biased;
            () = &mut shutdown => break,
            Some(ended) = jobs.join_next() => ended.map(|()| None).unwrap(),
            polled = patience.with(poll(&mut consumer, limit)), if idle > 0 => polled,
        };
        if let Some(records) = polled.and_then(|polled| application.report(polled)) {
            assert!(limit.is_none_or(|limit| records.len() <= limit), "{records:?} for {limit:?}");
            for (record, ack) in records {
                let job = application.receive(&record, ack.delivery_count());
                jobs.spawn(handle(application.clone(), job, record, ack, rng.fork()));
            }
        }
        if rng.one_in(10) {
            flush(application, &consumer).await;
        }
    }
    // Jobs go on while the consumer drains.
    consumer.close().await
}

async fn poll(consumer: &mut ShareConsumer, limit: Option<usize>) -> Result<ShareRecords, Error> {
    match limit {
        Some(limit) => consumer.poll_at_most(limit).await,
        None => consumer.poll().await,
    }
}

async fn flush(application: &Application, consumer: &ShareConsumer) {
    let Application { member, journal, .. } = application;
    journal.write(Event::Flushing { member: *member });
    if application.report(consumer.flush().await).is_some() {
        journal.write(Event::Flushed { member: *member });
    }
}

async fn handle(
    application: Application,
    job: Job,
    record: OwnedRecord,
    ack: ShareAck,
    mut rng: Rng,
) {
    application.work(&record, &mut rng).await;
    let fails = ack.delivery_count() < LAST_TRY && application.misbehaves(5, &mut rng);
    let (said, confirmation) = match (fails, rng.u32(..8)) {
        (true, 0..4) => return drop(ack),
        (true, _) => (Ack::Release, ack.release()),
        (false, 0) => (Ack::Reject, ack.reject()),
        (false, _) => (Ack::Accept, ack.accept()),
    };
    application.ack(job, said);
    if rng.bool() {
        // A failure is not reported here, since `poll`, `flush` or `close` must tell of it too.
        if confirmation.await.is_ok() {
            application.journal.write(Event::Confirmed { job });
        }
    }
}
