//! One partition's lag.

use std::time::Duration;

use jiff::SignedDuration;
use ottla_admin::{GroupOffset, MemberDescription, TopicPartition};
use ottla_consumer::finished_offsets;
use serde::Serialize;

use crate::{
    logs::Log,
    terminal::{Cell, Row, count},
};

#[derive(Serialize)]
pub(crate) struct PartitionLag {
    group: String,
    #[serde(skip)]
    pub(super) name: TopicPartition,
    pub(crate) topic: String,
    pub(crate) partition: i32,
    /// The commit, or a share group's start offset.
    pub(crate) committed: Option<i64>,
    start: i64,
    pub(crate) end: i64,
    /// Offsets from the commit to the end, or the whole log if there is no commit. `None` where a
    /// share group has yet to start, since a setting on the broker decides where it will.
    pub(crate) lag: Option<i64>,
    /// The age of the oldest record that is not committed.
    pub(super) lag_ms: Option<u64>,
    /// How much of the lag retention has deleted unread.
    pub(crate) expired: i64,
    /// The first record that is not finished, if later ones are.
    pub(super) held_by: Option<i64>,
    /// How many offsets past the commit are finished.
    finished: i64,
    /// A share group's partition can have several.
    owners: Vec<Owner>,
    #[serde(flatten)]
    rates: Option<Rates>,
    #[serde(skip)]
    has_rates_column: bool,
}

#[derive(Serialize)]
struct Owner {
    member_id: String,
    client_id: String,
    host: String,
}

#[derive(Clone, Copy, Serialize)]
struct Rates {
    committed_per_second: Option<f64>,
    produced_per_second: f64,
}

impl PartitionLag {
    pub(super) fn new(
        group: &str,
        name: TopicPartition,
        log: Log,
        offset: Option<GroupOffset>,
        owners: &[&MemberDescription],
        is_share: bool,
    ) -> Self {
        let ((start, end), committed) = (log.into_inner(), offset.as_ref().map(|it| it.offset));
        let behind = end.saturating_sub(committed.unwrap_or(start)).max(0);
        let lag = match &offset {
            Some(offset) => Some(offset.share_lag.unwrap_or(behind)),
            None => (!is_share).then_some(behind),
        };
        let finished = offset.map(|it| finished_offsets(name.partition(), it.offset, &it.metadata));
        let finished = finished.unwrap_or_default();
        // The finished offsets may begin at the commit itself. The first gap holds it back.
        let held_by = match (committed, &finished[..]) {
            (Some(commit), [first, ..]) if first.start > commit => Some(commit),
            (_, [first, _, ..]) => Some(first.end),
            _ => None,
        };
        let owners = owners.iter().map(|member| Owner {
            member_id: member.member_id.clone(),
            client_id: member.client_id.clone(),
            host: member.host.clone(),
        });
        Self {
            group: group.to_owned(),
            topic: name.topic().to_owned(),
            partition: name.partition(),
            name,
            committed,
            start,
            end,
            lag,
            lag_ms: (lag == Some(0)).then_some(0),
            expired: start.saturating_sub(committed.unwrap_or(start)).max(0),
            held_by,
            finished: finished.iter().map(|range| range.end - range.start).sum(),
            owners: owners.collect(),
            rates: None,
            has_rates_column: false,
        }
    }

    pub(super) fn is_behind(&self) -> bool {
        self.lag.is_some_and(|lag| lag > 0)
    }

    pub(super) fn age(&self) -> Option<Duration> {
        self.lag_ms.map(Duration::from_millis)
    }

    /// The first offset that the group has yet to commit and the log still has.
    pub(super) fn next_offset(&self) -> i64 {
        self.committed.unwrap_or(self.start).max(self.start)
    }

    /// `earlier` are the rows of the last measurement, in order.
    pub(super) fn set_rates(&mut self, earlier: &[Self], elapsed: Duration) {
        self.has_rates_column = true;
        let Ok(index) = earlier.binary_search_by(|row| row.name.cmp(&self.name)) else { return };
        let (earlier, seconds) = (&earlier[index], elapsed.as_secs_f64());
        let rate = |(now, then): (i64, i64)| {
            (now.saturating_sub(then) as f64 / seconds * 10.0).round() / 10.0
        };
        self.rates = Some(Rates {
            committed_per_second: self.committed.zip(earlier.committed).map(rate),
            produced_per_second: rate((self.end, earlier.end)),
        });
    }

    fn note(&self) -> String {
        match (self.committed, self.held_by) {
            (None, _) if self.start < self.end => "no commit".to_owned(),
            (Some(commit), _) if commit > self.end => "the commit is past the end".to_owned(),
            _ if self.expired > 0 => format!("{} deleted unread", count(self.expired, "offset")),
            (_, Some(offset)) => {
                format!("held back by offset {offset}, with {} finished after it", self.finished)
            }
            _ => String::new(),
        }
    }
}

impl Row for PartitionLag {
    fn cells(&self) -> Vec<Cell> {
        let age = self.age().map(|age| match age.as_secs() {
            0 => format!("{}ms", age.as_millis()),
            seconds => format!("{:#}", SignedDuration::from_secs(seconds as i64)).replace(' ', ""),
        });
        let owners = self.owners.iter().map(|owner| match owner.host.as_str() {
            "" => owner.client_id.clone(),
            host => format!("{}@{host}", owner.client_id),
        });
        let mut cells = vec![
            Cell::text("TOPIC", &self.topic),
            Cell::number("PARTITION", Some(self.partition)),
            Cell::number("COMMITTED", self.committed),
            Cell::number("END", Some(self.end)),
            Cell::number("LAG", self.lag),
            Cell::number("TIME-LAG", age),
        ];
        if self.has_rates_column {
            cells.extend([
                Cell::number("COMMITTED/S", self.rates.and_then(|it| it.committed_per_second)),
                Cell::number("PRODUCED/S", self.rates.map(|it| it.produced_per_second)),
            ]);
        }
        cells.extend([Cell::list("OWNER", owners), Cell::text("NOTE", self.note())]);
        cells
    }
}
