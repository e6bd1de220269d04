use ottla_commit_queue::{ErrorKind, UnorderedOffsetCommitQueue as Queue};

fn waiting_for(offsets: impl IntoIterator<Item = i64>) -> Queue {
    let mut queue = Queue::new("orders", 3);
    offsets.into_iter().for_each(|offset| queue.wait_offset(offset).unwrap());
    queue
}

#[test]
fn commit_does_not_wait_for_offsets_that_do_not_exist() {
    let mut queue = waiting_for([5, 9, 1 << 40]);
    queue.ack_offset(1 << 40).unwrap();
    queue.ack_offset(5).unwrap();
    assert_eq!(queue.pop_offset_to_commit(), Some(6));
    queue.ack_offset(9).unwrap();
    assert_eq!(queue.pop_offset_to_commit(), Some((1 << 40) + 1));
    assert_eq!(queue.pop_offset_to_commit(), None);
    assert_eq!(queue.last_popped_offset(), Some((1 << 40) + 1));
}

#[test]
fn record_that_never_completes_holds_the_commit_and_is_visible() {
    let mut queue = waiting_for(0..10_000);
    (0..10_000).filter(|&offset| offset != 7).for_each(|offset| queue.ack_offset(offset).unwrap());
    assert_eq!(queue.pop_offset_to_commit(), Some(7));
    assert_eq!(queue.first_unacked(), Some(7));
    assert_eq!((queue.len(), queue.unacked_count()), (9_993, 1));
    assert!(queue.acked_ranges().eq(std::iter::once(8..10_000)));
}

#[test]
fn going_back_is_refused_even_when_the_queue_is_empty() {
    let mut queue = waiting_for([10]);
    queue.ack_offset(10).unwrap();
    assert_eq!(queue.pop_offset_to_commit(), Some(11));
    assert_eq!(queue.wait_offset(10).unwrap_err().kind(), ErrorKind::NotRising);
    assert_eq!(queue.wait_range(10..20).unwrap_err().kind(), ErrorKind::NotRising);
}

#[test]
fn extreme_offsets_do_not_overflow() {
    let mut queue = waiting_for([64]);
    for offset in [i64::MIN, -1, i64::MAX] {
        assert_eq!(queue.wait_offset(offset).unwrap_err().kind(), ErrorKind::InvalidOffset);
        assert_eq!(queue.ack_offset(offset).unwrap_err().kind(), ErrorKind::NotWaiting);
    }
    assert_eq!(queue.wait_range(i64::MIN..i64::MAX).unwrap_err().kind(), ErrorKind::InvalidOffset);
    assert_eq!(queue.wait_range(65..i64::MAX).unwrap_err().kind(), ErrorKind::RangeTooLong);
    queue.wait_range(i64::MAX - 1..i64::MAX).unwrap();
    queue.ack_offset(i64::MAX - 1).unwrap();
    queue.ack_offset(64).unwrap();
    assert_eq!(queue.pop_offset_to_commit(), Some(i64::MAX));
    assert!(queue.is_empty());
}

#[test]
fn errors_name_the_partition_the_offset_and_the_cause() {
    let mut queue = waiting_for([4]);
    assert_eq!((queue.topic(), queue.partition()), ("orders", 3));
    let error = queue.ack_offset(5).unwrap_err();
    assert_eq!((error.topic(), error.partition(), error.offset()), ("orders", 3, 5));
    assert_eq!(error.to_string(), "offset 5 of orders-3 was never received or is already acked");
    assert_eq!(
        Queue::default().wait_offset(-1).unwrap_err().to_string(),
        "offset -1 is not one that a record can have"
    );
}

#[test]
fn debug_is_a_summary() {
    assert_eq!(
        format!("{:?}", waiting_for(2..1000)),
        "UnorderedOffsetCommitQueue { topic: \"orders\", partition: 3, len: 998, \
         unacked_count: 998, first_unacked: Some(2), last_popped_offset: None, .. }"
    );
}
