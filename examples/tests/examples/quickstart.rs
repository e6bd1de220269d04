use crate::program::*;

fn reads(lines: &[String], member: &str) -> usize {
    lines.iter().filter(|line| line.starts_with(&format!("{member} reads"))).count()
}

#[tokio::test]
async fn two_members_read_each_record_once_through_a_rebalance() {
    let lines = Program::start("quickstart", "").exit().await.success();
    assert_eq!((reads(&lines, "alice"), reads(&lines, "bob")), (12, 4), "{lines:#?}");
    assert!(lines.contains(&"alice gives up {orders[0-3]}".into()), "{lines:#?}");
    assert_eq!(lines.iter().filter(|line| line.ends_with("is committed at 4")).count(), 4);
}

#[tokio::test]
async fn it_reads_a_given_cluster_that_has_fewer_partitions_than_members() {
    let cluster = cluster(&[3]);
    let args = format!("--bootstrap-server {} --group g", cluster.bootstrap_servers());
    let lines = Program::start("quickstart", &args).exit().await.success();
    assert_eq!((reads(&lines, "alice"), reads(&lines, "bob")), (3, 0), "{lines:#?}");
    assert_eq!(commits(&cluster.group("g")), [3]);

    let missing = Program::start("quickstart", &format!("{args} --topic other")).exit().await;
    missing.failure(&["topic \"other\" does not exist"]);
}
