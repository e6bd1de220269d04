//! Waiting on conditions, with a time limit.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::time::{Instant, sleep, timeout};

use crate::{Acknowledged, History, Log};

/// How long anything here waits. It is only ever reached by a failure, so it allows for a very busy machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Awaits `future` for at most [`PATIENCE`].
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> Result<T> {
    timeout(PATIENCE, future).await.map_err(|_| anyhow!("waited {PATIENCE:?} for {what}"))
}

/// Asks `condition` until it is true. An error counts as "not yet", and the last one is reported if time runs out.
pub async fn eventually<F>(what: &str, mut condition: impl FnMut() -> F) -> Result<()>
where
    F: Future<Output = Result<bool>>,
{
    let deadline = Instant::now() + PATIENCE;
    loop {
        match within(what, condition()).await? {
            Ok(true) => return Ok(()),
            _ if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
            Ok(false) => bail!("waited {PATIENCE:?} for {what}"),
            Err(error) => return Err(error.context(format!("waited {PATIENCE:?} for {what}"))),
        }
    }
}

/// Waits until these members own `partitions` partitions between them, each once, in shares that differ by at most one.
pub async fn settled(members: &[&Log], partitions: usize) -> Result<()> {
    let is_settled = || async {
        let shares: Vec<_> = members.iter().map(|member| member.owned()).collect();
        let sizes = || shares.iter().map(BTreeSet::len);
        Ok(sizes().sum::<usize>() == partitions
            && shares.iter().flatten().collect::<BTreeSet<_>>().len() == partitions
            && sizes().max().unwrap_or(0) - sizes().min().unwrap_or(0) <= 1)
    };
    eventually("the group to settle", is_settled).await.with_context(|| {
        members
            .iter()
            .map(|member| format!("{} owns {:?}\n", member.name(), member.owned()))
            .collect::<String>()
    })
}

/// Waits until the last acknowledged record of every partition has been consumed by one of these members.
pub async fn caught_up(members: &[&Log], acknowledged: &Acknowledged) -> Result<()> {
    eventually("the group to catch up", || async {
        History::of(members.iter().copied()).reached_the_end(acknowledged)?;
        Ok(true)
    })
    .await
}
