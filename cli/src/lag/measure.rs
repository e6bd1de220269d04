//! Comparing a group's offsets with the logs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use ottla_admin::{Admin, Error, GroupDescription, GroupType};

use super::PartitionLag;
use crate::{logs, outcome};

pub(crate) struct Measurement {
    /// In the order of their partitions.
    pub(crate) rows: Vec<PartitionLag>,
    /// Why topics or partitions are missing from the rows.
    pub(crate) failures: Vec<Error>,
}

/// Measures `topics`, or all of the group's if there are none. `group` is `None` if it does not exist.
///
/// It takes every partition of those topics, since one that the group has never committed in may be
/// the one that it is stuck on.
pub(crate) async fn measure(
    admin: &Admin,
    id: &str,
    group: Option<&GroupDescription>,
    topics: &[String],
) -> Result<Measurement> {
    // Commits come first, so that none is newer than the end that it is compared with.
    let offsets = if group.is_some() { admin.group_offsets(id).await? } else { Default::default() };
    let mut owners = BTreeMap::<_, Vec<_>>::new();
    for member in group.iter().flat_map(|group| &group.members) {
        member.assignment.iter().for_each(|name| owners.entry(name).or_default().push(member));
    }
    let mut topics: BTreeSet<_> = topics.iter().map(String::as_str).collect();
    if topics.is_empty() {
        topics.extend(offsets.keys().chain(owners.keys().copied()).map(|name| name.topic()));
    }

    let (topics, mut failures) = outcome::split(admin.describe_topics(topics).await);
    let mut partitions = Vec::new();
    for (name, topic) in topics {
        partitions.extend(logs::pick(&name, topic.partitions.len(), &[])?);
    }
    let is_share = group.is_some_and(|group| group.group_type == GroupType::Share);
    let mut rows = Vec::new();
    for (name, log) in logs::spans(admin, &partitions).await {
        match (log, offsets.get(&name).cloned().transpose()) {
            (Ok(log), Ok(offset)) => {
                let owners = owners.get(&name).map_or(&[][..], Vec::as_slice);
                rows.push(PartitionLag::new(id, name.clone(), log, offset, owners, is_share));
            }
            (Err(error), _) | (_, Err(error)) => failures.push(error),
        }
    }
    Ok(Measurement { rows, failures })
}
