//! `ottla topics` and `ottla groups`.

use ottla_testkit::protocol::messages::ConsumerGroupDescribeRequest;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn topics_are_created_listed_and_described() {
    let cluster = cluster(&[3]);
    let create = "topics create new orders -p 2 -r 1 --topic-config cleanup.policy=compact";
    let exit = ottla(&cluster, create).await.expect(1, &["\"orders\": TOPIC_ALREADY_EXISTS"]);
    assert_eq!(exit.lines(), ["created topic new"]);
    let listed = ottla(&cluster, "topics -f json").await.ok().fields(&["topic", "partitions"]);
    assert_eq!(listed, json!([["new", 2], ["orders", 1]]));

    cluster.partition("new", 0).append(["a", "b"]);
    cluster.partition("new", 1).remove_leader();
    let lines = ottla(&cluster, "topics describe new").await.ok().lines();
    let head = ["topic new: 2 partitions", "cleanup.policy=compact"];
    assert_eq!(lines[..2], head);
    assert_eq!(lines[2..4], ["PARTITION LEADER REPLICAS ISR START END", "0 0 0 0 0 2"]);
    assert!(lines[4].starts_with("1 - 1") && lines[4].ends_with("- -"), "{lines:?}");
    let exit = ottla(&cluster, "topics describe new typo -f json").await.expect(1, &["\"typo\""]);
    assert_eq!(exit.fields(&["configs"]), json!([[{ "cleanup.policy": "compact" }]]));
}

#[tokio::test]
async fn nothing_is_deleted_without_execute() {
    let cluster = cluster(&[3]);
    cluster.group("g").set_committed("orders", 0, 1);
    for (kind, name) in [("group", "g"), ("topic", "orders")] {
        let (delete, list) = (format!("{kind}s delete {name}"), format!("{kind}s list -f json"));
        let exit = ottla(&cluster, &delete).await.expect(0, &["add --execute"]);
        assert_eq!(exit.lines(), [format!("would delete {kind} {name}")]);
        assert_eq!(ottla(&cluster, &list).await.ok().fields(&[kind]), json!([[name]]));
        let exit = ottla(&cluster, &format!("{delete} --execute -f json")).await.ok();
        assert_eq!(exit.fields(&[kind, "executed"]), json!([[name, true]]));
        assert_eq!(ottla(&cluster, &list).await.ok().stdout, "");
        ottla(&cluster, &delete).await.expect(1, &["does not exist"]);
    }
}

#[tokio::test]
async fn names_from_the_cluster_are_escaped_in_tables_and_exact_in_json() {
    let (cluster, name) = (cluster(&[1, 1]), "é\x1b[2J\n\x7f\u{9b}\u{202e}007");
    cluster.group(name).set_committed("orders", 0, 1);
    let mut member = member(&cluster, &[("group.protocol", "consumer")]).await;
    drop(within(member.poll()).await.unwrap());
    // Our own consumer refuses such a client id, and others do not.
    let describe = cluster.on::<ConsumerGroupDescribeRequest>().always();
    describe.rewrite(move |_, reply| reply.groups[0].members[0].client_id = name.to_owned());

    for args in ["groups", "groups describe g", "lag g"] {
        // With colour forced, nothing is filtered on the way out, as on a terminal.
        let exit = run(on(&cluster, args).env("CLICOLOR_FORCE", "1"), b"").await.ok();
        assert!(exit.stdout.contains(r"é\u{1b}[2J\n\u{7f}\u{9b}\u{202e}007"), "{exit:?}");
        assert!(exit.stdout.contains("\x1b[1m") && !exit.stdout.contains("\x1b[2J"));
        assert!(!ottla(&cluster, args).await.ok().stdout.contains('\x1b'));
    }
    let listed =
        ottla(&cluster, "groups -f json").await.ok().fields(&["group", "protocol", "state"]);
    assert_eq!(listed, json!([["g", "consumer", "Stable"], [name, "classic", "Empty"]]));
    let described = ottla(&cluster, "groups describe g -f json").await.ok().fields(&["members"]);
    assert_eq!(described[0][0][0]["client_id"], name);
    assert_eq!(described[0][0][0]["assignment"][1], json!({ "topic": "orders", "partition": 1 }));
    assert!(ottla(&cluster, "groups describe g").await.ok().lines()[2].ends_with("orders[0,1]"));
}
