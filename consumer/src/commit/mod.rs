//! Committing offsets: what to commit and when, the commits that wait, and sending them.

mod auto;
mod builder;
mod callers;
mod finished;
mod pending;
mod release;
mod sender;
mod task;

pub(crate) use self::{
    auto::AutoCommit,
    builder::{Commit, CommitBuilder, check_given},
    finished::{Base, Finished},
    pending::{Issuer, PendingCommits},
    release::{Releases, Uncommitted},
    sender::{CommitSender, GroupRefusal},
    task::run,
};

/// The offsets past a commit that its metadata lists as finished, in ascending order.
///
/// It serves `ottla-cli`, which pins this crate's exact version, and is outside the stable API.
#[doc(hidden)]
pub fn finished_offsets(partition: i32, offset: i64, metadata: &str) -> Vec<std::ops::Range<i64>> {
    Finished::decode(metadata, Base { partition, offset }).map_or_else(Vec::new, |it| it.ranges)
}
