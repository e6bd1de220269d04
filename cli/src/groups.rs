//! `ottla groups`.

use anyhow::{Result, anyhow};
use clap::Subcommand;
use ottla_admin::{Admin, GroupDescription, MemberDescription};
use serde::Serialize;

use crate::{
    cluster::ClusterArgs,
    outcome::{self, Outcome},
    program::Status,
    terminal::{self, Cell, Output, Row},
};

/// List, describe and delete classic, KIP-848 and share groups
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Action {
    /// List the groups, with their protocols and states. This is the default
    List,
    /// Show each group's members and their partitions. `ottla lag` shows its offsets
    Describe {
        /// The groups
        #[arg(required = true, value_name = "GROUP")]
        groups: Vec<String>,
    },
    /// Delete groups that have no members, and their offsets. Nothing changes without --execute
    Delete {
        /// The groups
        #[arg(required = true, value_name = "GROUP")]
        groups: Vec<String>,
        /// Really delete them
        #[arg(long)]
        execute: bool,
    },
}

pub(crate) async fn run(args: Args, cluster: &ClusterArgs) -> Result<Status> {
    let (admin, output) = (cluster.connect().await?, args.output);
    match args.action.unwrap_or(Action::List) {
        Action::List => list(&admin, output).await,
        Action::Describe { groups } => describe(&admin, &groups, output).await,
        Action::Delete { groups, execute } => delete(&admin, &groups, execute, output).await,
    }
}

/// The group in a few words.
pub(crate) fn headline(id: &str, group: &GroupDescription) -> String {
    let GroupDescription { group_type, state, members, .. } = group;
    let members = terminal::count(members.len(), "member");
    format!("group {id}: {group_type} protocol, {state}, {members}")
}

/// Fails unless the group is at rest, and so can be changed.
pub(crate) fn ensure_inactive(id: &str, group: &GroupDescription) -> Result<()> {
    if group.state == "Empty" {
        return Ok(());
    }
    let (state, members) = (&group.state, terminal::count(group.members.len(), "member"));
    Err(anyhow!("group {id:?} is active ({state}, with {members}); stop its consumers first"))
}

#[derive(Serialize)]
struct Listed {
    group: String,
    protocol: String,
    state: Option<String>,
}

impl Row for Listed {
    fn cells(&self) -> Vec<Cell> {
        vec![
            Cell::text("GROUP", &self.group),
            Cell::text("PROTOCOL", &self.protocol),
            Cell::optional("STATE", self.state.as_ref()),
        ]
    }
}

async fn list(admin: &Admin, output: Output) -> Result<Status> {
    let rows = admin.list_groups().await?.into_iter().map(|(group, listing)| Listed {
        group,
        protocol: listing.group_type.to_string(),
        state: listing.state,
    });
    let rows = Vec::from_iter(rows);
    if rows.is_empty() && output.is_text() {
        terminal::note("there are no groups that this client may see");
    }
    output.rows(&rows)?;
    Ok(Status::Done)
}

#[derive(Serialize)]
struct Described<'a> {
    group: &'a str,
    protocol: String,
    state: &'a str,
    assignor: Option<&'a str>,
    members: Vec<Member<'a>>,
}

#[derive(Serialize)]
struct Member<'a> {
    member_id: &'a str,
    instance_id: Option<&'a str>,
    client_id: &'a str,
    host: &'a str,
    assignment: Vec<Assigned<'a>>,
}

#[derive(Serialize)]
struct Assigned<'a> {
    topic: &'a str,
    partition: i32,
}

impl<'a> From<&'a MemberDescription> for Member<'a> {
    fn from(member: &'a MemberDescription) -> Self {
        let assignment = member.assignment.iter();
        Self {
            member_id: &member.member_id,
            instance_id: member.instance_id.as_deref(),
            client_id: &member.client_id,
            host: &member.host,
            assignment: assignment
                .map(|it| Assigned { topic: it.topic(), partition: it.partition() })
                .collect(),
        }
    }
}

impl Row for Member<'_> {
    fn cells(&self) -> Vec<Cell> {
        let topics = self.assignment.chunk_by(|a, b| a.topic == b.topic).map(|run| {
            let numbers: Vec<_> = run.iter().map(|it| it.partition.to_string()).collect();
            format!("{}[{}]", run[0].topic, numbers.join(","))
        });
        vec![
            Cell::text("MEMBER", self.member_id),
            Cell::text("INSTANCE", self.instance_id.unwrap_or_default()),
            Cell::text("CLIENT", self.client_id),
            Cell::text("HOST", self.host),
            Cell::list("ASSIGNMENT", topics),
        ]
    }
}

async fn describe(admin: &Admin, ids: &[String], output: Output) -> Result<Status> {
    let (groups, failures) = outcome::split(admin.describe_groups(ids).await);
    for (id, group) in &groups {
        let described = Described {
            group: id,
            protocol: group.group_type.to_string(),
            state: &group.state,
            assignor: group.assignor.as_deref(),
            members: group.members.iter().map(Member::from).collect(),
        };
        if output.is_text() {
            let assignor = described.assignor.map(|name| format!(", assignor {name}"));
            output.line(headline(id, group) + &assignor.unwrap_or_default())?;
            output.rows(&described.members)?;
        } else {
            Output::json(&[described])?;
        }
    }
    Ok(Status::after(failures))
}

async fn delete(admin: &Admin, ids: &[String], execute: bool, output: Output) -> Result<Status> {
    let (mut groups, mut active) = (admin.describe_groups(ids).await, Vec::new());
    groups.retain(|id, group| {
        let refusal = group.as_ref().ok().and_then(|group| ensure_inactive(id, group).err());
        refusal.map(|refusal| active.push(refusal)).is_none()
    });
    let shown = if execute {
        let deleted = admin.delete_groups(groups.keys()).await;
        outcome::show("group", Outcome::Deleted, deleted, output)?
    } else {
        outcome::show("group", Outcome::WouldDelete, groups, output)?
    };
    Ok(if active.is_empty() { shown } else { Status::after(active) })
}
