//! Assignors that a user might write, run in a `TestGroup`.

use std::sync::{Arc, Mutex};

use ottla_assignor::{
    AssignError, AssignmentContext, Assignor, ClusterView, CooperativeStickyAssignor,
    GroupAssignment, Member, RangeAssignor, RebalanceProtocol, SubscriptionContext, TestGroup,
    hold_back,
};

use crate::support::of;

type Plan = fn(&ClusterView, &[Member]) -> Result<GroupAssignment, AssignError>;

/// A cooperative assignor that notes what its hooks see.
struct Custom(Plan, Mutex<Vec<String>>);

impl Assignor for Custom {
    fn name(&self) -> &str {
        "custom"
    }

    fn protocol(&self) -> RebalanceProtocol {
        RebalanceProtocol::Cooperative
    }

    fn assign(
        &self,
        cluster: &ClusterView,
        members: &[Member],
    ) -> Result<GroupAssignment, AssignError> {
        self.0(cluster, members)
    }

    fn user_data(&self, context: &SubscriptionContext) -> Option<Vec<u8>> {
        let topics: Vec<_> = context.topics().collect();
        Some(format!("{topics:?} {} {:?}", context.owned(), context.generation()).into())
    }

    fn on_assignment(&self, context: &AssignmentContext) {
        let echo = String::from_utf8_lossy(context.user_data().unwrap_or_default());
        let note = format!("{echo} -> {} {}", context.partitions(), context.generation());
        self.1.lock().unwrap().push(note);
    }
}

/// `a` owns both partitions from generation 4, and `b` is new.
fn group(plan: Plan) -> (TestGroup, Arc<Custom>) {
    let mut group = TestGroup::new(ClusterView::new().with_topic("t", 2));
    let watched = Arc::new(Custom(plan, Mutex::default()));
    group
        .join(Member::new("a", ["t"]).with_owned(of("t", 0..2), 4), Custom(plan, Mutex::default()));
    group.join(Member::new("b", ["t"]), watched.clone());
    (group, watched)
}

#[test]
fn user_data_travels_both_ways_in_every_round() {
    let (mut group, b) = group(|cluster, members| {
        let mut plan = RangeAssignor.assign(cluster, members)?;
        hold_back(cluster, members, &mut plan);
        plan.set_user_data("b", members[0].user_data().unwrap());
        Ok(plan)
    });
    let summary = group.rebalance().unwrap();
    assert_eq!((summary.rounds(), summary.moved()), (2, &of("t", [1])));
    assert_eq!(
        *b.1.lock().unwrap(),
        [r#"["t"] {t[0-1]} Some(4) -> {} 5"#, r#"["t"] {t[0]} Some(5) -> {t[1]} 6"#]
    );
    assert_eq!(format!("{:?}", &b as &dyn Assignor), r#"Assignor("custom")"#);
}

#[test]
fn new_member_joins_without_a_generation() {
    let (mut group, _) = group(|_, members| {
        Err(AssignError::other(String::from_utf8_lossy(members[1].user_data().unwrap())))
    });
    assert_eq!(group.rebalance().unwrap_err().to_string(), r#"["t"] {} None"#);
}

#[test]
fn cooperative_assignor_that_forgets_to_hold_back_is_caught() {
    let (mut group, b) = group(|cluster, members| RangeAssignor.assign(cluster, members));
    assert!(matches!(group.rebalance(), Err(AssignError::StillOwned { .. })));
    assert!(b.1.lock().unwrap().is_empty());
}

#[test]
fn assignor_that_changes_its_mind_every_round_is_caught() {
    let to_the_poorest: Plan = |cluster, members| {
        let poorest = members.iter().min_by_key(|member| member.owned().len()).unwrap();
        let mut plan = GroupAssignment::new();
        plan.assign_all(poorest.id(), cluster.partitions());
        hold_back(cluster, members, &mut plan);
        Ok(plan)
    };
    let (mut group, _) = group(to_the_poorest);
    // With one partition owned and one free, each round revokes the one and hands out the other.
    let a = Member::new("a", ["t"]).with_owned(of("t", [0]), 4);
    group.join(a, Custom(to_the_poorest, Mutex::default()));
    assert!(matches!(group.rebalance(), Err(AssignError::Unsettled { rounds: 20, .. })));
}

#[test]
fn assignors_own_error_comes_out_unchanged() {
    let (mut group, _) = group(|_, _| Err(AssignError::other("no capacity")));
    assert_eq!(group.rebalance().unwrap_err().to_string(), "no capacity");
}

#[test]
fn assignor_sends_no_user_data_unless_it_says_so() {
    assert_eq!(RangeAssignor.user_data(&SubscriptionContext::new(["t"])), None);
}

#[test]
fn eager_group_hands_over_in_one_round() {
    let mut group = TestGroup::new(ClusterView::new().with_topic("t", 2));
    group.join(Member::new("b", ["t"]), RangeAssignor);
    group.rebalance().unwrap();
    group.join(Member::new("a", ["t"]), RangeAssignor);
    let summary = group.rebalance().unwrap();
    assert_eq!((summary.rounds(), summary.moved()), (1, &of("t", [0])));
}

#[test]
fn test_group_follows_the_cluster_and_its_members() {
    let mut group = TestGroup::new(ClusterView::new());
    group.join(Member::new("a", ["t"]), CooperativeStickyAssignor);
    group.set_cluster(ClusterView::new().with_topic("t", 3));
    group.rebalance().unwrap();
    assert_eq!(group.assignment().to_string(), "a: {t[0-2]}");
    assert_eq!(group.leave("a").unwrap().owned(), &of("t", 0..3));
    group.rebalance().unwrap();
    assert_eq!(group.assignment(), &GroupAssignment::new());
}
