//! The duties of a classic group's leader: to assign, and to watch every member's topics.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ottla_assignor::{
    Assignor, ClusterView, GroupAssignment, Member, Partitions, hold_back, validate,
};
use ottla_client::{
    metadata::{Cluster, RefreshId},
    unwind,
};
use ottla_protocol::{
    ErrorCode,
    group::{Assignment, Subscription},
    messages::{JoinGroupResponseMember, SyncGroupRequestAssignment},
};
use tokio::{
    task::spawn_blocking,
    time::{Instant, timeout},
};

use crate::{
    error::{BoxError, Cause, Error},
    state::State,
    state::{Interest, Shared},
};

/// Above this many partitions or bytes, the work would hold up other tasks, so it goes to the
/// runtime's blocking pool.
const INLINE_PARTITIONS: usize = 2_000;
pub(super) const INLINE_BYTES: usize = 256 << 10;

/// The topics that an assignment was made for. The broker does not rebalance when they change.
pub(super) struct Watch {
    interest: Interest,
    with_racks: bool,
    view: Arc<ClusterView>,
    checked: Option<RefreshId>,
}

impl Watch {
    pub(super) async fn start(shared: &Arc<Shared>, topics: Vec<String>, with_racks: bool) -> Self {
        let interest = shared.follow_topics(topics);
        // Without fresh metadata the old will do, as a change is noticed later.
        let _ = timeout(shared.settings.session_timeout / 2, shared.refresh_metadata()).await;
        let view = Arc::new(view(&shared.lock().metadata, interest.topics(), with_racks));
        Self { interest, with_racks, view, checked: None }
    }

    /// Looks at any new metadata, and returns whether it calls for another plan.
    pub(super) fn check(&mut self, state: &mut State, now: Instant) -> bool {
        if self.checked.replace(state.metadata.last_refresh()) == self.checked {
            return false;
        }
        // A member reports its own topics anyway, and so do the others those that are missing.
        let own = state.subscription.topics();
        let others = self
            .interest
            .topics()
            .iter()
            .filter(|name| !own.is_some_and(|own| own.contains(*name)));
        let denied = others.filter_map(|name| {
            let (name, topic) = state.metadata.topics().get_key_value(name.as_str())?;
            topic.error().filter(|code| *code == ErrorCode::TOPIC_AUTHORIZATION_FAILED)?;
            Some((Arc::clone(name), topic.failure(name)?.convert()))
        });
        state.member.set_hidden_topics(denied.collect(), &mut state.faults, now);
        view(&state.metadata, self.interest.topics(), self.with_racks) != *self.view
    }

    /// Whether `assigned` has as many partitions of each watched topic as there are.
    pub(super) fn agrees_with(&self, assigned: &Partitions) -> bool {
        let assigned: BTreeMap<_, _> = assigned.by_topic().collect();
        self.interest.topics().iter().all(|name| {
            assigned.get(name.as_str()).map(|partitions| partitions.len())
                == self.view.topic(name).map(|topic| topic.partition_count())
        })
    }
}

fn view(cluster: &Cluster, topics: &[String], with_racks: bool) -> ClusterView {
    let known = topics.iter().filter_map(|name| cluster.topics().get_key_value(name.as_str()));
    known.filter(|(_, topic)| !topic.partitions().is_empty()).fold(
        ClusterView::new(),
        |view, (name, topic)| {
            if !with_racks {
                return view.with_topic(Arc::clone(name), topic.partitions().len());
            }
            let racks = topic.partitions().values().map(|partition| {
                partition
                    .replicas
                    .iter()
                    .filter_map(|node| cluster.brokers().get(node)?.rack.as_ref())
            });
            view.with_topic_on_racks(Arc::clone(name), racks)
        },
    )
}

pub(super) struct Plan {
    pub(super) assignments: Vec<SyncGroupRequestAssignment>,
    /// The assignor failed, so the plan leaves every member what it has.
    pub(super) failure: Option<Error>,
}

/// Reads the members' subscriptions, and loads the metadata of their topics.
pub(super) async fn survey(
    shared: &Arc<Shared>,
    assignor: &str,
    joined: Vec<JoinGroupResponseMember>,
) -> (Vec<Member>, Watch) {
    let large = joined.iter().map(|member| member.metadata.len()).sum::<usize>() > INLINE_BYTES;
    let assignor = assignor.to_owned();
    let (members, topics) = compute(large, move || {
        let members: Vec<_> = joined.into_iter().map(|member| read(member, &assignor)).collect();
        let topics: BTreeSet<_> = members.iter().flat_map(Member::topics).collect();
        let topics = topics.into_iter().map(str::to_owned).collect();
        (members, topics)
    })
    .await;
    let with_racks = members.iter().any(|member| member.rack().is_some());
    (members, Watch::start(shared, topics, with_racks).await)
}

/// A member that cannot be understood gets nothing, and does not stop the others.
fn read(member: JoinGroupResponseMember, assignor: &str) -> Member {
    let subscription = Subscription::decode(&member.metadata).unwrap_or_else(|error| {
        tracing::warn!(member = ?member.member_id, %error, "cannot read a member's subscription");
        Subscription::default()
    });
    Member::from_subscription(member.member_id, member.group_instance_id, subscription, assignor)
}

pub(super) async fn plan(assignor: Arc<dyn Assignor>, members: Vec<Member>, watch: &Watch) -> Plan {
    let view = Arc::clone(&watch.view);
    let large =
        view.topics().map(|topic| topic.partition_count()).sum::<usize>() > INLINE_PARTITIONS;
    compute(large, move || {
        let planned = unwind::catch(|| {
            let plan = assignor.assign(&view, &members)?;
            validate(&view, &members, &plan, assignor.protocol())?;
            encode(&members, &plan)
        });
        match planned.flatten() {
            Ok(assignments) => Plan { assignments, failure: None },
            Err(cause) => Plan {
                assignments: encode(&members, &status_quo(&view, &members)).unwrap_or_default(),
                failure: Some(failure(assignor.name(), cause)),
            },
        }
    })
    .await
}

pub(super) fn failure(assignor: &str, cause: impl Into<BoxError>) -> Error {
    Error::Assignor { name: assignor.to_owned(), cause: Cause::new(cause) }
}

fn status_quo(view: &ClusterView, members: &[Member]) -> GroupAssignment {
    let mut plan = GroupAssignment::new();
    for member in members {
        let kept = member.owned().iter().filter(|partition| {
            member.subscribes_to(partition.topic()) && view.topic(partition.topic()).is_some()
        });
        plan.assign_all(member.id(), kept.cloned());
    }
    hold_back(view, members, &mut plan);
    plan
}

/// Every member gets a payload, since Java's client cannot read an empty one.
fn encode(
    members: &[Member],
    plan: &GroupAssignment,
) -> Result<Vec<SyncGroupRequestAssignment>, BoxError> {
    let encode_one = |member: &Member| {
        let assignment = Assignment {
            partitions: plan.partitions(member.id()).as_slice().to_vec(),
            user_data: plan.user_data(member.id()).map(|data| data.to_vec().into()),
            ..Default::default()
        };
        Ok(SyncGroupRequestAssignment {
            member_id: member.id().to_owned(),
            assignment: assignment.encode()?,
            ..Default::default()
        })
    };
    members.iter().map(encode_one).collect()
}

pub(super) async fn compute<T: Send + 'static>(
    large: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if !large {
        return work();
    }
    match spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and drops this task next.
        Err(Err(_)) => std::future::pending().await,
    }
}
