//! Which single record starts next.

use super::*;

#[test]
fn partition_that_has_gone_longest_without_a_start_is_next() {
    let mut bench = records(Order::Unordered, Policy::default());
    bench.partition(0, 0..3);
    bench.partition(1, 0..3);
    let running: Vec<_> = (0..3).map(|_| bench.start().unwrap()).collect();
    assert_eq!(
        running.iter().flat_map(Job::contents).collect::<Vec<_>>(),
        [(0, 0), (1, 0), (0, 1)]
    );
    bench.partition(2, 0..1);
    assert_eq!(bench.finish_all().concat(), [(2, 0), (1, 1), (0, 2), (1, 2)]);
}

#[test]
fn paused_partition_starts_neither_records_nor_retries() {
    let mut bench = records(Order::Unordered, Policy::default());
    let paused = bench.partition(0, 0..3);
    let job = bench.start().unwrap();
    bench.fail(job);
    bench.partition(1, 0..2);
    Lessor::set_paused(&paused, true);
    assert_eq!(bench.run(100 * SECOND, |_| true).written, of(1, 0..2));
    assert_eq!(bench.scheduler.ready(bench.now), 0);
    assert_eq!(bench.scheduler.stuck(SECOND, bench.now), []);

    Lessor::set_paused(&paused, false);
    bench.scheduler.leases_changed();
    assert_eq!(bench.finish_all().concat(), of(0, 0..3));
}

#[test]
fn revoked_records_are_dropped_wherever_they_wait() {
    for order in [Order::ByKey, Order::Unordered] {
        let mut bench = records(order, Policy::default());
        let lease = bench.partition(0, 0..5);
        let job = bench.start().unwrap();
        bench.fail(job);
        Lessor::revoke(&lease);
        bench.deliver(&lease, 5..7);
        bench.scheduler.leases_changed();
        assert_eq!((bench.outcomes(), bench.scheduler.parallelism()), ((0, 7), 0));
        bench.partition(1, 0..2);
        assert_eq!(bench.finish_all().concat(), of(1, 0..2));
    }
}

/// What runs after record 1 has outlasted its drain and succeeded, and the partition is delivered
/// again from `from`.
fn after_a_late_success(order: Order, lineage: u64, leader_epoch: i32, from: i64) -> Vec<i64> {
    let mut bench = records(order, Policy::default());
    let old = bench.partition(0, 1..3);
    let slow = bench.start().unwrap();
    Lessor::expire(&old);
    bench.scheduler.leases_changed();

    let new = bench.lease(0, lineage);
    bench.leader_epoch = leader_epoch;
    bench.deliver(&new, from..3);
    let mut ran = bench.finish_all();
    bench.finish(slow);
    ran.extend(bench.finish_all());
    assert_eq!(bench.outcomes().0, 1 + (from..3).count(), "all are acked under the new lease");
    ran.concat().into_iter().map(|(_, offset)| offset).collect()
}

#[test]
fn late_success_is_not_repeated() {
    assert_eq!(after_a_late_success(Order::ByKey, 0, 0, 1), [2]);
    assert_eq!(after_a_late_success(Order::Unordered, 0, 0, 1), [2]);
}

#[test]
fn late_success_is_repeated_in_doubt() {
    assert_eq!(after_a_late_success(Order::ByKey, 1, 0, 1), [1, 2], "after a seek or a loss");
    assert_eq!(after_a_late_success(Order::ByKey, 0, 1, 1), [1, 2], "in another leader's log");
    assert_eq!(after_a_late_success(Order::ByKey, 0, 0, 0), [0, 1, 2], "after its predecessor");
}

#[test]
fn only_work_that_has_started_can_be_stuck() {
    let mut bench = records(Order::ByKey, Policy::default());
    bench.partition(0, 0..10);
    bench.partition(1, 0..10);
    bench.now += 600 * SECOND;
    let _running = bench.start().unwrap();
    assert_eq!(bench.scheduler.stuck(60 * SECOND, bench.now + 59 * SECOND), []);
    let stuck = bench.scheduler.stuck(60 * SECOND, bench.now + 61 * SECOND);
    assert_eq!(stuck, [(TopicPartition::new("t", 0), 0, 61 * SECOND)]);
}
