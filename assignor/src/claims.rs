use std::cmp::Ordering;

use crate::{
    ClusterView, GroupAssignment, Member,
    index::{Index, NOBODY},
};

/// Makes a plan safe for the cooperative protocol, by taking out each partition that would reach
/// a member while another still owns it.
///
/// The old owner finds the partition gone from its share, gives it up and joins again. In that
/// second round nobody claims it, so the plan can hand it over. Partitions that nobody claims are
/// handed over at once.
///
/// | Who claims the partition | Who may have it this round |
/// |---|---|
/// | Nobody | Any member |
/// | One member, whatever its generation | That member |
/// | Several, one with the highest generation | That member |
/// | Several with the same, highest generation | Nobody |
///
/// A claim without a generation is older than any with one.
///
/// ```
/// use ottla_assignor::{ClusterView, GroupAssignment, Member, TopicPartition, hold_back};
///
/// let cluster = ClusterView::new().with_topic("orders", 2);
/// let members = [
///     Member::new("old", ["orders"]).with_owned([TopicPartition::new("orders", 0)], 1),
///     Member::new("new", ["orders"]),
/// ];
/// let mut plan = GroupAssignment::new();
/// plan.assign_all("new", cluster.partitions());
///
/// hold_back(&cluster, &members, &mut plan);
/// assert_eq!(plan.to_string(), "new: {orders[1]}");
/// ```
pub fn hold_back(cluster: &ClusterView, members: &[Member], plan: &mut GroupAssignment) {
    let index = Index::new(cluster, members);
    let claims = Claims::new(&index);
    let by_id = index.members_by_id();
    // Unknown members and partitions stay in the plan, for `validate` to report.
    for (id, partitions) in plan.iter_mut() {
        let Some(&member) = by_id.get(id) else { continue };
        let mut cursor = index.cursor();
        partitions.retain(|partition| {
            cursor.partition(partition).is_none_or(|(_, at)| claims.rival(at, member).is_none())
        });
    }
}

/// The newest claims on each partition.
pub(crate) struct Claims(Vec<Claim>);

#[derive(Clone, Copy)]
struct Claim {
    member: u32,
    /// Another member with the same generation.
    tied: u32,
}

impl Claims {
    pub(crate) fn new(index: &Index<'_>) -> Self {
        if index.members.iter().all(|member| member.owned().is_empty()) {
            return Self(Vec::new());
        }
        let mut claims = vec![Claim { member: NOBODY, tied: NOBODY }; index.partition_count()];
        for (number, member) in (0..).zip(&index.members) {
            let mut cursor = index.cursor();
            for (_, at) in member.owned().iter().filter_map(|owned| cursor.partition(owned)) {
                let claim = &mut claims[at];
                let earlier = index.members.get(claim.member as usize);
                match earlier.map(|earlier| member.generation().cmp(&earlier.generation())) {
                    None | Some(Ordering::Greater) => {
                        *claim = Claim { member: number, tied: NOBODY }
                    }
                    Some(Ordering::Equal) => claim.tied = number,
                    Some(Ordering::Less) => {}
                }
            }
        }
        Self(claims)
    }

    pub(crate) fn is_claimed(&self, partition: usize) -> bool {
        self.0.get(partition).is_some_and(|claim| claim.member != NOBODY)
    }

    /// The member whose claim stands.
    pub(crate) fn owner(&self, partition: usize) -> Option<usize> {
        let claim = self.0.get(partition)?;
        (claim.member != NOBODY && claim.tied == NOBODY).then_some(claim.member as usize)
    }

    /// A member that must give the partition up before `member` may have it.
    pub(crate) fn rival(&self, partition: usize, member: usize) -> Option<usize> {
        let claim = self.0.get(partition)?;
        let rival = if claim.member as usize == member { claim.tied } else { claim.member };
        (rival != NOBODY).then_some(rival as usize)
    }
}
