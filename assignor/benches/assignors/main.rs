//! The assignors, `validate` and `hold_back` on a million partitions.

mod groups;

use criterion::{BatchSize, Criterion};
use fastrand::Rng;
use ottla_assignor::{
    Assignor, ClusterView, CooperativeStickyAssignor, Member, RangeAssignor, RebalanceProtocol,
    RoundRobinAssignor, hold_back, validate,
};

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let cluster = groups::cluster();
    for (name, members) in groups::CASES {
        bench(&mut criterion, name, &cluster, &members());
    }

    let mut rng = Rng::with_seed(1);
    let racks = ["a", "b", "c", "d", "e"];
    let on_racks = cluster.topics().fold(ClusterView::new(), |view, topic| {
        let replicas = topic.partitions().map(|_| rng.choose_multiple(racks, 2));
        view.with_topic_on_racks(topic.name(), replicas)
    });
    let members = groups::fresh().into_iter().zip(racks.into_iter().cycle());
    let members: Vec<_> = members.map(|(member, rack)| member.with_rack(rack)).collect();
    bench(&mut criterion, "five racks", &on_racks, &members);

    // The worst case for sticky, since no two members and no two topics are alike.
    let some_topics = |m: &Member| Member::new(m.id(), m.topics().filter(|_| rng.bool()));
    let members: Vec<_> = groups::fresh().iter().map(some_topics).collect();
    bench(&mut criterion, "all differ", &cluster, &members);

    criterion.final_summary();
}

fn bench(criterion: &mut Criterion, name: &str, cluster: &ClusterView, members: &[Member]) {
    let mut group = criterion.benchmark_group(name);
    for assignor in
        [&RangeAssignor as &dyn Assignor, &RoundRobinAssignor, &CooperativeStickyAssignor]
    {
        group.bench_function(assignor.name(), |b| {
            b.iter_batched(
                || (),
                |()| assignor.assign(cluster, members).unwrap(),
                BatchSize::PerIteration,
            );
        });
    }
    let plan = || RoundRobinAssignor.assign(cluster, members).unwrap();
    group.bench_function("hold_back", |b| {
        b.iter_batched_ref(plan, |plan| hold_back(cluster, members, plan), BatchSize::PerIteration);
    });
    group.bench_function("validate", |b| {
        let plan = CooperativeStickyAssignor.assign(cluster, members).unwrap();
        b.iter(|| validate(cluster, members, &plan, RebalanceProtocol::Cooperative).unwrap());
    });
}
