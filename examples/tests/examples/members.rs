//! `rebalance_callback` and `custom_assignor`.

use rustix::process::Signal;

use crate::program::*;

/// The events of a member that is joined by a second, and then interrupted.
async fn events_of_the_first_of_two(flag: &str) -> Vec<String> {
    let cluster = cluster(&[5, 5]);
    let group = cluster.group("g");
    let args = format!("-b {} -g g orders {flag}", cluster.bootstrap_servers());
    let mut first = Program::start("rebalance_callback", &args);
    first.prints("up to 5").await;
    first.prints("up to 5").await;

    let mut second = Program::start("rebalance_callback", &args);
    second.prints("assign {orders[").await;
    for partition in cluster.partitions("orders") {
        partition.append(["last"]);
    }
    first.prints("up to 6").await;
    assert!(second.prints("read").await.ends_with("up to 6"), "nothing is read twice");

    let mut events = first.stop(Signal::INT).await;
    second.stop(Signal::INT).await;
    assert_eq!((commits(&group), group.members().len()), ([6, 6], 0));
    events.retain(|line| !line.starts_with("read") && !line.ends_with("{}"));
    events.iter().map(|line| line.replace("[0]", "[n]").replace("[1]", "[n]")).collect()
}

#[tokio::test]
async fn an_eager_callback_gives_up_everything() {
    let expected = [
        "eager assign {orders[0-1]}",
        "eager revoke {orders[0-1]}",
        "eager assign {orders[n]}",
        "eager revoke {orders[n]}",
    ];
    assert_eq!(events_of_the_first_of_two("").await, expected);
}

#[tokio::test]
async fn a_cooperative_callback_gives_up_only_what_moves() {
    let expected = [
        "cooperative assign {orders[0-1]}",
        "cooperative revoke {orders[n]}",
        "cooperative revoke {orders[n]}",
    ];
    assert_eq!(events_of_the_first_of_two("--cooperative").await, expected);
}

#[tokio::test]
async fn a_callback_hears_of_a_refusal_and_of_a_loss() {
    let cluster = cluster(&[0]);
    let group = cluster.group("g");
    group.deny();
    let args = format!("-b {} -g g orders --cooperative", cluster.bootstrap_servers());
    let mut member = Program::start("rebalance_callback", &args);
    assert!(member.prints("cooperative error").await.contains("GROUP_AUTHORIZATION_FAILED"));
    group.allow();
    member.prints("cooperative assign {orders[0]}").await;
    group.evict(&group.members()[0].id);
    member.prints("cooperative lost {orders[0]}").await;
    member.prints("cooperative assign {orders[0]}").await;
    member.stop(Signal::INT).await;
}

#[tokio::test]
async fn offline_the_assignor_moves_only_the_newcomers_share() {
    let expected = [
        "-- alice has capacity 1, and bob 2",
        "alice: {orders[0-3]}",
        "bob: {orders[4-11]}",
        "-- carol joins with capacity 3",
        "alice: {orders[0-1]}",
        "bob: {orders[4-7]}",
        "carol: {orders[2-3,8-11]}",
        "-- moved: {orders[2-3,8-11]}; rounds: 2",
    ];
    assert_eq!(Program::start("custom_assignor", "").exit().await.success(), expected);
}

#[tokio::test]
async fn members_get_partitions_in_proportion_to_their_capacity() {
    let cluster = cluster(&[0; 8]);
    let args = |n| format!("-b {} -g g orders --capacity {n}", cluster.bootstrap_servers());
    let mut small = Program::start("custom_assignor", &args(100));
    small.prints("owns 8").await;
    let mut large = Program::start("custom_assignor", &args(300));
    large.prints("owns 6").await;
    small.prints("owns 2").await;
    assert_eq!(cluster.group("g").assignor().unwrap(), "by-capacity");

    small.stop(Signal::INT).await;
    large.prints("owns 8").await;
    large.stop(Signal::INT).await;
}
