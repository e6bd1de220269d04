//! Rebalance callbacks in both styles, which are slow, seek, commit and fail.

use fastrand::Rng;
use ottla_consumer::{
    BoxError, ConsumerHandle, Partitions, Rebalance, RebalanceCallback, RebalanceEvent,
    RebalanceListener, RebalanceProtocol,
};
use ottla_simulation::consumers::{Event, Order};
use tokio::time::{Duration, sleep};

use super::{Commits, Persona, habits::Form, persona::PLANNED_FAILURE};
use crate::{
    consumers::{journal::number, plan::DRAIN},
    dice::Dice,
};

/// The consumer applies the assignment.
pub(crate) struct Listener {
    pub(crate) persona: Persona,
    pub(crate) rng: Rng,
}

impl Listener {
    fn misbehaves(&mut self, one_in: u32) -> bool {
        !self.persona.journal.is_calm() && self.rng.one_in(one_in)
    }

    async fn dawdle(&mut self) -> Result<(), BoxError> {
        if self.persona.habits.callback > 0 && self.misbehaves(2) {
            sleep(self.rng.time(self.persona.habits.callback)).await;
        }
        match self.persona.habits.callbacks_fail && self.misbehaves(4) {
            true => Err(PLANNED_FAILURE.into()),
            false => Ok(()),
        }
    }

    fn write(&self, partitions: &Partitions, event: impl Fn(u32, u32) -> Event) {
        for name in partitions {
            self.persona.journal.write(event(self.persona.member, number(name)));
        }
    }

    async fn settle_in(
        &mut self,
        consumer: &ConsumerHandle,
        partitions: &Partitions,
    ) -> Result<(), BoxError> {
        if let Some(name) = partitions.iter().next().filter(|_| self.misbehaves(6)) {
            // A seek that does not wait for the position crosses its look-up.
            let waits = self.rng.bool();
            sleep(self.rng.time(20)).await;
            match if waits { consumer.position(name).await } else { Ok(0) } {
                Ok(position) if self.misbehaves(2) => {
                    self.persona.seek(consumer, name, (position - self.rng.i64(0..4)).max(0));
                }
                outcome => self.persona.report(outcome),
            }
        }
        let outcome = self.dawdle().await;
        if outcome.is_err() {
            self.write(partitions, |member, partition| Event::AssignFailed { member, partition });
        }
        outcome
    }

    fn hand_over(&self, consumer: &ConsumerHandle, partitions: &Partitions, grace: Duration) {
        let gaps = self.persona.habits.hands_over_gaps;
        // The history does not show the records that a processor's handlers have overtaken.
        let is_known = gaps
            || !matches!(
                self.persona.habits.form,
                Form::Processor(Order::ByKey | Order::Unordered)
            );
        if is_known && !self.persona.rough && !consumer.assignment_lost() {
            let event = |member, partition| Event::HandedOver { member, partition, grace, gaps };
            self.write(partitions, event);
        }
    }
}

impl RebalanceListener for Listener {
    async fn on_partitions_assigned(
        &mut self,
        consumer: &ConsumerHandle,
        partitions: &Partitions,
    ) -> Result<(), BoxError> {
        self.write(partitions, |member, partition| Event::Assigned { member, partition });
        self.settle_in(consumer, partitions).await
    }

    async fn on_partitions_revoked(
        &mut self,
        consumer: &ConsumerHandle,
        partitions: &Partitions,
    ) -> Result<(), BoxError> {
        self.write(partitions, |member, partition| Event::Unassigned {
            member,
            partition,
            lost: false,
        });
        self.dawdle().await?;
        if self.persona.habits.commits == Commits::Auto && !self.rng.one_in(4) {
            // Only acks still count after the callback.
            let grace = if self.persona.habits.only_acks { DRAIN } else { Duration::ZERO };
            self.hand_over(consumer, partitions, grace);
        } else {
            consumer.drain(partitions).await?;
            self.hand_over(consumer, partitions, Duration::ZERO);
            self.persona.report(consumer.commit_partitions(partitions).await);
        }
        Ok(())
    }

    async fn on_partitions_lost(
        &mut self,
        consumer: &ConsumerHandle,
        partitions: &Partitions,
    ) -> Result<(), BoxError> {
        self.write(partitions, |member, partition| Event::Unassigned {
            member,
            partition,
            lost: true,
        });
        if self.misbehaves(4) {
            self.persona.report(consumer.commit().await);
        }
        self.dawdle().await
    }
}

/// The application applies the assignment.
pub(crate) struct Callback(pub(crate) Listener);

impl RebalanceCallback for Callback {
    async fn rebalance(
        &mut self,
        consumer: &mut Rebalance,
        event: RebalanceEvent,
    ) -> Result<(), BoxError> {
        let (listener, eager) = (&mut self.0, consumer.rebalance_protocol());
        let eager = eager == RebalanceProtocol::Eager;
        match event {
            RebalanceEvent::Assign(partitions) => {
                listener.dawdle().await?;
                let rewound = partitions.iter().next().filter(|_| listener.misbehaves(12));
                let starts = partitions.iter().map(|p| (p, (Some(p) == rewound).then_some(0)));
                if eager { consumer.assign(starts) } else { consumer.incremental_assign(starts) }?;
                listener
                    .write(&partitions, |member, partition| Event::Assigned { member, partition });
                listener.write(&rewound.into_iter().collect(), |member, partition| Event::Sought {
                    member,
                    partition,
                    offset: 0,
                });
                listener.settle_in(consumer, &partitions).await?;
            }
            RebalanceEvent::Revoke(partitions) => {
                match consumer.assignment_lost() {
                    true => listener.on_partitions_lost(consumer, &partitions).await?,
                    false => listener.on_partitions_revoked(consumer, &partitions).await?,
                }
                match eager {
                    _ if listener.misbehaves(4) => {}
                    true => consumer.unassign()?,
                    false => consumer.incremental_unassign(&partitions)?,
                }
            }
            _ if listener.misbehaves(2) => consumer.unassign()?,
            _ => {}
        }
        Ok(())
    }
}
