//! How records are grouped into blocks, and what a block keeps alive.

use bytes::Bytes;
use ottla_protocol::records::{
    BatchBuilder, BatchError, Compression, Decoder, LogReader, NewRecord, RecordBlock, RecordIter,
    RecordView,
};

use crate::support::*;

const _: () = {
    const fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(LogReader, Decoder, RecordBlock, BatchError)>();
    assert!(size_of::<RecordView<'_>>() == 2 * size_of::<usize>());
};

fn lengths(read: &Read) -> Vec<usize> {
    read.blocks.iter().map(RecordBlock::len).collect()
}

#[test]
fn one_record_batches_share_blocks() {
    for &codec in CODECS {
        let read = read(&log((0..1200).map(|n| batch(n..n + 1).compression(codec))), 0);
        assert_eq!(read.offsets(), Vec::from_iter(0..1200));
        assert_eq!(lengths(&read), [500, 500, 200], "{codec}");
        read.assert_values_are_offsets();
    }
}

#[test]
fn batches_that_alternate_between_codecs_share_a_block() {
    let codecs = CODECS.iter().rev().cycle();
    let read = read(&log((0..100).zip(codecs).map(|(n, c)| batch(n..n + 1).compression(*c))), 0);
    assert_eq!(lengths(&read), [100]);
    read.assert_values_are_offsets();
}

#[test]
fn large_batches_get_a_block_each() {
    let value = vec![7; 70_000];
    for &codec in CODECS {
        let large =
            |n| BatchBuilder::new(n).compression(codec).record(NewRecord::new().value(&value));
        let read = read(&log([large(0), large(1), batch(2..602), batch(602..603)]), 0);
        assert_eq!(lengths(&read), [1, 1, 600, 1], "{codec}");
    }
}

#[test]
fn block_never_spans_two_leader_epochs() {
    let empty = BatchBuilder::new(3).leader_epoch(2);
    let log = log([batch(0..1), batch(1..2).leader_epoch(1), batch(2..3).leader_epoch(1), empty]);
    let read = read(&log, 0);
    let blocks: Vec<_> = read.blocks.iter().map(|b| (b.next_offset(), b.leader_epoch())).collect();
    assert_eq!(blocks, [(1, None), (3, Some(1)), (4, Some(2))]);
    assert_eq!(read.records()[2].leader_epoch(), Some(1));
}

#[test]
fn batch_below_the_position_does_not_lend_its_epoch() {
    let read = read(&log([batch(0..5).leader_epoch(1)]), 9);
    assert_eq!((read.blocks[0].next_offset(), read.blocks[0].leader_epoch()), (9, None));
}

#[test]
fn uncompressed_values_are_slices_of_the_input() {
    let input = Bytes::from(log([batch(0..100)]));
    let mut reader = LogReader::new(input.clone(), 0);
    let block = reader.next_block(&mut Decoder::new()).unwrap().unwrap();
    assert!(input.as_ptr_range().contains(&block.get(99).unwrap().value().unwrap().as_ptr()));
    assert_eq!((block.borrows_input(), block.pinned_bytes()), (true, 100 * 32));
    drop(block);
    assert!(input.is_unique(), "a finished reader lets go of its input");
}

#[test]
fn only_an_uncompressed_block_keeps_the_input_alive() {
    for &codec in CODECS {
        let input = Bytes::from(log([batch(0..10).compression(codec)]));
        let read = drain(LogReader::new(input.clone(), 0), &mut Decoder::new());
        assert_eq!(read.blocks[0].borrows_input(), codec == Compression::None);
        assert_eq!(read.blocks[0].borrows_input(), !input.is_unique());
        assert!(read.blocks[0].pinned_bytes() < 500, "ten small records pin no large buffer");
    }
}

#[test]
fn copied_record_is_equal_and_pins_nothing_else() {
    let input = Bytes::from(log([batch(5..900)
        .leader_epoch(4)
        .record(NewRecord::new().timestamp(8).key("k").header("h", Some(b"v")).header("h", None))
        .record(NewRecord::new())]));
    let block = drain(LogReader::new(input.clone(), 0), &mut Decoder::new()).blocks.remove(0);
    assert!(block.copy_record(block.len()).is_none());
    let copies = Vec::from_iter((0..block.len()).map(|index| block.copy_record(index).unwrap()));
    for (copy, record) in copies.iter().zip(&block) {
        assert_eq!((copy.len(), copy.next_offset()), (1, record.offset() + 1));
        assert!(!copy.borrows_input() && copy.pinned_bytes() < 64);
        let copy = copy.get(0).unwrap();
        assert_eq!(
            (copy.offset(), copy.timestamp(), copy.leader_epoch(), copy.size()),
            (record.offset(), record.timestamp(), Some(4), record.size())
        );
        assert_eq!((copy.key(), copy.value()), (record.key(), record.value()));
        assert!(copy.headers().eq(record.headers()));
    }
    drop(block);
    assert!(input.is_unique());
}

#[test]
fn record_sizes_add_up_to_the_batch() {
    let log = log([batch(0..300)]);
    let total: usize = read(&log, 0).records().iter().map(RecordView::size).sum();
    assert_eq!(total, log.len() - HEADER_LEN);
}

#[test]
fn range_is_clamped_to_the_block() {
    let read = read(&log([batch(10..15)]), 0);
    let offsets = |range| Vec::from_iter(read.blocks[0].range(range).map(|r| r.offset()));
    assert_eq!(offsets(1..3), [11, 12]);
    assert_eq!(offsets(3..99), [13, 14]);
    assert_eq!(offsets(7..9), []);
    assert_eq!(read.blocks[0].range(1..4).len(), 3);
    assert_eq!(RecordIter::default().count(), 0);
}

#[test]
fn debug_output_leaves_out_keys_and_values() {
    let record = NewRecord::new().key("secret").value("secret").header("auth", Some(b"secret"));
    let read = read(&log([BatchBuilder::new(3).record(record)]), 0);
    assert_eq!(
        format!("{:?}", read.records()[0]),
        "RecordView { offset: 3, timestamp: None, key_len: Some(6), value_len: Some(6), \
         headers: [Header { key: \"auth\", value_len: Some(6) }] }"
    );
}
