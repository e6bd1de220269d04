use ottla_admin::{CommitOffset, Error, ErrorCode as E, GroupType};
use ottla_consumer::GroupProtocol;
use ottla_testkit::{Cluster, Release};

use crate::support::*;

const PROTOCOLS: [(GroupProtocol, GroupType); 2] =
    [(GroupProtocol::Classic, GroupType::Classic), (GroupProtocol::Consumer, GroupType::Consumer)];

#[tokio::test(start_paused = true)]
async fn a_group_is_described_with_its_protocol_members_and_assignments() {
    for (protocol, group_type) in PROTOCOLS {
        let cluster = cluster();
        let (admin, _member) = (connect(&cluster).await, member(&cluster, "g", protocol).await);
        let mut found = admin.describe_groups(["g", "typo"]).await;
        assert!(matches!(found["typo"], Err(Error::UnknownGroup { .. })));
        let group = found.remove("g").unwrap().unwrap();
        assert_eq!((group.group_type, group.state.as_str()), (group_type, "Stable"));
        assert_eq!(group.assignor, cluster.group("g").assignor());
        let [only] = &group.members[..] else { panic!("{group:?}") };
        assert_eq!(only.client_id, "worker");
        assert_eq!(only.assignment, [orders(0), orders(1)]);

        let listed = admin.list_groups().await.unwrap();
        assert_eq!((listed.len(), listed["g"].group_type), (1, group_type));
    }
}

#[tokio::test(start_paused = true)]
async fn the_list_has_the_groups_of_every_broker() {
    let cluster = cluster();
    for (broker, id) in (0..).zip(["a", "b", "c"]) {
        cluster.group(id).set_committed("orders", 0, 1);
        cluster.group(id).move_coordinator(broker);
    }
    let listed = connect(&cluster).await.list_groups().await.unwrap();
    assert_eq!(Vec::from_iter(listed.keys()), ["a", "b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn only_a_group_without_members_can_be_changed() {
    for (protocol, _) in PROTOCOLS {
        let cluster = cluster();
        let (admin, member) = (connect(&cluster).await, member(&cluster, "g", protocol).await);
        let set = || admin.set_group_offsets("g", [(orders(0), 4)]);
        assert_eq!(codes(set().await), [E::NON_EMPTY_GROUP]);
        let deleted = admin.delete_group_offsets("g", ["orders"]).await;
        assert_eq!(codes(deleted), [E::GROUP_SUBSCRIBED_TO_TOPIC]);
        assert_eq!(codes(admin.delete_groups(["g"]).await), [E::NON_EMPTY_GROUP]);

        member.close().await.unwrap();
        assert_eq!(codes(set().await), [E::NONE]);
        assert_eq!(cluster.group("g").committed("orders", 0), Some(4));
        assert_eq!(codes(admin.delete_group_offsets("g", ["orders"]).await), [E::NONE]);
        assert!(admin.group_offsets("g").await.unwrap().is_empty());
        let deleted = admin.delete_groups(["g", "typo"]).await;
        assert_eq!(codes(deleted), [E::NONE, E::GROUP_ID_NOT_FOUND]);
        assert!(matches!(admin.group_offsets("g").await, Err(Error::UnknownGroup { .. })));
    }
}

#[tokio::test(start_paused = true)]
async fn offsets_read_back_as_they_were_set_on_every_release() {
    for release in [Release::V2_1, Release::V2_8, Release::V3_9, Release::V4_4] {
        let cluster = filled(Cluster::builder().release(release).start());
        let admin = connect(&cluster).await;
        let noted = CommitOffset::new(4).with_metadata("note").with_leader_epoch(0);
        let offsets = [(orders(0), noted.clone()), (orders(1), (-1).into()), (orders(2), 1.into())];
        let mut set = admin.set_group_offsets("new", offsets).await;
        assert!(matches!(set.remove(&orders(1)), Some(Err(Error::Usage { .. }))));
        assert_eq!(codes(set), [E::NONE, E::UNKNOWN_TOPIC_OR_PARTITION]);
        let read = values(admin.group_offsets("new").await.unwrap());
        assert_eq!(Vec::from_iter(read.into_iter().map(CommitOffset::from)), [noted]);
        assert_eq!(admin.list_groups().await.unwrap()["new"].group_type, GroupType::Classic);
    }
}
