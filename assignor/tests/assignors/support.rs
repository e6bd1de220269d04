use fastrand::Rng;
use ottla_assignor::{
    Assignor, ClusterView, CooperativeStickyAssignor, GroupAssignment, Member, Partitions,
    RebalanceProtocol, TopicPartition, validate,
};

pub(crate) fn tp(topic: &str, partition: i32) -> TopicPartition {
    TopicPartition::new(topic, partition)
}

pub(crate) fn of(topic: &str, partitions: impl IntoIterator<Item = i32>) -> Partitions {
    partitions.into_iter().map(|partition| tp(topic, partition)).collect()
}

/// One cooperative-sticky round, validated.
pub(crate) fn round(cluster: &ClusterView, members: &[Member]) -> GroupAssignment {
    let plan = CooperativeStickyAssignor.assign(cluster, members).unwrap();
    validate(cluster, members, &plan, RebalanceProtocol::Cooperative).unwrap();
    plan
}

pub(crate) fn rejoined(members: &[Member], plan: &GroupAssignment, generation: i32) -> Vec<Member> {
    let rejoin = |m: &Member| m.clone().with_owned(plan.partitions(m.id()).clone(), generation);
    members.iter().map(rejoin).collect()
}

/// The plan after two cooperative-sticky rounds. The second must revoke nothing and be complete.
pub(crate) fn settle(cluster: &ClusterView, members: &[Member]) -> GroupAssignment {
    let second = rejoined(members, &round(cluster, members), 1_000);
    let plan = round(cluster, &second);
    assert_eq!(moves(&second, &plan), 0, "the second round revoked: {cluster:?} {members:?}");
    validate(cluster, members, &plan, RebalanceProtocol::Eager).unwrap();
    plan
}

pub(crate) fn moves(members: &[Member], plan: &GroupAssignment) -> usize {
    members.iter().map(|m| m.owned().difference(plan.partitions(m.id())).len()).sum()
}

/// Ascending.
pub(crate) fn loads(plan: &GroupAssignment) -> Vec<usize> {
    let mut loads: Vec<_> = plan.iter().map(|(_, partitions)| partitions.len()).collect();
    loads.sort_unstable();
    loads
}

/// The largest group that [`Shape::random_group`] makes.
pub(crate) struct Shape {
    pub(crate) members: usize,
    pub(crate) topics: usize,
    pub(crate) partitions: usize,
    pub(crate) racks: usize,
}

impl Shape {
    /// Each partition has at most one claim, which may be from a member that does not subscribe.
    pub(crate) fn random_group(&self, rng: &mut Rng) -> (ClusterView, Vec<Member>) {
        let cluster = self.random_cluster(rng);
        let members: Vec<_> =
            (0..rng.usize(1..=self.members)).map(|n| self.random_member(rng, n)).collect();
        let mut plan = GroupAssignment::new();
        let (owners, claimed) = (rng.usize(1..=members.len()), rng.f32() * 1.5);
        for partition in cluster.partitions() {
            if rng.f32() < claimed {
                plan.assign(members[rng.usize(..owners)].id(), partition);
            }
        }
        (cluster, rejoined(&members, &plan, 1))
    }

    pub(crate) fn random_cluster(&self, rng: &mut Rng) -> ClusterView {
        (0..self.topics).fold(ClusterView::new(), |cluster, topic| {
            let racks = (0..rng.usize(..=self.partitions)).map(|_| {
                (0..rng.usize(..=2)).filter_map(|_| self.random_rack(rng)).collect::<Vec<_>>()
            });
            cluster.with_topic_on_racks(format!("t{topic}"), racks)
        })
    }

    /// The member may subscribe to nothing, or to a topic that does not exist.
    pub(crate) fn random_member(&self, rng: &mut Rng, number: usize) -> Member {
        let interest = rng.choice([0.1, 0.4, 0.7, 1.0]).unwrap();
        let topics: Vec<_> = (0..=self.topics).filter(|_| rng.f32() < interest).collect();
        let id = format!("{}-{number}", rng.lowercase());
        Member::new(id, topics.iter().map(|topic| format!("t{topic}")))
            .with_rack(self.random_rack(rng).unwrap_or_default())
    }

    fn random_rack(&self, rng: &mut Rng) -> Option<String> {
        rng.choice(0..self.racks).filter(|_| rng.u8(..8) > 0).map(|rack| format!("r{rack}"))
    }
}
