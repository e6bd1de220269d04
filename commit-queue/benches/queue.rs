//! The queue beside the usual design, a deque of received offsets and a heap of acked ones.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    hint::black_box,
};

use criterion::{Criterion, Throughput};
use ottla_commit_queue::UnorderedOffsetCommitQueue;

const OUTSTANDING: usize = 100_000;
/// One pop for each poll's worth of acks.
const ACKS_PER_POP: usize = 500;

fn ottla(received: &[i64], acks: &[i64]) -> Option<i64> {
    let mut queue = UnorderedOffsetCommitQueue::default();
    for &offset in received {
        queue.wait_offset(offset).unwrap();
    }
    for acks in acks.chunks(ACKS_PER_POP) {
        for &offset in acks {
            queue.ack_offset(offset).unwrap();
        }
        black_box(queue.pop_offset_to_commit());
    }
    queue.last_popped_offset()
}

fn deque_and_heap(received: &[i64], acks: &[i64]) -> Option<i64> {
    let (mut waiting, mut acked, mut commit) = (VecDeque::new(), BinaryHeap::new(), None);
    for &offset in received {
        waiting.push_back(offset);
    }
    for acks in acks.chunks(ACKS_PER_POP) {
        for &offset in acks {
            acked.push(Reverse(offset));
        }
        while let Some(&offset) = waiting.front().filter(|&&o| acked.peek() == Some(&Reverse(o))) {
            waiting.pop_front();
            acked.pop();
            commit = Some(offset + 1);
        }
        black_box(commit);
    }
    commit
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for (name, step) in [("consecutive", 1), ("every_third_offset", 3)] {
        let received: Vec<i64> = (0..).step_by(step).take(OUTSTANDING).collect();
        let mut acks = received.clone();
        fastrand::Rng::with_seed(1).shuffle(&mut acks);
        assert_eq!(ottla(&received, &acks), deque_and_heap(&received, &acks));

        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Elements(OUTSTANDING as u64));
        group.bench_function("ottla", |b| b.iter(|| ottla(black_box(&received), &acks)));
        group.bench_function("deque_and_heap", |b| {
            b.iter(|| deque_and_heap(black_box(&received), &acks));
        });
    }
    criterion.final_summary();
}
