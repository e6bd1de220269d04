//! What must hold for any group, on seeded random groups too large for brute force.

use std::collections::BTreeSet;

use fastrand::Rng;
use ottla_assignor::{
    Assignor, ClusterView, CooperativeStickyAssignor, GroupAssignment, Member, RangeAssignor,
    RoundRobinAssignor, TestGroup, validate,
};

use crate::support::{Shape, loads, moves, rejoined, round, settle};

const ASSIGNORS: [&dyn Assignor; 3] =
    [&RangeAssignor, &RoundRobinAssignor, &CooperativeStickyAssignor];

fn shape(seed: u64) -> Shape {
    Shape {
        members: 25,
        topics: 12,
        partitions: [3, 30][seed as usize % 2],
        racks: seed as usize % 3 * 2,
    }
}

/// No chain of hand-overs leads from a member to one with at least two partitions fewer.
fn assert_balanced(members: &[Member], plan: &GroupAssignment) {
    let share = |member: &Member| plan.partitions(member.id());
    for start in members {
        let (mut seen, mut givers) = (BTreeSet::new(), vec![start]);
        while let Some(giver) = givers.pop() {
            assert!(share(giver).len() + 1 >= share(start).len(), "{members:?}\n{plan}");
            for (topic, _) in share(giver).by_topic().filter(|(topic, _)| seen.insert(*topic)) {
                givers.extend(members.iter().filter(|member| member.subscribes_to(topic)));
            }
        }
    }
}

#[test]
fn every_assignor_gives_each_partition_one_eligible_owner_whatever_the_member_order() {
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let (cluster, mut members) = shape(seed).random_group(&mut rng);
        for assignor in ASSIGNORS {
            let plan = assignor.assign(&cluster, &members).unwrap();
            validate(&cluster, &members, &plan, assignor.protocol()).unwrap();
            rng.shuffle(&mut members);
            assert_eq!(assignor.assign(&cluster, &members).unwrap(), plan, "seed {seed}");
        }
    }
}

#[test]
fn every_assignor_copes_with_no_members_no_topics_and_no_partitions() {
    let clusters = [0, 2].map(|partitions| ClusterView::new().with_topic("t", partitions));
    for assignor in ASSIGNORS {
        let plan =
            |cluster, members: &[Member]| assignor.assign(cluster, members).unwrap().to_string();
        assert_eq!(plan(&clusters[1], &[]), "");
        assert_eq!(plan(&clusters[1], &[Member::new("a", ["missing"])]), "a: {}");
        assert_eq!(plan(&clusters[0], &[Member::new("a", ["t"])]), "a: {}");
    }
}

#[test]
fn every_assignor_returns_when_topics_have_fewer_partitions_than_uneven_subscribers() {
    let cluster = ClusterView::new().with_topic("t0", 1).with_topic("t1", 2).with_topic("t2", 1);
    for bits in 0..1 << 12 {
        let topics = |m: u32| (0..3).filter(move |t| bits >> (3 * m + t) & 1 == 1);
        let member = |m| Member::new(format!("m{m}"), topics(m).map(|t| format!("t{t}")));
        let members: Vec<_> = (0..4).map(member).collect();
        for assignor in ASSIGNORS {
            let plan = assignor.assign(&cluster, &members).unwrap();
            validate(&cluster, &members, &plan, assignor.protocol()).unwrap();
        }
    }
}

#[test]
fn sticky_is_balanced_and_then_stays_put() {
    for seed in 0..200 {
        let (cluster, members) = shape(seed).random_group(&mut Rng::with_seed(seed));
        let plan = settle(&cluster, &members);
        assert_balanced(&members, &plan);
        assert_eq!(round(&cluster, &rejoined(&members, &plan, 2)), plan, "seed {seed}");
    }
}

#[test]
fn sticky_moves_only_the_surplus_when_subscriptions_are_equal() {
    for seed in 0..200 {
        let shape = Shape { racks: 0, ..shape(seed) };
        let (cluster, members) = shape.random_group(&mut Rng::with_seed(seed));
        let topics = cluster.topics().map(|topic| topic.name());
        let alike =
            |m: &Member| Member::new(m.id(), topics.clone()).with_owned(m.owned().clone(), 1);
        let members: Vec<_> = members.iter().map(alike).collect();

        let plan = settle(&cluster, &members);
        let loads = loads(&plan);
        assert!(loads[loads.len() - 1] - loads[0] <= 1, "seed {seed}");
        let mut owned: Vec<_> = members.iter().map(|member| member.owned().len()).collect();
        owned.sort_unstable();
        let surplus = owned.iter().zip(loads).map(|(owned, load)| owned.saturating_sub(load));
        assert_eq!(moves(&members, &plan), surplus.sum::<usize>(), "seed {seed}");
    }
}

#[test]
fn sticky_needs_no_third_round_as_members_come_go_and_return_stale() {
    for seed in 0..30 {
        let (mut rng, shape) = (Rng::with_seed(seed), shape(seed));
        let mut group = TestGroup::new(shape.random_cluster(&mut rng));
        let (mut present, mut away) = (Vec::<Member>::new(), Vec::new());
        for step in 0..25 {
            let joining = match rng.u8(..8) {
                0 => {
                    group.set_cluster(shape.random_cluster(&mut rng));
                    None
                }
                1 | 2 if !present.is_empty() => {
                    let member = present.swap_remove(rng.usize(..present.len()));
                    away.push(group.leave(member.id()).unwrap());
                    None
                }
                3 | 4 => away.pop(),
                _ => Some(shape.random_member(&mut rng, step)),
            };
            if let Some(member) = joining {
                group.join(member.clone(), CooperativeStickyAssignor);
                present.push(member);
            }
            assert!(group.rebalance().unwrap().rounds() <= 2, "seed {seed}, step {step}");
            assert_balanced(&present, group.assignment());
        }
    }
}
