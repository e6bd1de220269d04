//! Groups as an operator sees them: listing, describing and deleting.

use ottla_protocol::{
    ErrorCode,
    messages::{DescribedGroup, ListedGroup},
};

use super::{GroupState, Groups, Membership};

impl GroupState {
    /// In Kafka, a commit from outside creates an empty classic group.
    pub(crate) fn exists(&self) -> bool {
        !matches!(self.membership, Membership::Absent) || !self.history.is_empty()
    }

    /// To DescribeGroups, a group of another kind is dead.
    pub(crate) fn described_as_classic(&self) -> DescribedGroup {
        let state = match &self.membership {
            Membership::Classic(group) => return group.described(),
            Membership::Absent if self.exists() => "Empty",
            _ => "Dead",
        };
        DescribedGroup { group_state: state.to_owned(), ..Default::default() }
    }

    pub(crate) fn state_name(&self) -> String {
        match &self.membership {
            Membership::Absent | Membership::Classic(_) => self.described_as_classic().group_state,
            _ if !self.has_members() => "Empty".to_owned(),
            Membership::Consumer(group) if !group.is_stable() => "Reconciling".to_owned(),
            Membership::Consumer(_) | Membership::Share(_) => "Stable".to_owned(),
        }
    }

    fn has_members(&self) -> bool {
        match &self.membership {
            Membership::Share(group) => !group.describe().is_empty(),
            _ => !self.is_empty(),
        }
    }

    /// Whether a member may be reading the topic, so that its offsets must stay.
    pub(crate) fn subscribes_to(&self, topic: &str) -> bool {
        match &self.membership {
            Membership::Absent | Membership::Share(_) => false,
            Membership::Classic(it) => it.subscribed_topics().is_none_or(|all| all.contains(topic)),
            Membership::Consumer(it) => it.subscribed_topics().contains(topic),
        }
    }

    pub(crate) fn delete(&mut self) -> Result<(), ErrorCode> {
        if !self.exists() {
            return Err(ErrorCode::GROUP_ID_NOT_FOUND);
        } else if self.has_members() {
            return Err(ErrorCode::NON_EMPTY_GROUP);
        }
        *self = Self { coordinator: self.coordinator, ..Default::default() };
        Ok(())
    }

    fn listed(&self, id: &str) -> ListedGroup {
        let (group_type, protocol_type) = match &self.membership {
            Membership::Consumer(_) => ("consumer", "consumer".to_owned()),
            Membership::Share(_) => ("share", "share".to_owned()),
            _ => ("classic", self.described_as_classic().protocol_type),
        };
        ListedGroup {
            group_id: id.to_owned(),
            protocol_type,
            group_state: self.state_name(),
            group_type: group_type.to_owned(),
            ..Default::default()
        }
    }
}

impl Groups {
    /// The groups of one broker that a client may see.
    pub(crate) fn listed_at(&self, broker: i32) -> impl Iterator<Item = ListedGroup> {
        let shown = self.0.iter().filter(move |(_, group)| {
            group.coordinator == Some(broker) && group.exists() && !group.denied
        });
        shown.map(|(id, group)| group.listed(id))
    }
}
