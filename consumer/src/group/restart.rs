//! What a static member of a classic group checks when it starts.
//!
//! A stable group hands it the assignment of its last process and does not rebalance, whatever has
//! happened since. Partitions may have been added while nobody watched, the member may have other
//! topics now, or it may have died between the two rounds of a handover.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use ottla_assignor::Partitions;
use ottla_protocol::{
    ApiKey,
    group::{Assignment, Subscription},
    messages::{DescribeGroupsRequest, DescribedGroupMember},
};

use super::leader::{INLINE_BYTES, Watch, compute};
use crate::{
    error::{Error, Failure},
    state::{Coordinator, Shared},
};

/// Whether the member's last process had other `topics`. Joining overwrites the evidence.
///
/// Others may read a new topic already, so this is all that gets the member its share.
pub(super) async fn has_resubscribed(
    shared: &Shared,
    coordinator: &mut Coordinator,
    topics: &[String],
) -> Result<bool, Failure> {
    let members = match stable_members(shared, coordinator).await {
        Ok(members) => members.unwrap_or_default(),
        // The join reports a lack of access, and the audit makes up for the rest.
        Err(Failure::Persistent(_)) => return Ok(false),
        Err(passing) => return Err(passing),
    };
    let instance_id = &shared.settings.group_instance_id;
    let last = members.iter().find(|member| member.group_instance_id == *instance_id);
    Ok(last.is_some_and(|last| !topics_of([last]).iter().eq(topics)))
}

/// After the first sync, returns whether the plan gives out just the partitions that there are.
///
/// Unless the member has a `watch` as leader, this starts one, since the leader knows only the
/// topics that the plan was made for.
pub(super) async fn audit(
    shared: &Arc<Shared>,
    coordinator: &mut Coordinator,
    leader: String,
    own: Vec<String>,
    watch: &mut Option<Watch>,
) -> bool {
    let members = match stable_members(shared, coordinator).await {
        Ok(Some(members)) => members,
        // A new plan is coming, or the coordinator itself assigns.
        Ok(None) => return true,
        Err(failure) => {
            tracing::warn!(error = %failure.into_error(), "cannot check the group's assignment");
            return false;
        }
    };
    let size = |it: &DescribedGroupMember| it.member_metadata.len() + it.member_assignment.len();
    let large = members.iter().map(size).sum::<usize>() > INLINE_BYTES;
    let (topics, assigned) = compute(large, move || {
        // Before JoinGroup v9, a leader that restarts is told that its old id leads.
        let leads = members.iter().all(|member| member.member_id != leader);
        let assignments = members.iter().flat_map(|it| Assignment::decode(&it.member_assignment));
        let assigned: Partitions = assignments.flat_map(|share| share.partitions).collect();
        (if leads { Vec::from_iter(topics_of(&members)) } else { own }, assigned)
    })
    .await;
    match watch {
        Some(watch) => watch.agrees_with(&assigned),
        None => watch.insert(Watch::start(shared, topics, false).await).agrees_with(&assigned),
    }
}

fn topics_of<'a>(members: impl IntoIterator<Item = &'a DescribedGroupMember>) -> BTreeSet<String> {
    let members = members.into_iter();
    let subscriptions = members.flat_map(|member| Subscription::decode(&member.member_metadata));
    subscriptions.flat_map(|subscription| subscription.topics).collect()
}

/// `None` unless this is a stable classic group.
async fn stable_members(
    shared: &Shared,
    coordinator: &mut Coordinator,
) -> Result<Option<Vec<DescribedGroupMember>>, Failure> {
    let request =
        DescribeGroupsRequest { groups: vec![shared.settings.group()], ..Default::default() };
    let Some(group) = coordinator.call(&request, Duration::ZERO).await?.groups.pop() else {
        return Err(Error::protocol(coordinator.describe(), "it describes no group").into());
    };
    if !group.error_code.is_ok() {
        return Err(coordinator.refusal(ApiKey::DescribeGroups, group.error_code, None));
    }
    Ok((group.group_state == "Stable").then_some(group.members))
}
