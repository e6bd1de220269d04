//! What a seed decides about one application.

use fastrand::Rng;
use ottla_simulation::consumers::Order;
use ottla_testkit::Release;

use crate::{consumers::plan::Plan, dice::Dice};

/// A way to take records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intake {
    Poll,
    Recv,
    Tracked,
    Stream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Commits {
    Auto,
    /// `commit` and `commit_nowait`.
    Manual,
    /// `commit_offsets` after each poll, beside those.
    Offsets,
}

/// Who has the poll loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    OwnLoop,
    Processor(Order),
    BatchProcessor,
    PartitionTasks,
}

/// How one application behaves. Its vices end when the run turns calm.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Habits {
    pub(crate) form: Form,
    pub(crate) by_pattern: bool,
    pub(crate) intakes: &'static [Intake],
    pub(crate) only_acks: bool,
    pub(crate) commits: Commits,
    /// Whether the next owner can be told of records that were finished out of order.
    pub(crate) hands_over_gaps: bool,
    pub(crate) cancels: bool,
    pub(crate) drops_acks: bool,
    pub(crate) callbacks_fail: bool,
    /// One call of a handler in this many fails. One in one is an outage.
    pub(crate) handlers_fail: Option<u32>,
    /// Makes the seek that `Error::BadBatch` advises.
    pub(crate) skips_bad_batches: bool,
    pub(crate) prefetch_bytes: usize,
    pub(crate) unacked_records: usize,
    pub(crate) unacked_bytes: usize,
    /// The longest times that a record and a callback take, in milliseconds.
    pub(crate) work: u64,
    pub(crate) callback: u64,
}

impl Habits {
    pub(crate) fn new(plan: &Plan, rng: &mut Rng) -> Self {
        use Intake::{Poll, Recv, Stream, Tracked};
        let orders = [Order::ByKey, Order::ByKey, Order::ByPartition, Order::Unordered];
        let forms =
            [Form::Processor(rng.pick(&orders)), Form::BatchProcessor, Form::PartitionTasks];
        let form = if rng.u32(..5) < 2 { rng.pick(&forms) } else { Form::OwnLoop };
        let own_loop = form == Form::OwnLoop;
        let intakes = rng.pick::<&[Intake]>(&[
            &[Poll],
            &[Recv],
            &[Tracked],
            &[Stream],
            &[Tracked, Stream],
            &[Poll, Recv, Tracked, Stream],
        ]);
        let intakes = if own_loop { intakes } else { &[] };
        let commits = match own_loop && rng.one_in(3) {
            false => Commits::Auto,
            true if intakes == [Poll] && !plan.ack_metadata => Commits::Offsets,
            true => Commits::Manual,
        };
        let only_acks = intakes.iter().all(|intake| matches!(intake, Tracked | Stream));
        Self {
            form,
            by_pattern: rng.one_in(8),
            intakes,
            only_acks,
            commits,
            hands_over_gaps: only_acks && plan.ack_metadata && plan.release >= Release::V2_8,
            cancels: rng.bool(),
            drops_acks: own_loop && rng.one_in(4),
            callbacks_fail: rng.one_in(4),
            handlers_fail: rng
                .pick(&[None, None, None, Some(10), Some(2), Some(1)])
                .filter(|_| !own_loop),
            skips_bad_batches: rng.bool(),
            prefetch_bytes: rng.pick(&[1, 600, 4000, 1 << 20]),
            unacked_records: rng.pick(&[1, 4, 12, 10_000]),
            unacked_bytes: rng.pick(&[1, 2000, 1 << 20, 1 << 20]),
            work: rng.pick(&[0, 40, 250, 1500]),
            callback: rng.pick(&[0, 0, 150, if plan.rough { 3000 } else { 300 }]),
        }
    }
}
