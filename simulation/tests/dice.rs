//! Random choices, and short times.

use std::time::Duration;

use fastrand::Rng;

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) trait Dice {
    fn one_in(&mut self, times: u32) -> bool;
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T;
    /// A time up to `most` milliseconds, with short ones likelier.
    fn time(&mut self, most: u64) -> Duration;
}

impl Dice for Rng {
    fn one_in(&mut self, times: u32) -> bool {
        self.u32(..times) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.u32(..choices.len() as u32) as usize].clone()
    }

    fn time(&mut self, most: u64) -> Duration {
        let most = self.pick(&[most / 20, most / 3, most, most]);
        ms(self.u64(..=most))
    }
}
