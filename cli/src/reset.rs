//! `ottla reset`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use ottla_admin::{Admin, Error, GroupType, TopicPartition};
use serde::Serialize;

use crate::{
    cluster::ClusterArgs,
    groups::ensure_inactive,
    logs, outcome,
    position::{Position, within},
    program::Status,
    terminal::{self, Cell, Output, Row},
};

type Offsets = BTreeMap<TopicPartition, i64>;

/// Move a stopped group's offsets. Nothing changes without --execute
///
/// It keeps within the log, prints each offset before and after, and reads the result back. It
/// refuses a group that has members.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A classic, KIP-848 or share group
    group: String,
    /// The topics to move it in
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,
    /// Where it is to resume: beginning, end, an offset, +N or -N from where it is now, a time like
    /// 2025-06-01T12:00:00Z (UTC unless it says), a duration ago like 15m, or @ and milliseconds
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true)]
    to: Position,
    /// Only these partitions. May be repeated
    #[arg(short, long = "partition", value_name = "PARTITION", value_delimiter = ',')]
    partitions: Vec<i32>,
    /// Really change the offsets
    #[arg(long)]
    execute: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Move<'a> {
    group: &'a str,
    #[serde(skip)]
    name: TopicPartition,
    topic: String,
    partition: i32,
    before: Option<i64>,
    after: i64,
    /// What the group then has left to read.
    lag: i64,
    /// The offset that was asked for, if the log does not have it.
    out_of_range: Option<i64>,
    executed: bool,
}

impl Row for Move<'_> {
    fn cells(&self) -> Vec<Cell> {
        let change = self.before.map(|before| format!("{:+}", self.after - before));
        let note = self.out_of_range.map(|offset| format!("{offset} is outside the log"));
        vec![
            Cell::text("TOPIC", &self.topic),
            Cell::number("PARTITION", Some(self.partition)),
            Cell::number("BEFORE", self.before),
            Cell::number("AFTER", Some(self.after)),
            Cell::number("CHANGE", change),
            Cell::number("LAG", Some(self.lag)),
            Cell::text("NOTE", note.unwrap_or_default()),
        ]
    }
}

pub(crate) async fn run(args: &Args, cluster: &ClusterArgs) -> Result<Status> {
    let (admin, id) = (cluster.connect().await?, &args.group);
    let (group_type, before) = match admin.describe_groups([id]).await.all() {
        Ok(found) => {
            ensure_inactive(id, &found[id])?;
            (found[id].group_type, offsets(&admin, id).await?)
        }
        Err(unknown @ Error::UnknownGroup { .. }) => {
            terminal::warning(format_args!(
                "{unknown}, so a reset creates it as a classic group, which share consumers cannot join"
            ));
            (GroupType::Classic, Offsets::new())
        }
        Err(error) => return Err(error.into()),
    };
    let mut moves = plan(&admin, args, &before).await?;
    let failures = if args.execute { execute(&admin, id, &mut moves).await? } else { Vec::new() };

    moves.retain(|it| it.executed == args.execute);
    args.output.rows(&moves)?;
    if group_type != GroupType::Share {
        terminal::warning(
            "consumers that use `assign` are not members, so their group looks inactive; if any \
             is running, its next commit overwrites the reset",
        );
    }
    if !args.execute {
        terminal::note("nothing was changed; add --execute to do it");
    }
    Ok(Status::after(failures))
}

async fn offsets(admin: &Admin, group: &str) -> Result<Offsets> {
    let offsets = admin.group_offsets(group).await?.all()?;
    Ok(offsets.into_iter().map(|(name, found)| (name, found.offset)).collect())
}

/// Fails whole if any partition is in doubt, so that a reset is not half done for a known reason.
async fn plan<'a>(admin: &Admin, args: &'a Args, before: &Offsets) -> Result<Vec<Move<'a>>> {
    let mut partitions = Vec::new();
    for (name, topic) in admin.describe_topics(&args.topics).await.all()? {
        partitions.extend(logs::pick(&name, topic.partitions.len(), &args.partitions)?);
    }
    // The ends come first. If no record is found at a time, none before these ends is skipped.
    let logs = logs::spans(admin, &partitions).await.all()?;
    let times = partitions.iter().filter_map(|name| Some((name, args.to.time()?)));
    let at_time = admin.offsets_for_times(times).await.all()?;

    let mut moves = Vec::new();
    for (name, log) in logs {
        let before = before.get(&name).copied();
        if before.is_none() && matches!(args.to, Position::Shift(_)) {
            bail!("the group has no offset in {name} to shift; pick the others with -p");
        }
        let at_time = at_time.get(&name).copied().flatten().map(|found| found.offset());
        let wanted = args.to.offset(&log, before.unwrap_or_default(), at_time);
        let after = within(&log, wanted);
        moves.push(Move {
            group: &args.group,
            topic: name.topic().to_owned(),
            partition: name.partition(),
            name,
            before,
            after,
            lag: (log.end() - after).max(0),
            out_of_range: (after != wanted).then_some(wanted),
            executed: false,
        });
    }
    Ok(moves)
}

/// Marks the moves that read back as they were set, and returns what is wrong with the others.
async fn execute(admin: &Admin, group: &str, moves: &mut [Move<'_>]) -> Result<Vec<String>> {
    let set = admin.set_group_offsets(group, moves.iter().map(|it| (&it.name, it.after))).await;
    let (set, failures) = outcome::split(set);
    let mut failures: Vec<_> = failures.iter().map(ToString::to_string).collect();
    if set.is_empty() {
        return Ok(failures);
    }
    let stored = offsets(admin, group).await.context("the offsets were set, but not read back")?;
    for moved in moves.iter_mut().filter(|it| set.contains_key(&it.name)) {
        let (name, after, found) = (&moved.name, moved.after, stored.get(&moved.name));
        moved.executed = found == Some(&after);
        if !moved.executed {
            let found = found.map_or("nothing".to_owned(), i64::to_string);
            failures.push(format!(
                "{name} was set to {after}, but reads back as {found}: a consumer is still committing"
            ));
        }
    }
    Ok(failures)
}
