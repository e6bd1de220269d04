//! Listing, describing and deleting groups.

mod describe;

use std::{collections::BTreeMap, fmt};

use futures_util::future::join_all;
use ottla_client::address::BrokerAddress;
use ottla_protocol::{
    ApiKey,
    messages::{DeleteGroupsRequest, ListGroupsRequest},
};

pub(crate) use self::describe::describe;
use crate::{
    Admin, Error, Results, TopicPartition,
    batch::{Batch, Outcomes, names},
    call::{Call, Failure, address_of, check},
};

/// The protocol that a group's members speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GroupType {
    /// A group whose leader assigns, or one that only has commits.
    Classic,
    /// A KIP-848 consumer group.
    Consumer,
    /// A share group (KIP-932).
    Share,
    /// A Kafka Streams group (KIP-1071). Its members are not described.
    Streams,
    /// A kind that this client does not know. Its members are not described.
    Unknown,
}

/// Kafka's name for it, in lower case.
impl fmt::Display for GroupType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Classic => "classic",
            Self::Consumer => "consumer",
            Self::Share => "share",
            Self::Streams => "streams",
            Self::Unknown => "unknown",
        })
    }
}

impl GroupType {
    fn from_wire(name: &str) -> Self {
        match name.to_ascii_lowercase().as_str() {
            // A broker that names no type has no other.
            "classic" | "" => Self::Classic,
            "consumer" => Self::Consumer,
            "share" => Self::Share,
            "streams" => Self::Streams,
            _ => Self::Unknown,
        }
    }
}

/// A group in the list of all groups.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupListing {
    /// Its protocol.
    pub group_type: GroupType,
    /// Its state in Kafka's words, such as `Stable` or `Empty`. `None` before Kafka 2.6.
    pub state: Option<String>,
}

/// A group and its members.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupDescription {
    /// Its protocol.
    pub group_type: GroupType,
    /// Its state in Kafka's words, such as `Stable` or `Empty`.
    pub state: String,
    /// The assignor in use. A classic group names one only while it is stable.
    pub assignor: Option<String>,
    /// Its members, in the order of their ids.
    pub members: Vec<MemberDescription>,
}

/// One member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemberDescription {
    /// Its member id.
    pub member_id: String,
    /// Its `group.instance.id`, if it is a static member.
    pub instance_id: Option<String>,
    /// Its `client.id`.
    pub client_id: String,
    /// The address that it joined from.
    pub host: String,
    /// Its partitions, in order. A classic group shows none while it rebalances, or if its members
    /// are not consumers.
    pub assignment: Vec<TopicPartition>,
}

impl Admin {
    /// Every group that this client may describe, by its id.
    ///
    /// # Errors
    /// If any broker does not answer, since its groups would be missing.
    pub async fn list_groups(&self) -> Result<BTreeMap<String, GroupListing>, Error> {
        let mut call = self.call("list_groups");
        loop {
            let attempt = list(&call).await;
            if let Some(groups) = call.conclude(attempt).await {
                return groups;
            }
        }
    }

    /// The state, the members and the assignments of groups of any kind.
    pub async fn describe_groups(
        &self,
        groups: impl IntoIterator<Item: AsRef<str>>,
    ) -> Results<String, GroupDescription> {
        let (mut batch, mut call) = (Batch::new(names(groups)), self.call("describe_groups"));
        while let Some(pending) = batch.next_round(&mut call).await {
            let coordinators = by_coordinator(&call, &pending, &mut batch).await;
            let mut requests = Vec::new();
            for (coordinator, groups) in &coordinators {
                requests.push(describe_at(&call, coordinator, groups));
            }
            for (group, attempt) in join_all(requests).await.into_iter().flatten() {
                batch.settle(&group, attempt);
            }
        }
        batch.finish()
    }

    /// Deletes groups of any kind, with their offsets. One that has members fails with
    /// `NON_EMPTY_GROUP`.
    pub async fn delete_groups(
        &self,
        groups: impl IntoIterator<Item: AsRef<str>>,
    ) -> Results<String, ()> {
        let (mut batch, mut call) = (Batch::new(names(groups)), self.call("delete_groups"));
        while let Some(pending) = batch.next_round(&mut call).await {
            let coordinators = by_coordinator(&call, &pending, &mut batch).await;
            let mut requests = Vec::new();
            for (coordinator, groups) in &coordinators {
                requests.push(delete_at(&call, coordinator, groups));
            }
            for (groups, reply) in coordinators.values().zip(join_all(requests).await) {
                batch.settle_all(groups, reply);
            }
        }
        batch.finish()
    }
}

/// Sorts groups by coordinator, so that one which is silent holds up only its own.
async fn by_coordinator<T>(
    call: &Call<'_>,
    groups: &[String],
    batch: &mut Batch<String, T>,
) -> BTreeMap<BrokerAddress, Vec<String>> {
    let mut coordinators = BTreeMap::<_, Vec<_>>::new();
    for (index, group) in groups.iter().enumerate() {
        match call.coordinator(group).await {
            Ok(coordinator) => coordinators.entry(coordinator).or_default().push(group.clone()),
            Err(failure) if is_unreachable(&failure) => {
                batch.settle_all(&groups[index..], Err(failure));
                break;
            }
            Err(failure) => batch.settle(group, Err(failure)),
        }
    }
    coordinators
}

/// Asking that broker about the next group would only take as long again.
fn is_unreachable(failure: &Failure) -> bool {
    matches!(failure.error(), Error::Connection { .. })
}

async fn describe_at(
    call: &Call<'_>,
    coordinator: &BrokerAddress,
    groups: &[String],
) -> Outcomes<String, GroupDescription> {
    let mut outcomes = Outcomes::new();
    for group in groups {
        let attempt = match outcomes.last() {
            Some((_, Err(failure))) if is_unreachable(failure) => Err(failure.clone()),
            _ => describe(call, coordinator, group).await,
        };
        outcomes.push((group.clone(), attempt.and_then(|it| it.ok_or_else(|| unknown(group)))));
    }
    outcomes
}

async fn delete_at(
    call: &Call<'_>,
    coordinator: &BrokerAddress,
    groups: &[String],
) -> Result<Outcomes<String, ()>, Failure> {
    let request = DeleteGroupsRequest { groups_names: groups.to_vec(), ..Default::default() };
    let results = call.ask(coordinator, &request).await?.results.into_iter().map(|result| {
        let error = || Error::group(&result.group_id, result.error_code, None);
        let outcome = check(ApiKey::DeleteGroups, result.error_code, error);
        (result.group_id, outcome)
    });
    Ok(results.collect())
}

pub(crate) fn unknown(group: &str) -> Failure {
    Failure::Persistent(Error::UnknownGroup { group: group.to_owned() })
}

async fn list(call: &Call<'_>) -> Result<BTreeMap<String, GroupListing>, Failure> {
    let (metadata, mut groups) = (call.metadata(Some(&[])).await?, BTreeMap::new());
    for broker in &metadata.brokers {
        if let Some(broker) = address_of(&metadata, broker.node_id) {
            groups.extend(list_at(call, &broker).await?);
        }
    }
    Ok(groups)
}

/// The groups that one broker coordinates.
async fn list_at(
    call: &Call<'_>,
    broker: &BrokerAddress,
) -> Result<BTreeMap<String, GroupListing>, Failure> {
    let reply = call.ask(broker, &ListGroupsRequest::default()).await?;
    check(ApiKey::ListGroups, reply.error_code, || Error::Cluster { code: reply.error_code })?;
    let groups = reply.groups.into_iter().map(|group| {
        let group_type = GroupType::from_wire(&group.group_type);
        let state = Some(group.group_state).filter(|state| !state.is_empty());
        (group.group_id, GroupListing { group_type, state })
    });
    Ok(groups.collect())
}
