use ottla_testkit::{
    Cluster,
    protocol::{
        ErrorCode,
        messages::{OffsetCommitRequest, OffsetFetchRequest},
    },
};
use serde_json::json;

use crate::support::*;

/// Logs of 2 to 10 and 0 to 3, with commits at 5 and 1.
fn committed() -> Cluster {
    let cluster = cluster(&[10, 3]);
    cluster.partition("orders", 0).trim_to(2);
    cluster.group("g").set_committed("orders", 0, 5);
    cluster.group("g").set_committed("orders", 1, 1);
    cluster
}

fn commits(cluster: &Cluster) -> [i64; 2] {
    [0, 1].map(|partition| cluster.group("g").committed("orders", partition).unwrap())
}

#[tokio::test]
async fn each_position_keeps_within_the_log_and_needs_execute() {
    let cases = [
        ("beginning", [2, 0]),
        ("end", [10, 3]),
        ("1", [2, 1]),
        ("7", [7, 3]),
        ("+3", [8, 3]),
        ("-4", [2, 0]),
        ("+9223372036854775807", [10, 3]),
        ("1970-01-01T00:00:03.5Z", [4, 3]),
        ("1h", [10, 3]),
    ];
    for (to, [first, second]) in cases {
        let (cluster, fields) = (committed(), ["partition", "before", "after", "executed"]);
        for (flag, executed) in [("", false), (" --execute", true)] {
            assert_eq!(commits(&cluster), [5, 1]);
            let exit = ottla(&cluster, &format!("reset g orders -f json --to {to}{flag}")).await;
            let expected = json!([[0, 5, first, executed], [1, 1, second, executed]]);
            assert_eq!(exit.expect(0, &["`assign`"]).fields(&fields), expected, "{to}");
        }
        assert_eq!(commits(&cluster), [first, second]);
    }
}

#[tokio::test]
async fn the_table_says_what_was_outside_the_log() {
    let exit = ottla(&committed(), "reset g orders -p 1 --to 7").await.expect(0, &["--execute"]);
    let expected =
        ["TOPIC PARTITION BEFORE AFTER CHANGE LAG NOTE", "orders 1 1 3 +2 0 7 is outside the log"];
    assert_eq!(exit.lines(), expected);
}

#[tokio::test]
async fn an_active_group_is_refused() {
    for protocol in ["classic", "consumer"] {
        let cluster = committed();
        let settings = [("group.protocol", protocol), ("enable.auto.commit", "false")];
        let mut member = member(&cluster, &settings).await;
        drop(within(member.poll()).await.unwrap());
        ottla(&cluster, "reset g orders --to end --execute").await.expect(1, &["\"g\" is active"]);
        ottla(&cluster, "groups delete g --execute").await.expect(1, &["\"g\" is active"]);
        assert_eq!(commits(&cluster), [5, 1]);
    }
}

#[tokio::test]
async fn nothing_is_changed_if_any_part_is_wrong() {
    let cluster = committed();
    cluster.add_partitions("orders", 1);
    let cases = [
        ("orders typo --to end", "\"typo\" does not exist"),
        ("orders -p 0,3 --to end", "orders-3 does not exist"),
        ("orders --to +1", "no offset in orders-2 to shift"),
    ];
    for (args, problem) in cases {
        ottla(&cluster, &format!("reset g {args} --execute")).await.expect(1, &[problem]);
    }
    assert_eq!(cluster.request_count::<OffsetCommitRequest>(), 0);
}

#[tokio::test]
async fn a_new_group_is_created_with_a_warning() {
    let cluster = cluster(&[10, 3]);
    ottla(&cluster, "reset g orders --to end --execute").await.expect(0, &["does not exist, so"]);
    assert_eq!(commits(&cluster), [10, 3]);
}

#[tokio::test]
async fn a_refused_commit_is_not_shown_as_done() {
    let cluster = committed();
    cluster.on::<OffsetCommitRequest>().always().fail(ErrorCode::GROUP_AUTHORIZATION_FAILED);
    let exit = ottla(&cluster, "reset g orders --to end --execute").await;
    assert_eq!(exit.expect(1, &["GROUP_AUTHORIZATION_FAILED"]).stdout, "");
}

#[tokio::test]
async fn a_commit_that_overwrites_the_reset_is_noticed() {
    let cluster = committed();
    let mut commit = cluster.on::<OffsetCommitRequest>().hold();
    let child = on(&cluster, "reset g orders --to end --execute").spawn().unwrap();
    within(commit.arrived()).await;
    let mut read_back = cluster.on::<OffsetFetchRequest>().hold();
    commit.release();
    within(read_back.arrived()).await;
    cluster.group("g").set_committed("orders", 0, 6);
    read_back.release();
    exit(child).await.expect(1, &["orders-0 was set to 10, but reads back as 6"]);
}
