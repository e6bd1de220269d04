use ottla_assignor::{
    ClusterView, GroupAssignment, Member,
    RebalanceProtocol::{self, Cooperative, Eager},
    validate,
};

use crate::support::tp;

/// `a` reads `t` and `v` and owns `t-0`, `b` reads `t`, and nobody reads `u`.
fn verdict(protocol: RebalanceProtocol, shares: &[(&str, &str, i32)]) -> String {
    let cluster = ClusterView::new().with_topic("t", 2).with_topic("u", 1).with_topic("v", 1);
    let members =
        [Member::new("a", ["t", "v"]).with_owned([tp("t", 0)], 1), Member::new("b", ["t"])];
    let mut plan = GroupAssignment::new();
    plan.assign("a", tp("v", 0));
    shares.iter().for_each(|&(id, topic, partition)| plan.assign(id, tp(topic, partition)));
    validate(&cluster, &members, &plan, protocol)
        .map_or_else(|e| e.to_string(), |()| "valid".into())
}

#[test]
fn invented_member_is_refused() {
    assert_eq!(
        verdict(Eager, &[("c", "t", 0)]),
        r#"the plan names "c", which is not the id of a member of the group"#
    );
}

#[test]
fn invented_partition_is_refused() {
    for (topic, partition) in [("t", 2), ("t", -1), ("x", 0)] {
        assert_eq!(
            verdict(Eager, &[("b", topic, partition)]),
            format!(r#"the plan gives "b" {topic}-{partition}, which does not exist"#)
        );
    }
}

#[test]
fn partition_outside_the_subscription_is_refused() {
    for id in ["a", "b"] {
        assert_eq!(
            verdict(Eager, &[(id, "u", 0)]),
            format!("the plan gives u-0 to {id:?}, which does not subscribe to that topic")
        );
    }
}

#[test]
fn two_owners_are_refused() {
    assert_eq!(
        verdict(Eager, &[("a", "t", 1), ("b", "t", 1)]),
        r#"the plan gives t-1 to both "a" and "b""#
    );
}

#[test]
fn partition_may_go_to_nobody_only_while_it_is_being_revoked() {
    assert_eq!(verdict(Cooperative, &[("b", "t", 1)]), "valid");
    assert_eq!(verdict(Eager, &[("b", "t", 1)]), "the plan gives t-0 to nobody");
    assert_eq!(verdict(Cooperative, &[("a", "t", 0)]), "the plan gives t-1 to nobody");
}

#[test]
fn handing_over_in_the_round_that_revokes_is_refused_only_when_cooperative() {
    let shares = [("b", "t", 0), ("b", "t", 1)];
    assert_eq!(verdict(Eager, &shares), "valid");
    assert_eq!(
        verdict(Cooperative, &shares),
        "the plan gives t-0 to \"b\" while \"a\" still owns it; \
         a cooperative assignor must pass its plan through `hold_back`"
    );
}
