//! Who has had a partition, and when.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use crate::{
    consumers::{Limits, Member, Order},
    verdict::{Breach, Verdict, Violation, broken},
};

/// How long after a topic's deletion a member may still act on a grant of it.
const STALE_GRANT: Duration = Duration::from_millis(500);

/// From an assign callback to the notice that ends it.
pub(super) struct Ownership {
    member: Member,
    by_hand: bool,
    began: Duration,
    ended: Option<Duration>,
    last_delivery: Option<Duration>,
    pub(super) paused: bool,
    /// The index of the log that was last read, or else of the one that was there at first.
    pub(super) log: usize,
    /// The index of the log that was there when it began. `None` if that log is so new that the
    /// group may have granted the one before it.
    first_log: Option<usize>,
}

impl Ownership {
    pub(super) fn has_read(&self, log: usize) -> bool {
        self.log == log && self.last_delivery.is_some()
    }
}

#[derive(Default)]
pub(super) struct Owners {
    all: Vec<Ownership>,
    /// The index of each present owner's ownership.
    present: BTreeMap<Member, usize>,
    /// Likewise for those whose last ownership was revoked, and not lost.
    revoked: BTreeMap<Member, usize>,
    last_deletion: Option<Duration>,
}

impl Owners {
    pub(super) fn topic_was_deleted(&mut self, now: Duration) {
        self.last_deletion = Some(now);
    }

    pub(super) fn present(&self) -> impl Iterator<Item = (Member, bool)> {
        self.present.iter().map(|(member, index)| (*member, self.all[*index].by_hand))
    }

    pub(super) fn has(&self, member: Member) -> bool {
        self.present.contains_key(&member)
    }

    pub(super) fn of(&mut self, member: Member) -> Result<&mut Ownership, Violation> {
        match self.present.get(&member) {
            Some(&index) => Ok(&mut self.all[index]),
            None => broken(Breach::Unowned, "the member does not own the partition"),
        }
    }

    pub(super) fn assign(
        &mut self,
        member: Member,
        by_hand: bool,
        log: usize,
        began: Duration,
    ) -> Verdict {
        if self.present.insert(member, self.all.len()).is_some() {
            return broken(Breach::Notices, "the last assignment got no notice");
        }
        self.revoked.remove(&member);
        let (ended, last_delivery, paused) = Default::default();
        self.all.push(Ownership {
            member,
            by_hand,
            began,
            ended,
            last_delivery,
            paused,
            log,
            first_log: self.last_deletion.is_none_or(|at| began > at + STALE_GRANT).then_some(log),
        });
        Ok(())
    }

    pub(super) fn unassign(&mut self, member: Member, drains: bool, now: Duration) -> Verdict {
        self.abandon(member, now);
        let Some(index) = self.present.remove(&member) else {
            return broken(Breach::Notices, "no assignment is owed this notice");
        };
        self.revoked.extend(drains.then_some((member, index)));
        Ok(())
    }

    /// `order` is a processor's. A batch that is written after the drain shows as an overlap.
    pub(super) fn deliver(
        &mut self,
        member: Member,
        log: usize,
        order: Option<Order>,
        now: Duration,
    ) -> Verdict {
        let ownership = match (self.revoked.get(&member), order) {
            (Some(&index), Some(Order::Batched { .. })) => &mut self.all[index],
            _ => self.of(member)?,
        };
        if ownership.paused && ownership.ended.is_none() {
            return broken(Breach::Unowned, "the partition is paused");
        }
        if log < ownership.log {
            return broken(Breach::OutOfOrder, "the member has moved on to a later topic");
        }
        (ownership.log, ownership.last_delivery) = (log, Some(now));
        Ok(())
    }

    /// The member does nothing more for the partition, though a notice may still come.
    pub(super) fn abandon(&mut self, member: Member, now: Duration) {
        if let Ok(ownership) = self.of(member) {
            ownership.ended.get_or_insert(now);
        }
    }

    /// The members that the group left it with for more than `time` on end, within `period`.
    pub(super) fn held_for(
        &self,
        time: Duration,
        period: Range<Duration>,
    ) -> impl Iterator<Item = Member> {
        let lasted = move |it: &&Ownership| {
            !it.by_hand && it.ended.unwrap_or(period.end) > it.began.max(period.start) + time
        };
        self.all.iter().filter(lasted).map(|ownership| ownership.member)
    }

    pub(super) fn check_overlap(
        &self,
        Limits { overlap: allowed, by_topic_id, .. }: Limits,
    ) -> Verdict {
        let in_group: Vec<_> = self.all.iter().filter(|ownership| !ownership.by_hand).collect();
        for (index, later) in in_group.iter().enumerate() {
            // KIP-848 gives a recreated topic out without waiting for the owners of the old one.
            let is_rival = |it: &&&Ownership| {
                !by_topic_id || it.first_log.is_some_and(|log| later.first_log == Some(log))
            };
            for earlier in in_group[..index].iter().filter(is_rival) {
                let until = earlier.last_delivery.min(later.last_delivery);
                if let Some(until) = until.filter(|until| *until > later.began + allowed) {
                    let (one, other, from) = (earlier.member, later.member, later.began);
                    let detail = format!("members {one} and {other} from {from:?} to {until:?}");
                    return broken(Breach::TwoOwners, detail);
                }
            }
        }
        Ok(())
    }
}
