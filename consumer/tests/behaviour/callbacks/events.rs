//! Answering events by hand, the error event, and reaching and replacing a listener.

use ottla_consumer::{
    BoxError, Consumer, ConsumerHandle, Error, Partitions, Rebalance, RebalanceCallback,
    RebalanceEvent, RebalanceListener, RebalanceProtocol,
};
use ottla_testkit::protocol::{ApiKey, ErrorCode, messages::*};
use tokio::time::sleep;

use crate::support::{
    Protocol, Seen, TOPIC, each, partition, read, recorder::*, under_each_protocol,
};

under_each_protocol! {
    assign_takes_start_offsets,
    wrong_answers_are_errors_that_change_nothing,
    returning_without_assigning_is_a_failure,
    returning_without_unassigning_still_gives_up,
    lost_does_not_default_to_revoked,
    refusal_to_be_found_is_an_error_event,
    refused_heartbeat_is_an_error_event,
    fatal_error_event_follows_the_lost_notice,
    other_faults_are_no_error_events,
    unassign_in_an_error_event_rejoins_owning_nothing,
    poll_loop_reaches_the_listener,
    new_listener_takes_over_without_a_rebalance,
}

under_classic_protocols!(refused_join_or_sync_is_an_error_event);

struct Answer<F>(F);

impl<F> RebalanceCallback for Answer<F>
where
    F: FnMut(&mut Rebalance, RebalanceEvent) -> Result<(), Error> + Send + 'static,
{
    async fn rebalance(
        &mut self,
        to: &mut Rebalance,
        event: RebalanceEvent,
    ) -> Result<(), BoxError> {
        Ok(self.0(to, event)?)
    }
}

async fn answering(
    scene: &Scene,
    answer: impl FnMut(&mut Rebalance, RebalanceEvent) -> Result<(), Error> + Send + 'static,
) -> Consumer {
    let consumer = Consumer::connect(scene.config("a")).await.unwrap();
    consumer.subscribe_with_listener([TOPIC], Answer(answer)).unwrap();
    consumer
}

fn assign(consumer: &mut Rebalance, eager: bool, them: &Partitions) -> Result<(), Error> {
    if eager { consumer.assign(them) } else { consumer.incremental_assign(them) }
}

fn unassign(consumer: &mut Rebalance, eager: bool, them: &Partitions) -> Result<(), Error> {
    if eager { consumer.unassign() } else { consumer.incremental_unassign(them) }
}

#[track_caller]
fn assert_misuse(outcome: Result<(), Error>, advice: &str) {
    let error = outcome.unwrap_err();
    assert!(matches!(error, Error::Usage { .. }) && error.to_string().contains(advice), "{error}");
}

async fn assign_takes_start_offsets(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    scene.group.set_committed(TOPIC, 0, 2);
    scene.group.set_committed(TOPIC, 1, 9);
    let mut consumer = answering(&scene, move |consumer, event| {
        let starts = [(partition(0), Some(8)), (partition(1), None)];
        let eager = consumer.rebalance_protocol() == RebalanceProtocol::Eager;
        assert_eq!(eager, protocol == Protocol::Eager);
        assert!(matches!(event, RebalanceEvent::Assign(_)));
        if eager { consumer.assign(starts) } else { consumer.incremental_assign(starts) }
    })
    .await;
    assert_eq!(read(&mut consumer, 3).await, Seen::from([(0, vec![8, 9]), (1, vec![9])]));
}

async fn wrong_answers_are_errors_that_change_nothing(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    let eager = protocol == Protocol::Eager;
    let call = move |name| format!("call `{}{name}`", if eager { "" } else { "incremental_" });
    let mut consumer = answering(&scene, move |consumer, event| {
        let (too_few, too_many) = ([partition(0)].into(), [0, 1, 2].map(partition).into());
        match event {
            RebalanceEvent::Assign(them) => {
                assert_misuse(assign(consumer, !eager, &them), &call("assign"));
                assert_misuse(assign(consumer, eager, &too_few), "the event's partitions");
                assert_misuse(assign(consumer, eager, &too_many), "the event's partitions");
                assert_misuse(unassign(consumer, eager, &them), "only in a `Revoke`");
                assert!(consumer.assignment().is_empty());
                assign(consumer, eager, &them)?;
                assert_misuse(assign(consumer, eager, &them), "already");
                assert_eq!(consumer.assignment(), them);
            }
            RebalanceEvent::Revoke(them) => {
                assert_misuse(unassign(consumer, !eager, &them), &call("unassign"));
                assert_misuse(assign(consumer, eager, &them), "only in an `Assign`");
                assert_misuse(consumer.incremental_unassign(&too_few), "");
                assert_eq!(consumer.assignment(), them);
                unassign(consumer, eager, &them)?;
                assert!(consumer.assignment().is_empty());
            }
            other => panic!("{other:?}"),
        }
        Ok(())
    })
    .await;
    assert_eq!(read(&mut consumer, 20).await, each(2, 0..10));
    consumer.close().await.unwrap();
}

async fn returning_without_assigning_is_a_failure(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut forgets = true;
    let mut consumer = answering(&scene, move |consumer, event| match event {
        RebalanceEvent::Assign(_) if std::mem::take(&mut forgets) => Ok(()),
        RebalanceEvent::Assign(them) => assign(consumer, protocol == Protocol::Eager, &them),
        other => panic!("{other:?}"),
    })
    .await;
    let error = consumer.poll().await.unwrap_err();
    assert!(error.to_string().contains("without calling `assign`"), "{error}");
    assert_eq!(read(&mut consumer, 10).await, each(1, 0..10));
}

async fn returning_without_unassigning_still_gives_up(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut consumer = answering(&scene, move |consumer, event| match event {
        RebalanceEvent::Assign(them) => assign(consumer, protocol == Protocol::Eager, &them),
        _ => Ok(()),
    })
    .await;
    consumer.recv().await.unwrap();
    consumer.recv().await.unwrap();
    consumer.unsubscribe().await.unwrap();
    assert!(consumer.assignment().is_empty());
    assert_eq!(scene.committed(&partition(0)), Some(1));
}

#[derive(Default)]
struct Flushes(usize);

impl RebalanceListener for Flushes {
    async fn on_partitions_revoked(
        &mut self,
        _: &ConsumerHandle,
        _: &Partitions,
    ) -> Result<(), BoxError> {
        self.0 += 1;
        Ok(())
    }
}

async fn flushing(scene: &Scene) -> Consumer {
    let mut consumer = Consumer::connect(scene.config("a")).await.unwrap();
    consumer.subscribe_with_listener([TOPIC], Flushes::default()).unwrap();
    assert_eq!(consumer.listener::<Flushes>().await.unwrap().0.0, 0);
    read(&mut consumer, 10).await;
    consumer
}

async fn lost_does_not_default_to_revoked(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut consumer = flushing(&scene).await;
    assert!(scene.group.evict(consumer.group_metadata().unwrap().member_id()));
    assert_eq!(read(&mut consumer, 10).await, each(1, 0..10));
    assert_eq!(consumer.listener::<Flushes>().await.unwrap().0.0, 0);
}

async fn poll_loop_reaches_the_listener(protocol: Protocol) {
    let scene = Scene::new(protocol, 1);
    let mut consumer = flushing(&scene).await;
    let (listener, handle) = consumer.listener::<Flushes>().await.unwrap();
    listener.0 = 10;
    assert_eq!(handle.assignment().len(), 1);
    assert_misuse(consumer.listener::<Log>().await.map(drop), "subscribe_with_listener");
    consumer.unsubscribe().await.unwrap();
    assert_eq!(consumer.listener::<Flushes>().await.unwrap().0.0, 11);
}

async fn new_listener_takes_over_without_a_rebalance(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    let mut a = scene.reader(scene.config("a")).await;
    let generation = scene.group.generation();
    let old = std::mem::replace(&mut a.log, scene.log("a"));
    a.consumer.subscribe_with_listener([TOPIC], Manual(a.log.clone())).unwrap();
    scene.assert_each_once([&mut a]).await;
    assert_eq!(old.notices(), ["Revoked 0 1"]);
    assert_eq!(a.log.notices(), ["Assigned 0 1"]);
    assert_eq!(scene.group.generation(), generation);
    assert!(a.consumer.listener::<Log>().await.is_err());
}

/// The error comes out of `poll`, and was the one event before that.
async fn error_event(peer: &mut Peer) -> Error {
    let error = peer.error().await;
    let events: Vec<_> = peer.log.error_events().iter().map(Error::to_string).collect();
    assert_eq!(events, [error.to_string()]);
    error
}

fn fail_heartbeat(scene: &Scene, code: ErrorCode) {
    let heartbeats = [ApiKey::Heartbeat, ApiKey::ConsumerGroupHeartbeat];
    scene.cluster.on_any().when(move |request| heartbeats.contains(&request.api_key)).fail(code);
}

async fn refusal_to_be_found_is_an_error_event(protocol: Protocol) {
    let scene = Scene::styled(protocol, Style::Callback, 1);
    scene.group.deny();
    let mut a = scene.peer("a").await;
    let error = error_event(&mut a).await;
    assert!(matches!(error, Error::Group { code: ErrorCode::GROUP_AUTHORIZATION_FAILED, .. }));
    scene.group.allow();
    scene.assert_each_once([&mut a]).await;
}

async fn refused_join_or_sync_is_an_error_event(protocol: Protocol) {
    for api in [ApiKey::JoinGroup, ApiKey::SyncGroup] {
        let scene = Scene::styled(protocol, Style::Callback, 1);
        let rule = scene.cluster.on_any().when(move |request| request.api_key == api);
        rule.times(3).fail(ErrorCode::UNKNOWN_SERVER_ERROR);
        let mut a = scene.peer("a").await;
        assert!(matches!(error_event(&mut a).await, Error::Group { .. }));
        scene.assert_each_once([&mut a]).await;
    }
}

async fn refused_heartbeat_is_an_error_event(protocol: Protocol) {
    let scene = Scene::styled(protocol, Style::Callback, 1);
    let mut a = scene.reader(scene.config("a")).await;
    fail_heartbeat(&scene, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    assert!(matches!(error_event(&mut a).await, Error::Group { .. }));
    scene.assert_each_once([&mut a]).await;
    assert!(a.log.notices().is_empty());
}

async fn fatal_error_event_follows_the_lost_notice(protocol: Protocol) {
    let scene = Scene::styled(protocol, Style::Callback, 1);
    let mut a = scene.reader(scene.config("a").group_instance_id("one")).await;
    fail_heartbeat(&scene, ErrorCode::FENCED_INSTANCE_ID);
    assert!(matches!(error_event(&mut a).await, Error::Fenced { .. }));
    assert_eq!(a.log.notices(), ["Lost 0"]);
    assert!(a.consumer.poll().await.unwrap_err().is_fatal());
    assert!(a.log.error_events().is_empty());
}

async fn other_faults_are_no_error_events(protocol: Protocol) {
    let scene = Scene::styled(protocol, Style::Callback, 1);
    let config = scene.config("a").max_poll_interval(secs(60)).fault_report_interval(secs(10));
    let mut a = scene.reader(config).await;

    scene.cluster.on::<FetchRequest>().fail(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    assert!(matches!(a.error().await, Error::Topic { .. }));

    scene.cluster.on::<OffsetCommitRequest>().fail(ErrorCode::GROUP_AUTHORIZATION_FAILED);
    a.consumer.commit_nowait().unwrap();
    assert!(matches!(a.error().await, Error::Commit { .. }));

    sleep(secs(61)).await;
    assert!(matches!(a.error().await, Error::PollIntervalExceeded { .. }));
    scene.settle([&mut a]).await;

    let heartbeats = [ApiKey::Heartbeat, ApiKey::ConsumerGroupHeartbeat];
    let rule = scene.cluster.on_any().when(move |request| heartbeats.contains(&request.api_key));
    let loading = rule.always().fail(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
    assert!(matches!(a.error().await, Error::Group { .. }));
    loading.remove();

    scene.cluster.link("a").refuse();
    poll_for([&mut a], 20).await;
    assert!(a.log.errors().iter().any(|error| matches!(error, Error::Connection { .. })));
    assert!(a.log.error_events().is_empty());
}

async fn unassign_in_an_error_event_rejoins_owning_nothing(protocol: Protocol) {
    for instance in [None, Some("one")] {
        let scene = Scene::styled(protocol, Style::Callback, 2);
        let config = instance.into_iter().fold(scene.config("a"), |c, id| c.group_instance_id(id));
        let mut a = scene.reader(config).await;
        a.log.unassign_on_error();
        fail_heartbeat(&scene, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
        error_event(&mut a).await;
        until([&mut a], |[a]| a.count() == 40).await;
        assert_eq!(a.log.notices(), ["Lost 0 1", "Assigned 0 1"]);
        assert_eq!(scene.group.commits(), []);
    }
}
