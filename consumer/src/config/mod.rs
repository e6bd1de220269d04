//! Settings: as the application gives them, and as the consumer uses them.

mod assignors;
mod choices;
mod security;
mod settings;
#[cfg(test)]
mod tests;
mod validate;

use ottla_assignor::Assignor;

use self::assignors::{ASSIGNORS, Assignors};
pub(crate) use self::settings::Settings;
pub use self::{
    choices::{GroupProtocol, IsolationLevel, OffsetReset},
    security::{SaslMechanism, SecurityProtocol, TlsVersion},
    settings::ConsumerConfig,
};

impl ConsumerConfig {
    /// `partition.assignment.strategy`: offers an assignor to a classic group.
    ///
    /// The first call replaces the default of range and cooperative-sticky, or a list that was given
    /// as text. Each further call adds a less preferred one. Built-in assignors and your own mix freely.
    ///
    /// ```
    /// use ottla_consumer::{ConsumerConfig, CooperativeStickyAssignor, RangeAssignor};
    ///
    /// let config = ConsumerConfig::new("localhost:9092")
    ///     .assignor(CooperativeStickyAssignor)
    ///     .assignor(RangeAssignor);
    /// assert_eq!(config.get("partition.assignment.strategy").unwrap(), "cooperative-sticky,range");
    /// ```
    #[doc(alias = "partition.assignment.strategy")]
    pub fn assignor(mut self, assignor: impl Assignor) -> Self {
        self.0.give(ASSIGNORS, |settings| {
            settings.assignors.add(assignor);
            Ok(())
        });
        self
    }

    /// Replaces the whole list of [assignors](Self::assignor), most preferred first.
    ///
    /// Box them as `dyn Assignor` if they are of several types.
    pub fn assignors(mut self, assignors: impl IntoIterator<Item: Assignor>) -> Self {
        self.0.give(ASSIGNORS, |settings| {
            settings.assignors = Assignors::none();
            Ok(())
        });
        assignors.into_iter().fold(self, Self::assignor)
    }
}
