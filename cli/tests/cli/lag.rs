use jiff::Timestamp;
use ottla_testkit::{
    Record,
    protocol::{ErrorCode, messages::FetchRequest},
};
use serde_json::json;
use tokio::io::BufReader;

use crate::support::*;

#[tokio::test]
async fn the_name_alone_gives_each_partition_and_touches_nothing() {
    let cluster = cluster(&[10, 10, 10, 2, 1]);
    let group = cluster.group("g");
    for (partition, offset) in [(0, 4), (1, 2), (3, 2), (4, 9)] {
        group.set_committed("orders", partition, offset);
    }
    cluster.partition("orders", 1).trim_to(7);
    let exit = ottla(&cluster, "lag g --format json").await.ok();
    let expected = json!([
        ["orders", 0, 4, 10, 6, 0],
        ["orders", 1, 2, 10, 8, 5],
        ["orders", 2, null, 10, 10, 0],
        ["orders", 3, 2, 2, 0, 0],
        ["orders", 4, 9, 1, 0, 0],
    ]);
    assert_eq!(
        exit.fields(&["topic", "partition", "committed", "end", "lag", "expired"]),
        expected
    );

    let lines = ottla(&cluster, "lag g").await.ok().lines();
    assert_eq!(lines[0], "group g: classic protocol, Empty, 0 members, total lag 24");
    assert_eq!(lines[1], "TOPIC PARTITION COMMITTED END LAG TIME-LAG OWNER NOTE");
    assert!(lines[3].ends_with("5 offsets deleted unread") && lines[4].ends_with("no commit"));
    assert_eq!(lines[6], "orders 4 9 1 0 0ms - the commit is past the end");
    assert!(lines[7].starts_with("It has no members"));
    assert_eq!((group.generation(), group.commits().len()), (0, 4));
}

#[tokio::test]
async fn a_mistyped_group_or_topic_is_a_failure() {
    let cluster = cluster(&[1]);
    cluster.group("g").set_committed("orders", 0, 0);
    ottla(&cluster, "lag typo").await.expect(1, &["group \"typo\" does not exist"]);
    let exit = ottla(&cluster, "lag g orders typo -f json").await.expect(1, &["\"typo\" does not"]);
    assert_eq!(exit.fields(&["lag"]), json!([[1]]));
}

#[tokio::test]
async fn lag_in_time_is_the_age_of_the_record_at_the_commit() {
    let (cluster, before) = (cluster(&[0, 0]), Timestamp::now().as_millisecond());
    let hours_ago = |hours: i64| Record::new().with_timestamp(before - hours * 3_600_000);
    cluster.partition("orders", 0).append([3, 2, 1].map(hours_ago));
    // Only a marker is left in the other partition.
    let producer = cluster.transactional_producer();
    producer.append(&cluster.partition("orders", 1), ["read"]);
    producer.commit();
    (0..2).for_each(|partition| cluster.group("g").set_committed("orders", partition, 1));

    let found = ottla(&cluster, "lag g -f json").await.ok().fields(&["lag", "lag_ms"]);
    let elapsed = Timestamp::now().as_millisecond() - before;
    assert!((7_200_000..=7_200_000 + elapsed).contains(&found[0][1].as_i64().unwrap()), "{found}");
    assert_eq!(found[1], json!([1, 0]));

    ottla(&cluster, "lag g --max 3").await.ok();
    ottla(&cluster, "lag g --max 2").await.expect(3, &["total lag of 3 is above 2"]);
    ottla(&cluster, "lag g --max 3h").await.ok();
    ottla(&cluster, "lag g --max 90m").await.expect(3, &["orders-0 is more than"]);
}

#[tokio::test]
async fn without_leave_to_read_only_the_time_is_missing() {
    let cluster = cluster(&[3]);
    cluster.group("g").set_committed("orders", 0, 1);
    cluster.on::<FetchRequest>().always().fail(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    let exit = ottla(&cluster, "lag g -f json").await.expect(0, &["cannot tell the lag in time"]);
    assert_eq!(exit.fields(&["lag", "lag_ms"]), json!([[2, null]]));
    ottla(&cluster, "lag g --max 5m").await.expect(1, &["cannot check --max"]);
}

#[tokio::test]
async fn it_names_the_owner_and_the_record_that_holds_the_commit_back() {
    for protocol in ["classic", "consumer"] {
        let cluster = cluster(&[10]);
        let settings = [("group.protocol", protocol), ("auto.commit.interval.ms", "10")];
        let (mut member, mut acks) = (member(&cluster, &settings).await, Vec::new());
        while acks.len() < 10 {
            acks.extend(within(member.poll_tracked()).await.unwrap().map(|(_, ack)| ack));
        }
        let _stuck = acks.remove(4);
        acks.into_iter().for_each(|ack| ack.done());
        within(member.commit()).await.unwrap();

        let exit = ottla(&cluster, "lag g -f json").await.ok();
        assert_eq!(exit.fields(&["lag", "held_by", "finished"]), json!([[6, 4, 5]]));
        assert_eq!(exit.fields(&["owners"])[0][0][0]["client_id"], "worker");
        let lines = ottla(&cluster, "lag g").await.ok().lines();
        assert!(lines[0].contains(&format!("{protocol} protocol, Stable, 1 member")), "{lines:?}");
        assert!(lines[2].ends_with("worker held back by offset 4, with 5 finished after it"));
        assert!(lines[3].ends_with("ottla consume orders -p 0 --from 4 -n 1"));
    }
}

#[tokio::test]
async fn a_watch_shows_rates_until_ctrl_c_or_a_closed_pipe() {
    let cluster = cluster(&[5]);
    cluster.group("g").set_committed("orders", 0, 1);
    let watch = || on(&cluster, "lag g --watch --interval 20ms -f json").spawn().unwrap();
    let mut child = watch();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    assert_eq!(next_json(&mut stdout).await["lag"], 4);
    cluster.group("g").set_committed("orders", 0, 3);
    let moved = loop {
        let row = next_json(&mut stdout).await;
        if row["lag"] == 2 {
            break row;
        }
    };
    assert!(moved["committed_per_second"].as_f64().unwrap() > 0.0, "{moved}");
    assert_eq!(moved["produced_per_second"], 0.0);
    interrupt(&child);
    exit(child).await.ok();

    let mut child = watch();
    next_json(&mut BufReader::new(child.stdout.take().unwrap())).await;
    assert_eq!(exit(child).await.ok().stderr, "");
}
