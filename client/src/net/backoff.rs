use std::time::Duration;

/// Pauses that double up to a limit. Each is shortened by up to a fifth, so that clients which
/// failed together do not come back together.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    max: Duration,
    failures: u32,
    rng: fastrand::Rng,
}

impl Backoff {
    pub fn new(first: Duration, max: Duration, rng: fastrand::Rng) -> Self {
        Self { first, max, failures: 0, rng }
    }

    /// The pause, before it is shortened, for a failure that has this many before it.
    pub fn nominal(first: Duration, max: Duration, failures: u32) -> Duration {
        // A pause of zero would never grow, and would make a retry loop spin.
        const SHORTEST: Duration = Duration::from_millis(1);
        first.max(SHORTEST).saturating_mul(2_u32.saturating_pow(failures)).min(max.max(SHORTEST))
    }

    /// The pause for a caller that counts the earlier failures itself.
    pub fn after(&mut self, failures: u32) -> Duration {
        let pause = Self::nominal(self.first, self.max, failures);
        pause - pause.mul_f64(self.rng.f64() / 5.0)
    }

    #[allow(clippy::should_implement_trait, reason = "it never ends, so it gives no `Option`")]
    pub fn next(&mut self) -> Duration {
        let pause = self.after(self.failures);
        self.failures = self.failures.saturating_add(1);
        pause
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn backoff(initial: u64, max: u64) -> Backoff {
        let rng = fastrand::Rng::with_seed(1);
        Backoff::new(Duration::from_millis(initial), Duration::from_millis(max), rng)
    }

    #[test]
    fn pauses_double_up_to_the_limit_and_start_again_after_a_reset() {
        let mut backoff = backoff(100, 500);
        for _ in 0..2 {
            for nominal in [100, 200, 400, 500, 500] {
                assert!((nominal * 4 / 5..nominal).contains(&backoff.next().as_millis()));
            }
            backoff.reset();
        }
    }

    #[test]
    fn a_pause_is_never_zero() {
        assert!(!backoff(0, 0).next().is_zero());
    }
}
