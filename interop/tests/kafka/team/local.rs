//! An ottla member inside the test's process, which the test can question, stall and stop.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use ottla_consumer::{
    BoxError, Consumer, ConsumerConfig, ConsumerHandle, Error, Partitions, RebalanceListener,
};
use ottla_interop::*;
use tokio::sync::{MutexGuard, Notify};
use tokio::task::JoinHandle;

use crate::support::Reporter;

/// A [`Reporter`] that also tells lost partitions from revoked ones.
#[derive(Clone)]
pub(crate) struct Witness {
    reporter: Reporter,
    lost: Arc<Mutex<Vec<Partitions>>>,
}

impl RebalanceListener for Witness {
    async fn on_partitions_assigned(
        &mut self,
        consumer: &ConsumerHandle,
        assigned: &Partitions,
    ) -> Result<(), BoxError> {
        self.reporter.on_partitions_assigned(consumer, assigned).await
    }

    async fn on_partitions_revoked(
        &mut self,
        consumer: &ConsumerHandle,
        revoked: &Partitions,
    ) -> Result<(), BoxError> {
        self.reporter.on_partitions_revoked(consumer, revoked).await
    }

    async fn on_partitions_lost(
        &mut self,
        consumer: &ConsumerHandle,
        lost: &Partitions,
    ) -> Result<(), BoxError> {
        self.lost.lock().unwrap().push(lost.clone());
        self.reporter.on_partitions_lost(consumer, lost).await
    }
}

/// Runs the plain poll loop, and polls on after any error that is not fatal.
pub(crate) struct Local {
    pub(crate) log: Log,
    pub(crate) handle: ConsumerHandle,
    witness: Witness,
    errors: Mutex<Vec<Error>>,
    gate: tokio::sync::Mutex<()>,
    stopping: Notify,
    task: Mutex<Option<JoinHandle<Result<(), Error>>>>,
}

impl Local {
    pub(crate) async fn start(
        config: ConsumerConfig,
        subscribe: impl FnOnce(&Consumer, Witness) -> Result<(), Error>,
    ) -> Result<Arc<Self>> {
        let log = Log::new(&unique("ottla"));
        let witness = Witness { reporter: Reporter(log.clone()), lost: Arc::default() };
        let consumer = Consumer::connect(config.client_id(log.name())).await?;
        subscribe(&consumer, witness.clone())?;
        let member = Arc::new(Self {
            log,
            handle: consumer.handle(),
            witness,
            errors: Mutex::default(),
            gate: tokio::sync::Mutex::default(),
            stopping: Notify::new(),
            task: Mutex::default(),
        });
        *member.task.lock().unwrap() = Some(tokio::spawn(member.clone().run(consumer)));
        Ok(member)
    }

    async fn run(self: Arc<Self>, mut consumer: Consumer) -> Result<(), Error> {
        loop {
            let polled = tokio::select! {
                biased;
                () = self.stopping.notified() => break consumer.commit().await?,
                polled = consumer.poll() => polled,
            };
            match polled {
                Ok(records) => self.witness.reporter.consumed(&records),
                Err(error) => {
                    // A test that waits for something else would time out without showing why.
                    eprintln!("{}: {error}", self.log.name());
                    self.errors.lock().unwrap().push(error.clone());
                    if error.is_fatal() {
                        return Ok(());
                    }
                }
            }
            drop(self.gate.lock().await);
        }
        consumer.close().await?;
        self.log.record(EventKind::ShutdownComplete);
        Ok(())
    }

    /// Keeps it from polling again until the guard is dropped, as a stuck handler does.
    pub(crate) async fn stall(&self) -> MutexGuard<'_, ()> {
        self.log.record(EventKind::Frozen);
        self.gate.lock().await
    }

    /// What each lost notice named.
    pub(crate) fn lost(&self) -> Vec<Partitions> {
        self.witness.lost.lock().unwrap().clone()
    }

    /// The errors from `poll` that have not been taken yet.
    pub(crate) fn take_errors(&self) -> Vec<Error> {
        std::mem::take(&mut self.errors.lock().unwrap())
    }

    /// Waits for an error from `poll`, and takes it.
    pub(crate) async fn error(&self) -> Result<Error> {
        eventually("an error", || async { Ok(!self.errors.lock().unwrap().is_empty()) }).await?;
        Ok(self.errors.lock().unwrap().remove(0))
    }

    /// Commits and closes. Fails if `poll` returned an error that the test has not taken.
    pub(crate) async fn stop(&self) -> Result<()> {
        self.stopping.notify_one();
        let task = self.task.lock().unwrap().take().context("it was stopped before")?;
        within("the member to close", task).await???;
        let errors = self.take_errors();
        anyhow::ensure!(errors.is_empty(), "{} was told {errors:?}", self.log.name());
        Ok(())
    }
}
