use crate::program::*;

#[tokio::test]
async fn it_prints_each_partition_without_touching_the_group() {
    let cluster = cluster(&[10, 10, 10, 0]);
    let group = cluster.group("g");
    group.set_committed("orders", 0, 4);
    group.set_committed("orders", 1, 2);
    cluster.partition("orders", 1).trim_to(7);

    let args = format!("-b {} -g g orders", cluster.bootstrap_servers());
    let lines = Program::start("lag", &args).exit().await.success();
    let rows: Vec<_> =
        lines.iter().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let expected = [
        "TOPIC PARTITION COMMITTED END LAG",
        "orders 0 4 10 6",
        "orders 1 2 10 3",
        "orders 2 - 10 10",
        "orders 3 - 0 0",
        "total 19",
    ];
    assert_eq!(rows, expected);
    assert_eq!((group.generation(), group.commits().len()), (0, 2));

    group.deny();
    Program::start("lag", &args).exit().await.failure(&["GROUP_AUTHORIZATION_FAILED"]);
}
