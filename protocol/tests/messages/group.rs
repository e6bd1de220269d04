use bytes::Bytes;
use ottla_protocol::{
    TopicPartition,
    group::{Assignment, Subscription},
};

use crate::java::fixtures;

fn partitions() -> Vec<TopicPartition> {
    [("a", 0), ("a", 2), ("b", 1)].map(|(topic, index)| TopicPartition::new(topic, index)).into()
}

/// What is left of the fixtures' subscription in one version.
fn subscription(version: i16) -> Subscription {
    Subscription {
        topics: vec!["a".into(), "b".into()],
        user_data: Some("data".into()),
        owned_partitions: if version >= 1 { partitions() } else { Vec::new() },
        generation_id: if version >= 2 { 7 } else { -1 },
        rack_id: (version >= 3).then(|| "east".into()),
        ..Default::default()
    }
}

fn relabel(bytes: &[u8], version: i16, trailing: &[u8]) -> Bytes {
    [&version.to_be_bytes(), &bytes[2..], trailing].concat().into()
}

#[test]
fn subscriptions_are_read_and_written_as_java_does() {
    let mut shuffled = subscription(3);
    shuffled.topics.reverse();
    shuffled.owned_partitions.reverse();
    for fixture in fixtures("Subscription") {
        assert_eq!(Subscription::decode(&fixture.bytes), Ok(subscription(fixture.version)));
        assert_eq!(shuffled.encode_version(fixture.version), Ok(fixture.bytes));
    }
    assert_eq!(shuffled.encode(), shuffled.encode_version(3));
}

#[test]
fn assignments_are_read_and_written_as_java_does() {
    let assignment = Assignment {
        partitions: partitions(),
        user_data: Some("data".into()),
        ..Default::default()
    };
    for fixture in fixtures("Assignment") {
        assert_eq!(Assignment::decode(&fixture.bytes).as_ref(), Ok(&assignment));
        assert_eq!(assignment.encode_version(fixture.version), Ok(fixture.bytes));
    }
}

#[test]
fn a_newer_version_is_read_as_the_latest() {
    let newer = relabel(&subscription(3).encode().unwrap(), 9, b"more");
    assert_eq!(Subscription::decode(&newer), Ok(subscription(3)));
    let newer = relabel(&Assignment::default().encode().unwrap(), 9, b"more");
    assert_eq!(Assignment::decode(&newer), Ok(Assignment::default()));
}

#[test]
fn version_1_may_omit_the_owned_list_but_not_half_of_it() {
    let v0 = subscription(0).encode_version(0).unwrap();
    assert_eq!(Subscription::decode(&relabel(&v0, 1, b"")), Ok(subscription(0)));
    assert!(Subscription::decode(&relabel(&v0, 1, &[0, 0, 0, 1])).is_err());
    assert!(Subscription::decode(&relabel(&v0, -1, b"")).is_err());
}

#[test]
fn an_empty_rack_is_none() {
    let empty = Subscription { rack_id: Some(String::new()), ..Default::default() };
    assert_eq!(Subscription::decode(&empty.encode().unwrap()).unwrap().rack_id, None);
}

#[test]
fn no_bytes_are_an_empty_assignment_but_no_subscription() {
    assert_eq!(Assignment::decode(&Bytes::new()), Ok(Assignment::default()));
    assert!(Subscription::decode(&Bytes::new()).is_err());
}

#[test]
fn the_sticky_generation_is_found_wherever_a_client_put_it() {
    let generation = |generation_id, data: &'static [u8]| {
        Subscription { generation_id, user_data: Some(data.into()), ..Default::default() }
            .sticky_generation()
    };
    assert_eq!(generation(0, &[0, 0, 0, 5]), Some(0));
    assert_eq!(generation(-1, &[0, 0, 0, 5]), Some(5));
    assert_eq!(generation(-1, &[0xff; 4]), None);
    assert_eq!(
        generation(-1, &[0, 0, 0, 1, 0, 1, b't', 0, 0, 0, 1, 0, 0, 0, 3, 0, 0, 0, 6]),
        Some(6)
    );
    assert_eq!(generation(-1, b"nonsense"), None);
    assert_eq!(generation(-1, b""), None);
}
