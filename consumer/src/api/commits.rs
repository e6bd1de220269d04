//! Issuing the application's commits, and waiting for their outcomes.

use std::collections::BTreeMap;

use ottla_assignor::Partitions;
use ottla_protocol::TopicPartition;
use tokio::time::{Instant, timeout};

use crate::{
    CommitOffset, ConsumerHandle,
    commit::{Commit, Issuer, check_given},
    error::Error,
    state::State,
};

/// What to commit. `None` stands for the whole assignment.
pub(super) enum Selection {
    /// What is done in these partitions.
    Done(Option<Partitions>),
    /// The same, once every untracked record that they have handed out is declared done.
    Finish(Option<Partitions>),
    /// Offsets of the application's own choosing.
    Given(BTreeMap<TopicPartition, CommitOffset>),
}

/// A commit is built and queued under one lock, which is what puts commits in order.
impl ConsumerHandle {
    pub(super) async fn commit_and_wait(&self, selection: Selection) -> Result<(), Error> {
        let shared = self.shared();
        let mut ticket = {
            let (mut state, now) = (shared.lock(), Instant::now());
            let commits = self.build(selection, &mut state, now)?;
            let ticket = state.commits.add_caller(commits.len());
            state.submit(commits, Issuer::Caller(ticket.id), now);
            ticket
        };
        let outcome = match timeout(shared.settings.api_timeout, &mut ticket.outcome).await {
            Ok(outcome) => outcome,
            Err(_) => {
                {
                    let state = &mut *shared.lock();
                    state.commits.give_up(ticket.id, &state.faults);
                }
                ticket.outcome.await
            }
        };
        match outcome.map_err(|_| Error::Closed)? {
            failures if failures.is_empty() => Ok(()),
            failures => Err(Error::Commit { group: shared.settings.group(), failures }),
        }
    }

    pub(super) fn issue_commit(&self, selection: Selection) -> Result<(), Error> {
        let (mut state, now) = (self.shared().lock(), Instant::now());
        let commits = self.build(selection, &mut state, now)?;
        state.submit(commits, Issuer::Unattended, now);
        Ok(())
    }

    fn build(
        &self,
        selection: Selection,
        state: &mut State,
        now: Instant,
    ) -> Result<Vec<(TopicPartition, Commit)>, Error> {
        let settings = &self.shared().settings;
        state.check_open()?;
        state.faults.check_fatal()?;
        if settings.group_id.is_none() {
            return Err(Error::usage("committing needs a `group.id`"));
        }
        let (names, declares_done) = match selection {
            Selection::Done(names) => (names, false),
            Selection::Finish(names) => (names, true),
            Selection::Given(offsets) => {
                if state.is_assigned_by_group() {
                    state.table.check_assigned(offsets.keys())?;
                }
                return check_given(offsets, &mut state.table, &mut state.faults, settings);
            }
        };
        state.table.check_assigned(names.iter().flatten())?;
        let names = names.unwrap_or_else(|| state.table.assignment());
        state.table.acks().settle(&mut state.faults, now);
        if declares_done {
            state.table.mark_done(&names);
        }
        Ok(state.commit_builder().progress(&names))
    }
}
