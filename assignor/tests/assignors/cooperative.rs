//! Who may have a partition that members claim.

use ottla_assignor::{
    AssignError, ClusterView, GroupAssignment, Member, RebalanceProtocol, hold_back, validate,
};
use ottla_protocol::group::Subscription;

use crate::support::{loads, of, round, settle, tp};

/// Which members may have `t-0` this round, when `a`, `b`, ... claim it with these generations and
/// `z` does not. `hold_back` and `validate` must agree.
fn allowed(generations: &[i32]) -> String {
    let cluster = ClusterView::new().with_topic("t", 1);
    let claim = |(id, &generation)| Member::new(id, ["t"]).with_owned([tp("t", 0)], generation);
    let mut members: Vec<_> = ('a'..).zip(generations).map(claim).collect();
    members.push(Member::new("z", ["t"]));

    let allowed = members.iter().map(Member::id).filter(|id| {
        let check = |plan: &_| validate(&cluster, &members, plan, RebalanceProtocol::Cooperative);
        let mut plan = GroupAssignment::new();
        plan.assign(id, tp("t", 0));
        let refused = matches!(check(&plan), Err(AssignError::StillOwned { .. }));
        hold_back(&cluster, &members, &mut plan);
        check(&plan).unwrap();
        assert_eq!(plan.partitions(id).is_empty(), refused);
        !refused
    });
    allowed.collect()
}

#[test]
fn unclaimed_partition_is_handed_over_at_once() {
    assert_eq!(allowed(&[]), "z");
}

#[test]
fn uncontested_claim_stands_whatever_its_generation() {
    assert_eq!(allowed(&[3]), "a");
    assert_eq!(allowed(&[-1]), "a");
}

#[test]
fn newer_claim_wins() {
    assert_eq!(allowed(&[4, 3]), "a");
    assert_eq!(allowed(&[3, 4]), "b");
    assert_eq!(allowed(&[-1, 0]), "b");
    assert_eq!(allowed(&[3, 3, 4]), "c");
    assert_eq!(allowed(&[4, 3, 3]), "a");
}

#[test]
fn tie_voids_both_claims() {
    for generations in [&[4, 4][..], &[-1, -1], &[4, 3, 4], &[4, 4, 3], &[4, 4, 4]] {
        assert_eq!(allowed(generations), "");
    }
}

#[test]
fn member_that_missed_a_round_does_not_take_its_old_partitions_back_at_once() {
    let cluster = ClusterView::new().with_topic("t", 2);
    let members = [
        Member::new("current", ["t"]).with_owned(of("t", 0..2), 5),
        Member::new("stale", ["t"]).with_owned(of("t", 0..2), 4),
    ];
    assert_eq!(round(&cluster, &members).to_string(), "current: {t[0]}\nstale: {}");
    assert_eq!(settle(&cluster, &members).to_string(), "current: {t[0]}\nstale: {t[1]}");
}

#[test]
fn partition_claimed_twice_in_one_generation_rests_for_a_round() {
    let cluster = ClusterView::new().with_topic("t", 3);
    let members = [
        Member::new("a", ["t"]).with_owned(of("t", [0, 1]), 5),
        Member::new("b", ["t"]).with_owned(of("t", [1, 2]), 5),
    ];
    assert_eq!(round(&cluster, &members).to_string(), "a: {t[0]}\nb: {t[2]}");
    assert_eq!(loads(&settle(&cluster, &members)), [1, 2]);
}

#[test]
fn owner_that_no_longer_subscribes_gives_up_first() {
    let cluster = ClusterView::new().with_topic("t", 2);
    let members = [Member::new("a", ["u"]).with_owned([tp("t", 0)], 1), Member::new("b", ["t"])];
    assert_eq!(round(&cluster, &members).to_string(), "a: {}\nb: {t[1]}");
}

#[test]
fn claims_on_partitions_that_do_not_exist_are_ignored() {
    let cluster = ClusterView::new().with_topic("t", 1).with_topic("u", 1);
    let ghosts = [tp("gone", 0), tp("t", -1), tp("t", 1), tp("t", i32::MAX), tp("u", i32::MIN)];
    let members = [Member::new("a", ["t"]).with_owned(ghosts, 1), Member::new("b", ["u"])];
    assert_eq!(round(&cluster, &members).to_string(), "a: {t[0]}\nb: {u[0]}");
}

#[test]
fn hold_back_leaves_mistakes_for_validate_to_report() {
    let cluster = ClusterView::new().with_topic("t", 1);
    let members = [Member::new("a", ["t"]).with_owned([tp("t", 0)], 1)];
    let mut plan = GroupAssignment::new();
    plan.assign("a", tp("t", 9));
    plan.assign("stranger", tp("t", 0));
    let before = plan.clone();
    hold_back(&cluster, &members, &mut plan);
    assert_eq!(plan, before);
}

/// The user data of librdkafka and franz-go: partition `t-1`, and then generation 7.
const OLD_ASSIGNMENT: &[u8] = b"\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x01\0\0\0\x07";

fn from_the_wire(generation_id: i32, user_data: &'static [u8], assignor: &str) -> Member {
    let subscription = Subscription {
        topics: vec!["u".into(), "t".into(), "u".into()],
        user_data: Some(user_data.into()),
        owned_partitions: vec![tp("t", 0)],
        generation_id,
        rack_id: Some("x".into()),
        ..Default::default()
    };
    Member::from_subscription("a", Some("i".into()), subscription, assignor)
}

#[test]
fn ownership_comes_from_the_subscription_and_not_from_user_data() {
    let expected = Member::new("a", ["t", "u"])
        .with_instance_id("i")
        .with_rack("x")
        .with_owned([tp("t", 0)], 9)
        .with_user_data(OLD_ASSIGNMENT);
    assert_eq!(from_the_wire(9, OLD_ASSIGNMENT, "cooperative-sticky"), expected);
}

#[test]
fn generation_comes_from_user_data_only_for_older_sticky_members() {
    assert_eq!(from_the_wire(-1, OLD_ASSIGNMENT, "cooperative-sticky").generation(), Some(7));
    assert_eq!(from_the_wire(-1, &[0, 0, 0, 8], "cooperative-sticky").generation(), Some(8));
    assert_eq!(from_the_wire(-1, &[0, 0, 0, 8], "capacity").generation(), None);
    assert_eq!(from_the_wire(0, &[0, 0, 0, 8], "capacity").generation(), Some(0));
}
