use std::ops::RangeInclusive;

use ottla_protocol::TopicId;

use super::*;
use crate::share::acquisition::AckType::{Accept, Reject, Release};

const LOCK: Duration = Duration::from_secs(30);
const LIMIT: Duration = Duration::from_secs(300);
const RENEW: i8 = AcknowledgementBatch::RENEW;

struct Rig {
    locks: Locks,
    faults: Faults,
    now: Instant,
}

impl Rig {
    fn new() -> Self {
        Self { locks: Locks::default(), faults: Faults::new(LIMIT), now: Instant::now() }
    }

    fn acquire(&mut self, offsets: RangeInclusive<i64>) -> Arc<Acquisition> {
        let (partition, slots) = (TopicPartition::new("jobs", 0), offsets.clone().count());
        let acquisition = Acquisition::new(partition, offsets, slots, 1, Arc::default());
        let acquisitions = vec![Arc::clone(&acquisition)];
        self.locks.add((TopicId::default(), 0), acquisitions, LOCK, &mut self.faults, self.now);
        acquisition
    }

    /// Sends what is due, answers it with `code`, and returns it.
    fn exchange(&mut self, code: ErrorCode) -> Vec<(RangeInclusive<i64>, i8)> {
        self.locks.collect(&mut Demand::new(1), 0, &mut self.faults, self.now);
        self.locks.expire(true, LIMIT, &mut self.faults, self.now);
        let (acks, _) = self.locks.send(true, self.now);
        self.locks.answered((TopicId::default(), 0), code, LOCK, &mut self.faults, self.now);
        self.locks.take_back();
        let batches = acks.into_values().flatten();
        batches.map(|it| (it.first_offset..=it.last_offset, it.acknowledge_types[0])).collect()
    }

    fn failed(&mut self) -> Vec<i64> {
        let reports = std::iter::from_fn(|| self.faults.next_report());
        let offsets = reports.flat_map(|report| match report.failure.into_error() {
            Error::AckFailed { offsets, .. } => offsets,
            other => panic!("{other}"),
        });
        offsets.collect()
    }
}

#[test]
fn acks_go_out_once_in_rising_order_and_neighbours_are_merged() {
    let mut rig = Rig::new();
    let (later, earlier) = (rig.acquire(4..=7), rig.acquire(0..=3));
    later.ack(3..4, Release);
    later.ack(0..2, Accept);
    earlier.ack(1..4, Accept);
    assert_eq!(rig.exchange(ErrorCode::NONE), [(1..=5, Accept as i8), (7..=7, Release as i8)]);
    assert_eq!((rig.exchange(ErrorCode::NONE), rig.locks.unacked()), (vec![], 2));
}

#[test]
fn a_stale_lock_does_not_take_the_acks_of_others_with_it() {
    let mut rig = Rig::new();
    rig.acquire(0..=0).ack(0..1, Accept);
    rig.acquire(1..=1).ack(0..1, Accept);
    assert_eq!(rig.exchange(ErrorCode::INVALID_RECORD_STATE), [(0..=1, Accept as i8)]);
    assert_eq!(rig.exchange(ErrorCode::INVALID_RECORD_STATE), [(0..=0, Accept as i8)]);
    assert_eq!(rig.exchange(ErrorCode::NONE), [(1..=1, Accept as i8)]);
    assert_eq!(rig.failed(), [0]);
}

#[test]
fn only_unacked_records_are_renewed_and_never_beside_other_acks() {
    let mut rig = Rig::new();
    rig.acquire(0..=2).ack(1..2, Reject);
    rig.now += LOCK / 3;
    assert_eq!(rig.exchange(ErrorCode::NONE), [(0..=0, RENEW), (2..=2, RENEW)]);
    assert_eq!(rig.exchange(ErrorCode::NONE), [(1..=1, Reject as i8)]);
    assert_eq!(rig.locks.pending().expires_at, Some(rig.now + LOCK));
}

#[test]
fn an_ack_after_the_lock_has_run_out_is_reported_and_not_sent() {
    let mut rig = Rig::new();
    let acquisition = rig.acquire(0..=1);
    rig.now += LOCK;
    assert_eq!(rig.exchange(ErrorCode::NONE), []);
    acquisition.ack(0..1, Release);
    acquisition.ack(1..2, Accept);
    assert_eq!((rig.exchange(ErrorCode::NONE), rig.failed()), (vec![], vec![1]));
}

#[test]
fn an_ack_of_an_earlier_delivery_does_not_settle_a_later_one() {
    let mut rig = Rig::new();
    let (first, _second) = (rig.acquire(0..=1), rig.acquire(1..=1));
    first.ack(1..2, Reject);
    assert_eq!((rig.exchange(ErrorCode::NONE), rig.failed()), (vec![], vec![1]));
}

#[test]
fn acks_are_sent_again_after_a_timeout_but_not_after_a_change_of_leader() {
    let mut rig = Rig::new();
    let (acked, running) = (rig.acquire(0..=0), rig.acquire(1..=1));
    acked.ack(0..1, Accept);
    for code in [ErrorCode::REQUEST_TIMED_OUT, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION] {
        assert_eq!(rig.exchange(code), [(0..=0, Accept as i8)]);
    }
    assert_eq!((rig.exchange(ErrorCode::NONE), rig.failed()), (vec![], vec![0]));
    assert!(running.loss().is_some());
}
