//! The broker's own assignors, for KIP-848 groups.

use ottla_assignor::{
    Assignor, ClusterView, CooperativeStickyAssignor, GroupAssignment, Member, RangeAssignor,
};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ServerAssignor {
    Range,
    #[default]
    Uniform,
}

impl ServerAssignor {
    pub(crate) fn named(name: &str) -> Option<Self> {
        [Self::Range, Self::Uniform].into_iter().find(|assignor| assignor.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::Uniform => "uniform",
        }
    }

    /// Gives every partition an owner. Each member's claim is its previous target.
    pub(super) fn assign(self, cluster: &ClusterView, mut members: Vec<Member>) -> GroupAssignment {
        let assignor: &dyn Assignor = match self {
            Self::Range => &RangeAssignor,
            Self::Uniform => &CooperativeStickyAssignor,
        };
        let total = cluster.partitions().count();
        // The sticky assignor needs a second round to move a partition, so that its owner can
        // give it up first. KIP-848 handles the handover itself, so run the rounds back to back.
        loop {
            let plan = assignor.assign(cluster, &members).expect("built-in assignors do not fail");
            if plan.iter().map(|(_, share)| share.len()).sum::<usize>() == total {
                return plan;
            }
            let let_go = |member: Member| {
                let share = plan.partitions(member.id());
                member.with_owned(share.iter().cloned(), 0)
            };
            members = members.into_iter().map(let_go).collect();
        }
    }
}
