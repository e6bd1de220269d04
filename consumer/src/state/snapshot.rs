//! What the application may read of the state.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::State;
use crate::{
    BrokerState, BrokerStats, Fault, GroupMetadata, GroupProtocol, GroupState, Health, Problem,
    Stats,
    error::{Error, Failure, Source},
};

impl State {
    pub(super) fn stats(&mut self, bytes_received: u64, bytes_sent: u64, now: Instant) -> Stats {
        self.table.acks().settle(&mut self.faults, now);
        let (rebalances, unacked) = (self.member.rebalances(), self.table.acks().used());
        Stats {
            group_state: self.group_state(),
            partitions: self.table.stats(now),
            rebalances: rebalances.count,
            rebalance_time: rebalances.total_time,
            last_rebalance_time: rebalances.last_time,
            records: self.delivery.records(),
            commits: self.commits.answered(),
            bytes_received,
            bytes_sent,
            faults: self.faults.raised(),
            errors: self.faults.reported(),
            offset_resets: self.table.offset_resets(),
            prefetched_bytes: self.table.prefetched_bytes(),
            unacked_records: unacked.records,
            unacked_bytes: unacked.bytes,
            active_faults: self.active_faults(now).collect(),
            since_poll: self.delivery.since_poll(now),
            since_fetch: self.fetchers.last_answer().map(|at| now - at),
            since_heartbeat: self.member.last_heartbeat().map(|at| now - at),
            brokers: self.broker_stats(),
        }
    }

    fn active_faults(&self, now: Instant) -> impl Iterator<Item = Fault> {
        self.faults.standing().map(move |(_, failure, since)| Fault {
            error: failure.error().clone(),
            age: now - since,
            is_retriable: matches!(failure, Failure::Retriable(_)),
        })
    }

    fn broker_stats(&self) -> BTreeMap<i32, BrokerStats> {
        let brokers = self.metadata.brokers().iter().map(|(node, broker)| {
            let figures = self.fetchers.figures(*node);
            let state = match figures.answered_at {
                _ if self.faults.latest(&Source::Broker(*node)).is_some() => BrokerState::Down,
                _ if !self.flow.fetches_from(*node) => BrokerState::Unused,
                None => BrokerState::Connecting,
                Some(_) => BrokerState::Up,
            };
            let (round_trip, throttle_time) = (figures.round_trip, figures.throttle_time);
            (
                node.0,
                BrokerStats {
                    address: broker.address.to_string(),
                    state,
                    round_trip,
                    throttle_time,
                },
            )
        });
        brokers.collect()
    }

    pub(super) fn health(&mut self, now: Instant) -> Health {
        if let Err(error) = self.faults.check_fatal().and_then(|()| self.check_open()) {
            return Health::new(vec![Problem::Stopped(error)]);
        }
        self.table.acks().settle(&mut self.faults, now);
        let is_too_long = |time: &Duration| *time >= self.settings.max_poll_interval;
        let mut faults: Vec<_> = self.active_faults(now).collect();
        faults.retain(|fault| !fault.is_retriable || fault.age >= self.faults.interval());

        let stalls = faults.iter().filter(|fault| matches!(fault.error, Error::Stalled { .. }));
        let since_ack = self.table.acks().last_finished().map_or(Duration::MAX, |at| now - at);
        let no_progress = stalls.map(|fault| fault.age.min(since_ack)).max().filter(is_too_long);
        let not_polled = self.delivery.since_poll(now).filter(is_too_long);
        let is_assigned = self.subscription.is_manual()
            || (self.subscription.needs_group()
                && self.member.is_in_group()
                && self.member.rebalances().count > 0);
        let problems = [
            not_polled.map(Problem::NotPolled),
            no_progress.map(Problem::NoProgress),
            (!is_assigned).then_some(Problem::NoAssignment),
        ];
        Health::new(
            problems.into_iter().flatten().chain(faults.into_iter().map(Problem::Fault)).collect(),
        )
    }

    /// Whether the assignment is complete, and each partition of it has been read to its end. If
    /// not, when to ask again even though nothing has changed.
    pub(crate) fn check_read_to_end(&mut self, now: Instant) -> Result<(), Option<Instant>> {
        if !self.delivery.all_have_ended(&self.table) {
            return Err(None);
        }
        if self.subscription.is_manual() {
            return Ok(());
        }
        let has_unnamed_topics = self.settings.group_protocol == GroupProtocol::Consumer
            && self.member.has_hidden_topics();
        if self.group_state() != GroupState::Stable || has_unnamed_topics {
            return Err(None);
        }
        // A newcomer is given nothing at first if its partitions are still held by others, and one
        // that has died holds them for a whole session.
        let settled = self.member.last_rebalance_ended().filter(|_| self.table.is_empty());
        let certain = settled.map(|at| at + self.settings.session_timeout);
        certain.filter(|at| now < *at).map_or(Ok(()), |at| Err(Some(at)))
    }

    fn group_state(&self) -> GroupState {
        match self.member.is_in_group() {
            _ if self.closed || self.faults.fatal().is_some() => GroupState::Stopped,
            _ if self.member.is_leaving() => GroupState::Leaving,
            false if self.subscription.needs_group() => GroupState::AwaitingPoll,
            false => GroupState::Unsubscribed,
            true if self.member.is_rebalancing() => GroupState::Rebalancing,
            true if !self.offer.is_taken_up(&self.table) => GroupState::Rebalancing,
            true => GroupState::Stable,
        }
    }

    pub(crate) fn group_metadata(&self) -> Option<GroupMetadata> {
        let group_id = self.settings.group_id.clone()?;
        if self.subscription.is_manual() {
            return Some(GroupMetadata::new(group_id, "", -1, None));
        }
        let (identity, instance_id) = (self.member.identity()?, &self.settings.group_instance_id);
        Some(GroupMetadata::new(
            group_id,
            &*identity.member_id,
            identity.generation,
            instance_id.clone(),
        ))
    }
}
