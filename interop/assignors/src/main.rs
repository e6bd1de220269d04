//! Runs ottla's, Java's and franz-go's cooperative-sticky assignors on the same large groups, and
//! prints each one's CPU time, balance and moves.

#[path = "../../../assignor/benches/assignors/groups.rs"]
mod groups;
mod peer;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use cpu_time::ProcessTime;
use ottla_assignor::{
    Assignor, ClusterView, CooperativeStickyAssignor, GroupAssignment, Member, RebalanceProtocol,
    validate,
};

use crate::peer::{Peer, TooSlow};

/// The time shown is the least of these, which leaves Java's warm-up out.
const RUNS: usize = 5;
const MAX_ROUNDS: usize = 5;

type Assign<'a> = &'a dyn Fn(&[Member], usize) -> Result<(Duration, GroupAssignment)>;

fn main() -> Result<()> {
    if cfg!(debug_assertions) {
        bail!("a debug build would not be a fair comparison; run with --release");
    }
    eprintln!("Fetching and building the other clients");
    let (java, franz_go) = (Peer::java()?, Peer::franz_go()?);
    let cluster = groups::cluster();
    let clients: [(&str, Assign); 3] = [
        ("ottla", &|members, runs| ottla(&cluster, members, runs)),
        ("Java", &|members, runs| java.assign(&cluster, members, runs)),
        ("franz-go", &|members, runs| franz_go.assign(&cluster, members, runs)),
    ];

    println!("| Group | Client | CPU, ms | Times ottla's | Partitions a member | Moved | Rounds |");
    println!("|---|---|--:|--:|--:|--:|--:|");
    for (case, members) in groups::CASES {
        let members = members();
        let mut ours = None;
        for (client, assign) in clients {
            let Rebalance { time, rounds, plan } = match rebalance(&cluster, &members, assign) {
                Err(error) if error.is::<TooSlow>() => {
                    println!("| {case} | {client} | {error} | | | | |");
                    continue;
                }
                result => result.with_context(|| format!("{client}, {case}"))?,
            };
            let loads = members.iter().map(|member| plan.partitions(member.id()).len());
            println!(
                "| {case} | {client} | {} | {:.1} | {} to {} | {} | {rounds} |",
                time.as_millis(),
                time.div_duration_f64(*ours.get_or_insert(time)),
                loads.clone().min().unwrap_or(0),
                loads.max().unwrap_or(0),
                revoked(&members, &plan),
            );
        }
    }
    Ok(())
}

struct Rebalance {
    /// Of the first round.
    time: Duration,
    rounds: usize,
    plan: GroupAssignment,
}

/// Runs rounds until one revokes nothing, and checks every plan.
fn rebalance(cluster: &ClusterView, members: &[Member], assign: Assign) -> Result<Rebalance> {
    let (time, mut plan) = assign(members, RUNS)?;
    let mut members = members.to_vec();
    for (rounds, generation) in (1..=MAX_ROUNDS).zip(2..) {
        validate(cluster, &members, &plan, RebalanceProtocol::Cooperative)?;
        if revoked(&members, &plan) == 0 {
            return Ok(Rebalance { time, rounds, plan });
        }
        let rejoin = |member: Member| {
            let share = plan.partitions(member.id()).clone();
            member.with_owned(share, generation)
        };
        members = members.into_iter().map(rejoin).collect();
        plan = assign(&members, 1)?.1;
    }
    bail!("still revoking after {MAX_ROUNDS} rounds")
}

fn revoked(members: &[Member], plan: &GroupAssignment) -> usize {
    members.iter().map(|member| member.owned().difference(plan.partitions(member.id())).len()).sum()
}

fn ottla(
    cluster: &ClusterView,
    members: &[Member],
    runs: usize,
) -> Result<(Duration, GroupAssignment)> {
    let (mut least, mut plan) = (Duration::MAX, GroupAssignment::new());
    for _ in 0..runs {
        drop(plan);
        let start = ProcessTime::try_now()?;
        plan = CooperativeStickyAssignor.assign(cluster, members)?;
        least = least.min(start.try_elapsed()?);
    }
    Ok((least, plan))
}
