use crate::{
    AssignError, Assignor, ClusterView, GroupAssignment, Member,
    index::{Index, NOBODY},
};

/// `roundrobin`: deals all partitions out to the members in turn. Its plans are the same as Java's.
///
/// With equal subscriptions, members' counts differ by at most one. It is eager, and ignores racks.
///
/// ```
/// use ottla_assignor::{Assignor, ClusterView, Member, RoundRobinAssignor};
///
/// let cluster = ClusterView::new().with_topic("t", 3).with_topic("u", 3);
/// let members = ["a", "b"].map(|id| Member::new(id, ["t", "u"]));
/// let plan = RoundRobinAssignor.assign(&cluster, &members)?;
/// assert_eq!(plan.to_string(), "a: {t[0,2], u[1]}\nb: {t[1], u[0,2]}");
/// # Ok::<(), ottla_assignor::AssignError>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundRobinAssignor;

impl Assignor for RoundRobinAssignor {
    fn name(&self) -> &str {
        "roundrobin"
    }

    fn assign(
        &self,
        cluster: &ClusterView,
        members: &[Member],
    ) -> Result<GroupAssignment, AssignError> {
        let index = Index::new(cluster, members);
        let cohorts = index.cohorts();
        let bundles = index.bundles(&cohorts);
        let subscribers: Vec<_> = bundles.iter().map(|bundle| bundle.members(&cohorts)).collect();
        let mut subscribers_of = vec![&[][..]; index.topics.len()];
        for (bundle, subscribers) in bundles.iter().zip(&subscribers) {
            bundle.topics.iter().for_each(|&topic| subscribers_of[topic] = subscribers);
        }

        let mut owners = vec![NOBODY; index.partition_count()];
        let mut next = 0;
        for (topic, subscribers) in subscribers_of.into_iter().enumerate() {
            let passed = subscribers.partition_point(|&member| member < next);
            let turns = subscribers[passed..].iter().chain(subscribers.iter().cycle());
            for (owner, &member) in owners[index.partitions_of(topic)].iter_mut().zip(turns) {
                *owner = member as u32;
                next = member + 1;
            }
        }
        Ok(index.plan(&owners))
    }
}
