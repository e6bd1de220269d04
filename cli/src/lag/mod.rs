//! `ottla lag`.

mod ages;
mod measure;
mod row;

use std::{
    io::{self, IsTerminal},
    str::FromStr,
    time::Duration,
};

use anyhow::{Result, bail};
use ottla_admin::{Admin, GroupDescription};
use tokio::time::{Instant, sleep};

use self::ages::Ages;
pub(crate) use self::{
    measure::{Measurement, measure},
    row::PartitionLag,
};
use crate::{
    cluster::ClusterArgs,
    groups::headline,
    position::parse_duration,
    program::Status,
    stop::Stop,
    terminal::{self, Output, Reader},
};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

/// Show how far a group is behind, and why
///
/// For each partition it prints the commit, the end of the log, the lag between them, the age of the
/// oldest record that is not committed, and the member that owns it. Where the consumer has stored
/// its finished offsets, as ottla's does, it names the record that holds the commit back.
///
/// It joins nothing and commits nothing.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A classic, KIP-848 or share group. `ottla groups` lists them
    group: String,
    /// Only these topics [default: all that the group has offsets in or is assigned]
    #[arg(value_name = "TOPIC")]
    topics: Vec<String>,
    /// Measure again and again, and show how fast offsets are committed and produced
    #[arg(short, long)]
    watch: bool,
    /// How long --watch waits in between
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_duration, requires = "watch")]
    interval: Duration,
    /// Exit with status 3 if the total lag is above this many records or, for a duration like 5m,
    /// if any partition is further behind than that
    #[arg(long, value_name = "RECORDS|DURATION")]
    max: Option<Max>,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy)]
enum Max {
    Records(u64),
    Age(Duration),
}

impl FromStr for Max {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let max = text.parse().map(Self::Records).or_else(|_| parse_duration(text).map(Self::Age));
        max.map_err(|_| "expected a number of records, or a duration like 5m")
    }
}

impl Max {
    /// Says how the limit is passed, if it is. An alert must not pass for want of a figure.
    fn excess(self, rows: &[PartitionLag]) -> Result<Option<String>> {
        match self {
            Self::Records(max) => {
                let total = total(rows).unsigned_abs();
                Ok((total > max).then(|| format!("the total lag of {total} is above {max}")))
            }
            Self::Age(max) => {
                if let Some(row) = rows.iter().find(|row| row.age().is_some_and(|age| age > max)) {
                    return Ok(Some(format!("{} is more than {max:?} behind", row.name)));
                }
                if let Some(row) = rows.iter().find(|row| row.is_behind() && row.age().is_none()) {
                    bail!("cannot check --max, since the lag of {} in time is unknown", row.name);
                }
                Ok(None)
            }
        }
    }
}

fn total(rows: &[PartitionLag]) -> i64 {
    rows.iter().filter_map(|row| row.lag).fold(0, i64::saturating_add)
}

pub(crate) async fn run(args: &Args, cluster: &ClusterArgs, stop: &mut Stop) -> Result<Status> {
    match stop.cuts_short(report(args, cluster)).await? {
        // That is how a watch is meant to end.
        Status::Interrupted if args.watch => Ok(Status::Done),
        status => Ok(status),
    }
}

async fn report(args: &Args, cluster: &ClusterArgs) -> Result<Status> {
    let config = cluster.admin_config()?;
    let mut ages = Ages::new(&config);
    let admin = Admin::connect(config).await?;
    let mut last: Option<(Instant, Vec<PartitionLag>)> = None;
    loop {
        let spinner = last.is_none().then(|| terminal::spinner("measuring the lag"));
        let (now, measured) = (Instant::now(), measure_group(&admin, args).await);
        let (group, Measurement { mut rows, failures }) = match measured {
            // A watch outlasts an outage.
            Err(error) if last.is_some() => {
                terminal::warning(error);
                sleep(args.interval).await;
                continue;
            }
            measured => measured?,
        };
        let aged = ages.fill(&mut rows).await;
        drop(spinner);
        if let Some((then, earlier)) = &last {
            rows.iter_mut().for_each(|row| row.set_rates(earlier, now - *then));
        }

        let reader = show(args, &group, &rows)?;
        if let Err(error) = aged {
            terminal::warning(format_args!("cannot tell the lag in time: {error}"));
        }
        let status = Status::after(failures);
        if let Some(excess) = args.max.map(|max| max.excess(&rows)).transpose()?.flatten() {
            terminal::error(excess);
            return Ok(Status::LagAboveMax);
        } else if !args.watch || reader == Reader::Gone {
            return Ok(status);
        }
        last = Some((now, rows));
        sleep(args.interval).await;
    }
}

async fn measure_group(admin: &Admin, args: &Args) -> Result<(GroupDescription, Measurement)> {
    let id = &args.group;
    let group = match admin.describe_groups([id]).await.all() {
        Ok(found) => found[id].clone(),
        Err(error @ ottla_admin::Error::UnknownGroup { .. }) => {
            bail!("{error}; `ottla groups` lists those that do")
        }
        Err(error) => return Err(error.into()),
    };
    let measurement = measure(admin, id, Some(&group), &args.topics).await?;
    Ok((group, measurement))
}

fn show(args: &Args, group: &GroupDescription, rows: &[PartitionLag]) -> Result<Reader> {
    let (output, total) = (args.output, total(rows));
    if args.watch && output.is_text() {
        terminal::print(if io::stdout().is_terminal() { CLEAR_SCREEN } else { "\n" })?;
    }
    output.line(format_args!("{}, total lag {total}", headline(&args.group, group)))?;
    let reader = output.rows(rows)?;
    if rows.is_empty() {
        output.line("It has no offsets and no partitions.")?;
    } else if total > 0 && group.state == "Empty" {
        output.line("It has no members: its consumers are down, unless they use `assign`.")?;
    } else if total > 0 && group.state != "Stable" {
        output.line(
            "It is rebalancing. If that lasts, a member is slow to poll or keeps restarting.",
        )?;
    }
    if let Some((row, offset)) = rows.iter().find_map(|row| Some((row, row.held_by?))) {
        let (topic, partition) = (&row.topic, row.partition);
        output.line(format_args!(
            "To see what holds {} back: ottla consume {topic} -p {partition} --from {offset} -n 1",
            row.name
        ))?;
    }
    Ok(reader)
}
