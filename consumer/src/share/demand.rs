//! How many records the application can start soon.
//!
//! A record that is acquired and never started still loses a delivery, so nothing is fetched ahead
//! on a guess. What counts is how quickly earlier records were acked.

use std::time::Duration;

use tokio::time::Instant;

/// A record that is acked within this time of being acquired shows that more could be started.
const SOON: Duration = Duration::from_millis(250);

/// How long the demand of a cancelled poll stands, so that polls with a short timeout get records.
const GRACE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Demand {
    wanted: usize,
    lapses_at: Option<Instant>,
    /// How many records to acquire for a poll that names no number.
    pace: usize,
    max_pace: usize,
}

impl Demand {
    pub(super) fn new(max_pace: usize) -> Self {
        Self { wanted: 0, lapses_at: None, pace: 1, max_pace }
    }

    /// How many records should be buffered or on their way.
    pub(super) fn wanted(&self, now: Instant) -> usize {
        if self.lapses_at.is_some_and(|at| now >= at) { 0 } else { self.wanted }
    }

    /// Returns whether that is more than before.
    pub(super) fn want(&mut self, records: usize, now: Instant) -> bool {
        let before = self.wanted(now);
        (self.wanted, self.lapses_at) = (records, None);
        records > before
    }

    pub(super) fn poll_ended(&mut self, now: Instant) {
        self.lapses_at = Some(now + GRACE);
    }

    pub(super) fn pace(&self) -> usize {
        self.pace
    }

    /// Of `unacked` records, some were accepted or rejected at this `age`. Quick acks double the pace
    /// with each poll, but only while it is used.
    pub(super) fn acked(&mut self, records: usize, age: Duration, unacked: usize) {
        self.pace = match age <= SOON {
            true => (self.pace + records).min(2 * unacked).clamp(self.pace, self.max_pace),
            false => self.pace.saturating_sub(records).max(1),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pace after each poll of an application that handles one record at a time.
    fn paces(demand: &mut Demand, job: Duration, polls: usize) -> Vec<usize> {
        let poll = |_| {
            let records = demand.pace();
            (1..=records as u32).for_each(|done| demand.acked(1, job * done, records));
            demand.pace()
        };
        (0..polls).map(poll).collect()
    }

    #[test]
    fn the_pace_doubles_for_quick_jobs_and_falls_to_one_for_slow_ones() {
        let mut demand = Demand::new(20);
        assert_eq!(paces(&mut demand, Duration::ZERO, 6), [2, 4, 8, 16, 20, 20]);
        assert_eq!(paces(&mut demand, 2 * SOON, 2), [1, 1]);
    }

    #[test]
    fn the_pace_settles_at_what_starts_within_a_moment() {
        assert_eq!(paces(&mut Demand::new(500), SOON / 10, 20).last(), Some(&20));
    }

    #[test]
    fn a_trickle_of_quick_jobs_does_not_raise_the_pace() {
        let mut demand = Demand::new(500);
        (0..1000).for_each(|_| demand.acked(1, Duration::ZERO, 1));
        assert_eq!(demand.pace(), 2);
    }

    #[test]
    fn the_demand_of_a_cancelled_poll_lapses() {
        let (mut demand, now) = (Demand::new(500), Instant::now());
        assert!(demand.want(3, now));
        demand.poll_ended(now);
        assert_eq!([demand.wanted(now), demand.wanted(now + GRACE)], [3, 0]);
        assert!(demand.want(3, now + GRACE));
    }
}
