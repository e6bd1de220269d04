//! The application's own code in a rebalance: both styles of callback, and an assignor.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use ottla_consumer::assignor::{
    AssignError, AssignmentContext, ClusterView, GroupAssignment, Member, SubscriptionContext,
};
use ottla_consumer::{
    Assignor, BoxError, ConsumerHandle, Partitions, Rebalance, RebalanceCallback, RebalanceEvent,
    RebalanceListener, RebalanceProtocol, TopicPartition,
};
use ottla_interop::{Kafka, Protocol, eventually};

use super::under_each_protocol;
use crate::team::*;

struct CommitsOnRevoke(Witness);

impl RebalanceListener for CommitsOnRevoke {
    async fn on_partitions_assigned(
        &mut self,
        consumer: &ConsumerHandle,
        assigned: &Partitions,
    ) -> Result<(), BoxError> {
        for (partition, commit) in consumer.committed(assigned).await? {
            assert_eq!(consumer.position(&partition).await?, commit.offset());
        }
        self.0.on_partitions_assigned(consumer, assigned).await
    }

    async fn on_partitions_revoked(
        &mut self,
        consumer: &ConsumerHandle,
        revoked: &Partitions,
    ) -> Result<(), BoxError> {
        consumer.commit_partitions(revoked).await?;
        self.0.on_partitions_revoked(consumer, revoked).await
    }
}

#[tokio::test]
async fn the_coordinator_accepts_a_commit_from_a_revoke_listener() -> Result<()> {
    under_each_protocol(async |protocol| {
        let mut team = Team::new(Kafka::shared().await?, "listener").await?;
        for _ in 0..3 {
            let config = team.config(protocol).enable_auto_commit(false);
            team.start(config, |consumer, topic, witness| {
                consumer.subscribe_with_listener([topic], CommitsOnRevoke(witness))
            })
            .await?;
            team.steady().await?;
        }
        assert!(!team.finish().await?.handovers().is_empty());
        Ok(())
    })
    .await
}

struct OwnStore {
    offsets: Arc<Mutex<BTreeMap<TopicPartition, i64>>>,
    witness: Witness,
}

impl RebalanceCallback for OwnStore {
    async fn rebalance(
        &mut self,
        consumer: &mut Rebalance,
        event: RebalanceEvent,
    ) -> Result<(), BoxError> {
        let eager = consumer.rebalance_protocol() == RebalanceProtocol::Eager;
        match event {
            RebalanceEvent::Assign(partitions) => {
                let offsets = self.offsets.lock().unwrap().clone();
                let starts = partitions.iter().map(|p| (p, offsets.get(p).copied().unwrap_or(0)));
                if eager { consumer.assign(starts) } else { consumer.incremental_assign(starts) }?;
                self.witness.on_partitions_assigned(consumer, &partitions).await
            }
            RebalanceEvent::Revoke(partitions) => {
                for partition in &partitions {
                    let position = consumer.position(partition).await?;
                    self.offsets.lock().unwrap().insert(partition.clone(), position);
                }
                self.witness.on_partitions_revoked(consumer, &partitions).await?;
                Ok(if eager {
                    consumer.unassign()
                } else {
                    consumer.incremental_unassign(partitions)
                }?)
            }
            other => Err(format!("unexpected {other:?}").into()),
        }
    }
}

#[tokio::test]
async fn a_rebalance_callback_hands_over_through_a_store_of_its_own() -> Result<()> {
    under_each_protocol(async |protocol| {
        let kafka = Kafka::shared().await?;
        let (mut team, offsets) = (Team::new(kafka, "callback").await?, Arc::default());
        for _ in 0..3 {
            let config = team.config(protocol).enable_auto_commit(false);
            team.start(config, |consumer, topic, witness| {
                let callback = OwnStore { offsets: Arc::clone(&offsets), witness };
                consumer.subscribe_with_listener([topic], callback)
            })
            .await?;
            team.steady().await?;
        }
        assert_eq!(kafka.admin().committed_offsets(&team.group, &team.topic).await?, [].into());
        assert!(!team.finish().await?.handovers().is_empty());
        Ok(())
    })
    .await
}

/// Deals partitions in proportion to each member's weight, and tells everyone the total.
struct Weighted {
    weight: u8,
    total: Mutex<Option<Vec<u8>>>,
}

impl Assignor for Weighted {
    fn name(&self) -> &str {
        "weighted"
    }

    fn user_data(&self, _: &SubscriptionContext) -> Option<Vec<u8>> {
        Some(vec![self.weight])
    }

    fn assign(
        &self,
        cluster: &ClusterView,
        members: &[Member],
    ) -> Result<GroupAssignment, AssignError> {
        let weight = |member: &Member| usize::from(member.user_data().expect("a weight")[0]);
        let turns: Vec<_> = members.iter().flat_map(|m| vec![m.id(); weight(m)]).collect();
        let mut plan = GroupAssignment::new();
        cluster.partitions().zip(turns.iter().cycle()).for_each(|(p, id)| plan.assign(id, p));
        members.iter().for_each(|member| plan.set_user_data(member.id(), [turns.len() as u8]));
        Ok(plan)
    }

    fn on_assignment(&self, context: &AssignmentContext) {
        *self.total.lock().unwrap() = context.user_data().map(<[u8]>::to_vec);
    }
}

#[tokio::test]
async fn a_custom_assignor_is_elected_and_its_user_data_travels_both_ways() -> Result<()> {
    let mut team = Team::new(Kafka::shared().await?, "weighted").await?;
    let plain = team.add(team.config(Protocol::Range)).await?;
    let mut members = Vec::new();
    for weight in [1, 3] {
        let weighted = Arc::new(Weighted { weight, total: Mutex::default() });
        let config = team.config(Protocol::Range).assignors([weighted.clone()]);
        members.push((team.add(config.assignor(ottla_consumer::RangeAssignor)).await?, weighted));
    }
    assert_eq!(team.describe().await?.assignor, "range");

    team.stop(&plain.log).await?;
    eventually("shares by weight", || async {
        Ok(members.iter().map(|(member, _)| member.log.owned().len()).eq([3, 9]))
    })
    .await?;
    team.flowing().await?;
    assert_eq!(team.describe().await?.assignor, "weighted");
    for (_, weighted) in &members {
        assert_eq!(*weighted.total.lock().unwrap(), Some(vec![4]));
    }
    team.finish().await.map(drop)
}
