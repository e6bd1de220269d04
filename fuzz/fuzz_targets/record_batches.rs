//! Any records field, in any format and codec, is read or refused within the limit. CRC checks are
//! off, since they would stop nearly every input at the door.

#![no_main]

use std::cell::RefCell;

use bytes::Bytes;
use ottla_protocol::records::{Batches, Decoder, LogReader, RecordView};

const LIMIT: usize = 256 << 10;

thread_local! {
    /// Shared by all inputs, so that one that poisons a codec's context shows in a later one.
    static DECODER: RefCell<Decoder> =
        RefCell::new(Decoder::new().check_crcs(false).max_decompressed_bytes(LIMIT));
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let log = Bytes::copy_from_slice(data);
    let batches: Vec<_> = Batches::new(data).flatten().collect();

    // Read from the start, and then from the middle with some transactions aborted.
    let everything = read(LogReader::new(log.clone(), 0), 0);
    if let Some(middle) = batches.get(batches.len() / 2) {
        let position = middle.base_offset().midpoint(middle.last_offset());
        let aborted = batches.iter().step_by(2);
        let aborted = aborted.filter_map(|batch| Some((batch.producer_id()?, batch.base_offset())));
        read(LogReader::new(log.clone(), position).hide_aborted(aborted), position);
    }
    // The decoder's buffer now holds other bytes, none of which may show.
    assert_eq!(read(LogReader::new(log, 0), 0), everything);

    // Few insertions and deletions leave the length field right, so also try with it repaired.
    if batches.is_empty() && data.len() > 12 {
        let mut repaired = data.to_vec();
        repaired[8..12].copy_from_slice(&(data.len() as u32 - 12).to_be_bytes());
        read(LogReader::new(repaired.into(), 0), 0);
    }
});

type Fields = (i64, Option<i64>, Option<Vec<u8>>, Option<Vec<u8>>, Vec<(String, Option<Vec<u8>>)>);

fn fields(record: RecordView<'_>) -> Fields {
    let owned = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
    let headers: Vec<_> = record.headers().map(|h| (h.key().into(), owned(h.value()))).collect();
    assert_eq!(headers.len(), record.headers().len());
    (record.offset(), record.timestamp(), owned(record.key()), owned(record.value()), headers)
}

fn read(mut reader: LogReader, mut position: i64) -> Vec<Fields> {
    let input_len = reader.remaining_bytes();
    let mut records = Vec::new();
    while !reader.is_finished() {
        let before = reader.remaining_bytes();
        let block = match DECODER.with_borrow_mut(|decoder| reader.next_block(decoder)).unwrap() {
            Ok(block) => block,
            Err(error) => {
                assert!(error.offset() >= position);
                assert!(error.resume_offset().is_none_or(|resume| resume > error.offset()));
                assert!(!error.to_string().is_empty() && reader.is_finished());
                break;
            }
        };
        assert!(reader.remaining_bytes() < before);
        assert!(block.pinned_bytes() <= 4 * LIMIT + input_len);
        for (index, record) in block.iter().enumerate() {
            assert!(record.offset() >= position);
            position = record.offset() + 1;
            let copy = block.copy_record(index).unwrap();
            records.push(fields(record));
            assert_eq!(Some(&fields(copy.get(0).unwrap())), records.last());
        }
        assert!(block.next_offset() >= position);
        position = block.next_offset();
    }
    records
}
