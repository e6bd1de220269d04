//! Settings: the shared ones, and what reads and checks those of any kind of client.
//!
//! [`config!`](crate::config!) declares a client's public configuration, which wraps a [`Config`].

mod batch;
pub mod choices;
mod client_config;
mod declare;
#[cfg(feature = "serde")]
mod deserialize;
mod environment;
pub mod foreign;
mod guarded;
mod jaas;
mod logins;
mod methods;
mod properties;
mod servers;
mod settings;
mod spelling;
mod syntax;
mod token;
mod validate;
pub mod value;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fmt,
    ops::DerefMut,
    path::Path,
};

pub(crate) use self::logins::TokenSource;
use self::{
    batch::{Entry, Origin},
    client_config::SharedOnly,
    value::{Form, Value},
};
pub use self::{
    choices::{SaslMechanism, SecurityProtocol, TlsVersion},
    client_config::ClientConfig,
    guarded::{Condition, Guarded, guard},
    servers::Servers,
    settings::{Settings, row},
    token::{DynTokenProvider, OAuthToken, TokenProvider},
    validate::Given,
    value::Secret,
};
use crate::{Connector, Error, connector::erase_connector, net::Dialer};

const BOOTSTRAP_SERVERS: &str = "bootstrap.servers";

/// A setting as text sees it.
pub struct Setting<S> {
    pub key: &'static str,
    pub aliases: &'static [&'static str],
    /// The builder method, which the manual must name.
    pub method: &'static str,
    pub form: Form,
    pub set: fn(&mut S, &str) -> Result<(), String>,
    pub show: fn(&S) -> Option<String>,
}

impl<S> Setting<S> {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.key).chain(self.aliases.iter().copied())
    }
}

/// The values of one kind of client's settings. [`config!`](crate::config!) implements this.
pub trait Table: DerefMut<Target = Settings> + Clone + Default + 'static {
    /// Its own settings and the shared ones.
    const TABLE: &[Setting<Self>];
}

/// The rules of one kind of client's settings, beyond those that all have.
pub trait Role: Table {
    /// Lists of keys to pass over, such as [`foreign::PRODUCER_KEYS`].
    const IGNORED: &[&[&str]] = &[];
    /// Keys to refuse.
    const GUARDED: &[Guarded] = &[];
    /// Its settings that decide which records are read or written. A file may not misspell them.
    const VITAL: &[&str] = &[];

    /// What becomes of a value of one of its settings that only another client takes as it is.
    fn adjust(_key: &str, _value: &str) -> Option<foreign::Adjusted> {
        None
    }

    /// Checks its own settings against each other, and fills in those that follow from others.
    fn settle(&mut self, _given: &Given) -> Result<(), Error> {
        Ok(())
    }
}

fn find<R: Role>(key: &str) -> Option<&'static Setting<R>> {
    R::TABLE.iter().find(|setting| setting.names().any(|name| name == key))
}

/// Every key that a client of this kind refuses.
pub fn guarded_keys<R: Role>() -> impl Iterator<Item = &'static Guarded> {
    R::GUARDED.iter().chain(guarded::GUARDED)
}

/// Settings while they are being given.
#[derive(Clone, Default)]
pub struct Config<R> {
    settings: R,
    /// The settings that were given, each with the objection to its latest value, if any.
    given: BTreeMap<&'static str, Result<(), String>>,
    /// Guarded keys that were ignored on a [`Condition`].
    tolerated: BTreeSet<&'static str>,
}

impl<R: Role> Config<R> {
    /// Makes a typed method's change. An objection is kept until the settings are settled.
    pub fn give(&mut self, key: &'static str, change: impl FnOnce(&mut R) -> Result<(), String>) {
        self.given.insert(key, change(&mut self.settings));
    }

    pub fn give_servers(&mut self, servers: &str) {
        self.give(BOOTSTRAP_SERVERS, |settings| {
            Servers::parse(servers, 0).map(|servers| settings.bootstrap_servers = servers)
        });
    }

    pub fn give_connector(&mut self, connector: impl Connector) {
        self.settings.connector = Some(erase_connector(connector));
    }

    pub fn give_token_provider(&mut self, provider: impl TokenProvider) {
        self.settings.token_provider = Some(token::erase_token_provider(provider));
    }

    #[cfg(feature = "tls")]
    pub fn give_rustls_config(&mut self, config: std::sync::Arc<rustls::ClientConfig>) {
        self.settings.rustls_config = Some(config);
    }

    pub fn set(&mut self, key: &str, value: &str) -> Result<(), Error> {
        self.set_all([(key, value)])
    }

    pub fn set_all(
        &mut self,
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<(), Error> {
        let entries =
            pairs.into_iter().map(|(key, value)| Entry::new(key.as_ref(), value.as_ref()));
        self.apply(&Vec::from_iter(entries), Origin::Code)
    }

    pub fn set_from_file(&mut self, path: &Path) -> Result<(), Error> {
        self.apply(&properties::read_file::<R>(path)?, Origin::Shared)
    }

    pub fn set_from_properties(&mut self, text: &[u8]) -> Result<(), Error> {
        self.apply(&properties::read::<R>(text, "properties")?, Origin::Shared)
    }

    pub fn set_from_variables(
        &mut self,
        prefix: &str,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<(), Error> {
        self.apply(&environment::read::<R>(prefix, variables)?, Origin::Shared)
    }

    pub fn get(&self, key: &str) -> Option<String> {
        (find::<R>(key)?.show)(&self.settings)
    }

    pub fn settle(self) -> Result<R, Error> {
        self.check_tolerated()?;
        validate::settle(self.settings, self.given)
    }

    /// Does all that connecting does before it touches the network.
    pub fn validate(&self) -> Result<(), Error> {
        let settings = self.clone().settle()?;
        Dialer::new((*settings).clone().into()).map(drop)
    }

    /// The shared settings, for another kind of client.
    fn shared_part<Other: Role>(&self) -> Config<Other> {
        let mut other = Config::<Other>::default();
        *other.settings = Settings { tracer: other.settings.tracer, ..(*self.settings).clone() };
        other.given.clone_from(&self.given);
        other.given.retain(|key, _| find::<SharedOnly>(key).is_some());
        other
    }

    /// `Debug`, with the settings that were given.
    pub fn describe(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct(name);
        for (key, outcome) in &self.given {
            let value = outcome.as_ref().map_or(Some("[invalid]".into()), |()| self.get(key));
            fields.field(key, &value.unwrap_or_default());
        }
        fields.finish_non_exhaustive()
    }
}
