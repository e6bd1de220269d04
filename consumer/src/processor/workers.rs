//! The form in which workers take jobs from a scheduler, whether single records or batches.

use std::{sync::Arc, time::Duration};

use futures_core::future::BoxFuture;
use ottla_assignor::Partitions;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tracing::Instrument;

use super::{
    Attempt,
    consumer_state::{self, ConsumerState, Polled},
    dispatcher::Dispatcher,
    engine::{self, Form, OnError},
    options::Options,
    schedule::{Queue, Scheduler, Slot, Work},
    worker::{Callbacks, Worker},
};
use crate::{
    Consumer,
    api::TrackedRun,
    error::{BoxError, Error, Failure},
};

const STALL_CHECK: Duration = Duration::from_secs(1);

type Prepare<Q> = Box<dyn Fn(TrackedRun) -> <Q as Queue>::Item + Send + Sync>;

type StartWorker = Box<dyn Fn(Slot) -> BoxFuture<'static, Result<(), Error>> + Send + Sync>;

/// It does not name the handler's types. If it did, rustc could not prove that a caller's async block
/// is `Send`, since it forgets there that the error in a `BoxError` is `'static`.
struct Workers<Q: Queue> {
    state: ConsumerState,
    prepare: Prepare<Q>,
    dispatcher: Arc<Dispatcher<Q>>,
    start_worker: StartWorker,
    tasks: JoinSet<Result<(), Error>>,
    spawned: usize,
    concurrency: usize,
    /// How long work may take before it is reported.
    patience: Duration,
    next_stall_check: Instant,
}

/// Runs `handler` over the work of `queue`.
pub(super) async fn run<Q, H, F, E>(
    queue: Q,
    prepare: Prepare<Q>,
    handler: H,
    options: Options<E>,
    consumer: Consumer,
    shutdown: impl Future,
) -> Result<(), Error>
where
    Q: Queue,
    H: Fn(<Q::Work as Work>::Input, Attempt) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), E>> + Send + 'static,
    E: Into<BoxError> + Send + 'static,
{
    if let Err(error) = options.check() {
        return engine::refuse(consumer, error).await;
    }
    let Options { concurrency, policy, retry_if, on_failure, on_error, handle } = options;
    let settings = consumer_state::settings(&consumer);
    let rng = settings.random_seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
    let dispatcher = Arc::new(Dispatcher::new(Scheduler::new(queue, policy, rng), handle));
    let callbacks = Arc::new(Callbacks { handler, retry_if, on_failure, timeout: policy.timeout });
    let workers = Workers {
        state: ConsumerState::of(&consumer),
        prepare,
        dispatcher: Arc::clone(&dispatcher),
        start_worker: Box::new(move |slot| {
            let (dispatcher, callbacks) = (Arc::clone(&dispatcher), Arc::clone(&callbacks));
            Box::pin(Worker { slot, dispatcher, callbacks }.run())
        }),
        tasks: JoinSet::new(),
        spawned: 0,
        concurrency,
        patience: settings.fault_report_interval,
        next_stall_check: Instant::now(),
    };
    engine::run(workers, consumer, on_error, shutdown).await
}

impl<Q: Queue> Workers<Q> {
    fn report_stuck_work(&mut self) {
        let now = Instant::now();
        if now >= self.next_stall_check {
            self.next_stall_check = now + STALL_CHECK.min(self.patience);
            self.state.report_stuck(self.dispatcher.with(|it, now| it.stuck(self.patience, now)));
        }
    }
}

impl<Q: Queue> Form for Workers<Q> {
    type Exit = Result<(), Error>;

    fn add(&mut self, polled: Polled) {
        let items: Vec<_> = polled.runs.into_iter().map(&self.prepare).collect();
        let parallelism = self.dispatcher.with(|scheduler, now| {
            items.into_iter().for_each(|item| scheduler.push(item, now));
            scheduler.parallelism()
        });
        while self.spawned < parallelism.min(self.concurrency) {
            self.tasks.spawn((self.start_worker)(Slot(self.spawned)).in_current_span());
            self.spawned += 1;
        }
    }

    async fn supervise(&mut self, on_error: &mut OnError) -> Error {
        loop {
            if let Some(error) = self.dispatcher.with(|scheduler, _| scheduler.overdue()) {
                tracing::warn!("the processor has braked for as long as it may");
                if let Err(error) = on_error.decide(Failure::Persistent(error)) {
                    return error;
                }
                self.dispatcher.with(|scheduler, _| scheduler.overrule_brake());
            }
            self.report_stuck_work();
            let alarm = self.dispatcher.tick(self.next_stall_check);
            tokio::select! {
                biased;
                Some(exit) = self.tasks.join_next() => {
                    if let Err(error) = exit.map_err(engine::panicked).flatten() {
                        return error;
                    }
                }
                () = self.state.leases_changed() => self.dispatcher.with(|it, _| it.leases_changed()),
                () = self.dispatcher.handle.pause_changed() => {
                    self.dispatcher.with(|it, _| it.leases_changed());
                }
                () = self.dispatcher.alarm_moved() => {}
                () = sleep_until(alarm) => {}
            }
        }
    }

    /// Queued records stay until closing revokes them, so that their acks are not reported as dropped.
    fn stop(&mut self) {
        self.dispatcher.with(|scheduler, _| {
            scheduler.stop();
            scheduler.leases_changed();
        });
    }

    fn tasks(&mut self) -> &mut JoinSet<Self::Exit> {
        &mut self.tasks
    }

    fn exited(&mut self, exit: Self::Exit) -> Result<(), Error> {
        exit
    }

    fn running(&self) -> Partitions {
        self.dispatcher.with(|scheduler, _| scheduler.running())
    }
}
