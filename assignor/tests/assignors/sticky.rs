use ottla_assignor::{
    Assignor, ClusterView, CooperativeStickyAssignor, GroupAssignment, Member, SubscriptionContext,
};

use crate::support::{loads, moves, of, rejoined, round, settle};

fn members(count: usize, topics: &[&str]) -> Vec<Member> {
    (0..count).map(|number| Member::new(format!("m{number}"), topics)).collect()
}

/// For each member, how many partitions of `topic` it has.
fn spread(plan: &GroupAssignment, topic: &str) -> Vec<usize> {
    plan.iter().map(|(_, share)| share.iter().filter(|p| p.topic() == topic).count()).collect()
}

#[test]
fn only_orphaned_partitions_move_when_a_member_leaves() {
    let cluster = ClusterView::new().with_topic("t", 7).with_topic("u", 4);
    let all = members(3, &["t", "u"]);
    for leaver in 0..3 {
        let mut survivors = rejoined(&all, &round(&cluster, &all), 1);
        survivors.remove(leaver);
        let plan = round(&cluster, &survivors);
        assert_eq!((moves(&survivors, &plan), loads(&plan)), (0, vec![5, 6]));
    }
}

#[test]
fn balance_is_reached_through_a_chain_of_members() {
    // Member n reads topics n and n + 1, and only the last has room for the first one's surplus.
    let topic = |n: usize| format!("t{n:03}");
    let cluster = (0..300).fold(ClusterView::new(), |c, n| c.with_topic(topic(n), 1));
    let link = |n: usize| {
        let owned =
            (0..300).filter(|&t| t == n + 1 || (t, n) == (0, 0)).flat_map(|t| of(&topic(t), [0]));
        Member::new(format!("m{n}"), [topic(n), topic(n + 1)]).with_owned(owned, 1)
    };
    let members: Vec<_> = (0..300).map(link).collect();
    let plan = settle(&cluster, &members);
    assert_eq!((moves(&members, &plan), loads(&plan)), (299, vec![1; 300]));
}

#[test]
fn large_group_with_nested_subscriptions_finds_its_only_even_plan() {
    let topic = |n: usize| format!("t{n:03}");
    let cluster = (0..250).fold(ClusterView::new(), |c, n| c.with_topic(topic(n), 4));
    let members: Vec<_> = (0..250).map(|n| Member::new(topic(n), (n..250).map(topic))).collect();
    for (id, share) in round(&cluster, &members).iter() {
        assert_eq!(share, &of(id, 0..4));
    }
}

#[test]
fn racks_outweigh_stickiness_but_not_balance() {
    let cluster = ClusterView::new().with_topic_on_racks("t", [["x"], ["x"], ["x"], ["y"]]);
    let members = [
        Member::new("a", ["t"]).with_rack("x").with_owned(of("t", [0, 3]), 1),
        Member::new("b", ["t"]).with_rack("y").with_owned(of("t", [1, 2]), 1),
    ];
    let plan = settle(&cluster, &members);
    assert_eq!((moves(&members, &plan), loads(&plan)), (2, vec![2, 2]));
    assert!(of("t", [3]).difference(plan.partitions("b")).is_empty());
}

#[test]
fn one_partition_nearer_outweighs_a_move_for_every_member() {
    // A ring: the only other balanced plan moves every partition, and brings one nearer.
    let topic = |n: usize| format!("t{:02}", n % 40);
    let racks = |n| if n == 0 { ["y"] } else { ["z"] };
    let cluster =
        (0..40).fold(ClusterView::new(), |c, n| c.with_topic_on_racks(topic(n), [racks(n)]));
    let member = |n| {
        let member = Member::new(format!("m{n}"), [topic(n), topic(n + 1)]);
        member.with_rack(if n == 39 { "y" } else { "x" }).with_owned(of(&topic(n), [0]), 1)
    };
    let members: Vec<_> = (0..40).map(member).collect();
    assert_eq!(moves(&members, &settle(&cluster, &members)), 40);
}

#[test]
fn racks_move_nothing_when_every_partition_is_on_the_same_ones() {
    let cluster = ClusterView::new().with_topic_on_racks("t", [["x", "y"], ["y", "x"], ["x", "y"]]);
    let members = [
        Member::new("a", ["t"]).with_rack("x").with_owned(of("t", [0]), 1),
        Member::new("b", ["t"]).with_rack("far").with_owned(of("t", [1, 2]), 1),
    ];
    assert_eq!(moves(&members, &round(&cluster, &members)), 0);
}

#[test]
fn each_topic_is_spread_over_the_members() {
    let cluster = ClusterView::new().with_topic("busy", 8).with_topic("quiet", 8);
    let plan = round(&cluster, &members(4, &["busy", "quiet"]));
    assert_eq!(spread(&plan, "busy"), [2; 4]);
}

#[test]
fn each_topic_is_spread_over_members_whose_subscriptions_differ() {
    let cluster =
        ClusterView::new().with_topic("busy", 12).with_topic("quiet", 12).with_topic("rare", 6);
    let mut members = members(3, &["busy", "quiet"]);
    members.push(Member::new("other", ["quiet", "rare"]));
    assert_eq!(spread(&round(&cluster, &members), "busy"), [4, 4, 4, 0]);
}

#[test]
fn orphans_of_a_topic_go_to_members_that_have_little_of_it() {
    let cluster = ClusterView::new().with_topic("t", 4).with_topic("u", 4).with_topic("v", 4);
    for (first, second) in [("t", "u"), ("u", "t")] {
        let members = [
            Member::new("a", ["t", "u"]).with_owned(of(first, 0..2), 1),
            Member::new("b", ["t", "u"]).with_owned(of(second, 0..2), 1),
            Member::new("c", ["u", "v"]).with_owned(of("v", 0..4), 1),
        ];
        assert_eq!(spread(&round(&cluster, &members), "t"), [2, 2, 0]);
    }
}

#[test]
fn new_member_gets_some_of_each_topic() {
    let cluster = ClusterView::new().with_topic("t", 6).with_topic("u", 6);
    for (before, after, expected) in [(1, 2, 3), (2, 3, 2), (4, 6, 1)] {
        let old = members(before, &["t", "u"]);
        let all = rejoined(&members(after, &["t", "u"]), &round(&cluster, &old), 1);
        let plan = settle(&cluster, &all);
        let newcomers: usize = spread(&plan, "t")[before..].iter().sum();
        assert_eq!(newcomers, expected * (after - before), "{plan}");
    }
}

#[test]
fn user_data_is_the_generation_as_java_writes_it() {
    let user_data = |context| CooperativeStickyAssignor.user_data(&context).unwrap();
    let context = SubscriptionContext::new(["t"]);
    assert_eq!(user_data(context.clone()), [0xff; 4]);
    assert_eq!(user_data(context.with_owned(of("t", [0]), 258)), [0, 0, 1, 2]);
    assert_eq!(CooperativeStickyAssignor.name(), "cooperative-sticky");
}
