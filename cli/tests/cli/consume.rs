use std::fs::{self, File};

use ottla_testkit::{
    Record,
    protocol::messages::{FindCoordinatorRequest, JoinGroupRequest},
};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn positions_and_partitions_choose_the_records() {
    let cluster = cluster(&[6, 2]);
    cluster.partition("orders", 0).trim_to(1);
    let cases = [
        ("-e -p 1", "1:0 1:1"),
        ("-e --from=-3", "0:3 0:4 0:5 1:0 1:1"),
        ("-e --from -1 -p 0,1", "0:5 1:1"),
        ("--until 3 -p 0", "0:1 0:2"),
        ("--until -4", "0:1"),
        ("--from 1970-01-01T00:00:01Z --until 1970-01-01T00:00:02.5", "0:1 0:2 1:1"),
        ("--from 4 --until 2", ""),
        ("--from 4 --until 2100-01-01", "0:4 0:5"),
        ("-e --from 15m", ""),
        ("--until 2 -g g", "0:1 1:0 1:1"),
    ];
    for (flags, expected) in cases {
        let exit = ottla(&cluster, &format!(r"consume orders -f %p:%o\n {flags}")).await.ok();
        let mut lines = exit.lines();
        lines.sort();
        assert_eq!(lines.join(" "), expected, "{flags}");
    }
    assert_eq!(cluster.group("g").committed("orders", 0), Some(2));
    ottla(&cluster, "consume orders -p 2").await.expect(1, &["orders-2 does not exist"]);
    ottla(&cluster, "consume orders --from soon").await.expect(2, &["expected beginning"]);
}

#[tokio::test]
async fn a_pattern_matches_whole_names() {
    let cluster = cluster(&[1]);
    for topic in ["orders-eu", "old-orders"] {
        cluster.create_topic(topic, 1);
        cluster.partition(topic, 0).append(["x"]);
    }
    for flags in ["", " -g g"] {
        let args = format!(r"consume --pattern orders.* -e -f %t\n{flags}");
        let mut topics = ottla(&cluster, &args).await.ok().lines();
        topics.sort();
        assert_eq!(topics, ["orders", "orders-eu"]);
    }
    ottla(&cluster, "consume --pattern order").await.expect(1, &["no topic's whole name matches"]);
}

#[tokio::test]
async fn a_format_string_writes_data_as_it_is() {
    let cluster = cluster(&[0]);
    let record = Record::new().with_value("a\nb").with_header("h", "1").with_null_header("n");
    cluster.partition("orders", 0).append([record.with_timestamp(7)]);
    let exit = ottla(&cluster, r"consume orders -e -f %T|%K|%k|%S|%s|%h|é%%\t").await.ok();
    assert_eq!(exit.stdout, "7|-1||3|a\nb|h=1,n=|é%\t");
    ottla(&cluster, "consume orders -f %x").await.expect(2, &["after % comes"]);
    ottla(&cluster, "consume orders -f jsno").await.expect(2, &["expected text, json"]);
}

#[tokio::test]
async fn a_services_file_neither_joins_its_group_nor_fences_its_instance() {
    let (cluster, folder) = (cluster(&[2]), tempfile::tempdir().unwrap());
    let file = folder.path().join("service");
    fs::write(&file, "group.id=billing\ngroup.instance.id=pod-1\nenable.auto.commit=true").unwrap();
    let peek = format!("consume orders -e -f json -c {}", file.display());
    let exit = ottla(&cluster, &peek).await.expect(0, &["not joining group \"billing\""]);
    assert_eq!(exit.fields(&["offset"]), json!([[0], [1]]));
    assert_eq!(cluster.request_count::<FindCoordinatorRequest>(), 0);

    ottla(&cluster, &format!("{peek} -g billing")).await.ok();
    assert_eq!(cluster.group("billing").committed("orders", 0), Some(2));
    assert!(cluster.requests::<JoinGroupRequest>().iter().all(|it| it.group_instance_id.is_none()));
}

#[tokio::test]
async fn a_file_gets_the_same_bytes_as_a_pipe() {
    let (cluster, folder) = (cluster(&[0]), tempfile::tempdir().unwrap());
    cluster.partition("orders", 0).append((0..10_000).map(|n| "x".repeat(n % 97)));
    cluster.partition("orders", 0).append(["y".repeat(10_000)]);
    let path = folder.path().join("dump");
    run(on(&cluster, "consume orders -e").stdout(File::create(&path).unwrap()), b"").await.ok();
    let piped = ottla(&cluster, "consume orders -e").await.ok().stdout;
    assert_eq!(piped.lines().count(), 10_001);
    assert!(piped == fs::read_to_string(path).unwrap());
}
