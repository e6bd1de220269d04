//! Holds what the brokers recorded against what the applications did and were told:
//!
//! - A record is delivered only to a member that acquired it, and once for each acquisition.
//! - Every record ends accepted or rejected, and only because an application said so.
//! - A confirmed accept or reject has taken effect, and the record is not acquired again.
//! - An accept or reject that did not take effect is reported.
//! - While no fault takes locks away, no lock runs out and every ack takes effect. So a job runs
//!   once, however long it takes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Ack, Acquisition, Ending, Event, History, Id, Job, Member, Place};
use crate::verdict::{Breach, Verdict, Violation, broken, locate};

/// Finds the first broken promise.
pub fn check(history: &History) -> Result<(), Violation> {
    let mut checker = Checker {
        history,
        jobs: BTreeMap::new(),
        by_place: BTreeMap::new(),
        reported: BTreeSet::new(),
        flushing: BTreeMap::new(),
        safe_from: Duration::MAX,
    };
    for (now, event) in &history.events {
        locate(checker.apply(event, *now), || format!("at {now:?} in {event:?}"))?;
    }
    for (partition, log) in history.logs.iter().enumerate() {
        let offsets: BTreeSet<_> = log.records.keys().chain(log.acquisitions.keys()).collect();
        for &offset in offsets {
            let place = Place { partition, offset };
            let verdict = checker.check_end(place).and_then(|()| checker.check_locks(place));
            locate(verdict, || format!("for {place:?} with {:?}", history.acquisitions(place)))?;
        }
    }
    Ok(())
}

#[derive(Clone, Copy, Debug)]
struct Delivery {
    member: Member,
    place: Place,
    delivery_count: u16,
    at: Duration,
    ack: Option<Ack>,
}

impl Delivery {
    /// A new leader may repeat a delivery count, so more than one acquisition can fit.
    fn may_be_of(&self, acquisition: &Acquisition) -> bool {
        (acquisition.member, acquisition.delivery_count) == (self.member, self.delivery_count)
            && acquisition.at <= self.at
    }

    /// Its ack, if that is one after which the record is not delivered again.
    fn final_ack(&self) -> Option<Ack> {
        self.ack.filter(|ack| *ack != Ack::Release)
    }
}

struct Checker<'a> {
    history: &'a History,
    jobs: BTreeMap<Job, Delivery>,
    by_place: BTreeMap<Place, Vec<Job>>,
    /// The records for which a member was told that an ack failed.
    reported: BTreeSet<(Member, Place)>,
    /// Each member's jobs, as they were when it last began to flush.
    flushing: BTreeMap<Member, Vec<Delivery>>,
    safe_from: Duration,
}

impl Checker<'_> {
    fn record(&self, place: Place) -> Option<Id> {
        self.history.logs.get(place.partition)?.records.get(&place.offset).copied()
    }

    fn deliveries(&self, place: Place) -> impl Iterator<Item = &Delivery> {
        self.by_place.get(&place).into_iter().flatten().map(|job| &self.jobs[job])
    }

    fn job(&mut self, job: Job) -> Result<&mut Delivery, Violation> {
        self.jobs.get_mut(&job).map_or_else(|| broken(Breach::Invented, "no such job"), Ok)
    }

    fn apply(&mut self, event: &Event, now: Duration) -> Verdict {
        match *event {
            Event::Delivered { member, job, place, id, delivery_count } => {
                let delivery = Delivery { member, place, delivery_count, at: now, ack: None };
                self.check_delivery(&delivery, id)?;
                self.jobs.insert(job, delivery);
                self.by_place.entry(place).or_default().push(job);
            }
            Event::Acked { job, ack } => self.job(job)?.ack = Some(ack),
            Event::Confirmed { job } => {
                let delivery = *self.job(job)?;
                self.check_confirmation(&delivery, now)?;
            }
            Event::AckFailed { member, place } => _ = self.reported.insert((member, place)),
            Event::Flushing { member } => {
                let own = self.jobs.values().filter(|it| it.member == member);
                self.flushing.insert(member, own.copied().collect());
            }
            Event::Flushed { member } => {
                let flushed = self.flushing.get(&member).into_iter().flatten();
                for delivery in flushed.filter(|it| !self.reported.contains(&(member, it.place))) {
                    locate(self.check_confirmation(delivery, now), || format!("of {delivery:?}"))?;
                }
            }
            Event::LocksAreSafe => self.safe_from = now,
            Event::Failed { foreseen: false, .. } => {
                return broken(Breach::UnforeseenError, "no fault explains it");
            }
            Event::Leftover { count: 1.., .. } => return broken(Breach::Leak, "it is not zero"),
            Event::Overdue(_) => return broken(Breach::Stalled, "it is overdue"),
            Event::Failed { .. } | Event::Leftover { .. } | Event::Note(_) => {}
        }
        Ok(())
    }

    fn check_delivery(&self, delivery: &Delivery, id: Id) -> Verdict {
        if self.record(delivery.place) != Some(id) {
            return broken(Breach::Invented, "the log has no such record for the group");
        }
        let acquisitions = self.history.acquisitions(delivery.place).iter();
        let acquired = acquisitions.filter(|it| delivery.may_be_of(it)).count();
        let same = (delivery.member, delivery.delivery_count);
        let earlier = self.deliveries(delivery.place);
        match earlier.filter(|it| (it.member, it.delivery_count) == same).count() {
            delivered if delivered < acquired => Ok(()),
            0 => broken(Breach::Unowned, "the member has not acquired it with that count"),
            _ => broken(Breach::Duplicated, "that acquisition was delivered before"),
        }
    }

    /// The application has reason to believe, `now`, that its ack took effect.
    fn check_confirmation(&self, delivery: &Delivery, now: Duration) -> Verdict {
        let Some(ack) = delivery.final_ack() else { return Ok(()) };
        let Some(last) = self.history.acquisitions(delivery.place).last() else { return Ok(()) };
        if last.at > now {
            return broken(Breach::Replayed, format!("it was acquired again in {last:?}"));
        }
        // Kafka confirms any ack below the start offset. So one that lost its lock unawares may be
        // confirmed once another delivery has finished the record.
        let is_finished_by_another = !delivery.may_be_of(last)
            && matches!(last.ending, Some(Ending::Acked(Ack::Accept | Ack::Reject)));
        let acquisitions = self.history.acquisitions(delivery.place).iter();
        let is_repeated = acquisitions.filter(|it| delivery.may_be_of(it)).count() > 1;
        if last.ending == Some(Ending::Acked(ack)) || is_finished_by_another || is_repeated {
            return Ok(());
        }
        broken(Breach::UnreportedAck, format!("the broker's last word is {last:?}"))
    }

    /// A record must end with an application's accept or reject, and any other offset as a gap.
    fn check_end(&self, place: Place) -> Verdict {
        let last = self.history.acquisitions(place).last();
        let (member, ending) = (last.map(|it| it.member), last.and_then(|it| it.ending));
        match (self.record(place), ending) {
            (None, Some(Ending::Gap)) => Ok(()),
            (None, _) => broken(Breach::Stalled, "it holds no record, and was not acked as a gap"),
            (Some(_), Some(Ending::Gap)) => broken(Breach::Skipped, "it was acked as a gap"),
            (Some(_), Some(Ending::Acked(ack @ (Ack::Accept | Ack::Reject)))) => {
                let says_so = |it: &Delivery| Some(it.member) == member && it.ack == Some(ack);
                match self.deliveries(place).any(says_so) {
                    true => Ok(()),
                    false => broken(Breach::Skipped, format!("no application said {ack:?}")),
                }
            }
            (Some(_), _) => broken(Breach::Lost, "it is neither accepted nor rejected"),
        }
    }

    /// A lock that no fault touches ends with its job's ack, or with a release if the job dropped
    /// that. Without a job it must end too, as when the member closes.
    fn check_locks(&self, place: Place) -> Verdict {
        let acquisitions = self.history.acquisitions(place).iter();
        for acquisition in acquisitions.filter(|it| it.at >= self.safe_from) {
            // A job from before locks were safe may still ack the record, and the broker cannot tell
            // that ack from one for this lock.
            let own = self.deliveries(place).filter(|it| it.member == acquisition.member);
            let acks: Vec<_> =
                own.map(|it| Ending::Acked(it.ack.unwrap_or(Ack::Release))).collect();
            let has_job = self.deliveries(place).any(|it| it.may_be_of(acquisition));
            match acquisition.ending {
                None | Some(Ending::Expired) => {
                    return broken(Breach::LockLost, "the member let a lock run out");
                }
                Some(ending) if has_job && !acks.contains(&ending) => {
                    return broken(Breach::LockLost, "a job's ack did not end its lock");
                }
                Some(_) => {}
            }
        }
        Ok(())
    }
}
