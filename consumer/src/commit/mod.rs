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
