use std::time::Duration;

use ottla_admin::{AdminConfig, ConfigResource, Error, ErrorCode as E, NewTopic};
use ottla_testkit::protocol::messages::*;
use tokio::time::Instant;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn what_usually_heals_is_tried_again() {
    let cluster = cluster();
    let admin = connect(&cluster).await;
    cluster.on::<CreateTopicsRequest>().fail(E::NOT_CONTROLLER);
    cluster.on::<OffsetCommitRequest>().fail(E::NOT_COORDINATOR);
    cluster.on::<OffsetFetchRequest>().fail(E::COORDINATOR_LOAD_IN_PROGRESS);
    cluster.on::<ListOffsetsRequest>().fail(E::NOT_LEADER_OR_FOLLOWER);
    cluster.on::<ListGroupsRequest>().fail(E::COORDINATOR_LOAD_IN_PROGRESS);
    values(admin.create_topics([NewTopic::new("t")]).await);
    values(admin.set_group_offsets("g", [(orders(0), 4)]).await);
    assert_eq!(values(admin.group_offsets("g").await.unwrap())[0].offset, 4);
    assert_eq!(values(admin.end_offsets([orders(0)]).await), [10]);
    assert_eq!(admin.list_groups().await.unwrap().len(), 1);
    assert_eq!(cluster.request_count::<CreateTopicsRequest>(), 2);
}

#[tokio::test(start_paused = true)]
async fn calls_go_on_after_any_one_broker_has_stopped() {
    for stopped in 0..3 {
        let cluster = cluster();
        cluster.group("g").set_committed("orders", 0, 4);
        let admin = connect(&cluster).await;
        values(admin.describe_topics(["orders"]).await);
        cluster.broker(stopped).stop();
        assert_eq!(values(admin.end_offsets([orders(0), orders(1)]).await), [10, 10]);
        assert_eq!(values(admin.group_offsets("g").await.unwrap())[0].offset, 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_without_a_leader_times_out_alone_and_says_why() {
    let cluster = cluster();
    cluster.partition("orders", 1).remove_leader();
    let (admin, start) = (connect(&cluster).await, Instant::now());
    let ends = admin.end_offsets([orders(0), orders(1)]).await;
    assert_eq!(start.elapsed().as_secs(), 60);
    assert!(matches!(ends[&orders(0)], Ok(10)));
    let Err(error @ Error::Timeout { .. }) = &ends[&orders(1)] else { panic!("{ends:?}") };
    assert!(error.to_string().contains("orders-1: LEADER_NOT_AVAILABLE"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_denied_group_is_not_taken_for_a_missing_one() {
    let cluster = cluster();
    cluster.group("g").deny();
    let (admin, denied) = (connect(&cluster).await, [E::GROUP_AUTHORIZATION_FAILED]);
    assert_eq!(codes(admin.describe_groups(["g"]).await), denied);
    assert_eq!(codes(admin.set_group_offsets("g", [(orders(0), 1)]).await), denied);
}

#[tokio::test(start_paused = true)]
async fn a_suspended_call_holds_up_no_other() {
    let cluster = cluster();
    let admin = connect(&cluster).await;
    let mut held = cluster.on::<DescribeConfigsRequest>().hold();
    let mut suspended = Box::pin(admin.describe_configs([ConfigResource::Topic("orders".into())]));
    tokio::select! {
        _ = &mut suspended => panic!("the request was held"),
        _ = held.arrived() => {}
    }
    let other = tokio::time::timeout(Duration::from_secs(1), admin.describe_topics(["orders"]));
    assert_eq!(values(other.await.unwrap()).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn every_call_can_run_on_another_task() {
    let cluster = cluster();
    let admin = connect(&cluster).await;
    let task = tokio::spawn(async move {
        let (names, partitions) = (vec!["t".to_owned()], vec![orders(0)]);
        values(admin.create_topics(names.iter().map(NewTopic::new)).await);
        values(admin.create_partitions([("t", 2)]).await);
        values(admin.describe_topics(&names).await);
        values(admin.beginning_offsets(&partitions).await);
        values(admin.offsets_for_times([(&partitions[0], 0)]).await);
        values(
            admin
                .set_group_offsets(
                    "g",
                    admin
                        .end_offsets(&partitions)
                        .await
                        .into_iter()
                        .map(|(name, end)| (name, end.unwrap())),
                )
                .await,
        );
        values(admin.group_offsets("g").await.unwrap());
        values(admin.describe_groups(admin.list_groups().await.unwrap().keys()).await);
        values(admin.delete_group_offsets("g", ["orders"]).await);
        values(admin.delete_groups(["g"]).await);
        values(admin.describe_configs([ConfigResource::Topic("t".into())]).await);
        values(admin.alter_configs([]).await);
        values(admin.delete_topics(&names).await);
        admin.list_topics().await.unwrap().len()
    });
    assert_eq!(task.await.unwrap(), 1);
}

#[test]
fn a_services_own_file_is_accepted_and_its_secrets_are_not_shown() {
    let file = "bootstrap.servers=kafka:9092\ngroup.id=billing\nacks=all\nsasl.password=hunter2";
    let shown = format!("{:?}", AdminConfig::from_properties(file).unwrap());
    assert!(shown.contains("kafka:9092") && !shown.contains("hunter2"), "{shown}");
}
