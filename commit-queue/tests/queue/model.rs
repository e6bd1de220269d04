use std::{collections::BTreeMap, ops::Range};

use fastrand::Rng;
use ottla_commit_queue::{ErrorKind, UnorderedOffsetCommitQueue};

/// The queue's contract, written the obvious way.
#[derive(Default)]
struct Model {
    /// Offsets that no pop has covered, and whether each is acked.
    offsets: BTreeMap<i64, bool>,
    next: i64,
    last_popped: Option<i64>,
}

impl Model {
    fn wait(&mut self, offsets: Range<i64>) -> Result<(), ErrorKind> {
        for offset in offsets {
            if offset < 0 {
                return Err(ErrorKind::InvalidOffset);
            }
            if offset < self.next {
                return Err(ErrorKind::NotRising);
            }
            self.offsets.insert(offset, false);
            self.next = offset + 1;
        }
        Ok(())
    }

    fn ack(&mut self, offset: i64) -> Result<(), ErrorKind> {
        let acked = self.offsets.get_mut(&offset).filter(|acked| !**acked);
        *acked.ok_or(ErrorKind::NotWaiting)? = true;
        Ok(())
    }

    fn pop(&mut self) -> Option<i64> {
        let mut popped = None;
        while let Some(first) = self.offsets.first_entry().filter(|first| *first.get()) {
            popped = Some(first.remove_entry().0 + 1);
        }
        self.last_popped = popped.or(self.last_popped);
        popped
    }

    fn unacked(&self) -> Vec<i64> {
        self.offsets.iter().filter(|(_, acked)| !**acked).map(|(offset, _)| *offset).collect()
    }

    fn acked_ranges(&self) -> Vec<Range<i64>> {
        let all: Vec<_> = self.offsets.iter().collect();
        let runs = all.split(|(_, acked)| !**acked).skip(1);
        runs.filter_map(|run| Some(*run.first()?.0..*run.last()?.0 + 1)).collect()
    }
}

#[test]
fn queue_agrees_with_a_naive_model() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let (mut queue, mut model) = (UnorderedOffsetCommitQueue::default(), Model::default());
        let gaps = &[0, 0, 0, 1, -1, 3, -70, 64, 200, 1 << 40][..rng.usize(1..=10)];
        for _ in 0..100 {
            let start = model.next + rng.choice(gaps).unwrap();
            match rng.u8(..13) {
                0..3 => {
                    let result = queue.wait_offset(start).map_err(|error| error.kind());
                    assert_eq!(result, model.wait(start..start + 1), "seed {seed}");
                }
                3 => {
                    let range = start..start + rng.i64(-1..150);
                    let result = queue.wait_range(range.clone()).map_err(|error| error.kind());
                    assert_eq!(result, model.wait(range), "seed {seed}");
                }
                4..6 => assert_eq!(queue.pop_offset_to_commit(), model.pop(), "seed {seed}"),
                6..8 => {
                    let near = rng.choice(model.offsets.keys()).unwrap_or(&start);
                    let offset = near + rng.choice([-64, -1, 0, 0, 1, 64]).unwrap();
                    let result = queue.ack_offset(offset).map_err(|error| error.kind());
                    assert_eq!(result, model.ack(offset), "seed {seed}");
                }
                8 => {
                    let near = rng.choice(model.offsets.keys()).unwrap_or(&start);
                    let range = near - rng.i64(0..70)..near + rng.i64(-1..150);
                    let waiting = range.clone().filter(|offset| model.ack(*offset).is_ok());
                    assert_eq!(queue.ack_range(range), waiting.count(), "seed {seed}");
                }
                _ => {
                    let unacked = model.unacked();
                    let skip = if rng.bool() { 0 } else { rng.usize(..=unacked.len()) };
                    for offset in unacked.into_iter().skip(skip).take(rng.usize(..80)) {
                        queue.ack_offset(offset).unwrap();
                        model.ack(offset).unwrap();
                    }
                }
            }
            let unacked = model.unacked();
            assert_eq!(queue.len(), model.offsets.len(), "seed {seed}");
            assert_eq!(queue.is_empty(), model.offsets.is_empty(), "seed {seed}");
            assert_eq!(queue.unacked_count(), unacked.len(), "seed {seed}");
            assert_eq!(queue.first_unacked(), unacked.first().copied(), "seed {seed}");
            assert_eq!(queue.last_popped_offset(), model.last_popped, "seed {seed}");
            let ranges: Vec<_> = queue.acked_ranges().take(model.offsets.len() + 1).collect();
            assert_eq!(ranges, model.acked_ranges(), "seed {seed}");
        }
    }
}
