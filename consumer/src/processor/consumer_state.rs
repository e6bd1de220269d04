//! All that processing asks of a consumer beyond its public calls.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use crate::{
    Consumer,
    api::TrackedRun,
    config::Settings,
    error::{Error, Failure},
    partitions::{Lease, Reset, Start},
    position,
    state::Shared,
};

/// What one poll gives.
pub(super) struct Polled {
    pub(super) runs: VecDeque<TrackedRun>,
    /// The leases of the partitions that have been read to their end with these runs.
    pub(super) ends: Vec<Arc<Lease>>,
}

/// Cancel-safe.
pub(super) async fn poll(consumer: &mut Consumer) -> Result<Polled, Failure> {
    let runs = consumer.poll_runs().await?.into_runs();
    Ok(Polled { runs, ends: consumer.take_ends().map(|(lease, _)| lease).collect() })
}

pub(super) fn settings(consumer: &Consumer) -> Arc<Settings> {
    Arc::clone(&consumer.shared().settings)
}

#[derive(Clone)]
pub(super) struct ConsumerState {
    shared: Arc<Shared>,
    seen_changes: Option<u64>,
}

impl ConsumerState {
    pub(super) fn of(consumer: &Consumer) -> Self {
        Self { shared: Arc::clone(consumer.shared()), seen_changes: None }
    }

    /// Waits until a lease may have been revoked, paused or resumed, or may have expired, or a
    /// partition may have been assigned. The first call does not wait. Cancel-safe.
    pub(super) async fn leases_changed(&mut self) {
        let seen = self.seen_changes;
        let changes =
            self.shared.until(|it| Some(it.table.lease_changes()).filter(|n| Some(*n) != seen));
        self.seen_changes = Some(changes.await);
    }

    /// Replaces the consumer's own idea of which work is stuck, which cannot tell it from queued work.
    pub(super) fn report_stuck(&self, stuck: Vec<(TopicPartition, i64, Duration)>) {
        let stuck = stuck.into_iter().map(|(name, offset, age)| (name, (offset, age))).collect();
        let state = &mut *self.shared.lock();
        state.table.acks().set_stuck_work(&stuck, &mut state.faults, Instant::now());
    }

    /// Whether the partition has no position, and is to start at the group's commit.
    pub(super) fn awaits_commit(&self, partition: &TopicPartition) -> bool {
        self.shared
            .lock()
            .table
            .get(partition)
            .is_some_and(|it| it.start() == Some(Start::Committed))
    }

    /// Has polls tell when a partition has been read to its end.
    pub(super) fn report_ends(&self) {
        self.shared.lock().table.report_ends();
    }

    /// A lease for each ownership that has no task yet. Its drain waits for
    /// [`end_task`](Self::end_task).
    pub(super) fn start_tasks(&self) -> Vec<Arc<Lease>> {
        self.shared.lock().table.start_tasks()
    }

    pub(super) fn end_task(&self, ownership: &Lease) {
        self.shared.lock().table.end_task(ownership);
    }

    /// Seeks to an offset, or else to the beginning, unless the ownership is over. That is checked
    /// under the lock, so a task never moves a later ownership of its partition.
    pub(super) fn seek(&self, ownership: &Lease, offset: Option<i64>) -> Result<(), Error> {
        let (state, partition) = (&mut *self.shared.lock(), ownership.partition());
        let (table, faults) = (&mut state.table, &mut state.faults);
        match offset {
            _ if ownership.is_revoked() => {}
            Some(offset) => position::seek(partition, offset, table, faults, Instant::now())?,
            None => table
                .update([partition], faults, |it| it.start_from(Start::Sought(Reset::Earliest))),
        }
        Ok(())
    }
}
