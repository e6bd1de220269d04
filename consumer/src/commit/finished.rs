//! Offsets finished beyond the commit point, as stored in a commit's metadata.
//!
//! Format 1 is `ottla:1:` and then these bytes in unpadded URL-safe base64, big-endian:
//!
//! | Bytes | Field |
//! |---|---|
//! | 16 | topic id |
//! | 4 | partition |
//! | 8 | the committed offset |
//! | 4 | leader epoch of the highest finished offset, even if that was dropped to fit |
//! | any | lengths of runs from the committed offset on, unfinished and finished in turn |
//! | 4 | CRC-32C of all that precedes it |
//!
//! Each length is an Elias gamma code, high bit first, and zero bits fill the last byte. The first
//! run may be empty, so its length is stored plus one.

use std::ops::Range;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::{Buf, BufMut};
use ottla_protocol::TopicId;

const PREFIX: &str = "ottla:1:";
/// The default of the broker's `offset.metadata.max.bytes`.
const MAX_LEN: usize = 4096;
const FIXED_BYTES: usize = 16 + 4 + 8 + 4 + 4;
const MAX_RUN_BITS: usize = ((MAX_LEN - PREFIX.len()) / 4 * 3 - FIXED_BYTES) * 8;

/// Finished offsets, and the log that they are true of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Finished {
    pub(crate) topic_id: TopicId,
    pub(crate) leader_epoch: i32,
    /// Ascending, not empty, and not touching.
    pub(crate) ranges: Vec<Range<i64>>,
}

/// The commit that metadata belongs to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Base {
    pub(crate) partition: i32,
    pub(crate) offset: i64,
}

impl Finished {
    /// More ranges than this cannot fit, even at two bits each.
    pub(crate) const MAX_RANGES: usize = MAX_RUN_BITS / 2;

    /// Whether `metadata` claims to list finished offsets, rightly or not.
    pub(crate) fn is_in(metadata: &str) -> bool {
        metadata.starts_with(PREFIX)
    }

    /// One past the highest finished offset.
    pub(crate) fn end(&self) -> i64 {
        self.ranges.last().map_or(0, |range| range.end)
    }

    /// Writes as many of the lowest ranges as fit. They must not start below the base.
    pub(crate) fn encode(&self, base: Base) -> String {
        let mut runs = BitWriter::default();
        let mut previous = base.offset - 1;
        for range in &self.ranges {
            let lengths = [range.start.abs_diff(previous), range.end.abs_diff(range.start)];
            if runs.len + lengths.map(gamma_len).iter().sum::<usize>() > MAX_RUN_BITS {
                break;
            }
            lengths.into_iter().for_each(|length| runs.gamma(length));
            previous = range.end;
        }
        let mut bytes = self.topic_id.to_bytes().to_vec();
        bytes.put_i32(base.partition);
        bytes.put_i64(base.offset);
        bytes.put_i32(self.leader_epoch);
        bytes.extend(runs.bytes);
        bytes.put_u32(crc_fast::crc32_iscsi(&bytes));
        format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes))
    }

    /// Gives `None` for metadata that is foreign, damaged, or from another commit.
    pub(crate) fn decode(metadata: &str, base: Base) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(metadata.strip_prefix(PREFIX)?).ok()?;
        let (body, crc) = bytes.split_last_chunk()?;
        let (topic_id, mut rest) = body.split_first_chunk()?;
        let intact = crc_fast::crc32_iscsi(body) == u32::from_be_bytes(*crc)
            && rest.try_get_i32().ok()? == base.partition
            && rest.try_get_i64().ok()? == base.offset;
        if !intact {
            return None;
        }
        let leader_epoch = rest.try_get_i32().ok().filter(|epoch| *epoch >= 0)?;

        let mut runs = BitReader { bytes: rest, position: 0 };
        let mut ranges = Vec::new();
        let mut previous = base.offset.checked_sub(1)?;
        while !runs.is_padding() {
            let start = previous.checked_add(runs.gamma()?)?;
            previous = start.checked_add(runs.gamma()?)?;
            ranges.push(start..previous);
        }
        let topic_id = TopicId::from_bytes(*topic_id);
        (!ranges.is_empty() && !topic_id.is_zero()).then_some(Self {
            topic_id,
            leader_epoch,
            ranges,
        })
    }
}

fn gamma_len(value: u64) -> usize {
    2 * value.ilog2() as usize + 1
}

#[derive(Default)]
struct BitWriter {
    bytes: Vec<u8>,
    len: usize,
}

impl BitWriter {
    /// A gamma code is the value itself, padded with zeros to twice its width less one.
    fn gamma(&mut self, value: u64) {
        for shift in (0..gamma_len(value)).rev() {
            let bit = u128::from(value) >> shift & 1;
            self.bytes.resize(self.len / 8 + 1, 0);
            self.bytes[self.len / 8] |= (bit as u8) << (7 - self.len % 8);
            self.len += 1;
        }
    }
}

struct BitReader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl BitReader<'_> {
    fn peek(&self, position: usize) -> Option<bool> {
        self.bytes.get(position / 8).map(|byte| byte >> (7 - position % 8) & 1 == 1)
    }

    fn bit(&mut self) -> Option<bool> {
        self.position += 1;
        self.peek(self.position - 1)
    }

    fn is_padding(&self) -> bool {
        let rest = self.position..self.bytes.len() * 8;
        rest.len() < 8 && rest.into_iter().all(|position| self.peek(position) == Some(false))
    }

    fn gamma(&mut self) -> Option<i64> {
        let mut width = 0;
        while !self.bit()? {
            width += 1;
        }
        (0..width).try_fold(1_i64, |value, _| Some(value.checked_mul(2)? + i64::from(self.bit()?)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const BASE: Base = Base { partition: 3, offset: 100 };

    fn finished(ranges: Vec<Range<i64>>) -> Finished {
        Finished { topic_id: TopicId::from_bytes([7; 16]), leader_epoch: 5, ranges }
    }

    /// Stored commits must stay readable, so this string never changes.
    #[test]
    fn format_1_is_fixed() {
        let text = "ottla:1:BwcHBwcHBwcHBwcHBwcHBwAAAAMAAAAAAAAAZAAAAAVNQBvoA-iVEdKO";
        let value = finished(vec![101..104, 106..107, 1_000..2_000]);
        assert_eq!(value.encode(BASE), text);
        assert_eq!(Finished::decode(text, BASE), Some(value));
    }

    #[test]
    fn metadata_of_another_commit_is_ignored() {
        let text = finished(vec![101..104, 106..107]).encode(BASE);
        assert_eq!(Finished::decode(&text, Base { offset: 99, ..BASE }), None);
        assert_eq!(Finished::decode(&text, Base { partition: 4, ..BASE }), None);
        assert_eq!(Finished::decode(&text.replace(":1:", ":2:"), BASE), None);
        assert_eq!(Finished::decode("checkpoint 17", BASE), None);
    }

    #[test]
    fn damage_anywhere_is_noticed() {
        let text = finished(vec![101..104, 106..107]).encode(BASE);
        for at in 0..text.len() {
            assert_eq!(Finished::decode(&text[..at], BASE), None, "cut at {at}");
            let mut damaged = text.clone();
            damaged.replace_range(at..=at, if &text[at..=at] == "A" { "B" } else { "A" });
            assert_eq!(Finished::decode(&damaged, BASE), None, "changed at {at}");
        }
    }

    #[test]
    fn highest_offsets_are_dropped_to_fit_the_broker() {
        let all = finished((0..50_000).map(|n| 101 + 2 * n..102 + 2 * n).collect());
        let text = all.encode(BASE);
        assert_eq!(text.len(), MAX_LEN);
        let kept = Finished::decode(&text, BASE).unwrap().ranges;
        assert_eq!(kept.len(), Finished::MAX_RANGES - 1);
        assert_eq!(kept, all.ranges[..kept.len()]);
    }

    proptest! {
        #[test]
        fn ranges_survive_a_round_trip(
            first_gap in 0..3_i64,
            lengths in prop::collection::vec((1..4_i64, 0..40_u32, 1..4_i64, 0..40_u32), 1..100),
        ) {
            let mut next = BASE.offset + first_gap;
            let value = finished(lengths.into_iter().map(|(run, a, gap, b)| {
                let range = next..next + (run << a);
                next = range.end + (gap << b);
                range
            }).collect());
            prop_assert_eq!(Finished::decode(&value.encode(BASE), BASE), Some(value));
        }
    }
}
