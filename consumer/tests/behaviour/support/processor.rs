//! Runs a processor in a task, and keeps a journal of what its handlers do.

use std::{collections::BTreeMap, pin::Pin};

use ottla_consumer::{Attempt, BoxError, Consumer, ConsumerHandle, Error, OwnedRecord, Processor};
use ottla_testkit::Cluster;
use tokio::{
    sync::{oneshot, watch},
    task::JoinHandle,
    time::Instant,
};

use crate::support::*;

/// A topic of one partition, with a record for each key.
pub(crate) fn keyed(keys: impl IntoIterator<Item: ToString>) -> Cluster {
    let cluster = cluster(1, 0);
    cluster.partition(TOPIC, 0).append(keys.into_iter().map(|key| (key.to_string(), "")));
    cluster
}

pub(crate) struct Running {
    pub(crate) handle: ConsumerHandle,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<(), Error>>,
}

impl Running {
    pub(crate) fn start<H, F>(processor: Processor<H>, consumer: Consumer) -> Self
    where
        H: Fn(OwnedRecord, Attempt) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        Self::spawn(consumer, |consumer, shutdown| processor.run(consumer, shutdown))
    }

    /// Starts any form of processing, which is given the consumer and its shutdown.
    pub(crate) fn spawn<F>(
        consumer: Consumer,
        run: impl FnOnce(Consumer, oneshot::Receiver<()>) -> F,
    ) -> Self
    where
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        let (stop, stopped) = oneshot::channel();
        Self { handle: consumer.handle(), stop, task: tokio::spawn(run(consumer, stopped)) }
    }

    /// Shuts it down, and returns the partitions whose work that had to cancel.
    pub(crate) async fn stop_cancelling(self) -> String {
        drop(self.stop);
        match self.task.await.unwrap() {
            Err(Error::Cancelled { partitions, .. }) => partitions.to_string(),
            outcome => panic!("expected cancelled work, got {outcome:?}"),
        }
    }

    /// Shuts it down, and checks that it reported nothing on the way.
    pub(crate) async fn stop(self) {
        assert_eq!(self.stop_with_reports().await, 0);
    }

    /// Shuts it down, and returns how many errors its consumer reported.
    pub(crate) async fn stop_with_reports(self) -> u64 {
        drop(self.stop);
        self.task.await.unwrap().unwrap();
        self.handle.stats().errors
    }

    /// Waits for it to stop by itself.
    pub(crate) async fn failure(self) -> Error {
        self.task.await.unwrap().unwrap_err()
    }

    pub(crate) async fn cancel(self) {
        self.task.abort();
        assert!(self.task.await.unwrap_err().is_cancelled());
    }
}

/// One run of a handler.
#[derive(Clone, Debug)]
pub(crate) struct Visit {
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) attempt: Attempt,
    pub(crate) at: Instant,
    /// The partitions and offsets of the handlers that ran when this one started.
    pub(crate) beside: Vec<(i32, i64)>,
    pub(crate) running: bool,
}

/// Visits, in the order that they started.
#[derive(Clone, Default)]
pub(crate) struct Journal(watch::Sender<Vec<Visit>>);

/// Ends a visit when it is dropped.
pub(crate) struct Visiting(Journal, usize);

impl Drop for Visiting {
    fn drop(&mut self) {
        self.0.0.send_modify(|visits| visits[self.1].running = false);
    }
}

type Handling = Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send>>;

impl Journal {
    /// A processor whose handler is `handler`, with every run noted here.
    pub(crate) fn processor<H, F>(
        &self,
        handler: H,
    ) -> Processor<impl Fn(OwnedRecord, Attempt) -> Handling + Send + Sync + use<H, F>>
    where
        H: Fn(OwnedRecord, Attempt) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let journal = self.clone();
        Processor::new(move |record, attempt| -> Handling {
            let visiting = journal.begin(&record, &attempt);
            let handling = handler(record, attempt);
            Box::pin(async move {
                let _visiting = visiting;
                handling.await
            })
        })
    }

    fn begin(&self, record: &OwnedRecord, attempt: &Attempt) -> Visiting {
        let mut index = 0;
        self.0.send_modify(|visits| {
            index = visits.len();
            let running = visits.iter().filter(|visit| visit.running);
            visits.push(Visit {
                partition: record.partition(),
                offset: record.offset(),
                key: record.key().map(<[u8]>::to_vec),
                attempt: attempt.clone(),
                at: Instant::now(),
                beside: running.map(|visit| (visit.partition, visit.offset)).collect(),
                running: true,
            });
        });
        Visiting(self.clone(), index)
    }

    pub(crate) fn visits(&self) -> Vec<Visit> {
        self.0.borrow().clone()
    }

    pub(crate) fn offsets(&self) -> Vec<i64> {
        self.0.borrow().iter().map(|visit| visit.offset).collect()
    }

    pub(crate) fn by<K: Ord>(&self, group: impl Fn(&Visit) -> K) -> BTreeMap<K, Vec<i64>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for visit in self.0.borrow().iter() {
            groups.entry(group(visit)).or_default().push(visit.offset);
        }
        groups
    }

    pub(crate) fn most_at_once(&self) -> usize {
        self.0.borrow().iter().map(|visit| visit.beside.len() + 1).max().unwrap_or(0)
    }

    pub(crate) fn running(&self) -> usize {
        self.0.borrow().iter().filter(|visit| visit.running).count()
    }

    pub(crate) async fn started(&self, count: usize) {
        self.0.subscribe().wait_for(|visits| visits.len() >= count).await.unwrap();
    }

    pub(crate) async fn ended(&self, count: usize) {
        let enough = |visits: &Vec<Visit>| visits.iter().filter(|v| !v.running).count() >= count;
        self.0.subscribe().wait_for(enough).await.unwrap();
    }
}

/// Holds handlers until the test opens it.
#[derive(Clone, Default)]
pub(crate) struct Gate(watch::Sender<bool>);

impl Gate {
    pub(crate) fn open(&self) {
        self.0.send_replace(true);
    }

    /// A handler's body that waits here if `held`.
    pub(crate) fn holds(&self, held: bool) -> impl Future<Output = Result<(), BoxError>> + use<> {
        let mut open = self.0.subscribe();
        async move {
            open.wait_for(|open| *open || !held).await?;
            Ok(())
        }
    }
}
