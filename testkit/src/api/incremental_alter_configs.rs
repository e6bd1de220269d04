use ottla_protocol::{
    ErrorCode,
    messages::{
        AlterConfigsResource, AlterConfigsResourceResponse, AlterableConfig,
        IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
    },
};

use super::{Call, Handler, code, config_resource::Resource};
use crate::share::ShareSettings;

impl Handler for IncrementalAlterConfigsRequest {
    async fn handle(&self, call: &Call<'_>) -> IncrementalAlterConfigsResponse {
        let answer = |asked: &AlterConfigsResource| {
            let altered = call.shared.control(|state| {
                let found = Resource::find(state, call, asked.resource_type, &asked.resource_name)?;
                alter(found, &asked.configs, self.validate_only)
            });
            AlterConfigsResourceResponse {
                error_code: code(&altered),
                resource_type: asked.resource_type,
                resource_name: asked.resource_name.clone(),
                ..Default::default()
            }
        };
        let responses = self.resources.iter().map(answer).collect();
        IncrementalAlterConfigsResponse { responses, ..Default::default() }
    }
}

/// Works on a copy, since the changes to one resource succeed or fail together.
fn alter(
    resource: Resource<'_>,
    changes: &[AlterableConfig],
    validate_only: bool,
) -> Result<(), ErrorCode> {
    match resource {
        Resource::Topic(topic) => {
            let mut configs = topic.configs.clone();
            for change in changes {
                match new_value(change)? {
                    Some(value) => configs.insert(change.name.clone(), value),
                    None => configs.remove(&change.name),
                };
            }
            if !validate_only {
                topic.configs = configs;
            }
        }
        Resource::Group(settings) => {
            let mut changed = *settings;
            for change in changes {
                let mut defaults = ShareSettings::default().entries().into_iter();
                let default = defaults.find(|(name, _)| *name == change.name).map(|(_, it)| it);
                let value = new_value(change)?.or(default).ok_or(ErrorCode::INVALID_CONFIG)?;
                changed.set(&change.name, &value).ok_or(ErrorCode::INVALID_CONFIG)?;
            }
            if !validate_only {
                *settings = changed;
            }
        }
    }
    Ok(())
}

/// `None` to delete the setting. Appending to a list and subtracting from one are refused.
fn new_value(change: &AlterableConfig) -> Result<Option<String>, ErrorCode> {
    match (change.config_operation, &change.value) {
        (0, Some(value)) => Ok(Some(value.clone())),
        (1, _) => Ok(None),
        _ => Err(ErrorCode::INVALID_REQUEST),
    }
}
