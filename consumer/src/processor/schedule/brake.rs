//! Tells an outage from a poison record, and holds new work back while an outage lasts.

use std::time::Duration;

use tokio::time::Instant;

/// By how many the records that fail must outnumber those that succeed.
const THRESHOLD: u32 = 10;
const FIRST_PROBE_PAUSE: Duration = Duration::from_millis(250);
const MAX_PROBE_PAUSE: Duration = Duration::from_secs(5);

#[derive(Debug)]
enum Phase {
    Released,
    Engaged(Probing),
    /// It has passed its limit, and does not engage again until handlers have recovered.
    Overruled,
}

/// Failed records go on being retried, which finds the end of an outage. A new record starts now and
/// then too, which finds the end of a run of poison records.
#[derive(Debug)]
struct Probing {
    /// When the limit began to run. It starts again with the next failure if this is `None`.
    since: Option<Instant>,
    next_probe: Instant,
    pause: Duration,
    /// Starts that successes have earned. Each earns two, so the pace doubles.
    credit: usize,
}

#[derive(Debug)]
pub(super) struct Brake {
    /// `None` turns it off.
    limit: Option<Duration>,
    /// Records that failed less those that succeeded, kept between zero and the threshold.
    score: u32,
    phase: Phase,
}

impl Brake {
    pub(super) fn new(limit: Option<Duration>) -> Self {
        Self { limit, score: 0, phase: Phase::Released }
    }

    pub(super) fn is_engaged(&self) -> bool {
        matches!(self.phase, Phase::Engaged(_))
    }

    /// Whether a success would change nothing.
    pub(super) fn is_at_rest(&self) -> bool {
        self.score == 0
    }

    pub(super) fn is_overdue(&self, now: Instant) -> bool {
        let Phase::Engaged(Probing { since: Some(since), .. }) = self.phase else { return false };
        self.limit.is_some_and(|limit| now - since >= limit)
    }

    /// How many new jobs may start.
    pub(super) fn allowance(&self, now: Instant) -> usize {
        let Phase::Engaged(probing) = &self.phase else { return usize::MAX };
        probing.credit + usize::from(now >= probing.next_probe)
    }

    pub(super) fn next_probe(&self) -> Option<Instant> {
        let Phase::Engaged(probing) = &self.phase else { return None };
        Some(probing.next_probe)
    }

    /// A new job has started.
    pub(super) fn spend(&mut self, now: Instant) {
        let Phase::Engaged(probing) = &mut self.phase else { return };
        if probing.credit > 0 {
            probing.credit -= 1;
        } else {
            probing.pause = (probing.pause * 2).min(MAX_PROBE_PAUSE);
            probing.next_probe = now + probing.pause;
        }
    }

    /// A retriable failure. Only a record's first counts, so one poison record never engages it.
    pub(super) fn failed(&mut self, is_first: bool, now: Instant) {
        if is_first && self.limit.is_some() {
            self.score = (self.score + 1).min(THRESHOLD);
        }
        match &mut self.phase {
            Phase::Released if self.score == THRESHOLD => {
                let (since, pause) = (Some(now), FIRST_PROBE_PAUSE);
                let probing = Probing { since, next_probe: now + pause, pause, credit: 0 };
                self.phase = Phase::Engaged(probing);
            }
            Phase::Engaged(probing) => {
                probing.since.get_or_insert(now);
                if is_first {
                    probing.credit = 0;
                }
            }
            Phase::Released | Phase::Overruled => {}
        }
    }

    /// A success. That of a new record is weak evidence, since a handler may pass over some records
    /// without calling what is down. That of a record which had failed is `conclusive`.
    pub(super) fn succeeded(&mut self, conclusive: bool) {
        self.score = self.score.saturating_sub(1);
        match &mut self.phase {
            Phase::Released => {}
            _ if conclusive || self.score == 0 => (self.score, self.phase) = (0, Phase::Released),
            Phase::Engaged(probing) => probing.credit += 2,
            Phase::Overruled => {}
        }
    }

    /// Time in which nothing could be tried does not count towards the limit.
    pub(super) fn restart_clock(&mut self) {
        if let Phase::Engaged(probing) = &mut self.phase {
            probing.since = None;
        }
    }

    pub(super) fn overrule(&mut self) {
        if self.is_engaged() {
            self.phase = Phase::Overruled;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_secs(60);

    fn engaged(now: Instant) -> Brake {
        let mut brake = Brake::new(Some(LIMIT));
        for _ in 0..THRESHOLD {
            assert!(!brake.is_engaged());
            brake.failed(true, now);
        }
        assert!(brake.is_engaged());
        brake
    }

    #[test]
    fn retries_of_one_record_and_scattered_failures_do_not_engage_it() {
        let (mut brake, now) = (Brake::new(Some(LIMIT)), Instant::now());
        for _ in 0..1000 {
            brake.failed(true, now);
            (0..20).for_each(|_| brake.failed(false, now));
            assert!(!brake.is_engaged());
            brake.succeeded(false);
        }
    }

    #[test]
    fn a_few_successes_do_not_hide_an_outage() {
        let (mut brake, now) = (Brake::new(Some(LIMIT)), Instant::now());
        for round in 0..1000 {
            (0..3).for_each(|_| brake.failed(true, now));
            brake.succeeded(false);
            assert!(brake.is_engaged() || round < 4);
        }
    }

    #[test]
    fn probes_slow_down_and_successes_speed_them_up() {
        let mut now = Instant::now();
        let mut brake = engaged(now);
        for pause in [250, 500, 1000, 2000, 4000, 5000, 5000] {
            assert_eq!(brake.allowance(now), 0);
            now += Duration::from_millis(pause);
            assert_eq!((brake.next_probe(), brake.allowance(now)), (Some(now), 1));
            brake.spend(now);
        }
        for successes in 1..THRESHOLD as usize {
            brake.succeeded(false);
            assert_eq!(brake.allowance(now), 2 * successes);
        }
        brake.succeeded(false);
        assert_eq!(brake.allowance(now), usize::MAX);
    }

    #[test]
    fn overruled_brake_stays_off_until_handlers_recover() {
        let now = Instant::now();
        let mut brake = engaged(now);
        assert!(!brake.is_overdue(now + LIMIT / 2) && brake.is_overdue(now + LIMIT));
        brake.overrule();
        (0..100).for_each(|_| brake.failed(true, now));
        assert!(!brake.is_engaged());
        brake.succeeded(true);
        (0..THRESHOLD).for_each(|_| brake.failed(true, now));
        assert!(brake.is_engaged());
    }

    #[test]
    fn limit_runs_from_the_first_failure_after_a_restart() {
        let start = Instant::now();
        let mut brake = engaged(start);
        brake.restart_clock();
        brake.failed(false, start + 10 * LIMIT);
        assert!(!brake.is_overdue(start + 10 * LIMIT) && brake.is_overdue(start + 11 * LIMIT));
    }
}
