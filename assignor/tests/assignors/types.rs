use std::{
    collections::{BTreeSet, HashSet},
    error::Error,
};

use fastrand::Rng;
use ottla_assignor::{
    AssignError, ClusterView, GroupAssignment, Member, Partitions, RebalanceProtocol, TestGroup,
};

use crate::support::{of, tp};

#[test]
fn partitions_behave_as_an_ordered_set() {
    let mut rng = Rng::with_seed(0);
    let (mut set, mut model) = (Partitions::new(), BTreeSet::new());
    for _ in 0..3_000 {
        let mut any = || tp(rng.choice(["a", "b"]).unwrap(), rng.i32(0..4));
        let (one, mut list) = (any(), vec![any(), any(), any()]);
        list.truncate(rng.usize(..=3));
        let (other, other_model) = (Partitions::from(list.clone()), list.iter().cloned().collect());
        let (snapshot, snapshot_model) = (set.clone(), model.clone());
        match rng.u8(..5) {
            0 => assert_eq!(set.insert(one.clone()), model.insert(one.clone())),
            1 => assert_eq!(set.remove(&one), model.remove(&one)),
            2 => {
                set.extend(&list);
                model.extend(list);
            }
            _ => {
                set.retain(|partition| *partition < one);
                model.retain(|partition| *partition < one);
            }
        }
        assert!(set.iter().eq(&model));
        assert!(snapshot.into_iter().eq(snapshot_model));
        assert_eq!((set.len(), set.is_empty()), (model.len(), model.is_empty()));
        assert_eq!(set.contains(&one), model.contains(&one));
        assert_eq!(set == other, model == other_model);
        assert!(set.difference(&other).iter().eq(model.difference(&other_model)));
        assert!(set.intersection(&other).iter().eq(model.intersection(&other_model)));
        assert!(set.union(&other).iter().eq(model.union(&other_model)));
    }
}

#[test]
fn emptied_partitions_equal_new_ones() {
    let mut emptied = of("t", [0]);
    emptied.remove(&tp("t", 0));
    assert_eq!(HashSet::from([emptied, Partitions::default(), of("t", [1])]).len(), 2);
}

#[test]
fn partitions_print_compactly_on_one_line() {
    let set = of("t", [0, 1, 2, 4, 6, 7, i32::MAX]).union(&[tp("a\nb", 3)].into());
    assert_eq!(set.to_string(), r"{a\nb[3], t[0-2,4,6-7,2147483647]}");
    assert_eq!(format!("{set:#?}"), set.to_string());
    assert_eq!(Partitions::new().to_string(), "{}");
}

#[test]
fn plans_are_equal_when_members_would_receive_the_same() {
    let mut plan = GroupAssignment::new();
    plan.assign_all("a", Partitions::new());
    assert_eq!(plan, GroupAssignment::new());
    plan.set_user_data("a", []);
    assert_ne!(plan, GroupAssignment::new());
    assert_eq!((plan.user_data("a"), plan.user_data("b")), (Some(&[][..]), None));
}

#[test]
fn cluster_view_does_not_depend_on_how_it_was_told() {
    let on = |racks: &[&[&str]]| ClusterView::new().with_topic_on_racks("t", racks.iter().copied());
    assert_eq!(on(&[&[], &[]]), ClusterView::new().with_topic("t", 9).with_topic("t", 2));
    assert_eq!(on(&[&["b", "a", "b"]]), on(&[&["a", "b"]]));
    let cluster = on(&[&["a"]]);
    for partition in [-1, 1] {
        assert_eq!(cluster.topic("t").unwrap().replica_racks(partition).len(), 0);
    }
}

#[test]
fn member_subscribes_to_its_topics_in_any_order_and_to_no_others() {
    let member = Member::new("a", ["v", "t", "v"]);
    assert!(member.topics().eq(["t", "v"]));
    assert_eq!(["t", "u", "v"].map(|topic| member.subscribes_to(topic)), [true, false, true]);
}

#[test]
fn empty_rack_and_negative_generation_mean_none() {
    let member = Member::new("a", ["t"]).with_rack("").with_owned([], -1);
    assert_eq!((member.rack(), member.generation()), (None, None));
}

#[test]
fn protocols_print_as_words() {
    assert_eq!(RebalanceProtocol::Eager.to_string(), "eager");
    assert_eq!(RebalanceProtocol::Cooperative.to_string(), "cooperative");
}

const _: () = {
    const fn crosses_threads<T: Send + Sync + 'static>() {}
    crosses_threads::<(Partitions, GroupAssignment, ClusterView, Member, TestGroup)>();
    const fn is_an_error<T: Error + Clone + Send + Sync + 'static>() {}
    is_an_error::<AssignError>();
};
