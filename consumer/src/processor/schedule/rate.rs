//! Spreads starts evenly over time.

use std::time::Duration;

use tokio::time::Instant;

use super::retries::LONGEST_WAIT;

/// How late a timer may be with no start lost.
const MAX_SLACK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rate {
    pub(crate) starts: u32,
    pub(crate) per: Duration,
}

#[derive(Debug)]
pub(super) struct RateLimiter {
    /// Zero if there is no limit.
    interval: Duration,
    /// Starts that were missed this recently are made up for.
    slack: Duration,
    next: Option<Instant>,
}

impl RateLimiter {
    pub(super) fn new(rate: Option<Rate>) -> Self {
        let Rate { starts, per } = rate.unwrap_or(Rate { starts: 1, per: Duration::ZERO });
        let (per, slack) = (per.min(LONGEST_WAIT), (per / 50).min(MAX_SLACK));
        // Counting the slack in keeps every window within the limit, even one that makes up starts.
        Self { interval: (per + slack) / starts.max(1), slack, next: None }
    }

    /// About how many jobs may start now.
    pub(super) fn allowance(&self, now: Instant) -> usize {
        match self.next {
            _ if self.interval.is_zero() => usize::MAX,
            None => 1,
            Some(next) if now < next => 0,
            Some(next) => 1 + (now - next).min(self.slack).div_duration_f64(self.interval) as usize,
        }
    }

    pub(super) fn spend(&mut self, now: Instant) {
        if !self.interval.is_zero() {
            let late = self.next.map_or(Duration::ZERO, |next| (now - next).min(self.slack));
            self.next = Some(now - late + self.interval);
        }
    }

    pub(super) fn next(&self) -> Option<Instant> {
        self.next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn late_timers_and_idle_spells_neither_lose_starts_nor_pass_the_limit() {
        let mut rng = fastrand::Rng::with_seed(1);
        for starts in [1, 7, 100, 20_000] {
            let mut limiter = RateLimiter::new(Some(Rate { starts, per: SECOND }));
            let (mut now, mut times) = (Instant::now(), Vec::new());
            for _ in 0..2 {
                now += 100 * SECOND;
                let (end, before) = (now + 10 * SECOND, times.len());
                while now < end {
                    while limiter.allowance(now) > 0 {
                        limiter.spend(now);
                        times.push(now);
                    }
                    now = limiter.next().unwrap() + Duration::from_micros(rng.u64(..3000));
                }
                assert!(times.len() - before >= starts as usize * 97 / 10);
            }
            let too_close = |pair: &[Instant]| pair[starts as usize] - pair[0] < SECOND;
            assert!(!times.windows(starts as usize + 1).any(too_close));
        }
    }
}
