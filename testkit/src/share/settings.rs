//! The settings of one share group.

use std::time::Duration;

/// Where a group starts in a partition that it has never fetched.
#[derive(Clone, Copy)]
pub(crate) enum OffsetReset {
    Earliest,
    Latest,
}

#[derive(Clone, Copy)]
pub(crate) struct ShareSettings {
    pub(crate) offset_reset: OffsetReset,
    pub(crate) read_committed: bool,
    pub(crate) lock_duration: Duration,
    pub(crate) delivery_limit: i16,
    pub(crate) max_locks: usize,
    pub(crate) may_renew: bool,
    pub(crate) heartbeat_interval: Duration,
    pub(crate) session_timeout: Duration,
}

impl Default for ShareSettings {
    fn default() -> Self {
        Self {
            offset_reset: OffsetReset::Latest,
            read_committed: false,
            lock_duration: Duration::from_secs(30),
            delivery_limit: 5,
            max_locks: 2000,
            may_renew: true,
            heartbeat_interval: Duration::from_millis(500),
            session_timeout: Duration::from_secs(45),
        }
    }
}

impl ShareSettings {
    /// Takes a setting by Kafka's name. Gives `None` for an unknown name or an unfit value.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Option<()> {
        let positive = || value.parse::<i32>().ok().filter(|number| *number > 0);
        let time = || positive().map(crate::coordinator::millis);
        match (name, value) {
            ("share.auto.offset.reset", "earliest") => self.offset_reset = OffsetReset::Earliest,
            ("share.auto.offset.reset", "latest") => self.offset_reset = OffsetReset::Latest,
            ("share.isolation.level", "read_committed") => self.read_committed = true,
            ("share.isolation.level", "read_uncommitted") => self.read_committed = false,
            ("share.record.lock.duration.ms", _) => self.lock_duration = time()?,
            ("share.delivery.count.limit", _) => {
                self.delivery_limit = positive()?.try_into().ok()?
            }
            ("share.partition.max.record.locks", _) => self.max_locks = positive()? as usize,
            ("share.renew.acknowledge.enable", _) => self.may_renew = value.parse().ok()?,
            ("share.heartbeat.interval.ms", _) => self.heartbeat_interval = time()?,
            ("share.session.timeout.ms", _) => self.session_timeout = time()?,
            _ => return None,
        }
        Some(())
    }

    /// Every setting, as [`set`](Self::set) takes it.
    pub(crate) fn entries(&self) -> [(&'static str, String); 8] {
        let reset = match self.offset_reset {
            OffsetReset::Earliest => "earliest",
            OffsetReset::Latest => "latest",
        };
        let isolation = if self.read_committed { "read_committed" } else { "read_uncommitted" };
        [
            ("share.auto.offset.reset", reset.to_owned()),
            ("share.isolation.level", isolation.to_owned()),
            ("share.record.lock.duration.ms", self.lock_duration.as_millis().to_string()),
            ("share.delivery.count.limit", self.delivery_limit.to_string()),
            ("share.partition.max.record.locks", self.max_locks.to_string()),
            ("share.renew.acknowledge.enable", self.may_renew.to_string()),
            ("share.heartbeat.interval.ms", self.heartbeat_interval.as_millis().to_string()),
            ("share.session.timeout.ms", self.session_timeout.as_millis().to_string()),
        ]
    }

    pub(crate) fn lock_duration_ms(&self) -> i32 {
        self.lock_duration.as_millis().try_into().unwrap_or(i32::MAX)
    }
}
