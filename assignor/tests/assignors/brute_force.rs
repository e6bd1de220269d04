//! Cooperative-sticky against the best of all possible plans.

use std::collections::BTreeSet;

use fastrand::Rng;
use ottla_assignor::{ClusterView, GroupAssignment, Member, TopicPartition};

use crate::support::{Shape, rejoined, settle};

/// The sum of squared loads, the partitions read across racks, and those not left with their owner.
type Score = (usize, usize, usize);

/// A member that may take a partition, and whether that would cross racks or be a move.
struct Choice {
    member: usize,
    far: usize,
    moved: usize,
}

fn best(choices: &[Vec<Choice>], loads: &mut [usize], far: usize, moved: usize) -> Score {
    let Some((first, rest)) = choices.split_first() else {
        return (loads.iter().map(|load| load * load).sum(), far, moved);
    };
    let scores = first.iter().map(|choice| {
        loads[choice.member] += 1;
        let score = best(rest, loads, far + choice.far, moved + choice.moved);
        loads[choice.member] -= 1;
        score
    });
    scores.min().unwrap()
}

fn assert_optimal(cluster: &ClusterView, members: &[Member]) {
    let wanted = |p: &TopicPartition| members.iter().any(|m| m.subscribes_to(p.topic()));
    let partitions: Vec<_> = cluster.partitions().filter(wanted).collect();
    let racks = |p: &TopicPartition| -> Vec<_> {
        cluster.topic(p.topic()).unwrap().replica_racks(p.partition()).collect()
    };
    let rack_sets: BTreeSet<_> = partitions.iter().map(racks).collect();
    let racks_matter = rack_sets.len() > 1
        && rack_sets.iter().flatten().any(|&rack| members.iter().any(|m| m.rack() == Some(rack)));

    let choices = |allowed: &dyn Fn(&Member, &TopicPartition) -> bool| -> Vec<Vec<_>> {
        let choices_for = |p| {
            let takers = members.iter().enumerate().filter(|(_, m)| allowed(m, p));
            let choice = |(member, m): (usize, &Member)| Choice {
                member,
                far: (racks_matter && m.rack().is_some_and(|r| !racks(p).contains(&r))).into(),
                moved: (!m.owned().contains(p)).into(),
            };
            takers.map(choice).collect()
        };
        partitions.iter().map(choices_for).collect()
    };
    let plan = settle(cluster, members);
    let loads = &mut vec![0; members.len()];
    assert_eq!(
        best(&choices(&|m, p| plan.partitions(m.id()).contains(p)), loads, 0, 0),
        best(&choices(&|m, p| m.subscribes_to(p.topic())), loads, 0, 0),
        "{cluster:?}\n{members:?}\n{plan}"
    );
}

/// Every list of `length` digits below `base`.
fn all_lists(base: usize, length: usize) -> impl Iterator<Item = Vec<usize>> {
    let length = length as u32;
    (0..base.pow(length)).map(move |n| (0..length).map(|at| n / base.pow(at) % base).collect())
}

#[test]
fn sticky_is_optimal_for_every_subscription_and_ownership_of_a_tiny_group() {
    const IDS: [&str; 3] = ["a", "b", "c"];
    const SUBSCRIPTIONS: [&[&str]; 3] = [&["t"], &["u"], &["t", "u"]];
    for (t, u) in [(1, 3), (2, 2)] {
        let cluster = ClusterView::new().with_topic("t", t).with_topic("u", u);
        for subscriptions in all_lists(SUBSCRIPTIONS.len(), IDS.len()) {
            let member = |(id, at): (&&str, usize)| Member::new(*id, SUBSCRIPTIONS[at]);
            let members: Vec<_> = IDS.iter().zip(subscriptions).map(member).collect();
            for owners in all_lists(IDS.len() + 1, t + u) {
                let mut before = GroupAssignment::new();
                for (partition, owner) in cluster.partitions().zip(owners) {
                    before.assign(IDS.get(owner).unwrap_or(&"gone"), partition);
                }
                assert_optimal(&cluster, &rejoined(&members, &before, 1));
            }
        }
    }
}

#[test]
fn sticky_is_optimal_for_random_small_groups() {
    for seed in 0..1_500 {
        let shape = Shape { members: 5, topics: 4, partitions: 2, racks: 0 };
        let (cluster, members) = shape.random_group(&mut Rng::with_seed(seed));
        assert_optimal(&cluster, &members);
    }
}

#[test]
fn sticky_is_optimal_for_random_small_groups_on_racks() {
    for seed in 0..1_500 {
        let shape = Shape { members: 4, topics: 2, partitions: 5, racks: 3 };
        let (cluster, members) = shape.random_group(&mut Rng::with_seed(seed));
        assert_optimal(&cluster, &members);
    }
}
