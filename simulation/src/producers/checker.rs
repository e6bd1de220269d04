//! Holds the logs against what producers were told: what is called written is there once and in
//! order, what is called failed is not, and a transaction is there whole or not at all.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Event, History, Id, Producer, Stored, Transaction};
use crate::verdict::{Breach, Verdict, Violation, broken, locate};

/// Finds the first broken promise.
pub fn check(history: &History) -> Result<(), Violation> {
    let mut claims = Claims::default();
    for (now, event) in &history.events {
        locate(claims.apply(event, *now), || format!("at {now:?} in {event:?}"))?;
    }
    match &history.inputs {
        Some(inputs) => check_copies(inputs, &history.logs),
        None => claims.check(history),
    }
}

/// What a producer has said of one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Unknown,
    /// Nobody awaits it, and no flush has returned since.
    Unawaited,
    /// With its partition and offset, unless only a flush has said so.
    Written(Option<(i32, i64)>),
    NotWritten,
}

#[derive(Clone, Copy, Debug)]
struct Sent {
    producer: Producer,
    transaction: Option<Transaction>,
    partition: Option<i32>,
    /// Its place among all records, in the order in which `send` returned.
    turn: usize,
    outcome: Outcome,
}

/// A record's partition, and what is stored there.
type Places = BTreeMap<Id, (i32, Stored)>;

#[derive(Default)]
struct Claims {
    records: BTreeMap<Id, Sent>,
    /// The transactions whose commit began, and whether it took effect if that is known.
    commits: BTreeMap<Transaction, Option<bool>>,
    /// For each transactional id, who took it over and when that was done.
    holders: BTreeMap<u32, Vec<(Producer, Duration)>>,
    fenced: BTreeSet<Producer>,
    /// Those that a fenced producer began to commit.
    of_zombies: BTreeSet<Transaction>,
}

impl Claims {
    fn tell(&mut self, id: Id, outcome: Outcome) -> Verdict {
        let Some(sent) = self.records.get_mut(&id) else {
            return broken(Breach::Invented, "no such record was sent");
        };
        sent.outcome = outcome;
        Ok(())
    }

    fn apply(&mut self, event: &Event, now: Duration) -> Verdict {
        match *event {
            Event::TookOver { producer, transactional_id, asked } => {
                // Of two that connected at the same time, either may have been the later.
                let holders = self.holders.entry(transactional_id).or_default();
                self.fenced.extend(holders.iter().filter(|it| it.1 < asked).map(|it| it.0));
                holders.push((producer, now));
            }
            Event::Sent { producer, id, transaction, partition } => {
                let (turn, outcome) = (self.records.len(), Outcome::Unknown);
                self.records.insert(id, Sent { producer, transaction, partition, turn, outcome });
            }
            Event::Written { id, partition, offset } => {
                self.tell(id, Outcome::Written(Some((partition, offset))))?;
            }
            Event::NotWritten { id } => self.tell(id, Outcome::NotWritten)?,
            Event::Unawaited { id } => self.tell(id, Outcome::Unawaited)?,
            Event::Flushed { producer, ok } => {
                let own = self.records.values_mut().filter(|sent| sent.producer == producer);
                for sent in own.filter(|sent| sent.outcome == Outcome::Unawaited) {
                    sent.outcome = if ok { Outcome::Written(None) } else { Outcome::Unknown };
                }
            }
            Event::Committing { producer, transaction } => {
                self.commits.insert(transaction, None);
                self.of_zombies.extend(self.fenced.contains(&producer).then_some(transaction));
            }
            Event::Ended { transaction, committed } => {
                self.commits.insert(transaction, Some(committed));
            }
            Event::Failed { foreseen: false, .. } => {
                return broken(Breach::UnforeseenError, "no fault explains it");
            }
            Event::Buffered { bytes, bound, .. } if bytes > bound => {
                return broken(Breach::Memory, "it is above the bound");
            }
            Event::Leftover { count: 1.., .. } => return broken(Breach::Leak, "it is not zero"),
            Event::Overdue(_) => return broken(Breach::Stalled, "it is overdue"),
            Event::Failed { .. } | Event::Buffered { .. } => {}
            Event::Leftover { .. } | Event::Note(_) => {}
        }
        Ok(())
    }

    fn check(&self, History { logs, takes_late_batches, .. }: &History) -> Verdict {
        let places = places(logs, |_| true)?;
        if let Some(id) = places.keys().find(|id| !self.records.contains_key(id)) {
            return broken(Breach::Invented, format!("no `send` took record {id}"));
        }
        for (id, sent) in &self.records {
            let verdict = check_record(sent, places.get(id));
            locate(verdict, || format!("for record {id}: {sent:?} and {:?}", places.get(id)))?;
        }
        self.check_transactions(&places, *takes_late_batches)?;
        logs.iter().try_for_each(|log| self.check_order(log))
    }

    fn check_transactions(&self, places: &Places, takes_late_batches: bool) -> Verdict {
        // For each, the number of records that are visible and of those that are not.
        let mut counts = BTreeMap::<Transaction, [usize; 2]>::new();
        for (id, sent) in &self.records {
            let Some(transaction) = sent.transaction else { continue };
            let may_be_late = takes_late_batches
                && !matches!(sent.outcome, Outcome::Written(Some(_)))
                && self.commits.get(&transaction) != Some(&Some(true));
            if may_be_late {
                continue;
            }
            let is_visible = places.get(id).is_some_and(|(_, stored)| stored.visible);
            counts.entry(transaction).or_default()[usize::from(!is_visible)] += 1;
        }
        for (transaction, [visible, hidden]) in counts {
            let (breach, what) = match self.commits.get(&transaction) {
                Some(Some(true)) if hidden > 0 => (Breach::Lost, "is committed"),
                _ if visible == 0 => continue,
                None | Some(Some(false)) => (Breach::Aborted, "is not committed"),
                _ if hidden > 0 => (Breach::Lost, "is in doubt"),
                _ if self.of_zombies.contains(&transaction) => (Breach::TwoOwners, "is a zombie's"),
                _ => continue,
            };
            let all = visible + hidden;
            return broken(
                breach,
                format!("transaction {transaction} {what}, and {visible} of {all} show"),
            );
        }
        Ok(())
    }

    /// A record in doubt has no place in the order, since its request may arrive at any time.
    fn check_order(&self, log: &[Stored]) -> Verdict {
        let mut last = BTreeMap::new();
        for stored in log.iter().filter(|stored| stored.visible) {
            let Sent { producer, transaction, turn, outcome, .. } = self.records[&stored.id];
            if (transaction.is_some() || matches!(outcome, Outcome::Written(_)))
                && last.insert(producer, turn).is_some_and(|earlier| earlier > turn)
            {
                return broken(Breach::OutOfOrder, format!("{stored:?} was overtaken"));
            }
        }
        Ok(())
    }
}

fn check_record(sent: &Sent, place: Option<&(i32, Stored)>) -> Verdict {
    match (sent.outcome, place) {
        (_, Some((found, _))) if sent.partition.is_some_and(|named| named != *found) => {
            broken(Breach::Invented, "it is in another partition")
        }
        (Outcome::Written(_), None) => broken(Breach::Lost, "it is in no log"),
        (Outcome::Written(Some(said)), Some((partition, it)))
            if said != (*partition, it.offset) =>
        {
            broken(Breach::Lost, "it is not where it was said to be")
        }
        (Outcome::NotWritten, Some((_, stored))) if stored.visible => {
            broken(Breach::Invented, "it was said not to be written")
        }
        _ => Ok(()),
    }
}

/// Finds each record that `counts`, of which there must be no two.
fn places(logs: &[Vec<Stored>], counts: impl Fn(&Stored) -> bool) -> Result<Places, Violation> {
    let mut places = Places::new();
    for (partition, log) in (0..).zip(logs) {
        for stored in log.iter().filter(|stored| counts(stored)) {
            if let Some(first) = places.insert(stored.id, (partition, *stored)) {
                return broken(Breach::Duplicated, format!("{stored:?} is also {first:?}"));
            }
        }
    }
    Ok(places)
}

/// Pipelines must give each input once, and those of one partition in their order.
fn check_copies(inputs: &[Vec<Id>], logs: &[Vec<Stored>]) -> Verdict {
    let mut places = places(logs, |stored| stored.visible)?;
    for input in inputs {
        let mut last = BTreeMap::new();
        for id in input {
            let Some((partition, stored)) = places.remove(id) else {
                return broken(Breach::Lost, format!("input {id} has no output"));
            };
            if last.insert(partition, stored.offset).is_some_and(|later| later > stored.offset) {
                return broken(Breach::OutOfOrder, format!("{stored:?} has overtaken another"));
            }
        }
    }
    match places.pop_first() {
        Some((_, place)) => broken(Breach::Invented, format!("{place:?} has no input")),
        None => Ok(()),
    }
}
