//! What the application asked to read.

use std::collections::BTreeSet;

use ottla_assignor::RebalanceProtocol;
use regex::Regex;
use tokio::time::Instant;

use super::State;
use crate::{error::Error, wire::check_topic};

#[derive(Clone, Debug)]
pub(crate) enum Subscription {
    None,
    /// The application names partitions itself, and joins no group.
    Manual,
    Topics(BTreeSet<String>),
    Pattern {
        /// As the application wrote it.
        source: String,
        whole_name: Regex,
        /// `None` until the cluster's topics have been listed.
        matched: Option<BTreeSet<String>>,
    },
}

impl Subscription {
    pub(crate) fn names(topics: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        let checked = |topic: &str| check_topic(topic).map(|()| topic.to_owned());
        topics
            .into_iter()
            .map(|topic| checked(topic.as_ref()))
            .collect::<Result<_, _>>()
            .map(Self::Topics)
    }

    pub(crate) fn pattern(source: &str) -> Result<Self, Error> {
        // Checked bare first: inside the group, a stray `)` could pair up and escape the anchors.
        let whole_name = Regex::new(source)
            .and_then(|_| Regex::new(&format!("^(?:{source})$")))
            .map_err(|error| Error::usage(format!("bad topic pattern: {error}")))?;
        Ok(Self::Pattern { source: source.to_owned(), whole_name, matched: None })
    }

    pub(crate) fn topics(&self) -> Option<&BTreeSet<String>> {
        match self {
            Self::None | Self::Manual => None,
            Self::Topics(topics) => Some(topics),
            Self::Pattern { matched, .. } => matched.as_ref(),
        }
    }

    pub(crate) fn needs_group(&self) -> bool {
        match self {
            Self::None | Self::Manual => false,
            Self::Topics(topics) => !topics.is_empty(),
            Self::Pattern { source, .. } => !source.is_empty(),
        }
    }

    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Topics(a), Self::Topics(b)) => a == b,
            (Self::Pattern { source: a, .. }, Self::Pattern { source: b, .. }) => a == b,
            _ => false,
        }
    }
}

impl State {
    pub(crate) fn subscription(&self) -> &Subscription {
        &self.subscription
    }

    pub(crate) fn subscription_version(&self) -> u64 {
        self.subscription_version
    }

    pub(crate) fn subscribe(&mut self, subscription: Subscription) -> Result<(), Error> {
        if let Some(error) = &self.fatal {
            return Err(error.clone());
        }
        if self.settings.group_id.is_none() {
            return Err(Error::usage(
                "subscribing needs a `group.id`; set one, or call `assign` to read without a group",
            ));
        }
        if matches!(self.subscription, Subscription::Manual) && !self.partitions.is_empty() {
            return Err(Error::usage(
                "partitions are assigned by hand; call `unsubscribe` before subscribing",
            ));
        }
        if !self.subscription.is_same(&subscription) {
            self.replace_subscription(subscription);
            self.request_refresh_now();
        }
        Ok(())
    }

    /// Begins to give everything up, and to leave the group after that.
    pub(crate) fn unsubscribe(&mut self, now: Instant) {
        if matches!(self.subscription, Subscription::Manual) {
            self.release(self.partitions.keys().cloned().collect(), now);
        }
        self.replace_subscription(Subscription::None);
    }

    fn replace_subscription(&mut self, subscription: Subscription) {
        let was_in_group = self.subscription.needs_group();
        self.subscription = subscription;
        self.subscription_version += 1;
        self.member.leaving |= was_in_group && !self.subscription.needs_group();
        self.faults.retain_topics(|_| false);
        if was_in_group {
            // An eager member gives everything up in one notice, since `unassign()` means all.
            let keeps = self.settings.rebalance_protocol() == RebalanceProtocol::Cooperative;
            self.narrow(|state, topic| keeps && state.is_subscribed_to(topic));
        } else {
            self.await_first_poll();
        }
        self.wake_all();
    }

    pub(crate) fn is_subscribed_to(&self, topic: &str) -> bool {
        match &self.subscription {
            Subscription::None | Subscription::Manual => false,
            Subscription::Topics(topics) => topics.contains(topic),
            Subscription::Pattern { whole_name, .. } => {
                let internal = self.metadata.topic(topic).is_some_and(|topic| topic.is_internal());
                whole_name.is_match(topic) && !(internal && self.settings.exclude_internal_topics)
            }
        }
    }

    /// Follows topics that have come and gone, after a listing of all of them.
    pub(super) fn match_pattern(&mut self) {
        let topics: BTreeSet<_> = (self.metadata.topics().iter())
            .filter(|(name, topic)| !topic.partitions().is_empty() && self.is_subscribed_to(name))
            .map(|(name, _)| name.to_string())
            .collect();
        if let Subscription::Pattern { matched, .. } = &mut self.subscription
            && matched.as_ref() != Some(&topics)
        {
            tracing::info!(?topics, "the pattern matches other topics now");
            *matched = Some(topics);
            self.subscription_version += 1;
        }
    }
}
