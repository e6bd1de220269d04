//! Assignors in a live group: custom ones, failing ones, and racks.

use std::sync::{Arc, Mutex};

use ottla_consumer::{
    Assignor, ConsumerConfig, CooperativeStickyAssignor, Error, Partitions, RangeAssignor,
    RebalanceProtocol, RoundRobinAssignor,
    assignor::{
        AssignError, AssignmentContext, ClusterView, GroupAssignment, Member, SubscriptionContext,
        hold_back,
    },
};
use ottla_testkit::{Cluster, protocol::messages::*};

use crate::support::{Protocol, TOPIC, cluster, partition, recorder::*};

under_classic_protocols! {
    user_data_travels_both_ways,
    changed_user_data_takes_effect_on_request,
    failing_hook_is_reported_by_name_and_heals,
    leader_whose_assignor_keeps_failing_lets_another_lead,
    member_whose_user_data_panics_does_not_hold_the_others,
    assignor_that_fails_everywhere_is_paced_and_reported_again,
    unassigning_at_every_error_event_does_not_spin,
    partitions_go_to_the_rack_that_holds_them,
    uneven_subscriptions_give_each_partition_one_reader,
    large_assignment_is_shared_out,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    Error,
    Panic,
    Twice,
    Invented,
    Forgotten,
    NotHeldBack,
    PanicInUserData,
    PanicOnAssignment,
}

#[derive(Default)]
struct Knobs {
    weight: u8,
    flaw: Option<Flaw>,
    /// The last share and user data that the leader sent.
    heard: Option<(Partitions, Vec<u8>)>,
}

/// Gives each member as many partitions as its weight, and tells it the sum of all weights.
#[derive(Clone)]
struct Weighted(Protocol, Arc<Mutex<Knobs>>);

impl Weighted {
    fn new(protocol: Protocol, weight: u8) -> Self {
        Self(protocol, Arc::new(Mutex::new(Knobs { weight, ..Knobs::default() })))
    }

    fn set(&self, flaw: Option<Flaw>) {
        self.1.lock().unwrap().flaw = flaw;
    }

    fn flaw(&self) -> Option<Flaw> {
        self.1.lock().unwrap().flaw
    }

    fn config(&self, scene: &Scene, name: &str) -> ConsumerConfig {
        scene.config(name).assignors([self.clone()])
    }
}

impl Assignor for Weighted {
    fn name(&self) -> &str {
        "weighted"
    }

    fn protocol(&self) -> RebalanceProtocol {
        match self.0 {
            Protocol::Eager => RebalanceProtocol::Eager,
            _ => RebalanceProtocol::Cooperative,
        }
    }

    fn user_data(&self, context: &SubscriptionContext) -> Option<Vec<u8>> {
        assert!(self.flaw() != Some(Flaw::PanicInUserData), "no weight");
        assert!(context.topics().eq([TOPIC]));
        Some(vec![self.1.lock().unwrap().weight])
    }

    fn assign(
        &self,
        view: &ClusterView,
        members: &[Member],
    ) -> Result<GroupAssignment, AssignError> {
        let mut seats = Vec::new();
        for member in members {
            seats.extend(vec![member.id(); member.user_data().unwrap()[0].into()]);
        }
        seats.sort_unstable();
        let mut plan = GroupAssignment::new();
        for (partition, member) in view.partitions().zip(seats.iter().cycle()) {
            plan.assign(member, partition);
        }
        seats.iter().for_each(|member| plan.set_user_data(member, [seats.len() as u8]));
        match self.flaw() {
            Some(Flaw::Error) => return Err(AssignError::other("no plan today")),
            Some(Flaw::Panic) => panic!("no plan ever"),
            Some(Flaw::Twice) => seats.iter().for_each(|member| plan.assign(member, partition(0))),
            Some(Flaw::Invented) => plan.assign(seats[0], partition(99)),
            Some(Flaw::Forgotten) => plan = GroupAssignment::new(),
            Some(Flaw::NotHeldBack) => {}
            _ => hold_back(view, members, &mut plan),
        }
        Ok(plan)
    }

    fn on_assignment(&self, context: &AssignmentContext) {
        assert!(self.flaw() != Some(Flaw::PanicOnAssignment), "no thanks");
        let data = context.user_data().unwrap_or_default().to_vec();
        self.1.lock().unwrap().heard = Some((context.partitions().clone(), data));
    }
}

async fn user_data_travels_both_ways(protocol: Protocol) {
    let scene = Scene::new(protocol, 4);
    let (light, heavy) = (Weighted::new(protocol, 1), Weighted::new(protocol, 3));
    let mut a = scene.reader(light.config(&scene, "a")).await;
    let mut b = scene.peer_with(heavy.config(&scene, "b")).await;
    assert_eq!(a.consumer.rebalance_protocol(), light.protocol());
    scene.settle([&mut a, &mut b]).await;
    assert_eq!(light.1.lock().unwrap().heard, Some(([partition(0)].into(), vec![4])));
    assert_eq!(heavy.1.lock().unwrap().heard, Some((b.log.owned(), vec![4])));
    let expected: &[_] = match protocol {
        Protocol::Eager => &["Revoked 0 1 2 3", "Assigned 0"],
        _ => &["Revoked 1 2 3"],
    };
    assert_eq!(a.log.notices(), expected);
    scene.assert_each_once([&mut a, &mut b]).await;
}

async fn changed_user_data_takes_effect_on_request(protocol: Protocol) {
    let scene = Scene::new(protocol, 4);
    let mut a = scene.reader(Weighted::new(protocol, 1).config(&scene, "a")).await;
    let growing = Weighted::new(protocol, 1);
    let mut b = scene.peer_with(growing.config(&scene, "b")).await;
    scene.settle([&mut a, &mut b]).await;
    growing.1.lock().unwrap().weight = 3;
    b.consumer.request_rebalance().unwrap();
    until([&mut a, &mut b], |[_, b]| b.owned().len() == 3).await;
    scene.assert_each_once([&mut a, &mut b]).await;
}

async fn failing_hook_is_reported_by_name_and_heals(protocol: Protocol) {
    let mut flaws = vec![
        (Flaw::Error, "no plan today"),
        (Flaw::Panic, "panicked: no plan ever"),
        (Flaw::Twice, "orders-0"),
        (Flaw::Invented, "orders-99, which does not exist"),
        (Flaw::PanicInUserData, "panicked: no weight"),
        (Flaw::PanicOnAssignment, "panicked: no thanks"),
    ];
    flaws.push(match protocol {
        Protocol::Eager => (Flaw::Forgotten, "to nobody"),
        _ => (Flaw::NotHeldBack, "hold_back"),
    });
    for (flaw, cause) in flaws {
        let scene = Scene::styled(protocol, Style::Callback, 2);
        let flawed = Weighted::new(protocol, 1);
        let mut a = scene.reader(flawed.config(&scene, "a")).await;
        let mut b = scene.peer_with(Weighted::new(protocol, 1).config(&scene, "b")).await;
        flawed.set(Some(flaw));
        let error = polling([&mut b], a.error()).await;
        assert!(matches!(&error, Error::Assignor { name, .. } if name == "weighted"), "{error}");
        assert!(error.to_string().contains(cause) && !error.is_fatal(), "{flaw:?}: {error}");
        assert!(matches!(a.log.error_events()[0], Error::Assignor { .. }));

        flawed.set(None);
        until([&mut a, &mut b], |logs| logs.iter().all(|log| log.owned().len() == 1)).await;
        scene.assert_each_once([&mut a, &mut b]).await;
        assert!(a.log.errors().iter().all(|error| matches!(error, Error::Assignor { .. })));
    }
}

async fn leader_whose_assignor_keeps_failing_lets_another_lead(protocol: Protocol) {
    for instance in [None, Some("a")] {
        let scene = Scene::new(protocol, 2);
        let flawed = Weighted::new(protocol, 1);
        let config = flawed.config(&scene, "a");
        let mut a =
            scene.reader(instance.into_iter().fold(config, |c, id| c.group_instance_id(id))).await;
        flawed.set(Some(Flaw::Panic));
        let mut b = scene.peer_with(Weighted::new(protocol, 1).config(&scene, "b")).await;
        until([&mut a, &mut b], |logs| logs.iter().all(|log| log.owned().len() == 1)).await;
        assert_eq!(scene.group.leader(), Some(b.member_id()));
        assert!(matches!(a.error().await, Error::Assignor { .. }));
        scene.assert_each_once([&mut a, &mut b]).await;
    }
}

async fn member_whose_user_data_panics_does_not_hold_the_others(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    let flawed = Weighted::new(protocol, 1);
    let mut a = scene.reader(flawed.config(&scene, "a")).await;
    flawed.set(Some(Flaw::PanicInUserData));
    let mut b = scene.peer_with(Weighted::new(protocol, 1).config(&scene, "b")).await;
    poll_for([&mut a, &mut b], 10).await;
    assert_eq!(b.log.owned().len(), 2);
    assert!(matches!(a.error().await, Error::Assignor { .. }));
    scene.assert_each_once([&mut a, &mut b]).await;
}

async fn assignor_that_fails_everywhere_is_paced_and_reported_again(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    let flawed = Weighted::new(protocol, 1);
    flawed.set(Some(Flaw::Error));
    let mut a = scene.peer_with(flawed.config(&scene, "a")).await;
    let mut b = scene.peer_with(flawed.config(&scene, "b")).await;
    poll_for([&mut a, &mut b], 300).await;
    assert!(scene.group.generation() < 80, "{} rebalances", scene.group.generation());
    flawed.set(None);
    scene.assert_each_once([&mut a, &mut b]).await;
    assert!(a.log.errors().len() + b.log.errors().len() >= 4);
}

async fn unassigning_at_every_error_event_does_not_spin(protocol: Protocol) {
    let scene = Scene::styled(protocol, Style::Callback, 1);
    let flawed = Weighted::new(protocol, 1);
    flawed.set(Some(Flaw::PanicOnAssignment));
    // Without any latency a spin would stop the paused clock.
    scene.cluster.on::<SyncGroupRequest>().always().delay(secs(1) / 100);
    let mut a = scene.peer_with(flawed.config(&scene, "a")).await;
    a.log.unassign_on_error();
    poll_for([&mut a], 10).await;
    let errors = a.log.errors().len();
    assert!((1..20).contains(&errors), "{errors} errors");
}

#[tokio::test(start_paused = true)]
async fn failed_cooperative_plan_leaves_members_what_they_have() {
    let scene = Scene::new(Protocol::Cooperative, 2);
    let flawed = Weighted::new(Protocol::Cooperative, 1);
    let mut a = scene.reader(flawed.config(&scene, "a")).await;
    flawed.set(Some(Flaw::Error));
    scene.group.rebalance();
    assert!(matches!(a.error().await, Error::Assignor { .. }));
    poll_for([&mut a], 20).await;
    scene.assert_each_once([&mut a]).await;
    assert!(a.log.notices().is_empty());
}

#[tokio::test(start_paused = true)]
async fn group_takes_the_most_preferred_assignor_that_all_have() {
    let scene = Scene::new(Protocol::Eager, 4);
    let custom = Weighted::new(Protocol::Cooperative, 1);
    let config = custom.config(&scene, "a").assignor(RoundRobinAssignor).assignor(RangeAssignor);
    let mut a = scene.reader(config).await;
    assert_eq!(scene.group.assignor().unwrap(), "weighted");
    assert_eq!(a.consumer.rebalance_protocol(), RebalanceProtocol::Eager);
    custom.1.lock().unwrap().heard.take().unwrap();

    let config = scene.config("b").assignors([CooperativeStickyAssignor]);
    let mut b = scene.peer_with(config.assignor(RoundRobinAssignor).assignor(RangeAssignor)).await;
    scene.settle([&mut a, &mut b]).await;
    assert_eq!(a.log.owned(), [0, 2].map(partition).into());
    assert_eq!(custom.1.lock().unwrap().heard, None, "only the chosen assignor hears the plan");
}

async fn partitions_go_to_the_rack_that_holds_them(protocol: Protocol) {
    let cluster = Cluster::builder().racks(["east", "west"]).replication_factor(1).start();
    cluster.create_topic(TOPIC, 6);
    let scene = Scene::on(cluster, protocol, Style::Listener);
    let mut a = scene.peer_with(scene.config("a").client_rack("west")).await;
    let mut b = scene.peer_with(scene.config("b").client_rack("east")).await;
    scene.settle([&mut a]).await;
    scene.settle([&mut a, &mut b]).await;
    assert_eq!(a.log.owned(), [1, 3, 5].map(partition).into());
    scene.assert_each_once([&mut a, &mut b]).await;
}

async fn uneven_subscriptions_give_each_partition_one_reader(protocol: Protocol) {
    let scene = Scene::new(protocol, 2);
    scene.cluster.create_topic("refunds", 1);
    let (mut a, mut b, mut c) =
        (scene.peer("a").await, scene.peer("b").await, scene.peer("c").await);
    b.consumer.subscribe([TOPIC, "refunds"]).unwrap();
    c.consumer.subscribe(["refunds"]).unwrap();
    scene.settle([&mut a, &mut b, &mut c]).await;
    assert_eq!([&a, &b, &c].map(|peer| peer.log.owned().len()).iter().sum::<usize>(), 3);
    scene.assert_each_once([&mut a, &mut b, &mut c]).await;
}

/// Large enough to be planned off the runtime's thread.
async fn large_assignment_is_shared_out(protocol: Protocol) {
    let scene = Scene::on(cluster(2100, 0), protocol, Style::Listener);
    let (mut a, mut b) = (scene.peer("a").await, scene.peer("b").await);
    until([&mut a], |[a]| a.owned().len() == 2100).await;
    until([&mut a, &mut b], |[a, b]| a.owned().len() == 1050 && b.owned().len() == 1050).await;
    assert!(a.log.owned().intersection(&b.log.owned()).is_empty());
    scene.append(1);
    until([&mut a, &mut b], |[a, b]| a.count() == 1050 && b.count() == 1050).await;
}
