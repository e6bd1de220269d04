use std::collections::BTreeMap;

use crate::{
    AssignError, AssignmentContext, Assignor, ClusterView, GroupAssignment, Member, Partitions,
    RebalanceProtocol, SubscriptionContext, TopicPartition, validate,
};

/// Far more than the two rounds that a stable assignor needs.
const MAX_ROUNDS: usize = 20;

/// A consumer group without a broker, for testing an assignor.
///
/// It runs rebalances as a real group does: it collects each member's user data, asks the leader
/// for a plan, [validates](validate) it, shows each member its share, and goes round again while
/// a cooperative member has something to give up. The member with the lowest id leads.
///
/// ```
/// use ottla_assignor::{ClusterView, CooperativeStickyAssignor, Member, TestGroup};
///
/// let mut group = TestGroup::new(ClusterView::new().with_topic("orders", 6));
/// group.join(Member::new("a", ["orders"]), CooperativeStickyAssignor);
/// group.join(Member::new("b", ["orders"]), CooperativeStickyAssignor);
/// group.rebalance()?;
///
/// group.join(Member::new("c", ["orders"]), CooperativeStickyAssignor);
/// let summary = group.rebalance()?;
/// assert_eq!((summary.rounds(), summary.moved().len()), (2, 2));
/// assert_eq!(group.assignment().partitions("c"), summary.moved());
/// # Ok::<(), ottla_assignor::AssignError>(())
/// ```
#[derive(Debug)]
pub struct TestGroup {
    cluster: ClusterView,
    /// Each member holds what it owns now, and the generation in which it got it.
    members: BTreeMap<String, (Member, Box<dyn Assignor>)>,
    generation: i32,
    assignment: GroupAssignment,
}

impl TestGroup {
    /// A group without members.
    pub fn new(cluster: ClusterView) -> Self {
        Self {
            cluster,
            members: BTreeMap::new(),
            generation: 0,
            assignment: GroupAssignment::new(),
        }
    }

    /// Replaces the cluster, as when topics come, go or grow.
    pub fn set_cluster(&mut self, cluster: ClusterView) {
        self.cluster = cluster;
    }

    /// Adds a member with its own instance of the assignor, in place of any with the same id.
    ///
    /// What the member [owns](Member::with_owned) is its claim in the next round. Its user data is
    /// the assignor's, unless that gives none.
    pub fn join(&mut self, member: Member, assignor: impl Assignor) {
        self.generation = self.generation.max(member.generation().unwrap_or(0));
        self.members.insert(member.id().to_owned(), (member, Box::new(assignor)));
    }

    /// Removes a member. Joining with what this returns plays a member that missed some rounds.
    pub fn leave(&mut self, member_id: &str) -> Option<Member> {
        self.members.remove(member_id).map(|(member, _)| member)
    }

    /// The last valid plan.
    pub fn assignment(&self) -> &GroupAssignment {
        &self.assignment
    }

    /// Runs rounds until no member has anything to give up.
    ///
    /// # Errors
    ///
    /// The assignor's own, those of [`validate`], or [`AssignError::Unsettled`] after 20 rounds.
    /// Like a broker, it also refuses members whose assignors have different names.
    pub fn rebalance(&mut self) -> Result<RebalanceSummary, AssignError> {
        let before: Vec<_> = self.members.values().map(|(m, _)| m.owned().clone()).collect();
        for rounds in 1..=MAX_ROUNDS {
            if !self.round()? {
                let members = self.members.values().zip(&before);
                let moved =
                    members.flat_map(|((member, _), owned)| owned.difference(member.owned()));
                return Ok(RebalanceSummary { rounds, moved: moved.collect() });
            }
        }
        Err(AssignError::Unsettled { rounds: MAX_ROUNDS })
    }

    /// Returns whether a member has to join again.
    fn round(&mut self) -> Result<bool, AssignError> {
        let Some((_, leader)) = self.members.values().next() else {
            self.assignment = GroupAssignment::new();
            return Ok(false);
        };
        let mut names = self.members.values().map(|(_, assignor)| assignor.name());
        if let Some(other) = names.find(|name| *name != leader.name()) {
            let name = leader.name();
            return Err(AssignError::other(format!(
                "the members have no assignor in common: {name:?} and {other:?}"
            )));
        }
        let joined: Vec<_> = self.members.values().map(|(m, a)| as_joining(m, a)).collect();
        let plan = leader.assign(&self.cluster, &joined)?;
        validate(&self.cluster, &joined, &plan, leader.protocol())?;

        self.generation = self.generation.saturating_add(1);
        let mut revoked = false;
        for ((member, assignor), joined) in self.members.values_mut().zip(&joined) {
            let share = plan.partitions(member.id());
            revoked |= !joined.owned().difference(share).is_empty();
            let mut context = AssignmentContext::new(share.clone(), self.generation);
            if let Some(user_data) = plan.user_data(member.id()) {
                context = context.with_user_data(user_data);
            }
            assignor.on_assignment(&context);
            *member = member.clone().with_owned(share.clone(), self.generation);
        }
        self.assignment = plan;
        Ok(revoked)
    }
}

fn as_joining(member: &Member, assignor: &impl Assignor) -> Member {
    let owned: &[TopicPartition] = match assignor.protocol() {
        RebalanceProtocol::Eager => &[],
        RebalanceProtocol::Cooperative => member.owned().as_slice(),
    };
    let generation = member.generation().unwrap_or(-1);
    let context = SubscriptionContext::new(member.topics()).with_owned(owned.to_vec(), generation);
    let joining = member.clone().with_owned(owned.to_vec(), generation);
    match assignor.user_data(&context) {
        Some(user_data) => joining.with_user_data(user_data),
        None => joining,
    }
}

/// What one [`TestGroup::rebalance`] took.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RebalanceSummary {
    rounds: usize,
    moved: Partitions,
}

impl RebalanceSummary {
    /// How many plans were made.
    pub fn rounds(&self) -> usize {
        self.rounds
    }

    /// The partitions that a member owned before and does not own now. Those of members that had
    /// left do not count.
    pub fn moved(&self) -> &Partitions {
        &self.moved
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{RangeAssignor, RoundRobinAssignor};

    #[test]
    fn members_with_different_assignors_are_refused() {
        let mut group = TestGroup::new(ClusterView::new().with_topic("orders", 2));
        group.join(Member::new("a", ["orders"]), RangeAssignor);
        group.join(Member::new("b", ["orders"]), RoundRobinAssignor);
        let error = group.rebalance().unwrap_err().to_string();
        assert!(error.ends_with(r#"in common: "range" and "roundrobin""#), "{error}");
    }
}
