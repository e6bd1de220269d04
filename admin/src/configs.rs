//! Reading and changing the settings of topics and groups.

use std::collections::BTreeMap;

use ottla_client::wire::check_topic;
use ottla_protocol::{
    ApiKey, ErrorCode,
    messages::{
        AlterConfigsResource, AlterableConfig, DescribeConfigsRequest, DescribeConfigsResource,
        IncrementalAlterConfigsRequest,
    },
};

use crate::{
    Admin, Error, Results,
    batch::Batch,
    call::{Failure, check},
};

const TOPIC: i8 = 2;
const GROUP: i8 = 32;

/// The sources of a value that was set on the topic itself, or on the group.
const OWN_SOURCES: [i8; 2] = [1, 8];

const SET: i8 = 0;
const DELETE: i8 = 1;

/// Something that has settings on the brokers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ConfigResource {
    /// The topic with this name.
    Topic(String),
    /// The group with this id, which need not exist yet. This needs Kafka 4.0.
    Group(String),
}

impl ConfigResource {
    fn to_wire(&self) -> (i8, String) {
        match self {
            Self::Topic(name) => (TOPIC, name.clone()),
            Self::Group(id) => (GROUP, id.clone()),
        }
    }

    fn from_wire(resource_type: i8, name: String) -> Self {
        if resource_type == GROUP { Self::Group(name) } else { Self::Topic(name) }
    }

    fn check_name(&self) -> Result<(), ottla_client::Error> {
        match self {
            Self::Topic(name) => check_topic(name),
            Self::Group(_) => Ok(()),
        }
    }

    fn check(&self, api: ApiKey, code: ErrorCode, detail: Option<String>) -> Result<(), Failure> {
        check(api, code, || match self {
            Self::Topic(name) => Error::topic(name, code, detail),
            Self::Group(id) => Error::group(id, code, detail),
        })
    }
}

/// The value of one setting.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConfigEntry {
    /// `None` if it has none, or is a secret.
    pub value: Option<String>,
    /// Whether it comes from the broker's settings or Kafka's own, and was not set on the resource.
    pub is_inherited: bool,
}

/// A change to one setting.
#[derive(Clone, Debug)]
#[doc(alias = "AlterConfigOp")]
pub struct ConfigChange {
    resource: ConfigResource,
    name: String,
    value: Option<String>,
}

impl ConfigChange {
    /// Gives the setting a value.
    pub fn set(
        resource: ConfigResource,
        name: impl Into<String>,
        value: impl Into<String>,
    ) -> Self {
        Self { resource, name: name.into(), value: Some(value.into()) }
    }

    /// Returns the setting to its default.
    pub fn delete(resource: ConfigResource, name: impl Into<String>) -> Self {
        Self { resource, name: name.into(), value: None }
    }
}

impl Admin {
    /// All the settings of each topic or group, by name.
    ///
    /// A broker hears of a change a moment after the controller has made it.
    pub async fn describe_configs(
        &self,
        resources: impl IntoIterator<Item = ConfigResource>,
    ) -> Results<ConfigResource, BTreeMap<String, ConfigEntry>> {
        let mut batch = Batch::new(resources).refusing(ConfigResource::check_name);
        let mut call = self.call("describe_configs");
        while let Some(pending) = batch.next_round(&mut call).await {
            let mut request = DescribeConfigsRequest::default();
            for (resource_type, resource_name) in pending.iter().map(ConfigResource::to_wire) {
                request.resources.push(DescribeConfigsResource {
                    resource_type,
                    resource_name,
                    configuration_keys: None,
                    ..Default::default()
                });
            }
            let outcomes = call.ask_any(&request).await.map(|reply| {
                let results = reply.results.into_iter().map(|it| {
                    let entries = it.configs.into_iter().map(|entry| {
                        let is_inherited = !OWN_SOURCES.contains(&entry.config_source);
                        (entry.name, ConfigEntry { value: entry.value, is_inherited })
                    });
                    let resource = ConfigResource::from_wire(it.resource_type, it.resource_name);
                    let checked =
                        resource.check(ApiKey::DescribeConfigs, it.error_code, it.error_message);
                    (resource, checked.map(|()| entries.collect()))
                });
                results.collect()
            });
            batch.settle_all(&pending, outcomes);
        }
        batch.finish()
    }

    /// Changes some settings and leaves the others alone. The changes to one resource succeed or
    /// fail together. This needs Kafka 2.3.
    #[doc(alias = "incrementalAlterConfigs")]
    pub async fn alter_configs(
        &self,
        changes: impl IntoIterator<Item = ConfigChange>,
    ) -> Results<ConfigResource, ()> {
        let mut configs = BTreeMap::<_, Vec<_>>::new();
        for ConfigChange { resource, name, value } in changes {
            let config_operation = if value.is_some() { SET } else { DELETE };
            let change = AlterableConfig { name, config_operation, value, ..Default::default() };
            configs.entry(resource).or_default().push(change);
        }
        let mut batch = Batch::new(configs.keys().cloned()).refusing(ConfigResource::check_name);
        let mut call = self.call("alter_configs");
        while let Some(pending) = batch.next_round(&mut call).await {
            let mut request = IncrementalAlterConfigsRequest::default();
            for resource in &pending {
                let (resource_type, resource_name) = resource.to_wire();
                request.resources.push(AlterConfigsResource {
                    resource_type,
                    resource_name,
                    configs: configs[resource].clone(),
                    ..Default::default()
                });
            }
            let outcomes = call.ask_any(&request).await.map(|reply| {
                let api = ApiKey::IncrementalAlterConfigs;
                let results = reply.responses.into_iter().map(|it| {
                    let resource = ConfigResource::from_wire(it.resource_type, it.resource_name);
                    let outcome = resource.check(api, it.error_code, it.error_message);
                    (resource, outcome)
                });
                results.collect()
            });
            batch.settle_all(&pending, outcomes);
        }
        batch.finish()
    }
}
