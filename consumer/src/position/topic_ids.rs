//! Asking one broker whether topics still have the ids that the consumer knows them by.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::{
    ErrorCode, TopicId, TopicPartition,
    messages::{MetadataRequest, MetadataRequestTopic, MetadataResponse},
};

pub(crate) struct TopicIdCheck {
    expected: BTreeSet<(String, TopicId)>,
}

impl TopicIdCheck {
    /// Topics without an id cannot be checked, and are left out.
    pub(crate) fn new<'a>(ids: impl Iterator<Item = (&'a TopicPartition, TopicId)>) -> Self {
        let ids = ids.filter(|(_, id)| !id.is_zero()).map(|(name, id)| (name.topic(), id));
        let distinct = BTreeSet::from_iter(ids).into_iter();
        Self { expected: distinct.map(|(topic, id)| (topic.to_owned(), id)).collect() }
    }

    /// `None` if there is nothing to check.
    pub(crate) fn request(&self) -> Option<MetadataRequest> {
        let topics = self.expected.iter().map(|(name, _)| MetadataRequestTopic {
            name: Some(name.clone()),
            ..Default::default()
        });
        (!self.expected.is_empty()).then(|| MetadataRequest {
            topics: Some(topics.collect()),
            allow_auto_topic_creation: false,
            ..Default::default()
        })
    }

    /// The topics that `reply` does not confirm, each with the code that a request by id would get.
    pub(crate) fn refusals(&self, reply: MetadataResponse) -> BTreeMap<&str, ErrorCode> {
        let found: BTreeMap<_, _> = (reply.topics.into_iter())
            .filter_map(|topic| Some((topic.name?, (topic.error_code, topic.topic_id))))
            .collect();
        let refusal = |expected: TopicId, found: Option<&(ErrorCode, TopicId)>| match found {
            Some((code @ ErrorCode::TOPIC_AUTHORIZATION_FAILED, _)) => Some(*code),
            // During an upgrade, one broker can have ids while another has none.
            Some((ErrorCode::NONE, id)) if *id == expected || id.is_zero() => None,
            _ => Some(ErrorCode::UNKNOWN_TOPIC_ID),
        };
        let topics = self.expected.iter();
        topics.filter_map(|(name, id)| Some((&**name, refusal(*id, found.get(name))?))).collect()
    }
}
