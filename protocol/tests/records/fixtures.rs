//! Logs that other producers and real brokers wrote, against what the Java consumer read from them.

use std::fmt::Write;
use std::path::Path;

use bytes::Buf;
use ottla_protocol::records::{
    BatchBuilder, BatchHeader, Batches, Compression, Decoder, Marker, NewRecord, RecordView,
    TimestampType,
};

use crate::support::*;

fn fixture(name: &str) -> Vec<u8> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/records/fixtures").join(name);
    std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn headers(log: &[u8]) -> Vec<BatchHeader<'_>> {
    Batches::new(log).map(Result::unwrap).collect()
}

/// A record as the generator prints it.
fn line(record: &RecordView<'_>) -> String {
    let digest = |bytes: Option<&[u8]>| match bytes {
        Some(bytes) => format!("{}:{:08x}", bytes.len(), crc_fast::crc32_iso_hdlc(bytes)),
        None => "null".to_owned(),
    };
    let timestamp_type = match record.timestamp_type() {
        TimestampType::NoTimestamp => "NoTimestampType".to_owned(),
        other => format!("{other:?}"),
    };
    let (timestamp, epoch) =
        (record.timestamp().unwrap_or(-1), record.leader_epoch().unwrap_or(-1));
    let (offset, key, value) = (record.offset(), digest(record.key()), digest(record.value()));
    let mut line = format!("{offset} {timestamp} {timestamp_type} {epoch} {key} {value}");
    for header in record.headers() {
        write!(line, " {}={}", header.key(), digest(header.value())).unwrap();
    }
    line
}

/// Reads `log` from every position.
fn assert_matches(log: &[u8], aborted: &[(i64, i64)], expected: &str) {
    let text = String::from_utf8(fixture(&format!("expected/{expected}.txt"))).unwrap();
    let offset = |line: &str| line.split(' ').next().unwrap().parse::<i64>().unwrap();
    let end = reader(log, 0).end_offset().unwrap();
    let mut decoder = Decoder::new();
    for position in 0..end {
        let read = drain(reader(log, position).hide_aborted(aborted.iter().copied()), &mut decoder);
        assert_eq!((&read.error, read.next_offset()), (&None, Some(end)), "{expected}");
        assert_eq!(
            Vec::from_iter(read.records().iter().map(line)),
            Vec::from_iter(text.lines().filter(|line| offset(line) >= position)),
            "{expected} from {position}"
        );
    }
}

/// Checks a topic and returns its log, so that the test can check that it has the shape it is for.
fn reads_as_in_java(topic: &str) -> Vec<u8> {
    let log = fixture(&format!("logs/{topic}.log"));
    assert_matches(&log, &[], topic);
    log
}

fn assert_reads_in_every_codec(source: &str, magic: u8, codecs: &[Compression]) {
    for &codec in codecs {
        let log = reads_as_in_java(&format!("{source}-{codec}"));
        let last = headers(&log).pop().unwrap();
        assert_eq!((last.magic(), last.compression()), (magic, Some(codec)));
    }
}

#[test]
fn java_batches_are_read_in_every_codec() {
    assert_reads_in_every_codec("java", 2, CODECS);
}

#[test]
fn librdkafka_batches_are_read_in_every_codec() {
    assert_reads_in_every_codec("librdkafka", 2, CODECS);
}

#[test]
fn franz_go_batches_are_read_in_every_codec() {
    assert_reads_in_every_codec("franz-go", 2, CODECS);
}

#[test]
fn v0_messages_are_read_in_every_codec() {
    assert_reads_in_every_codec("v0", 0, &CODECS[..4]);
}

#[test]
fn v1_messages_are_read_in_every_codec() {
    assert_reads_in_every_codec("v1", 1, &CODECS[..4]);
}

#[test]
fn snappy_is_read_in_both_wrappings() {
    for (source, xerial) in [("java", true), ("librdkafka", false), ("franz-go", false)] {
        let log = reads_as_in_java(&format!("{source}-snappy"));
        let payload = &headers(&log).pop().unwrap().as_bytes()[HEADER_LEN..];
        assert_eq!(payload.starts_with(b"\x82SNAPPY\0"), xerial, "{source}");
    }
}

#[test]
fn three_formats_are_read_from_one_log() {
    let mut formats =
        Vec::from_iter(headers(&reads_as_in_java("upgraded")).iter().map(|b| b.magic()));
    formats.dedup();
    assert_eq!(formats, [0, 1, 2]);
}

#[test]
fn brokers_timestamps_replace_the_producers() {
    for topic in ["append-time", "v1-append-time"] {
        let log = reads_as_in_java(topic);
        assert_eq!(headers(&log)[0].timestamp_type(), TimestampType::LogAppendTime);
    }
}

#[test]
fn log_that_the_cleaner_hollowed_out_is_read() {
    const DELETE_HORIZON: u8 = 0x40;
    let log = reads_as_in_java("compacted");
    let batches = headers(&log);
    let shape = |index: usize| (batches[index].record_count(), batches[index].last_offset());
    assert_eq!([shape(0), shape(1)], [(Some(2), 4), (Some(0), 6)]);
    assert_ne!(batches[2].as_bytes()[22] & DELETE_HORIZON, 0);

    for topic in ["v0-compacted", "v1-compacted"] {
        assert_eq!(read(&reads_as_in_java(topic), 0).offsets()[..3], [1, 3, 7]);
    }
}

#[test]
fn brokers_aborted_transactions_are_hidden() {
    for topic in ["transactions-none", "transactions-zstd"] {
        let log = reads_as_in_java(topic);
        // Each entry is a version, a producer id, a first offset and two more offsets.
        let index = fixture(&format!("logs/{topic}.txnindex"));
        let entry = |entry: &[u8]| ((&entry[2..]).get_i64(), (&entry[10..]).get_i64());
        let aborted = Vec::from_iter(index.chunks(34).map(entry));
        assert_eq!(aborted.len(), 2);
        assert_matches(&log, &aborted, &format!("{topic}.committed"));
    }
}

#[test]
fn legacy_log_cut_at_any_byte_gives_its_whole_messages() {
    let log = fixture("logs/v1-compacted.log");
    let all = read(&log, 0).offsets();
    for cut in 0..log.len() {
        let end = reader(&log[..cut], 0).end_offset().unwrap_or(0);
        assert_eq!(read(&log[..cut], 0).offsets(), all[..all.partition_point(|o| *o < end)]);
    }
}

#[test]
fn builder_writes_the_same_bytes_as_java() {
    let java = fixture("logs/transactions-none.log");
    let java = headers(&java);
    let producer = java[0].producer_id().unwrap();
    let epoch = |batch: &BatchHeader<'_>| (&batch.as_bytes()[51..]).get_i16();

    let mut data = BatchBuilder::new(0).leader_epoch(0).transactional(producer, epoch(&java[0]));
    for record in read(java[0].as_bytes(), 0).records() {
        let (key, value) = (record.key().unwrap(), record.value().unwrap());
        data.push(NewRecord::new().timestamp(record.timestamp().unwrap()).key(key).value(value));
    }
    assert_eq!(data.build().unwrap(), java[0].as_bytes());

    let commit = java.iter().find(|batch| batch.is_control()).unwrap();
    let ours = BatchBuilder::marker(commit.base_offset(), producer, epoch(commit), Marker::Commit);
    // From the producer id on, since ours has no timestamp.
    assert_eq!(ours.build().unwrap()[43..], commit.as_bytes()[43..]);
}

#[test]
fn any_flipped_bit_without_crc_checks_gives_ordered_records_or_an_error() {
    let mut decoder = Decoder::new().check_crcs(false).max_decompressed_bytes(1 << 16);
    for (source, codecs) in [("java", CODECS), ("franz-go", CODECS), ("v1", &CODECS[..4])] {
        for codec in codecs {
            let log = fixture(&format!("logs/{source}-{codec}.log"));
            let batch = headers(&log)[0].as_bytes();
            for bit in 0..batch.len() * 8 {
                let mut damaged = batch.to_vec();
                damaged[bit / 8] ^= 1 << (bit % 8);
                let read = drain(reader(&damaged, 0), &mut decoder);
                assert!(read.delivered().is_sorted_by(|a, b| a < b), "{source}-{codec} {bit}");
                assert!(read.error.is_none() || read.blocks.is_empty(), "{source}-{codec} {bit}");
                for record in read.records() {
                    assert_eq!(record.headers().count(), record.headers().len());
                }
            }
        }
    }
}
