//! Reads a [`History`] and finds the first broken promise.
//!
//! Each partition has its [`Owners`], and a [`Story`] for each log that it has had. This module
//! hands every event to those that it concerns.

mod fates;
mod flow;
mod owners;
mod start;
mod story;
mod stretch;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use self::{
    owners::Owners,
    start::Reader,
    story::{Delivery, Story},
};
use crate::{
    consumers::{Event, History, Log, Member, Order, Partition, Topic},
    verdict::{Breach, Verdict, Violation, broken, locate},
};

/// Finds the first broken promise.
pub fn check(history: &History) -> Result<(), Violation> {
    let mut checker = Checker::new(history);
    for (now, event) in &history.events {
        checker.step += 1;
        locate(checker.apply(event, *now), || format!("at {now:?} in {event:?}"))?;
    }
    flow::check(history)?;
    let Some(calm) = checker.calm else { return broken(Breach::Stalled, "faults never stopped") };
    checker.partitions.iter().try_for_each(|(number, partition)| {
        let verdict = (partition.owners.check_overlap(history.limits))
            .and_then(|()| partition.stories[partition.present].check_end(calm));
        locate(verdict, || format!("in partition {number}"))
    })
}

/// All that is known of one partition.
struct Chronicle {
    owners: Owners,
    /// One for each log, and an empty one for the time after the last is deleted.
    stories: Vec<Story>,
    /// The index of the log that exists, or else of the next.
    present: usize,
}

impl Chronicle {
    fn story(&mut self) -> &mut Story {
        &mut self.stories[self.present]
    }

    fn assign(&mut self, member: Member, by_hand: bool, now: Duration) -> Verdict {
        self.owners.assign(member, by_hand, self.present, now)?;
        self.story().assign(member, by_hand, now);
        Ok(())
    }

    fn unassign(&mut self, member: Member, acks_count: bool, now: Duration) -> Verdict {
        self.owners.unassign(member, acks_count, now)?;
        self.story().unassign(member, acks_count, now)
    }

    /// Until a member has read from the present log, it may mean an earlier one by its offset.
    fn seek(&mut self, member: Member, offset: i64, now: Duration) -> Verdict {
        let ownership = self.owners.of(member)?;
        let is_certain = self.present == 0 || ownership.has_read(self.present);
        for story in &mut self.stories[ownership.log..=self.present] {
            story.seek(member, offset, is_certain, now);
        }
        Ok(())
    }

    fn delete(&mut self, now: Duration) {
        self.present += 1;
        self.owners.topic_was_deleted(now);
        let (earlier, later) = self.stories.split_at_mut(self.present);
        later[0].succeed(&earlier[self.present - 1], self.owners.present(), now);
    }
}

/// Which delivery a ticket names.
struct Ticket {
    partition: Partition,
    log: usize,
    delivery: Delivery,
}

struct Checker<'a> {
    history: &'a History,
    /// Counts events, since many have the same time.
    step: usize,
    partitions: BTreeMap<Partition, Chronicle>,
    /// The deliveries that are not finished.
    tickets: BTreeMap<(Member, u64), Ticket>,
    /// The step since which a member has known a topic, under its present subscription.
    informed: BTreeMap<(Member, Topic), usize>,
    abandoned: BTreeSet<Member>,
    cancelled_handlers: BTreeSet<Member>,
    calm: Option<Duration>,
}

impl<'a> Checker<'a> {
    fn new(history: &'a History) -> Self {
        let chronicle = |logs: &[Log]| {
            let none = Log::default();
            let stories = logs.iter().chain([&none]).map(|log| Story::new(log, history.limits));
            Chronicle { owners: Owners::default(), stories: stories.collect(), present: 0 }
        };
        Self {
            history,
            step: 0,
            partitions: history.logs.iter().map(|(at, logs)| (*at, chronicle(logs))).collect(),
            tickets: BTreeMap::new(),
            informed: BTreeMap::new(),
            abandoned: BTreeSet::new(),
            cancelled_handlers: BTreeSet::new(),
            calm: None,
        }
    }

    fn partition(&mut self, partition: Partition) -> Result<&mut Chronicle, Violation> {
        let unknown = || broken(Breach::Invented, "there is no such partition");
        self.partitions.get_mut(&partition).map_or_else(unknown, Ok)
    }

    fn story(&mut self, partition: Partition) -> Result<&mut Story, Violation> {
        self.partition(partition).map(Chronicle::story)
    }

    fn reader(&self, member: Member, topic: Topic) -> Reader {
        Reader {
            member,
            auto_commits: self.history.auto_committers.contains(&member),
            informed: self.informed.get(&(member, topic)).copied(),
        }
    }

    /// `order` is a processor's.
    fn deliver(
        &mut self,
        (member, ticket): (Member, u64),
        partition: Partition,
        (offset, id): (i64, u64),
        order: Option<Order>,
        now: Duration,
    ) -> Verdict {
        let chronicle = self.partition(partition)?;
        let mut stories = chronicle.stories[..=chronicle.present].iter().enumerate();
        let found = stories.find_map(|(log, it)| Some((log, it.topic, it.find(offset, id)?)));
        let Some((log, topic, fate)) = found else {
            return broken(Breach::Invented, "no such record was written there");
        };
        chronicle.owners.deliver(member, log, order, now)?;
        let reader = self.reader(member, topic);
        let delivery = self.partition(partition)?.stories[log].deliver(reader, fate, order, now)?;
        self.tickets.insert((member, ticket), Ticket { partition, log, delivery });
        self.informed.entry((member, topic)).or_insert(self.step);
        Ok(())
    }

    fn apply(&mut self, event: &Event, now: Duration) -> Verdict {
        match *event {
            Event::Subscribed { member } => self.informed.retain(|(who, _), _| *who != member),
            Event::Informed { member, topic } => {
                self.informed.entry((member, topic)).or_insert(self.step);
            }
            Event::Assigned { member, partition } => {
                self.partition(partition)?.assign(member, false, now)?;
            }
            Event::AssignedByHand { member, partition } => {
                self.partition(partition)?.assign(member, true, now)?;
            }
            Event::AssignFailed { member, partition } => {
                self.partition(partition)?.unassign(member, false, now)?;
            }
            Event::Unassigned { member, partition, lost } => {
                self.partition(partition)?.unassign(member, !lost, now)?;
            }
            Event::HandedOver { member, .. } if self.abandoned.contains(&member) => {}
            Event::HandedOver { member, partition, grace, gaps } => {
                self.story(partition)?.hand_over(member, grace, gaps, now);
            }
            Event::Delivered { member, partition, offset, id, ticket } => {
                self.deliver((member, ticket), partition, (offset, id), None, now)?;
            }
            Event::Started { member, partition, offset, id, ticket, order } => {
                self.deliver((member, ticket), partition, (offset, id), Some(order), now)?;
            }
            Event::CaughtUp { member, partition } => {
                self.story(partition)?.catch_up(member, now)?
            }
            Event::Cancelled { member } => _ = self.cancelled_handlers.insert(member),
            Event::Finished { member, ticket } => {
                let Some(Ticket { partition, log, delivery }) =
                    self.tickets.remove(&(member, ticket))
                else {
                    return broken(Breach::Invented, "no delivery has that ticket");
                };
                self.partition(partition)?.stories[log].finish(delivery, now);
            }
            Event::Sought { member, partition, offset } => {
                self.partition(partition)?.seek(member, offset, now)?;
            }
            Event::SkippedBatch { member, partition, ref offsets } => {
                let topic = self.story(partition)?.topic;
                let reader = self.reader(member, topic);
                self.story(partition)?.skip(reader, offsets.clone(), now);
            }
            Event::Paused { member, partition, paused } => {
                self.partition(partition)?.owners.of(member)?.paused = paused;
            }
            Event::Committed { member, partition, offset, epoch } => {
                let topic = self.story(partition)?.topic;
                let reader = member.map(|member| self.reader(member, topic));
                self.story(partition)?.commit(reader, offset, epoch, now)?;
            }
            Event::CommitRefused { partition } => self.story(partition)?.refuse_commit(),
            Event::Expired { partition } => self.expire(partition, now)?,
            Event::Created { partition } => {
                let step = self.step;
                self.story(partition)?.create(step);
            }
            Event::Deleted { partition } => self.partition(partition)?.delete(now),
            Event::Truncated { partition, .. } => self.story(partition)?.truncate(),
            Event::Failed { foreseen: false, .. } => {
                return broken(Breach::UnforeseenError, "no fault explains it");
            }
            Event::Abandoned { member } => {
                self.abandoned.insert(member);
                for partition in self.partitions.values_mut() {
                    partition.owners.abandon(member, now);
                    partition.story().abandon(member, now)?;
                }
            }
            Event::Closing { member } => {
                let owned = self.partitions.values_mut().filter(|it| it.owners.has(member));
                owned.for_each(|partition| partition.story().begin_closing(member));
            }
            Event::ClosedOk { member } => self.check_ok(member)?,
            Event::Closed { member } => {
                if let Some((number, _)) = self.partitions.iter().find(|it| it.1.owners.has(member))
                {
                    return broken(Breach::Notices, format!("partition {number} got no notice"));
                }
            }
            Event::Calm => self.calm = Some(now),
            Event::Leftover { count: 1.., .. } => return broken(Breach::Leak, "it is not zero"),
            Event::Overdue(_) => return broken(Breach::Stalled, "it is overdue"),
            Event::Fetched { .. }
            | Event::LeaderMoved { .. }
            | Event::Held { .. }
            | Event::Starved { .. } => {}
            Event::Failed { .. } | Event::Leftover { .. } | Event::Note(_) => {}
        }
        Ok(())
    }

    /// A commit may expire only if no owner with auto-commit has had the time to write it again.
    fn expire(&mut self, partition: Partition, now: Duration) -> Verdict {
        let History { auto_committers, limits, .. } = self.history;
        let partition = self.partition(partition)?;
        let Some((written, limit)) = partition.story().expire().zip(limits.commit_renewed) else {
            return Ok(());
        };
        let mut owners = partition.owners.held_for(limit, written..now);
        match owners.find(|member| auto_committers.contains(member)) {
            Some(member) => {
                let detail = format!("member {member} did not renew the commit of {written:?}");
                broken(Breach::PlaceNotKept, detail)
            }
            None => Ok(()),
        }
    }

    fn check_ok(&mut self, member: Member) -> Verdict {
        if self.cancelled_handlers.contains(&member) {
            return broken(Breach::FalseOk, "a handler was cancelled");
        }
        self.partitions.iter_mut().try_for_each(|(number, partition)| {
            locate(partition.story().check_closed(member), || format!("in partition {number}"))
        })
    }
}
