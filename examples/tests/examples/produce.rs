use ottla_testkit::{Cluster, Record};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::program::{Exit, Program, cluster};

async fn produce(cluster: &Cluster, args: &str, input: &[u8]) -> Exit {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("input"), input).unwrap();
    let args = format!("-b {} {args} input", cluster.bootstrap_servers());
    Program::start_in(folder.path(), "produce", &args).exit().await
}

fn contents(cluster: &Cluster) -> Vec<Record> {
    let records = cluster.partition("orders", 0).records();
    records.into_iter().map(|(_, record)| record.with_timestamp(0)).collect()
}

#[tokio::test]
async fn a_file_as_people_type_it_is_written_as_a_clean_one() {
    let cluster = cluster(&[0]);
    let input = b"\xef\xbb\xbfa::1::2\r\n\r\nb::\xff\n\nc::";
    produce(&cluster, "-K :: -Z -H from=file orders", input).await.success();
    let record = |key| Record::new().with_key(key).with_header("from", "file").with_timestamp(0);
    assert_eq!(
        contents(&cluster),
        [record("a").with_value("1::2"), record("b").with_value([255]), record("c")]
    );
}

#[tokio::test]
async fn a_bad_line_is_named_and_those_before_it_are_written() {
    let cluster = cluster(&[0]);
    produce(&cluster, "-K : orders", b"a:1\nb\nc:3\n").await.failure(&["line 2", "no \":\""]);
    assert_eq!(contents(&cluster).len(), 1);
    cluster.deny_topic("orders");
    produce(&cluster, "orders", b"a\n").await.failure(&["TOPIC_AUTHORIZATION_FAILED"]);
}

fn events(lines: &[String]) -> Vec<Value> {
    let mut events: Vec<Value> =
        lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    for event in &mut events {
        assert!(event.as_object_mut().unwrap().remove("timestamp").unwrap().is_u64());
    }
    events
}

#[tokio::test]
async fn the_verifiable_producer_prints_kafkas_events() {
    let cluster = cluster(&[0]);
    let args = format!(
        "--bootstrap-server {} --topic orders --max-messages 3 --acks -1 --value-prefix 7 --repeating-keys 2",
        cluster.bootstrap_servers()
    );
    let mut events = events(&Program::start("verifiable_producer", &args).exit().await.success());
    assert!(events[5].as_object_mut().unwrap().remove("avg_throughput").unwrap().is_f64());
    let success = |key, value, offset| json!({ "name": "producer_send_success", "key": key, "value": value, "topic": "orders", "partition": 0, "offset": offset });
    let expected = [
        json!({ "name": "startup_complete" }),
        success("0", "7.0", 0),
        success("1", "7.1", 1),
        success("0", "7.2", 2),
        json!({ "name": "shutdown_complete" }),
        json!({ "name": "tool_data", "sent": 3, "acked": 3, "target_throughput": -1 }),
    ];
    assert_eq!(events, expected);
}

#[tokio::test]
async fn the_verifiable_producer_accounts_for_every_record_when_it_is_stopped() {
    let cluster = cluster(&[0]);
    let args = format!(
        "--bootstrap-server {} --topic orders --throughput 500",
        cluster.bootstrap_servers()
    );
    let mut program = Program::start("verifiable_producer", &args);
    program.prints("producer_send_success").await;
    cluster.deny_topic("orders");
    program.prints("TOPIC_AUTHORIZATION_FAILED").await;
    let events = events(&program.stop(Signal::TERM).await);
    let totals = events.last().unwrap();
    assert_eq!(totals["sent"], events.len() - 3);
    assert_eq!(totals["acked"], cluster.partition("orders", 0).end_offset());
}

#[tokio::test]
async fn the_exactly_once_example_shows_aborted_records_that_readers_do_not_see() {
    let lines = Program::start("exactly_once", "").exit().await.success();
    assert!(lines[0].ends_with("orders-0 offset 60: out of paper"), "{lines:?}");
    assert!(
        lines[1].ends_with("readers see 100 invoices.") && !lines[1].contains(" 100 records"),
        "{lines:?}"
    );
}

#[tokio::test]
async fn the_copier_copies_one_partition_through_its_aborts_and_exits() {
    let cluster = cluster(&[3, 200]);
    cluster.create_topic("copies", 2);
    let args = format!(
        "--broker-list {} --input-topic orders --input-partition 1 --output-topic copies \
         --transactional-id c --transaction-size 10 --enable-random-aborts",
        cluster.bootstrap_servers()
    );
    let lines = Program::start("transactional_copier", &args).exit().await.success();
    let mut last: Value = serde_json::from_str(lines.last().unwrap()).unwrap();
    assert_eq!(last["time"].take().as_str().unwrap().len(), "2026/01/31 23:59:59:999".len());
    assert_eq!(
        (&last["stage"], &last["totalProcessed"], &last["remaining"]),
        (&json!("ShutdownComplete"), &json!(200), &json!(0))
    );
    let values = |topic| {
        cluster.partition(topic, 1).records().into_iter().map(|(_, it)| it.with_timestamp(0))
    };
    assert!(values("copies").eq(values("orders")));
    assert_eq!(cluster.partition("copies", 0).end_offset(), 0);
}
