//! Everything that is done to a run's members, logs, brokers and network.

mod requests;
mod world;

use fastrand::Rng;
use ottla_simulation::consumers::Reset;
use ottla_testkit::Release;

pub(crate) use self::world::World;
use crate::{consumers::plan::Plan, dice::Dice};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Join,
    Leave,
    Crash,
    Rejoin,
    Resubscribe,
    ReplaceListener,
    /// A member leaves the group, and reads a partition beside it.
    AssignByHand,
    Seek,
    Pause,
    CommitFromAfar,
    Rebalance,
    AddPartition,
    /// A topic is deleted, and created again at once or a little later.
    Recreate,
    Compact,
    Hollow,
    Trim,
    MoveLeader,
    EvictFetchSessions,
    SlowFetch,
    // The rest are for rough runs only.
    Truncate,
    Freeze,
    /// The whole process stands still, and its timers all fire late.
    Suspend,
    Evict,
    /// A member hears nothing from its coordinator for sessions on end, but can still fetch.
    Estrange,
    UnsettleCommit,
    Deny,
    MoveCoordinator,
    RemoveLeader,
    StopBroker,
    Readdress,
    Cut,
    Refuse,
    Silence,
    /// A member is cut off from every broker, and then told to shut down.
    Strand,
    Tamper,
    Reject,
    Corrupt,
}

use Fault::*;

#[rustfmt::skip]
const GENTLE: &[Fault] = &[
    Join, Join, Leave, Leave, Crash, Rejoin, Resubscribe, ReplaceListener, Seek, Pause,
    CommitFromAfar, Rebalance, AddPartition, Compact, Hollow, Trim, MoveLeader, EvictFetchSessions,
    SlowFetch, AssignByHand, Recreate,
];

#[rustfmt::skip]
const ROUGH: &[Fault] = &[
    Truncate, Truncate, Freeze, Suspend, Evict, Deny, MoveCoordinator, RemoveLeader, StopBroker,
    Readdress, Cut, Refuse, Silence, Silence, Tamper, Tamper, Tamper, Reject, Reject, Corrupt,
    Estrange, UnsettleCommit, Strand,
];

/// The faults of one run. Leaving most out lets the rest come often enough to meet each other.
pub(crate) fn repertoire(plan: &Plan, rng: &mut Rng) -> Vec<Fault> {
    let all = GENTLE.iter().chain(if plan.rough { ROUGH } else { &[] });
    let share = rng.pick(&[1, 2, 3, 6]);
    let possible = |fault: &Fault| match fault {
        // An offset that is out of range makes `latest` skip, by design.
        Trim | Truncate if plan.reset == Reset::Latest => false,
        // Before leader epochs could be trusted, no client could tell that a log was truncated.
        Truncate => plan.release > Release::V2_1,
        // Nor that it read from a new topic, before fetches named their topics by id.
        Recreate => plan.release > Release::V2_8,
        _ => true,
    };
    all.copied().filter(possible).filter(|_| rng.one_in(share)).chain([Join]).collect()
}
