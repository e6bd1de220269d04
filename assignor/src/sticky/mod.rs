//! Sticky assignment as two flow problems, each solved exactly.
//!
//! [`tiers`] finds how many partitions each member can have in the most even plans. Among those
//! plans, [`placement`] finds one with the fewest reads across racks and then the fewest moves.
//! Both count partitions that are alike instead of visiting them, so their graphs are usually tiny.
//!
//! Exactness is what makes a rebalance end after two rounds: in the second, the first round's plan
//! is still among the best and moves nothing that is owned, so the plan chosen moves nothing either.

mod network;
mod placement;
mod racks;
mod tiers;

use crate::{
    AssignError, Assignor, ClusterView, GroupAssignment, Member, RebalanceProtocol,
    SubscriptionContext,
    claims::Claims,
    index::{Index, NOBODY},
    member::COOPERATIVE_STICKY,
};

/// `cooperative-sticky`: spreads partitions evenly and moves as few as it can, while the rest keep
/// flowing. It shares groups with Java's, librdkafka's and franz-go's assignors of that name.
///
/// Each plan is the best possible by these measures, in this order, whatever the subscriptions:
///
/// 1. **Balance.** No chain of moves could take a partition from one member and add one to a
///    member with at least two fewer. With equal subscriptions, counts differ by at most one.
/// 2. **Racks.** The fewest partitions go to a member whose rack holds none of their replicas
///    (KIP-881). A member without a rack is near every partition.
/// 3. **Stickiness.** The fewest partitions leave their owner.
///
/// Where a choice remains, it spreads each topic over the members, except in very large groups with
/// many different subscriptions. The plan does not depend on the order of the members. Partitions
/// that move are [held back](crate::hold_back) for one round, and the next round revokes nothing
/// unless the group has changed again.
///
/// ```
/// use ottla_assignor::{Assignor, ClusterView, CooperativeStickyAssignor, Member};
///
/// let cluster = ClusterView::new().with_topic("t", 4);
/// let a = Member::new("a", ["t"]).with_owned(cluster.partitions(), 1);
/// let plan = CooperativeStickyAssignor.assign(&cluster, &[a, Member::new("b", ["t"])])?;
/// // b gets the other two in the next round, once a has given them up.
/// assert_eq!(plan.to_string(), "a: {t[0,2]}\nb: {}");
/// # Ok::<(), ottla_assignor::AssignError>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct CooperativeStickyAssignor;

impl Assignor for CooperativeStickyAssignor {
    fn name(&self) -> &str {
        COOPERATIVE_STICKY
    }

    fn protocol(&self) -> RebalanceProtocol {
        RebalanceProtocol::Cooperative
    }

    fn assign(
        &self,
        cluster: &ClusterView,
        members: &[Member],
    ) -> Result<GroupAssignment, AssignError> {
        let index = Index::new(cluster, members);
        let claims = Claims::new(&index);
        let mut owners = best_owners(&index, &claims);
        for (partition, owner) in owners.iter_mut().enumerate() {
            if claims.rival(partition, *owner as usize).is_some() {
                *owner = NOBODY;
            }
        }
        Ok(index.plan(&owners))
    }

    /// The generation alone, as Java writes it. Leaders before Java 3.4 look for it only here.
    fn user_data(&self, context: &SubscriptionContext) -> Option<Vec<u8>> {
        Some(context.generation().unwrap_or(-1).to_be_bytes().into())
    }
}

/// The member for each partition, before any is held back.
pub(crate) fn best_owners(index: &Index<'_>, claims: &Claims) -> Vec<u32> {
    let cohorts = index.cohorts();
    let bundles = index.bundles(&cohorts);
    let racks = racks::Racks::new(index, &bundles);

    let mut owners = vec![NOBODY; index.partition_count()];
    for tier in tiers::split(index, &cohorts, bundles) {
        placement::place(index, &cohorts, claims, &racks, &tier, &mut owners);
    }
    owners
}
