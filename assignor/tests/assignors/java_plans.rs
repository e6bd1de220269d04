//! Range and roundrobin against plans that Kafka's Java client made.

use ottla_assignor::{
    Assignor, ClusterView, GroupAssignment, Member, RangeAssignor, RoundRobinAssignor,
};

const GROUPS: &str = include_str!("java_plans.txt");

fn assert_same_plans_as_java(assignor: impl Assignor) {
    let mut compared = 0;
    for group in GROUPS.split("\nseed ").skip(1) {
        let (mut cluster, mut members) = (ClusterView::new(), Vec::new());
        for line in group.lines() {
            match &line.split(' ').collect::<Vec<_>>()[..] {
                ["topic", name, partitions @ ..] => {
                    let racks = partitions.iter().map(|racks| racks.matches(char::is_alphabetic));
                    cluster = cluster.with_topic_on_racks(*name, racks);
                }
                ["member", id, instance, rack, topics @ ..] => {
                    let member = Member::new(*id, topics).with_rack(rack.trim_matches('-'));
                    members.push(match *instance {
                        "-" => member,
                        instance => member.with_instance_id(instance),
                    });
                }
                [name, owners @ ..] if *name == assignor.name() => {
                    let mut expected = GroupAssignment::new();
                    for (partition, owner) in cluster.partitions().zip(owners.concat().chars()) {
                        if let Some(owner) = owner.to_digit(10) {
                            expected.assign(members[owner as usize].id(), partition);
                        }
                    }
                    assert_eq!(
                        assignor.assign(&cluster, &members).unwrap(),
                        expected,
                        "seed {group}"
                    );
                    compared += 1;
                }
                _ => {}
            }
        }
    }
    assert_eq!(compared, 500);
}

#[test]
fn range_makes_the_same_plans_as_java() {
    assert_same_plans_as_java(RangeAssignor);
}

#[test]
fn round_robin_makes_the_same_plans_as_java() {
    assert_same_plans_as_java(RoundRobinAssignor);
}
