//! The application's own code may call the consumer from wherever the consumer calls it.

use std::{
    panic::resume_unwind,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
};

use ottla_consumer::{
    Assignor, ConsumerHandle, CooperativeStickyAssignor, RebalanceProtocol,
    assignor::{AssignError, ClusterView, GroupAssignment, Member},
};
use tracing::{
    Dispatch, Event, Metadata, Subscriber,
    span::{Attributes, Id, Record},
    subscriber::{Interest, NoSubscriber},
};

use crate::support::{acks::*, recorder::*, *};

/// Reads the consumer's figures whenever it is called, as a subscriber or as an assignor.
#[derive(Clone, Default)]
struct Curious {
    consumer: Arc<OnceLock<ConsumerHandle>>,
    looks: Arc<AtomicUsize>,
}

impl Curious {
    fn look(&self) {
        if let Some(consumer) = self.consumer.get() {
            consumer.stats();
            self.looks.fetch_add(1, Relaxed);
        }
    }
}

impl Subscriber for Curious {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        self.look();
        true
    }

    fn event(&self, _: &Event<'_>) {
        self.look();
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        self.look();
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

impl Assignor for Curious {
    fn name(&self) -> &str {
        self.look();
        "cooperative-sticky"
    }

    fn protocol(&self) -> RebalanceProtocol {
        self.look();
        RebalanceProtocol::Cooperative
    }

    fn assign(&self, view: &ClusterView, all: &[Member]) -> Result<GroupAssignment, AssignError> {
        self.look();
        CooperativeStickyAssignor.assign(view, all)
    }
}

/// A deadlock stops the paused clock too, so the test runs on a thread that is timed from outside.
fn without_deadlock(test: impl AsyncFnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let thread = thread::Builder::new().name(thread::current().name().unwrap_or_default().into());
    let thread = thread.spawn(move || {
        let _running = running;
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().start_paused(true).build().unwrap().block_on(limited(test()));
    });
    assert_eq!(ended.recv_timeout(secs(90)), Err(RecvTimeoutError::Disconnected), "deadlock");
    thread.unwrap().join().unwrap_or_else(|panic| resume_unwind(panic));
}

/// Takes a member through most of what it has to say something about.
async fn eventful_life(scene: &Scene, mut a: Peer) {
    scene.assert_each_once([&mut a]).await;
    a.consumer.rebalance_protocol();
    a.consumer.commit().await.unwrap();

    let mut b = scene.peer("b").await;
    scene.settle([&mut a, &mut b]).await;
    b.consumer.close().await.unwrap();
    scene.settle([&mut a]).await;

    scene.cluster.partition(TOPIC, 0).trim_to(5);
    a.consumer.seek(&partition(0), 1).unwrap();
    poll_for([&mut a], 5).await;
    scene.group.evict(&a.member_id());
    poll_for([&mut a], 10).await;
    scene.cluster.recreate_topic(TOPIC, 2);
    poll_for([&mut a], 20).await;
    a.log.errors();

    scene.append(2);
    let mut acks = track(&mut a.consumer, 4).await;
    drop(acks.pop_first());
    tokio::time::sleep(secs(70)).await;
    a.consumer.close().await.unwrap();
}

fn subscriber_may_read_stats(protocol: Protocol) {
    without_deadlock(async move || {
        let curious = Curious::default();
        // With a single dispatcher alive, `tracing` lets another test's thread turn a call site off.
        let _second = Dispatch::new(NoSubscriber::new());
        let _guard = tracing::subscriber::set_default(curious.clone());
        let scene = Scene::new(protocol, 2);
        let a = scene.peer("a").await;
        curious.consumer.set(a.consumer.handle()).unwrap();
        eventful_life(&scene, a).await;
        assert!(curious.looks.load(Relaxed) > 20);
    });
}

#[test]
fn subscriber_of_an_eager_member_may_read_stats() {
    subscriber_may_read_stats(Protocol::Eager);
}

#[test]
fn subscriber_of_a_cooperative_member_may_read_stats() {
    subscriber_may_read_stats(Protocol::Cooperative);
}

#[test]
fn subscriber_of_a_next_gen_member_may_read_stats() {
    subscriber_may_read_stats(Protocol::NextGen);
}

#[test]
fn assignor_may_read_stats() {
    without_deadlock(async || {
        let (curious, scene) = (Curious::default(), Scene::new(Protocol::Cooperative, 2));
        let a = scene.peer_with(scene.config("a").assignors([curious.clone()])).await;
        curious.consumer.set(a.consumer.handle()).unwrap();
        eventful_life(&scene, a).await;
        assert!(curious.looks.load(Relaxed) > 0);
    });
}
