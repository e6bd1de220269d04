//! What an operator reads at `info` and above.

use ottla_consumer::{ErrorCode, TopicPartition};
use ottla_testkit::protocol::messages::OffsetCommitRequest;
use tokio::time::sleep;

use crate::support::{Protocol, recorder::*, trace::Trace, under_each_protocol};

under_each_protocol! {
    trace_tells_of_a_rebalance_and_is_otherwise_quiet,
    loss_is_a_warning_with_its_reason,
    callback_left_suspended_for_five_seconds_is_warned_about,
}

async fn trace_tells_of_a_rebalance_and_is_otherwise_quiet(protocol: Protocol) {
    let trace = Trace::start();
    let scene = Scene::new(protocol, 1);
    let config = scene.config("a").auto_commit_interval(secs(5)).metadata_max_age(secs(20));
    let mut a = scene.reader(config).await;
    trace.skip();
    for _ in 0..6 {
        scene.append(3);
        poll_for([&mut a], 10).await;
    }
    trace.assert_told(&[]);

    scene.cluster.create_topic("refunds", 1);
    a.consumer.subscribe(["refunds"]).unwrap();
    poll_for([&mut a], 10).await;
    let revoke = r#"INFO running the revoke callback "a" {orders[0]}"#;
    let assign = r#"INFO running the assign callback "a" {refunds[0]}"#;
    let cause = r#"INFO rebalancing "the subscription changed""#;
    let target = "INFO the coordinator changed the assignment {refunds[0]}";
    match protocol {
        Protocol::NextGen => trace.assert_told(&[revoke, target, assign]),
        _ => trace.assert_told(&[cause, revoke, "INFO joined the group 2", assign]),
    }

    a.consumer.close().await.unwrap();
    trace.assert_told(&["INFO running the revoke callback", "INFO left the group"]);
}

async fn loss_is_a_warning_with_its_reason(protocol: Protocol) {
    let trace = Trace::start();
    let scene = Scene::new(protocol, 1);
    let a = scene.reader(scene.config("a")).await;
    trace.skip();
    scene.group.evict(&a.member_id());
    sleep(secs(5)).await;
    assert!(trace.lines()[0].contains("UNKNOWN_MEMBER_ID"));
    trace.assert_told(&["WARN partitions lost"]);
}

async fn callback_left_suspended_for_five_seconds_is_warned_about(protocol: Protocol) {
    let trace = Trace::start();
    let scene = Scene::new(protocol, 1);
    let mut a = scene.peer("a").await;
    let _gate = a.log.block(Notice::Assigned);
    until([&mut a], |[a]| a.is_in(Notice::Assigned)).await;
    trace.skip();
    for _ in 0..3 {
        sleep(secs(4)).await;
        poll_for([&mut a], 10).await;
    }
    trace.assert_told(&[]);
    sleep(secs(6)).await;
    trace.assert_told(&["WARN a rebalance callback has been suspended for 5s"]);
    sleep(secs(60)).await;
    trace.assert_told(&[]);
}

#[tokio::test(start_paused = true)]
async fn an_error_is_a_warning_only_if_no_poll_returns_it() {
    let trace = Trace::start();
    let scene = Scene::new(Protocol::Cooperative, 1);
    let mut a = scene.reader(scene.config("a").enable_auto_commit(false)).await;
    scene.cluster.on::<OffsetCommitRequest>().always().fail(ErrorCode::GROUP_AUTHORIZATION_FAILED);
    let offsets = [(TopicPartition::new("orders", 0), 1)];
    trace.skip();

    a.consumer.commit_offsets_nowait(offsets.clone()).unwrap();
    poll_for([&mut a], 10).await;
    assert_eq!(a.log.errors().len(), 1);
    trace.assert_told(&[]);

    a.consumer.commit_offsets_nowait(offsets.clone()).unwrap();
    sleep(secs(60)).await;
    trace.assert_told(&["WARN no poll has returned this error commit to group"]);

    a.consumer.commit_offsets_nowait(offsets).unwrap();
    sleep(secs(1)).await;
    trace.assert_told(&[]);
    drop(a);
    let lines = trace.lines();
    assert_eq!(lines.iter().filter(|line| line.starts_with("WARN no poll")).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn events_of_the_client_layer_have_the_consumers_target() {
    let trace = Trace::start();
    let scene = Scene::new(Protocol::NextGen, 1);
    let mut config = scene.config("a");
    config.set("favourite.colour", "green").unwrap();
    trace.assert_told(&["WARN ignoring an unknown setting"]);

    let mut a = scene.reader(config).await;
    scene.cluster.all_links().cut();
    scene.cluster.all_links().restore();
    poll_for([&mut a], 10).await;
    let told = trace.lines().join("\n");
    assert!(told.contains("INFO lost the connection") && told.contains("INFO regained"), "{told}");
}
