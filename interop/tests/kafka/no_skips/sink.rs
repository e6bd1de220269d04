//! The manual's batching sink, with a store that is down during a revoke.

use std::sync::{
    Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use tokio::sync::watch;

use super::*;

mod manual {
    ottla_recipe::recipe!("../docs/commits.md", "struct Batch", without "async fn write(");

    async fn write(records: impl Iterator<Item = &OwnedRecord>) -> Result<(), BoxError> {
        super::STORE.with(|store| store.write(records.map(OwnedRecord::partition)))
    }

    pub(super) async fn sink(consumer: Consumer, shutdown: impl Future) -> Result<(), BoxError> {
        run(consumer, shutdown).await
    }
}

tokio::task_local!(static STORE: Arc<Store>);

/// One member's way to the store.
#[derive(Default)]
struct Store {
    is_down: AtomicBool,
    /// The partitions of the records that it was given, and of those that it wrote.
    tried: Mutex<BTreeSet<i32>>,
    written: Mutex<BTreeSet<i32>>,
}

impl Store {
    fn write(&self, partitions: impl Iterator<Item = i32>) -> Result<(), ottla_consumer::BoxError> {
        let partitions = Vec::from_iter(partitions);
        self.tried.lock().unwrap().extend(&partitions);
        if self.is_down.load(Relaxed) {
            return Err("the store is down".into());
        }
        self.written.lock().unwrap().extend(partitions);
        Ok(())
    }

    fn written(&self) -> BTreeSet<i32> {
        self.written.lock().unwrap().clone()
    }
}

/// The recipe names its topic.
pub(super) async fn fill_its_topic(kafka: &Kafka) -> Result<()> {
    kafka.admin().create_topic("orders", 2, &[]).await?;
    let records = [0, 1].map(|number| Record::new("order").partition(number));
    kafka.producer(Library::Java).open().await?.send("orders", records).await.map(drop)
}

pub(super) async fn records_of_a_failed_revoke_are_left_to_the_next_owner(
    stage: &Stage<'_>,
) -> Result<()> {
    let (old, new) = (Arc::new(Store::default()), Arc::new(Store::default()));
    old.is_down.store(true, Relaxed);
    let stop = watch::Sender::new(false);
    let sink = async |store: &Arc<Store>| {
        let mut stop = stop.subscribe();
        let sink =
            manual::sink(Consumer::connect(stage.earliest()).await?, stop.wait_for(|it| *it));
        STORE.scope(Arc::clone(store), sink).await.map_err(anyhow::Error::from_boxed)
    };
    let joining = async {
        eventually("both records", || async { Ok(old.tried.lock().unwrap().len() == 2) }).await?;
        sink(&new).await
    };
    let recovery = async {
        eventually("the new owner", || async { Ok(!new.written().is_empty()) }).await?;
        old.is_down.store(false, Relaxed);
        eventually("the old owner", || async { Ok(!old.written().is_empty()) }).await?;
        let (old, new) = (old.written(), new.written());
        ensure!(old.is_disjoint(&new), "the old owner wrote {old:?}, after the new one {new:?}");
        stop.send_replace(true);
        Ok(())
    };
    tokio::try_join!(sink(&old), joining, recovery).map(drop)
}
