use ottla_testkit::{
    Cluster, Record,
    protocol::{ErrorCode, messages::ProduceRequest},
};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::support::*;

async fn produce(cluster: &Cluster, args: &str, input: impl AsRef<[u8]>) -> Exit {
    run(&mut on(cluster, &format!("produce {args}")), input.as_ref()).await
}

async fn read(cluster: &Cluster, fields: &[&str]) -> serde_json::Value {
    ottla(cluster, "consume orders -e -f json").await.ok().fields(fields)
}

#[tokio::test]
async fn what_consume_prints_as_json_goes_back_in_exactly() {
    let cluster = cluster(&[3, 0, 0]);
    cluster.create_topic("copy", 3);
    let records = [
        Record::from(("k\t1", "{\"é\": \"a\\b\"}\r\n\x1b[2J\0\x7f\u{85}\u{2028}")),
        Record::from((b"\xff", b"ok\xc3")).with_header("h", b"\xfe").with_null_header("h"),
        Record::new().with_key(""),
        Record::new().with_value(r#"{"base64":"AA=="}"#).with_header("", ""),
        Record::new().with_value("long".repeat(50_000)),
        Record::new(),
    ];
    cluster.partition("orders", 2).append(records.map(|record| record.with_timestamp(7)));
    let dump = ottla(&cluster, "consume orders -e -f json").await.ok().stdout;
    produce(&cluster, "copy -f json", dump).await.ok();
    for (from, to) in cluster.partitions("orders").iter().zip(cluster.partitions("copy")) {
        assert_eq!(from.records(), to.records());
    }
}

#[tokio::test]
async fn lines_get_keys_and_headers_from_the_flags() {
    let cluster = cluster(&[0]);
    produce(&cluster, "orders", "a\r\n\nlast").await.ok();
    produce(&cluster, r"orders -K \t -H h=1=2 -H null", "k\tv\tw\n").await.ok();
    produce(&cluster, "orders -k fixed -f json", "\u{feff}{\"value\":null}\n \n").await.ok();
    let headers = json!([{ "key": "h", "value": "1=2" }, { "key": "null", "value": null }]);
    let expected = json!([
        [null, "a", []],
        [null, "", []],
        [null, "last", []],
        ["k", "v\tw", headers],
        ["fixed", null, []],
    ]);
    assert_eq!(read(&cluster, &["key", "value", "headers"]).await, expected);
}

#[tokio::test]
async fn a_bad_line_is_named_and_only_those_before_it_are_written() {
    let cases = [
        ("{\"value\": ", "at column"),
        ("[1]", "expected an object"),
        (r#"{"key": "k"}"#, "missing field `value`"),
        (r#"{"value": "v", "id": 1}"#, "unknown field `id`"),
        (r#"{"value": {"id": 1}}"#, "found another object"),
        (r#"{"value": {"base64": "!"}}"#, "bad base64"),
        (r#"{"value": "v", "partition": 1}"#, "--repartition"),
        (&format!(r#"{{"value": "{}"}}"#, "x".repeat(2 << 20)), "max.request.size"),
    ];
    for (line, problem) in cases {
        let cluster = cluster(&[0]);
        let input = format!("{{\"value\":\"good\"}}\n\n{line}\n{{\"value\":\"later\"}}\n");
        let exit = produce(&cluster, "orders -f json", input).await;
        exit.expect(1, &["error: line 3: ", problem, "1 record written"]);
        assert_eq!(cluster.partition("orders", 0).end_offset(), 1);
    }
    let cluster = cluster(&[0]);
    produce(&cluster, "orders -K :", "a:1\nb\n").await.expect(1, &["line 2: it has no key"]);
    produce(&cluster, "orders -f json --repartition", r#"{"value":"v","partition":9}"#).await.ok();
}

#[tokio::test]
async fn a_refusal_ends_it_even_while_the_input_stays_open() {
    let cluster = cluster(&[0]);
    cluster.on::<ProduceRequest>().always().fail(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    let mut child = on(&cluster, "produce orders").spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(b"a\n").await.unwrap();
    exit(child).await.expect(1, &["line 1: ", "TOPIC_AUTHORIZATION_FAILED", "0 records written"]);
}

#[tokio::test]
async fn ctrl_c_before_the_end_of_a_pipe_is_not_success() {
    let cluster = cluster(&[0]);
    let mut child = on(&cluster, "produce orders -X transactional.id=service").spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(b"a\n").await.unwrap();
    within(cluster.wait_until(|| cluster.partition("orders", 0).end_offset() == 1)).await;
    interrupt(&child);
    exit(child).await.expect(130, &["1 record written"]);
}

#[tokio::test]
async fn a_missing_topic_or_partition_is_named() {
    let cluster = cluster(&[0]);
    let quick = "-X topic.metadata.propagation.max.ms=100";
    produce(&cluster, &format!("ordres {quick}"), "a").await.expect(1, &["\"ordres\" does not"]);
    produce(&cluster, "orders -p 1", "a").await.expect(1, &["orders-1 does not exist"]);
}
