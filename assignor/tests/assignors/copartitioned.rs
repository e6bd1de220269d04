//! The sticky assignor that keeps partitions of one number together.

use fastrand::Rng;
use ottla_assignor::{
    Assignor, ClusterView, CopartitionedStickyAssignor, GroupAssignment, Member, RebalanceProtocol,
    TestGroup, validate,
};

use crate::support::{Shape, loads, moves, of, rejoined};

const TOPICS: [&str; 3] = ["orders", "payments", "refunds"];

fn cluster(partitions: usize) -> ClusterView {
    TOPICS.iter().fold(ClusterView::new(), |cluster, topic| cluster.with_topic(*topic, partitions))
}

fn round(cluster: &ClusterView, members: &[Member]) -> GroupAssignment {
    let plan = CopartitionedStickyAssignor.assign(cluster, members).unwrap();
    validate(cluster, members, &plan, RebalanceProtocol::Cooperative).unwrap();
    plan
}

fn assert_together(cluster: &ClusterView, members: &[Member], plan: &GroupAssignment) {
    let subscribers = |topic| members.iter().map(move |member| member.subscribes_to(topic));
    for (a, b) in cluster.topics().flat_map(|a| cluster.topics().map(move |b| (a, b))) {
        if a.partition_count() == b.partition_count()
            && subscribers(a.name()).eq(subscribers(b.name()))
        {
            for (_, share) in plan.iter() {
                let mut pairs = a.partitions().zip(b.partitions());
                assert!(pairs.all(|(a, b)| share.contains(&a) == share.contains(&b)), "{plan}");
            }
        }
    }
}

#[test]
fn members_that_come_and_go_move_the_fewest_whole_sets() {
    let (mut group, mut members) = (TestGroup::new(cluster(12)), Vec::new());
    for (id, moved_sets) in [("a", 0), ("b", 6), ("c", 4), ("d", 3)] {
        members.push(Member::new(id, TOPICS));
        group.join(Member::new(id, TOPICS), CopartitionedStickyAssignor);
        assert_eq!(group.rebalance().unwrap().moved().len(), moved_sets * TOPICS.len());
        assert_eq!(loads(group.assignment()), vec![36 / members.len(); members.len()]);
        assert_together(&cluster(12), &members, group.assignment());
    }
    group.leave("b");
    assert!(group.rebalance().unwrap().moved().is_empty());
    assert_eq!(loads(group.assignment()), [12; 3]);
    assert_together(&cluster(12), &members, group.assignment());
}

#[test]
fn scattered_set_goes_to_the_member_with_most_of_it() {
    let cluster = cluster(1).with_topic("returns", 1);
    let member = |id| Member::new(id, TOPICS.into_iter().chain(["returns"]));
    let members = [
        member("a").with_owned(of("orders", [0]), 1),
        member("b").with_owned(of("payments", [0]).union(&of("refunds", [0])), 1),
    ];
    let first = round(&cluster, &members);
    assert_eq!(first.to_string(), "a: {}\nb: {payments[0], refunds[0], returns[0]}");
    assert_eq!(round(&cluster, &rejoined(&members, &first, 2)).partitions("b").len(), 4);
}

#[test]
fn set_goes_to_the_rack_that_holds_all_of_it() {
    let cluster = ClusterView::new()
        .with_topic_on_racks("orders", [["x", "y"], ["x", "y"]])
        .with_topic_on_racks("payments", [["y", "z"], ["x", "z"]]);
    let members = ["x", "y"].map(|rack| Member::new(rack, TOPICS).with_rack(rack));
    let plan = round(&cluster, &members);
    assert_eq!(plan.to_string(), "x: {orders[1], payments[1]}\ny: {orders[0], payments[0]}");
}

#[test]
fn any_group_settles_in_two_rounds_with_its_sets_together() {
    let shape = Shape { members: 4, topics: 6, partitions: 3, racks: 3 };
    for seed in 0..2000 {
        let (cluster, members) = shape.random_group(&mut Rng::with_seed(seed));
        let second = rejoined(&members, &round(&cluster, &members), 2);
        let plan = round(&cluster, &second);
        assert_eq!(moves(&second, &plan), 0, "seed {seed}");
        // The eager rules demand that every partition has a member.
        validate(&cluster, &members, &plan, RebalanceProtocol::Eager).unwrap();
        assert_together(&cluster, &members, &plan);
    }
}
