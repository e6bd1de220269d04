use ottla_protocol::messages::{
    DescribeConfigsRequest, DescribeConfigsResource, DescribeConfigsResourceResult,
    DescribeConfigsResponse, DescribeConfigsResult,
};

use super::{Call, Handler, code, config_resource::Resource};
use crate::share::ShareSettings;

const FROM_TOPIC: i8 = 1;
const FROM_DEFAULT: i8 = 5;
const FROM_GROUP: i8 = 8;

impl Handler for DescribeConfigsRequest {
    async fn handle(&self, call: &Call<'_>) -> DescribeConfigsResponse {
        let mut state = call.shared.state();
        let describe = |asked: &DescribeConfigsResource| {
            let found = Resource::find(&mut state, call, asked.resource_type, &asked.resource_name);
            let error_code = code(&found);
            let mut configs = found.map(entries).unwrap_or_default();
            if let Some(keys) = asked.configuration_keys.as_ref().filter(|keys| !keys.is_empty()) {
                configs.retain(|entry| keys.contains(&entry.name));
            }
            DescribeConfigsResult {
                error_code,
                resource_type: asked.resource_type,
                resource_name: asked.resource_name.clone(),
                configs,
                ..Default::default()
            }
        };
        let results = self.resources.iter().map(describe).collect();
        DescribeConfigsResponse { results, ..Default::default() }
    }
}

fn entries(resource: Resource<'_>) -> Vec<DescribeConfigsResourceResult> {
    let entry = |name: &str, value: &str, config_source| DescribeConfigsResourceResult {
        name: name.to_owned(),
        value: Some(value.to_owned()),
        config_source,
        ..Default::default()
    };
    match resource {
        Resource::Topic(topic) => {
            topic.configs.iter().map(|(name, value)| entry(name, value, FROM_TOPIC)).collect()
        }
        Resource::Group(settings) => {
            let pairs = settings.entries().into_iter().zip(ShareSettings::default().entries());
            let entries = pairs.map(|((name, value), (_, default))| {
                entry(name, &value, if value == default { FROM_DEFAULT } else { FROM_GROUP })
            });
            entries.collect()
        }
    }
}
