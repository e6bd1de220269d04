//! An application that gives its consumer to a `Processor`, with handlers that are slow and fail.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use fastrand::Rng;
use ottla_consumer::{Attempt, BoxError, Consumer, Error, ErrorCode, OwnedRecord, Processor};
use ottla_simulation::consumers::{Event, Order};
use tokio::time::sleep;

use super::{Command, Commands, Persona, persona::PLANNED_FAILURE};
use crate::{
    records::id_of,
    dice::{Dice, ms},
};

/// Writes down that a handler was cancelled, unless it is told that the handler has returned.
struct Running(Option<Persona>);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(Persona { member, journal, .. }) = self.0.take() {
            journal.write(Event::Cancelled { member });
        }
    }
}

struct Handler {
    persona: Persona,
    order: Order,
    /// One attempt in this many fails, if any.
    failures: Option<u32>,
    rng: Mutex<Rng>,
    /// The ticket of the last attempt that failed, by the id of its record.
    failed: Mutex<BTreeMap<u64, u64>>,
}

impl Handler {
    async fn handle(
        self: Arc<Self>,
        record: OwnedRecord,
        attempt: Attempt,
    ) -> Result<(), BoxError> {
        let (persona, mut rng) = (&self.persona, self.rng.lock().unwrap().fork());
        let ticket = persona.receive(record.as_record(), Some(self.order));
        let time = rng.time(if persona.journal.is_calm() { 5 } else { persona.habits.work });
        if !time.is_zero() {
            let mut running = Running(Some(persona.clone()));
            sleep(time).await;
            running.0 = None;
        }
        let fails = self.failures.is_some_and(|n| !persona.journal.is_calm() && rng.one_in(n));
        if fails || (attempt.is_revoked() && rng.one_in(3)) {
            self.failed.lock().unwrap().insert(id_of(record.value()), ticket);
            return Err(PLANNED_FAILURE.into());
        }
        persona.finish(ticket);
        Ok(())
    }

    async fn set_aside(self: Arc<Self>, record: OwnedRecord) -> Result<(), BoxError> {
        let ticket = self.failed.lock().unwrap().remove(&id_of(record.value()));
        self.persona.finish(ticket.expect("only a record that has failed is set aside"));
        Ok(())
    }
}

pub(super) async fn run(
    persona: Persona,
    consumer: Consumer,
    order: Order,
    mut rng: Rng,
    mut commands: Commands,
) {
    let handler = Arc::new(Handler {
        persona: persona.clone(),
        order,
        failures: rng.pick(&[None, None, Some(10), Some(2)]),
        rng: Mutex::new(rng.fork()),
        failed: Mutex::default(),
    });
    let (hook, reporter) = (Arc::clone(&handler), persona.clone());
    let mut processor =
        Processor::new(move |record, attempt| handler.clone().handle(record, attempt))
            .concurrency(rng.pick(&[1, 2, 16]))
            .retries(rng.pick(&[0, 2, u32::MAX]))
            .retry_backoff(ms(20), ms(200))
            .order(match order {
                Order::ByKey => ottla_consumer::Order::ByKey,
                Order::ByPartition => ottla_consumer::Order::ByPartition,
                Order::Unordered => ottla_consumer::Order::Unordered,
            });
    if !rng.one_in(4) {
        processor = processor.on_failure(move |record, _| hook.clone().set_aside(record));
    }
    if rng.bool() {
        processor = processor.on_error(move |error| {
            reporter.report::<()>(Err(error));
            Ok(())
        });
    }

    let (member, journal) = (persona.member, &persona.journal);
    let shutdown = async {
        while !matches!(commands.recv().await, Some(Command::Exit(_)) | None) {}
        journal.write(Event::Closing { member });
    };
    match processor.run(consumer, shutdown).await {
        Ok(()) => {
            journal.write(Event::Closed { member });
            journal.write(Event::ClosedOk { member });
        }
        Err(error) => persona.fail(&error, persona.foresees(&error) && !passes_by_itself(&error)),
    }
}

/// Whether an error is one that must not stop a processor.
fn passes_by_itself(error: &Error) -> bool {
    match error {
        Error::Connection { .. }
        | Error::PollIntervalExceeded { .. }
        | Error::RebalanceStalled { .. }
        | Error::Stalled { .. } => true,
        Error::Group { code, .. } | Error::Partition { code, .. } | Error::Topic { code, .. } => {
            !matches!(
                *code,
                ErrorCode::GROUP_AUTHORIZATION_FAILED | ErrorCode::TOPIC_AUTHORIZATION_FAILED
            )
        }
        _ => false,
    }
}
