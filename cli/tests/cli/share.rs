//! Each command on a share group.

use ottla_admin::{Admin, AdminConfig};
use ottla_testkit::{Cluster, ShareDeliveryState};
use serde_json::json;
use tokio::io::BufReader;

use crate::support::*;

/// Ten records, which the share group `jobs` is to read from the first.
fn queue() -> Cluster {
    let cluster = cluster(&[0]);
    cluster.partition("orders", 0).append(["job"; 10]);
    cluster.share_group("jobs").set_config("share.auto.offset.reset", "earliest");
    cluster
}

async fn take(cluster: &Cluster, count: usize) -> Vec<String> {
    let args = format!(r"consume orders --share -g jobs -f %o\n -n {count}");
    ottla(cluster, &args).await.ok().lines()
}

#[tokio::test]
async fn it_acquires_and_accepts_only_what_it_prints() {
    let cluster = queue();
    assert_eq!(take(&cluster, 3).await, ["0", "1", "2"]);
    assert_eq!(take(&cluster, 1).await, ["3"]);
    let deliveries = cluster.share_group("jobs").deliveries("orders", 0);
    assert_eq!(
        Vec::from_iter(deliveries.iter().map(|it| it.state)),
        [ShareDeliveryState::Accepted; 4]
    );
    let lag = ottla(&cluster, "lag jobs -f json").await.ok();
    assert_eq!(lag.fields(&["committed", "lag"]), json!([[4, 6]]));
}

#[tokio::test]
async fn a_closed_pipe_leaves_the_records_for_others() {
    let cluster = queue();
    let mut child = on(&cluster, "consume orders --share -g jobs -f json").spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    while next_json(&mut stdout).await["offset"] != 9 {}
    drop(stdout);
    cluster.partition("orders", 0).append(["unread"]);
    exit(child).await.ok();
    assert_eq!(take(&cluster, 1).await, ["10"]);
}

#[tokio::test]
async fn it_is_reset_and_deleted_only_once_its_members_have_left() {
    let cluster = queue();
    let mut child = on(&cluster, "consume orders --share -g jobs -f json").spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    while next_json(&mut stdout).await["offset"] != 9 {}
    let described = ottla(&cluster, "groups describe jobs").await.ok().lines();
    assert_eq!(described[0], "group jobs: share protocol, Stable, 1 member, assignor simple");
    assert!(described[2].ends_with("orders[0]"));
    let reset = "reset jobs orders --to -2 --execute -f json";
    ottla(&cluster, reset).await.expect(1, &["is active"]);

    interrupt(&child);
    exit(child).await.ok();
    assert_eq!(ottla(&cluster, reset).await.ok().fields(&["before", "after"]), json!([[10, 8]]));
    assert_eq!(take(&cluster, 2).await, ["8", "9"]);

    let admin = Admin::connect(AdminConfig::new(cluster.bootstrap_servers())).await.unwrap();
    admin.delete_group_offsets("jobs", ["orders"]).await.remove("orders").unwrap().unwrap();
    assert_eq!(take(&cluster, 1).await, ["0"]);
    ottla(&cluster, "groups delete jobs --execute").await.ok();
    assert_eq!(cluster.share_group("jobs").start_offset("orders", 0), None);
}

#[tokio::test]
async fn what_a_share_group_cannot_do_is_refused() {
    let cluster = queue();
    let cases = [
        ("orders --share", 2, "--group"),
        ("orders --share -g jobs --from 3", 2, "--from"),
        ("orders --share -g jobs -X enable.auto.commit=false", 1, "accepts each record"),
        ("typo --share -g jobs", 1, "\"typo\" does not exist"),
    ];
    for (args, code, problem) in cases {
        ottla(&cluster, &format!("consume {args}")).await.expect(code, &[problem]);
    }
}
