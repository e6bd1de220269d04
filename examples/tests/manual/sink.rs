//! The batching sink.

use std::cell::Cell;

use ottla_consumer::ConsumerConfig;
use tokio::time::sleep;

use crate::ordeal::*;

ottla_recipe::recipe!("../docs/commits.md", "struct Batch", without "async fn write(");

under_each_protocol!(
    comes_through_the_ordeal,
    leaves_the_records_of_a_failed_revoke_to_the_next_owner,
    leaves_records_that_were_lost_during_a_flush_to_the_next_owner,
    writes_each_record_once_through_clean_rebalances
);

thread_local!(static TIME_TO_FAIL: Cell<Duration> = const { Cell::new(Duration::ZERO) });

/// Panics at a record that is committed already, and so was written by a later owner.
async fn write(records: impl Iterator<Item = &OwnedRecord>) -> Result<(), BoxError> {
    let places = Vec::from_iter(records.map(|record| (record.partition(), record.offset())));
    sleep(Duration::from_millis(30)).await;
    let reached = world().reach_store();
    if let Err(error) = reached {
        sleep(TIME_TO_FAIL.get()).await;
        return Err(error);
    }
    for place in places {
        assert!(!world().is_committed(place), "{} wrote stale {place:?}", MEMBER.get());
        world().finish(place);
    }
    Ok(())
}

async fn sink(config: ConsumerConfig, shutdown: Shutdown) -> Result<(), BoxError> {
    run(Consumer::connect(config).await?, shutdown).await
}

async fn comes_through_the_ordeal(protocol: Protocol) {
    ordeal(protocol, sink).await;
    assert!(is_all_committed());
}

async fn finish(services: impl IntoIterator<Item = Service>) {
    for service in services {
        service.stop().await;
    }
    assert_eq!(world().undone(), []);
    assert!(is_all_committed());
}

async fn leaves_the_records_of_a_failed_revoke_to_the_next_owner(protocol: Protocol) {
    world().set_store_down("a", true);
    let a = Service::start("a", protocol, sink);
    traffic(10).await;
    let b = Service::start("b", protocol, sink);
    // Longer than a revoke waits for acks.
    traffic(50).await;
    world().set_store_down("a", false);
    traffic(10).await;
    finish([a, b]).await;
}

/// The timer is due when the flush fails at last, so it can come before the poll that tells of the
/// loss. Which of the two `select!` takes is random.
async fn leaves_records_that_were_lost_during_a_flush_to_the_next_owner(protocol: Protocol) {
    TIME_TO_FAIL.set(secs(30));
    let [a, b] = ["a", "b"].map(|name| Service::start(name, protocol, sink));
    for _ in 0..6 {
        traffic(14).await;
        world().set_store_down("a", true);
        traffic(4).await;
        let members = world().group().members();
        world().group().evict(&members.iter().find(|it| it.client_id == "a").unwrap().id);
        traffic(20).await;
        world().set_store_down("a", false);
        traffic(10).await;
    }
    finish([a, b]).await;
}

async fn writes_each_record_once_through_clean_rebalances(protocol: Protocol) {
    let a = Service::start("a", protocol, sink);
    for _ in 0..3 {
        traffic(6).await;
        let b = Service::start("b", protocol, sink);
        traffic(10).await;
        world().append();
        sleep(Duration::from_millis(100)).await;
        b.stop().await;
    }
    traffic(10).await;
    finish([a]).await;
    assert_eq!(world().counts().into_values().max(), Some(1));
}
