//! Reading, setting and deleting a group's offsets. A share group has its own requests for each.

mod commits;
mod share;

use std::{borrow::Borrow, collections::BTreeMap};

use ottla_client::{address::BrokerAddress, wire::check_topic};
use ottla_protocol::{ApiKey, ErrorCode};

use crate::{
    Admin, CommitOffset, Error, GroupType, Results, TopicPartition,
    batch::{Batch, Outcomes, names},
    call::{Call, Failure, check},
    groups::{describe, unknown},
};

/// How far a group has got in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupOffset {
    /// Where the group resumes: its commit, or a share group's start offset.
    pub offset: i64,
    /// The leader epoch that is stored with it, if any.
    pub leader_epoch: Option<i32>,
    /// The text that was committed with it. A share group has none.
    pub metadata: String,
    /// How many offsets a share group has yet to finish, as Kafka counts them from 4.2 on. It leaves
    /// out those past `offset` that are finished. `None` for other groups.
    pub share_lag: Option<i64>,
}

/// For setting an offset that was read, in the same group or another.
impl From<GroupOffset> for CommitOffset {
    fn from(read: GroupOffset) -> Self {
        Self::new(read.offset).with_leader_epoch(read.leader_epoch).with_metadata(read.metadata)
    }
}

impl Admin {
    /// All the offsets that a group of any kind has.
    ///
    /// # Errors
    /// If the group [does not exist](Error::UnknownGroup), or cannot be asked about at all.
    #[doc(alias = "listConsumerGroupOffsets", alias = "listShareGroupOffsets")]
    pub async fn group_offsets(
        &self,
        group: impl AsRef<str>,
    ) -> Result<Results<TopicPartition, GroupOffset>, Error> {
        let (id, mut call) = (group.as_ref().to_owned(), self.call("group_offsets"));
        loop {
            let attempt = read(&call, &id).await;
            if let Some(offsets) = call.conclude(attempt).await {
                return offsets;
            }
        }
    }

    /// Sets where a group of any kind resumes. If there is no such group, this makes a classic one.
    ///
    /// A group that has members refuses with `NON_EMPTY_GROUP`. Consumers that use `assign` are not
    /// members, and their next commit overwrites this. Offsets are not compared with the log.
    #[doc(alias = "alterConsumerGroupOffsets", alias = "alterShareGroupOffsets")]
    pub async fn set_group_offsets(
        &self,
        group: impl AsRef<str>,
        offsets: impl IntoIterator<Item = (impl Borrow<TopicPartition>, impl Into<CommitOffset>)>,
    ) -> Results<TopicPartition, ()> {
        let offsets: BTreeMap<TopicPartition, CommitOffset> = offsets
            .into_iter()
            .map(|(name, offset)| (name.borrow().clone(), offset.into()))
            .collect();
        let mut batch = Batch::new(offsets.keys().cloned()).refusing(|name| {
            let offset = offsets[name].offset();
            if offset < 0 {
                let problem = format!("the offset for {name} is {offset}, and cannot be negative");
                return Err(ottla_client::Error::Usage { problem });
            }
            check_topic(name.topic())
        });
        let (id, mut call) = (group.as_ref().to_owned(), self.call("set_group_offsets"));
        while let Some(pending) = batch.next_round(&mut call).await {
            let offsets: Vec<_> = pending.iter().map(|name| (name, &offsets[name])).collect();
            let attempt = async {
                match Group::find(&call, &id).await? {
                    (group, Some(GroupType::Share)) => share::set(&group, &offsets).await,
                    (group, _) => commits::set(&group, &offsets).await,
                }
            };
            batch.settle_all(&pending, attempt.await);
        }
        batch.finish()
    }

    /// Makes a group of any kind forget its offsets in these topics.
    ///
    /// A share group must have no members. In another group, none may subscribe to the topic.
    #[doc(alias = "deleteConsumerGroupOffsets", alias = "deleteShareGroupOffsets")]
    pub async fn delete_group_offsets(
        &self,
        group: impl AsRef<str>,
        topics: impl IntoIterator<Item: AsRef<str>>,
    ) -> Results<String, ()> {
        let mut batch = Batch::new(names(topics)).refusing(|name| check_topic(name));
        let (id, mut call) = (group.as_ref().to_owned(), self.call("delete_group_offsets"));
        while let Some(pending) = batch.next_round(&mut call).await {
            let attempt = async {
                match Group::find(&call, &id).await? {
                    (group, Some(GroupType::Share)) => share::delete(&group, &pending).await,
                    (group, Some(_)) => commits::delete(&group, &pending).await,
                    (_, None) => Err(unknown(&id)),
                }
            };
            batch.settle_all(&pending, attempt.await);
        }
        batch.finish()
    }
}

async fn read(call: &Call<'_>, id: &str) -> Result<Results<TopicPartition, GroupOffset>, Failure> {
    let outcomes: Outcomes<_, _> = match Group::find(call, id).await? {
        (group, Some(GroupType::Share)) => share::read(&group).await?,
        (group, Some(_)) => commits::read(&group).await?,
        (_, None) => return Err(unknown(id)),
    };
    let mut results = BTreeMap::new();
    for (name, outcome) in outcomes {
        match outcome {
            Err(failure @ Failure::Retriable(_)) => return Err(failure),
            // Kafka lists the partitions that a share group has been assigned and not yet fetched.
            Ok(found) if found.offset < 0 => {}
            outcome => drop(results.insert(name, outcome.map_err(Failure::into_error))),
        }
    }
    Ok(Results(results))
}

/// A group at its coordinator, for the length of one attempt.
struct Group<'a> {
    call: &'a Call<'a>,
    coordinator: BrokerAddress,
    id: &'a str,
}

impl<'a> Group<'a> {
    /// The type is `None` if the group does not exist.
    async fn find(call: &'a Call<'a>, id: &'a str) -> Result<(Self, Option<GroupType>), Failure> {
        let coordinator = call.coordinator(id).await?;
        let found = describe(call, &coordinator, id).await?;
        Ok((Self { call, coordinator, id }, found.map(|group| group.group_type)))
    }

    fn check(&self, api: ApiKey, code: ErrorCode, detail: Option<String>) -> Result<(), Failure> {
        check(api, code, || Error::group(self.id, code, detail))
    }
}
