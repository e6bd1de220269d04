use std::{collections::BTreeMap, fmt};

use crate::{Partitions, TopicPartition};

/// A plan: the partitions and user data for each member, by member id.
///
/// A member that the plan does not name gets nothing.
///
/// ```
/// use ottla_assignor::{GroupAssignment, TopicPartition};
///
/// let mut plan = GroupAssignment::new();
/// plan.assign("a", TopicPartition::new("orders", 0));
/// plan.assign_all("b", (1..4).map(|n| TopicPartition::new("orders", n)));
/// assert_eq!(plan.to_string(), "a: {orders[0]}\nb: {orders[1-3]}");
/// assert!(plan.partitions("c").is_empty());
///
/// let mut next = GroupAssignment::new();
/// next.assign_all("c", plan.partitions("b"));
/// assert_eq!(next.to_string(), "c: {orders[1-3]}");
/// ```
#[derive(Clone, Debug, Default)]
pub struct GroupAssignment {
    shares: BTreeMap<String, Share>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Share {
    partitions: Partitions,
    user_data: Option<Vec<u8>>,
}

impl GroupAssignment {
    /// A plan that gives nothing to anybody.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a partition to a member's share.
    pub fn assign(&mut self, member_id: &str, partition: impl Into<TopicPartition>) {
        self.share_mut(member_id).partitions.insert(partition.into());
    }

    /// Adds partitions, owned or borrowed, to a member's share.
    pub fn assign_all(
        &mut self,
        member_id: &str,
        partitions: impl IntoIterator<Item: Into<TopicPartition>>,
    ) {
        self.share_mut(member_id).partitions.extend(partitions.into_iter().map(Into::into));
    }

    /// Sets what the member's [`Assignor::on_assignment`](crate::Assignor::on_assignment) receives.
    pub fn set_user_data(&mut self, member_id: &str, user_data: impl Into<Vec<u8>>) {
        self.share_mut(member_id).user_data = Some(user_data.into());
    }

    /// A member's partitions.
    pub fn partitions(&self, member_id: &str) -> &Partitions {
        const NONE: &Partitions = &Partitions::new();
        self.shares.get(member_id).map_or(NONE, |share| &share.partitions)
    }

    /// A member's user data.
    pub fn user_data(&self, member_id: &str) -> Option<&[u8]> {
        self.shares.get(member_id)?.user_data.as_deref()
    }

    /// Each member that the plan names, in order of id, with its partitions.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Partitions)> + Clone {
        self.shares.iter().map(|(id, share)| (id.as_str(), &share.partitions))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (&str, &mut Partitions)> {
        self.shares.iter_mut().map(|(id, share)| (id.as_str(), &mut share.partitions))
    }

    fn share_mut(&mut self, member_id: &str) -> &mut Share {
        self.shares.entry(member_id.to_owned()).or_default()
    }

    fn filled_shares(&self) -> impl Iterator<Item = (&String, &Share)> {
        self.shares.iter().filter(|(_, share)| **share != Share::default())
    }
}

/// Plans are equal if every member would receive the same, whether or not they name it.
impl PartialEq for GroupAssignment {
    fn eq(&self, other: &Self) -> bool {
        self.filled_shares().eq(other.filled_shares())
    }
}

impl Eq for GroupAssignment {}

/// One line for each member.
impl fmt::Display for GroupAssignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (nth, (id, partitions)) in self.iter().enumerate() {
            write!(f, "{}{}: {partitions}", if nth == 0 { "" } else { "\n" }, id.escape_debug())?;
        }
        Ok(())
    }
}
