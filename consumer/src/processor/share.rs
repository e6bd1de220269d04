//! The poll loop and the shutdown of a processor on a share group.
//!
//! The workers and the scheduler are those of any processor. What differs is that records are
//! acquired only when the scheduler has room, and that a shutdown starts what is acquired already,
//! since giving a record back spends one of its deliveries.

use std::{pin::pin, sync::Arc};

use futures_core::future::BoxFuture;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout_at},
};
use tracing::Instrument;

use super::{
    Attempt, Order,
    dispatcher::Dispatcher,
    engine::{FirstFailure, OnError, panicked},
    options::Options,
    schedule::{Scheduler, ShareQueue, Slot},
    worker::{Callbacks, Worker},
};
use crate::{
    OwnedRecord, ShareConsumer, ShareRecords,
    error::{BoxError, Error, Failure},
};

type StartWorker = Box<dyn Fn(Slot) -> BoxFuture<'static, Result<(), Error>> + Send + Sync>;

pub(super) async fn run<H, F, E>(
    order: Option<Order>,
    handler: H,
    options: Options<E>,
    consumer: ShareConsumer,
    shutdown: impl Future,
) -> Result<(), Error>
where
    H: Fn(OwnedRecord, Attempt) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), E>> + Send + 'static,
    E: Into<BoxError> + Send + 'static,
{
    if let Err(error) = options.check().and(check_order(order)) {
        let mut failure = FirstFailure(Some(error));
        failure.note(consumer.close().await);
        return failure.0.map_or(Ok(()), Err);
    }
    let Options { concurrency, policy, retry_if, on_failure, on_error, handle } = options;
    let seed = consumer.settings().random_seed;
    let rng = seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
    let scheduler = Scheduler::new(ShareQueue::default(), policy, rng);
    let dispatcher = Arc::new(Dispatcher::new(scheduler, handle));
    let callbacks = Arc::new(Callbacks { handler, retry_if, on_failure, timeout: policy.timeout });
    let engine = Engine {
        consumer,
        dispatcher: Arc::clone(&dispatcher),
        start_worker: Box::new(move |slot| {
            let (dispatcher, callbacks) = (Arc::clone(&dispatcher), Arc::clone(&callbacks));
            Box::pin(Worker { slot, dispatcher, callbacks }.run())
        }),
        tasks: JoinSet::new(),
        spawned: 0,
        concurrency,
        on_error,
        next_stall_check: Instant::now(),
    };
    engine.run(shutdown).await
}

fn check_order(order: Option<Order>) -> Result<(), Error> {
    match order {
        None | Some(Order::Unordered) => Ok(()),
        Some(order) => Err(Error::usage(format!(
            "a share group gives one partition's records to several members at once, so it cannot \
             keep `Order::{order:?}`; leave `order` unset, or `run` on an ordinary consumer"
        ))),
    }
}

/// It does not name the handler's types, for the same reason as [`workers`](super::workers).
struct Engine {
    consumer: ShareConsumer,
    dispatcher: Arc<Dispatcher<ShareQueue>>,
    start_worker: StartWorker,
    tasks: JoinSet<Result<(), Error>>,
    spawned: usize,
    concurrency: usize,
    on_error: OnError,
    next_stall_check: Instant,
}

impl Engine {
    async fn run(mut self, shutdown: impl Future) -> Result<(), Error> {
        let mut shutdown = pin!(async { drop(shutdown.await) });
        let mut outcome = tokio::select! {
            biased;
            () = &mut shutdown => Ok(()),
            outcome = self.feed(false) => outcome,
        };
        let (start, settings) = (Instant::now(), self.consumer.settings());
        let (drained, closed) = (start + settings.close_drain(), start + settings.close_timeout);
        self.consumer.offer(|_| 0);
        self.dispatcher.with(|scheduler, _| scheduler.queue().drain());
        if outcome.is_ok() {
            outcome = timeout_at(drained, self.feed(true)).await.unwrap_or(Ok(()));
        }
        let mut failure = FirstFailure(outcome.err());

        self.stop();
        while let Ok(Some(exit)) = timeout_at(drained, self.tasks.join_next()).await {
            failure.note(exit.map_err(panicked).flatten());
        }
        let partitions = self.dispatcher.with(|scheduler, _| scheduler.running());
        if timeout_at(closed, self.tasks.shutdown()).await.is_err() {
            tracing::warn!("a handler blocks its thread, so it cannot be cancelled");
        }
        self.stop();
        failure.note(self.consumer.close_from(start).await);
        if !partitions.is_empty() {
            failure.note(Err(Error::Cancelled { partitions }));
        }
        failure.0.map_or(Ok(()), Err)
    }

    /// Gives the workers records until something fails. If it `drains`, it acquires no more, and
    /// returns once all that was acquired has started. Cancel-safe.
    async fn feed(&mut self, drains: bool) -> Result<(), Error> {
        let mut is_quiet = false;
        loop {
            if let Some(error) = self.dispatcher.with(|scheduler, _| scheduler.overdue()) {
                tracing::warn!("the processor has braked for as long as it may");
                self.on_error.decide(Failure::Persistent(error))?;
                self.dispatcher.with(|scheduler, _| scheduler.overrule_brake());
            }
            if drains {
                let is_empty = self.dispatcher.with(|scheduler, _| {
                    scheduler.leases_changed();
                    scheduler.queue().is_empty()
                });
                if is_quiet && is_empty {
                    return Ok(());
                }
            } else {
                let (dispatcher, slots) = (&self.dispatcher, self.concurrency);
                self.consumer.offer(|quick| dispatcher.with(|it, now| it.room(slots, quick, now)));
            }
            self.report_stuck_work()?;
            let alarm = self.dispatcher.tick(self.next_stall_check);
            tokio::select! {
                biased;
                Some(exit) = self.tasks.join_next() => exit.map_err(panicked).flatten()?,
                polled = self.consumer.offered(drains), if !is_quiet => match polled {
                    Ok(Some(records)) => self.add(records),
                    Ok(None) => is_quiet = true,
                    Err(failure) => self.on_error.decide(failure)?,
                },
                () = self.dispatcher.handle.pause_changed() => {}
                () = self.dispatcher.worker_idled() => {}
                () = self.dispatcher.alarm_moved() => {}
                () = sleep_until(alarm) => {}
            }
        }
    }

    /// Tells of handlers that run on after their locks were given up, which nothing else would.
    fn report_stuck_work(&mut self) -> Result<(), Error> {
        let (settings, now) = (self.consumer.settings(), Instant::now());
        if now < self.next_stall_check {
            return Ok(());
        }
        self.next_stall_check = now + settings.fault_report_interval;
        let patience = settings.lock_renewal_max.saturating_add(settings.fault_report_interval);
        for (partition, offset, age) in self.dispatcher.with(|it, now| it.stuck(patience, now)) {
            self.on_error.decide(Failure::Retriable(Error::Stalled { partition, offset, age }))?;
        }
        Ok(())
    }

    fn add(&mut self, records: ShareRecords) {
        let parallelism = self.dispatcher.with(|scheduler, now| {
            scheduler.push(records, now);
            scheduler.parallelism()
        });
        while self.spawned < parallelism.min(self.concurrency) {
            self.tasks.spawn((self.start_worker)(Slot(self.spawned)).in_current_span());
            self.spawned += 1;
        }
    }

    /// Starts no more handlers, and releases every record that is not with one.
    fn stop(&mut self) {
        self.dispatcher.with(|scheduler, _| {
            scheduler.stop();
            scheduler.leases_changed();
        });
    }
}
