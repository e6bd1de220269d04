use ottla_protocol::records::{
    BatchEncoder, BatchWriter, Batches, Compression, RecordFields, Sequence, UnsentBatch,
};
use proptest::{collection::vec, option, prelude::*};

use crate::support::{CODECS, read};

type Field = Option<Vec<u8>>;
type Record = (i64, Field, Field, Vec<(Vec<u8>, Field)>);

fn records() -> impl Strategy<Value = Vec<Record>> {
    let field = || option::of(vec(any::<u8>(), 0..150));
    let headers = vec((vec(any::<u8>(), 0..9), field()), 0..3);
    vec((0..i64::MAX, field(), field(), headers), 1..80)
}

fn write(records: &[Record]) -> UnsentBatch {
    let mut writer = BatchWriter::default();
    for (timestamp, key, value, headers) in records {
        let headers = headers.iter().map(|(name, value)| (&name[..], value.as_deref()));
        let fields = RecordFields::new(key.as_deref(), value.as_deref(), headers);
        let bound = writer.size() + fields.max_size();
        writer.push(*timestamp, fields);
        assert!(writer.size() <= bound);
    }
    writer.finish()
}

fn read_back(mut batch: UnsentBatch, codec: Compression) -> Vec<Record> {
    let bytes = BatchEncoder::new(codec).encode(&mut batch, None).unwrap();
    let outcome = read(&bytes, 0);
    assert!(outcome.error.is_none(), "{:?}", outcome.error);
    let owned = |field: Option<&[u8]>| field.map(<[u8]>::to_vec);
    let records: Vec<Record> = (outcome.blocks.iter().flatten().zip(0..))
        .map(|(record, offset)| {
            assert_eq!(record.offset(), offset);
            let headers = record.headers().map(|it| (it.key_bytes().to_vec(), owned(it.value())));
            let timestamp = record.timestamp().unwrap();
            (timestamp, owned(record.key()), owned(record.value()), headers.collect())
        })
        .collect();
    let header = Batches::new(&bytes).next().unwrap().unwrap();
    assert_eq!(header.max_timestamp(), records.iter().map(|record| record.0).max());
    records
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn what_is_written_is_read_in_every_codec(records in records()) {
        for codec in CODECS {
            prop_assert_eq!(&read_back(write(&records), *codec), &records);
        }
    }

    #[test]
    fn the_parts_of_a_split_batch_hold_its_records(records in records(), step in 1..9_u32) {
        let parts = write(&records).split(|index| index % step == 0);
        let read: Vec<_> = parts.into_iter().map(|part| read_back(part, Compression::None)).collect();
        prop_assert_eq!(read, records.chunks(step as usize).collect::<Vec<_>>());
    }
}

#[test]
fn a_batch_carries_its_sequence() {
    let sequence =
        Sequence { producer_id: 7, producer_epoch: 3, base_sequence: 9, transactional: true };
    let mut batch = write(&[(1, None, None, Vec::new())]);
    let bytes = BatchEncoder::new(Compression::None).encode(&mut batch, Some(sequence)).unwrap();
    let header = Batches::new(&bytes).next().unwrap().unwrap();
    assert_eq!((header.producer_id(), header.is_transactional()), (Some(7), true));
    assert_eq!(bytes[51..57], [0, 3, 0, 0, 0, 9]);
}

#[test]
fn a_batch_is_numbered_in_place_unless_a_request_still_holds_it() {
    let mut batch = write(&[(1, None, None, Vec::new())]);
    let mut encoder = BatchEncoder::new(Compression::None);
    let address = encoder.encode(&mut batch, None).unwrap().as_ptr();
    let held = encoder.encode(&mut batch, None).unwrap();
    assert_eq!(held.as_ptr(), address);

    let sequence =
        Sequence { producer_id: 7, producer_epoch: 0, base_sequence: 0, transactional: false };
    let renumbered = encoder.encode(&mut batch, Some(sequence)).unwrap();
    assert_eq!(Batches::new(&held).next().unwrap().unwrap().producer_id(), None);
    assert!(batch.into_buffer().is_none(), "{} bytes are still being sent", renumbered.len());
}
