//! Shares the records that are wanted out among the brokers.
//!
//! Each fetch in flight could bring all that it asks for, so together they ask for no more than is
//! wanted. With fewer records wanted than there are brokers, the brokers are asked in turn.

use std::{collections::BTreeMap, time::Duration};

use ottla_client::metadata::NodeId;
use tokio::time::Instant;

/// How long a fetch may wait when others need what it has reserved, or an ack needs its answer.
pub(super) const BRIEF_WAIT: Duration = Duration::from_millis(10);

/// How long a broker that had nothing is left alone, while brokers are asked in turn.
const REST: Duration = Duration::from_millis(100);

/// A fetch that is this late gives up its reservation, so that a silent broker stalls no other.
const OVERDUE: Duration = Duration::from_secs(2);

/// How many more records may be asked for, and among how many brokers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Room {
    /// It includes what fetches in flight have reserved.
    pub(super) records: usize,
    pub(super) brokers: usize,
}

/// What one fetch may ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Turn {
    pub(super) records: usize,
    pub(super) wait: Duration,
}

#[derive(Debug, Default)]
struct Broker {
    is_waiting: bool,
    last_turn: u64,
    /// What its fetch in flight asks for, and when that is overdue.
    reserved: Option<(usize, Instant)>,
    last_acquired: usize,
    /// If its last fetch brings nothing, the next comes no earlier than this.
    rests_until: Option<Instant>,
}

#[derive(Debug, Default)]
pub(super) struct Turns {
    brokers: BTreeMap<NodeId, Broker>,
    turns: u64,
    wake: bool,
}

impl Turns {
    /// Gives a broker its turn, or else says when to ask again if nothing else changes.
    pub(super) fn ask(
        &mut self,
        node: NodeId,
        room: Room,
        max_wait: Duration,
        now: Instant,
    ) -> Result<Turn, Option<Instant>> {
        let own = self.brokers.entry(node).or_default();
        own.is_waiting = true;
        if let Some(until) = own.rests_until.filter(|until| now < *until) {
            return Err(Some(until));
        }
        let (last_turn, last_acquired) = (own.last_turn, own.last_acquired);
        let reservations =
            self.brokers.values().filter_map(|it| it.reserved).filter(|(_, until)| now < *until);
        let free = room.records.saturating_sub(reservations.clone().map(|it| it.0).sum());
        let ahead = self.brokers.iter().filter(|&(&other, it)| {
            let is_rested = it.rests_until.is_none_or(|until| now >= until);
            it.is_waiting && is_rested && (it.last_turn, other) < (last_turn, node)
        });
        let ahead = ahead.count();
        if free <= ahead {
            return Err(reservations.map(|(_, until)| until).min());
        }

        // A broker that had nothing reserves a single record, and only that may be held for long.
        let (mut records, mut wait) = (free - ahead, max_wait);
        let is_scarce = room.records < room.brokers;
        if room.brokers > 1 {
            records = records.min(2 * last_acquired).max(1);
            if is_scarce || records > 1 {
                wait = wait.min(BRIEF_WAIT);
            }
        }
        self.turns += 1;
        self.wake |= room.brokers > 1;
        let own = Broker {
            is_waiting: false,
            last_turn: self.turns,
            reserved: Some((records, now + wait + OVERDUE)),
            last_acquired,
            rests_until: Some(now + if is_scarce { REST } else { wait.min(BRIEF_WAIT) }),
        };
        self.brokers.insert(node, own);
        Ok(Turn { records, wait })
    }

    /// The broker cannot fetch for now, so no other should wait for it.
    pub(super) fn pass(&mut self, node: NodeId) {
        if let Some(broker) = self.brokers.get_mut(&node) {
            self.wake |= std::mem::take(&mut broker.is_waiting);
        }
    }

    /// The broker's request is over, whether it has succeeded or not.
    pub(super) fn end(&mut self, node: NodeId, acquired: usize) {
        let Some(broker) = self.brokers.get_mut(&node) else { return };
        if broker.reserved.take().is_some() {
            (broker.last_acquired, self.wake) = (acquired, true);
            broker.rests_until.take_if(|_| acquired > 0);
        }
    }

    /// Whether a fetch in flight may still bring records.
    pub(super) fn any_reserved(&self) -> bool {
        self.brokers.values().any(|broker| broker.reserved.is_some())
    }

    /// Whether the other brokers should ask again.
    pub(super) fn take_wake(&mut self) -> bool {
        std::mem::take(&mut self.wake)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WAIT: Duration = Duration::from_millis(500);

    fn ask(turns: &mut Turns, node: i32, records: usize, now: Instant) -> Option<Turn> {
        turns.ask(NodeId(node), Room { records, brokers: 3 }, WAIT, now).ok()
    }

    #[test]
    fn one_wanted_record_is_asked_of_one_broker_at_a_time_and_of_each_in_turn() {
        let (mut turns, now) = (Turns::default(), Instant::now());
        for expected in [1, 2, 3, 1, 2, 3] {
            let granted = (1..=3).filter(|&node| ask(&mut turns, node, 1, now).is_some());
            assert_eq!(Vec::from_iter(granted), [expected]);
            turns.end(NodeId(expected), 1);
        }
    }

    #[test]
    fn idle_brokers_reserve_one_record_each_and_leave_the_rest_to_a_busy_one() {
        let (mut turns, now) = (Turns::default(), Instant::now());
        for idle in [1, 2] {
            assert_eq!(ask(&mut turns, idle, 10, now), Some(Turn { records: 1, wait: WAIT }));
        }
        for expected in [1, 2, 4, 8, 8] {
            assert_eq!(ask(&mut turns, 3, 10, now).unwrap().records, expected);
            turns.end(NodeId(3), expected);
        }
    }

    #[test]
    fn a_broker_that_had_nothing_rests_and_a_silent_one_loses_its_reservation() {
        let (mut turns, now) = (Turns::default(), Instant::now());
        ask(&mut turns, 1, 1, now).unwrap();
        turns.end(NodeId(1), 0);
        assert_eq!(ask(&mut turns, 1, 1, now), None);
        ask(&mut turns, 2, 1, now).unwrap();
        assert_eq!(ask(&mut turns, 1, 1, now + REST), None);
        assert!(ask(&mut turns, 1, 1, now + BRIEF_WAIT + OVERDUE).is_some());
    }
}
