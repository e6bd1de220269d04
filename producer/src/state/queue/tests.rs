use std::collections::BTreeMap;

use ottla_protocol::records::{
    BatchEncoder, BatchWriter, Compression, Decoder, LogReader, RecordFields,
};
use proptest::prelude::*;

use super::*;

const FIRST: ProducerId = ProducerId { id: 7, epoch: 0 };
const PAUSE: Duration = Duration::from_millis(100);

fn error() -> Error {
    Error::usage("refused")
}

fn written(base_offset: i64) -> Answer {
    Answer::Written(Stored { partition: 0, base_offset: Some(base_offset), append_time: None })
}

/// Each record's timestamp is its serial number.
fn serials(batch: &mut UnsentBatch) -> Vec<i64> {
    let bytes = BatchEncoder::new(Compression::None).encode(batch, None).unwrap();
    let block = LogReader::new(bytes, 0).next_block(&mut Decoder::new()).unwrap().unwrap();
    block.iter().map(|record| record.timestamp().unwrap()).collect()
}

struct Rig {
    queue: Queue,
    numbering: Numbering,
    now: Instant,
    records: i64,
    settled: Vec<Settled>,
    /// The receipt of each batch that was pushed, and its first serial number.
    firsts: Vec<(Arc<Receipt>, i64)>,
}

impl Rig {
    fn new(numbering: Numbering) -> Self {
        let (queue, settled, firsts) = Default::default();
        Self { queue, numbering, now: Instant::now(), records: 0, settled, firsts }
    }

    /// An idempotent queue whose first batch, of one record, is written.
    fn proven() -> Self {
        let mut rig = Self::new(Numbering::Idempotent(FIRST));
        rig.push(1);
        let first = rig.send();
        rig.answer(first, written(0));
        rig.settled.clear();
        rig
    }

    fn push(&mut self, count: u32) {
        let mut writer = BatchWriter::default();
        for _ in 0..count {
            writer.push(self.records, RecordFields::new(None, None, std::iter::empty()));
            self.records += 1;
        }
        let promise = Promise::new(Arc::default(), count);
        self.firsts.push((Arc::clone(promise.receipt()), self.records - i64::from(count)));
        let deadline = self.now + Duration::from_millis(self.records.cast_unsigned());
        self.queue.push(Batch { records: Some(writer.finish()), promise, charge: 1024, deadline });
    }

    fn readiness(&self) -> Readiness {
        self.queue.readiness(self.numbering, self.now)
    }

    /// Lets any pause go by first.
    fn try_send(&mut self) -> Option<Attempt> {
        if let Readiness::At(at) = self.readiness() {
            self.now = at;
        }
        (self.readiness() == Readiness::Ready).then(|| self.queue.send(self.numbering))?
    }

    fn send(&mut self) -> Attempt {
        self.try_send().unwrap()
    }

    fn push_and_send<const N: usize>(&mut self, counts: [u32; N]) -> [Attempt; N] {
        counts.map(|count| {
            self.push(count);
            self.send()
        })
    }

    fn answer(&mut self, attempt: Attempt, answer: Answer) {
        self.queue.answer(attempt, answer, self.now, |_| Some(PAUSE), &mut self.settled);
    }

    fn expire_oldest(&mut self) {
        if let Some(deadline) = self.queue.oldest_deadline() {
            self.queue.expire(deadline, &error(), &mut self.settled);
        }
    }

    /// The serial number and outcome of each record that has left the queue.
    fn outcomes(&self) -> BTreeMap<i64, Result<i64, &Error>> {
        let mut outcomes = BTreeMap::new();
        for Settled { batch, outcome } in &self.settled {
            let pushed = self.firsts.iter().find(|it| Arc::ptr_eq(&it.0, batch.promise.receipt()));
            for (record, index) in batch.promise.records().zip(0..) {
                let outcome = outcome.as_ref().map(|stored| stored.base_offset.unwrap() + index);
                assert!(outcomes.insert(pushed.unwrap().1 + i64::from(record), outcome).is_none());
            }
        }
        outcomes
    }

    /// The records that failed, and whether each is in doubt.
    fn failed(&self) -> Vec<(i64, bool)> {
        let outcomes = self.outcomes().into_iter();
        outcomes.filter_map(|(serial, it)| Some((serial, it.err()?.is_in_doubt()))).collect()
    }
}

fn number(attempt: &Attempt) -> (i16, i32) {
    attempt.sequence.map(|it| (it.producer_epoch, it.base_sequence)).unwrap()
}

#[test]
fn one_batch_is_in_flight_until_the_first_is_written_and_then_five() {
    let mut rig = Rig::new(Numbering::Idempotent(FIRST));
    (0..7).for_each(|_| rig.push(2));
    let first = rig.send();
    assert_eq!(rig.readiness(), Readiness::Blocked);
    rig.answer(first, written(0));
    assert_eq!([(); 5].map(|()| number(&rig.send()).1), [2, 4, 6, 8, 10]);
    assert_eq!(rig.readiness(), Readiness::Blocked);
}

#[test]
fn batches_do_not_overlap_after_a_quiet_time_or_without_numbers() {
    let mut quiet = Rig::proven();
    quiet.now += QUIET;
    let mut plain = Rig::new(Numbering::None);
    let [first] = plain.push_and_send([1]);
    plain.answer(first, written(0));
    for mut rig in [quiet, plain] {
        rig.push_and_send([1]);
        assert_eq!(rig.readiness(), Readiness::Blocked);
    }
}

#[test]
fn a_batch_in_doubt_and_those_behind_it_are_sent_again_unchanged() {
    let mut rig = Rig::proven();
    let [first, second] = rig.push_and_send([2, 3]);
    rig.answer(first, Answer::Unknown(error()));
    assert_eq!(rig.readiness(), Readiness::Blocked);
    rig.answer(second, Answer::OutOfSequence(error()));
    assert_eq!(rig.readiness(), Readiness::At(rig.now + PAUSE));
    let again = rig.send();
    assert_eq!(number(&again), (0, 1));
    rig.answer(again, written(1));
    assert_eq!(number(&rig.send()), (0, 3));
}

#[test]
fn doubt_outlives_a_later_refusal() {
    let mut rig = Rig::proven();
    let [first] = rig.push_and_send([1]);
    rig.answer(first, Answer::Unknown(error()));
    let again = rig.send();
    rig.answer(again, Answer::Refused(error()));
    assert_eq!(rig.failed(), [(1, true)]);
}

#[test]
fn batches_behind_a_refused_one_start_a_new_epoch() {
    let mut rig = Rig::proven();
    let [first, second] = rig.push_and_send([1, 2]);
    rig.answer(first, Answer::Refused(error()));
    rig.answer(second, Answer::OutOfSequence(error()));
    assert_eq!((number(&rig.send()), rig.failed()), ((1, 0), vec![(1, false)]));
}

#[test]
fn a_batch_that_may_be_written_is_never_renumbered() {
    let mut rig = Rig::proven();
    let [first, second] = rig.push_and_send([1, 1]);
    rig.answer(first, Answer::Unknown(error()));
    rig.answer(second, Answer::Unknown(error()));
    rig.expire_oldest();
    let again = rig.send();
    assert_eq!(number(&again), (0, 2));
    rig.answer(again, Answer::OutOfSequence(error()));
    assert_eq!(rig.failed(), [(1, true), (2, true)]);
    assert_eq!(rig.push_and_send([1]).each_ref().map(number), [(1, 0)]);
}

#[test]
fn a_refused_batch_that_the_next_has_passed_is_not_written_out_of_order() {
    let mut rig = Rig::proven();
    let [first, second] = rig.push_and_send([1, 1]);
    rig.answer(first, Answer::Retry(error()));
    rig.answer(second, written(0));
    assert_eq!(rig.failed(), [(1, false)]);
}

#[test]
fn the_halves_of_a_large_batch_keep_its_numbers() {
    let mut rig = Rig::proven();
    let [whole] = rig.push_and_send([6]);
    rig.answer(whole, Answer::BadRecords(error(), Vec::new()));
    let front = rig.send();
    assert_eq!(number(&front), (0, 1));
    rig.answer(front, written(1));
    assert_eq!(number(&rig.send()), (0, 4));
}

#[test]
fn a_large_batch_in_doubt_is_halved_too_and_its_halves_stay_in_doubt() {
    let mut rig = Rig::proven();
    let [whole] = rig.push_and_send([2]);
    rig.answer(whole, Answer::Unknown(error()));
    let whole = rig.send();
    rig.answer(whole, Answer::BadRecords(error(), Vec::new()));
    let front = rig.send();
    assert_eq!((number(&front), front.records.count()), ((0, 1), 1));
    rig.answer(front, Answer::OutOfSequence(error()));
    assert_eq!(rig.failed(), [(1, true)]);
}

#[test]
fn records_that_the_broker_names_fail_alone() {
    let mut rig = Rig::proven();
    let [whole] = rig.push_and_send([6]);
    let named = [0, 3, 4, 99].map(|index| (index, error())).into();
    rig.answer(whole, Answer::BadRecords(error(), named));
    assert_eq!(rig.failed(), [(1, false), (4, false), (5, false)]);
    let mut attempt = rig.send();
    assert_eq!((number(&attempt), serials(&mut attempt.records)), ((1, 0), vec![2, 3]));
}

#[test]
fn sequences_wrap_and_the_last_epoch_needs_a_new_id() {
    let mut rig = Rig::proven();
    rig.queue.producer = Some(ProducerId { epoch: i16::MAX, ..FIRST });
    rig.queue.next_sequence = i32::MAX - 1;
    let [first, second] = rig.push_and_send([3, 1]);
    assert_eq!(number(&second), (i16::MAX, 1));
    rig.answer(first, Answer::Refused(error()));
    rig.answer(second, Answer::OutOfSequence(error()));
    assert_eq!(rig.readiness(), Readiness::NeedsNewId(7));
    rig.numbering = Numbering::Idempotent(ProducerId { id: 8, epoch: 0 });
    let next = rig.send();
    assert_eq!((next.sequence.unwrap().producer_id, number(&next)), (8, (0, 0)));
}

#[test]
fn a_transaction_starts_from_zero_only_under_a_new_epoch() {
    let mut rig = Rig::new(Numbering::Transactional(FIRST));
    for expected in [(0, 0), (0, 2)] {
        let [attempt] = rig.push_and_send([2]);
        assert_eq!(number(&attempt), expected);
        rig.answer(attempt, written(0));
    }
    rig.numbering = Numbering::Transactional(ProducerId { epoch: 1, ..FIRST });
    assert_eq!(rig.push_and_send([1]).each_ref().map(number), [(1, 0)]);
}

/// A partition's leader, which checks sequences as Kafka does.
#[derive(Default)]
struct Leader {
    log: Vec<i64>,
    epoch: Option<i16>,
    /// The first sequence, length and offset of the latest batches.
    latest: VecDeque<(i32, usize, i64)>,
}

impl Leader {
    fn append(&mut self, (epoch, sequence): (i16, i32), records: &[i64]) -> Answer {
        if records.len() > 3 || records.iter().any(|serial| serial % 23 == 22) {
            return Answer::BadRecords(error(), Vec::new());
        }
        let repeat = self.latest.iter().find(|it| (it.0, it.1) == (sequence, records.len()));
        match (self.epoch.map(|known| epoch.cmp(&known)), repeat, self.latest.back()) {
            (Some(std::cmp::Ordering::Equal), Some((.., offset)), _) => return written(*offset),
            (Some(std::cmp::Ordering::Equal), _, Some((first, count, _)))
                if sequence == first + *count as i32 => {}
            (Some(std::cmp::Ordering::Greater), ..) if sequence == 0 => self.latest.clear(),
            (None, ..) => {}
            _ => return Answer::OutOfSequence(error()),
        }
        let offset = self.log.len() as i64;
        self.epoch = Some(epoch);
        self.latest.push_back((sequence, records.len(), offset));
        if self.latest.len() > REMEMBERED {
            self.latest.pop_front();
        }
        self.log.extend(records);
        written(offset)
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn every_outcome_is_true_of_the_log(steps in prop::collection::vec(0..20_u8, 0..120)) {
        let (mut rig, mut leader) = (Rig::new(Numbering::Idempotent(FIRST)), Leader::default());
        let (mut wire, mut delayed) = (VecDeque::new(), VecDeque::new());
        let mut faults = steps.into_iter();
        for turn in 0.. {
            let step = faults.next();
            if step.is_none() && rig.queue.is_idle() {
                break;
            }
            prop_assert!(turn < 5000, "it does not finish");
            match step.unwrap_or([4, 10][turn % 2]) {
                count @ 0..4 => rig.push(u32::from(count) + 1),
                4..10 => wire.extend(rig.try_send().map(|mut it| (serials(&mut it.records), it))),
                fate @ 10..17 => if let Some((records, attempt)) = wire.pop_front() {
                    let answer = match fate {
                        14 => Answer::Retry(error()),
                        15 => Answer::Refused(error()),
                        _ => leader.append(number(&attempt), &records),
                    };
                    rig.answer(attempt, if fate == 16 { Answer::Unknown(error()) } else { answer });
                },
                // The connection is lost, and its requests may still arrive.
                17 => for (records, attempt) in wire.drain(..) {
                    delayed.push_back((number(&attempt), records));
                    rig.answer(attempt, Answer::Unknown(error()));
                },
                18 => if let Some((attempt, records)) = delayed.pop_front() {
                    leader.append(attempt, &records);
                },
                _ if turn % 2 == 0 => rig.expire_oldest(),
                // A restarted broker remembers one batch.
                _ => drop(leader.latest.drain(..leader.latest.len().saturating_sub(1))),
            }
        }
        for (attempt, records) in delayed {
            leader.append(attempt, &records);
        }

        prop_assert!(leader.log.is_sorted_by(|a, b| a < b), "{:?}", leader.log);
        let offsets: BTreeMap<i64, i64> = leader.log.iter().copied().zip(0..).collect();
        let outcomes = rig.outcomes();
        prop_assert_eq!(outcomes.len() as i64, rig.records);
        for (serial, outcome) in outcomes {
            match outcome {
                Ok(offset) => prop_assert_eq!(offsets.get(&serial), Some(&offset)),
                Err(error) => prop_assert!(error.is_in_doubt() || !offsets.contains_key(&serial)),
            }
        }
    }
}
