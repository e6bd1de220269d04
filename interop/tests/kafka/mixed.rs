//! Classic groups that ottla shares with Java, librdkafka and franz-go, each leading in turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use ottla_consumer::assignor::{
    AssignError, ClusterView, GroupAssignment, Member as Subscriber, SubscriptionContext,
};
use ottla_consumer::{
    Assignor, CooperativeStickyAssignor, RangeAssignor, RebalanceProtocol, RoundRobinAssignor,
};
use ottla_interop::*;

use crate::team::*;

/// Counts plans, since nothing else tells who leads a group.
struct Counted<A> {
    assignor: A,
    plans: AtomicUsize,
}

impl<A: Assignor> Assignor for Counted<A> {
    fn name(&self) -> &str {
        self.assignor.name()
    }

    fn protocol(&self) -> RebalanceProtocol {
        self.assignor.protocol()
    }

    fn user_data(&self, context: &SubscriptionContext) -> Option<Vec<u8>> {
        self.assignor.user_data(context)
    }

    fn assign(
        &self,
        cluster: &ClusterView,
        members: &[Subscriber],
    ) -> Result<GroupAssignment, AssignError> {
        self.plans.fetch_add(1, Ordering::Relaxed);
        self.assignor.assign(cluster, members)
    }
}

/// The coordinator keeps a leader until it leaves, so a member that has been alone leads.
async fn each_client_leads_in_turn(protocol: Protocol, assignor: impl Assignor) -> Result<()> {
    let mut team = Team::new(Kafka::shared().await?, "mixed").await?;
    team.sticky = protocol == Protocol::CooperativeSticky;
    let counted = Arc::new(Counted { assignor, plans: AtomicUsize::new(0) });
    let take_plans = || counted.plans.swap(0, Ordering::Relaxed);
    let ottla = team.config(protocol).assignors([counted.clone()]);

    let first = team.add(ottla.clone()).await?;
    let java = team.add_peer(&Client::Java, protocol).await?;
    let librdkafka = team.add_peer(&Client::Librdkafka, protocol).await?;
    let go = team.add_peer(&Client::FranzGo, protocol).await?;
    let described = team.describe().await?;
    assert_eq!(described.assignor, protocol.assignor());
    for log in team.present() {
        let member = described.members.iter().find(|member| member.client_id == log.name());
        assert_eq!(member.map(|member| &member.partitions), Some(&log.owned()));
    }
    team.remove(librdkafka.log()).await?;
    team.remove(go.log()).await?;
    assert!(take_plans() >= 6, "ottla led all six rebalances");
    team.remove(&first.log).await?;

    let mut leader = java;
    for successor in [Some(Client::Librdkafka), Some(Client::FranzGo), None] {
        let name = leader.log().name().to_owned();
        let mut follow = async || {
            let (one, other) = (team.add(ottla.clone()).await?, team.add(ottla.clone()).await?);
            let next = match &successor {
                Some(client) => Some(team.add_peer(client, protocol).await?),
                None => None,
            };
            team.remove(&one.log).await?;
            team.remove(&other.log).await?;
            assert_eq!(take_plans(), 0, "ottla only followed {name}");
            if let Some(next) = next {
                team.remove(std::mem::replace(&mut leader, next).log()).await?;
            }
            anyhow::Ok(())
        };
        follow().await.with_context(|| format!("while {name} led"))?;
    }
    traded_with(&team.finish().await?, &["java", "librdkafka", "franz-go"])
}

#[tokio::test]
async fn four_clients_share_a_group_under_range() -> Result<()> {
    each_client_leads_in_turn(Protocol::Range, RangeAssignor).await
}

#[tokio::test]
async fn four_clients_share_a_group_under_roundrobin() -> Result<()> {
    each_client_leads_in_turn(Protocol::RoundRobin, RoundRobinAssignor).await
}

#[tokio::test]
async fn four_clients_share_a_group_under_cooperative_sticky() -> Result<()> {
    each_client_leads_in_turn(Protocol::CooperativeSticky, CooperativeStickyAssignor).await
}
