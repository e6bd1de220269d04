use crate::{
    AssignError, ClusterView, GroupAssignment, Member, RebalanceProtocol,
    claims::Claims,
    index::{Index, NOBODY},
};

/// Checks that a plan is safe to send, as a leader should before it does.
///
/// - It names only members of the group and partitions of the cluster.
/// - Each partition of a subscribed topic goes to exactly one member, which subscribes to it.
/// - Under the cooperative protocol, no partition reaches a member while another owns it, by the
///   rules of [`hold_back`](crate::hold_back). A claimed partition may go to nobody: its owner
///   then gives it up and starts another round.
///
/// `protocol` is that of the assignor that made the plan, even if the leader itself rebalances
/// eagerly: in a rolling upgrade other members may not.
///
/// # Errors
///
/// The first fault found, with the member and partition.
pub fn validate(
    cluster: &ClusterView,
    members: &[Member],
    plan: &GroupAssignment,
    protocol: RebalanceProtocol,
) -> Result<(), AssignError> {
    let index = Index::new(cluster, members);
    let claims = (protocol == RebalanceProtocol::Cooperative).then(|| Claims::new(&index));
    let id_of = |member: usize| index.members[member].id().to_owned();
    let by_id = index.members_by_id();

    let cohorts = index.cohorts();
    let mut topics_of = vec![&[][..]; members.len()];
    let mut subscribed = vec![false; index.topics.len()];
    for cohort in &cohorts {
        cohort.members.iter().for_each(|&member| topics_of[member] = &cohort.topics);
        cohort.topics.iter().for_each(|&topic| subscribed[topic] = true);
    }

    let mut owners = vec![NOBODY; index.partition_count()];
    for (id, partitions) in plan.iter() {
        let &number =
            by_id.get(id).ok_or_else(|| AssignError::UnknownMember { member: id.into() })?;
        let mut cursor = index.cursor();
        // Both this and the member's partitions are in order of topic.
        let mut topics = topics_of[number].iter().peekable();
        for partition in partitions {
            let names = || (id.to_owned(), partition.clone());
            let Some((topic, at)) = cursor.partition(partition) else {
                let (member, partition) = names();
                return Err(AssignError::UnknownPartition { member, partition });
            };
            while topics.next_if(|&&earlier| earlier < topic).is_some() {}
            if topics.peek() != Some(&&topic) {
                let (member, partition) = names();
                return Err(AssignError::NotSubscribed { member, partition });
            }
            if owners[at] != NOBODY {
                let (first, (second, partition)) = (id_of(owners[at] as usize), names());
                return Err(AssignError::AssignedTwice { partition, first, second });
            }
            if let Some(rival) = claims.as_ref().and_then(|claims| claims.rival(at, number)) {
                let (member, partition) = names();
                return Err(AssignError::StillOwned { member, partition, owner: id_of(rival) });
            }
            owners[at] = number as u32;
        }
    }

    let held_back = |at| claims.as_ref().is_some_and(|claims| claims.is_claimed(at));
    for topic in (0..index.topics.len()).filter(|&topic| subscribed[topic]) {
        let mut partitions = index.partitions_of(topic);
        if let Some(number) = partitions.position(|at| owners[at] == NOBODY && !held_back(at)) {
            let partition = index.topics[topic].partition(number as i32);
            return Err(AssignError::Unassigned { partition });
        }
    }
    Ok(())
}
