//! Groups of 2,000 members on 500 topics of 2,000 partitions each.

use ottla_assignor::{ClusterView, Member, TopicPartition};

const TOPICS: usize = 500;
const MEMBERS: usize = 2_000;

/// Names that ended in the number would collide in Java's hash tables and slow it unfairly.
fn topic(number: usize) -> String {
    format!("topic-{number:03}-events")
}

pub(crate) fn cluster() -> ClusterView {
    (0..TOPICS)
        .fold(ClusterView::new(), |cluster, number| cluster.with_topic(topic(number), MEMBERS))
}

/// Members that subscribe to every topic and own nothing.
pub(crate) fn fresh() -> Vec<Member> {
    (0..MEMBERS)
        .map(|number| Member::new(format!("member-{number:04}"), (0..TOPICS).map(topic)))
        .collect()
}

/// Each member owns one partition of each topic.
fn settled() -> Vec<Member> {
    let own = |(number, member): (i32, Member)| {
        member.with_owned((0..TOPICS).map(|at| TopicPartition::new(topic(at), number)), 1)
    };
    (0..).zip(fresh()).map(own).collect()
}

/// Subscribes to half of the topics.
fn different() -> Member {
    Member::new("member-different", (0..TOPICS / 2).map(topic))
}

pub(crate) type Case = (&'static str, fn() -> Vec<Member>);

pub(crate) const CASES: [Case; 4] = [
    ("fresh", fresh),
    ("one leaves", || settled().split_off(1)),
    ("fresh, one differs", || fresh().into_iter().skip(1).chain([different()]).collect()),
    ("one that differs joins", || settled().into_iter().chain([different()]).collect()),
];
