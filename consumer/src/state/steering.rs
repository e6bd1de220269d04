//! The application's direct say over partitions: assign, seek, pause and resume.

use ottla_assignor::Partitions;
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::{
    Source, State, Subscription,
    partition::{Lookup, Partition, Reset, Stage},
    progress::Progress,
};
use crate::{
    error::{Error, Failure},
    offset::PartitionStart,
    wire::check_topic,
};

pub(super) fn check_offset(name: &TopicPartition, offset: i64) -> Result<(), Error> {
    match offset {
        0.. => check_topic(name.topic()),
        _ => Err(Error::usage(format!(
            "offset {offset} of {name} is negative; `seek_to_beginning` and `seek_to_end` reach the \
             ends of a log"
        ))),
    }
}

impl State {
    pub(crate) fn assignment(&self) -> Partitions {
        self.assigned_where(|_| true)
    }

    pub(crate) fn paused(&self) -> Partitions {
        self.assigned_where(|partition| partition.paused)
    }

    fn assigned_where(&self, test: impl Fn(&Partition) -> bool) -> Partitions {
        let assigned = self.partitions.iter().filter(|(_, p)| p.is_assigned() && test(p));
        assigned.map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn check_assigned<'a>(
        &self,
        names: impl IntoIterator<Item = &'a TopicPartition>,
    ) -> Result<(), Error> {
        self.check_open()?;
        let assigned = |name: &&_| self.partitions.get(*name).is_some_and(Partition::is_assigned);
        names
            .into_iter()
            .find(|name| !assigned(name))
            .map_or(Ok(()), |n| Err(Error::not_assigned(n)))
    }

    pub(crate) fn check_starts(starts: &[PartitionStart]) -> Result<(), Error> {
        starts
            .iter()
            .try_for_each(|start| check_offset(&start.partition, start.offset.unwrap_or(0)))
    }

    /// Replaces the partitions that are read outside any group. Those that stay keep their place.
    pub(crate) fn assign(&mut self, starts: &[PartitionStart], now: Instant) -> Result<(), Error> {
        if !matches!(self.subscription, Subscription::None | Subscription::Manual)
            || self.member.leaving
        {
            return Err(Error::usage(
                "the group assigns this consumer's partitions; await `unsubscribe` before `assign`",
            ));
        }
        Self::check_starts(starts)?;
        self.subscription = Subscription::Manual;

        let wanted: Partitions = starts.iter().map(|start| start.partition.clone()).collect();
        let going: Vec<_> = (self.partitions.iter())
            .filter(|(name, partition)| !wanted.contains(name) || !partition.is_assigned())
            .map(|(name, _)| name.clone())
            .collect();
        self.commit_for_release(&going, now);
        self.remove(going);
        for start in starts {
            let is_new = !self.partitions.contains_key(&start.partition);
            if is_new {
                self.insert(&start.partition, Stage::Active);
            }
            if is_new || start.offset.is_some() {
                self.start(start);
            }
        }
        self.faults.retain_topics(|topic| wanted.iter().any(|name| name.topic() == topic));
        self.route(wanted.iter(), now);
        Ok(())
    }

    pub(super) fn insert(&mut self, name: &TopicPartition, stage: Stage) {
        self.partitions.insert(name.clone(), Partition::new(stage, self.last_epoch.next()));
    }

    pub(super) fn start(&mut self, start: &PartitionStart) {
        match start.offset {
            Some(offset) => self.reposition(&start.partition, Ok(offset)),
            None => self.reposition(&start.partition, Err(Lookup::Committed)),
        }
    }

    pub(crate) fn seek(
        &mut self,
        name: &TopicPartition,
        offset: i64,
        now: Instant,
    ) -> Result<(), Error> {
        self.check_assigned([name])?;
        check_offset(name, offset)?;
        let is_advised =
            |it: &Partition| it.position().is_some_and(|at| it.advised == Some((at, offset)));
        match self.partitions.get(name).is_some_and(is_advised) {
            true => self.follow_advice(name, offset, now),
            false => self.reposition(name, Ok(offset)),
        }
        Ok(())
    }

    pub(crate) fn seek_to(&mut self, names: &Partitions, reset: Reset) -> Result<(), Error> {
        self.check_assigned(names)?;
        names.iter().for_each(|name| self.reposition(name, Err(Lookup::Reset(reset))));
        Ok(())
    }

    /// Starts a partition afresh, at an offset or wherever a look-up says. Earlier acks are void.
    pub(super) fn reposition(&mut self, name: &TopicPartition, to: Result<i64, Lookup>) {
        let Some(partition) = self.partitions.get_mut(name) else { return };
        self.ledgers.close(partition.lease());
        partition.start = to;
        partition.progress = to.ok().map(|offset| Progress::new(offset, None));
        partition.failures = 0;
        self.delivery.revocations += 1;
        self.faults.withdraw(&Source::Partition(name.clone()));
        self.faults.withdraw(&Source::Work(name.clone()));
        self.restart(name, to.err());
    }

    /// Drops a partition's prefetch, and fetches again from the position once `lookup` is done.
    pub(super) fn restart(&mut self, name: &TopicPartition, lookup: Option<Lookup>) {
        let Some(partition) = self.partitions.get_mut(name) else { return };
        partition.renew(self.last_epoch.next());
        partition.held_since = None;
        partition.lookup = lookup;
        if lookup.is_some() {
            self.unresolved.insert(name.clone());
        }
        self.layout_changed();
        self.wake_all();
    }

    pub(crate) fn set_paused(&mut self, names: &Partitions, paused: bool) -> Result<(), Error> {
        self.check_assigned(names)?;
        for name in names {
            let Some(partition) = self.partitions.get_mut(name).filter(|p| p.paused != paused)
            else {
                continue;
            };
            partition.paused = paused;
            if paused {
                self.prefetch.parked.insert(name.clone());
            } else {
                self.enqueue(name);
            }
            self.layout_changed();
        }
        Ok(())
    }

    /// The position, why there is none to be had, or `None` while it is being looked up.
    pub(crate) fn position(&self, name: &TopicPartition) -> Option<Result<i64, Error>> {
        if let Err(error) = self.check_assigned([name]) {
            return Some(Err(error));
        }
        let partition = self.partitions.get(name)?;
        if let (Some(position), None | Some(Lookup::Validate)) =
            (partition.position(), partition.lookup)
        {
            return Some(Ok(position));
        }
        // The group's look-up may have failed before this ownership, and then only a new one can tell.
        let asked = partition.lookup == Some(Lookup::Committed) && partition.failures > 0;
        let own = [Source::Partition(name.clone()), Source::Topic(name.topic().into())];
        let mut sources = own.iter().chain(asked.then_some(&Source::CommittedOffsets));
        let lasting = sources.find_map(|source| match self.faults.latest(source)? {
            Failure::Persistent(error) => Some(error),
            Failure::Retriable(_) => None,
        });
        lasting.or(self.fatal.as_ref()).cloned().map(Err)
    }
}
