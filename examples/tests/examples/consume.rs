use ottla_testkit::{Cluster, Record, protocol::messages::JoinGroupRequest};
use serde_json::{Value, json};

use crate::program::*;

pub(crate) fn consume(cluster: &Cluster, flags: &str) -> Program {
    Program::start("consume", &format!("-b {} orders {flags}", cluster.bootstrap_servers()))
}

/// The offsets that were printed for each partition.
pub(crate) fn offsets<const N: usize>(lines: &[String]) -> [Vec<i64>; N] {
    let mut offsets = [const { Vec::new() }; N];
    for line in lines {
        let fields: Vec<_> = line.split('\t').collect();
        offsets[fields[1].parse::<usize>().unwrap()].push(fields[2].parse().unwrap());
    }
    offsets
}

fn awkward_records() -> Cluster {
    let cluster = cluster(&[0]);
    let records = [
        Record::from(("k\t1", "{\"é\": \"a\\b\"}\r\n\x1b[2J\0\u{85}\u{2028}")),
        Record::from((b"\xff", b"ok\xc3")).with_header("h", b"\xfe").with_null_header("h"),
        Record::new().with_key(""),
        Record::new().with_value("\\N"),
    ];
    cluster.partition("orders", 0).append(records.map(|record| record.with_timestamp(7)));
    cluster
}

#[tokio::test]
async fn text_has_one_line_a_record_and_loses_no_byte() {
    let lines = consume(&awkward_records(), "-e").exit().await.success();
    let fields: Vec<Vec<_>> = lines.iter().map(|line| line.split('\t').collect()).collect();
    let expected = [
        ["orders", "0", "0", r"k\t1", r#"{"é": "a\\b"}\r\n\x1b[2J\x00\xc2\x85\xe2\x80\xa8"#],
        ["orders", "0", "1", r"\xff", r"ok\xc3"],
        ["orders", "0", "2", "", r"\N"],
        ["orders", "0", "3", r"\N", r"\\N"],
    ];
    assert_eq!(fields, expected);
}

#[tokio::test]
async fn json_keeps_text_as_text_and_marks_what_is_binary() {
    let lines = consume(&awkward_records(), "-e --format json").exit().await.success();
    let records: Vec<Value> =
        lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(records[0]["value"], "{\"é\": \"a\\b\"}\r\n\x1b[2J\0\u{85}\u{2028}");
    let binary = json!({
        "topic": "orders", "partition": 0, "offset": 1, "timestamp": 7,
        "key": { "base64": "/w==" }, "value": { "base64": "b2vD" },
        "headers": [{ "key": "h", "value": { "base64": "/g==" } }, { "key": "h", "value": null }],
    });
    assert_eq!(records[1], binary);
    assert_eq!((&records[2]["key"], &records[2]["value"]), (&json!(""), &Value::Null));
}

#[tokio::test]
async fn it_reads_several_topics() {
    let cluster = cluster(&[1]);
    cluster.create_topic("refunds", 1);
    cluster.partition("refunds", 0).append(["refund"]);
    let mut lines = consume(&cluster, "refunds -e").exit().await.success();
    lines.sort();
    assert_eq!(lines, ["orders\t0\t0\t\\N\torder 0", "refunds\t0\t0\t\\N\trefund"]);
}

#[tokio::test]
async fn from_chooses_the_start_unless_the_group_has_a_commit() {
    let cluster = cluster(&[0, 0]);
    let at = |time| Record::new().with_timestamp(time);
    cluster.partition("orders", 0).append([10, 20, 30, 40].map(at));
    cluster.partition("orders", 0).trim_to(1);
    cluster.partition("orders", 1).append([10, 20].map(at));
    cluster.group("g").set_committed("orders", 1, 1);
    let cases: [(_, [&[i64]; 2]); 7] = [
        ("", [&[1, 2, 3], &[0, 1]]),
        ("--from beginning -X auto.offset.reset=latest", [&[1, 2, 3], &[0, 1]]),
        ("-X auto.offset.reset=latest", [&[], &[]]),
        ("--from end", [&[], &[]]),
        ("--from 3", [&[3], &[]]),
        ("--from @25", [&[2, 3], &[]]),
        ("--from 3 --group g", [&[3], &[1]]),
    ];
    for (flags, expected) in cases {
        let lines = consume(&cluster, &format!("-e {flags}")).exit().await.success();
        assert_eq!(offsets::<2>(&lines), expected, "{flags}");
    }
}

#[tokio::test]
async fn max_messages_commits_exactly_what_it_wrote() {
    for protocol in ["classic", "consumer"] {
        let (cluster, mut lines) = (cluster(&[400, 400, 400]), Vec::new());
        for count in [0, 1, 7, 600, 592] {
            let flags = format!("-g g -n {count} -X group.protocol={protocol}");
            let more = consume(&cluster, &flags).exit().await.success();
            assert_eq!(more.len(), count);
            lines.extend(more);
            let written = offsets::<3>(&lines).map(|offsets| offsets.len() as i64);
            assert_eq!(commits(&cluster.group("g")), written);
        }
        assert_eq!(offsets(&lines), [(); 3].map(|()| Vec::from_iter(0..400)));
    }
}

#[tokio::test]
async fn the_end_is_found_behind_markers_aborts_and_open_transactions() {
    let cluster = cluster(&[0, 1, 1, 1, 5]);
    let (partitions, producer) = (cluster.partitions("orders"), cluster.transactional_producer());
    producer.append(&partitions[1], ["committed"]);
    producer.commit();
    producer.append(&partitions[2], ["aborted"]);
    producer.abort();
    producer.append(&partitions[3], ["open"]);
    partitions[4].trim_to(5);
    for flags in ["-e", "-e -g g"] {
        let lines = consume(&cluster, flags).exit().await.success();
        assert_eq!(offsets(&lines), [vec![], vec![0, 1], vec![0], vec![0], vec![]], "{flags}");
    }
    assert_eq!(commits(&cluster.group("g")), [0, 3, 3, 1]);
    assert!(consume(&cluster, "-e -g g").exit().await.success().is_empty());
}

#[tokio::test]
async fn records_written_after_the_start_are_left_for_the_next_run() {
    let cluster = cluster(&[3]);
    let mut join = cluster.on::<JoinGroupRequest>().hold();
    let program = consume(&cluster, "-e -g g");
    within("a join", join.arrived()).await;
    cluster.partition("orders", 0).append(["late"]);
    join.release();
    assert_eq!(offsets(&program.exit().await.success()), [[0, 1, 2]]);
    assert_eq!(commits(&cluster.group("g")), [3]);
}

#[tokio::test]
async fn in_a_shared_group_it_stops_at_the_end_of_its_share() {
    let strategy = "-X heartbeat.interval.ms=500 -X partition.assignment.strategy";
    for settings in [format!("{strategy}=range"), format!("{strategy}=cooperative-sticky")] {
        let cluster = cluster(&[3, 3]);
        let mut other = consume(&cluster, &format!("-g g -X enable.auto.commit=false {settings}"));
        other.prints("order 2").await;

        let exit = consume(&cluster, &format!("-g g -e {settings}")).exit().await;
        assert!(exit.stderr.contains("other members of the group have {orders["), "{exit:?}");
        let mut shares = offsets(&exit.success());
        assert_eq!(commits::<2>(&cluster.group("g")), shares.each_ref().map(|s| s.len() as i64));
        shares.sort();
        assert_eq!(shares, [vec![], vec![0, 1, 2]], "{settings}");
    }
}

#[tokio::test]
async fn flags_override_single_settings_which_override_the_file() {
    let (cluster, folder) = (cluster(&[2]), tempfile::tempdir().unwrap());
    let file = format!(
        "\u{feff}# Ours\r\nbootstrap.servers = {}\r\ngroup.id=file\r\nclient.id=file\r\n\
         value.deserializer=org.example.Json\r\n",
        cluster.bootstrap_servers()
    );
    std::fs::write(folder.path().join("file"), file).unwrap();
    let cases = [
        ("", "file", "file"),
        ("-X group.id=set --set client.id=a=b", "set", "a=b"),
        ("-X group.id=set -g flag", "flag", "file"),
    ];
    for (flags, group, client) in cases {
        let program =
            Program::start_in(folder.path(), "consume", &format!("orders -e -c file {flags}"));
        assert_eq!(program.exit().await.success().len(), 2);
        assert_eq!(cluster.group(group).commits()[0].client_id, client);
    }
}
