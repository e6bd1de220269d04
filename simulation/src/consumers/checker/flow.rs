//! Flow control: memory stays within its bound, little is fetched twice, and nobody waits for long.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    consumers::{Event, History, Holding, Member, Partition},
    verdict::{Breach, Verdict, broken, locate},
};

pub(super) fn check(history: &History) -> Verdict {
    let (limits, mut fetches) = (history.limits, Fetches::default());
    for (now, event) in &history.events {
        let verdict = match *event {
            Event::Held { what, most, bound, .. } => {
                let excess =
                    if what == Holding::PrefetchedBytes { limits.prefetch_excess } else { 0 };
                match most > bound + excess {
                    true => broken(Breach::Memory, format!("it may pass its bound by {excess}")),
                    false => Ok(()),
                }
            }
            Event::Starved { time, .. } if time > limits.starvation => {
                broken(Breach::Stalled, format!("it may wait for {:?}", limits.starvation))
            }
            _ => Ok(()),
        };
        locate(verdict, || format!("at {now:?} in {event:?}"))?;
        fetches.apply(event, *now, limits.fetch_in_flight);
    }
    fetches.check()
}

#[derive(Default)]
struct Download {
    bytes: usize,
    /// Of batches that the member had been sent, and had no reason to drop.
    repeated: usize,
    largest_batch: usize,
}

#[derive(Default)]
struct Fetches {
    /// When each batch was last asked for.
    asked: BTreeMap<(Member, Partition, i64), Duration>,
    /// When what was fetched last became useless: to one member, or to all.
    dropped: BTreeMap<(Option<Member>, Partition), Duration>,
    downloads: BTreeMap<Member, Download>,
}

impl Fetches {
    fn apply(&mut self, event: &Event, now: Duration, in_flight: Duration) {
        let dropped = match *event {
            Event::Fetched { member, partition, base_offset, bytes, waited } => {
                let asked = now.saturating_sub(waited + in_flight);
                let earlier = self.asked.insert((member, partition, base_offset), asked);
                let dropped = [Some(member), None].map(|who| self.dropped.get(&(who, partition)));
                let download = self.downloads.entry(member).or_default();
                download.bytes += bytes;
                download.largest_batch = download.largest_batch.max(bytes);
                if earlier.is_some_and(|earlier| dropped.iter().flatten().all(|at| **at < earlier))
                {
                    download.repeated += bytes;
                }
                return;
            }
            Event::AssignFailed { member, partition }
            | Event::Unassigned { member, partition, .. }
            | Event::Sought { member, partition, .. }
            | Event::Paused { member, partition, .. } => (Some(member), partition),
            Event::LeaderMoved { partition } | Event::Deleted { partition } => (None, partition),
            _ => return,
        };
        self.dropped.insert(dropped, now);
    }

    fn check(&self) -> Verdict {
        for (member, Download { bytes, repeated, largest_batch }) in &self.downloads {
            if *repeated > bytes / 10 + largest_batch {
                let detail = format!("member {member} fetched {repeated} of {bytes} bytes again");
                return broken(Breach::Refetched, detail);
            }
        }
        Ok(())
    }
}
