//! Applications that give their consumer to a processor, with handlers that are slow and fail.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use fastrand::Rng;
use ottla_consumer::{
    Attempt, BatchProcessor, BoxError, Consumer, OwnedRecord, Processor, Record, Records,
};
use ottla_simulation::consumers::Order;

use super::{Commands, Persona, engine, persona::PLANNED_FAILURE};
use crate::{
    dice::{Dice, ms},
    records::id_of,
};

pub(super) const HANDLER_TIMEOUT: Duration = ms(600);

struct Handler {
    persona: Persona,
    timeout: Option<Duration>,
    is_paused: AtomicBool,
    rng: Mutex<Rng>,
    /// The ticket of each record's last attempt, by its id.
    attempts: Mutex<BTreeMap<u64, u64>>,
}

impl Handler {
    fn new(persona: &Persona, rng: &mut Rng) -> Arc<Self> {
        Arc::new(Self {
            persona: persona.clone(),
            timeout: rng.one_in(4).then_some(HANDLER_TIMEOUT),
            is_paused: AtomicBool::new(false),
            rng: Mutex::new(rng.fork()),
            attempts: Mutex::default(),
        })
    }

    fn start(&self, record: Record<'_>, order: Order) -> u64 {
        assert!(!self.is_paused.load(Relaxed), "a handler starts while its processor is paused");
        let ticket = self.persona.receive(record, Some(order));
        self.attempts.lock().unwrap().insert(id_of(record.value()), ticket);
        ticket
    }

    async fn finish(&self, tickets: Vec<u64>, attempt: Attempt) -> Result<(), BoxError> {
        let mut rng = self.rng.lock().unwrap().fork();
        if !engine::work(&self.persona, self.timeout, &mut rng).await
            || (attempt.is_revoked() && rng.one_in(3))
        {
            return Err(PLANNED_FAILURE.into());
        }
        tickets.into_iter().for_each(|ticket| self.persona.finish(ticket));
        Ok(())
    }

    async fn handle(
        self: Arc<Self>,
        record: OwnedRecord,
        attempt: Attempt,
        order: Order,
    ) -> Result<(), BoxError> {
        self.finish(vec![self.start(record.as_record(), order)], attempt).await
    }

    async fn handle_batch(
        self: Arc<Self>,
        batch: Records,
        attempt: Attempt,
    ) -> Result<(), BoxError> {
        let mut seen = Vec::new();
        let tickets = Vec::from_iter(batch.iter().map(|record| {
            let follows = seen.contains(&record.topic_partition());
            seen.push(record.topic_partition());
            self.start(record, Order::Batched { follows })
        }));
        self.finish(tickets, attempt).await
    }

    async fn set_aside(self: Arc<Self>, record: OwnedRecord) -> Result<(), BoxError> {
        if !self.persona.journal.is_calm() && self.rng.lock().unwrap().one_in(8) {
            return Err(PLANNED_FAILURE.into());
        }
        let ticket = self.attempts.lock().unwrap().remove(&id_of(record.value()));
        self.persona.finish(ticket.expect("only a record that was tried is set aside"));
        Ok(())
    }
}

/// Chooses the options that both kinds of processor have, and runs it.
macro_rules! run {
    ($processor:expr, $handler:expr, $consumer:expr, $rng:expr, $commands:expr) => {{
        let (handler, rng): (Arc<Handler>, &mut Rng) = ($handler, $rng);
        let mut processor = $processor
            .concurrency(rng.pick(&[1, 2, 16]))
            .retries(rng.pick(&[0, 2, u32::MAX]))
            .retry_backoff(ms(20), ms(200))
            .on_failure_retries(rng.pick(&[0, 5]))
            .brake(rng.pick(&[None, Some(ms(1000)), Some(ms(300_000))]));
        if let Some(timeout) = handler.timeout {
            processor = processor.timeout(timeout);
        }
        if rng.one_in(6) {
            processor = processor.rate_limit(20, ms(100));
        }
        if !rng.one_in(4) {
            let hook = Arc::clone(&handler);
            processor = processor.on_failure(move |record, _| hook.clone().set_aside(record));
        }
        if rng.bool() {
            let persona = handler.persona.clone();
            processor = processor.on_error(move |error| {
                persona.report::<()>(Err(error));
                Ok(())
            });
        }
        let pause = Some((processor.handle(), &handler.is_paused));
        let shutdown = engine::shutdown(&handler.persona, $commands, pause);
        engine::conclude(&handler.persona, processor.run($consumer, shutdown).await);
    }};
}

pub(super) async fn run(
    persona: Persona,
    consumer: Consumer,
    order: Order,
    mut rng: Rng,
    commands: Commands,
) {
    let handler = Handler::new(&persona, &mut rng);
    let own = Arc::clone(&handler);
    let processor =
        Processor::new(move |record, attempt| own.clone().handle(record, attempt, order)).order(
            match order {
                Order::ByKey => ottla_consumer::Order::ByKey,
                Order::Unordered => ottla_consumer::Order::Unordered,
                Order::ByPartition | Order::Batched { .. } => ottla_consumer::Order::ByPartition,
            },
        );
    run!(processor, handler, consumer, &mut rng, commands);
}

/// The bounds on unfinished work limit the size of a batch.
pub(super) async fn run_batches(
    persona: Persona,
    consumer: Consumer,
    mut rng: Rng,
    commands: Commands,
) {
    let handler = Handler::new(&persona, &mut rng);
    let processor = BatchProcessor::with_state(Arc::clone(&handler), Handler::handle_batch)
        .max_wait(ms(rng.pick(&[0, 50, 600])));
    run!(processor, handler, consumer, &mut rng, commands);
}
