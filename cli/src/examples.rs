//! The `consume` and `lag` examples. They take no settings from the environment.

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use ottla_admin::Error;
use serde::Serialize;

use crate::{
    cluster::ClusterArgs,
    consume,
    lag::{Measurement, measure},
    program::{self, Status},
    terminal::{Cell, Format, Output, Row},
};

#[derive(Parser)]
#[command(name = "consume")]
struct ConsumeArgs {
    #[command(flatten)]
    consume: consume::Args,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// Runs `ottla consume`, except that a `group.id` among the settings also makes it join.
pub fn consume() -> ! {
    let ConsumeArgs { mut consume, cluster } = ConsumeArgs::parse();
    consume.joins_configured_group = true;
    program::run(0, async |stop| consume::run(&consume, &cluster, stop).await)
}

/// Prints how far a group's commits are behind the end of each partition.
///
/// Lag counts the offsets that the log still has past the commit, or all of them if there is none.
#[derive(Parser)]
#[command(name = "lag")]
struct LagArgs {
    /// The topics to look at
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,
    /// The brokers to find the cluster by
    #[arg(short, long, value_name = "HOST:PORT,...", required_unless_present = "config")]
    bootstrap_server: Option<String>,
    /// The group to look at
    #[arg(short, long)]
    group: String,
    /// A Java or librdkafka properties file
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// Runs the measurement of `ottla lag` on the given topics, also for a group that does not exist.
pub fn lag() -> ! {
    let args = LagArgs::parse();
    program::run(0, async |stop| stop.cuts_short(print_lag(args)).await)
}

#[derive(Serialize)]
struct LagRow([String; 5]);

impl Row for LagRow {
    fn cells(&self) -> Vec<Cell> {
        let [topic, numbers @ ..] = &self.0;
        let numbers = ["PARTITION", "COMMITTED", "END", "LAG"].into_iter().zip(numbers);
        let numbers = numbers.map(|(column, number)| Cell::number(column, Some(number)));
        std::iter::once(Cell::text("TOPIC", topic)).chain(numbers).collect()
    }
}

async fn print_lag(args: LagArgs) -> Result<Status> {
    let admin = ClusterArgs::of(args.bootstrap_server, args.config).connect().await?;
    let group = match admin.describe_groups([&args.group]).await.all() {
        Err(Error::UnknownGroup { .. }) => None,
        found => found?.remove(&args.group),
    };
    let Measurement { rows, failures } =
        measure(&admin, &args.group, group.as_ref(), &args.topics).await?;
    let (mut lines, mut total) = (Vec::new(), 0);
    for row in rows {
        let lag = (row.lag.unwrap_or(0) - row.expired).max(0);
        let committed = row.committed.map_or("-".to_owned(), |offset| offset.to_string());
        let [partition, end] = [row.partition.into(), row.end].map(|number| number.to_string());
        lines.push(LagRow([row.topic, partition, committed, end, lag.to_string()]));
        total += lag;
    }
    lines.push(LagRow(["total", "", "", "", &total.to_string()].map(String::from)));
    Output { format: Format::Text }.rows(&lines)?;
    Ok(Status::after(failures))
}
