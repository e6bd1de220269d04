//! An application that gives its consumer to a processor, with a handler that is slow and fails.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use fastrand::Rng;
use ottla_consumer::{Attempt, BoxError, Error, OwnedRecord, Processor, ShareConsumer};
use ottla_simulation::share::{Ack, Id, Job};

use super::Application;
use crate::{
    dice::{Dice, ms},
    records::id_of,
};

struct Handler {
    application: Application,
    rng: Mutex<Rng>,
    /// The job that a record's retries belong to.
    jobs: Mutex<BTreeMap<(Id, u16), Job>>,
    /// The job of each record's last failure.
    failed: Mutex<BTreeMap<Id, Job>>,
}

impl Handler {
    async fn handle(
        self: Arc<Self>,
        record: OwnedRecord,
        attempt: Attempt,
    ) -> Result<(), BoxError> {
        let (application, mut rng) = (&self.application, self.rng.lock().unwrap().fork());
        let (id, count) = (id_of(record.value()), attempt.delivery_count().unwrap());
        if attempt.number() == 1 {
            self.jobs.lock().unwrap().insert((id, count), application.receive(&record, count));
        }
        let job = self.jobs.lock().unwrap()[&(id, count)];
        application.work(&record, &mut rng).await;
        if application.misbehaves(6, &mut rng) {
            self.failed.lock().unwrap().insert(id, job);
            return Err("a planned failure".into());
        }
        application.ack(job, Ack::Accept);
        Ok(())
    }

    async fn reject(self: Arc<Self>, record: OwnedRecord) -> Result<(), BoxError> {
        self.application.ack(self.failed.lock().unwrap()[&id_of(record.value())], Ack::Reject);
        Ok(())
    }
}

pub(super) async fn run(
    application: &Application,
    consumer: ShareConsumer,
    shutdown: impl Future<Output = ()>,
    mut rng: Rng,
) -> Result<(), Error> {
    let handler = Arc::new(Handler {
        application: application.clone(),
        rng: Mutex::new(rng.fork()),
        jobs: Mutex::default(),
        failed: Mutex::default(),
    });
    let reporter = application.clone();
    let mut processor = Processor::with_state(Arc::clone(&handler), Handler::handle)
        .concurrency(rng.pick(&[1, 2, 16]))
        .retries(rng.pick(&[0, 2, u32::MAX]))
        .retry_backoff(ms(20), ms(200))
        .brake(rng.pick(&[None, Some(ms(300_000))]))
        .on_error(move |error| {
            reporter.report::<()>(Err(error));
            Ok(())
        });
    // Without the hook, a record that runs out of retries stops the processor.
    if !(application.plan.rough && rng.one_in(3)) {
        processor = processor.on_failure(move |record, _| Arc::clone(&handler).reject(record));
    }
    processor.run_share_group(consumer, shutdown).await
}
