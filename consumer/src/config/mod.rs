//! Settings: as the application gives them, and as the consumer uses them.

mod choices;
mod foreign;
mod guarded;
mod jaas;
mod properties;
mod servers;
mod settings;
mod spelling;
#[cfg(test)]
mod tests;
mod token;
mod validate;
mod value;

use std::{collections::BTreeMap, fmt, path::Path, sync::Arc};

use ottla_assignor::Assignor;

pub use self::choices::{
    GroupProtocol, IsolationLevel, OffsetReset, SaslMechanism, SecurityProtocol, TlsVersion,
};
use self::settings::{ASSIGNORS, BOOTSTRAP_SERVERS};
pub use self::token::{OAuthToken, TokenProvider};
pub(crate) use self::{jaas::Jaas, settings::Settings, token::DynTokenProvider, value::Secret};
use crate::{
    Error,
    connector::{Connector, erase_connector},
};

/// The settings of a consumer.
///
/// Each has a typed method, and can also be given under its Java or librdkafka name: with
/// [`set`](Self::set), [from pairs](Self::from_pairs) or [from a file](Self::from_file). A bad
/// value given to a typed method, and settings that contradict each other, are reported when the
/// consumer connects. `Debug` shows no secret.
///
/// ```
/// use ottla_consumer::{ConsumerConfig, OffsetReset};
///
/// let mut config = ConsumerConfig::new("kafka-1:9092,kafka-2:9092")
///     .group_id("billing")
///     .auto_offset_reset(OffsetReset::Earliest);
/// config.set("max.poll.records", "100")?;
///
/// let typo = config.set("max.pol.records", "100").unwrap_err();
/// assert!(typo.to_string().contains("max.poll.records"));
/// # Ok::<(), ottla_consumer::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
#[doc(alias = "ClientConfig", alias = "Properties")]
pub struct ConsumerConfig {
    settings: Settings,
    /// The settings that were given, each with the objection to its latest value, if any.
    given: BTreeMap<&'static str, Result<(), String>>,
    /// The list of assignors comes from [`assignor`](Self::assignor), which then adds to it.
    lists_assignors: bool,
}

impl ConsumerConfig {
    /// The default settings, with a comma-separated list of `host:port` to find the cluster by.
    pub fn new(bootstrap_servers: impl AsRef<str>) -> Self {
        Self::default().bootstrap_servers(bootstrap_servers)
    }

    /// Reads a Java or librdkafka properties file.
    ///
    /// # Errors
    /// If the file cannot be read, or [`set`](Self::set) refuses one of its lines.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        properties::load_file(Self::default(), path.as_ref())
    }

    /// Reads the text of a Java or librdkafka properties file.
    ///
    /// # Errors
    /// If the text is malformed, or [`set`](Self::set) refuses one of its lines.
    pub fn from_properties(text: impl AsRef<[u8]>) -> Result<Self, Error> {
        properties::load(Self::default(), text.as_ref(), "properties")
    }

    /// Takes settings from a map, an array or any other source of names and values.
    ///
    /// # Errors
    /// As [`set_all`](Self::set_all).
    pub fn from_pairs(
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self, Error> {
        let mut config = Self::default();
        config.set_all(pairs)?;
        Ok(config)
    }

    /// Gives a setting under its Java or librdkafka name.
    ///
    /// A key that means nothing here, such as a deserializer or a producer's setting, is accepted
    /// with a trace. An empty value clears a setting that is optional.
    ///
    /// # Errors
    /// If the value is not allowed, the key looks like a typo, or ignoring it would be unsafe.
    /// The configuration is then unchanged.
    pub fn set(
        &mut self,
        key: impl AsRef<str>,
        value: impl AsRef<str>,
    ) -> Result<&mut Self, Error> {
        let (key, value) = (key.as_ref().trim(), value.as_ref().trim());
        let outcome = match settings::find(key) {
            Some(setting) => (setting.set)(&mut self.settings, value).map(|()| {
                self.given.insert(setting.key, Ok(()));
                self.lists_assignors &= setting.key != ASSIGNORS;
            }),
            None => foreign::admit(key, value),
        };
        outcome.map_err(|problem| Error::config(spelling::printable(key), problem))?;
        Ok(self)
    }

    /// Calls [`set`](Self::set) for each pair.
    ///
    /// # Errors
    /// As `set`, and if two names of one setting are given different values. The configuration is
    /// then unchanged.
    pub fn set_all(
        &mut self,
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<&mut Self, Error> {
        let mut batch = properties::Batch::new(self.clone());
        for (key, value) in pairs {
            batch.set(key.as_ref(), value.as_ref())?;
        }
        *self = batch.finish();
        Ok(self)
    }

    /// Lays a properties file over the settings so far, which keep their values unless it names them.
    ///
    /// # Errors
    /// As [`from_file`](Self::from_file). The configuration is then unchanged.
    pub fn set_from_file(&mut self, path: impl AsRef<Path>) -> Result<&mut Self, Error> {
        *self = properties::load_file(self.clone(), path.as_ref())?;
        Ok(self)
    }

    /// The value of a setting as text, given or default. A secret reads as `[redacted]`.
    ///
    /// `None` if the setting has no value, or there is no such setting.
    #[must_use]
    pub fn get(&self, key: &str) -> Option<String> {
        (settings::find(key)?.show)(&self.settings)
    }

    /// `bootstrap.servers`: a comma-separated list of `host:port` to find the cluster by.
    pub fn bootstrap_servers(mut self, servers: impl AsRef<str>) -> Self {
        let outcome = servers::set(&mut self.settings, servers.as_ref());
        self.given.insert(BOOTSTRAP_SERVERS, outcome);
        self
    }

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
        self.given.insert(ASSIGNORS, Ok(()));
        if !std::mem::replace(&mut self.lists_assignors, true) {
            self.settings.assignors.clear();
        }
        self.settings.assignors.push(Arc::new(assignor));
        self
    }

    /// Replaces the whole list of [assignors](Self::assignor), most preferred first.
    ///
    /// Box them as `dyn Assignor` if they are of several types.
    pub fn assignors(mut self, assignors: impl IntoIterator<Item: Assignor>) -> Self {
        self.given.insert(ASSIGNORS, Ok(()));
        self.settings.assignors.clear();
        assignors.into_iter().fold(self, Self::assignor)
    }

    /// Opens streams with `connector` in place of TCP. TLS and SASL still run on top of them.
    pub fn connector(mut self, connector: impl Connector) -> Self {
        self.settings.connector = Some(erase_connector(connector));
        self
    }

    /// Where [`SaslMechanism::OAuthBearer`] gets its tokens.
    #[doc(alias = "sasl.login.callback.handler.class", alias = "generate_oauth_token")]
    pub fn token_provider(mut self, provider: impl TokenProvider) -> Self {
        self.settings.token_provider = Some(token::erase_token_provider(provider));
        self
    }

    /// Uses a ready rustls 0.23 configuration, in place of all the `ssl.*` settings.
    #[cfg(feature = "tls")]
    pub fn rustls_config(mut self, config: impl Into<Arc<rustls::ClientConfig>>) -> Self {
        self.settings.rustls_config = Some(config.into());
        self
    }

    /// Checks the settings against each other, and fills in those that follow from others.
    pub(crate) fn into_settings(self) -> Result<Settings, Error> {
        validate::settle(self.settings, self.given)
    }
}

/// Shows the settings that were given.
impl fmt::Debug for ConsumerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("ConsumerConfig");
        for (key, outcome) in &self.given {
            let value = outcome.as_ref().map_or(Some("[invalid]".into()), |()| self.get(key));
            fields.field(key, &value.unwrap_or_default());
        }
        fields.finish_non_exhaustive()
    }
}
