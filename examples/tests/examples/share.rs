use ottla_testkit::ShareDeliveryState::{Accepted, Rejected};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::program::*;

#[tokio::test]
async fn job_queue_runs_each_job_once_and_rejects_a_bad_one() {
    let mut lines = Program::start("job_queue", "").exit().await.success();
    assert_eq!(lines.pop().unwrap(), "all 5 are accepted or rejected");
    lines.sort();
    assert_eq!(lines.len(), 5, "{lines:#?}");
    assert_eq!(lines[0], "job 0 is done after 4000 ms, on delivery 1");
    assert!(lines[2].starts_with("job 2 is rejected"), "{lines:#?}");
}

fn verifiable(cluster: &ottla_testkit::Cluster, flags: &str) -> Program {
    cluster.share_group("workers").set_config("share.auto.offset.reset", "earliest");
    let servers = cluster.bootstrap_servers();
    let args = format!("--bootstrap-server {servers} --topic orders --group-id workers {flags}");
    Program::start("verifiable_share_consumer", &args)
}

fn events(lines: &[String]) -> Vec<Value> {
    let mut events: Vec<Value> = lines.iter().map(|it| serde_json::from_str(it).unwrap()).collect();
    for event in &mut events {
        assert!(event.as_object_mut().unwrap().remove("timestamp").unwrap().is_u64());
    }
    events
}

#[tokio::test]
async fn verifiable_share_consumer_prints_kafkas_events() {
    let cluster = cluster(&[1]);
    let mut program = verifiable(&cluster, "--verbose");
    program.prints("offsets_acknowledged").await;
    let mut events = events(&program.stop(Signal::TERM).await);
    assert!(events[1].as_object_mut().unwrap().remove("value").unwrap().is_string());
    let partitions = json!([{ "topic": "orders", "partition": 0, "count": 1, "offsets": [0] }]);
    let expected = [
        json!({ "name": "startup_complete" }),
        json!({ "name": "record_data", "key": null, "topic": "orders", "partition": 0, "offset": 0 }),
        json!({ "name": "records_consumed", "count": 1, "partitions": partitions }),
        json!({ "name": "offsets_acknowledged", "count": 1, "partitions": partitions, "success": true }),
        json!({ "name": "shutdown_requested" }),
        json!({ "name": "shutdown_complete" }),
    ];
    assert_eq!(events, expected);
}

#[tokio::test]
async fn verifiable_share_consumer_acks_by_its_pattern() {
    let cluster = cluster(&[6]);
    let flags = "--acknowledgement-mode sync --ack-pattern accept,renew,reject --max-messages 6";
    let events = events(&verifiable(&cluster, flags).exit().await.success());
    let count =
        |name| events.iter().filter_map(|it| it["ackTypeCounts"][name].as_u64()).sum::<u64>();
    assert_eq!([2_u64, 4], ["ACCEPT", "REJECT"].map(count));
    let deliveries = cluster.share_group("workers").deliveries("orders", 0);
    let states = Vec::from_iter(deliveries.iter().map(|delivery| delivery.state));
    assert_eq!(states, [Accepted, Rejected, Rejected].repeat(2));

    verifiable(&cluster, "--ack-pattern accept").exit().await.failure(&["sync or async"]);
}

#[tokio::test]
async fn verifiable_share_consumer_sets_where_its_group_starts() {
    let cluster = cluster(&[1]);
    let args = format!(
        "--bootstrap-server {} --topic orders --group-id new --offset-reset-strategy earliest \
         --max-messages 1",
        cluster.bootstrap_servers()
    );
    let events = events(&Program::start("verifiable_share_consumer", &args).exit().await.success());
    assert_eq!(events[1]["offsetResetStrategy"], "earliest");
    assert_eq!(events[2]["name"], "records_consumed");
}
