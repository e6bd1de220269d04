//! The consumer's background tasks. Each is a thin loop around decisions made by the state.

use std::{convert::Infallible, iter::from_fn, sync::Arc};

use ottla_client::{metadata, unwind};
use tokio::{
    task::{JoinSet, yield_now},
    time::Instant,
};
use tracing::Instrument;

use super::{Brokers, Shared, State};
use crate::{
    commit,
    error::{Cause, Error},
    fetch, group, position,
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
        fetch::FlowControl::warn_of_contradictions(&shared.settings);
        let mut tasks = Self::new(shared);
        tasks.spawn("metadata", metadata::bootstrap(shared).await?.run());
        tasks.spawn("timer", timers(Arc::clone(shared)));
        tasks.spawn("ack", acks(Arc::clone(shared)));
        tasks.spawn("position", position::run(Arc::clone(brokers)));
        tasks.spawn("fetch", fetchers(Arc::clone(shared)));
        tasks.spawn("watch", fetch::watch(Arc::clone(brokers)));
        for _ in 0..shared.settings.decode_tasks {
            tasks.spawn("decode", decode_ahead(Arc::clone(shared)));
        }
        if shared.settings.group_id.is_some() {
            tasks.spawn("group", group::run(Arc::clone(shared)));
            tasks.spawn("commit", commit::run(Arc::clone(brokers)));
        }
        #[cfg(feature = "metrics")]
        tasks.spawn("metrics", crate::api::metrics::run(Arc::clone(shared)));
        Ok(tasks)
    }

    pub(crate) fn new(shared: &Arc<Shared>) -> Self {
        Self { shared: Arc::clone(shared), running: JoinSet::new() }
    }

    /// A panic fails the consumer, since a dead task would be a silent stall.
    pub(crate) fn spawn<T>(
        &mut self,
        task: &'static str,
        work: impl Future<Output = T> + Send + 'static,
    ) {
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
    let inbox = shared.lock().table.acks().inbox();
    loop {
        inbox.arrival().await;
        let state = &mut *shared.lock();
        state.table.acks().ack_arrived(&mut state.faults, Instant::now());
    }
}

/// Gives each broker a fetch task when it is needed. The task ends when the broker has left the cluster.
async fn fetchers(shared: Arc<Shared>) -> Infallible {
    let mut tasks = Tasks::new(&shared);
    loop {
        let node = shared
            .until(|state| {
                from_fn(|| state.table.take_new_source())
                    .find(|node| state.fetchers.start(*node, Instant::now()))
            })
            .await;
        tasks.spawn("fetch", fetch::run(Arc::clone(&shared), node));
    }
}

async fn decode_ahead(shared: Arc<Shared>) -> Infallible {
    let mut decoder = shared.decoder();
    loop {
        let next = |state: &mut State, _| {
            let has_room = state.flow.may_decode_ahead(&state.table);
            has_room.then(|| state.table.next_decode_job()).flatten().ok_or(None)
        };
        let mut job = shared.wait(&shared.signals.decoders, next).await;
        job.run(&mut decoder, DECODE_STEP);
        shared.lock().table.check_in_ahead(job);
        yield_now().await;
    }
}
