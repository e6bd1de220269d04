use rustix::process::Signal;

use crate::program::*;

fn finished_offsets(lines: &[String]) -> Vec<i64> {
    let offsets = lines.iter().filter_map(|line| line.split_once(" offset ")?.1.parse().ok());
    let mut offsets: Vec<_> = offsets.collect();
    offsets.sort_unstable();
    offsets
}

#[tokio::test]
async fn worker_pool_finishes_each_record_once() {
    let lines = Program::start("worker_pool", "").exit().await.success();
    assert_eq!(finished_offsets(&lines), Vec::from_iter(0..20));
    assert_eq!(lines.last().unwrap(), "all 20 are committed");
}

#[tokio::test]
async fn interrupted_worker_pool_commits_what_it_finished() {
    let cluster = cluster(&[100_000]);
    let args = format!("-b {} -g pool", cluster.bootstrap_servers());
    let mut pool = Program::start("worker_pool", &args);
    pool.prints("offset 30").await;
    let finished = finished_offsets(&pool.stop(Signal::INT).await);
    let first_unfinished = (0..).find(|offset| finished.binary_search(offset).is_err()).unwrap();
    assert_eq!(commits(&cluster.group("pool")), [first_unfinished]);
}

#[tokio::test]
async fn parallel_by_key_retries_and_skips_in_each_keys_order() {
    let lines = Program::start("parallel_by_key", "").exit().await.success();
    let starting = |starts: &[&str]| -> Vec<_> {
        lines.iter().filter(|line| starts.iter().any(|start| line.starts_with(start))).collect()
    };
    let busy = "ann: the bank is busy";
    assert_eq!(starting(&["ann"]), ["ann: placed", busy, busy, "ann: paid", "ann: shipped"]);
    let ben = starting(&["ben", "dead letter"]);
    assert_eq!([ben[0], ben[2]], ["ben: placed", "ben: cancelled"]);
    assert!(ben[1].contains("orders-0 offset 4, at attempt 1: invalid utf-8"), "{lines:#?}");
    assert_eq!(lines.last().unwrap(), "all 7 are committed");
}

#[tokio::test]
async fn interrupted_parallel_by_key_commits_a_given_cluster() {
    let cluster = cluster(&[3]);
    let args = format!("-b {} -g keys", cluster.bootstrap_servers());
    let mut processor = Program::start("parallel_by_key", &args);
    for _ in 0..3 {
        processor.prints("order").await;
    }
    processor.stop(Signal::INT).await;
    assert_eq!(commits(&cluster.group("keys")), [3]);
}

#[tokio::test]
async fn commit_queue_commits_only_past_finished_records() {
    let lines = Program::start("commit_queue", "").exit().await.success();
    let commits: Vec<_> = lines.iter().filter(|line| line.contains(": commit")).collect();
    assert_eq!(
        commits,
        ["10 is done: commit 12", "12 is done: commit 16", "16 is done: commit 17"]
    );
    assert!(lines[5].starts_with("12 again: ") && lines[5].contains("orders"), "{lines:#?}");
}
