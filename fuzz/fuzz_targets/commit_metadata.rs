//! Commit metadata, which any client of the group can write.

#![no_main]

#[path = "../../consumer/src/commit/finished.rs"]
mod finished;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use finished::{Base, Finished};

libfuzzer_sys::fuzz_target!(|input: (i64, &[u8])| {
    let (offset, runs) = input;
    let base = Base { partition: 0, offset };
    let foreign = String::from_utf8_lossy(runs);
    assert!(Finished::is_in(&foreign) || Finished::decode(&foreign, base).is_none());

    // A fuzzer cannot guess the checksum, so its bytes get a valid frame.
    let mut bytes = [&[1; 16][..], &[0; 4], &offset.to_be_bytes(), &[0; 4], runs].concat();
    bytes.extend(crc_fast::crc32_iscsi(&bytes).to_be_bytes());
    let text = format!("ottla:1:{}", URL_SAFE_NO_PAD.encode(bytes));
    let Some(read) = Finished::decode(&text, base) else { return };
    assert!(read.ranges[0].start >= offset && read.ranges.iter().all(|range| !range.is_empty()));
    assert!(read.ranges.windows(2).all(|pair| pair[0].end < pair[1].start));

    let written = read.encode(base);
    let again = Finished::decode(&written, base).expect("what was written can be read");
    assert!(written.len() <= 4096 && again.ranges.len() <= Finished::MAX_RANGES);
    assert!(again.end() <= read.end() && read.ranges.starts_with(&again.ranges));
});
