//! The producer's background tasks. Each is a thin loop around decisions made by the state.

mod coordinator;
#[cfg(feature = "metrics")]
mod metrics;
mod produce;
mod producer_id;
mod sender;

use std::{convert::Infallible, sync::Arc, time::Duration};

use ottla_client::{Cause, metadata, unwind};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};
use tracing::Instrument;

use crate::{Error, config::values::Partitioning, partitioner, shared::Shared, state::Warning};

/// How often deadlines are looked at while records are pending.
const TICK: Duration = Duration::from_millis(100);

/// After this many ticks without a pending record, the timer stops and spare memory is freed.
const IDLE_TICKS: u32 = 60;

/// Reaches the cluster, and starts everything that a producer needs. The tasks outlive the
/// application's handles, and end when the producer has stopped.
pub(crate) async fn start(shared: &Arc<Shared>) -> Result<(), Error> {
    let refresher = metadata::bootstrap(shared).await?;
    let mut tasks = Tasks { shared: Arc::clone(shared), running: JoinSet::new() };
    tasks.spawn("metadata", refresher.run());
    tasks.spawn("timer", timer(Arc::clone(shared)));
    if let Some(id) = shared.settings.transactional_id.clone() {
        tasks.spawn("transaction", coordinator::run(Arc::clone(shared), id));
    } else if shared.settings.enable_idempotence {
        tasks.spawn("producer id", producer_id::run(Arc::clone(shared)));
    }
    if matches!(shared.settings.partitioning, Partitioning::Custom(_)) {
        tasks.spawn("partitioner", ask_partitioner(Arc::clone(shared)));
    }
    #[cfg(feature = "metrics")]
    tasks.spawn("metrics", metrics::run(Arc::clone(shared)));
    tokio::spawn(tasks.supervise().in_current_span());
    Ok(())
}

/// Tasks that end when this is dropped.
struct Tasks {
    shared: Arc<Shared>,
    running: JoinSet<()>,
}

impl Tasks {
    /// A panic stops the producer, since a dead task would be a silent stall.
    fn spawn<T>(&mut self, task: &'static str, work: impl Future<Output = T> + Send + 'static) {
        let shared = Arc::clone(&self.shared);
        let guarded = async move {
            if let Err(panic) = unwind::catch_async(work).await {
                let error = Error::Internal { task, cause: Cause::new(panic) };
                shared.with(|state| state.stop(error));
            }
        };
        self.running.spawn(guarded.in_current_span());
    }

    /// Gives each broker a sender when it is first needed, until the producer has stopped.
    async fn supervise(mut self) {
        let shared = Arc::clone(&self.shared);
        while let Some((node, signal)) = shared
            .wait(&shared.control, |state, now| match state.stopped(now) {
                Ok(()) => Ok(None),
                Err(deadline) => state.start_sender().map(Some).ok_or(deadline),
            })
            .await
        {
            self.spawn("sender", sender::run(Arc::clone(&shared), node, signal));
        }
    }
}

/// A runtime that shuts down drops the tasks early, and no delivery may be left waiting.
impl Drop for Tasks {
    fn drop(&mut self) {
        warn(self.shared.with(|state| {
            state.stop(Error::Closed);
            state.take_warning(true, Instant::now())
        }));
    }
}

async fn timer(shared: Arc<Shared>) -> Infallible {
    loop {
        shared.until(|state| (!state.timer_sleeps()).then_some(())).await;
        let mut idle = 0;
        while idle < IDLE_TICKS {
            sleep(TICK).await;
            let now = Instant::now();
            let (busy, warning) =
                shared.with(|state| (state.tick(now), state.take_warning(false, now)));
            idle = if busy { 0 } else { idle + 1 };
            warn(warning);
        }
        shared.with(|state| state.rest());
    }
}

fn warn(warning: Option<Warning>) {
    match warning {
        Some(Warning::Failed { records, latest }) => {
            tracing::warn!(records, error = %latest, "records have failed");
        }
        Some(Warning::Delayed { waited, cause }) => {
            let error = cause.map(tracing::field::display);
            tracing::warn!(?waited, error, "records are not being delivered");
        }
        None => {}
    }
}

/// Runs the application's partitioner, outside the lock, for records that waited for metadata.
async fn ask_partitioner(shared: Arc<Shared>) -> Infallible {
    loop {
        let questions =
            shared.until(|state| Some(state.questions()).filter(|it| !it.is_empty())).await;
        let answers = (questions.into_iter())
            .map(|it| {
                let route = partitioner::ask(&shared.settings.partitioning, &it.message, it.count);
                (it, route)
            })
            .collect();
        shared.with(|state| state.decide_routes(answers, Instant::now()));
    }
}
