//! When a batch starts, and what is in it.

use super::*;

#[test]
fn batch_starts_when_it_is_full_or_has_waited() {
    let mut bench = batches(5, usize::MAX, Policy::default());
    let lease = bench.partition(0, 0..3);
    assert!(bench.start().is_none());
    bench.now += SECOND / 2;
    bench.partition(1, 0..4);
    assert_eq!(bench.finish_all(), [[of(0, 0..3), of(1, 0..2)].concat()]);

    let due = bench.now + SECOND;
    bench.now += SECOND / 2;
    bench.deliver(&lease, 3..4);
    assert_eq!(bench.scheduler.next_deadline(bench.now), Some(due), "by its oldest record");
    bench.now = due;
    assert_eq!(bench.finish_all(), [[of(1, 2..4), of(0, 3..4)].concat()]);
}

#[test]
fn bytes_bound_a_batch_and_a_larger_record_goes_alone() {
    for (bytes, lengths) in [(350, vec![3, 3, 1]), (50, vec![1; 7])] {
        let mut bench = batches(1000, bytes, Policy::default());
        bench.partition(0, 0..7);
        bench.now += SECOND;
        assert_eq!(bench.finish_all().iter().map(Vec::len).collect::<Vec<_>>(), lengths);
    }
}

#[test]
fn partition_is_in_one_batch_at_a_time_and_partitions_take_turns() {
    let mut bench = batches(2, usize::MAX, Policy::default());
    bench.partition(0, 0..6);
    let first = bench.start().unwrap();
    assert!(bench.start().is_none());
    bench.partition(1, 0..4);
    bench.finish(first);
    assert_eq!(bench.finish_all(), [of(1, 0..2), of(0, 2..4), of(1, 2..4), of(0, 4..6)]);
}

#[test]
fn revoke_flushes_one_batch_at_once_and_drops_the_rest() {
    for (queued, flushed) in [(3, 3), (12, 5)] {
        let mut bench = batches(5, usize::MAX, Policy::default());
        Lessor::revoke(&bench.partition(0, 0..queued));
        bench.scheduler.leases_changed();
        assert_eq!(bench.finish_all(), [of(0, 0..flushed)]);
        assert_eq!(bench.outcomes(), (flushed as usize, (queued - flushed) as usize));
    }
}

#[test]
fn expired_records_are_never_written_even_before_that_is_announced() {
    let mut bench = batches(5, usize::MAX, Policy::default());
    let (lost, sought) = (bench.partition(0, 0..4), bench.partition(1, 0..4));
    Lessor::expire(&lost);
    Lessor::expire(&sought);
    bench.partition(1, 20..22);
    assert_eq!(bench.run(10 * SECOND, |_| true).written, of(1, 20..22));
}

#[test]
fn failed_batch_leaves_out_a_revoked_partition_and_all_that_follows_it() {
    let mut bench = batches(4, usize::MAX, Policy::default());
    bench.partition(0, 0..2);
    let revoked = bench.partition(1, 0..4);
    let job = bench.start().unwrap();
    Lessor::revoke(&revoked);
    bench.scheduler.leases_changed();
    assert!(matches!(bench.fail(job), Verdict::Revoked));
    assert_eq!(bench.run(10 * SECOND, |_| true).written, of(0, 0..2));
    assert_eq!(bench.outcomes(), (2, 4));
}

#[test]
fn paused_partition_does_not_hold_up_the_retry_of_others() {
    let mut bench = batches(6, usize::MAX, Policy::default());
    let leases = [0, 1, 2].map(|number| bench.partition(number, 0..2));
    let job = bench.start().unwrap();
    bench.fail(job);
    Lessor::set_paused(&leases[1], true);
    assert_eq!(bench.run(10 * SECOND, |_| true).written, [of(0, 0..2), of(2, 0..2)].concat());
    Lessor::set_paused(&leases[1], false);
    bench.scheduler.leases_changed();
    assert_eq!(bench.finish_all(), [of(1, 0..2)]);
}

#[test]
fn poison_record_is_found_wherever_it_is_and_the_rest_are_written_in_order() {
    for poison in (0..3).flat_map(|partition| of(partition, 0..50)) {
        let mut bench = batches(120, usize::MAX, with_hook());
        (0..3).for_each(|number| drop(bench.partition(number, 0..50)));
        let mut tally = bench.run(8 * SECOND, |batch| !batch.contains(&poison));
        assert_eq!(tally.set_aside, [poison]);
        assert!(tally.calls <= 30, "{} calls", tally.calls);
        tally.written.sort_by_key(|(partition, _)| *partition);
        let others = (0..3).flat_map(|partition| of(partition, 0..50)).filter(|it| *it != poison);
        assert!(tally.written.into_iter().eq(others));
    }
}
