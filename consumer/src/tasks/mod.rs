//! The consumer's background tasks. Each is a thin loop around decisions made by the state.

mod commits;
#[cfg(feature = "metrics")]
mod metrics;
mod positions;

use std::{collections::BTreeSet, convert::Infallible, sync::Arc};

use ottla_client::{metadata, unwind};
use tokio::{
    task::{JoinSet, yield_now},
    time::Instant,
};
use tracing::Instrument;

use crate::{
    brokers::Brokers,
    error::{Cause, Error},
    fetch, group,
    shared::Shared,
};

/// How much a decoding task produces before it lets others run.
const DECODE_STEP: usize = 512 << 10;

/// Tasks that end when this is dropped.
pub(crate) struct Tasks {
    shared: Arc<Shared>,
    running: JoinSet<()>,
}

impl Tasks {
    /// Reaches the cluster, and starts everything that a consumer needs.
    pub(crate) async fn start(brokers: &Arc<Brokers>) -> Result<Self, Error> {
        let shared = &brokers.shared;
        let mut tasks = Self::new(shared);
        tasks.spawn("metadata", metadata::bootstrap(shared).await?.run());
        tasks.spawn("timer", timers(Arc::clone(shared)));
        tasks.spawn("ack", acks(Arc::clone(shared)));
        tasks.spawn("position", positions::run(Arc::clone(brokers)));
        tasks.spawn("fetch", fetchers(Arc::clone(shared)));
        for _ in 0..shared.settings.decode_tasks {
            tasks.spawn("decode", decode_ahead(Arc::clone(shared)));
        }
        if shared.settings.group_id.is_some() {
            tasks.spawn("group", group::run(Arc::clone(shared)));
            tasks.spawn("commit", commits::run(Arc::clone(brokers)));
        }
        #[cfg(feature = "metrics")]
        tasks.spawn("metrics", metrics::run(Arc::clone(shared)));
        Ok(tasks)
    }

    fn new(shared: &Arc<Shared>) -> Self {
        Self { shared: Arc::clone(shared), running: JoinSet::new() }
    }

    /// A panic fails the consumer, since a dead task would be a silent stall.
    fn spawn<T>(&mut self, task: &'static str, work: impl Future<Output = T> + Send + 'static) {
        while self.running.try_join_next().is_some() {}
        let shared = Arc::clone(&self.shared);
        let guarded = async move {
            if let Err(panic) = unwind::catch_async(work).await {
                shared
                    .lock()
                    .fail(Error::Internal { task, cause: Cause::new(panic) }, Instant::now());
            }
        };
        self.running.spawn(guarded.in_current_span());
    }
}

async fn timers(shared: Arc<Shared>) -> Infallible {
    shared.wait(&shared.signals.control, |state, now| Err(state.tick(now))).await
}

async fn acks(shared: Arc<Shared>) -> Infallible {
    let inbox = shared.lock().inbox();
    loop {
        inbox.rung().await;
        shared.lock().acks_arrived(Instant::now());
    }
}

/// Gives each broker a fetch task when it is first needed.
async fn fetchers(shared: Arc<Shared>) -> Infallible {
    let mut tasks = Tasks::new(&shared);
    let mut started = BTreeSet::new();
    loop {
        let node =
            shared.until(|state| state.fetch_sources().difference(&started).next().copied()).await;
        started.insert(node);
        tasks.spawn("fetch", fetch::run(Arc::clone(&shared), node));
    }
}

async fn decode_ahead(shared: Arc<Shared>) -> Infallible {
    let mut decoder = shared.decoder();
    loop {
        let mut job =
            shared.wait(&shared.signals.decoders, |state, _| state.next_job().ok_or(None)).await;
        job.run(&mut decoder, DECODE_STEP);
        shared.lock().decoded_ahead(job);
        yield_now().await;
    }
}
