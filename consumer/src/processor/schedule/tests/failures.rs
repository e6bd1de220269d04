//! Outages, poison records and runs of them.

use super::*;

#[test]
fn outage_sets_few_records_aside_and_costs_few_calls() {
    for (order, most_set_aside) in [(Order::Unordered, 0), (Order::ByPartition, 9)] {
        let mut bench = records(order, with_hook());
        bench.partition(0, 0..5000);
        let outage = bench.run(120 * SECOND, |_| false);
        assert!(bench.scheduler.is_braking());
        assert!(outage.calls < 600 && outage.set_aside.len() <= most_set_aside, "{outage:?}");

        let after = bench.run(11 * SECOND, |_| true);
        assert!(!bench.scheduler.is_braking());
        assert_eq!(after.written.len() + outage.set_aside.len(), 5000);
    }
}

#[test]
fn outage_sets_few_records_of_batches_aside() {
    for (partitions, most_set_aside) in [(1, 9), (4, 9), (20, 0)] {
        let mut bench = batches(1000, usize::MAX, with_hook());
        (0..partitions).for_each(|number| drop(bench.partition(number, 0..250)));
        let outage = bench.run(120 * SECOND, |_| false);
        assert!(outage.calls < 600 && outage.set_aside.len() <= most_set_aside, "{outage:?}");
        let after = bench.run(12 * SECOND, |_| true);
        assert_eq!(after.written.len() + outage.set_aside.len(), 250 * partitions as usize);
    }
}

#[test]
fn scattered_poison_records_are_set_aside_without_braking() {
    let mut bench = records(Order::Unordered, with_hook());
    bench.partition(0, 0..1000);
    let tally = bench.run(4 * SECOND, |job| job[0].1 % 3 > 0);
    assert_eq!((tally.set_aside.len(), tally.written.len()), (334, 666));
}

#[test]
fn probes_get_past_a_short_run_of_poison_records() {
    let mut bench = records(Order::Unordered, with_hook());
    bench.partition(0, 0..1000);
    let tally = bench.run(30 * SECOND, |job| job[0].1 >= 15);
    assert_eq!((tally.set_aside.len(), tally.written.len()), (15, 985));
}

#[test]
fn long_run_of_poison_records_is_held_until_the_brake_is_overruled() {
    let mut bench = records(Order::Unordered, with_hook());
    bench.partition(0, 0..1000);
    let (start, succeeds) = (bench.now, |job: &[(i32, i64)]| job[0].1 >= 500);
    assert_eq!(bench.run(3600 * SECOND, succeeds).set_aside, []);
    assert_eq!((bench.now - start).as_secs(), 300);
    bench.scheduler.overrule_brake();
    let tally = bench.run(20 * SECOND, succeeds);
    assert_eq!((tally.set_aside.len(), tally.written.len()), (500, 500));
}

#[test]
fn brake_does_not_act_when_it_is_off_or_nothing_is_retried() {
    let no_retries = RetryPolicy { limit: 0, ..RetryPolicy::default() };
    for policy in
        [Policy { brake_limit: None, ..with_hook() }, Policy { retry: no_retries, ..with_hook() }]
    {
        let mut bench = records(Order::Unordered, policy);
        bench.partition(0, 0..100);
        assert_eq!(bench.run(4 * SECOND, |_| false).set_aside.len(), 100);
    }
}

#[test]
fn without_a_hook_an_outage_uses_up_the_retries_and_stops() {
    let mut bench = records(Order::Unordered, Policy::default());
    bench.partition(0, 0..5000);
    assert!(bench.run(4 * SECOND, |_| false).calls < 100);
    assert!(bench.scheduler.is_stopped());
    assert_eq!(bench.outcomes(), (0, 0));
}

#[test]
fn endless_retries_outlast_the_limit_without_asking() {
    let retry = RetryPolicy { limit: u32::MAX, ..RetryPolicy::default() };
    let mut bench = records(Order::Unordered, Policy { retry, ..with_hook() });
    bench.partition(0, 0..200);
    let tally = bench.run(400 * SECOND, |job| job[0].1 >= 150);
    assert_eq!((tally.set_aside.len(), tally.written.len()), (0, 50));
}
