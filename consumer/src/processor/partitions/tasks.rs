//! Starts a task for each ownership of a partition, and tells the consumer when it has ended.

use std::{collections::BTreeMap, sync::Arc};

use futures_core::future::BoxFuture;
use ottla_assignor::Partitions;
use ottla_client::unwind;
use ottla_protocol::TopicPartition;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::{
    PartitionStream,
    mailbox::{Delivery, Mailbox, Start},
};
use crate::{
    Consumer,
    error::{BoxError, Cause, Error},
    processor::{
        consumer_state::{self, ConsumerState, Polled},
        engine::{self, Form, OnError},
    },
};

type Task = BoxFuture<'static, Result<(), BoxError>>;

/// The closure is boxed so that a caller's async block is `Send`, as with the workers of the other forms.
pub(super) struct PartitionTasks<'a> {
    task: Box<dyn FnMut(PartitionStream) -> Task + Send + 'a>,
    state: ConsumerState,
    max_records: usize,
    /// A partition has one task at a time.
    running: BTreeMap<TopicPartition, Arc<Mailbox>>,
    /// Ownerships whose task starts when that of an earlier one has ended.
    waiting: BTreeMap<TopicPartition, Arc<Mailbox>>,
    tasks: JoinSet<Exit>,
    stopped: bool,
}

pub(super) struct Exit {
    mailbox: Arc<Mailbox>,
    outcome: Result<(), BoxError>,
}

impl<'a> PartitionTasks<'a> {
    pub(super) fn new<F>(
        consumer: &Consumer,
        mut task: impl FnMut(PartitionStream) -> F + Send + 'a,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let state = ConsumerState::of(consumer);
        state.report_ends();
        Self {
            task: Box::new(move |stream| Box::pin(task(stream))),
            state,
            max_records: consumer_state::settings(consumer).max_poll_records,
            running: BTreeMap::new(),
            waiting: BTreeMap::new(),
            tasks: JoinSet::new(),
            stopped: false,
        }
    }

    /// The mailbox of the present ownership, unless that is revoked or not known here yet.
    fn mailbox(&self, partition: &TopicPartition) -> Option<&Arc<Mailbox>> {
        let latest = self.waiting.get(partition).or_else(|| self.running.get(partition));
        latest.filter(|mailbox| !mailbox.ownership.is_revoked())
    }

    fn follow_assignment(&mut self) {
        let ownerships = if self.stopped { Vec::new() } else { self.state.start_tasks() };
        self.waiting.retain(|_, mailbox| {
            let revoked = mailbox.ownership.is_revoked();
            if revoked {
                self.state.end_task(&mailbox.ownership);
            }
            !revoked
        });
        self.running.values().for_each(|mailbox| mailbox.wake());
        for ownership in ownerships {
            let partition = ownership.partition().clone();
            self.waiting.insert(partition.clone(), Arc::new(Mailbox::new(ownership)));
            self.start_if_free(partition);
        }
    }

    fn start_if_free(&mut self, partition: TopicPartition) {
        if self.stopped || self.running.contains_key(&partition) {
            return;
        }
        let Some(mailbox) = self.waiting.remove(&partition) else { return };
        if mailbox.ownership.is_revoked() {
            return self.state.end_task(&mailbox.ownership);
        }
        let span = tracing::info_span!("partition", %partition);
        self.running.insert(partition, Arc::clone(&mailbox));
        let stream =
            PartitionStream::new(Arc::clone(&mailbox), self.state.clone(), self.max_records);
        let task = unwind::catch(|| (self.task)(stream));
        self.tasks.spawn(run(task, mailbox).instrument(span));
    }
}

async fn run(task: Result<Task, BoxError>, mailbox: Arc<Mailbox>) -> Exit {
    let outcome = match task {
        Ok(task) => unwind::catch_async(task).await,
        Err(panic) => Err(panic),
    };
    let ownership = &mailbox.ownership;
    let outcome = match outcome {
        Ok(Ok(())) if !ownership.is_revoked() => {
            Err("it returned before its stream had ended, so nothing reads the partition".into())
        }
        // A store that fences its writers refuses the old owner, and that is no reason to stop.
        Ok(Err(error)) if ownership.is_expired() => {
            tracing::warn!(%error, "a task failed after its partition was lost");
            Ok(())
        }
        outcome => outcome.flatten(),
    };
    Exit { mailbox, outcome }
}

impl Form for PartitionTasks<'_> {
    type Exit = Exit;

    fn add(&mut self, polled: Polled) {
        let runs = polled.runs.into_iter().map(Delivery::Records);
        let mut deliveries = runs.chain(polled.ends.into_iter().map(Delivery::End)).peekable();
        while let Some(first) = deliveries.next() {
            let lease = Arc::clone(first.lease());
            if self.mailbox(lease.partition()).is_none() && !lease.is_revoked() {
                self.follow_assignment();
            }
            let Some(mailbox) = self.mailbox(lease.partition()) else { continue };
            mailbox.push(first);
            while let Some(next) = deliveries.next_if(|next| next.lease().id() == lease.id()) {
                mailbox.push(next);
            }
            mailbox.wake();
        }
    }

    /// With `auto.offset.reset=none`, the consumer can miss an offset while a task still loads its own.
    fn expects(&self, error: &Error) -> bool {
        let start = |partition| self.mailbox(partition).map_or(Start::Undecided, |it| it.start());
        match error {
            Error::NoOffset { partition } => match start(partition) {
                Start::Undecided => true,
                // It is from before the seek, unless the topic has been recreated since.
                Start::Sought => !self.state.awaits_commit(partition),
                Start::Committed => false,
            },
            Error::OffsetOutOfRange { partition, .. } => start(partition) == Start::Undecided,
            _ => false,
        }
    }

    async fn supervise(&mut self, _: &mut OnError) -> Error {
        loop {
            tokio::select! {
                biased;
                Some(exit) = self.tasks.join_next() => {
                    if let Err(error) = exit.map_err(engine::panicked).and_then(|it| self.exited(it)) {
                        return error;
                    }
                }
                () = self.state.leases_changed() => self.follow_assignment(),
            }
        }
    }

    fn stop(&mut self) {
        self.stopped = true;
        self.follow_assignment();
    }

    fn tasks(&mut self) -> &mut JoinSet<Exit> {
        &mut self.tasks
    }

    fn exited(&mut self, Exit { mailbox, outcome }: Exit) -> Result<(), Error> {
        let partition = mailbox.ownership.partition().clone();
        self.running.remove(&partition);
        self.state.end_task(&mailbox.ownership);
        mailbox.clear();
        self.stopped |= outcome.is_err();
        self.start_if_free(partition.clone());
        outcome.map_err(|cause| Error::PartitionTask { partition, cause: Cause::new(cause) })
    }

    fn running(&self) -> Partitions {
        self.running.keys().collect()
    }
}
