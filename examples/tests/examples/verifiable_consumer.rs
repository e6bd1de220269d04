use ottla_testkit::{
    Cluster, Record,
    protocol::{ErrorCode, messages::OffsetCommitRequest},
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::program::*;

fn args(cluster: &Cluster, flags: &str) -> String {
    format!(
        "--bootstrap-server {} --topic orders --group-id g {flags}",
        cluster.bootstrap_servers()
    )
}

fn start(cluster: &Cluster, flags: &str) -> Program {
    Program::start("verifiable_consumer", &args(cluster, flags))
}

/// Without their timestamps.
fn events(lines: &[String]) -> Vec<Value> {
    let parse = |line: &String| {
        let mut event: Value = serde_json::from_str(line).unwrap();
        let timestamp = event.as_object_mut().unwrap().remove("timestamp").unwrap();
        assert!(timestamp.as_u64().unwrap() > 1_700_000_000_000);
        event
    };
    lines.iter().map(parse).collect()
}

#[tokio::test]
async fn it_prints_the_events_of_kafkas_tool() {
    let cluster = cluster(&[0]);
    cluster.partition("orders", 0).append([Record::from(("k", "a\n")), Record::new()]);
    let mut consumer = start(&cluster, "--verbose");
    consumer.prints("offsets_committed").await;

    let partitions = json!([{ "topic": "orders", "partition": 0 }]);
    let expected = json!([
        { "name": "startup_complete" },
        { "name": "partitions_assigned", "partitions": partitions },
        { "name": "record_data", "topic": "orders", "partition": 0, "offset": 0, "key": "k", "value": "a\n" },
        { "name": "record_data", "topic": "orders", "partition": 0, "offset": 1, "key": null, "value": null },
        { "name": "records_consumed", "count": 2, "partitions": [
            { "topic": "orders", "partition": 0, "count": 2, "minOffset": 0, "maxOffset": 1 },
        ] },
        { "name": "offsets_committed", "success": true, "offsets": [
            { "topic": "orders", "partition": 0, "offset": 2 },
        ] },
        { "name": "shutdown_requested" },
        { "name": "partitions_revoked", "partitions": partitions },
        { "name": "shutdown_complete" },
    ]);
    assert_eq!(Value::from(events(&consumer.stop(Signal::TERM).await)), expected);
}

#[tokio::test]
async fn sigterm_commits_what_was_printed_and_leaves() {
    for flags in ["", "--enable-autocommit", "--group-protocol CONSUMER --enable-autocommit"] {
        let cluster = cluster(&[20_000, 20_000]);
        let mut consumer = start(&cluster, &format!("--verbose {flags}"));
        consumer.prints("records_consumed").await;
        let events = events(&consumer.stop(Signal::TERM).await);

        let printed = [0, 1].map(|n| {
            events.iter().filter(|e| e["name"] == "record_data" && e["partition"] == n).count()
                as i64
        });
        let group = cluster.group("g");
        assert_eq!((commits(&group), group.members().len()), (printed, 0), "{flags}");
        assert!(printed.iter().sum::<i64>() < 40_000, "it stopped in the middle");
    }
}

#[tokio::test]
async fn max_messages_leaves_the_rest_of_a_poll_uncommitted() {
    for flag in ["", "--enable-autocommit"] {
        let cluster = cluster(&[10, 10, 10]);
        let exit = start(&cluster, &format!("--max-messages 13 {flag}")).exit().await;
        let counts =
            events(&exit.success()).into_iter().filter_map(|event| event["count"].as_i64());
        assert_eq!(counts.sum::<i64>(), 13);
        assert_eq!(commits::<3>(&cluster.group("g")).iter().sum::<i64>(), 13, "{flag}");
    }
}

#[tokio::test]
async fn a_failed_commit_is_reported_and_made_up_for_on_closing() {
    let cluster = cluster(&[3]);
    cluster.on::<OffsetCommitRequest>().fail(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    let mut consumer = start(&cluster, "");
    let event: Value = serde_json::from_str(consumer.prints("offsets_committed").await).unwrap();
    assert_eq!(event["success"], false);
    assert!(event["error"].as_str().unwrap().contains("TOPIC_AUTHORIZATION_FAILED"));
    consumer.stop(Signal::TERM).await;
    assert_eq!(commits(&cluster.group("g")), [3]);
}

#[tokio::test]
async fn flags_override_the_file_and_a_second_instance_fences_the_first() {
    let (cluster, folder) = (cluster(&[0]), tempfile::tempdir().unwrap());
    let file = "client.id=from-file\ngroup.id=other\nheartbeat.interval.ms=100\n";
    std::fs::write(folder.path().join("file"), file).unwrap();
    let member = |name: &str| {
        let flags = format!(
            "{name} file --group-instance-id one --session-timeout 30000 --close-timeout 30000 \
             --assignment-strategy org.apache.kafka.clients.consumer.RoundRobinAssignor"
        );
        Program::start_in(folder.path(), "verifiable_consumer", &args(&cluster, &flags))
    };
    let mut first = member("--command-config");
    first.prints("partitions_assigned").await;
    let group = cluster.group("g");
    assert_eq!(group.members()[0].client_id, "from-file");
    assert_eq!(group.assignor().unwrap(), "roundrobin");

    let mut second = member("--consumer.config");
    second.prints("partitions_assigned").await;
    let lines = first.exit().await.failure(&["fenced", "\"one\""]);
    assert_eq!(events(&lines).last().unwrap()["name"], "shutdown_complete");
    second.stop(Signal::TERM).await;
}
